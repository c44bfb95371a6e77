"""The options of a fit, checked once."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from missdiff.dp.guarantee import check_budget
from missdiff.errors import MissDiffError

if TYPE_CHECKING:
    import torch

METHODS = ("unmask", "score")

type Seed = int | np.random.SeedSequence | np.random.Generator | np.random.RandomState | None
type Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Settings:
    """`MissDiff` documents each option."""

    method: str = "unmask"
    method_options: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[Hashable, str] | None = None
    rules: Sequence[str] = ()
    find_rules: bool = True
    not_applicable: bool | Sequence[str] | Mapping[str, bool] = True
    group: Hashable = None
    time: Hashable = None
    rare: int = 5
    epsilon: float | None = None
    delta: float | None = None
    bounds: Mapping[Hashable, Any] | None = None
    effort: float = 1.0
    max_seconds: float | None = None
    device: "str | torch.device" = "auto"
    impute_only: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise MissDiffError(f"Unknown method {self.method!r}. Choose from: {', '.join(METHODS)}.")
        if not isinstance(self.method_options, Mapping):
            raise MissDiffError('method_options must be a dictionary, as in {"kernel": "ve"}.')
        if self.method == "score" and self.rules:
            raise MissDiffError('Rules need method="unmask". Leave out either the rules or the method.')
        if self.method == "score" and self.time is not None and self.time is not False:
            raise MissDiffError('time needs method="unmask". Leave out either the time or the method.')
        if self.group is True or not isinstance(self.group, Hashable):
            raise MissDiffError('group must name one column, as in group="patient_id", or be False.')
        if self.time is True or not isinstance(self.time, Hashable):
            raise MissDiffError('time must name one column, as in time="seen_on", or be False.')
        check_count("rare", self.rare, least=0)
        check_budget(self.epsilon, self.delta, self.bounds)
        _check_positive("effort", self.effort)
        if self.max_seconds is not None:
            _check_positive("max_seconds", self.max_seconds)


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise MissDiffError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise MissDiffError(f"{name} must be a number above 0, not {value!r}.")


def make_rng(seed: Seed) -> np.random.Generator:
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**32, size=4, dtype=np.uint32))
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise MissDiffError(f"The seed must be a whole number of at least 0, not {seed!r}.") from error
