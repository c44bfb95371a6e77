"""Rubin's rules and the pooled tests D1, D2 and D3, as R's mice and mitml compute them."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc, stdtr, stdtrit

from missdiff.errors import MissDiffError
from missdiff.schema.variable import Floats
from missdiff.settings import check_count

# mice's floor on the share of variance that is due to the gaps. It keeps the degrees of freedom finite.
LEAST_SHARE = 1e-4
LEAST_RIV = 1e-12
ESTIMATE_AND_INTERVAL = ["estimate", "ci_low", "ci_high"]


class WaldTest(NamedTuple):
    """A pooled test, referred to an F distribution. `riv` is the relative increase in variance due to the gaps."""

    statistic: float
    df1: int
    df2: float
    p_value: float
    riv: float


def pool(
    estimates: Any,
    variances: Any,
    df_complete: float | None = None,
    confidence: float = 0.95,
    *,
    exponentiate: bool = False,
) -> pd.DataFrame:
    """Combine the analyses of m completed tables by Rubin's rules, with Barnard and Rubin's degrees of freedom.

    Args:
        estimates: One per copy: a number, or a number for each term. Series, dicts and frames name the terms.
        variances: Their squared standard errors in the same shape, or a covariance matrix per copy.
        df_complete: The degrees of freedom if no cell were missing, such as rows minus coefficients. By default
            infinite, which suits large samples.
        confidence: Of the intervals.
        exponentiate: Give odds, rate or hazard ratios for estimates that are their logs. The standard error stays that
            of the log, and the p-value is against a ratio of 1.

    Returns:
        A row per term: estimate, std_error, df, p_value (against zero), ci_low, ci_high, and fmi, the fraction of
        missing information.

    >>> pooled = pool([1.2, 0.9, 1.5, 1.1, 1.4], [0.04, 0.05, 0.045, 0.06, 0.05], df_complete=47)
    >>> pooled.loc[0, ["estimate", "df", "fmi"]].round(3).tolist()
    [1.22, 7.248, 0.664]
    """
    check_confidence(confidence)
    terms, q, u = _read(estimates, variances)
    m, complete = len(q), _degrees(df_complete)
    estimate, between = q.mean(0), (1 + 1 / len(q)) * q.var(0, ddof=1)
    total = (u if u.ndim == 2 else u.diagonal(axis1=1, axis2=2)).mean(0) + between
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.where(total > 0, between / total, 0.0)
        floored = np.maximum(share, LEAST_SHARE)
        df = (m - 1) / floored**2
        if complete < math.inf:
            df = 1 / (1 / df + 1 / (_small_sample(complete) * (1 - floored)))
    pooled = table_of_estimates(terms, estimate, np.sqrt(total), df, confidence, exponentiate)
    return pooled.assign(fmi=share + (1 - share) * 2 / (df + 3))


def table_of_estimates(
    terms: pd.Index, estimate: Floats, error: Floats, df: Floats, confidence: float, exponentiate: bool
) -> pd.DataFrame:
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stdtr(df, -np.abs(estimate) / error)
    margin = stdtrit(df, (1 + confidence) / 2) * error
    columns = {
        "estimate": estimate,
        "std_error": error,
        "df": df,
        "p_value": p_value,
        "ci_low": estimate - margin,
        "ci_high": estimate + margin,
    }
    pooled = pd.DataFrame(columns, index=terms)
    if exponentiate:
        with np.errstate(over="ignore"):
            pooled[ESTIMATE_AND_INTERVAL] = np.exp(pooled[ESTIMATE_AND_INTERVAL])
    return pooled


def wald_test(estimates: Any, covariances: Any, df_complete: float | None = None) -> WaldTest:
    """Test that all the terms are zero: the statistic D1 of Li, Raghunathan and Rubin (1991).

    Args:
        estimates: For each copy, the k terms.
        covariances: For each copy, their k × k covariance matrix.
        df_complete: As for `pool`. A finite one brings in Reiter's (2007) degrees of freedom.
    """
    _, q, u = _read(estimates, covariances)
    m, k = q.shape
    if u.ndim == 2 and k > 1:
        raise MissDiffError("A joint test needs each copy's covariance matrix, but got variances alone.")
    within, estimate = u.reshape(m, k, k).mean(0), q.mean(0)
    scale = np.sqrt(np.outer(within.diagonal(), within.diagonal()))
    if not scale.all() or np.linalg.matrix_rank(within / scale) < k:
        raise MissDiffError("The terms cannot be tested together, since some determine the others. Test fewer.")
    riv = float((1 + 1 / m) * np.trace(np.linalg.solve(within, np.cov(q.T).reshape(k, k))) / k)
    statistic = estimate @ np.linalg.solve(within, estimate) / (1 + riv) / k
    return _f_test(statistic, k, _denominator_df(k, m, max(riv, LEAST_RIV), _degrees(df_complete)), riv)


def chi_square_test(statistics: Any, df: int) -> WaldTest:
    """Combine a chi-square test of each copy: the statistic D2 of Li, Meng, Raghunathan and Rubin (1991).

    Args:
        statistics: One per copy.
        df: The degrees of freedom of each.

    >>> round(chi_square_test([6.2, 9.1, 4.8, 7.7, 8.4], df=2).p_value, 3)
    0.051
    """
    check_count("df", df, least=1)
    d = pd.to_numeric(pd.Series(np.ravel(statistics)), errors="coerce").to_numpy(float)
    if (m := len(d)) < 2 or not (np.isfinite(d) & (d >= 0)).all():
        raise MissDiffError("Give a chi-square statistic, a number of 0 or more, for each of at least 2 copies.")
    riv = (1 + 1 / m) * np.sqrt(d).var(ddof=1)
    statistic = (d.mean() / df - (m + 1) / (m - 1) * riv) / (1 + riv)
    return _f_test(statistic, df, df ** (-3 / m) * (m - 1) * (1 + 1 / max(riv, LEAST_RIV)) ** 2, riv)


def likelihood_ratio_test(at_own: Floats, at_pooled: Floats, k: int) -> WaldTest:
    """D3 of Meng and Rubin (1992), from each copy's likelihood-ratio statistic at its own and at the mean estimates."""
    m = len(at_own)
    riv = max((m + 1) / (k * (m - 1)) * (at_own.mean() - at_pooled.mean()), 0.0)
    return _f_test(at_pooled.mean() / (k * (1 + riv)), k, _denominator_df(k, m, max(riv, LEAST_RIV), math.inf), riv)


def _f_test(statistic: float, df1: int, df2: float, riv: float) -> WaldTest:
    # D2 and D3 are differences, which noise can take below zero.
    statistic = max(float(statistic), 0.0)
    return WaldTest(statistic, df1, float(df2), float(fdtrc(df1, df2, statistic)), float(riv))


def check_confidence(confidence: float) -> None:
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise MissDiffError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence!r}.")


def _denominator_df(k: int, m: int, r: float, complete: float) -> float:
    t = k * (m - 1)
    large = 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2 if t > 4 else t * (1 + 1 / k) * (1 + 1 / r) ** 2 / 2
    if complete == math.inf:
        return large
    small, a = _small_sample(complete), r * t / max(t - 2, 1)
    c1, c2 = small - 2 * (1 + a), small - 4 * (1 + a)
    if t < 4 or c2 <= 0:
        # Reiter's series has no meaning here, where it can even turn negative.
        return 1 / (1 / large + (1 + r) / small)
    series = (
        c1 / ((1 + a) ** 2 * c2)
        + 8 * c1 / ((1 + a) * c2**2)
        + 4 / ((1 + a) * c2)
        + 4 / (c2 * c1)
        + 16 * c1 / c2**3
        + 8 / c2**2
    )
    return 4 + (t - 4) / ((t - 4) / c2 + a**2 * series)


def _small_sample(complete: float) -> float:
    return (complete + 1) / (complete + 3) * complete


def _degrees(df_complete: float | None) -> float:
    if df_complete is None:
        return math.inf
    if not isinstance(df_complete, Real) or not df_complete > 0:
        raise MissDiffError(f"df_complete must be a number above 0, not {df_complete!r}. Leave it out if it is large.")
    return float(df_complete)


def _read(estimates: Any, variances: Any) -> tuple[pd.Index, Floats, Floats]:
    """The terms, the estimates (copies, terms), and variances (copies, terms) or covariances (copies, terms, terms)."""
    try:
        table = pd.DataFrame(estimates if isinstance(estimates, pd.DataFrame) else list(estimates))
        q, terms = table.to_numpy(float), table.columns
        entries = (row for _, row in variances.iterrows()) if isinstance(variances, pd.DataFrame) else variances
        u = np.array([_in_order(entry, terms) for entry in entries], float)
    except (TypeError, ValueError, KeyError) as error:
        raise MissDiffError(
            "Give estimates and variances as one entry per copy, each with numbers for the same terms."
        ) from error
    if len(q) < 2:
        raise MissDiffError(f"Pooling needs the results of at least 2 copies, but got {len(q)}.")
    u = u[:, None] if u.ndim == 1 else u
    if u.shape not in (q.shape, (*q.shape, len(terms))):
        raise MissDiffError(
            f"The estimates have the shape {q.shape} (copies, terms), and the variances {u.shape}. Make them agree."
        )
    diagonal = u if u.ndim == 2 else u.diagonal(axis1=1, axis2=2)
    if (bad := ~(np.isfinite(q) & np.isfinite(diagonal) & (diagonal >= 0))).any():
        copy, term = np.argwhere(bad)[0]
        raise MissDiffError(
            f"In copy {copy + 1}, term {terms[term]!r} has the estimate {q[copy, term]} and the variance "
            f"{diagonal[copy, term]}. Check that the analysis can be fitted on every copy."
        )
    return terms.rename("term") if terms.nlevels == 1 else terms, q, u


def _in_order(entry: Any, terms: pd.Index) -> Any:
    """One copy's variances. Where both they and the estimates have names, the names decide the order."""
    entry = pd.Series(entry) if isinstance(entry, dict) else entry
    if not isinstance(entry, pd.Series | pd.DataFrame) or entry.index.equals(terms):
        return entry
    if any(isinstance(labels, pd.RangeIndex) for labels in (entry.index, terms)):
        return entry
    return entry.loc[terms] if isinstance(entry, pd.Series) else entry.loc[terms, terms]
