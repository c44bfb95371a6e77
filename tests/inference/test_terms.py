"""The regressions that keep interactions and curves, against the analysis of the table before it lost its cells."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import logit

from missdiff import MissDiffWarning
from missdiff.inference import multiple_impute

ROWS = 1500


def normals(seed):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["a", "b"])


def lose_a_where_y_is_high(table, rng):
    return table.assign(a=table.a.mask(rng.random(len(table)) < 0.8 * table.y.rank(pct=True)))


def redrawn(copies):
    smcfcs = copies._learned.smcfcs
    return set(copies[0].columns[smcfcs.redrawn_variables()]) if smcfcs else set()


def products(copies):
    """(outcome, factor, factor) for each product in an outcome's regression."""
    if not (smcfcs := copies._learned.smcfcs):
        return set()
    names, owner = copies[0].columns, smcfcs.joint.basis.owner
    pairs = [(outcome.variable, *owner[term]) for outcome in smcfcs.joint.outcomes for term in outcome.terms.T]
    return {tuple(names[list(pair)]) for pair in pairs if pair[1] >= 0}


@pytest.mark.parametrize(
    ("formula", "term", "factor"), [("y ~ a * b", "a:b", "b"), ("y ~ a + b + I(a**2)", "I(a ** 2)", "a")]
)
def test_a_term_keeps_its_size_when_its_factor_has_gaps(formula, term, factor):
    rng, full = normals(0)
    full["y"] = 0.5 * full.a + 0.6 * full.a * full[factor] + rng.normal(size=ROWS)
    copies = multiple_impute(lose_a_where_y_is_high(full, rng), 8, random_state=0)
    pooled = copies.pool(lambda t: smf.ols(formula, t).fit())
    assert pooled.estimate[term] == pytest.approx(smf.ols(formula, full).fit().params[term], rel=0.1)
    assert ("y", "a", factor) in products(copies)


@pytest.fixture(scope="module")
def subgroups():
    """The dose helps in one of three groups only. Groups, doses and the outcome on a 1-7 scale all have gaps."""
    rng = np.random.default_rng(1)
    full = pd.DataFrame({"group": rng.choice(["p", "q", "r"], ROWS), "dose": rng.normal(size=ROWS)})
    full["y"] = (4 + full.dose * (full.group == "q") + 0.8 * rng.normal(size=ROWS)).round().clip(1, 7)
    table = full.mask(rng.random(full.shape) < 0.25)
    return full, table, multiple_impute(table, 8, effort=0.1, random_state=0)


def test_an_effect_in_one_group_is_kept(subgroups):
    full, table, copies = subgroups
    term, analysis = "dose:group[T.q]", lambda t: smf.ols("y ~ dose * group", t).fit()
    assert copies.pool(analysis).estimate[term] == pytest.approx(analysis(full).params[term], rel=0.12)
    assert set(copies[0].y) <= set(full.y)
    pd.testing.assert_frame_equal(copies[0].where(table.notna()), table)


def test_the_methods_text_names_the_redrawn_columns_and_the_product(subgroups):
    text = subgroups[2].methods_text()
    assert "The imputed values of group, dose and y were then redrawn" in text
    assert "y (with group × dose" in text


def test_a_shift_in_log_odds_reaches_a_redrawn_category(subgroups):
    _, table, copies = subgroups
    assert "group" in redrawn(copies)
    # Without the outcome, every row has the same odds of each group.
    blank = table.group.isna() & table.y.isna()
    shifted = copies.shifted("group", 1.5, level="p")
    before, after = (logit(np.mean([copy.group[blank] == "p" for copy in some])) for some in (copies, shifted))
    assert after - before == pytest.approx(1.5, abs=0.25)


def test_redrawn_fills_keep_the_rules():
    rng, full = normals(2)
    full = full.assign(y=full.a * full.b + rng.normal(size=ROWS), cap=full.a + rng.exponential(size=ROWS))
    copies = multiple_impute(lose_a_where_y_is_high(full, rng), 3, rules=["a <= cap"], effort=0.1, random_state=0)
    assert "a" in redrawn(copies)
    assert all((copy.a <= copy.cap).all() for copy in copies)


def test_a_shape_that_no_regression_has_is_left_to_the_networks():
    rng, full = normals(3)
    full["y"] = full.b**2 + 0.3 * rng.normal(size=ROWS)
    full["a"] = np.sin(3 * full.b) + 0.1 * rng.normal(size=ROWS)
    hidden = rng.random(ROWS) < 0.3
    copies = multiple_impute(full.assign(a=full.a.mask(hidden)), 3, find_rules=False, random_state=0)
    assert not redrawn(copies)
    assert (copies[0].a - full.a)[hidden].abs().median() < 0.25


def test_a_linear_table_gets_no_term_and_keeps_its_slope():
    rng, full = normals(4)
    full["y"] = full.a + full.b + rng.normal(size=ROWS)
    copies, analysis = multiple_impute(lose_a_where_y_is_high(full, rng), 8, random_state=0), "y ~ a + b"
    assert not products(copies)
    pooled = copies.pool(lambda t: smf.ols(analysis, t).fit())
    assert pooled.estimate["a"] == pytest.approx(smf.ols(analysis, full).fit().params["a"], rel=0.05)


def test_a_rare_event_stays_rare():
    shares = []
    for seed in range(4):
        table = pd.DataFrame(np.random.default_rng(seed).normal(size=(200, 10))).add_prefix("x")
        table["event"] = np.repeat([1, 0, np.nan], [4, 116, 80])
        shares += [copy.event[120:].mean() for copy in multiple_impute(table, 10, effort=0.3, random_state=seed)]
    assert np.mean(shares) == pytest.approx(4 / 120, rel=0.5)


def test_a_low_count_keeps_its_mean():
    rng, full = normals(4)
    full["count"] = rng.poisson(np.exp(-1 + 0.7 * full.a + 0.3 * full.b))
    table = full[:600].assign(count=lambda t: t["count"].mask(rng.random(600) < 0.5))
    copies = multiple_impute(table, 10, random_state=0)
    assert np.mean([copy["count"].mean() for copy in copies]) == pytest.approx(full["count"][:600].mean(), abs=0.06)


def test_columns_that_a_sum_pins_are_not_redrawn():
    rng, table = normals(5)
    table["y"] = table.a * table.b + rng.normal(size=ROWS)
    table["left"], table["right"] = rng.poisson(20, (2, ROWS))
    table["total"] = table.left + table.right
    copies = multiple_impute(table.mask(rng.random(table.shape) < 0.2), 4, effort=0.3, random_state=0)
    assert redrawn(copies) == {"a", "b", "y"}


def test_with_few_observed_rows_the_posterior_gives_the_complete_rows_standard_errors():
    rng, full = normals(0)
    table = full[:500].assign(b=lambda t: (t.a + t.b).mask(rng.random(500) < 0.9))
    copies = multiple_impute(table, 40, not_applicable=False, random_state=0)
    assert redrawn(copies) == {"b"}
    pooled = copies.pool(lambda t: smf.ols("b ~ a", t).fit())
    assert list(pooled.std_error / smf.ols("b ~ a", table).fit().bse) == pytest.approx([1, 1], abs=0.3)
    assert (pooled.fmi > 0.8).all()


def test_many_other_columns_do_not_cost_an_interaction_its_size():
    """The networks predict the 48 unrelated columns better than regressions can, but not a, b and y."""
    rng, rows = np.random.default_rng(0), 700
    others = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, 48)) + rng.normal(size=(rows, 48))
    a, b, noise = rng.normal(size=(3, rows))
    table = pd.DataFrame(others.round(2)).add_prefix("x").assign(a=a, b=b, y=a + b + 0.6 * a * b + noise)
    gaps = table.mask(rng.random(table.shape) < np.where(table.columns.isin(["a", "y"]), 0.3, 0.1))

    def interaction(t):
        return np.linalg.lstsq(np.column_stack([np.ones(rows), t.a, t.b, t.a * t.b]), t.y)[0][-1]

    with pytest.warns(MissDiffWarning, match="51 columns.*formula"):
        copies = multiple_impute(gaps, 3, random_state=0)
    assert np.mean([interaction(copy) for copy in copies]) == pytest.approx(interaction(table), rel=0.2)
