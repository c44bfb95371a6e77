"""What missdiff raises and warns."""

import importlib
from types import ModuleType


class MissDiffError(ValueError):
    """A mistake that the user can put right. The message names the file, column or option, and the remedy."""


class MissDiffWarning(UserWarning):
    """The result stands, but the user should know how it came about."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissDiffError(
            f'This needs the package {module}. Install it from a clone of missdiff with: pip install ".[{extra}]"'
        ) from error
