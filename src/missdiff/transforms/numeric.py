"""The transform of a continuous variable: a few point masses, and a monotone map of other values to normal scores."""

import math
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from missdiff.nn.distribution import TINY, Predictive, pick
from missdiff.nn.layout import Cells
from missdiff.schema.grid import snap
from missdiff.schema.variable import Flags, Floats, Limits, Variable
from missdiff.transforms.lookup import Lookup, PiecewiseLinear, midpoints, per_row
from missdiff.transforms.rounding import HALF_UP, Rounder, Rounding

_QUANTILES = ndtri((np.arange(12) + 0.5) / 12)[:, None, None, None]
QUADRATURE = Lookup(_QUANTILES / _QUANTILES.std())  # equally weighted points with the variance of N(0, 1)


@dataclass(frozen=True)
class NumericTransform:
    """Class 0 is the continuous part, and class k is the k-th point mass, such as "no capital gain"."""

    variable: Variable
    knots: Floats  # ascending values, between which the map to scores is linear
    knot_scores: Floats
    point_masses: Floats
    point_mass_scores: Floats
    shares: Floats
    reach: tuple[float, float]  # of imputed values
    safe: tuple[float, float]  # of synthetic values, short of the most extreme rows
    rounding: Rounding = field(default_factory=Rounding)
    # From calibration. The bins are the intervals between these scores, and then the point masses.
    bin_edges: tuple[float, ...] = ()
    log_weights: tuple[float, ...] = ()

    continuous = True

    @property
    def class_scores(self) -> Floats:
        return np.append(0.0, self.point_mass_scores)[:, None]

    def span(self, protect: bool) -> tuple[float, float]:
        return self.safe if protect else self.reach

    def encode(self, values: Tensor) -> Cells:
        """From finite values of shape (members, 1, rows)."""
        low, high = self.scores_between(values, values)
        score, maps = low.lerp(high, 0.5), self._maps
        if not len(self.point_masses):
            return Cells(torch.zeros_like(values, dtype=torch.long), score, high - low)
        nearest = maps.class_edges.search(values)
        on_mass = maps.class_value[nearest] == values
        return Cells(nearest * on_mass, maps.class_score[nearest].where(on_mass, score), high - low)

    def decode(self, code: Tensor, score: Tensor) -> Tensor:
        value = self.to_grid(self._maps.to_value(score))
        return value.where(code == 0, self._maps.class_value[code]) if len(self.point_masses) else value

    def within(self, limits: Limits, members: int, device: torch.device) -> "Interval":
        assert limits.low is not None and limits.high is not None
        low, high = (per_row(np.clip(end, -1e305, 1e305), members, device) for end in (limits.low, limits.high))
        return Interval(self, low, high)

    def scores_between(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The interval of the scores that are rounded to the values from `low` to `high`."""
        if half := self.variable.step / 2:
            low, high = low - half, high + half
        return self._maps.to_score(low, right=False), self._maps.to_score(high)

    def to_grid(self, value: Tensor) -> Tensor:
        step = self.variable.step
        return (value / step).round_().mul_(step).round_(decimals=self._maps.decimals).add_(0.0) if step else value

    @cached_property
    def _maps(self) -> "_NumericMaps":
        return _NumericMaps(self)

    def trimmed(self) -> "NumericTransform":
        """Everything within the safe range, and no trace of the values beyond it."""
        half = self.variable.step / 2
        kept = (self.knots >= self.safe[0] - half) & (self.knots <= self.safe[1] + half)
        return replace(self, knots=self.knots[kept], knot_scores=self.knot_scores[kept], reach=self.safe)


class _NumericMaps:
    def __init__(self, transform: NumericTransform) -> None:
        self.to_score = PiecewiseLinear(transform.knots, transform.knot_scores)
        self.to_value = PiecewiseLinear(transform.knot_scores, transform.knots)
        self.class_edges = Lookup(np.r_[-np.inf, midpoints(transform.point_masses)])
        self.class_value, self.class_score = (
            Lookup(np.r_[np.nan, transform.point_masses]),
            Lookup(transform.class_scores),
        )
        self.decimals = max(0, -int(Decimal(repr(transform.variable.step)).normalize().as_tuple().exponent))
        self.bin_edges = Lookup(np.r_[-np.inf, transform.bin_edges, np.inf])
        self.weights = Lookup(np.exp(transform.log_weights)[:, None])
        self.rounder = Rounder(transform.rounding)
        self.exact = Lookup(exact_values(transform.knots, transform.variable.step))
        self.is_one_value = Lookup(np.r_[True, holds_one_value(transform.knots, transform.variable.step), True])


def holds_one_value(knots: Floats, step: float) -> Flags:
    """For each segment between two knots, whether it is all rounded to the same value."""
    return np.diff(knots) <= 1.001 * step


def exact_values(knots: Floats, step: float) -> Floats:
    """The values that have a segment to themselves, and so a share of their own."""
    return snap(midpoints(knots)[holds_one_value(knots, step)], step)


class Interval:
    """The values that a number may take, with bounds that broadcast to (members, 1, rows)."""

    def __init__(self, transform: NumericTransform, low: Tensor, high: Tensor) -> None:
        if step := transform.variable.step:
            # Inwards to the grid, wherever a grid point lies between the bounds.
            first, last = transform.to_grid(low + step * 0.499), transform.to_grid(high - step * 0.499)
            usable = (first <= last) & (last - first).isfinite()
            low, high = first.where(usable, low), last.where(usable, high)
        self.transform, self.maps, self.low, self.high = transform, transform._maps, low, high
        self.scores = transform.scores_between(low, high)
        self.class_value = self.maps.class_value.on(low.device)[:, None]
        self.log_allowed = torch.where((self.class_value < low) | (self.class_value > high), -math.inf, 0.0)

    def draw(self, predicted: Predictive, generator: torch.Generator, count: int = 1) -> Tensor:
        transform, maps = self.transform, self.maps
        if transform.log_weights:
            code, score = self._draw_by_bins(predicted, generator)
        else:
            code, score = predicted.shift(self.log_allowed).draw_truncated(*self.scores, generator, count)
        value = transform.decode(code, score).clamp(self.low, self.high)
        if not transform.rounding.steps:
            return value
        # A point mass and a tie stay as they are.
        is_exact = (code > 0) | maps.is_one_value[maps.to_value.knots.search(score)]
        return value.where(is_exact, self._rounded(maps.to_value(score), value, generator))

    def _rounded(self, drawn: Tensor, value: Tensor, generator: torch.Generator) -> Tensor:
        """`drawn` on a random grid. It is left at `value` where no grid has a point within the bounds."""
        maps, points = self.maps, self.maps.rounder.points(drawn, self.low, self.high)
        points = self.transform.to_grid(points * HALF_UP) if self.transform.variable.step else points + 0.0
        # An exact value has its share already, so it is the last resort.
        is_taken = torch.isin(points, maps.exact.on(points.device))
        usable = ((points >= self.low) & (points <= self.high)) * torch.where(is_taken, 1e-6, 1.0)
        odds = maps.rounder.odds(drawn)
        grid = pick(torch.cat([odds[:1] + TINY, odds[1:] * usable]).flatten(1)[None], generator)
        return torch.cat([value[None], points]).gather(0, grid.view(1, *value.shape))[0]

    def _draw_by_bins(self, predicted: Predictive, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        chosen = pick(self.bin_probability(predicted) * self.maps.weights.on(self.low.device), generator)
        interval = chosen.clamp(max=len(self.transform.bin_edges))
        low, high = (self.maps.bin_edges[end].clamp(*self.scores) for end in (interval, interval + 1))
        continuous = predicted._replace(log_probability=predicted.log_probability[:, :1])
        return chosen - interval, continuous.draw_truncated(low, high, generator)[1]

    def bin_probability(self, predicted: Predictive) -> Tensor:
        """(members, bins, rows) within the bounds, before any weights."""
        low, edges = self.scores[0], self.maps.bin_edges
        mean, scale = predicted.mean[:, None], predicted.log_scale.exp()[:, None] * math.sqrt(2)
        ends = edges.on(low.device)[:, None].clamp(*self.scores).float()[:, :, None]
        # As in a truncated draw, an upper tail is mirrored.
        tails = (mean - ends).div_(scale.copysign(mean - ends[:, :1])).erfc_()
        intervals = tails.diff(dim=1).abs_().mul_(predicted.log_weight.exp()[:, None] / 2).sum(2)
        classes = predicted.shift(self.log_allowed).log_probability.double().exp()
        odds = torch.cat([intervals * classes[:, :1], classes[:, 1:]], 1)
        # Bounds that are equal, or far out in a tail, leave no probability anywhere.
        lowest = (edges.search(low, right=True) - 1).expand_as(odds[:, :1])
        odds.scatter_add_(1, lowest, torch.full_like(odds[:, :1], TINY))
        return odds / odds.sum(1, keepdim=True)

    def best_guess(self, predicted: Predictive) -> Tensor:
        """The mean, by quadrature over each component."""
        scores = predicted.mean.addcmul(QUADRATURE.on(self.low.device), predicted.log_scale.exp())
        means = self.maps.to_value(scores).clamp_(self.low, self.high).mean(0)
        mean = (means * predicted.log_weight.double().softmax(1)).sum(1, keepdim=True)
        if len(self.transform.point_masses):
            odds = predicted.shift(self.log_allowed).log_probability.double().exp()
            continuous, masses = odds[:, :1] * (self.low < self.high) + TINY, odds[:, 1:]
            total = continuous + masses.sum(1, keepdim=True)
            mean = mean * (continuous / total) + (masses / total * self.class_value[1:]).sum(1, keepdim=True)
        return mean.clamp(self.low, self.high)
