"""Auxiliary variables: exact functions of some columns, which the model learns like any column and never shows.

A smooth model blurs a stay of 3 to 14 nights between two dates that range over years. As a variable of its own, the
stay keeps its range, its point masses and its dependence on the rest. It is drawn before its inputs, and its
constraints then leave them only the values that give it. One that is not `learned` only carries constraints.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from missdiff.rules.calendar import part_named
from missdiff.rules.derived import Clock, DatePart, Formula
from missdiff.rules.relations import Axis, Condition, Linear, Pairing, Rule, all_known
from missdiff.schema.grid import snap
from missdiff.schema.variable import Flags, Floats, Variable

OWN = -1  # stands for the auxiliary variable itself in a link
type Variables = Sequence[Variable]


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """A function of the `inputs`, of which the first is drawn last."""

    inputs: tuple[int, ...]

    @property
    def members(self) -> tuple[int, ...]:
        return self.inputs

    @property
    def determines(self) -> bool:
        return False

    @property
    def learned(self) -> bool:
        return not self.binds

    @property
    def binds(self) -> bool:
        """Whether a row can break it. If not, it only guides the draws."""
        return False

    def variable(self, variables: Variables, levels: int = 0, step: float = 0.0) -> Variable:
        name = f"({', '.join(variables[j].name for j in self.inputs)})"
        return Variable(name, "category" if levels else "number", tuple(map(float, range(levels))), step=step)

    def compute(self, values: Floats, variables: Variables) -> Floats:
        """Its value in each row; NaN where the known cells do not tell."""
        raise NotImplementedError

    def constraints(self, own: int) -> list[Rule]:
        """What holds where variable `own` is this function."""
        return [Tie(own, self)]

    def broken(self, values: Floats, variables: Variables) -> Flags:
        return np.zeros(len(values), bool)


@dataclass(frozen=True)
class Tie:
    """That a variable is a function which no other form of rule can state."""

    variable: int
    function: Auxiliary = field(compare=False)

    determines = False

    @property
    def members(self) -> tuple[int, ...]:
        return *self.function.inputs, self.variable

    def broken(self, values: Floats, variables: Variables) -> Flags:
        return self.function.broken(values, variables)


@dataclass(frozen=True, eq=False)
class Residual(Auxiliary):
    """Σ weights · x or Π x ^ weights: a difference, a sum, a ratio, or what an equation leaves unexplained."""

    weights: tuple[float, ...]
    product: bool

    def variable(self, variables: Variables, levels: int = 0, step: float = 0.0) -> Variable:
        steps = np.abs(self.weights) * [
            variables[j].step or float(variables[j].kind == "category") for j in self.inputs
        ]
        nested = not self.product and steps.all() and np.allclose(steps / steps.min(), np.rint(steps / steps.min()))
        return super().variable(variables, step=float(steps.min()) if nested else 0.0)

    def compute(self, values: Floats, variables: Variables) -> Floats:
        cells = values[:, self.inputs]
        if self.product:
            return np.asarray((np.where(cells > 0, cells, np.nan) ** self.weights).prod(axis=1))
        return snap(cells @ np.array(self.weights), self.variable(variables).step)

    def constraints(self, own: int) -> list[Rule]:
        return [Tie(own, self) if self.product else Linear((*self.inputs, own), (*self.weights, -1.0), "=")]


@dataclass(frozen=True, eq=False)
class Indicator(Auxiliary):
    """Whether a relation holds: in so many `percent` of the rows, or else wherever the `premise` does."""

    relation: Linear | Formula
    percent: float
    premise: Condition | None = None

    @classmethod
    def of(cls, relation: Linear | Formula, values: Floats, variables: Variables) -> "Indicator":
        share = 1 - relation.broken(values, variables).sum() / max(all_known(values, relation.members).sum(), 1)
        inputs = tuple(sorted(relation.members, key=lambda j: j != relation.drawn_last(variables)))
        return cls(inputs, relation, float(min(round(100 * share), 99) if share < 1 else 100))

    @property
    def members(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys([*self.inputs, *([self.premise.axis.variable] if self.premise else [])]))

    @property
    def binds(self) -> bool:
        return bool(self.premise)

    def variable(self, variables: Variables, levels: int = 2, step: float = 0.0) -> Variable:
        return super().variable(variables, levels)

    def compute(self, values: Floats, variables: Variables) -> Floats:
        return np.where(all_known(values, self.inputs), ~self.relation.broken(values, variables), np.nan)

    def constraints(self, own: int) -> list[Rule]:
        holds = Condition(Axis(own), np.array([False, True]))
        return [Tie(own, self), *([Pairing.implication(self.premise, holds)] if self.premise else [])]

    def broken(self, values: Floats, variables: Variables) -> Flags:
        applies = self.premise.holds(values, variables) if self.premise else False
        return self.relation.broken(values, variables) & applies


@dataclass(frozen=True, eq=False)
class CalendarPart(Auxiliary):
    """A part of a date. Where other draws settle the date, it is only kept from the numbers in `never`."""

    clock: Clock
    part: str
    never: tuple[float, ...] = ()

    @property
    def binds(self) -> bool:
        return bool(self.never)

    def variable(self, variables: Variables, levels: int = 0, step: float = 0.0) -> Variable:
        return super().variable(variables, len(part_named(self.part).numbers))

    def compute(self, values: Floats, variables: Variables) -> Floats:
        codes = self.clock.codes(values[:, self.clock.variable], self.part)
        return np.where(codes < 0, np.nan, codes)

    def constraints(self, own: int) -> list[Rule]:
        allowed = ~np.isin(part_named(self.part).numbers, self.never)
        tie = DatePart(self.clock, self.part, own, np.arange(len(allowed), dtype=float))
        return [tie, *[Pairing(Axis(own), Axis(own), np.outer(allowed, allowed))] * self.binds]

    def broken(self, values: Floats, variables: Variables) -> Flags:
        return np.isin(self.compute(values, variables) + part_named(self.part).numbers[0], self.never)


@dataclass(frozen=True, eq=False)
class StandardScore(Auxiliary):
    """(number - centre) / scale, with the centre, scale and step of the row's label. A rare label has NaN for them."""

    centres: Floats
    scales: Floats
    steps: Floats

    def compute(self, values: Floats, variables: Variables) -> Floats:
        codes = Axis(self.inputs[1]).read(values, variables)
        return np.where(codes < 0, np.nan, (values[:, self.inputs[0]] - self.centres[codes]) / self.scales[codes])


@dataclass(frozen=True, eq=False)
class Curve(Auxiliary):
    """y - f(x), for a monotone f such as a logarithm. f joins the knots, and beyond them nothing is known of it."""

    x: Floats
    y: Floats  # ascending

    def compute(self, values: Floats, variables: Variables) -> Floats:
        y, x = values[:, self.inputs].T
        sign = np.sign(self.x[-1] - self.x[0])
        return np.asarray(y - np.interp(sign * x, sign * self.x, self.y, left=np.nan, right=np.nan))


@dataclass(frozen=True, eq=False)
class LatentClass(Auxiliary):
    """A class that each of the `links` pairs with one input. A row keeps the rule if some class suits all its cells."""

    links: tuple[Pairing, ...]

    @property
    def determines(self) -> bool:
        return True

    @property
    def binds(self) -> bool:
        return True

    @property
    def redacted(self) -> "LatentClass":
        return replace(self, links=tuple(link.redacted or link for link in self.links))

    def variable(self, variables: Variables, levels: int = 0, step: float = 0.0) -> Variable:
        return super().variable(variables, len(self.links[0].allowed))

    def constraints(self, own: int) -> list[Rule]:
        return [replace(link, first=Axis(own)) for link in self.links]

    def broken(self, values: Floats, variables: Variables) -> Flags:
        suited = np.array(255, np.uint8)
        for link in self.links:
            # The last row answers class -1: a cell that is missing.
            suits = np.packbits(np.vstack([link.allowed.T, np.ones(len(link.allowed), bool)]), axis=1)
            suited = suited & suits[link.second.read(values, variables)]
        return np.asarray(~suited.any(axis=1))


class Combination(LatentClass):
    """Two labels as one, by which a third column is looked up."""


class MonthLength(LatentClass):
    """28 to 31, which ties a day to its month and year."""

    determines = False


@dataclass(frozen=True, eq=False)
class Choice(LatentClass):
    """Which of some dummy variables is set. A further class, if there is one, stands for none."""

    observable: bool  # whether enough rows tell it for it to be learned

    @property
    def learned(self) -> bool:
        return self.observable

    @property
    def optional(self) -> bool:
        return len(self.links[0].allowed) > len(self.inputs)

    def compute(self, values: Floats, variables: Variables) -> Floats:
        is_set = values[:, self.inputs] == [link.second.cuts[0] for link in self.links]
        # Only a complete row can show that none is set, so counting the other rows too would make that too rare.
        told = all_known(values, self.inputs) if self.optional else is_set.any(axis=1)
        classes = np.where(is_set.any(axis=1), is_set.argmax(axis=1), len(self.inputs))
        return np.where(told & (is_set.sum(axis=1) < 2), classes, np.nan)
