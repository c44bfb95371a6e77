"""Whole numbers of rows that meet several sets of shares at once."""

from collections.abc import Sequence

import numpy as np

from missdiff.schema.variable import Floats, Indices

RAKING_SWEEPS = 200
# A combination that the model never drew is used only where the shares cannot be met without it.
UNSEEN_COUNT = 1e-9


def apportion(joint: Floats, shares: Sequence[Floats], total: int) -> Indices:
    """A table of `total` rows with these shares along each axis, and otherwise as like the `joint` counts as can be.

    Raking (Deming and Stephan, 1940) keeps every odds ratio of `joint`. An integer program then rounds the cells with
    the least absolute change that keeps each margin exact.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    margins, expected = [_largest_remainders(share, total) for share in shares], joint.ravel() + UNSEEN_COUNT
    if len(margins) == 1:
        return margins[0]
    levels = np.indices(joint.shape).reshape(joint.ndim, -1)
    for _ in range(RAKING_SWEEPS):
        for level, margin in zip(levels, margins, strict=True):
            expected *= (margin / np.bincount(level, expected).clip(1e-300))[level]
    # cells = floor + rounded up + added − removed, at costs that add up to |cells − expected| and a constant.
    floor, ones = np.floor(expected), np.ones(expected.size)
    sums = np.vstack([level == np.arange(size)[:, None] for level, size in zip(levels, joint.shape, strict=True)]) * 1.0
    short, unseen = np.concatenate(margins) - sums @ floor, 10 * (joint.ravel() == 0)
    up, added, removed = milp(
        np.r_[1 - 2 * (expected - floor) + unseen, ones + unseen, ones],
        constraints=LinearConstraint(np.hstack([sums, sums, -sums]), short, short),
        integrality=1,
        bounds=Bounds(0, np.r_[ones, total * ones, floor]),
    ).x.reshape(3, -1)
    return np.asarray(np.rint(floor + up + added - removed).astype(np.intp).reshape(joint.shape))


def _largest_remainders(shares: Floats, total: int) -> Indices:
    counts = np.floor(shares * total).astype(np.intp)
    counts[np.argsort(counts - shares * total, kind="stable")[: total - counts.sum()]] += 1
    return counts
