"""A model of grouped rows as JSON and named tensors, and back. Each network's tensors have its key in front."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from missdiff.groups.constants import GroupModel
from missdiff.groups.features import Design
from missdiff.groups.gaps import GapModel
from missdiff.groups.grouping import Panel
from missdiff.groups.identifiers import Identifiers
from missdiff.groups.imputer import RowImputer
from missdiff.groups.sequences import RowNetwork, SequenceModel
from missdiff.groups.state import GroupedState
from missdiff.groups.subsets import Context
from missdiff.groups.synthesis import GroupSampler
from missdiff.masked.method import MaskedDiffusion
from missdiff.nn.interface import layout_of
from missdiff.persistence.checks import require
from missdiff.persistence.keys import Description, Json, converter
from missdiff.persistence.networks import (
    Tensors,
    read_autoregressive,
    read_method,
    read_order,
    write_method,
    write_network,
)
from missdiff.persistence.transforms import read_transforms, write_transforms
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Floats, Variable
from missdiff.transforms.table import Transform

GAPS_TENSOR = "groups.missingness"
MOST_FEATURES = 1_000_000


@dataclass(frozen=True)
class Network:
    """These names, and those of the next class, are keys of the file."""

    added_variables: list[Variable]  # after those of the table
    transforms: list[Json]
    features: int
    method: Json


@dataclass(frozen=True)
class Saved:
    count: int
    design: Design
    identifiers: Identifiers
    means: tuple[int, ...]
    sampling_transforms: list[Json]
    neighbour_weights: list[Floats]
    networks: dict[str, Network]


def write_groups(state: GroupedState) -> tuple[Json, Tensors]:
    design, groups, imputer, sequences = state.design, state.group_model, state.imputer, state.sequences
    parts = {
        "constants": groups and groups.method,
        "imputer": imputer and imputer.method,
        "effects": sequences and sequences.effects,
        "first_rows": sequences and sequences.first,
        "later_rows": sequences and sequences.later,
    }
    networks, tensors = {}, {GAPS_TENSOR: torch.from_numpy(state.gap_model.coefficients)}
    for key, part in parts.items():
        if isinstance(part, MaskedDiffusion):
            data, own = write_method(part)
        elif isinstance(part, RowNetwork):
            sizes, own = write_network("autoregressive", part.network)
            data = {"order": part.order, "autoregressive": sizes}
        else:
            continue
        *transforms, context = part.transforms
        added = [transform.variable for transform in transforms[len(_variables_of(key, design)) :]]
        networks[key] = Network(added, write_transforms(transforms), context.class_scores.shape[1], Json(data))
        tensors |= {f"groups.{key}.{name}": tensor for name, tensor in own.items()}
    means, weights = groups.means if groups else (), imputer.weights if imputer else []
    sampling = write_transforms(groups.sampling_transforms[:-1]) if groups else []
    saved = Saved(state.group_count, design, state.identifiers, means, sampling, weights, networks)
    return converter.unstructure(saved), tensors


def read_groups(
    description: Description, structure: Structure, transforms: list[Transform], tensors: Tensors, device: torch.device
) -> GroupedState:
    saved = converter.structure(description.groups, Saved)
    design, networks = saved.design, saved.networks
    require(sorted([*design.constant, *design.order]) == list(range(len(transforms))), "the groups' variables")
    require(design.grouping.time in (None, *design.order) and 0 < saved.count <= description.rows, "the groups")
    require(len(design.dynamics) == len(design.shrinkage) == len(transforms) and design.pace > 0, "the dynamics")
    require(min(design.shrinkage) >= 0 and {*chain(*design.carried)} <= {*design.order}, "the dynamics")
    for own, variable in zip(design.dynamics, structure.variables, strict=True):
        ends = [*chain(*zip(own.step_lows, own.step_highs, strict=True))]
        require(
            abs(own.trend) <= 1 and ends == sorted(ends) and {*own.final} <= {*variable.support}, "a variable's steps"
        )
    require(set(saved.identifiers.columns) <= set(range(len(description.schema.columns))), "the groups' keys")

    def read(key: str) -> Any:
        network, prefix = networks[key], f"groups.{key}."
        require(0 <= network.features < MOST_FEATURES, "a network's sizes")
        variables = [*(structure.variables[j] for j in _variables_of(key, design)), *network.added_variables]
        own = [*read_transforms(network.transforms, variables), Context.of(np.empty((0, network.features)))]
        weights = {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
        if "any_order" in network.method:
            return read_method("unmask", network.method, weights, own, device, context=1)
        layout = layout_of(own, device, context=1)
        return RowNetwork(own, read_order(network.method, layout), read_autoregressive(network.method, weights, layout))

    groups = imputer = sequences = None
    if saved.count > 1:
        method = read("constants")
        variables = [transform.variable for transform in method.transforms[:-1]]
        sampling = [*read_transforms(saved.sampling_transforms, variables), method.transforms[-1]]
        groups = GroupModel(design, transforms, saved.means, method, sampling)
    if design.varying:
        imputer = RowImputer(design, structure, transforms, saved.neighbour_weights, read("imputer"))
    if "first_rows" in networks:
        effects = read("effects") if "effects" in networks else None
        sequences = SequenceModel(design, transforms, effects, read("first_rows"), read("later_rows"))
    gap_model = GapModel(transforms, tensors.pop(GAPS_TENSOR).numpy())
    require(not tensors, "the list of tensors")
    models = design, saved.identifiers, groups, imputer, sequences, gap_model, saved.count
    state = GroupedState(
        description.container,
        description.schema,
        structure,
        transforms,
        *models,
        rows=description.rows,
        gaps=description.missing_cells,
        trimmed=True,
        plan_summary=description.plan,
    )
    _try_out(state)
    return state


def _variables_of(key: str, design: Design) -> Sequence[int]:
    return {"constants": design.constant, "effects": ()}.get(key, design.varying)


def _try_out(state: GroupedState) -> None:
    """Each network's inputs follow from the design, so one small group shows whether the parts fit together."""
    rng, panel = np.random.default_rng(0), Panel.in_file_order(np.zeros(2, np.intp))
    drawn = GroupSampler(state, rng).from_values(np.full((2, len(state.schema.variables)), np.nan), panel.group)
    state.gap_model.draw(drawn.filled, panel, rng)
    state.impute_in_order(np.full_like(drawn.filled, np.nan), panel, None)
