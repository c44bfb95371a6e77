"""The rows of a study in the order that the sampler needs: group after group, and in each by time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missdiff.rules.structure import Structure
from missdiff.schema.variable import Flags, Floats, Indices

MOST_VISITS = 60
LEAST_ATTENDANCE = 0.4  # the share of the grid of groups by times that has rows, for the times to count as a schedule


@dataclass(frozen=True)
class Study:
    """How a table's rows hang together.

    Attributes:
        groups: Each row's group, in codes from 0 up, or None where the rows are independent.
        time: Each row's time, with NaN where it is unknown, or None.
        time_variable: The variable that holds the time, if one does.
        constant: The variables that have one value in each group.
        by: The variable within whose levels the imputation is done apart.
        key: The name of what tells the groups apart, and `key_variable` its variable if it is modelled.
        copied: The constant variables that some groups have in only some of their rows.
    """

    groups: Indices | None = None
    time: Floats | None = None
    time_variable: int | None = None
    constant: tuple[int, ...] = ()
    by: int | None = None
    key: str | None = None
    key_variable: int | None = None
    copied: tuple[int, ...] = ()

    def with_shared_values(self, values: Floats) -> Floats:
        """With a group's constants in each of its rows."""
        shared = values.copy()
        for j in self.constant:
            assert self.groups is not None
            known = np.full(self.groups.max() + 1, np.nan)
            seen = ~np.isnan(values[:, j])
            known[self.groups[seen]] = values[seen, j]
            shared[:, j] = known[self.groups]
        return shared

    def once_per_group(self, values: Floats) -> Floats:
        """With a group's constants in its first row alone, since their repeats would pass for point masses."""
        single = values.copy()
        if self.groups is not None:
            later = np.delete(np.arange(len(values)), np.unique(self.groups, return_index=True)[1])
            single[np.ix_(later, np.array(self.constant, np.intp))] = np.nan
        return single

    def with_constant_flags(self, structure: Structure) -> "Study":
        """The flag of a gate among constants is a constant."""
        gates = enumerate(structure.gates, len(structure.variables) - len(structure.gates))
        flags = [flag for flag, gate in gates if {*gate.filters, *gate.dependents} <= set(self.constant)]
        return replace(self, constant=(*self.constant, *flags))

    def strata(self, values: Floats) -> list[Indices]:
        if self.by is None:
            return [np.arange(len(values))]
        return [np.flatnonzero(values[:, self.by] == level) for level in np.unique(values[:, self.by])]

    def layout(self, rows: Indices) -> "Layout":
        if self.groups is None:
            return Layout(rows, None)
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        time = np.zeros(len(rows)) if self.time is None else self.time[rows]
        known = ~np.isnan(time)
        times, visit = np.unique(
            np.where(known, time, np.median(time[known]) if known.any() else 0), return_inverse=True
        )
        slots, places = (groups.max() + 1) * len(times), groups * len(times) + visit
        is_regular = 1 < len(times) <= MOST_VISITS and len(rows) >= LEAST_ATTENDANCE * slots
        if is_regular and known.all() and len(np.unique(places)) == len(rows):
            source = np.full(slots, -1)
            source[places] = rows
            return Layout(source, np.arange(0, slots, len(times)), np.resize(times, slots), len(times))
        order = np.argsort(places, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        return Layout(rows[order], starts, times[visit[order]] if len(times) > 1 else None)


@dataclass(frozen=True)
class Layout:
    """Where visits follow a schedule, every group has a row for each, so that the rows reshape to the wide form.

    Attributes:
        source: Each row's position in the table, or −1 for a scheduled visit that the table has no row for.
        starts: Each group's first row, or None where the rows are independent.
        time: Each row's time.
        visits: How many the schedule has, or 0 without one.
    """

    source: Indices
    starts: Indices | None
    time: Floats | None = None
    visits: int = 0

    @cached_property
    def real(self) -> Flags:
        return self.source >= 0

    @cached_property
    def sizes(self) -> Indices:
        assert self.starts is not None
        return np.diff(self.starts, append=len(self.source))

    @cached_property
    def group_of(self) -> Indices:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def group_means(self, rows: Floats) -> Floats:
        """From (..., rows) to (..., groups)."""
        assert self.starts is not None
        means: Floats = np.add.reduceat(rows, self.starts, -1) / self.sizes
        return means

    def arrange(self, values: Floats, study: Study) -> Floats:
        """The table's values as (variables, rows), with what a group's other rows and the schedule tell filled in."""
        arranged = np.where(self.real, values[self.source].T, np.nan)
        if self.starts is not None:
            for j in study.constant:
                shared = np.fmax.reduceat(arranged[j], self.starts)[self.group_of]
                arranged[j] = np.where(np.isnan(arranged[j]), shared, arranged[j])
        if self.visits and study.time_variable is not None:
            by_visit = np.fmax.reduce(arranged[study.time_variable].reshape(-1, self.visits))
            arranged[study.time_variable] = np.resize(by_visit, len(self.source))
        return arranged
