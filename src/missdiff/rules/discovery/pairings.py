"""Finds functional dependencies, and the structural zeros of two-way contingency tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from missdiff.rules.auxiliary import LatentClass
from missdiff.rules.derived import DatePart, Formula
from missdiff.rules.discovery.bands import lookup_or_bands
from missdiff.rules.discovery.evidence import evidence_threshold, subsample
from missdiff.rules.discovery.views import View, cross_table, level_view, repeat_views
from missdiff.rules.relations import Axis, Linear, Pairing, Rule
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats, Indices, Variable

MAX_RULES = 200
# A combination seen at most this often, where ten times as many were expected, is rare but possible.
STRAY_ROWS = 4
# Where many combinations are this much rarer than expected, a few sampling zeros are to be expected.
NEAR_MISS = 0.2
MAX_CELLS = 4_000_000
MAX_CLASSES = 10_000
MAX_VERIFIED = 2000
SCREEN_WORK = 200_000_000


def find_pairings(
    values: Floats, variables: Sequence[Variable], views: Sequence[View], known: Sequence[Rule]
) -> list[Pairing]:
    threshold = evidence_threshold(sum(view.size for view in views) ** 2 / 2)
    candidates = [(a, b, cross_table(a, b)) for a, b in promising_pairs(views, threshold)]
    # follows[a, b]: a determines b, in one step or several.
    follows = np.eye(len(variables), dtype=bool)
    for rule in known:
        if isinstance(rule, Pairing | DatePart) and rule.determines:
            follows[rule.members] = True
        elif rule.determines and len(rule.members) == 2:
            follows[np.ix_(rule.members, rule.members)] = True
    rules = _dependencies(candidates, values, threshold, follows)

    # Of two variables that determine each other, only the first is searched.
    copies = set(np.flatnonzero(np.tril(follows & follows.T, -1).any(axis=1)).tolist())
    compared = {frozenset(rule.members) for rule in known if isinstance(rule, Linear | Formula)}
    covered = [{*rule.members} for rule in known if isinstance(rule, LatentClass)]
    candidates = [(a, b, n) for a, b, n in candidates if not any({a.variable, b.variable} <= own for own in covered)]
    # Zeros first: they make the plainest rules, and a table of levels is kept only if it forbids more.
    for a, b, counts in sorted(candidates, key=lambda pair: (pair[0].of != "zero") + (pair[1].of != "zero")):
        i, j = a.variable, b.variable
        if follows[i, j] or follows[j, i] or copies & {i, j} or len(rules) >= MAX_RULES:
            continue
        forbidden = _structural_zeros(a, b, counts, threshold)
        for view, other, lines in ((a, b, forbidden), (b, a, forbidden.T)):
            if view.of == "zero" and lines[0].any():
                lines[0] &= _present_near_zero(values[:, view.variable], other)
        if forbidden.any() and (frozenset((i, j)) not in compared or a.of == b.of == "zero"):
            rule = _forbidding(a, b, forbidden)
            if not _follows(rule, [*known, *rules], values, variables):
                rules.append(rule)
    return rules


def promising_pairs(views: Sequence[View], threshold: float) -> list[tuple[View, View]]:
    """The pairs that, on a subsample, show an empty cell that should be full or one value for each level."""
    # The work grows with the square of the classes, so the largest views may be left out.
    views = sorted(views, key=lambda view: (view.of == "repeats", view.size))
    kept = int(np.searchsorted(np.cumsum([view.size for view in views]), MAX_CLASSES)) + 1
    views = sorted(views[:kept], key=lambda view: -view.size)
    if len(views) < 2:
        return []
    total = len(views[0].codes)
    rows = subsample(np.arange(total), min(20_000, max(1000, 2 * SCREEN_WORK // len(views) ** 2)))
    sizes = np.array([view.size + 1 for view in views])
    starts = np.append(0, np.cumsum(sizes))
    codes = np.column_stack([view.codes[rows] for view in views]) + starts[:-1]
    scored = []
    for k, view in enumerate(views[:-1]):
        first = max(k + 1, int(np.searchsorted(-sizes, -(MAX_CELLS // view.size))))
        if first == len(views):
            continue
        edges, width = starts[first:-1] - starts[first], starts[-1] - starts[first]
        own = view.codes[rows]
        cells = codes[own < view.size, first:] + (own[own < view.size] * width - starts[first])[:, None]
        counts = np.bincount(cells.ravel(), minlength=view.size * width).reshape(view.size, width)
        counts[:, edges + sizes[first:] - 1] = 0
        by_row, by_column = np.add.reduceat(counts, edges, axis=1), counts.sum(axis=0)
        joint = np.maximum(by_row.sum(axis=0), 1)
        emptiest = (np.repeat(by_row, sizes[first:], axis=1) * (counts == 0)).max(axis=0) * by_column
        expected = np.maximum.reduceat(emptiest, edges) / joint * total / len(rows)
        seen = counts > 0
        single = (np.add.reduceat(seen, edges, axis=1, dtype=int).max(axis=0) == 1) | (
            np.maximum.reduceat(seen.sum(axis=0), edges) == 1
        )
        for offset in np.flatnonzero(single | (expected >= threshold * (1 if total == len(rows) else 0.5))):
            if views[first + offset].variable != view.variable:
                scored.append((not single[offset], -expected[offset], k, first + offset))
    return [(views[a], views[b]) for *_, a, b in sorted(scored)[:MAX_VERIFIED]]


def _dependencies(
    candidates: Sequence[tuple[View, View, Indices]], values: Floats, threshold: float, follows: Flags
) -> list[Pairing]:
    """The shortest steps first, so that town → country is left to town → region → country. Updates `follows`."""
    rules: list[Pairing] = []
    for a, b, counts in sorted(candidates, key=lambda pair: pair[0].size / pair[1].size):
        for source, target, table in ((a, b, counts), (b, a, counts.T)) if "zero" not in (a.of, b.of) else ():
            i, j = source.variable, target.variable
            if follows[i, j] or len(rules) >= MAX_RULES or not _determines(table, threshold):
                continue
            # The table leaves out a target's seldom repeated numbers, which would be exceptions.
            if ((source.codes < source.size) & ~np.isnan(values[:, j])).sum() == table.sum():
                rules.append(_mapping(source, target, table > 0, table))
                follows |= follows[:, i, None] & follows[j]
    return rules


def fit_dependency(values: Floats, schema: Schema, first: int, second: int) -> Pairing | None:
    """The declared `first determines second`, in the form that the search would give it, if there is any."""
    variables, views = schema.variables, _views_of(values, schema, first, second)
    key, number = (first, second) if variables[first].support else (second, first)
    if variables[key].support and not variables[number].support:
        rule = lookup_or_bands(key, number, values, variables, evidence_threshold(1) if views else -np.inf, schema.rare)
        if rule and rule.members == (first, second):
            return replace(rule, determines=True)
    if not views:
        return None
    counts = cross_table(*views)
    commonest = (np.arange(counts.shape[1]) == counts.argmax(axis=1)[:, None]) & (counts > 0)
    return _mapping(*views, commonest, counts)


def fit_structural_zeros(values: Floats, schema: Schema, first: int, second: int, count: int) -> Pairing | None:
    """Forbids so many empty cells: first those that the search would, and then those with most expected rows."""
    if not (views := _views_of(values, schema, first, second)):
        return None
    counts = cross_table(*views)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) * (counts == 0)
    found = _structural_zeros(*views, counts, evidence_threshold(1))
    forbidden = np.zeros(counts.shape, bool)
    forbidden.flat[np.lexsort((-expected.ravel(), ~found.ravel()))[:count]] = True
    return _forbidding(*views, forbidden & (expected > 0))


def _views_of(values: Floats, schema: Schema, first: int, second: int) -> tuple[View, View] | None:
    views = {view.variable: view for view in repeat_views(values, schema, (first, second))}
    views |= {j: level_view(values, schema.variables, j) for j in (first, second) if schema.variables[j].support}
    return (views[first], views[second]) if len(views) == 2 else None


def _forbidding(a: View, b: View, cells: Flags) -> Pairing:
    return Pairing(a.axis, b.axis, ~np.pad(cells, (0, 1))[np.ix_(a.axis_codes, b.axis_codes)])


def _determines(counts: Indices, threshold: float) -> bool:
    if ((counts > 0).sum(axis=1) > 1).any() or not counts.any():
        return False
    # A level's first row only sets its partner. Each later row had to match it.
    shares = counts.sum(axis=0) / counts.sum()
    repeats = np.maximum(counts - 1, 0).sum(axis=0)
    return bool(-(repeats[shares > 0] * np.log(shares[shares > 0])).sum() >= threshold)


def _mapping(source: View, target: View, partners: Flags, counts: Indices) -> Pairing:
    """A functional dependency, which leaves unconstrained the levels that missing values have hidden."""
    allowed = np.pad(partners, (0, 1))
    unmatched = ~partners.any(axis=1)
    allowed[np.append(unmatched, True)] = True
    # A common level that is never seen beside the source occurs where the source does not apply.
    overall = np.bincount(target.codes, minlength=target.size + 1)[:-1]
    common = overall * counts.sum() / max(overall.sum(), 1) > STRAY_ROWS
    allowed[:, :-1] |= ~counts.any(axis=0) & (overall > 0) & (common | ~(unmatched.any() | (source.of == "repeats")))
    return Pairing(source.axis, target.axis, allowed[np.ix_(source.axis_codes, target.axis_codes)], determines=True)


def _structural_zeros(a: View, b: View, counts: Indices, threshold: float) -> Flags:
    """Empty cells that would be full by chance, and around which the counts do not merely thin out."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    empty = (counts == 0) & (expected >= threshold)
    near_misses = (counts > 0) & (counts < NEAR_MISS * expected)
    near_misses &= empty.any(axis=0) | empty.any(axis=1, keepdims=True)
    if empty.sum() <= 2 * near_misses.sum():
        return np.zeros(counts.shape, bool)
    across = _sharp(counts, expected, b.ordered)
    down = _sharp(counts.T, expected.T, a.ordered)
    sharp = across[:, None] & down
    if (empty & sharp).any():
        # In a table that is known to have structural zeros, the only candidates are its own cells.
        empty = (counts == 0) & (expected >= evidence_threshold(counts.size, least=0))
    # A withheld level has too few people to show a structural zero, however many rows they have.
    empty[list(a.withheld)] = empty[:, list(b.withheld)] = False
    return np.asarray(empty & sharp)


def _present_near_zero(column: Floats, other: View) -> Flags:
    """The classes that occur as usual beside the smallest numbers, so that their absence at zero is a break."""
    both = ~np.isnan(column) & (other.codes < other.size)
    sizes, codes = np.abs(column[both]), other.codes[both]
    near = (sizes > 0) & (sizes <= np.quantile(sizes[sizes > 0], 0.1))
    expected = near.mean() * np.bincount(codes, minlength=other.size)
    return np.asarray(np.bincount(codes[near], minlength=other.size) >= NEAR_MISS * expected)


def _sharp(counts: Indices, expected: Floats, ordered: bool) -> Flags:
    """For each row, whether it has no nearly empty cell, which would suggest that its zeros are by chance."""
    ratio = counts / np.maximum(expected, 1e-12)
    nearly_empty = (counts > 0) & (counts <= STRAY_ROWS) & (ratio < 0.1)
    if ordered:
        void = np.pad((counts == 0) & (expected > STRAY_ROWS), ((0, 0), (1, 1)))
        typical = (counts * ratio).sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        nearly_empty |= (counts > 0) & (void[:, :-2] | void[:, 2:]) & (ratio < typical / 2)
    return np.asarray(~nearly_empty.any(axis=1))


def _follows(rule: Pairing, others: Sequence[Rule], values: Floats, variables: Sequence[Variable]) -> bool:
    """Whether other rules on the same two variables forbid all that this one does."""
    others = [other for other in others if set(other.members) >= set(rule.members)]
    if not others:
        return False
    first, second = (_examples(axis, values, variables) for axis in (rule.first, rule.second))
    grid = np.full((len(first) * len(second), max(rule.members) + 1), np.nan, order="F")
    grid[:, rule.members[0]], grid[:, rule.members[1]] = np.repeat(first, len(second)), np.tile(second, len(first))
    remaining = rule.broken(grid, variables)
    for other in others:
        if isinstance(other, Linear) and len(other.members) > 2:
            remaining &= _within_reach(other, rule.members, grid, values)
        elif len(other.members) == 2:
            remaining &= ~other.broken(grid, variables)
    return not remaining.any()


def _within_reach(equation: Linear, pair: Sequence[int], grid: Floats, values: Floats) -> Flags:
    """The rows of the grid for which the equation's other terms, within their ranges, can make up the rest."""
    weights = dict(zip(equation.members, equation.weights, strict=True))
    rest = equation.constant - sum(weights.pop(j) * grid[:, j] for j in pair)
    terms = values[:, list(weights)] * list(weights.values())
    return np.asarray((np.nanmin(terms, axis=0).sum() <= rest) & (rest <= np.nanmax(terms, axis=0).sum()))


def _examples(axis: Axis, values: Floats, variables: Sequence[Variable]) -> Floats:
    """The support, or the cuts and the observed values nearest to them and farthest from them."""
    if support := variables[axis.variable].support:
        return np.array(support)
    seen = np.unique(values[:, axis.variable][~np.isnan(values[:, axis.variable])])
    around = np.append(np.searchsorted(seen, axis.cuts)[:, None] + [-1, 0, 1], [0, len(seen)])
    return np.unique(seen[np.clip(around, 0, len(seen) - 1)])
