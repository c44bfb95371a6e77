"""What a cell of text means (a gap, a number, a code or a date), and how to spell a value like its column.

Every function takes a column of text in which a gap is null, and works on its distinct values.
"""

from missdiff.tables.cells.date_formats import DATE_ORDERS, find_dates
from missdiff.tables.cells.dates import DateSpelling
from missdiff.tables.cells.first_look import Look, looks, telling
from missdiff.tables.cells.gaps import gaps_among_labels, split_gaps, usual_gaps
from missdiff.tables.cells.numbers import (
    NumberSpelling,
    decimal_marks,
    find_numbers,
    spelling_of_numbers,
    suggests_thousands,
)
from missdiff.tables.cells.texts import Texts, as_arrow, distinct, factorize, stray_error

__all__ = [
    "DATE_ORDERS",
    "DateSpelling",
    "Look",
    "NumberSpelling",
    "Texts",
    "as_arrow",
    "decimal_marks",
    "distinct",
    "factorize",
    "find_dates",
    "find_numbers",
    "gaps_among_labels",
    "looks",
    "spelling_of_numbers",
    "split_gaps",
    "stray_error",
    "suggests_thousands",
    "telling",
    "usual_gaps",
]
