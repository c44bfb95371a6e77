"""The small Bayesian network on which the MissDiff paper tests its method."""

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError

# P(ac_on = 0, 1, 2), indexed by [person, temperature > 26, humidity > 55].
_AC_ON = np.array(
    [
        [[[0.05, 0.05, 0.9], [0.05, 0.05, 0.9]], [[0.05, 0.05, 0.9], [0.05, 0.05, 0.9]]],
        [[[0.1, 0.2, 0.7], [0.7, 0.1, 0.2]], [[0.2, 0.3, 0.5], [0.3, 0.6, 0.1]]],
    ]
)
# P(ac_off = 1), indexed by ac_on.
_AC_OFF = np.array([0.8, 0.6, 0.2])


def bayesian_network(rows: int = 2000, *, random_state: int | None = None) -> pd.DataFrame:
    """Draw complete rows of two numbers and three categories whose dependences are known.

    temperature ~ N(25, 2²), humidity ~ N(50 + 0.1 temperature, 5²) and person ~ Bernoulli(0.7). ac_on depends on
    all three, and ac_off on ac_on. The network is that of Ouyang, Xie, Li and Cheng (arXiv 2307.00467), with
    parameters estimated from their published samples.

    >>> list(bayesian_network(10, random_state=0))
    ['temperature', 'humidity', 'person', 'ac_on', 'ac_off']
    """
    if rows < 1:
        raise MissDiffError(f"rows must be at least 1, not {rows}.")
    rng = np.random.default_rng(random_state)
    temperature = rng.normal(25, 2, rows)
    humidity = rng.normal(50 + 0.1 * temperature, 5)
    person = rng.binomial(1, 0.7, rows)
    chances = _AC_ON[person, (temperature > 26).astype(int), (humidity > 55).astype(int)]
    ac_on = rng.multinomial(1, chances).argmax(axis=1)
    return pd.DataFrame(
        {
            "temperature": temperature,
            "humidity": humidity,
            "person": pd.Categorical(person, categories=[0, 1]),
            "ac_on": pd.Categorical(ac_on, categories=[0, 1, 2]),
            "ac_off": pd.Categorical(rng.binomial(1, _AC_OFF[ac_on]), categories=[0, 1]),
        }
    )
