"""Decides how a table's rows belong together: their key, their time, and the columns that a group's rows share."""

import heapq
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.groups.keys import tells_time
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.wording import choose_from, listing

# An identifier that seldom repeats may do so by a slip, or as surnames do. Constant columns beside it lower the bar.
SHARE_OF_REPEATS, SHARE_OF_REPEATS_WITH_CONSTANTS, FEWEST_GROUPS = 0.3, 0.1, 6
NEARLY_ALL = 0.95
LEAST_SHARE_OF_TIMES = 0.6  # observed, and for dates also different from the group's others


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows in order: group by group, and within a group by time. Each array but `sizes` has an entry for each row.

    Attributes:
        order: The rows' positions in the table.
        sizes: Each group's number of rows.
        times: Never missing: a row without a time has a provisional one. Without a time column, `position`.
    """

    order: Indices
    sizes: Indices
    times: Floats

    @classmethod
    def in_file_order(cls, codes: Indices) -> "Panel":
        """From each row's group as a code from 0 up."""
        sizes = np.bincount(codes)
        position = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return cls(np.argsort(codes, kind="stable"), sizes, position.astype(float))

    @classmethod
    def of_single_rows(cls, rows: int) -> "Panel":
        return cls.in_file_order(np.arange(rows))

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def group(self) -> Indices:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def position(self) -> Indices:
        """Within the group, from 0."""
        return np.arange(len(self.order)) - self.starts[self.group]

    @property
    def codes(self) -> Indices:
        """Each row's group, in the table's order."""
        return self.restore(self.group)

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """Back in the table's order."""
        restored = np.empty_like(rows)
        restored[self.order] = rows
        return restored

    def sums(self, rows: Floats | Flags) -> Floats:
        """Each group's sum."""
        return np.add.reduceat(rows, self.starts, dtype=np.float64)

    def sums_before(self, rows: Floats | Flags) -> Floats:
        """For each row, the sum over the earlier rows of its group."""
        totals = rows.cumsum(0, dtype=np.float64) - rows
        return np.asarray(totals - totals[self.starts][self.group])

    def spread(self, values: Floats, constant: Sequence[int]) -> Floats:
        """A copy in which the `constant` variables' missing values are taken from the group's other rows."""
        spread, own = values.copy(), values[:, list(constant)]
        spread[:, list(constant)] = np.where(np.isnan(own), self.first_observed(own)[self.group], own)
        return spread

    def first_observed(self, values: Floats) -> Floats:
        """(groups, variables), with NaN where a group has no value."""
        highest = len(values) - 1
        first = np.minimum.reduceat(
            np.where(np.isnan(values), highest + 1, np.arange(len(values))[:, None]), self.starts
        )
        return np.where(first > highest, np.nan, np.take_along_axis(values, np.minimum(first, highest), 0))

    def carried_forward(self, values: Floats) -> Floats:
        """With the group's last known value in place of each NaN."""
        rows = np.arange(len(values))[:, None]
        known = np.where(~np.isnan(values) | (self.position == 0)[:, None], rows, 0)
        return np.take_along_axis(values, np.maximum.accumulate(known), 0)

    def is_constant(self, values: Floats) -> Flags:
        """For each variable, whether no group has two different values."""
        return np.asarray((np.isnan(values) | (values == self.first_observed(values)[self.group])).all(0))

    def neighbours(self, known: Flags) -> tuple[Indices, Indices]:
        """The nearest earlier and the nearest later `known` row of the same group, or -1."""
        rows, starts = np.arange(len(known)), self.starts[self.group]
        earlier = np.r_[-1, np.maximum.accumulate(np.where(known, rows, -1))[:-1]]
        later = np.r_[np.minimum.accumulate(np.where(known, rows, len(rows))[::-1])[-2::-1], len(rows)]
        return np.where(earlier >= starts, earlier, -1), np.where(later < starts + self.sizes[self.group], later, -1)


@dataclass(frozen=True)
class Grouping:
    """The key is the schema's `person` or `person_level`. Without either, the table is one series.

    Attributes:
        time: The variable that orders a group's rows, if one does.
        constant: The variables that have one value in each group.
        time_ranks: Where the time is a label, each level's place in time.
    """

    time: int | None
    constant: tuple[int, ...]
    time_ranks: tuple[float, ...] = ()

    @classmethod
    def find(
        cls, frame: pd.DataFrame, schema: Schema, values: Floats, group: Hashable = None, time: Hashable = None
    ) -> "Grouping | None":
        """None if the rows are independent. `schema` was inferred with this `group`, and encoded the `values`."""
        declared = None if time is None or time is False else _variable_named(time, schema)
        if declared is None and not has_key(schema):
            return None
        in_file = Panel.in_file_order(_codes(frame, schema))
        values = values[in_file.order]
        constant = tuple(np.flatnonzero(in_file.is_constant(values)).tolist())
        repeats = 1 - len(in_file.sizes) / len(values)
        telling = any(len(schema.variables[j].support) != 1 for j in constant)
        least = SHARE_OF_REPEATS_WITH_CONSTANTS if telling else SHARE_OF_REPEATS
        is_plain = len(in_file.sizes) >= FEWEST_GROUPS and repeats >= least
        if not repeats or not (is_plain or declared is not None or group is not None):
            return None
        if declared in constant:
            raise MissDiffError(
                f"time names {str(time)!r}, which never changes within a group. Name the column that orders a "
                "group's rows, or say that the table is one series (--no-group; in Python, group=False)."
            )
        if declared is None and time is None:
            declared = _find_time(schema, values, in_file, constant)
        if declared is None or schema.variables[declared].kind != "category":
            return cls(declared, constant)
        if not (ranks := _ranks_in_file(values[:, declared], in_file)):
            raise MissDiffError(
                f"time names {str(time)!r}, whose labels have no order. Put each group's rows in order of time, or "
                "make the column a number, a date or an ordered category."
            )
        return cls(declared, constant, ranks)

    def arrange(self, frame: pd.DataFrame, schema: Schema, values: Floats) -> Panel:
        """The order of any rows with the table's columns. A row without a key is a group of its own."""
        return self.arrange_codes(_codes(frame, schema), values)

    def arrange_codes(self, codes: Indices, values: Floats) -> Panel:
        """The same, from each row's group as a code from 0 up."""
        in_file = Panel.in_file_order(codes)
        if self.time is None:
            return in_file
        order = in_file.order
        times = _with_provisional_times(self.clock(values[order, self.time]), in_file)
        by_time = np.lexsort([times, in_file.group])
        return Panel(order[by_time], in_file.sizes, times[by_time])

    def clock(self, times: Floats) -> Floats:
        """Values of the time variable as numbers that ascend."""
        if not self.time_ranks:
            return times
        return np.array([*self.time_ranks, np.nan])[np.nan_to_num(times, nan=-1).astype(np.intp)]

    def describe(self, schema: Schema) -> list[str]:
        names = [repr(variable.name) for variable in schema.variables]
        order = "" if self.time is None else f", in order of {names[self.time]}"
        if not has_key(schema):
            return [f"The rows are one series{order}."]
        key = schema.person_level if schema.person is None else schema.columns[schema.person].name
        constant = f" Constant within a group: {listing([names[j] for j in self.constant])}." * bool(self.constant)
        return [f"Rows with the same {key!r} are a group{order}.{constant}"]


def has_key(schema: Schema) -> bool:
    return schema.person is not None or schema.person_level is not None


def _codes(frame: pd.DataFrame, schema: Schema) -> Indices:
    if not has_key(schema):
        return np.zeros(len(frame), np.intp)
    people = schema.people(frame)
    return np.arange(len(frame)) if people is None else people


def _variable_named(time: Hashable, schema: Schema) -> int:
    names = [variable.name for variable in schema.variables]
    if str(time) in names:
        return names.index(str(time))
    if column := next((column for column in schema.columns if column.name == str(time)), None):
        raise MissDiffError(
            f"time names {column.name!r}, which is not modelled ({column.kind}: {column.reason}). "
            "Name another column, or declare this one as a number or a date."
        )
    raise MissDiffError(f"time names {time!r}, but there is no such column. {choose_from(str(time), names, 'columns')}")


def _find_time(schema: Schema, values: Floats, in_file: Panel, constant: tuple[int, ...]) -> int | None:
    """A column that differs between a group's rows, and that either tells time or counts up in the file."""
    columns, merits = [schema.columns[at] for at in schema.positions], {}
    for j, (column, variable) in enumerate(zip(columns, schema.variables, strict=True)):
        times, seen = values[:, j], ~np.isnan(values[:, j])
        if j in constant or seen.mean() < LEAST_SHARE_OF_TIMES:
            continue
        named = tells_time(column.name, column.kind, times)
        if variable.kind == "category":
            if not named or not (ranks := _ranks_in_file(times, in_file)):
                continue
            times = Grouping(j, (), ranks).clock(times)
        steps = _steps(times, in_file)
        ascends = bool(len(steps) and (steps >= 0).mean() >= NEARLY_ALL)
        if not (named or (ascends and variable.step)):
            continue
        by_time = times[np.lexsort([times, in_file.group])]
        distinct, is_date = (_steps(by_time, in_file) > 0).mean(), column.kind == "date"
        # A length of stay in days differs between rows too. But a time orders the file, or groups share its values.
        is_shared = len(np.unique(times[seen])) <= seen.sum() / 3 or len(np.unique(by_time[in_file.starts])) <= 2
        if (is_date and distinct >= LEAST_SHARE_OF_TIMES) or (distinct >= NEARLY_ALL and (ascends or is_shared)):
            merits[j] = (ascends, named, round(float(seen.mean()), 1), round(float(distinct), 1), is_date, is_shared)
    return max(merits, key=merits.__getitem__, default=None)


def _steps(column: Floats, panel: Panel) -> Floats:
    """From each observed value to its group's next."""
    seen = ~np.isnan(column)
    return np.asarray(np.diff(column[seen])[np.diff(panel.group[seen]) == 0])


def _ranks_in_file(levels: Floats, in_file: Panel) -> tuple[float, ...]:
    """Each label's rank by its mean place in the groups, or nothing if the file's rows do not follow that order."""
    seen = ~np.isnan(levels)
    codes = levels[seen].astype(np.intp)
    ranks = (np.bincount(codes, in_file.position[seen]) / np.bincount(codes)).argsort().argsort().astype(float)
    steps = _steps(Grouping(0, (), tuple(ranks)).clock(levels), in_file)
    return tuple(ranks.tolist()) if len(steps) and (steps >= 0).mean() >= NEARLY_ALL else ()


def _with_provisional_times(times: Floats, in_file: Panel) -> Floats:
    """A row without a time keeps its place in a file that is in order, and else goes into its group's longest pause."""
    missing = np.isnan(times)
    if not missing.any() or missing.all():
        return np.where(missing, in_file.position, times)
    steps, pauses = _steps(times, in_file), _steps(times[np.lexsort([times, in_file.group])], in_file)
    usual = float(np.median(pauses[pauses > 0])) if (pauses > 0).any() else 1.0
    rows, (earlier, later) = np.arange(len(times)), in_file.neighbours(~missing)
    if not len(steps) or (steps >= 0).mean() >= NEARLY_ALL:
        pace = np.where(
            (earlier >= 0) & (later >= 0), (times[later] - times[earlier]) / np.maximum(later - earlier, 1), usual
        )
        anchor = np.where(earlier >= 0, earlier, later)
        guessed = np.where(
            anchor >= 0, times[anchor] + (rows - anchor) * pace, np.nanmin(times) + in_file.position * usual
        )
        return np.where(missing, guessed, times)
    placed, span = times.copy(), (np.nanmin(times), np.nanmax(times))
    for group in np.unique(in_file.group[missing]):
        own = placed[in_file.starts[group] :][: in_file.sizes[group]]
        own[np.isnan(own)] = _in_longest_pauses(np.sort(own[~np.isnan(own)]), int(np.isnan(own).sum()), usual, span)
    return placed


def _in_longest_pauses(known: Floats, count: int, usual: float, span: tuple[float, float]) -> list[float]:
    """An end of the group counts as a pause of at most 1.5 usual steps, and of less where the table's times end."""
    if not len(known):
        return list(span[0] + usual * np.arange(count))

    def pause(start: float, end: float) -> tuple[float, float, float]:
        room = start - span[0] + usual if start == end else span[1] - start + usual if end == np.inf else None
        return -(end - start if room is None else min(room, 1.5 * usual)), start, end

    ends = [*np.unique(known).tolist(), np.inf]
    pauses, placed = [pause(ends[0], ends[0]), *map(pause, ends, ends[1:], strict=False)], []
    heapq.heapify(pauses)
    for _ in range(count):
        _, start, end = heapq.heappop(pauses)
        if start == end:
            time = start - usual
            parts = pause(time, time), pause(time, start)
        else:
            time = start + min(usual, (end - start) / 2)
            parts = pause(start, time), pause(time, end)
        placed.append(time)
        for part in parts:
            heapq.heappush(pauses, part)
    return placed
