"""The CUDA path on a pretended GPU, which computes on the CPU and keeps CUDA's rules on where tensors live."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves

from missdiff import MissDiff, multiple_impute
from missdiff.nn import training
from missdiff.nn.layout import sum_by_owner

GPU = torch.device("cuda", 0)
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}
# The host must wait for the result of these, or for its shape.
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "bincount"}
COPYING = {"tensor", "as_tensor", "new_tensor"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(*things):
    return [leaf for leaf in tree_leaves(things) if isinstance(leaf, torch.Tensor)]


def is_gpu(device):
    return device is not None and torch.device(device).type == "cuda"


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        super().__init__()

    device = property(lambda self: self.place)


class PretendedGpu(TorchFunctionMode):
    """Marks the storage of each tensor that would be on the GPU, and lists the calls that would stall it."""

    def __init__(self):
        super().__init__()
        self.stalls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = tensors_in(args, kwargs)
        there = any(map(on_gpu, tensors))
        if name == "__get__" and resolve_name(function) == "torch.Tensor.device.__get__":
            return GPU if there else function(*args)
        if name in ("to", "cpu"):
            return self._move(args[0], name, args[1:], kwargs)
        if (device := kwargs.get("device")) is not None:
            there, kwargs["device"] = is_gpu(device), "cpu"
            self.stalls += [name] * (there and name in COPYING)
        elif there:
            self._check(name, args, tensors)
        if (generator := kwargs.get("generator")) is not None:
            assert is_gpu(generator.device) == there, f"{name} got a generator of another device"
        result = function(*args, **kwargs)
        for tensor in tensors_in(result) if there and name not in MAY_MIX else ():
            tensor.untyped_storage().on_gpu = True
        return result

    def _check(self, name, args, tensors):
        assert name not in ("numpy", "__array__"), "NumPy cannot read a tensor on the GPU"
        mixed = any(tensor.ndim and not on_gpu(tensor) for tensor in tensors)
        if name in INDEXING:
            assert all(on_gpu(tensor) or not tensor.ndim for tensor in tensors_in(args[0], args[2:]))
            mixed = mixed or any(index.dtype == torch.bool for index in tensors_in(args[1]))
        else:
            assert name in MAY_MIX or not mixed, f"{name} got tensors of both devices"
        self.stalls += [name] * (mixed or name in WAITING | COPYING)

    def _move(self, tensor, name, args, kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs) if name == "to" else ("cpu", None)
        like = [*tensors_in(args), tensor][0]
        there = on_gpu(like) if device is None or like is not tensor else is_gpu(device)
        self.stalls += [name] * (there != on_gpu(tensor))
        moved = tensor.to(dtype or tensor.dtype, copy=there != on_gpu(tensor))
        moved.untyped_storage().on_gpu = there
        return moved


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "Generator", Generator)
    with PretendedGpu() as mode:
        yield mode


@pytest.fixture
def stalls_in_steps(gpu, monkeypatch):
    """For each training step, the calls in it that would stall the GPU."""
    step, stalls = training.Run._step, []

    def watched(run, *arguments):
        gpu.stalls.clear()
        step(run, *arguments)
        assert all(map(on_gpu, run.learner.parameters()))
        stalls.append(list(gpu.stalls))

    monkeypatch.setattr(training.Run, "_step", watched)
    return stalls


@pytest.fixture(scope="module")
def table():
    """Its gaps depend on x, and y has an interaction, so that the weights and the regressions come into play."""
    rng, rows = np.random.default_rng(0), 600
    x, z, group = rng.normal(size=rows), rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    table = pd.DataFrame({"x": x, "z": z, "group": group, "y": x + x * z + 0.3 * rng.normal(size=rows)})
    table["gain"] = rng.lognormal(size=rows) * (rng.random(rows) < 0.5)
    return table.mask((rng.random(table.shape) < 0.05 + 0.5 * (x > 0)[:, None]) & (table.columns != "x"))


def test_the_pretended_gpu_keeps_the_rules(gpu):
    there = torch.ones(3, device="cuda") * 2
    assert (there.device, there.cpu().device, gpu.stalls) == (GPU, torch.device("cpu"), ["cpu"])
    for mistake in (there.numpy, lambda: there + torch.ones(3), lambda: torch.ones(3)[there.long()]):
        with pytest.raises(AssertionError):
            mistake()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_device_sums_entries_by_their_owner(gpu, device):
    values = torch.tensor([[[1.0, 2.0], [10.0, 20.0], [100.0, 200.0]]], device=device)
    sums = sum_by_owner(values, torch.tensor([2, 0, 2], device=device), 3)
    assert sums.tolist() == [[[10, 20], [0, 0], [101, 202]]]


@pytest.mark.parametrize(("method", "effort"), [("unmask", 0.15), ("score", 0.01)])
def test_a_model_trains_without_stalls_and_moves_between_devices(stalls_in_steps, table, tmp_path, method, effort):
    model = MissDiff(method, device="cuda", effort=effort, rare=0, random_state=0).fit(table)
    assert stalls_in_steps
    assert not any(stalls_in_steps)
    model.save(tmp_path / "model")
    for moved in (model, *(MissDiff.load(tmp_path / "model", device) for device in ("cpu", "cuda"))):
        assert moved.sample(20, given={"group": "a"}, gaps=True)["group"].eq("a").all()
        for point in (False, True):
            assert moved.impute(table[:20], point=point).notna().all(axis=None)


def test_multiple_imputation_trains_without_stalls(stalls_in_steps, table):
    copies = multiple_impute(table, 3, device="cuda", effort=0.3, random_state=0)
    assert stalls_in_steps
    assert not any(stalls_in_steps)
    assert all(copy.notna().all(axis=None) for copy in copies.shifted("group", 1.0, level="a"))


def test_columns_in_no_rule_add_no_stall_to_a_draw(gpu, table):
    counts = []
    for columns in (["x", "group"], list(table)):
        model = MissDiff(device="cuda", effort=0.01, find_rules=False, random_state=0).fit(table[columns])
        for _ in range(2):  # the first call copies the transforms' tables to the device
            gpu.stalls.clear()
            model.sample(20, real=False)
        counts.append(len(gpu.stalls))
    assert counts[0] == counts[1]


def test_the_score_sampler_s_steps_add_no_stall(gpu, table):
    counts = []
    for steps in (5, 10):
        model = MissDiff("score", method_options={"steps": steps}, device="cuda", effort=0.01).fit(table)
        gpu.stalls.clear()
        model.impute(table[:20])
        counts.append(len(gpu.stalls))
    assert counts[0] == counts[1]
