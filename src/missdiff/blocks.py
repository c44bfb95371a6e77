"""Work on a table that is too long for memory, block by block, without splitting a group."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from missdiff.frames import to_pandas
from missdiff.model import MissDiff
from missdiff.schema.table import Schema

FEWEST_GROUPS_TO_LEARN = 100
GROUPS_PER_BLOCK, SPARE_SHARE = 10, 0.2


@dataclass(frozen=True)
class ClusterSample:
    """Which rows to learn from: a `share` of the groups by their key's hash, and of each the first `most_rows`.

    A uniform sample would leave most groups one row. Without a `key`, the table is one series.
    """

    key: Hashable
    share: float
    most_rows: int

    @classmethod
    def plan(cls, uniform: pd.DataFrame, rows: int, options: Mapping[str, Any]) -> "ClusterSample | None":
        """From a `uniform` sample of a table of `rows` rows, and the fit's options. None for independent rows."""
        person = Schema.infer(uniform, options.get("columns"), group=options.get("group")).person
        if person is None:
            return None if options.get("time") in (None, False) else cls(None, 1.0, len(uniform))
        groups = uniform.iloc[:, person].nunique()
        if groups * len(uniform) / rows >= FEWEST_GROUPS_TO_LEARN:
            return cls(uniform.columns[person], len(uniform) / rows, len(uniform))
        share = min(1.0, FEWEST_GROUPS_TO_LEARN / groups)
        return cls(uniform.columns[person], share, math.ceil(len(uniform) / (share * groups)))


def block_rows(model: MissDiff, usual: int, total: int) -> int:
    """How many of `total` synthetic rows to make at once: all of a series, and a multiple of the mean group."""
    if (groups := model.groups_) is None:
        return usual
    if groups.key is None:
        return max(total, 1)
    size = round(model.rows_ / groups.total)
    return size * max(usual // size, GROUPS_PER_BLOCK)


def sample_block(model: MissDiff, start: int, size: int, total: int, **options: Any) -> Any:
    """The synthetic rows from `start` on. In all but the last block, whole groups are picked to fill it exactly."""
    count = min(size, total - start)
    if model.groups_ is None:
        return model.sample(count, start=start, **options)
    spare = int(SPARE_SHARE * count) * (start + count < total)
    # The spare rows use up numbered identifiers too.
    table = model.sample(count + spare, start=2 * start, **options)
    if not spare:
        return table
    rows, container = to_pandas(table)
    group = rows.groupby(model.groups_.key, sort=False).ngroup().to_numpy()
    sizes, room = np.bincount(group), count
    is_picked = np.zeros(len(sizes), bool)
    for at, rows_of_group in enumerate(sizes[:-1].tolist()):
        is_picked[at] = rows_of_group <= room
        room -= rows_of_group * is_picked[at]
    # Where no group is small enough for the last few rows, one is cut short.
    picked = np.argsort(~is_picked[group], kind="stable")[:count]
    return container.restore(rows.iloc[picked].reset_index(drop=True))
