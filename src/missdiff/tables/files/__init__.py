"""Tables in files: text in its many dialects, Parquet, workbooks, and the files of Stata, SPSS and SAS."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.tables.files import formats
from missdiff.tables.files.excel import ExcelSource
from missdiff.tables.files.output import Writer, check_format, open_output, refuse_overlap
from missdiff.tables.files.source import Chunk, Learned, ReadOptions, Source
from missdiff.tables.files.stats import StatsSource
from missdiff.tables.files.text import TextSource

__all__ = [
    "Chunk",
    "Learned",
    "ReadOptions",
    "Source",
    "Writer",
    "check_format",
    "open_output",
    "open_table",
    "read_table",
    "refuse_overlap",
]


def open_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Source:
    """Open a file, or a folder of Parquet files, in bounded memory."""
    path, options = Path(path), options or ReadOptions()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        raise MissDiffError(f"There is no file {path}. Check its name and the folder that you are in.")
    if not path.is_file() and not path.is_dir():
        raise MissDiffError(f"{path} is a pipe or a device, and can be read only once. Save the table to a file.")
    kind = "parquet" if path.is_dir() else formats.format_of(path)
    if kind == "parquet":
        from missdiff.tables.files.parquet import ParquetSource  # slow to import

        return ParquetSource(path, options)
    if kind is None:
        raise MissDiffError(
            f"Cannot tell the format of {path}. Give it an extension such as .csv, .tsv, .txt, .parquet, .xlsx, "
            ".dta, .sav or .sas7bdat; only text files may be compressed."
        )
    if kind == "text":
        return TextSource(path, options)
    return ExcelSource(path, options) if kind == "excel" else StatsSource(path, options)


def read_table(
    path: str | os.PathLike[str],
    *,
    missing: str | float | Sequence[str | float] = (),
    not_missing: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a whole file the way the command line does, and warn about what was taken as a gap or left aside.

    Numbers come back as numbers. Labels, codes and the dates of a text file come back as text.

    Args:
        path: A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file, or a folder of Parquet files.
        missing: More cells that are gaps, as -999 for every column or "age=-999" for one.
        not_missing: Cells such as "NA" that are labels.
        columns: Kinds, as for MissDiff. "number" reads 007 as 7, and "category" lets text stand among numbers.
        decimal: "." or ",", where cells such as 1,234 leave it open.
        delimiter: The character between cells.
        encoding: The encoding of a text file.
        header_row: The row that holds the column names, counted from 1, or 0 if there is none.
        sheet: The sheet of a workbook. By default, the first that is more than a cover.
    """
    tokens = [missing] if isinstance(missing, str | int | float) else missing
    labels = [not_missing] if isinstance(not_missing, str) else not_missing
    options = ReadOptions(
        list(map(str, tokens)), labels, columns or {}, decimal, delimiter, encoding, header_row, sheet
    )
    source = open_table(path, options)
    if source.notes:
        warnings.warn(" ".join([f"{path}:", *source.notes]), MissDiffWarning, stacklevel=2)
    return source.everything()
