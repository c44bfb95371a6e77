"""Finds a survival outcome: a duration, and a flag that says how it ended."""

import re
from functools import partial
from itertools import product, starmap
from typing import NamedTuple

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
FEWEST_TIMES, MOST_ENDINGS = 10, 4
LEAST_GAIN = 3.0  # in nats, over a hazard that no covariate moves
LEAST_CORRELATION = 0.2  # of a time's ranks with its flag, unless both are named as such
# A Cox model must gain this share of what its rival does, by how many of the pair are named as such. The covariates
# were imputed without it, and censoring seldom has proportional hazards.
LEAST_SHARE_OF_THE_RIVAL, LENIENCE = (1.0, 0.85, 0.5), 2.0
TIME_NAME = re.compile(
    r"time|day|week|month|year|yrs|surv|follow|durat|stop|exit|(\b|_)(t|fu|os|pfs|dfs|tte)(\b|_)", re.I
)
FLAG_NAME = re.compile(r"event|death|died|dead|cens|cnsr|fail|relaps|recur|(^|os|fs|fu|vital|surv)[\W_]?status", re.I)


class _Pair(NamedTuple):
    named: int  # how many of the two
    correlation: float
    time: int
    flag: int


def find_survival(basis: Basis, rows: Floats, seen: Flags) -> list[Known]:
    """A Cox model for each way of ending whose hazard depends on the covariates, for the first pair that it suits.

    Nothing says which level of the flag is the event, and censoring can depend on covariates too. The rival is a
    logistic regression of the flag, and within each of its levels a regression of the time's normal scores. Both
    sides count their gain over the same model without covariates, less a half for each coefficient. A Cox model suits
    almost any skewed number and any flag about as well as that rival, so the order of the pairs matters most.
    """
    rows, expanded = rows[:MOST_ROWS], basis.expand(rows[:MOST_ROWS])
    for named, _, time, flag in _pairs(basis, rows, seen):
        terms = basis.main_effects(basis.as_values, [j for j in basis.used if j not in (time, flag)])
        design, levels = design_of(expanded, terms), basis.transforms[flag].variable.support
        causes = [Cox.of((time, flag), partial(_spells, time, flag, level), rows) for level in levels]
        gains = [_gain(cox, design, cox.spells(rows)) if len(cox.times) > 1 else 0.0 for cox in causes]
        rival = _gain(Logistic(basis.transforms[flag]), design, rows[:, flag])
        rival += sum(_gain_in_ranks(design[at], rows[at, time]) for at in (rows[:, flag] == level for level in levels))
        if max(gains) > LEAST_GAIN and sum(gains) > LEAST_SHARE_OF_THE_RIVAL[named] * rival - LENIENCE:
            return [Known(time, [cox]) for cox, gain in zip(causes, gains, strict=True) if gain > LEAST_GAIN]
    return []


def _pairs(basis: Basis, rows: Floats, seen: Flags) -> list[_Pair]:
    """Durations, some of which end soon after zero, with flags: first by their names, and then the closest."""
    variables = [transform.variable for transform in basis.transforms]

    def is_duration(column: Floats) -> bool:
        return bool(0 <= 3 * column.min() < np.median(column) and len(np.unique(column)) >= FEWEST_TIMES)

    def is_flag(j: int) -> bool:
        if FLAG_NAME.search(variables[j].name):
            return 2 <= len(variables[j].support) <= MOST_ENDINGS and bool(np.ptp(rows[:, j]))
        ones = (rows[:, j] == rows[0, j]).sum()
        return len(variables[j].support) == 2 and bool(min(ones, len(rows) - ones) >= EVIDENCE_PER_AUXILIARY_EFFECT)

    def pair(time: int, flag: int) -> _Pair:
        named = bool(TIME_NAME.search(variables[time].name)) + bool(FLAG_NAME.search(variables[flag].name))
        return _Pair(named, abs(np.corrcoef(rankdata(rows[:, time]), rows[:, flag])[0, 1]), time, flag)

    complete = [j for j in basis.used if seen[:, j].mean() >= 1 - MOST_MISSING]
    times = [j for j in complete if variables[j].kind == "number" and is_duration(rows[:, j])]
    pairs = sorted(starmap(pair, product(times, filter(is_flag, complete))), reverse=True)
    return [pair for pair in pairs if pair.named == 2 or pair.correlation > LEAST_CORRELATION][:MOST_PAIRS]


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
