import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from missdiff.errors import MissDiffError
from missdiff.evaluation import MECHANISMS, hide_cells


@pytest.fixture(scope="module")
def table():
    """Independent columns, so that a gap can reveal a value only through the mechanism."""
    return pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 12)), columns=list("abcdefghijkl"))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_each_mechanism_hits_the_rate(table, mechanism, rate):
    hidden = hide_cells(table, rate, mechanism, keep=["a"], random_state=1)
    assert hidden["a"].notna().all()
    assert hidden.drop(columns="a").isna().mean(axis=None) == pytest.approx(rate, abs=0.015)
    pd.testing.assert_frame_equal(hidden.fillna(table), table)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_rate_is_of_the_cells_that_were_observed(table, mechanism):
    before = table.mask(table > 0.5).assign(a=table["a"])
    after = hide_cells(before, 0.3, mechanism, keep=["a"], random_state=1)
    assert after.count()[1:].sum() / before.count()[1:].sum() == pytest.approx(0.7, abs=0.015)


def test_rows_and_columns_lose_an_exact_share(table):
    assert set(hide_cells(table, 0.25, "row").isna().sum(axis=1)) == {3}
    assert set(hide_cells(table, 0.25, "column").isna().sum()) == {1000}


def test_mar_depends_on_the_kept_column_alone(table):
    gaps = hide_cells(table, 0.4, "mar", keep=["a"], random_state=1).isna().drop(columns="a")
    assert gaps.corrwith(table["a"]).min() > 0.5
    assert gaps.corrwith(table).abs().max() < 0.06


def test_mar_keeps_some_columns_by_itself(table):
    assert hide_cells(table, 0.4, "mar", random_state=1).notna().all().sum() == 4


def test_patterns_spare_no_column_and_depend_on_the_remaining_values(table):
    hidden = hide_cells(table, 0.3, "patterns", random_state=1)
    gaps = hidden.isna()
    assert gaps.any().all()
    assert len(gaps.drop_duplicates()) == 5
    assert table[gaps].mean().abs().max() < 0.12
    assert hidden[gaps.any(axis=1)].mean(axis=None) > 0.15


def test_mnar_hides_the_large_values(table):
    assert hide_cells(table, 0.3, "mnar", random_state=1).isna().corrwith(table).min() > 0.5


def test_types_index_and_identifiers_survive():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "patient_id": [f"P{n:05}" for n in range(200)],
            "count": rng.integers(9, size=200),
            "flag": rng.random(200) < 0.5,
            "day": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.integers(300, size=200), "D"),
            "group": pd.Categorical(rng.choice(["x", "y"], 200)),
        }
    ).set_axis([7] * 200)
    original = table.copy()
    hidden = hide_cells(table, 0.3, "column", random_state=0)
    assert hidden.isna().sum().tolist() == [0, 60, 60, 60, 60]
    assert hidden.dtypes.tolist() == table.astype({"count": "Int64", "flag": "boolean"}).dtypes.tolist()
    assert hidden.index.equals(table.index)
    pd.testing.assert_frame_equal(table, original)


def test_the_same_kind_of_table_comes_back(table):
    assert hide_cells(pa.Table.from_pandas(table), 0.5, "column")["a"].null_count == 2000
    assert np.isnan(hide_cells(table.to_numpy(), 0.5, "column")).mean() == 0.5


def test_a_seed_fixes_the_gaps(table):
    first, again, other = (hide_cells(table[:100], 0.3, "mar", random_state=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 30}, "between 0 and 1"),
        ({"rate": 0.3, "mechanism": "mcar"}, "Choose from: independent"),
        ({"rate": 0.3, "keep": ["z"]}, "keep names 'z'"),
        ({"rate": 0.3, "keep": ["a", "b"]}, "No column is left"),
        ({"rate": 0.6, "mechanism": "patterns"}, "less than 50%"),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(MissDiffError, match=message):
        hide_cells(table[["a", "b"]], **options)
