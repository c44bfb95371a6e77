"""Pooled tests that need no covariance matrix: of nested models by their likelihoods, and of chi-square statistics."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.inference import pooling
from missdiff.inference.analyses import Fit, read_result
from missdiff.schema.variable import Floats

# An optimizer stops about this near to the greatest log-likelihood.
_CONVERGED = 1e-3


def read_model(result: Any) -> Fit:
    fit = read_result(result)
    if getattr(result, "reml", False):
        raise MissDiffError("REML likelihoods of different models cannot be compared. Fit both with reml=False.")
    if _is_robust(result) or not np.isfinite(_log_likelihood(result)):
        raise MissDiffError(
            "A likelihood-ratio test needs fitted statsmodels or lifelines models that have a likelihood, and no "
            "robust errors. Use wald_test."
        )
    return fit._replace(result=result)


def likelihood_ratio_test(full: Sequence[Fit], reduced: Sequence[Fit], method: str) -> pooling.WaldTest:
    if method not in ("D2", "D3"):
        raise MissDiffError(f'method must be "D3" or "D2", not {method!r}.')
    sizes = len(full[0].estimates), len(reduced[0].estimates)
    pairs = list(zip(full, reduced, strict=True))
    if any(_rows(a.result) != _rows(b.result) for a, b in pairs):
        raise MissDiffError("The two models were fitted to different numbers of rows. Give both the same rows.")
    at_own = 2 * np.array([_log_likelihood(a.result) - _log_likelihood(b.result) for a, b in pairs])
    if (k := sizes[0] - sizes[1]) < 1 or at_own.min() < -_CONVERGED:
        raise MissDiffError(
            f"The second model must be the first less some terms, and so fit no better. They have {sizes[0]} and "
            f"{sizes[1]} terms."
        )
    if method == "D2":
        return pooling.chi_square_test(at_own.clip(0), k)
    return pooling.likelihood_ratio_test(at_own, 2 * (_at_pooled_estimates(full) - _at_pooled_estimates(reduced)), k)


def _is_robust(result: Any) -> bool:
    """Whoever asks for robust errors doubts the likelihood."""
    by_sandwich = getattr(result, "robust", False) or getattr(result, "cluster_col", None)
    return bool(by_sandwich) or getattr(result, "cov_type", "nonrobust") not in ("nonrobust", "fixed scale")


def _log_likelihood(result: Any) -> float:
    return float(getattr(result, "llf", getattr(result, "log_likelihood_", np.nan)))


def _rows(result: Any) -> int:
    return len(result.model.endog if hasattr(result, "llf") else result.event_observed)


def _at_pooled_estimates(fits: Sequence[Fit]) -> Floats:
    """Each copy's log-likelihood at the mean of all the copies' parameters, the residual variance among them."""
    results = [fit.result for fit in fits]
    if not hasattr(results[0], "llf"):
        raise MissDiffError('D3 needs the likelihood at other estimates, which lifelines lacks. Pass method="D2".')
    if hasattr(results[0], "cov_re_unscaled"):
        return _mixed_at_pooled_estimates(results)
    parameters = np.mean([np.ravel(result.params, order="F") for result in results], axis=0)
    scales = [_scale(result) for result in results]
    scale = {} if scales[0] is None else {"scale": np.mean(np.array(scales, float))}
    return np.array([result.model.loglike(parameters, **scale) for result in results])


def _mixed_at_pooled_estimates(results: Sequence[Any]) -> Floats:
    """MixedLM holds variances as ratios to the residual one, and gives the likelihood at its best value ŝ alone.

    At another value s, it is lower by n/2 (ŝ/s − 1 − log ŝ/s).
    """
    first, scales = results[0], [result.scale for result in results]
    ratios = np.average([result.params for result in results], axis=0, weights=scales)[first.k_fe :]
    fixed = np.mean([result.fe_params for result in results], axis=0)
    pooled = first.params_object.from_packed(np.r_[fixed, ratios], first.k_fe, first.k_re, use_sqrt=False, has_fe=True)
    best = np.array([result.model.get_scale(fixed, pooled.cov_re, pooled.vcomp) for result in results])
    profiled = np.array([result.model.loglike(pooled, profile_fe=False) for result in results])
    relative = best / np.mean(scales)
    return np.asarray(profiled - _rows(first) / 2 * (relative - 1 - np.log(relative)))


def _scale(result: Any) -> float | None:
    """The dispersion that the model's own log-likelihood was taken at, if it has one."""
    if hasattr(result, "ssr"):
        return float(result.ssr / result.nobs)
    if not hasattr(result, "pearson_chi2"):
        return None
    at_own = result.model.loglike(result.params, scale=result.scale)
    # A linear GLM reports the likelihood at the maximum-likelihood variance, and any other at its Pearson scale.
    return float(result.scale if np.isclose(at_own, result.llf, rtol=1e-12) else result.pearson_chi2 / result.nobs)


def read_chi_square(result: Any) -> Fit:
    if not (isinstance(result, tuple | list) and len(result) == 2 and all(isinstance(x, Real) for x in result)):
        raise MissDiffError("The test must return two numbers: (chi-square statistic, degrees of freedom).")
    return Fit(pd.Series(result[:1], dtype=float), None, result[1], None)


def chi_square_test(fits: Sequence[Fit]) -> pooling.WaldTest:
    df, *others = {fit.df_complete for fit in fits}
    if others or df is None or df % 1:
        raise MissDiffError("The test must have the same whole degrees of freedom in every copy. Merge rare levels.")
    return pooling.chi_square_test([fit.estimates.iloc[0] for fit in fits], int(df))
