"""A table of visits whose structure is known, and a model of it."""

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff


@pytest.fixture(scope="session")
def truth():
    """Blood pressure has a standard deviation of 12 between patients and 5 within. Only smokers have `packs`."""
    rng, patients = np.random.default_rng(0), 300
    who = np.repeat(np.arange(patients), rng.integers(2, 8, patients))
    rows, sex = len(who), rng.choice(["F", "M"], patients)[who]

    def running(steps):
        return pd.Series(steps).groupby(who).cumsum()

    day = rng.integers(0, 700, patients)[who] + running(rng.integers(20, 90, rows))
    smokes = (rng.integers(2, size=patients)[who] + running(rng.random(rows) < 0.1)) % 2 == 1
    doses = rng.integers(10, 200, rows).astype(float)
    changed = (rng.random(rows) < 0.2) | np.r_[True, np.diff(who) > 0]
    return pd.DataFrame(
        {
            "patient_id": who + 7001,
            "sex": sex,
            "born": rng.integers(1940, 2000, patients)[who].astype(float),
            "seen_on": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
            "sbp": (rng.normal(125, 11, patients)[who] + 10 * (sex == "M") + rng.normal(0, 5, rows)).round(),
            "dose": pd.Series(doses).where(changed).ffill(),
            "paid": running(rng.integers(0, 40, rows)).astype(float),
            "smokes": np.where(smokes, "yes", "no"),
            "packs": np.where(smokes, rng.integers(1, 30, rows), np.nan),
        }
    )


@pytest.fixture(scope="session")
def visits(truth):
    """With gaps, in no order. A tenth of the patients have no `born` at all."""
    rng = np.random.default_rng(1)
    lost = {name: rng.random(len(truth)) < 0.2 for name in ("sex", "sbp", "dose", "paid")}
    lost["born"] = truth.patient_id % 10 == 0
    return truth.assign(**{name: truth[name].mask(rows) for name, rows in lost.items()}).sample(frac=1, random_state=0)


@pytest.fixture(scope="session")
def model(visits):
    with pytest.warns(UserWarning, match="not applicable"):
        return MissDiff(random_state=0).fit(visits)
