"""Finds the *outcomes*: variables whose regression needs an interaction, a curve, a step or another scale."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from missdiff.inference.smcfcs.basis import CONSTANT, Basis, Derived, as_terms, design_of, is_nominal
from missdiff.inference.smcfcs.cox import Cox
from missdiff.inference.smcfcs.families import Drawable, Family, Logistic, outcome_families
from missdiff.inference.smcfcs.posterior import PRIOR_PRECISION, CoefficientPosterior
from missdiff.inference.smcfcs.regression import AnyRegression, Regression
from missdiff.inference.smcfcs.steps import StepScan
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.transforms.categorical import nearest

MOST_OUTCOMES, MOST_EXTRA_TERMS = 4, 8
SHORTLIST = 20
ROWS_PER_EFFECT, ROWS_PER_EXTRA_TERM = 3, 30
EVIDENCE_PER_AUXILIARY_EFFECT = 10
LEAST_GAIN = 0.5  # in nats, over the regression on the others' scores alone
LEAST_GAIN_BESIDE_A_KNOWN_OUTCOME = 4.0
LEAST_SHARE = 0.35
PENALTY_OF_A_CUT = 3.5  # in nats, for having tried them all
# With fewer rows a sizeable term can go unproven, so those of the strongest predictors need less evidence, or none.
ROWS_TO_PROVE_A_TERM, STRONGEST = 500, 3
PENALTY_OF_A_LIKELY_PRODUCT, PENALTY_OF_A_LIKELY_STEP = -0.6, 2.5
# The prior odds of being the first outcome go with this power of what main effects explain, in nats per row.
# Past an R² of a half, the variable is more likely a common cause of the others, or a near copy of one.
HEREDITY, EXPLAINED_RANGE = 6.0, (0.01, 0.35)


class Known(NamedTuple):
    """An outcome that needs no finding, with the families that it may have and the columns that it must."""

    variable: int
    families: Sequence[Family]
    columns: Indices = np.empty(0, int)


class Found(NamedTuple):
    regression: AnyRegression
    gain: float
    log_prior: float = 0.0


def find_outcomes(
    basis: Basis, filled: Floats, seen: Flags, eligible: Flags, known: Sequence[Known] = ()
) -> tuple[Basis, list[AnyRegression]]:
    """Each outcome is regressed on every variable but the outcomes before it, so that together they are one model.

    `filled` holds a few completions of the rows. An interaction shows in the regression of each variable that it
    involves, and is given to the one that gains most. Few rows leave that to chance, so a variable that the others
    explain well has a head start. The basis comes back with a column for each step.
    """
    expanded, pool, outcomes = basis.expand(filled), list(basis.used), list[AnyRegression]()

    is_lenient = not known and len(seen) < ROWS_TO_PROVE_A_TERM

    def search(variable: int, *explained: int) -> _Search:
        rows, others = seen[:, variable], [j for j in pool if j not in (variable, *explained)]
        return _Search(
            basis, variable, others, expanded[:, rows], filled[:, rows], seen[rows], (~rows).sum(), is_lenient
        )

    def keep(selection: _Search, regression: AnyRegression) -> None:
        nonlocal basis, expanded, pool
        larger, regression = selection.with_its_steps(basis, regression)
        basis, expanded = larger, expanded if larger is basis else larger.expand(filled)
        pool = [j for j in pool if j not in regression.explained]
        outcomes.append(regression)

    for outcome in known:
        family = outcome.families[0]
        selection = search(outcome.variable, *(family.variables if isinstance(family, Cox) else ()))
        keep(selection, selection.around(outcome))
    least = LEAST_GAIN_BESIDE_A_KNOWN_OUTCOME if known else LEAST_GAIN
    firsts = [search(variable).best(1, least) for variable in pool if eligible[variable]]
    for first in sorted(filter(None, firsts), key=lambda found: -found.gain - found.log_prior):
        selection = search(first.regression.variable)
        if len(outcomes) < MOST_OUTCOMES and (found := selection.best(MOST_EXTRA_TERMS, least)):
            keep(selection, selection.ordered_or_not(found.regression))
    return basis, outcomes


class _Search:
    """Forward selection for one variable, in the rows where it was observed. Each step that it tries gets a column."""

    def __init__(
        self,
        basis: Basis,
        variable: int,
        others: list[int],
        expanded: Floats,
        filled: Floats,
        seen: Flags,
        unseen: int,
        is_lenient: bool,
    ) -> None:
        self.is_lenient = is_lenient
        self.basis, self.variable, self.others, self.copies = basis, variable, others, len(filled)
        self.expanded, self.filled = expanded.reshape(-1, len(basis)), filled.reshape(1, -1, filled.shape[2])
        self.observed = np.tile(seen, (self.copies, 1))
        self.seen = np.tile(~(~seen @ basis.reads.T), (self.copies, 1))
        self.effects = basis.main_effects(basis.as_values, others).shape[1]
        spare_rows = len(seen) - ROWS_PER_EFFECT * self.effects
        # A variable that is mostly missing must not lose its place as an outcome to the others for that alone.
        others_have_room = spare_rows + unseen >= ROWS_PER_EXTRA_TERM
        self.spare_terms = max(spare_rows // ROWS_PER_EXTRA_TERM, int(spare_rows > 0 and others_have_room))
        self.scan = StepScan([j for j in others if not is_nominal(basis.transforms[j])], self.filled[0], self.observed)
        self.first_step = len(basis)

    def best(self, most_terms: int, least_gain: float) -> Found | None:
        basis, room, column = self.basis, min(most_terms, self.spare_terms), self.filled[0, :, self.variable]
        families = outcome_families(basis.transforms[self.variable], column) if room > 0 else []
        if not families or not self.others:
            return None
        as_scores = basis.main_effects(basis.as_scores, self.others)
        flat, unexplained = (
            max(self._fit(Regression(self.variable, family, terms))[1] for family in families)
            for terms in (as_scores, as_scores[:, :1])
        )
        grown = (
            self._grow(Regression(self.variable, family, basis.main_effects(columns, self.others)), columns, room)
            for family, columns in product(families, (basis.as_values, basis.as_scores))
        )
        regression, merit, _ = max(grown, key=lambda found: found.gain)
        log_prior = HEREDITY * np.log(np.clip((flat - unexplained) * self.copies / len(column), *EXPLAINED_RANGE))
        return Found(regression, merit - flat, log_prior) if merit - flat > least_gain else None

    def around(self, known: Known) -> AnyRegression:
        """The known terms, the other variables' main effects if there is evidence for so many, and what else pays.

        Beside a formula's terms only main effects are tried.
        """
        basis, terms = self.basis, as_terms(np.append(CONSTANT, known.columns))
        auxiliary = [j for j in self.others if not basis.reads[known.columns, j].any()]
        full = np.hstack([terms, basis.main_effects(basis.as_values, auxiliary)[:, 1:]])
        regression = Regression(self.variable, known.families[0], full)
        evidence = regression.family.evidence(regression.response(self.filled)[0]) / self.copies
        terms = full if evidence >= EVIDENCE_PER_AUXILIARY_EFFECT * full.shape[1] else terms
        room = int(min(MOST_EXTRA_TERMS, evidence // EVIDENCE_PER_AUXILIARY_EFFECT))
        factors = basis.as_values[: 0 if len(known.columns) else None]
        grown = (self._grow(Regression(self.variable, f, terms), factors, room) for f in known.families)
        return max(grown, key=lambda found: found.gain).regression

    def with_its_steps(self, basis: Basis, regression: AnyRegression) -> tuple[Basis, AnyRegression]:
        """The basis that the search began with, extended by only those steps that the regression has."""
        terms = regression.terms.copy()
        for position in np.flatnonzero(terms[1] >= self.first_step):
            step, terms[1, position] = self.basis.derived[terms[1, position]], len(basis)
            basis = basis.extended(step)
        return basis, replace(regression, terms=terms)

    def ordered_or_not(self, normal: AnyRegression) -> AnyRegression:
        """A variable with contrasts gets slopes for each level, if they fit better than chance alone would make them.

        One slope for all levels finds terms more surely, but would give an unordered variable's contrasts away.
        """
        transform, column = self.basis.transforms[self.variable], self.filled[..., self.variable]
        if transform.class_scores.shape[1] < 2:
            return normal
        by_level = Regression[Family](self.variable, Logistic(transform), normal.terms)
        design = design_of(self.expanded, normal.terms)[None]
        level = nearest(np.array(transform.variable.support), column)

        def merit(regression: AnyRegression) -> float:
            assert isinstance(regression.family, Drawable)
            mode = regression.fit(design, column).mode
            predicted = regression.family.predictive(mode.predict(design), mode, np.random.default_rng(0))
            probability = np.take_along_axis(predicted.log_probability[0].exp().numpy(), level, 0)
            return float(np.log(probability + 1e-12).sum() / self.copies - mode.slopes.size / 2)

        return max(normal, by_level, key=merit)

    def _grow(self, regression: AnyRegression, columns: Indices, room: int) -> Found:
        """Adds main effects that it lacks and, if there are `columns`, their products and steps."""
        factors = self.basis.main_effects(columns, self.others)[1, 1:]
        lacking = as_terms(np.setdiff1d(np.flatnonzero(np.isin(self.basis.owner, self.others)), regression.terms))
        posterior, likelihood = self._fit(regression)
        merit, strongest = likelihood, self._strongest(regression, posterior)
        for _ in range(room * bool(lacking.size + factors.size)):
            terms, statistic = self._score_tests(regression, posterior, factors, lacking, strongest)
            term = terms[:, self._net_gain(terms, statistic, strongest).argmax(), None]
            larger = replace(regression, terms=np.hstack([regression.terms, term]))
            fitted, higher = self._fit(larger, posterior)
            gain = self._net_gain(term, np.array([higher - likelihood]), strongest).item()
            if gain <= 0:
                break
            regression, posterior, likelihood, merit = larger, fitted, higher, merit + gain
        return Found(regression, merit)

    def _strongest(self, regression: AnyRegression, posterior: CoefficientPosterior) -> Indices:
        """The columns of the main effects with the highest Wald statistics, if the search is lenient."""
        wald = posterior.mode.slopes[0, 0] ** 2 / np.diag(np.linalg.inv(posterior.precision[0, 0]))
        columns: Indices = regression.terms[1, 1:][np.argsort(-wald[1:])]
        return columns[: STRONGEST * self.is_lenient]

    def _net_gain(self, terms: Indices, nats: Floats, strongest: Indices) -> Floats:
        """gain = nats / share − penalty, where `share` is the part of a term's sum of squares that was observed.

        Imputed values were drawn without the term, and dilute its evidence. The penalty for selection is low, since a
        term that is missed biases the analysis, and a needless one only widens its intervals a little.
        """
        size = design_of(self.expanded, terms) ** 2
        share = (size * self.seen[:, terms].all(1)).sum(0) / (size.sum(0) + 1e-12)
        is_step, (left, right) = terms[1] >= self.first_step, self.basis.reads[terms]
        penalty = np.where(terms[0] == CONSTANT, np.log(self.effects), np.log(self.effects**3 / 5))
        penalty += PENALTY_OF_A_CUT * is_step
        penalty[np.isin(terms, strongest).all(0) & ~(left & right).any(1)] = PENALTY_OF_A_LIKELY_PRODUCT
        penalty[is_step & right[:, self.basis.owner[strongest]].any(1)] = PENALTY_OF_A_LIKELY_STEP
        gain: Floats = nats / np.maximum(share, LEAST_SHARE) - penalty
        return gain

    def _fit(
        self, regression: AnyRegression, smaller: CoefficientPosterior | None = None
    ) -> tuple[CoefficientPosterior, float]:
        """The fit, and its log-likelihood per completion."""
        design, family = design_of(self.expanded, regression.terms)[None], regression.family
        start = smaller and smaller.mode._replace(slopes=np.pad(smaller.mode.slopes, [(0, 0), (0, 0), (0, 1)]))
        posterior = regression.fit(design, response := regression.response(self.filled), start=start)
        by_row = family.log_likelihood(response, posterior.mode.predict(design), posterior.mode)
        return posterior, float((by_row + family.log_slope(response)).sum()) / self.copies

    def _score_tests(
        self,
        regression: AnyRegression,
        posterior: CoefficientPosterior,
        columns: Indices,
        lacking: Indices,
        strongest: Indices,
    ) -> tuple[Indices, Floats]:
        """Candidate terms, and half of each one's score statistic: about what it would add to the log-likelihood."""
        design, factors, mode = design_of(self.expanded, regression.terms), self.expanded[:, columns], posterior.mode
        derivatives = regression.family.derivatives(regression.response(self.filled), mode.predict(design[None]), mode)
        residual, curvature = (part[0, 0] for part in derivatives)
        # All the products are screened at once, as if they were unrelated to the terms so far.
        squares = factors**2
        rough = ((factors.T * residual) @ factors) ** 2 / ((squares.T * curvature) @ squares + PRIOR_PRECISION)
        left, right = np.triu_indices(len(columns))
        is_likely = np.isin(columns[left], strongest) & np.isin(columns[right], strongest)
        is_new = ~(regression.terms.T[:, None] == np.column_stack([columns[left], columns[right]])).all(2).any(0)
        best = np.lexsort([-rough[left, right], ~is_likely, ~is_new])[: min(SHORTLIST, is_new.sum())]
        cuts = self.scan.best(residual, curvature) if len(columns) else []
        steps = [self._column_for(Derived.step(*cut)) for cut in cuts]
        terms = np.hstack([[columns[left[best]], columns[right[best]]], lacking, as_terms(np.array(steps, int))])
        added, weighted = design_of(self.expanded, terms), design.T * curvature
        shared, precision = weighted @ added, weighted @ design + PRIOR_PRECISION * np.eye(design.shape[1])
        unshared = curvature @ added**2 - (shared * np.linalg.solve(precision, shared)).sum(0)
        score = residual @ added / mode.sd.item()
        return terms, score**2 / (unshared + PRIOR_PRECISION) / 2 / self.copies

    def _column_for(self, step: Derived) -> int:
        self.basis = self.basis.extended(step)
        self.expanded = np.column_stack([self.expanded, step.of(self.filled[0])])
        self.seen = np.column_stack([self.seen, self.observed[:, step.variables[0]]])
        return len(self.basis) - 1
