"""How one or more mixed regressions give a variable its distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, ndtr

from missdiff.glm import RiskSets
from missdiff.inference.multilevel.features import MOST_LEVELS, Columns, Scale, is_ordered
from missdiff.inference.multilevel.mixed import Likelihood, MixedRegression, Response
from missdiff.nn.distribution import Predictive
from missdiff.schema.variable import Floats, Indices
from missdiff.transforms.categorical import nearest
from missdiff.transforms.lookup import midpoints
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

MOST_ORDERED_LEVELS, ROWS_PER_ORDERED_LEVEL = 8, 20  # beyond these, an ordered variable is a rounded normal one
FEWEST_ROWS_OF_A_LEVEL = 5
MOST_COUNT_LEVELS = 200


class Fitted(NamedTuple):
    regression: MixedRegression
    predictor: Floats  # in the rows to be drawn: (members, rows)


@dataclass(frozen=True, eq=False)
class Sequential:
    """A logistic regression for each of some classes against the later ones, and a normal one for what is left.

    What is left is a number's continuous part, or an ordered variable as a whole, which is then rounded. A category's
    remaining levels are drawn by their shares.
    """

    variable: int
    transform: Transform
    classes: Indices
    scale: Scale | None

    @classmethod
    def of(cls, variable: int, transform: Transform, scale: Scale, observed: Floats) -> "Sequential":
        if isinstance(transform, NumericTransform):
            masses = 1 + np.arange(len(transform.point_masses))
            return cls(variable, replace(transform, knots=scale.knots, knot_scores=scale.scores), masses, scale)
        levels = len(transform.variable.support)
        transform = replace(transform, class_of=np.arange(levels))
        counts = np.bincount(nearest(np.array(transform.variable.support), observed), minlength=levels)
        if not is_ordered(transform):
            common = np.argsort(-counts, kind="stable")[: min(levels - 1, MOST_LEVELS)]
            return cls(variable, transform, common[: max(1, (counts >= FEWEST_ROWS_OF_A_LEVEL).sum())], None)
        if levels <= min(MOST_ORDERED_LEVELS, len(observed) / ROWS_PER_ORDERED_LEVEL):
            return cls(variable, transform, np.arange(levels - 1), None)
        return cls(variable, transform, np.empty(0, np.intp), scale)

    @property
    def likelihoods(self) -> list[Likelihood]:
        found: list[Likelihood] = ["logistic"] * len(self.classes)
        return found if self.scale is None else [*found, "normal"]

    def responses(
        self, columns: Columns, weight: Floats, regressions: Sequence[MixedRegression], rng: np.random.Generator
    ) -> list[Response]:
        column, responses = columns(self.variable), []
        is_number = isinstance(self.transform, NumericTransform)
        values = np.append(np.nan, self.transform.point_masses) if is_number else self.transform.variable.support  # type: ignore[union-attr]
        for level in self.classes:
            holds = column == values[level]
            responses.append(Response(1.0 * holds, weight))
            weight = weight * ~holds
        return responses if self.scale is None else [*responses, Response(self.scale(column), weight)]

    def predictive(self, fits: Sequence[Fitted], columns: Columns) -> Predictive:
        members, rows = columns(self.variable).shape
        probability, left = np.zeros((members, len(self.transform.shares), rows)), np.ones((members, rows))
        for level, fit in zip(self.classes, fits, strict=False):
            probability[:, level], left = left * expit(fit.predictor), left * expit(-fit.predictor)
        rest = np.setdiff1d(np.arange(probability.shape[1]), self.classes)
        shares = self.transform.shares[rest, None]
        probability[:, rest] = left[:, None] * shares / shares.sum()
        if self.scale is None:
            return Predictive.of_classes(torch.from_numpy(probability))
        mean, sd = fits[-1].predictor[:, None], np.sqrt(fits[-1].regression.variance)[:, None]
        if not self.transform.continuous:
            return _between(ndtr((midpoints(self.scale.scores)[:, None] - mean) / sd))
        parts = np.log(probability + 1e-30), np.zeros_like(mean), mean, np.log(sd) + np.zeros_like(mean)
        return Predictive(*map(torch.from_numpy, parts))


@dataclass(frozen=True, eq=False)
class Counts:
    """A stated Poisson regression, with any overdispersion that the counts show."""

    variable: int
    transform: Transform
    offset: Callable[[Columns], Floats]

    likelihoods = ("negative binomial",)

    def responses(
        self, columns: Columns, weight: Floats, regressions: Sequence[MixedRegression], rng: np.random.Generator
    ) -> list[Response]:
        return [Response(columns(self.variable), weight, self.offset(columns))]

    def draw(self, fit: Fitted, columns: Columns, count: int, rng: np.random.Generator) -> Floats:
        """(count, members, rows), within the variable's range."""
        mean, dispersion = np.exp(np.minimum(fit.predictor + self.offset(columns), 30)), fit.regression.dispersion
        drawn = rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, (count, *mean.shape))).astype(float)
        if support := self.transform.variable.support:
            return np.take(support, nearest(np.array(support), drawn))
        return np.asarray(np.clip(drawn, *self.transform.span(protect=False)))


@dataclass(frozen=True, eq=False)
class Survival:
    """A stated Cox model with a shared frailty. Given the baseline hazard it is a Poisson regression of the events."""

    spells: Callable[[Columns], Floats]  # (members, rows, 3): start, stop and event, with the strata end to end
    offset: Callable[[Columns], Floats]

    likelihoods = ("poisson",)

    def responses(
        self, columns: Columns, weight: Floats, regressions: Sequence[MixedRegression], rng: np.random.Generator
    ) -> list[Response]:
        spells, offset = self.spells(columns), self.offset(columns)
        sets = RiskSets(np.unique(spells[..., 1]), spells)
        predictor = getattr(regressions[0], "predictor", np.zeros((len(weight), 1)))
        risk = weight * np.exp(np.minimum(predictor - predictor.mean(1, keepdims=True) + offset, 50))
        # Each jump of the baseline hazard has a gamma posterior around Breslow's estimate.
        exposure = sets.exposure(rng.gamma(sets.events(weight[:, None])) / sets.at_risk(risk[:, None]))[:, 0]
        return [Response(sets.event[:, 0], weight * (exposure > 0), np.log(np.maximum(exposure, 1e-12)) + offset)]


type Family = Sequential | Counts | Survival


def _between(cumulative: Floats) -> Predictive:
    return Predictive.of_classes(torch.from_numpy(np.diff(cumulative, axis=1, prepend=0, append=1)))
