"""Gives each column of the synthetic rows the shares that it has in the real table.

A network that stops early, as it must on a small table, draws some classes and ranges too often. Each of a variable's
*bins*, its classes and some intervals of a number's scores, therefore gets a weight by which the network's
probabilities are multiplied. This is raking. It never moves a value, so a sharp relation stays sharp.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from missdiff.nn.distribution import Predictive
from missdiff.schema.variable import Floats, Indices
from missdiff.transforms.categorical import CategoricalTransform
from missdiff.transforms.contrasts import encode_column
from missdiff.transforms.decoder import Decoder, Rows
from missdiff.transforms.table import Transform

MOST_INTERVALS = 24
NEWTON_STEPS = 4
MOST_MISFIT, KOLMOGOROV_99 = 0.05, 1.63
PRIOR_PRECISION = 1.0  # of a log weight, which keeps it finite where the other columns leave a variable no choice


class Calibrator(Decoder):
    """Draws empty rows, and weighs each variable's bins before it draws from them, so later ones see the result.

    Attributes:
        transforms: Afterwards, those with the weights.
    """

    transforms: list[Transform]

    def __init__(self, decoder: Decoder, completed: Floats) -> None:
        """`completed` holds the real rows, with imputed values."""
        super().__init__(list(decoder.transforms), decoder.constraints)
        self.completed, self.pending = completed, set(range(len(self.transforms)))

    def fill(
        self, filled: Tensor, variable: int, rows: Rows, predicted: Predictive, generator: torch.Generator | None
    ) -> Tensor:
        transform = self.transforms[variable]
        has_grouped_levels = len(transform.shares) < len(transform.variable.support)
        if variable in self.pending and not has_grouped_levels:
            self.pending.remove(variable)
            transform, real_bins = _binned(transform, self.completed[:, variable])
            so_far = filled[0, : 1 if self.constraints.is_free(variable) else None].cpu().numpy()
            allowed = transform.within(self.constraints.limits(variable, so_far), 1, filled.device)
            probability = allowed.bin_probability(predicted)[0].cpu().numpy()
            counts = np.bincount(real_bins, minlength=len(probability))
            if weights := _rake(probability, counts, is_smooth=transform.continuous):
                self.transforms[variable] = replace(transform, log_weights=weights)
        return super().fill(filled, variable, rows, predicted, generator)


def misdrawn(transforms: Sequence[Transform], real: Floats, drawn: Floats) -> list[int]:
    """The variables whose draws are far off the real values, by the Kolmogorov-Smirnov distance beyond chance."""
    found = []
    for j, (transform, *columns) in enumerate(zip(transforms, real.T, drawn.T, strict=False)):
        first, second = (np.sort(column[~np.isnan(column)].clip(*transform.span(protect=True))) for column in columns)
        if len(first) and len(second):
            below = [np.searchsorted(part, np.r_[first, second], "right") / len(part) for part in (first, second)]
            chance = KOLMOGOROV_99 * (1 / len(first) + 1 / len(second)) ** 0.5
            found += [j] * bool(np.abs(below[0] - below[1]).max() > MOST_MISFIT + chance)
    return found


def _binned(transform: Transform, column: Floats) -> tuple[Transform, Indices]:
    """The transform with its bins, and each value's bin. Intervals end at knots, which show no one's value."""
    (code,), score, _ = encode_column(transform, np.clip(column[~np.isnan(column)], *transform.span(protect=True)))
    if isinstance(transform, CategoricalTransform):
        return transform, code
    spread, (low, high) = score[0, code == 0], transform.safe
    inner, edges = transform.knot_scores[(transform.knots > low) & (transform.knots < high)], np.empty(0)
    if len(spread) and len(inner):
        intervals = min(round(len(spread) ** 0.4), MOST_INTERVALS)
        quantiles = np.quantile(spread, (1 - np.cos(np.pi * np.arange(1, intervals) / intervals)) / 2)
        edges = np.unique(inner[np.abs(inner[:, None] - quantiles).argmin(0)])
    bins = np.where(code, len(edges) + code, np.searchsorted(edges, score[0]))
    return replace(transform, bin_edges=tuple(edges.tolist())), bins


def _rake(probability: Floats, counts: Indices, is_smooth: bool) -> tuple[float, ...]:
    """Log weights that take the mean of `probability`, (bins, rows), towards the shares of `counts`. Empty if it fits.

    The misfit is shrunk by James and Stein's rule, since to follow sampling error would only fit the table's own rows.
    That error counts only for a smooth variable: nothing knows a label's share better than its count.
    """
    drawn = probability.mean(1)
    possible = drawn > 1e-12
    rows = counts[possible].sum()
    if not rows or possible.sum() < 2:
        return ()
    misfit, share = counts * possible / rows - drawn, (counts * possible / rows + drawn) / 2 + 1e-12
    noise = is_smooth * share * (1 - share) / rows + probability.var(1) / probability.shape[1]
    signal = 1 - (noise / share)[possible].sum() / max((misfit**2 / share).sum(), 1e-300)
    if signal <= 0:
        return ()
    wanted, weights, ridge = drawn + signal * misfit, np.zeros(len(drawn)), PRIOR_PRECISION / rows
    for _ in range(NEWTON_STEPS):
        weighted = probability * np.exp(weights)[:, None]
        weighted /= weighted.sum(0)
        mean = weighted.mean(1)
        curvature = np.diag(mean + ridge) - weighted @ weighted.T / weighted.shape[1]
        weights += np.linalg.solve(curvature, wanted - mean - ridge * weights).clip(-1, 1)
    return tuple(weights.round(4).tolist())
