"""Finds skip patterns: columns never observed where a filter variable has certain levels, or a point mass."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from missdiff.privacy.rarity import is_blanked
from missdiff.rules.discovery.evidence import FALSE_ALARM_RATE, evidence_threshold
from missdiff.rules.discovery.views import View, level_and_zero_views, point_mass_views
from missdiff.rules.gates import Gate
from missdiff.rules.relations import Condition
from missdiff.schema.variable import Flags, Floats, Indices, Variable

MAX_LEVELS = 100
MAX_CONDITIONS = 3
# Where a gate is open, its dependent is observed at no less than this share of the usual rate.
LEAST_OPEN_RATE = 0.5
# Values at a zero are recording errors if surely rarer than this share of the usual rate, and few among all values.
MOST_ERROR_RATE, MOST_ERROR_SHARE = 0.01, 0.05
# A level with at most so many values, on at most this share of its rows, cannot teach a model its own effect.
MOST_STRAYS, MOST_STRAY_SHARE = 8, 0.04


def discover_gates(
    values: Floats, variables: Sequence[Variable], declared: Sequence[Gate], keepers: Sequence[int] | None = None
) -> list[Gate]:
    """A gate for each dependent, with the conditions that the declared gates leave to be found."""
    observed = ~np.isnan(values)
    incomplete = np.flatnonzero(observed.any(axis=0) & ~observed.all(axis=0))
    if not len(incomplete):
        return []
    filters = keepers or [j for j, variable in enumerate(variables) if not is_blanked(variable)]
    views = [view for view in level_and_zero_views(values, variables, filters) if view.size <= MAX_LEVELS]
    views += point_mass_views(values, variables, filters)
    if not views:
        return []
    seen = np.ascontiguousarray(observed[:, incomplete])
    suspects: dict[int, list[View]] = {}
    for view in views:
        for j in incomplete[_has_unobserved_level(view, seen)].tolist():
            if j != view.variable:
                suspects.setdefault(j, []).append(view)

    for j in (j for gate in declared if gate.blanks for j in gate.dependents):
        suspects.pop(j, None)

    gates = list(declared)

    def search(threshold: float, among: set[object] | None) -> None:
        for j in sorted(suspects):
            rows = np.ones(len(values), bool)
            for gate in (gate for gate in gates if j in gate.dependents):
                rows &= ~gate.met(values, variables)
            for _ in range(MAX_CONDITIONS):
                passing = _passing(suspects[j], observed[:, j], rows, threshold)
                if not (best := next((found for found in passing if among is None or found.key() in among), None)):
                    break
                gates.append(Gate((j,), (best,)))
                rows &= ~best.holds(values, variables)

    strict = evidence_threshold(len(views) * len(incomplete))
    search(strict, None)
    # A condition that is known to close one column needs less evidence for another.
    if established := {condition.key() for gate in gates for condition in gate.conditions}:
        search(evidence_threshold(len(established) * len(incomplete), least=0), set(established))
    gated = {j for gate in gates for j in gate.dependents}
    for view in (view for view in views if view.of == "zero"):
        for j in incomplete[_has_only_errors(view, values, seen, strict)].tolist():
            if j not in gated:
                gated.add(j)
                gates.append(Gate((j,), (Condition(view.axis, view.on_axis(np.array([True, False]))),)))
    return gates[len(declared) :]


def discover_indicators(values: Floats, variables: Sequence[Variable], gated: Collection[int]) -> list[Gate]:
    """Labels that would close a column but for a few stray values, as a dropout flag with two late visits does.

    Strays that all lie to one side of the other values show an effect of their level, which is then left to the model.
    """
    observed, found = ~np.isnan(values), []
    labels = [j for j, variable in enumerate(variables) if variable.support and not is_blanked(variable)]
    views = [view for view in level_and_zero_views(values, variables, labels) if view.size <= MAX_LEVELS]
    incomplete = np.setdiff1d(np.flatnonzero((~observed).sum(0) * MOST_STRAY_SHARE >= 1), list(gated))
    seen, threshold = observed[:, incomplete].astype(np.float32), evidence_threshold(len(views) * len(incomplete) + 1)
    for view in views:
        at_level = (view.codes == np.arange(view.size)[:, None]).astype(np.float32)
        shown, sizes = at_level @ seen, at_level.sum(1, keepdims=True)
        stray = (shown > 0) & (shown <= np.minimum(MOST_STRAYS, MOST_STRAY_SHARE * sizes))
        for k in np.flatnonzero(stray.any(0)):
            j = int(incomplete[k])
            strays = observed[:, j] & np.append(stray[:, k], False)[view.codes]
            passing = _passing([view], observed[:, j] & ~strays, ~strays, threshold)
            if passing and not _lie_apart(values[strays, j], values[observed[:, j] & ~strays, j]):
                found.append(Gate((j,), (passing[0],)))
    return found


def _lie_apart(few: Floats, others: Floats) -> bool:
    """Whether a normal-scores test tells them apart, at three standard errors."""
    ranks = [(np.sum(others < value) + np.sum(others <= value) + 1) / (2 * len(others) + 2) for value in few]
    return bool(abs(ndtri(ranks).sum()) > 3 * math.sqrt(len(few)))


def _has_only_errors(view: View, values: Floats, observed: Flags, threshold: float) -> Flags:
    """For each column, whether a zero closes it in all but a few errors, and the smallest other numbers open it."""
    zero, other = np.flatnonzero(view.codes == 0), np.flatnonzero(view.codes == 1)
    smallest = other[np.argsort(np.abs(values[other, view.variable]), kind="stable")[: len(other) // 10 + 1]]
    errors, shown = observed[zero].sum(axis=0), observed[other].sum(axis=0)
    usual = shown / len(other)
    passing = (errors > 0) & (errors <= MOST_ERROR_SHARE * shown)
    passing &= observed[smallest].mean(axis=0) >= LEAST_OPEN_RATE * usual
    for j in np.flatnonzero(passing):
        k, seen, tolerated = int(errors[j]), int(errors[j] + shown[j]), MOST_ERROR_RATE * usual[j] * len(zero)
        evidence = _log_choose(len(zero) + len(other), seen) - _log_choose(len(other), seen - k)
        # Chernoff's bound on the probability of so few errors at the tolerated rate.
        surely_rare = k < tolerated and tolerated - k + k * math.log(k / tolerated) > -math.log(FALSE_ALARM_RATE)
        passing[j] = surely_rare and evidence - _log_choose(len(zero), k) >= threshold
    return np.asarray(passing)


def _has_unobserved_level(view: View, observed: Flags) -> Flags:
    """For each column, whether the levels at which it is never observed hold five rows or more."""
    order = np.argsort(view.codes.astype(np.uint8), kind="stable")
    sizes = np.bincount(view.codes, minlength=view.size + 1)[:-1]
    unobserved_rows = np.zeros(observed.shape[1])
    for rows in np.split(order, np.cumsum(sizes))[:-1]:
        # Most columns are observed within a level's first rows.
        unobserved = np.flatnonzero(~observed[rows[:64]].any(axis=0))
        unobserved_rows[unobserved[~observed[np.ix_(rows[64:], unobserved)].any(axis=0)]] += len(rows)
    return unobserved_rows >= 5


def _passing(views: Sequence[View], observed: Flags, rows: Flags, threshold: float) -> list[Condition]:
    """The conditions with enough evidence in these rows; first those that explain the largest share of the blanks."""
    passing = []
    for view in views:
        sizes = np.bincount(view.codes[rows], minlength=view.size + 1)[:-1]
        shown = np.bincount(view.codes[rows & observed], minlength=view.size + 1)[:-1]
        closed = _closed_levels(sizes, shown, view.ordered, threshold)
        # Rows set aside for another condition may still hold a value in spite of it.
        if closed is not None and not np.append(closed, False)[view.codes[observed]].any():
            share = sizes[closed].sum() / (sizes.sum() - shown.sum())
            passing.append(((share, view.of == "zero", sizes.sum()), Condition(view.axis, view.on_axis(closed))))
    return [condition for _, condition in sorted(passing, key=lambda item: item[0], reverse=True)]


def _closed_levels(sizes: Indices, shown: Indices, ordered: bool, threshold: float) -> Flags | None:
    """The levels that close a gate, from the rows at each level and those among them that show the dependent."""
    is_open = shown > 0
    if not is_open.any():
        return None
    rate = shown.sum() / (sizes[is_open].sum() + 1)
    # A small level can be blank throughout by chance.
    closed = ~is_open & (-sizes * math.log1p(-rate) > math.log(len(sizes)) + 2)
    if not closed.any():
        return None
    total, seen = int(sizes.sum()), int(shown.sum())
    evidence = _log_choose(total, seen) - _log_choose(total - int(sizes[closed].sum()), seen)
    if evidence < threshold + _log_choose(len(sizes), int(closed.sum())) - math.log(len(sizes)):
        return None

    # Under MAR the response rate falls gradually, so that some open levels are nearly closed too.
    usual = (shown[is_open] ** 2 / sizes[is_open]).sum() / seen
    floor = LEAST_OPEN_RATE * usual * sizes
    if (is_open & (shown < floor - 2 * np.sqrt(floor))).any():
        return None
    if ordered and not _ends_abruptly(sizes, shown, closed, usual):
        return None
    return np.asarray(closed)


def _ends_abruptly(sizes: Indices, shown: Indices, closed: Flags, usual: float) -> bool:
    """Whether the tenth of the open rows that lies nearest to the closed levels shows the dependent as usual."""
    levels = np.flatnonzero(~closed)
    distance = np.abs(levels[:, None] - np.flatnonzero(closed)).min(axis=1)
    nearest = levels[np.argsort(distance, kind="stable")]
    edge = nearest[: np.searchsorted(np.cumsum(sizes[nearest]), sizes[levels].sum() / 10) + 1]
    return bool(shown[edge].sum() >= LEAST_OPEN_RATE * usual * sizes[edge].sum())


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def group_gates(gates: Sequence[Gate], values: Floats, variables: Sequence[Variable]) -> list[Gate]:
    """One gate for each set of dependents that close on the same conditions."""
    conditions: dict[int, dict[object, Condition]] = {}
    for gate in gates:
        for j in gate.dependents:
            conditions.setdefault(j, {}).update({condition.key(): condition for condition in gate.conditions})
    # A question that depends on the answer to a skipped question is skipped too.
    for j, own in conditions.items():
        queue = list(own.values())
        for condition in queue:
            for key, outer in list(conditions.get(condition.axis.variable, {}).items()):
                defied = (outer.holds(values, variables) & ~np.isnan(values[:, j])).any()
                if key not in own and outer.axis.variable != j and not defied:
                    own[key] = outer
                    queue.append(outer)

    groups: dict[frozenset[object], list[int]] = {}
    for j in sorted(conditions):
        groups.setdefault(frozenset(conditions[j]), []).append(j)
    grouped = [Gate(tuple(group), tuple(conditions[group[0]].values())) for group in groups.values()]
    return [_with_blank_rate(gate, values, variables) for gate in grouped]


def _with_blank_rate(gate: Gate, values: Floats, variables: Sequence[Variable]) -> Gate:
    """Estimate `blank_rate`, the likelihood of blank dependents under an open gate."""
    met, undecided, blank = gate.met(values, variables), gate.undecided(values, variables), gate.all_blank(values)
    # If the dependents are seldom observed where the gate is missing, both went missing together.
    expected = undecided.sum() * (~blank & ~undecided).sum() / max((~undecided).sum(), 1)
    informative = expected < 3 or (~blank & undecided).sum() >= expected / 4
    is_open = ~met & ~undecided
    rate = (blank & is_open).sum() / max(is_open.sum(), 1) if informative else 1.0
    return replace(gate, blank_rate=float(rate), decisive=len(gate.conditions) == 1 and bool(met.any()))
