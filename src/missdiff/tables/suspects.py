"""Cells that may not mean what they seem to: codes for a gap, and one label typed two ways."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from missdiff.tables.columns.labels import Labels
from missdiff.tables.columns.notes import listing
from missdiff.tables.schema import Schema
from missdiff.tables.variable import Floats

_CODE_SHAPE = re.compile(r"-(\d)\1*|-\d00+|-?9*[5-9]|-?9+\.9+|7{2,}|8{2,}")
_MOST_CODES = 3
_WORDS_FOR_A_GAP = frozenset({"-", "--", "unknown", "missing", "refused", "don't know", "not recorded", "no answer"})


@dataclass(frozen=True)
class SuspectedCode:
    """A value that may stand for a gap, the columns in which it stands out, and how many cells there hold it."""

    value: str
    columns: list[str]
    cells: int
    ordinary_elsewhere: bool

    def __str__(self) -> str:
        token = f"{self.columns[0]}={self.value}" if self.ordinary_elsewhere else self.value
        option = f"--missing={token}" if re.fullmatch(r"[-\w.=]+", token) else f'--missing="{token}"'
        more = " and so on" * (self.ordinary_elsewhere and len(self.columns) > 1)
        return (
            f"{self.value} in {listing(self.columns)} ({self.cells:,} cells) looks like a code for a gap. "
            f"If it is, use {option}{more}."
        )


def lookalike_labels(schema: Schema) -> list[str]:
    """A notice for each column with labels such as "Male" and "male.", which may be one label typed two ways."""
    notices = []
    for column in schema.descriptions():
        seen: dict[str, str] = {}
        for label in column.codec.levels if isinstance(column.codec, Labels) else ():
            key = re.sub(r"\s+|\.$", "", unicodedata.normalize("NFKC", str(label)).casefold())
            if isinstance(label, str) and len(key) > 1 and (other := seen.setdefault(key, label)) != label:
                notices.append(
                    f"Column {column.name!r} has both {other!r} and {label!r}. They count as different labels; "
                    "if they are one, correct the table."
                )
                break
    return notices


def suspected_codes(frame: pd.DataFrame) -> list[SuspectedCode]:
    """Values such as -200, 999 and "unknown" that may stand for a gap, the most frequent first."""
    found: dict[str, dict[str, int]] = {}
    for name, column in frame.items():
        codes: dict[str, int] = {}
        if column.dtype.kind in "iuf":
            codes = _outlying_codes(column.dropna().to_numpy(dtype=np.float64))
        elif pd.api.types.is_string_dtype(column.dropna()):
            sizes = column.value_counts()
            codes = sizes[sizes.index.astype(str).str.lower().isin(_WORDS_FOR_A_GAP) & (sizes > 0)].to_dict()
        for code, count in codes.items():
            found.setdefault(code, {})[str(name)] = int(count)
    numbers = {str(name): column for name, column in frame.items() if column.dtype.kind in "iuf"}
    suspects = []
    for code, counts in found.items():
        others = [numbers[name] for name in numbers.keys() - counts.keys()] if _CODE_SHAPE.fullmatch(code) else []
        elsewhere = any((column == float(code)).any() for column in others)
        suspects.append(SuspectedCode(code, list(counts), sum(counts.values()), elsewhere))
    return sorted(suspects, key=lambda suspect: -suspect.cells)


def _outlying_codes(numbers: Floats) -> dict[str, int]:
    """The values at either end that are shaped like a code and lie well apart from the others."""
    values, counts = np.unique(numbers, return_counts=True)
    codes: dict[str, int] = {}
    for ordered, sizes in ((values, counts), (values[::-1], counts[::-1])):
        for count in range(1, min(_MOST_CODES, len(ordered) - 2) + 1):
            text, rest = f"{ordered[count - 1]:.10g}", ordered[count:]
            if not _CODE_SHAPE.fullmatch(text) or (count == 1 and text in ("5", "6", "7", "8")):
                break
            distance = abs(ordered[count - 1] - rest[0])
            far = distance > max(np.ptp(rest) / 2, 1)
            alone_below_zero = ordered[count - 1] < 0 <= rest.min() and (distance > 1 or len(rest) > 10)
            # A single 9 at the end of a short scale is as likely to be a count.
            if (far or alone_below_zero) and (sizes[:count].sum() > 1 or len(text) > 1):
                codes |= {f"{code:.10g}": size for code, size in zip(ordered[:count], sizes, strict=False)}
    return codes
