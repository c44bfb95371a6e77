"""Finds a survival outcome from the values alone: a duration, and a flag that says how it ended."""

from functools import partial
from itertools import product

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from missdiff.inference.smcfcs.basis import Basis, design_of
from missdiff.inference.smcfcs.cox import Cox
from missdiff.inference.smcfcs.families import Family, Logistic
from missdiff.inference.smcfcs.regression import Regression
from missdiff.inference.smcfcs.search import EVIDENCE_PER_AUXILIARY_EFFECT, Known
from missdiff.schema.variable import Flags, Floats

MOST_PAIRS, MOST_ROWS = 6, 1500
MOST_MISSING = 0.05  # of the times and flags, which a Cox model does not draw
FEWEST_TIMES = 10
LEAST_GAIN = 3.0  # in nats, over a hazard that no covariate moves
# A Cox model may fit worse by so many nats, since the covariates were imputed without it.
LENIENCE = 2.0


def find_survival(basis: Basis, rows: Floats, seen: Flags) -> list[Known]:
    """A Cox model for each way of ending whose hazard depends on the covariates, if that explains a pair best.

    Nothing says which level of the flag is the event, and censoring can depend on covariates too. The rival is a
    logistic regression of the flag, and within each of its levels a regression of the time's normal scores. Both
    sides count their gain over the same model without covariates, less a half for each coefficient.
    """
    rows, expanded = rows[:MOST_ROWS], basis.expand(rows[:MOST_ROWS])
    best, found = -LENIENCE, list[Known]()
    for time, flag in _pairs(basis, rows, seen):
        terms = basis.main_effects(basis.as_values, [j for j in basis.used if j not in (time, flag)])
        design, levels = design_of(expanded, terms), basis.transforms[flag].variable.support
        causes = [Cox.of((time, flag), partial(_spells, time, flag, level), rows) for level in levels]
        gains = [_gain(cox, design, cox.spells(rows)) if len(cox.times) > 1 else 0.0 for cox in causes]
        rival = _gain(Logistic(basis.transforms[flag]), design, rows[:, flag])
        rival += sum(_gain_in_ranks(design[at], rows[at, time]) for at in (rows[:, flag] == level for level in levels))
        if max(gains) > LEAST_GAIN and sum(gains) - rival > best:
            best = sum(gains) - rival
            found = [Known(time, [cox]) for cox, gain in zip(causes, gains, strict=True) if gain > LEAST_GAIN]
    return found


def _pairs(basis: Basis, rows: Floats, seen: Flags) -> list[tuple[int, int]]:
    """Durations, some of which end soon after zero, each with the flags that go with it most closely."""

    def is_duration(column: Floats) -> bool:
        return bool(0 <= 3 * column.min() < np.median(column) and len(np.unique(column)) >= FEWEST_TIMES)

    def is_flag(j: int) -> bool:
        ones = (rows[:, j] == rows[0, j]).sum()
        is_common = min(ones, len(rows) - ones) >= EVIDENCE_PER_AUXILIARY_EFFECT
        return len(basis.transforms[j].variable.support) == 2 and bool(is_common)

    complete = [j for j in basis.used if seen[:, j].mean() >= 1 - MOST_MISSING]
    times = [j for j in complete if basis.transforms[j].variable.kind == "number" and is_duration(rows[:, j])]
    pairs = product(times, filter(is_flag, complete))
    return sorted(pairs, key=lambda pair: -abs(np.corrcoef(rankdata(rows[:, pair[0]]), rows[:, pair[1]])[0, 1]))[
        :MOST_PAIRS
    ]


def _spells(time: int, flag: int, level: float, values: Floats) -> Floats:
    return np.stack([values[..., time] - np.inf, values[..., time], values[..., flag] == level], -1)


def _gain(family: Family, design: Floats, response: Floats) -> float:
    def likelihood(columns: Floats) -> float:
        mode = Regression(0, family, np.empty(0, int)).fit(columns[None], response[None]).mode
        return float(family.log_likelihood(response[None], mode.predict(columns[None]), mode).sum())

    return max(likelihood(design) - likelihood(design[:, :1]) - (design.shape[1] - 1) / 2, 0)


def _gain_in_ranks(design: Floats, column: Floats) -> float:
    scores = ndtri((rankdata(column) - 0.5) / len(column))
    if not scores.std() or len(column) < 2 * design.shape[1]:
        return 0.0
    residual = scores - design @ np.linalg.lstsq(design, scores)[0]
    return max(float(len(column) * np.log(scores.std() / (residual.std() + 1e-9))) - (design.shape[1] - 1) / 2, 0)
