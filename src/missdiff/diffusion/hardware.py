"""Which device to use, and at what precision."""

from functools import cache

import torch

from missdiff.errors import MissDiffError

# Below this many cells a step is too small to keep a GPU busy, and launching its kernels takes longer than the CPU.
GPU_CELLS = 100_000


def choose_device(name: str, cells: int) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if cells >= GPU_CELLS and torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    choices = ["auto", "cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in choices:
        raise MissDiffError(f"The device {name!r} is not available here. Choose from: {', '.join(choices)}.")
    return torch.device(name)


@cache
def has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, at several times the cost of float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def fast_products(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Multiply matrices in bfloat16 where that is faster. On a GPU these are too small for it to matter."""
    enabled = wanted and device.type == "cpu" and has_fast_bfloat16()
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)
