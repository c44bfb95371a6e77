"""Groups whose rows have no order."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")


def test_clusters_keep_their_spread_within_and_between(tmp_path):
    """With the key in the index, a name beside it, and one cluster whose size would give it away."""
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(120), np.r_[300, rng.integers(10, 30, 119)])
    level = rng.normal(0, 1, 120)
    table = pd.DataFrame(
        {
            "head_email": [f"head{k}@example.org" for k in school],
            "score": (level[school] + rng.normal(0, 2, len(school))).round(2),
        },
        index=pd.Index(school + 100, name="school"),
    )
    MissDiff(group="school", effort=0.5, random_state=0).fit(table).save(tmp_path / "model")
    rows = MissDiff.load(tmp_path / "model").sample(groups=600, random_state=0)
    schools = rows.groupby("school")
    within = schools.score.var().mean()
    assert within == pytest.approx(4, rel=0.15)
    assert schools.score.mean().var() - (within / schools.size()).mean() == pytest.approx(level.var(), rel=0.3)
    assert schools.size().max() < 30
    assert schools.head_email.nunique().eq(1).all()
    assert rows.head_email.nunique() == 600
    assert not rows.index.isin(table.index).any()
    assert b"example.org" not in (tmp_path / "model").read_bytes()


def test_no_row_of_one_group_is_copied():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(60), 4)
    table = pd.DataFrame({"patient_id": who} | {name: rng.integers(0, 9, 240) for name in "abcd"})
    model = MissDiff(time=False, effort=0.2, random_state=0).fit(table.assign(a=table.a + 100 * (who % 2)))
    real = table.assign(a=table.a + 100 * (who % 2)).drop(columns="patient_id").drop_duplicates(keep=False)
    model._learned.real_rows.chance_of_a_match = 0
    assert len(model.sample(2000, real=False, random_state=0).merge(real)) > 0
    assert len(model.sample(2000, random_state=0).merge(real)) == 0


def test_a_file_that_is_sorted_by_a_column_teaches_clusters_no_trend():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"agent_id": rng.integers(0, 20, 1200), "night": np.sort(rng.integers(0, 70, 1200))})
    model = MissDiff(group="agent_id", time=False, effort=0.1, random_state=0).fit(table)
    rows = model.sample(groups=60, real=False, random_state=0)
    np.testing.assert_allclose(rows.night.quantile([0.25, 0.5, 0.75]), [17, 35, 52], atol=6)
