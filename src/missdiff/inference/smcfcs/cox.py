"""The proportional hazards family. It weighs the values of covariates, and draws no time and no event."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from missdiff.glm import RiskSets, fit_cox
from missdiff.inference.smcfcs.families import Family, rate_of
from missdiff.inference.smcfcs.posterior import PRIOR_PRECISION, CoefficientPosterior, Coefficients
from missdiff.schema.variable import Floats


@dataclass(frozen=True)
class Cox(Family):
    """The response is a spell, as for `RiskSets`. The nuisance is Breslow's baseline hazard at each of the times.

    Attributes:
        variables: Those that make up a spell.
        spells: From (..., variables) to (..., 3).
    """

    variables: tuple[int, ...]
    spells: Callable[[Floats], Floats]
    times: Floats

    @classmethod
    def of(cls, variables: tuple[int, ...], spells: Callable[[Floats], Floats], rows: Floats) -> "Cox":
        """With the times of the events in these complete rows."""
        _, stop, event = spells(rows).T
        return cls(variables, spells, np.unique(stop[event > 0]))

    def fit(self, design: Floats, response: Floats, weight: Floats, start: Coefficients) -> CoefficientPosterior:
        sets = RiskSets(self.times, response)
        slopes, precision = fit_cox(design, sets, weight, start.slopes, prior_precision=PRIOR_PRECISION, tolerance=0.2)
        hazard = sets.events(weight) / sets.at_risk(weight * rate_of(slopes @ design.swapaxes(1, 2)))
        return CoefficientPosterior(Coefficients(slopes, start.sd, hazard), precision)

    def draw(
        self, posterior: CoefficientPosterior, design: Floats, response: Floats, rng: np.random.Generator
    ) -> Coefficients:
        """Given the slopes, the hazard at a time with d events is Gamma(d) over the risk that is then at stake."""
        drawn, sets = posterior.draw(rng), RiskSets(self.times, response)
        drawn.slopes[..., 0] = 0  # the baseline is the intercept
        risk = rate_of(drawn.predict(design))
        return drawn._replace(nuisance=rng.gamma(sets.events(np.ones_like(risk))) / sets.at_risk(risk))

    def log_likelihood(self, response: Floats, predictor: Floats, fitted: Coefficients) -> Floats:
        sets = RiskSets(self.times, response)
        baseline = np.log(np.take_along_axis(fitted.nuisance, sets.last - 1, 2) + 1e-300)
        terms: Floats = sets.event * (baseline + predictor) - sets.exposure(fitted.nuisance) * rate_of(predictor)
        return terms[..., 0, :]

    def derivatives(self, response: Floats, predictor: Floats, fitted: Coefficients) -> tuple[Floats, Floats]:
        sets = RiskSets(self.times, response)
        expected = sets.exposure(fitted.nuisance) * rate_of(predictor)
        return sets.event - expected, expected

    def evidence(self, response: Floats) -> float:
        return float(response[:, 2].sum())
