import io

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from missdiff.sklearn import MissDiffImputer

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning", "ignore:X .* feature names")

# The checks fit some hundred times and look at the interface alone, so a deadline cuts the training short.
HASTY = MissDiffImputer(max_seconds=0.001, find_rules=False, add_indicator=True, random_state=0)


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 300
    size, has_pool = rng.normal(size=rows), rng.random(rows) < 0.5
    table = pd.DataFrame(
        {
            "size": size,
            "price": (2 * size + 0.2 * rng.normal(size=rows)).astype("float32"),
            "kind": pd.Categorical(np.where(size > 0, "large", "small")),
            "has_pool": has_pool,
            "pool_area": np.where(has_pool, rng.normal(30, 3, rows), np.nan),
            "email": [f"person{row}@example.org" for row in range(rows)],
            "id": np.arange(rows, dtype=float),
            "never": np.nan,
        },
        index=rng.permutation(rows),
    )
    return table.assign(**{name: table[name].mask(rng.random(rows) < 0.2) for name in ("price", "kind", "email")})


@pytest.fixture(scope="module")
def imputer(table):
    return MissDiffImputer(effort=0.1, add_indicator=True, random_state=0).fit(table)


@estimator_checks.parametrize_with_checks([HASTY])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learns_checks_of_names_and_frames(check):
    check("MissDiffImputer", clone(HASTY))


def test_no_gap_is_left_and_nothing_else_changes(table, imputer):
    filled = imputer.transform(table)
    assert filled.notna().all().all() and list(filled) == list(imputer.get_feature_names_out())
    pd.testing.assert_frame_equal(filled[list(table)].mask(table.isna()), table)
    assert filled.missingindicator_price.equals(table.price.isna().astype("float32"))
    assert set(filled.email[table.email.isna()]) == {"missing"} and set(filled.never) == {0}


def test_guesses_follow_the_other_columns(table, imputer):
    filled = imputer.transform(table)
    assert (filled.price - 2 * table["size"])[table.price.isna()].abs().mean() < 0.15
    assert ((filled.kind == "large") == (table["size"] > 0))[table.kind.isna()].mean() > 0.9


def test_a_row_gets_the_same_alone_and_in_any_batch(table, imputer):
    together = imputer.transform(table)
    imputer.transform(table.assign(price=-table.price))
    alone = pd.concat([imputer.transform(table.iloc[[row]]) for row in range(12)])
    pd.testing.assert_frame_equal(alone, together[:12], rtol=1e-5, atol=1e-5)


def test_a_row_that_is_all_gaps_is_filled(table, imputer):
    assert imputer.transform(pd.DataFrame([dict.fromkeys(table)])).notna().all().all()


def test_y_is_not_learned_from(table):
    X = table[["size", "price"]].to_numpy()
    first, second = (MissDiffImputer(effort=0.05, random_state=0).fit_transform(X, y) for y in (X[:, 0], None))
    assert isinstance(first, np.ndarray) and np.array_equal(first, second)


def test_lists_and_polars_frames(table):
    rows = table[["price", "kind"]].astype(object).to_numpy().tolist()
    assert not pd.isna(clone(HASTY).fit_transform(rows)).any()
    filled = clone(HASTY).fit_transform(pl.from_pandas(table[["price", "kind"]]))
    assert filled.dtypes[:2] == [pl.Float32, pl.Categorical] and filled.null_count().sum_horizontal().item() == 0


def test_it_survives_joblib(table, imputer):
    expected, file = imputer.transform(table), io.BytesIO()
    joblib.dump(imputer, file)
    file.seek(0)
    pd.testing.assert_frame_equal(joblib.load(file).transform(table), expected)


def test_it_can_be_searched_over_in_a_pipeline(table):
    pipeline = make_pipeline(clone(HASTY), Ridge()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"missdiffimputer__add_indicator": [False, True]}, cv=2, error_score="raise")
    assert search.fit(table[["size", "price"]], table["size"] * 3).best_score_ > 0.95
