import numpy as np
import pandas as pd
import pytest

from missdiff.inference import multiple_impute


@pytest.fixture(scope="session")
def trial():
    """Two arms, with gaps in the outcome, an age and a label. Only those who work have a wage."""
    rng, rows = np.random.default_rng(0), 400
    treated, works = rng.random(rows) < 0.5, rng.random(rows) < 0.7
    table = pd.DataFrame(
        {
            "arm": np.where(treated, "treated", "control"),
            "site": rng.choice(["north", "south", "west"], rows),
            "age": rng.normal(50, 10, rows).round(),
            "score": 0.6 * treated + rng.normal(size=rows),
            "smoker": rng.choice(["yes", "no"], rows),
            "works": np.where(works, "yes", "no"),
            "wage": np.where(works, rng.normal(30, 5, rows), np.nan),
        },
        index=rng.permutation(rows) + 1000,
    )
    for name in ("age", "score", "smoker"):
        table[name] = table[name].mask(rng.random(rows) < 0.3)
    return table


@pytest.fixture(scope="session")
def copies(trial):
    return multiple_impute(trial, m=6, effort=0.1, random_state=0)
