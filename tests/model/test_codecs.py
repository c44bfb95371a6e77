from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import kstest, norm, truncnorm

from missdiff.nn.distribution import Predictive
from missdiff.schema.variable import Limits, Variable
from missdiff.transforms.categorical import MOST_CLASSES, CategoricalTransform
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.rounding import Rounding
from missdiff.transforms.table import fit_transforms

ROWS = 20_000


def draw(transform, probability, limits):
    """From classes with this probability, and a standard normal score."""
    log_probability = torch.tensor(probability).log()[None, :, None].expand(1, -1, ROWS)
    predicted = Predictive(log_probability, *torch.zeros(3, 1, 1, ROWS))
    allowed = transform.within(limits, 1, torch.device("cpu"))
    return allowed.draw(predicted, torch.Generator().manual_seed(0)).numpy().ravel()


def identity_codec(point_masses=()):
    ends, point_masses = np.array([-50.0, 50.0]), np.array(point_masses, float)
    return NumericTransform(
        Variable("x", "number"), ends, ends, point_masses, point_masses, np.ones(1), (-50, 50), (-50, 50)
    )


@pytest.mark.parametrize(("low", "high"), [(-0.5, 2.0), (8.0, 9.0), (-12.0, -11.0)])
def test_limits_give_exactly_the_truncated_distribution(low, high):
    limits = Limits(np.full(ROWS, low), np.full(ROWS, high))
    drawn = draw(identity_codec(), [1.0], limits)
    assert kstest(drawn, truncnorm(low, high).cdf).pvalue > 0.01


def test_limits_reweigh_a_mixture_s_components():
    weight, mean = torch.tensor([[0.8, 0.2], [-1.0, 2.0]])[:, None, :, None].expand(2, 1, 2, ROWS)
    predicted = Predictive(torch.zeros(1, 1, ROWS), weight.log(), mean, torch.zeros_like(mean))
    _, score = predicted.draw_truncated(torch.tensor(0.0), torch.tensor(3.0), torch.Generator().manual_seed(0))

    def cdf(x):
        return 0.8 * norm.cdf(x, -1) + 0.2 * norm.cdf(x, 2)

    assert kstest(score.numpy().ravel(), lambda x: (cdf(x) - cdf(0)) / (cdf(3) - cdf(0))).pvalue > 0.01


def test_draws_get_the_usual_decimals_of_their_size_but_for_point_masses():
    transform = replace(identity_codec([1.25]), rounding=Rounding((0.01, 1), (0, 0), -1, ((0, 1, 0), (0, 0, 1))))
    drawn = draw(transform, [0.9, 0.1], Limits(np.full(ROWS, -50.0), np.full(ROWS, 50.0)))
    assert set(drawn[abs(drawn) >= 1]) <= {1.25, *range(-6, 7)}
    assert (drawn == 1.25).mean() == pytest.approx(0.1, abs=0.01)
    assert set(drawn[abs(drawn) < 1]) == set(np.arange(-99, 100) / 100)


@pytest.mark.parametrize(("low", "high"), [(-0.5, 2.0), (-50, 50), (8.0, 9.0), (1.5, 1.5)])
def test_weights_multiply_the_probabilities_of_their_bins(low, high):
    transform = replace(identity_codec([-0.25]), bin_edges=(-1.0, 1.0), log_weights=tuple(np.log([1, 2, 4, 3])))
    drawn = draw(transform, [0.9, 0.1], Limits(np.full(ROWS, low), np.full(ROWS, high)))
    intervals = -np.diff(norm.sf(np.clip([-50, -1, 1, 50], low, high))) + np.array([0, 0, low == high])
    odds = np.r_[0.9 * intervals * [1, 2, 4], 0.1 * 3 * (low < 0)]
    bins = np.where(drawn == -0.25, 3, np.digitize(drawn, [-1, 1]))
    assert np.bincount(bins, minlength=4) / ROWS == pytest.approx(odds / odds.sum(), abs=0.01)
    assert low <= drawn.min() <= drawn.max() <= high


def test_limits_reweigh_the_spikes_against_the_rest():
    limits = Limits(np.zeros(ROWS), np.full(ROWS, 50.0))
    drawn = draw(identity_codec([-1, 1]), [0.4, 0.4, 0.2], limits)
    assert drawn.min() >= 0
    assert (drawn == 1).mean() == pytest.approx(0.2 / (0.2 + 0.4 / 2), abs=0.015)


@pytest.mark.parametrize(
    ("step", "make"),
    [
        (0.0, lambda rng, rows: rng.lognormal(size=rows)),
        (0.0, lambda rng, rows: 1 / rng.integers(1, 400, rows)),
        (0.01, lambda rng, rows: rng.normal(size=rows).round(2)),
        (5.0, lambda rng, rows: 5.0 * rng.poisson(60, rows) * (rng.random(rows) < 0.3)),
    ],
)
@pytest.mark.parametrize("rows", [12, 300, 10_000])
def test_numbers_come_back_from_their_scores(step, make, rows):
    rng = np.random.default_rng(0)
    column = make(rng, rows)
    (transform,) = fit_transforms([Variable("x", "number", step=step)], column[:, None], None, 5, rng)
    code, score, _ = transform.encode(torch.from_numpy(column)[None, None])
    np.testing.assert_allclose(transform.decode(code, score)[0, 0], column, rtol=1e-7)
    assert score.abs().max() < 7


def test_thousands_of_levels_share_classes_with_their_like():
    rng = np.random.default_rng(0)
    level = rng.integers(2000, size=40_000)
    values = np.column_stack([level, 4.0 * (level % 2) + rng.normal(size=len(level))])
    variables = [Variable("plane", "category", tuple(map(float, range(2000)))), Variable("distance", "number")]
    transform = fit_transforms(variables, values, None, 5, rng)[0]
    assert len(transform.shares) <= MOST_CLASSES
    assert len(set(transform.class_of[::2]) & set(transform.class_of[1::2])) == 0


@pytest.mark.parametrize(
    ("allowed", "expected"), [(None, [0.05, 0.4, 0.15, 0.4]), ([True, False, True, True], [1 / 12, 0, 0.25, 2 / 3])]
)
def test_levels_that_share_a_class_split_its_chance_by_their_shares(allowed, expected):
    variable = Variable("x", "category", (0.0, 1.0, 2.0, 3.0))
    transform = CategoricalTransform(variable, np.array([1, 0, 1, 0]), np.array([0.1, 0.3, 0.3, 0.3]), np.zeros((2, 0)))
    limits = Limits(allowed=allowed and np.tile(allowed, (ROWS, 1)))
    drawn = draw(transform, [0.8, 0.2], limits)
    assert np.bincount(drawn.astype(int)) / ROWS == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("effects", "scores"), [([0, 1, 2, 3, 4], 1), ([1, -1, 1, -1, 0], 4)])
def test_few_values_get_contrasts_only_where_a_line_does_not_fit(effects, scores):
    """The effects are small beside that of x, so that they show only once x is accounted for."""
    rng = np.random.default_rng(0)
    level, x = rng.integers(5, size=500), rng.normal(size=500)
    values = np.column_stack([level, x, 5 * x + 0.4 * np.take(effects, level) + rng.normal(size=500)])
    variables = [Variable("q", "number", (0.0, 1.0, 2.0, 3.0, 4.0)), Variable("x", "number"), Variable("y", "number")]
    class_scores = fit_transforms(variables, values, None, 5, rng)[0].class_scores[level]
    np.testing.assert_allclose(class_scores.T @ class_scores / 500, np.eye(scores), atol=1e-6)
    assert np.corrcoef(class_scores[:, 0], level)[0, 1] == pytest.approx(1)
