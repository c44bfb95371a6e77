"""Keeps the host program's PyTorch settings out of missdiff's work, and leaves them as they were."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_IMPORTING_PROCESS = os.getpid()
# On the CPU, PyTorch reports a failed allocation as a plain RuntimeError.
_ALLOCATION_FAILURES = ("DefaultCPUAllocator", "std::bad_alloc")
_LARGE_BLOCK = 30 << 20


@contextmanager
def isolated() -> Iterator[None]:
    """Run PyTorch with its own defaults, and raise MemoryError if it runs out of memory. Also a decorator."""
    with ExitStack() as settings:
        # Per process, since a fork copies a lock in whatever state another thread has left it.
        settings.enter_context(_FLOAT32.setdefault(os.getpid(), _Float32()))
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            settings.enter_context(torch.autocast(device_type, enabled=False))
        # A device context slows every operation, so it is entered only to undo another.
        if torch.get_default_device().type != "cpu":
            settings.enter_context(torch.device("cpu"))
        if _is_forked() and torch.get_num_threads() > 1:
            # OpenMP would wait for ever for the parent's threads, which a fork does not copy. This one setting is
            # not restored, since PyTorch would then hang in sending a model back to the parent.
            torch.set_num_threads(1)
        # glibc hands freed memory back to the system, and faults it in again for the next tensor, until it has once
        # freed a block this large. The block is never touched, and so costs nothing.
        torch.empty(_LARGE_BLOCK, dtype=torch.uint8)
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _ALLOCATION_FAILURES):
                raise MemoryError("Out of memory. Close other programs, or learn from fewer columns.") from error
            raise


class _Float32:
    """The default dtype is shared by all threads, so the first to enter sets it and the last to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._entered, self._host_dtype = threading.Lock(), 0, torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if not self._entered:
                self._host_dtype = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered:
                torch.set_default_dtype(self._host_dtype)


_FLOAT32: dict[int, _Float32] = {}


def _is_forked() -> bool:
    """A worker that imports this module only after the fork is known by how multiprocessing started it."""
    in_worker = multiprocessing.parent_process() is not None
    return os.getpid() != _IMPORTING_PROCESS or (in_worker and multiprocessing.get_start_method(True) == "fork")
