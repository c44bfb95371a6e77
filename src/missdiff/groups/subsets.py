"""Lets a network learn some of a table's variables, given numbers that describe each row's surroundings.

Such a network's values are those variables, then hidden ones of its own, then each row's number. The number is the
context variable: `Context` looks up the row's features by it, and `SubsetConstraints` the rest of the row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from missdiff.nn.layout import Cells
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats, Indices, Limits, Variable
from missdiff.transforms.categorical import CategoricalTransform
from missdiff.transforms.decoder import Decoder
from missdiff.transforms.table import Transform

ROUNDING = 1e-12


@dataclass(frozen=True)
class Context(CategoricalTransform):
    """A variable of one class, whose normal scores are a row of `features`."""

    features: Floats = field(kw_only=True)

    @classmethod
    def of(cls, features: Floats) -> "Context":
        variable, scores = Variable("context", "category", (0.0,)), np.zeros((1, features.shape[1]))
        return cls(variable, np.zeros(1, np.intp), np.ones(1), scores, features=features)

    def encode(self, values: Tensor) -> Cells:
        score = torch.from_numpy(self.features[values[:, 0].long().cpu().numpy()]).to(values.device).mT
        return Cells(torch.zeros_like(values, dtype=torch.long), score, torch.zeros_like(score))


class Region(NamedTuple):
    """For each row, the values from `low` to `high` but for those `without`. A NaN bound leaves none."""

    low: Floats
    high: Floats
    without: tuple[Floats, ...] = ()

    @classmethod
    def apart_from(cls, *points: Floats) -> "Region":
        return cls(np.full(len(points[0]), -np.inf), np.full(len(points[0]), np.inf), points)

    def distance(self, values: Floats) -> Floats:
        """From values of shape (rows, any), which is 0 inside."""
        slack = ROUNDING * np.abs(values)
        distance = np.maximum(np.maximum(self.low[:, None] - values, values - self.high[:, None]) - slack, 0)
        for point in self.without:
            distance[np.abs(values - point[:, None]) <= slack] = np.inf
        return np.asarray(np.where(np.isnan(distance), np.inf, distance))


class SubsetConstraints:
    """The table's constraints, for a network that draws only `variables` of the `rows`.

    A subclass may add `bounds` on some variables. It may also divide the values of the `divided` variables into
    `regions`. A hidden variable then says in which of them the value lies, and is drawn just before it. The table's
    constraints come first: a bound or a region that they leave no value in is ignored.

    Attributes:
        axes: For each of the table's variables, its support as numbers that regions can bound.
    """

    def __init__(
        self,
        table: Constraints,
        axes: Sequence[Floats],
        variables: Sequence[int],
        rows: Floats,
        divided: Sequence[int] = (),
    ) -> None:
        self.table, self.axes, self.variables, self.rows, self.divided = table, axes, variables, rows, divided

    def is_bounded(self, variable: int) -> bool:
        return False

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        return limits

    def regions(self, variable: int, at: Indices, whole: Floats) -> list[Region]:
        raise NotImplementedError

    def decoder(self, transforms: Sequence[Transform]) -> Decoder:
        return Decoder(transforms, cast(Constraints, self))

    def values(self) -> Floats:
        """The rows as the network has them, with each hidden variable known where its value is."""
        at, hidden = np.arange(len(self.rows)), []
        for j in self.divided:
            position = self.on_axis(j, self.rows[:, j])[:, None]
            distances = np.hstack([region.distance(position) for region in self.regions(j, at, self.rows)])
            hidden.append(np.where(np.isnan(position[:, 0]), np.nan, distances.argmin(1)))
        return np.column_stack([self.rows[:, list(self.variables)], *hidden, at])

    def implied(self, values: Floats) -> Flags:
        """The cells of `values()` that their hidden variable leaves no choice in."""
        at, implied = np.arange(len(values)), np.zeros(values.shape, bool)
        for own, j in enumerate(self.divided, len(self.variables)):
            for code, region in enumerate(self.regions(j, at, self.rows)):
                implied[:, self.variables.index(j)] |= (values[:, own] == code) & (region.low == region.high)
        return implied

    def whole(self, values: Floats) -> Floats:
        """The table's rows, with the network's `values` in their places."""
        whole = self.rows[values[:, -1].astype(np.intp)]
        whole[:, list(self.variables)] = values[:, : len(self.variables)]
        return whole

    def on_axis(self, variable: int, column: Floats) -> Floats:
        return column

    def is_free(self, own: int) -> bool:
        if own >= len(self.variables):
            return False
        j = self.variables[own]
        return self.table.is_free(j) and j not in self.divided and not self.is_bounded(j)

    def limits(self, own: int, values: Floats) -> Limits:
        if self.is_free(own):
            return self.table.limits(self.variables[own], np.full((len(values), self.rows.shape[1]), np.nan))
        is_hidden, at, whole = own >= len(self.variables), values[:, -1].astype(np.intp), self.whole(values)
        j = self.divided[own - len(self.variables)] if is_hidden else self.variables[own]
        limits = self.bounds(j, at, whole, self.table.limits(j, whole))
        if j not in self.divided:
            return limits
        regions = self.regions(j, at, whole)
        if is_hidden:
            possible = np.column_stack([self._within(j, limits, region)[1] for region in regions])
            return Limits(allowed=possible | ~possible.any(1, keepdims=True))
        codes = values[:, len(self.variables) + self.divided.index(j)].astype(np.intp)
        low, high = (np.array(ends)[codes, np.arange(len(at))] for ends in list(zip(*regions, strict=True))[:2])
        without = [np.where(codes == code, point, np.nan) for code, r in enumerate(regions) for point in r.without]
        return self.narrowed(j, limits, Region(low, high, tuple(without)))

    def nearest(self, own: int, values: Floats, drawn: Floats) -> Floats:
        if own >= len(self.variables) or self.table.is_free(self.variables[own]):
            return drawn
        return self.table.nearest(self.variables[own], self.whole(values), drawn)

    def narrowed(self, variable: int, limits: Limits, region: Region) -> Limits:
        """The part of the limits that lies in the region, in the rows where there is one."""
        return self._within(variable, limits, region)[0]

    def _within(self, variable: int, limits: Limits, region: Region) -> tuple[Limits, Flags]:
        if limits.low is not None and limits.high is not None:
            low, high = np.maximum(limits.low, region.low), np.minimum(limits.high, region.high)
            possible = low <= high
            return Limits(np.where(possible, low, limits.low), np.where(possible, high, limits.high)), possible
        before = True if limits.allowed is None else limits.allowed
        allowed = (region.distance(self.axes[variable][None]) == 0) & before
        possible = allowed.any(1)
        return Limits(allowed=np.where(possible[:, None], allowed, before), likelihood=limits.likelihood), possible


def with_hidden_first(order: Sequence[int], variables: Sequence[int], divided: Sequence[int]) -> list[int]:
    """A network's drawing order from the table's: the context, then each variable after its hidden one."""
    own = [len(variables) + len(divided)]
    for j in (j for j in order if j in variables):
        own += [len(variables) + divided.index(j)] if j in divided else []
        own.append(variables.index(j))
    return own


def hidden_transforms(values: Floats, classes: Sequence[int], ordered: Sequence[bool]) -> list[CategoricalTransform]:
    """For hidden variables with these `values`, of shape (rows, hidden variables)."""
    return [
        CategoricalTransform.fit(hidden_variable(count, is_ordered), column, contrasts=2)
        for column, count, is_ordered in zip(values.T, classes, ordered, strict=True)
    ]


def hidden_variable(classes: int, ordered: bool = False) -> Variable:
    return Variable("hidden", "ordinal" if ordered else "category", tuple(map(float, range(classes))))
