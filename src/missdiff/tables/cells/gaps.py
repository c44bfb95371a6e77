"""Which cells are ways to write a gap."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from missdiff.tables.cells.texts import Texts, distinct, match

GAPS_AMONG_VALUES = r"(?i)|\?|\.|na|n/a|n\.a\.|nan|nat|null|#n/a|#na|<na>|\\n"
_USUAL_GAPS_AMONG_LABELS = frozenset({"NA", "N/A", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N"})


def split_gaps(cells: pa.Array) -> tuple[pa.Array, set[str]]:
    """Split distinct cells into the others, and those that are gaps if the others are numbers or dates."""
    gaps = match(cells, GAPS_AMONG_VALUES)
    return cells.filter(~gaps), set(cells.filter(gaps).to_pylist())


def usual_gaps(texts: Texts) -> set[str]:
    """The cells, such as NA and NULL, that programs write for a missing label."""
    cells = distinct(texts)
    return set(cells.filter(pc.is_in(cells, pa.array(_USUAL_GAPS_AMONG_LABELS))).to_pylist())


def gaps_among_labels(usage: Counter[str], has_empty_cells: bool) -> set[str]:
    """What a gap looks like among labels, given how many of the file's other columns use each kind of gap.

    `NA` may be North America or "no alley". It is taken for a label in a file that leaves its gaps empty.
    """
    preferred = {gap for gap, columns in usage.items() if columns > usage[""]}
    return {"", "?"} | preferred | (set() if has_empty_cells else _USUAL_GAPS_AMONG_LABELS)
