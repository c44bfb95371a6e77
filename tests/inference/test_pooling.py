"""The known answers are those of R 4.2 with mice 3.15.0 and mitml 0.4-4."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from missdiff import MissDiffError
from missdiff.inference import pool, wald_test

Q = [1.2, 0.9, 1.5, 1.1, 1.4]
U = [0.04, 0.05, 0.045, 0.06, 0.05]


@pytest.fixture(scope="module")
def fits():
    """Five regressions on tables that R can build from the same formulas."""
    i = np.arange(1, 31)
    table = pd.DataFrame({"a": np.sin(i), "b": np.cos(2 * i), "c": i % 7 / 7})
    y = 1 + 0.5 * table.a + 0.3 * table.b + np.sin(i * i)
    copies = [table.assign(y=y + (i % 4 == 0) * 0.6 * np.sin(k * i + k)) for k in range(1, 6)]
    return [smf.ols("y ~ a + b + c", copy).fit() for copy in copies]


@pytest.mark.parametrize(
    ("df_complete", "expected"),
    [
        (47, [7.24829046203273, 0.00869498525599557, 0.415384999567379, 2.02461500043262, 0.664076409670774]),
        (None, [11.7837625252214, 0.00402705648169125, 0.471936248008693, 1.96806375199131, 0.639087686187759]),
    ],
)
def test_one_term_matches_mice(df_complete, expected):
    pooled = pool(Q, U, df_complete=df_complete)
    assert list(pooled) == ["estimate", "std_error", "df", "p_value", "ci_low", "ci_high", "fmi"]
    np.testing.assert_allclose(pooled.iloc[0], [1.22, 0.1174**0.5, *expected], rtol=1e-10)


def test_copies_that_agree_match_mice():
    pooled = pool([2] * 5, U, df_complete=47).iloc[0]
    np.testing.assert_allclose(pooled[["df", "fmi"]], [45.1154829114824, 0.0415666616851665], rtol=1e-10)


def test_a_regression_matches_mice(fits):
    pooled = pool([fit.params for fit in fits], [fit.cov_params() for fit in fits], df_complete=26)
    expected = {
        "estimate": [1.0292452320264938, 0.4743560109518832, -0.0958081137567098, -0.4102604557926669],
        "std_error": [0.260974826776593, 0.198632864900207, 0.208868374233770, 0.535379763587295],
        "df": [18.6099598787966, 20.8961623118617, 17.1956499378425, 16.8871223180586],
        "p_value": [0.000900965813728856, 0.026458332536857275, 0.652193540772344482, 0.454078317183830960],
        "ci_low": [0.4822427625057726, 0.0611513317587963, -0.5361002305390820, -1.5403884411670159],
        "ci_high": [1.576247701547215, 0.887560690144970, 0.344484003025662, 0.719867529581682],
        "fmi": [0.225266152175727, 0.170298552110518, 0.259266261259733, 0.266803737827808],
    }
    assert list(pooled.index) == ["Intercept", "a", "b", "c"]
    np.testing.assert_allclose(pooled, pd.DataFrame(expected), rtol=1e-9)


@pytest.mark.parametrize(
    ("m", "df_complete", "expected"),
    [
        (5, 26, [0.423392762216157, 2, 16.7123702304647, 0.661651975846608, 0.212720793183757]),
        (5, None, [0.423392762216157, 2, 85.929594964742, 0.656179943351595, 0.212720793183757]),
        (3, None, [0.400782555363132, 2, 44.8941094335381, 0.67216819438201, 0.348623512260728]),
        (3, 26, [0.400782555363132, 2, 4, 0.693991798157463, 0.348623512260728]),
    ],
)
def test_the_joint_test_matches_mice(fits, m, df_complete, expected):
    terms = ["b", "c"]
    estimates = [fit.params[terms] for fit in fits[:m]]
    covariances = [fit.cov_params().loc[terms, terms] for fit in fits[:m]]
    np.testing.assert_allclose(wald_test(estimates, covariances, df_complete), expected, rtol=1e-9)


def test_a_joint_test_of_very_few_copies_or_rows_has_sound_degrees_of_freedom():
    assert 0 < wald_test(Q[:2], U[:2], df_complete=47).df2 < 47
    assert 0 < wald_test(Q * 2, U * 2, df_complete=6).df2 < 6


def test_names_decide_which_variance_belongs_to_which_term():
    estimates = [{"a": q, "b": -q} for q in Q]
    pooled = pool(estimates, [{"b": 9.0, "a": u} for u in U])
    assert pooled.loc["a", "std_error"] == pytest.approx(0.1174**0.5)
    assert pool(pd.DataFrame(estimates), pd.DataFrame({"b": 9.0, "a": U})).equals(pooled)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pool([1.0], [0.1]), "at least 2 copies"),
        (lambda: pool(Q, U[:4]), "Make them agree"),
        (lambda: pool(Q, [-1, *U[1:]]), "In copy 1.*variance -1"),
        (lambda: pool([*Q[:4], np.nan], U), "In copy 5"),
        (lambda: pool(1.0, 2.0), "one entry per copy"),
        (lambda: pool(Q, U, df_complete=0), "df_complete"),
        (lambda: pool(Q, U, confidence=95), "between 0 and 1"),
        (lambda: wald_test(np.ones((3, 2)), np.ones((3, 2))), "covariance matrix"),
        (lambda: wald_test(np.ones((3, 2)), np.ones((3, 2, 2))), "Test fewer"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MissDiffError, match=message):
        call()


def test_pooling_does_not_load_pytorch():
    code = "import sys; from missdiff.inference import pool; pool([1, 2], [1, 1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
