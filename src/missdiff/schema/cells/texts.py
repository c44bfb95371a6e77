"""A column of text as an Arrow array, and ways to search its distinct cells.

Arrow compiles a pattern for every call, which costs as much as searching thousands of cells. Short columns therefore
share one pool of cells, which is searched once for each pattern.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from missdiff.errors import MissDiffError
from missdiff.schema.variable import Flags, Indices

type Texts = Any  # a pandas Series, an Arrow array, a NumPy array or a list, of strings and nulls
_POOL_CELLS = 250_000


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


def match(cells: pa.Array, pattern: str) -> Flags:
    matches = pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(matches.to_numpy(zero_copy_only=False))


def with_gaps(texts: NDArray[np.object_], positions: Indices) -> NDArray[np.object_]:
    """The text at each position, and None at -1."""
    return np.append(texts, np.array([None]))[positions]


def stray_error(name: str, holds: str, example: str) -> MissDiffError:
    """The error for a cell that is not of its column's kind."""
    return MissDiffError(
        f"Column {name!r} holds {holds}, but also {example[:40]!r}. Correct such cells, or make them gaps "
        f'(--missing="{example[:40]}"), or read the column as labels (--column "{name}=category"; in Python, '
        f'columns={{{name!r}: "category"}}).'
    )


def commonest(cells: pa.Array, pattern: str) -> str:
    """The commonest text in the pattern's group `x`, or "" if no cell matches."""
    counts = pc.value_counts(pc.struct_field(pc.extract_regex(cells, pattern), "x").drop_null())
    return counts[int(counts.field("counts").to_numpy().argmax())]["values"].as_py() if len(counts) else ""


@dataclass(frozen=True, slots=True)
class Distinct:
    """A column's distinct cells, without the spaces around them, as positions in a pool.

    >>> ages, towns = Distinct.by_column([pa.array(["31", " 31", "?"]), pa.array(["Cork", "?", "Cork"])])
    >>> ages.texts(), towns.match("[A-Z].*").tolist()
    (['31', '?'], [True, False])
    """

    pool: pa.Array
    positions: Indices
    answers: dict[tuple[Any, ...], NDArray[Any]]

    @classmethod
    def of(cls, texts: Texts) -> "Distinct":
        """One column in a pool of its own."""
        if isinstance(texts, Distinct):
            return texts
        pool = distinct(texts)
        return cls(pool, np.arange(len(pool)), {})

    @classmethod
    def by_column(cls, columns: Sequence[Texts]) -> Iterator["Distinct"]:
        """Each of these columns, which have no nulls."""
        for group in in_groups(columns, max(map(len, columns), default=0)):
            encoded = pc.dictionary_encode(pc.utf8_trim_whitespace(end_to_end(group)))
            pool, answers = encoded.dictionary, dict[tuple[Any, ...], NDArray[Any]]()
            for codes in np.split(encoded.indices.to_numpy(), np.cumsum(list(map(len, group)))[:-1]):
                yield cls(pool, pd.unique(codes) if len(group) > 1 else np.arange(len(pool)), answers)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: Flags | slice) -> "Distinct":
        return Distinct(self.pool, self.positions[chosen], self.answers)

    def apply(self, function: Callable[..., NDArray[Any]], *arguments: Any) -> NDArray[Any]:
        """`function(cells, *arguments)`, for a function that gives one value for each cell."""
        key = (function, *arguments)
        if key not in self.answers:
            self.answers[key] = function(self.pool, *arguments)
        return self.answers[key][self.positions]

    def match(self, pattern: str) -> Flags:
        """Whether each cell matches as a whole."""
        return self.apply(match, pattern)

    def among(self, texts: frozenset[str]) -> Flags:
        """Whether each cell is one of these."""
        return self.apply(_is_in, texts) if texts else np.zeros(len(self), bool)

    def first_match(self, pattern: str) -> str | None:
        """The first cell that matches."""
        return next(iter(self[self.match(pattern)][:1].texts()), None)

    def commonest(self, pattern: str) -> str:
        """The commonest text in the pattern's group `x`, or "" if no cell matches."""
        found = self[self.match(f"(?s).*(?:{pattern}).*")]
        return commonest(found.to_arrow(), pattern) if len(found) else ""

    def texts(self) -> list[str]:
        """The cells as a list; for a few cells."""
        return [self.pool[position].as_py() for position in self.positions.tolist()]

    def to_arrow(self) -> pa.Array:
        """The cells as an array."""
        return self.pool.take(self.positions)


def in_groups[Item](columns: Sequence[Item], rows: int) -> Iterator[Sequence[Item]]:
    """Columns of so many rows, in groups that are worth one call."""
    size = max(_POOL_CELLS // max(rows, 1), 1)
    return (columns[start : start + size] for start in range(0, len(columns), size))


def end_to_end(columns: Sequence[Texts]) -> pa.Array:
    """Arrow columns of strings as one array."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return as_arrow(pa.chunked_array(chunks, pa.string()))


def _is_in(cells: pa.Array, texts: frozenset[str]) -> Flags:
    return np.asarray(pc.is_in(cells, pa.array(texts, pa.string())).to_numpy(zero_copy_only=False))
