import numpy as np
import pandas as pd
import pytest

ROUNDED = ", up to rounding"
# The text of the rule, the result as a function of the table, and its decimals.
FORMULAS = {
    "y = price * quantity": (lambda t: t.price * t.quantity, 2),
    "y = price * boxes": (lambda t: t.price * t.boxes, 2),
    "y = price * kg" + ROUNDED: (lambda t: t.price * t.kg, 2),
    "y = 1.19 * price * quantity" + ROUNDED: (lambda t: 1.19 * t.price * t.quantity, 2),
    "y = 10000 * kg / cm^2" + ROUNDED: (lambda t: t.kg / (t.cm / 100) ** 2, 1),
    "y = kg / cm": (lambda t: t.kg / t.cm, 20),
    "y = 100 * boxes / cm" + ROUNDED: (lambda t: 100 * t.boxes / t.cm, 1),
    "y = 2.2046 * kg" + ROUNDED: (lambda t: 2.2046 * t.kg, 1),
    "y = 1.8 * celsius + 32" + ROUNDED: (lambda t: 1.8 * t.celsius + 32, 0),
    "y = 0.25 * price + 0.75 * kg" + ROUNDED: (lambda t: 0.25 * t.price + 0.75 * t.kg, 1),
}


def inputs(rng, rows=800):
    return pd.DataFrame(
        {
            "price": rng.lognormal(3, 0.7, rows).round(2),
            "quantity": rng.integers(1, 9, rows),
            "boxes": rng.integers(0, 60, rows),
            "kg": rng.uniform(45, 120, rows).round(1),
            "cm": rng.integers(150, 200, rows),
            "celsius": rng.normal(10, 9, rows).round(1),
        }
    )


@pytest.mark.parametrize("text", FORMULAS)
def test_a_formula_is_found_and_holds_in_any_order(case, hide, rng, text):
    formula, decimals = FORMULAS[text]
    frame = inputs(rng)
    found = case(hide(frame.assign(y=formula(frame).round(decimals)))).reload()
    assert [rule for rule in found.rules if " = " in rule] == [text]
    for out in found.outputs(orders=4):
        assert np.allclose(out.y, formula(out), rtol=1e-6, atol=0.501 * 10.0**-decimals)


def test_a_result_that_was_computed_before_its_inputs_were_rounded(case, hide, rng):
    kg, metres = rng.uniform(45, 120, 800), rng.uniform(1.5, 2, 800)
    found = case(hide(pd.DataFrame({"kg": kg.round(1), "m": metres.round(2), "bmi": (kg / metres**2).round(2)})))
    assert "bmi = kg / m^2" + ROUNDED in found.rules
    for out in found.outputs(orders=3):
        assert np.allclose(out.bmi, out.kg / out.m**2, rtol=0.01)


def test_a_total_that_is_off_by_a_cent(case, hide, rng):
    a, b = rng.gamma(2, 30, (2, 800))
    found = case(hide(pd.DataFrame({"a": a, "b": b, "total": a + b}).round(2)))
    assert "total = a + b" + ROUNDED in found.rules
    for out in found.outputs(orders=3):
        assert np.allclose(out.total, out.a + out.b, rtol=0, atol=0.011)


def test_a_rate_of_nothing_may_be_zero(case, hide, rng):
    views = (rng.random(1500) < 0.8) * rng.integers(1, 300, 1500)
    clicks = rng.binomial(views, rng.random(1500))
    frame = pd.DataFrame({"views": views, "clicks": clicks, "rate": (clicks / np.maximum(views, 1)).round(3)})
    found = case(hide(frame))
    assert "rate = clicks / views" + ROUNDED in found.rules
    for out in found.outputs(orders=3):
        assert (out.views == 0).any()
        assert np.allclose(out.rate, out.clicks / np.maximum(out.views, 1), rtol=0, atol=0.000501)


def test_a_quantity_divides_a_known_total(case, rng):
    frame = inputs(rng)[["price", "boxes"]]
    found = case(frame.assign(total=(frame.price * frame.boxes).round(2)))
    assert found.structure.constraints(found.ranges, protect=False).arranged([2, 0, 1], np.arange(3)) == [0, 1, 2]
    for seed in range(4):
        assert set(found.sample(seed, total=17 * 23 * 1.01).boxes) == {17, 23}


@pytest.mark.parametrize("rows", [12, 60, 2000])
def test_a_noisy_formula_is_no_rule(case, rng, rows):
    frame = inputs(rng, rows)
    noise = rng.lognormal(0, 0.01, (2, rows))
    frame = frame.assign(y=(frame.price * frame.cm * noise[0]).round(2), z=(2.2 * frame.kg * noise[1]).round(1))
    assert not [rule for rule in case(frame).rules if " = " in rule]


def test_one_exception_is_no_rule(case, rng):
    frame = inputs(rng, 5000)
    frame["y"] = (frame.price * frame.quantity + 0.25 * (frame.index == 4999)).round(2)
    assert not [rule for rule in case(frame).rules if " = " in rule]


@pytest.mark.parametrize("rows", [8, 19, 60, 300])
def test_independent_positive_columns_have_no_formula(case, hide, rng, rows):
    frame = pd.DataFrame({f"c{k}": rng.lognormal(k % 4, 0.6, rows).round(k % 3) for k in range(40)})
    assert case(frame).rules == case(hide(frame)).rules == []


def test_a_loop_of_products_is_kept(case, rng):
    income, costs, people, output = rng.lognormal(3, 0.5, (4, 400))
    frame = pd.DataFrame({"income": income, "costs": costs})
    frame = frame.assign(a_each=income / people, b_each=costs / people, a_share=income / output, b_share=costs / output)
    rules = ["b_each = a_each * costs / income", "b_each = a_each * b_share / a_share"]
    table = case(frame, rules=rules, find_rules=False)
    assert table.limits("b_share", income=20, costs=22, a_share=1) == pytest.approx((1.1, 1.1))
    for rows in table.outputs(3):
        np.testing.assert_allclose(rows.b_each / rows.a_each, rows.costs / rows.income, rtol=1e-5)
        np.testing.assert_allclose(rows.b_each / rows.a_each, rows.b_share / rows.a_share, rtol=1e-5)


def test_a_formula_reaches_a_looked_up_number_in_spite_of_float32(case, rng):
    metres = rng.integers(1, 35, 600) * 1000
    logs = np.log(metres).round(4)
    frame = pd.DataFrame({"metres": metres, "log": logs.astype("float32"), "square": (logs**2).astype("float32")})
    table = case(frame.astype(float), rules=["square = log^2", "metres determines log"], find_rules=False)
    for square, log in set(zip(table.frame.square, table.frame.log, strict=True)):
        assert table.limits("log", square=square) == pytest.approx((log, log))


def test_the_linearisation_of_products_is_no_rule(case):
    rng = np.random.default_rng(5)
    days, daily = np.rint(rng.normal(30.5, 2, 80)), rng.uniform(0, 8, 80)
    used, heat = (daily * days).round(), (daily * 1.016 + 0.06 * rng.normal(size=80)).clip(0).round(1)
    frame = pd.DataFrame(
        {"days": days, "used": used, "daily": used / days, "heat": heat, "therms": (heat * days).round(1)}
    )
    assert not [text for text in case(frame).rules if text.endswith(ROUNDED)]


def test_a_local_day_is_no_rounded_time(case, rng):
    local = pd.Timestamp("2013") + pd.to_timedelta(rng.integers(0, 365, 2000) * 24 + rng.integers(5, 24, 2000), "h")
    frame = pd.DataFrame({"day": local.normalize(), "time": local.tz_localize("America/New_York").tz_convert("UTC")})
    assert not [text for text in case(frame).rules if text.endswith(ROUNDED)]


def test_three_factors_of_a_known_product_are_found(case, rng):
    frame = pd.DataFrame(rng.integers(10, 120, (200, 3)), columns=[*"whd"])
    found = case(frame.assign(volume=frame.prod(axis=1)))
    out = found.impute(0, found.frame[:40].assign(w=np.nan, h=np.nan, d=np.nan))
    assert (out.w * out.h * out.d == out.volume).all()
