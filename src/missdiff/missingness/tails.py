"""What lies beyond a detection limit: a multivariate censored normal model, fitted by Gibbs sampling.

No cell shows the shape of such a tail, so the networks cannot learn it. Each censored variable is taken to be normal
on a Box-Cox scale, jointly with the variables that go with it most closely. The networks then learn from its draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import boxcox, inv_boxcox, log_ndtr, ndtr, ndtri

from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema import grid
from missdiff.schema.variable import Bounds, Floats, Variable

POWERS = (0.0, 0.25, 0.5, 1.0)
PREFERENCE_FOR_LOGS = 2.0  # in nats, since concentrations are lognormal far more often than not
MOST_PREDICTORS, ROWS_PER_PREDICTOR = 15, 15
MOST_LEVELS, FEWEST_ROWS_OF_A_LEVEL = 30, 10
SWEEPS_TO_FIT, SWEEPS_TO_DRAW, DRAWS_PER_GUESS = 60, 10, 50
FEWEST_ROWS, MOST_FLOATS = 2000, 1_000_000
LARGEST_SCORE = 5.0


@dataclass(frozen=True)
class Feature:
    """A standardised function of one variable: whether it is at a `level`, or else its Box-Cox transform."""

    variable: int
    level: float | None
    power: float
    centre: float = 0.0
    spread: float = 1.0

    def of(self, column: Floats) -> Floats:
        if self.level is not None:
            raw = np.where(np.isnan(column), np.nan, column == self.level)
        else:
            raw = column if self.power == 1 else boxcox(np.maximum(column, 0), self.power)
        return (raw - self.centre) / self.spread

    def back(self, scores: Floats) -> Floats:
        raw = self.centre + self.spread * scores
        column: Floats = raw if self.power == 1 else np.nan_to_num(inv_boxcox(raw, self.power))
        return column

    def standardised(self, column: Floats) -> "Feature":
        """The extremes are pulled in, so that none shows in a model file."""
        raw = self.of(column[~np.isnan(column)])
        raw = raw if self.level is not None else np.clip(raw, *np.quantile(raw, [0.05, 0.95]))
        return Feature(self.variable, self.level, self.power, float(raw.mean()), float(raw.std()) or 1.0)


@dataclass(frozen=True)
class Tails:
    """Each member has a draw of the parameters from their posterior.

    Attributes:
        features: The censored variables' come first.
        floors: The lowest value of each censored variable, which keeps a positive one so; NaN for none.
        mean, precision: Of the features: (members, features) and (members, features, features).
    """

    features: tuple[Feature, ...]
    floors: Floats
    steps: Floats
    mean: Floats
    precision: Floats

    @classmethod
    def fit(
        cls, variables: Sequence[Variable], values: Floats, bounds: Bounds, members: int, rng: np.random.Generator
    ) -> Self:
        features = [Feature(j, None, _power(values[:, j], bounds[j])).standardised(values[:, j]) for j in bounds]
        features += _predictors(variables, values, features)
        steps = np.array([variables[j].step for j in bounds])
        lowest = np.nanmin(values[:, list(bounds)], 0)
        floors = np.where(lowest > 0, np.maximum(steps, 1e-300), np.where(lowest == 0, 0.0, np.nan))
        size = len(features)
        model = cls(tuple(features), floors, steps, np.zeros((members, size)), np.tile(np.eye(size), (members, 1, 1)))
        rows = rng.permutation(len(values))[: max(FEWEST_ROWS, MOST_FLOATS // (members * size))]
        chain = _Chain(model, values[rows], {j: ends[:, rows] for j, ends in bounds.items()})
        for _ in range(SWEEPS_TO_FIT):
            chain.sweep(model, rng)
            model = cls(model.features, floors, steps, *_draw_parameters(chain.scores, rng))
        return model

    @property
    def censored(self) -> tuple[Feature, ...]:
        return self.features[: len(self.steps)]

    def draw(self, values: Floats, bounds: Bounds, rng: np.random.Generator | None) -> Floats:
        """Each member's `values` with a draw in each censored cell, or without `rng` its mean: (members, ...)."""
        filled = np.array(np.broadcast_to(values, (len(self.mean), *values.shape)))
        rows = np.flatnonzero(np.any([~np.isnan(ends[0]) for ends in bounds.values()], 0))
        bounds = {j: ends[:, rows] for j, ends in bounds.items()}
        chain, count = _Chain(self, values[rows], bounds), 1 if rng else DRAWS_PER_GUESS
        rng, totals = rng or np.random.default_rng(0), np.zeros((len(bounds), len(self.mean), len(rows)))
        for sweep in range(SWEEPS_TO_DRAW + count):
            chain.sweep(self, rng)
            if sweep >= SWEEPS_TO_DRAW:
                totals += [self.features[k].back(chain.scores[:, k]) for k in range(len(bounds))]
        for (j, (low, high)), total, floor, step in zip(bounds.items(), totals, self.floors, self.steps, strict=True):
            drawn = np.fmin(np.maximum(grid.snap(total / count, step), np.fmax(low, floor)), high)
            filled[:, rows, j] = np.where(np.isnan(low), values[rows, j], drawn)
        return filled


def within_rules(bounds: Floats, variable: int, values: Floats, constraints: Constraints) -> Floats:
    """The bounds, narrowed to what the rules allow in each row where they leave any value."""
    if constraints.is_free(variable):
        return bounds
    limits = constraints.limits(variable, np.where(np.arange(values.shape[1]) == variable, np.nan, values))
    if limits.low is None or limits.high is None:
        return bounds
    narrowed = np.array([np.maximum(bounds[0], limits.low), np.minimum(bounds[1], limits.high)])
    return np.where(narrowed[0] <= narrowed[1], narrowed, bounds)


class _Chain:
    """The features of some rows, (members, features, rows), in which the missing and the censored ones are drawn."""

    def __init__(self, model: Tails, values: Floats, bounds: Bounds) -> None:
        known = np.array([feature.of(values[:, feature.variable]) for feature in model.features])
        self.unknown = []
        for k, feature in enumerate(model.features):
            ends = np.where(np.isnan(known[k]), [[-np.inf], [np.inf]], np.nan)
            if k < len(bounds):
                # A value that is rounded to the last step within its bounds may lie half a step further out.
                widened = bounds[feature.variable] + np.array([[-0.5], [0.5]]) * model.steps[k]
                ends = np.where(np.isnan(widened), ends, feature.of(widened))
            if len(rows := np.flatnonzero(~np.isnan(ends[0]))):
                self.unknown.append((k, rows, ends[:, rows]))
        # Predictors are kept from outlying, and so is the log of a zero that training never saw.
        is_clipped = np.isinf(known) | (np.arange(len(known)) >= len(bounds))[:, None]
        known = np.where(is_clipped, np.clip(known, -LARGEST_SCORE, LARGEST_SCORE), known)
        self.scores = np.tile(np.nan_to_num(known), (len(model.mean), 1, 1))

    def sweep(self, model: Tails, rng: np.random.Generator) -> None:
        for k, rows, (low, high) in self.unknown:
            row, scores = model.precision[:, k], self.scores[..., rows]
            pull = (row[:, None] @ (scores - model.mean[..., None]))[:, 0]
            mean, sd = scores[:, k] - pull / row[:, k, None], row[:, k, None] ** -0.5
            # Φ is accurate only in its lower tail, so an upper tail is mirrored.
            sd = np.copysign(sd, mean - low)
            start, end = ndtr((low - mean) / sd), ndtr((high - mean) / sd)
            level = np.clip(start + (end - start) * rng.random(mean.shape), 1e-300, 1 - 1e-16)
            self.scores[:, k, rows] = np.clip(mean + sd * ndtri(level), low, high)


def _draw_parameters(scores: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """From the normal-Wishart posterior under a weak prior, by Bartlett's decomposition."""
    members, size, rows = scores.shape
    centre = scores.mean(2)
    centred = scores - centre[..., None]
    root = np.linalg.cholesky(np.linalg.inv(centred @ centred.swapaxes(1, 2) + 0.1 * np.eye(size)))
    diagonal = np.sqrt(rng.chisquare(max(rows, size + 1) - np.arange(size), (members, size)))
    root = root @ (np.tril(rng.standard_normal((members, size, size)), -1) + diagonal[..., None] * np.eye(size))
    noise = np.linalg.solve(root.swapaxes(1, 2), rng.standard_normal((members, size, 1)))[..., 0]
    return centre + noise / rows**0.5, root @ root.swapaxes(1, 2)


def _power(column: Floats, bounds: Floats) -> float:
    """The one under which a censored normal distribution fits best."""
    observed = np.flatnonzero(~np.isnan(column))
    rows = observed[:: len(observed) // FEWEST_ROWS + 1]
    numbers, sides = column[rows], np.isposinf(bounds[1, rows]) * 1.0 - np.isneginf(bounds[0, rows])
    lowest = column[observed].min()

    def likelihood(power: float) -> float:
        scores = (feature := Feature(0, None, power).standardised(numbers)).of(numbers)

        def loss(parameters: Floats) -> float:
            z = (scores - parameters[0]) / np.exp(parameters[1])
            return float(np.where(sides == 0, z**2 / 2 + parameters[1], -log_ndtr(-sides * z)).sum())

        slopes = (power - 1) * np.log(np.maximum(numbers, numbers[numbers > 0].min())) - np.log(feature.spread)
        best = minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[(-20, 20), (-5, 5)])
        return float(slopes[sides == 0].sum() - best.fun + PREFERENCE_FOR_LOGS * (power == 0))

    return max(POWERS[int(lowest == 0) :], key=likelihood) if lowest >= 0 and numbers.max() > 0 else 1.0


def _predictors(variables: Sequence[Variable], values: Floats, censored: list[Feature]) -> list[Feature]:
    """The features of the other variables that are most correlated with a censored one."""

    def centred(feature: Feature) -> Floats:
        scores = np.clip(feature.of(values[:, feature.variable]), -LARGEST_SCORE, LARGEST_SCORE)
        scores = np.nan_to_num(scores - np.nanmean(scores))
        unit: Floats = scores / (np.linalg.norm(scores) + 1e-12)
        return unit

    candidates = []
    for j in sorted(set(range(len(variables))) - {feature.variable for feature in censored}):
        variable, column = variables[j], values[~np.isnan(values[:, j]), j]
        if variable.kind == "category":
            counts = np.bincount(column.astype(int), minlength=len(variable.support))
            counts[list(variable.withheld)] = 0
            levels = np.argsort(-counts, kind="stable")[1:MOST_LEVELS]
            found = [Feature(j, float(level), 1.0) for level in levels[counts[levels] >= FEWEST_ROWS_OF_A_LEVEL]]
        else:
            is_skewed = column.min() > 0 and column.mean() - np.median(column) > 0.15 * column.std()
            found = [Feature(j, None, 0.0 if is_skewed else 1.0)] * (
                len(variable.withheld) < max(len(variable.support), 1)
            )
        candidates += [feature.standardised(column) for feature in found]
    targets = np.array([centred(feature) for feature in censored])
    candidates.sort(key=lambda feature: -np.abs(targets @ centred(feature)).max())
    return candidates[: min(MOST_PREDICTORS, len(values) // ROWS_PER_PREDICTOR)]
