"""Spark frames: fit on a sample at the driver, then impute and sample on the executors, through Arrow batches."""

import math
import pickle
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from missdiff.errors import MissDiffError, import_extra
from missdiff.model import MissDiff
from missdiff.settings import Seed, check_count, make_rng
from missdiff.tables.files.source import SAMPLE_CELLS, SAMPLE_ROWS
from missdiff.tables.frames import Container, to_pandas

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ROWS_PER_BLOCK = 20_000


def fit(frame: "DataFrame", *, rows: int | None = None, random_state: Seed = None, **options: Any) -> MissDiff:
    """Learn from a uniform sample of about `rows` rows, by default 200,000. The `options` are those of `MissDiff`."""
    _check_frame(frame)
    rows = _default_rows(frame) if rows is None else rows
    check_count("rows", rows, least=1)
    # Executors may have no GPU, whatever the driver has.
    model = MissDiff(random_state=random_state, **{"device": "cpu", **options})
    return model.fit(_collect(frame, rows))


def impute(model: MissDiff, frame: "DataFrame", *, point: bool = False, random_state: Seed = None) -> "DataFrame":
    """`frame` with its gaps filled, as by `MissDiff.impute`, and with the same schema."""
    _check_frame(frame)
    # An absent column is reported here, and not later in an executor's traceback.
    model.impute(frame.limit(0).toArrow())
    packed, seed, names = pickle.dumps(model), _draw_seed(random_state), frame.columns

    def fill(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for numbered in (batch for batch in batches if len(batch)):
            rng, batch = _stream(seed, numbered.column(0)[0].as_py()), numbered.remove_column(0).rename_columns(names)
            yield _unpack(packed).impute(batch, point=point, random_state=rng).cast(batch.schema)

    # mapInArrow would take a dot in a name for a struct's field.
    plain = frame.toDF(*(f"column{position}" for position in range(len(names))))
    # A task's own partition number would repeat under a later coalesce. These row numbers never do.
    return plain.selectExpr("monotonically_increasing_id()", "*").mapInArrow(fill, frame.schema)


def sample(
    model: MissDiff,
    spark: "SparkSession",
    n: int,
    *,
    given: Mapping[str, Any] | None = None,
    gaps: bool = False,
    real: "DataFrame | None" = None,
    random_state: Seed = None,
) -> "DataFrame":
    """`n` synthetic rows, as by `MissDiff.sample`. A seed gives the same rows on any number of executors.

    `real` is the frame that `fit` was given. No unique row that the model learned from is then copied.
    """
    check_count("The number of rows", n, least=0)
    if given is not None and not isinstance(given, Mapping):
        raise MissDiffError('On Spark, given must be one value per column, as in given={"sex": "F"}.')
    types = import_extra("pyspark.sql.pandas.types", "spark")
    learned_from = None
    if real is not None:
        _check_frame(real)
        # A sample's size varies, and a larger one holds all the rows of a smaller one.
        learned_from = _collect(real, max(_default_rows(real), math.ceil(1.05 * model.rows_)))
    example = _as_arrow(model.sample(1, given=given, real=learned_from, random_state=0))
    fields = [field.with_nullable(True) for field in example.schema]
    schema = types.from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)
    packed, seed, size = pickle.dumps(model), _draw_seed(random_state), ROWS_PER_BLOCK
    arrow_schema = spark.createDataFrame([], schema).toArrow().schema

    def make(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for start in (block * size for batch in batches for block in batch.column(0).to_pylist()):
            count, rng = min(size, n - start), _stream(seed, start)
            rows = _unpack(packed).sample(
                count, given=given, gaps=gaps, real=learned_from, random_state=rng, start=start
            )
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


def _collect(frame: "DataFrame", rows: int) -> pa.Table:
    """A uniform sample of about `rows` rows. Its seed is fixed, so that `sample` finds the rows that `fit` took."""
    total = frame.count()
    return (frame if total <= rows else frame.sample(fraction=rows / total, seed=0)).toArrow()


def _draw_seed(random_state: Seed) -> int:
    """Drawn once at the driver, so that a task gives the same rows when it is retried, seed or no seed."""
    return int(make_rng(random_state).integers(2**63))


def _stream(seed: int, first_row: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(first_row,)))


@lru_cache(maxsize=2)
def _unpack(packed: bytes) -> MissDiff:
    """Once per worker. A model file would not do, since it leaves out the rare labels that imputation needs."""
    model: MissDiff = pickle.loads(packed)
    return model


def _as_arrow(table: Any) -> pa.Table:
    return table if isinstance(table, pa.Table) else Container("arrow").restore(to_pandas(table)[0])
