"""Numbers as text: telling them from codes, finding a column's spelling, and reading and writing in it."""

import re
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from missdiff.errors import MissDiffError
from missdiff.schema.cells.texts import Distinct, Texts, as_arrow, factorize, match, stray_error, with_gaps
from missdiff.schema.cells.units import SPACE, find_unit, without_unit
from missdiff.schema.variable import Floats

THOUSANDS = {".": ",'’ \u00a0\u202f", ",": ".'’ \u00a0\u202f"}
CURRENCY = "[$€£¥₹]"
PREFIX, SUFFIX = f"{CURRENCY}{SPACE}?", f"{SPACE}?(?:{CURRENCY}|%)"
_FEW_READINGS = 20
# 207a or V57 among numbers. The letters left out are units (45y, 10k) or slips for a digit (1O).
_LETTERED_CODE = r"\d+[-_]?[a-fijnp-rA-FJNP-R]|[A-HJ-NP-Z]{1,2}-?\d+(?:\.\d+)?"


@cache
def number_pattern(decimal: str) -> str:
    point = re.escape(decimal)
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{THOUSANDS[decimal]}]\d{{3}})+{lakhs})"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d{{1,3}})?"
    amount = rf"(?:{PREFIX})?{digits}(?:{SUFFIX})?"
    return rf"[-+−]?{amount}|{PREFIX}[-−]{digits}|\({amount}\)|{whole}{point}\d+-"


@dataclass(frozen=True)
class NumberSpelling:
    """How a column writes its numbers. `places` is None unless every cell has the same number of decimals.

    >>> euros = NumberSpelling(",", ".", places=2, suffix=" €")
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
        cells = without_unit(cells, self.prefix, self.suffix)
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

    def first_rounded(self, texts: Texts) -> str | None:
        """A number that a double would change, and that is not a double printed with many digits.

        Programs differ in the last of 17 digits that they print for one double, so a fraction that short passes.
        """
        cells = as_arrow(texts)
        long = self.plain(cells.filter(pc.greater(pc.binary_length(cells), 15))).drop_null()
        digits = pc.replace_substring_regex(long, r"^[-0.]+|0*(?:[eE].*)?$|\.", "")
        for text in long.filter(match(digits, r"\d{18,}") | match(long, r"-?\d+")).to_pylist():
            exact = Decimal(text)
            if exact != Decimal(f"{float(text):.{len(exact.normalize(Context(len(text))).as_tuple().digits) - 1}e}"):
                return str(text)
        return None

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
        sign = "-" * (number < 0)
        return (self.prefix + sign if self.prefix[:1].isalpha() else sign + self.prefix) + text + self.suffix


def find_numbers(texts: Texts, name: str, decimal: str | None = None, ambiguous: str = ",") -> NumberSpelling | None:
    """The column's spelling if it holds numbers; None for labels and codes.

    Numbers with a few other cells among them are an error, since to call them labels would silently change the
    kind of the column. The other arguments are those of `spelling_of_numbers`.
    """
    cells = Distinct.of(texts)
    if not cells.match(r"(?s).*\d.*").any():
        return None
    bare, unit = _split_unit(cells)
    if _is_code(bare):
        return None
    if not (marks := _marks(bare)):
        _refuse_strays(bare, name, has_unit=any(unit))
        return None
    # Doses such as 5 mg, 10 mg and 20 mg name the arms of a trial.
    if any(unit) and not are_measured(bare):
        return None
    return _spelling(bare, unit, marks, name, decimal, ambiguous)


def spelling_of_numbers(texts: Texts, name: str, decimal: str | None = None, ambiguous: str = ",") -> NumberSpelling:
    """The spelling of a column that is known to hold numbers.

    Cells such as 1,234 and 1.234 can be read both ways. `decimal` settles them. Without it they are an error if
    their mark is one of `ambiguous`, and otherwise have a decimal point.
    """
    bare, unit = _split_unit(Distinct.of(texts))
    return _spelling(bare, unit, _marks(bare) or [decimal or "."], name, decimal, ambiguous)


def decimal_marks(texts: Texts) -> list[str]:
    """The decimal marks under which every cell is a number: none, one, or both for cells such as 7 and 1,234."""
    return _marks(_split_unit(Distinct.of(texts))[0])


def suggests_thousands(cells: Distinct, decimal: str) -> bool:
    """Whether a column such as 850, 999, 1,020 seems to use the file's decimal mark between thousands."""
    return bool(cells.match(r"-?\d{3}").any() and cells.match(f".*[{decimal}].*").any() and len(_marks(cells)) == 2)


def same_number(cells: Distinct) -> list[str]:
    """Two cells that differ only in zeros after a decimal point, such as 250.0 and 250.00, or else nothing."""
    if not cells.match(r"\d+\.\d*0").any():
        return []
    plain = cells[cells.match(r"\d{1,15}(?:\.\d{1,6})?")]
    values = parse_distinct(plain)
    ordered = np.sort(values)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return plain[values == repeated[0]][:2].texts() if len(repeated) else []


def parse_distinct(cells: Distinct, spelling: NumberSpelling | None = None) -> Floats:
    """The numbers, with the pool parsed once for all the columns that share it and the spelling."""
    return cells.apply(_parse, spelling or NumberSpelling())


def _parse(cells: pa.Array, spelling: NumberSpelling) -> Floats:
    return spelling.parse(cells)


def _split_unit(cells: Distinct) -> tuple[Distinct, tuple[str, str]]:
    unit = find_unit(cells)
    return Distinct.of(without_unit(cells.to_arrow(), *unit)) if any(unit) else cells, unit


def _marks(cells: Distinct) -> list[str]:
    return [mark for mark in ".," if len(cells) and cells.match(number_pattern(mark)).all()]


def _spelling(
    cells: Distinct, unit: tuple[str, str], marks: list[str], name: str, decimal: str | None, ambiguous: str
) -> NumberSpelling:
    if len(marks) == 2 and not decimal and ambiguous and (example := cells.first_match(f".*[{ambiguous}].*")):
        raise MissDiffError(
            f"Column {name!r}: the mark in {example!r} could stand before decimals or thousands. "
            "Say which mark the decimals have, with --decimal , or --decimal . (in Python, convert the column "
            "to numbers, or pass decimal= to read_table)."
        )
    mark = decimal if decimal in marks else marks[0]
    places = cells.apply(_places, mark)
    prefix, suffix, thousands = *unit, ""
    if not cells.match(f"[-0-9{mark}]*").all():
        thousands = cells.commonest(rf"\d(?P<x>[{THOUSANDS[mark]}])\d")
        if symbol := cells.commonest(f"(?P<x>{CURRENCY}|%)"):
            if other := cells[cells.match(f".*(?:{CURRENCY}|%).*")].first_match(f"[^{symbol}]*"):
                raise stray_error(name, f"amounts in {symbol}", other)
            if not any(unit):
                prefix, suffix = map(cells.commonest, (f"(?P<x>{PREFIX})[-−0-9.,]", rf"\d(?P<x>{SUFFIX})"))
    is_fixed = len(places) and places.min() == places.max() >= 0
    return NumberSpelling(mark, thousands, int(places[0]) if is_fixed else None, prefix, suffix)


def _places(cells: pa.Array, mark: str) -> NDArray[np.int32]:
    """The number of decimals in each cell, or -1 for an exponent or no number."""
    decimals = pc.extract_regex(cells, rf"^[^{mark}eE]*\d?(?:[{mark}](?P<x>\d*)[^eE]*)?$")
    return np.asarray(pc.utf8_length(pc.struct_field(decimals, "x")).fill_null(-1).to_numpy())


def _is_code(cells: Distinct) -> bool:
    """Whether reading the column as numbers would lose something: a zero, a plus, a letter, or digits past int64."""
    if cells.match(r"0\d+|\+\d{8,}|\d{19}\d*").any():
        return True
    if cells.match(r"0\d+\.\d+").any() and not _are_padded_measurements(cells):
        return True
    if cells.match(_LETTERED_CODE).any():
        return bool(cells.match(rf"\d+|\d{{3}}\.\d\d?|{_LETTERED_CODE}").all())
    return _trailing_zeros_matter(cells)


def _trailing_zeros_matter(cells: Distinct) -> bool:
    """250.0 and 250.00 are two diagnoses and 1.1 and 1.10 two versions, but 71.5 and 71.50 are one weight.

    Codes are few, or have three digits before the point and leave most of their range unused.
    """
    if not cells.match(r"\d+(?:\.\d{1,3})?").all() or not same_number(cells):
        return False
    if cells.match(r"\d{3}(?:\.\d\d?)?").all() and not cells.match(r"\d+(?:\.0+)?").all():
        wholes = np.unique(np.floor(parse_distinct(cells)))
        if len(wholes) < max(2, np.ptp(wholes) / 2):
            return True
    # Files that were joined often have 1 beside 1.0.
    return len(cells) <= _FEW_READINGS and bool(same_number(cells[~cells.match(r"\d+")]))


def _are_padded_measurements(cells: Distinct) -> bool:
    """An instrument may pad 38.9 to 038.9, which is also a diagnosis.

    Unlike codes, its readings have a sign or many decimals, or they all have the same decimals and lie close together.
    """
    if cells.match(r"[-+−]\d.*|\d+\.\d{3,}").any():
        return True
    for places in (1, 2):
        readings = cells[cells.match(rf"\d+\.\d{{{places}}}")]
        if len(readings) > max(_FEW_READINGS, 0.95 * len(cells)):
            return bool(np.median(np.diff(np.sort(parse_distinct(readings)))) < 3.5 / 10**places)
    return False


def are_measured(numbers: Distinct) -> bool:
    return len(numbers) > 10 or bool(numbers.match(r".*\d[.,]\d.*").any())


def _refuse_strays(cells: Distinct, name: str, has_unit: bool) -> None:
    is_number = max((cells.match(number_pattern(mark)) for mark in ".,"), key=np.count_nonzero)
    numbers, strays = cells[is_number], cells[~is_number]
    # Answers such as 0, 1, 2, 3+ are labels, and so are "< 1 year" to "10+ years".
    measured = len(numbers) > _FEW_READINGS if has_unit else are_measured(numbers)
    few = len(strays) <= max(min(5, len(numbers) / 2), len(numbers) / 20)
    if measured and few:
        raise stray_error(name, "numbers", strays[:1].texts()[0])
