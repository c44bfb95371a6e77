"""Write CSV and its relatives, in the manner of the file that was read if there is one."""

import codecs
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.errors import MissDiffError
from missdiff.io import formats
from missdiff.io.exact import spelled
from missdiff.io.source import Chunk, Source
from missdiff.io.text.dialect import USUAL_DELIMITERS, Dialect
from missdiff.io.text.reader import TextSource
from missdiff.schema.cells.bounds import split_signs
from missdiff.schema.cells.numbers import NumberSpelling
from missdiff.schema.cells.texts import as_arrow
from missdiff.schema.series import holds, numpy_dtype, without_categories
from missdiff.schema.variable import Flags


@dataclass(frozen=True)
class _Style:
    """A dialect, and by column the spelling of numbers and of a gap.

    `quoted` holds the pairs (column, cell is a gap) that get quotes even where they need none.
    """

    dialect: Dialect
    numbers: Mapping[str, NumberSpelling] = field(default_factory=dict)
    gaps: Mapping[str, str] = field(default_factory=dict)
    quoted: frozenset[tuple[str, bool]] = frozenset()

    @classmethod
    def of(cls, source: TextSource, dialect: Dialect) -> "_Style":
        """The style of a file, carried over into `dialect`."""
        numbers = {column.name: column.numbers for column in source.column_types if column.numbers}
        usage = Counter(source.gap_cells.values())
        usual = max(usage, key=usage.__getitem__, default="")
        gaps = {column.name: usual if usual in column.gaps else "" for column in source.column_types}
        return cls(dialect, numbers, gaps | source.gap_cells, _quoting(source))

    def spell(self, name: str, column: pd.Series) -> pa.Array:
        """A column of any type as text."""
        if column.dtype.kind in "iuf":
            observed = column.notna().to_numpy()
            values = column[observed].to_numpy(numpy_dtype(column.dtype))
            texts = np.full(len(column), None, object)
            texts[observed] = self.numbers.get(name, NumberSpelling()).spell(values)
        elif name in self.numbers and holds(column) == "text":
            signs, plain = split_signs(column)
            numbers = as_arrow(self.numbers[name].spell(NumberSpelling().parse(plain)))
            texts = pc.coalesce(pc.binary_join_element_wise(signs, numbers, ""), as_arrow(column))
        elif holds(without_categories(column)) in ("nested", "bytes", "time of day", "duration"):
            texts = spelled(column)
        else:
            texts = column.astype("string")
        return as_arrow(texts).fill_null(self.gaps.get(name, ""))

    def quote(self, texts: pa.Array, name: str | None = None, is_gap: Flags | bool = False) -> pa.Array:
        """The cells, with quotes where they need them and where the column `name` has them anyway."""
        quote, delimiter = self.dialect.quote, self.dialect.delimiter
        needs = f"[{re.escape(delimiter)}{quote}\r\n]" + ("|^$" if delimiter == " " else "")
        chosen = pc.match_substring_regex(texts, needs).to_numpy(zero_copy_only=False)
        chosen = chosen | np.where(is_gap, (name, True) in self.quoted, (name, False) in self.quoted)
        if not quote or not chosen.any():
            return texts
        doubled = pc.replace_substring(texts, quote, quote * 2)
        return pc.if_else(chosen, pc.binary_join_element_wise(quote, doubled, quote, ""), texts)

    def lines(self, columns: Sequence[pa.Array]) -> pa.Array:
        """Quoted columns joined into lines, without line ends."""
        if len(columns) == 1:
            # An empty line would be lost on most readers.
            return pc.replace_substring_regex(columns[0], "^$", self.dialect.quote * 2)
        return pc.binary_join_element_wise(*columns, self.dialect.separator)

    def line(self, row: Sequence[str]) -> str:
        """A single row as a line."""
        return self.dialect.separator.join(self.quote(pa.array(row, pa.string())).to_pylist() if any(row) else row)


def _quoting(source: TextSource) -> frozenset[tuple[str, bool]]:
    """The pairs (column, cell is a gap) for which the file's first rows always use quotes."""
    from clevercsv.cparser_util import parse_string  # unlike the csv module, it says which cells had quotes
    from clevercsv.dialect import SimpleDialect

    dialect = source.dialect
    rows = "".join(source.head_as_typed()[source.layout.start :]).replace("\0", "")
    if not dialect.quote or dialect.quote not in rows:
        return frozenset()
    gaps = {column.name: column.gaps for column in source.column_types}
    rows = rows.replace(dialect.separator, dialect.delimiter)
    seen = {
        (name, text.strip() in gaps[name], bool(quoted))
        for row in parse_string(rows, SimpleDialect(dialect.delimiter, dialect.quote, ""), return_quoted=True)
        if len(row) >= len(source.layout.names) and any(text for text, _ in row)
        for name, (text, quoted) in zip(source.layout.names, row, strict=False)
        if name in gaps
    }
    return frozenset((name, is_gap) for name, is_gap, quoted in seen if quoted and (name, is_gap, False) not in seen)


class TextWriter:
    """Writes frames one after the other."""

    def __init__(self, stream: IO[bytes], path: Path, like: Source | None, gap: str | None) -> None:
        self._stream, self._path, self._gap = stream, path, gap
        self._like = like if isinstance(like, TextSource) else None
        dialect = _choose_dialect(path, self._like)
        self._style = _Style.of(self._like, dialect) if self._like else _Style(dialect)
        self._encoder = codecs.getincrementalencoder(dialect.encoding)()
        self._started = False

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows. If they are the rows of `origin` with gaps filled, everything else stays as it was typed."""
        frame = frame.rename(columns=str)
        names, like = list(frame.columns), self._like
        # Columns may be added at the right. Any other change makes a new table, without the old one's layout.
        if like and names[: len(like.column_types)] == list(like.sample.columns):
            added = names[len(like.column_types) :]
            names = [*like.layout.names, *added]
            top = "" if self._started else self._top(like, added, with_titles=origin is not None)
            others = origin.others if origin else {}
        else:
            top, others = "" if self._started else self._whole_line(names), {}
        self._started = True
        lines = self._style.lines([self._column(name, frame, origin) for name in names]).to_numpy(zero_copy_only=False)
        places = np.array(list(others), dtype=np.intp) - np.arange(len(others))
        lines = np.insert(lines, places, list(map(self._copy, others.values())))
        if origin and like and names[: len(like.layout.names)] == list(like.layout.names):
            lines[list(origin.damaged)] = list(map(self._copy, origin.damaged.values()))
        self._put(top + self._style.dialect.line_end.join([*lines, ""]))

    def _copy(self, row: Sequence[str]) -> str:
        return self._as_typed.get(tuple(row)) or self._style.line(row)

    @cached_property
    def _as_typed(self) -> dict[tuple[str, ...], str]:
        return self._like.unread_as_typed() if self._like and self._like.dialect == self._style.dialect else {}

    def _top(self, like: TextSource, added: list[str], with_titles: bool) -> str:
        """The header and the rows around it. A title may name a person, so it stays out of synthetic files."""
        layout, dialect = like.layout, self._style.dialect
        top = like.head_as_typed()[: layout.start]
        if dialect != like.dialect:
            top = [self._whole_line(list(row)) for row in like.head[: layout.start]]
        if layout.header is None:
            return "".join(top) * with_titles + self._whole_line([*layout.names, *added]) * bool(added)
        if added and len(like.head[layout.header]) == len(layout.names):
            typed = top[layout.header].rstrip("\r\n")
            top[layout.header] = typed + dialect.separator + self._whole_line(added)
        elif added:
            names = [name if named else "" for name, named in zip(layout.names, layout.named, strict=True)]
            top[layout.header] = self._whole_line([*names, *added])
        for lower in layout.header_rows[1:]:
            top[lower] = top[lower].rstrip("\r\n") + dialect.separator * len(added) + dialect.line_end
        return "".join(top if with_titles else (top[position] for position in layout.header_rows))

    def _whole_line(self, row: list[str]) -> str:
        return self._style.line(row) + self._style.dialect.line_end

    def _column(self, name: str, frame: pd.DataFrame, origin: Chunk | None) -> pa.Array:
        if name not in frame:
            return pa.repeat("", len(frame))
        is_gap = frame[name].isna().to_numpy()
        if origin and origin.cells is not None and name in origin.frame:
            is_new = origin.frame[name].isna().to_numpy() & ~is_gap
            fills = self._style.spell(name, frame[name][is_new])
            texts = pc.replace_with_mask(origin.cells[name].combine_chunks(), is_new, fills)
        else:
            texts = self._style.spell(name, frame[name])
        if self._gap is not None:
            texts = pc.if_else(is_gap, self._gap, texts)
        return self._style.quote(texts, name, is_gap)

    def _put(self, text: str) -> None:
        try:
            self._stream.write(self._encoder.encode(text))
        except UnicodeEncodeError as error:
            raise MissDiffError(
                f"Cannot write {error.object[error.start]!r} to {self._path}, which is "
                f"{self._style.dialect.encoding} like its input. Save the input as UTF-8."
            ) from error


def _choose_dialect(path: Path, like: TextSource | None) -> Dialect:
    """The input's dialect, unless the output's extension asks for another delimiter, as .csv does after .tsv."""
    usual = USUAL_DELIMITERS.get(formats.extension(path))
    if like is None:
        return Dialect(delimiter=usual or ",")
    own = like.dialect
    fits = usual in (None, own.delimiter) or (usual, own.delimiter) == (",", ";")
    if fits or formats.extension(path) == formats.extension(like.path):
        return own
    return replace(own, delimiter=usual or ",", quote='"', spaced=False)
