"""Bootstrap, then impute."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiffError, multiple_impute
from missdiff.inference.bootstrap import pool_samples, resample

PATIENTS = 400


@pytest.fixture(scope="module")
def copies():
    """No effect, independent visits, and half of the treated leave before the second."""
    patient = np.arange(PATIENTS).repeat(2)
    table = pd.DataFrame({"id": [f"P{k}" for k in patient], "week": [1, 2] * PATIENTS, "arm": patient % 2})
    y = np.where((patient % 4 == 1) & (table.week == 2), np.nan, np.random.default_rng(0).normal(size=len(table)))
    return multiple_impute(table.assign(y=y), 10, group="id", time="week", effort=0.2, random_state=0)


def difference(table):
    last = table[table.week == 2].groupby("arm").y
    return {"arm": last.mean().diff().iloc[1]}, {"arm": (last.var() / last.size()).sum()}


def test_jump_to_reference_gets_the_standard_error_of_repeated_trials(copies):
    """The estimate is half of the completers' difference: 100 treated against 200 controls."""
    jumped = copies.reference_based("jump", arm="arm", reference=0, where=np.ones(2 * PATIENTS, bool))
    assert jumped.pool(difference).std_error["arm"] > 0.1
    assert jumped.bootstrap(difference, 50).std_error["arm"] == pytest.approx(
        0.5 * (1 / 100 + 1 / 200) ** 0.5, rel=0.35
    )
    assert "bootstrap samples" in jumped.methods_text()


def test_a_patient_who_is_drawn_twice_counts_as_two(copies):
    sample, rows = resample(copies._learned, copies._frame, np.random.default_rng(0))
    assert len(set(rows)) < 0.7 * len(rows)
    assert sample.groupby("id").week.agg(tuple).tolist() == [(1, 2)] * PATIENTS
    assert (sample.groupby("id").arm.nunique() == 1).all()


def test_the_variance_between_samples_is_freed_of_that_between_copies():
    rng = np.random.default_rng(0)
    estimates = pd.DataFrame({"x": 5 + rng.normal(0, 2, 20_000).repeat(2) + rng.normal(0, 3, 40_000)})
    assert pool_samples(estimates, 0.95, False).loc["x", ["estimate", "std_error"]].tolist() == pytest.approx(
        [5, 2], rel=0.03
    )


def test_too_few_samples_are_refused(copies):
    with pytest.raises(MissDiffError, match="samples"):
        copies.bootstrap(difference, 5)
