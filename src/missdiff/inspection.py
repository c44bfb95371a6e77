"""What can be said about a table without training: its columns, gaps, rules and suspicious values."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from missdiff.display import as_html
from missdiff.frames import to_pandas
from missdiff.groups.grouping import Grouping
from missdiff.io.tables import ReadOptions, Source, open_table
from missdiff.notices import blanks_in_doubt
from missdiff.rules.structure import Structure
from missdiff.schema.column import Column
from missdiff.schema.suspects import SuspectedCode, lookalike_labels, suspected_codes
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags
from missdiff.wording import counted, listing

_PATTERNS_SHOWN = 5


@dataclass(frozen=True)
class ColumnFacts:
    """How a column is read, why, and how many of its cells are gaps."""

    name: str
    kind: str
    reason: str
    modelled: bool
    gaps: int


@dataclass(frozen=True)
class GapPattern:
    """How many rows have gaps in exactly these columns."""

    columns: list[str]
    rows: int


@dataclass(frozen=True)
class Inspection:
    """The findings. Counts are of the `rows_inspected`, which are a uniform sample if the file is long."""

    rows: int
    rows_inspected: int
    gaps: int
    columns: list[ColumnFacts]
    gap_patterns: list[GapPattern]
    rules: list[str]
    not_applicable: list[str]
    suspected_codes: list[SuspectedCode]
    withheld: list[str]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        """The same as plain dictionaries and lists."""
        return asdict(self)

    def __repr__(self) -> str:
        table = self._columns()
        cells = [tuple(table), *table.itertuples(index=False)]
        widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
        lines = [self._headline(), ""]
        lines += [
            f"{name:{widths[0]}}  {kind:{widths[1]}}  {gaps:>{widths[2]}}  {why}" for name, kind, gaps, why in cells
        ]
        for title, entries in self._sections().items():
            lines += ["", title, *(f"  {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return as_html(self._headline(), self._columns(), self._sections())

    def _headline(self) -> str:
        rows = self.rows_inspected
        gaps = f"{counted(self.gaps, 'gap')} ({self.gaps / (rows * len(self.columns)):.1%})"
        sampled = f" in a uniform sample of {rows:,} rows" * (rows < self.rows)
        return f"{counted(self.rows, 'row')}, {counted(len(self.columns), 'column')}, {gaps}{sampled}"

    def _columns(self) -> pd.DataFrame:
        rows = [
            (
                column.name.replace("\n", " "),
                column.kind,
                f"{column.gaps:,} ({column.gaps / self.rows_inspected:.1%})" if column.gaps else "",
                column.reason + "; not learned" * (not column.modelled),
            )
            for column in self.columns
        ]
        return pd.DataFrame(rows, columns=["Column", "Read as", "Gaps", "Why"], dtype=object)

    def _sections(self) -> dict[str, list[str]]:
        patterns = [
            f"{counted(pattern.rows, 'row')}: {listing(pattern.columns) if pattern.columns else 'no gap'}"
            for pattern in self.gap_patterns
        ]
        return {
            "Commonest patterns of gaps": patterns if self.gaps else [],
            "Rules": self.rules or ["None."],
            "Not applicable": self.not_applicable,
            "Possible codes for a gap": list(map(str, self.suspected_codes)),
            "Withheld from synthetic rows": self.withheld,
            "Notes": self.notes,
        }


def inspect_table(
    data: Any = None,
    /,
    *,
    table: Any = None,
    query: str | None = None,
    columns: Mapping[Any, str] | None = None,
    rules: Sequence[str] = (),
    find_rules: bool = True,
    not_applicable: bool | Sequence[str] | Mapping[str, bool] = True,
    group: Hashable = None,
    time: Hashable = None,
    rare: int = 5,
) -> Inspection:
    """Inspect a table, a file or a database. `table` and `query` are as for `read_table`, the rest as for MissDiff.

    >>> import pandas as pd
    >>> found = inspect_table(pd.DataFrame({"age": [31, 45, -999, 52, -999, None]}))
    >>> found.columns[0].kind, found.gaps, found.suspected_codes[0].value
    ('whole number', 1, '-999')
    """
    if data is None:
        data, table = table, None
    if isinstance(data, str | os.PathLike):
        data = open_table(data, ReadOptions(columns=columns or {}, table=table, query=query))
    if isinstance(data, Source):
        frame, rows, notes, columns = data.sample, data.rows, data.notes, data.kinds | dict(columns or {})
    else:
        frame = to_pandas(data)[0]
        rows, notes = len(frame), []
    schema = Schema.infer(frame, columns, rare, group)
    values = schema.encode(frame)
    structure = Structure.find(values, schema, rules=rules, find_rules=find_rules, not_applicable=not_applicable)
    grouping = Grouping.find(frame, schema, values, group, time)
    described = schema.descriptions()
    gaps = frame.isna().to_numpy(copy=True)
    gaps[:, schema.positions] = np.isnan(values)
    return Inspection(
        rows=rows,
        rows_inspected=len(frame),
        gaps=int(gaps.sum()),
        columns=[
            ColumnFacts(column.name, column.kind, column.reason, column.modelled, count)
            for column, count in zip(described, gaps.sum(axis=0).tolist(), strict=True)
        ],
        gap_patterns=_commonest_patterns(gaps, described),
        rules=structure.rule_texts(),
        not_applicable=structure.gate_texts(),
        suspected_codes=suspected_codes(frame),
        withheld=schema.withheld_notes(),
        notes=[
            *notes,
            *schema.warnings(),
            *schema.people_notes(),
            *(grouping.describe(schema) if grouping else []),
            *structure.warnings,
            *blanks_in_doubt(structure),
            *lookalike_labels(schema),
        ],
    )


def _commonest_patterns(gaps: Flags, columns: Sequence[Column]) -> list[GapPattern]:
    packed = np.ascontiguousarray(np.packbits(gaps, axis=1))
    _, examples, counts = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_counts=True)
    return [
        GapPattern([columns[at].name for at in np.flatnonzero(gaps[examples[pattern]]).tolist()], int(counts[pattern]))
        for pattern in np.argsort(-counts, kind="stable")[:_PATTERNS_SHOWN]
    ]
