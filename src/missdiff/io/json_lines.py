"""Read and write JSON Lines: one object to a line, whose keys are the columns.

Arrow's own reader turns text into times and long integers into floats, so the lines are parsed here, and every value
is kept as its JSON literal.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from json.encoder import encode_basestring
from pathlib import Path
from typing import IO, Any
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.errors import MissDiffError
from missdiff.io import formats
from missdiff.io.exact import unwritable
from missdiff.io.literals import Literals, without_nulls
from missdiff.io.source import Chunk, ReadOptions, Source, chunk_rows, reading, refuse_wide
from missdiff.io.spool import Conversion, Spool, SpooledSource
from missdiff.schema.series import to_arrow


class _Number(str):
    """A number as it was typed."""

    __slots__ = ()


# Python writes NaN and Infinity, which JSON lacks.
_CONSTANTS = {"NaN": None, "Infinity": _Number("1e999"), "-Infinity": _Number("-1e999")}
_parse = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_CONSTANTS.get).decode


class JsonLinesSource(SpooledSource):
    """A JSON Lines file. A key that a line lacks is a gap, as null is."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        spool = _read(path, options.encoding or "utf-8-sig")
        literals, conversions, nested = Literals(spool), {}, []
        for name in spool.types:
            starts = literals.starts(name)
            conversion: Conversion | None = None
            if starts & {"[", "{"}:
                conversion = without_nulls
                nested.append(name)
            elif starts and starts <= {"t", "f"}:
                conversion = _to_booleans
            elif "0" in starts:
                conversion = literals.numbers(name, starts, options.missing_in(name, spool.types))
            conversions[name] = conversion or _to_text
        super().__init__(path, options, spool, conversions, literals.notes())
        self.kinds = dict.fromkeys(nested, "ignore")

    def chunks(self) -> Iterator[Chunk]:
        """Rows with their literals, which are null where a line lacks the key."""
        for chunk, literals in zip(super().chunks(), self.spool.tables(), strict=True):
            yield replace(chunk, stored=dict(zip(literals.column_names, literals.columns, strict=True)))


def _read(path: Path, encoding: str) -> Spool:
    spool, records, widest = Spool(), [], 1
    with reading(path, UnicodeError, LookupError, *formats.DAMAGED_ARCHIVE), formats.read_bytes(path) as stream:
        for number, line in enumerate(io.TextIOWrapper(stream, encoding), 1):
            if line.isspace():
                continue
            try:
                record = _parse(line)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise MissDiffError(
                    f'{path}: line {number} is not a JSON object. Put each row on one line, as in {{"age": 31}}.'
                )
            records.append(record)
            widest = max(widest, len(record))
            if len(records) >= chunk_rows(widest):
                spool.add(_as_literals(records, path, spool))
                records, widest = [], len(spool.types)
        if records:
            spool.add(_as_literals(records, path, spool))
    return spool


def _as_literals(records: list[dict[str, Any]], path: Path, spool: Spool) -> pa.Table:
    names = dict.fromkeys(name for record in records for name in record)
    refuse_wide(path, len(names.keys() | spool.types))
    columns = {
        name: pa.array([_literal(record[name]) if name in record else None for record in records], pa.string())
        for name in names
    }
    return pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return value if isinstance(value, _Number) else encode_basestring(value)
    if value is None:
        return "null"
    if isinstance(value, dict):
        return "{" + ",".join(f"{encode_basestring(str(key))}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_literal, value)) + "]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, date | time):
        return f'"{value.isoformat()}"'
    if isinstance(value, UUID):
        return f'"{value}"'
    return json.dumps(value, allow_nan=False)


def _to_booleans(cells: pa.Array) -> pa.Array:
    return pc.equal(without_nulls(cells), "true")


def _to_text(cells: pa.Array) -> pa.Array:
    encoded = without_nulls(cells).dictionary_encode()
    texts = [json.loads(cell) if cell[0] == '"' else cell for cell in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


class JsonLinesWriter:
    """Writes frames one after the other. Dates and times become ISO 8601 text."""

    def __init__(self, stream: IO[bytes], path: Path, like: Source | None) -> None:
        self._stream, self._path, self._is_native = stream, path, isinstance(like, JsonLinesSource)

    def check(self, frame: pd.DataFrame) -> None:
        """Refuse bytes, durations and infinite numbers."""
        for name, column in frame.items():
            is_float = column.dtype.kind == "f"
            self._spell(name, column[column.abs() == float("inf")] if is_float else column)

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows. If they were imputed from JSON Lines, each value that was not filled stays as it was typed."""
        typed = origin.stored if origin and self._is_native else {}
        members = []
        for name, column in frame.items():
            if origin and name in typed:
                is_new = (origin.frame[name].isna() != column.isna().to_numpy()).to_numpy()
                values = pc.replace_with_mask(typed[name].combine_chunks(), is_new, self._spell(name, column[is_new]))
            else:
                values = self._spell(name, column)
            members.append(pc.binary_join_element_wise(f",{encode_basestring(str(name))}:", values, "").fill_null(""))
        lines = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*members, ""), 1)
        self._stream.write("".join(f"{{{line}}}\n" for line in lines.to_pylist()).encode())

    def _spell(self, name: Any, column: pd.Series) -> pa.Array:
        cells = to_arrow(column)
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        try:
            if pa.types.is_nested(cells.type) or column.dtype == object:
                return pa.array(map(_literal, cells.to_pylist()), pa.string())
            encoded = cells.dictionary_encode()
            literals = pa.array(map(_literal, encoded.dictionary.to_pylist()), pa.string())
            return literals.take(encoded.indices).fill_null("null")
        except (TypeError, ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
            what = "an infinite number" if pa.types.is_floating(cells.type) else f"values of the type {cells.type}"
            raise unwritable(str(name), what, self._path) from error
