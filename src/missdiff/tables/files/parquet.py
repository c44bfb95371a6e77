"""Read Parquet files and folders of them, and write Parquet."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from missdiff.errors import MissDiffError
from missdiff.tables.files.source import Chunk, ReadOptions, Source, chunk_rows, reading
from missdiff.tables.files.typed import TypedSource

_BUFFER_BYTES = 1 << 16


class ParquetSource(TypedSource):
    """A Parquet file, or a folder of them in which names such as year=2024 add columns."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        with reading(path):
            self._dataset = ds.dataset(path, format="parquet", partitioning="hive")
            if not self._dataset.files:
                raise MissDiffError(f"The folder {path} holds no Parquet files. Name a file, or a folder of them.")
            # The dataset goes by its first file, and would drop a column that only later ones have.
            schemas = [self._dataset.schema, *(part.physical_schema for part in self._dataset.get_fragments())]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            self._numbering = _named_range(schema, self._dataset.count_rows())
        if self._numbering:
            schema = _with_index_column(schema, self._numbering[0])
        super().__init__(path, options, schema)
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.kinds = {name: "identifier" for name in index if str(name).startswith("__index_level_")}

    def read_tables(self) -> Iterator[pa.Table]:
        size = chunk_rows(len(self.schema))
        waiting = self.schema.empty_table()
        done = 0
        with reading(self.path):
            for table in self._read_parts(size):
                if self._numbering:
                    name, numbers = self._numbering
                    column = pa.array(numbers[done : done + len(table)], pa.int64())
                    table, done = table.set_column(len(self.schema) - 1, name, column), done + len(table)
                # Many small files would otherwise give as many small chunks.
                waiting = pa.concat_tables([waiting, table])
                if len(waiting) >= size:
                    yield waiting.combine_chunks()
                    waiting = self.schema.empty_table()
        if len(waiting):
            yield waiting.combine_chunks()

    def _read_parts(self, size: int) -> Iterator[pa.Table]:
        # The dataset's own scanner reads ahead without bound when its consumer is slow.
        for part in self._dataset.get_fragments():
            keys = ds.get_partition_keys(part.partition_expression)
            with pq.ParquetFile(part.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
                for batch in file.iter_batches(size):
                    columns = [
                        batch[field.name].cast(field.type)
                        if field.name in batch.schema.names
                        else pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))
                        for field in self.schema
                    ]
                    yield pa.table(columns, schema=self.schema)


def _named_range(schema: pa.Schema, rows: int) -> tuple[str, range] | None:
    """An index such as patient 1, 2, 3, which pandas stores as a description and not as a column."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"kind": "range", "name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            numbers = range(start, stop, step)
            return (name, numbers) if len(numbers) == rows and name not in schema.names else None
    return None


def _with_index_column(schema: pa.Schema, name: str) -> pa.Schema:
    column = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    described = schema.pandas_metadata
    described |= {"index_columns": [name], "columns": [*described["columns"], column]}
    return schema.append(pa.field(name, pa.int64())).with_metadata({"pandas": json.dumps(described)})


class ParquetWriter:
    """Writes frames as row groups, with the types of the file that was read, or else those of the first frame."""

    def __init__(self, scratch: Path, like: Source | None, stack: ExitStack) -> None:
        self._scratch, self._stack = scratch, stack
        self._known = like.schema if isinstance(like, TypedSource) else pa.schema([])
        self._sample = like.sample if like else pd.DataFrame()
        self._file: pq.ParquetWriter | None = None

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows."""
        table = pa.Table.from_pandas(frame, preserve_index=False)
        if self._file is None:
            schema = pa.schema(map(self._field, table.schema))
            if schema.names == self._known.names and self._known.pandas_metadata:
                # Like a title, a frame's attrs may name a person, and so stay out of synthetic files.
                described = self._known.pandas_metadata | ({} if origin else {"attributes": {}})
                schema = schema.with_metadata({"pandas": json.dumps(described)})
            self._file = self._stack.enter_context(pq.ParquetWriter(self._scratch, schema))
        self._file.write_table(table.cast(self._file.schema))

    def _field(self, field: pa.Field) -> pa.Field:
        kind = field.type
        if field.name in self._known.names:
            kind = self._known.field(field.name).type
        elif pa.types.is_null(kind) and field.name in self._sample:
            # The first frame may have nothing but gaps in a column of Python objects.
            kind = pa.array(self._sample[field.name], from_pandas=True).type
        return pa.field(field.name, kind)


@contextmanager
def parquet_writer(scratch: Path, like: Source | None) -> Iterator[ParquetWriter]:
    """Write one Parquet file."""
    with ExitStack() as stack:
        yield ParquetWriter(scratch, like, stack)
