"""The significance that a found rule needs, and the summaries that the searches share."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from missdiff.schema.variable import Floats, Indices

# Evidence is in nats: -log of the probability that unrelated columns would keep the rule in every observed row.
FALSE_ALARM_RATE = 1e-3
# Related columns keep a false rule far more easily than unrelated ones, so even a single test must reach this.
LEAST_EVIDENCE = 30.0


def evidence_threshold(tests: float, least: float = LEAST_EVIDENCE) -> float:
    """The evidence that one among so many candidates must reach (Bonferroni)."""
    return max(least, math.log(max(tests, 1) / FALSE_ALARM_RATE))


def in_time[T](items: Iterable[T], deadline: float | None) -> Iterator[T]:
    return takewhile(lambda _: deadline is None or time.perf_counter() < deadline, items)


def subsample[Cell: np.generic](values: NDArray[Cell], rows: int) -> NDArray[Cell]:
    """At most so many rows, the same on every run, in an order that owes nothing to the table's."""
    return values[np.random.default_rng(0).permutation(len(values))[:rows]]


def entropy(column: Floats) -> float:
    """The entropy of a column's values, or of several columns' together, in nats per row."""
    shares = np.unique(column, axis=0, return_counts=True)[1] / len(column)
    return float(-(shares * np.log(shares)).sum())


def extents(levels: Indices, cells: Floats) -> tuple[Indices, Floats, Floats]:
    """The levels that occur, and the least and greatest of each column of `cells` at each."""
    order = np.argsort(levels, kind="stable")[(levels < 0).sum() :]
    seen, starts = np.unique(levels[order], return_index=True)
    if not len(seen):
        return seen, cells[:0], cells[:0]
    return seen, np.fmin.reduceat(cells[order], starts), np.fmax.reduceat(cells[order], starts)


def round_to_digits(numbers: Floats, digits: int) -> Floats:
    return np.array([float(f"{number:.{digits}g}") for number in numbers])


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits between two others, inclusive."""
    trials = (0.0, *(float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 17)))
    return next((trial for trial in trials if low <= trial <= high), float(high))
