import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from missdiff import MissDiff, MissDiffError
from missdiff.schema.table import Schema

OPTIONS = np.array(["Bus", "Train", "Bicycle", "Car", "On foot", "Tram", "Taxi"])
SECRET = "Private submarine"


def survey(separator=";", rows=600):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, rows)
    ticks = rng.random((rows, 7)) < [0.5, 0.4, 0.35, 0, 0.6, 0.25, 0.15]
    ticks[:, 3] = rng.random(rows) < np.where(age > 45, 0.85, 0.15)
    return pd.DataFrame({"travel": [separator.join(OPTIONS[row]) or "None" for row in ticks], "age": age})


def rates(answers):
    return np.array([answers.dropna().str.contains(option).mean() for option in OPTIONS])


@pytest.fixture(scope="module")
def table():
    table = survey()
    table.loc[:2, "travel"] = f"Bus;{SECRET}"
    table.loc[3:12, "travel"] = [f"Car;write-in {letter}" for letter in "abcdefghij"]
    table.loc[450:, "travel"] = None
    return table


@pytest.fixture(scope="module")
def model(table):
    return MissDiff(effort=0.3, random_state=0).fit(table)


@pytest.mark.parametrize("separator", [";", "; ", ", ", "|", "\n"])
def test_answers_come_back_as_they_were_written(separator):
    table = survey(separator)
    table.loc[5, "travel"] = None
    schema = Schema.infer(table)
    assert (schema.columns[0].kind, schema.positions) == ("multi-select", [0] * 7 + [1])
    assert_frame_equal(schema.decode(schema.encode(table), np.random.default_rng(0)), table)


def test_spaces_separate_only_where_that_is_declared():
    table = survey(" ").replace("On foot", "Foot", regex=True)
    assert Schema.infer(table).columns[0].kind != "multi-select"
    assert len(Schema.infer(table, {"travel": "multi-select"}).variables) == 8


def lists_of(parts, separator, sizes):
    rng = np.random.default_rng(0)
    return [separator.join(rng.choice(parts, rng.choice(sizes), replace=False)) for _ in range(300)]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (
            lists_of(["Ana Cruz", "John Smith", "Mary Jones", "Peter Miller", "Susan Lee"], "; ", [1, 2, 3]),
            "identifier",
        ),
        (lists_of([f"{letter}@example.org" for letter in "abcdef"], ";", [1, 2, 3]), "identifier"),
        (lists_of(list("123456789"), ",", [2]), "number"),
        (lists_of(list("123456789"), ";", [1, 2, 3]), "multi-select"),
        ([f"{size}; {shade}" for size in "SML" for shade in ("red", "green", "blue")] * 4, "category"),
        (["red", "red;green", "green;blue", "blue"] * 50, "category"),
    ],
)
def test_what_only_looks_like_a_list_is_not_one(cells, kind):
    assert Schema.infer(pd.DataFrame({"c": cells})).columns[0].kind == kind


def test_rows_and_fills_keep_each_option_and_its_relations(table, model):
    rows, filled = model.sample(3000, random_state=0), model.impute(table, random_state=0)
    assert rates(rows.travel) == pytest.approx(rates(table.travel), abs=0.04)
    assert filled.travel[:450].equals(table.travel[:450])
    assert set(filled.travel[450:].str.split(";").explode()) <= {*OPTIONS, "None"}
    for made in rows, filled[450:]:
        by_age = made.travel.str.contains("Car").groupby(made.age > 45).mean()
        assert by_age[True] - by_age[False] > 0.35


def test_rare_options_are_withheld(model, tmp_path):
    model.save(tmp_path / "model")
    assert not any(text.encode() in (tmp_path / "model").read_bytes() for text in (SECRET, "write-in"))
    rows = MissDiff.load(tmp_path / "model").sample(3000, random_state=0)
    assert set(rows.travel.str.split(";").explode()) == {*OPTIONS, "None", "(other)"}
    assert "11 in 'travel'" in model.summary()
    assert "150 gaps" in model.summary()


def test_a_whole_answer_can_be_given(model):
    assert set(model.sample(20, given={"travel": "Car;Bus"}, random_state=0).travel) == {"Bus;Car"}
    with pytest.raises(MissDiffError, match="no option 'Private submarine'"):
        model.sample(5, given={"travel": SECRET})
    with pytest.raises(MissDiffError, match="declared as a category"):
        model.sample(5, given={"travel": {"Bus": 0.5}})


def test_answers_list_as_many_options_as_real_ones():
    """Nobody ticks nothing, so no drawn answer may be empty and fall back on the commonest option."""
    rng, lines = np.random.default_rng(0), [f"line {letter}" for letter in "abcdefghijklmnopqrst"]
    table = pd.DataFrame({"lines": [";".join(rng.choice(lines, 1 + 3 * (k % 5 == 0), False)) for k in range(320)]})
    table["depth"] = rng.normal(size=320)
    drawn = MissDiff(effort=0.1, random_state=0).fit(table).sample(2000, random_state=0).lines
    assert drawn.value_counts(normalize=True).max() < 0.11
    assert drawn.str.contains(";").mean() == pytest.approx(0.2, abs=0.04)
