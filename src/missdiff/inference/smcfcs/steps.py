"""Where a regression's residuals jump along one of its predictors."""

from collections.abc import Sequence

import numpy as np

from missdiff.inference.smcfcs.posterior import PRIOR_PRECISION
from missdiff.schema.variable import Flags, Floats

LEAST_SIDE = 0.05  # of the observed values, on each side of a cut


class StepScan:
    """Tries every cut between two observed values of the ordered `variables`. The rows are sorted once."""

    def __init__(self, variables: Sequence[int], values: Floats, observed: Flags) -> None:
        self.variables = variables
        columns = np.where(observed, values, np.nan).T[variables]
        self.order = columns.argsort(1)
        self.sorted = np.take_along_axis(columns, self.order, 1)
        self.seen = ~np.isnan(self.sorted)
        self.rank = self.seen.cumsum(1) / np.maximum(self.seen.sum(1, keepdims=True), 1)
        self.is_cut = (np.diff(self.sorted, append=np.nan) > 0) & (np.abs(self.rank - 0.5) < 0.5 - LEAST_SIDE)

    def best(self, residual: Floats, curvature: Floats) -> list[tuple[int, float]]:
        """The variable and cut with the highest score statistic beside a line in the variable's ranks, if any."""
        if not self.is_cut.any():
            return []
        residual, weight = residual[self.order] * self.seen, curvature[self.order] * self.seen
        total = weight.sum(1, keepdims=True) + PRIOR_PRECISION
        line = self.rank - (weight * self.rank).sum(1, keepdims=True) / total
        squares = (weight * line**2).sum(1, keepdims=True) + PRIOR_PRECISION
        below, along = weight.cumsum(1), (weight * line).cumsum(1)
        score = residual.cumsum(1) - below * residual.sum(1, keepdims=True) / total
        score -= along * (residual * line).sum(1, keepdims=True) / squares
        statistic = score**2 / (below - below**2 / total - along**2 / squares + PRIOR_PRECISION)
        variable, row = np.unravel_index(np.where(self.is_cut, statistic, -1).argmax(), statistic.shape)
        return [(self.variables[int(variable)], float(self.sorted[variable, row : row + 2].mean()))]
