"""Groups of rows, real beside synthetic: their sizes, their spread within and between, and their change over time."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from missdiff.evaluation.comparison import FEWEST_ROWS
from missdiff.evaluation.report.group_moments import TOLERANCES, estimate, standardised
from missdiff.evaluation.report.group_profiles import detect_groups
from missdiff.evaluation.report.margins import Margin, compare_margins
from missdiff.evaluation.report.original import OriginalTable
from missdiff.groups.grouping import Panel, has_key
from missdiff.schema.variable import Floats
from missdiff.settings import Settings

# The chance that any figure is flagged in fresh real groups, before the tolerances lower it.
_FALSE_ALARM = 0.02
_STRETCHES = 20
_MOST_COURSES, _MOST_POSITIONS = 6, 60
_FEWEST_GROUPS_AT_A_POSITION = 20
_SIZE, _SPAN = "Rows in a group", "From first to last {}"
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Figure:
    """One statistic of one column.

    Attributes:
        excess: By how much the two differ beyond chance and the tolerance, as delivered or with the same gaps,
            whichever is less.
    """

    real: float
    synthetic: float
    excess: float


@dataclass(frozen=True)
class GroupedColumn:
    """`figures` are named as in `group_moments`, and lack those that do not apply."""

    name: str
    figures: dict[str, Figure]

    def excess(self, *statistics: str) -> float:
        return max((f.excess for name, f in self.figures.items() if name in statistics), default=-np.inf)


@dataclass(frozen=True)
class Course:
    """A column's mean at a group's first row, its second and so on, with the synthetic rows given the same gaps."""

    name: str
    real: list[float]
    synthetic: list[float]


@dataclass(frozen=True)
class Groups:
    """All that a report says of how rows belong together.

    Attributes:
        key: None if the table is one series.
        real, synthetic: The numbers of groups.
        sizes: Of a group's rows, and of its time from first to last. Empty for a series, or for very few groups.
        constant: For each column that has one value in a real group, the share of synthetic groups with several.
        columns: The others.
        detection: The AUC of boosted trees that tell whole groups apart.
    """

    key: str | None
    time: str | None
    real: int
    synthetic: int
    sizes: list[Margin]
    constant: dict[str, float]
    columns: list[GroupedColumn]
    courses: list[Course]
    detection: float | None


def compare_groups(original: OriginalTable, synthetic: pd.DataFrame, made: Floats, amputed: Floats) -> Groups | None:
    """`made` has the values of the `synthetic` rows, and `amputed` those with the real gaps. None for a flat table."""
    if (grouping := original.grouping) is None:
        return None
    schema, time = original.schema, grouping.time
    ours, theirs = original.arrange(original.frame, original.values), original.arrange(synthetic, made)
    is_constant = np.isin(np.arange(made.shape[1]), grouping.constant)
    varies = theirs.sums(
        np.nan_to_num(made[theirs.order] - theirs.first_observed(made[theirs.order])[theirs.group]) != 0
    )
    changing = [j for j in np.flatnonzero(~is_constant).tolist() if original.holders[j] >= schema.rare]
    enough = min(len(ours.sizes), len(theirs.sizes)) >= FEWEST_ROWS
    columns = _compare_columns(original, changing, ours, theirs, made, amputed)
    return Groups(
        key=schema.person_level if schema.person is None else schema.columns[schema.person].name,
        time=None if time is None else original.names[time],
        real=len(ours.sizes),
        synthetic=len(theirs.sizes),
        sizes=_compare_sizes(original, ours, theirs) if enough else [],
        constant=dict(compress(zip(original.names, varies.astype(bool).mean(0).tolist(), strict=True), is_constant)),
        columns=columns,
        courses=_courses(original, columns, ours, theirs, amputed) if time is not None else [],
        detection=detect_groups(original, ours, theirs, amputed) if enough else None,
    )


def _compare_sizes(original: OriginalTable, ours: Panel, theirs: Panel) -> list[Margin]:
    def sizes(panel: Panel) -> pd.DataFrame:
        table = pd.DataFrame({_SIZE: panel.sizes})
        if (time := original.time) is not None and (variable := original.schema.variables[time]).kind == "number":
            span = panel.times[panel.starts + panel.sizes - 1] - panel.times[panel.starts]
            if variable.unit == "date":
                table[_SPAN.format(f"{variable.name}, in days")] = span / _SECONDS_PER_DAY
            elif not variable.unit:
                table[_SPAN.format(variable.name)] = span
        return table.round(6)

    real = sizes(ours)
    settings = Settings(
        columns=dict.fromkeys(real, "number"), find_rules=False, group=False, time=False, rare=original.schema.rare
    )
    table = OriginalTable(real, settings, original.seed)
    return compare_margins(table, table.read(sizes(theirs), "synthetic"))


def _compare_columns(
    original: OriginalTable, columns: list[int], ours: Panel, theirs: Panel, made: Floats, amputed: Floats
) -> list[GroupedColumn]:
    names = ["between", "within"] * has_key(original.schema)
    if original.time is not None:
        names += ["step", "unchanged"] + ["trend"] * has_key(original.schema)
    if not has_key(original.schema):
        ours, theirs = _in_stretches(ours), _in_stretches(theirs)
    df = max(min(len(ours.sizes), len(theirs.sizes)) - 1, 1)
    chance = stdtrit(df, 1 - _FALSE_ALARM / 2 / max(len(columns) * len(names), 1))
    span = float(np.mean(ours.times[ours.starts + ours.sizes - 1] - ours.times[ours.starts]))
    compared = []
    for j in columns:
        (real, real_error), *sides = (
            estimate(panel, values[panel.order, j], standardised(original, j, values[panel.order, j]), span)
            for panel, values in ((ours, original.values), (theirs, made), (theirs, amputed))
        )
        excess = pd.DataFrame([(side - real).abs() - chance * np.hypot(error, real_error) for side, error in sides])
        beyond = excess.min() - pd.Series(TOLERANCES)
        is_ordered = original.schema.variables[j].kind != "category" or len(original.schema.variables[j].support) == 2
        figures = {
            name: Figure(float(real[name]), float(sides[0][0][name]), float(np.nan_to_num(beyond[name], nan=-1)))
            for name in names
            if np.isfinite(real[name]) and (name != "trend" or (is_ordered and j != original.time))
        }
        if figures:
            compared.append(GroupedColumn(original.names[j], figures))
    return sorted(compared, key=lambda column: -max(column.excess(*names), 0))


def _in_stretches(series: Panel) -> Panel:
    """Consecutive parts, which stand in for independent groups."""
    return Panel(
        series.order,
        np.bincount(series.position * min(_STRETCHES, len(series.order)) // len(series.order)),
        series.times,
    )


def _courses(
    original: OriginalTable, columns: list[GroupedColumn], ours: Panel, theirs: Panel, amputed: Floats
) -> list[Course]:
    """Of the numbers whose trends are furthest off, and then of those with the strongest."""
    trending = [column for column in columns if "trend" in column.figures]
    trending.sort(key=lambda column: (-max(column.excess("trend"), 0), -abs(column.figures["trend"].real)))
    fewest, courses = max(_FEWEST_GROUPS_AT_A_POSITION, original.schema.rare), []
    for column in trending:
        j = original.names.index(column.name)
        if original.schema.variables[j].kind != "number" or original.schema.variables[j].unit:
            continue
        real, made = (
            pd.Series(values[panel.order, j].clip(*original.usual_range(j)))
            .groupby(panel.position)
            .agg(["mean", "count"])
            for panel, values in ((ours, original.values), (theirs, amputed))
        )
        means = pd.DataFrame([side["mean"].where(side["count"] >= fewest) for side in (real, made)]).T
        means = means[:_MOST_POSITIONS].loc[: means.iloc[:, 0].last_valid_index() or 0]
        if len(means) > 1:
            courses.append(Course(column.name, *means.to_numpy().T.tolist()))
        if len(courses) == _MOST_COURSES:
            break
    return courses
