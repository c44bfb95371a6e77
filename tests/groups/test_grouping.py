"""Which column is the key, which the time, and how rows are put in order."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiffError
from missdiff.groups.grouping import Grouping
from missdiff.schema.table import Schema


def read(table, group=None, time=None):
    schema = Schema.infer(table, group=group)
    values = schema.encode(table)
    return Grouping.find(table, schema, values, group, time), schema, values


def described(table, **options):
    grouping, schema, _ = read(table, **options)
    return grouping and grouping.describe(schema)[0]


def clusters(name, labels, rows=1200):
    rng = np.random.default_rng(0)
    which = np.sort(rng.integers(len(labels), size=rows))
    level, kind = rng.normal(size=len(labels)), rng.choice(["a", "b"], len(labels))
    return pd.DataFrame({name: np.array(labels)[which], "kind": kind[which], "y": level[which] + rng.normal(size=rows)})


WORDS = [
    first + second
    for first in ("Al", "Bor", "Cas", "Dal", "Est", "Fin")
    for second in ("ia", "and", "ora", "stan", "ey")
]


@pytest.mark.parametrize(
    ("name", "labels", "shuffled"),
    [("school", range(100, 130), True), ("clinic", WORDS, True), ("g", range(30), False), ("g", range(80), True)],
)
def test_a_key_is_found_from_its_values(name, labels, shuffled):
    table = clusters(name, list(labels))
    found = described(table.sample(frac=1, random_state=0) if shuffled else table)
    assert found == f"Rows with the same {name!r} are a group. Constant within a group: 'kind'."
    assert described(table, group=False) is None


def test_categories_and_measurements_are_no_keys():
    rng = np.random.default_rng(0)
    assert described(clusters("country", WORDS)) is None
    assert described(clusters("clinic", list("ABCDE"))) is None
    assert described(clusters("clinic", WORDS).assign(kind="a", y=rng.normal(size=1200))) is None
    years = np.sort(rng.integers(5, 30, 1200))
    assert described(pd.DataFrame({"school": years, "long": years > 12, "y": years + rng.normal(size=1200)})) is None


def test_a_number_within_a_cluster_is_no_key():
    table = clusters("school", list(range(100, 130))).drop(columns="kind")
    table["student_id"] = table.groupby("school").cumcount()
    assert described(table) == "Rows with the same 'school' are a group."


def visits():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient_id": np.repeat(np.arange(40), 5),
            "stay_days": rng.integers(1, 9, 200),
            "week": np.tile([0.0, 2, 4, 6, 8], 40),
            "y": rng.normal(size=200),
        }
    )


def test_the_time_is_found_in_any_row_order_and_sorts_the_rows():
    table = visits().sample(frac=1, random_state=0)
    grouping, schema, values = read(table)
    panel = grouping.arrange(table, schema, values)
    assert table.week.iloc[panel.order].tolist() == [0, 2, 4, 6, 8] * 40
    assert pd.Series(panel.codes).groupby(table.patient_id.to_numpy()).nunique().max() == 1
    assert read(table, time=False)[0].time is None


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_row_without_a_time_takes_the_free_place(shuffled):
    table = visits().sample(frac=1, random_state=0) if shuffled else visits()
    holed = table.assign(week=table.week.mask(table.week == 2 * (table.patient_id % 5)))
    grouping, schema, values = read(holed)
    assert table.week.iloc[grouping.arrange(holed, schema, values).order].tolist() == [0, 2, 4, 6, 8] * 40


def test_labels_are_a_time_in_the_order_of_the_file():
    table = visits().drop(columns="week").assign(visit=["screening", "baseline", "middle", "end", "follow-up"] * 40)
    grouping, _, values = read(table)
    assert grouping.clock(values[:, grouping.time]).tolist() == [0, 1, 2, 3, 4] * 40
    with pytest.raises(MissDiffError, match="labels have no order"):
        read(table.sample(frac=1, random_state=0), time="visit")


def test_a_time_without_a_group_makes_one_series():
    table = pd.DataFrame({"day": np.arange(50.0), "y": np.arange(50) % 7})
    assert described(table) is None
    assert described(table, time="day") == "The rows are one series, in order of 'day'."


def test_a_wrong_time_is_refused():
    with pytest.raises(MissDiffError, match="Did you mean 'week'"):
        read(visits(), time="weak")
    with pytest.raises(MissDiffError, match="never changes within a group"):
        read(visits().assign(born=lambda table: 1950 + table.patient_id), time="born")
