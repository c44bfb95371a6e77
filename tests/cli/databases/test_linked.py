"""All the tables of a database at once, joined by its own foreign keys."""

import numpy as np
import pytest

from missdiff.io.databases import writer

QUICK = "--effort", "0.05", "--seed", "0"
TABLES = ["notes", "patients", "visits", "wards"]
JOINED = "FROM visits v JOIN patients p ON v.patient = p.id JOIN wards w ON v.ward = w.code"


def fill(database):
    """Men's visits cost 100 more. There are no notes."""
    rng = np.random.default_rng(0)
    patients = ", ".join(f"('P{n:03}', '{'FM'[n % 2]}')" for n in range(80))
    whose = np.repeat(np.arange(80), rng.integers(0, 4, 80))
    visits = ", ".join(
        f"({n + 1}, 'P{who:03}', {n % 3 + 1}, {rng.normal(50 + who % 2 * 100, 9):.2f})" for n, who in enumerate(whose)
    )
    database.run(
        "CREATE TABLE wards (code INTEGER PRIMARY KEY, name TEXT);"
        "CREATE TABLE patients (id VARCHAR(4) PRIMARY KEY, sex VARCHAR(1));"
        "CREATE TABLE visits (id INTEGER PRIMARY KEY, patient VARCHAR(4) REFERENCES Patients, "
        "ward INTEGER REFERENCES wards (code), cost DOUBLE PRECISION);"
        "CREATE TABLE notes (visit INTEGER REFERENCES visits (id), written DATE);"
        "INSERT INTO wards VALUES (1, 'east'), (2, 'west'), (3, 'north');"
        f"INSERT INTO patients VALUES {patients}; INSERT INTO visits VALUES {visits};"
    )
    return database


def foreign_keys(database):
    sql = {
        "sqlite": 'SELECT name, "table" FROM sqlite_schema, pragma_foreign_key_list(name)',
        "duckdb": "SELECT table_name, referenced_table FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY'",
        "postgresql": "SELECT conrelid::regclass, confrelid::regclass FROM pg_constraint WHERE contype = 'f'",
    }
    return sorted(database.rows(sql[database.kind]))


@pytest.mark.parametrize("kind", ["sqlite", "duckdb", "postgresql"])
def test_a_database_comes_out_whole_with_its_keys(missdiff, new_database, kind, monkeypatch):
    real, fake = fill(new_database(kind)), new_database(kind)
    real.run("CREATE VIEW costly AS SELECT * FROM visits WHERE cost > 100")
    result = missdiff("synthesize", real, "-o", fake, "--public", "wards", *QUICK)
    assert result.status == 0, result.err
    assert [name for name in fake.tables() if "autoindex" not in name] == TABLES
    assert foreign_keys(fake) == [("notes", "visits"), ("visits", "patients"), ("visits", "wards")]
    assert fake.types("notes") == real.types("notes")
    assert fake.rows(f"SELECT count(*) {JOINED}") == fake.rows("SELECT count(*) FROM visits")
    women, men = (float(cost) for (cost,) in fake.rows(f"SELECT avg(cost) {JOINED} GROUP BY sex ORDER BY sex"))
    assert men - women == pytest.approx(100, abs=20)
    assert sorted(fake.rows("SELECT name FROM wards")) == [("east",), ("north",), ("west",)]
    for keys in ("SELECT id FROM patients", "SELECT id FROM visits", "SELECT code FROM wards"):
        assert set(fake.rows(keys)).isdisjoint(real.rows(keys))

    before = fake.rows("SELECT * FROM patients")
    assert "already has a table" in missdiff("synthesize", real, "-o", fake, *QUICK).err
    assert "would replace the input" in missdiff("synthesize", real, "-o", real, "--replace", *QUICK).err
    assert missdiff("fit", real, "-o", "clinic.missdiff", *QUICK).status == 0

    copy = writer.Staged.copy

    def fail_at_the_visits(staged, database, target, constraints):
        copy(staged, database, target, constraints)
        if target.name == "visits":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(writer.Staged, "copy", fail_at_the_visits)
        assert missdiff("sample", "clinic.missdiff", "-o", fake, "--replace").status != 0
    assert fake.rows("SELECT * FROM patients") == before

    result = missdiff("sample", "clinic.missdiff", "-o", fake, "--replace", "--scale", "2", "--real", real)
    assert result.status == 0, result.err
    assert fake.rows("SELECT count(*) FROM patients") == [("160",)]
    assert len(foreign_keys(fake)) == 3


def test_a_named_table_is_taken_alone(missdiff, new_database):
    real, fake = fill(new_database("sqlite")), new_database("sqlite")
    assert missdiff("synthesize", real, "--table", "patients", "-o", fake, *QUICK).status == 0
    assert fake.tables() == ["patients"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE visits SET patient = 'P999' WHERE id = 7", "visits.patient points nowhere in row 7"),
        ("ALTER TABLE patients ADD mother REFERENCES patients", '--column "patients.mother=ignore"'),
        ("CREATE TABLE t (a, b, FOREIGN KEY (a, b) REFERENCES visits (id, ward))", "(t.a, t.b) has several columns"),
        ("CREATE TABLE t (a REFERENCES gone)", "points to 'gone', which is no table"),
    ],
)
def test_faulty_keys_are_refused(missdiff, new_database, tmp_path, change, message):
    real = fill(new_database("sqlite"))
    real.run(change)
    result = missdiff("synthesize", real, "-o", "fake.sqlite")
    assert (result.status, message in result.err) == (2, True), result.err
    assert [path.name for path in tmp_path.iterdir()] == ["clinic0.sqlite"]
