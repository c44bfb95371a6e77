import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import logit

from missdiff import MissDiffError
from missdiff.inference import multiple_impute
from missdiff.inference.delta_adjustment import find_tipping_point

TREATED = {"arm": "treated"}


def effect(table):
    return smf.ols("score ~ arm", table).fit()


def stack(copies, column):
    return np.array([copy[column] for copy in copies])


def test_a_number_moves_by_delta_in_the_groups_gaps_alone(trial, copies):
    expected = copies[2].assign(score=copies[2].score - 1.5 * (trial.score.isna() & (trial.arm == "treated")))
    pd.testing.assert_frame_equal(copies.shifted("score", -1.5, where=TREATED)[2], expected)
    pd.testing.assert_frame_equal(copies.shifted("score", -1.5, where=trial.arm == "treated")[2], expected)


def test_whole_numbers_stay_whole_and_move_by_delta_on_average(trial, copies):
    moves = (stack(copies.shifted("age", 0.3), "age") - stack(copies, "age"))[:, trial.age.isna()]
    assert set(moves.flat) == {0, 1} and moves.mean() == pytest.approx(0.3, abs=0.05)


def test_a_label_moves_by_delta_in_log_odds(trial, copies):
    shifted = copies.shifted("smoker", 1.5, level="yes", where=TREATED)
    before, after = (stack(tables, "smoker") == "yes" for tables in (copies, shifted))
    moved = (trial.smoker.isna() & (trial.arm == "treated")).to_numpy()
    assert logit(after[:, moved].mean()) - logit(before[:, moved].mean()) == pytest.approx(1.5, abs=0.35)
    assert shifted.long()[np.tile(~moved, 7)].equals(copies.long()[np.tile(~moved, 7)])


def test_shifts_add_up(copies):
    there = copies.shifted("smoker", 2, level="yes").shifted("score", 1)
    back = there.shifted("smoker", -2, level="yes").shifted("score", -1)
    pd.testing.assert_frame_equal(back.long(), copies.long())
    assert "except that the log-odds of an imputed smoker = yes were shifted by +2 and" in there.methods_text()


def test_at_the_tipping_point_the_interval_touches_zero(copies):
    found = copies.tipping_point(effect, "arm", "score", [-3, 1], where=TREATED)
    assert found.table.changed.to_dict() == {-3: True, 0: False, 1: False}
    pooled = copies.shifted("score", found.delta, where=TREATED).pool(effect)
    assert -0.01 < pooled.loc["arm[T.treated]", "ci_low"] <= 0


@pytest.mark.parametrize(("deltas", "expected"), [([-4, -1, 4], 1.5), ([-4], -3), ([1], None)])
def test_the_tipping_point_is_the_change_nearest_to_zero(deltas, expected):
    def pooled_at(delta):
        return pd.Series({"ci_low": min(1.5 - delta, 3 + delta), "ci_high": 9})

    assert find_tipping_point(pooled_at, deltas, 0).delta == pytest.approx(expected, abs=0.04)


def test_a_shift_that_would_leave_a_derived_column_behind_is_refused(trial):
    table = trial[["age"]].assign(before=np.arange(400) % 37 * 1.5)
    copies = multiple_impute(table.assign(after=table.age + table.before), 2, effort=0.05, random_state=0)
    with pytest.raises(MissDiffError, match="'after' is tied exactly to"):
        copies.shifted("after", 3)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("scor", {}, "Did you mean 'score'"),
        ("smoker", {}, "level='yes'"),
        ("smoker", {"level": "maybe"}, "no level 'maybe'"),
        ("score", {"level": 1}, "Leave out level"),
        ("wage", {}, "no gap to fill"),
        ("score", {"where": {"arm": "placebo"}}, "no level 'placebo'"),
        ("score", {"where": [1, 2]}, "True or False for each row"),
    ],
)
def test_a_shift_that_makes_no_sense_is_refused(copies, column, options, message):
    with pytest.raises(MissDiffError, match=message):
        copies.shifted(column, 1.0, **options)


def test_a_shift_past_the_end_of_a_narrow_type_is_refused(trial):
    copies = multiple_impute(trial.astype({"age": "UInt8"}), 2, effort=0.1, random_state=0)
    assert copies.shifted("age", 100)[0].age.sum() == copies[0].age.sum() + 100 * trial.age.isna().sum()
    with pytest.raises(MissDiffError, match="its type cannot hold"):
        copies.shifted("age", 200)


def test_a_small_shift_in_log_odds_changes_few_fills(trial, copies):
    changed = [(a != b) & b.notna() for a, b in zip(copies, copies.shifted("smoker", 0.05, level="yes"), strict=True)]
    assert 0 < sum(cells.sum().sum() for cells in changed) < 0.05 * len(copies) * trial.smoker.isna().sum() * 3


def test_a_factor_multiplies_the_fills(trial, copies):
    expected = copies[1].score * np.where(trial.score.isna(), 1.5, 1)
    assert copies.shifted("score", 1.5, multiply=True)[1].score.tolist() == pytest.approx(expected.tolist())
    found = copies.tipping_point(effect, "arm", "score", [0.5, 2], where=TREATED, multiply=True, null=0.55)
    assert found.table.index.tolist() == [0.5, 1, 2] and found.table.estimate.is_monotonic_increasing


@pytest.mark.parametrize(("rules", "ends"), [([], (0, 10)), (["score <= 12"], (0, 12))])
def test_the_grid_and_the_fills_stay_within_the_possible_values(trial, rules, ends):
    table = trial[["arm"]].assign(score=(7 + 3 * trial.score).clip(0, 10).round(1))
    copies, seen = multiple_impute(table, 2, rules=rules, effort=0.05, random_state=0), []
    found = copies.tipping_point(lambda t: seen.append(t.score) or effect(t), "arm", "score")
    assert (np.min(seen), np.max(seen)) == pytest.approx(ends)
    mean = stack(copies, "score")[:, table.score.isna()].mean()
    assert mean + found.table.index[[0, -1]].to_numpy() == pytest.approx(ends)
