"""The regressions as one model of a row, and the Gibbs sampler that redraws missing values under it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from missdiff.inference.smcfcs.basis import Basis, design_of
from missdiff.inference.smcfcs.covariates import covariate_family
from missdiff.inference.smcfcs.families import Drawable, can_draw
from missdiff.inference.smcfcs.posterior import Coefficients
from missdiff.inference.smcfcs.regression import AnyRegression, Regression
from missdiff.nn.distribution import Predictive, pick
from missdiff.nn.interface import generator_from
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Bounds, Flags, Floats, Indices, Limits
from missdiff.transforms.decoder import Shifts, shifted
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

CPU = torch.device("cpu")
UNDEFINED = -1e6  # the log-odds of a value at which a stated term is undefined, as log(0) is
WIDENING = 1.6  # of a normal proposal; it keeps four fifths of the candidates' worth where none is needed
MOST_EXCESS_VARIANCE = 0.2  # that is taken back; more would leave a cell's draws too alike


type Own = Regression[Drawable]
type CoefficientSet = dict[AnyRegression, Coefficients]


@dataclass(frozen=True)
class JointModel:
    """The outcomes' regressions, and for each variable that is redrawn its own: that one, or one on the covariates."""

    basis: Basis
    outcomes: list[AnyRegression]
    redrawn: list[Own]

    @classmethod
    def around(
        cls, basis: Basis, outcomes: list[AnyRegression], values: Floats, wanted: Flags, needed: Collection[int]
    ) -> "JointModel":
        """Redraws those of the `wanted` variables that a regression can draw well, or at all if they are `needed`."""
        covariates = [j for j in basis.used if all(j not in outcome.explained for outcome in outcomes)]
        own = [
            Regression(j, family, basis.main_effects(basis.as_scores, [k for k in covariates if k != j]))
            for j in covariates
            if (family := covariate_family(basis.transforms[j], values[:, j], needed=j in needed))
        ]
        own += [
            cast(Own, outcome)
            for outcome in reversed(outcomes)
            if isinstance(outcome.family, Drawable)
            and (outcome.variable in needed or can_draw(basis.transforms[outcome.variable]))
        ]
        own = [r for r in own if wanted[r.variable] and (r.variable in needed or r.has_evidence(values[:, r.variable]))]
        return cls(basis, outcomes, own)

    @property
    def regressions(self) -> list[AnyRegression]:
        return list(dict.fromkeys([*self.outcomes, *self.redrawn]))

    def depending_on(self, own: AnyRegression) -> list[AnyRegression]:
        """The outcomes whose regressions hold this variable."""
        return self.outcomes[: self.outcomes.index(own)] if own in self.outcomes else self.outcomes


class Completion:
    """Some members' completed rows, of shape (members, rows, variables), which the sampler changes in place."""

    def __init__(
        self,
        model: JointModel,
        filled: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        bounds: Bounds | None = None,
    ) -> None:
        self.bounds = bounds or {}
        self.model, self.filled, self.constraints, self.rng = model, filled, constraints, rng
        self.expanded, self.generator = model.basis.expand(filled), generator_from(rng)

    def fit(self, weight: Floats) -> CoefficientSet:
        return {r: r.fit(self._design(r), r.response(self.filled), weight).mode for r in self.model.regressions}

    def draw_coefficients(self, last: CoefficientSet, missing: Flags, weights: Floats | None) -> CoefficientSet:
        """From the posterior, which takes rows as independent; or, for clustered rows, by the bootstrap's `weights`."""
        drawn = {}
        for regression in self.model.regressions:
            # Values that a regression imputed alone carry no information on it, and would only slow the mixing.
            rows = (
                slice(None) if self.model.depending_on(regression) else np.flatnonzero(~missing[:, regression.variable])
            )
            design, response = self._design(regression, rows), regression.response(self.filled[:, rows])
            if weights is None:
                drawn[regression] = regression.draw(design, response, last.get(regression), self.rng)
            else:
                drawn[regression] = regression.fit(design, response, weights[:, rows], last.get(regression)).mode
        return drawn

    def unknown(self, missing: Flags) -> Flags:
        """The missing cells and the censored ones."""
        unknown = missing.copy()
        for variable, (low, _) in self.bounds.items():
            unknown[:, variable] |= ~np.isnan(low)
        return unknown

    def sweep(self, fitted: CoefficientSet, missing: Flags, candidates: int, shifts: Shifts | None = None) -> None:
        """Iterated sampling-importance-resampling: propose candidates from p(a | covariates), and pick among them and
        the current value in proportion to p(outcomes | a, covariates). That leaves the joint model invariant.
        """
        basis, unknown = self.model.basis, self.unknown(missing)
        for_covariates = {r: _without_attenuation(coefficients, len(missing)) for r, coefficients in fitted.items()}
        for own in self.model.redrawn:
            variable, rows = own.variable, np.flatnonzero(unknown[:, own.variable])
            if not len(rows):
                continue
            # A variable that no outcome depends on has nothing to compete for, and takes a new draw.
            competes = bool(self.model.depending_on(own))
            predicted = shifted(self.predict(own, for_covariates if competes else fitted, rows), variable, shifts)
            if competes:
                options, log_weights = self._candidates(own, predicted, rows, candidates)
            else:
                options = self.draw(variable, own.family.transform, predicted, rows, 1)
            columns = basis.reading(variable, options, self.filled[:, rows])
            if competes:
                picked = self.choose(own, for_covariates, rows, columns, log_weights=log_weights)
                options, columns = (
                    np.take_along_axis(options, picked, 0),
                    np.take_along_axis(columns, picked[..., None], 0),
                )
            kept = self.constraints.nearest(variable, self._without(variable, rows), options.ravel())
            kept = kept.reshape(options.shape)
            if variable in self.bounds:
                low, high = self.bounds[variable][:, rows]
                kept = np.fmin(np.fmax(kept, low), high)
            self.filled[:, rows, variable] = kept[0]
            if not np.array_equal(kept, options):
                columns = basis.reading(variable, kept, self.filled[:, rows])
            self.expanded[:, rows[:, None], np.flatnonzero(basis.reads[:, variable])] = np.nan_to_num(columns[0])

    def predict(self, own: Own, fitted: CoefficientSet, rows: Indices) -> Predictive:
        """By a variable's own regression, which knows nothing of the outcomes that depend on it."""
        return own.family.predictive(fitted[own].predict(self._design(own, rows)), fitted[own], self.rng)

    def _candidates(self, own: Own, predicted: Predictive, rows: Indices, count: int) -> tuple[Floats, Floats | float]:
        """The current values and `count` proposals, with their log importance weights.

        A normal proposal is widened. An extreme outcome calls for a value far out in the tail, which the sampler would
        otherwise seldom meet, and the outcome's slopes would grow to make up for it.
        """
        transform = own.family.transform
        is_normal = predicted.mean.shape[1] == 1
        widened = predicted._replace(log_scale=predicted.log_scale + np.log(WIDENING)) if is_normal else predicted
        proposals = self.draw(own.variable, transform, widened, rows, count)
        options = np.concatenate([self.filled[None, :, rows, own.variable], proposals])
        if not (is_normal and isinstance(transform, NumericTransform)):
            return options, 0.0
        mean, sd = predicted.mean[:, 0].numpy(), predicted.log_scale[:, 0].exp().numpy()
        standard = (np.interp(options, transform.knots, transform.knot_scores) - mean) / sd
        log_ratio = np.log(WIDENING) - standard**2 * (1 - WIDENING**-2) / 2
        return options, np.where(np.isin(options, transform.point_masses), 0.0, log_ratio)

    def draw(self, variable: int, transform: Transform, predicted: Predictive, rows: Indices, count: int) -> Floats:
        """Draws that keep the rules: (count, members, rows)."""
        is_free = self.constraints.is_free(variable) and variable not in self.bounds
        so_far = self.filled[0, :1] if is_free else self._without(variable, rows)
        limits = self.constraints.limits(variable, so_far)
        if is_free and transform.continuous:
            limits = Limits(*np.reshape(transform.span(protect=False), (2, 1)))
        if variable in self.bounds and limits.low is not None and limits.high is not None:
            # Where the rules leave no value within the bounds, the bounds hold.
            low, high = np.tile(self.bounds[variable][:, rows], len(self.filled))
            limits = Limits(np.fmin(np.fmax(limits.low, low), high), np.fmin(np.fmax(limits.high, low), high))
        allowed = transform.within(limits, 1 if is_free else len(self.filled), CPU)
        return allowed.draw(predicted, self.generator, count).numpy().swapaxes(0, 1)

    def choose(
        self,
        own: Own,
        fitted: CoefficientSet,
        rows: Indices,
        columns: Floats,
        count: int = 1,
        log_weights: Floats | float = 0.0,
    ) -> Indices:
        """Picks among options, by how likely each makes the outcomes: (count, members, rows).

        `columns` is their `Basis.reading`: (options, members, rows, columns).
        """
        basis, known, filled = self.model.basis, self.expanded[:, rows], self.filled[:, rows]
        reads = basis.reads[:, own.variable]
        tried = dict(zip(np.flatnonzero(reads), np.moveaxis(np.nan_to_num(columns), -1, 0), strict=True))
        log_odds = np.where(np.isnan(columns).any(-1), UNDEFINED, log_weights)
        for outcome in self.model.depending_on(own):
            coefficients, touched = fitted[outcome], reads[outcome.terms].any(0)
            slopes = coefficients.slopes
            predictor = (slopes * ~touched) @ design_of(known, outcome.terms).swapaxes(1, 2)
            for term, slope in zip(outcome.terms.T[touched], np.moveaxis(slopes, -1, 0)[touched], strict=True):
                left, right = (tried.get(column, known[..., column]) for column in term)
                predictor = predictor + slope[..., None] * (left * right)[..., None, :]
            log_odds += outcome.family.log_likelihood(outcome.response(filled), predictor, coefficients)
        odds = torch.from_numpy(log_odds).transpose(0, 1).softmax(1)
        return pick(odds, self.generator, count).numpy().swapaxes(0, 1)

    def _design(self, regression: AnyRegression, rows: Indices | slice = slice(None)) -> Floats:
        return design_of(self.expanded[:, rows], regression.terms)

    def _without(self, variable: int, rows: Indices) -> Floats:
        """The members' rows set end to end, with this variable unknown, and so the hidden ones that would pin it."""
        so_far = self.filled[:, rows].reshape(-1, self.filled.shape[2])
        so_far[:, [variable, *self.constraints.auxiliaries]] = np.nan
        return so_far


def _without_attenuation(fitted: Coefficients, rows: int) -> Coefficients:
    """With p terms and n rows, the slopes' error and their draw each add about σ² p / n to an imputed value's variance.

    In a covariate that excess attenuates its effect in every imputation alike, so the residual variance gives it up.
    """
    excess = min(2 * fitted.slopes.shape[2] / rows, MOST_EXCESS_VARIANCE)
    return fitted._replace(sd=fitted.sd / np.sqrt(1 + excess))
