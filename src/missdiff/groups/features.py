"""What the networks for grouped rows have in common: the table's variables as numbers, and linear predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missdiff.groups.dynamics import Dynamics
from missdiff.groups.grouping import Grouping, Panel
from missdiff.privacy.rarity import is_blanked
from missdiff.rules.calendar import DAY
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Floats, Indices, Variable
from missdiff.transforms.categorical import CategoricalTransform, nearest
from missdiff.transforms.contrasts import encode_column
from missdiff.transforms.table import Transform

MOST_LEVELS, LEAST_SHARE_OF_A_LEVEL = 12, 0.015
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)
FEWEST_ROWS_FOR_SEASONS = 20  # in the mean group
NO_GROUP_EFFECT = 1e12
PENALTIES = np.logspace(-3, 4, 15)


@dataclass(frozen=True)
class Design:
    """How a grouped table's variables behave. They are those of its `Structure`, hidden ones included.

    Attributes:
        constant: The variables that have one value in each group. The others are `varying`.
        order: In which the varying ones are drawn.
        dynamics: For each variable.
        shrinkage: For each variable, κ = σ² within groups / σ² between them. The best linear prediction of a
            group's effect from n rows is their sum / (n + κ).
        pace: The usual time between a group's rows.
        periods: The lengths of the seasons that a long group can show.
        log_size: The mean and the standard deviation of the logarithm of a group's number of rows.
    """

    grouping: Grouping
    constant: tuple[int, ...]
    order: tuple[int, ...]
    dynamics: tuple[Dynamics, ...]
    shrinkage: tuple[float, ...]
    pace: float
    periods: tuple[float, ...]
    log_size: tuple[float, float]

    @classmethod
    def find(
        cls,
        grouping: Grouping,
        constant: Sequence[int],
        order: Sequence[int],
        structure: Structure,
        transforms: Sequence[Transform],
        values: Floats,
        panel: Panel,
        rare: int,
    ) -> "Design":
        """From `values` in the panel's order. `order` is the one in which independent rows would be drawn."""
        dynamics, shrinkage, time = [Dynamics()] * len(transforms), [0.0] * len(transforms), grouping.time
        # The others' drifts follow the time, which therefore leads.
        order = sorted((j for j in order if j not in constant), key=lambda j: j != time)
        for j in order:
            column, variable = values[:, j], transforms[j].variable
            on_axis = grouping.clock(column) if j == time else column
            if not is_blanked(variable):
                dynamics[j] = Dynamics.find(variable, on_axis, panel, rare, timed=time is not None, is_time=j == time)
            shrinkage[j] = _variance_ratio(embed(transforms[j], column), column, panel)
        pauses = np.diff(panel.times)[panel.position[1:] > 0]
        pace = float(np.median(pauses[pauses > 0])) if (pauses > 0).any() else 1.0
        periods = () if time is None else _periods(transforms[time].variable, pace, panel)
        log_size = float(np.log(panel.sizes).mean()), float(np.log(panel.sizes).std())
        return cls(grouping, tuple(constant), tuple(order), tuple(dynamics), tuple(shrinkage), pace, periods, log_size)

    @cached_property
    def varying(self) -> list[int]:
        return sorted(self.order)

    @property
    def timed(self) -> bool:
        return self.grouping.time is not None

    def on_axis(self, variable: int, column: Floats) -> Floats:
        """Values as numbers that ascend, which only those of a time with labels are not."""
        return self.grouping.clock(column) if variable == self.grouping.time else column

    def axes(self, transforms: Sequence[Transform]) -> list[Floats]:
        return [self.on_axis(j, np.array(transform.variable.support)) for j, transform in enumerate(transforms)]

    def size_score(self, sizes: Indices) -> Floats:
        mean, sd = self.log_size
        return np.clip((np.log(sizes) - mean) / sd, -3, 3) if sd > 1e-9 else np.zeros(len(sizes))

    def seasons(self, times: Floats) -> Floats:
        angles = 2 * np.pi * times[:, None] / np.array(self.periods)
        return np.hstack([np.sin(angles) * 2**0.5, np.cos(angles) * 2**0.5])


def _periods(time: Variable, pace: float, panel: Panel) -> tuple[float, ...]:
    if time.unit != "date" or panel.sizes.mean() < FEWEST_ROWS_FOR_SEASONS:
        return ()
    return tuple(period for period in PERIODS if 3 * pace <= period <= np.ptp(panel.times) / 2)


def _variance_ratio(scores: Floats, column: Floats, panel: Panel) -> float:
    """By one-way analysis of variance, pooled over the scores."""
    counts = panel.sums(~np.isnan(column))
    rows, groups = counts.sum(), np.count_nonzero(counts)
    if groups < 2 or rows == groups or not scores.size:
        return NO_GROUP_EFFECT
    explained = (panel.sums(scores) ** 2 / np.maximum(counts, 1)[:, None]).sum()
    within = max(np.square(scores).sum() - explained, 0) / (rows - groups)
    between = (explained - np.square(scores.sum(0)).sum() / rows - within * (groups - 1)) / (
        rows - counts @ counts / rows
    )
    return float(np.clip(within / between, 1e-3, NO_GROUP_EFFECT)) if between > 0 else NO_GROUP_EFFECT


def is_nominal(transform: Transform) -> bool:
    return transform.variable.kind == "category" and len(transform.variable.support) > 2


def embed(transform: Transform, column: Floats) -> Floats:
    """(rows, scores), centred, and 0 for a missing value: a normal score, or an indicator for each common label."""
    if not isinstance(transform, CategoricalTransform):
        return np.asarray(encode_column(transform, column)[1].T)
    support, shares = np.array(transform.variable.support), transform.level_shares
    level, known = nearest(support, np.nan_to_num(column)), ~np.isnan(column)[:, None]
    if not is_nominal(transform):
        return np.asarray(transform.class_scores[transform.class_of[level], :1] * known)
    common = np.argsort(-shares, kind="stable")[:MOST_LEVELS]
    common = common[shares[common] >= LEAST_SHARE_OF_A_LEVEL]
    return np.asarray(2 * ((level[:, None] == common) - shares[common]) * known)


def embed_all(transforms: Sequence[Transform], variables: Sequence[int], values: Floats) -> Floats:
    return np.hstack([values[:, :0], *(embed(transforms[j], values[:, j]) for j in variables)])


def owners(transforms: Sequence[Transform], variables: Sequence[int]) -> Indices:
    """The variable of each column of `embed_all`."""
    return np.repeat(variables, [embed(transforms[j], np.zeros(1)).shape[1] for j in variables]).astype(np.intp)


def ridge(inputs: Floats, outputs: Floats) -> tuple[Floats, Floats, Floats]:
    """Slopes (inputs, outputs), intercepts and residual standard deviations, by generalised cross-validation."""
    rows, centre, mean = len(inputs), inputs.mean(0), outputs.mean(0)
    inputs, outputs = inputs - centre, outputs - mean
    variances, axes = np.linalg.eigh(inputs.T @ inputs)
    variances, projected = np.maximum(variances, 0), axes.T @ (inputs.T @ outputs)
    weights = 1 / (variances + PENALTIES[:, None])
    squares = np.square(outputs).sum(0) - (2 * weights - variances * weights**2) @ projected**2
    free = np.maximum(rows - 1 - (variances * weights).sum(1), 1e-9)
    # Each degree of freedom counts 1.4 times, since the plain criterion often fits a few rows exactly.
    best = int(np.argmin(np.maximum(squares.sum(1), 1e-12) / np.maximum(rows - 1.4 * (rows - free), 1e-9) ** 2))
    slopes = axes @ (weights[best, :, None] * projected)
    return slopes, mean - centre @ slopes, np.sqrt(np.maximum(squares[best], 0) / max(free[best], 1))
