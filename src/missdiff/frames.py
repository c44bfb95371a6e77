"""pandas, polars and Arrow tables and NumPy arrays come in as a pandas frame, and go out as what they were."""

import sys
import weakref
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from missdiff.errors import MissDiffError, import_extra
from missdiff.io.intervals import to_durations
from missdiff.schema.headers import names_of
from missdiff.schema.series import to_arrow

type Library = Literal["pandas", "numpy", "arrow", "arrow batch", "polars"]
# A reader gives its rows once, and would then pass for an empty table. They are kept for as long as it lives.
_SPENT_READERS: weakref.WeakKeyDictionary[Any, pa.Table] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Container:
    """The type of a table, and what a pandas frame cannot say about its columns. It holds no cell and no label.

    Attributes:
        library: Which type of table it was.
        fields: For each column of an Arrow or polars table: its name, its type and whether it may hold nulls.
        dtype: A NumPy array's dtype.
    """

    library: Library = "pandas"
    fields: tuple[tuple[str, pa.DataType, bool], ...] = ()
    dtype: str = ""

    def restore(self, frame: pd.DataFrame) -> Any:
        """The frame as the type of table that came in."""
        if self.library == "pandas":
            return frame
        if self.library == "numpy":
            return self._to_numpy(frame)
        types = {name: arrow_type for name, arrow_type, _ in self.fields}
        required = {name for name, _, nullable in self.fields if not nullable}
        arrays, fields = [], []
        for name, (label, cells) in zip(names_of(frame.columns), frame.items(), strict=True):
            arrays.append(array := _as_type(cells, types.get(name)))
            fields.append(pa.field(str(label), array.type, nullable=name not in required or array.null_count > 0))
        if self.library == "polars":
            return _to_polars(arrays, [field.name for field in fields])
        return (pa.table if self.library == "arrow" else pa.record_batch)(arrays, schema=pa.schema(fields))

    def _to_numpy(self, frame: pd.DataFrame) -> Any:
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iub" and frame.isna().to_numpy().any():
            dtype = np.dtype(np.float64)
        # Text gets the width that it needs, which a placeholder may have changed.
        return frame.to_numpy(dtype=dtype.kind if dtype.kind in "US" else dtype, copy=True)


def to_pandas(table: Any) -> tuple[pd.DataFrame, Container]:
    """The table as a pandas frame, and the way back. A pandas frame is not copied.

    Any other object with Arrow's stream interface, such as a DuckDB relation, counts as an Arrow table.
    """
    if isinstance(table, pd.DataFrame):
        return table, Container()
    if isinstance(table, np.ndarray):
        return _from_numpy(table)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return _from_arrow(table, "arrow" if isinstance(table, pa.Table) else "arrow batch")
    # Whoever has a polars frame has imported polars.
    polars = sys.modules.get("polars")
    if polars and isinstance(table, polars.DataFrame):
        return _from_polars(table)
    name = type(table).__name__
    # A single column has the stream interface too.
    if hasattr(type(table), "__arrow_c_stream__") and name not in ("ChunkedArray", "Series"):
        return _from_arrow(_read_stream(table), "arrow")
    remedies = {
        "LazyFrame": "Call .collect() on it first.",
        "Series": "Call .to_frame() on it first.",
        "DataFrame": "For Spark, use missdiff.spark.",
    }
    remedy = remedies.get(name, "Read a file into one of those first, or build one with pandas.DataFrame(...).")
    raise MissDiffError(f"Expected a pandas, polars or Arrow table or a 2-D NumPy array, but got {name}. {remedy}")


def _read_stream(stream: Any) -> pa.Table:
    if not isinstance(stream, pa.RecordBatchReader):
        return pa.RecordBatchReader.from_stream(stream).read_all()
    if stream not in _SPENT_READERS:
        _SPENT_READERS[stream] = stream.read_all()
    return _SPENT_READERS[stream]


def _from_numpy(array: Any) -> tuple[pd.DataFrame, Container]:
    if array.ndim != 2 or array.dtype.names:
        raise MissDiffError(
            f"Expected an array of rows and columns, but its shape is {array.shape}. "
            "For one column, use array.reshape(-1, 1); for records, pandas.DataFrame(array)."
        )
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return pd.DataFrame(native), Container("numpy", dtype=array.dtype.str)


def _from_polars(table: Any) -> tuple[pd.DataFrame, Container]:
    for name, dtype in table.schema.items():
        if str(dtype) in ("Object", "Int128", "UInt128"):
            raise MissDiffError(f"Column {name!r} has the type {dtype}, which Arrow lacks. Cast it or drop it first.")
    return _from_arrow(table.to_arrow(), "polars")


def _from_arrow(table: Any, library: Library) -> tuple[pd.DataFrame, Container]:
    columns = [_plain(cells).to_pandas(types_mapper=_pandas_dtype) for cells in table.columns]
    frame = pd.DataFrame(dict(enumerate(columns))).set_axis(table.column_names, axis="columns")
    fields = zip(names_of(table.column_names), table.schema, strict=True)
    return frame, Container(library, tuple((name, field.type, field.nullable) for name, field in fields))


def _plain(cells: Any) -> Any:
    """An extension type such as UUID as what it stores, and string views as strings, which pandas 2.2 needs."""
    if pa.types.is_interval(cells.type):
        return to_durations(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)
    if isinstance(cells.type, pa.BaseExtensionType):
        return cells.cast(cells.type.storage_type)
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


def _pandas_dtype(arrow_type: pa.DataType) -> Any:
    """A dtype that loses nothing; None where pandas' own choice loses nothing."""
    kinds = pa.types
    if kinds.is_integer(arrow_type):
        return pd.api.types.pandas_dtype(str(arrow_type).replace("u", "U").replace("int", "Int"))
    if kinds.is_boolean(arrow_type):
        return pd.BooleanDtype()
    if kinds.is_string(arrow_type) or kinds.is_large_string(arrow_type):
        return pd.StringDtype("pyarrow")
    native = (kinds.is_floating, kinds.is_dictionary, kinds.is_timestamp, kinds.is_duration, kinds.is_null)
    return None if any(is_kind(arrow_type) for is_kind in native) else pd.ArrowDtype(arrow_type)


def _as_type(cells: pd.Series, arrow_type: pa.DataType | None) -> pa.Array:
    array = to_arrow(cells)
    if arrow_type is None or array.type == arrow_type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type)
    try:
        return array.cast(arrow_type)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        # Imputed values may not fit: fractions in a chunk of whole numbers, or anything in a column of nulls.
        return array


def _to_polars(arrays: list[pa.Array], names: list[str]) -> Any:
    polars = import_extra("polars", "all")
    columns = []
    for name, array in zip(names, arrays, strict=True):
        column = polars.Series(name, array)
        if pa.types.is_dictionary(array.type) and array.type.ordered:
            column = column.cast(polars.String).cast(polars.Enum(array.dictionary.to_pylist()))
        columns.append(column)
    return polars.DataFrame(dict(zip(names, columns, strict=True)))
