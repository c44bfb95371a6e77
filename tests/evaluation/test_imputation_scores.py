import numpy as np
import pandas as pd
import pytest

from missdiff.errors import MissDiffError
from missdiff.evaluation import score_imputations

ROWS = 20_000


def draw(seed, spread=1.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(50, 7 * spread, ROWS), "c": np.where(rng.random(ROWS) < 0.8, "a", "b")})


@pytest.fixture(scope="module")
def truth():
    return draw(0)


@pytest.fixture(scope="module")
def blank(truth):
    return truth[:0].reindex(truth.index)


@pytest.mark.parametrize("m", [2, 9])
def test_true_draws_reach_the_ideal_scores_however_few(truth, blank, m):
    scores = score_imputations(truth, blank, (draw(seed + 1) for seed in range(m)))
    assert scores.crps == pytest.approx(1 / np.sqrt(np.pi), abs=0.015)
    assert scores.brier == pytest.approx(0.8 * 0.2, abs=0.007)
    assert scores.rmse == pytest.approx(np.sqrt(1 + 1 / m), abs=0.02)
    assert scores.calibration["nominal"].tolist() == pytest.approx({2: [1 / 3], 9: [0.8, 0.6, 0.4, 0.2]}[m])
    assert scores.calibration["coverage"].tolist() == pytest.approx(scores.calibration["nominal"].tolist(), abs=0.012)


def test_best_guesses_win_on_rmse_and_lose_as_draws(truth, blank):
    guess = truth.assign(x=50.0, c="a")
    scores = score_imputations(truth, blank, [guess, guess])
    assert (scores.rmse, scores.error_rate) == pytest.approx((1, 0.2), abs=0.01)
    assert (scores.crps, scores.brier) == pytest.approx((np.sqrt(2 / np.pi), 0.2), abs=0.01)
    assert scores.calibration["coverage"].tolist() == [0]


def test_intervals_that_are_too_narrow_show(truth, blank):
    widest = score_imputations(truth, blank, [draw(seed + 1, 0.5) for seed in range(9)]).calibration.iloc[0]
    assert widest["coverage"] < widest["nominal"] - 0.2


def test_a_spike_of_ties_does_not_upset_calibration(blank):
    truth, *draws = (table.assign(x=table["x"].clip(lower=58)) for table in map(draw, range(6)))
    assert score_imputations(truth, blank, draws).calibration["coverage"].tolist() == pytest.approx(
        [4 / 6, 2 / 6], abs=0.01
    )


def test_only_hidden_cells_with_a_known_truth_count():
    truth = pd.DataFrame({"x": [0.5, 2.5, 4.5, None], "c": ["a", "b", "a", "b"]})
    incomplete = pd.DataFrame({"x": [None, 2.5, 4.5, None], "c": [None, None, None, "b"]})
    point = pd.DataFrame({"c": ["a", "invented", None, "b"], "x": [3.5, 2.5, 4.5, 99]})
    scores = score_imputations(truth, incomplete, point=point)
    assert (scores.rmse, scores.error_rate, scores.unfilled) == pytest.approx((1.5, 0.5, 0.25))
    assert scores.by_column["cells"].to_dict() == {"x": 1, "c": 3}
    assert np.isnan(scores.crps)
    assert scores.calibration.empty


def test_dates_are_scored_as_numbers():
    truth = pd.DataFrame({"day": ["2024-03-01", "2024-03-11", "2024-03-21"]})
    point = truth.replace("2024-03-11", "2024-03-16")
    assert score_imputations(truth, truth.mask(truth == "2024-03-11"), point=point).rmse == pytest.approx(0.5)


def test_mistakes_are_named(truth, blank):
    for arguments, message in [
        ((blank,), "nothing to score"),
        ((blank, truth), "list of tables"),
        ((blank, [truth[:5]]), "has 5 rows"),
        ((truth, [truth]), "No cell is both"),
    ]:
        with pytest.raises(MissDiffError, match=message):
            score_imputations(truth, *arguments)
