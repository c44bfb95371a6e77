"""Other ways in which tables are joined, and keys that are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from missdiff import LinkedMissDiff, MissDiffError, MissDiffWarning
from missdiff import fit as training


def test_two_links_to_one_table(fit):
    """Clubs play within their league, never against themselves, and once at home against each other."""
    rng = np.random.default_rng(0)
    clubs = pd.DataFrame({"id": np.arange(120), "league": np.repeat(["a", "b"], 60)})
    home = np.repeat(np.arange(120), 8)
    away = home // 60 * 60 + (home + np.concatenate([rng.permutation(59)[:8] + 1 for _ in range(120)])) % 60
    games = pa.table({"home": home, "away": away})
    fake = fit({"clubs": clubs, "games": games}, {"games.home": "clubs.id", "games.away": "clubs.id"}).sample(
        random_state=0
    )
    assert fake["games"].schema == games.schema
    games, league = fake["games"].to_pandas(), fake["clubs"].set_index("id").league
    assert len(games) == 960
    assert (games.home != games.away).all()
    assert not games.duplicated().any()
    assert (games.home.map(league) == games.away.map(league)).mean() > 0.85


def test_people_own_their_rows_and_keep_to_their_doctor(fit):
    """There are more drugs than patients, and a lookup of wards that is not public."""
    rng = np.random.default_rng(0)
    whose = np.repeat(np.arange(90), 6)
    ward = rng.choice(3, len(whose), p=[0.7, 0.2, 0.1])
    tables = {
        "patients": pd.DataFrame({"id": np.arange(90), "name": [f"Ann Lee {n}" for n in range(90)]}),
        "staff": pd.DataFrame({"id": np.arange(60), "grade": rng.integers(1, 4, 60)}),
        "drugs": pd.DataFrame({"id": np.arange(200)}),
        "wards": pd.DataFrame({"id": ["w1", "w2", "w3"], "name": ["Elm", "Oak", "Ash"]}),
        "visits": pd.DataFrame(
            {
                "who": whose,
                "seen_by": rng.integers(0, 60, 90)[whose],
                "drug": pd.Series(rng.integers(0, 200, len(whose))).mask(rng.random(len(whose)) < 0.3),
                "ward": np.array(["w1", "w2", "w3"])[ward],
                "fee": rng.normal(100 + 50 * ward, 5).round(),
            }
        ),
    }
    parents = {"who": "patients", "seen_by": "staff", "drug": "drugs", "ward": "wards"}
    model = fit(tables, {f"visits.{column}": f"{parent}.id" for column, parent in parents.items()})
    assert "visits.who -> patients.id, which owns the rows" in model.summary()
    fake = model.sample(random_state=0, gaps=True)
    visits = fake["visits"]
    assert (visits.groupby("who").seen_by.nunique() == 1).all()
    assert visits.drug.isna().mean() == pytest.approx(0.3, abs=0.08)
    wards = visits.groupby("ward").fee.agg(["size", "median"]).sort_values("size")
    assert (wards["size"] / len(visits)).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.08)
    assert wards["median"].tolist() == pytest.approx([200, 150, 100], abs=10)
    assert not fake["wards"].name.isin(tables["wards"].name).any()


def test_a_link_that_another_implies_in_only_some_rows(fit):
    """A test has a patient, and may have been made during a stay. A stay's key is also that of its bill."""
    rng = np.random.default_rng(0)
    stays = pd.DataFrame({"id": np.arange(200), "patient": rng.integers(0, 100, 200), "nights": rng.poisson(4, 200)})
    stay = np.r_[rng.integers(0, 200, 300), [-1] * 200]
    patient = np.where(stay >= 0, stays.patient.to_numpy()[stay], rng.integers(0, 100, 500))
    tables = {
        "patients": pd.DataFrame({"id": np.arange(100), "age": rng.integers(20, 90, 100)}),
        "stays": stays,
        "tests": pd.DataFrame({"patient": patient, "stay": stays.id.reindex(stay).to_numpy()}),
        "bills": pd.DataFrame({"stay": np.arange(200)}),
        "payments": pd.DataFrame({"bill": np.r_[0, np.arange(150)], "paid": rng.normal(50, 9, 151)}),
    }
    links = {"stays.patient": "patients.id", "tests.patient": "patients.id", "tests.stay": "stays.id"}
    fake = fit(tables, links | {"bills.stay": "stays.id", "payments.bill": "bills.stay"}).sample(random_state=0)
    tests = fake["tests"]
    assert tests.patient.isin(fake["patients"].id).all()
    assert tests.stay.isna().sum() == 200
    during = tests.dropna()
    assert (during.stay.map(fake["stays"].set_index("id").patient) == during.patient).all()
    assert fake["bills"].stay.tolist() == fake["stays"].id.tolist()
    assert fake["payments"].bill.isin(fake["bills"].stay).all()


def test_a_parent_is_a_copy_whatever_its_number_of_children(fit):
    rng = np.random.default_rng(0)
    parents = pd.DataFrame(rng.integers(0, 8, (150, 4)), columns=list("abcd")).drop_duplicates()
    children = pd.DataFrame({"of": rng.choice(parents.index, 600)})
    model = fit({"p": parents.reset_index(), "c": children}, {"c.of": "p.index"})
    copies = [len(model.sample(scale=5, real=real, random_state=0)["p"].merge(parents)) for real in (None, False)]
    assert copies[0] == 0 < copies[1]


@pytest.fixture
def pair():
    customers = pd.DataFrame({"id": [1, 2, 3], "boss": [None, 1, 1], "age": [30, 40, 50]})
    return {"customers": customers, "orders": pd.DataFrame({"id": [7, 8, 9], "customer": [1, 1, 2]})}


LINK = {"orders.customer": "customers.id"}


def test_tiny_tables_and_a_cycle_that_is_broken(pair):
    model = LinkedMissDiff(LINK | {"customers.boss": "customers.id"}, columns={"customers.boss": "ignore"}, effort=0.05)
    with pytest.warns(MissDiffWarning, match="refunds: 'customer' looks like a foreign key"):
        model.fit(pair | {"refunds": pair["orders"]})
    fake = model.sample(real=False)
    assert fake["customers"].boss.isna().all()
    assert fake["orders"].customer.isin(fake["customers"].id).all()


@pytest.mark.parametrize(
    ("links", "change", "options", "message"),
    [
        (LINK, {"orders.customer": [1, 4, 5]}, {}, "points nowhere in 2 rows, of which the first is row 2"),
        (LINK, {"customers.id": [1, 2, 2]}, {}, "customers.id has duplicates.*row 3"),
        (LINK, {"customers.id": [1, 2, None]}, {}, "customers.id is missing in row 3"),
        ({"customers.boss": "customers.id"}, {}, {}, "cycle.*customers.boss -> customers.id"),
        (LINK | {"customers.age": "orders.id"}, {}, {}, "cycle.*customers.age -> orders.id"),
        ({("orders.id", "orders.customer"): ("customers.age", "customers.id")}, {}, {}, "several columns"),
        ({"orders.id,customer": "customers.age,id"}, {}, {}, "several columns"),
        ({"order.customer": "customers.id"}, {}, {}, "The tables are 'customers', 'orders'"),
        (["orders.customer"], {}, {}, "links must map"),
        (LINK, {}, {"public": ["orders"]}, "'orders' is public, but points to 'customers'"),
        (LINK, {}, {"public": ["order"]}, "Did you mean 'orders'"),
        (LINK, {}, {"options": {"orders": {"tim": "id"}}}, "Did you mean 'time'"),
        (LINK, {}, {"rules": {"orders": ["id > customers.aeg"]}}, "In table 'orders'"),
        (LINK, {}, {"epsilon": 1}, "cannot be made differentially private"),
    ],
)
def test_mistakes_are_refused_before_training(pair, monkeypatch, links, change, options, message):
    monkeypatch.setattr(training, "TrainingTask", None)
    for name, cells in change.items():
        table, column = name.split(".")
        pair[table][column] = cells
    with pytest.raises(MissDiffError, match=message):
        LinkedMissDiff(links, **options).fit(pair)
