"""Rows that are kept on disk between passes, so that a query runs once and no connection waits for training."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from missdiff.errors import MissDiffError
from missdiff.io.source import ReadOptions
from missdiff.io.typed import TypedSource

# Raises ArrowInvalid if a cell would not survive it.
type Conversion = Callable[[pa.Array], pa.Array]

_BYTES_IN_MEMORY = 1 << 23
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spool:
    """Chunks of rows in a file without a name, which no exit can leave behind. Each column can be read alone.

    Attributes:
        types: Each column's type, widened to hold every chunk. A chunk that lacks a column has nulls there.
    """

    def __init__(self) -> None:
        self.types: dict[str, pa.DataType] = {}
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._chunks: list[tuple[int, dict[str, tuple[int, int]]]] = []

    def add(self, table: pa.Table) -> None:
        """Keep a chunk."""
        places = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if self.types.setdefault(name, column.type) != column.type:
                both = [pa.schema([(name, kind)]) for kind in (self.types[name], column.type)]
                self.types[name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            batch, sink = pa.record_batch([column.combine_chunks()], [""]), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema, options=_COMPRESSED) as stream:
                stream.write_batch(batch)
            try:
                places[name] = self._file.seek(0, 2), self._file.write(sink.getvalue())
            except OSError as error:
                raise MissDiffError(
                    f"Cannot keep rows in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
                ) from error
        self._chunks.append((len(table), places))

    def column(self, name: str) -> Iterator[pa.Array]:
        """One column, chunk by chunk."""
        for rows, places in self._chunks:
            if name in places:
                start, size = places[name]
                self._file.seek(start)
                yield pa.ipc.open_stream(self._file.read(size)).read_next_batch()[0].cast(self.types[name])
            else:
                yield pa.nulls(rows, self.types[name])

    def tables(self, conversions: Mapping[str, Conversion] | None = None) -> Iterator[pa.Table]:
        """The chunks, with a conversion applied to each column that has one."""
        columns = (map((conversions or {}).get(name, unchanged), self.column(name)) for name in self.types)
        return (pa.table(list(arrays), list(self.types)) for arrays in zip(*columns, strict=True))

    def first_that_fits(self, name: str, conversions: Iterable[Conversion]) -> Conversion | None:
        """The first conversion that every cell of a column survives."""
        for conversion in conversions:
            try:
                for cells in self.column(name):
                    conversion(cells)
            except pa.ArrowInvalid:
                continue
            return conversion
        return None


class SpooledSource(TypedSource):
    """A table that has been read into a spool, and whose columns get their types by conversions."""

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        spool: Spool,
        conversions: Mapping[str, Conversion],
        notes: Sequence[str],
    ) -> None:
        self.spool, self._conversions = spool, conversions
        first = next(self.read_tables(), None)
        super().__init__(path, options, pa.schema([]) if first is None else first.schema)
        self.notes += notes

    def read_tables(self) -> Iterator[pa.Table]:
        return self.spool.tables(self._conversions)


def unchanged(cells: pa.Array) -> pa.Array:
    """The conversion that keeps a column as it is."""
    return cells
