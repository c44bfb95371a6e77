import numpy as np
import pandas as pd
import pytest
import torch

from missdiff import MissDiff
from missdiff.nn.distribution import Predictive
from missdiff.schema.grid import step_of
from missdiff.schema.variable import Limits, Variable
from missdiff.transforms.marginal import fit_number

DRAWS = 20_000


def redrawn(column):
    """Draws from the column's transform alone, with the normal distribution of its scores."""
    transform = fit_number(Variable("x", "number", step=step_of(np.unique(column))), column, None, 5, 100)
    code, score, _ = transform.encode(torch.from_numpy(column)[None, None])
    spread = score[code == 0].float()
    mixture = (torch.full((1, 1, DRAWS), float(part)) for part in (0, spread.mean(), spread.std().log()))
    predicted = Predictive(torch.tensor(transform.shares).log()[None, :, None].expand(1, -1, DRAWS), *mixture)
    allowed = transform.within(Limits(*np.array(transform.safe)[:, None]), 1, torch.device("cpu"))
    return allowed.draw(predicted, torch.Generator().manual_seed(0)).numpy().ravel()


def some(rng, share, coarse, fine):
    return np.where(rng.random(len(fine)) < share, coarse, fine)


HABITS = {
    "thousands": (lambda r, x: some(r, 0.6, (x * 1e4).round(-3), (x * 1e4).round()), lambda x: x % 1000 == 0),
    "prices": (lambda r, x: some(r, 0.5, (x * 9).round() - 0.01, x * 9).round(2), lambda x: x % 1 > 0.985),
    "forty-nine": (lambda r, x: ((x * 18).round() / 2 - 0.01).round(2), lambda x: (x + 0.015) % 0.5 < 0.01),
    "ounces": (lambda r, x: np.floor((x * 16).round() * 6.25 + 0.5) / 100, lambda x: (x * 16 + 0.09) % 1 < 0.18),
    "minutes": (lambda r, x: (x * 60).round() / 60, lambda x: (x * 60).round() / 60 == x),
    "three digits": (lambda r, x: np.array([float(f"{v:.3g}") for v in x]), lambda x: x.round(1) == x),
    "a finer step": (lambda r, x: some(r, 0.75, x.round(), (x * 2).round() / 2), lambda x: x % 1 == 0),
    "none": (lambda r, x: (x * 100).round(), lambda x: x % 5 == 0),
}  # fmt: skip


@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize("habit", HABITS)
def test_round_values_keep_their_share(habit, rows):
    rng, (make, is_round) = np.random.default_rng(0), HABITS[habit]
    column = make(rng, rng.lognormal(2.3, 0.5, rows))
    assert is_round(redrawn(column)).mean() == pytest.approx(is_round(column).mean(), abs=0.05)


def test_a_point_mass_is_not_drawn_from_the_other_values_too():
    rng = np.random.default_rng(0)
    column = some(rng, 0.2, 7.0, rng.normal(7, 3, 600).round())
    assert (redrawn(column) == 7).mean() == pytest.approx((column == 7).mean(), abs=0.01)


def test_a_common_value_beside_a_commoner_one_keeps_its_share():
    rng = np.random.default_rng(0)
    column = rng.choice([528.0, 527.0, 470.0, np.nan], 2000, p=[0.3, 0.04, 0.1, 0.56])
    column = np.where(np.isnan(column), rng.integers(0, 400, 2000), column)
    assert (redrawn(column) == 527).mean() == pytest.approx(0.04, abs=0.012)


def test_a_round_value_is_a_point_mass_only_if_rounding_does_not_explain_it():
    rng = np.random.default_rng(0)
    column = some(rng, 0.1, 7.0, np.floor((rng.normal(7, 1.2, 600) * 16).round() * 6.25 + 0.5) / 100)
    masses = fit_number(Variable("x", "number", step=0.01), column, None, 5, 100).point_masses
    assert 7.0 in masses
    assert len(masses) <= 2  # of some fifty values on five rows or more


def test_the_peak_of_a_narrow_distribution_is_no_point_mass():
    column = np.random.default_rng(0).normal(8, 2, 10_000).round()
    assert not len(fit_number(Variable("x", "number", step=1), column, None, 5, 100).point_masses)


def test_fills_do_not_cross_the_space_between_two_clusters():
    row = np.arange(60)
    table = pd.DataFrame(
        {"tall": row % 2 == 1, "cm": np.where(row % 5, 160 + row % 2 * 15 + row * 7 % 31 / 10, np.nan)}
    )
    model = MissDiff(effort=0.02, impute_only=True, random_state=0).fit(table)
    filled = model.impute(pd.DataFrame({"tall": [False, True] * 500, "cm": np.nan}), random_state=0)
    assert ((filled.cm > 169) != filled.tall).mean() < 0.01


def test_a_smooth_column_gets_few_knots_and_an_empty_stretch_stays_empty():
    column = np.random.default_rng(0).gamma(3, size=5000)
    assert len(fit_number(Variable("x", "number"), column, None, 5, 100).knots) < 30
    drawn = redrawn(column[(column < 2) | (column > 2.3)])
    assert ((drawn > 2) & (drawn < 2.3)).mean() < 0.01  # 0.08 under a smooth curve


def test_a_barely_trained_model_still_gives_each_value_its_share(tmp_path):
    rng = np.random.default_rng(0)
    ill, fraud = rng.normal(size=3000), np.arange(3000) < 60
    visits = rng.poisson(rng.gamma(1.3, 4 * np.exp(0.6 * ill)))
    table = pd.DataFrame({"visits": visits, "risk": ill + 3 * fraud, "fraud": fraud, "grade": np.digitize(ill, [1, 2])})
    MissDiff(effort=0.05, random_state=0).fit(table).save(tmp_path / "model")
    rows = MissDiff.load(tmp_path / "model").sample(DRAWS, random_state=0, real=False)
    for name in ("visits", "grade"):
        shares = [side[name].value_counts(normalize=True) for side in (table, rows)]
        assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.015
    assert rows.fraud.mean() == pytest.approx(0.02, abs=0.004)
    assert (rows.risk > 2).mean() == pytest.approx((table.risk > 2).mean(), abs=0.008)


def test_a_few_fine_values_do_not_make_every_draw_fine(tmp_path):
    rng = np.random.default_rng(0)
    age = np.r_[rng.integers(1, 80, 400), rng.integers(10, 100, 10) / 100, 28.5, 40.5]
    table = pd.DataFrame({"age": age, "fare": rng.gamma(2, 20, len(age)).round(2)})
    table = table.mask(rng.random(table.shape) < 0.2)
    model = MissDiff(effort=0.1, random_state=0).fit(table)
    model.save(tmp_path / "model")
    for rows in model.impute(table, random_state=0), MissDiff.load(tmp_path / "model").sample(2000, random_state=0):
        assert (rows.age[rows.age >= 1] % 0.5 == 0).all()
        assert (rows.age[rows.age < 1] % 1 > 0).mean() > 0.5
        assert (rows.fare % 1 > 0).mean() > 0.9
