"""Gaps are filled from the group's other rows."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")


@pytest.mark.parametrize("point", [False, True])
def test_constant_columns_and_trends_hold(model, visits, point):
    filled = model.impute(visits, point=point, random_state=0)
    assert filled.where(visits.notna()).equals(visits)
    assert filled.drop(columns="packs").notna().all(axis=None)
    assert filled.packs.isna().equals(filled.smokes == "no")
    patients = filled.sort_values("seen_on").groupby("patient_id")
    assert patients[["sex", "born"]].nunique().eq(1).all(axis=None)
    assert patients.paid.diff().min() >= 0


def test_unseen_patients_are_guessed_from_their_other_visits(model, visits, truth):
    others = visits.assign(patient_id=-visits.patient_id)
    errors = (model.impute(others, point=True).sbp - truth.sbp)[visits.sbp.isna()]
    alone = (model.impute(others.drop(columns="patient_id"), point=True).sbp - truth.sbp)[visits.sbp.isna()]
    assert np.sqrt(np.mean(errors**2)) < 7.5
    assert np.sqrt(np.mean(alone**2)) > 11


def test_draws_keep_the_spread_within_patients_and_unchanged_values(model, visits, truth):
    filled = model.impute(visits, random_state=0).loc[truth.index]
    assert filled.groupby("patient_id").sbp.var().mean() ** 0.5 == pytest.approx(5, abs=0.6)
    assert filled.groupby("patient_id").dose.diff().dropna().eq(0).mean() == pytest.approx(0.8, abs=0.05)


def test_the_order_of_the_rows_does_not_matter(model, visits):
    assert model.impute(visits, point=True).sort_index().sbp.equals(model.impute(visits.sort_index(), point=True).sbp)


def test_a_long_walk_keeps_its_small_steps_at_any_effort():
    rng = np.random.default_rng(0)
    walk = pd.DataFrame({"t": range(5000), "x": rng.normal(size=5000).cumsum().round(2)})
    walk["x"] = walk.x.mask(rng.random(5000) < 0.3)
    model = MissDiff(time="t", effort=0.02, impute_only=True, random_state=0).fit(walk)
    steps = model.impute(walk, random_state=0).x.diff()
    assert 0.9 < steps.std() < 1.3
