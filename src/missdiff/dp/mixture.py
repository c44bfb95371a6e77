"""A mixture of product distributions, fitted to noisy counts. It never sees a real row.

Each component also has its own chance that each value is missing, so missingness can depend on the other columns.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from scipy.stats import norm

from missdiff.schema.variable import Flags, Floats, Indices

type Singles = NDArray[np.float32]
# Few components would tie columns together by chance, as a small sample does.
COMPONENTS = 1024
LEARNING_RATE, SPREAD = 0.1, 0.3
# The weights, against the counts' log-likelihood, of a component's distance from the columns' own distributions.
INFORMATION, ROUGHNESS = 30.0, 1.0
MISSINGNESS, TAIL = 3000.0, 20.0
DEPENDENCE, RIDGE = 150.0, 0.3


@dataclass(frozen=True, eq=False)
class View:
    """A column at some resolution: the class of each of its levels. The last level and class are for missing values."""

    column: int
    classes: Indices

    @property
    def size(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def matrix(self) -> Singles:
        return np.asarray(self.classes == np.arange(self.size)[:, None], dtype=np.float32)


@dataclass(frozen=True)
class Measurement:
    """The noisy share of people in each cell of a marginal, and the standard deviation of its noise."""

    views: tuple[View, ...]
    shares: Floats
    sd: float


class _Factor:
    """One column's distribution in every component.

    Its logits are free. An ordered column adds a Gaussian bump over the levels' normal scores, which carries what is
    smooth, so that its free logits can be held near 0.
    """

    def __init__(self, shares: Floats, missing: float, ordered: bool, rng: np.random.Generator) -> None:
        self.ordered, self.missing = ordered, missing
        self.log_shares = np.log(shares).astype(np.float32)[:, None]
        self.scores = norm.ppf(shares.cumsum() - shares / 2).astype(np.float32)[:, None]
        # The rows: the bump's mean and log precision, the log odds of a missing value, and the free logits.
        self.weights = (SPREAD * rng.standard_normal((3 + len(shares), COMPONENTS))).astype(np.float32)
        self.weights[1:3] = 0
        self.weights[3:] *= not ordered
        self._moments = np.zeros((2, *self.weights.shape), np.float32)

    def forward(self) -> Singles:
        """The probability of each level in each component, and last that of a missing value."""
        logits = self.log_shares + self.weights[3:]
        if self.ordered:
            self._offsets, self._precision = self.scores - self.weights[0], np.exp(self.weights[1])
            logits += (self.scores**2 - self._precision * self._offsets**2) / 2
        logits = np.maximum(logits - logits.max(0), -30)
        odds = np.exp(logits)
        self.levels, self._log_levels = odds / odds.sum(0), logits - np.log(odds.sum(0))
        self.absent = expit(self.weights[2] + np.float32(logit(self.missing)))
        return np.vstack([self.levels * (1 - self.absent), self.absent])

    def step(self, gradient: Singles, prior: Singles, rate: float) -> None:
        """One step of Adam, from the `gradient` by what `forward` returned, and that of a `prior` by the levels."""
        by_level = gradient[:-1] * (1 - self.absent) + prior + INFORMATION * (self._log_levels - self.log_shares)
        by_logit = self.levels * (by_level - (self.levels * by_level).sum(0))
        full = np.zeros_like(self.weights)
        full[3:] = by_logit
        # A heavy-tailed prior: noise does not tie missingness to the components, but strong evidence can.
        shifts = self.weights[2] - self.weights[2].mean()
        by_absent = gradient[-1] - (gradient[:-1] * self.levels).sum(0)
        by_absent += MISSINGNESS * shifts / (1 + TAIL * shifts.var())
        full[2] = self.absent * (1 - self.absent) * by_absent
        if self.ordered:
            pull = by_logit * self._offsets
            full[0], full[1] = self._precision * pull.sum(0), -self._precision * (pull * self._offsets).sum(0) / 2
            free = self.weights[3:]
            full[3:] += ROUGHNESS / len(free) * (free - free.mean(1, keepdims=True))
        first, second = self._moments
        first += 0.1 * (full - first)
        second += 0.01 * (full**2 - second)
        self.weights -= rate * first / (np.sqrt(second) + 1e-3)
        self.weights[1] = self.weights[1].clip(-1, 6)


class Mixture:
    def __init__(self, columns: list[tuple[Floats, float, bool]], rng: np.random.Generator) -> None:
        """For each column: the shares of its levels, its share of missing values, and whether it is ordered."""
        self._factors = [_Factor(*column, rng) for column in columns]
        self._matrices: dict[View, Singles] = {}
        self._forward()

    def _forward(self) -> None:
        self._levels = [factor.forward() for factor in self._factors]
        self._classes: dict[View, Singles] = {}

    def _of(self, view: View) -> Singles:
        if view not in self._classes:
            if view not in self._matrices:
                self._matrices[view] = view.matrix
            self._classes[view] = self._matrices[view] @ self._levels[view.column]
        return self._classes[view]

    def _product(self, views: tuple[View, ...]) -> Singles:
        parts = [self._of(view) for view in views] or [np.ones((1, COMPONENTS), np.float32)]
        return reduce(lambda left, right: (left[:, None] * right).reshape(-1, COMPONENTS), parts)

    def marginal(self, views: tuple[View, ...]) -> Singles:
        """The share of each cell, with the last view's classes running fastest."""
        return np.asarray((self._product(views[:-1]) @ self._of(views[-1]).T).ravel() / COMPONENTS)

    def fit(self, measurements: list[Measurement], steps: int, *, settle: bool = False) -> None:
        """Go on minimising the penalised squared error. To `settle`, the steps shrink to nothing."""
        counted = np.eye(len(self._factors), dtype=bool)
        for measured in measurements:
            columns = [view.column for view in measured.views]
            counted[np.ix_(columns, columns)] = True
        for step in range(steps):
            by_view: dict[View, Any] = {}
            for measured in measurements:
                views = measured.views
                errors = ((self.marginal(views) - measured.shares) / measured.sd**2).astype(np.float32)
                errors = errors.reshape([view.size for view in views])
                for axis, view in enumerate(views):
                    others = self._product(views[:axis] + views[axis + 1 :])
                    order = [axis, *range(axis), *range(axis + 1, len(views))]
                    by_view[view] = by_view.get(view, 0) + errors.transpose(order).reshape(view.size, -1) @ others
            gradients = [np.zeros_like(levels) for levels in self._levels]
            for view, gradient in by_view.items():
                gradients[view.column] += gradient[view.classes]
            priors = self._against_dependence(counted)
            for factor, gradient, prior in zip(self._factors, gradients, priors, strict=True):
                factor.step(gradient, prior, LEARNING_RATE * (1 - settle * step / steps))
            self._forward()

    def _against_dependence(self, counted: Flags) -> list[Singles]:
        """The gradient of -log det(C) / 2, where C is the correlation matrix of the levels' indicators.

        That is the Gaussian estimate of the entropy which dependence takes away. It acts on the pairs that were never
        `counted`, so that they are tied only through those that were, as in Dempster's covariance selection.
        """
        sizes = [len(factor.levels) for factor in self._factors]
        levels, column = np.vstack([factor.levels for factor in self._factors]), np.repeat(range(len(sizes)), sizes)
        shares = levels.mean(1, keepdims=True)
        scale, across = np.sqrt(shares), column[:, None] != column
        scores = (levels - shares) / scale
        correlations = across * (scores @ scores.T / COMPONENTS)
        np.fill_diagonal(correlations, 1 + RIDGE)
        partial = np.linalg.inv(correlations) * ~counted[np.ix_(column, column)]
        by_score = (-DEPENDENCE * partial) @ scores
        gradient = by_score / scale - (by_score * scores).mean(1, keepdims=True) / (2 * shares)
        return np.split(gradient, np.cumsum(sizes)[:-1])

    def draw(self, rows: int, rng: np.random.Generator) -> list[tuple[Indices, Flags]]:
        """For each column, every row's level, and whether that value is missing."""
        components = rng.permutation(rows) % COMPONENTS
        return [
            (
                (factor.levels.cumsum(0)[:-1, components] < rng.random(rows)).sum(0),
                rng.random(rows) < factor.absent[components],
            )
            for factor in self._factors
        ]
