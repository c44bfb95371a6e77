"""Synthetic groups do not show who was among a few people."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff


def test_no_persons_constant_columns_are_replayed(tmp_path):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    people = pd.DataFrame({name: rng.integers(0, 9, 60) for name in "abcd"})
    table = people.iloc[who].assign(patient_id=who, sbp=rng.normal(120, 10, 180).round(1))
    model = MissDiff(group="patient_id", time=False, effort=0.2, random_state=0).fit(table)
    model._learned.real_rows.of_people.chance_of_a_match = 0
    unique = people.drop_duplicates(keep=False)
    assert len(model.sample(groups=1000, real=False, random_state=0).merge(unique)) > 0
    rows = model.sample(groups=1000, random_state=0)
    assert len(rows.merge(unique)) == 0
    assert (rows.groupby("patient_id")[list("abcd")].nunique() == 1).all(axis=None)
    assert len(model.sample(groups=5, given=unique[:5], random_state=0).merge(unique)) == 15


@pytest.mark.parametrize("prefix", ["constant", "varying"])
def test_the_chance_correlations_of_a_few_people_are_not_kept(prefix, noise):
    """They are what a membership attack finds: the synthetic rows lean towards the training rows."""
    real, synthetic = (rows.filter(like=prefix).corr().to_numpy()[np.triu_indices(8, 1)] for rows in noise)
    kept = float(real @ synthetic / (real @ real))
    assert kept < 0.3


@pytest.fixture(scope="module")
def noise():
    """The first visits of 150 real and many synthetic people, whose columns are all independent."""
    rng, who = np.random.default_rng(0), np.repeat(np.arange(150), 2)
    constant = {f"constant_{k}": rng.normal(50, 10, 150).round(1)[who] for k in range(8)}
    varying = {f"varying_{k}": rng.normal(50, 10, 300).round(1) for k in range(8)}
    table = pd.DataFrame({"patient_id": who, "visit": [1, 2] * 150} | constant | varying)
    rows = MissDiff(group="patient_id", time="visit", random_state=0).fit(table).sample(groups=3000, random_state=0)
    return table[table.visit == 1], rows[rows.visit == 1]
