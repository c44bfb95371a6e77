from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from missdiff.cli import run


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def missdiff(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with pytest.raises(SystemExit) as ended:
            run(list(map(str, arguments)))
        return Result(ended.value.code, *capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def patients(tmp_path_factory):
    """A file with identifiers, codes and gaps, in which men are 15 cm taller."""
    rng = np.random.default_rng(0)
    male = rng.random(200) < 0.5
    frame = pd.DataFrame(
        {
            "id": np.arange(1, 201),
            "sex": pd.Series(np.where(male, "M", "F")).mask(rng.random(200) < 0.1),
            "height": pd.Series(rng.normal(165 + 15 * male, 4).round(1)).mask(rng.random(200) < 0.2),
            "ward": rng.choice(["01", "02", "10"], 200),
        }
    )
    path = tmp_path_factory.mktemp("data") / "patients.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def saved(patients):
    """A model of the patients."""
    path = patients.with_suffix(".missdiff")
    with pytest.raises(SystemExit, match="0"):
        run(["fit", str(patients), "-o", str(path), "--effort", "0.1", "--seed", "0", "--quiet"])
    return path
