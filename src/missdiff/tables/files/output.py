"""Choose the writer for an output, and refuse an output that cannot or must not be written."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import pandas as pd

from missdiff.atomic import atomic_path
from missdiff.errors import MissDiffError
from missdiff.tables.files import formats
from missdiff.tables.files.excel import MAX_SHEET_ROWS, ExcelSource, excel_writer
from missdiff.tables.files.source import Chunk, Source
from missdiff.tables.files.text_writer import TextWriter


class Writer(Protocol):
    """Takes a table a chunk at a time."""

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows. `origin` is the chunk that they were imputed from."""


def refuse_overlap(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is one of the inputs under any name, lies in an input folder, or is named twice."""
    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        for other in taken:
            linked = output.exists() and other.exists() and output.samefile(other)
            if linked or output.resolve().is_relative_to(other.resolve()):
                raise MissDiffError(f"Writing {output} would change {other}. Give the output another name or place.")
        taken.append(output)


def check_format(path: Path) -> None:
    """Refuse a name whose extension gives no format that can be written."""
    if formats.format_of(path) not in ("text", "parquet") and path.suffix.lower() != ".xlsx":
        raise MissDiffError(f"Cannot write a table to {path}. Give a name that ends in .csv, .tsv, .parquet or .xlsx.")


@contextmanager
def open_output(path: Path, rows: int, like: Source | None = None, gap: str | None = None) -> Iterator[Writer]:
    """A writer for `rows` rows, in the manner of `like`. The file appears when the block ends without an error.

    A text file writes every gap as `gap`, if that is given.
    """
    check_format(path)
    kind = formats.format_of(path)
    if kind == "excel" and rows > MAX_SHEET_ROWS:
        raise MissDiffError(f"{rows:,} rows do not fit in a sheet of {path}. Write .csv or .parquet instead.")
    with atomic_path(path) as scratch:
        if kind == "text":
            with formats.write_bytes(scratch, path) as stream:
                yield TextWriter(stream, path, like, gap)
        elif kind == "excel":
            with excel_writer(scratch, path, like.sheet if isinstance(like, ExcelSource) else None) as sheet:
                yield sheet
        else:
            from missdiff.tables.files.parquet import parquet_writer  # slow to import

            with parquet_writer(scratch, like) as file:
                yield file
