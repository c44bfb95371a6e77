"""Outputs that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from missdiff.errors import MissDiffError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has ended without an error.

    The scratch file is made at once, so a folder that cannot be written to is found before the block's work.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "a device or a pipe"
        raise MissDiffError(f"Cannot write {path}: it is {kind}. Give a file name.")
    # The scratch name keeps the extensions, from which some writers choose a format.
    scratch = target.with_name(f".partial-{secrets.token_hex(4)}-{target.name}")
    try:
        scratch.touch(exist_ok=False)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise MissDiffError(
            f"Cannot write {path}: {error.strerror or error}. Choose a folder that exists, is writable and has room."
        ) from error
