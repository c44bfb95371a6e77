"""Cells such as <0.5 and ≥ 200, which give a bound in place of a number."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.schema.cells.numbers import NumberSpelling, are_measured, find_numbers, spelling_of_numbers
from missdiff.schema.cells.texts import Distinct, Texts, as_arrow
from missdiff.schema.cells.units import SPACE, without_any_unit

_SIGN = rf"(?:[<>]=?|[≤≥]){SPACE}*"
SIGNS = {"<": "<", "<=": "<=", "≤": "<=", ">": ">", ">=": ">=", "≥": ">="}


def split_signs(texts: Texts) -> tuple[pa.Array, pa.Array]:
    """Each cell's sign as it was typed, or "" if it has none, and the rest of the cell.

    >>> [part.to_pylist() for part in split_signs(["< 0,5", "3", "<NA>"])]
    [['< ', '', ''], ['0,5', '3', '<NA>']]
    """
    cells = pc.utf8_trim_whitespace(as_arrow(texts))
    signs = pc.struct_field(pc.extract_regex(cells, rf"^(?P<x>{_SIGN}).*\d"), "x").fill_null("")
    return signs, pc.replace_substring_regex(cells, rf"^{_SIGN}(.*\d)", r"\1")


def find_censored(
    texts: Texts, name: str, decimal: str | None = None, ambiguous: str = ",", *, is_number: bool = False
) -> NumberSpelling | None:
    """The spelling of a column of measurements with bounds among them, and None for any other.

    Bands such as <18, 18-65, >65 and answers such as 0, 1, 2, >2 are labels, unless the column `is_number`. The other
    arguments are those of `spelling_of_numbers`.
    """
    cells = Distinct.of(texts)
    is_bound = cells.match(rf"{_SIGN}.*\d.*")
    if not is_bound.any() or (is_bound.all() and not is_number):
        return None
    bare = split_signs(cells.to_arrow())[1]
    if is_number:
        return spelling_of_numbers(bare, name, decimal, ambiguous)
    measured = Distinct.of(without_any_unit(bare.filter(np.logical_not(is_bound))))
    return find_numbers(bare, name, decimal, ambiguous) if are_measured(measured) else None
