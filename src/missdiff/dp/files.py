"""Reading a file or a table for the private stage: every row, and nothing guessed from the rows.

The usual readers take the encoding, the layout and each column's type from the cells, sample a long file, and quote
cells in their messages. Here all of that comes from the options and the header, which are public.
"""

import csv
import io
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from missdiff.errors import MissDiffError
from missdiff.frames import Container, to_pandas
from missdiff.io import formats
from missdiff.io.places import STDIN, Place
from missdiff.io.source import ReadOptions
from missdiff.schema.cells.cell_types import USUAL_GAPS_AMONG_LABELS, CellType, classify
from missdiff.schema.headers import names_of

UNTYPED = "missdiff.untyped"  # in the attrs of a frame whose file has no types, so that numbers may come out as numbers


def read_table(table: Any) -> tuple[pd.DataFrame, Container]:
    """As `to_pandas`, with dtypes that follow from the table's own and never from its cells."""
    if isinstance(table, np.ma.MaskedArray):
        raise MissDiffError("With epsilon, give a masked array as floats with NaN for gaps, or as a pandas frame.")
    if isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype == object:
        return pd.DataFrame(table, dtype=object), to_pandas(table[:0])[1]
    try:
        return to_pandas(table)
    except (ValueError, OverflowError, pa.ArrowException) as error:
        if isinstance(error, MissDiffError):
            raise
        raise MissDiffError("Cannot convert this table to pandas. Convert it yourself to see why.") from None


def read_unguessed(place: Place, options: ReadOptions) -> pd.DataFrame:
    kind = formats.format_of(place) if isinstance(place, Path) and not place.is_dir() else None
    if not isinstance(place, Path) or kind not in ("text", "parquet"):
        raise MissDiffError(
            f"--epsilon reads delimited text or one Parquet file, which {place} is not. In other sources the layout or "
            "the types would be guessed from the rows, outside the guarantee. Export the table as .csv or .parquet."
        )
    if place != STDIN and not place.is_file():
        raise MissDiffError(f"There is no file {place}. Check its name and the folder that you are in.")
    if options.decimal or options.sheet or options.query or (kind == "parquet" and options.missing):
        raise MissDiffError(
            "--decimal, --sheet and --query do not go with --epsilon, nor does --missing for Parquet. Leave them out."
        )
    try:
        return _read_text(place, options) if kind == "text" else _read_parquet(place)
    except (OSError, csv.Error, UnicodeError, LookupError, pa.ArrowException, *formats.DAMAGED_ARCHIVE):
        # The library's own words could quote a cell, or count rows.
        raise MissDiffError(
            f"Cannot read {place} as a table. With --epsilon, text must be UTF-8 with its names in the first row and "
            "as many cells in every other; or give --encoding, --header-row or --delimiter. `missdiff inspect` says "
            "more, outside the guarantee."
        ) from None


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq  # slow to import

    table = pq.ParquetFile(path).read()
    numbering = [name for name in table.column_names if name.startswith("__index_level_")]
    return read_table(table.drop_columns(numbering).replace_schema_metadata())[0]


def _read_text(path: Path, options: ReadOptions) -> pd.DataFrame:
    with formats.read_bytes(path) as stream, io.TextIOWrapper(stream, options.encoding or "utf-8", newline="") as text:
        lines = islice(text, max((options.header_row or 0) - 1, 0), None)
        first = next(lines, "").removeprefix("\ufeff")
        if options.header_row == 0 and not options.delimiter:
            raise MissDiffError("With --epsilon and no header, give --delimiter too.")
        rows = list(_split([first, *lines], options.delimiter or max(",;\t|", key=first.count)))
    if len(set(map(len, rows))) != 1:
        raise csv.Error
    names = [f"column_{at + 1}" for at in range(len(rows[0]))]
    if options.header_row != 0:
        names = names_of([cell.strip() or name for cell, name in zip(rows.pop(0), names, strict=True)])
    if options.header_row is None and {CellType.NUMBER, CellType.DATE} & set(classify(names).tolist()):
        raise MissDiffError(
            f"The first row of {path} may be someone's data, and column names are published as they are. "
            "Give --header-row 1 if it holds the names, or --header-row 0 if there are none."
        )
    frame = pd.DataFrame(rows, columns=names, dtype=pd.StringDtype("pyarrow"))
    usual = {"", "?", *USUAL_GAPS_AMONG_LABELS} - set(options.not_missing)
    for name in names:
        cells = frame[name].str.strip()
        frame[name] = cells.mask(cells.isin(usual | options.missing_in(name, names)))
    frame.attrs[UNTYPED] = True
    return frame


def _split(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    limit = csv.field_size_limit(min(sys.maxsize, 2**31 - 1))  # a long cell is no fault of the file's
    try:
        yield from filter(None, csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True))
    finally:
        csv.field_size_limit(limit)
