"""How a regression's linear predictor gives a variable its distribution, and how its coefficients are fitted.

A design has the shape (members, rows, terms), a predictor (members, outputs, rows), a response (members, rows), and
weights (members, 1, rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, gammaln, log_expit, ndtr
from scipy.stats import skew

from missdiff.glm import fit_counts, fit_logistic, newton_step
from missdiff.inference.smcfcs.basis import is_nominal
from missdiff.inference.smcfcs.posterior import PRIOR_PRECISION, CoefficientPosterior, Coefficients
from missdiff.nn.distribution import Predictive
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.transforms.categorical import nearest
from missdiff.transforms.lookup import midpoints
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

KNOTS = 200
STEPS_TO_RECENTRE = 4
DONORS, SHARE_OF_DONORS = 24, 0.03
LEAST_DISPERSION = 1e-4
LARGEST_PREDICTOR = 25.0  # of a log rate


class Family(ABC):
    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior: ...

    def draw(
        self, posterior: CoefficientPosterior, design: Floats, response: Floats, rng: np.random.Generator
    ) -> Coefficients:
        """Coefficients from the posterior that this design and response gave."""
        return posterior.draw(rng)

    @abstractmethod
    def log_likelihood(self, response: Floats, predictor: Floats, fitted: Coefficients) -> Floats:
        """Of each row. The predictor may have further axes in front."""

    @abstractmethod
    def derivatives(self, response: Floats, predictor: Floats, fitted: Coefficients) -> tuple[Floats, Floats]:
        """The log-likelihood's first derivative in the predictor, and minus its second, at a variance of 1."""

    def log_slope(self, response: Floats) -> Floats | float:
        """What makes likelihoods on different scales comparable."""
        return 0.0

    def evidence(self, response: Floats) -> float:
        """How many observations one member's responses are worth."""
        return len(response)


@dataclass(frozen=True)
class Drawable(Family):
    """The family of a single variable, which can be imputed from it."""

    transform: Transform

    @abstractmethod
    def predictive(self, predictor: Floats, fitted: Coefficients, rng: np.random.Generator) -> Predictive: ...


@dataclass(frozen=True)
class Normal(Drawable):
    """A number is normal on the scale that the knots map it to. One with few values is then rounded to the nearest."""

    knots: Floats
    knot_scores: Floats

    def target(self, column: Floats) -> Floats:
        return np.interp(column, self.knots, self.knot_scores)[:, None]

    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior:
        """For least squares, one Newton step is exact."""
        rows, terms = np.count_nonzero(weight) / len(weight), design.shape[2]
        residual = self.target(response) - start.predict(design)
        step, precision = newton_step(design, residual * weight, weight, start.slopes, PRIOR_PRECISION)
        residual -= step @ design.swapaxes(1, 2)
        squares = (residual**2 * weight).sum(2, keepdims=True) * rows / (weight.sum(2, keepdims=True) + 1e-12)
        df = max(rows - terms, 1)
        return CoefficientPosterior(Coefficients(start.slopes + step, np.sqrt(squares / df) + 1e-6), precision, df)

    def log_likelihood(self, response: Floats, predictor: Floats, fitted: Coefficients) -> Floats:
        terms: Floats = -(((self.target(response) - predictor) / fitted.sd) ** 2) / 2 - np.log(fitted.sd)
        return terms[..., 0, :]

    def derivatives(self, response: Floats, predictor: Floats, fitted: Coefficients) -> tuple[Floats, Floats]:
        return self.target(response) - predictor, np.ones_like(predictor)

    def log_slope(self, response: Floats) -> Floats:
        slopes = np.diff(self.knot_scores) / np.diff(self.knots)
        return np.log(slopes[np.searchsorted(self.knots[1:-1], response)])

    def predictive(self, predictor: Floats, fitted: Coefficients, rng: np.random.Generator) -> Predictive:
        if self.transform.continuous:
            mean = torch.from_numpy(predictor)
            zero = torch.zeros_like(mean)
            return Predictive(zero, zero, mean, torch.from_numpy(np.log(fitted.sd)).expand_as(mean))
        below = ndtr((midpoints(self.knot_scores)[:, None] - predictor) / fitted.sd)
        return Predictive.of_classes(torch.from_numpy(np.diff(below, axis=1, prepend=0, append=1)))


@dataclass(frozen=True)
class Matching(Normal):
    """Predictive mean matching, which keeps point masses: a value comes from a row with about the same prediction.

    The nuisance holds the donors' predictions, ascending, and their values: (2, members, donors). With the posterior
    goes a bootstrap sample of the donors.
    """

    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior:
        posterior = super().fit(design, response, weight, start)
        return posterior._replace(mode=self._with_donors(posterior.mode, posterior.mode.predict(design), response))

    def draw(
        self, posterior: CoefficientPosterior, design: Floats, response: Floats, rng: np.random.Generator
    ) -> Coefficients:
        drawn, rows = posterior.draw(rng), rng.integers(response.shape[1], size=response.shape)
        predictor = np.take_along_axis(drawn.predict(design), rows[:, None], 2)
        return self._with_donors(drawn, predictor, np.take_along_axis(response, rows, 1))

    def _with_donors(self, fitted: Coefficients, predictor: Floats, response: Floats) -> Coefficients:
        donors = np.stack([predictor[:, 0], response])
        return fitted._replace(nuisance=np.take_along_axis(donors, predictor[None, :, 0].argsort(2), 2))

    def predictive(self, predictor: Floats, fitted: Coefficients, rng: np.random.Generator) -> Predictive:
        def matches(wanted: Floats, predictions: Floats, values: Floats) -> Floats:
            reach = max(5, int(SHARE_OF_DONORS * len(values)))
            # Every row with the same prediction is a donor too.
            first = np.maximum(np.searchsorted(predictions, wanted - 1e-9) - reach, 0)
            end = np.minimum(np.searchsorted(predictions, wanted + 1e-9) + reach, len(values))
            return values[rng.integers(first, end, (DONORS, len(wanted)))]

        return _empirical(self.transform, np.stack(list(map(matches, predictor[:, 0], *fitted.nuisance, strict=True))))


@dataclass(frozen=True)
class Logistic(Drawable):
    """Output k gives the log-odds of level k against all the later levels."""

    @property
    def outputs(self) -> int:
        return len(self.transform.variable.support) - 1

    def level(self, column: Floats) -> Indices:
        return nearest(np.array(self.transform.variable.support), column)

    def target(self, column: Floats) -> Floats:
        """1 for the row's level, -1 for the earlier ones, and 0 for the later ones, of which the row says nothing."""
        level, output = self.level(column)[:, None], np.arange(self.outputs)[:, None]
        signs: Floats = 1.0 * (level == output) - (level > output)
        return signs

    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior:
        target = self.target(response)
        slopes, precision = fit_logistic(
            design, target > 0, weight * np.abs(target), start.slopes, prior_precision=PRIOR_PRECISION, tolerance=0.5
        )
        return CoefficientPosterior(start._replace(slopes=slopes), precision)

    def draw(
        self, posterior: CoefficientPosterior, design: Floats, response: Floats, rng: np.random.Generator
    ) -> Coefficients:
        """This is Laplace's approximation. Its noise in the slopes would make a rare level far more common, so the
        intercept is moved until the level's share varies as it does to first order.
        """
        drawn, at_risk = posterior.draw(rng), self.target(response) != 0
        best, predictor = posterior.mode.predict(design), drawn.predict(design)
        log_odds, slopes = _log_odds_of_the_share(best, at_risk)
        wanted = log_odds + (slopes * (predictor - best)).sum(2, keepdims=True)
        for _ in range(STEPS_TO_RECENTRE):
            log_odds, slopes = _log_odds_of_the_share(predictor, at_risk)
            step = np.clip((wanted - log_odds) / (slopes.sum(2, keepdims=True) + 1e-12), -2, 2)
            predictor += step
            drawn.slopes[..., :1] += step
        return drawn

    def log_likelihood(self, response: Floats, predictor: Floats, fitted: Coefficients) -> Floats:
        sign = self.target(response)
        total: Floats = (log_expit(sign * predictor) * np.abs(sign)).sum(-2)
        return total

    def derivatives(self, response: Floats, predictor: Floats, fitted: Coefficients) -> tuple[Floats, Floats]:
        target, p = self.target(response), expit(predictor)
        return np.abs(target) * ((target > 0) - p), np.abs(target) * p * (1 - p)

    def evidence(self, response: Floats) -> float:
        """The commonest level does not count."""
        return float(len(response) - np.unique(response, return_counts=True)[1].max())

    def predictive(self, predictor: Floats, fitted: Coefficients, rng: np.random.Generator) -> Predictive:
        later = expit(-predictor).cumprod(1)
        return Predictive.of_classes(torch.from_numpy(-np.diff(later, axis=1, prepend=1, append=0)))


@dataclass(frozen=True)
class Firth(Logistic):
    """A logistic regression whose slopes are drawn without the bias of maximum likelihood, H⁻¹Xᵀ h (p − ½).

    The imputations would pass that bias on to the same regression, on top of its own. h is a row's leverage.
    """

    def draw(
        self, posterior: CoefficientPosterior, design: Floats, response: Floats, rng: np.random.Generator
    ) -> Coefficients:
        p, covariance = expit(posterior.mode.predict(design)), np.linalg.inv(posterior.precision)
        weight = p * (1 - p) * (self.target(response) != 0)
        leverage = weight * (design[:, None] @ covariance * design[:, None]).sum(3)
        score = (leverage * (0.5 - p)) @ design
        score -= score[..., :1] * posterior.precision[..., 0] / posterior.precision[..., :1, 0]  # the share stays
        drawn = super().draw(posterior, design, response, rng)
        return drawn._replace(slopes=drawn.slopes + (covariance @ score[..., None])[..., 0])


@dataclass(frozen=True)
class Counts(Drawable):
    """Negative binomial, with a mean μ = exp(predictor) and a variance μ + αμ². The nuisance is α, by moments."""

    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior:
        counts, (slopes, unit, dispersion) = response[:, None], start
        if not dispersion.size:
            slopes, dispersion = slopes.copy(), 0 * unit
            slopes[..., 0] = np.log(counts.mean(2) + 1e-3)
        for _ in range(2):
            slopes, precision = fit_counts(
                design, counts, weight, slopes, prior_precision=PRIOR_PRECISION, tolerance=0.2, dispersion=dispersion
            )
            mean = rate_of(slopes @ design.swapaxes(1, 2))
            # The weights keep a few large means from deciding alone.
            parts = weight / (1 + dispersion * mean) ** 2 * np.stack([(counts - mean) ** 2 - mean, mean**2])
            excess, squares = parts.sum(3, keepdims=True)
            dispersion = np.maximum(excess / squares, LEAST_DISPERSION)
        return CoefficientPosterior(Coefficients(slopes, unit, dispersion), precision)

    def log_likelihood(self, response: Floats, predictor: Floats, fitted: Coefficients) -> Floats:
        counts, size = response[:, None], 1 / fitted.nuisance
        constant = gammaln(counts + size) - gammaln(size) - counts * np.log(size)
        terms: Floats = constant + counts * predictor - (counts + size) * np.logaddexp(0, predictor - np.log(size))
        return terms[..., 0, :]

    def derivatives(self, response: Floats, predictor: Floats, fitted: Coefficients) -> tuple[Floats, Floats]:
        mean = rate_of(predictor)
        return (response[:, None] - mean) / (1 + fitted.nuisance * mean), mean / (1 + fitted.nuisance * mean)

    def evidence(self, response: Floats) -> float:
        return float(min(len(response), response.sum()))

    def predictive(self, predictor: Floats, fitted: Coefficients, rng: np.random.Generator) -> Predictive:
        means = rng.gamma(1 / fitted.nuisance, fitted.nuisance * rate_of(predictor).repeat(DONORS, 1))
        return _empirical(self.transform, rng.poisson(means).astype(float))


def rate_of(predictor: Floats) -> Floats:
    return np.exp(np.minimum(predictor, LARGEST_PREDICTOR))


def _empirical(transform: Transform, values: Floats) -> Predictive:
    """The distribution that gives equal odds to the values, of shape (members, values, rows)."""
    code, score, _ = transform.encode(torch.from_numpy(values).flatten(1)[:, None])
    code = code.view(values.shape)
    counts = torch.zeros(len(code), len(transform.shares), code.shape[2], dtype=torch.float64)
    classes = Predictive.of_classes(counts.scatter_add_(1, code, torch.ones_like(code, dtype=torch.float64)) / DONORS)
    if not transform.continuous:
        return classes
    log_weight = torch.where(code == 0, 0.0, -50.0).double().log_softmax(1)
    return Predictive(classes.log_probability, log_weight, score.view(values.shape), torch.full_like(log_weight, -8))


def _log_odds_of_the_share(predictor: Floats, at_risk: Flags) -> tuple[Floats, Floats]:
    """Of each output's level among the rows that are `at_risk` of it, and its slope in each row's predictor."""
    p = expit(predictor)
    yes, no = ((part * at_risk).sum(2, keepdims=True) + 1e-9 for part in (p, 1 - p))
    return np.log(yes / no), at_risk * p * (1 - p) * (1 / yes + 1 / no)


def can_draw(transform: Transform) -> bool:
    """A regression would smooth a number's point masses away, and knows nothing of classes that hold several levels."""
    return len(transform.shares) == max(len(transform.variable.support), 1)


def outcome_families(transform: Transform, column: Floats, *stated: Callable[[Floats], Floats]) -> list[Drawable]:
    """The families in which an analyst would regress this variable: as it is, logged, squared, or as `stated`."""
    if is_nominal(transform):
        return [Logistic(transform)] if len(transform.variable.support) == 2 else []
    if not column.std():
        return []
    if not isinstance(transform, NumericTransform):
        support = np.array(transform.variable.support)
        return [Normal(transform, support, (support - column.mean()) / column.std())]
    # A score near its ceiling leans left. Taken as normal, it steepens the slopes where it is low.
    scales: list[Callable[[Floats], Floats]] = [np.positive, np.log, *stated, *[np.square] * bool(skew(column) < 0)]
    return [family for scale in scales if (family := normal_on(scale, transform, column))]


def normal_on(scale: Callable[[Floats], Floats], transform: NumericTransform, column: Floats) -> Normal | None:
    """The family in which `scale` of the variable is normal, if that is finite and monotone over the column."""
    low, high = transform.knots[[0, -1]]
    knots = (
        np.geomspace(max(low, column.min() / 10), high, KNOTS) if column.min() > 0 else np.linspace(low, high, KNOTS)
    )
    with np.errstate(all="ignore"):
        mapped, observed = scale(knots), scale(column)
        scores = (mapped - observed.mean()) / observed.std()
    knots, scores = knots[np.isfinite(scores)], scores[np.isfinite(scores)]
    if len(knots) < 2 or not (np.diff(scores := scores * np.sign(scores[-1] - scores[0])) > 0).all():
        return None
    none = np.empty(0)
    plain = replace(transform, knots=knots, knot_scores=scores, point_masses=none, point_mass_scores=none)
    return Normal(replace(plain, shares=np.ones(1)), knots, scores)
