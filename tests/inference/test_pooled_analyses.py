"""The known answers are those of R 4.2 with mice 3.15.0, mitml 0.4-4, survival and lme4, on the same five tables."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.stats import chi2

from missdiff import Copies, MissDiffError, chi_square_test, pool
from missdiff.frames import to_pandas

I = np.arange(1, 61)  # noqa: E741
FULL, REDUCED = "a + b + c", "b"
D2_LINEAR = [4.176572404492, 2, 19.11866706007, 0.03126634048959, 0.5911621743926]
D3_LINEAR = [4.221688114032, 2, 21.76475350097, 0.02822767437289, 0.6772542756651]
HAZARD_RATIOS = [3.0818620762827, 0.9832208165102, 0.8284162431360]
LOG_HAZARD_ERRORS = [0.5755850880779, 0.3240812462986, 0.7719886278202]
D2_COX = [3.567618398496, 2, 10.85824806143, 0.06443052277602, 0.9723609662535]


def completed(k):
    b, g = np.cos(2 * I), I % 6
    y = 1 + 0.5 * np.sin(I) + 0.3 * b + np.sin(I * I) + 0.8 * np.sin(g) + (I % 4 == 0) * 0.6 * np.sin(k * I + k)
    a, time = np.sin(I) + (I % 5 == 0) * 0.8 * np.cos(k * I + k), np.exp(-0.5 * np.sin(I) + np.cos(I**3))
    return pd.DataFrame({"a": a, "b": b, "c": I % 7 / 7, "g": g, "y": y, "event": 1 * (y > 1), "time": time})


class Given(Copies):
    """Copies that nothing was trained for."""

    def __init__(self, tables):
        vars(self).update(tables=tables, _done=set(), _container=to_pandas(tables[0])[1])

    def _frames(self):
        return iter(self.tables)


@pytest.fixture
def given():
    return Given([completed(k) for k in range(1, 6)])


def linear(terms):
    return lambda t: smf.ols(f"y ~ {terms}", t).fit()


def logistic(terms):
    return lambda t: smf.logit(f"event ~ {terms}", t).fit(disp=0)


def glm(outcome, family):
    return lambda terms: lambda t: smf.glm(f"{outcome} ~ {terms}", t, family=family).fit()


def mixed(terms, reml=False):
    return lambda t: smf.mixedlm(f"y ~ {terms}", t, groups="g").fit(reml=reml, method="powell")


def cox(terms):
    return lambda t: smf.phreg(f"time ~ {terms}", t, status="event").fit()


def test_odds_ratios_match_mice(given):
    ratio = given.pool(logistic(FULL), exponentiate=True).loc["a"]
    expected = [3.3199213099245, 0.8218759436489, 5.298294429173, 0.2009155972710, 0.41583004237788, 26.505726813444]
    np.testing.assert_allclose(ratio[:6], expected, rtol=1e-4)  # R's glm stops a step sooner
    assert pool([0.0, 2.0], [1, 1], exponentiate=True).estimate[0] == pytest.approx(np.e)


def test_a_tipping_point_of_ratios_is_that_of_their_logs(copies):
    def tipping(**options):
        mean = lambda t: (t.score.mean(), t.score.var() / len(t))  # noqa: E731
        return copies.tipping_point(mean, 0, "score", [-1], **options).delta

    assert tipping(exponentiate=True) == tipping() < 0


@pytest.mark.parametrize(
    ("model", "method", "expected"),
    [
        (linear, "D3", D3_LINEAR),
        (glm("y", sm.families.Gaussian()), "D3", D3_LINEAR),
        (mixed, "D3", [2.344002948863, 2, 27.7615830698, 0.1146485440672, 0.5218143759901]),
        (linear, "D2", D2_LINEAR),
        (cox, "D2", D2_COX),
    ],
)
def test_likelihood_ratio_tests_match_mitml(given, model, method, expected):
    test = given.likelihood_ratio_test(model(FULL), model(REDUCED), method=method)
    np.testing.assert_allclose(test, expected, rtol=1e-3 if model is mixed else 1e-7)


@pytest.mark.parametrize("model", [logistic, glm("event", sm.families.Binomial())])
def test_d3_takes_the_likelihood_at_the_pooled_coefficients(given, model):
    """8.5006 is the mean statistic there, by R's dbinom. mice's D3 estimates the intercept again, and gets 8.52."""
    test = given.likelihood_ratio_test(model(FULL), model(REDUCED))
    assert test.statistic * 2 * (1 + test.riv) == pytest.approx(8.500606804591)


@pytest.mark.parametrize("model", [linear, cox, mixed, glm("time", sm.families.Gamma(sm.families.links.Log()))])
def test_d3_of_equal_copies_is_the_ordinary_test(model):
    statistic = 2 * (model(FULL)(completed(1)).llf - model(REDUCED)(completed(1)).llf)
    test = Given([completed(1)] * 3).likelihood_ratio_test(model(FULL), model(REDUCED))
    assert test.p_value == pytest.approx(chi2.sf(statistic, 2))


@pytest.mark.parametrize(
    ("full", "reduced", "message"),
    [
        (linear(REDUCED), linear(FULL), "the first less some terms"),
        (linear("b + c"), linear("a"), "the first less some terms"),
        (linear(FULL), lambda t: linear(REDUCED)(t[5:]), "different numbers of rows"),
        (mixed(FULL, reml=True), mixed(REDUCED), "reml=False"),
        (lambda t: smf.ols("y ~ a", t).fit(cov_type="HC3"), linear("1"), "Use wald_test"),
        (lambda t: (1.0, 1.0), linear("1"), "Use wald_test"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(given, full, reduced, message):
    with pytest.raises(MissDiffError, match=message):
        given.likelihood_ratio_test(full, reduced)


def test_any_chi_square_test_combines_as_in_mitml(given):
    def test(t):
        return linear(FULL)(t).compare_lr_test(linear(REDUCED)(t))[::2]

    np.testing.assert_allclose(given.chi_square_test(test), D2_LINEAR, rtol=1e-9)
    with pytest.raises(MissDiffError, match="same whole degrees of freedom"):
        given.chi_square_test(lambda t: (1.0, t.event.sum()))
    with pytest.raises(MissDiffError, match="0 or more"):
        chi_square_test([1.0, -2.0], 1)
    assert chi_square_test([0.0, 0.0, 30.0], 5).p_value == 1


def test_r_squared_matches_mice(given):
    pooled = given.r_squared(linear(FULL))
    expected = [[0.2200805208405, 0.4259308084638], [0.1765151126651, 0.4968561776678]]
    np.testing.assert_allclose(pooled[["estimate", "fmi"]], expected, rtol=1e-9)
    # mice takes the normal quantile, and this Student's.
    assert 0.02 < pooled.ci_low["R²"] < 0.031 and 0.4703 < pooled.ci_high["R²"] < 0.49
    assert given.r_squared(linear("c")).ci_low.tolist() == [0, 0]


def test_correlations_match_mice(given):
    pooled = given.correlations().loc[("a", "y"), ["estimate", "ci_low", "ci_high", "fmi"]]
    np.testing.assert_allclose(pooled, [0.4244835062829, 0.1125631058109, 0.6602487683421, 0.4056029670593], rtol=1e-9)
    with pytest.raises(MissDiffError, match="Did you mean 'time'"):
        given.correlations(["a", "tim"])


def test_a_correlation_counts_the_rows_that_hold_both_and_may_be_undefined():
    table = completed(1).assign(a=lambda t: t.a[:28], same=1.0, twice=lambda t: 2 * t.y)
    pooled = Given([table] * 2).correlations(["a", "y", "same", "twice"])
    estimate, high = np.arctanh(pooled.loc[("a", "y"), ["estimate", "ci_high"]])
    assert high - estimate == pytest.approx(1.959964 / 5)
    assert np.isnan(pooled.estimate["a", "same"]) and pooled.estimate["y", "twice"] == pytest.approx(1)
    assert Given([table] * 2).correlations(["a", "same"]).estimate.isna().all()


def test_robust_errors_are_read_from_a_lifelines_summary(given):
    """Its matrix stays the model-based one. lifelines itself needs pandas 2, so it may be absent."""
    summary = pd.DataFrame({"coef": [0.5, 1.0], "se(coef)": [0.3, 0.4]}, index=["a", "b"])
    fitter = SimpleNamespace(summary=summary, variance_matrix_=np.eye(2), event_observed=np.ones(50))
    pooled = given.pool(lambda t: fitter)
    assert pooled.std_error.tolist() == pytest.approx([0.3, 0.4]) and 45 < pooled.df["a"] < 48
    with pytest.raises(MissDiffError, match="robust errors"):
        given.wald_test(lambda t: fitter, ["a", "b"])


class TestLifelines:
    @pytest.fixture
    def lifelines(self):
        return pytest.importorskip("lifelines")

    def test_a_cox_model_matches_mice(self, given, lifelines):
        def model(terms):
            return lambda t: lifelines.CoxPHFitter().fit(t, "time", "event", formula=terms)

        pooled = given.pool(model(FULL), exponentiate=True)
        np.testing.assert_allclose(pooled[["estimate", "std_error"]].T, [HAZARD_RATIOS, LOG_HAZARD_ERRORS], rtol=1e-3)
        np.testing.assert_allclose(given.likelihood_ratio_test(model(FULL), model(REDUCED), method="D2"), D2_COX, 1e-4)
        np.testing.assert_allclose(
            given.wald_test(model(FULL), ["a", "c"]), given.wald_test(cox(FULL), ["a", "c"]), 1e-2
        )

    @pytest.mark.parametrize(
        ("name", "options", "df"),
        [
            ("CoxPHFitter", {"robust": True, "formula": FULL}, 29),
            ("CoxPHFitter", {"cluster_col": "g", "formula": FULL}, 5),
            ("WeibullAFTFitter", {"formula": FULL}, 27),
            ("WeibullFitter", None, 30),
        ],
    )
    def test_a_model_pools_to_its_own_result(self, lifelines, name, options, df):
        def fit(t):
            fitter = getattr(lifelines, name)()
            return fitter.fit(t, "time", "event", **options) if options else fitter.fit(t.time, t.event)

        pooled, own = Given([completed(1)] * 2).pool(fit), fit(completed(1)).summary
        np.testing.assert_allclose(pooled[["estimate", "std_error"]], own[["coef", "se(coef)"]])
        assert pooled.df.iloc[0] == pytest.approx(df * (df + 1) / (df + 3), rel=1e-3)
