import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import missdiff
from missdiff import MissDiffError, MissDiffWarning
from missdiff.inference import multiple_impute, pool, wald_test

FILLED = ["age", "score", "smoker"]


def regression(table):
    return smf.ols("score ~ arm + age + site", table).fit()


def test_copies_differ_in_the_gaps_and_nowhere_else(trial, copies):
    assert len(copies) == len(list(copies)) == 6 and len(copies[1:3]) == 2
    for copy in copies:
        pd.testing.assert_frame_equal(copy.mask(trial.isna()), trial)
        assert copy[FILLED].notna().all().all()
    gaps = trial.score.isna()
    assert (copies[0].score[gaps] != copies[-1].score[gaps]).all()


def test_the_seed_that_was_drawn_gives_the_same_copies_again(trial):
    table = pl.from_pandas(trial[["age", "score"]])
    first = multiple_impute(table, 2, effort=0.05)
    again = multiple_impute(table, 2, effort=0.05, random_state=first.seed)
    assert isinstance(first[0], pl.DataFrame) and first.long().equals(again.long())


def test_pool_reads_a_statsmodels_result(copies):
    fits = [regression(copy) for copy in copies]
    by_hand = pool([fit.params for fit in fits], [fit.bse**2 for fit in fits], df_complete=395)
    pd.testing.assert_frame_equal(copies.pool(regression), by_hand)


def test_pool_reads_estimates_and_variances(copies):
    mean = copies.pool(lambda t: (t.score.mean(), t.score.var() / len(t), len(t) - 1))
    np.testing.assert_allclose(mean, copies.pool(lambda t: smf.ols("score ~ 1", t).fit()))


def test_pool_reads_multinomial_and_survival_models(copies):
    def multinomial(t):
        return sm.MNLogit(t.site, sm.add_constant(t[["age"]])).fit(disp=0)

    pooled = copies.pool(multinomial)
    assert pooled.loc[("west", "age"), "estimate"] == pytest.approx(
        np.mean([multinomial(copy).params.loc["age", 1] for copy in copies])
    )
    assert list(copies.pool(lambda t: smf.phreg("age ~ score", t).fit()).index) == ["score"]


def test_a_categorys_name_stands_for_its_terms_in_the_joint_test(copies):
    fits, terms = [regression(copy) for copy in copies], ["site[T.south]", "site[T.west]"]
    expected = wald_test([f.params[terms] for f in fits], [f.cov_params().loc[terms, terms] for f in fits], 395)
    assert copies.wald_test(regression, "site") == copies.wald_test(regression, terms) == expected
    with pytest.raises(MissDiffError, match=r"no term 'agee'\. Did you mean 'age'"):
        copies.wald_test(regression, "agee")


@pytest.mark.parametrize(
    "analysis",
    [
        lambda t: smf.ols("wage ~ age", t).fit(),
        lambda t: sm.OLS(t.wage, t.age, missing="drop").fit(),
        lambda t: (t.wage.mean(), t.wage.var() / len(t)),
    ],
)
def test_an_analysis_that_drops_rows_is_stopped(trial, copies, analysis):
    idle = (trial.works == "no").sum()
    with pytest.raises(MissDiffError, match=rf"dropped {idle} of 400 rows.*not applicable.*wage \({idle}\)"):
        copies.pool(analysis)
    assert copies.pool(analysis, allow_dropped_rows=True).notna().all().all()


@pytest.mark.parametrize(
    "analysis",
    [
        lambda t: smf.ols("wage ~ 1", t[t.works == "yes"]).fit(),
        lambda t: (t.wage[t.works == "yes"].mean(), 1.0),
    ],
)
def test_rows_left_out_on_purpose_are_no_mistake(trial, copies, analysis):
    assert copies.pool(analysis).estimate.iloc[0] == pytest.approx(trial.wage.mean())


def test_gaps_that_the_analysis_fills_itself_are_not_dropped(trial, copies):
    pooled = copies.pool(lambda t: (t.wage.fillna(0).mean(), 1.0))
    assert pooled.estimate.iloc[0] == pytest.approx(trial.wage.sum() / 400)


def test_an_analysis_cannot_change_the_copies(copies):
    before = copies[0]

    def vandal(t):
        t["score"] = 0.0
        return 1.0, 1.0

    copies.pool(vandal)
    pd.testing.assert_frame_equal(copies[0], before)


def test_the_long_table_starts_with_the_original(trial, copies):
    long = copies.long()
    assert list(long) == [".imp", ".id", *trial]
    assert long.groupby(".imp")[".id"].agg(list).to_dict() == {k: list(range(1, 401)) for k in range(7)}
    for number, table in enumerate([trial, *copies]):
        pd.testing.assert_frame_equal(long[long[".imp"] == number].iloc[:, 2:].set_axis(trial.index), table)
    assert set(copies.long(original=False)[".imp"]) == set(range(1, 7))


def test_r_reads_the_long_table_and_pools_it_alike(copies, tmp_path):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    copies.long().to_csv(tmp_path / "long.csv", index=False)
    script = """
        if (!requireNamespace("mice", quietly = TRUE)) quit(status = 3)
        copies <- mice::as.mids(read.csv("long.csv", na.strings = "", stringsAsFactors = TRUE))
        pooled <- mice::pool(with(copies, lm(score ~ arm + site + age)))$pooled
        write.csv(with(pooled, data.frame(estimate, std_error = sqrt(t), df, fmi)), "pooled.csv", row.names = FALSE)
    """
    run = subprocess.run(["Rscript", "-e", script], cwd=tmp_path, check=False)
    if run.returncode == 3:
        pytest.skip("R's mice is not installed")
    theirs = pd.read_csv(tmp_path / "pooled.csv")
    np.testing.assert_allclose(copies.pool(regression)[list(theirs)], theirs, rtol=1e-8)


def test_the_methods_text_says_what_was_done(trial, copies):
    text = copies.methods_text()
    facts = [missdiff.__version__, "seed 0", "6 imputations", "arm, site, age", "missing at random", "left empty"]
    assert all(fact in text for fact in [*facts, f"score ({trial.score.isna().sum()};"])


def test_the_methods_text_counts_every_cell_that_is_left_empty(trial):
    notes = [f"Seen on day {row}, and the patient said that all was well" for row in range(400)]
    table = trial[["works", "wage", "age"]].assign(
        age=trial.age.astype("string").fillna("NA"), note=[None] * 30 + notes[30:], unasked=np.nan
    )
    with pytest.warns(MissDiffWarning, match="unasked"):
        text = multiple_impute(table, 2, effort=0.05, random_state=0).methods_text()
    idle = trial.wage.isna().sum()
    assert f"400 (100.0%) had missing values, in wage ({idle}; " in text and f"age ({trial.age.isna().sum()}; " in text
    assert f"left empty: {idle} in wage (" in text
    assert "kept their missing values: 30 in note, 400 in unasked." in text


def test_the_methods_text_claims_only_the_rules_and_the_pooling_that_hold(trial):
    table = trial[["score"]].assign(cap=trial.score.fillna(0) + 1)
    copies = multiple_impute(
        table, 2, rules=["score <= cap"], not_applicable=False, find_rules=False, effort=0.05, random_state=0
    )
    assert "kept these rules: score <= cap" in copies.methods_text() and "were pooled" not in copies.methods_text()
    copies.pool(lambda t: (t.score.mean(), 1.0))
    assert "were pooled" in copies.methods_text() and "Barnard" not in copies.methods_text()
    copies.pool(lambda t: (t.score.mean(), 1.0, 399))
    assert "Barnard" in copies.methods_text()
    with pytest.warns(MissDiffWarning, match="break the rule"):
        shifted = copies.shifted("score", 100)
    assert f"except in up to {trial.score.isna().sum()} rows of an imputed data set" in shifted.methods_text()


def test_members_that_train_in_batches_all_learn(monkeypatch):
    rng = np.random.default_rng(0)
    full = pd.DataFrame({"x": rng.normal(size=300)}).assign(y=lambda t: t.x + 0.2 * rng.normal(size=300))
    monkeypatch.setattr("missdiff.plan.MOST_TRAINING_CELLS", 2 * full.size)
    monkeypatch.setattr("missdiff.fit.Smcfcs.fit", lambda *_: None)
    copies = multiple_impute(full.assign(y=full.y[:200]), 5, effort=0.1, random_state=0)
    assert [(copy.y - full.y)[200:].std() for copy in copies] == [pytest.approx(0.2 * 2**0.5, rel=0.3)] * 5


def test_the_methods_text_says_when_a_table_is_too_long_to_learn_from_whole(trial, monkeypatch):
    monkeypatch.setattr("missdiff.plan.MOST_TRAINING_CELLS", 600)
    text = multiple_impute(trial[["age", "score"]], 2, effort=0.05, random_state=0).methods_text()
    assert "of a random sample of " in text


def test_repeated_measures_are_pointed_out(trial):
    visits = trial[["age", "score"]].assign(patient_id=[f"P{row // 4:03}" for row in range(400)])
    with pytest.warns(MissDiffWarning, match="agree in 'patient_id' count as one person"):
        multiple_impute(visits, 2, effort=0.05, random_state=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 1}, "m must be a whole number of at least 2"),
        ({"m": 10**6}, "past the limit"),
        ({"method": "score"}, 'needs method="unmask"'),
        ({"rare": 50}, "cannot be withheld"),
        ({"efort": 2}, "Did you mean 'effort'"),
        ({"random_state": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(trial, options, message):
    with pytest.raises(MissDiffError, match=message):
        multiple_impute(trial, **options)


def test_an_unfitted_model_is_named(copies):
    with pytest.raises(MissDiffError, match=r"returned a OLS.*\.fit\(\)"):
        copies.pool(lambda t: smf.ols("score ~ age", t))
