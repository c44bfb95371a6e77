"""The accounts, and OpenDP's mechanisms against what its documentation says of them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from missdiff.dp import stage
from missdiff.dp.ledger import FEWEST_HOLDERS, Ledger, noise_sd
from missdiff.settings import Settings


def delta_of(rho, epsilon):
    """Canonne, Kamath and Steinke (2020), corollary 13."""
    alpha = 1 + np.logspace(-3, 4, 100_000)
    return np.exp(((alpha - 1) * (alpha * rho - epsilon) + alpha * np.log1p(-1 / alpha) - np.log(alpha - 1)).min())


@pytest.mark.parametrize(("epsilon", "delta"), [(1, 1e-6), (3, 1e-12), (20, 1e-5)])
def test_the_ledger_sums_to_the_budget(clinic, hasty, monkeypatch, epsilon, delta):
    ledger = Ledger(epsilon, delta)
    monkeypatch.setattr(stage, "Ledger", lambda *_: ledger)
    released = stage.release(clinic, Settings(epsilon=epsilon, delta=delta), np.random.default_rng(0), None)
    rho = sum(entry.rho for entry in ledger.entries)
    assert rho == pytest.approx(ledger.rho, rel=1e-6)
    assert sum(released.guarantee.spent.values()) == pytest.approx(rho)
    assert 0.7 * delta < delta_of(rho, epsilon) + sum(entry.delta for entry in ledger.entries) <= delta


def test_the_default_delta_shrinks_for_many_people(hasty, monkeypatch):
    ledger = Ledger(1, 1e-6)
    monkeypatch.setattr(stage, "Ledger", lambda *_: ledger)
    table = pd.DataFrame({"ill": np.zeros(1_100_000, bool)})
    stage.release(table, Settings(epsilon=1, group=False), np.random.default_rng(0), None)
    assert delta_of(sum(entry.rho for entry in ledger.entries), 1) < 0.1 / len(table)


def test_nothing_is_measured_past_the_budget(monkeypatch):
    ledger = Ledger(1, 1e-6)
    ledger.total("first", 10, 0.6 * ledger.rho)
    monkeypatch.setattr(Ledger, "_invoke", lambda *_: pytest.fail("measured"))
    with pytest.raises(RuntimeError, match="budget"):
        ledger.total("second", 10, 0.6 * ledger.rho)
    with pytest.raises(RuntimeError, match="budget"):
        Ledger(1, 1e-6).frequent("labels", pd.Series(["a"]), 1e-3, 1e-6)


def test_counts_get_the_noise_that_is_paid_for(real_noise):
    ledger = Ledger(1, 1e-6)
    noise = ledger.histogram("counts", np.array([-1]), 5000, 0.005)
    assert noise.std() == pytest.approx(10, rel=0.06)
    assert ledger.entries[0].rho == pytest.approx(1 / (2 * 10**2))


def test_a_choice_follows_the_exponential_mechanism(real_noise):
    """At rho = epsilon^2 / 8, the odds are exp(epsilon * score / 2)."""
    ledger, rho, scores = Ledger(20, 1e-6), 1 / 800, np.array([0, 20, 40])
    chosen = [ledger.choose("choice", scores, rho) for _ in range(1000)]
    assert np.bincount(chosen) / 1000 == pytest.approx(softmax(0.1 * scores / 2), abs=0.07)
    assert ledger.entries[0].rho == pytest.approx(rho)


@pytest.mark.parametrize("rho", [0.001, 0.05, 0.4])
def test_a_new_key_passes_no_more_often_than_is_charged(real_noise, rho):
    """The keys here are one person past being no candidate. A large delta makes their chance measurable."""
    ledger, keys = Ledger(20, 1e-6), pd.Series(np.arange(4000).astype(str).repeat(FEWEST_HOLDERS))
    ledger._delta_left = 1
    passed = len(ledger.frequent("labels", keys, rho, 0.2))
    charged = ledger.entries[0].delta
    assert charged <= 0.2
    assert 0 < passed <= 4000 * charged + 5 * np.sqrt(4000 * charged)


def test_only_keys_that_many_hold_are_released(real_noise):
    keys = pd.Series(["café"] * 500 + ["rare"] * (FEWEST_HOLDERS - 1) + [None])
    assert Ledger(20, 1e-6).frequent("labels", keys, 1, 1e-7) == {"café": pytest.approx(500, abs=7 * noise_sd(1))}
