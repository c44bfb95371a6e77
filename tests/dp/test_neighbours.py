"""Tables that differ by one person: each measurement moves by at most 1, and nothing else moves at all."""

import datetime
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from missdiff import MissDiff, MissDiffError
from missdiff.dp import people
from missdiff.dp.cells import SPELLINGS, as_texts
from missdiff.dp.files import read_table
from missdiff.dp.ledger import Ledger
from missdiff.dp.stage import release
from missdiff.settings import Settings

ODD_CELLS = [
    *(None, np.nan, pd.NaT, "", " ", "Zed", "NA", "(other)", "a\0b", "\1n5", "\ud800", "x" * 20_000, "1e99", "-$-5"),
    *("1,5", "1.234,5 €", "31/02/2020", "0000-00-00", "9999-12-31", "2020-01-01T00:00:00+99:99", "٣", "1.", "+.5e-9"),
    *("<0.5", "≥ -1e-3"),
    *(0, -0.0, True, 10**400, np.inf, 1e308, 5e-324, Decimal("sNaN"), Decimal("1e999999"), 1j, b"\xff", [1], {"a": 1}),
    *(datetime.date.max, datetime.time(1), pd.Timestamp.min, pd.Timedelta(1), np.datetime64("NaT", "s"), object()),
]


class Replay:
    """Gives a second run the noisy answers of the first, and checks how far each exact answer has moved."""

    def __init__(self, monkeypatch):
        self.first, self.at, self.moved = [], None, 0
        invoke = Ledger._invoke

        def replay(ledger, measurement, exact):
            if self.at is None:
                self.first.append((ledger.entries[-1], exact, invoke(ledger, measurement, exact)))
                return self.first[-1][2]
            entry, before, noisy = self.first[self.at]
            self.at += 1
            assert ledger.entries[-1] == entry
            if isinstance(exact, dict):
                distance = sum(abs(exact.get(key, 0) - before.get(key, 0)) for key in {*exact, *before})
            else:
                assert len(exact) == len(before)
                norm = np.inf if "LInf" in str(measurement.input_metric) else 1
                distance = np.linalg.norm(np.subtract(exact, before), norm)
            assert distance <= 1, entry.purpose
            self.moved += distance
            return noisy

        monkeypatch.setattr(Ledger, "_invoke", replay)

    def again(self):
        assert self.at in (None, len(self.first))
        self.at = 0


def with_rows(table, rows, at):
    """Another person's rows, put in at a position, with the dtypes kept."""
    dtypes = {name: "category" if dtype == "category" else dtype for name, dtype in table.dtypes.items()}
    added = pd.DataFrame({name: pd.Series([row[name] for row in rows], dtype=dtypes[name]) for name in table})
    return pd.concat([table[:at], added, table[at:]], ignore_index=True).astype(dtypes)


def test_every_measurement_moves_by_at_most_one(clinic, hasty, monkeypatch):
    rng, replay = np.random.default_rng(0), Replay(monkeypatch)
    table = clinic[:800].astype(dict.fromkeys(["town", "seen", "cost"], object))
    table = table.assign(when=pd.to_datetime(table.seen), ill=table.age > 50, note=np.arange(800).astype(str))
    settings = Settings(epsilon=10, columns={"note": "identifier"})
    release(table, settings, np.random.default_rng(0), None)
    usual = [table.iloc[at].to_dict() for at in range(3)]
    odd = [
        usual[0]
        | {"sex": "Zed", "height": height, "age": age, "when": pd.Timestamp("1700-01-01")}
        | {name: ODD_CELLS[rng.integers(len(ODD_CELLS))] for name in ("town", "seen", "cost")}
        for height, age in [(np.nan, 0), (np.inf, -(2**63)), (-1e308, 2**63 - 1), (170.123456, 40)]
    ]
    for row in usual + odd:
        replay.again()
        release(with_rows(table, [row], rng.integers(800)), settings, np.random.default_rng(0), None)
    assert replay.moved > 7 * 20


def test_nothing_but_the_noisy_answers_shapes_what_leaves(clinic, hasty, monkeypatch, tmp_path):
    """Given the same answers, a person with 200 odd rows changes no byte of the file, the rows or the messages."""
    table = clinic[:600].assign(patient_id=np.arange(600)).loc[np.arange(600).repeat(2)]
    rows = [
        {"sex": "Zed", "height": 300.123 + i, "age": 200, "town": f"Zed {i}", "seen": "?", "cost": "1,5"}
        | {"patient_id": 10**15}
        for i in range(200)
    ]
    replay, outputs = Replay(monkeypatch), []
    for real in (table, with_rows(table, rows, 300)):
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            model = MissDiff(epsilon=10, effort=0.02, random_state=0).fit(real)
            drawn = model.sample(gaps=True, random_state=0)
        model.save(tmp_path / "model")
        # The order of a file's two metadata entries varies.
        saved = (tmp_path / "model").read_bytes()
        saved = saved[8 + int.from_bytes(saved[:8], "little") :]
        messages = [str(warning.message) for warning in told]
        outputs.append((saved, drawn.to_csv(), repr(drawn.sex.dtype), model.summary(plan=True), messages))
        replay.again()
    assert outputs[0] == outputs[1]
    assert replay.moved


def test_one_cell_does_not_decide_the_dtypes_of_an_array():
    texts = np.array([["a", "b"]] * 3, dtype=object)
    other = np.vstack([texts, np.array([[1, datetime.datetime(2020, 1, 1)]], dtype=object)])
    (first, container), (second, other_container) = read_table(texts), read_table(other)
    assert first.dtypes.equals(second.dtypes)
    assert container == other_container
    with pytest.raises(MissDiffError, match="masked array"):
        read_table(np.ma.masked_array([[1, 2]]))


def test_a_cell_that_python_cannot_hold_raises_nothing(hasty, monkeypatch):
    def table(text, ticks, digits):
        times = pa.array([0] * 900 + [ticks]).cast(pa.timestamp("s", "Europe/Paris"))
        days = pa.array([0] * 900 + [min(ticks, 2**31 - 1)], pa.int32()).cast(pa.date32())
        texts = pa.array([b"a"] * 900 + [text]).view(pa.string())
        money = pa.array([1] * 900 + [10**digits], pa.decimal256(76, 0))
        typed = {"text": texts, "time": times, "day": days, "money": money, "none": pa.nulls(901)}
        return pa.table(typed | {f"{name} label": cells for name, cells in typed.items()})

    replay, kinds = Replay(monkeypatch), {f"{name} label": "category" for name in ("text", "time", "day", "money")}
    for real in (table(b"a", 0, 0)[:900], table(b"\xff\xfe", 2**62, 75)):
        release(read_table(real)[0], Settings(epsilon=20, columns=kinds), np.random.default_rng(0), None)
        replay.again()


def test_a_cell_is_read_by_itself_and_raises_nothing():
    texts = as_texts(pd.Series(ODD_CELLS, dtype=object))
    assert texts.equals(pd.concat([as_texts(pd.Series([c], dtype=object)) for c in ODD_CELLS], ignore_index=True))
    for reading in SPELLINGS:
        np.testing.assert_array_equal(reading.read(texts)[::-1], reading.read(texts[::-1]))
        np.testing.assert_array_equal(reading.read(texts)[:12], reading.read(texts[:12]))


def test_the_signs_of_repeating_people_move_by_at_most_one():
    rng, highest = np.random.default_rng(0), np.zeros(3)

    def scores(rows):
        first, second = (pd.factorize(np.where(c < 0, np.nan, c), sort=True)[0] for c in rows.T)
        return np.array([people._repeating_keys(first), people._runs(first), people._repeating_pairs(first, second)])

    for _ in range(600):
        rows = rng.integers(-1, 25, (14, 2)).repeat(rng.integers(1, 4, 14), axis=0)
        more = np.insert(rows, rng.integers(len(rows) + 1), rng.integers(-1, 25, 2), axis=0)
        assert np.abs(scores(more) - scores(rows)).max() <= 1
        highest = np.maximum(highest, scores(rows))
    assert highest.min() >= 4


@pytest.fixture
def audit(monkeypatch, hasty, real_noise):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import private_audit

    return private_audit


def test_an_audit_finds_no_more_than_epsilon(audit):
    assert audit.audit(1, runs=25) < 1


def test_the_audit_fails_without_the_noise(audit):
    with audit.without_noise():
        assert audit.audit(1, runs=25) > 1
