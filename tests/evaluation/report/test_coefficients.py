import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from missdiff import MissDiffError, report
from missdiff.evaluation.report.coefficients import compare_coefficients
from missdiff.evaluation.report.original import OriginalTable
from missdiff.evaluation.report.stated import StatedAnalysis
from missdiff.settings import Settings

FORMULA = "pressure ~ age + smoker + region"


def compare(real, synthetic, formula=FORMULA):
    original = OriginalTable(real, Settings(find_rules=False), 0)
    made = original.read(synthetic, "synthetic")
    return compare_coefficients(StatedAnalysis(original, formula, None), synthetic, made, made.values)


def moved(compared):
    return [term.name for term in compared.terms if term.moved]


def test_a_slope_that_moved_is_flagged_beside_statsmodels_estimates(people, statuses):
    real, synthetic = people(600, 0), people(600, 1)
    synthetic["pressure"] -= 4 * (synthetic.smoker == "yes")
    made = report(real, synthetic, formula=FORMULA)
    compared = made.contents.synthetic.analysis
    assert moved(compared) == ["smoker[T.yes]"] and statuses(made)["Analysis"] == "caution"
    for side, table in (("real", real), ("synthetic", synthetic)):
        estimates = {term.name: getattr(term, side).estimate for term in compared.terms}
        assert estimates == pytest.approx(smf.ols(FORMULA, table).fit().params.to_dict())
    assert "smoker[T.yes]" in made.to_html() and "Coefficients" in made.figures


def test_a_lost_effect_is_gross(people):
    synthetic = people(600, 1).assign(age=people(600, 2).age)
    intercept, slope = compare(people(600, 0), synthetic, "pressure ~ age").terms
    assert slope.is_gross and intercept.moved and not intercept.is_gross  # From 93 to 123.


def clustered(seed):
    rng, clinic = np.random.default_rng(seed), np.arange(800) // 20
    x = rng.normal(size=40)[clinic] + 0.3 * rng.normal(size=800)
    return pd.DataFrame(
        {"clinic_id": [f"C{c}" for c in clinic], "x": x, "y": rng.normal(size=40)[clinic] + rng.normal(size=800)}
    )


def overdispersed(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=500)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(2 + 0.3 * x) * rng.exponential(size=500))})


@pytest.mark.parametrize("draw", [clustered, overdispersed])
def test_fresh_rows_are_seldom_flagged_though_the_model_is_wrong(draw):
    assert sum(bool(moved(compare(draw(seed), draw(100 + seed), "y ~ x"))) for seed in range(12)) <= 2


def test_the_bias_of_complete_cases_is_not_blamed_on_the_synthetic_rows(people, statuses):
    real = people(3000, 0)
    lost = np.random.default_rng(0).random(3000) < np.where(real.pressure > 125, 0.9, 0.05)
    made = report(real.assign(age=real.age.mask(lost)), people(3000, 1), formula="pressure ~ age")
    assert statuses(made)["Analysis"] == "good" and made.contents.synthetic.analysis.terms[1].explained_by_gaps


def test_a_term_of_few_people_is_withheld(people, statuses):
    real, synthetic = people(300, 0).assign(ward=np.arange(300) % 3), people(300, 1).assign(ward=np.arange(300) % 3)
    real.loc[:1, "region"], synthetic.loc[:1, "region"], real.loc[2, "ward"] = "Atlantis", "(other)", 77
    made = report(real, synthetic[synthetic.region != "south"], formula=f"{FORMULA} + C(ward)")
    compared = made.to_json()["synthetic"]["analysis"]
    assert "Atlantis" not in json.dumps(compared) and (compared["withheld"], compared["real_rows"]) == (1, 298)
    assert "cannot estimate region[T.south]" in str(made.verdict) and "no estimate" in made.to_html()


def test_a_file_s_spelling_of_cells_makes_no_difference(people):
    real = people(300, 0).assign(smoker=lambda t: t.smoker == "yes", region=lambda t: t.region.astype("category"))
    compared = compare(real, real.astype(str), "smoker ~ age + region")
    assert compared.family == "logistic" and [term.shift for term in compared.terms] == pytest.approx([0] * 4, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"formula": "pressure ~ agee"}, "Did you mean 'age'"), ({"family": "cox"}, "with a formula")],
)
def test_a_wrong_formula_is_explained(people, options, message):
    with pytest.raises(MissDiffError, match=message):
        report(people(50, 0), people(50, 1), **options)
