"""Each method's networks as named tensors, and back. The sizes that the tensors show are not stored again."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from missdiff.masked.autoregressive import Autoregressive, AutoregressiveShape
from missdiff.masked.method import MaskedDiffusion
from missdiff.masked.network import AnyOrderNetwork, Architecture
from missdiff.nn.interface import Method, layout_of
from missdiff.nn.layout import TensorLayout
from missdiff.persistence.checks import require
from missdiff.persistence.keys import TENSORS
from missdiff.score.method import Options, Score
from missdiff.score.network import ScoreNetwork
from missdiff.score.space import Space
from missdiff.transforms.table import Transform

Tensors = dict[str, Tensor]
MOST_COMPONENTS = MOST_FREQUENCIES = 64


def write_method(method: Method) -> tuple[dict[str, Any], Tensors]:
    if isinstance(method, Score):
        return asdict(method.options), _named("score", method.network)  # the names of `method_options`
    assert isinstance(method, MaskedDiffusion)
    data: dict[str, Any] = {"order": method.order}
    tensors: Tensors = {}
    for key, network in (("any_order", method.network), ("autoregressive", method.autoregressive)):
        if network is not None:
            data[key], own = write_network(key, network)
            tensors |= own
    return data, tensors


def write_network(key: str, network: AnyOrderNetwork | Autoregressive) -> tuple[dict[str, int], Tensors]:
    return {"components": network.shape.components, "frequencies": network.shape.frequencies}, _named(key, network)


def read_method(
    name: str,
    data: dict[str, Any],
    tensors: Tensors,
    transforms: Sequence[Transform],
    device: torch.device,
    context: int = 0,
) -> Method:
    """Takes from `tensors` those that it uses."""
    layout, generator = layout_of(transforms, device, context), torch.Generator()
    if name == "score":
        _, depth, width, _ = tensors["score.trunk_gate"].shape
        denoiser = ScoreNetwork(Space(layout), width, depth, generator)
        _load("score", denoiser, tensors)
        return Score(transforms, denoiser, Options(**data))

    order = read_order(data, layout)
    members, depth, width, inner = tensors["any_order.trunk_gate"].shape
    factors = tensors["any_order.loadings"].shape[2]
    shape = Architecture(members, width, inner, depth, *_head_sizes(**data["any_order"]), factors)
    network = AnyOrderNetwork(layout, shape, generator)
    _load("any_order", network, tensors)
    autoregressive = read_autoregressive(data, tensors, layout) if "autoregressive" in data else None
    return MaskedDiffusion(transforms, network, order, autoregressive)


def read_order(data: dict[str, Any], layout: TensorLayout) -> list[int]:
    order = [range(len(layout))[variable] for variable in data["order"]]
    require(sorted(order) == list(range(len(layout))), "the order of the variables")
    return order


def read_autoregressive(data: dict[str, Any], tensors: Tensors, layout: TensorLayout) -> Autoregressive:
    _, depth, width, _ = tensors["autoregressive.trunk_gate"].shape
    sizes = AutoregressiveShape(width, depth, *_head_sizes(**data["autoregressive"]))
    network = Autoregressive(layout, read_order(data, layout), sizes, torch.Generator())
    _load("autoregressive", network, tensors)
    return network


def _head_sizes(components: int, frequencies: int) -> tuple[int, int]:
    """Checked before any memory is spent on them."""
    require(0 < components <= MOST_COMPONENTS and 0 <= frequencies <= MOST_FREQUENCIES, "a network's sizes")
    return components, frequencies


def _named(network: str, module: nn.Module) -> Tensors:
    keys = {attribute: key for key, attribute in TENSORS[network].items()}
    return {f"{network}.{keys[attribute]}": tensor for attribute, tensor in module.state_dict().items()}


def _load(network: str, module: nn.Module, tensors: Tensors) -> None:
    module.load_state_dict({attribute: tensors.pop(f"{network}.{key}") for key, attribute in TENSORS[network].items()})
