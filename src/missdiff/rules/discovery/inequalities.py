"""Finds pairs of comparable numbers of which one never exceeds the other, and pairs that are never equal."""

from collections.abc import Iterator, Sequence

import numpy as np

from missdiff.rules.calendar import DAY
from missdiff.rules.derived import Formula
from missdiff.rules.discovery.evidence import evidence_threshold, subsample
from missdiff.rules.relations import Axis, Distinct, Linear, Rule
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Variable

MAX_RULES = 200
MAX_VERIFIED = 4000
SCREEN_ROWS = 2000
TAIL = 10
MOST_DISTINCT = 50


def find_inequalities(
    values: Floats, variables: Sequence[Variable], columns: Sequence[int], equations: Sequence[Linear | Formula]
) -> list[Linear]:
    formulas = [rule for rule in equations if isinstance(rule, Formula)]
    sums = [rule for rule in equations if isinstance(rule, Linear)]
    numbers = [j for j in columns if variables[j].kind == "number" and not np.isnan(values[:, j]).all()]
    if len(numbers) < 2:
        return []
    cells = values[:, numbers]
    lows, highs = np.nanmin(cells, axis=0), np.nanmax(cells, axis=0)
    units = np.array([variables[j].unit for j in numbers])
    # Where ranges do not overlap, the ranges alone keep the order.
    possible = (units[:, None] == units) & (highs[:, None] > lows) & ~np.eye(len(numbers), dtype=bool)
    sample = subsample(cells, SCREEN_ROWS)
    for a in range(len(numbers)):
        for rows in (sample[:100], sample):
            others = np.flatnonzero(possible[a])
            possible[a, others] = ~(rows[:, a, None] > rows[:, others]).any(axis=0)

    nonnegative = {j for j, low in zip(numbers, lows, strict=True) if low >= 0}
    threshold = evidence_threshold(len(numbers) ** 2)
    # Near neighbours come first, so that the rules which follow from them are skipped unverified.
    rank = np.argsort(np.argsort(np.nanmean(cells, axis=0)))
    pairs = np.argwhere(possible)
    pairs = pairs[np.argsort(np.abs(rank[pairs[:, 1]] - rank[pairs[:, 0]]), kind="stable")]
    reach = np.eye(len(numbers), dtype=bool)
    rules: list[Linear] = []
    for a, b in pairs[:MAX_VERIFIED]:
        if reach[a, b] or len(rules) == MAX_RULES:
            continue
        small, large = numbers[a], numbers[b]
        if any({small, large} == set(formula.members) for formula in formulas):
            continue
        if not any(_implies(equation, small, large, nonnegative) for equation in sums):
            ties, counts = np.unique(cells[cells[:, a] == cells[:, b], a], return_counts=True)
            # Columns that are zero together, or that hold a missing code together, keep an order by that alone.
            shared = ties[counts.argmax()] if len(ties) else np.nan
            both = ~np.isnan(cells[:, a] + cells[:, b]) & ((cells[:, a] != shared) | (cells[:, b] != shared))
            if not _is_constraint(cells[both, a], cells[both, b], threshold, dated=bool(units[a])):
                continue
            same_day = _is_its_day(variables[small], variables[large], cells[:, b] - cells[:, a])
            rules.append(Linear((small, large), (1.0, -1.0), "<=" if len(ties) or same_day else "<"))
            if same_day:
                rules.append(Linear((large, small), (1.0, -1.0), "<", DAY))
        reach |= reach[:, a, None] & reach[b]
    return rules


def find_distinct(values: Floats, schema: Schema, columns: Sequence[int], known: Sequence[Rule]) -> Iterator[Distinct]:
    """Columns that draw on the same few values and never tie, as ranks do, or first and second choices."""
    cells = {j: _spelled(values, schema, j) for j in columns}
    few = [j for j in columns if len(cells[j][1]) > 2]
    names = {name: k for k, name in enumerate(dict.fromkeys(name for j in few for name in cells[j][1]))}
    codes, shares = np.full((len(few), len(values)), np.nan), np.zeros((len(few), len(names)))
    for k, j in enumerate(few):
        own = np.array([names[name] for name in cells[j][1]])
        seen = np.isin(values[:, j], cells[j][0])
        codes[k, seen] = own[np.searchsorted(cells[j][0], values[seen, j])]
        shares[k] = np.bincount(codes[k, seen].astype(np.intp), minlength=len(names)) / max(seen.sum(), 1)
    threshold, bound = evidence_threshold(len(few) ** 2, least=12), [{*rule.members} for rule in known]
    for a, first in enumerate(codes):
        for b in np.flatnonzero(~(codes[:a, :SCREEN_ROWS] == first[:SCREEN_ROWS]).any(axis=1)):
            ties = shares[a] @ shares[b] * (~np.isnan(first + codes[b])).sum()
            alike = np.mean((shares[a] > 0)[shares[b] > 0]) > 0.75
            if alike and ties >= threshold and {few[a], few[b]} not in bound and not (first == codes[b]).any():
                yield from filter(None, [fit_distinct(values, schema, few[b], few[a])])


def fit_distinct(values: Floats, schema: Schema, first: int, second: int) -> Distinct | None:
    axes, names = [], []
    spelled = [_spelled(values, schema, j) for j in (first, second)]
    for j, (own, texts) in zip((first, second), spelled, strict=True):
        if not texts or first == second:
            return None
        if all(schema.variables[k].kind == "number" for k in (first, second)):
            own = texts = np.union1d(spelled[0][0], spelled[1][0]).tolist()
        axes.append(axis := Axis(j, tuple(own)))
        names.append(np.full(axis.size(schema.variables), np.nan, object))
        names[-1][1::2] = texts
    return Distinct(axes[0], axes[1], names[0][:, None] != names[1])


def _spelled(values: Floats, schema: Schema, j: int) -> tuple[list[float], list[float | str]]:
    """A column's common values, if they are few, and each as a number or as its label."""
    variable, (distinct, counts) = schema.variables[j], np.unique(values[:, j], return_counts=True)
    withheld = np.isin(distinct, np.take(variable.support, list(variable.withheld)) if variable.withheld else [])
    common = distinct[(counts >= schema.rare) & ~withheld & ~np.isnan(distinct)].tolist() * (
        len(distinct) <= MOST_DISTINCT
    )
    return common, common if variable.kind == "number" else [schema.show(j, code) for code in common]


def _is_its_day(early: Variable, late: Variable, differences: Floats) -> bool:
    """Whether a column of whole days holds the day of a column of times."""
    return bool(early.unit and late.step < early.step == DAY and np.nanmax(differences) < DAY)


def _implies(equation: Linear, small: int, large: int, nonnegative: set[int]) -> bool:
    """Whether the equation reads: large = small + things that are never negative."""
    weights = dict(zip(equation.members, equation.weights, strict=True))
    if small not in weights or large not in weights:
        return False
    unit = -weights.pop(large)
    factors = {j: weight / unit for j, weight in weights.items()}
    grows = factors[small] == 1 or (factors[small] > 1 and small in nonnegative)
    adds = all(factor > 0 and j in nonnegative for j, factor in factors.items() if j != small)
    return grows and adds and equation.constant / unit <= 0


def _is_constraint(small: Floats, large: Floats, threshold: float, *, dated: bool) -> bool:
    if len(small) <= threshold or (small > large).any():
        return False
    # The rows that would break the rule if the two columns were paired at random.
    if np.searchsorted(np.sort(large), np.sort(small)).mean() < threshold:
        return False
    if dated:
        return True
    # The difference of columns that are only correlated thins out smoothly at both ends. Under a constraint it ends
    # abruptly, or it is skewed as positive quantities are and dies out well short of zero.
    slack = np.sort(large - small)
    decay = (slack[TAIL] - slack[:TAIL]).mean()
    bottom, lower, middle, upper, top = np.quantile(slack, [0.02, 0.25, 0.5, 0.75, 0.98])
    abrupt = decay <= max(0.1, 2 * TAIL / len(slack)) * (upper - lower)
    return bool(abrupt or (slack[0] >= 3 * decay and top - middle > 1.4 * (middle - bottom)))
