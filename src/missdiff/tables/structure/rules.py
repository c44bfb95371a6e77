"""The two forms that every rule takes: a linear relation, or a table of what two variables may be together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from missdiff.tables.variable import Flags, Floats, Indices, Variable

# Sums of float32 columns are exact only to this share of their terms.
ROUNDING = 4e-7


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
        """The class of each value; -1 for a gap or a value outside the support."""
        points = np.asarray(self.cuts or variables[self.variable].support)
        position = np.searchsorted(points, column)
        exact = points[np.minimum(position, len(points) - 1)] == column
        if self.cuts:
            return np.where(np.isnan(column), -1, 2 * position + exact)
        return np.where(exact, position, -1)

    def read(self, values: Floats, variables: Sequence[Variable]) -> Indices:
        return self.classify(values[:, self.variable], variables)

    def to_json(self) -> dict[str, Any]:
        return {"variable": self.variable, "cuts": list(self.cuts)}

    @classmethod
    def from_json(cls, data: dict[str, Any], variables: Sequence[Variable]) -> "Axis":
        axis = cls(read_index(data["variable"], len(variables)), _read_numbers(data["cuts"]))
        if not axis.size(variables) or (np.diff(axis.cuts) <= 0).any():
            raise ValueError("a rule's classes do not fit its variable")
        return axis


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

    def to_json(self) -> dict[str, Any]:
        return self.axis.to_json() | {"classes": _flags_to_json(self.classes)}

    @classmethod
    def from_json(cls, data: dict[str, Any], variables: Sequence[Variable]) -> "Condition":
        axis = Axis.from_json(data, variables)
        return cls(axis, _flags_from_json(data["classes"], axis.size(variables)))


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
        return (first >= 0) & (second >= 0) & ~self.allowed[first, second]

    def to_json(self) -> dict[str, Any]:
        return {
            "first": self.first.to_json(),
            "second": self.second.to_json(),
            "allowed": _flags_to_json(self.allowed),
            "determines": self.determines,
        }


@dataclass(frozen=True)
class Linear:
    """Σ weights · values[members] stands in `relation` to `constant`."""

    members: tuple[int, ...]
    weights: tuple[float, ...]
    relation: Literal["=", "<=", "<"]
    constant: float = 0.0

    def broken(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        terms = values[:, list(self.members)] * self.weights
        excess = terms.sum(axis=1) - self.constant
        size = np.abs(terms).sum(axis=1)
        if self.relation == "=":
            return np.asarray(np.abs(excess) > np.minimum(ROUNDING * size, self._resolution(variables)) + 1e-15 * size)
        slack = 1e-15 * size if len(self.members) > 2 or set(self.weights) - {1, -1} else 0
        return np.asarray(excess >= -slack if self.relation == "<" else excess > slack)

    def _resolution(self, variables: Sequence[Variable]) -> float:
        """The largest error that is still rounding and not a different value."""
        steps = [abs(weight) * spacing(variables[j]) for j, weight in zip(self.members, self.weights, strict=True)]
        # Finer steps than these may be no more than the digits of a float32.
        return max(steps) / 4 if max(steps) >= 0.01 else np.inf

    def to_json(self) -> dict[str, Any]:
        return {
            "members": list(self.members),
            "weights": list(self.weights),
            "relation": self.relation,
            "constant": self.constant,
        }


Rule: TypeAlias = Pairing | Linear


def public(rule: Rule) -> Rule:
    """The form of a rule that may shape synthetic rows and go into a model file."""
    return rule.redacted if isinstance(rule, Pairing) and rule.redacted else rule


def spacing(variable: Variable) -> float:
    """The least distance between two values; 0 at full precision."""
    return float(np.diff(variable.support).min()) if len(variable.support) > 1 else variable.step


def all_known(values: Floats, members: Sequence[int]) -> Flags:
    return np.asarray(~np.isnan(values[:, list(members)]).any(axis=1))


def rule_from_json(data: dict[str, Any], variables: Sequence[Variable]) -> Rule:
    if "allowed" in data:
        first, second = Axis.from_json(data["first"], variables), Axis.from_json(data["second"], variables)
        shape = first.size(variables), second.size(variables)
        allowed = _flags_from_json(data["allowed"], shape[0] * shape[1]).reshape(shape)
        return Pairing(first, second, allowed, bool(data["determines"]))
    members = tuple(read_index(j, len(variables)) for j in data["members"])
    weights = _read_numbers(data["weights"])
    if not 0 < len(set(members)) == len(members) == len(weights) or 0 in weights:
        raise ValueError("a linear rule's weights do not fit its variables")
    if data["relation"] not in ("=", "<=", "<"):
        raise ValueError("a linear rule has an unknown relation")
    return Linear(members, weights, data["relation"], *_read_numbers([data["constant"]]))


def read_index(value: Any, size: int) -> int:
    if not isinstance(value, int) or not 0 <= value < size:
        raise ValueError("a rule points outside the table")
    return value


def _read_numbers(data: Any) -> tuple[float, ...]:
    numbers = tuple(float(number) for number in data)
    if not np.isfinite(numbers).all():
        raise ValueError("a rule holds a number that is not finite")
    return numbers


def _flags_to_json(flags: Flags) -> dict[str, Any]:
    mostly = bool(flags.mean() > 0.5)
    return {"mostly": mostly, "except": np.flatnonzero(flags != mostly).tolist()}


def _flags_from_json(data: dict[str, Any], size: int) -> Flags:
    flags = np.full(size, bool(data["mostly"]))
    flags[[read_index(position, size) for position in data["except"]]] = not data["mostly"]
    return flags
