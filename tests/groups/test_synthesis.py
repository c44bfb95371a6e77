"""Synthetic groups."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff, MissDiffError

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")


def assert_patients_are_whole(rows):
    patients = rows.groupby("patient_id")
    assert patients[["sex", "born"]].nunique().le(1).all(axis=None)
    assert patients.seen_on.diff().min() > pd.Timedelta(0)
    assert patients.paid.diff().min() >= 0
    assert rows.packs[rows.smokes == "no"].isna().all()


def test_the_groups_are_found_and_told(model):
    assert model.groups_ == ("patient_id", "seen_on", ["sex", "born"], 300)
    assert "Rows with the same 'patient_id' are a group, in order of 'seen_on'" in model.summary()


def test_synthetic_patients_are_like_the_real_ones(model, truth):
    rows = model.sample(groups=1000, random_state=0)
    patients = rows.groupby("patient_id")
    assert_patients_are_whole(rows)
    assert patients.ngroups == 1000
    assert not rows.patient_id.isin(truth.patient_id).any()
    assert patients.size().mean() == pytest.approx(4.5, abs=0.3)
    assert patients.seen_on.diff().dropna().dt.days.between(20, 89).mean() > 0.98
    assert patients.sbp.var().mean() ** 0.5 == pytest.approx(5, abs=0.7)
    assert patients.sbp.mean().std() == pytest.approx(12, abs=1.5)
    assert rows.groupby("sex").sbp.mean().diff()["M"] == pytest.approx(10, abs=4)
    assert patients.dose.diff().dropna().eq(0).mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("n", [0, 1, 333])
def test_a_number_of_rows_is_exact(model, n):
    assert len(model.sample(n)) == n


def test_chunks_share_no_key(model):
    first = model.sample(groups=20)
    assert not model.sample(groups=20, start=len(first)).patient_id.isin(first.patient_id).any()


def test_given_values_ranges_and_shares(model):
    rows = model.sample(groups=100, given={"sex": {"F": 0.9, "M": 0.1}, "born": slice(1980, None)}, random_state=0)
    assert rows.groupby("patient_id").sex.first().value_counts().to_dict() == {"F": 90, "M": 10}
    assert rows.born.min() >= 1980
    rows = model.sample(600, given={"smokes": {"yes": 0.8}, "sbp": slice(135, None)}, random_state=0)
    assert_patients_are_whole(rows)
    assert (len(rows), rows.smokes.eq("yes").sum(), rows.sbp.min()) == (600, 480, 135)
    assert rows.sex.eq("M").mean() > 0.6
    assert model.sample(50, given={"dose": 77, "paid": 31}).query("dose == 77 and paid == 31").shape[0] == 50


def test_given_tables(model, truth):
    some = truth.head(200).sample(frac=1, random_state=0).reset_index(drop=True)
    for columns in (["sex"], ["sex", "seen_on"], ["sbp"]):
        rows = model.sample(given=some[["patient_id", *columns]], random_state=0)
        assert_patients_are_whole(rows.sort_values("seen_on"))
        assert rows[columns].astype(some[columns].dtypes).equals(some[columns])
        assert np.array_equal(pd.factorize(rows.patient_id)[0], pd.factorize(some.patient_id)[0])
        assert not rows.patient_id.isin(truth.patient_id).any()
    assert model.sample(given=some[["sbp"]]).sbp.equals(some.sbp)
    rows = model.sample(groups=3, given=pd.DataFrame({"born": [1950, 1960, 1970]}))
    assert rows.groupby("patient_id").born.first().tolist() == [1950, 1960, 1970]


def test_gaps_come_in_the_real_patterns(model):
    rows = model.sample(groups=1000, gaps=True, random_state=0)
    assert rows.sbp.isna().mean() == pytest.approx(0.2, abs=0.04)
    lost = rows.born.isna().groupby(rows.patient_id).mean()
    assert lost.eq(1).mean() == pytest.approx(0.1, abs=0.04)
    assert lost.isin([0, 1]).mean() > 0.98


def test_a_saved_model_draws_the_same_groups(model, visits, tmp_path):
    model.save(tmp_path / "model")
    loaded = MissDiff.load(tmp_path / "model")
    options = {"groups": 50, "gaps": True, "real": False, "random_state": 0}
    pd.testing.assert_frame_equal(loaded.sample(**options), model.sample(**options))
    assert loaded.summary() == model.summary()
    assert_patients_are_whole(loaded.impute(visits).sort_values("seen_on"))


def test_requests_that_cannot_be_met_are_refused(model, truth):
    with pytest.raises(MissDiffError, match="Leave out one"):
        model.sample(10, groups=2)
    with pytest.raises(MissDiffError, match="'smokes' varies within a group"):
        model.sample(groups=10, given={"smokes": {"yes": 0.5}})
    with pytest.raises(MissDiffError, match="has no groups"):
        MissDiff(group=False, effort=0.02).fit(truth[["patient_id", "sbp"]]).sample(groups=2)


def test_one_series_runs_on_and_its_total_never_falls():
    rng = np.random.default_rng(0)
    days = pd.date_range("2021-01-04", periods=400)
    sold = rng.poisson(np.where(days.day_of_week < 5, 30, 5)).astype(float)
    table = pd.DataFrame({"day": days, "sold": sold, "meter": rng.integers(0, 50, 400).cumsum().astype(float)})
    table["meter"] = table.meter.mask(rng.random(400) < 0.3)
    model = MissDiff(time="day", random_state=0).fit(table)
    assert model.impute(table[::-1], random_state=0).meter[::-1].is_monotonic_increasing
    rows = model.sample(450, random_state=0)
    assert rows.meter.is_monotonic_increasing
    assert rows.meter.diff().mean() == pytest.approx(25, abs=5)
    assert rows.day.diff()[1:].eq(pd.Timedelta("1D")).all()
    assert rows.sold[rows.day.dt.day_of_week < 5].mean() > 3 * rows.sold[rows.day.dt.day_of_week >= 5].mean()


def test_a_row_starts_where_the_last_one_ended():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"account_id": np.repeat(np.arange(60), 4), "month": [1, 2, 3, 4] * 60})
    table["closing"] = rng.normal(500, 100, 240).round()
    table["opening"] = table.groupby("account_id").closing.shift().fillna(table.closing + rng.integers(1, 90, 240))
    table[["opening", "closing"]] = table[["opening", "closing"]].mask(rng.random((240, 2)) < 0.3)
    model = MissDiff(effort=0.1, random_state=0).fit(table)
    for rows in (model.impute(table, random_state=0), model.sample(real=False, random_state=0)):
        assert (rows.opening - rows.groupby("account_id").closing.shift()).abs().max() == 0


def test_an_age_stays_with_its_year_of_birth_and_a_tenure_on_its_twelfths():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(150), 8)
    table = pd.DataFrame({"person_id": who, "year": np.tile(np.arange(2000, 2016, 2), 150)})
    table["born"] = rng.integers(1965, 1977, 150)[who]
    table["age"] = table.year - table.born - (rng.random(len(who)) < 0.8)
    months = pd.Series(rng.integers(23, 26, len(who))).groupby(who).cumsum() + rng.integers(0, 12, 150)[who]
    table["tenure"] = (months / 12).astype("float32").astype(float)
    model = MissDiff(group="person_id", time="year", find_rules=False, effort=0.2, random_state=0).fit(table)
    rows = model.sample(groups=200, random_state=0)
    assert set(rows.year - rows.born - rows.age) == {0, 1}
    steps = 12 * rows.groupby("person_id").tenure.diff().dropna()
    assert np.isclose(steps, steps.round(), atol=0.01).mean() > 0.95


def test_a_count_that_changes_does_not_overshoot():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(200), 5)
    counts = rng.poisson(rng.gamma(0.7, 6, 200)[who]) * (rng.random(1000) < 0.9)
    table = pd.DataFrame({"person_id": who, "wave": np.tile(np.arange(5), 200), "visits": counts})
    table["visits"] = table.visits.where((rng.random(1000) < 0.6) | (table.wave == 0)).ffill()
    rows = MissDiff(group="person_id", time="wave", effort=0.3, random_state=0).fit(table).sample(5000, random_state=0)
    real, drawn = (np.log1p(t.visits).groupby(t.person_id).diff().abs().mean() for t in (table, rows))
    assert drawn == pytest.approx(real, rel=0.15)


def test_a_death_ends_its_group_and_a_long_interval_is_not_followed_by_an_earlier_one():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(100), rng.integers(1, 4, 100))
    is_last = np.r_[np.diff(who) > 0, True]
    length = pd.Series(np.where(is_last, rng.integers(1, 900, len(who)), rng.integers(1, 60, len(who))))
    table = pd.DataFrame({"patient_id": who, "start": length.groupby(who).cumsum() - length})
    table["stop"], table["died"] = table.start + length, is_last & (rng.random(len(who)) < 0.5)
    rows = MissDiff(time="start", effort=0.2, random_state=0).fit(table).sample(groups=500, random_state=0)
    following = rows.groupby("patient_id").start.shift(-1).dropna()
    assert (following == rows.stop[following.index]).all()
    assert rows.died.any()
    assert not rows.died[following.index].any()
