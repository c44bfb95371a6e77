"""Rules that compute one column from others: a part of a date, or a formula that holds up to rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missdiff.rules import calendar
from missdiff.schema.variable import Flags, Floats, Indices, Variable

# Relative errors: of float32 numbers that were written with seven digits, and of float64 logarithms.
ROUNDING, DUST = 6e-7, 1e-13


@dataclass(frozen=True)
class Clock:
    """How a variable's values are read as local dates and times.

    Attributes:
        origin: Added to a value, it gives seconds since 1970.
        zone: Where those are UTC, the zone in which the parts are read.
    """

    variable: int
    origin: int = 0
    zone: str = ""

    @property
    def span(self) -> tuple[int, int]:
        """The values that the calendar covers in any zone."""
        return calendar.FIRST + calendar.DAY - self.origin, calendar.LAST - calendar.DAY - self.origin

    def covers(self, column: Floats) -> Flags:
        return (column >= self.span[0]) & (column <= self.span[1])

    def local(self, whole_values: Indices) -> Indices:
        return calendar.local_time(whole_values + self.origin, self.zone)

    def codes(self, column: Floats, part: str) -> Indices:
        """The code of one part of each date; -1 for a date that is missing or not covered."""
        covered = self.covers(column)
        local = self.local(np.floor(np.where(covered, column, 0)).astype(np.intp))
        return np.where(covered, calendar.part_named(part).code_at(local), -1)


@dataclass(frozen=True, eq=False)
class DatePart:
    """A variable that follows from one part of a date.

    Attributes:
        value_at: The variable's value at each code of the part; NaN at those that the table does not show.
    """

    clock: Clock
    part: str
    variable: int
    value_at: Floats

    determines = True

    @property
    def members(self) -> tuple[int, ...]:
        return self.clock.variable, self.variable

    def expected(self, values: Floats) -> Floats:
        """The variable's value in each row, or NaN where the date does not tell."""
        return np.append(self.value_at, np.nan)[self.clock.codes(values[:, self.clock.variable], self.part)]

    def broken(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        return np.asarray(np.abs(self.expected(values) - values[:, self.variable]) > 0)


@dataclass(frozen=True)
class Formula:
    """Σ weights · x = constant, or Π x ^ weights = constant, for some x that round to the values of the members.

    The first member is the one that was computed from the others.

    Attributes:
        slack: For each member, how far rounding may have moved it.
    """

    members: tuple[int, ...]
    weights: tuple[float, ...]
    constant: float
    slack: tuple[float, ...]
    product: bool

    determines = True

    def term(self, k: int, low: Floats, high: Floats, error: float) -> tuple[Floats, Floats]:
        """The bounds of the k-th member's term, from those of its value, which may be off by a relative `error`.

        A product's terms are logarithms, so that they add up too. A negative factor gives NaN, which binds nothing.
        """
        low, high = low - np.abs(low) * error - self.slack[k], high + np.abs(high) * error + self.slack[k]
        if self.product:
            with np.errstate(divide="ignore", invalid="ignore"):
                low, high = np.log(np.where(high < 0, np.nan, np.maximum(low, 0))), np.log(high)
        weight = self.weights[k]
        return (weight * low, weight * high) if weight > 0 else (weight * high, weight * low)

    def value(self, k: int, least: Floats, most: Floats) -> tuple[Floats, Floats]:
        """The bounds of the k-th member's value, where the other terms add up to between `least` and `most`."""
        low, high = ((self.total - bound) / self.weights[k] for bound in (most, least))
        low, high = (low, high) if self.weights[k] > 0 else (high, low)
        if self.product:
            with np.errstate(over="ignore"):
                low, high = np.exp(low), np.exp(high)
        return np.fmax(low - self.slack[k], -np.inf), np.fmin(high + self.slack[k], np.inf)

    def drawn_last(self, variables: Sequence[Variable]) -> int:
        return self.members[0]

    def solved_for(self, variable: int, values: Floats) -> Floats:
        """The middle of what the other members leave for this one; NaN or infinite where they do not settle it."""
        k = self.members.index(variable)
        with np.errstate(invalid="ignore"):
            terms = [self.term(m, values[:, j], values[:, j], 0.0) for m, j in enumerate(self.members) if m != k]
            return np.asarray(np.mean(self.value(k, *np.sum(terms, axis=0)), axis=0))

    @property
    def total(self) -> float:
        return float(np.log(self.constant)) if self.product else self.constant

    def totals(self, values: Floats, variables: Sequence[Variable]) -> tuple[Floats, Floats]:
        """The least and the most that the terms of each row can add up to."""
        terms = [
            self.term(k, values[:, j], values[:, j], DUST if variables[j].step else ROUNDING)
            for k, j in enumerate(self.members)
        ]
        with np.errstate(invalid="ignore"):
            least, most = np.sum(terms, axis=0)
        return least, most

    def broken(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        least, most = self.totals(values, variables)
        return (least > self.total) | (most < self.total)
