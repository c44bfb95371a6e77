"""Generalised linear models under a ridge penalty, many at once.

A design has the shape (..., rows, terms), coefficients (..., outputs, terms), and the rest (..., outputs, rows).
The penalty is a normal prior of mean 0 on each coefficient, and keeps it finite where the outcomes are separable.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from missdiff.schema.variable import Flags, Floats

MOST_NEWTON_STEPS = 25
ROWS_PER_BLOCK = 1024
LONGEST_STEP = 4.0  # in any row's linear predictor


def newton_step(
    design: Floats, residual: Floats, weight: Floats, coefficients: Floats, prior_precision: float
) -> tuple[Floats, Floats]:
    """The step H⁻¹(Xᵀr - λβ) towards the posterior mode, and the precision H = XᵀWX + λI."""
    # Blocks of rows stay in the cache, and BLAS computes only half of a matrix's product with itself.
    root = np.broadcast_to(np.sqrt(weight), (*weight.shape[:-1], design.shape[-2]))[..., None]
    parts = (slice(start, start + ROWS_PER_BLOCK) for start in range(0, max(design.shape[-2], 1), ROWS_PER_BLOCK))
    blocks = (design[..., None, rows, :] * root[..., rows, :] for rows in parts)
    precision: Floats = reduce(np.add, (block.swapaxes(-1, -2) @ block for block in blocks))
    precision += prior_precision * np.eye(design.shape[-1])
    gradient = residual @ design - prior_precision * coefficients
    return np.linalg.solve(precision, gradient[..., None])[..., 0].astype(float), precision


def fit_logistic(
    design: Floats, outcome: Flags, weight: Floats, start: Floats, *, prior_precision: float, tolerance: float
) -> tuple[Floats, Floats]:
    """The posterior mode and precision, by damped Newton steps until none moves a row's log-odds by `tolerance`."""

    def step(coefficients: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        p = expit(predictor)
        return newton_step(design, weight * (outcome - p), weight * p * (1 - p), coefficients, prior_precision)

    return _ascend(step, design, start, tolerance)


def fit_counts(
    design: Floats,
    counts: Floats,
    weight: Floats,
    start: Floats,
    *,
    prior_precision: float,
    tolerance: float,
    offset: Floats | float = 0.0,
    dispersion: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """As `fit_logistic`, for a mean μ = exp(predictor + offset) and a variance μ + dispersion × μ². 0 is Poisson's."""

    def step(coefficients: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(predictor + offset)
        damped = weight / (1 + dispersion * mean)
        return newton_step(design, damped * (counts - mean), damped * mean, coefficients, prior_precision)

    return _ascend(step, design, start, tolerance)


class RiskSets:
    """Who is at risk at each of the ascending `times`: the rows with start < time <= stop.

    `spells` has the shape (fits, rows, 3), and holds each row's start, stop and whether it ends in an event. An event
    counts at the last of the times that it reaches, and ties are Breslow's.
    """

    def __init__(self, times: Floats, spells: Floats) -> None:
        self.first, self.last = (np.searchsorted(times, spells[:, None, :, end], "right") for end in (0, 1))
        self.event = spells[:, None, :, 2] * (self.last > self.first)
        self._shape = fits, slots = len(spells), len(times) + 1
        rows, slot_zero = np.arange(self.event.size), slots * np.arange(fits)[:, None, None]
        self._enter, self._leave = (
            csr_array((np.ones(len(rows)), ((slot_zero + end).ravel(), rows)), shape=(fits * slots, len(rows)))
            for end in (self.first, self.last)
        )

    def events(self, weight: Floats) -> Floats:
        """How many there are at each time: (fits, 1, times)."""
        counts: Floats = (self._leave @ (weight * self.event).ravel()).reshape(self._shape)[:, None, 1:]
        return counts

    def totals(self, amounts: Floats) -> Floats:
        """From (fits, rows, columns) to the sum over each risk set: (fits, times, columns)."""
        flat = amounts.reshape(-1, amounts.shape[2])
        change = (self._leave @ flat - self._enter @ flat).reshape(*self._shape, -1)
        totals: Floats = change[:, :0:-1].cumsum(1)[:, ::-1]
        return totals

    def at_risk(self, risk: Floats) -> Floats:
        """From (fits, 1, rows) to (fits, 1, times). It is positive, so that it can divide."""
        return np.maximum(self.totals(risk.swapaxes(1, 2)).swapaxes(1, 2), 1e-12)

    def exposure(self, hazard: Floats) -> Floats:
        """From the baseline hazard at each time, (fits, 1, times), to its sum over each spell: (fits, 1, rows)."""
        cumulative = np.concatenate([np.zeros((len(hazard), 1, 1)), hazard.cumsum(2)], 2)
        total: Floats = np.take_along_axis(cumulative, self.last, 2) - np.take_along_axis(cumulative, self.first, 2)
        return total


def fit_cox(
    design: Floats,
    risk_sets: RiskSets,
    weight: Floats,
    start: Floats,
    *,
    prior_precision: float,
    tolerance: float,
    offset: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """As `fit_logistic`, for the partial likelihood and a design of the shape (fits, rows, terms)."""
    events, prior = risk_sets.events(weight), prior_precision * np.eye(design.shape[2])

    def step(coefficients: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        risk = weight * np.exp(predictor + offset)
        at_risk = risk_sets.at_risk(risk)
        expected = risk * risk_sets.exposure(events / at_risk)
        means = risk_sets.totals(design * risk.swapaxes(1, 2)) / at_risk.swapaxes(1, 2)
        precision = (design.swapaxes(1, 2) * expected) @ design - (means.swapaxes(1, 2) * events) @ means + prior
        gradient = (weight * risk_sets.event - expected) @ design - prior_precision * coefficients
        return np.linalg.solve(precision, gradient.swapaxes(1, 2)).swapaxes(1, 2).astype(float), precision[:, None]

    return _ascend(step, design, start, tolerance)


def _ascend(
    newton: Callable[[Floats, Floats], tuple[Floats, Floats]], design: Floats, start: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    coefficients, transposed = start, design.swapaxes(-1, -2)
    for _ in range(MOST_NEWTON_STEPS):
        step, precision = newton(coefficients, coefficients @ transposed)
        length = np.abs(step @ transposed).max(-1, keepdims=True)
        coefficients = coefficients + step * LONGEST_STEP / np.maximum(length, LONGEST_STEP)
        if length.max() < tolerance:
            break
    return coefficients, precision


def independent_columns(design: Floats) -> Flags:
    """Which columns of (rows, terms) are no linear combination of those before them."""
    residual = design / (np.linalg.norm(design, axis=0) + 1e-300)
    kept = np.zeros(design.shape[1], bool)
    for j, column in enumerate(residual.T):
        kept[j] = (squares := column @ column) > 1e-14
        if kept[j]:
            residual[:, j + 1 :] -= np.outer(column, column @ residual[:, j + 1 :] / squares)
    return kept
