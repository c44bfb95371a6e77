import pytest

from missdiff import MissDiff, MissDiffWarning, report


def test_a_private_model_s_guarantee_is_stated_and_does_not_cover_the_report(people):
    table = people(1500, 0)[["smoker", "region"]]
    model = MissDiff(epsilon=10, effort=0.02).fit(table)
    with pytest.warns(MissDiffWarning, match="report"):
        made = report(table, model=model)
    assert "epsilon 10" in made.to_html() and "not covered" in made.to_html()
    assert made.to_json()["guarantee"]["epsilon"] == 10 and "not covered" not in report(table).to_html()
