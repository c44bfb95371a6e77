"""Cells such as <0.5, against the values that they hide."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from missdiff import MissDiff, multiple_impute, read_table
from missdiff.cli import run
from missdiff.schema.censored import Censored
from missdiff.schema.table import Schema

ROWS = 800
READINGS = [f"{n / 10}" for n in range(6, 40)]


@pytest.fixture(scope="module")
def lab():
    """Two labs, with the limits 0.5 and 1, and a ceiling at 5. Returns the table and the true values."""
    rng = np.random.default_rng(0)
    z, limit = rng.normal(size=ROWS), pd.Series(rng.choice([0.5, 1.0], ROWS))
    crp = pd.Series(np.exp(0.7 * z + 0.7 * rng.normal(size=ROWS)).round(2))
    cells = crp.astype(str).mask(crp < limit, "<" + limit.astype(str)).mask(crp > 5, ">5")
    y = np.log(crp) + 0.5 * rng.normal(size=ROWS)
    return pd.DataFrame({"z": z, "y": y, "crp": cells.mask(rng.random(ROWS) < 0.05)}), crp


@pytest.fixture(scope="module")
def fitted(lab):
    return MissDiff(effort=0.2, random_state=0).fit(lab[0])


def assert_like_the_truth(filled, table, truth, *, spread=True):
    filled = pd.to_numeric(filled)
    assert filled[table.crp == "<0.5"].between(0, 0.5, "neither").all()
    assert (filled[table.crp == "<1.0"] < 1).all() and (filled[table.crp == ">5"] > 5).all()
    assert filled.dropna().size == len(table)
    pd.testing.assert_series_equal(
        *(cells[pd.to_numeric(table.crp, errors="coerce").notna()] for cells in (filled, truth)), check_names=False
    )
    below = table.crp.str.startswith("<", na=False)
    drawn, true = np.log(filled[below]), np.log(truth[below])
    assert drawn.mean() == pytest.approx(true.mean(), abs=0.1)
    assert np.corrcoef(drawn, true)[0, 1] > 0.6
    assert not spread or drawn.std() == pytest.approx(true.std(), rel=0.15)


@pytest.mark.parametrize(
    ("cells", "is_censored"),
    [
        ([*READINGS, "<0.5", "> 200", "≤0.1", "<= 0.2", "≥ 7", "NA"], True),
        ([*(cell.replace(".", ",") for cell in READINGS), "< 0,5"], True),
        ([*(f"{cell} mg/L" for cell in READINGS), "<0.5 mg/L"], True),
        ([*map(float, READINGS), "<0.5"], True),
        ([*map(str, range(18, 90)), ">89"], True),
        (["<18", "18-65", ">65"], False),
        (["<18.5", "18.5-24.9", "25.0-29.9", ">=30"], False),
        (["<=50K", ">50K"], False),
        (["0", "1", "2", ">2"], False),
        (["< 1 year", *(f"{n} years" for n in range(1, 10)), "10+ years"], False),
    ],
)
def test_limits_are_told_from_labels(cells, is_censored):
    [column] = Schema.infer(pd.DataFrame({"x": cells * 5})).columns
    assert (isinstance(column.encoder, Censored), column.kind) == (is_censored, "number" if is_censored else "category")


def test_draws_and_best_guesses_lie_in_the_true_tail_also_after_a_save(lab, fitted, tmp_path):
    table, truth = lab
    fitted.save(tmp_path / "lab.missdiff")
    assert_like_the_truth(fitted.impute(table, random_state=0).crp, table, truth)
    with pytest.warns(UserWarning, match="A saved model"):
        guessed = MissDiff.load(tmp_path / "lab.missdiff").impute(table, point=True)
    assert_like_the_truth(guessed.crp, table, truth, spread=False)


def test_synthetic_rows_show_each_limit_as_often_as_the_table(lab, fitted):
    real, made = lab[0].crp.dropna(), fitted.sample(4000, random_state=0).crp
    for limit in ("<0.5", "<1", ">5"):
        assert made.str.startswith(limit).mean() == pytest.approx(real.str.startswith(limit).mean(), abs=0.03)
    assert pd.to_numeric(made, errors="coerce").dropna().between(0.5, 5).all()


@pytest.mark.parametrize("formula", [None, "y ~ log(crp)"])
def test_copies_hold_numbers_that_differ_beyond_the_limits(lab, formula):
    table = lab[0]
    copies = multiple_impute(pl.from_pandas(table), 3, formula=formula, effort=0.1, random_state=0)
    assert copies[0]["crp"].dtype == pl.Float64
    # Each copy has parameters of its own, so it is their mean that must be right.
    stacked = pd.concat([copy["crp"].to_pandas() for copy in copies], ignore_index=True)
    assert_like_the_truth(stacked, *(pd.concat([part] * 3, ignore_index=True) for part in lab))
    assert (copies[0]["crp"] != copies[1]["crp"]).to_pandas()[table.crp == "<0.5"].mean() > 0.8
    assert copies.long()["crp"].null_count() == pd.to_numeric(table.crp, errors="coerce").isna().sum()
    assert "censored normal model on the log scale" in copies.methods_text()


def test_a_limit_at_the_last_decimal_leaves_room_below_and_rules_are_kept():
    rng = np.random.default_rng(0)
    dose = np.exp(rng.normal(-1.5, 1, 300))
    table = pd.DataFrame({"dose": np.where(dose < 0.1, "<0.1", dose.round(1).astype(str))})
    table["part"] = dose * rng.uniform(0, 0.6, 300)
    model = MissDiff(rules=["part <= dose"], effort=0.05, random_state=0).fit(table)
    filled = pd.to_numeric(model.impute(table, random_state=0).dose)[dose < 0.1]
    assert filled.between(table.part[dose < 0.1], 0.1, "left").all() and filled.nunique() > 20


@pytest.mark.parametrize(
    ("command", "output"),
    [(["impute"], "csv"), (["impute", "-m", "2"], "csv"), (["impute"], "xlsx"), (["synthesize"], "csv")],
)
def test_a_file_with_decimal_commas(lab, tmp_path, command, output):
    table, truth = lab
    given, made = tmp_path / "lab.csv", tmp_path / f"out.{output}"
    typed = table.assign(crp=table.crp.str.replace(".", ",").str.replace("<", "< "))
    typed.to_csv(given, sep=";", decimal=",", index=False)
    with pytest.raises(SystemExit, match="0"):
        run([*command, str(given), "-o", str(made), "--effort", "0.05", "--seed", "0", "--quiet"])
    if output == "csv":
        assert "." not in made.read_text().partition("\n")[2]
    if command == ["synthesize"]:
        assert ";< 0,5\n" in made.read_text()
    else:
        assert_like_the_truth(read_table(made).crp[-ROWS:].reset_index(drop=True), table, truth)
