"""The numbers on an imputed table: what was filled, and how well such fills match cells that were hidden."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.imputation import score_imputations
from missdiff.evaluation.report.margins import Margin, compare_margins
from missdiff.evaluation.report.original import OriginalTable, RuleCheck
from missdiff.evaluation.report.second_fit import CellTrial, Imputer, hide_some_cells, settled_kinds
from missdiff.schema.variable import Flags, Floats

MOST_COPIES_SHOWN = 20
# A file holds a number to about this precision, so a smaller difference is no change.
_SAME = 1e-6
_MANY_FILLS = 10
_FEWEST_HIDDEN = 30


@dataclass(frozen=True)
class Accuracy:
    """One column's error on hidden cells: of the model's best guess, and of the column's mean or commonest label.

    For a number it is the root mean square, in standard deviations. For a label it is the share that are wrong.
    """

    name: str
    is_number: bool
    cells: int
    error: float
    simple_error: float


@dataclass(frozen=True)
class Calibration:
    """Whether the draws vary as much as they should.

    Attributes:
        nominal, coverage: The share of hidden numbers that each interval should hold, and that it does.
        labels_agree, labels_right: How often a drawn label equals another draw, and how often the truth. The two
            are equal if the truth is like one more draw.
    """

    numbers: int
    labels: int
    nominal: list[float]
    coverage: list[float]
    labels_agree: float | None
    labels_right: float | None
    columns: list[Accuracy]


@dataclass(frozen=True)
class Imputed:
    """All that a report says of an imputed table.

    Attributes:
        left: Gaps that hide a value and were not filled.
        changed: Observed cells that are no longer the same.
        columns: Observed beside filled cells, for each column that has any filled.
        constant: The columns whose many gaps all got one value, though their observed cells vary.
        answers_filled: The columns in which a blank may be an answer in itself, and was filled.
        boxes_ticked: Those of them that hold one label, so that every fill says yes.
        best_guesses: Whether the user says that the fills are best guesses and not draws.
        refitted: Whether there was a model to fit again. `calibration` is None without one, or with too few cells.
    """

    filled: int
    left: int
    changed: int
    columns: list[Margin]
    rules: list[RuleCheck]
    constant: list[str]
    answers_filled: list[str]
    boxes_ticked: list[str]
    best_guesses: bool
    refitted: bool
    calibration: Calibration | None


def judge_imputed(
    original: OriginalTable, copies: Sequence[pd.DataFrame], imputer: Imputer | None, point: bool = False
) -> Imputed:
    """Judge one imputed table, or several copies together. A count is that of the copy which has most."""
    if len(copies[0]) != len(original.frame):
        raise MissDiffError(
            f"The imputed table has {len(copies[0]):,} rows, but the table has {len(original.frame):,}. "
            "Give the same rows in the same order."
        )
    values = np.array([original.encoding.values(copy, "imputed") for copy in copies])
    bounds = original.schema.bounds(original.frame)
    for j, (low, high) in bounds.items():
        # A draw beyond its detection limit says what the cell said.
        drawn = values[..., j]
        values[..., j] = np.where((low <= drawn) & (drawn <= high), original.values[:, j], drawn)
    was_gap = np.isnan(original.values)
    fills = np.where(was_gap, values, np.nan)
    filled = (~np.isnan(fills)).sum(axis=1)
    has_fills = filled.any(axis=0)
    # A censored cell has no true value to set a draw against.
    testable = has_fills & ~np.isin(np.arange(len(has_fills)), list(bounds))
    trial = hide_some_cells(original, imputer, testable) if imputer and testable.any() else None
    answers = [j for gate in original.structure.gates for j in gate.blanks if has_fills[j]]
    lost = was_gap & ~original.inapplicable
    checks = zip(*(original.check_rules(copy, same_rows=True) for copy in values), strict=True)
    return Imputed(
        filled=int(filled.sum(axis=1).max()),
        left=max(int((lost & np.isnan(copy) & ~original.structure.inapplicable(copy)).sum()) for copy in values),
        changed=max(int((~was_gap & ~np.isclose(copy, original.values, _SAME, 0)).sum()) for copy in values),
        columns=_compare_fills(original, fills),
        rules=[max(by_copy, key=lambda check: check.broken) for by_copy in checks],
        constant=list(compress(original.names, _one_value(original, np.vstack(list(fills)), len(copies)))),
        answers_filled=[original.names[j] for j in answers],
        boxes_ticked=[original.names[j] for j in answers if len(original.schema.variables[j].support) == 1],
        best_guesses=point,
        refitted=imputer is not None,
        calibration=_calibrate(original, trial) if trial else None,
    )


def _compare_fills(original: OriginalTable, fills: Floats) -> list[Margin]:
    """The columns that have any, the most first. `fills` is (copies, rows, columns)."""
    stacked = original.rows.take(np.tile(np.arange(fills.shape[1]), len(fills)))
    margins = compare_margins(original, replace(stacked, values=fills.reshape(stacked.values.shape)))
    if len(fills) > 1:
        for j, (margin, bins) in enumerate(zip(margins, original.bins, strict=True)):
            cells = math.ceil(margin.cells / len(fills))
            by_copy = [bins.shares(copy[:, j])[: len(margin.groups)] for copy in fills if cells >= _MANY_FILLS]
            margins[j] = replace(margin, cells=cells, by_copy=by_copy)
    return sorted((margin for margin in margins if margin.cells), key=lambda margin: -margin.cells)


def _one_value(original: OriginalTable, fills: Floats, copies: int) -> Flags:
    """Whether each column's fills are all the same, and of a value that most observed cells do not hold."""
    observed, filled = pd.DataFrame(original.values), pd.DataFrame(fills)
    unusual = (observed == filled.max()).sum() < observed.count() / 2
    return np.asarray((filled.count() >= _MANY_FILLS * copies) & (filled.nunique() == 1) & unusual)


def _calibrate(original: OriginalTable, trial: CellTrial) -> Calibration | None:
    encoding, kinds = original.encoding, settled_kinds(original)
    observed = pd.DataFrame(original.values)
    typical = np.where(encoding.categorical, observed.mode().iloc[0], observed.mean())
    simple = original.schema.fill(trial.incomplete, np.tile(typical, (len(trial.truth), 1)))
    scores = score_imputations(trial.truth, trial.incomplete, trial.draws, point=trial.point, columns=kinds)
    baseline = score_imputations(trial.truth, trial.incomplete, point=simple, columns=kinds)

    columns = []
    for (label, ours), (_, theirs) in zip(scores.by_column.iterrows(), baseline.by_column.iterrows(), strict=True):
        measure = "error_rate" if np.isnan(ours["rmse"]) else "rmse"
        if not np.isnan(ours[measure]):
            cells = round(ours["cells"] * (1 - ours["unfilled"]))
            columns.append(Accuracy(str(label), measure == "rmse", cells, float(ours[measure]), float(theirs[measure])))

    if sum(column.cells for column in columns) < _FEWEST_HIDDEN:
        return None

    truth = encoding.values(trial.truth)
    hidden_labels = np.isnan(encoding.values(trial.incomplete)) & ~np.isnan(truth) & encoding.categorical
    drawn = np.array([encoding.values(draw)[hidden_labels] for draw in trial.draws])
    filled = ~np.isnan(drawn).any(axis=0)
    drawn, true_labels = drawn[:, filled], truth[hidden_labels][filled]
    return Calibration(
        numbers=sum(column.cells for column in columns if column.is_number),
        labels=len(true_labels),
        nominal=scores.calibration["nominal"].tolist(),
        coverage=scores.calibration["coverage"].tolist(),
        labels_agree=float(np.mean([a == b for a, b in pairwise(drawn)])) if filled.any() else None,
        labels_right=float(np.mean(drawn == true_labels)) if filled.any() else None,
        columns=columns,
    )
