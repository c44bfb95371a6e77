"""Proposes auxiliary variables, and keeps those that pay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from missdiff.rules.auxiliary import Auxiliary, CalendarPart, Curve, Indicator, Residual, StandardScore, Variables
from missdiff.rules.calendar import part_named
from missdiff.rules.derived import DatePart, Formula
from missdiff.rules.discovery.date_parts import MAX_DATES, own_clocks
from missdiff.rules.discovery.evidence import evidence_threshold, in_time, subsample
from missdiff.rules.discovery.payoff import payoff
from missdiff.rules.discovery.sparse_regression import unexplained_in_pairs
from missdiff.rules.discovery.views import level_and_zero_views, point_masses
from missdiff.rules.relations import Axis, Condition, Linear, Pairing, Rule, all_known, spacing
from missdiff.schema.grid import step_of
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats

# The gain, in nats per row, that each kind must pass. Even a few values on another label's scale are absurd, whereas a
# curve must do far better than a plain difference or ratio.
COSTS = {StandardScore: 0.01, CalendarPart: 0.03, Residual: 0.05, Indicator: 0.05, Curve: 1.0}
LEAST_EVIDENCE = 10.0
SCREEN_ROWS, SCREEN_WORK = 2000, 100_000_000
MOST_LEVELS = 200
LEAST_EXPLAINED = 0.6  # of the variance of a number's ranks, by the label that gives it a scale
FEWEST_FOR_A_SCALE = 8
LEAST_CORRELATION, MOST_KNOTS = 0.9995, 256  # of a curve
FEWEST_EXPECTED = 8  # rows, at each number of a part of a date, for its absence to count


def find_auxiliaries(
    values: Floats,
    schema: Schema,
    columns: Sequence[int],
    proposed: Sequence[Auxiliary],
    known: Sequence[Rule],
    deadline: float | None,
) -> list[Auxiliary]:
    """`proposed` holds the equations that nearly hold. No variable is kept whose inputs other ties join already."""
    variables, forest = schema.variables, _Forest(known, schema.variables)
    numbers = [j for j in columns if not variables[j].support and j not in forest.settled]
    sample = subsample(values, int(np.clip(SCREEN_WORK // len(variables) ** 2, 200, SCREEN_ROWS)))
    proposals = [
        *(_oriented(f, sample, variables, numbers) if isinstance(f, Residual) else f for f in proposed),
        *_equalities(values, sample, variables, [j for j in columns if not variables[j].support], deadline),
        *_scales(values, sample, schema, columns, numbers, deadline),
        *_curves(values, sample, schema, [j for j in columns if not variables[j].support], forest, deadline),
        *_calendar_parts(schema, columns, known),
    ]
    paying: dict[Auxiliary, float] = {}
    for function in in_time((f for f in proposals if f and forest.admits(f)), deadline):
        gain, rows = payoff(function, values, variables)
        if gain > COSTS[type(function)] and gain * rows >= evidence_threshold(len(proposals), LEAST_EVIDENCE):
            paying[function] = gain - COSTS[type(function)]

    kept: list[Auxiliary] = []
    # A residual holds its equation's indicator as a point mass. A part depends on whether its date is drawn freely.
    best = {frozenset(function.inputs): paying[function] for function in sorted(paying, key=paying.__getitem__)}

    def rank(function: Auxiliary) -> tuple[bool, float, bool, float]:
        gain = best[frozenset(function.inputs)]
        return isinstance(function, CalendarPart), -gain, isinstance(function, Indicator), -paying[function]

    for function in sorted(paying, key=rank):
        if isinstance(function, CalendarPart) and function.inputs[0] in forest.settled:
            kept += _absences(function, values, variables)
        elif forest.admits(function) and len(kept) < 8 + len(variables) // 4:
            forest.add(function)
            kept.append(function)
    ties = {frozenset(function.inputs) for function in kept}
    indicators = (f for f in paying if isinstance(f, Indicator) and frozenset(f.inputs) in ties)
    return kept + [rule for f in in_time(indicators, deadline) for rule in _premises(f, values, variables, columns)]


class _Forest:
    """The variables that equations and auxiliary variables join. In a loop, their draws would contradict each other.

    Attributes:
        settled: The variables that are not drawn freely, since the others leave them one value.
    """

    def __init__(self, rules: Sequence[Rule], variables: Variables) -> None:
        self.tree, self.settled, self.smooth = np.arange(len(variables)), set[int](), set[int]()
        self.in_products = set[int]()
        for rule in rules:
            if isinstance(rule, Auxiliary):
                self.add(rule)
            elif isinstance(rule, Formula) and rule.product and not all(spacing(variables[j]) for j in rule.members):
                # A product's members at full precision take up whatever the others are. See `order.arranged`.
                self.smooth.update(j for j in rule.members if not spacing(variables[j]))
                self.in_products.update(rule.members)
            elif isinstance(rule, Linear | Formula):
                # What a rounded sum leaves over is worth learning.
                if rule.determines and (isinstance(rule, Linear) or rule.product or len(rule.members) == 2):
                    self._join(rule.members)
                    self.settled.add(rule.drawn_last(variables))
            # That a number's common values each have one label says nothing of the values between them.
            elif rule.determines and not (isinstance(rule, Pairing) and rule.first.cuts and rule.allowed[::2].all()):
                self._join(rule.members)
                self.settled.add(rule.members[1])

    def admits(self, function: Auxiliary) -> bool:
        inputs = list(function.inputs)
        free = isinstance(function, Indicator | CalendarPart) or inputs[0] not in self.settled
        clear = inputs[0] not in self.in_products or (
            self.smooth.isdisjoint(inputs) and not isinstance(function, Curve)
        )
        return free and clear and len(set(self.tree[inputs])) == len(inputs)

    def add(self, function: Auxiliary) -> None:
        self._join(function.inputs)
        self.settled.update(function.inputs[:1] * (not isinstance(function, Indicator | CalendarPart)))

    def _join(self, members: Sequence[int]) -> None:
        self.tree[np.isin(self.tree, self.tree[list(members)])] = self.tree[members[0]]


def _oriented(function: Residual, sample: Floats, variables: Variables, free: Sequence[int]) -> Residual | None:
    """With the input first that is to be left over: a free one on the finest grid, which has no point mass to lose."""
    inputs, weights = np.array(function.inputs), np.array(function.weights)
    sizes = np.ma.masked_invalid(np.abs(sample[:, inputs])).mean(axis=0).filled(1)
    steps = np.array([variables[j].step for j in inputs]) * np.abs(weights) / (sizes if function.product else 1)
    order = np.lexsort((-sizes, steps)).tolist()
    for k in (k for k in order if function.product or steps[k] == steps.min()):
        is_defined = not (function.product and (sample[:, inputs[k]] <= 0).any())
        if inputs[k] in free and is_defined and not len(point_masses(sample[:, inputs[k]])):
            at = [k, *(other for other in range(len(inputs)) if other != k)]
            return Residual(
                tuple(inputs[at].tolist()), tuple((weights[at] * np.sign(weights[k])).tolist()), function.product
            )
    return None


def _equalities(
    values: Floats, sample: Floats, variables: Variables, numbers: Sequence[int], deadline: float | None
) -> Iterator[Indicator]:
    """For each number, the two earlier ones that it equals most often."""
    cells = sample[:, numbers].T.copy()
    for k, column in in_time(enumerate(cells), deadline):
        column[np.isin(column, point_masses(column))] = np.nan
        counts = (cells[:k] == column).sum(axis=1)
        for other in np.argsort(-counts)[:2]:
            if counts[other] >= 3 + len(sample) / 200 and variables[numbers[k]].unit == variables[numbers[other]].unit:
                yield Indicator.of(Linear((numbers[k], numbers[other]), (1.0, -1.0), "="), values, variables)


def _scales(
    values: Floats, sample: Floats, schema: Schema, columns: Sequence[int], numbers: list[int], deadline: float | None
) -> Iterator[StandardScore]:
    """For each number, the label that explains most of it."""
    labels = [j for j in columns if 1 < len(schema.variables[j].support) <= MOST_LEVELS]
    ranks, seen = _ranks(sample[:, numbers]), 1.0 - np.isnan(sample[:, numbers])
    explained = np.zeros((len(labels) + 1, len(numbers)))
    for k, label in in_time(enumerate(labels if numbers else ()), deadline):
        levels = 1.0 * (np.array(schema.variables[label].support)[:, None] == sample[:, label])
        counts, sums, squares = levels @ seen, levels @ ranks, levels @ ranks**2
        within = (squares - sums**2 / counts.clip(1)).sum(axis=0) + 1 / 12  # ranks have the variance 1 / 12
        explained[k] = 1 - 12 * within / ((counts - 1).clip(0).sum(axis=0) + 1)
    for number, shares in zip(numbers, explained.T, strict=True):
        if shares.max() >= LEAST_EXPLAINED and 0 not in point_masses(sample[:, number]):
            yield fit_scales(values, schema, number, labels[shares.argmax()])


def _ranks(cells: Floats) -> Floats:
    """From -1/2 to 1/2, and 0 for a missing value."""
    return np.asarray(pd.DataFrame(cells).rank(pct=True).fillna(0.5) - 0.5)


def fit_scales(values: Floats, schema: Schema, number: int, label: int) -> StandardScore:
    """Rounded means of the middle values, within the trimmed range: a quantile would be one row's cell."""
    own, key, column = schema.variables[number], schema.variables[label], pd.Series(values[:, number])
    codes, summaries = Axis(label).read(values, schema.variables), np.full((len(key.support), 3), np.nan)
    column = column.clip(column.nsmallest(max(schema.rare, 1)).max(), column.nlargest(max(schema.rare, 1)).min())
    for code, cells in column[codes >= 0].dropna().groupby(pd.Series(codes)):
        if len(cells) >= max(FEWEST_FOR_A_SCALE, 2 * schema.rare) and code not in key.withheld:
            middle = cells.clip(*cells.quantile([0.1, 0.9]))
            step = max(step_of(cells.unique()) * (cells.nunique() > 3), own.step)
            scale = float(f"{max(middle.std() or cells.std(), step / 4) or 1e-9 * column.std() or 1:.2g}")
            summaries[code] = round(middle.mean(), 2 - int(np.log10(scale))), scale, step
    return StandardScore((number, label), *summaries.T)


def _curves(
    values: Floats, sample: Floats, schema: Schema, numbers: list[int], forest: _Forest, deadline: float | None
) -> Iterator[Curve | None]:
    """Numbers that rank the rows alike. The one on the finer grid follows the other, where it can."""
    close = np.triu(unexplained_in_pairs(_ranks(sample[:, numbers]), ~np.isnan(sample[:, numbers])) < 0.04, 1)
    for pair in in_time(np.take(numbers, np.argwhere(close)[: 2 * len(numbers)]).tolist() if numbers else (), deadline):
        if abs(pd.DataFrame(sample[:, pair]).corr("spearman").iloc[0, 1]) >= LEAST_CORRELATION:
            steps = {j: schema.variables[j].step / np.nanstd(sample[:, j]) for j in pair}
            y, x = sorted(pair, key=lambda j: (j in forest.in_products or j in forest.settled, steps[j], -j))
            yield fit_curve(values, schema, y, x)


def fit_curve(values: Floats, schema: Schema, y: int, x: int) -> Curve | None:
    """Through matching quantiles, each between two rows' values and short of the extremes."""
    cells = values[all_known(values, (y, x))][:, [y, x]]
    apart = max(schema.rare, 5)
    if len(cells) < 6 * apart or any(schema.variables[j].support for j in (y, x)):
        return None
    signs = 1, -1 if pd.DataFrame(cells).corr("spearman").iloc[0, 1] < 0 else 1
    ranked, marks = np.sort(cells * signs, axis=0), np.sin(np.linspace(0, np.pi / 2, MOST_KNOTS)) ** 2
    at = apart * np.unique(np.rint(1 + marks * (len(cells) // apart - 2)).astype(np.intp))
    knots = (ranked[at - 1] + ranked[at]) / 2
    knots = knots[(np.diff(knots, axis=0, prepend=-np.inf) > 0).all(axis=1)] * signs
    return Curve((y, x), knots[:, 1], knots[:, 0]) if len(knots) > 1 else None


def _calendar_parts(schema: Schema, columns: Sequence[int], known: Sequence[Rule]) -> Iterator[CalendarPart]:
    """Those that no column holds."""
    held = {(rule.clock.variable, rule.part) for rule in known if isinstance(rule, DatePart | CalendarPart)}
    clocks = [(j, clock) for j, clock in own_clocks(schema).items() if j in columns and not schema.variables[j].support]
    for j, clock in clocks[:MAX_DATES]:
        for part in ("weekday", "day", "month", "hour", "minute"):
            if (j, part) not in held and (part == "weekday" or schema.variables[j].step <= part_named(part).unit):
                yield CalendarPart((j,), clock, part)


def _absences(function: CalendarPart, values: Floats, variables: Variables) -> list[CalendarPart]:
    codes, numbers = function.compute(values, variables), part_named(function.part).numbers
    never = np.delete(numbers, codes[~np.isnan(codes)].astype(np.intp))
    dates = len(np.unique(values[~np.isnan(codes), function.inputs[0]]))
    return [replace(function, never=tuple(never.tolist()))] * (
        len(never) > 0 and dates >= FEWEST_EXPECTED * len(numbers)
    )


def _premises(function: Indicator, values: Floats, variables: Variables, columns: Sequence[int]) -> list[Indicator]:
    """The condition on another column, if there is one, under which the relation holds in the most rows, and in all."""
    holds = function.compute(values, variables)
    views = level_and_zero_views(values, variables, [j for j in columns if j not in function.inputs])
    threshold, found = evidence_threshold(sum(view.size for view in views)), []
    for view in views:
        broken, kept = (np.bincount(view.codes[holds == flag], minlength=view.size + 1)[:-1] for flag in (0, 1))
        always = (broken == 0) & (kept * np.log((kept.sum() + broken.sum() + 1) / (kept.sum() + 1)) >= threshold)
        always[list(view.withheld)] = False
        found += [(kept[always].sum(), Condition(view.axis, view.on_axis(always)))] * bool(always.any())
    return [replace(function, premise=max(found, key=lambda pair: pair[0])[1])] if found else []
