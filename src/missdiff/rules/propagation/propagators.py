"""A propagator for each form of rule, which narrows its variables' domains, and the loop that runs them."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from itertools import accumulate, islice
from typing import Protocol

import numpy as np

from missdiff.rules.auxiliary import Curve, Indicator, Residual, StandardScore, Tie
from missdiff.rules.derived import DUST, ROUNDING, DatePart, Formula
from missdiff.rules.propagation.date_propagator import DatePropagator
from missdiff.rules.propagation.domains import Domain, Lattice, pack, unpack
from missdiff.rules.relations import Axis, Linear, Pairing, Rule, spacing
from missdiff.schema.grid import MOST_DECIMALS
from missdiff.schema.variable import Flags, Floats, Variable

MAX_IMPLIED = 100
# One sweep settles a tree of rules. Loops can go on narrowing by ever less, so they get a few more and no more.
MAX_SWEEPS = 5
# How many values of a grid are tried at a time, for the rows that have not yet found one that fits.
BLOCKS = (1, 8, 64, 256, 256, 256, 256)
type Bounds = tuple[Floats, Floats]


class ArcPropagator:
    """Arc consistency in one direction of a pairing: the target keeps the segments that the source's domain allows."""

    def __init__(
        self, source: Axis, target: Axis, allowed: Flags, lattices: Mapping[int, Lattice], variables: Sequence[Variable]
    ) -> None:
        self.source, self.variables = source, variables
        self.members: tuple[int, ...] = source.variable, target.variable
        source_lattice, target_lattice = lattices[source.variable], lattices[target.variable]
        partners = pack(allowed[:, target.classify(target_lattice.inside(), variables)])
        # The last column answers class -1: a cell that is unknown, or that holds a value never seen.
        self._of_class = np.hstack([partners, target_lattice.everything])

        # The union of the partners of eight segments at a time, for each of the 256 subsets of them.
        of_segment = partners[:, source.classify(source_lattice.inside(), variables)]
        octets = np.pad(of_segment, ((0, 0), (0, -source_lattice.size % 8))).reshape(len(partners), -1, 8)
        unions = np.zeros((*octets.shape[:2], 1), np.uint32)
        for bit in range(8):
            unions = np.concatenate([unions, unions | octets[:, :, bit, None]], axis=2)
        self._of_octet = np.ascontiguousarray(unions.transpose(1, 0, 2))

    def apply_known(self, domains: Mapping[int, Domain]) -> None:
        """Once, before narrowing. The other propagators read known cells as intervals of one point."""
        source, target = (domains[j] for j in self.members)
        if source.settled.any():
            target.keep(self._of_class.take(self.source.classify(source.known, self.variables), axis=1))

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        source, target = (domains[j] for j in self.members)
        if source.fixed:
            return
        reached = np.zeros((len(self._of_class), source.bits.shape[1]), np.uint32)
        for position, unions in enumerate(self._of_octet):
            reached |= unions.take((source.bits[position // 4] >> 8 * (position % 4)) & 255, axis=1)
        target.keep(np.where(source.settled, target.lattice.everything, reached))


class LinearPropagator:
    """Bounds consistency for Σ wⱼxⱼ ≤ c: wₖxₖ ≤ c - Σ min(wⱼxⱼ) over j ≠ k. An equation bounds both ways."""

    def __init__(self, rule: Linear) -> None:
        self.rule = rule
        self.members = rule.members

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        rule = self.rule
        terms = []
        for j, weight in zip(rule.members, rule.weights, strict=True):
            low, high = domains[j].bounds()
            terms.append((weight * low, weight * high) if weight > 0 else (weight * high, weight * low))
        lowest, highest = map(_sums_of_the_others, zip(*terms, strict=True))
        for k, (j, weight) in enumerate(zip(rule.members, rule.weights, strict=True)):
            if domains[j].fixed:
                continue
            most = rule.constant - lowest[k]
            least = rule.constant - highest[k] if rule.relation == "=" else np.array([-np.inf])
            low, high = (least, most) if weight > 0 else (most, least)
            domains[j].clamp(low / weight, high / weight, strict=rule.relation == "<")


def _sums_of_the_others(terms: Sequence[Floats]) -> list[Floats]:
    """From running sums at both ends. The total less a term would be NaN where that term is infinite."""
    before, after = (list(accumulate(part[:-1], initial=np.zeros(1))) for part in (terms, terms[::-1]))
    return [first + second for first, second in zip(before, reversed(after), strict=True)]


class FormulaPropagator:
    """Bounds consistency for a formula, then shaving on the grids: a known total leaves only its divisors."""

    def __init__(self, rule: Formula, lattices: Mapping[int, Lattice]) -> None:
        self.rule = rule
        self.members = rule.members
        self._steps = [lattices[j].variable.step for j in rule.members]
        sizes = {k: lattices[j].span / self._steps[k] for k, j in enumerate(rule.members) if self._steps[k]}
        # Of two unknown members, the coarser has fewer values to try, and settles the other.
        self._searched = [] if all(rule.slack) else sorted(sizes, key=sizes.__getitem__)[:-1]

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        own = [domains[j] for j in self.members]
        self._bound(own)
        for k in (k for k in self._searched if not own[k].fixed):
            own[k].clamp(self._first_fit(k, own, upwards=True), self._first_fit(k, own, upwards=False))
            self._bound(own)

    def _bound(self, domains: Sequence[Domain]) -> None:
        for k, domain in enumerate(domains):
            if not domain.fixed:
                low, high = self._left_for(k, [other.bounds() for other in domains])
                start, end = self._on_grid(k, low, high)
                # With no value of the grid, one beside the bounds still keeps the formula nearly.
                domain.clamp(np.where(start > end, low, start), np.where(start > end, high, end))
                domain.failed = domain.failed | ((start > end) & ~domain.settled)

    def _first_fit(self, k: int, domains: Sequence[Domain], *, upwards: bool) -> Floats:
        """From one of a member's bounds on, the first value that fits, or else the first that was not tried."""
        count, step = len(domains[k].known), self._steps[k] if upwards else -self._steps[k]
        bounds = [[np.broadcast_to(bound, count) for bound in domain.bounds()] for domain in domains]
        edge, end = bounds[k][not upwards].copy(), bounds[k][upwards]
        rows = np.flatnonzero(np.isfinite(edge) & (edge != end) & ~domains[k].failed)
        for block in BLOCKS:
            tried = edge[rows, None] + step * np.arange(block)
            given = [(tried, tried) if m == k else (b[0][rows, None], b[1][rows, None]) for m, b in enumerate(bounds)]
            fits = np.ones(tried.shape, bool)
            for m in (m for m, domain in enumerate(domains) if m != k and self._steps[m] and not domain.fixed):
                fits &= np.less_equal(*self._on_grid(m, *self._left_for(m, given)))
            edge[rows] += step * np.where(fits.any(axis=1), fits.argmax(axis=1), block)
            rows = rows[~fits.any(axis=1) & ((end[rows] - edge[rows]) * step > 0)]
            if not len(rows):
                break
        return edge

    def _left_for(self, k: int, bounds: Sequence[Bounds]) -> Bounds:
        # A value on a grid must not be missed because one at full precision was stored as a float32.
        errors = [0.0 if step or not self._steps[k] else ROUNDING / 2 for step in self._steps]
        with np.errstate(invalid="ignore"):
            terms = [self.rule.term(m, *bounds[m], errors[m]) for m in range(len(bounds)) if m != k]
            least, most = (reduce(np.add, ends) for ends in zip(*terms, strict=True))
            low, high = self.rule.value(k, least, most)
        if self.rule.product and k and self.rule.weights[k] > 0:
            # Zero over zero fits any ratio, but is no explanation for a positive one.
            low = np.where(bounds[0][0] > 0, np.maximum(low, np.minimum(self._steps[k], high)), low)
        return low, high

    def _on_grid(self, k: int, low: Floats, high: Floats) -> Bounds:
        """With less tolerance than a lattice has: a thousandth of an item is several cents of the total."""
        if not (step := self._steps[k]):
            return low, high
        low, high = low / step * (1 - np.sign(low) * DUST), high / step * (1 + np.sign(high) * DUST)
        return np.ceil(low - 1e-7) * step, np.floor(high + 1e-7) * step


class RatioPropagator(FormulaPropagator):
    """An auxiliary product. It is drawn at full precision, so an input takes the nearest value of its grid.

    It is defined only for positive inputs, and so binds nothing in a row in which one may still be zero or less.
    """

    def __init__(self, rule: Formula, lattices: Mapping[int, Lattice]) -> None:
        super().__init__(rule, lattices)
        self._signed = [k for k, j in enumerate(rule.members[:-1]) if not lattices[j].is_positive]

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        self._bound([domains[j] for j in self.members])

    def _left_for(self, k: int, bounds: Sequence[Bounds]) -> Bounds:
        low, high = super()._left_for(k, bounds)
        undefined = reduce(np.logical_or, (bounds[m][0] <= 0 for m in self._signed), np.zeros(1, bool))
        return np.where(undefined, -np.inf, low), np.where(undefined, np.inf, high)

    def _on_grid(self, k: int, low: Floats, high: Floats) -> Bounds:
        return _nearest(low, self._steps[k]), _nearest(high, self._steps[k])


class IndicatorPropagator:
    """A reified relation: it binds where its flag is 1, and the flag is 0 where it cannot hold."""

    def __init__(self, tie: Tie, relation: Linear | Formula, lattices: Mapping[int, Lattice]) -> None:
        self.members = (*relation.members, tie.variable)
        self._inner = (
            LinearPropagator(relation) if isinstance(relation, Linear) else FormulaPropagator(relation, lattices)
        )
        self._by_position = replace(relation, members=tuple(range(len(relation.members))))

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        *inputs, flag = (domains[j] for j in self.members)
        trials = [copy(domain) for domain in inputs]
        for trial in trials:
            trial.failed = np.zeros(1, bool)
        self._inner.narrow(dict(zip(self.members, trials, strict=False)))
        impossible = reduce(np.logical_or, (trial.failed for trial in trials))
        if not flag.fixed:
            known = np.column_stack([domain.known for domain in inputs])
            impossible = impossible | self._by_position.broken(known, [domain.lattice.variable for domain in inputs])
            flag.clamp((~np.isnan(known).any(axis=1) & ~impossible).astype(float), (~impossible).astype(float))
        if (holds := np.where(flag.settled, flag.known, flag.hull()[0]) == 1).any():
            for domain, trial in zip(inputs, trials, strict=True):
                domain.failed = domain.failed | (holds & trial.failed)
                if trial.version != domain.version:
                    domain.clamp(np.where(holds, trial.low, -np.inf), np.where(holds, trial.high, np.inf))


class ScorePropagator:
    """number = centre + scale · score, to the nearest step, for some label that is still possible."""

    def __init__(self, tie: Tie, function: StandardScore) -> None:
        self.function = function
        self.members = tie.members

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        number, label, score = (domains[j] for j in self.members)
        centres, scales, steps = self.function.centres, self.function.scales, self.function.steps
        low, high = (bound[:, None] for bound in number.bounds())
        first, last = (_nearest(centres + scales * bound[:, None], steps) for bound in score.bounds())
        first, last = np.fmax(first, -np.inf), np.fmin(last, np.inf)
        fits = (first <= high + steps / 2) & (last >= low - steps / 2) | np.isnan(centres)
        label.keep(pack(fits))
        left = unpack(label.bits, len(centres)) & ~(np.abs(label.known[:, None] - label.lattice.starts) > 0)
        scores = np.fmax((low - centres) / scales, -np.inf), np.fmin((high - centres) / scales, np.inf)
        for domain, (least, most) in ((number, (first, last)), (score, scores)):
            domain.clamp(np.where(left, least, np.inf).min(axis=1), np.where(left, most, -np.inf).max(axis=1))


class CurvePropagator:
    """y = f(x) + residual, to the nearest step. Beyond its knots, f only goes on rising."""

    def __init__(self, tie: Tie, function: Curve) -> None:
        self.members = tie.members
        self._sign = int(np.sign(function.x[-1] - function.x[0]))
        self._x, self._y = self._sign * function.x, function.y

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        y, x, residual = own = [domains[j] for j in self.members]
        (low, high), (least, most), sign = y.bounds(), residual.bounds(), self._sign
        start, end = (sign * bound for bound in x.bounds()[::sign])
        lowest, highest = (
            np.interp(start, self._x, self._y, left=-np.inf),
            np.interp(end, self._x, self._y, right=np.inf),
        )
        back = (
            np.interp(low - most, self._y, self._x, left=-np.inf),
            np.interp(high - least, self._y, self._x, right=np.inf),
        )
        bounds = (lowest + least, highest + most), [sign * b for b in back[::sign]], (low - highest, high - lowest)
        for domain, (first, last) in zip(own, bounds, strict=True):
            domain.clamp(_nearest(first, domain.lattice.step), _nearest(last, domain.lattice.step))


def _nearest(values: Floats, step: float | Floats) -> Floats:
    unit = np.where(step > 0, step, 1.0)
    return np.where(step > 0, (np.rint(values / unit) * unit).round(MOST_DECIMALS), values)


class Propagator(Protocol):
    members: tuple[int, ...]

    def narrow(self, domains: Mapping[int, Domain]) -> None: ...


def propagators_for(rule: Rule, lattices: Mapping[int, Lattice], variables: Sequence[Variable]) -> list[Propagator]:
    """None for a part of a date, since all the parts of one date share a propagator."""
    match rule:
        case Linear():
            return [LinearPropagator(rule)]
        case Formula():
            return [FormulaPropagator(rule, lattices)]
        case Pairing(first, second, allowed):
            arcs = (first, second, allowed), (second, first, allowed.T)
            return [ArcPropagator(*arc, lattices, variables) for arc in arcs]
        case Tie(function=Residual(weights=weights)):
            formula = Formula(rule.members, (*weights, -1.0), 1.0, (0.0,) * len(rule.members), product=True)
            return [RatioPropagator(formula, lattices)]
        case Tie(function=Indicator(relation=relation)):
            return [IndicatorPropagator(rule, relation, lattices)]
        case Tie(function=StandardScore() as function):
            return [ScorePropagator(rule, function)]
        case Tie(function=Curve() as curve):
            return [CurvePropagator(rule, curve)]
    return []


def propagate(propagators: Sequence[Propagator], domains: Mapping[int, Domain]) -> None:
    """Narrow the domains to a fixed point. A propagator that would empty a domain is passed over in that row."""

    def versions(propagator: Propagator) -> int:
        inputs = propagator.members[:1] if isinstance(propagator, ArcPropagator) else propagator.members
        return sum(domains[j].version for j in inputs)

    for arc in (propagator for propagator in propagators if isinstance(propagator, ArcPropagator)):
        arc.apply_known(domains)
    seen: dict[Propagator, int] = {}
    for _ in range(MAX_SWEEPS):
        before = dict(seen)
        for propagator in propagators:
            if seen.get(propagator) != (version := versions(propagator)):
                propagator.narrow(domains)
                # A date propagator is idempotent, so its own changes do not wake it.
                seen[propagator] = versions(propagator) if isinstance(propagator, DatePropagator) else version
        if seen == before:
            break


def with_holes(rules: Sequence[Rule], lattices: Mapping[int, Lattice]) -> set[int]:
    """The variables of the equations on a grid, for which narrowing may leave infeasible values."""
    dates = {rule.clock.variable for rule in rules if isinstance(rule, DatePart)}
    found: set[int] = set()
    for rule in (rule for rule in rules if rule.determines and not isinstance(rule, Pairing)):
        steps = np.array([spacing(lattices[j].variable) for j in rule.members])
        plain = all(lattices[j].size == 1 and j not in dates for j in rule.members)
        # A sum of terms on one grid has none.
        if steps.any() and not (plain and isinstance(rule, Linear) and not np.ptp(np.abs(rule.weights) * steps)):
            found.update(rule.members)
    return found


def implied_constraints(rules: Sequence[Rule]) -> Iterator[tuple[Rule, tuple[Rule, Rule]]]:
    """Redundant constraints from one step of Gaussian elimination, each with the two rules that it follows from.

    Bounds alone miss these: `total = a + b` and `a <= b` each let `a` reach the total, but together half of it.
    """
    system = [rule for rule in rules if isinstance(rule, Linear)]
    derived = (
        (_eliminate(j, rule, equation), (rule, equation))
        for position, equation in enumerate(system)
        for rank, rule in enumerate(system if equation.determines else ())
        if (rank > position or not rule.determines) and len(shared := {*rule.members} & {*equation.members}) > 1
        for j in sorted(shared)
    )
    return islice((pair for pair in derived if pair[0].members), MAX_IMPLIED)


def _eliminate(variable: int, rule: Linear, equation: Linear) -> Linear:
    weights = dict(zip(rule.members, rule.weights, strict=True))
    factor = weights[variable] / equation.weights[equation.members.index(variable)]
    for j, weight in zip(equation.members, equation.weights, strict=True):
        rest = weights.get(j, 0.0) - factor * weight
        weights[j] = rest if abs(rest) > 1e-9 * abs(factor * weight) else 0.0
    members = tuple(sorted(j for j in weights if weights[j]))
    constant = rule.constant - factor * equation.constant
    return Linear(members, tuple(weights[j] for j in members), rule.relation, constant)
