"""The limits on a synthetic row from its place in the group: trends, steps, and room for the rows to come."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from missdiff.groups.dynamics import least_change, settled
from missdiff.groups.features import Design
from missdiff.groups.subsets import Region, SubsetConstraints
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.grid import snap
from missdiff.schema.variable import Floats, Indices, Limits
from missdiff.transforms.table import Transform


def stepped(design: Design) -> list[int]:
    return [j for j in design.varying if design.dynamics[j].step_lows or design.dynamics[j].repeats]


class Scope(NamedTuple):
    """A grouped table's constraints and its variables."""

    table: Constraints
    design: Design
    transforms: Sequence[Transform]


class WithinGroups(SubsetConstraints):
    """For a network that draws the varying variables."""

    def __init__(self, scope: Scope, rows: Floats, divided: Sequence[int]) -> None:
        table, self.design, self.transforms = scope
        super().__init__(table, self.design.axes(self.transforms), self.design.varying, rows, divided)

    def on_axis(self, variable: int, column: Floats) -> Floats:
        return self.design.on_axis(variable, column)


class InSequence(WithinGroups):
    """Leaves room for the rows that are `left`: in the time, in what rises with it, and in what they start from."""

    left: Indices

    def is_bounded(self, variable: int) -> bool:
        dynamics = self.design.dynamics[variable]
        return bool(dynamics.trend or dynamics.final) or any(variable == end for _, end in self.design.carried)

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        goes_on = self.left[at] > 0
        if final := self.design.dynamics[variable].final:
            barred = (np.where(goes_on, level, np.nan) for level in final)
            limits = self.narrowed(variable, limits, Region.apart_from(*barred))
        for start in (start for start, end in self.design.carried if end == variable):
            own = self.table.limits(start, np.full_like(whole, np.nan))
            ends = own.low, self._highest(start, own, self.left[at] - 1)
            limits = self.narrowed(variable, limits, Region(*np.where(goes_on, np.array(ends), np.nan)))
        if variable != self.design.grouping.time and not self.design.least_step(variable):
            return limits
        highest = self._highest(variable, limits, self.left[at])
        return self.narrowed(variable, limits, Region(np.full(len(at), -np.inf), highest))

    def _highest(self, variable: int, limits: Limits, left: Indices) -> Floats:
        """The highest value from which the rows that are left can still follow, or else the lowest."""
        if limits.low is not None and limits.high is not None:
            return np.maximum(limits.high - left * self.design.least_step(variable), limits.low)
        dynamics = self.design.dynamics[variable]
        axis = np.sort(self.axes[variable])
        allowed = (
            np.ones((len(left), len(axis)), bool)
            if limits.allowed is None
            else limits.allowed[:, np.argsort(self.axes[variable])]
        )
        highest = len(axis) - 1 - allowed[:, ::-1].argmax(1)
        return np.asarray(axis[np.maximum(highest - left * dynamics.strict, allowed.argmax(1))])


class FirstRows(InSequence):
    """A number keeps to the range of its `own` transform, which is short of the first rows' extremes."""

    def __init__(self, scope: Scope, rows: Floats, left: Indices, own: Sequence[Transform]) -> None:
        super().__init__(scope, rows, ())
        self.left, design = left, self.design
        self.spans = {j: t.span(protect=True) for j, t in zip(design.varying, own, strict=False) if t.continuous}

    def is_bounded(self, variable: int) -> bool:
        return variable in self.spans or super().is_bounded(variable)

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        if variable in self.spans:
            low, high = (np.full(len(at), end) for end in self.spans[variable])
            limits = self.narrowed(variable, limits, Region(low, high))
        return super().bounds(variable, at, whole, limits)


class LaterRows(InSequence):
    """Trends and steps, from the `last` values of each row's group."""

    def __init__(self, scope: Scope, rows: Floats, left: Indices, last: Floats) -> None:
        super().__init__(scope, rows, stepped(scope.design))
        self.left, self.last, self.sources = left, last, dict(self.design.carried)

    def is_bounded(self, variable: int) -> bool:
        return variable in self.sources or super().is_bounded(variable)

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        if variable in self.sources:
            carried = self.last[at, self.sources[variable]]
            if self.table.is_free(variable) and not np.isnan(carried).any():
                return Limits(carried, carried)
            limits = self.narrowed(variable, limits, Region(carried, carried))
        dynamics, endless = self.design.dynamics[variable], np.full(len(at), np.inf)
        if dynamics.trend:
            last = self.on_axis(variable, self.last[at, variable])
            for margin in (0, least_change(self.transforms[variable].variable, last))[: 1 + dynamics.strict]:
                edge = last + dynamics.trend * margin
                limits = self.narrowed(
                    variable, limits, Region(edge, endless) if dynamics.trend > 0 else Region(-endless, edge)
                )
        return super().bounds(variable, at, whole, limits)

    def regions(self, variable: int, at: Indices, whole: Floats) -> list[Region]:
        dynamics, own, time = (
            self.design.dynamics[variable],
            self.transforms[variable],
            self.design.grouping.time,
        )
        elapsed = np.zeros(len(at))
        if time is not None and dynamics.per_time:
            elapsed = self.on_axis(time, whole[:, time]) - self.on_axis(time, self.last[at, time])
        expected = dynamics.expected(self.on_axis(variable, self.last[at, variable]), elapsed, 1, own)
        if not dynamics.step_lows:
            return [Region.apart_from(expected), Region(expected, expected)]
        ends = expected + np.array([dynamics.step_lows, dynamics.step_highs])[..., None]
        on_grid = snap(ends.clip(-1e200, 1e200), own.variable.step)
        on_grid = np.where(ends[0] == ends[1], settled(on_grid, own), on_grid)
        ends = np.where((ends == expected) | (np.abs(ends) > 1e200), ends, on_grid)
        return list(map(Region, *ends, strict=True))
