from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff, plan
from missdiff.settings import Settings


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.exponential(size=300), "label": rng.choice(list("abcd"), 300)})


@pytest.mark.parametrize(("method", "network"), [("unmask", "autoregressive"), ("score", "score")])
def test_a_summary_shows_the_plan_that_ran_and_a_file_keeps_it(table, tmp_path, method, network):
    model = MissDiff(method, effort=0.05, random_state=0).fit(table)
    shown = model.summary(plan=True).removeprefix(model.summary())
    assert f"\n  {network}:\n" in shown
    assert "held_out: 50\n" in shown and f"calibration: {method == 'unmask'}\n" in shown
    model.save(tmp_path / "model")
    assert MissDiff.load(tmp_path / "model").summary(plan=True).endswith(shown)


def test_a_fit_follows_an_overridden_plan(table, monkeypatch):
    monkeypatch.setattr("missdiff.fit.choose_switches", lambda *a: replace(plan.choose_switches(*a), contrasts=False))
    monkeypatch.setattr("missdiff.fit.make_plan", lambda *a: replace(plan.make_plan(*a), autoregressive=None))
    model = MissDiff(effort=0.05, random_state=0).fit(table)
    method = model._fitted[1].method
    assert method.autoregressive is None and method.transforms[1].class_scores.shape[1] == 0
    assert "contrasts: False" in model.summary(plan=True)


@pytest.mark.parametrize(
    ("rows", "people", "missing", "options", "members", "expected"),
    [
        (29, 29, 0, {}, 1, {"held_out": 0, "restraint": 1, "calibration": True}),
        (5000, 240, 0, {}, 1, {"held_out": 40, "restraint": 1, "calibration": True, "contrasts": False}),
        (5000, 5000, 0.7, {}, 1, {"restraint": 0, "sparse": True, "contrasts": True, "most_smcfcs_effects": 0}),
        (200, 200, 0, {"impute_only": True}, 1, {"synthesis": False, "restraint": 0, "calibration": False}),
        (30_000, 30_000, 0.7, {}, 5, {"held_out": 10_000, "sparse": False, "most_smcfcs_effects": 150}),
    ],
)
def test_the_switches_are_as_the_manual_says(rows, people, missing, options, members, expected):
    values = np.where(np.random.default_rng(0).random((rows, 2)) < missing, np.nan, 0.0)
    switches = plan.choose_switches(values, people, Settings(**options), members)
    assert {name: getattr(switches, name) for name in expected} == expected
