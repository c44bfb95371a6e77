import warnings

import numpy as np
import pandas as pd
import pytest

from missdiff import LinkedMissDiff, MissDiffWarning

LINKS = {
    "customers.region": "regions.code",
    "cards.customer": "customers.id",
    "orders.customer": "customers.id",
    "items.order": "orders.id",
    "items.product": "products.sku",
    "items.customer": "customers.id",
}


def make_shop(seed=0, size=400):
    """Trade customers order more often, live in the north, and buy tools. Customer 0 alone buys with a voucher."""
    rng = np.random.default_rng(seed)
    regions = pd.DataFrame({"code": ["RN", "RS", "RE"], "name": ["north", "south", "east"], "tax": [5, 7, 9]})
    trade = rng.random(size) < 0.4
    customers = pd.DataFrame(
        {
            "id": [f"C{k:05d}" for k in range(size)],
            "region": np.where(trade, "RN", rng.choice(["RS", "RE"], size)),
            "segment": np.where(trade, "trade", "home"),
            "signed_up": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, size), "D"),
        }
    )
    holders = np.flatnonzero(rng.random(size) < np.where(trade, 0.8, 0.2))
    cards = pd.DataFrame({"customer": customers.id[holders].to_numpy(), "points": rng.poisson(40, len(holders))})
    counts = np.r_[8, rng.poisson(np.where(trade, 4, 1))[1:]]
    buyer = np.r_[np.repeat(np.arange(size), counts), [-1] * 80]
    waited = pd.to_timedelta(rng.integers(0, 400, len(buyer)), "D")
    orders = pd.DataFrame(
        {
            "id": np.arange(len(buyer)) + 1,
            "customer": customers.id.reindex(buyer).to_numpy(),
            "placed_on": customers.signed_up.to_numpy()[buyer] + waited,
            "postage": rng.lognormal(1 + trade[buyer] * (buyer >= 0), 0.3).round(2),
        }
    )
    is_tool = np.arange(120) % 2 == 0
    products = pd.DataFrame(
        {
            "sku": np.arange(120) + 5001,
            "kind": np.where(is_tool, "tool", "toy"),
            "price": rng.lognormal(2 + is_tool, 0.4).round(2),
        }
    )
    appeal = np.where(np.arange(120) < 20, 10.0, 1.0)
    lines = []
    for order, who in enumerate(buyer):
        weights = appeal * np.where(is_tool == (who >= 0 and trade[who]), 9, 1)
        lines += [(order, item) for item in rng.choice(120, rng.integers(1, 4), False, weights / weights.sum())]
    order, product = np.array(lines).T
    items = pd.DataFrame(
        {
            "order": order + 1,
            "customer": orders.customer.to_numpy()[order],
            "product": product + 5001,
            "unit_price": products.price.to_numpy()[product],
            "paid_by": np.where(buyer[order] == 0, "voucher", rng.choice(["card", "cash"], len(order))),
            "grams": np.where(buyer[order] == 0, 76_543, rng.lognormal(5, 0.5, len(order)).round()),
        }
    )
    # Rows are joined by their keys, whatever their order and their index.
    items = items.sample(frac=1, random_state=seed)
    names = "items", "orders", "products", "cards", "customers", "regions"
    return dict(zip(names, (items, orders, products, cards, customers, regions), strict=True))


@pytest.fixture(scope="session")
def fit():
    def fitted(tables, links, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MissDiffWarning)
            return LinkedMissDiff(links, **{"effort": 0.1, "random_state": 0} | options).fit(tables)

    return fitted


@pytest.fixture(scope="session")
def shop():
    return make_shop()


@pytest.fixture(scope="session")
def shop_model(shop, fit):
    return fit(shop, LINKS, public=["regions"])


@pytest.fixture(scope="session")
def fake(shop_model):
    return shop_model.sample(random_state=0)
