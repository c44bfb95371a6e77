import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff


@pytest.fixture(scope="session")
def patients():
    rng, rows = np.random.default_rng(0), 1500
    sex = rng.choice(["F", "M"], rows)
    age = rng.integers(20, 81, rows)
    table = pd.DataFrame(
        {
            "sex": sex,
            "age": pd.array(age, dtype="Int64"),
            "height": (165 + 13 * (sex == "M") + 6 * rng.normal(size=rows)).round(1),
            "smoker": pd.array(rng.random(rows) < 0.3, dtype="boolean"),
            "ward": pd.Categorical(np.where(age > 60, "north", rng.choice(["east", "west"], rows))),
        }
    )
    return table.mask(rng.random(table.shape) < 0.2)


@pytest.fixture(scope="session")
def model(patients):
    return MissDiff(random_state=0, effort=0.5).fit(patients)
