"""How a column writes its numbers, and whether it holds numbers at all."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from missdiff.errors import MissDiffError
from missdiff.tables.cells.texts import (
    Texts,
    commonest,
    distinct,
    factorize,
    first_match,
    match,
    stray_error,
    with_gaps,
)
from missdiff.tables.variable import Floats

_FEW_READINGS = 20
_SPACE = "[ \u00a0\u202f]"
_THOUSANDS = {".": ",'’ \u00a0\u202f", ",": ".'’ \u00a0\u202f"}
_CURRENCY = "[$€£¥₹]"
_PREFIX, _SUFFIX = f"{_CURRENCY}{_SPACE}?", f"{_SPACE}?(?:{_CURRENCY}|%)"


def number_pattern(decimal: str) -> str:
    point = re.escape(decimal)
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_THOUSANDS[decimal]}]\d{{3}})+{lakhs})"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d{{1,3}})?"
    amount = rf"(?:{_PREFIX})?{digits}(?:{_SUFFIX})?"
    return rf"[-+−]?{amount}|{_PREFIX}[-−]{digits}|\({amount}\)|{whole}{point}\d+-"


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
        cells = pc.if_else(match(cells, number_pattern(self.decimal)), cells, None)
        if not match(cells.drop_null(), r"-?[0-9.]+" if self.decimal == "." else r"-?\d+").all():
            cells = pc.replace_substring_regex(cells, "[(−]", "-")
            cells = pc.replace_substring_regex(cells, "^(.+)-$", r"-\1")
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
        special = match(shortest, "-0|.*e.*") if is_plain else np.ones(len(numbers), bool)
        texts[special] = [self._spell_one(number) for number in numbers[special].tolist()]
        return with_gaps(texts, positions)

    def _spell_one(self, number: float) -> str:
        size = abs(number)
        text = f"{size:,}".removesuffix(".0")
        if self.places and isinstance(size, float) and round(size, self.places) == size:
            text = f"{size:,.{self.places}f}"
        elif self.places and isinstance(size, int):
            text += "." + "0" * self.places
        text = text.translate({ord(","): self.thousands, ord("."): self.decimal})
        return f"{'-' if number < 0 else ''}{self.prefix}{text}{self.suffix}"


def _is_code(cells: pa.Array) -> bool:
    """Whether reading the column as numbers would lose something: a leading zero or plus, or digits past int64."""
    if match(cells, r"0\d+|\+\d{8,}|\d{19}\d*").any():
        return True
    return bool(match(cells, r"0\d+\.\d+").any()) and not _are_padded_measurements(cells)


def _are_padded_measurements(cells: pa.Array) -> bool:
    """An instrument may pad 38.9 to 038.9, which is also a diagnosis.

    Unlike codes, its readings have a sign or many decimals, or they all have the same decimals and lie close together.
    """
    if match(cells, r"[-+−]\d.*|\d+\.\d{3,}").any():
        return True
    for places in (1, 2):
        readings = cells.filter(match(cells, rf"\d+\.\d{{{places}}}"))
        if len(readings) > max(_FEW_READINGS, 0.95 * len(cells)):
            return bool(np.median(np.diff(np.sort(readings.cast(pa.float64())))) < 3.5 / 10**places)
    return False


def decimal_marks(texts: Texts) -> list[str]:
    """The decimal marks under which every cell is a number: none, one, or both for cells such as 7 and 1,234."""
    cells = distinct(texts)
    return [
        mark
        for mark in ".,"
        if len(cells) and all(match(part, number_pattern(mark)).all() for part in (cells[:20], cells))
    ]


def suggests_thousands(texts: Texts, decimal: str) -> bool:
    """Whether a column such as 850, 999, 1,020 seems to use the file's decimal mark between thousands."""
    cells = distinct(texts)
    marked = first_match(cells, f".*[{decimal}].*")
    return bool(marked and first_match(cells, r"-?\d{3}") and len(decimal_marks(cells)) == 2)


def find_numbers(texts: Texts, name: str, decimal: str | None = None, doubted: str = ",") -> NumberSpelling | None:
    """The column's spelling if it holds numbers; None for labels and codes.

    Numbers with a few other cells among them are an error, since to call them labels would silently change the
    kind of the column. The other arguments are those of `spelling_of_numbers`.
    """
    cells = distinct(texts)
    if not len(cells) or _is_code(cells):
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
    if len(marks) == 2 and not decimal and doubted and (example := first_match(cells, f".*[{doubted}].*")):
        raise MissDiffError(
            f"Column {name!r}: the mark in {example!r} could stand before decimals or thousands. "
            "Say which mark the decimals have, with --decimal , or --decimal . (in Python, convert the column "
            "to numbers, or pass decimal= to read_table)."
        )
    mark = decimal if decimal in marks else marks[0]
    affixes = [commonest(cells, pattern) for pattern in (f"(?P<x>{_PREFIX})[-−0-9.,]", f"\\d(?P<x>{_SUFFIX})")]
    spelling = NumberSpelling(mark, commonest(cells, rf"\d(?P<x>[{_THOUSANDS[mark]}])\d"), None, *affixes)
    decimals = pc.extract_regex(spelling.plain(cells), r"^-?\d*\.?(?P<x>\d*)$")
    places = pc.unique(pc.utf8_length(pc.struct_field(decimals, "x"))).to_pylist()
    return replace(spelling, places=places[0]) if len(places) == 1 else spelling


def _refuse_strays(cells: pa.Array, name: str) -> None:
    is_number = max((match(cells, number_pattern(mark)) for mark in ".,"), key=np.count_nonzero)
    numbers, strays = cells.filter(is_number), cells.filter(~is_number)
    # Answers such as 0, 1, 2, 3+ are labels.
    measured = len(numbers) > 10 or first_match(numbers, r".*\d[.,]\d.*")
    few = len(strays) <= max(min(5, len(numbers) / 2), len(numbers) / 20)
    if measured and (few or (len(numbers) >= len(strays) and match(strays, r"[<>≤≥]=? ?[-0-9.,]+").all())):
        raise stray_error(name, "numbers", strays[0].as_py())
