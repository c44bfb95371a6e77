"""What every fit learns of a table, and what `MissDiff` asks of it, whether the rows are independent or in groups."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from missdiff.dp.guarantee import Guarantee
from missdiff.frames import Container
from missdiff.missingness.tails import Tails, within_rules
from missdiff.rules.propagation.constraints import Constraints
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.schema.variable import Bounds, Floats
from missdiff.synthesis import RealRows
from missdiff.transforms.plausibility import plausible_ranges
from missdiff.transforms.table import Transform, spans


class Request(NamedTuple):
    """The arguments of `MissDiff.sample`, with the real rows that must not be copied."""

    n: int | None
    groups: int | None
    given: Any
    gaps: bool
    checks: Sequence[RealRows]
    start: int


class Groups(NamedTuple):
    """How the rows belong together, by the columns' labels.

    Attributes:
        key: A column or an index level. None where the table is one series.
        total: How many groups the training table had.
    """

    key: Hashable
    time: Hashable
    constant: list[Hashable]
    total: int


@dataclass(frozen=True)
class FittedTable(ABC):
    container: Container
    schema: Schema
    structure: Structure
    transforms: list[Transform]
    _: KW_ONLY
    rows: int
    gaps: int
    tails: Tails | None = None  # what lies beyond the detection limits, if there are any
    trimmed: bool = False  # whether it came from a file, which holds no extreme value
    real_rows: RealRows | None = None  # never in a file
    notices: tuple[str, ...] = ()
    plan_summary: str = ""  # the sizes and switches of the fit, for people to read; empty from a file that lacks it
    guarantee: Guarantee | None = None  # if the table was drawn by the private stage

    @abstractmethod
    def synthesize(self, request: Request, rng: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
        """Synthetic rows, and notices."""

    @abstractmethod
    def impute(self, frame: pd.DataFrame, values: Floats, rng: np.random.Generator | None) -> Floats:
        """The `values` of `frame`, completed by draws or, without `rng`, by best guesses."""

    @abstractmethod
    def describe_rows(self, *, found: bool) -> list[str]:
        """How the rows belong together, and if that was `found`, how to correct it."""

    @property
    def groups(self) -> Groups | None:
        return None

    @cached_property
    def imputing_constraints(self) -> Constraints:
        usual, plausible = (
            spans(self.transforms, protect=False),
            plausible_ranges(self.transforms, trimmed=self.trimmed),
        )
        return self.structure.constraints(usual, protect=self.trimmed, plausible=plausible, use="impute")

    def values_of(self, frame: pd.DataFrame) -> Floats:
        """The rows as the method sees them."""
        return self.structure.extend(self.schema.encode(frame))

    def uncensored(self, values: Floats, bounds: Bounds, rng: np.random.Generator | None) -> Floats:
        """Each member's `values`, with a draw or a best guess in each censored cell: (members, rows, variables)."""
        if not self.tails:
            return values[None]
        kept = {j: within_rules(ends, j, values, self.imputing_constraints) for j, ends in bounds.items()}
        drawn = self.tails.draw(values[:, : len(self.schema.variables)], kept, rng)
        return np.stack([self.structure.extend(member) for member in drawn])

    def completed(self, frame: pd.DataFrame, values: Floats, filled: Floats) -> pd.DataFrame:
        """`frame`, which has these `values`, with its gaps and censored cells from one member's `filled` values."""
        finished = self.structure.finish(filled)
        return self.schema.fill(frame, np.where(values[:, : finished.shape[1]] == finished, np.nan, finished))
