"""What every rule has, and the plainest forms: a linear relation, and what two variables may be together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from missdiff.rules.derived import ROUNDING
from missdiff.schema.variable import Flags, Floats, Indices, Variable


class Rule(Protocol):
    @property
    def members(self) -> tuple[int, ...]: ...

    @property
    def determines(self) -> bool:
        """Every row confirms a rule that does, whereas an inequality or an absent pair merely has no counterexample."""

    def broken(self, values: Floats, variables: Sequence[Variable]) -> Flags: ...


@dataclass(frozen=True)
class Axis:
    """A variable divided into classes.

    Without cuts, each value of the support is a class. Cuts c < d give five: below c, c, between, d, above d.
    """

    variable: int
    cuts: tuple[float, ...] = ()

    def size(self, variables: Sequence[Variable]) -> int:
        return 2 * len(self.cuts) + 1 if self.cuts else len(variables[self.variable].support)

    def classify(self, column: Floats, variables: Sequence[Variable]) -> Indices:
        """The class of each value; -1 for one that is missing or outside the support."""
        points = np.asarray(self.cuts or variables[self.variable].support)
        position = np.searchsorted(points, column)
        exact = points[np.minimum(position, len(points) - 1)] == column
        if self.cuts:
            return np.where(np.isnan(column), -1, 2 * position + exact)
        return np.where(exact, position, -1)

    def read(self, values: Floats, variables: Sequence[Variable]) -> Indices:
        return self.classify(values[:, self.variable], variables)


@dataclass(frozen=True, eq=False)
class Condition:
    """That a variable falls in some of its classes."""

    axis: Axis
    classes: Flags

    def holds(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        """False where the variable is unknown."""
        return np.append(self.classes, False)[self.axis.read(values, variables)]

    def key(self) -> tuple[Axis, bytes]:
        return self.axis, self.classes.tobytes()


@dataclass(frozen=True, eq=False)
class Pairing:
    """Which classes of one variable occur with which classes of another.

    Attributes:
        redacted: Where the cuts include rare numbers, the same rule without them.
    """

    first: Axis
    second: Axis
    allowed: Flags
    determines: bool = False
    redacted: "Pairing | None" = None

    @classmethod
    def implication(cls, premise: Condition, result: Condition) -> "Pairing":
        return cls(premise.axis, result.axis, ~np.outer(premise.classes, ~result.classes))

    @property
    def members(self) -> tuple[int, ...]:
        return self.first.variable, self.second.variable

    def broken(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        first, second = self.first.read(values, variables), self.second.read(values, variables)
        broken = (first >= 0) & (second >= 0) & ~self.allowed[first, second]
        if self.determines and self.second.cuts and broken.any():
            # A number that was computed may miss the one that is looked up by the error of its arithmetic.
            column, step = values[broken, self.second.variable], variables[self.second.variable].step
            cuts = np.array(self.second.cuts)
            closest = np.searchsorted((cuts[1:] + cuts[:-1]) / 2, column)
            near = np.abs(column - cuts[closest]) <= np.minimum(ROUNDING * np.abs(column), step / 4 or np.inf)
            broken[broken] = ~(near & self.allowed[first[broken], 2 * closest + 1])
        return broken


class Distinct(Pairing):
    """That two variables never hold the same value, as in a ranking."""


@dataclass(frozen=True)
class Linear:
    """Σ weights · values[members] stands in `relation` to `constant`."""

    members: tuple[int, ...]
    weights: tuple[float, ...]
    relation: Literal["=", "<=", "<"]
    constant: float = 0.0

    @property
    def determines(self) -> bool:
        return self.relation == "="

    def broken(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        terms = values[:, list(self.members)] * self.weights
        excess = terms.sum(axis=1) - self.constant
        size = np.abs(terms).sum(axis=1)
        if self.relation == "=":
            return np.asarray(np.abs(excess) > np.minimum(ROUNDING * size, self._resolution(variables)) + 1e-15 * size)
        slack = 1e-15 * size if len(self.members) > 2 or set(self.weights) - {1, -1} else 0
        return np.asarray(excess >= -slack if self.relation == "<" else excess > slack)

    def drawn_last(self, variables: Sequence[Variable]) -> int:
        """The member on the finest grid, which fits whatever the others are; of several, the total."""
        steps, up = np.abs(self.weights) * [variables[j].step for j in self.members], np.array(self.weights) > 0
        return self.members[int(np.lexsort((~up, np.where(up, up.sum(), (~up).sum()), steps.round(12)))[0])]

    def solved_for(self, variable: int, values: Floats) -> Floats:
        """What the other members leave for this one; NaN where one of them is unknown."""
        weights = dict(zip(self.members, self.weights, strict=True))
        own = weights.pop(variable)
        return np.asarray((self.constant - values[:, list(weights)] @ np.array(list(weights.values()))) / own)

    def _resolution(self, variables: Sequence[Variable]) -> float:
        """The largest error that is still rounding and not a different value."""
        steps = [abs(weight) * spacing(variables[j]) for j, weight in zip(self.members, self.weights, strict=True)]
        # Finer steps than these may be no more than the digits of a float32.
        return max(steps) / 4 if max(steps) >= 0.01 else np.inf


def public(rule: Rule) -> Rule:
    """The form of a rule that may shape synthetic rows and go into a model file."""
    return getattr(rule, "redacted", None) or rule


def spacing(variable: Variable) -> float:
    """The least distance between two values; 0 at full precision."""
    return float(np.diff(variable.support).min()) if len(variable.support) > 1 else variable.step


def all_known(values: Floats, members: Sequence[int]) -> Flags:
    return np.asarray(~np.isnan(values[:, list(members)]).any(axis=1))
