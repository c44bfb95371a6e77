"""A regression's coefficients for several members at once, and their posterior."""

from typing import NamedTuple

import numpy as np

from missdiff.schema.variable import Floats

# A normal prior on every coefficient, with a standard deviation of 3 in log-odds or in residual standard deviations.
PRIOR_PRECISION = 1 / 9


class Coefficients(NamedTuple):
    slopes: Floats  # (members, outputs, terms)
    sd: Floats  # (members, 1, 1): a normal family's residual standard deviation, and 1 in the others
    nuisance: Floats = np.empty(0)  # what else a family needs: a dispersion, a baseline hazard or donors

    def predict(self, design: Floats) -> Floats:
        """From (members, rows, terms) to (members, outputs, rows)."""
        return self.slopes @ design.swapaxes(1, 2)


class CoefficientPosterior(NamedTuple):
    mode: Coefficients
    precision: Floats  # of the slopes, times the residual variance: (members, outputs, terms, terms)
    df: float = np.inf  # the residual variance's degrees of freedom, and infinite where there is none to estimate

    def draw(self, rng: np.random.Generator) -> Coefficients:
        slopes, sd, nuisance = self.mode
        if np.isfinite(self.df):
            sd = sd * np.sqrt(self.df / rng.chisquare(self.df, sd.shape))
        root = np.linalg.cholesky(self.precision).swapaxes(2, 3)
        noise = np.linalg.solve(root, rng.standard_normal(slopes.shape)[..., None])[..., 0]
        return Coefficients(slopes + sd * noise, sd, nuisance)
