import numpy as np
import pandas as pd
import pytest

from missdiff.errors import MissDiffError


@pytest.fixture
def loans(rng):
    has_loan = rng.random(600) < 0.4
    amount, rate = np.where(has_loan, rng.gamma(3, [[1000], [2]], (2, 600)), np.nan)
    frame = pd.DataFrame({"has_loan": np.where(has_loan, "yes", "no"), "amount": amount, "rate": rate})
    return frame.assign(age=rng.integers(20, 80, 600))


@pytest.mark.parametrize("missing", [0, 0.3, 0.5])
def test_dependents_are_blank_exactly_where_the_gate_is_closed(case, hide, loans, missing):
    found = case(hide(loans, missing))
    assert found.gates == ['amount, rate when has_loan == "no"']
    for out in [*found.outputs(), *found.reload().outputs(orders=1)]:
        assert out.has_loan.notna().all()
        assert out.amount.isna().equals(out.has_loan == "no")
        assert out.rate.isna().equals(out.has_loan == "no")


def test_an_observed_or_given_dependent_opens_the_gate(case, hide, loans):
    found = case(hide(loans))
    assert (found.impute(0).has_loan[found.frame.amount.notna()] == "yes").all()
    assert found.limits("has_loan", amount=500) == {"yes"}
    with pytest.raises(MissDiffError, match="not applicable: amount, rate when"):
        found.structure.check(found.row(amount=500, has_loan="no"))


def test_an_observed_cell_behind_a_closed_gate_stays(case, loans):
    found = case(loans)
    odd = loans[:1].assign(has_loan="no", amount=123.0)
    assert not found.structure.inapplicable(found.schema.encode(odd)).any()
    assert found.draw(found.structure.extend(found.schema.encode(odd)), 0, protect=False)[0, 1] == 123


def test_blanks_say_nothing_of_a_gate_that_goes_missing_with_them(case, hide, loans):
    apart = case(hide(loans))
    assert apart.structure.gates[0].blank_rate == pytest.approx(0.3**2, abs=0.05)
    loans.loc[:59, ["has_loan", "amount", "rate"]] = np.nan
    together = case(loans)
    assert together.structure.gates[0].blank_rate == 1
    assert np.isnan(together.structure.extend(together.values)[:, -1]).tolist() == [True] * 60 + [False] * 540


def test_zero_gates_with_few_open_or_few_closed_rows(case, rng):
    row = np.arange(1460)
    frame = pd.DataFrame(
        {
            "pool": (row < 7) * rng.integers(400, 800, 1460),
            "pool_quality": np.where(row < 7, rng.choice(["good", "fair"], 1460), None),
            "cellar": (row < 1423) * rng.integers(300, 2000, 1460),
            "exposure": np.where(row < 1422, rng.choice(["good", "none"], 1460), None),
        }
    )
    found = case(frame)
    assert found.gates == ["pool_quality when pool == 0", "exposure when cellar == 0"]
    assert found.impute(0).isna().sum().tolist() == [0, 1453, 0, 37]


def test_nested_questions(case, hide, rng):
    smokes, filtered = rng.random((2, 1000)) < 0.6
    frame = pd.DataFrame(
        {
            "smokes": np.where(smokes, "yes", "no"),
            "kind": np.where(smokes, np.where(filtered, "cigarette", "pipe"), None),
            "per_day": np.where(smokes & filtered, rng.gamma(3, 4, 1000), np.nan),
        }
    )
    for out in case(hide(frame, 0.2)).outputs():
        assert out.kind.isna().equals(out.smokes == "no")
        assert out.per_day.notna().equals(out.kind == "cigarette")


def test_a_rule_on_a_dependent_binds_only_where_it_applies(case, rng):
    staff = rng.random(400) < 0.5
    base, bonus = rng.integers(100, 900, 400), rng.integers(50, 90, 400)
    frame = pd.DataFrame({"staff": staff, "base": base, "bonus": np.where(staff, bonus, np.nan)})
    found = case(frame.assign(pay=base + staff * bonus))
    assert found.limits("pay", staff="True", base=500) == (550, 589)
    low, high = found.limits("pay", staff="False", base=500)
    assert low < 500 < high


@pytest.mark.parametrize("rows", [100, 1000, 10_000])
@pytest.mark.parametrize("strength", [1, 2, 4])
def test_ordinary_gaps_are_no_gate(case, rng, rows, strength):
    level = rng.binomial(9, 0.5, rows)
    frame = pd.DataFrame({"level": level, "band": [f"b{k}" for k in level]})
    for k in range(6):
        odds = strength * (level - 4.5) / 1.5 + k - 3
        frame[f"x{k}"] = np.where(rng.logistic(size=rows) < odds, np.nan, rng.normal(size=rows))
    frame.loc[rng.random(rows) < 0.3, ["x0", "x1"]] = np.nan
    assert case(frame).gates == []


def extras(rng, slips, owners=60):
    worth = np.r_[rng.integers(100, 9000, owners), np.zeros(1500, int)]
    kind = pd.Series(rng.choice(["shed", "court"], len(worth)))
    return pd.DataFrame({"worth": worth, "kind": kind.where(kind.index < owners + slips)})


def test_a_zero_closes_a_gate_in_spite_of_two_slips(case, rng):
    found = case(frame := extras(rng, slips=2))
    assert found.gates == ["kind when worth == 0"]
    assert found.structure.warnings == ("Values in 2 rows are kept in spite of 'kind when worth == 0'.",)
    pd.testing.assert_frame_equal(found.impute(0), frame)
    out = found.sample(0)
    assert out.kind.isna().equals(out.worth == 0)


@pytest.mark.parametrize(("slips", "owners"), [(15, 1500), (3, 20)], ids=["one in a hundred", "many of the values"])
def test_more_values_at_zero_are_no_slips(case, rng, slips, owners):
    assert "kind when worth == 0" not in case(extras(rng, slips, owners)).gates


def test_gaps_that_fade_in_towards_zero_are_no_gate(case, rng):
    frame = extras(rng, slips=2, owners=1000)
    frame.loc[frame.worth.between(1, 1500), "kind"] = None
    assert case(frame).gates == []


def test_gates_can_be_switched_off_or_declared(case, loans):
    assert case(loans, not_applicable=False).impute(0).notna().all(axis=None)
    few = case(loans[:15], not_applicable=['amount when has_loan == "no"', "rate when age < 40"])
    assert few.gates == ['amount when has_loan == "no"', "rate when age < 40"]
    assert "in spite of 'rate when age < 40'" in few.structure.warnings[0]
    out = few.sample(0)
    assert out.amount.isna().equals(out.has_loan == "no")
    assert out.rate.isna().equals(out.age < 40)


def test_a_gate_that_is_itself_blank(case, loans):
    frame = loans.drop(columns="has_loan")
    frame.loc[:99, "rate"] = np.nan
    found = case(frame, not_applicable=["rate when amount is blank"])
    assert found.gates == ["rate when amount is blank"]
    assert found.impute(0).rate.isna().equals(frame.amount.isna())
    out = found.sample(0)
    assert out.rate.isna().equals(out.amount.isna())
    assert 0 < out.rate.isna().mean() < 1


def test_blanks_close_a_decisive_gate_unless_the_row_says_otherwise(case, loans):
    found = case(loans.assign(lender=np.where(loans.has_loan == "yes", "bank", "none")))
    blank = found.frame[:50].assign(has_loan=None, amount=np.nan, rate=np.nan, lender=None)
    for seed in range(4):
        assert (found.impute(seed, blank).has_loan == "no").all()
        out = found.impute(seed, blank.assign(lender="bank"))
        assert (out.has_loan == "yes").all()
        assert out.amount.notna().all()


def test_a_rule_on_a_dependent_does_not_keep_its_gate_open(case, rng):
    """Only adults have an age at marriage, so `married_at <= age` says nothing against a child's age."""
    age = rng.integers(1, 80, 600)
    frame = pd.DataFrame(
        {"age": age, "married_at": np.where(age < 18, np.nan, rng.integers(18, np.maximum(age, 18) + 1))}
    )
    found = case(frame, rules=["married_at <= age"], not_applicable=["married_at when age < 18"], find_rules=False)
    for out in found.outputs():
        assert (out.age < 18).mean() > 0.1
        assert not (out.married_at > out.age).any()
