import datetime
import sys
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import missdiff
from missdiff import MissDiff, MissDiffError, MissDiffWarning
from missdiff.dp import mixture
from missdiff.dp.stage import release
from missdiff.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")


def fit(table, **options):
    return MissDiff(**{"epsilon": 10, "effort": 0.02, "random_state": 0} | options).fit(table)


def stage(table, **options):
    return release(table, Settings(**{"epsilon": 10} | options), np.random.default_rng(0), None)


@pytest.fixture(scope="module")
def model(clinic):
    with patch.object(mixture, "COMPONENTS", 128):
        return fit(clinic, effort=0.1)


def test_synthetic_rows_follow_the_table(model, clinic):
    rows = model.sample(gaps=True, random_state=0)
    assert len(rows) == pytest.approx(len(clinic), abs=60)
    assert rows.dtypes.astype(str).equals(clinic.dtypes.astype(str))
    assert list(rows.sex.cat.categories) == ["F", "M"]
    assert rows.groupby("sex").height.mean().tolist() == pytest.approx([164, 178], abs=2)
    assert rows.isna().mean().tolist() == pytest.approx([0, 0.25, 0, 0, 0, 0], abs=0.05)
    assert rows.height.equals(rows.height.round(1))
    assert rows.cost.dropna().str.fullmatch(r"\$\d+\.\d\d").all()
    assert pd.to_datetime(rows.seen, format="%m/%d/%Y").between("2020-12-01", "2023-01-01").mean() > 0.95


def test_the_model_file_states_the_guarantee(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = MissDiff.load(tmp_path / "model")
    assert loaded.guarantee_ == model.guarantee_
    assert (loaded.epsilon, loaded.delta) == (10, 1e-6)
    assert "epsilon 10 and delta 1e-06, for each row" in loaded.summary()
    assert loaded.sample(50, random_state=0).equals(model.sample(50, random_state=0))


def test_impute_works_and_says_that_its_output_is_real(model, clinic):
    table = clinic[:500].assign(town="Zed")
    with pytest.warns(MissDiffWarning, match="real data"):
        filled = model.impute(table, point=True)
    assert filled.mask(table.isna()).equals(table)
    assert filled[table.height.isna()].groupby("sex").height.mean().tolist() == pytest.approx([164, 178], abs=2.5)


def test_rows_are_never_checked_against_real_ones(model, clinic):
    with pytest.raises(MissDiffError, match="would give those away"):
        model.sample(5, real=clinic)


def test_a_seed_does_not_fix_the_noise(clinic, hasty, real_noise):
    first, second = (stage(clinic, epsilon=2).columns[2].margin.counts for _ in range(2))
    assert not np.array_equal(first, second)


def test_declared_rules_and_bounds_are_kept(hasty):
    rng = np.random.default_rng(0)
    start, smokes = rng.integers(0, 100, 2000), rng.random(2000) < 0.5
    table = pd.DataFrame(
        {"start": start, "end": start + rng.integers(0, 5, 2000), "smokes": np.where(smokes, "y", "n")}
    )
    table["packs"] = np.where(smokes, rng.integers(1, 4, 2000), np.nan)
    bounds = {"start": (10, 80), "smokes": {"y", "n", "quit"}}
    model = fit(table, rules=["start <= end"], not_applicable=["packs when smokes == 'n'"], bounds=bounds)
    rows = model.sample(random_state=0)
    assert (rows.start <= rows.end).all()
    assert rows.start.between(10, 80).all()
    assert rows.packs.isna().equals(rows.smokes == "n")
    assert len(model.sample(3, given={"smokes": "quit"})) == 3


def test_every_type_comes_back_as_it_went_in(hasty):
    values = np.random.default_rng(0).integers(0, 60, (8, 2500))
    columns = {
        "small": pa.array(values[0], pa.uint8()),
        "single": pa.array(values[1] / 10, pa.float32()),
        "money": pa.array([Decimal(int(v)) / 4 for v in values[2]], pa.decimal128(5, 2)),
        "day": pa.array([datetime.date(2020, 1, 1) + datetime.timedelta(int(v)) for v in values[3]]),
        "moment": pa.array(1_600_000_000 + 3600 * values[4], pa.timestamp("s", "Europe/Paris")),
        "wait": pa.array(60_000 * values[5], pa.duration("ms")),
        "clock": pa.array(60 * values[6].astype(np.int32), pa.time32("s")),
        "flag": pa.array(values[7] > 30),
        "list": pa.array([[1]] * 2500),
    }
    table = pa.table(columns)
    rows = fit(table, epsilon=20).sample(500, random_state=0)
    assert rows.schema == table.schema
    for name in list(columns)[:-2]:
        real, drawn = table[name].to_pylist(), rows[name].drop_null().to_pylist()
        assert np.mean([min(real) <= cell <= max(real) for cell in drawn[:100]]) > 0.7, name


@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        (lambda v: f"{v / 1000:.3f}", "number"),
        (lambda v: f"{v // 2},5" if v % 9 == 0 else str(v), "number"),
        (lambda v: f"{v % 28 + 1:02}/{v % 12 + 1:02}/2020", "dmy"),
        (lambda v: f"{v % 12 + 1:02}/{v % 14 + 1:02}/2020", "mdy"),
        (lambda v: f"0{v % 3}", "category"),
        (lambda v: str(v % 3 * 5), "category"),
        (lambda v: f"<{v}" if v % 4 == 1 else str(v), "number"),
        (lambda v: "none" if v % 3 else "1", "category"),
        (lambda v: f"name {v}", "identifier"),
    ],
)
def test_text_is_read_as_most_of_it_is_spelled(hasty, spell, kind):
    table = pd.DataFrame({"x": map(spell, range(1000, 3000)), "y": True})
    column = stage(table, group=False).columns[0]
    assert column.kind == kind
    if kind == "number":
        assert not np.isnan(column.reading.read(table.x.astype("string[pyarrow]"))).any()
        assert column.reading.spelling.decimal == ("," if "," in spell(9) else ".")


def test_gaps_that_depend_on_another_column_do_not_bias_the_rows():
    """The ill are seldom weighed, and 20 kg heavier. The observed weights average 73, and all of them 80."""
    rng = np.random.default_rng(0)
    ill = rng.random(6000) < 0.5
    weight = pd.Series(rng.normal(70 + 20 * ill, 5).round()).mask(rng.random(6000) < np.where(ill, 0.8, 0.05))
    released = stage(pd.DataFrame({"ill": ill, "weight": weight}), group=False)
    (_, (is_ill, _)), (column, (atoms, missing)) = released.draw(6000, rng)
    assert column.cells(atoms, rng).mean() == pytest.approx(80, abs=2)
    assert missing[is_ill == 1].mean() == pytest.approx(0.8, abs=0.08)


def test_a_person_counts_once(clinic, hasty):
    table = clinic[:900].assign(nr=np.arange(900)).loc[np.arange(900).repeat(4)]
    for visits, options in [(table, {"group": "nr"}), (table.rename(columns={"nr": "PatientID"}), {})]:
        released = stage(visits, **options)
        assert released.people == pytest.approx(900, abs=60)
        assert "each person in" in str(released.guarantee)


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        (lambda t: t.assign(email=[f"{i // 2}@x.org" for i in range(len(t))]).sample(frac=1), "'email' repeats"),
        (lambda t: t.assign(c7=np.arange(len(t)) // 3), "same 'c7' follow each other"),
        (lambda t: t[:500].loc[np.arange(2000) % 500], "repeat together"),
        (lambda t: t.assign(email=[f"{i % 9}@x.org" for i in range(len(t))]), "'email' looks like an identifier"),
        (lambda t: t.assign(patient_id=1, subject_id=2), "may stand for the person"),
    ],
)
def test_people_who_repeat_unnamed_are_refused(clinic, hasty, change, sign):
    with pytest.raises(MissDiffError, match=f"{sign}.*--group NAME"):
        fit(change(clinic[:2000]))


def test_taking_each_row_for_a_person_is_told(hasty):
    with pytest.warns(MissDiffWarning, match="Each row was taken for one person"):
        fit(pd.DataFrame({"ill": np.arange(500) % 2 == 0}))


def test_a_column_in_two_units_is_no_sign_of_people(clinic, hasty):
    assert stage(clinic.assign(inches=clinic.height / 2.54)).guarantee.group is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"epsilon": bad}, "epsilon must be") for bad in (0, -1, 21, np.inf, np.nan, True, "1")],
        *[({"delta": bad}, "delta must be") for bad in (0, 0.5, np.nan)],
        ({"delta": 1e-3}, "published whole"),
        ({"epsilon": 0.05}, "too small for epsilon 0.05"),
        ({"epsilon": None, "delta": 1e-6}, "Give epsilon too"),
        ({"bounds": {"agee": (0, 1)}}, "no such column"),
        ({"bounds": {"age": (5, 1)}}, "lowest and a highest"),
        ({"bounds": {"age": (0, np.inf, 3), "height": ("2020-01-01", "2021-01-01")}}, "does not fit"),
        ({"time": "seen"}, "Leave out time"),
    ],
)
def test_what_cannot_be_promised_is_refused(clinic, options, message):
    with pytest.raises(MissDiffError, match=message):
        fit(clinic, **options)


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_a_small_table_gets_the_same_message_at_any_size(clinic, rows):
    with pytest.raises(MissDiffError, match=r"too small for epsilon 1: it has about .* \(a noisy count\)"):
        fit(clinic[:rows], epsilon=1)


def test_multiple_imputation_is_refused(clinic):
    with pytest.raises(MissDiffError, match="no guarantee can cover them"):
        missdiff.multiple_impute(clinic, epsilon=1)


def test_the_extra_is_named_where_it_is_absent(clinic, monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    with pytest.raises(MissDiffError, match=r"\.\[dp\]"):
        fit(clinic)
