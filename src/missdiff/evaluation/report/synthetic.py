"""The numbers on synthetic rows: how like the real ones they are, and what they give away."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.comparison import Comparison, Utility
from missdiff.evaluation.disclosure import FEWEST_UNSEEN, Disclosure, Measure, measure_copies, measure_disclosure
from missdiff.evaluation.report.gaps import Gaps
from missdiff.evaluation.report.margins import Margin, Pair, compare_margins, compare_pairs
from missdiff.evaluation.report.second_fit import hold_out_rows, settled_kinds
from missdiff.evaluation.report.subject import RuleCheck, Subject
from missdiff.tables.variable import Floats

if TYPE_CHECKING:
    from missdiff.model import MissDiff

_HARMLESS_OVERLAP = 0.05


@dataclass(frozen=True)
class Synthetic:
    """All that a report says of synthetic rows.

    Attributes:
        detection: The AUC of boosted trees that tell them from real rows.
        copies: The share of them that equal a unique real row.
        identifiers_shown, rare_labels_shown: By column, how many of their cells hold a real one.
        unseen: Where real rows that training never saw came from: "holdout", "second fit", or None.
        disclosure: None if there were no such rows, or too few.
    """

    rows: int
    columns: list[Margin]
    pairs: list[Pair]
    shape_error: float | None
    trend_error: float | None
    detection: float
    target: str | None
    utility: Utility | None
    rules: list[RuleCheck]
    copies: Measure
    identifiers_shown: dict[str, int]
    rare_labels_shown: dict[str, int]
    unseen: str | None
    disclosure: Disclosure | None


def judge_synthetic(
    subject: Subject,
    gaps: Gaps,
    synthetic: pd.DataFrame,
    model: "MissDiff | None",
    holdout: pd.DataFrame | None,
    target: Hashable | None,
) -> Synthetic:
    def compare(real: pd.DataFrame, made: pd.DataFrame, unseen: pd.DataFrame | None) -> Comparison:
        kinds, rare = settled_kinds(subject), subject.schema.rare
        return Comparison(real, made, holdout=unseen, columns=kinds, rare=rare, random_state=subject.seed)

    if holdout is not None:
        _refuse_overlap(subject, holdout)
    comparison = compare(subject.frame, synthetic, holdout)
    values = subject.encoding.values(synthetic, "synthetic")
    sieved = np.where(np.isnan(comparison.sieved), np.nan, values)
    # Gaps that nothing predicts only thin a column out, and the shares after them differ by noise.
    driven = gaps.driven
    margins = [m if m.name in driven else replace(m, after_gaps=None) for m in compare_margins(subject, values, sieved)]
    errors = [margin.error for margin in margins if not np.isnan(margin.error)]
    pairs, trend_error = compare_pairs(subject, sieved)

    training, tested, unseen = subject.frame, comparison, None if holdout is None else "holdout"
    if holdout is None and model is not None:
        unseen = "second fit"
        if trial := hold_out_rows(subject, model, len(synthetic)):
            training, holdout = trial.training, trial.holdout
            tested = compare(training, trial.synthetic, holdout)
    disclosure = None
    if holdout is not None:
        people, unseen_people = subject.schema.people(training), subject.schema.people(holdout)
        if (len(holdout) if unseen_people is None else len(np.unique(unseen_people))) >= FEWEST_UNSEEN:
            disclosure = measure_disclosure(tested, people, unseen_people, subject.seed)

    unseen_values = subject.encoding.values(holdout) if unseen == "holdout" and disclosure else None
    return Synthetic(
        rows=len(synthetic),
        columns=margins,
        pairs=pairs,
        shape_error=float(np.mean(errors)) if errors else None,
        trend_error=trend_error,
        detection=comparison.detection(),
        target=None if target is None else str(target),
        utility=None if target is None else tested.utility(target),
        rules=subject.check_rules(values),
        copies=measure_copies(subject.values, values, unseen_values),
        identifiers_shown=_identifiers_shown(subject, synthetic),
        rare_labels_shown=_rare_labels_shown(subject, values),
        unseen=unseen,
        disclosure=disclosure,
    )


def _refuse_overlap(subject: Subject, holdout: pd.DataFrame) -> None:
    """Training rows in the holdout would lie as near to the synthetic rows as any, and so hide a leak."""
    shared = measure_copies(subject.values, subject.encoding.values(holdout, "holdout"))
    overlap = shared.value - shared.limit
    person = subject.schema.person
    if person is not None and (found := subject.schema.layout.locate(holdout.columns).get(person)) is not None:
        overlap = max(overlap, holdout.iloc[:, found].isin(subject.frame.iloc[:, person].dropna()).mean())
    if overlap > _HARMLESS_OVERLAP:
        raise MissDiffError(
            "The holdout shares rows or people with the real table. Give rows of people whom the model never saw, "
            "and as the table only the rows that it learned from."
        )


def _identifiers_shown(subject: Subject, synthetic: pd.DataFrame) -> dict[str, int]:
    shown = {}
    for position, found in subject.schema.layout.locate(synthetic.columns).items():
        column, real = subject.schema.columns[position], subject.frame.iloc[:, position].dropna()
        if column.kind in ("identifier", "text") and not _counts_rows(real):
            shown[column.name] = int(synthetic.iloc[:, found].dropna().astype(str).isin(real.astype(str)).sum())
    return {name: cells for name, cells in shown.items() if cells}


def _counts_rows(identifiers: pd.Series) -> bool:
    """Whether they only run 1, 2, 3, as another tool's made-up ones would too."""
    numbers = pd.to_numeric(identifiers.astype(str), errors="coerce")
    return bool(numbers.between(0, len(numbers)).all())


def _rare_labels_shown(subject: Subject, values: Floats) -> dict[str, int]:
    counts = {
        variable.name: int(np.isin(column, np.take(variable.support, variable.withheld)).sum())
        for variable, column in zip(subject.schema.variables, values.T, strict=True)
        if variable.withheld
    }
    return {name: cells for name, cells in counts.items() if cells}
