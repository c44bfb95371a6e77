"""Imputation for a stated analysis, against that analysis of the table before it lost its cells."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from missdiff import MissDiffError, multiple_impute
from missdiff.inference.formula import Formula, StatedModel
from missdiff.inference.formula_fit import fit_stated
from missdiff.inference.smcfcs.families import Firth
from missdiff.inference.smcfcs.regression import Regression
from missdiff.schema.variable import Variable
from missdiff.transforms.categorical import CategoricalTransform

ROWS = 1500


def study(rows=ROWS):
    rng = np.random.default_rng(0)
    b = rng.normal(size=rows)
    return rng, pd.DataFrame({"a": 0.5 * b + 0.87 * rng.normal(size=rows), "b": b})


def lose(table, rng, *names):
    """Two fifths of each column, and more where y is high."""
    odds = expit(2 * table.y.rank(pct=True) - 1.4)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < odds) for name in names})


def impute(table, formula, **options):
    return multiple_impute(table, 5, formula=formula, effort=0.1, random_state=0, **options)


def ratios(copies, full, formula):
    model = StatedModel.of(Formula.parse(formula, full.columns), full)
    return sum(fit_stated(model, copy).params for copy in copies) / len(copies) / fit_stated(model, full).params


def survival(rng, table, log_hazard, end):
    wait = rng.exponential(size=len(table)) / np.exp(log_hazard)
    return table.assign(y=np.minimum(wait, end), event=1 * (wait <= end))


def test_a_step_keeps_its_height_whether_it_is_stated_or_found():
    rng, full = study()
    full["y"] = (full.a > 0.5) + 0.5 * full.b + 0.4 * rng.normal(size=ROWS)
    table, formula = lose(full, rng, "a"), "y ~ I(a > 0.5) + b"
    stated, found = impute(table, formula), impute(table, None)
    assert [ratios(copies, full, formula).iloc[1] for copies in (stated, found)] == pytest.approx([1, 1], abs=0.05)
    assert f"with the linear model {formula}" in stated.methods_text()
    assert "a step in a" in found.methods_text()


def test_a_spline_of_a_logged_outcome_keeps_its_shape():
    rng, full = study()
    full["y"] = np.exp(np.sin(2.5 * full.a) + 0.3 * rng.normal(size=ROWS))
    table = lose(full, rng, "a").assign(y=full.y.mask(rng.random(ROWS) < 0.2))
    for copy in impute(table, "log(y) ~ ns(a, df=8) + b"):
        assert (np.log(copy.y) - np.sin(2.5 * copy.a))[table.isna().any(axis=1)].std() < 0.4


def test_counts_with_an_offset_and_a_coded_category():
    rng, full = study()
    full = full.assign(site=rng.choice([3, 7, 11], ROWS), years=rng.uniform(1, 5, ROWS))
    full["y"] = rng.poisson(full.years * np.exp(0.6 * full.a * (full.site == 7) + 0.3 * full.b))
    table = lose(full, rng, "a", "site").assign(y=full.y.mask(rng.random(ROWS) < 0.2))
    copies = impute(table, formula := "y ~ a * C(site) + b + offset(log(years))")
    assert ratios([copy.astype({"site": int}) for copy in copies], full, formula)["a:C(site)[T.7]"] == pytest.approx(
        1, abs=0.12
    )
    assert "the Poisson model" in copies.methods_text()


@pytest.mark.parametrize("formula", ["Surv(y, event) ~ a + b", None])
def test_a_hazard_ratio_keeps_its_size_with_few_events(formula):
    rng, full = study(5000)
    full = survival(rng, full, 1.2 * full.a + 0.5 * full.b, end=0.06)
    copies = impute(full.assign(a=full.a.mask(rng.random(5000) < 0.4)), formula)
    assert ratios(copies, full, "Surv(y, event) ~ a + b")["a"] == pytest.approx(1, abs=0.07)
    assert "Cox model" in copies.methods_text()


def test_a_cost_and_a_flag_are_not_taken_for_survival():
    rng, table = study()
    table = table.assign(y=np.exp(table.a + table.b + rng.normal(size=ROWS)), event=1 * (rng.random(ROWS) < 0.4))
    assert "Cox" not in impute(lose(table, rng, "a"), None).methods_text()


def test_the_survival_pair_is_found_among_skewed_numbers_and_other_flags():
    """Censoring follows the year of entry, as no Cox model has it, and `status` has two kinds of event."""
    rng, table = study(500)
    table = table.assign(entry=rng.uniform(0, 1, 500), male=1 * (table.b > 0), marker=np.exp(table.a + table.b))
    table = survival(rng, table, table.a, end=1.2 - table.entry + 0.05 * rng.random(500))
    table = lose(table.assign(event=table.event * rng.integers(1, 3, 500)), rng, "a")
    text = impute(table.rename(columns={"y": "futime", "event": "status"}), None).methods_text()
    assert "cause-specific Cox models of futime and status" in text


def test_a_half_zero_covariate_is_drawn_beyond_its_observed_values():
    rng, full = study()
    full["a"] = (full.a > 0) * np.exp(0.5 * rng.normal(size=ROWS))
    full["y"] = full.a * (2 + full.b) + rng.normal(size=ROWS)
    table = full.assign(a=full.a.mask(rng.random(ROWS) < 0.3 + 0.7 * (full.y > full.y.quantile(0.97))))
    copies = impute(table, "y ~ a * b")
    assert ratios(copies, full, "y ~ a * b")[["a", "a:b"]].tolist() == pytest.approx([1, 1], abs=0.05)
    assert copies[0].a.max() > table.a.max()
    assert (copies[0].a == 0).mean() == pytest.approx((full.a == 0).mean(), abs=0.02)


@pytest.mark.parametrize("random", ["", " + (1 | site)"])
def test_a_score_near_its_ceiling_is_drawn_with_its_narrow_top(random):
    rng, full = study()
    full["y"] = np.sqrt(np.maximum(10 + 2.5 * full.a + 2 * rng.normal(size=ROWS), 0.5))
    hidden = rng.random(ROWS) < 0.5
    table = full.assign(y=full.y.mask(hidden), site=np.arange(ROWS) // 30 if random else 0)
    fills = np.array([copy.y[hidden & (full.a > 1)] for copy in impute(table, "y ~ a" + random)])
    assert fills.std() == pytest.approx(full.y[full.a > 1].std(), rel=0.12)


def test_a_stated_logistic_regression_is_drawn_around_firths_estimate():
    """In a 2 × 2 table that adds a half to each cell. The log-odds are those of the first level."""
    counts = np.array([12, 3, 4, 10])
    x, y = np.repeat([[0.0, 0, 1, 1], [0, 1, 0, 1]], counts, 1)
    transform = CategoricalTransform.fit(Variable("y", "category", support=(0.0, 1.0)), y, 0)
    design, response = np.tile(np.c_[np.ones_like(x), 5 * (x - 0.5)], (20_000, 1, 1)), np.tile(y, (20_000, 1))
    drawn = Regression(0, Firth(transform), np.empty(0, int)).draw(design, response, None, np.random.default_rng(0))
    assert 5 * drawn.slopes[:, 0, 1].mean() == pytest.approx(np.log(counts + 0.5) @ [-1, 1, 1, -1], abs=0.05)


def test_strata_and_labelled_events():
    rng, full = study()
    full["site"] = rng.choice(["north", "south"], ROWS)
    full = survival(rng, full, full.a + 3 * (full.site == "north"), end=rng.exponential(size=ROWS))
    full["event"] = full.event.map({1: "dead", 0: "lost"})
    copies = impute(lose(full, rng, "a"), formula := "Surv(y, event == 'dead') ~ a + strata(site)")
    assert ratios(copies, full, formula)["a"] == pytest.approx(1, abs=0.1)


def test_point_masses_and_rules_are_kept():
    rng, full = study()
    full["a"] = (np.exp(full.a / 2) * (rng.random(ROWS) < 0.5)).round(3)
    full = full.assign(cap=full.a + 3 * rng.exponential(size=ROWS), y=full.a * full.b + 0.5 * rng.normal(size=ROWS))
    copies = impute(lose(full, rng, "a"), "y ~ a * b", rules=["a <= cap"])
    assert ratios(copies, full, "y ~ a * b")["a:b"] == pytest.approx(1, abs=0.07)
    assert np.mean([copy.a == 0 for copy in copies]) == pytest.approx((full.a == 0).mean(), abs=0.03)
    assert all((copy.a <= copy.cap).all() for copy in copies)


def test_columns_outside_the_formula_inform_the_imputations_even_in_a_wide_table():
    rng, full = study()
    full = full.assign(y=full.a + rng.normal(size=ROWS))[:400]
    noise = pd.DataFrame(rng.normal(size=(400, 110))).add_prefix("x")
    proxies = {f"near_{name}": full[name] + 0.1 * rng.normal(size=400) for name in "ay"}
    copies = impute(lose(full, rng, "a", "y").join(noise).assign(**proxies), "y ~ a", find_rules=False)
    assert ((copies[0][["a", "y"]] - full[["a", "y"]]).std() < 0.2).all()
    assert "values of a and y were then redrawn" in copies.methods_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ aa"}, "no such column"),
        ({"formula": "y ~ log(a)"}, r"log\(a\) is infinite or undefined"),
        ({"formula": "y ~ a + b", "columns": {"b": "ignore"}}, "'b', which is not modelled"),
        ({"formula": "y ~ a", "family": "poisson"}, "needs counts"),
        ({"family": "linear"}, "Give the formula too"),
    ],
)
def test_a_formula_that_cannot_be_used_is_refused(options, message):
    rng, table = study()
    with pytest.raises(MissDiffError, match=message):
        multiple_impute(lose(table.assign(y=table.a + rng.normal(size=ROWS)), rng, "b"), **options)
