import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, truncnorm

from missdiff import MissDiffError
from missdiff.apportionment import apportion
from missdiff.cli.given import read_given
from missdiff.conditions import known_cells
from missdiff.schema.table import Schema

CORRELATION = 0.8


def normal_pair(given, count):
    """The known cells under an exact model: x and y are standard normal, and correlated."""
    rng = np.random.default_rng(0)
    schema = Schema.infer(pd.DataFrame(rng.normal(size=(50, 2)), columns=["x", "y"]))

    def complete(rows):
        x, y = rows.T.copy()
        spread = np.sqrt(1 - CORRELATION**2) * rng.normal(size=(2, len(rows)))
        x = np.where(np.isnan(x), np.where(np.isnan(y), rng.normal(size=len(x)), CORRELATION * y + spread[0]), x)
        return np.column_stack([x, np.where(np.isnan(y), CORRELATION * x + spread[1], y)])

    return known_cells(schema, given, count, complete, rng)


def test_a_range_gives_the_truncated_conditional():
    x = normal_pair({"x": slice(1, None), "y": 0.5}, 20_000)[:, 0]
    assert x.min() >= 1
    assert x.mean() == pytest.approx(truncnorm(1, np.inf, 0.4, 0.6).mean(), abs=0.01)


def test_a_later_range_informs_an_earlier_one():
    pairs = np.random.default_rng(1).multivariate_normal([0, 0], [[1, CORRELATION], [CORRELATION, 1]], 500_000)
    truth = pairs[(pairs[:, 0] >= 0) & (pairs[:, 1] >= 1.5)].mean(0)
    rows = normal_pair({"x": slice(0, None), "y": slice(1.5, None)}, 20_000)
    assert rows.mean(0) == pytest.approx(truth, abs=0.03)


def test_shares_of_intervals_are_exact_and_the_rest_lies_outside_them():
    x = normal_pair({"x": {pd.Interval(1, 2): 0.25, pd.Interval(2, np.inf): 0.5}}, 1000)[:, 0]
    assert np.bincount(np.digitize(x, [1, 2])).tolist() == [250, 250, 500]


def test_shares_for_two_columns_keep_their_odds_ratio():
    counts = apportion(np.array([[800.0, 100], [50, 50]]), [np.array([0.5, 0.5]), np.array([0.3, 0.7])], 10_001)
    assert counts.sum(1).tolist() == [5001, 5000]
    assert counts.sum(0).tolist() == [3000, 7001]
    assert counts[0, 0] * counts[1, 1] / (counts[0, 1] * counts[1, 0]) == pytest.approx(8, rel=0.01)


def test_a_combination_that_never_occurs_is_avoided_where_the_shares_allow():
    counts = apportion(np.array([[90.0, 0], [80, 10]]), [np.array([0.5, 0.5]), np.array([0.6, 0.4])], 100)
    assert counts.tolist() == [[50, 0], [10, 40]]


def test_the_other_columns_follow_a_range(model):
    rows = model.sample(3000, given={"height": slice(175, None)}, random_state=0)
    men, women = norm.sf(175, [178, 165], 6)
    assert rows["height"].min() >= 175
    assert (rows["sex"] == "M").mean() == pytest.approx(men / (men + women), abs=0.05)


def test_shares_hold_within_a_range_and_in_any_order(model):
    rows = model.sample(1000, given={"sex": {"F": 0.7}, "height": slice(175, None)}, random_state=0)
    assert rows["sex"].value_counts().to_dict() == {"F": 700, "M": 300}
    assert (rows["sex"][:100] == "M").any()
    assert rows["height"][rows["sex"] == "F"].mean() == pytest.approx(truncnorm(10 / 6, 9, 165, 6).mean(), abs=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sex": {"F": 0.7, "M": 0.7}}, "add up to 1.4"),
        ({"sex": {"F": 70, "M": 30}}, "from 0 to 1"),
        ({"sex": {"F": 0.3, "M": 0.3}}, "any other sex"),
        ({"sex": slice("F", "M")}, "no order"),
        ({"height": slice(180, 170)}, "is empty"),
        ({"height": slice(300, None)}, "almost no rows with height from 300"),
        ({"height": {pd.Interval(150, 170): 0.5, pd.Interval(160, 180): 0.5}}, "overlap"),
    ],
)
def test_an_impossible_condition_is_named(model, given, message):
    with pytest.raises(MissDiffError, match=message):
        model.sample(10, given=given)


@pytest.mark.parametrize(
    ("column", "text", "wanted"),
    [
        ("age", "60..", slice("60", None)),
        ("age", "..6.5", slice(None, "6.5")),
        ("age", "18 .. 65", slice("18", "65")),
        ("age", "1:50%,2:50%", {"1": 0.5, "2": 0.5}),
        ("day", "2020-01-05..2020-02-01", slice("2020-01-05", "2020-02-01")),
        ("ratio", "1:2", "1:2"),
        ("ratio", "1:2:0.25, a, b:75%", {"1:2": 0.25, "a, b": 0.75}),
    ],
)
def test_the_command_lines_text_is_read(column, text, wanted):
    table = pd.DataFrame({"age": range(40), "day": pd.date_range("2020", periods=40), "ratio": ["1:2", "a, b"] * 20})
    schema = Schema.infer(table, {"age": "number", "day": "date", "ratio": "category"})
    assert read_given({column: text}, schema) == {column: wanted}
