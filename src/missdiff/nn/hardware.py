"""Which device to use, and at what precision."""

from functools import cache

import torch

from missdiff.errors import MissDiffError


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
