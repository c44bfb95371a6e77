import numpy as np
import pandas as pd
import pytest

from missdiff.dp import joint, mixture


@pytest.fixture
def hasty(monkeypatch):
    """Hardly fit the mixture, where only the measurements matter."""
    monkeypatch.setattr(joint, "STEPS_A_ROUND", 1)
    monkeypatch.setattr(mixture, "COMPONENTS", 32)
    monkeypatch.setattr(joint, "LAST_STEPS", 1)


@pytest.fixture(scope="session")
def clinic():
    """Men are 14 cm taller. Every sort of column, with gaps in the heights."""
    rng, rows = np.random.default_rng(0), 4000
    male = rng.random(rows) < 0.5
    seen = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D")
    return pd.DataFrame(
        {
            "sex": pd.Categorical(np.where(male, "M", "F"), ["F", "M", "unused"]),
            "height": pd.Series(rng.normal(164 + 14 * male, 5).round(1)).mask(rng.random(rows) < 0.25),
            "age": rng.integers(18, 90, rows),
            "town": rng.choice(["Ely", "Wells", "Ripon"], rows),
            "seen": seen.strftime("%m/%d/%Y"),
            "cost": [f"${cost:.2f}" for cost in rng.uniform(10, 90, rows)],
        }
    )
