"""Reports on columns whose cells are not one value each."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff, multiple_impute, report

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")


@pytest.fixture(scope="module")
def table():
    rng, options = np.random.default_rng(0), np.array(["Bus", "Train", "Bicycle", "Car", "Walking", "Tram", "Taxi"])
    age, crp = rng.integers(18, 80, 400), rng.lognormal(0, 1, 400).round(2)
    travel = [";".join(options[ticks]) or "None" for ticks in rng.random((400, 7)) < 0.4]
    whole = pd.DataFrame({"travel": travel, "crp": np.where(crp < 0.5, "<0.5", crp.astype(str)), "age": age})
    return whole.mask(rng.random(whole.shape) < 0.1)


def test_a_draw_below_a_detection_limit_is_no_changed_cell(table):
    model = MissDiff(effort=0.05, random_state=0).fit(table)
    filled = model.impute(table, random_state=0)
    found = report(table, imputed=filled, model=model).contents.imputed
    assert (found.changed, found.left) == (0, 0)
    filled.loc[(table.crp == "<0.5").idxmax(), "crp"] = filled.crp[pd.to_numeric(filled.crp).idxmax()]
    assert report(table, imputed=filled).contents.imputed.changed == 1


def test_the_methods_text_counts_a_multi_select_cell_once(table):
    text = multiple_impute(table.drop(columns="crp"), 2, effort=0.05, random_state=0).methods_text()
    assert f"travel ({table.travel.isna().sum()}" in text
