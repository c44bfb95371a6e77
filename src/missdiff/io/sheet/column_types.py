"""Infer, once for a whole file, which columns hold numbers and which cells are missing values, and note any doubt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.errors import MissDiffError
from missdiff.io.source import ReadOptions
from missdiff.schema.cells.bounds import find_censored, split_signs
from missdiff.schema.cells.cell_types import (
    GAPS_AMONG_VALUES,
    USUAL_GAPS_AMONG_LABELS,
    CellType,
    classify,
    gaps_among_labels,
)
from missdiff.schema.cells.dates import DATE_ORDERS
from missdiff.schema.cells.numbers import (
    NumberSpelling,
    decimal_marks,
    find_numbers,
    parse_distinct,
    same_number,
    spelling_of_numbers,
    suggests_thousands,
)
from missdiff.schema.cells.texts import Distinct, end_to_end, factorize, in_groups, stray_error

_MOST_DOUBTS = 5
_CENSORED = "str"
_DATE_NAME = re.compile(r"(?i)(?<![a-z])(date|datum|fecha|dob)(?![a-z])")


@dataclass(frozen=True)
class ColumnType:
    """How to read the cells of one column.

    Attributes:
        gaps: The cells that are gaps.
        numbers: The spelling of its numbers, or None if it stays text.
        dtype: The pandas type of its numbers. With detection limits it is text, in which they are spelled plainly.
        codes: Numbers that are gaps however they are spelled, each with the user's own spelling.
    """

    name: str
    gaps: frozenset[str]
    numbers: NumberSpelling | None = None
    dtype: str = "float64"
    codes: tuple[tuple[float, str], ...] = ()

    def gap_names(self, texts: pa.Array) -> pa.Array:
        """For each cell that is a gap, what to call it in a summary; null for the others."""
        texts = pc.utf8_trim_whitespace(texts)
        names = pc.if_else(pc.is_in(texts, pa.array(self.gaps, pa.string())), texts, None)
        if self.numbers and self.codes:
            values = self.numbers.parse(texts)
            for code, token in self.codes:
                names = pc.if_else(values == code, token, names)
        return names


def _group_by_type(
    column_types: Sequence[ColumnType], table: pa.Table
) -> Iterator[tuple[ColumnType, Sequence[str], pa.Array]]:
    """Columns that are read in the same way: that way, their names, and their cells end to end."""
    names: dict[ColumnType, list[str]] = {}
    for column in column_types:
        numbers = column.numbers and replace(column.numbers, places=None, thousands="")
        names.setdefault(replace(column, name="", numbers=numbers), []).append(column.name)
    for column, shared in names.items():
        for group in in_groups(shared, len(table)):
            yield column, group, end_to_end([table[name] for name in group])


def read_columns(column_types: Sequence[ColumnType], table: pa.Table) -> pd.DataFrame:
    """The cells as numbers or as text, with gaps."""
    columns: dict[str, Any] = {}
    rows = len(table)
    for column, names, texts in _group_by_type(column_types, table):
        values = _read(column, names, texts).array
        columns |= {name: values[at * rows : (at + 1) * rows] for at, name in enumerate(names)}
    return pd.DataFrame({column.name: columns[column.name] for column in column_types})


def _read(column: ColumnType, names: Sequence[str], texts: pa.Array) -> pd.Series:
    texts, positions = factorize(texts)
    texts = pc.if_else(column.gap_names(texts).is_valid(), None, texts)
    if not column.numbers:
        # Arrow's own utf8_normalize decomposes instead of composing, at least in pyarrow 17.
        composed = [text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()]
        return pa.array(composed, texts.type).take(positions).to_pandas()

    def name_at(wrong: pa.Array) -> str:
        return names[int(pc.index(wrong.take(positions), True).as_py()) * len(names) // len(positions)]

    signs, bare = split_signs(texts) if column.dtype == _CENSORED else (None, texts)
    plain = column.numbers.plain(bare)
    if plain.null_count > texts.null_count:
        unread = pc.and_(plain.is_null(), texts.is_valid())
        raise stray_error(name_at(unread), "numbers", texts.filter(unread)[0].as_py())
    if column.dtype == _CENSORED:
        return pc.binary_join_element_wise(signs, plain, "").take(positions).to_pandas()
    if column.dtype == "float64":
        return plain.cast(pa.float64()).take(positions).to_pandas()
    try:
        whole = plain.cast(pa.int64()).take(positions)
    except pa.ArrowInvalid as error:
        name = name_at(pc.match_substring_regex(plain, r"[^-\d]|\d{19}"))
        raise MissDiffError(
            f"Column {name!r} holds whole numbers, but also others far down the file. "
            f'Declare it with --column "{name}=number".'
        ) from error
    return whole.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).astype(column.dtype)


def infer_types(
    columns: Mapping[str, Distinct], options: ReadOptions, ambiguous: str, as_text: set[str], *, complete: bool
) -> list[ColumnType]:
    """The type of each column, from its distinct cells.

    `ambiguous` holds the marks whose meaning in 1,234 or 1.234 some other cell must show. `complete` says that no
    cell is unseen. The columns `as_text` stay text, unless the user or a saved model calls them numbers.
    """
    declared = {name: frozenset(options.missing_in(name, columns)) for name in columns}
    split = {name: _split_gaps(texts[~texts.among(declared[name])]) for name, texts in columns.items()}
    shown = {marks[0] for others, _ in split.values() if len(marks := decimal_marks(others)) == 1}
    decimal = options.decimal or (shown.pop() if len(shown) == 1 else None)
    of_values: dict[str, ColumnType] = {}
    for name, (others, gaps) in split.items():
        column = ColumnType(name, frozenset({"", *gaps, *declared[name]}))
        if gaps & set(options.not_missing):
            continue
        stays_text = name in as_text and name not in options.learned and options.columns.get(name) != "number"
        if numbers := _find_censored(others, name, decimal, ambiguous, options):
            of_values[name] = replace(_as_numbers(column, numbers, others, options, True), dtype=_CENSORED)
            continue
        if not stays_text:
            numbers = _find_numbers(others, name, decimal, ambiguous, options)
        elif len(decimal_marks(others)) == 2 and others.match(".*[.,].*").any():
            # The file's typed numbers say nothing of the mark in 3.750, and text would later be read with a guess.
            numbers = _find_numbers(others, name, options.decimal, ".,", options)
        if numbers:
            has_gaps = not complete or len(others) < len(columns[name])
            of_values[name] = _as_numbers(column, numbers, others, options, has_gaps)
        elif not len(others) and name not in options.learned:
            of_values[name] = replace(column, numbers=NumberSpelling(decimal or "."))
        elif gaps and _holds_values(others, name, options):
            of_values[name] = column
    usage = Counter(gap for name in of_values if len(split[name][0]) for gap in split[name][1])
    with_gaps = {name: (others, gaps) for name, (others, gaps) in split.items() if len(others) and gaps}
    _refuse_lone_na(with_gaps, options)
    among_labels = gaps_among_labels(usage, any("" in gaps for _, gaps in with_gaps.values()))
    return [
        of_values.get(name) or ColumnType(name, frozenset(_label_gaps(name, among_labels, options) | declared[name]))
        for name in columns
    ]


def _split_gaps(texts: Distinct) -> tuple[Distinct, set[str]]:
    is_gap = texts.match(GAPS_AMONG_VALUES)
    return texts[~is_gap], set(texts[is_gap].texts())


def _refuse_lone_na(with_gaps: Mapping[str, tuple[Distinct, set[str]]], options: ReadOptions) -> None:
    """Beside EMEA and APAC, or beside DE and ZA, NA may be a place. Only the file's other gaps could tell."""
    if "NA" in options.not_missing or not all(
        gaps == {"NA"} and others.match("[A-Z]{2,5}").mean() >= 0.5 and not others.match("TRUE|FALSE|YES|NO").all()
        for others, gaps in with_gaps.values()
    ):
        return
    for name, (others, _) in with_gaps.items():
        if name not in options.learned:
            raise MissDiffError(
                f"Column {name!r} has 'NA' beside labels such as {others.first_match('[A-Z]{2,5}')!r}, and the file "
                "has no other gap. Say whether it is a gap (--missing NA) or a label (--not-missing NA; in Python, "
                "pass missing= or not_missing= to read_table)."
            )


def _find_numbers(
    texts: Distinct, name: str, decimal: str | None, ambiguous: str, options: ReadOptions
) -> NumberSpelling | None:
    kind, learned = options.columns.get(name), options.learned.get(name)
    if (learned and learned.is_text) or kind == "date" or kind in DATE_ORDERS:
        return None
    if not options.decimal and suggests_thousands(texts, decimal or "."):
        decimal, ambiguous = None, ".,"
    if learned or kind == "number":
        return spelling_of_numbers(texts, name, decimal, ambiguous)
    # Among declared labels, each spelling is a label of its own.
    if kind and (not decimal_marks(texts) or same_number(texts) or texts.match(r".*[^-\d.,eE].*").any()):
        return None
    return find_numbers(texts, name, decimal, ambiguous)


def _find_censored(
    texts: Distinct, name: str, decimal: str | None, ambiguous: str, options: ReadOptions
) -> NumberSpelling | None:
    kind, learned = options.columns.get(name), options.learned.get(name)
    if (learned and learned.is_text) or kind not in (None, "number"):
        return None
    return find_censored(texts, name, decimal, ambiguous, is_number=bool(learned or kind))


def _as_numbers(
    column: ColumnType, numbers: NumberSpelling, texts: Distinct, options: ReadOptions, has_gaps: bool
) -> ColumnType:
    reading = replace(numbers, places=None, thousands="")
    codes = _codes(column.gaps, reading)
    whole = numbers.places == 0
    if whole and codes:
        has_gaps |= bool(np.isin(parse_distinct(texts, reading), [code for code, _ in codes]).any())
    # A model may fill in 2.5 where this file happens to have whole numbers only.
    if column.name in options.learned or options.columns.get(column.name) == "number":
        whole = whole and bool((np.abs(parse_distinct(texts, reading)) >= 2**53).any())
    dtype = "float64" if not whole else "Int64" if has_gaps else "int64"
    return replace(column, numbers=numbers, dtype=dtype, codes=codes)


@lru_cache
def _codes(gaps: frozenset[str], numbers: NumberSpelling) -> tuple[tuple[float, str], ...]:
    tokens = sorted(gaps)
    values = np.fmax(numbers.parse(tokens), NumberSpelling().parse(tokens))
    return tuple((value, token) for value, token in zip(values.tolist(), tokens, strict=True) if not np.isnan(value))


def _holds_values(texts: Distinct, name: str, options: ReadOptions) -> bool:
    """Whether a column that stays text holds codes, dates or truth values, among which NA is no label."""
    if len(texts) <= 2 and texts.match("(?i)true|false").all():
        return True
    if name in options.learned and options.learned[name].labels:
        return False
    if not texts.match(r"(?s).*\d.*").all():
        return False
    return bool((texts.apply(classify) != CellType.WORD).all())


def _label_gaps(name: str, gaps: set[str], options: ReadOptions) -> set[str]:
    learned = options.learned.get(name)
    return gaps - set(options.not_missing) - (learned.labels if learned else set()) | {""}


def count_gaps(column_types: Sequence[ColumnType], table: pa.Table) -> tuple[dict[str, int], dict[str, str]]:
    """How often each kind of gap occurs, the commonest first, and each column's commonest gap as it was typed."""
    counts: Counter[str] = Counter()
    usual: dict[str, str] = {}
    for column, names, texts in _group_by_type(column_types, table):
        encoded = pc.dictionary_encode(texts)
        gaps = column.gap_names(encoded.dictionary)
        if not len(found := np.flatnonzero(gaps.is_valid())):
            continue
        codes = encoded.indices.to_numpy().reshape(len(names), -1)
        sizes = np.array([(codes == code).sum(axis=1) for code in found])
        for gap, size in zip(gaps.take(found).to_pylist(), sizes.sum(axis=1).tolist(), strict=True):
            counts[gap] += size
        commonest = encoded.dictionary.take(found[sizes.argmax(axis=0)]).to_pylist()
        usual |= dict(compress(zip(names, commonest, strict=True), sizes.sum(axis=0).tolist()))
    return dict(counts.most_common()), usual


def doubts(column_types: Sequence[ColumnType], columns: Mapping[str, Distinct], options: ReadOptions) -> list[str]:
    """Notes on cells that could have been read another way."""
    kept: set[str] = set()
    notes = []
    for column in column_types:
        name, texts = column.name, columns[column.name]
        if not column.numbers:
            kept.update(texts[texts.among(USUAL_GAPS_AMONG_LABELS - column.gaps)].texts())
        if name in options.columns:
            continue
        if not column.numbers and (pair := same_number(texts)):
            notes.append(
                f"In {name}, {pair[0]} and {pair[1]} were kept as two codes. "
                f'If they are one number, use --column "{name}=number".'
            )
        elif column.numbers and _DATE_NAME.search(name) and (serial := texts.first_match(r"[2-5]\d{4}(?:\.\d+)?")):
            notes.append(f"In {name}, {serial} was read as a number. If it is a spreadsheet's date, export it as one.")
    return [
        f"Among labels, {cell!r} was kept as a label. To make it a gap, use --missing {cell}."
        for cell in sorted(kept - set(options.not_missing))
    ] + notes[:_MOST_DOUBTS]
