"""Six tables, three deep, whose relations are known: see `make_shop`."""

import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from missdiff import LinkedMissDiff, MissDiff, MissDiffError, MissDiffWarning


def orders_of(tables):
    return tables["orders"].merge(tables["customers"].rename(columns={"id": "customer"}))


def items_of(tables):
    orders = orders_of(tables).rename(columns={"id": "order", "customer": "buyer"})
    return tables["items"].merge(orders).merge(tables["products"].rename(columns={"sku": "product"}))


def test_every_key_joins_and_none_is_real(shop, shop_model, fake):
    real_keys = set()
    for source, target in shop_model.links.items():
        (child, column), (parent, key) = source.split("."), target.split(".")
        assert fake[parent][key].is_unique
        assert fake[child][column].dropna().isin(fake[parent][key]).all()
        real_keys |= set(shop[parent][key])
    for name, table in fake.items():
        assert list(table.dtypes.items()) == list(shop[name].dtypes.items())
        assert len(table) == pytest.approx(len(shop[name]), rel=0.2)
        assert not table.filter(regex="^(id|sku|code|customer|order|product|region)$").isin(real_keys).any(axis=None)


def test_the_number_of_children_depends_on_the_parent(fake):
    customers = fake["customers"].set_index("id")
    counts = fake["orders"].customer.value_counts().reindex(customers.index, fill_value=0)
    assert counts.groupby(customers.segment).mean().to_dict() == pytest.approx({"home": 1, "trade": 4}, rel=0.25)
    assert (counts[customers.segment == "home"] == 0).mean() == pytest.approx(np.exp(-1), abs=0.1)
    assert fake["orders"].customer.isna().sum() == 80
    assert fake["items"].order.nunique() == len(fake["orders"])


def test_a_one_to_one_link_stays_so(shop, fake):
    assert fake["cards"].customer.is_unique
    real, drawn = (
        tables["customers"].id.isin(tables["cards"].customer).groupby(tables["customers"].segment).mean().to_dict()
        for tables in (shop, fake)
    )
    assert drawn == pytest.approx(real, abs=0.12)


def test_children_depend_on_parents_and_grandparents(fake):
    orders, items = orders_of(fake), items_of(fake)
    assert np.log(orders.postage).groupby(orders.segment).mean().tolist() == pytest.approx([1, 2], abs=0.15)
    assert (items.kind == "tool").groupby(items.segment).mean().tolist() == pytest.approx([0.1, 0.9], abs=0.2)


def test_rules_hold_across_links(shop_model, fake):
    orders, items = orders_of(fake), items_of(fake)
    assert (orders.placed_on >= orders.signed_up).all()
    assert (items.unit_price == items.price).all()
    assert (items.customer == items.buyer).all()
    assert "customers.signed_up <= placed_on" in shop_model.rules_["orders"]


def test_a_second_parent_keeps_its_popularity_and_its_pairs_unique(shop, fake):
    real, drawn = (tables["items"]["product"].value_counts(normalize=True).head(20).sum() for tables in (shop, fake))
    assert drawn == pytest.approx(real, abs=0.12)
    assert not fake["items"].duplicated(["order", "product"]).any()


def test_a_public_table_is_kept(shop, fake):
    assert sorted(fake["regions"][["name", "tax"]].values.tolist()) == [["east", 9], ["north", 5], ["south", 7]]
    customers = fake["customers"].merge(fake["regions"], left_on="region", right_on="code")
    assert ((customers.name == "north") == (customers.segment == "trade")).all()


def test_what_one_customer_has_on_many_orders_is_one_persons(shop, shop_model, fake, tmp_path):
    assert shop["items"].query("paid_by == 'voucher'").order.nunique() == 8
    assert "voucher" not in set(fake["items"].paid_by)
    assert fake["items"].grams.max() < 2000
    shop_model.save(path := tmp_path / "shop.missdiff")
    content = path.read_bytes()
    assert b"cash" in content
    for secret in (b"voucher", b"76543", b"C000", b'"RN"'):
        assert secret not in content


def test_a_parents_value_is_not_shared_by_its_many_children(shop, shop_model, fake):
    """Each price is on many customers' items, but it is one product's."""
    items = shop_model._tables["items"]
    assert not len(items.fitted.transforms[items.variable_at["products.price"]].point_masses)
    assert fake["products"].price.max() < shop["products"].price.max()


def test_a_saved_model_draws_the_same_tables(shop, shop_model, tmp_path):
    shop_model.save(path := tmp_path / "shop.missdiff")
    loaded = LinkedMissDiff.load(path)
    assert (loaded.links, loaded.summary()) == (shop_model.links, shop_model.summary())
    expected, drawn = shop_model.sample(scale=0.5, random_state=1), loaded.sample(scale=0.5, real=shop, random_state=1)
    assert (len(drawn["customers"]), len(drawn["regions"])) == (200, 3)
    for name, table in expected.items():
        pd.testing.assert_frame_equal(drawn[name], table)
    with pytest.warns(MissDiffWarning, match="not checked for copies"):
        loaded.sample(scale=0.1)
    with pytest.raises(MissDiffError, match="model of linked tables"):
        MissDiff.load(path)

    with zipfile.ZipFile(newer := tmp_path / "newer.missdiff", "w") as archive:
        archive.writestr("linked.json", '{"format": 99}')
    with pytest.raises(MissDiffError, match="newer version"):
        LinkedMissDiff.load(newer)
    path.write_bytes(path.read_bytes().replace(b"north", b"nerth", 1))
    with pytest.raises(MissDiffError, match="damaged"):
        LinkedMissDiff.load(path)


def test_gaps_are_filled_from_parents_and_from_children(shop, shop_model):
    rng, customers, items = np.random.default_rng(0), shop["customers"], shop["items"]
    gappy = shop | {
        "customers": customers.assign(signed_up=customers.signed_up.mask(rng.random(len(customers)) < 0.3)),
        "items": items.assign(unit_price=items.unit_price.mask(rng.random(len(items)) < 0.3)),
        "cards": pl.from_pandas(shop["cards"]),
    }
    filled = shop_model.impute(gappy, random_state=0)
    orders = orders_of(filled)
    assert filled["customers"].signed_up.notna().all()
    assert (orders.placed_on >= orders.signed_up).all()
    pd.testing.assert_frame_equal(filled["items"], items)
    pd.testing.assert_frame_equal(filled["orders"], shop["orders"])
    assert filled["cards"].equals(gappy["cards"])
