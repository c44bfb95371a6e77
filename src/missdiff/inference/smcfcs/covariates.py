"""The families from which a covariate's values are proposed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox
from scipy.stats import boxcox_llf

from missdiff.inference.smcfcs.basis import is_nominal
from missdiff.inference.smcfcs.families import Drawable, Logistic, Matching, Normal, can_draw, normal_on
from missdiff.inference.smcfcs.posterior import CoefficientPosterior, Coefficients
from missdiff.nn.distribution import Predictive
from missdiff.schema.variable import Floats, Indices
from missdiff.transforms.marginal import NATURAL_BOUNDS
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.plausibility import plausible_ranges
from missdiff.transforms.table import Transform

MOST_LEVELS = 8
MOST_POINT_MASSES, FEWEST_OTHER_VALUES = 2, 20  # of a two-part model
POWERS, PENALTY_OF_A_POWER = (0.0, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0), 2.0  # in nats


def covariate_family(transform: Transform, column: Floats, *, needed: bool = False) -> Drawable | None:
    """The family that keeps a variable's shape. Unless one is `needed`, None leaves an awkward one to the networks."""
    if isinstance(transform, NumericTransform):
        if can_draw(transform):
            return Normal(transform, transform.knots, transform.knot_scores)
        matching = Matching(transform, transform.knots, transform.knot_scores) if needed else None
        return TwoPart.of(transform, column) or matching
    support = np.array(transform.variable.support)
    if len(support) < 2 or not can_draw(transform) or (len(support) > MOST_LEVELS and not needed):
        return None
    if len(support) <= MOST_LEVELS or is_nominal(transform):
        return Logistic(transform)
    return Matching(transform, support, np.linspace(-2, 2, len(support)))


@dataclass(frozen=True)
class PointMasses(Logistic):
    """Which of a number's point masses a value is. The last level stands for all the other values."""

    transform: NumericTransform

    @property
    def outputs(self) -> int:
        return len(self.transform.point_masses)

    def level(self, column: Floats) -> Indices:
        return np.select([column == mass for mass in self.transform.point_masses], range(self.outputs), self.outputs)


@dataclass(frozen=True)
class TwoPart(Normal):
    """Logistic regressions for a number's point masses and, as the last output, a normal one for its other values.

    Unlike matching it reaches beyond the observed values, where the missing ones often lie. It is no outcome's family.
    """

    masses: PointMasses

    @classmethod
    def of(cls, transform: NumericTransform, column: Floats) -> "TwoPart | None":
        others = column[~np.isnan(column) & ~np.isin(column, transform.point_masses)]
        if len(transform.point_masses) > MOST_POINT_MASSES or len(np.unique(others)) < FEWEST_OTHER_VALUES:
            return None
        transform = _reaching_further(transform, others.max())
        if not (normal := normal_on(_box_cox(others), transform, others)):
            return None
        # The other values must not be rounded onto a point mass at either end.
        masses, margin = transform.point_masses, 0.501 * transform.variable.step
        low = masses[masses < others.min()].max(initial=-np.inf) + margin
        high = masses[masses > others.max()].min(initial=np.inf) - margin
        knots = np.unique(normal.knots.clip(low, high))
        scores = normal.target(knots)[:, 0]
        return cls(replace(transform, knots=knots, knot_scores=scores), knots, scores, PointMasses(transform))

    @property
    def outputs(self) -> int:
        return self.masses.outputs + 1

    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior:
        is_other = self.masses.level(response)[:, None] == self.masses.outputs
        masses = self.masses.fit(design, response, weight, start._replace(slopes=start.slopes[:, :-1]))
        others = super().fit(design, response, weight * is_other, start._replace(slopes=start.slopes[:, -1:]))
        precision = np.concatenate([masses.precision, others.precision], 1)
        return others._replace(mode=_joined(masses.mode, others.mode), precision=precision)

    def draw(
        self, posterior: CoefficientPosterior, design: Floats, response: Floats, rng: np.random.Generator
    ) -> Coefficients:
        (slopes, sd, _), precision, df = posterior
        masses = CoefficientPosterior(Coefficients(slopes[:, :-1], np.ones_like(sd)), precision[:, :-1])
        others = CoefficientPosterior(Coefficients(slopes[:, -1:], sd), precision[:, -1:], df)
        return _joined(self.masses.draw(masses, design, response, rng), others.draw(rng))

    def predictive(self, predictor: Floats, fitted: Coefficients, rng: np.random.Generator) -> Predictive:
        # A transform's class 0 is its continuous part.
        classes = self.masses.predictive(predictor[:, :-1], fitted, rng).log_probability.roll(1, 1)
        return super().predictive(predictor[:, -1:], fitted, rng)._replace(log_probability=classes)


def _box_cox(column: Floats) -> Callable[[Floats], Floats]:
    """The log unless another power is clearly likelier, since gaps among the high values make a tail look light."""
    if column.min() <= 0:
        return np.positive
    power = max(POWERS, key=lambda power: boxcox_llf(power, column) - PENALTY_OF_A_POWER * bool(power))
    return lambda values: boxcox(values, power)


def _reaching_further(transform: NumericTransform, highest: float) -> NumericTransform:
    """Up to the highest plausible value, if the upper tail is open.

    An outcome that only a value out of reach explains would otherwise be explained by steeper slopes.
    """
    low, high = transform.reach
    if high <= highest:
        return transform
    high = min(plausible_ranges([transform])[1, 0], NATURAL_BOUNDS[high <= NATURAL_BOUNDS][0])
    return replace(transform, reach=(low, high), knots=np.append(transform.knots[:-1], max(high, transform.knots[-1])))


def _joined(masses: Coefficients, others: Coefficients) -> Coefficients:
    return others._replace(slopes=np.concatenate([masses.slopes, others.slopes], 1))
