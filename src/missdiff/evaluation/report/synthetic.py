"""The numbers on synthetic rows: how like the real ones they are, and what they give away."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.comparison import Comparison, Utility
from missdiff.evaluation.copies import find_replay, measure_copies
from missdiff.evaluation.disclosure import FEWEST_UNSEEN, Disclosure, Measure, measure_disclosure
from missdiff.evaluation.person_rows import count_people
from missdiff.evaluation.report.coefficients import ComparedAnalysis, compare_coefficients
from missdiff.evaluation.report.group_profiles import attack_groups
from missdiff.evaluation.report.groups import Groups, compare_groups
from missdiff.evaluation.report.margins import BlankShares, Margin, Pair, compare_blanks, compare_margins, compare_pairs
from missdiff.evaluation.report.missingness import Gaps
from missdiff.evaluation.report.near_rules import NearRule, check_near_rules
from missdiff.evaluation.report.original import OriginalTable, RuleCheck
from missdiff.evaluation.report.second_fit import hold_out_rows, settled_kinds
from missdiff.evaluation.report.stated import StatedAnalysis
from missdiff.privacy.identifiers import by_cardinality
from missdiff.schema.column import Column, Guess
from missdiff.schema.series import as_text
from missdiff.schema.variable import Floats

if TYPE_CHECKING:
    from missdiff.model import MissDiff

_HARMLESS_OVERLAP = 0.05
# A key or a full name is hardly ever shared. A column in which this share of the cells are is a long list of labels.
_SHARED_CELLS = 0.05


@dataclass(frozen=True)
class Synthetic:
    """All that a report says of synthetic rows, as they were delivered.

    Attributes:
        detection: The AUC of boosted trees that tell them from real rows.
        detection_with_same_gaps, utility_with_same_gaps: After they were given the real table's missing values.
            None if they lack none.
        detection_people: How many people the smaller side of that test has.
        copies: The share of them that equal a row that one real person alone has.
        replays: The same in `replayed_columns` only, the most suspect set. None if there was no set to try.
        identifiers_shown, rare_labels_shown: By column, how many of their cells hold a real one.
        unseen: Where real rows that training never saw came from: "holdout", "second fit", or None.
        disclosure: None if there were no such rows, or too few.
        groups, group_disclosure: How rows belong together, and the same attack on whole groups. None for a flat table.
    """

    rows: int
    people: int
    columns: list[Margin]
    blanks: list[BlankShares]
    pairs: list[Pair]
    shape_error: float | None
    trend_error: float | None
    detection: float
    detection_with_same_gaps: float | None
    detection_people: int
    target: str | None
    utility: Utility | None
    utility_with_same_gaps: Utility | None
    analysis: ComparedAnalysis | None
    rules: list[RuleCheck]
    near_rules: list[NearRule]
    copies: Measure
    replays: Measure | None
    replayed_columns: list[str]
    identifiers_shown: dict[str, int]
    rare_labels_shown: dict[str, int]
    unseen: str | None
    disclosure: Disclosure | None
    groups: Groups | None
    group_disclosure: Disclosure | None


def judge_synthetic(
    original: OriginalTable,
    gaps: Gaps,
    synthetic: pd.DataFrame,
    model: "MissDiff | None",
    holdout: pd.DataFrame | None,
    target: Hashable | None,
    stated: StatedAnalysis | None,
) -> Synthetic:
    compare = partial(
        Comparison,
        columns=settled_kinds(original),
        # The search for people is slow, and need not be repeated where it found none.
        group=original.settings.group if original.schema.counts_people else False,
        not_applicable=original.settings.not_applicable,
        rare=original.settings.rare,
        random_state=original.seed,
    )
    if holdout is not None:
        _refuse_overlap(original, holdout)
    comparison = compare(original.frame, synthetic, holdout=holdout)
    made = original.read(synthetic, "synthetic")
    amputed = np.where(np.isnan(comparison.amputed), np.nan, made.values)
    # Gaps that nothing predicts only thin a column out, and the shares after them differ by noise.
    driven = gaps.driven
    margins = [m if m.name in driven else replace(m, after_gaps=None) for m in compare_margins(original, made, amputed)]
    errors = [margin.error for margin in margins if not np.isnan(margin.error)]
    pairs, trend_error = compare_pairs(original, made, amputed)

    tested, unseen = comparison, None if holdout is None else "holdout"
    tables = [original.frame, synthetic, *([] if holdout is None else [holdout])]
    if holdout is None and model is not None:
        unseen = "second fit"
        if trial := hold_out_rows(original, model, len(synthetic)):
            tested = compare(trial.training, trial.synthetic, holdout=trial.holdout)
            tables = [trial.training, trial.synthetic, trial.holdout]
    disclosure = None
    if tested.holdout is not None and count_people(tested.rows["holdout"].people) >= FEWEST_UNSEEN:
        disclosure = measure_disclosure(tested, original.seed)

    unseen_rows = original.read(holdout, "holdout") if holdout is not None and disclosure else None
    replay = find_replay(original.rows, made, original.encoding.categorical, original.rng())
    identifiers, rare_labels = _withheld_cells_shown(original, synthetic, made.values)
    people, opposed = count_people(made.people), comparison.rows.get("holdout", original.rows)
    return Synthetic(
        rows=len(synthetic),
        people=people,
        columns=margins,
        blanks=compare_blanks(original, made),
        pairs=pairs,
        shape_error=float(np.mean(errors)) if errors else None,
        trend_error=trend_error,
        detection=comparison.detection(as_delivered=True),
        detection_with_same_gaps=comparison.detection() if comparison.gains_gaps else None,
        detection_people=min(people, count_people(opposed.people)),
        target=None if target is None else str(target),
        utility=None if target is None else tested.utility(target, as_delivered=True),
        utility_with_same_gaps=tested.utility(target) if target is not None and tested.gains_gaps else None,
        analysis=compare_coefficients(stated, synthetic, made, amputed) if stated else None,
        rules=original.check_rules(made.values),
        near_rules=check_near_rules(original, made),
        copies=measure_copies(original.rows, made, unseen_rows),
        replays=replay.matches if replay else None,
        replayed_columns=[original.names[j] for j in replay.columns] if replay else [],
        identifiers_shown=identifiers,
        rare_labels_shown=rare_labels,
        unseen=unseen,
        disclosure=disclosure,
        groups=compare_groups(original, synthetic, made.values, amputed),
        group_disclosure=attack_groups(original, tables) if disclosure else None,
    )


def _refuse_overlap(original: OriginalTable, holdout: pd.DataFrame) -> None:
    """Training rows in the holdout would lie as near to the synthetic rows as any, and so hide a leak."""
    shared = measure_copies(original.rows, original.read(holdout, "holdout"))
    found = original.schema.header.locate(holdout.columns)
    aligned = holdout.iloc[:, list(found.values())].set_axis(list(found), axis="columns")
    frame = original.frame
    both = pd.concat([frame.set_axis(range(frame.shape[1]), axis="columns"), aligned])
    ours, theirs = np.split(original.encoding.people(both.set_axis(frame.columns, axis="columns")), [len(frame)])
    if max(shared.value - shared.limit, np.isin(theirs, ours).mean()) > _HARMLESS_OVERLAP:
        raise MissDiffError(
            "The holdout shares rows or people with the real table. Give rows of people whom the model never saw, "
            "and as the table only the rows that it learned from."
        )


def _withheld_cells_shown(
    original: OriginalTable, synthetic: pd.DataFrame, values: Floats
) -> tuple[dict[str, int], dict[str, int]]:
    """By column, how many synthetic cells hold a real identifier or text, and how many a rare label."""
    identifiers = {}
    rare_labels = {
        variable.name: int(np.isin(column, np.take(variable.support, variable.withheld)).sum())
        for variable, column in zip(original.schema.variables, values.T, strict=True)
        if variable.withheld
    }
    for position, found in original.schema.header.locate(synthetic.columns).items():
        column, cells = original.schema.columns[position], original.frame.iloc[:, position]
        real = cells.dropna().astype(str).to_numpy()
        if column.kind not in ("identifier", "text") or _counts_rows(real):
            continue
        made = synthetic.iloc[:, found].dropna().astype(str)
        holders = pd.Series(original.people[cells.notna().to_numpy()]).groupby(real).transform("nunique").to_numpy()
        common = holders >= original.schema.rare
        if column.kind == "text":
            identifiers[column.name] = int(made.isin(real[~common]).sum())
        elif common.mean() >= _SHARED_CELLS and _is_withheld_for_cardinality(column, cells):
            rare_labels[column.name] = int(made.isin(real[~common]).sum())
        else:
            identifiers[column.name] = int(made.isin(real).sum())
    return {name: n for name, n in identifiers.items() if n}, {name: n for name, n in rare_labels.items() if n}


def _is_withheld_for_cardinality(column: Column, cells: pd.Series) -> bool:
    """Whether only its many different values speak against it, and not its name or what they look like."""
    return by_cardinality(column.name, as_text(cells).nunique(), cells.count()) == Guess(column.kind, column.reason)


def _counts_rows(identifiers: np.ndarray) -> bool:
    """Whether they only run 1, 2, 3, as another tool's made-up ones would too."""
    numbers = pd.to_numeric(pd.Series(identifiers), errors="coerce")
    return bool(numbers.between(0, len(numbers)).all())
