"""The numbers on a multiple imputation, beyond those that any imputed table has."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.report.imputed import Imputed
from missdiff.evaluation.report.original import OriginalTable
from missdiff.evaluation.report.stated import StatedAnalysis
from missdiff.frames import to_pandas
from missdiff.inference.analyses import Analysis
from missdiff.inference.diagnostics import Precision, Trace, assess_traces, precision_of, round_up_copies
from missdiff.inference.pooling import pool
from missdiff.schema.variable import Floats
from missdiff.wording import counted, percent

if TYPE_CHECKING:
    from missdiff.inference.imputations import Copies


@dataclass(frozen=True)
class PooledTerm(Precision):
    estimate: float
    ci_low: float
    ci_high: float
    p_value: float


@dataclass(frozen=True)
class Multiple:
    """Convergence, and the cost of the gaps.

    Attributes:
        terms: Of the analysis, if one was given or stated.
        confidence, ratios: Of their intervals, and whether they were exponentiated.
        means: Of each column that has imputed values. For labels it is the share of the commonest.
        traces: Of the iterative samplers, if any ran.
    """

    m: int
    terms: list[PooledTerm]
    confidence: float
    ratios: bool
    means: list[Precision]
    traces: list[Trace]
    methods_text: str

    @property
    def least_precise(self) -> Precision:
        """The estimate that needs most copies. The columns' means stand in for an analysis."""
        return max(self.terms or self.means, key=lambda estimate: estimate.monte_carlo_error)

    @property
    def copies_needed(self) -> int:
        return self.least_precise.copies_needed

    @property
    def copies_advised(self) -> int:
        return round_up_copies(self.copies_needed)


def pool_analysis(
    original: OriginalTable, copies: "Copies", analysis: Analysis | None, options: dict[str, Any]
) -> pd.DataFrame | None:
    """The analysis that was given, or else the one that the copies were made for."""
    if analysis is not None:
        return copies.pool(analysis, **options)
    if (formula := copies._options.get("formula")) is None:
        if options:
            raise MissDiffError(f"The option {next(iter(options))} goes with an analysis. Give one, or leave it out.")
        return None
    first = original.encoding.values(copies[0])
    stated = StatedAnalysis(original, formula, copies._options.get("family"), first, with_rare_labels=True)

    def fit(table: Any) -> tuple[pd.Series, pd.Series, float]:
        frame = to_pandas(table)[0]
        found = stated.fit(original.encoding.values(frame), stated.clusters(frame, original.people))
        return found.params.dropna(), found.bse.dropna() ** 2, found.df_resid

    left_empty = stated.table(first).isna().any(axis=None)
    return copies.pool(fit, **{"allow_dropped_rows": bool(left_empty)} | options)


def judge_multiple(
    original: OriginalTable, copies: "Copies", imputed: Imputed, pooled: pd.DataFrame | None, options: dict[str, Any]
) -> Multiple:
    """`pooled` is what `Copies.pool` gave for the analysis, with these `options`."""
    m, terms = len(copies), []
    if pooled is not None:
        results = pooled[["estimate", "ci_low", "ci_high", "p_value"]].to_dict("records")
        terms = [PooledTerm(**vars(a), **b) for a, b in zip(precision_of(pooled, m), results, strict=True)]
    filled = [original.names.index(column.name) for column in imputed.columns]
    means = _pool_means(original, (original.encoding.values(frame) for frame in copies._frames()), filled)
    traces = assess_traces({name: draws for step in copies._accounts() for name, draws in step.traces.items()})
    text = " ".join([copies.methods_text(), *_checks_text(imputed, terms, traces)])
    scale = options.get("confidence", 0.95), bool(options.get("exponentiate"))
    return Multiple(m, terms, *scale, sorted(precision_of(means, m), key=lambda mean: -mean.fmi), traces, text)


def _pool_means(original: OriginalTable, copies: Iterable[Floats], columns: list[int]) -> pd.DataFrame:
    """With sandwich variances, since a person's rows are not independent."""
    categorical, means, variances = original.encoding.categorical[columns], [], []
    commonest = pd.DataFrame(original.values[:, columns]).mode().reindex([0]).to_numpy()
    for copy in copies:
        values = copy[:, columns]
        cells = pd.DataFrame(np.where(categorical & ~np.isnan(values), values == commonest, values))
        means.append(cells.mean())
        variances.append(((cells - means[-1]).groupby(original.people).sum() ** 2).sum() / cells.count() ** 2)
    return pool(means, variances).set_axis([original.names[j] for j in columns])


def _checks_text(imputed: Imputed, terms: list[PooledTerm], traces: list[Trace]) -> list[str]:
    """Sentences for the methods text. They give what the report measured, good or bad, and claim no inspection."""
    sentences = []
    if traces:
        drifting = sum(trace.drifts for trace in traces)
        sentences.append(
            f"Of {counted(len(traces), 'statistic')} monitored for convergence, {drifting or 'none'} showed a trend in "
            "the second half of the iterations."
        )
    if (calibration := imputed.calibration) and calibration.numbers:
        sentences.append(
            f"When {counted(calibration.numbers, 'observed numerical value')} were hidden at random and the imputation "
            f"was repeated, {calibration.nominal[0]:.0%} intervals of the imputed values contained "
            f"{calibration.coverage[0]:.0%} of them."
        )
    if terms:
        sentences.append(
            f"The largest fraction of missing information was {max(term.fmi for term in terms):.2f}, and the largest "
            f"Monte Carlo error was {percent(max(term.monte_carlo_error for term in terms))} of a standard error."
        )
    return sentences
