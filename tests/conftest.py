from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np
import pytest
from scipy.stats import norm

from missdiff.dp.ledger import Ledger, noise_sd

OPENDP = Ledger._invoke


@pytest.fixture(scope="session", autouse=True)
def seeded_noise():
    """OpenDP takes no seed, so tests of private fits would fail by chance. This draws the noise that was paid for."""
    streams = WeakKeyDictionary()

    def invoke(ledger, measurement, exact):
        rng, paid = streams.setdefault(ledger, np.random.default_rng(0)), ledger.entries[-1]
        sd = noise_sd(paid.rho)
        if isinstance(exact, dict):
            noisy = {key: count + round(rng.normal(0, sd)) for key, count in sorted(exact.items())}
            return {key: count for key, count in noisy.items() if count >= 1 + sd * norm.isf(paid.delta)}
        if "LInf" in str(measurement.input_metric):
            return np.argmax(exact + rng.gumbel(0, sd, len(exact)))
        return exact + rng.normal(0, sd, len(exact)).round()

    with patch.object(Ledger, "_invoke", invoke):
        yield


@pytest.fixture
def real_noise(monkeypatch):
    """For tests of the noise itself. Their tolerances are at least four standard deviations wide."""
    monkeypatch.setattr(Ledger, "_invoke", OPENDP)
