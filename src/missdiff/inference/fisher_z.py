"""Correlations and R², pooled as z = artanh r, which is about normal with the variance 1 / (n − 3)."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.inference import pooling
from missdiff.inference.analyses import Fit, read_result
from missdiff.wording import choose_from

_GREATEST = 1 - 1e-15  # artanh 1 is infinite
_FEWEST_ROWS = 4


def correlations(frames: Iterable[pd.DataFrame], columns: Sequence[Hashable] | None, confidence: float) -> pd.DataFrame:
    """Pearson's, for each pair in the rows that hold both. A pair that has none in some copy is NaN."""
    r, rows = [], []
    for frame in frames:
        numbers = _numbers(frame, columns)
        first, second = np.triu_indices(numbers.shape[1], 1)
        present = numbers.notna().to_numpy(float)
        r.append(numbers.corr(min_periods=_FEWEST_ROWS).to_numpy()[first, second])
        rows.append((present.T @ present)[first, second])
    defined = np.isfinite(r).all(0)
    pooled = _pool(np.array(r)[:, defined], 1 / (np.array(rows)[:, defined] - 3), confidence)
    pairs = pd.MultiIndex.from_arrays([numbers.columns[first], numbers.columns[second]], names=["first", "second"])
    return pooled.set_axis(np.flatnonzero(defined)).reindex(range(len(pairs))).set_axis(pairs)


def _numbers(frame: pd.DataFrame, columns: Sequence[Hashable] | None) -> pd.DataFrame:
    numbers = frame.select_dtypes(["number", "bool"], exclude="timedelta")
    chosen = list(numbers) if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if unknown := [str(name) for name in chosen if name not in numbers]:
        advice = choose_from(unknown[0], list(map(str, numbers)), "columns of numbers")
        raise MissDiffError(f"There is no column of numbers {unknown[0]!r}. {advice}")
    if len(chosen) < 2:
        raise MissDiffError("A correlation needs two columns of numbers.")
    return numbers[chosen].astype(float)


def read_r_squared(result: Any) -> Fit:
    if not hasattr(result, "rsquared_adj"):
        raise MissDiffError('R² needs a linear regression, as from lambda t: smf.ols("y ~ x", t).fit().')
    estimates = pd.Series({"R²": result.rsquared, "adjusted R²": result.rsquared_adj})
    return read_result(result)._replace(estimates=estimates, variances=np.full(2, 1 / (result.nobs - 3)))


def r_squared(fits: Sequence[Fit], confidence: float) -> pd.DataFrame:
    """By way of the multiple correlation R (Harel 2009). R is never negative, so neither is its interval."""
    r = np.sqrt(np.clip([fit.estimates for fit in fits], 0, None))
    pooled = _pool(r, [fit.variances for fit in fits], confidence)
    squared = pooled[pooling.ESTIMATE_AND_INTERVAL].clip(lower=0) ** 2
    return squared.assign(fmi=pooled["fmi"]).set_axis(fits[0].estimates.index)


def _pool(r: Any, variances: Any, confidence: float) -> pd.DataFrame:
    pooled = pooling.pool(np.arctanh(r.clip(-_GREATEST, _GREATEST)), variances, confidence=confidence)
    return np.tanh(pooled[pooling.ESTIMATE_AND_INTERVAL]).join(pooled[["p_value", "fmi"]])
