"""Heaping: some of a column's values were rounded more coarsely than others, to hundreds, say, or to whole ounces.

A value is taken to be drawn from a smooth distribution and then rounded to one of a few grids, with probabilities that
depend on its order of magnitude. They are fitted as a mixture, in which a grid of step s makes each of its points s
times as probable as the density there.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from missdiff.schema.grid import MOST_DECIMALS, snap
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.transforms.lookup import Lookup

# Each as (step, offset), times any power of ten. Offsets give prices such as 1.99, 1.95, 1.90, 1.49 and 1.40.
DECIMAL_GRIDS = np.array(
    [(1, 0), (2, 0), (2.5, 0), (5, 0), (1, -0.01), (1, -0.05), (1, -0.1), (0.5, -0.01), (0.5, -0.1)]
)
# Fractions, units of time, and inches and pounds that were converted to centimetres and kilograms.
OTHER_STEPS = (1 / 3, 1 / 8, 1 / 12, 1 / 16, 1 / 60, 7, 12, 15, 30, 60, 300, 900, 1800, 3600, 86400, 2.54, 0.45359237)
MOST_GRIDS, MOST_VALUES, EM_ITERATIONS = 6, 2000, 30
MOST_HOLDERS = 10  # of one value who count as evidence for a grid, since a value is shared for other reasons too
LEAST_GAIN = 4.0  # in log-likelihood, for a grid that is the best of some fifty
TRIED_SHARES = np.array([0.05, 0.2, 0.5, 0.95])[:, None, None]
# A grid that fewer people use, and a smaller share of them, is an exception and no habit.
FEWEST_HOLDERS, LEAST_SHARE = 5, 0.05
RELATIVE_RESOLUTION = 1e-13  # of a number with full precision
HALF_UP = 1 + 1e-14


@dataclass(frozen=True)
class Rounding:
    """The grids that draws are rounded to. Without any, nothing is rounded beyond the variable's own step.

    Attributes:
        steps, offsets: A grid's points are offset + k × step.
        lowest: The power of ten at which the first order of magnitude starts.
        shares: For each order from there up, the probability of no rounding and then of each grid. Numbers beyond the
            ends go by the nearest order.

    >>> rounding = Rounding.fit(np.r_[1013:2000:37, 1000:2000:50] * 1.0, np.ones(47), 1, exact=np.empty(0))
    >>> rounding.steps, np.round(rounding.shares, 1).tolist()
    ((50.0,), [[0.6, 0.4]])
    """

    steps: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    lowest: int = 0
    shares: tuple[tuple[float, ...], ...] = ((1.0,),)

    @classmethod
    def fit(cls, values: Floats, holders: Indices, step: float, exact: Floats) -> "Rounding":
        """From distinct ascending multiples of `step`, and the number of people who hold each.

        The `exact` values have shares of their own. They are not among `values`, and no draw is rounded to them.
        """
        kept = np.flatnonzero(values)[:: 1 + len(values) // MOST_VALUES]
        if len(kept) < FEWEST_HOLDERS:
            return cls()
        values, holders = values[kept], holders[kept]
        spread = np.ptp(np.quantile(np.r_[values, exact], [0.1, 0.9]))
        grids = _candidates(_resolution(values, step), spread / 4)
        nearest, ratios = _on_grids(values, grids, step)
        evidence = _Evidence(ratios, np.where(np.isin(nearest, exact), 0.0, 1.0), holders)
        if not (chosen := evidence._replace(holders=holders.clip(max=MOST_HOLDERS)).select()):
            return cls()
        evidence, grids = evidence.of_grids(chosen), grids[np.subtract(chosen, 1)]
        coarseness, pooled = np.r_[0, grids[:, 0]], evidence.shares()
        orders, shares = _orders(values), []
        for order in range(orders.min(), orders.max() + 1):
            prior = pooled * (coarseness < 10.0 ** (order + 1)) + 1e-9 * (coarseness == 0)
            near = evidence.of_values(orders == order)
            own = near.shares(prior / prior.sum())
            own[(own * near.holders.sum() < FEWEST_HOLDERS) & (own < LEAST_SHARE)] = 0
            shares.append(tuple((own / own.sum()).round(3).tolist()))
        return cls(tuple(grids[:, 0].tolist()), tuple(grids[:, 1].tolist()), int(orders.min()), tuple(shares))

    def widths(self, values: Floats, step: float) -> Floats:
        """The mean width of the interval that is rounded to each of these multiples of `step`."""
        if not self.steps:
            return np.full(len(values), step)
        ratios = _on_grids(values, np.column_stack([self.steps, self.offsets]), step)[1]
        shares = np.take(self.shares, _orders(values) - self.lowest, 0, mode="clip")
        return np.asarray((shares.T * ratios).sum(0) * _resolution(values, step))


def _orders(values: Floats) -> Indices:
    return np.asarray(np.floor(np.log10(np.abs(values).clip(1e-12))), np.intp)


def _resolution(values: Floats, step: float) -> float:
    return step or RELATIVE_RESOLUTION * float(np.abs(values).max())


def _on_grids(values: Floats, grids: Floats, step: float) -> tuple[Floats, Floats]:
    """Each grid's point nearest to each value, and the value's likelihood ratio. Row 0 stands for no rounding."""
    (steps, offsets), resolution = grids.T[..., None], _resolution(values, step)
    nearest = snap((np.rint((values - offsets) / steps) * steps + offsets) * HALF_UP, step)
    ratios = (np.abs(nearest - values) < resolution / 2) * steps / resolution
    return np.vstack([values, nearest]), np.vstack([np.ones(len(values)), ratios])


def _candidates(resolution: float, coarsest: float) -> Floats:
    """(grids, 2): the step and offset of each grid that is coarser than the values' own, and fine for their spread."""
    decimal = DECIMAL_GRIDS * 10.0 ** np.arange(-MOST_DECIMALS, 12)[:, None, None]
    grids = np.vstack([*decimal.round(MOST_DECIMALS + 2), np.outer(OTHER_STEPS, [1, 0])])
    steps, offsets = grids.T
    shows_offset = (offsets == 0) | (offsets < -0.9 * resolution)
    return np.asarray(grids[(steps > 1.9 * resolution) & (steps <= coarsest) & shows_offset])


class _Evidence(NamedTuple):
    """Given that it is not an exact one, a value has the likelihood Σ share × ratio / Σ share × is_open."""

    ratios: Floats  # (grids, values): the likelihood under each grid, relative to no rounding
    is_open: Floats  # 0 where the grid's nearest point is an exact value
    holders: Indices

    def of_grids(self, chosen: list[int]) -> "_Evidence":
        return _Evidence(self.ratios[[0, *chosen]], self.is_open[[0, *chosen]], self.holders)

    def of_values(self, chosen: Flags) -> "_Evidence":
        return _Evidence(self.ratios[:, chosen], self.is_open[:, chosen], self.holders[chosen])

    def shares(self, prior: Floats | float = 0.0) -> Floats:
        """By EM, in which the values that were rounded to exact ones are missing. The prior counts as one person."""
        shares = np.full(len(self.ratios), 1 / len(self.ratios))
        for _ in range(EM_ITERATIONS):
            seen = self.ratios @ (self.holders / (shares @ self.ratios))
            unseen = (1 - self.is_open) @ (self.holders / (shares @ self.is_open))
            shares = shares * (seen + unseen) + prior
            shares /= shares.sum()
        return shares

    def select(self) -> list[int]:
        """Forward selection among the grids."""
        hits = (self.ratios > 0) @ self.holders
        by_chance = self.is_open @ self.holders / self.ratios.max(1, initial=1)
        candidates = np.flatnonzero(hits > by_chance + 2 * by_chance**0.5 + 2)
        chosen: list[int] = []
        while len(candidates) and len(chosen) < MOST_GRIDS:
            shares = self.of_grids(chosen).shares()
            above, below = (
                np.log1p(TRIED_SHARES * (part[candidates] / (shares @ part[[0, *chosen]]) - 1)) for part in self[:2]
            )
            gains = ((above - below) @ self.holders).max(0)
            if gains.max() < LEAST_GAIN:
                break
            chosen.append(candidates[gains.argmax()])
            candidates = np.delete(candidates, gains.argmax())
        return chosen


class Rounder:
    """Applies a `Rounding` to draws on any device."""

    def __init__(self, rounding: Rounding) -> None:
        # k × 7 / 100 is the float that 0.07 k is written as, and k × 0.07 need not be.
        fractions = [Fraction(step).limit_denominator(10 ** (MOST_DECIMALS + 2)) for step in rounding.steps]
        grids = [(*step.as_integer_ratio(), offset) for step, offset in zip(fractions, rounding.offsets, strict=True)]
        self.grids = Lookup(np.array(grids, float).T[..., None, None, None])
        self.shares = Lookup(np.array(rounding.shares))
        self.magnitudes = Lookup(10.0 ** (rounding.lowest + np.arange(1, len(rounding.shares))))

    def points(self, value: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """(grids, members, count, rows): each grid's nearest point, or its next if that is out of bounds."""
        numerator, denominator, offset = self.grids.on(value.device)
        multiple: Tensor = ((value - offset) * denominator / numerator).round()
        point = multiple * numerator / denominator + offset
        multiple += (point < low).double() - (point > high).double()
        return torch.addcdiv(offset, multiple * numerator, denominator)

    def odds(self, value: Tensor) -> Tensor:
        """(1 + grids, members, count, rows): of no rounding, and of each grid."""
        return self.shares.on(value.device)[self.magnitudes.search(value.abs(), right=True)].movedim(-1, 0)
