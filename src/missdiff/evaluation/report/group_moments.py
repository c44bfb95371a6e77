"""How one column varies within and between groups, and over time, with jackknife standard errors."""

import numpy as np
import pandas as pd

from missdiff.evaluation.report.original import OriginalTable
from missdiff.groups.grouping import Panel
from missdiff.schema.variable import Floats

# Each statistic, and a difference in it that is not worth a reader's attention. The shares have no unit, and the others
# are in real standard deviations.
TOLERANCES = {
    "between": 0.03,  # the intraclass correlation, by one-way analysis of variance
    "within": 0.05,  # the standard deviation around the group's mean
    "step": 0.05,  # the root mean square of the change from one row to the next
    "unchanged": 0.03,  # the share of those changes that are 0
    "trend": 0.05,  # the slope on time within groups, times the mean span of a real group
}
_MOST_LABELS = 10
_JACKKNIFE_BLOCKS = 100


def standardised(original: OriginalTable, j: int, column: Floats) -> Floats:
    """(rows, features), whose real variances sum to 1: a winsorised number, or an indicator for each common label."""
    real = original.values[:, j]
    real = real[~np.isnan(real)]
    if original.schema.variables[j].kind != "category":
        real, features = (side.clip(*original.usual_range(j))[:, None] for side in (real, column))
    elif original.grouping and j == original.time:
        real, features = (
            original.grouping.clock(np.where(np.isin(s, real), s, np.nan))[:, None] for s in (real, column)
        )
    else:
        labels = pd.Series(real).value_counts().index[:_MOST_LABELS].to_numpy()
        labels = labels[1:] if len(labels) == 2 else labels
        real, features = (np.where(np.isnan(side[:, None]), np.nan, side[:, None] == labels) for side in (real, column))
    return np.asarray((features - real.mean(0)) / (np.sqrt(real.var(0).sum()) or np.nan))


def estimate(panel: Panel, column: Floats, features: Floats, span: float) -> tuple[pd.Series, pd.Series]:
    """Each statistic and its standard error, or NaN. The rows are in the panel's order."""
    sums = _sums(panel, column, features)
    blocks = sums.groupby(np.arange(len(sums)) % _JACKKNIFE_BLOCKS).sum()
    totals = blocks.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        whole, *_ = (row for _, row in _statistics(totals.to_frame().T, span).iterrows())
        without_each = _statistics(totals - blocks, span)
    return whole, np.sqrt((len(blocks) - 1) * without_each.var(ddof=0))


def _sums(panel: Panel, column: Floats, features: Floats) -> pd.DataFrame:
    """A row for each group. Every statistic is a function of the columns' totals."""
    seen = ~np.isnan(features[:, 0])
    x, n = np.nan_to_num(features), panel.sums(seen)
    means, mean_time = panel.sums(x) / n.clip(1)[:, None], panel.sums(panel.times * seen) / n.clip(1)
    residuals, times = (x - means[panel.group]) * seen[:, None], (panel.times - mean_time[panel.group]) * seen
    follows = seen & np.roll(seen, 1) & (panel.position > 0)
    sums = {
        "groups": n > 0,
        "rows": n,
        "rows²": n**2,
        "means²": n * np.square(means).sum(1),
        "residuals²": panel.sums(np.square(residuals).sum(1)),
        "steps": panel.sums(follows),
        "steps²": panel.sums(np.square(x - np.roll(x, 1, 0)).sum(1) * follows),
        "repeats": panel.sums(follows & (column == np.roll(column, 1))),
        "times²": panel.sums(times**2),
        "products": panel.sums(times * residuals[:, 0]),
    }
    return pd.DataFrame(sums | {f"total {k}": n * mean for k, mean in enumerate(means.T)}, dtype=float)


def _statistics(totals: pd.DataFrame, span: float) -> pd.DataFrame:
    rows, groups = totals["rows"], totals["groups"]
    within = totals["residuals²"].clip(0) / (rows - groups)
    mean_square = (totals["means²"] - (totals.filter(like="total") ** 2).sum(axis=1) / rows) / (groups - 1)
    between = (mean_square - within) * (groups - 1) / (rows - totals["rows²"] / rows)
    statistics = {
        "between": between / (between + within),
        "within": np.sqrt(within),
        "step": np.sqrt(totals["steps²"].clip(0) / totals["steps"]),
        "unchanged": totals["repeats"] / totals["steps"],
        "trend": span * totals["products"] / totals["times²"],
    }
    return pd.DataFrame(statistics).replace([np.inf, -np.inf], np.nan)
