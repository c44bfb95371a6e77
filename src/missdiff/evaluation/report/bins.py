"""The groups in which a column is shown. A cell reaches the report only as a count in one of them.

No group is named after a withheld label, and no boundary lies among a number's most extreme values.
"""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from missdiff.schema.labels import OTHER
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Indices

_TAIL = 0.01
_SHORT = 6
_IN_SECONDS, _TIME_UNITS = ("date", "duration", "time of day"), (60.0, 3600.0, 86400.0)
_CLOCK_TIME = re.compile(r"[ T]\d\d?:\d\d.*")
_ROUND_WIDTHS = np.array([1, 2, 5, 10])


@dataclass(frozen=True)
class Bins:
    """Either `cuts` between ranges, of which the first and last are open, or `levels` and one group for the rest.

    Attributes:
        names: Of each group.
        marks: The cuts as the user spells them.
        ranges: Whether the groups between the cuts are best shown by their boundaries, not as single values.
    """

    names: list[str]
    ordered: bool
    cuts: tuple[float, ...] = ()
    marks: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()
    ranges: bool = False

    def place(self, column: Floats) -> Indices:
        """The group of each value, and -1 for a gap."""
        if self.cuts:
            groups = np.searchsorted(self.cuts, column, "right")
        else:
            groups = pd.Index(self.levels, dtype=float).get_indexer(column) % (len(self.levels) + 1)
        return np.where(np.isnan(column), -1, groups)

    def shares(self, column: Floats) -> list[float]:
        """The share of the observed values in each group."""
        groups = self.place(column)
        counts = np.bincount(groups[groups >= 0], minlength=len(self.names))
        return list((counts / max(counts.sum(), 1)).tolist())


def make_bins(schema: Schema, index: int, column: Floats, people: Indices, most: int) -> Bins:
    """About `most` groups or fewer for the variable at `index`, whose real values are `column`."""
    variable = schema.variables[index]
    if variable.kind == "number" and not 0 < len(variable.support) <= most:
        return _ranges(schema, index, column, people, most)
    counts = pd.Series(column).value_counts(sort=False).sort_index()
    counts = counts.drop([variable.support[position] for position in variable.withheld], errors="ignore")
    levels = counts.sort_values(ascending=False, kind="stable").index[:most].tolist()
    ordered = variable.kind != "category"
    levels = sorted(levels) if ordered else levels
    return Bins([*(_spell(schema, index, level) for level in levels), OTHER], ordered, levels=tuple(levels))


def usual_range(column: Floats, people: Indices, rare: int) -> tuple[float, float]:
    """Inside both the outer 1% of the values and the `rare` most extreme people."""
    observed = pd.Series(column, index=people).dropna()
    lows, highs = map(observed.groupby(level=0).agg, ("min", "max"))
    return (
        max(lows.nsmallest(rare).max(), observed.quantile(_TAIL)),
        min(highs.nlargest(rare).min(), observed.quantile(1 - _TAIL)),
    )


def _ranges(schema: Schema, index: int, column: Floats, people: Indices, most: int) -> Bins:
    observed = pd.Series(column, index=people).dropna()
    low, high = usual_range(column, people, schema.rare)
    if observed.index.nunique() < 2 * schema.rare or low > high:
        return Bins(["any value"], ordered=True)
    if low == high:
        return Bins([_spell(schema, index, low), OTHER], ordered=False, levels=(low,))
    # A small table has too few rows to fill many groups.
    wanted = min(most, max(8, round(len(observed) ** 0.5)))
    variable, least = schema.variables[index], (high - low) / wanted
    step = variable.step
    whole_units = [unit for unit in _TIME_UNITS if unit <= 2 * least and variable.unit in _IN_SECONDS]
    width = _round_width(least, max([step, *whole_units]))
    multiples = np.arange(math.floor(low / width) + 1, math.floor(high / width) + 1)
    # Fifteen digits drop the noise in 3 × 0.1, which would put 0.3 in the wrong group.
    cuts = tuple(float(f"{cut:.15g}") for cut in multiples * width) or (high,)
    marks = tuple(_spell(schema, index, cut) for cut in cuts)
    if variable.unit == "date" and width >= _TIME_UNITS[-1]:
        marks = tuple(_CLOCK_TIME.sub("", mark) for mark in marks)
    if width == step and not variable.unit:
        first = (
            _spell(schema, index, low) if low == 0 == observed.min() else f"≤ {_spell(schema, index, cuts[0] - step)}"
        )
        return Bins([first, *marks[:-1], f"≥ {marks[-1]}"], True, cuts, marks, ranges=False)
    inner = [f"{start} – {stop}" if len(start) <= _SHORT else f"from {start}" for start, stop in pairwise(marks)]
    return Bins([f"< {marks[0]}", *inner, f"≥ {marks[-1]}"], True, cuts, marks, ranges=True)


def _round_width(least: float, step: float) -> float:
    """1, 2 or 5 times a power of ten, in whole steps. Other widths would hold unequal numbers of steps."""
    unit = step or 1.0
    widths = _ROUND_WIDTHS * 10.0 ** math.floor(math.log10(least / unit))
    return max(step, unit * float(widths[widths >= least / unit][0]))


def _spell(schema: Schema, index: int, value: float) -> str:
    variable = schema.variables[index]
    if variable.kind != "number" or variable.unit:
        text = schema.show(index, value)
        return text.removeprefix("0 days ") if variable.unit == "duration" else text
    # Years take no thousands separator.
    return f"{value:,.10g}" if abs(value) >= 10_000 else f"{value:.7g}"
