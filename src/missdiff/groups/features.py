"""What the networks for grouped rows have in common: the table's variables as numbers, and linear predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from missdiff.groups.dynamics import Dynamics, find_carried, find_final
from missdiff.groups.grouping import Grouping, Panel
from missdiff.privacy.rarity import is_blanked
from missdiff.rules.calendar import DAY
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Floats, Indices, Variable
from missdiff.transforms.categorical import CategoricalTransform, nearest
from missdiff.transforms.contrasts import encode_column
from missdiff.transforms.table import Transform

MOST_LEVELS, LEAST_SHARE_OF_A_LEVEL = 12, 0.015
# With harmonics, since a weekend is no sine wave.
PERIODS = (DAY / 2, DAY, 7 / 3 * DAY, 7 / 2 * DAY, 7 * DAY, 365.2425 * DAY)
FEWEST_ROWS_FOR_SEASONS = 20  # in the mean group
NO_GROUP_EFFECT = 1e12
MOST_INPUTS, RELEVANCE_STEPS = 120, 12
# The plain evidence keeps every input whose t statistic is over 1.
SCEPTICISM, LEAST_PRIOR = 2.0, 1e-4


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
        carried: Pairs of variables, of which the first equals the last row's second.
    """

    grouping: Grouping
    constant: tuple[int, ...]
    order: tuple[int, ...]
    dynamics: tuple[Dynamics, ...]
    shrinkage: tuple[float, ...]
    pace: float
    periods: tuple[float, ...]
    log_size: tuple[float, float]
    carried: tuple[tuple[int, int], ...]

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
        order = [j for j in order if j not in constant]
        for j in order:
            column, variable = values[:, j], transforms[j].variable
            on_axis = grouping.clock(column) if j == time else column
            if not is_blanked(variable):
                dynamics[j] = Dynamics.find(variable, on_axis, panel, rare, timed=time is not None, is_time=j == time)
            if time not in (None, j):
                dynamics[j] = replace(dynamics[j], final=find_final(variable, column, panel))
            shrinkage[j] = _variance_ratio(embed(transforms[j], column), column, panel)
        # The drifts follow the time. Both say much about the rest of a row, and the rest little about them.
        drifts = {j for j in order if dynamics[j].per_time}
        drifts |= {own for own, rule in structure.auxiliaries.items() if rule.inputs[0] in drifts}
        order.sort(key=lambda j: (j != time, j not in drifts))
        pauses = np.diff(panel.times)[panel.position[1:] > 0]
        pace = float(np.median(pauses[pauses > 0])) if (pauses > 0).any() else 1.0
        periods = () if time is None else _periods(transforms[time].variable, pace, panel)
        log_size = float(np.log(panel.sizes).mean()), float(np.log(panel.sizes).std())
        carried = () if time is None else find_carried(structure.variables, values, panel)
        per_variable = tuple(constant), tuple(order), tuple(dynamics), tuple(shrinkage)
        return cls(grouping, *per_variable, pace, periods, log_size, carried)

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

    def least_step(self, variable: int) -> float:
        """By how much a variable must at least rise from one row to the next, where its steps are learned."""
        dynamics, time = self.dynamics[variable], self.grouping.time
        if dynamics.trend <= 0 or not dynamics.step_lows or time is None:
            return 0.0
        drift = dynamics.per_row + (dynamics.per_time and dynamics.per_time * self.least_step(time))
        return max(dynamics.step_lows[0] + drift, 0.0)

    def size_score(self, sizes: Indices) -> Floats:
        mean, sd = self.log_size
        return np.clip((np.log(sizes) - mean) / sd, -3, 3) if sd > 1e-9 else np.zeros(len(sizes))

    def seasons(self, times: Floats) -> Floats:
        angles = 2 * np.pi * times[:, None] / np.array(self.periods)
        return np.hstack([np.sin(angles) * 2**0.5, np.cos(angles) * 2**0.5])


def _periods(time: Variable, pace: float, panel: Panel) -> tuple[float, ...]:
    if time.unit != "date" or panel.sizes.mean() < FEWEST_ROWS_FOR_SEASONS:
        return ()
    return tuple(period for period in PERIODS if 2 * pace < period <= np.ptp(panel.times) / 2)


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


def regress(inputs: Floats, output: Floats, scepticism: float = SCEPTICISM) -> tuple[Floats, float, float]:
    """Slopes, the intercept and the residual standard deviation, by automatic relevance determination (MacKay, 1992).

    Each slope has a prior variance of its own. One penalty for all would shrink the few that matter, such as that of
    a variable's last value, along with the many that do not.
    """
    rows, centre, slopes = len(inputs), inputs.mean(0), np.zeros(inputs.shape[1])
    inputs, target = inputs - centre, output - output.mean()
    norms = np.linalg.norm(inputs, axis=0)
    strength = np.abs(target @ inputs) / np.maximum(norms, 1e-9)
    used = np.argsort(-strength, kind="stable")[: min(MOST_INPUTS, np.count_nonzero(norms > 1e-6))]
    gram, moments, total = inputs[:, used].T @ inputs[:, used], target @ inputs[:, used], target @ target
    noise, prior, found = total / rows + 1e-12, np.full(len(used), 0.1), np.zeros(len(used))
    for _ in range(RELEVANCE_STEPS):
        covariance = np.linalg.inv(gram / noise + np.diag(1 / prior))
        found, determined = covariance @ moments / noise, np.maximum(1 - covariance.diagonal() / prior, 1e-9)
        squares = max(total - 2 * found @ moments + found @ gram @ found, 1e-8 * rows)
        noise, prior = squares / max(rows - 1 - determined.sum(), 1), found**2 / determined / scepticism + LEAST_PRIOR
    slopes[used] = found
    return slopes, float(output.mean() - centre @ slopes), float(noise**0.5)
