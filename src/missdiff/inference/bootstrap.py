"""Bootstrap, then impute (von Hippel and Bartlett 2021): the variance that an estimate has in repeated studies.

Unlike Rubin's, it is right whether or not the analysis and the imputation assume the same model.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.inference.pooling import table_of_estimates
from missdiff.inference.visits import study_of
from missdiff.schema.variable import Indices

if TYPE_CHECKING:
    from missdiff.fit import FittedState

COPIES_PER_SAMPLE, FEWEST_SAMPLES = 2, 20


def resample(learned: "FittedState", frame: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Indices]:
    """Groups, or else rows, drawn with replacement, and the rows that they came from.

    The k-th group that is drawn gets the k-th group's key, so that one drawn twice counts as two.
    """
    groups, key = study_of(learned).groups, learned.schema.person
    if groups is None:
        rows = rng.integers(len(frame), size=len(frame))
        return frame.iloc[rows].reset_index(drop=True), rows
    if key is None:
        raise MissDiffError(
            "The bootstrap draws whole groups, but no column names them. Add one, and pass it as group."
        )
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    drawn = [members[group] for group in rng.integers(len(members), size=len(members))]
    rows, firsts = np.concatenate(drawn), np.repeat([own[0] for own in members], list(map(len, drawn)))
    sample = frame.iloc[rows].reset_index(drop=True)
    sample.isetitem(key, frame.iloc[firsts, key].array)
    return sample, rows


def options_for_samples(learned: "FittedState", frame: pd.DataFrame, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the first imputation, and what it found, since a sample's repeated rows look like people and rules."""
    schema, study = learned.schema, study_of(learned)
    key = None if study.groups is None else schema.person
    unused = [at for at, column in enumerate(schema.descriptions()) if not column.modelled and at != key]
    return {
        **options,
        "columns": dict.fromkeys(frame.columns[unused], "ignore") | dict(options.get("columns") or {}),
        "find_rules": options.get("find_rules", True) and bool(learned.structure.rules),
        "group": False if key is None else frame.columns[key],
        "time": None if study.time_variable is None else frame.columns[schema.positions[study.time_variable]],
    }


def pool_samples(estimates: pd.DataFrame, confidence: float, exponentiate: bool) -> pd.DataFrame:
    """From a row for each copy, sample after sample, by a one-way analysis of variance.

    With B samples of m copies, and the mean squares between and within the samples, the variance is
    (1 + 1 / B) MSB / m − MSW / m. The degrees of freedom are Satterthwaite's.
    """
    if len(lacking := estimates.columns[estimates.isna().any()]):
        raise MissDiffError(f"Some bootstrap samples give no estimate of {lacking[0]!r}. Merge any rare levels.")
    q, m = estimates.to_numpy(float).reshape(-1, COPIES_PER_SAMPLE, estimates.shape[1]), COPIES_PER_SAMPLE
    between, within = (1 + 1 / len(q)) * q.mean(1).var(0, ddof=1), q.var(1, ddof=1).mean(0) / m
    if (between < within).any():
        raise MissDiffError("The copies of a sample differ more than the samples do. Take more samples.")
    variance = between - within
    with np.errstate(invalid="ignore"):
        df = variance**2 / (between**2 / (len(q) - 1) + within**2 / (len(q) * (m - 1)))
    return table_of_estimates(estimates.columns, q.mean((0, 1)), np.sqrt(variance), df, confidence, exponentiate)
