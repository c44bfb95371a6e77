"""One contract over every kind of column, and each kind's granularity."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from missdiff.errors import MissDiffError
from missdiff.schema.table import Schema

RNG = np.random.default_rng
PRICES = RNG(0).gamma(2, 20, 100).round(2)


def schema_of(cells, **options):
    return Schema.infer(pd.DataFrame({"x": cells}), **options)


def test_cells_come_back_from_their_values_also_after_a_save(any_column, reloaded):
    frame, _ = any_column
    schema = Schema.infer(frame)
    loaded = reloaded(schema)
    assert loaded.variables == schema.variables
    for decoder in (schema, loaded):
        assert_frame_equal(decoder.decode(schema.encode(frame), RNG(0)), frame, check_exact=True)


def test_the_true_values_fill_the_gaps_exactly(any_column):
    complete, holed = any_column
    schema, before = Schema.infer(holed), holed.copy()
    assert_frame_equal(schema.fill(holed, schema.encode(complete)), complete, check_exact=True)
    assert_frame_equal(holed, before)


def test_a_gap_is_nan_and_nan_is_a_gap(any_column):
    _, holed = any_column
    schema = Schema.infer(holed)
    values = schema.encode(holed)
    assert (np.isnan(values) == holed.isna().to_numpy()).all()
    assert_frame_equal(schema.decode(values, RNG(0)), holed)
    assert_frame_equal(schema.fill(holed, values), holed)


def test_values_lie_on_the_support_or_the_step(any_column):
    frame, _ = any_column
    schema = Schema.infer(frame)
    (variable,), values = schema.variables, schema.encode(frame)
    if variable.support:
        assert np.isin(values, variable.support).all()
    elif variable.step:
        np.testing.assert_allclose(values / variable.step, np.rint(values / variable.step), rtol=1e-14)


def test_a_shown_value_reads_back(any_column):
    frame, _ = any_column
    schema = Schema.infer(frame)
    value = schema.encode(frame)[0, 0]
    assert schema.value_of(0, schema.show(0, value)) == pytest.approx(value, rel=1e-7 * (abs(value) < 1e3), abs=0)


def test_no_rows_and_all_gaps_keep_the_dtype(any_column):
    _, holed = any_column
    schema = Schema.infer(holed)
    assert_frame_equal(schema.decode(np.empty((0, 1)), RNG(0)), holed.iloc[:0])
    assert schema.decode(np.full((2, 1), np.nan), RNG(0))["x"].isna().all()


@pytest.mark.parametrize("blank", [np.nan, None, pd.array([None], dtype="string")[0]])
def test_a_chunk_of_nothing_but_gaps_is_filled_whatever_its_dtype(any_column, blank):
    frame, _ = any_column
    schema, chunk = Schema.infer(frame), pd.DataFrame({"x": [blank] * 3})
    assert np.isnan(schema.encode(chunk)).all()
    values = schema.encode(frame)[:3]
    np.testing.assert_allclose(schema.encode(schema.fill(chunk, values)), values, rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "step"),
    [
        (np.arange(100) * 5.0 + 20, 5),
        (PRICES, 0.01),
        (np.float32(PRICES), 0.01),
        (np.arange(100) * 0.25, 0.25),
        (np.arange(100) * 0.1, 0.1),
        (RNG(0).normal(size=100), 0),
        (RNG(0).normal(size=100) * 1e-12, 0),
        (RNG(0).normal(size=100) * 1e9, 0),
        ([2, 4, 8, 14], 1),
    ],
)
def test_the_step_of_numbers(cells, step):
    assert schema_of(cells).variables[0].step == step


def test_only_values_that_repeat_make_a_support():
    assert schema_of([1, 2, 7] * 10).variables[0].support == (1, 2, 7)
    assert schema_of(RNG(0).integers(20, 35, 19)).variables[0].support == ()
    assert schema_of(list(range(40)) * 10).variables[0].support == ()


def test_draws_have_no_floating_point_noise():
    schema = schema_of(PRICES)
    assert schema.decode(np.array([[7], [35], [-0.0]]) * 0.01, RNG(0))["x"].map(repr).tolist() == [
        "0.07",
        "0.35",
        "0.0",
    ]


@pytest.mark.parametrize(
    ("cells", "mean", "fill"),
    [
        ([1.0, 2.0, 9.0], 2.6, 3.0),
        ([1.25, 2.5, 9.99], 2.666, 2.666),
        ([Decimal("1.25"), Decimal("2.50")], 2.666, Decimal("2.67")),
        ([dt.date(1970, 1, 1), dt.date(1970, 1, 9)], 2.6 * 86_400, dt.date(1970, 1, 4)),
    ],
)
def test_a_best_guess_is_rounded_only_where_the_column_demands_it(cells, mean, fill):
    frame = pd.DataFrame({"x": [*cells, None]})
    assert Schema.infer(frame).fill(frame, np.full((len(frame), 1), mean))["x"].tolist() == [*cells, fill]


def test_a_draw_past_the_end_of_a_narrow_type_does_not_wrap():
    schema = schema_of(np.array([3, 200, 255], dtype="uint8"))
    assert schema.decode(np.array([[-2.0], [260.0]]), RNG(0))["x"].tolist() == [0, 255]


def test_observed_integers_stay_exact_when_float64_cannot_hold_their_range():
    frame = pd.DataFrame({"x": pd.array([1, 2**62 + 1, None], dtype="Int64")})
    assert Schema.infer(frame).fill(frame, np.full((3, 1), 5.0))["x"].tolist() == [1, 2**62 + 1, 5]


@pytest.mark.parametrize(
    ("frequency", "zone"),
    [(frequency, None) for frequency in ("15min", "h", "D", "W-MON", "MS", "ME", "QE", "YS")]
    + [("D", "Europe/Berlin"), ("h", "Europe/Berlin"), ("h", "Asia/Kolkata"), ("MS", "America/New_York")],
)
def test_every_step_between_two_times_keeps_the_rhythm(frequency, zone):
    every = pd.Series(pd.date_range("2021-03-27", periods=200, freq=frequency, tz=zone))
    frame = every.iloc[[0, *sorted(RNG(0).choice(np.arange(1, 199), 60, replace=False)), 199]].to_frame("x")
    schema = Schema.infer(frame)
    values = schema.encode(frame)
    drawn = np.arange(values.min(), values.max() + 1, schema.variables[0].step)
    assert schema.decode(drawn[:, None], RNG(0))["x"].tolist() == every.tolist()


def test_days_and_minutes_can_be_compared_but_not_with_numbers():
    frame = pd.DataFrame(
        {"start": ["14/03/2021", "20/03/2021"], "end": pd.to_datetime(["2021-03-14 00:01", "2021-03-21 10:00"]), "n": 1}
    )
    schema = Schema.infer(frame)
    start, end, number = schema.variables
    assert start.unit == end.unit != number.unit
    assert np.diff(schema.encode(frame)[0, :2]) == 60
    assert schema.show(0, schema.value_of(0, "2021-04-02")) == "02/04/2021"


def test_an_ordered_category_counts_in_its_own_order():
    sizes = pd.Categorical(["L", "S", "M"], categories=["S", "M", "L"], ordered=True)
    schema = schema_of(sizes)
    assert schema.variables[0].kind == "ordinal"
    assert schema.encode(pd.DataFrame({"x": sizes})).ravel().tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["01234", "90210", "10115"] * 9, "category"),
        ([str(zip_code) for zip_code in range(90_100, 90_140)] * 3, "category"),
        (["038.9", "250.01", "401.9"] * 9, "category"),
        (["1", "2", "3"] * 9, "category"),
        (["0", "1", "2", "3+"] * 9, "category"),
        ([str(n) for n in range(40)] * 3, "whole number"),
        ([str(n * n) for n in range(40)] * 12, "category"),
        ([str(n) for n in range(40)] * 12, "whole number"),
        (["1.5", "?", "2.25", "NA"], "number"),
        (["2021-03-04", "2021-12-31"], "date"),
        (["09:30", "17:45"], "time of day"),
    ],
)
def test_what_text_is_taken_for(cells, kind):
    assert schema_of(cells).descriptions()[0].kind == kind


def test_words_for_a_gap_are_filled_among_numbers_and_kept_among_labels():
    frame = pd.DataFrame({"x": ["1.50", "?", "2.25"], "region": ["NA", "EU", None]})
    filled = Schema.infer(frame).fill(frame, np.array([[9.0, 0], [2.0, 0], [9.0, 0]]))
    assert filled.to_dict("list") == {"x": ["1.50", "2.00", "2.25"], "region": ["NA", "EU", "EU"]}


@pytest.mark.parametrize(
    ("cells", "example"),
    [
        ([1.0, np.inf, 2.0], "inf"),
        ([1.0, -np.inf, None], "-inf"),
        ([Decimal(1), Decimal("Infinity")], "inf"),
        ([*np.arange(30) / 4, "trace"], "trace"),
        ([*map(str, np.arange(30) / 4), "<0.5", "<LOD"], "<LOD"),
        ([*pd.date_range("2020-01-01", periods=30).strftime("%Y-%m-%d"), "2020-02-31"], "2020-02-31"),
    ],
)
def test_a_cell_of_another_kind_is_named(cells, example):
    with pytest.raises(MissDiffError, match=f"'x'.*{example}"):
        schema_of(cells)
