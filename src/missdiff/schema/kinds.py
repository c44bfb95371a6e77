"""Decide what kind each column is, from the user's word or else from its dtype, its name and its cells."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from missdiff.errors import MissDiffError
from missdiff.privacy.identifiers import Numbering, by_labels, by_name, by_numbers, by_pattern, by_people
from missdiff.schema.cells.bounds import find_censored
from missdiff.schema.cells.dates import DATE_ORDERS, DateSpelling, find_dates
from missdiff.schema.cells.numbers import NumberSpelling, decimal_marks, find_numbers
from missdiff.schema.cells.texts import Texts
from missdiff.schema.column import DECLARED, Guess
from missdiff.schema.scales import Numbers, Periods, Scale, observed_texts
from missdiff.schema.selections import MULTI_SELECT, find_options
from missdiff.schema.series import as_text, factorize, holds, refusing_broken_text, to_arrow, without_categories
from missdiff.schema.times import Times
from missdiff.schema.variable import Floats
from missdiff.wording import counted

KINDS = ("number", "category", "ordinal", MULTI_SELECT, "date", *DATE_ORDERS, "identifier", "text", "ignore")
LONGEST_LABEL = 10_000
_DATES = ("date", *DATE_ORDERS)
_TIMES = ("date", "duration", "time of day", "period")
_FEW_CODES, _ROWS_PER_CODE = 20, 10


def guess(name: str, series: pd.Series, declared: str | None = None) -> Guess:
    """The kind of a column; `declared` is one of KINDS."""
    with refusing_broken_text(name):
        return _guess(name, series, declared)


def _guess(name: str, series: pd.Series, declared: str | None) -> Guess:
    if declared in ("identifier", "text", "ignore"):
        return Guess("ignored" if declared == "ignore" else declared, DECLARED)
    content = holds(series)
    if series.isna().all():
        return Guess("empty", "no cell is observed")
    if content == "nested":
        return Guess("ignored", "lists, records and complex numbers cannot be modelled")
    if declared in ("category", "ordinal"):
        if content == "text":
            _refuse_long_labels(name, factorize(series)[1])
        return Guess(declared, DECLARED)
    if declared:
        return _as_declared(name, without_categories(series), declared)
    if content in _TIMES:
        return _times(name, series, f"its type is {series.dtype}")
    if content in ("number", "decimal"):
        return _numbers(name, series, Numbers.of(series))
    if content == "boolean":
        return Guess("boolean", "true or false")
    return _text(name, series) if content == "text" else _typed_labels(name, series)


def _as_declared(name: str, series: pd.Series, declared: str) -> Guess:
    content = holds(series)
    if declared == MULTI_SELECT and content == "text":
        _refuse_long_labels(name, factorize(series)[1])
        return Guess(declared, DECLARED)
    if declared == "number" and content in ("number", "decimal", "boolean", "text"):
        scale = Numbers.of(series)
        if content == "text" and (spelling := find_censored(observed_texts(series), name, is_number=True)):
            return Guess("number", DECLARED, Numbers(series.dtype, spelling=spelling), is_censored=True)
        if content == "text":
            marks = decimal_marks(observed_texts(series))
            spelling = find_numbers(observed_texts(series), name)
            scale = Numbers(series.dtype, spelling=spelling or NumberSpelling(marks[0] if marks else "."))
        return _quantity("number", DECLARED, scale, scale.read(series, name))
    if declared in _DATES and content in _TIMES:
        return _times(name, series, DECLARED)
    order = None if declared == "date" else declared
    if declared in _DATES and content == "text" and (dates := find_dates(observed_texts(series), name, order)):
        return _times(name, series, f"text written as {dates.written}", dates)
    raise MissDiffError(
        f"Column {name!r} is declared as {declared!r}, but holds cells such as {str(series.dropna().iloc[0])[:40]!r}. "
        "Convert the column first, or declare another kind."
    )


def _quantity(kind: str, reason: str, scale: Scale, values: Floats) -> Guess:
    return Guess("empty", "no cell is observed") if np.isnan(values).all() else Guess(kind, reason, scale, values)


def _times(name: str, series: pd.Series, reason: str, spelling: DateSpelling | None = None) -> Guess:
    if holds(series) == "period":
        return Guess("date", reason, periods := Periods(series.dtype), periods.read(series, name))
    scale = Times.of(series, name, spelling)
    return Guess(scale.content, reason, scale, scale.read(series, name))


def _numbers(name: str, series: pd.Series, scale: Numbers) -> Guess:
    values = scale.read(series, name)
    observed = values[~np.isnan(values)]
    written = " written as text" if scale.spelling else ""
    if not len(observed) or (observed != np.rint(observed)).any():
        return _quantity("number", f"numbers with fractions{written}", scale, values)
    numbering = Numbering(observed + float(scale.offset))
    return (
        by_name(name, pd.Series(numbering.distinct), len(observed), numbering)
        or by_numbers(name, Numbering(observed), has_gaps=len(observed) < len(values))
        or Guess("whole number", f"numbers without fractions{written}", scale, values)
    )


def _text(name: str, series: pd.Series) -> Guess:
    codes, distinct = factorize(as_text(series))
    observed = int((codes >= 0).sum())
    found = by_name(name, distinct, observed) or _multi_select(name, series, distinct)
    # Most columns of labels have no digit, and skip the slower tests.
    if not found and pc.any(pc.match_substring_regex(to_arrow(distinct), r"[\d@]")).as_py():
        found = by_pattern(distinct) or _text_quantity(name, series, observed_texts(distinct))
    return (
        found or by_labels(name, distinct, observed) or by_people(name, distinct, observed) or _labels(name, distinct)
    )


def _multi_select(name: str, series: pd.Series, distinct: pd.Series) -> Guess | None:
    """A list of people or of their addresses is no safer than one of them."""
    if not (found := find_options(series, distinct)):
        return None
    options = as_text(pd.Series(found))
    listed = Guess(MULTI_SELECT, f"lists of {counted(len(options), 'option')}")
    return by_pattern(options) or by_people(name, options, series.count()) or listed


def _text_quantity(name: str, series: pd.Series, filled: Texts) -> Guess | None:
    if dates := find_dates(filled, name):
        return _times(name, series, f"text written as {dates.written}", dates)
    if numbers := find_censored(filled, name):
        reason = "numbers, some of them below or above a detection limit"
        return Guess("number", reason, Numbers(series.dtype, spelling=numbers), is_censored=True)
    if (numbers := find_numbers(filled, name)) and not _are_codes(filled, series.count()):
        return _numbers(name, series, Numbers(series.dtype, spelling=numbers))
    return None


def _typed_labels(name: str, series: pd.Series) -> Guess:
    """A categorical says that its cells are labels, but not that they are safe to learn."""
    codes, distinct = factorize(series)
    observed, content = int((codes >= 0).sum()), holds(distinct)
    ordered = getattr(series.dtype, "ordered", False)
    if content == "number":
        numbering = Numbering(distinct.to_numpy(np.float64)[codes[codes >= 0]])
        return by_name(name, distinct, observed, numbering) or _labels(name, distinct, ordered)
    if content not in ("text", "bytes", "other") or isinstance(distinct.dtype, pd.IntervalDtype):
        return _labels(name, distinct, ordered)
    texts = as_text(distinct.map(repr) if content == "bytes" else distinct)
    return (
        by_name(name, texts, observed)
        or by_pattern(texts)
        or (None if ordered else by_labels(name, texts, observed))
        or by_people(name, texts, observed)
        or _labels(name, texts, ordered)
    )


def _labels(name: str, distinct: pd.Series, ordered: bool = False) -> Guess:
    _refuse_long_labels(name, distinct)
    levels = counted(len(distinct), "level")
    return Guess("ordinal", f"{levels} in order") if ordered else Guess("category", levels)


def _are_codes(numbers: Texts, observed: int) -> bool:
    """Digits that were kept as text are codes if they are few, or all of one length as postcodes are.

    They are also codes if they repeat often and yet skip many numbers, as flight numbers do and ages do not.
    """
    if not pc.all(pc.utf8_is_digit(numbers)).as_py():
        return False
    lengths = pc.unique(pc.utf8_length(numbers)).to_pylist()
    if len(numbers) <= _FEW_CODES or (len(lengths) == 1 and lengths[0] >= 5):
        return True
    spacings = np.diff(np.unique(pc.cast(numbers, "float64")))
    return observed >= _ROWS_PER_CODE * len(numbers) and bool((spacings > 1).mean() > 0.1)


def _refuse_long_labels(name: str, distinct: pd.Series) -> None:
    longest = pc.max(pc.utf8_length(to_arrow(as_text(distinct)))).as_py() if holds(distinct) == "text" else 0
    if longest > LONGEST_LABEL:
        raise MissDiffError(
            f"Column {name!r} has a label of {longest:,} characters, and the limit is {LONGEST_LABEL:,}. Pass it "
            f'through as free text (--column "{name}=text"; in Python, columns={{{name!r}: "text"}}).'
        )
