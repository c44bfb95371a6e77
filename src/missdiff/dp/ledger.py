"""The only way from real rows to anything else: OpenDP's mechanisms, each charged to one budget.

Neighbouring tables differ by one person, added or removed. Costs are in approximate zero-concentrated differential
privacy (rho, delta). They add up, also where a cost is chosen in the light of earlier answers.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from missdiff.errors import import_extra
from missdiff.schema.variable import Floats, Indices

FEWEST_HOLDERS = 5
_ROUNDING = 1 + 1e-9  # OpenDP rounds each cost up, so the scale leaves room for that


@dataclass(frozen=True)
class Entry:
    purpose: str
    rho: float
    delta: float


def noise_sd(rho: float) -> float:
    """The standard deviation of the Gaussian noise on a count that costs `rho`."""
    return _ROUNDING / math.sqrt(2 * rho)


@cache
def _largest_rho(dp: Any, epsilon: float, delta: float) -> float:
    """The rho that OpenDP converts to this epsilon and delta."""

    def is_enough(scale: float) -> bool:
        return bool(dp.c.make_zCDP_to_approxDP(_gaussian(dp, scale)).map(1.0).epsilon(delta) <= epsilon)

    return float(_gaussian(dp, dp.binary_search(is_enough, bounds=(0.1, 1e6))).map(1.0))


def _gaussian(dp: Any, scale: float) -> Any:
    """Discrete Gaussian noise on a vector of integers."""
    return dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float), scale=scale)


class Ledger:
    """A quarter of delta is for releasing keys from an unknown set, and the rest for turning rho into epsilon."""

    def __init__(self, epsilon: float, delta: float) -> None:
        self._dp: Any = import_extra("opendp.prelude", "dp")
        self._dp.enable_features("contrib")
        self.entries: list[Entry] = []
        self._epsilon, self.rho, self.delta = epsilon, math.inf, math.inf
        self.tighten(delta)

    def tighten(self, delta: float) -> None:
        """Keep to this delta too. The budget can only shrink."""
        self.rho = min(self.rho, _largest_rho(self._dp, self._epsilon, 0.7499 * delta))
        self.delta = min(self.delta, delta / 4)
        self._rho_left = Fraction(self.rho) - sum(Fraction(entry.rho) for entry in self.entries)
        self._delta_left = Fraction(self.delta) - sum(Fraction(entry.delta) for entry in self.entries)

    @property
    def left(self) -> float:
        return float(self._rho_left)

    def spent(self) -> dict[str, float]:
        purposes = dict.fromkeys(entry.purpose for entry in self.entries)
        return {purpose: sum(e.rho for e in self.entries if e.purpose == purpose) for purpose in purposes}

    def total(self, purpose: str, value: int, rho: float) -> float:
        """A noisy whole number, which one person must change by at most 1."""
        return float(self._add_noise(purpose, np.array([value]), rho)[0])

    def histogram(self, purpose: str, cells: Indices, size: int, rho: float) -> Floats:
        """Noisy counts of `size` cells. Each person is in one cell, or with -1 in none."""
        return self._add_noise(purpose, count_cells(cells, size), rho)

    def frequent(self, purpose: str, keys: pd.Series, rho: float, delta: float) -> dict[str, float]:
        """The texts that many people hold, in sorted order, with their noisy counts. Each person has one, or none."""
        dp, scale, floor = self._dp, noise_sd(rho), FEWEST_HOLDERS - 1
        held = keys.value_counts()
        # With the floor taken off, one person still changes one count by 1, and a rare key is no candidate at all.
        # OpenDP takes C strings, so keys go in hexadecimal.
        counts = {key.encode().hex(): int(n) - floor for key, n in held[held > floor].items()}
        threshold = math.ceil(1 + scale * norm.isf(delta * 0.99))
        measurement = dp.m.make_gaussian_threshold(
            dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T="i64")),
            dp.l02inf_distance(dp.absolute_distance(T="i64")),
            scale=scale,
            threshold=threshold,
        )
        self._charge(purpose, *measurement.map((1, 1, 1)))
        noisy = self._invoke(measurement, counts)
        return {bytes.fromhex(key).decode(): float(n + floor) for key, n in sorted(noisy.items())}

    def choose(self, purpose: str, scores: Indices, rho: float) -> int:
        """The position of a high score, by the exponential mechanism. One person must change each by at most 1."""
        dp = self._dp
        integers = dp.vector_domain(dp.atom_domain(T="i64"))
        measurement = dp.m.make_noisy_max(
            integers, dp.linf_distance(T="i64"), dp.zero_concentrated_divergence(), scale=noise_sd(rho)
        )
        self._charge(purpose, measurement.map(1))
        return int(self._invoke(measurement, scores.tolist()))

    def _add_noise(self, purpose: str, counts: Indices, rho: float) -> Floats:
        measurement = _gaussian(self._dp, noise_sd(rho))
        self._charge(purpose, measurement.map(1.0))
        return np.array(self._invoke(measurement, counts.tolist()), dtype=np.float64)

    def _charge(self, purpose: str, rho: float, delta: float = 0.0) -> None:
        self._rho_left -= Fraction(rho)
        self._delta_left -= Fraction(delta)
        if self._rho_left < 0 or self._delta_left < 0:
            raise RuntimeError(f"The privacy budget does not reach to {purpose}.")
        self.entries.append(Entry(purpose, rho, delta))

    def _invoke(self, measurement: Any, exact: Any) -> Any:
        """Every exact answer passes through here. OpenDP draws from a secure generator, which takes no seed."""
        return measurement(exact)


def count_cells(cells: Indices, size: int) -> Indices:
    return np.bincount(cells[cells >= 0], minlength=size)
