"""An audit of the private stage: how well does an attacker who knows everyone else tell whether one person is there?

The planted person has many rows, an unusual pair of labels, a label of their own and an extreme number. The attacker
sees all that leaves the stage, from which the rows and the model file are made. Any test of theirs has
TPR <= exp(epsilon) FPR + delta, so its measured rates give a lower bound on epsilon (Jagielski and others, 2020).
"""

import argparse
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import beta

from missdiff.dp import joint, mixture
from missdiff.dp.ledger import Ledger
from missdiff.dp.stage import Release, release
from missdiff.settings import Settings

PEOPLE, PLANTED_ROWS, DELTA, CONFIDENCE = 1000, 300, 1e-6, 0.99


def neighbours() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table without the planted person, and with them."""
    person = np.arange(PEOPLE)
    without = pd.DataFrame({"person": person, "smokes": person % 2 == 0, "ill": person % 2 == 0})
    without = without.assign(town="Ely", income=100.0)
    planted = {"person": -1, "smokes": True, "ill": False, "town": "Zed", "income": 1e9}
    return without, pd.concat([without, pd.DataFrame([planted] * PLANTED_ROWS)], ignore_index=True)


def evidence(released: Release) -> float:
    """The sum of the released counts that the planted person adds to. Each is weighted by its precision."""
    smokes, ill, town, income = (column.margin for column in released.columns[1:])
    total = 0.01 * released.people + 0.1 * (smokes.counts[1] + ill.counts[0])
    pair = released.levels[0].views(0)[-1], released.levels[1].views(1)[-1]
    total += 0.1 * released.people * released.mixture.marginal(pair).reshape(3, 3)[1, 0]
    return float(total + 1000 * ("Zed" in town.labels or income.lows.max() > 1e6))


def without_noise() -> AbstractContextManager[Any]:
    """The fault that the audit must catch. It cannot be switched on from the product."""

    def exactly(_: Ledger, measurement: Any, exact: Any) -> Any:
        return np.argmax(exact) if "LInf" in str(measurement.input_metric) and isinstance(exact, list) else exact

    return patch.object(Ledger, "_invoke", exactly)


def lower_bound(absent: np.ndarray, present: np.ndarray, threshold: float) -> float:
    """From Clopper-Pearson bounds on both rates, which hold together with CONFIDENCE."""
    alpha, hits, alarms = (1 - CONFIDENCE) / 2, (present > threshold).sum(), (absent > threshold).sum()
    if not hits or alarms == len(absent):
        return 0.0
    least_hits = beta.ppf(alpha, hits, len(present) - hits + 1)
    most_alarms = beta.isf(alpha, alarms + 1, len(absent) - alarms)
    return float(np.log(max((least_hits - DELTA) / most_alarms, 1)))


def audit(epsilon: float, runs: int) -> float:
    """Of the `runs` on each table, a fifth choose the attacker's threshold, and the rest test it."""
    settings = Settings(epsilon=epsilon, delta=DELTA, group="person", columns={"town": "category"})
    absent, present = (
        np.array([evidence(release(table, settings, np.random.default_rng(0), None)) for _ in range(runs)])
        for table in neighbours()
    )
    cut = runs // 5
    trial = absent[:cut], present[:cut]
    gains = {t: (lower_bound(*trial, t), (trial[1] > t).mean() - (trial[0] > t).mean()) for t in trial[0]}
    return lower_bound(absent[cut:], present[cut:], max(gains, key=gains.__getitem__))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epsilons", nargs="+", type=float, default=[1, 10])
    parser.add_argument("--runs", type=int, default=500, help="on each of the two tables (500)")
    options = parser.parse_args()
    # The mixture only works on the noisy counts, and a small one is ten times as quick.
    mixture.COMPONENTS, joint.LAST_STEPS = 32, 40
    for epsilon in options.epsilons:
        print(f"epsilon {epsilon:g}: lower bound {audit(epsilon, options.runs):.2f}", flush=True)
    with without_noise():
        print(f"no noise: lower bound {audit(options.epsilons[0], min(options.runs, 40)):.2f}")


if __name__ == "__main__":
    main()
