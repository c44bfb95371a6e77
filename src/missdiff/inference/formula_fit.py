"""Fits a stated model to the complete rows of one table, by maximum likelihood."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from missdiff.errors import MissDiffError
from missdiff.glm import RiskSets, fit_counts, fit_cox, fit_logistic, independent_columns
from missdiff.inference.formula import StatedModel
from missdiff.schema.variable import Floats, Indices

# On orthonormal columns this prior moves no estimate, and keeps it finite where the outcomes are separable.
_NEWTON = {"prior_precision": 1e-7, "tolerance": 1e-8}


class Estimates(NamedTuple):
    """Named as in statsmodels. A term that the other terms or the rows leave undetermined is NaN."""

    params: pd.Series
    covariance: pd.DataFrame
    df_resid: float
    nobs: int

    @property
    def bse(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.covariance)), self.params.index)


def fit_stated(model: StatedModel, frame: pd.DataFrame, clusters: Indices | None = None) -> Estimates:
    """The fixed effects. With a code for each row's cluster, their covariance is the cluster-robust sandwich."""
    columns = frame.rename(columns=str)[list(model.formula.columns)]
    used = columns.notna().all(axis="columns").to_numpy(copy=True)
    if used.any():
        rows = columns[used]
        design, offset, response = model.design(rows), model.offset(rows), model.response(rows)
        outcome = response[:, 1] if model.family == "cox" else response
        used[used] = defined = np.isfinite(design.sum(1) + offset + outcome)
    if used.sum() <= len(model.terms):
        raise MissDiffError(f"Only {used.sum():,} rows are complete for {model.formula.text!r}, which is too few.")
    design, offset, response, names = design[defined], offset[defined], response[defined], pd.Index(model.terms)
    if model.family == "cox":
        is_slope = names != "Intercept"
        design, names = (design - design.mean(0))[:, is_slope], names[is_slope]
        response = end_to_end(response, model.strata(rows[defined]).factorize()[0], np.unique(response[:, 1]))
    kept = independent_columns(design)
    basis, triangle = np.linalg.qr(design[:, kept])
    slopes, precision, scores = _maximise(model.family, basis, response, offset)
    covariance = np.linalg.inv(precision)
    df = (response[:, 2].sum() if model.family == "cox" else len(basis)) - kept.sum()
    if clusters is not None:
        totals = pd.DataFrame(scores).groupby(clusters[used]).sum().to_numpy() @ covariance
        covariance, df = totals.T @ totals * len(totals) / max(len(totals) - 1, 1), min(df, len(totals) - 1)
    elif model.family == "linear":
        covariance *= ((response - offset - basis @ slopes) ** 2).sum() / df
    back, found = np.linalg.inv(triangle), names[kept]
    table = pd.DataFrame(back @ covariance @ back.T, found, found).reindex(index=names, columns=names)
    return Estimates(pd.Series(back @ slopes, found).reindex(names), table, float(df), len(basis))


def end_to_end(spells: Floats, stratum: Indices, times: Floats) -> Floats:
    """Puts each stratum's spells, of shape (..., 3), on a stretch of their own of one axis that counts the `times`.

    No risk set then holds two strata.
    """
    ends = np.searchsorted(times, spells[..., :2], "right") + (len(times) + 1.0) * stratum[..., None]
    return np.concatenate([ends, spells[..., 2:]], -1)


def _maximise(family: str, design: Floats, response: Floats, offset: Floats) -> tuple[Floats, Floats, Floats]:
    """For orthonormal columns: the estimates, the information at a variance of 1, and each row's score."""
    start, ones = np.zeros((1, design.shape[1])), np.ones((1, len(design)))
    if family == "cox":
        return _maximise_cox(design, response, offset)
    if family == "linear":
        slopes, precision = ((response - offset) @ design)[None], np.eye(design.shape[1])[None]
        mean = design @ slopes[0] + offset
    elif family == "logistic":
        if offset.any():
            raise MissDiffError("A logistic model cannot be fitted with an offset. Make it an ordinary term.")
        slopes, precision = fit_logistic(design, response[None] > 0, ones, start, **_NEWTON)
        mean = expit(design @ slopes[0])
    else:
        start[0] = (np.log(response + 0.5) - offset) @ design
        slopes, precision = fit_counts(design, response[None], ones, start, offset=offset, **_NEWTON)
        mean = np.exp(design @ slopes[0] + offset)
    return slopes[0], precision[0], design * (response - mean)[:, None]


def _maximise_cox(design: Floats, spells: Floats, offset: Floats) -> tuple[Floats, Floats, Floats]:
    sets, ones = RiskSets(np.unique(spells[:, 1]), spells[None]), np.ones((1, 1, len(design)))
    slopes, precision = fit_cox(design[None], sets, ones, np.zeros((1, 1, design.shape[1])), offset=offset, **_NEWTON)
    risk = np.exp(slopes @ design.T + offset)
    at_risk = sets.at_risk(risk)
    hazard, means = sets.events(ones) / at_risk, sets.totals(design * risk.swapaxes(1, 2)) / at_risk.swapaxes(1, 2)
    # A row's score is ∫ (x − x̄(t)) dM(t), where M is its events less those expected.
    observed = sets.event[0].T * (design - means[0, sets.last[0, 0] - 1])
    expected = design * sets.exposure(hazard)[0].T - sets.exposure(means.transpose(2, 0, 1) * hazard)[:, 0].T
    return slopes[0, 0], precision[0, 0], observed - risk[0].T * expected
