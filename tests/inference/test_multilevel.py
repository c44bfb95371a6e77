import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from missdiff import MissDiffError, MissDiffWarning, multiple_impute

CLINIC = np.arange(40).repeat(20)


def by_clinic(table, column):
    return table[column].to_numpy(float).reshape(40, 20)


def icc(table, column="y"):
    rows = by_clinic(table, column)
    within = rows.var(1, ddof=1).mean()
    between = rows.mean(1).var(ddof=1) - within / 20
    return between / (between + within)


def own_slopes(table):
    x = by_clinic(table, "x") - by_clinic(table, "x").mean(1, keepdims=True)
    return (x * by_clinic(table, "y")).sum(1) / (x * x).sum(1)


def averaged(statistic, copies):
    return np.mean([statistic(copy) for copy in copies], 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def clinics(rng):
    x = rng.normal(size=800)
    return pd.DataFrame({"clinic": CLINIC, "x": x, "y": rng.normal(size=40)[CLINIC] + 0.5 * x + rng.normal(size=800)})


@pytest.mark.parametrize("binary", [False, True])
def test_clusters_keep_their_correlation_with_no_option_given(clinics, rng, binary):
    full = clinics.assign(y=1.0 * (clinics.y > 0)) if binary else clinics
    with pytest.warns(MissDiffWarning, match="'clinic'"):
        copies = multiple_impute(full.assign(y=full.y.mask(rng.random(800) < 0.4)), 10, random_state=0)
    assert averaged(icc, copies) == pytest.approx(icc(full), abs=0.04)
    assert "The regressions for y had a random intercept" in copies.methods_text()
    assert "diffusion" not in copies.methods_text()


def test_a_cluster_with_no_values_is_as_uncertain_as_the_clusters_differ(clinics):
    copies = multiple_impute(clinics.assign(y=clinics.y.mask(CLINIC < 8)), 20, group="clinic", random_state=0)
    means = np.array([by_clinic(copy, "y")[:8].mean(1) for copy in copies])
    assert means.std(0, ddof=1).mean() == pytest.approx(by_clinic(clinics, "y")[8:].mean(1).std(), rel=0.25)


@pytest.mark.parametrize("column", ["x", "y"])
def test_random_slopes_keep_their_spread(clinics, rng, column):
    full = clinics.assign(y=clinics.y + rng.normal(0, 0.8, 40)[CLINIC] * clinics.x)
    table = full.assign(**{column: full[column].mask(rng.random(800) < 0.4)})
    copies = multiple_impute(table, 10, group="clinic", random_state=0)
    assert averaged(lambda t: own_slopes(t).std(), copies) == pytest.approx(own_slopes(full).std(), rel=0.1)


def test_a_groups_own_values_are_drawn_once_or_copied(clinics, rng):
    size = by_clinic(clinics, "y").mean(1) + rng.normal(0, 0.3, 40)
    full = clinics.assign(size=size[CLINIC], owner=rng.choice(["state", "church", "firm"], 40)[CLINIC])
    lost = (CLINIC % 4 == 0) | (rng.random(800) < 0.2)
    table = full.assign(size=full["size"].mask(lost), owner=full.owner.mask(lost))
    copies = multiple_impute(table, 10, group="clinic", random_state=0)
    for copy in (*copies, copies.shifted("size", 0.5, where=np.arange(800) % 2 == 0)[0]):
        assert (copy.groupby("clinic")[["size", "owner"]].nunique(dropna=False) == 1).all(axis=None)
        pd.testing.assert_frame_equal(copy[CLINIC % 4 > 0], full[CLINIC % 4 > 0])
    assert np.corrcoef(averaged(lambda t: by_clinic(t, "size")[::4, 0], copies), size[::4])[0, 1] > 0.8


@pytest.mark.parametrize("options", [{}, {"group": "centre"}, {"not_applicable": False}])
def test_a_centres_effect_is_not_taken_for_that_of_a_column_that_it_lacks(rng, options):
    centre, x = np.arange(8).repeat(150), rng.normal(size=1200)
    y = np.array([3, -1, 1, 2, -2, 0, 1, -3])[centre] + x + rng.normal(size=1200)
    table = pd.DataFrame({"centre": np.array(list("ABCDEFGH"))[centre], "x": np.where(centre, x, np.nan), "y": y})
    first = [copy[:150] for copy in multiple_impute(table, 20, random_state=0, **options)]
    assert averaged(lambda t: t.x.mean(), first) == pytest.approx(0, abs=0.25)
    assert averaged(lambda t: np.polyfit(t.x, t.y, 1)[0], first) == pytest.approx(1, abs=0.15)


def test_the_means_of_a_few_large_groups_are_not_shrunk(rng):
    clinic, lost = np.arange(6).repeat(100), np.arange(600) % 10 > 2
    y = pd.Series(rng.normal(size=600))
    y += 0.6 * (clinic == 3) - y.mask(lost).groupby(clinic).transform("mean")
    table = pd.DataFrame({"clinic": clinic, "y": y.mask(lost)})
    copies = multiple_impute(table, 200, group="clinic", not_applicable=False, random_state=0)
    assert averaged(lambda t: t.y[clinic == 3].mean(), copies) == pytest.approx(0.6, abs=0.04)
    assert "a fixed effect for each cluster" in copies.methods_text()


def test_a_marker_of_one_site_of_tumour_stays_blank_at_the_others(rng):
    site = rng.choice(["lung", "breast", "colon", "skin", "prostate"], 400)
    table = pd.DataFrame({"site": site, "age": rng.normal(60, 9, 400), "psa": rng.lognormal(size=400)})
    table = table.assign(psa=table.psa.where(site == "prostate"))
    assert multiple_impute(table, 2, effort=0.05, random_state=0)[0].psa.isna().equals(table.psa.isna())


@pytest.mark.parametrize("regular", [True, False])
def test_dropouts_go_on_from_their_own_visits_in_any_order_of_rows(rng, regular):
    time = np.arange(5) + (0 if regular else rng.uniform(0, 0.9, (200, 5))) + np.zeros((200, 1))
    y = rng.normal(0, 2, (200, 1)) + rng.normal(size=(200, 1)) * time + rng.normal(0, 0.5, time.shape)
    gone = (np.arange(5) > 2) & (rng.random((200, 1)) < expit(y[:, 2:3] / 2 - 1))
    full = pd.DataFrame({"id": np.arange(200).repeat(5), "t": time.ravel(), "y": y.ravel()})
    table = full.assign(y=full.y.mask(gone.ravel())).sample(frac=1, random_state=0)
    copies = multiple_impute(table, 10, group="id", time="t", random_state=0)
    error = (averaged(lambda t: t.y.sort_index(), copies) - full.y)[gone.ravel()]
    assert abs(error.mean()) < 0.3 and error.std() < 1.3
    assert ("wide form" if regular else "random slopes in t") in copies.methods_text()


def test_rules_blanks_and_ranges_hold_in_groups(clinics, rng):
    works, low = rng.random(800) < 0.6, rng.integers(0, 50, 800)
    full = clinics.assign(works=np.where(works, "yes", "no"), wage=np.where(works, rng.lognormal(size=800), np.nan))
    full = full.assign(low=low, extra=rng.poisson(30, 800), grade=rng.integers(1, 6, 800))
    table = full.assign(high=full.low + full.extra)
    for name in table.columns[1:]:
        table[name] = table[name].mask(rng.random(800) < 0.15)
    for copy in multiple_impute(table, 2, formula="y ~ x * low", group="clinic", effort=0.2, random_state=0):
        assert copy.wage.isna().equals(copy.works == "no") and copy.wage.min() > 0
        assert (copy.high == copy.low + copy.extra).all() and set(copy.grade) == {1, 2, 3, 4, 5}
        pd.testing.assert_frame_equal(copy.where(table.notna()), table)


def test_visits_without_a_row_are_pointed_out(rng):
    table = pd.DataFrame({"id": np.arange(100).repeat(4), "visit": np.tile(range(4), 100), "y": rng.normal(size=400)})
    table = table.assign(y=table.y.mask(rng.random(400) < 0.1))[(table.visit < 3) | (table.id > 29)]
    with pytest.warns(MissDiffWarning, match="30 of the 400 pairs of 'id' and 'visit' have no row"):
        copies = multiple_impute(table, 2, group="id", time="visit", random_state=0)
    assert copies[0].index.equals(table.index) and copies[0].y.notna().all()


def test_each_arm_keeps_its_own_slope_and_spread(rng):
    arm, x = np.arange(1000) % 2, rng.normal(size=1000)
    y = (2 * arm - 1) * x + (0.5 + 1.5 * arm) * rng.normal(size=1000)
    table = pd.DataFrame({"arm": arm, "x": x, "y": np.where(rng.random(1000) < 0.4, np.nan, y)})
    copies = multiple_impute(table, 5, by="arm", random_state=0)
    noise = pd.concat(copy[table.y.isna()] for copy in copies).eval("noise = y - (2 * arm - 1) * x")
    assert noise.groupby("arm").noise.std().tolist() == pytest.approx([0.5, 2], rel=0.12)
    assert "separately within each level of arm" in copies.methods_text()


def test_the_same_seed_gives_the_same_copies_in_batches(clinics, rng, monkeypatch):
    monkeypatch.setattr("missdiff.inference.multilevel.sampler.MOST_CHAINS_TIMES_CELLS", 3200)
    table = clinics.assign(y=clinics.y.mask(rng.random(800) < 0.3))
    first, second = (multiple_impute(table, 5, group="clinic", effort=0.2, random_state=1) for _ in range(2))
    assert first.long().equals(second.long()) and len({copy.y.sum() for copy in first}) == 5


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("arn", "Did you mean 'arm'"),
        ("y", "has gaps"),
        ("x", "the limit is 20"),
        ("arm", "under 5 values where arm = 1"),
    ],
)
def test_arms_that_cannot_be_imputed_apart_are_refused(clinics, by, message):
    table = clinics.assign(arm=CLINIC % 2, y=clinics.y.mask(CLINIC % 2 == 1))
    with pytest.raises(MissDiffError, match=message):
        multiple_impute(table, 2, by=by, not_applicable=False)


@pytest.mark.parametrize("outcome", ["y", "log(y)"])
def test_a_stated_step_keeps_its_size_within_clusters(clinics, rng, outcome):
    y = rng.normal(size=40)[CLINIC] + 2 * (clinics.x > 0.5) + rng.normal(0, 0.5, 800)
    full = clinics.assign(y=y if outcome == "y" else np.exp(y))
    table = full.assign(x=full.x.mask(rng.random(800) < 0.4), y=full.y.mask(rng.random(800) < 0.3))
    copies = multiple_impute(table, 5, formula=f"{outcome} ~ I(x > 0.5) + (1 | clinic)", random_state=0)

    def step(t):
        return np.polyfit(t.x > 0.5, t.eval(outcome) - t.eval(outcome).groupby(t.clinic).transform("mean"), 1)[0]

    assert averaged(step, copies) == pytest.approx(step(full), rel=0.05)
    assert "compatible with the linear analysis model" in copies.methods_text()


@pytest.mark.parametrize("family", ["logistic", "poisson", "cox"])
def test_a_stated_product_keeps_its_size_in_other_families(rng, family):
    (x, z), clinic = rng.normal(size=(2, 2000)), np.arange(2000) // 50
    rate = np.exp(rng.normal(0, 0.3, 40)[clinic] + 0.3 * x + 0.6 * x * z)
    wait = rng.exponential(1 / rate)
    y = {"logistic": rng.random(2000) < rate / (1 + rate), "poisson": rng.poisson(rate), "cox": wait < 1}[family]
    full = pd.DataFrame({"clinic": clinic, "x": x, "z": z, "y": 1 * y})
    if family == "cox":
        full["time"] = np.minimum(wait, 1)

    def product(t):
        exposure, link = t.get("time"), sm.families.Binomial() if family == "logistic" else sm.families.Poisson()
        return smf.glm("y ~ x * z", t, family=link, exposure=exposure).fit().params["x:z"]

    formula = ("Surv(time, y)" if family == "cox" else "y") + " ~ x * z"
    table = full.assign(x=full.x.mask(rng.random(2000) < 0.4))
    copies = multiple_impute(table, 4, formula=formula, group="clinic", random_state=0)
    assert averaged(product, copies) == pytest.approx(product(full), rel=0.12)


def test_values_below_a_detection_limit_follow_their_cluster(clinics):
    level = np.exp(clinics.y).round(3)
    table = clinics.assign(y=np.where(level < 0.5, "<0.5", level.astype(str)))
    copies = multiple_impute(table, 10, group="clinic", random_state=0)
    assert all(((copy.y < 0.5) == (level < 0.5)).all() and copy.y.min() > 0 for copy in copies)
    assert averaged(lambda t: icc(t.assign(y=np.log(t.y))), copies) == pytest.approx(icc(clinics), abs=0.04)
