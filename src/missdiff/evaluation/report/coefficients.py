"""A regression's coefficients in the real rows, beside those in the synthetic rows."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from missdiff.errors import MissDiffError
from missdiff.evaluation.person_rows import PersonRows, holders
from missdiff.evaluation.report.stated import StatedAnalysis
from missdiff.schema.variable import Floats, Indices

Z_95 = 1.96
# The chance that any term is flagged in fresh real rows.
_FALSE_ALARM = 0.05
_JACKKNIFE_BLOCKS, _MOST_JACKKNIFE_ROWS = 10, 20_000


@dataclass(frozen=True)
class Coefficient:
    """With its standard error. Both are NaN where the rows cannot estimate it."""

    estimate: float
    error: float

    def distance(self, other: "Coefficient") -> float:
        """In standard errors of the difference."""
        return abs(self.estimate - other.estimate) / math.hypot(self.error, other.error)


@dataclass(frozen=True)
class ComparedTerm:
    """One term in both tables.

    Attributes:
        with_same_gaps: In the synthetic rows that would have been complete. None if all of them would.
        shift: From the real estimate to the synthetic one, in real standard errors.
        z: The lesser of the two synthetic estimates' distances from the real one.
        limit: The largest `z` that chance explains.
    """

    name: str
    real: Coefficient
    synthetic: Coefficient
    with_same_gaps: Coefficient | None
    shift: float
    z: float
    limit: float

    @property
    def moved(self) -> bool:
        return self.z > self.limit

    @property
    def is_gross(self) -> bool:
        """Beyond doubt, and by over half of the real coefficient."""
        return self.z > 2 * self.limit and abs(self.shift) * self.real.error > abs(self.real.estimate) / 2

    @property
    def explained_by_gaps(self) -> bool:
        return not self.moved and self.real.distance(self.synthetic) > self.limit


@dataclass(frozen=True)
class ComparedAnalysis:
    """`withheld` counts the terms that rest on too few people to be shown."""

    formula: str
    family: str
    real_rows: int
    synthetic_rows: int
    terms: list[ComparedTerm]
    withheld: int


def compare_coefficients(
    stated: StatedAnalysis, synthetic: pd.DataFrame, made: PersonRows, amputed: Floats
) -> ComparedAnalysis:
    """`made` holds the `synthetic` rows, and `amputed` their values with gaps like the real ones."""
    original, model = stated.original, stated.model
    real, real_rows, df = _fit(stated, original.values, stated.clusters(original.frame, original.people))
    clusters = stated.clusters(synthetic, made.people)
    delivered, synthetic_rows, _ = _fit_if_possible(stated, made.values, clusters)
    same_gaps, fewer_rows, _ = _fit_if_possible(stated, amputed, clusters)

    table = stated.table(original.values).dropna()
    people = dict(zip(model.terms, holders(model.design(table) != 0, original.people[table.index]), strict=True))
    names = [name for name in real if people[name] >= original.schema.rare]
    if not names:
        raise MissDiffError(f"No term of {model.formula.text!r} can be estimated from enough real people.")
    limit, terms = float(stdtrit(df, 1 - _FALSE_ALARM / 2 / len(names))), []
    for name in names:
        ours, theirs = real[name], delivered.get(name, Coefficient(math.nan, math.nan))
        second = same_gaps.get(name) if fewer_rows < synthetic_rows else None
        z = min(ours.distance(theirs), ours.distance(second or theirs))
        terms.append(ComparedTerm(name, ours, theirs, second, (theirs.estimate - ours.estimate) / ours.error, z, limit))
    return ComparedAnalysis(model.formula.text, model.family, real_rows, synthetic_rows, terms, len(real) - len(names))


def _fit(stated: StatedAnalysis, values: Floats, clusters: Indices | None) -> tuple[dict[str, Coefficient], int, float]:
    """The terms that can be estimated, the rows that were used, and the degrees of freedom.

    Each error is the largest of three. The model's is too small for overdispersed or clustered rows, and the sandwich
    where a few rows have much leverage. The jackknife sees those, but is noisy.
    """
    clusters = np.arange(len(values)) if clusters is None else clusters
    plain, robust = stated.fit(values, None), stated.fit(values, clusters)
    largest = np.fmax.reduce([plain.bse, robust.bse, _jackknife(stated, values, clusters).reindex(plain.params.index)])
    # An exact equation has no error but that of rounding.
    errors = np.maximum(largest, 1e-9 * (1 + plain.params.abs()))
    found = {str(name): Coefficient(float(value), float(errors[name])) for name, value in plain.params.dropna().items()}
    return found, plain.nobs, max(robust.df_resid, 1)


def _jackknife(stated: StatedAnalysis, values: Floats, clusters: Indices) -> pd.Series:
    """Standard errors from leaving out each block of clusters in turn. Empty for a long table."""
    blocks, fits = pd.factorize(clusters)[0] % _JACKKNIFE_BLOCKS, []
    for block in np.unique(blocks) if len(values) <= _MOST_JACKKNIFE_ROWS else ():
        with suppress(MissDiffError, np.linalg.LinAlgError):
            fits.append(stated.fit(values[blocks != block], None).params)
    # A block that alone holds a term changes the meaning of the others.
    estimates = pd.DataFrame(fits).dropna(axis="columns", how="all").dropna()
    return ((len(estimates) - 1) * estimates.var(ddof=0)) ** 0.5


def _fit_if_possible(
    stated: StatedAnalysis, values: Floats, clusters: Indices | None
) -> tuple[dict[str, Coefficient], int, float]:
    """That the synthetic rows do not allow the analysis is a finding, and no reason to lose the report."""
    try:
        return _fit(stated, values, clusters)
    except MissDiffError, np.linalg.LinAlgError:
        return {}, 0, 1
