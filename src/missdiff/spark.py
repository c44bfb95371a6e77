"""Spark frames: fit on a sample at the driver, then impute and sample on the executors, through Arrow batches."""

import copy
import math
import pickle
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.blocks import ClusterSample, block_rows, sample_block
from missdiff.errors import MissDiffError, import_extra
from missdiff.frames import Container, to_pandas
from missdiff.io.source import SAMPLE_CELLS, SAMPLE_ROWS
from missdiff.model import MissDiff
from missdiff.settings import Seed, check_count, make_rng

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ROWS_PER_BLOCK = 20_000
ROW, HASHES = "position", 2**30
# The types that Spark lacks, and the narrowest of its own that hold them.
WIDER_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
}


def fit(frame: "DataFrame", *, rows: int | None = None, random_state: Seed = None, **options: Any) -> MissDiff:
    """Learn from about `rows` rows, by default 200,000, in whole groups. The `options` are those of `MissDiff`."""
    _check_frame(frame)
    if options.get("epsilon") is not None:
        raise MissDiffError(
            "epsilon needs every row, and Spark's sample of them would break its guarantee. Fit at the driver, with "
            "MissDiff(epsilon=...).fit(frame.toArrow()); sample and impute here take that model."
        )
    rows = _default_rows(frame) if rows is None else rows
    check_count("rows", rows, least=1)
    # Executors may have no GPU, whatever the driver has.
    model = MissDiff(random_state=random_state, **{"device": "cpu", **options})
    return model.fit(_collect(frame, rows, options))


def impute(model: MissDiff, frame: "DataFrame", *, point: bool = False, random_state: Seed = None) -> "DataFrame":
    """`frame` with its gaps filled, as by `MissDiff.impute`, and with the same schema."""
    _check_frame(frame)
    # An absent column is reported here, and not later in an executor's traceback.
    model.impute(empty := _to_arrow(frame.limit(0)))
    modelled = {variable.name for variable in model.schema_.variables}
    if void := [field.name for field in empty.schema if field.name in modelled and pa.types.is_null(field.type)]:
        raise MissDiffError(f"Column {void[0]!r} has the type void, which can hold no fill. Cast it to its own type.")
    packed, seed, names = _pack(model), _draw_seed(random_state), frame.columns
    groups = model.groups_
    grouped = groups is not None and (groups.key is None or groups.key in names)
    key = _plain_name(frame, groups.key) if groups and grouped else None

    def fill(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        batches = (batch for batch in batches if len(batch))
        for numbered in _whole_groups(batches, key) if grouped else batches:
            rng, batch = _stream(seed, numbered.column(0)[0].as_py()), numbered.remove_column(0).rename_columns(names)
            filled = _unpack(packed).impute(batch, point=point, random_state=rng)
            yield pa.record_batch(list(map(_in_type_of, batch.columns, filled.columns, strict=True)), names=names)

    numbered = _numbered(frame)
    if grouped:
        numbered = (numbered.repartition(key) if key else numbered.repartition(1)).sortWithinPartitions(key or ROW, ROW)
    return numbered.mapInArrow(fill, frame.schema)


def sample(
    model: MissDiff,
    spark: "SparkSession",
    n: int,
    *,
    given: Mapping[str, Any] | None = None,
    gaps: bool = False,
    real: "DataFrame | Literal[False] | None" = None,
    random_state: Seed = None,
) -> "DataFrame":
    """`n` synthetic rows, as by `MissDiff.sample`. A seed gives the same rows on any number of executors.

    A fitted model checks for copies of its rows. A loaded one needs `real`, the frame that `fit` was given.
    """
    check_count("The number of rows", n, least=0)
    if given is not None and not isinstance(given, Mapping):
        raise MissDiffError('On Spark, given must be a dictionary, as in given={"sex": "F"}.')
    types = import_extra("pyspark.sql.pandas.types", "spark")
    learned_from: Any = real
    if real is not None and real is not False:
        _check_frame(real)
        # A sample's size varies, and a larger one holds all the rows of a smaller one.
        learned_from = _collect(real, max(_default_rows(real), math.ceil(1.05 * model.rows_)), model.get_params())
    example = _as_arrow(model.sample(1, given=given, real=learned_from, random_state=0))
    fields = [field.with_type(_spark_type(field.type)) for field in example.schema]
    schema = types.from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True).toNullable()
    packed, seed, size = _pack(model), _draw_seed(random_state), block_rows(model, ROWS_PER_BLOCK, n)
    arrow_schema = spark.createDataFrame([], schema).toArrow().schema

    def make(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for start in (block * size for batch in batches for block in batch.column(0).to_pylist()):
            options = {"given": given, "gaps": gaps, "real": learned_from, "random_state": _stream(seed, start)}
            rows = sample_block(_unpack(packed), start, size, n, **options)
            # Spark's times stop at microseconds.
            yield from _as_arrow(rows).cast(arrow_schema, safe=False).to_batches()

    return spark.range(math.ceil(n / size)).mapInArrow(make, schema)


def _check_frame(frame: Any) -> None:
    if not hasattr(frame, "mapInArrow"):
        raise MissDiffError(
            f"Expected a Spark DataFrame, but got {type(frame).__name__}. Use MissDiff itself for that."
        )


def _default_rows(frame: "DataFrame") -> int:
    return min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(frame.columns), 1))


def _collect(frame: "DataFrame", rows: int, options: Mapping[str, Any]) -> pa.Table:
    """A sample of about `rows` rows. Its seed is fixed, so that `sample` finds the rows that `fit` took."""
    total = frame.count()
    uniform = _to_arrow(frame if total <= rows else frame.sample(fraction=rows / total, seed=0))
    if total <= rows or not (plan := ClusterSample.plan(to_pandas(uniform)[0], total, options)):
        return uniform
    if not (key := _plain_name(frame, plan.key)):
        return _to_arrow(frame.limit(rows))
    group = f"if({key} is null, xxhash64({ROW}), xxhash64({key}))"
    chosen = _numbered(frame).where(f"pmod({group}, {HASHES}) <= {plan.share * HASHES}")
    placed = chosen.selectExpr("*", f"row_number() over (partition by {group} order by {ROW}) as place")
    return _to_arrow(placed.where(f"place <= {plan.most_rows}").sort(ROW).drop(ROW, "place").toDF(*frame.columns))


def _numbered(frame: "DataFrame") -> "DataFrame":
    """With a first column of row numbers, and with plain names, since Spark would take a dot for a struct's field."""
    plain = frame.toDF(*(f"column{position}" for position in range(len(frame.columns))))
    # A task's own partition number would repeat under a later coalesce. These row numbers never do.
    return plain.selectExpr(f"monotonically_increasing_id() as {ROW}", "*")


def _plain_name(frame: "DataFrame", label: Hashable) -> str | None:
    return None if label is None else f"column{frame.columns.index(str(label))}"


def _whole_groups(batches: Iterable[pa.RecordBatch], key: str | None) -> Iterator[pa.RecordBatch]:
    """Batches that are sorted by `key`, cut anew between groups. Without a key, all their rows are one group."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        # -1 for a missing key, whose rows are each a group of their own.
        cut = pc.index(batch[key], batch[key][-1]).as_py() if key else 0
        cut = len(batch) if cut < 0 else cut
        if cut > 0:
            yield pa.concat_batches([*held, batch[:cut]])
            held = []
        held += [batch[cut:]] * (cut < len(batch))
    if held:
        yield pa.concat_batches(held)


def _to_arrow(frame: "DataFrame") -> pa.Table:
    """PySpark cannot convert a null struct that has required fields."""
    return frame.to(frame.schema.toNullable()).toArrow()


def _spark_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return WIDER_TYPES.get(kind, kind)


def _in_type_of(cells: pa.Array, filled: pa.Array) -> pa.Array:
    """Fills that have outgrown a column's type become its nearest values, since a frame's schema is fixed ahead."""
    kind = cells.type
    if pa.types.is_nested(kind):
        return cells
    if filled.type == kind or not (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        return filled.cast(kind)
    whole = pa.types.is_integer(kind)
    largest = 2.0 ** (kind.bit_width - 1) - 1 if whole else 10.0 ** (kind.precision - kind.scale) - 10.0**-kind.scale
    # The largest value of a wide type is no float, and would be rounded up.
    fills = np.clip(filled.cast(pa.float64(), safe=False), -largest * (1 - 1e-15), largest * (1 - 1e-15))
    return pc.coalesce(cells, pa.array(fills.round(0 if whole else kind.scale), from_pandas=True).cast(kind))


def _draw_seed(random_state: Seed) -> int:
    """Drawn once at the driver, so that a task gives the same rows when it is retried, seed or no seed."""
    return int(make_rng(random_state).integers(2**63))


def _stream(seed: int, first_row: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(first_row,)))


def _pack(model: MissDiff) -> bytes:
    """The progress function stays at the driver. Only a fit calls it, and it may not be picklable."""
    sent = copy.copy(model)
    sent.progress = None
    return pickle.dumps(sent)


@lru_cache(maxsize=2)
def _unpack(packed: bytes) -> MissDiff:
    """Once per worker. A model file would not do, since it leaves out the rare labels that imputation needs."""
    model: MissDiff = pickle.loads(packed)
    return model


def _as_arrow(table: Any) -> pa.Table:
    return table if isinstance(table, pa.Table) else Container("arrow").restore(to_pandas(table)[0])
