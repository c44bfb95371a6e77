import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

from missdiff import MissDiffError
from missdiff.inference.formula import Formula, RandomEffects, StatedModel
from missdiff.inference.formula_fit import fit_stated


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 300
    a, b, g = rng.normal(size=rows), rng.uniform(1, 3, rows), rng.choice(list("pqr"), rows)
    wait = np.ceil(20 * rng.exponential(size=rows) / np.exp(0.7 * a))
    columns = {
        "y": a * b + rng.normal(size=rows),
        "ill": (rng.random(rows) < expit(a)) * 1,
        "visits": rng.poisson(b * np.exp(0.5 * a)),
        "age": rng.integers(18, 90, rows),
        "t": np.minimum(wait, 30),
        "d": (wait <= 30) * 1,
        "entry": rng.random(rows) * np.minimum(wait, 30) - 0.01,
        "clinic": rng.integers(30, size=rows),
    }
    return pd.DataFrame({"a": a, "b": b, "g": g, "body mass": b**2, **columns})


def stated(text, table, family=None):
    return StatedModel.of(Formula.parse(text, table.columns), table, family)


def test_special_terms_are_set_apart(table):
    text = "Surv(t, d == 1) ~ I(a^2) + (1 + b | clinic/g) + strata(ill) + log(`body mass`) + offset(log(age))"
    formula = Formula.parse(text, table.columns)
    assert (formula.outcome, formula.fixed) == (("t", "d == 1"), "I(a**2) + log(`body mass`)")
    assert formula.random == (RandomEffects("1 + b", "clinic"), RandomEffects("1 + b", "g"))
    assert (formula.strata, formula.offsets) == (("ill",), ("log(age)",))
    assert formula.columns == ("t", "d", "a", "body mass", "b", "ill", "age")
    assert Formula.parse("y ~ .", ["a", "y", "body mass"]).predictor_columns == ("a", "body mass")


@pytest.mark.parametrize(
    ("outcome", "family"),
    [("y", "linear"), ("age", "linear"), ("ill", "logistic"), ("I(g == 'p')", "logistic"), ("visits", "poisson")],
)
def test_the_outcome_tells_the_family(table, outcome, family):
    assert stated(f"{outcome} ~ a", table).family == family


def test_splines_keep_their_knots_and_reach_beyond_them(table):
    model = stated("y ~ bs(a, df=4) + ns(b, df=3) + factor(clinic)", table)
    assert np.allclose(model.design(table[:5]), model.design(table)[:5])
    assert np.isfinite(model.design(table[:5].assign(a=9.0, b=9.0))).all()


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("y ~ a * b + C(g)", lambda t: smf.ols("y ~ a * b + C(g)", t)),
        ("ill ~ I(a > 0) + b", lambda t: smf.logit("ill ~ I(1 * (a > 0)) + b", t)),
        ("visits ~ a + g + offset(log(b))", lambda t: smf.poisson("visits ~ a + g", t, offset=np.log(t.b))),
    ],
)
def test_estimates_are_those_of_statsmodels(table, text, reference, clustered):
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": table.clinic}} if clustered else {}
    ours = fit_stated(stated(text, table), table, table.clinic.to_numpy() if clustered else None)
    theirs = reference(table).fit(**robust)
    assert np.allclose(sorted(ours.params), sorted(theirs.params), atol=1e-4)
    assert np.allclose(sorted(ours.bse), sorted(theirs.bse), rtol=0.015 if clustered else 1e-4)


def test_a_cox_model_with_ties_strata_and_late_entry(table):
    model = stated("Surv(entry, t, d) ~ a + b + strata(g)", table)
    theirs = smf.phreg("t ~ a + b", table, status=table.d, entry=table.entry.clip(lower=0), strata=table.g).fit()
    ours, robust = fit_stated(model, table), fit_stated(model, table, np.arange(len(table)))
    assert np.allclose(ours.params, theirs.params, atol=1e-4) and np.allclose(ours.bse, theirs.bse, rtol=1e-4)
    assert np.allclose(robust.bse, ours.bse, rtol=0.2)


def test_a_term_that_repeats_others_has_no_estimate(table):
    params = fit_stated(stated("y ~ a + b + I(a + b)", table), table).params
    assert params.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("text", "family", "message"),
    [
        ("y ~ agee", None, "no such column. Did you mean 'age'"),
        ("a + b", None, "needs an outcome"),
        ("y ~ a + y", None, "both sides"),
        ("y ~ a | g", None, "random effects as in"),
        ("y ~ spline(a)", None, "cannot be used.*spline"),
        ("y ~ (a + b", None, "cannot be used"),
        ("Surv(t) ~ a", None, r"should be Surv\(time, event\)"),
        ("Surv(t, visits) ~ a", None, "Say which is the event"),
        ("g ~ a", None, "needs two"),
        ("log(visits) ~ a", None, "undefined in some rows"),
        ("y ~ a", "poisson", "needs counts"),
        ("y ~ a", "gamma", "no family 'gamma'"),
    ],
)
def test_a_wrong_formula_is_explained(table, text, family, message):
    with pytest.raises(MissDiffError, match=message):
        stated(text, table, family)
