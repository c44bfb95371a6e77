"""Find where a row that is short of cells has lost them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from missdiff.tables import cells
from missdiff.tables.cells import Look
from missdiff.tables.variable import Indices

UNKNOWN = -1
_COMPARED_ROWS = 5_000


def find_breaks(short: pa.Table, lengths: NDArray[np.int64], whole: pa.Table) -> Indices:
    """For each short row, padded at the right, the column at which its lost cells begin, going by the whole rows.

    That is its end, as spreadsheets leave out empty cells there, unless this puts a word among numbers or the like.
    Then it is the one place at which most of its cells are seen in their columns, or else UNKNOWN.
    """
    width = short.num_columns
    breaks = lengths.astype(np.intp)
    known = [cells.distinct(column) for column in whole[:_COMPARED_ROWS].columns]
    usual = [np.unique(np.append(cells.looks(column), Look.GAP)) for column in known]
    rows = [pc.utf8_trim_whitespace(column) for column in short.columns]
    looks = [cells.looks(column) for column in rows]
    # Among words anything may stand, and a column that is empty in the whole rows says nothing.
    open_ = [Look.WORD in kinds or not kinds.any() for kinds in usual]
    fits = np.all([open_[at] | np.isin(looks[at], usual[at]) for at in range(width)], axis=0)
    for index in np.flatnonzero(~fits):
        length = breaks[index]
        # seen[0] is for a cell that stays in its column, and seen[1] for one that moves right by the cells lost.
        seen = np.array(
            [
                [
                    (known[at + shift].index(rows[at][index]).as_py() >= 0)
                    + (looks[at][index] in usual[at + shift]) * width
                    for at in range(length)
                ]
                for shift in (0, width - length)
            ]
        )
        scores = np.r_[0, np.cumsum(seen[0] - seen[1])]
        breaks[index] = scores.argmax() if (scores == scores.max()).sum() == 1 else UNKNOWN
    return breaks
