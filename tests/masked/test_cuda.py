"""The CUDA path on a real GPU."""

import numpy as np
import pandas as pd
import pytest
import torch

from missdiff import MissDiff, multiple_impute

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def complete():
    """y = x z + N(0, 0.3²), which no linear model can predict, and a total that a rule binds."""
    rng, rows = np.random.default_rng(0), 4000
    x, z, cash, card = rng.normal(size=rows), rng.normal(size=rows), *rng.integers(100, size=(2, rows))
    table = pd.DataFrame({"x": x, "z": z, "y": x * z + 0.3 * rng.normal(size=rows), "side": np.where(x > 0, "a", "b")})
    return table.assign(cash=cash, card=card, total=cash + card)


@pytest.fixture(scope="module")
def table(complete):
    hidden = np.random.default_rng(1).random(complete.shape) < 0.1 + 0.2 * (complete[["x"]].to_numpy() > 0)
    return complete.mask(hidden & (complete.columns != "x"))


def residual_sd(table):
    return (table["y"] - table["x"] * table["z"]).std()


@pytest.mark.parametrize(("method", "most"), [("unmask", 0.4), ("score", 0.7)])
def test_a_gpu_learns_what_a_processor_then_draws(table, tmp_path, method, most):
    model = MissDiff(method, device="cuda", random_state=0).fit(table)
    model.save(tmp_path / "model")
    for moved in (model, *(MissDiff.load(tmp_path / "model", device) for device in ("cpu", "cuda"))):
        for drawn in (moved.sample(random_state=0, real=table), moved.impute(table, random_state=0)):
            assert 0.25 < residual_sd(drawn) < most
            assert method == "score" or (drawn["total"] == drawn["cash"] + drawn["card"]).all()


def test_multiple_imputation_keeps_an_interaction(table):
    for copy in multiple_impute(table, 3, device="cuda", random_state=0):
        assert residual_sd(copy) == pytest.approx(0.3, abs=0.06)


def test_a_seed_fixes_the_result(table):
    models = (MissDiff(device="cuda", effort=0.3, random_state=0).fit(table) for _ in range(2))
    pd.testing.assert_frame_equal(*(model.sample(500, random_state=0) for model in models), check_exact=True)
