"""Tables in text of many dialects, JSON Lines, Parquet, workbooks, files of Stata, SPSS and SAS, and databases."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.io import formats
from missdiff.io.databases.reader import DatabaseSource, is_database
from missdiff.io.excel import ExcelSource
from missdiff.io.json_lines import JsonLinesSource
from missdiff.io.places import STDIN, Place, hide_passwords, locate
from missdiff.io.source import ReadOptions, Source
from missdiff.io.statistical.reader import StatsSource
from missdiff.io.text.reader import TextSource

__all__ = ["ReadOptions", "Source", "open_table", "read_table"]


def open_table(place: str | os.PathLike[str] | Place, options: ReadOptions | None = None) -> Source:
    """Open a file, a folder of Parquet files, standard input or a database's table, in bounded memory."""
    path, options = locate(place), options or ReadOptions()
    if isinstance(path, Path) and path != STDIN:
        check_exists(path)
    if not isinstance(path, Path) or is_database(path):
        return DatabaseSource(path, options)
    if options.table or options.query:
        raise MissDiffError(f"{path} is not a database, so it has no tables to name or query. Leave that option out.")
    kind = "parquet" if path.is_dir() else formats.format_of(path)
    if kind == "parquet":
        from missdiff.io.parquet import ParquetSource  # slow to import

        return ParquetSource(path, options)
    if kind is None:
        raise MissDiffError(
            f"Cannot tell the format of {path}. Give it an extension such as .csv, .tsv, .txt, .jsonl, .parquet, "
            ".xlsx, .dta, .sav, .sas7bdat, .sqlite or .duckdb; only text files may be compressed."
        )
    if kind == "text":
        return TextSource(path, options)
    if kind == "jsonl":
        return JsonLinesSource(path, options)
    return ExcelSource(path, options) if kind == "excel" else StatsSource(path, options)


def check_exists(path: Path) -> None:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        raise MissDiffError(
            f"There is no file {hide_passwords(str(path))}. Check its name and the folder that you are in."
        )
    if not path.is_file() and not path.is_dir():
        raise MissDiffError(f"{path} is a pipe or a device. Pipe the table to standard input, and give - as its name.")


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
    table: str | None = None,
    query: str | None = None,
) -> pd.DataFrame:
    """Read a whole table the way the command line does, and warn about what was taken as a gap or left aside.

    Numbers come back as numbers. Labels, codes and the dates of a text file come back as text.

    Args:
        path: A CSV, TSV, JSON Lines, Parquet, Excel, Stata, SPSS, SAS, SQLite or DuckDB file, a folder of Parquet
            files, a postgresql:// URL, or "-" for standard input.
        missing: More cells that are gaps, as -999 for every column or "age=-999" for one.
        not_missing: Cells such as "NA" that are labels.
        columns: Kinds, as for MissDiff. "number" reads 007 as 7, and "category" lets text stand among numbers.
        decimal: "." or ",", where cells such as 1,234 leave it open.
        delimiter: The character between cells.
        encoding: The encoding of a text file.
        header_row: The row that holds the column names, counted from 1, or 0 if there is none.
        sheet: The sheet of a workbook. By default, the first that is more than a cover.
        table: The table or view of a database, as NAME or SCHEMA.NAME. By default, its only one.
        query: A query to read from a database instead.
    """
    tokens = [missing] if isinstance(missing, str | int | float) else missing
    labels = [not_missing] if isinstance(not_missing, str) else not_missing
    options = ReadOptions(
        list(map(str, tokens)),
        labels,
        columns or {},
        decimal,
        delimiter,
        encoding,
        header_row,
        sheet,
        table=table,
        query=query,
    )
    source = open_table(path, options)
    if source.notes:
        warnings.warn(" ".join([f"{locate(path)}:", *source.notes]), MissDiffWarning, stacklevel=2)
    return source.everything()
