"""Several files that are joined by --link."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from missdiff.cli import linked

FILES = "customers.csv", "orders.parquet"
LINK = "--link", "orders.customer=customers.id"
QUICK = "--effort", "0.05", "--seed", "0"


@pytest.fixture(autouse=True)
def files(missdiff):
    rng = np.random.default_rng(0)
    since = rng.integers(1990, 2020, 100)
    pd.DataFrame({"id": np.arange(100) + 1, "since": since}).to_csv(FILES[0], index=False, sep=";")
    whose = np.repeat(np.arange(100), rng.integers(0, 4, 100))
    orders = {"customer": (whose + 1).astype(str), "year": since[whose] + rng.integers(0, 9, len(whose))}
    pd.DataFrame(orders).assign(parcel=7).to_parquet(FILES[1])


def test_files_go_to_a_folder_in_their_own_formats(missdiff):
    options = "--rule", "orders: year >= customers.since", "--no-find-rules", "--column", "orders.parcel=ignore"
    result = missdiff("synthesize", *FILES, *LINK, "-o", "fake", *options, *QUICK)
    assert result.status == 0, result.err
    customers, orders = pd.read_csv("fake/customers.csv", sep=";"), pd.read_parquet("fake/orders.parquet")
    joined = orders.astype({"customer": int}).merge(customers, left_on="customer", right_on="id")
    assert len(joined) == len(orders) > 100
    assert (joined.year >= joined.since).all()
    assert orders.parcel.isna().all()
    assert customers.id.min() > 100

    assert missdiff("fit", "fake", *LINK, "-o", "shop.missdiff", *QUICK).status == 0
    assert missdiff("sample", "shop.missdiff", "-o", "fake.sqlite").status == 0
    with closing(sqlite3.connect("fake.sqlite")) as connection:
        assert connection.execute("""SELECT "table" FROM pragma_foreign_key_list('orders')""").fetchall()
        assert not connection.execute("PRAGMA foreign_key_check").fetchall()
    assert "linked tables" in missdiff("impute", FILES[0], "--model", "shop.missdiff", "-o", "filled.csv").err


def test_a_failure_leaves_the_folder_as_it_was(missdiff, monkeypatch):
    Path("fake").mkdir()
    Path("fake/customers.csv").write_text("old")
    write = linked._write

    def fail_at_the_end(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(linked, "_write", fail_at_the_end)
    assert missdiff("synthesize", *FILES, *LINK, "-o", "fake", *QUICK).status != 0
    assert {path.name: path.read_text() for path in Path("fake").iterdir()} == {"customers.csv": "old"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "fake"], "No link joins the tables"),
        ([*LINK, "-o", "fake.csv"], "can hold only one table"),
        ([*LINK, "-o", "."], "would change customers.csv"),
        ([*LINK, "-o", "fake", "--epsilon", "1"], "cannot be made differentially private"),
        ([*LINK, "-o", "fake", "--rows", "10"], "Give --scale instead"),
        ([*LINK, "-o", "fake", "--rule", "year > 0"], 'as in "TABLE: year > 0"'),
        (["--link", "orders.custmer=customers.id", "-o", "fake"], "Did you mean 'customer'?"),
        (["--link", "customers.id=orders.customer", "-o", "fake"], "orders.customer has duplicates"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(missdiff, arguments, message):
    result = missdiff("synthesize", *FILES, *arguments)
    assert (result.status, message in result.err) == (2, True), result.err
    assert sorted(path.name for path in Path().iterdir()) == sorted(FILES)
