import html
import json
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf

from missdiff import MissDiffError, multiple_impute
from missdiff.inference.account import Account

NAME = "<b>weight</b>"


@pytest.fixture(scope="module")
def table(people):
    """Half of the weights are missing, and nothing predicts them, so their mean lacks half of its information."""
    table = people(400, 0)
    table.loc[200:, "weight"], table.loc[:39, "smoker"] = np.nan, None
    return table.rename(columns={"weight": NAME})


@pytest.fixture(scope="module")
def copies(table):
    return multiple_impute(table, 25, effort=0.1, random_state=0)


@pytest.fixture(scope="module")
def made(copies):
    return copies.report()


def analysis(table):
    return smf.ols("pressure ~ age", table).fit()


def test_the_means_stand_in_for_an_analysis(made, statuses):
    weight, smoker = made.contents.multiple.means
    assert weight.name == NAME and 0.3 < weight.fmi < 0.7 and smoker.fmi < 0.25
    assert statuses(made)["Monte Carlo error"] == "caution"
    assert made.verdict.headline.endswith(f"Make {made.contents.multiple.copies_advised} copies.")


def test_an_analysis_decides_how_many_copies_are_needed(copies, statuses):
    made = copies.report(analysis, second_fit=False, confidence=0.9)
    terms = made.contents.multiple.terms
    assert [term.ci_low for term in terms] == copies.pool(analysis, confidence=0.9).ci_low.tolist()
    assert (statuses(made)["Monte Carlo error"], statuses(made)["Calibration"]) == ("good", "not measured")
    assert "largest fraction of missing information was 0.0" in made.contents.multiple.methods_text
    assert "hidden" not in made.contents.multiple.methods_text and "90% interval" in made.to_html()
    with pytest.raises(MissDiffError, match="goes with an analysis"):
        copies.report(exponentiate=True)


def test_the_formula_of_the_copies_is_pooled_unasked(copies):
    stated = replace(copies, _options={"formula": "pressure ~ age + smoker"}).report(second_fit=False)
    pooled = copies.pool(lambda table: smf.ols("pressure ~ age + smoker", table).fit())
    assert {term.name: term.ci_low for term in stated.contents.multiple.terms} == pytest.approx(dict(pooled.ci_low))


def test_each_copy_is_set_beside_the_observed_values(made):
    imputed = made.contents.imputed
    weight = imputed.columns[0]
    assert (imputed.filled, weight.cells, len(weight.by_copy)) == (240, 200, 20)
    np.testing.assert_allclose(np.mean(weight.by_copy, axis=0), weight.made)
    assert np.std(weight.by_copy, axis=0).max() > 0.01


def test_hidden_cells_are_imputed_again_and_covered(made, statuses):
    calibration = made.contents.imputed.calibration
    assert calibration.numbers > 20 and calibration.labels > 40 and statuses(made)["Calibration"] == "good"
    assert f"contained {calibration.coverage[0]:.0%} of them" in made.contents.multiple.methods_text


def test_a_fault_in_a_later_copy_is_counted(copies):
    filled = copies._fills.filled.copy()
    filled[3, -7:, 2] = np.nan
    assert (
        replace(copies, _fills=replace(copies._fills, filled=filled)).report(second_fit=False).contents.imputed.left
        == 7
    )


def test_a_drifting_sampler_is_flagged_and_told(copies, statuses, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(25, 20))
    account = Account(["It was sampled"], traces={"level": noise, NAME: noise + np.arange(20) / 4})
    monkeypatch.setattr(type(copies), "_accounts", lambda _: [account])
    made = copies.report(second_fit=False)
    assert statuses(made)["Convergence"] == "caution" and f"Trace: {NAME}" in made.figures
    assert "It was sampled." in made.contents.multiple.methods_text
    assert "Of 2 statistics monitored for convergence, 1 showed a trend" in made.contents.multiple.methods_text
    assert NAME not in made.to_html() and html.escape(NAME) in made.to_html()
    assert json.loads(json.dumps(made.to_json()))["multiple"]["traces"][0]["name"] == NAME


def test_a_table_without_gaps_has_nothing_to_diagnose(people):
    made = multiple_impute(people(60, 0), 2, effort=0.05, random_state=0).report()
    assert made.verdict.headline == "No gap was filled." and "methods section" not in made.to_html()
