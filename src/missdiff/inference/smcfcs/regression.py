"""One variable's regression, fitted for several members at once."""

from dataclasses import dataclass

import numpy as np

from missdiff.inference.smcfcs.cox import Cox
from missdiff.inference.smcfcs.families import Family
from missdiff.inference.smcfcs.posterior import CoefficientPosterior, Coefficients
from missdiff.schema.variable import Floats, Indices


@dataclass(frozen=True, eq=False)
class Regression[F: Family]:
    variable: int
    family: F
    terms: Indices  # (2, terms): the two columns of the basis whose product each term is

    @property
    def explained(self) -> tuple[int, ...]:
        """The variable, and in a Cox model those that make up a spell with it."""
        return self.family.variables if isinstance(self.family, Cox) else (self.variable,)

    def response(self, filled: Floats) -> Floats:
        """From rows of the shape (members, rows, variables)."""
        return self.family.spells(filled) if isinstance(self.family, Cox) else filled[..., self.variable]

    def has_evidence(self, column: Floats) -> bool:
        """Whether there are two observed values for each term."""
        return bool(self.family.evidence(column[~np.isnan(column)]) > 2 * self.terms.shape[1])

    def fit(
        self, design: Floats, response: Floats, weight: Floats | None = None, start: Coefficients | None = None
    ) -> CoefficientPosterior:
        """`design` has the shape (members, rows, terms), and `weight` (members, rows)."""
        members, rows, terms = design.shape
        weight = np.ones((members, 1, rows)) if weight is None else weight[:, None]
        start = start or Coefficients(np.zeros((members, self.family.outputs, terms)), np.ones((members, 1, 1)))
        return self.family.fit(design, response, weight, start)

    def draw(
        self, design: Floats, response: Floats, start: Coefficients | None, rng: np.random.Generator
    ) -> Coefficients:
        """Coefficients from their posterior."""
        return self.family.draw(self.fit(design, response, start=start), design, response, rng)


type AnyRegression = Regression[Family]
