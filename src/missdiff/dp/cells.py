"""Reading real cells as texts or as numbers, and writing drawn ones.

What a cell is read as depends on that cell and on public facts alone, and no cell can raise an error. The readers in
schema/ look at a whole column, and so cannot serve here.
"""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.schema.cells.cell_types import GAPS_AMONG_VALUES
from missdiff.schema.cells.dates import DateSpelling
from missdiff.schema.cells.numbers import NumberSpelling
from missdiff.schema.series import as_floats, holds, numpy_dtype, spread, to_arrow
from missdiff.schema.variable import Flags, Floats

TEXT = pd.StringDtype("pyarrow")
# A cell that is not text is spelled behind a tag, so that the number 1, True and "1" stay three labels.
_BOOLEAN, _NUMBER, _DATE, _TIME = "\1b", "\1n", "\1d", "\1t"
_POWERS_OF_TEN = tuple(float(f"1e{power}") for power in range(6, -21, -1))
_CLOCK_STEPS = (86400.0, 3600.0, 60.0, 1.0)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS = (-9e9, 9e9)  # from 1684 to 2255, which every unit of time can hold


def content_of(dtype: Any) -> str:
    """As `holds`, from the dtype alone. Objects may be anything, and are read through their texts."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "labels"
    return "text" if pd.api.types.is_object_dtype(dtype) else holds(pd.Series([], dtype=dtype))


def as_texts(series: pd.Series) -> pd.Series:
    """Each cell as a text that identifies its value."""
    if content_of(series.dtype) == "nested":
        return pd.Series(None, range(len(series)), TEXT)
    if pd.api.types.is_object_dtype(series.dtype):
        return _texts_of(series)
    if content_of(series.dtype) == "text" and getattr(series.dtype, "storage", None) == "python":
        return _texts_of(series)  # pandas would hash these only as far as a NUL
    codes, distinct = pd.factorize(series)
    return spread(_texts_of(distinct), codes)


def _texts_of(cells: Any) -> pd.Series:
    """A cell that Python cannot hold, such as a date past the year 9999 or broken text, is a missing value."""

    def text_at(at: int) -> str | None:
        try:
            return _text_of(cells[at])
        except Exception:  # whichever it is, it would tell of this cell
            return None

    with suppress(Exception):
        cells = cells.tolist()  # far quicker than one by one
    cells = getattr(cells, "array", cells)
    return pd.Series([text_at(at) for at in range(len(cells))], dtype=TEXT)


def _text_of(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell.replace("\0", "").replace("\1", "").encode(errors="replace").decode() or None
    if isinstance(cell, Decimal):
        if not cell.is_finite() or abs(cell.adjusted()) > 100:
            return None
        cell = int(cell) if cell == int(cell) else float(cell)
    if not pd.api.types.is_scalar(cell) or pd.isna(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return f"{_BOOLEAN}{bool(cell)}"
    if isinstance(cell, int | np.integer):
        return f"{_NUMBER}{int(cell)}" if abs(int(cell)) < 10**100 else None
    if isinstance(cell, float | np.floating):
        return f"{_NUMBER}{float(cell) + 0.0!r}".removesuffix(".0")
    if isinstance(cell, datetime.date):
        return f"{_TIME if isinstance(cell, datetime.datetime) else _DATE}{cell.isoformat()}"
    return _text_of(str(cell))


def from_text(text: str) -> Any:
    """The cell for which `as_texts` gives this."""
    tag, rest = text[:2], text[2:]
    if tag == _NUMBER:
        return int(rest) if rest.lstrip("-").isdigit() else float(rest)
    if tag in (_DATE, _TIME):
        return (datetime.date if tag == _DATE else datetime.datetime).fromisoformat(rest)
    return rest == "True" if tag == _BOOLEAN else text


def is_filled(texts: pd.Series) -> Flags:
    """The cells that would not be missing values in a column of numbers or dates."""
    return ~np.asarray(texts.str.fullmatch(GAPS_AMONG_VALUES).fillna(True), bool)


class Reading(Protocol):
    """A way between cells and numbers. Dates and durations are in seconds, and an unreadable cell is NaN."""

    @property
    def kind(self) -> str:
        """As `columns=` declares it."""

    @property
    def steps(self) -> tuple[float, ...]:
        """What the values may be multiples of, from coarse to fine."""

    @property
    def limits(self) -> tuple[float, float]:
        """The values that can be written."""

    def read(self, series: pd.Series) -> Floats: ...

    def write(self, values: Floats) -> pd.Series: ...


@dataclass(frozen=True)
class TypedNumbers:
    dtype: Any
    kind = "number"

    @property
    def _places(self) -> int | None:
        return 0 if self.dtype.kind in "iu" else getattr(getattr(self.dtype, "pyarrow_dtype", None), "scale", None)

    @property
    def steps(self) -> tuple[float, ...]:
        return tuple(step for step in _POWERS_OF_TEN if self._places is None or step >= float(f"1e{-self._places}"))

    @property
    def limits(self) -> tuple[float, float]:
        plain = numpy_dtype(self.dtype)
        if plain.kind in "iu":
            return max(np.iinfo(plain).min, -(2**62)), min(np.iinfo(plain).max, 2**62)
        if plain.kind == "f":
            return float(np.finfo(plain).min), float(np.finfo(plain).max)
        decimal = self.dtype.pyarrow_dtype
        largest = 10.0 ** (decimal.precision - decimal.scale) * (1 - 10.0 ** -min(decimal.precision, 15))
        return -largest, largest

    def read(self, series: pd.Series) -> Floats:
        if numpy_dtype(self.dtype) == np.float32:  # by way of its shortest spelling, so that 0.1 stays 0.1
            return as_floats(series).astype(np.float32).astype(str).astype(np.float64)
        return as_floats(series)

    def write(self, values: Floats) -> pd.Series:
        return pd.Series(values).astype(self.dtype)


@dataclass(frozen=True)
class TypedTimes:
    dtype: Any
    kind = "date"

    @property
    def _type(self) -> pa.DataType:
        return to_arrow(pd.Series([], dtype=self.dtype)).type

    @property
    def _ticks(self) -> tuple[pa.DataType, float]:
        """The integers that Arrow stores, and how many make a second."""
        per_second = 1 / 86400 if self._type == pa.date32() else _PER_SECOND[getattr(self._type, "unit", "ms")]
        return pa.int32() if self._type.bit_width == 32 else pa.int64(), per_second

    @property
    def steps(self) -> tuple[float, ...]:
        return _CLOCK_STEPS[:1] if pa.types.is_date(self._type) else _CLOCK_STEPS

    @property
    def limits(self) -> tuple[float, float]:
        return (0, 86399) if pa.types.is_time(self._type) else _SECONDS

    def read(self, series: pd.Series) -> Floats:
        ticks = to_arrow(series).cast(self._ticks[0]).cast(pa.float64(), safe=False)
        return np.asarray(np.rint(ticks.to_numpy(zero_copy_only=False) / self._ticks[1]))

    def write(self, values: Floats) -> pd.Series:
        integers, per_second = self._ticks
        whole = np.rint(values).astype(np.int64)
        ticks = whole * int(per_second) if per_second >= 1 else whole // 86400
        times = pa.array(ticks).cast(integers).cast(self._type)
        arrow = isinstance(self.dtype, pd.ArrowDtype)
        return times.to_pandas(types_mapper=pd.ArrowDtype if arrow else None).astype(self.dtype)


@dataclass(frozen=True)
class WrittenNumbers:
    """Numbers among texts. A leading zero marks a code, which is no number. A bound such as <0.5 is its limit."""

    spelling: NumberSpelling
    kind = "number"
    steps = _POWERS_OF_TEN
    limits = (-1e300, 1e300)

    @property
    def is_bare(self) -> bool:
        return not self.spelling.prefix and not self.spelling.suffix

    def read(self, series: pd.Series) -> Floats:
        spelling = self.spelling
        point, between = re.escape(spelling.decimal), "," if spelling.decimal == "." else r"\."
        whole = rf"0|[1-9][0-9]{{0,30}}|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}}){{1,9}}"
        digits = rf"(?:(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]{{1,2}})?"
        prefix = r"\x01n" if spelling.prefix == _NUMBER else re.escape(spelling.prefix)
        suffix = f" ?{spelling.suffix.strip()}" if spelling.suffix else ""
        numbers = series.where(series.str.fullmatch(rf"(?:[<>≤≥]=? ?)?[-+]?{prefix}-?{digits}{suffix}").fillna(False))
        plain = numbers.str.replace(rf"[^-0-9eE{point}]", "", regex=True).str.replace(",", ".")
        return np.asarray(to_arrow(plain.str.replace("--", "")).cast(pa.float64()).to_numpy(zero_copy_only=False))

    def write(self, values: Floats) -> pd.Series:
        if self.spelling.prefix == _NUMBER:
            return pd.Series([from_text(str(_text_of(value))) for value in values], dtype=object)
        return pd.Series(self.spelling.spell(values), dtype=object)


@dataclass(frozen=True)
class WrittenTimes:
    """Dates among texts. Fractions of a second and zones are left off."""

    pattern: str
    tag: str = ""
    limits = _SECONDS

    @property
    def kind(self) -> str:
        return {"%d": "dmy", "%m": "mdy"}.get(self.pattern[:2], "date")

    @property
    def steps(self) -> tuple[float, ...]:
        return _CLOCK_STEPS[: 4 if "%S" in self.pattern else 3 if "%M" in self.pattern else 1]

    def read(self, series: pd.Series) -> Floats:
        texts = series.where(series.str.startswith(self.tag).fillna(False)).str.slice(len(self.tag))
        if "%S" in self.pattern:
            texts = texts.str.replace(r"(?:\.[0-9]+)?(?:Z|[-+][0-9]{2}:?[0-9]{2})?$", "", regex=True)
        times = pc.strptime(to_arrow(texts), self.pattern, "s", error_is_null=True)
        seconds = times.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.abs(seconds) <= _SECONDS[1], seconds, np.nan)

    def write(self, values: Floats) -> pd.Series:
        texts = DateSpelling(self.pattern, ()).spell(np.rint(values).astype(np.int64).astype("datetime64[s]"))
        return pd.Series([from_text(self.tag + text) for text in texts], dtype=object)


_UNITS = [("", ""), ("$", ""), ("£", ""), ("€", ""), ("", " €"), ("", "%")]
_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"]
# Where two read the same cells, the earlier is meant.
SPELLINGS: tuple[Reading, ...] = (
    *(WrittenNumbers(NumberSpelling(mark, prefix=before, suffix=after)) for before, after in _UNITS for mark in ".,"),
    *(WrittenTimes(day + clock) for day in _DAYS for clock in ("", " %H:%M", " %H:%M:%S")),
    *map(WrittenTimes, ["%Y-%m-%dT%H:%M:%S", "%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d %b %Y", "%d%b%Y"]),
    WrittenNumbers(NumberSpelling(prefix=_NUMBER)),
    WrittenTimes("%Y-%m-%d", _DATE),
    WrittenTimes("%Y-%m-%dT%H:%M:%S", _TIME),
)
