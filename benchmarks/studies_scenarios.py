"""Simulated clustered studies and trials whose true effects are known.

Clusters are of equal size, so that each analysis has a closed form on the clusters' own summaries.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

Rng = np.random.Generator
Tables = tuple[pd.DataFrame, pd.DataFrame]  # before and after the cells go missing
Result = tuple[pd.Series, pd.Series, float]  # estimates, variances and degrees of freedom
VISITS, EFFECT = 4, np.array([-1.5, -2.25, -2.75, -3.0])


@dataclass(frozen=True)
class Study:
    """How to make a study, impute it and analyse it.

    Attributes:
        truth: Gives the true value of each term that is scored.
        specialist: The function of studies_peers.R that imputes it, if one can.
        options: Of `multiple_impute`.
        assumption: For `reference_based`.
        shown: From the scale on which a term is pooled to that on which it is scored.
        formula: The analysis, where missdiff is also run with it stated.
    """

    make: Callable[[Rng], Tables]
    analyse: Callable[[pd.DataFrame], Result]
    truth: Callable[[], dict[str, float]]
    specialist: str | None
    options: dict[str, Any] = field(default_factory=dict)
    assumption: str | None = None
    shown: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    formula: str | None = None


def _least_squares(outcome: Any, absorbed: int = 0, **terms: Any) -> Result:
    design = np.column_stack([*terms.values(), np.ones(len(outcome))])
    inverse, df = np.linalg.inv(design.T @ design), len(design) - design.shape[1] - absorbed
    slopes = inverse @ design.T @ np.asarray(outcome)
    variance = np.square(outcome - design @ slopes).sum() / df
    names = [*terms, "mean"]
    return pd.Series(slopes, names), pd.Series(variance * inverse.diagonal(), names), df


def _by_cluster(table: pd.DataFrame, column: str) -> np.ndarray:
    return table[column].to_numpy(float).reshape(table.iloc[:, 0].nunique(), -1)


def _centred(table: pd.DataFrame, column: str) -> np.ndarray:
    rows = _by_cluster(table, column)
    return rows - rows.mean(1, keepdims=True)


def _own_slopes(table: pd.DataFrame, column: str) -> np.ndarray:
    x = _centred(table, column)
    return (x * _by_cluster(table, "y")).sum(1) / (x * x).sum(1)


def _hide(full: pd.DataFrame, rng: Rng, **log_odds: Any) -> Tables:
    hidden = {name: full[name].mask(rng.random(len(full)) < expit(odds)) for name, odds in log_odds.items()}
    return full, full.assign(**hidden)


def _cluster_trial(rng: Rng) -> Tables:
    clinic, x = np.arange(30).repeat(20), rng.normal(size=600)
    y = rng.normal(0, 0.45, 30)[clinic] + 0.3 * x + rng.normal(0, 0.84, 600)
    full = pd.DataFrame({"clinic": clinic + 1, "arm": clinic % 2, "x": x, "y": y})
    return _hide(full, rng, y=x * (2 * full.arm - 1) - 1)


def _binary_cluster_trial(rng: Rng, clinics: int = 30) -> Tables:
    clinic, x = np.arange(clinics).repeat(20), rng.normal(size=20 * clinics)
    risk = expit(rng.normal(0, 0.7, clinics)[clinic] + clinic % 2 + x - 0.5)
    full = pd.DataFrame({"clinic": clinic + 1, "arm": clinic % 2, "x": x, "y": 1.0 * (rng.random(len(x)) < risk)})
    return _hide(full, rng, y=x * (2 * full.arm - 1) - 1)


def _arms_of_clusters(table: pd.DataFrame) -> Result:
    return _least_squares(_by_cluster(table, "y").mean(1), arm=_by_cluster(table, "arm")[:, 0])


def _arms_and_correlation(table: pd.DataFrame) -> Result:
    """The intraclass correlation is pooled as the log of the ratio of the mean squares, which is twice Fisher's z."""
    (estimates, variances, df), y = _arms_of_clusters(table), _by_cluster(table, "y")
    clusters, size = y.shape
    estimates["ICC"] = np.log(size * y.mean(1).var(ddof=1) / y.var(1, ddof=1).mean())
    variances["ICC"] = 2 / (clusters - 1) + 2 / (y.size - clusters)
    return estimates, variances, df


def _random_slopes(rng: Rng) -> Tables:
    clinic = np.arange(40).repeat(25)
    x = rng.normal(0, 0.5, 40)[clinic] + rng.normal(size=1000)
    y = rng.normal(0, 0.5, 40)[clinic] + rng.normal(0.5, 0.4, 40)[clinic] * x + rng.normal(0, 0.8, 1000)
    return _hide(pd.DataFrame({"clinic": clinic + 1, "x": x, "y": y}), rng, x=0.8 * y - 1)


def _slopes_of_clusters(table: pd.DataFrame) -> Result:
    slopes, terms = _own_slopes(table, "x"), ["x", "SD of slopes"]
    spread, df = slopes.std(ddof=1), len(slopes) - 1
    return pd.Series([slopes.mean(), np.log(spread)], terms), pd.Series([spread**2 / len(slopes), 0.5 / df], terms), df


def _level_two(rng: Rng) -> Tables:
    clinic, w, x = np.arange(100).repeat(8), rng.normal(size=100), rng.normal(size=800)
    urban = 1.0 * (rng.random(100) < expit(0.5 * w))
    y = (0.5 * w + 0.8 * urban + rng.normal(0, 0.5, 100))[clinic] + 0.5 * x + rng.normal(size=800)
    full = pd.DataFrame({"clinic": clinic + 1, "w": w[clinic], "urban": urban[clinic], "x": x, "y": y})
    lost = rng.random((2, 100)) < expit(0.8 * _by_cluster(full, "y").mean(1) - 1.5)
    return full, full.assign(w=full.w.mask(lost[0, clinic]), urban=full.urban.mask(lost[1, clinic]))


def _means_of_clusters(table: pd.DataFrame) -> Result:
    means = {name: _by_cluster(table, name).mean(1) for name in ("y", "w", "urban", "x")}
    return _least_squares(means.pop("y"), **means)


def _centres(rng: Rng) -> Tables:
    centre, z = np.arange(20).repeat(40), rng.normal(size=800)
    x = rng.normal(0, 0.5, 20)[centre] + 0.5 * z + 0.8 * rng.normal(size=800)
    y = rng.normal(0, 1, 20)[centre] + 0.5 * x + 0.5 * z + rng.normal(size=800)
    full = pd.DataFrame({"centre": centre + 1, "z": z, "x": x, "y": y})
    return full, full.assign(x=full.x.mask(np.isin(centre, rng.choice(20, 6, replace=False))))


def _within_centres(table: pd.DataFrame) -> Result:
    within = {name: _centred(table, name).ravel() for name in "yxz"}
    return _least_squares(within.pop("y"), table.centre.nunique() - 1, **within)


def _long_trial(assumption: str | None, rng: Rng, patients: int = 300) -> Tables:
    """Dropout depends on the visit before, more so under placebo. After it, the treated follow the `assumption`."""
    arm, lags = np.arange(patients) % 2, np.abs(np.subtract.outer(range(VISITS + 1), range(VISITS + 1)))
    covariance = 36 * (0.35 + 0.65 * 0.8**lags)
    effect = np.append(0, EFFECT)
    y = 20 + rng.multivariate_normal(np.zeros(VISITS + 1), covariance, patients) + arm[:, None] * effect
    gone = np.zeros(y.shape, bool)
    for visit in range(2, VISITS + 1):
        change = y[:, visit - 1] - 20 - 0.6 * (y[:, 0] - 20)
        leaves = ~gone[:, visit - 1] & (rng.random(patients) < expit(-2 + (0.35 - 0.25 * arm) * change))
        gone[leaves, visit:] = True
        carried = covariance[visit:, :visit] @ np.linalg.solve(covariance[:visit, :visit], effect[:visit])
        kept = {None: effect[visit:], "jump": 0, "copy": carried, "increments": effect[visit - 1]}[assumption]
        y[leaves & (arm == 1), visit:] += kept - effect[visit:]
    subject, visits = np.arange(patients).repeat(VISITS), np.tile(range(1, VISITS + 1), patients)
    columns = {"subject": subject + 1, "visit": visits, "arm": arm[subject], "base": y[subject, 0]}
    full = pd.DataFrame(columns | {"y": y[:, 1:].ravel()})
    return full, full.assign(y=full.y.mask(gone[:, 1:].ravel()))


def _last_visit(table: pd.DataFrame) -> Result:
    last = table[table.visit == VISITS]
    return _least_squares(last.y.to_numpy(), arm=last.arm, base=last.base)


def _irregular_visits(rng: Rng) -> Tables:
    arm, time = np.arange(150) % 2, np.arange(6) + rng.uniform(0, 0.9, (150, 6))
    slopes = rng.normal(0, 0.4, 150) - 0.5 * arm
    y = rng.normal(0, 1.5, (150, 1)) + slopes[:, None] * time + rng.normal(size=time.shape)
    leaves = rng.random((150, 4)) < expit(0.5 * y[:, 1:-1] - 2)
    gone = np.pad(leaves.cumsum(1) > 0, [(0, 0), (2, 0)])
    subject = np.arange(150).repeat(6)
    full = pd.DataFrame({"subject": subject + 1, "time": time.ravel(), "arm": arm[subject], "y": y.ravel()})
    return full, full.assign(y=full.y.mask(gone.ravel()))


def _slopes_by_arm(table: pd.DataFrame) -> Result:
    return _least_squares(_own_slopes(table, "time"), **{"arm × time": _by_cluster(table, "arm")[:, 0]})


def _unlike_arms(rng: Rng) -> Tables:
    arm, (x, z) = np.arange(300) % 2, rng.normal(size=(2, 300))
    y = 0.5 * arm + (0.2 + 0.6 * arm) * x + 0.5 * z + rng.normal(size=300)
    return _hide(pd.DataFrame({"arm": arm, "z": z, "x": x, "y": y}), rng, x=z - 1.2, y=-z - 1.2)


def _interaction(table: pd.DataFrame) -> Result:
    return _least_squares(table.y.to_numpy(), arm=table.arm, x=table.x, z=table.z, **{"arm × x": table.arm * table.x})


def _known(**truth: float) -> Callable[[], dict[str, float]]:
    return lambda: truth


def _in_a_huge_study(make: Callable[[Rng, int], Tables], analyse: Callable[..., Result], size: int) -> Any:
    return cache(lambda: {"arm": analyse(make(np.random.default_rng(0), size)[0])[0]["arm"]})


def _reference_based(assumption: str, specialist: str | None = None) -> Study:
    make = partial(_long_trial, assumption)
    return Study(make, _last_visit, _in_a_huge_study(make, _last_visit, 500_000), specialist, BY_VISIT, assumption)


BY_CLINIC, BY_VISIT = {"group": "clinic"}, {"group": "subject", "time": "visit"}
# A cluster's own slope has the variance τ² + σ² / (n − 3).
SLOPES = _known(x=0.5, **{"SD of slopes": (0.16 + 0.64 / 22) ** 0.5})
STUDIES = {
    "null cluster trial": Study(
        _cluster_trial,
        _arms_and_correlation,
        _known(arm=0, ICC=0.45**2 / (0.45**2 + 0.3**2 + 0.84**2)),
        "cluster_trial",
        BY_CLINIC,
        shown={"ICC": lambda log_f: (np.exp(log_f) - 1) / (np.exp(log_f) + 19)},
    ),
    "binary cluster trial": Study(
        _binary_cluster_trial,
        _arms_of_clusters,
        _in_a_huge_study(_binary_cluster_trial, _arms_of_clusters, 200_000),
        "binary_cluster_trial",
        BY_CLINIC,
    ),
    "random slopes": Study(
        _random_slopes,
        _slopes_of_clusters,
        SLOPES,
        "random_slopes",
        BY_CLINIC,
        shown={"SD of slopes": np.exp},
        formula="y ~ x + (1 + x | clinic)",
    ),
    "level-2 variables": Study(_level_two, _means_of_clusters, _known(w=0.5, urban=0.8), "level_two", BY_CLINIC),
    "centres lack a variable": Study(_centres, _within_centres, _known(x=0.5, z=0.5), "centres", {"group": "centre"}),
    "long-form trial": Study(partial(_long_trial, None), _last_visit, _known(arm=EFFECT[-1]), "wide_form", BY_VISIT),
    "irregular visits": Study(
        _irregular_visits,
        _slopes_by_arm,
        _known(**{"arm × time": -0.5}),
        "growth_curves",
        {"group": "subject", "time": "time"},
    ),
    "by arm": Study(_unlike_arms, _interaction, _known(arm=0.5, **{"arm × x": 0.6}), "by_arm", {"by": "arm"}),
    "jump to reference": _reference_based("jump"),
    "copy reference": _reference_based("copy", "copy_reference"),
    "copy increments": _reference_based("increments"),
}
