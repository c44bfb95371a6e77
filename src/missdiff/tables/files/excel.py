"""Read and write workbooks."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from missdiff.errors import MissDiffError, import_extra
from missdiff.tables.columns.series import spell
from missdiff.tables.files.grid import GridSource
from missdiff.tables.files.layout import Row
from missdiff.tables.files.source import Chunk, ReadOptions, reading

MAX_SHEET_ROWS = 1_048_575
_MAX_CELL_LENGTH = 32_767


class ExcelSource(GridSource):
    """One sheet of a workbook. Its cells are read as text, so that they mean what they would in a text file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        calamine = import_extra("python_calamine", "excel")
        with reading(path, calamine.CalamineError):
            book = calamine.CalamineWorkbook.from_path(path)
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
            if options.sheet is not None and options.sheet not in book.sheet_names:
                raise MissDiffError(f"{path} has no sheet {options.sheet!r}. It has {_listed(book.sheet_names)}.")
            names = [options.sheet] if options.sheet else shown or book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
            # The first sheet, unless it is a mere cover or a list of notes beside the others.
            largest = max(sheet.height * sheet.width for sheet in sheets)
            chosen = next(sheet for sheet in sheets if sheet.height * sheet.width * 5 >= largest)
            self.sheet: str = chosen.name
            self._values = chosen.to_python(skip_empty_area=False)
        self._types: dict[str, set[type]] = {}
        super().__init__(path, options)
        if others := [name for name in book.sheet_names if name != self.sheet]:
            self.notes.insert(
                0,
                f"Read the sheet {self.sheet!r} only; an output will not hold {_listed(others)}. "
                "To read another, use --sheet.",
            )

    def read_rows(self) -> Iterator[Row]:
        return (list(map(spell, row)) for row in self._values)

    def to_frame(self, table: pa.Table) -> pd.DataFrame:
        """Also gives a column of dates, times or booleans back its type."""
        frame = super().to_frame(table)
        for meaning in self.meanings:
            types = self._cell_types(meaning.name, meaning.gaps)
            if meaning.numbers or not types:
                continue
            column = frame[meaning.name]
            if types <= {datetime.date, datetime.datetime}:
                frame[meaning.name] = pd.to_datetime(column, format="ISO8601").dt.as_unit("us")
            elif types == {datetime.time}:
                frame[meaning.name] = column.map(datetime.time.fromisoformat, na_action="ignore").astype(object)
            elif datetime.timedelta in types and types <= {datetime.timedelta, datetime.time}:
                frame[meaning.name] = pd.to_timedelta(column).dt.as_unit("us")
            elif types == {bool}:
                frame[meaning.name] = column.map({"True": True, "False": False}).astype("boolean")
        return frame

    def _cell_types(self, name: str, gaps: frozenset[str]) -> set[type]:
        if name not in self._types:
            position = self.layout.names.index(name)
            values = {(type(row[position]), row[position]) for row in self._values[self.layout.start : self.data_end]}
            self._types[name] = {kind for kind, value in values if spell(value).strip() not in gaps}
        return self._types[name]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


class _ExactFloat(float):
    """XlsxWriter formats numbers with 16 digits, one too few to give every float back."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


class ExcelWriter:
    """Writes frames one below the other. Text is always written as text, never as a formula or a link."""

    def __init__(self, book: Any, sheet: str | None, path: Path) -> None:
        self._book, self._path, self._row = book, path, 0
        self._sheet = book.add_worksheet(sheet)
        self._sheet.add_write_handler(str, self._write_text)
        self._sheet.add_write_handler(float, lambda sheet, row, at, x, *_: sheet.write_number(row, at, _ExactFloat(x)))

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows."""
        columns = [_for_excel(column) for _, column in frame.items()]
        if not self._row:
            for position, (name, column) in enumerate(frame.items()):
                style = {"num_format": _number_format(column)}
                self._sheet.set_column(position, position, max(len(str(name)), len(style["num_format"])) + 3)
                if style["num_format"] != "General":
                    self._sheet.set_column(position, position, 20, self._book.add_format(style))
            self._sheet.freeze_panes(1, 0)
            self._sheet.write_row(0, 0, list(map(str, frame.columns)), self._book.add_format({"bold": True}))
        for row in zip(*columns, strict=True):
            self._row += 1
            self._sheet.write_row(self._row, 0, row)

    def _write_text(self, sheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
        if len(text) > _MAX_CELL_LENGTH:
            raise MissDiffError(f"A cell is too long for {self._path}. Write .csv or .parquet instead.")
        return sheet.write_string(row, column, text, *style)


def _for_excel(column: pd.Series) -> list[Any]:
    """A column's cells, as text where a workbook has no type that would hold them exactly."""
    values = column.astype(object)
    content = pd.api.types.infer_dtype(values)
    too_long = column.dtype.kind in "iu" and (column.dropna().abs() >= 10**15).any()
    zoned = column.dtype.kind == "M" and getattr(column.dt, "tz", None) is not None
    if too_long or zoned or content in ("mixed", "bytes", "period", "interval"):
        values = values.map(str)
    elif content in ("datetime", "date"):
        values = values.map(lambda day: day if pd.isna(day) or day.year > 1900 else str(day))
    return list(values.astype(object).where(column.notna(), None))


def _number_format(column: pd.Series) -> str:
    observed = column.dropna()
    content = pd.api.types.infer_dtype(observed.astype(object))
    if content == "datetime" and any(value.time() != datetime.time() for value in observed.unique()):
        return "yyyy-mm-dd hh:mm:ss"
    formats = {"datetime": "yyyy-mm-dd", "date": "yyyy-mm-dd", "time": "hh:mm:ss", "timedelta": "[h]:mm:ss"}
    return formats.get(content, "General")


@contextmanager
def excel_writer(scratch: Path, path: Path, sheet: str | None) -> Iterator[ExcelWriter]:
    """Write a workbook with one sheet."""
    xlsxwriter = import_extra("xlsxwriter", "excel")
    book = xlsxwriter.Workbook(scratch, {"constant_memory": True, "nan_inf_to_errors": True})
    try:
        yield ExcelWriter(book, sheet, path)
    finally:
        # Closing also removes XlsxWriter's own scratch files.
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from error
