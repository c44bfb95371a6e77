import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff
from missdiff._version import __version__


def cells(path):
    return pd.read_csv(path, dtype=str)


def test_impute_fills_the_gaps_marks_them_and_says_so(missdiff, patients, saved):
    result = missdiff("impute", patients, "-o", "out.csv", "--model", saved, "--mark")
    before, after = cells(patients), cells("out.csv")
    assert after.notna().all(axis=None)
    assert after[before.columns].where(before.notna()).equals(before)
    assert list(after.columns[4:]) == ["sex_imputed", "height_imputed"]
    assert (after["height_imputed"] == "True").equals(before["height"].isna())
    assert (result.status, result.out) == (0, "")
    assert f"Filled {before.isna().sum().sum()} gaps with random draws.\nWrote 200 rows to out.csv.\n" in result.err


def test_a_saved_model_reads_one_row_as_it_read_the_table(missdiff, saved):
    Path("one.csv").write_text("ward,height,sex,id\n10,,M,7\n")
    assert missdiff("impute", "one.csv", "-o", "out.csv", "--model", saved, "--point", "-q") == (0, "", "")
    [[ward, height, sex, number]] = cells("out.csv").to_numpy()
    assert (ward, sex, number) == ("10", "M", "7")
    assert float(height) == pytest.approx(180, abs=3)


def test_sample_follows_its_condition_and_its_seed(missdiff, patients, saved):
    for name, seed in (("a.csv", 1), ("b.csv", 1), ("c.csv", 2)):
        missdiff("sample", saved, "-o", name, "-n", 300, "--given", "sex=F", "--real", patients, "--seed", seed)
    rows = cells("a.csv")
    assert (len(rows), set(rows["sex"]), set(rows["ward"])) == (300, {"F"}, {"01", "02", "10"})
    assert rows["height"].astype(float).mean() == pytest.approx(165, abs=2.5)
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes() != Path("c.csv").read_bytes()


def test_synthesize_takes_shares_and_ranges(missdiff, patients):
    missdiff("synthesize", patients, "-o", "a.csv", "--given", "sex=F:80%,M:20%", "--given", "height=165..175")
    rows = cells("a.csv")
    assert rows["sex"].value_counts().to_dict() == {"F": 160, "M": 40}
    assert rows["height"].astype(float).between(165, 175).all()


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx", "out.tsv.gz"])
def test_sample_with_gaps_in_other_formats(missdiff, saved, name):
    missdiff("sample", saved, "-o", name, "--gaps", "--seed", 0)
    found = json.loads(missdiff("inspect", name, "--json").out)
    assert found["rows"] == 200
    assert [column["kind"] for column in found["columns"]] == ["identifier", "category", "number", "category"]
    assert 20 < found["columns"][2]["gaps"] < 70


def test_chunks_share_neither_draws_nor_placeholders(missdiff, saved, monkeypatch):
    monkeypatch.setattr("missdiff.io.source.CHUNK_ROWS", 50)
    missdiff("sample", saved, "-o", "made.csv", "-n", 120, "--seed", 0)
    Path("same.csv").write_text("id,sex,height,ward\n" + "1,M,,01\n" * 300)
    missdiff("impute", "same.csv", "-o", "filled.csv", "--model", saved, "--seed", 0)
    made, filled = cells("made.csv"), cells("filled.csv")["height"].to_numpy()
    assert made["id"].nunique() == 120
    assert (made["height"][:50].to_numpy() == made["height"][50:100].to_numpy()).mean() < 0.3
    assert (filled[:100] == filled[100:200]).mean() < 0.3


def test_a_chunk_of_nothing_but_empty_rows_passes_through(missdiff, saved, monkeypatch):
    monkeypatch.setattr("missdiff.io.source.CHUNK_ROWS", 50)
    text = "id,sex,height,ward\n1,M,180.5,01\n" + ",,,\n" * 300
    Path("padded.csv").write_text(text)
    missdiff("impute", "padded.csv", "-o", "out.csv", "--model", saved)
    assert Path("out.csv").read_text() == text


def test_synthesize_a_long_sorted_folder_from_a_sample(missdiff, monkeypatch):
    monkeypatch.setattr("missdiff.io.source.SAMPLE_ROWS", 200)
    frame = pd.DataFrame({"part": ["a"] * 600 + ["b"] * 600, "score": [1, 2, 3] * 400})
    frame.to_parquet("parts", partition_cols=["part"])
    result = missdiff("synthesize", "parts", "-o", "out.parquet", "--effort", 0.1, "--seed", 0)
    made = pd.read_parquet("out.parquet")
    assert "uniform sample of 200 rows" in result.err
    assert (len(made), made["score"].dtype) == (1200, "int64")
    assert (made["part"] == "a").mean() == pytest.approx(0.5, abs=0.12)


def test_sample_copies_no_row_that_fit_took_from_a_long_file(missdiff, monkeypatch):
    answers = pd.DataFrame(np.random.default_rng(0).choice(list("abcd"), (3000, 9))).add_prefix("q")
    answers.to_csv("long.csv", index=False)
    learned, fit = [], MissDiff.fit
    monkeypatch.setattr("missdiff.io.source.SAMPLE_ROWS", 600)
    monkeypatch.setattr(MissDiff, "fit", lambda model, rows: learned.append(rows) or fit(model, rows))
    missdiff("fit", "long.csv", "-o", "long.missdiff", "--effort", 0.05, "--seed", 1)
    missdiff("sample", "long.missdiff", "-o", "unchecked.csv", "-n", 10_000, "--seed", 2)
    missdiff("sample", "long.missdiff", "-o", "checked.csv", "-n", 10_000, "--seed", 2, "--real", "long.csv")
    unique = learned[0].drop_duplicates(keep=False)
    assert len(cells("unchecked.csv").merge(unique)) > 10
    assert cells("checked.csv").merge(unique).empty


def test_copies_are_stacked_below_the_table_with_na_for_its_gaps(missdiff, patients):
    result = missdiff("impute", patients, "-o", "long.csv", "-m", 3, "--effort", 0.1, "--seed", 5)
    before, long = cells(patients), pd.read_csv("long.csv", dtype=str, keep_default_na=False, na_values=["NA"])
    assert long[".imp"].tolist() == [str(number) for number in range(4) for _ in range(200)]
    assert long[".id"].tolist() == before["id"].tolist() * 4
    blocks = [block.iloc[:, 2:].reset_index(drop=True) for _, block in long.groupby(".imp")]
    assert blocks[0].equals(before)
    assert all(block.notna().all(axis=None) and block.where(before.notna()).equals(before) for block in blocks[1:])
    assert not blocks[1].equals(blocks[2])
    assert "3 completed copies" in result.err


@pytest.mark.parametrize(("command", "role"), [("synthesize", "synthetic"), ("impute", "imputed")])
def test_a_report_judges_the_output_and_does_not_change_it(missdiff, patients, command, role):
    quick = ("--effort", 0.1, "--seed", 0)
    missdiff(command, patients, "-o", "plain.csv", *quick)
    result = missdiff(command, patients, "-o", "out.csv", "--report", "during.json", *quick)
    missdiff("report", patients, f"--{role}", "out.csv", "-o", "after.json")
    assert result.err.endswith("Wrote the report to during.json.\n")
    assert Path("out.csv").read_bytes() == Path("plain.csv").read_bytes()
    for name in ("during.json", "after.json"):
        found = json.loads(Path(name).read_text())
        assert found[role]
        assert found["gaps"]["missing"] == cells(patients).isna().sum().sum()


def test_a_report_on_copies(missdiff, patients):
    options = ["-m", 3, "--formula", "height ~ sex", "--report", "r.json", "--effort", 0.05]
    assert "the linear model height ~ sex" in missdiff("impute", patients, "-o", "long.csv", *options).err
    found = json.loads(Path("r.json").read_text())
    assert found["multiple"]["m"] == 3 and found["imputed"]["calibration"]


def test_a_report_compares_a_formula(missdiff, patients):
    missdiff("report", patients, "--synthetic", patients, "--formula", "height ~ sex", "-o", "r.json")
    terms = json.loads(Path("r.json").read_text())["synthetic"]["analysis"]["terms"]
    assert [term["shift"] for term in terms] == [0, 0]


def test_inspect(missdiff, patients):
    found = json.loads(missdiff("inspect", patients, "--json", "--column", "ward=ignore").out)
    gaps = cells(patients).isna()
    assert [column["gaps"] for column in found["columns"]] == gaps.sum().tolist()
    assert [column["modelled"] for column in found["columns"]] == [False, True, True, False]
    assert found["gap_patterns"][1] == {"columns": ["height"], "rows": (gaps["height"] & ~gaps["sex"]).sum()}
    assert "200 rows, 4 columns" in missdiff("inspect", patients).out


def test_inspect_points_out_codes_and_lookalike_labels(missdiff):
    Path("t.csv").write_text("smokes,age,sex\x1b\n" + "1,9,Male\n2,30,male\n1,12,F\n9,7,F\n" * 5)
    shown = missdiff("inspect", "t.csv").out
    assert "9 in smokes (5 cells) looks like a code for a gap. If it is, use --missing=smokes=9." in shown
    assert "has both 'Male' and 'male'" in shown
    assert "\x1b" not in shown


def test_demo_leaves_an_existing_folder_alone(missdiff):
    Path("missdiff-demo").mkdir()
    Path("missdiff-demo/filled.csv").write_text("mine")
    result = missdiff("demo", "--effort", 0.1)
    assert Path("missdiff-demo/filled.csv").read_text() == "mine"
    gaps = [cells(f"missdiff-demo-2/{name}.csv").isna().sum().sum() for name in ("penguins", "filled", "synthetic")]
    assert gaps == [19, 0, 0]
    assert "Gorman" in result.out


def test_version(missdiff):
    assert missdiff("--version") == (0, f"missdiff {__version__}\n", "")


@pytest.mark.parametrize(("command", "unwanted"), [("--help", "pandas"), ("inspect", "torch")])
def test_what_needs_no_model_loads_none(patients, command, unwanted):
    arguments = [sys.executable, "-X", "importtime", "-m", "missdiff", command, str(patients)]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in imports
    assert f" {unwanted}\n" not in imports
