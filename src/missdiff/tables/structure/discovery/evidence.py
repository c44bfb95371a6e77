"""How much it takes to believe in a rule."""

import math

import numpy as np

from missdiff.tables.variable import Floats

# Evidence is in nats: -log of the chance that unrelated columns would keep the rule in every observed row.
FALSE_ALARM_RATE = 1e-3
# Related columns keep a false rule far more easily than unrelated ones, so even a single test must reach this.
LEAST_EVIDENCE = 30.0


def needed(tests: float, least: float = LEAST_EVIDENCE) -> float:
    """The evidence that one among so many candidates must reach (Bonferroni)."""
    return max(least, math.log(max(tests, 1) / FALSE_ALARM_RATE))


def subsample(values: Floats, rows: int) -> Floats:
    """At most so many rows, the same on every run, in an order that owes nothing to the table's."""
    return values[np.random.default_rng(0).permutation(len(values))[:rows]]


def surprise(column: Floats) -> float:
    """The entropy of a column's values, in nats per row."""
    shares = np.unique(column, return_counts=True)[1] / len(column)
    return float(-(shares * np.log(shares)).sum())
