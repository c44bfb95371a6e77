"""What a cell of text means (a gap, a number, a code or a date), and how to spell a value like its column.

Every function takes a column of text in which a gap is null, and works on its distinct values.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from missdiff.errors import MissDiffError
from missdiff.tables.variable import Flags, Floats, Indices

Texts: TypeAlias = Any  # a pandas Series, an Arrow array, a NumPy array or a list, of strings and nulls
Times: TypeAlias = NDArray[np.datetime64]


def as_arrow(texts: Texts) -> pa.Array:
    """The column as one Arrow array of strings."""
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        texts = pa.array(texts, from_pandas=True)
    texts = texts.cast(pa.string())
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def distinct(texts: Texts) -> pa.Array:
    """The different cells, without gaps and without the spaces around them."""
    return pc.unique(pc.utf8_trim_whitespace(pc.unique(as_arrow(texts)).drop_null()))


def factorize(texts: Texts) -> tuple[pa.Array, NDArray[np.int32]]:
    """The different cells without the spaces around them, and each cell's position among these."""
    encoded = pc.dictionary_encode(as_arrow(texts), null_encoding="encode")
    return pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()


def _match(cells: pa.Array, pattern: str) -> Flags:
    matches = pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(matches.to_numpy(zero_copy_only=False))


def _spread(texts: NDArray[np.object_], positions: Indices) -> NDArray[np.object_]:
    """The text at each position, and None at -1."""
    return np.append(texts, np.array([None]))[positions]


def _join(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


# Gaps ----------------------------------------------------------------------------------------------------------------

_GAPS_AMONG_VALUES = r"(?i)|\?|\.|na|n/a|n\.a\.|nan|nat|null|#n/a|#na|<na>|\\n"
_USUAL_GAPS_AMONG_LABELS = frozenset({"NA", "N/A", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N"})


def split_gaps(cells: pa.Array) -> tuple[pa.Array, set[str]]:
    """Split distinct cells into the others, and those that are gaps if the others are numbers or dates."""
    gaps = _match(cells, _GAPS_AMONG_VALUES)
    return cells.filter(~gaps), set(cells.filter(gaps).to_pylist())


def usual_gaps(texts: Texts) -> set[str]:
    """The cells, such as NA and NULL, that programs write for a missing label."""
    cells = distinct(texts)
    return set(cells.filter(pc.is_in(cells, pa.array(_USUAL_GAPS_AMONG_LABELS))).to_pylist())


def gaps_among_labels(usage: Counter[str], has_empty_cells: bool) -> set[str]:
    """What a gap looks like among labels, given how many of the file's other columns use each kind of gap.

    `NA` may be North America or "no alley". It is taken for a label in a file that leaves its gaps empty.
    """
    preferred = {gap for gap, columns in usage.items() if columns > usage[""]}
    return {"", "?"} | preferred | (set() if has_empty_cells else _USUAL_GAPS_AMONG_LABELS)


# Numbers -------------------------------------------------------------------------------------------------------------

_SPACE = "[ \u00a0\u202f]"
_THOUSANDS = {".": ",'’ \u00a0\u202f", ",": ".'’ \u00a0\u202f"}
_CURRENCY = "[$€£¥₹]"
_PREFIX, _SUFFIX = f"{_CURRENCY}{_SPACE}?", f"{_SPACE}?(?:{_CURRENCY}|%)"


def _number_pattern(decimal: str) -> str:
    point = re.escape(decimal)
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_THOUSANDS[decimal]}]\d{{3}})+{lakhs})"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d{{1,3}})?"
    amount = rf"(?:{_PREFIX})?{digits}(?:{_SUFFIX})?"
    return rf"[-+−]?{amount}|{_PREFIX}[-−]{digits}|\({amount}\)"


@dataclass(frozen=True)
class NumberSpelling:
    """How a column writes its numbers. `places` is None unless every cell has the same number of decimals.

    >>> euros = find_numbers(["1.234,50 €", "7,00 €"], "price")
    >>> euros.parse(["2.000,25 €", None]).tolist(), euros.spell(np.array([-12345.5])).tolist()
    ([2000.25, nan], ['-12.345,50 €'])
    """

    decimal: str = "."
    thousands: str = ""
    places: int | None = None
    prefix: str = ""
    suffix: str = ""

    def plain(self, texts: Texts) -> pa.Array:
        """Each cell as a program would write it, such as -1234.5, or null where it is no number."""
        cells, positions = factorize(texts)
        cells = pc.if_else(_match(cells, _number_pattern(self.decimal)), cells, None)
        if not _match(cells.drop_null(), r"-?[0-9.]+" if self.decimal == "." else r"-?\d+").all():
            cells = pc.replace_substring_regex(cells, "[(−]", "-")
            cells = pc.replace_substring_regex(cells, f"[^-0-9eE{self.decimal}]", "")
            cells = pc.replace_substring(cells, ",", ".")
        return cells.take(positions)

    def parse(self, texts: Texts) -> Floats:
        """The numbers, with NaN for a gap and for anything else."""
        return np.array(self.plain(texts).cast(pa.float64()).to_numpy(zero_copy_only=False))

    def spell(self, values: NDArray[Any]) -> NDArray[np.object_]:
        """Floats or integers as text, with None for NaN."""
        positions, numbers = pd.factorize(values)
        shortest = pa.array(numbers).cast(pa.string())
        texts = pc.replace_substring(shortest, ".", self.decimal).to_numpy(zero_copy_only=False)
        is_plain = not (self.thousands or self.places or self.prefix or self.suffix)
        special = _match(shortest, "-0|.*e.*") if is_plain else np.ones(len(numbers), bool)
        texts[special] = [self._spell_one(number) for number in numbers[special].tolist()]
        return _spread(texts, positions)

    def _spell_one(self, number: float) -> str:
        size = abs(number)
        text = f"{size:,}".removesuffix(".0")
        if self.places and isinstance(size, float) and round(size, self.places) == size:
            text = f"{size:,.{self.places}f}"
        elif self.places and isinstance(size, int):
            text += "." + "0" * self.places
        text = text.translate({ord(","): self.thousands, ord("."): self.decimal})
        return f"{'-' if number < 0 else ''}{self.prefix}{text}{self.suffix}"


def is_code(texts: Texts) -> bool:
    """Whether reading the column as numbers would lose something: a leading zero or plus, or digits past int64."""
    return bool(_match(distinct(texts), r"0\d+|\+\d{8,}|\d{19}\d*").any())


def decimal_marks(texts: Texts) -> list[str]:
    """The decimal marks under which every cell is a number: none, one, or both for cells such as 7 and 1,234."""
    cells = distinct(texts)
    return [
        mark
        for mark in ".,"
        if len(cells) and all(_match(part, _number_pattern(mark)).all() for part in (cells[:20], cells))
    ]


def suggests_thousands(texts: Texts, decimal: str) -> bool:
    """Whether a column such as 850, 999, 1,020 seems to use the file's decimal mark between thousands."""
    cells = distinct(texts)
    marked = _first(cells, f".*[{decimal}].*")
    return bool(marked and _first(cells, r"-?\d{3}") and len(decimal_marks(cells)) == 2)


def find_numbers(texts: Texts, name: str, decimal: str | None = None, doubted: str = ",") -> NumberSpelling | None:
    """The column's spelling if it holds numbers; None for labels and codes.

    Numbers with a few other cells among them are an error, since to call them labels would silently change the
    kind of the column. The other arguments are those of `spelling_of_numbers`.
    """
    cells = distinct(texts)
    if not len(cells) or is_code(cells):
        return None
    if not decimal_marks(cells):
        _refuse_strays(cells, name)
        return None
    return spelling_of_numbers(cells, name, decimal, doubted)


def spelling_of_numbers(texts: Texts, name: str, decimal: str | None = None, doubted: str = ",") -> NumberSpelling:
    """The spelling of a column that is known to hold numbers.

    Cells such as 1,234 and 1.234 can be read both ways. `decimal` settles them. Without it they are an error if
    their mark is one of `doubted`, and otherwise have a decimal point.
    """
    cells = distinct(texts)
    marks = decimal_marks(cells) or [decimal or "."]
    if len(marks) == 2 and not decimal and doubted and (example := _first(cells, f".*[{doubted}].*")):
        raise MissDiffError(
            f"Column {name!r}: the mark in {example!r} could stand before decimals or thousands. "
            "Say which mark the decimals have, with --decimal , or --decimal . (in Python, convert the column "
            "to numbers, or pass decimal= to read_table)."
        )
    mark = decimal if decimal in marks else marks[0]
    affixes = [_commonest(cells, pattern) for pattern in (f"(?P<x>{_PREFIX})[-−0-9.,]", f"\\d(?P<x>{_SUFFIX})")]
    spelling = NumberSpelling(mark, _commonest(cells, rf"\d(?P<x>[{_THOUSANDS[mark]}])\d"), None, *affixes)
    decimals = pc.extract_regex(spelling.plain(cells), r"^-?\d*\.?(?P<x>\d*)$")
    places = pc.unique(pc.utf8_length(pc.struct_field(decimals, "x"))).to_pylist()
    return replace(spelling, places=places[0]) if len(places) == 1 else spelling


def _refuse_strays(cells: pa.Array, name: str) -> None:
    is_number = max((_match(cells, _number_pattern(mark)) for mark in ".,"), key=np.count_nonzero)
    numbers, strays = cells.filter(is_number), cells.filter(~is_number)
    # Answers such as 0, 1, 2, 3+ are labels.
    measured = len(numbers) > 10 or _first(numbers, r".*\d[.,]\d.*")
    few = len(strays) <= max(min(5, len(numbers) / 2), len(numbers) / 20)
    if measured and (few or (len(numbers) >= len(strays) and _match(strays, r"[<>≤≥]=? ?[-0-9.,]+").all())):
        raise stray_error(name, "numbers", strays[0].as_py())


def stray_error(name: str, holds: str, example: str) -> MissDiffError:
    """The error for a cell that is not of its column's kind."""
    return MissDiffError(
        f"Column {name!r} holds {holds}, but also {example[:40]!r}. Correct such cells, or make them gaps "
        f'(--missing="{example[:40]}"), or read the column as labels (--column "{name}=category"; in Python, '
        f'columns={{{name!r}: "category"}}).'
    )


def _first(cells: pa.Array, pattern: str) -> str | None:
    matches = cells.filter(_match(cells, pattern))
    return matches[0].as_py() if len(matches) else None


def _commonest(cells: pa.Array, pattern: str) -> str:
    """The commonest text in the pattern's group `x`, or "" if no cell matches."""
    counts = pc.value_counts(pc.struct_field(pc.extract_regex(cells, pattern), "x").drop_null())
    return counts[int(counts.field("counts").to_numpy().argmax())]["values"].as_py() if len(counts) else ""


# Dates and times of day ----------------------------------------------------------------------------------------------

DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_LAST_SHORT_YEAR = 2040
_MOST_SHAPES = 24
_SHORT_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_LONG_MONTHS = "january|february|march|april|june|july|august|september|october|november|december"
_DATE_LIKE = r".{0,20}(?:\d[-/.: ]+\d|\d[-. ]*[A-Za-z]{3}|[A-Za-z]{3}[- ]*\d).{0,30}"
_ZONED = r"^(?P<time>.*[T ]\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)(?P<zone> ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))$"
# In a cell's shape, Y stands for four digits, 9 for one or two, b and B for a month's short and long name.
_SHAPES = [
    (r"(?i)(\d) ?[ap]m$", r"\1p"),
    (r"(:\d\d[.,])\d+(p?)$", r"\1f\2"),
    (f"(?i){_LONG_MONTHS}", "B"),
    (f"(?i){_SHORT_MONTHS}", "b"),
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
    """How a column writes its dates or times of day. A time of day is read as a time on 1 January 1900.

    Attributes:
        written: The format for writing: strftime's, with %-d for no padding, %3f for three decimals, %^b for
            capitals and %_b for small letters.
        formats: The formats for reading, without a zone.
        zone: What follows the time, such as "Z" or "+01:00". Cells with other offsets are converted to this one.

    >>> dates = find_dates(["3/14/2021", "12/1/2021"], "visit")
    >>> dates.spell(dates.parse(["02/03/2020", None]) + np.timedelta64(1, "D")).tolist()
    ['2/4/2020', None]
    """

    written: str
    formats: tuple[str, ...]
    zone: str = ""

    def parse(self, texts: Texts) -> Times:
        """The times as datetime64[us], with NaT for a gap and for anything else."""
        cells, positions = factorize(texts)
        cells, zones = _split_zones(cells)
        bare = pc.replace_substring_regex(cells, r"(?i)(\d) ([ap]m)$", r"\1\2").to_numpy(zero_copy_only=False)
        times = np.full(len(cells), "NaT", dtype="datetime64[us]")
        for pattern in self.formats:
            unread = np.isnat(times)
            parsed = pd.to_datetime(bare[unread], format=pattern, errors="coerce")
            if "%y" in pattern:
                parsed = parsed.where(parsed.year <= _LAST_SHORT_YEAR, parsed - pd.DateOffset(years=100))
            times[unread] = parsed.as_unit("us").to_numpy()
        for zone in pc.unique(zones.drop_null()).to_pylist():
            times[_match(zones, re.escape(zone))] += _offset(self.zone) - _offset(zone)
        return times[positions]

    def spell(self, times: Times) -> NDArray[np.object_]:
        """The times as text, with None for NaT."""
        positions, different = pd.factorize(np.asarray(times, dtype="datetime64[us]"))
        parts = [_spell_part(different, part) for part in re.split(r"(%[-^_0-9]?[A-Za-z])", self.written)]
        return _spread(_join(*parts, self.zone).to_numpy(zero_copy_only=False), positions)

    @property
    def has_day(self) -> bool:
        """False for a time of day."""
        return "%y" in self.written.lower()


def _spell_part(times: Times, part: str) -> Any:
    if not part.startswith("%"):
        return part
    flag, field = part[1:-1], part[-1]
    if field == "f":
        micros = pc.utf8_lpad(pa.array(times.astype(np.int64) % 1_000_000).cast(pa.string()), 6, "0")
        return pc.utf8_slice_codeunits(_join(micros, "000"), 0, int(flag))
    text = pc.strftime(pa.array(times.astype("datetime64[s]")), "%" + field)
    if flag == "-":
        return pc.replace_substring_regex(text, r"^0(\d)", r"\1")
    return {"^": pc.utf8_upper, "_": pc.utf8_lower}[flag](text) if flag else text


def _split_zones(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    parts = pc.extract_regex(cells, _ZONED)
    return pc.coalesce(pc.struct_field(parts, "time"), cells), pc.struct_field(parts, "zone")


def _offset(zone: str) -> np.timedelta64:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return np.timedelta64((int(digits[:2]) * 60 + int(digits[2:])) * (-1 if "-" in zone else 1), "m")


def find_dates(texts: Texts, name: str, order: str | None = None) -> DateSpelling | None:
    """The column's spelling if it holds dates or times of day, else None.

    `order`, a key of DATE_ORDERS, settles 01/02/2024. Without it, a column in which no cell shows the order is an
    error, and so are dates with a few other cells among them.
    """
    cells = distinct(texts)
    if not len(cells) or _match(cells[:200], _DATE_LIKE).mean() < 0.5:
        return None
    bare, zones = _split_zones(cells)
    shapes = bare
    for pattern, symbol in _SHAPES:
        shapes = pc.replace_substring_regex(shapes, pattern, symbol)
    common = shapes.to_pandas().value_counts().index[:_MOST_SHAPES]
    found = [match for shape in common if shape and (match := _SHAPE.fullmatch(shape))]
    if not found:
        return None
    zone = _commonest(zones, "(?P<x>.+)")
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
        if _first(cells, re.sub("%.", r"\\d+", before) + r"\d(?:\D.*)?"):
            written = written.replace(field, "%-" + field[1])
    month = _commonest(cells, f"(?i)(?P<x>{_SHORT_MONTHS})")
    written = re.sub("%([bB])", r"%^\1" if month.isupper() else r"%_\1" if month.islower() else r"%\1", written)
    half = _commonest(cells, "(?i)(?P<x> ?[ap])m$")
    written = written.replace("%p", half[:-1] + ("%_p" if half.islower() else "%p"))
    decimals = pc.utf8_length(pc.struct_field(pc.extract_regex(cells, r":\d\d[.,](?P<x>\d+)"), "x"))
    return written.replace("%f", f"%{min(pc.max(decimals).as_py() or 0, 9)}f")


# A first look, before a column's kind is known -----------------------------------------------------------------------


class Look(IntEnum):
    """What a single cell looks like."""

    GAP = 0
    NUMBER = 1
    DATE = 2
    WORD = 3


def looks(texts: Texts) -> NDArray[np.int8]:
    """The Look of each cell. A bound such as <0.5 looks like a number."""
    cells, positions = factorize(texts)
    date = rf"(?i)\d+[-/.:]\d+[-/.:]\d.*|\d+:\d\d.*|\d{{4}}-\d\d|(?:\d+[-. /]*)?(?:{_SHORT_MONTHS})[a-z]*[-, /]*\d.*"
    patterns = [_GAPS_AMONG_VALUES, f"[<>≤≥]?=? ?(?:{_number_pattern('.')}|{_number_pattern(',')})", date]
    found = np.select([_match(cells, pattern) for pattern in patterns], [Look.GAP, Look.NUMBER, Look.DATE], Look.WORD)
    return found.astype(np.int8)[positions]


def telling(texts: Texts) -> pa.Array:
    """A few cells that say as much about whether a column holds numbers, and of what type, as all of them do."""
    cells = distinct(texts)
    cells = cells.filter(~_match(cells, r"-?(?:0|[1-9]\d{0,14})"))
    is_decimal = _match(cells, r"-?\d+[.,]\d+")
    return pa.concat_arrays([cells.filter(is_decimal)[:3], cells.filter(~is_decimal)[:30]])
