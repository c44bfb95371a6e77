"""Finds variables that determine others, and levels or zeros that never occur together."""

from collections.abc import Sequence

import numpy as np

from missdiff.tables.structure.discovery.evidence import needed
from missdiff.tables.structure.discovery.views import View, cross_table, level_view, views_of
from missdiff.tables.structure.rules import Axis, Linear, Pairing, Rule
from missdiff.tables.variable import Flags, Floats, Indices, Variable

MAX_CELLS = 4_000_000
MAX_VERIFIED = 2000
MAX_RULES = 200
SCREEN_WORK = 200_000_000
# A combination seen at most this often, where ten times as many were expected, shows a tendency and not a law.
STRAY_ROWS = 4


def find_pairings(
    values: Floats, variables: Sequence[Variable], columns: Sequence[int], known: Sequence[Rule]
) -> list[Pairing]:
    views = sorted(views_of(values, variables, columns), key=lambda view: -view.size)
    threshold = needed(sum(view.size for view in views) ** 2 / 2)
    candidates = [(a, b, cross_table(a, b)) for a, b in _screen(views, threshold)]

    rules: list[Pairing] = []
    # determines[a, b]: b follows from a, in one step or several.
    determines = np.eye(len(variables), dtype=bool)
    for rule in known:
        if isinstance(rule, Pairing):
            determines[rule.members] = True
    copies: set[int] = set()
    for a, b, counts in sorted(candidates, key=lambda candidate: candidate[0].size / candidate[1].size):
        for source, target, table in ((a, b, counts), (b, a, counts.T)):
            i, j = source.variable, target.variable
            if source.is_zero or target.is_zero or determines[i, j] or not _determines(table, threshold):
                continue
            if len(rules) < MAX_RULES:
                rules.append(_mapping(source, target, table > 0, table))
                determines |= determines[:, i, None] & determines[j]
                if determines[j, i]:
                    copies.add(max(i, j))

    ordered = {frozenset(rule.members) for rule in known if isinstance(rule, Linear)}
    excluded: dict[frozenset[int], list[Pairing]] = {}
    # Zeros first: they make the plainest rules, and a table of levels is kept only if it forbids more.
    for a, b, counts in sorted(candidates, key=lambda candidate: -(candidate[0].is_zero + candidate[1].is_zero)):
        i, j = a.variable, b.variable
        if determines[i, j] or determines[j, i] or copies & {i, j} or len(rules) >= MAX_RULES:
            continue
        forbidden = _never_together(counts, a.ordered, b.ordered, threshold)
        if not forbidden.any() or (frozenset((i, j)) in ordered and not (a.is_zero and b.is_zero)):
            continue
        rule = Pairing(a.axis, b.axis, ~forbidden[np.ix_(a.spread, b.spread)])
        earlier = excluded.setdefault(frozenset((i, j)), [])
        if not _follows(rule, [*known, *earlier], values, variables):
            earlier.append(rule)
            rules.append(rule)
    return rules


def commonest_partners(values: Floats, variables: Sequence[Variable], first: int, second: int) -> Pairing:
    """Pair each level of the first variable with the level of the second that it has most often."""
    source, target = level_view(values, variables, first), level_view(values, variables, second)
    counts = cross_table(source, target)
    return _mapping(source, target, (np.arange(target.size) == counts.argmax(axis=1)[:, None]) & (counts > 0), counts)


def _screen(views: Sequence[View], threshold: float) -> list[tuple[View, View]]:
    """The pairs that, on a subsample, show an empty cell that should be full or one value for each level."""
    if len(views) < 2:
        return []
    total = len(views[0].codes)
    rows = np.random.default_rng(0).permutation(total)[: min(20_000, max(1000, 2 * SCREEN_WORK // len(views) ** 2))]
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


def _determines(counts: Indices, threshold: float) -> bool:
    if ((counts > 0).sum(axis=1) > 1).any() or not counts.any():
        return False
    # A level's first row only sets its partner. Each later row had to match it.
    shares = counts.sum(axis=0) / counts.sum()
    repeats = np.maximum(counts - 1, 0).sum(axis=0)
    return bool(-(repeats[shares > 0] * np.log(shares[shares > 0])).sum() >= threshold)


def _mapping(source: View, target: View, partners: Flags, counts: Indices) -> Pairing:
    """A determination, which leaves open what gaps have kept the table from showing."""
    allowed = partners.copy()
    unmatched = ~partners.any(axis=1)
    allowed[unmatched] = True
    # A common level that is never seen beside the source occurs where the source does not apply.
    overall = np.bincount(target.codes, minlength=target.size + 1)[:-1]
    common = overall * counts.sum() / max(overall.sum(), 1) > STRAY_ROWS
    allowed[:, ~counts.any(axis=0) & (overall > 0) & (common | ~unmatched.any())] = True
    return Pairing(source.axis, target.axis, allowed, determines=True)


def _never_together(counts: Indices, rows_ordered: bool, columns_ordered: bool, threshold: float) -> Flags:
    """Empty cells that would be full by chance, and around which the counts do not merely thin out."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    empty = (counts == 0) & (expected >= threshold)
    if not empty.any():
        return empty
    across = _sharp(counts, expected, columns_ordered)
    down = _sharp(counts.T, expected.T, rows_ordered)
    return np.asarray(empty & across[:, None] & down)


def _sharp(counts: Indices, expected: Floats, ordered: bool) -> Flags:
    """For each row, whether its counts go straight from plenty to none."""
    ratio = counts / np.maximum(expected, 1e-12)
    blurred = (counts > 0) & (counts <= STRAY_ROWS) & (ratio < 0.1)
    if ordered:
        void = np.pad((counts == 0) & (expected > STRAY_ROWS), ((0, 0), (1, 1)))
        typical = (counts * ratio).sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        blurred |= (counts > 0) & (void[:, :-2] | void[:, 2:]) & (ratio < typical / 2)
    return np.asarray(~blurred.any(axis=1))


def _follows(rule: Pairing, others: Sequence[Rule], values: Floats, variables: Sequence[Variable]) -> bool:
    """Whether other rules on the same two variables forbid all that this one does."""
    others = [other for other in others if set(other.members) == set(rule.members)]
    if not others:
        return False
    first, second = (_examples(axis, values, variables) for axis in (rule.first, rule.second))
    grid = np.full((len(first) * len(second), max(rule.members) + 1), np.nan, order="F")
    grid[:, rule.members[0]], grid[:, rule.members[1]] = np.repeat(first, len(second)), np.tile(second, len(first))
    remaining = rule.broken(grid, variables)
    for other in others:
        remaining &= ~other.broken(grid, variables)
    return not remaining.any()


def _examples(axis: Axis, values: Floats, variables: Sequence[Variable]) -> Floats:
    """The support, or zero and the observed values nearest to it and farthest from it."""
    if support := variables[axis.variable].support:
        return np.array(support)
    seen = np.unique(values[:, axis.variable][~np.isnan(values[:, axis.variable])])
    zero = int(np.searchsorted(seen, 0))
    return np.asarray(seen[np.clip([0, zero - 1, zero, zero + 1, len(seen)], 0, len(seen) - 1)])
