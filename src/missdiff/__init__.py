"""Learn a diffusion model from a table with gaps; make synthetic rows and fill the gaps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from missdiff._version import __version__
from missdiff.errors import MissDiffError, MissDiffWarning

if TYPE_CHECKING:
    from missdiff.evaluation.report import Report, report
    from missdiff.inference import Copies, chi_square_test, multiple_impute, pool, wald_test
    from missdiff.inspection import inspect_table
    from missdiff.io.tables import read_table
    from missdiff.linked.model import LinkedMissDiff
    from missdiff.model import MissDiff
    from missdiff.sklearn import MissDiffImputer

# Names are imported on first use, so that `missdiff --help` waits for neither pandas nor PyTorch.
_HOMES = {
    "Copies": "inference",
    "LinkedMissDiff": "linked.model",
    "MissDiff": "model",
    "MissDiffImputer": "sklearn",
    "Report": "evaluation.report",
    "chi_square_test": "inference",
    "multiple_impute": "inference",
    "pool": "inference",
    "report": "evaluation.report",
    "wald_test": "inference",
    "inspect_table": "inspection",
    "read_table": "io.tables",
}
_SUBMODULES = ("evaluation", "spark")

__all__ = [
    "Copies",
    "LinkedMissDiff",
    "MissDiff",
    "MissDiffError",
    "MissDiffImputer",
    "MissDiffWarning",
    "Report",
    "__version__",
    "chi_square_test",
    "inspect_table",
    "multiple_impute",
    "pool",
    "read_table",
    "report",
    "wald_test",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"missdiff.{name}")
    if name in _HOMES:
        return getattr(import_module(f"missdiff.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'missdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
