"""Each group as one row, so that the tests on rows can judge whole groups."""

from typing import Any

import numpy as np
import pandas as pd

from missdiff.evaluation.comparison import Comparison
from missdiff.evaluation.disclosure import FEWEST_UNSEEN, Disclosure, measure_disclosure
from missdiff.evaluation.report.original import OriginalTable
from missdiff.groups.grouping import Panel, has_key
from missdiff.schema.variable import Floats

_MOST_COLUMNS, _MOST_LABELS = 60, 4


def detect_groups(original: OriginalTable, ours: Panel, theirs: Panel, amputed: Floats) -> float:
    """The AUC of boosted trees that tell synthetic groups, given the real gaps, from real ones."""
    real, made = _profiles(original, ours, original.values, True), _profiles(original, theirs, amputed, True)
    return _compare(original, real, made).detection()


def attack_groups(original: OriginalTable, tables: list[pd.DataFrame]) -> Disclosure | None:
    """The disclosure tests on whole groups. `tables` are the training, synthetic and unseen rows.

    Noise can hide a copy of each single row and still cancel in the group's means.
    """
    if not (original.grouping and has_key(original.schema)):
        return None
    values = [original.encoding.values(table) for table in tables]
    real, made, unseen = (
        _profiles(original, original.arrange(table, cells), cells, False)
        for table, cells in zip(tables, values, strict=True)
    )
    if min(len(made), len(unseen)) < FEWEST_UNSEEN:
        return None
    return measure_disclosure(_compare(original, real, made, holdout=unseen), original.seed)


def _compare(original: OriginalTable, real: pd.DataFrame, made: pd.DataFrame, **others: Any) -> Comparison:
    kinds = dict.fromkeys(real.columns[real.notna().any()], "number")
    return Comparison(
        real, made, columns=kinds, group=False, not_applicable=False, random_state=original.seed, **others
    )


def _profiles(original: OriginalTable, panel: Panel, values: Floats, with_changes: bool) -> pd.DataFrame:
    """A group's size, and each column's mean or its common labels' shares. Perhaps also how the column changes."""
    assert original.grouping
    parts = [pd.Series(panel.sizes)]
    for j, column in enumerate(values[panel.order, :_MOST_COLUMNS].T):
        cells, is_label = pd.Series(column), original.schema.variables[j].kind == "category"
        by_group = cells.groupby(panel.group)
        if is_label:
            labels = pd.Series(original.values[:, j]).value_counts().index
            for label in labels[:-1][:_MOST_LABELS]:
                parts.append((cells == label).where(cells.notna()).astype(float).groupby(panel.group).mean())
        else:
            parts.append(by_group.mean())
        if not with_changes or j in original.grouping.constant:
            continue
        parts.append(by_group.nunique() if is_label else by_group.std())
        if original.time is not None and not is_label:
            steps = by_group.diff().groupby(panel.group)
            parts += [by_group.last() - by_group.first(), steps.min(), steps.max()]
    # Rounding errors would tell two spellings of the same numbers apart.
    return pd.concat(parts, axis=1, ignore_index=True).astype(np.float32).astype(float).add_prefix("x")
