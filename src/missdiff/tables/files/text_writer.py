"""Write CSV and its relatives, in the manner of the file that was read if there is one."""

import codecs
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.errors import MissDiffError
from missdiff.tables import cells
from missdiff.tables.files import formats
from missdiff.tables.files.dialect import USUAL_DELIMITERS, Dialect
from missdiff.tables.files.layout import Row
from missdiff.tables.files.source import Chunk, Source
from missdiff.tables.files.text import TextSource


class TextWriter:
    """Writes frames one after the other."""

    def __init__(self, stream: IO[bytes], path: Path, like: Source | None) -> None:
        self._stream, self._path = stream, path
        self._dialect = Dialect(delimiter=USUAL_DELIMITERS.get(formats.extension(path), ","))
        self._encoder = codecs.getincrementalencoder(self._dialect.encoding)()
        self._started = False
        self._like: TextSource | None = None
        self._numbers: dict[str, cells.NumberSpelling] = {}
        self._gaps: dict[str, str] = {}
        self._quoted: set[tuple[str, bool]] = set()
        self._top: list[str] = []
        self._same_delimiter = True
        if isinstance(like, TextSource):
            self._imitate(like)

    def _imitate(self, source: TextSource) -> None:
        """Take over a text file's dialect, quoting and spelling of numbers and gaps."""
        self._like = source
        own, usual = source.dialect, USUAL_DELIMITERS.get(formats.extension(self._path))
        same_extension = formats.extension(self._path) == formats.extension(source.path)
        self._same_delimiter = same_extension or usual in (None, own.delimiter) or (usual, own.delimiter) == (",", ";")
        self._dialect = own if self._same_delimiter else replace(own, delimiter=usual or ",", quote='"', spaced=False)
        self._encoder = codecs.getincrementalencoder(own.encoding)()
        self._numbers = {meaning.name: meaning.numbers for meaning in source.meanings if meaning.numbers}
        commonest = next(iter(Counter(source.gap_cells.values()).most_common(1)), ("", 0))[0]
        self._gaps = {
            meaning.name: source.gap_cells.get(meaning.name, commonest if commonest in meaning.gaps else "")
            for meaning in source.meanings
        }
        typed = source.head_as_typed()
        self._top = typed[: source.layout.start]
        self._quoted = _quoting(source, "".join(typed[source.layout.start :]))

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows. If they are the rows of `origin` with gaps filled, everything else stays as it was typed."""
        names = list(map(str, frame.columns))
        like = self._like
        in_place = like is not None and names[: len(like.meanings)] == list(like.sample.columns)
        if like and in_place:
            names = [*like.layout.names, *names[len(like.meanings) :]]
        if not self._started:
            self._started = True
            self._put(self._header(names, in_place, with_titles=origin is not None))
        frame = frame.rename(columns=str)
        lines = self._join([self._column(name, frame, origin) for name in names]).to_numpy(zero_copy_only=False)
        if origin and origin.others and in_place:
            others = [self._line(row) for row in origin.others.values()]
            lines = np.insert(lines, np.array(list(origin.others)) - np.arange(len(others)), others)
        self._put(self._dialect.line_end.join([*lines, ""]))

    def _header(self, names: list[str], in_place: bool, with_titles: bool) -> str:
        like, end = self._like, self._dialect.line_end
        if not like or not in_place:
            return self._line(names) + end
        header, added = like.layout.header, names[len(like.layout.names) :]
        if header is None:
            return self._line(names) + end if added else ""
        top = (
            list(self._top) if self._same_delimiter else [self._line(row) + end for row in like.head[: len(self._top)]]
        )
        if added:
            top[header] = (
                self._line([*(name * named for name, named in zip(names, like.layout.named, strict=False)), *added])
                + end
            )
        # A title may name a person or a place, so it does not go out with synthetic rows.
        return "".join(top) if with_titles else top[header]

    def _column(self, name: str, frame: pd.DataFrame, origin: Chunk | None) -> pa.Array:
        typed = (
            origin.cells[name].combine_chunks()
            if origin and origin.cells and name in origin.cells.schema.names
            else None
        )
        if name not in frame:
            return pa.repeat("", len(frame)) if typed is None else typed
        is_gap = frame[name].isna().to_numpy()
        numbers = self._numbers.get(name, cells.NumberSpelling())
        if origin is None or typed is None:
            texts = spell(frame[name], numbers).fill_null(self._gaps.get(name, ""))
        else:
            is_new = origin.frame[name].isna().to_numpy() & ~is_gap
            fills = spell(frame[name][is_new], numbers)
            texts = pc.replace_with_mask(typed, is_new, fills)
        return self._quote(texts, np.where(is_gap, (name, True) in self._quoted, (name, False) in self._quoted))

    def _quote(self, texts: pa.Array, always: np.ndarray | bool = False) -> pa.Array:
        quote, delimiter = self._dialect.quote, self._dialect.delimiter
        if not quote:
            return texts
        needs = f"[{re.escape(delimiter)}{quote}\r\n]" + ("|^$" if delimiter == " " else "")
        chosen = pc.match_substring_regex(texts, needs).to_numpy(zero_copy_only=False) | always
        if not chosen.any():
            return texts
        doubled = pc.replace_substring(texts, quote, quote * 2)
        return pc.if_else(chosen, pc.binary_join_element_wise(quote, doubled, quote, ""), texts)

    def _join(self, columns: list[pa.Array]) -> pa.Array:
        if len(columns) == 1 and self._dialect.quote:
            # An empty line would be lost on most readers.
            return pc.replace_substring_regex(columns[0], "^$", self._dialect.quote * 2)
        return pc.binary_join_element_wise(*columns, self._separator())

    def _line(self, row: Row) -> str:
        texts = pa.array(row, pa.string())
        return self._separator().join(self._quote(texts).to_pylist() if any(row) else row)

    def _separator(self) -> str:
        return self._dialect.delimiter + " " * self._dialect.spaced

    def _put(self, text: str) -> None:
        try:
            self._stream.write(self._encoder.encode(text))
        except UnicodeEncodeError as error:
            raise MissDiffError(
                f"Cannot write {error.object[error.start]!r} to {self._path}, which is {self._dialect.encoding} like "
                "its input. Save the input as UTF-8."
            ) from error


def spell(column: pd.Series, numbers: cells.NumberSpelling) -> pa.Array:
    """A column of any type as text, with null for a gap."""
    is_gap = column.isna().to_numpy()
    if column.dtype.kind not in "iuf":
        return cells.as_arrow(column.astype("string"))
    texts = np.full(len(column), None, object)
    texts[~is_gap] = numbers.spell(column[~is_gap].to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype)))
    return pa.array(texts, pa.string())


def _quoting(source: TextSource, rows: str) -> set[tuple[str, bool]]:
    """The pairs (column, cell is a gap) for which the file's first rows always use quotes."""
    from clevercsv.cparser_util import parse_string
    from clevercsv.dialect import SimpleDialect

    dialect = source.dialect
    if not dialect.quote or dialect.quote not in rows:
        return set()
    gaps = {meaning.name: meaning.gaps for meaning in source.meanings}
    parsed = parse_string(
        rows.replace("\0", ""), SimpleDialect(dialect.delimiter, dialect.quote, ""), return_quoted=True
    )
    seen = {
        (name, text.strip() in gaps[name], bool(quoted))
        for row in parsed
        if len(row) >= len(gaps) and any(text for text, _ in row)
        for name, (text, quoted) in zip(source.layout.names, row, strict=False)
        if name in gaps
    }
    return {(name, is_gap) for name, is_gap, quoted in seen if quoted and (name, is_gap, False) not in seen}
