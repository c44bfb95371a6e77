"""Reads a long file by groups, whatever the order of its rows."""

import math
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import IO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from missdiff.io.source import Chunk, Source, chunk_rows

_BYTES_IN_MEMORY, _CHUNKS_PER_BUCKET = 1 << 24, 4


def sample_groups(source: Source, key: Hashable, share: float, most_rows: int) -> pd.DataFrame:
    """The first `most_rows` rows of a `share` of the groups, in file order. Every run takes the same."""
    parts, taken = [], pd.Series([], pd.Index([], np.uint64), int)
    for frame in _numbered(source):
        hashes = _hashes(frame, key)
        rows = np.flatnonzero(hashes / 2.0**64 <= share)
        groups = pd.Series(hashes[rows])
        earlier = groups.groupby(groups).cumcount().to_numpy() + taken.reindex(groups, fill_value=0).to_numpy()
        parts.append(frame.iloc[rows[earlier < most_rows]])
        taken = taken.add(groups.value_counts(), fill_value=0)
    return pd.concat(parts, ignore_index=True)


def map_groups(
    source: Source, key: Hashable, change: Callable[[pd.DataFrame], pd.DataFrame]
) -> Iterator[tuple[Chunk, pd.DataFrame]]:
    """Each chunk with its changed rows, where `change` sees whole groups. Without a `key`, all rows are one group.

    The rows are dealt into buckets on disk by their key's hash, changed bucket by bucket, and dealt back.
    """
    count = max(1, math.ceil(source.rows / (_CHUNKS_PER_BUCKET * chunk_rows(source.sample.shape[1]))))
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
        buckets, done, stops = _Piles(file), _Piles(file), list[int]()
        for frame in _numbered(source):
            buckets.deal(frame, (_hashes(frame, key) % np.uint64(count)).astype(np.intp))
            stops.append(len(frame) + (stops[-1] if stops else 0))
        for bucket in list(buckets.places):
            changed = change(buckets.take(bucket))
            done.deal(changed, np.searchsorted(stops, changed.index, side="right"))
        for number, chunk in enumerate(source.chunks()):
            yield chunk, done.take(number).sort_index().set_axis(chunk.frame.index) if len(chunk.frame) else chunk.frame


def _numbered(source: Source) -> Iterator[pd.DataFrame]:
    """Each chunk's rows, with their positions in the file as the index."""
    start = 0
    for chunk in source.chunks():
        yield chunk.frame.set_axis(pd.RangeIndex(start, start := start + len(chunk.frame)))


def _hashes(frame: pd.DataFrame, key: Hashable) -> NDArray[np.uint64]:
    """Equal within a group. A row without a key is a group of its own."""
    if key is None:
        return np.zeros(len(frame), np.uint64)
    # A chunk in which a key is missing may hold the whole numbers as floats.
    keys = frame[key].astype(float) if frame[key].dtype.kind in "iuf" else frame[key]
    of_keys, of_rows = (pd.util.hash_pandas_object(part, index=False).to_numpy() for part in (keys, frame.index))
    return np.asarray(np.where(keys.isna(), of_rows, of_keys))


class _Piles:
    """Numbered piles of rows, in a temporary file that has no name."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.places = file, defaultdict[int, list[int]](list)

    def deal(self, frame: pd.DataFrame, piles: NDArray[np.intp]) -> None:
        for pile, rows in frame.groupby(piles):
            self.places[pile].append(self.file.seek(0, 2))
            pickle.dump(rows, self.file)

    def take(self, pile: int) -> pd.DataFrame:
        parts = []
        for place in self.places.pop(pile):
            self.file.seek(place)
            parts.append(pickle.load(self.file))
        return pd.concat(parts)
