import pandas as pd
import pytest

from missdiff.evaluation import bayesian_network


def test_the_rows_follow_the_published_parameters():
    rows = bayesian_network(200_000, random_state=0).astype(float)
    assert rows[["temperature", "humidity", "person"]].mean().tolist() == pytest.approx([25, 52.5, 0.7], abs=0.03)
    assert rows["temperature"].std() == pytest.approx(2, abs=0.02)
    assert rows["humidity"].cov(rows["temperature"]) == pytest.approx(0.4, abs=0.06)
    assert rows.groupby("ac_on")["ac_off"].mean().tolist() == pytest.approx([0.8, 0.6, 0.2], abs=0.01)

    parents = [rows["person"], rows["temperature"] > 26, rows["humidity"] > 55]
    chances = pd.crosstab(parents, rows["ac_on"], normalize="index").to_numpy().ravel().tolist()
    at_home = [0.1, 0.2, 0.7, 0.7, 0.1, 0.2, 0.2, 0.3, 0.5, 0.3, 0.6, 0.1]
    assert chances == pytest.approx([0.05, 0.05, 0.9] * 4 + at_home, abs=0.015)
