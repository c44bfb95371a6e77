"""Finds sums and products that hold exactly or up to rounding, and proposes those that nearly hold as auxiliaries."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from missdiff.rules.auxiliary import Auxiliary, Indicator, Residual
from missdiff.rules.derived import Formula
from missdiff.rules.discovery.evidence import entropy, evidence_threshold, in_time, round_to_digits, roundest
from missdiff.rules.discovery.sparse_regression import ForwardSelection, screening_rows
from missdiff.rules.relations import Linear, all_known
from missdiff.schema.variable import Floats, Variable

type Equation = Linear | Formula

MAX_VERIFIED = 300
MOST_LEFT = 0.25  # of the residual variance, by a candidate's last column
FIT_ROWS = 1000
MAX_POWER = 3
MAX_DIGITS, MAX_DIGITS_IF_ROUNDED = 15, 5
# The rounding error may be this share of the standard deviation of its least term. More is only a correlation.
MOST_ROUNDING_ERROR = 0.15
# Half of the rows lie within rounding of many a regression line.
MOST_EXCEPTIONS, MOST_EXCEPTIONS_IF_ROUNDED = 0.5, 0.1
# Least trimmed squares: each fit takes this share of the rows, those that lie closest to the fit before.
TRIMMING = (1.0, 0.95, 0.8, 0.6, 0.6)


def find_equations(
    values: Floats, variables: Sequence[Variable], columns: Sequence[int], parts: set[int], deadline: float | None
) -> tuple[list[Equation], list[Auxiliary]]:
    """The equations, and the proposals. The `parts` of dates may be in exact sums only."""
    numbers = [j for j in columns if variables[j].kind == "number"]
    sums = _Search(values, variables, numbers, deadline, product=False)
    exact = _independent([rule for rule in sums.found if isinstance(rule, Linear)], len(variables))
    measures = {j for j in numbers if len(variables[j].support) not in (1, 2)} - parts - copies_in(exact)
    factors = sorted(j for j in measures if not variables[j].unit and not (values[:, j] < 0).any())
    logs = _Search(values, variables, factors, deadline, product=True)
    products = _independent([rule for rule in logs.found if not _nested(rule, exact)], len(variables))
    rounded = [
        rule
        for rule in sums.found
        if measures.issuperset(rule.members)
        and not _nested(rule, [*exact, *products])
        and not _is_tangent(rule, products)
        # A day is its time cut short, and not rounded. In one zone, the search for inequalities bounds it exactly.
        and not (len(rule.members) == 2 and all(variables[j].unit for j in rule.members))
    ]
    rounded = [rule for rule in _independent([*exact, *rounded], len(variables)) if isinstance(rule, Formula)]
    return [*exact, *products, *rounded], [*sums.proposed, *logs.proposed]


def copies_in(equations: Sequence[Equation]) -> set[int]:
    """Where y = 2x, whatever binds x binds y."""
    return {max(rule.members) for rule in equations if isinstance(rule, Linear) and len(rule.members) == 2}


def fit_rounding(exact: Formula, values: Floats, variables: Sequence[Variable]) -> Formula:
    """A declared formula with the least slack that fits: its result was rounded, or all its members were."""
    halves = [variables[j].step / 2 for j in exact.members]
    choices = [(halves[0], *exact.slack[1:])] * bool(halves[0]) + [tuple(halves)]
    return min((replace(exact, slack=slack) for slack in choices), key=lambda f: f.broken(values, variables).sum())


class _Search:
    """Among the `columns`, or among their logarithms for a `product`."""

    def __init__(
        self, values: Floats, variables: Sequence[Variable], columns: list[int], deadline: float | None, product: bool
    ) -> None:
        self.values, self.variables, self.columns, self.product = values, variables, np.array(columns), product
        self.found: list[Equation] = []
        self.proposed: list[Auxiliary] = []
        self.tried: set[tuple[int, ...]] = set()
        if len(columns) > 1:
            sample = screening_rows(values, columns)
            self.sample = np.log(np.where(sample > 0, sample, np.nan)) if product else sample
            search = ForwardSelection(self.sample, *((4, 300) if product else (13, 1500)))
            ranked = sorted(in_time(search.candidates(), deadline))
            closest = dict.fromkeys(candidate for left, candidate in ranked if left < MOST_LEFT)
            for candidate in in_time(sorted(list(closest)[: MAX_VERIFIED + len(columns)], key=len), deadline):
                self._examine(candidate)

    def _examine(self, candidate: tuple[int, ...]) -> None:
        members = tuple(self.columns[list(candidate)].tolist())
        exact = (rule for rule in self.found if self.product or isinstance(rule, Linear))
        if len(members) < 2 or candidate in self.tried or any({*rule.members} <= {*members} for rule in exact):
            return
        self.tried.add(candidate)
        rows = self.sample[np.ix_(np.flatnonzero(all_known(self.sample, candidate))[:FIT_ROWS], np.array(candidate))]
        # Rows that repeat, such as those of zeros, would pass for a majority that keeps any equation.
        cells = rows[np.unique(rows @ np.sqrt(np.arange(2, len(members) + 2)), return_index=True)[1]]
        errors = np.zeros(len(cells))
        for share in TRIMMING:
            core = cells[np.argsort(errors, kind="stable")[: max(int(share * len(cells)), len(members) + 3)]]
            if len(core) < len(members):
                return
            sd = core.std(axis=0)
            _, singular, axes = np.linalg.svd((core - core.mean(axis=0)) / np.where(sd, sd, 1), full_matrices=False)
            matters = (
                np.abs(axes[-1]) > 1e-6 + 3 * singular[-1] / singular[0] / len(core) ** 0.5 if sd.all() else sd > 0
            )
            if not matters.all():
                self._examine(tuple(itertools.compress(candidate, matters)))
                return
            fitted = axes[-1] / sd
            if self._keep_best(self._trials(members, rows, cells, fitted)):
                break
            errors = np.abs(cells @ fitted - np.median(cells @ fitted))
        weights = fitted / np.abs(fitted).min() if self.product else fitted / np.median(np.abs(fitted))
        # A residual must be plain to read: no weights, and at most one square.
        whole, units = np.rint(weights), {self.variables[j].unit for j in members}
        if len(units) == 1 and np.abs(np.abs(whole) - 1).sum() <= self.product:
            self.proposed += [Residual(members, tuple(whole.tolist()), self.product)] * np.allclose(weights, whole, 0.3)

    def _keep_best(self, trials: Iterator[Equation]) -> bool:
        """The first that every row keeps is a rule. Failing that, the first that most rows keep is a proposal."""
        nearly = None
        for rule in trials:
            if not (count := rule.broken(self.values, self.variables).sum()):
                self.found.append(rule)
                return True
            most = MOST_EXCEPTIONS_IF_ROUNDED if any(getattr(rule, "slack", ())) else MOST_EXCEPTIONS
            nearly = nearly or (rule if count < most * all_known(self.values, rule.members).sum() else None)
        self.proposed += [Indicator.of(nearly, self.values, self.variables)] if nearly else []
        return bool(nearly)

    def _trials(self, members: tuple[int, ...], rows: Floats, cells: Floats, fitted: Floats) -> Iterator[Equation]:
        """Equations with round weights that fit the distinct `cells` more closely than chance would, tightest first."""
        sd, halves = cells.std(axis=0), np.array([self.variables[j].step / 2 for j in members])
        scale = np.exp(-np.median(cells, axis=0)) if self.product else 1.0  # from a value's error to its term's
        least, terms = _spread(cells @ fitted), len(members)
        # A column that is nearly constant could be fitted to a few exceptions.
        if least > np.abs(fitted) @ (halves * scale + 1e-5 * sd) or (rows != np.median(rows, axis=0)).sum(0).min() < 3:
            return
        distinct = [len(np.unique(column)) for column in cells.T]
        threshold = evidence_threshold(math.comb(len(self.columns), terms))
        confirmed = (len(rows) - terms) * max(map(entropy, rows.T)) >= threshold
        for result, slack in _roundings(fitted, halves, distinct, product=self.product):
            for weights in _round_weights(fitted, result, product=self.product, rounded=bool(slack.any())):
                totals, size = cells @ weights, np.abs(weights)
                # Round weights must fit about as well as the best ones.
                dust = (
                    min(5 * least * abs(weights[0] / fitted[0]), 1e-5 * size @ sd) + 1e-14 * np.abs(cells * size).max()
                )
                error = size @ (slack * scale) + dust
                share = error / (size * sd).min()
                if slack.any():
                    significant = share < MOST_ROUNDING_ERROR and (terms - max(distinct)) * math.log(share) > threshold
                else:
                    # Some plane passes through any few points, however often each is repeated.
                    significant = confirmed and share < 1e-3 and (len(cells) >= terms + 3 or set(size) == {1})
                if significant and _spread(totals) <= error:
                    order = [result, *(k for k in range(terms) if k != result)]
                    own, own_weights, own_slack = (
                        tuple(np.take(of, order).tolist()) for of in (members, weights, slack)
                    )
                    trial = Formula(own, own_weights, 1.0, own_slack, self.product)
                    yield self._with_constant(trial, np.median(totals) + np.array([-dust, dust]))

    def _with_constant(self, trial: Formula, bounds: Floats) -> Equation:
        """The roundest one within `bounds` or, if rounded, that all rows allow, or else nearly all."""
        if any(trial.slack):
            least, most = trial.totals(self.values, self.variables)
            bounds = np.array([np.fmax.reduce(least), np.fmin.reduce(most)])
            if not bounds[0] <= bounds[1]:
                finite = np.isfinite(least + most)
                bounds = np.sort([np.quantile(least[finite], 0.75), np.quantile(most[finite], 0.25)])
        constant = roundest(*(np.exp(bounds) if trial.product else bounds))
        if trial.product or any(trial.slack):
            return replace(trial, constant=constant)
        # The side with fewer terms comes first: total = a + b, y = 2 * x.
        weights = np.array(trial.weights)[np.argsort(trial.members)]
        sign = min(1, -1, key=lambda s: ((s * weights > 0).sum() or len(weights) + 1, (s * weights).max()))
        return Linear(tuple(sorted(trial.members)), tuple((sign * weights).tolist()), "=", sign * constant + 0.0)


def _spread(totals: Floats) -> float:
    return float(np.median(np.abs(totals - np.median(totals))))


def _roundings(fitted: Floats, halves: Floats, distinct: list[int], *, product: bool) -> Iterator[tuple[int, Floats]]:
    """Each choice of the result, with every member's slack: nothing was rounded, or the result was, or all were."""
    # A total is alone on its side. Besides, a result tends to come later, and to have more distinct values.
    same_side = np.zeros(len(fitted)) if product else (np.outer(fitted, fitted) > 0).sum(axis=1)
    latest = sorted(range(len(fitted)), key=lambda k: (same_side[k], k if same_side[k] == len(fitted) else -k))
    richest = sorted(latest, key=lambda k: (same_side[k], -distinct[k]))
    yield from ((k, 0 * halves) for k in (richest if product else [int(np.abs(fitted).argmin())]))
    yield from ((k, halves * (np.arange(len(halves)) == k)) for k in richest[:4] if halves[k])
    yield from ((k, halves) for k in latest[:4] if halves.any())


def _round_weights(fitted: Floats, result: int, *, product: bool, rounded: bool) -> Iterator[Floats]:
    """Weights near the fitted ones and positive for the result: small whole powers, or numbers with few digits."""
    if product:
        powers = np.rint(fitted / fitted[result])
        return iter([powers] * bool(powers.all() and np.abs(powers).max() <= MAX_POWER))
    # A weight on the result must save digits: y = 0.25x rather than 4y = x, but 86400 * days = end - start.
    most = MAX_DIGITS_IF_ROUNDED if rounded else MAX_DIGITS
    spellings = itertools.product(range(1, most + 1), range(len(fitted)))
    ordered = sorted(spellings, key=lambda spelling: spelling[0] + (1.5 if rounded else 0.5) * (spelling[1] != result))
    weights = (round_to_digits(fitted / abs(fitted[k]) * np.sign(fitted[result]), digits) for digits, k in ordered)
    return map(np.array, dict.fromkeys(map(tuple, weights)))


def _nested(rule: Equation, others: Sequence[Equation]) -> bool:
    return any({*other.members} <= {*rule.members} or {*rule.members} < {*other.members} for other in others)


def _is_tangent(rule: Equation, products: Sequence[Equation]) -> bool:
    """Whether a weighted sum may only be the linearisation of a product, over a factor that varies little."""
    shares = any(len(product.members) > 2 and len({*product.members} & {*rule.members}) > 1 for product in products)
    return shares and len(set(np.abs(rule.weights))) > 1


def _independent(rules: Sequence[Equation], width: int) -> list[Equation]:
    """Drop the equations that follow from shorter ones."""
    kept: list[Equation] = []
    basis = np.zeros((0, width))
    for rule in sorted(dict.fromkeys(rules), key=lambda rule: (len(rule.members), rule.members)):
        vector = np.zeros(width)
        vector[list(rule.members)] = np.array(rule.weights) / np.abs(rule.weights).max()
        vector -= basis.T @ (basis @ vector)
        if (length := np.linalg.norm(vector)) > 1e-9:
            kept.append(rule)
            basis = np.vstack([basis, vector / length])
    return kept
