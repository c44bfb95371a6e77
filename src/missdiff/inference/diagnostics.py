"""Whether a multiple imputation's samplers settled, and whether it has enough copies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from missdiff.schema.variable import Floats

# The most Monte Carlo error, as a share of the standard error: in an estimate, and in that standard error itself.
ESTIMATE_TOLERANCE, ERROR_TOLERANCE = 0.1, 0.05
_ROUND_COPIES = 5
FEWEST_ITERATIONS = 4
# In standard deviations between the copies. A drift this small moves an estimate by under half of its standard error.
NEGLIGIBLE_DRIFT = 0.5
_FALSE_ALARM = 0.01


@dataclass(frozen=True)
class Precision:
    """What the gaps, and the number of copies, cost one estimate.

    Attributes:
        fmi: The fraction of missing information.
        monte_carlo_error: The standard deviation of the estimate over repeated runs, as a share of its standard error.
        copies_needed: To meet both tolerances, and at least five.
    """

    name: str
    fmi: float
    monte_carlo_error: float
    copies_needed: int


def precision_of(pooled: pd.DataFrame, m: int) -> list[Precision]:
    """For each row of what `pool` gave for m copies.

    With λ the share of the variance that is due to the gaps, an estimate's Monte Carlo error is √(λ / (m + 1))
    standard errors, and that of the standard error is λ / √(2 (m − 1)) of itself. The latter is taken at the upper
    95% limit of λ (von Hippel 2020), since few copies estimate it badly.
    """
    allowance = 2 / (pooled["df"] + 3)
    share = ((pooled["fmi"] - allowance) / (1 - allowance)).clip(0, 1).to_numpy()
    at_most = expit(logit(share) + 1.96 * math.sqrt(2 / m))
    needed = np.maximum(share / ESTIMATE_TOLERANCE**2 - 1, 1 + (at_most / ERROR_TOLERANCE) ** 2 / 2)
    names = (" ".join(map(str, term)) if isinstance(term, tuple) else str(term) for term in pooled.index)
    rows = zip(names, pooled["fmi"], np.sqrt(share / (m + 1)), np.ceil(needed), strict=True)
    return [
        Precision(name, float(fmi), float(error), max(int(count), _ROUND_COPIES)) for name, fmi, error, count in rows
    ]


def round_up_copies(count: int) -> int:
    return _ROUND_COPIES * math.ceil(count / _ROUND_COPIES)


@dataclass(frozen=True)
class Trace:
    """One quantity's chains, in standard deviations from the mean of their second half. No value of a cell remains.

    Attributes:
        drift: How far their common trend moves in that half.
        limit: The largest drift that chance explains, or that would not matter.
    """

    name: str
    chains: list[list[float]]
    drift: float
    limit: float

    @property
    def drifts(self) -> bool:
        return abs(self.drift) > self.limit


def assess_traces(traces: Mapping[str, Floats]) -> list[Trace]:
    """Those that vary, with any that drift first.

    Each chain gives one copy, so it need not mix with the others, as R-hat asks; under bootstrap weights of its own
    it never would. The chains must only have stopped moving together. Being independent, their slopes get a t test.
    """
    assessed = []
    for name, draws in traces.items():
        chains, iterations = draws.shape
        late = draws[:, iterations // 2 :]
        if iterations < FEWEST_ITERATIONS or chains < 2 or not np.isfinite(draws).all() or not np.ptp(late, 0).any():
            continue
        scaled = (draws - late.mean()) / math.sqrt(late.var(0, ddof=1).mean())
        slopes = np.polyfit(np.linspace(0, 1, late.shape[1]), scaled[:, iterations // 2 :].T, 1)[0]
        chance = stdtrit(chains - 1, 1 - _FALSE_ALARM / 2 / len(traces)) * slopes.std(ddof=1) / math.sqrt(chains)
        assessed.append(
            Trace(name, scaled.round(2).tolist(), float(slopes.mean()), max(float(chance), NEGLIGIBLE_DRIFT))
        )
    return sorted(assessed, key=lambda trace: not trace.drifts)
