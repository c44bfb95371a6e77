import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff
from missdiff.cli import job
from missdiff.dp import mixture

QUICK = ("--epsilon", "10", "--effort", "0.02")


@pytest.fixture
def table(missdiff, monkeypatch):
    monkeypatch.setattr(mixture, "COMPONENTS", 32)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], 1500), "dose": rng.choice(["1,5", "2,5", "NA"], 1500)})
    table.loc[0] = "Zed", "-999 Zed"
    table.to_csv("real.csv", sep=";", index=False)
    return table


def test_synthesize_tells_nothing_that_the_usual_reader_would(missdiff, table, monkeypatch):
    monkeypatch.setattr(job, "open_table", lambda *_: pytest.fail("the usual reader ran"))
    result = missdiff("synthesize", "real.csv", "-o", "-", "--bounds", "dose=0..2", *QUICK)
    assert result.status == 0
    assert set(result.out.split()) <= {"sex,dose", *(f"{sex},{d}" for sex in "FM" for d in ("1.5", "2", "2.0"))}
    assert "epsilon 10 and delta 1e-06" in result.err
    assert "Zed" not in result.err


def test_a_saved_model_samples_and_imputes(missdiff, table):
    table[1:].to_csv("real.csv", sep=";", index=False)
    assert missdiff("fit", "real.csv", "-o", "m.missdiff", "--delta", "1e-7", *QUICK).status == 0
    assert MissDiff.load("m.missdiff").guarantee_.delta == 1e-7
    assert "epsilon 10" in missdiff("sample", "m.missdiff", "-o", "rows.csv").err
    assert "give those away" in missdiff("sample", "m.missdiff", "-o", "more.csv", "--real", "real.csv").err
    assert "real data" in missdiff("impute", "real.csv", "--model", "m.missdiff", "-o", "filled.csv").err
    assert pd.read_csv("filled.csv", sep=";", decimal=",").dose.between(1, 3).all()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ragged.csv", b"a,b\n1,2\nZed,2,3\n", "as many cells"),
        ("quote.csv", b'a,b\n"Zed,2\n1,2\n', "as many cells"),
        ("latin.csv", b"a,b\nZ\xe9d,2\n", "UTF-8"),
        ("bare.csv", b"Zed,52\nAnn,31\n", "may be someone's data"),
        ("book.xlsx", b"", "Export the table"),
        ("lines.jsonl", b'{"Zed": 1}', "Export the table"),
    ],
)
def test_a_file_that_needs_guesses_is_refused_without_quoting_it(missdiff, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    result = missdiff("synthesize", name, "-o", "out.csv", *QUICK)
    assert result.status == 2
    assert message in result.err
    assert "Zed" not in result.err
    assert not (tmp_path / "out.csv").exists()
