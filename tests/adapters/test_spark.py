"""One session of real PySpark on loopback. MISSDIFF_TEST_SPARK_MASTER='local-cluster[2,1,1024]' separates executors."""

import datetime
import decimal
import os
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import missdiff.spark
from missdiff import MissDiff, MissDiffError

sql = pytest.importorskip("pyspark.sql")
ROWS = 1200


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"):
            patch.setenv(name, "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.master": os.environ.get("MISSDIFF_TEST_SPARK_MASTER", "local[1,2]"),
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.execution.arrow.maxRecordsPerBatch": "250",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        session = sql.SparkSession.builder.config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="module")
def table():
    """Sorted by x, so that its first rows are no fair sample."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=ROWS))

    def gappy(cells, kind):
        return pa.array(cells, kind, mask=rng.random(ROWS) < 0.2)

    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    days = [datetime.timedelta(int(day)) for day in rng.integers(500, size=ROWS)]
    return pa.table(
        {
            "id": np.arange(1, ROWS + 1),
            "x": x,
            "y": gappy(2 * x + 0.1 * rng.normal(size=ROWS), pa.float64()),
            "count.of": gappy(rng.poisson(30, ROWS), pa.int16()),
            "side": gappy(np.where(x > 0, "right", "left"), pa.string()),
            "paid": gappy(rng.random(ROWS) < 0.5, pa.bool_()),
            "price": gappy([decimal.Decimal(int(c)) / 100 for c in rng.integers(9999, size=ROWS)], pa.decimal128(6, 2)),
            "day": gappy([noon.date() + day for day in days], pa.date32()),
            "seen": gappy([noon + day for day in days[::-1]], pa.timestamp("us", "UTC")),
        }
    )


@pytest.fixture(scope="module")
def frame(spark, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    spark.createDataFrame(table).repartitionByRange(2, "id").write.parquet(str(folder), mode="overwrite")
    return spark.read.parquet(str(folder))


@pytest.fixture(scope="module")
def model(frame):
    return missdiff.spark.fit(frame, rows=600, effort=0.1, random_state=0)


def test_imputation_fills_the_gaps_and_keeps_the_rest(frame, model):
    assert 500 < model.rows_ < 700
    imputed = missdiff.spark.impute(model, frame)
    before, after = (rows.toArrow().sort_by("id") for rows in (frame, imputed))
    assert imputed.schema == frame.schema
    for old, new in zip(before.columns, after.columns, strict=True):
        assert new.null_count == 0 and new.filter(old.is_valid()).equals(old.drop_null())
    assert np.abs(after["y"].to_numpy() - 2 * after["x"].to_numpy()).mean() < 0.2


def test_batches_and_partitions_share_no_random_stream(spark, frame, model):
    alike = spark.range(0, 1000, numPartitions=2).select(
        *(sql.functions.lit(None).cast(field.dataType).alias(field.name) for field in frame.schema)
    )
    drawn = missdiff.spark.impute(model, alike, random_state=0).coalesce(1).toArrow()["x"].to_numpy()
    assert len(np.unique(drawn)) > 990


def test_a_retried_task_gives_the_same_rows(frame, model):
    def fail_at_first(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().attemptNumber() == 0:
            raise RuntimeError("a planned failure")

    imputed = missdiff.spark.impute(model, frame.coalesce(1)).drop("count.of")
    assert imputed.mapInArrow(fail_at_first, imputed.schema).toArrow().equals(imputed.toArrow())


def test_synthetic_rows_keep_the_schema_and_never_repeat(spark, frame, model, monkeypatch):
    monkeypatch.setattr(missdiff.spark, "ROWS_PER_BLOCK", 300)
    synthetic = missdiff.spark.sample(model, spark, 1000, given={"paid": True}, random_state=0)
    rows = synthetic.toArrow().to_pandas()
    assert synthetic.schema == frame.schema
    assert len(rows) == rows["id"].nunique() == 1000 and rows.x.nunique() > 990 and rows.paid.all()
    assert abs(rows.x.mean()) < 0.25


def test_no_row_that_was_learned_from_a_long_frame_is_copied(spark, monkeypatch):
    answers = pd.DataFrame(np.random.default_rng(0).choice(list("abcd"), (2000, 9))).add_prefix("q")
    frame, learned, fit = spark.createDataFrame(pa.table(answers)), [], MissDiff.fit
    monkeypatch.setattr(missdiff.spark, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(MissDiff, "fit", lambda model, rows: learned.append(rows) or fit(model, rows))
    model = missdiff.spark.fit(frame, rows=600, effort=0.05, random_state=1)
    unique = learned[0].to_pandas().merge(answers.drop_duplicates(keep=False))
    unchecked, checked = (
        missdiff.spark.sample(model, spark, 10_000, real=real, random_state=2).toArrow().to_pandas()
        for real in (False, None)
    )
    assert len(unchecked.merge(unique)) > 10
    assert (len(checked), len(checked.merge(unique))) == (10_000, 0)


def test_a_model_of_a_pandas_frame_samples_on_spark(spark):
    rng = np.random.default_rng(0)
    days = pd.date_range("2020", periods=200, unit="ns")
    model = MissDiff(effort=0.05).fit(pd.DataFrame({"kind": pd.Categorical(rng.choice(["a", "b"], 200)), "day": days}))
    synthetic = missdiff.spark.sample(model, spark, 50)
    assert synthetic.dtypes == [("kind", "string"), ("day", "timestamp_ntz")]
    assert set(synthetic.toArrow()["kind"].to_pylist()) == {"a", "b"}


def test_mistakes_are_named_at_the_driver(frame, table, model):
    with pytest.raises(MissDiffError, match="lacks 1 of the model's columns: 'y'"):
        missdiff.spark.impute(model, frame.drop("y"))
    with pytest.raises(MissDiffError, match="Expected a Spark DataFrame"):
        missdiff.spark.fit(table)


def test_a_progress_function_stays_at_the_driver(spark, frame):
    lock = threading.Lock()
    model = missdiff.spark.fit(frame.select("x", "y"), effort=0.02, progress=lambda *_: lock.locked())
    assert missdiff.spark.impute(model, frame.select("x", "y").limit(50)).toArrow()["y"].null_count == 0
    assert missdiff.spark.sample(model, spark, 5).count() == 5
    assert model.progress


def test_fills_are_rounded_to_columns_that_are_coarser_than_those_of_the_fit(spark):
    rng = np.random.default_rng(0)
    x = rng.normal(10, 3, 300)
    fitted = pd.DataFrame({"x": x, "whole": x + rng.normal(0, 0.2, 300), "tiny": rng.normal(200, 9, 300)})
    model = MissDiff(effort=0.05, random_state=0).fit(fitted.assign(price=x + rng.normal(0, 0.2, 300)))
    rows = [(11.8, None, None, None), (5.0, 2**60 + 1, 3, decimal.Decimal("5.1"))]
    frame = spark.createDataFrame(rows, "x double, whole long, tiny byte, price decimal(4, 1)")
    imputed = missdiff.spark.impute(model, frame.coalesce(1), point=True)
    filled, complete = imputed.collect()
    assert imputed.schema == frame.schema and tuple(complete) == rows[1]
    assert (filled.whole, filled.tiny, float(filled.price)) == (12, 127, pytest.approx(11.8, abs=0.3))
    with pytest.raises(MissDiffError, match="'whole' has the type void"):
        missdiff.spark.impute(model, frame.withColumn("whole", sql.functions.lit(None)))


def test_types_that_spark_lacks_are_widened(spark):
    cells = np.random.default_rng(0).integers(130, 250, 200)
    table = pd.DataFrame({kind: cells.astype(kind) for kind in ("uint8", "uint16", "uint32", "uint64", "float16")})
    table["level"] = pd.Categorical((cells // 50 * 50).astype("uint8"))
    synthetic = missdiff.spark.sample(MissDiff(effort=0.02, find_rules=False).fit(table), spark, 20)
    assert [kind for _, kind in synthetic.dtypes] == ["smallint", "int", "bigint", "decimal(20,0)", "float", "smallint"]
    assert all(100 <= cell <= 255 for row in synthetic.collect() for cell in row)


def test_a_struct_with_required_fields_passes_through(spark):
    frame = spark.range(200).selectExpr(
        "if(id % 5 = 0, null, sin(id)) as x",
        "named_struct('a', id, 'b', array(id)) as always",
        "if(id % 2 = 0, null, named_struct('a', id)) as sometimes",
    )
    model = missdiff.spark.fit(frame, effort=0.02)
    imputed = missdiff.spark.impute(model, frame)
    assert imputed.schema == frame.schema
    assert imputed.where("x is not null").drop("x").collect() == frame.drop("x").collect()
    assert [row[1:] for row in missdiff.spark.sample(model, spark, 3).collect()] == [(None, None)] * 3


def test_groups_stay_whole_in_the_sample_the_fills_and_the_blocks(spark, monkeypatch):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(600), 3)
    whole = pd.DataFrame(
        {"patient.id": who, "visit": np.tile([1, 2, 3], 600), "born": rng.integers(1, 99, 600)[who] / 2}
    )
    hidden = whole.visit == rng.integers(1, 4, 600)[who]
    table = whole.assign(born=whole.born.mask(hidden)).sample(frac=1, random_state=0, ignore_index=True)
    frame = spark.createDataFrame(pa.table(table))
    model = missdiff.spark.fit(frame, rows=600, group="patient.id", time="visit", effort=0.05, random_state=0)
    assert model.rows_ == 3 * model.groups_.total and 450 < model.rows_ < 750
    filled = missdiff.spark.impute(model, frame, random_state=0).toArrow().to_pandas()
    pd.testing.assert_frame_equal(filled.sort_values(["patient.id", "visit"], ignore_index=True), whole)
    monkeypatch.setattr(missdiff.spark, "ROWS_PER_BLOCK", 100)
    made = missdiff.spark.sample(model, spark, 300, random_state=0).toArrow().to_pandas()
    assert made["patient.id"].value_counts().tolist() == [3] * 100
