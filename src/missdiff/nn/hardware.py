"""Which device to use, and at what precision."""

import threading
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from missdiff.errors import MissDiffError

_RECORDING = threading.Lock()  # PyTorch records one graph at a time


def choose_device(device: str | torch.device) -> torch.device:
    """The device of this name. "auto" is the CPU, since no measurement yet shows where a GPU is faster."""
    if (name := str(device)) in ("auto", "cpu", "cpu:0"):
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["auto", "cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in choices:
        raise MissDiffError(f"The device {name!r} is not available here. Choose from: {', '.join(choices)}.")
    return torch.device(name)


@cache
def has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, at several times the cost of float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def product_dtype(device: torch.device, exact: bool = False) -> torch.dtype:
    """Matrices are multiplied in bfloat16 where that is faster. On a GPU these are too small for it to matter."""
    return torch.bfloat16 if not exact and device.type == "cpu" and has_fast_bfloat16() else torch.float32


def batch_factor(device: torch.device) -> int:
    """Batches are sized for a processor's cache. A GPU needs larger ones to be kept busy."""
    return 1 if device.type == "cpu" else 16


def padded_rows(rows: int) -> int:
    """The next of four sizes per doubling. In bfloat16, oneDNN keeps a kernel for each shape that it meets."""
    unit = 1 << max(rows.bit_length() - 3, 0)
    return -(-rows // unit) * unit


class CudaGraph:
    """A function's kernels, recorded once. A step is hundreds of tiny ones, and launching them takes most of its time.

    A replay reads and writes the same memory as the recording, so the function's state must be changed in place.
    """

    def __init__(self, function: Callable[[Sequence[Tensor]], None], example: Sequence[Tensor]) -> None:
        self.inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in example]
        self.graph, device = torch.cuda.CUDAGraph(), example[0].device
        recording = torch.cuda.graph(self.graph, stream=_recording_stream(device), capture_error_mode="thread_local")
        with _RECORDING, torch.cuda.device(device), recording:
            function(self.inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> None:
        torch._foreach_copy_(self.inputs, list(inputs))
        self.graph.replay()


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each device, since cuBLAS keeps a workspace for every stream that it meets."""
    return torch.cuda.Stream(device)
