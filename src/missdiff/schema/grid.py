"""The granularity of numbers: a step such as cents or multiples of 5."""

from functools import cache

import numpy as np

from missdiff.schema.variable import Flags, Floats

MOST_DECIMALS = 9
# Beyond this, a float64 has too few digits after the point to show whether it lies on a grid.
_LARGEST_MULTIPLE = 1e13
_TOLERANCE = 4e-16
_SUBSAMPLE = 64
# n whole numbers share a factor f by chance with probability f⁻ⁿ. It counts once fⁿ reaches these odds.
_ODDS = 1_000


def decimals_of(numbers: Floats) -> int | None:
    """The fewest decimals that write all these finite numbers, or None if they have full precision."""
    few = numbers[:: max(1, len(numbers) // _SUBSAMPLE)]
    for decimals in range(MOST_DECIMALS + 1):
        if have_decimals(few, decimals).all() and have_decimals(numbers, decimals).all():
            return decimals
    return None


def have_decimals(numbers: Floats, decimals: int) -> Flags:
    """Whether so many decimals write each of these finite numbers."""
    if decimals == 0:
        return np.asarray(numbers == np.rint(numbers))
    sizes = np.abs(numbers)
    judged = np.minimum(sizes, _LARGEST_MULTIPLE / 10**decimals)
    return np.asarray(np.abs(np.round(judged, decimals) - sizes) <= _TOLERANCE * judged)


def step_of(distinct: Floats) -> float:
    """The largest step of which all these numbers are whole multiples; 0 for full precision.

    >>> step_of(np.array([0.05, 0.2, 1.25, 3.0, 4.1])), step_of(np.array([10.0, 20.0])), step_of(np.array([np.pi]))
    (0.05, 1.0, 0.0)
    """
    decimals = decimals_of(distinct)
    if decimals is None:
        return 0.0
    factor = 1
    if len(distinct) > 2 and np.abs(distinct).max() < 2**53:
        factor = int(np.gcd.reduce(np.rint(distinct * 10**decimals).astype(np.int64)))
    if factor ** min(len(distinct), 10) < _ODDS:
        factor = 1
    return float(factor / 10**decimals)


def snap(numbers: Floats, step: float) -> Floats:
    """The nearest multiples of the step, free of the noise of multiplication: 0.07, never 0.07000000000000001."""
    if not step:
        return numbers
    # Adding zero turns -0.0 into 0.0.
    return np.round(np.rint(numbers / step) * step, _decimals_of_step(step)) + 0.0


@cache
def _decimals_of_step(step: float) -> int:
    return decimals_of(np.array([step])) or 0


def widen(numbers: np.ndarray) -> Floats:
    """Narrow floats as the decimals that they stand for: 0.1, not 0.10000000149."""
    wide = numbers.astype(np.float64)
    digits = np.finfo(numbers.dtype).precision
    finite = np.isfinite(numbers)
    for decimals in range(digits + 1):
        rounded = np.round(wide, decimals)
        if (rounded.astype(numbers.dtype) == numbers)[finite].all():
            return rounded
    return wide
