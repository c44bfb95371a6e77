"""Running a user's analysis on each copy: reading what it returns, and noticing the rows that it drops."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import approx_fprime

from missdiff.errors import MissDiffError
from missdiff.frames import Container
from missdiff.schema.headers import names_of
from missdiff.schema.variable import Floats
from missdiff.wording import listing

Analysis = Callable[[Any], Any]


class Fit(NamedTuple):
    """One copy's analysis.

    Attributes:
        dropped: How many rows it left out for missing values, where that is known.
        result: What it returned. Kept only where it is needed, since it may hold the whole table.
    """

    estimates: pd.Series
    variances: Any  # a vector or a covariance matrix
    df_complete: float | None
    dropped: int | None
    result: Any = None

    def covariance(self) -> pd.DataFrame:
        terms = self.estimates.index
        if np.size(self.variances) != len(terms) ** 2:
            raise MissDiffError(
                "For a joint test, the analysis must return a covariance matrix, not variances alone. "
                "A lifelines model with robust errors has none."
            )
        if isinstance(self.variances, pd.DataFrame) and set(self.variances.index) == set(terms):
            return self.variances
        return pd.DataFrame(np.reshape(self.variances, (len(terms), -1)), terms, terms)


Reader = Callable[[Any], Fit]


def read_result(result: Any) -> Fit:
    if hasattr(result, "params") and hasattr(result, "cov_params"):
        return _read_statsmodels(result)
    if hasattr(result, "variance_matrix_") and hasattr(result, "summary"):
        return _read_lifelines(result)
    if isinstance(result, tuple | list) and len(result) in (2, 3):
        estimates = pd.Series(result[0])
        variances = np.atleast_1d(result[1]) if np.isscalar(result[1]) else result[1]
        return Fit(estimates, variances, result[2] if len(result) == 3 else None, None)
    raise MissDiffError(
        f"The analysis returned a {type(result).__name__}. Return what .fit() gives in statsmodels or lifelines, "
        "or (estimates, variances), or (estimates, variances, degrees of freedom)."
    )


def _read_lifelines(fitter: Any) -> Fit:
    table, covariance = fitter.summary, np.asarray(fitter.variance_matrix_, float)
    estimates, variances = table["coef"].rename(None), table["se(coef)"].to_numpy() ** 2
    # Robust errors are in the summary alone: the matrix stays the model-based one.
    is_robust = not np.allclose(covariance.diagonal(), variances, rtol=1e-8, atol=0)
    events = getattr(fitter, "event_observed", None)
    limits = [] if events is None else [int(np.count_nonzero(events)) - len(estimates)]
    if (clusters := getattr(fitter, "_clusters", None)) is not None:
        limits.append(len(np.unique(clusters)) - 1)
    return Fit(estimates, variances if is_robust else covariance, max(min(limits), 1) if limits else None, None)


def _read_statsmodels(result: Any) -> Fit:
    # A multinomial model has a column of coefficients per outcome, and its covariance runs outcome by outcome.
    values, covariance = np.ravel(result.params, order="F"), result.cov_params()
    model = getattr(result, "model", None)
    names = getattr(covariance, "index", None)
    if names is None and len(getattr(model, "exog_names", None) or ()) == len(values):
        names = result.model.exog_names
    # A variational fit gives the variances alone.
    covariance = np.diag(covariance) if np.ndim(covariance) == 1 else np.asarray(covariance)
    is_mixed = hasattr(result, "cov_re_unscaled")
    if is_mixed:
        values, covariance = _with_variance_components(result, values, covariance)
    estimates = pd.Series(values, names)
    covariance = pd.DataFrame(covariance, estimates.index, estimates.index)
    # A mixed model drops rows before it keeps any record of the table.
    return Fit(estimates, covariance, _degrees_of_freedom(result, model), None if is_mixed else _rows_dropped(model))


def _with_variance_components(result: Any, values: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """MixedLM holds each variance as a ratio r to the residual variance s. This gives r s, by the delta method.

    The likelihood is profiled, so s is a function of r, plus an independent error of variance 2 s² / its freedom.
    """
    model, fixed, scale = result.model, result.k_fe, result.scale
    ratios = np.where(np.arange(len(values)) < fixed, 0.0, values)

    def scale_at(packed: Floats) -> float:
        parts = result.params_object.from_packed(packed, fixed, result.k_re, use_sqrt=False, has_fe=True)
        return float(model.get_scale(result.fe_params, parts.cov_re, parts.vcomp))

    factors = np.where(np.arange(len(values)) < fixed, 1.0, scale)
    jacobian = np.diag(factors) + np.outer(ratios, approx_fprime(values, scale_at, 1e-6 * np.abs(values) + 1e-9))
    scale_variance = 2 * scale**2 / (model.n_totobs - fixed * result.reml)
    return values * factors, jacobian @ covariance @ jacobian.T + np.outer(ratios, ratios) * scale_variance


def _degrees_of_freedom(result: Any, model: Any) -> float | None:
    """The fewest that the rows, a survival model's events, or the clusters of a sandwich covariance allow."""
    limits = [getattr(result, name, None) for name in ("df_resid", "df_resid_inference")]
    is_cox = hasattr(model, "surv")
    if is_cox:
        limits.append(max(np.count_nonzero(model.status) - np.size(result.params), 1))
    is_robust_gee = hasattr(result, "cov_robust") and result.cov_type != "naive"
    if (is_cox or is_robust_gee) and model.groups is not None:
        limits.append(max(len(np.unique(model.groups)) - 1, 1))
    return min((float(limit) for limit in limits if limit is not None), default=None)


def _rows_dropped(model: Any) -> int | None:
    """The rows that the model was handed, less those that it used."""
    data = getattr(model, "data", None)
    if (handed := getattr(data, "frame", None)) is not None and hasattr(handed, "shape"):
        # An ordinal or nominal GEE makes several rows of each.
        return len(handed) - len(getattr(model, "endog_orig", model.endog))
    dropped = getattr(data, "missing_row_idx", None)
    return None if dropped is None else len(dropped)


def analyse(
    analysis: Analysis,
    frames: Iterable[pd.DataFrame],
    container: Container,
    allow_dropped: bool,
    read: Reader = read_result,
) -> list[Fit]:
    """The analysis of each frame, which it is given as the user's type of table."""
    if not callable(analysis):
        raise MissDiffError('The analysis must be a function of a table, as in lambda t: smf.ols("y ~ x", t).fit().')

    def run(frame: pd.DataFrame) -> Fit:
        return read(analysis(container.restore(frame.copy())))

    fits: list[Fit] = []
    for frame in frames:
        fits.append(fit := run(frame))
        if not allow_dropped:
            probe = fit.dropped is None and len(fits) == 1
            _refuse_dropped(_rows_passed_over(run, frame, fit) if probe else fit.dropped, frame)
        if differing := set(fit.estimates.index) ^ set(fits[0].estimates.index):
            raise MissDiffError(
                f"Copies 1 and {len(fits)} give different terms: {listing(sorted(map(str, differing)))}. "
                "Fix the levels of each category in the analysis, or merge the rare ones."
            )
    return fits


def _rows_passed_over(run: Callable[[pd.DataFrame], Fit], frame: pd.DataFrame, fit: Fit) -> int:
    """For an analysis that does not say what it drops, such as a pandas mean.

    It passes over the rows with a column's gaps if removing them changes nothing, while filling the gaps does.
    A subset that was chosen on other columns is not affected by either.
    """

    def differs(other: pd.DataFrame) -> bool:
        try:
            estimates = run(other).estimates
        except Exception:  # an analysis that cannot do without these rows does use them
            return True
        return len(estimates) != len(fit.estimates) or not np.allclose(estimates, fit.estimates, rtol=1e-10, atol=0)

    gaps = frame.isna().to_numpy()
    patched = frame.reset_index(drop=True).ffill().bfill().set_axis(frame.index) if gaps.any() else frame
    if not gaps.any() or not differs(patched):
        return 0
    unused = (rows for rows in np.unique(gaps.T, axis=0) if rows.any() and not differs(frame[~rows]))
    return max((int(rows.sum()) for rows in unused), default=0)


def _refuse_dropped(count: int | None, frame: pd.DataFrame) -> None:
    if not count:
        return
    gaps = zip(names_of(frame.columns), frame.isna().sum(), strict=True)
    where = listing([f"{name} ({gap_count:,})" for name, gap_count in gaps if gap_count])
    reason = (
        f"Cells that are not applicable or not modelled stay empty: {where}. Select the rows that you mean inside "
        "the analysis, or fill such cells too with not_applicable=False"
        if where
        else "The copies have no gaps, so a step of the analysis makes them, such as the log of a negative number. "
        "Change that step"
    )
    raise MissDiffError(
        f"The analysis dropped {count:,} of {len(frame):,} rows. {reason}, or pass allow_dropped_rows=True."
    )
