"""Groups through the commands and the scikit-learn imputer, where a table comes and goes in pieces."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff
from missdiff.cli import run
from missdiff.sklearn import MissDiffImputer

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")


def shuffled_visits(patients):
    """Four visits each. A year of birth stands on one of them only."""
    rng, who = np.random.default_rng(0), np.repeat(np.arange(patients), 4)
    whole = pd.DataFrame({"patient": who + 1001, "visit": np.tile([1, 2, 3, 4], patients)})
    whole["born"] = rng.integers(1940, 2000, patients)[who]
    whole["pulse"] = (rng.normal(70, 9, patients)[who] + rng.normal(0, 2, len(who))).round()
    whole = whole.sample(frac=1, random_state=0, ignore_index=True)
    return whole.assign(born=whole.born.where(rng.random(len(who)) < 0.5).mask(whole.visit == 1, whole.born)), whole


def command(*arguments):
    with pytest.raises(SystemExit, match="0"):
        run([*map(str, arguments), "--effort", "0.05", "--seed", "0", "--quiet"])


@pytest.fixture
def long_file(tmp_path, monkeypatch):
    monkeypatch.setattr("missdiff.io.source.CHUNK_ROWS", 150)
    monkeypatch.setattr("missdiff.io.source.SAMPLE_ROWS", 800)
    table, whole = shuffled_visits(600)
    table.to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv", whole


def test_a_long_file_is_learned_and_filled_by_whole_groups(long_file, tmp_path, monkeypatch):
    (path, whole), learned, fit = long_file, [], MissDiff.fit
    monkeypatch.setattr(MissDiff, "fit", lambda model, rows: learned.append(rows) or fit(model, rows))
    command("impute", path, "-o", tmp_path / "filled.csv")
    assert set(learned[0].patient.value_counts()) == {4} and 650 < len(learned[0]) < 950
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "filled.csv"), whole, check_dtype=False)


def test_chunks_of_synthetic_rows_cut_no_group_and_repeat_no_key(long_file, tmp_path):
    command("synthesize", long_file[0], "-o", tmp_path / "made.csv", "-n", 600, "--group", "patient", "--time", "visit")
    made = pd.read_csv(tmp_path / "made.csv")
    assert len(made) == 600 and made.patient.nunique() == 150
    assert made.visit.tolist() == [1, 2, 3, 4] * 150


def test_the_imputer_uses_a_new_groups_other_rows_unless_told_not_to():
    table, whole = shuffled_visits(150)
    known = table.patient <= 1100
    for group, right in ((None, True), (False, False)):
        imputer = MissDiffImputer(group=group, effort=0.05, random_state=0).fit(table[known])
        assert (imputer.transform(table[~known]).born == whole.born[~known]).all() == right
