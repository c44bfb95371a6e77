"""Against a trial whose visits are y_t = effect_t × arm + e_t, where e_t = 0.6 e_(t−1) + noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from missdiff import MissDiffError, multiple_impute

PATIENTS, WEEKS, EFFECT = 2000, ["week4", "week8", "week12"], np.array([1.0, 2.0, 3.0])
ARM = np.arange(PATIENTS) % 2
LEFT = np.arange(PATIENTS) % 10 < 2  # after week 4
SKIPPED = np.arange(PATIENTS) % 10 == 3  # week 8 only
PLACEBO = {"arm": "arm", "reference": "placebo"}
# The treated dropouts' mean at weeks 8 and 12.
EXPECTED = {"jump": [0, 0], "copy": [0.6, 0.36], "increments": [1, 1]}


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    covariance = 0.6 ** np.abs(np.subtract.outer(range(3), range(3)))
    y = rng.multivariate_normal(np.zeros(3), covariance, PATIENTS) + ARM[:, None] * EFFECT
    y[LEFT, 1:], y[SKIPPED, 1] = np.nan, np.nan
    baseline = {"arm": np.where(ARM, "drug", "placebo"), "age": rng.normal(size=PATIENTS), "left": 1 * LEFT}
    return pd.DataFrame(baseline | dict(zip(WEEKS, y.T, strict=True)))


def as_long(wide):
    long = wide.rename_axis("id").reset_index().melt(["id", "arm", "age", "left"], var_name="week", value_name="y")
    return long.assign(week=long.week.str[4:].astype(int))


@pytest.fixture(scope="module", params=["long", "long by arm", "wide"])
def copies(request, wide):
    options = {"random_state": 0, "effort": 0.2, "not_applicable": False}
    if request.param == "wide":
        return multiple_impute(wide.drop(columns="left"), 5, **options)
    return multiple_impute(
        as_long(wide), 5, group="id", time="week", by="arm" if "by" in request.param else None, **options
    )


def outcomes(copies):
    """(copies, patients, visits)."""
    return np.array([t.y.to_numpy().reshape(3, -1).T if "y" in t else t[WEEKS] for t in copies])


@pytest.mark.parametrize("assumption", EXPECTED)
def test_treated_dropouts_follow_the_assumption_and_nobody_else_moves(copies, assumption):
    moved = copies.reference_based(assumption, **PLACEBO)
    before, after, dropouts = outcomes(copies), outcomes(moved), LEFT & (ARM == 1)
    assert after[:, dropouts, 1:].mean((0, 1)) == pytest.approx(EXPECTED[assumption], abs=0.15)
    assert after[:, dropouts, 1:].std((0, 1)) == pytest.approx(1, abs=0.12)
    assert (after[:, ~dropouts] == before[:, ~dropouts]).all() and (after[..., 0] == before[..., 0]).all()
    assert "of 200 patients were imputed under the assumption" in moved.methods_text()
    assert "adjusted for age." in moved.methods_text()


def test_dropouts_take_the_reference_arms_spread_where_the_arms_are_imputed_apart(wide):
    table = as_long(wide.assign(week12=wide.week12 * (1 + 2 * ARM)))
    copies = multiple_impute(table, 5, group="id", time="week", by="arm", not_applicable=False, random_state=0)
    assert outcomes(copies.reference_based("jump", **PLACEBO))[:, LEFT & (ARM == 1), 2].std() == pytest.approx(
        1, abs=0.15
    )


def test_a_yes_or_no_outcome_jumps_to_the_reference_arms_rate(wide):
    table = as_long(wide)
    table["y"] = (table.y / 2 > 0.5).astype(float).where(table.y.notna())
    copies = multiple_impute(table, 10, group="id", time="week", effort=0.2, not_applicable=False, random_state=0)
    jumped = outcomes(copies.reference_based("jump", **PLACEBO))[:, LEFT & (ARM == 1), 2]
    assert set(jumped.flat) == {0, 1} and jumped.mean() == pytest.approx(ndtr(-1), abs=0.05)


def test_assumptions_chain_on_different_patients_and_with_shifts(copies):
    column, rows = "y" if "y" in copies[0] else WEEKS, np.resize(np.arange(PATIENTS) < 1000, len(copies[0]))
    half = copies.shifted(column, 1).reference_based("jump", **PLACEBO, where=rows)
    both = outcomes(half.reference_based("increments", **PLACEBO, where=~rows))[:, LEFT & (ARM == 1), 2]
    assert [both[:, :100].mean(), both[:, 100:].mean()] == pytest.approx([1, 2], abs=0.25)
    with pytest.raises(MissDiffError, match="already make a reference-based assumption"):
        half.reference_based("copy", **PLACEBO)


def test_a_shift_carries_on_to_imputed_visits_by_their_regression(copies):
    column, where = ("y", {"week": 8}) if "y" in copies[0] else ("week8", None)
    moves = outcomes(copies.shifted(column, 2, where=where, carry=True)) - outcomes(copies)
    assert moves[:, LEFT].mean((0, 1)) == pytest.approx([0, 2, 1.2], abs=0.12)
    assert moves[:, SKIPPED].mean((0, 1)) == pytest.approx([0, 2, 0])


@pytest.mark.parametrize(
    ("assumption", "options", "message"),
    [
        ("j2r", {}, "no assumption 'j2r'"),
        ("jump", {"reference": "sham"}, "no level 'sham'"),
        ("jump", {"arm": "age", "reference": 0}, "must have 2 to 20 values"),
        ("jump", {"where": {"arm": "placebo"}}, "would change nothing"),
        ("jump", {"outcome": "z"}, "no modelled column 'z'"),
    ],
)
def test_an_assumption_that_makes_no_sense_is_refused(copies, assumption, options, message):
    with pytest.raises(MissDiffError, match=message):
        copies.reference_based(assumption, **PLACEBO | options)


def test_visits_are_found_by_their_gaps_and_asked_for_where_those_say_nothing(wide):
    table = wide[~SKIPPED].drop(columns="left").rename(columns={"week8": "middle", "week12": "end"})[:300]
    table.loc[table.index % 10 == 5, "end"] = np.nan
    copies = multiple_impute(table[["end", "middle", "week4", "arm"]], 2, effort=0.05, random_state=0)
    assert "values of middle, end after" in copies.reference_based("copy", **PLACEBO).methods_text()
    table = table.assign(age=table.age.mask(table.index % 7 == 0)).drop(columns="middle")
    with pytest.raises(MissDiffError, match="which is the outcome is not plain"):
        multiple_impute(table, 2, effort=0.05, random_state=0).reference_based("copy", **PLACEBO)
