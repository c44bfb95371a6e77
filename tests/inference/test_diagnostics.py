import numpy as np
import pytest

from missdiff import pool
from missdiff.inference.account import imputed_moments, moment_traces
from missdiff.inference.diagnostics import assess_traces, precision_of


def chains(seed, start=0.0, persistence=0.5, count=20, iterations=16):
    """Autoregressive, with a stationary mean of 0 and standard deviation of 1."""
    rng = np.random.default_rng(seed)
    draws = [start + rng.normal(size=count)]
    for _ in range(iterations - 1):
        draws.append(persistence * draws[-1] + np.sqrt(1 - persistence**2) * rng.normal(size=count))
    return np.transpose(draws)


def share_drifting(**options):
    return np.mean([assess_traces({"x": chains(seed, **options)})[0].drifts for seed in range(200)])


@pytest.mark.parametrize("options", [{}, {"start": 10}, {"persistence": 0.95}, {"count": 3}])
def test_settled_chains_pass_however_slowly_they_mix(options):
    assert share_drifting(**options) < 0.03


def test_chains_that_are_still_on_their_way_are_flagged():
    assert share_drifting(start=10, persistence=0.9) > 0.95


def test_a_trace_keeps_no_unit_and_a_constant_one_is_left_out():
    [trace] = assess_traces(
        {"same": np.ones((5, 10)), "pay": 50_000 + 300 * chains(0), "none": np.full((5, 10), np.nan)}
    )
    assert trace.name == "pay" and np.abs(trace.chains).max() < 5


def test_moments_are_those_of_the_imputed_values_alone():
    filled, missing = np.array([[[1.0, 5], [3, 6], [100, 7]]]), np.array([[True, False], [True, False], [False, False]])
    traces = moment_traces(np.array([imputed_moments(k * filled, missing) for k in (1, 2)]), {0: "x"})
    assert {name: draws.tolist() for name, draws in traces.items()} == {
        "x: mean of imputed values": [[2, 4]],
        "x: SD of imputed values": [[1, 2]],
    }


def test_the_monte_carlo_error_is_that_of_the_mean_of_the_estimates():
    estimates = [1.2, 0.9, 1.5, 1.1, 1.4]
    pooled = pool(estimates, [0.04, 0.05, 0.045, 0.06, 0.05], df_complete=47)
    [precision] = precision_of(pooled, 5)
    assert precision.monte_carlo_error * pooled.std_error[0] == pytest.approx(np.std(estimates, ddof=1) / 5**0.5)


@pytest.mark.parametrize("between", [0.3, 1.0])
def test_the_advised_copies_meet_both_tolerances(between):
    rng = np.random.default_rng(0)

    def runs(m):
        return pool(rng.normal(0, between**0.5, (m, 300)), np.ones((m, 300)))

    advised = int(np.median([precision.copies_needed for precision in precision_of(runs(20), 20)]))
    again, half = runs(advised), runs(advised // 3)
    assert again.estimate.std() < 0.105 * again.std_error.mean() < half.estimate.std()
    assert again.std_error.std() < 0.05 * again.std_error.mean()
