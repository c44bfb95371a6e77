"""Dates, times of day and durations as text: finding a column's spelling, and reading and writing in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from missdiff.errors import MissDiffError
from missdiff.schema.cells.texts import Texts, commonest, distinct, factorize, match, stray_error, with_gaps

type Datetimes = NDArray[np.datetime64]

ELAPSED = r"(?P<sign>-?)(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:[.,]\d{1,6})?)"
_LAST_SHORT_YEAR = 2040
_ZONED = r"^(?P<time>.*[T ]\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)(?P<zone> ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))$"
DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MOST_SHAPES = 24
SHORT_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_LONG_MONTHS = "january|february|march|april|june|july|august|september|october|november|december"
_DATE_LIKE = r".{0,20}(?:\d[-/.: ]+\d|\d[-. ]*[A-Za-z]{3}|[A-Za-z]{3}[- ]*\d).{0,30}"
# In a cell's shape, Y stands for four digits, 9 for one or two, b and B for a month's short and long name.
_SHAPES = [
    (r"(?i)(\d) ?[ap]m$", r"\1p"),
    (r"(:\d\d[.,])\d+(p?)$", r"\1f\2"),
    (f"(?i){_LONG_MONTHS}", "B"),
    (f"(?i){SHORT_MONTHS}", "b"),
    (r"\d{4}", "Y"),
    (r"\d\d?", "9"),
]
_DAY_SHAPES = [
    r"Y(?P<a>[-/.])[9b](?P=a)9",
    r"9(?P<b>[-/.])9(?P=b)[Y9]",
    r"9\.?[-/ ]?[bB][-/ ,]*[Y9]",
    r"[bB][- ]9,? Y",
    r"Y[-/]9|9/Y|[bB][- ]?Y|b-9",
]
_CLOCK_SHAPES = r"9:9(?::9(?:[.,]f)?)?p?|9\.9\.9"
_SHAPE = re.compile(rf"(?:(?P<day>{'|'.join(_DAY_SHAPES)})(?P<join>T|,? +|:|$))?(?P<clock>{_CLOCK_SHAPES})?")


@dataclass(frozen=True)
class DateSpelling:
    """How a column writes its dates, times of day or durations.

    A time of day is read as a time on 1 January 1900, and a duration as the time that long after the start of 1970.

    Attributes:
        written: The format for writing: strftime's, with %-d for no padding, %3f for three decimals, %^b for
            capitals and %_b for small letters. A duration starts with %K, for hours that run on past 23.
        formats: The formats for reading, without a zone.
        zone: What follows the time, such as "Z" or "+01:00". Cells with other offsets are converted to this one.

    >>> dates = DateSpelling("%-m/%-d/%Y", ("%m/%d/%Y",))
    >>> dates.spell(dates.parse(["02/03/2020", None]) + np.timedelta64(1, "D")).tolist()
    ['2/4/2020', None]
    """

    written: str
    formats: tuple[str, ...]
    zone: str = ""

    def parse(self, texts: Texts) -> Datetimes:
        """The times as datetime64[us], with NaT for a gap and for anything else."""
        cells, positions = factorize(texts)
        if self.content == "duration":
            return _parse_elapsed(cells)[positions]
        cells, zones = split_zones(cells)
        bare = pc.replace_substring_regex(cells, r"(?i)(\d) ([ap]m)$", r"\1\2").to_numpy(zero_copy_only=False)
        times = np.full(len(cells), "NaT", dtype="datetime64[us]")
        for pattern in self.formats:
            unread = np.isnat(times)
            parsed = pd.to_datetime(bare[unread], format=pattern, errors="coerce")
            if "%y" in pattern:
                parsed = parsed.where(parsed.year <= _LAST_SHORT_YEAR, parsed - pd.DateOffset(years=100))
            times[unread] = parsed.as_unit("us").to_numpy()
        for zone in pc.unique(zones.drop_null()).to_pylist():
            times[match(zones, re.escape(zone))] += _offset(self.zone) - _offset(zone)
        return times[positions]

    def spell(self, times: Datetimes) -> NDArray[np.object_]:
        """The times as text, with None for NaT."""
        positions, different = pd.factorize(np.asarray(times, dtype="datetime64[us]"))
        is_negative = (different.astype(np.int64) < 0) & (self.content == "duration")
        different = np.where(is_negative, (-different.astype(np.int64)).astype(different.dtype), different)
        parts = [_spell_part(different, part) for part in re.split(r"(%[-^_0-9]?[A-Za-z])", self.written)]
        texts = pc.binary_join_element_wise(pc.if_else(is_negative, "-", ""), *parts, self.zone, "")
        return with_gaps(texts.to_numpy(zero_copy_only=False), positions)

    @property
    def content(self) -> str:
        """One of "date", "time of day" and "duration"."""
        return "date" if "%y" in self.written.lower() else "duration" if "K" in self.written else "time of day"


def _parse_elapsed(cells: pa.Array) -> Datetimes:
    parts = pc.extract_regex(pc.replace_substring(cells, ",", "."), f"^{ELAPSED}$")
    hours, minutes, seconds = (
        pc.struct_field(parts, part).cast(pa.float64()).to_numpy(zero_copy_only=False)
        for part in ("hours", "minutes", "seconds")
    )
    micros = np.rint(((hours * 60 + minutes) * 60 + seconds) * np.where(match(cells, "-.*"), -1e6, 1e6))
    return np.asarray(np.datetime64(0, "us") + micros.astype("timedelta64[us]"))


def _spell_part(times: Datetimes, part: str) -> Any:
    if not part.startswith("%"):
        return part
    flag, field = part[1:-1], part[-1]
    if field == "f":
        micros = pc.utf8_lpad(pa.array(times.astype(np.int64) % 1_000_000).cast(pa.string()), 6, "0")
        return pc.utf8_slice_codeunits(pc.utf8_rpad(micros, 9, "0"), 0, int(flag))
    if field == "K":
        text = pc.utf8_lpad(pa.array(times.astype("datetime64[h]").astype(np.int64)).cast(pa.string()), 2, "0")
    else:
        text = pc.strftime(pa.array(times.astype("datetime64[s]")), "%" + field)
    if flag == "-":
        return pc.replace_substring_regex(text, r"^0(\d)", r"\1")
    return {"^": pc.utf8_upper, "_": pc.utf8_lower}[flag](text) if flag else text


def split_zones(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    parts = pc.extract_regex(cells, _ZONED)
    return pc.coalesce(pc.struct_field(parts, "time"), cells), pc.struct_field(parts, "zone")


def _offset(zone: str) -> np.timedelta64:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return np.timedelta64((int(digits[:2]) * 60 + int(digits[2:])) * (-1 if "-" in zone else 1), "m")


def find_dates(texts: Texts, name: str, order: str | None = None) -> DateSpelling | None:
    """The column's spelling if it holds dates, times of day or durations, else None.

    `order`, a key of DATE_ORDERS, settles 01/02/2024. Without it, a column in which no cell shows the order is an
    error, and so are dates with a few other cells among them.
    """
    cells = distinct(texts)
    if not len(cells) or match(cells[:200], _DATE_LIKE).mean() < 0.5:
        return None
    if match(cells, ELAPSED).all() and not match(cells, r"(?:[01]?\d|2[0-3]):.*").all():
        mark = commonest(cells, "(?P<x>[.,])")
        hours = "%-K" if match(cells, r"-?\d:.*").any() else "%K"
        return DateSpelling(_written(f"{hours}:%M:%S" + f"{mark}%f" * bool(mark), cells), ())
    bare, zones = split_zones(cells)
    shapes = bare
    for pattern, symbol in _SHAPES:
        shapes = pc.replace_substring_regex(shapes, pattern, symbol)
    common = shapes.to_pandas().value_counts().index[:_MOST_SHAPES]
    found = [parts for shape in common if shape and (parts := _SHAPE.fullmatch(shape))]
    if not found:
        return None
    zone = commonest(zones, "(?P<x>.+)")
    readings = {formats: DateSpelling("", formats, zone).parse(cells) for formats in _readings(found, order)}
    formats = min(readings, key=lambda formats: np.isnat(readings[formats]).sum())
    times = readings[formats]
    unread = np.isnat(times)
    if unread.any():
        if unread.sum() <= max(min(5, len(cells) / 4), len(cells) / 10) and re.search("[dY]", formats[0]):
            raise stray_error(name, "dates", cells.filter(unread)[0].as_py())
        return None
    # Dates with dots start with the day everywhere.
    rivals = [other for key, other in readings.items() if not np.isnat(other).any() and "%m.%d" not in key[0][:5]]
    if formats[0].startswith("%d") and len(rivals) > 1 and (differ := rivals[0] != rivals[1]).any():
        raise MissDiffError(
            f"Column {name!r}: {cells.filter(differ)[0].as_py()!r} could have the day or the month first, and no "
            f'other cell shows which. Say so with --column "{name}=dmy" or "{name}=mdy" (in Python, '
            f'columns={{{name!r}: "dmy"}}).'
        )
    fullest = max(formats, key=lambda pattern: (pattern.count("%"), "%B" in pattern))
    return DateSpelling(_written(fullest, bare), formats, zone)


def _readings(shapes: list[re.Match[str]], order: str | None) -> Iterator[tuple[str, ...]]:
    """The formats that the shapes have under each order of day, month and year; the likeliest first."""
    for letters in [order] if order else ["dmy", "mdy"]:
        yield tuple(dict.fromkeys(_format(shape, letters) for shape in shapes))
    if [shape[0] for shape in shapes] == ["9.9.9"]:
        yield ("%H.%M.%S",)


def _format(shape: re.Match[str], order: str) -> str:
    day, join, clock = (part or "" for part in shape.group("day", "join", "clock"))
    if day.count("9") < 2 or day.startswith("Y") or "b" in day.lower():
        order = "y" if day == "b-9" else "dy" if "b" in day.lower() else "md"
    elif day.endswith("Y") and order == "ymd":
        order = "dmy"
    fields = iter(order)
    day = re.sub("[9YbB]", lambda token: "%" + (next(fields) if token[0] == "9" else token[0]), day)
    parts = iter("IMS" if clock.endswith("p") else "HMS")
    return day + join + re.sub("[9fp]", lambda token: "%" + (next(parts) if token[0] == "9" else token[0]), clock)


def _written(pattern: str, cells: pa.Array) -> str:
    """Add to a format what only writing needs: padding, capitals and the number of decimals."""
    written = pattern
    for field in re.findall("%[dmHI]", pattern):
        before = re.sub("%[bB]", "[A-Za-z]+", re.escape(pattern.partition(field)[0]))
        if match(cells, re.sub("%.", r"\\d+", before) + r"\d(?:\D.*)?").any():
            written = written.replace(field, "%-" + field[1])
    month = commonest(cells, f"(?i)(?P<x>{SHORT_MONTHS})")
    written = re.sub("%([bB])", r"%^\1" if month.isupper() else r"%_\1" if month.islower() else r"%\1", written)
    half = commonest(cells, "(?i)(?P<x> ?[ap])m$")
    written = written.replace("%p", half[:-1] + ("%_p" if half.islower() else "%p"))
    decimals = pc.utf8_length(pc.struct_field(pc.extract_regex(cells, r":\d\d[.,](?P<x>\d+)"), "x"))
    return written.replace("%f", f"%{min(pc.max(decimals).as_py() or 0, 9)}f")
