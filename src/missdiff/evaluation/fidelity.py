"""Errors in columns and pairs, after the column shapes and pair trends of SDMetrics, and scores from boosted trees."""

from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from missdiff.schema.variable import Flags, Floats, Indices

_BINS = 10
type Metric = Literal["auc", "accuracy", "r2"]

_FOLDS = 3
_TREES = 150


def shape_errors(real: Floats, synthetic: Floats, categorical: Flags) -> Floats:
    """For each column's observed cells: the Kolmogorov-Smirnov distance, or for a category the total variation."""
    return np.array([_shape_error(*parts) for parts in zip(real.T, synthetic.T, categorical, strict=True)])


def _shape_error(real: Floats, synthetic: Floats, categorical: bool) -> float:
    real, synthetic = np.sort(real[~np.isnan(real)]), np.sort(synthetic[~np.isnan(synthetic)])
    if not len(real) or not len(synthetic):
        return 1.0 if len(real) else np.nan
    points = np.union1d(real, synthetic)
    apart = real.searchsorted(points, "right") / len(real) - synthetic.searchsorted(points, "right") / len(synthetic)
    return float(np.abs(np.diff(apart, prepend=0)).sum() / 2 if categorical else np.abs(apart).max())


def trend_errors(real: Floats, synthetic: Floats, categorical: Flags) -> pd.DataFrame:
    """For each pair of columns, over the rows that hold both: its `error`, and its `strength` in the real rows.

    For two numbers these are half the difference in correlation, and the absolute correlation. Otherwise they are
    the total variation between the two contingency tables, and Cramér's V, with a number cut into ten equal bins.
    Both are NaN for a pair that no real row holds.
    """
    correlations = [_correlations(values, ~categorical) for values in (real, synthetic)]
    cells = [_cells(values, real, categorical) for values in (real, synthetic)]
    sizes = 1 + np.maximum(cells[0].max(axis=1), cells[1].max(axis=1))
    records = []
    for a, b in combinations(range(real.shape[1]), 2):
        real_table, table = (_contingency(side[a], side[b], (sizes[a], sizes[b])) for side in cells)
        if not real_table.any():
            error = strength = np.nan
        elif categorical[a] or categorical[b]:
            error = np.abs(real_table - table).sum() / 2 if table.any() else 1.0
            strength = _cramers_v(real_table)
        else:
            error, strength = abs(correlations[0][a, b] - correlations[1][a, b]) / 2, abs(correlations[0][a, b])
        records.append((a, b, error, strength))
    return pd.DataFrame(records, columns=["first", "second", "error", "strength"])


def _correlations(values: Floats, numbers: Flags) -> Floats:
    """Pearson's correlations, with 0 where there is none to compute, as for a constant."""
    correlations = np.zeros((len(numbers), len(numbers)))
    correlations[np.ix_(numbers, numbers)] = pd.DataFrame(values[:, numbers]).corr()
    return np.nan_to_num(correlations)


def _cells(values: Floats, real: Floats, categorical: Flags) -> Indices:
    """A row of codes for each column: 0 for a gap, and from 1 up for the levels or the real column's bins."""
    cells = values.T.copy()
    for j in np.flatnonzero(~categorical):
        observed = real[~np.isnan(real[:, j]), j]
        cells[j] = np.digitize(cells[j], np.histogram_bin_edges(observed, _BINS)[1:-1])
    return np.where(np.isnan(values.T), 0, cells + 1).astype(np.intp, order="C")


def _contingency(first: Indices, second: Indices, shape: tuple[int, int]) -> Floats:
    """The shares of each pair of codes, among the rows that hold both."""
    counts = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)[1:, 1:]
    return np.asarray(counts / max(counts.sum(), 1))


def _cramers_v(shares: Floats) -> float:
    shares = shares[shares.any(axis=1)][:, shares.any(axis=0)]
    expected = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    return float(np.sqrt(((shares - expected) ** 2 / expected).sum() / max(min(shares.shape) - 1, 1)))


def detection_auc(real: Floats, synthetic: Floats, categorical: Flags, people: list[Indices]) -> float:
    """Cross-validated AUC of telling `synthetic` from `real`, which are equally many rows in random order.

    `people` has the codes of each side's rows. One person's rows share a fold, or they would give each other away.
    """
    rows = np.vstack([real, synthetic])
    is_synthetic = np.repeat([0.0, 1.0], len(real))
    turns = [pd.factorize(side)[0] for side in people]
    folds = np.concatenate([turn if turn.max() + 1 >= _FOLDS else np.arange(len(turn)) for turn in turns]) % _FOLDS
    scores = [
        predictive_score(rows[~held], is_synthetic[~held], rows[held], is_synthetic[held], categorical, "auc")
        for held in (folds == fold for fold in range(_FOLDS))
    ]
    return float(np.mean(scores))


def predictive_score(x: Floats, y: Floats, test_x: Floats, test_y: Floats, categorical: Flags, metric: Metric) -> float:
    """Train on `x` and `y`, and score on the test rows."""
    from sklearn.dummy import DummyClassifier, DummyRegressor
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.metrics import r2_score, roc_auc_score

    # The trees cannot bin a column that holds fewer than two values, but a tick box is still blank or not.
    single = ~(np.fmax.reduce(x) > np.fmin.reduce(x))
    x, test_x = (np.where(single, np.isnan(rows), rows) for rows in (x, test_x))
    varied = np.fmax.reduce(x) > np.fmin.reduce(x)
    model: Any
    if varied.any() and np.ptp(y) > 0:
        model = (HistGradientBoostingRegressor if metric == "r2" else HistGradientBoostingClassifier)(
            max_iter=_TREES,
            max_leaf_nodes=int(np.clip(len(x) // 150, 4, 31)),
            min_samples_leaf=int(np.clip(len(x) // 20, 2, 20)),
            # Without a penalty, the leaves of a rare class run away and take the other classes with them.
            l2_regularization=1.0,
            categorical_features=categorical[varied],
            early_stopping=False,
            random_state=0,
        )
        x, test_x = x[:, varied], test_x[:, varied]
    else:
        model = DummyRegressor() if metric == "r2" else DummyClassifier()
    if metric == "r2":
        return float(r2_score(test_y, model.fit(x, y).predict(test_x)))
    if metric == "accuracy":
        return float(np.mean(model.fit(x, y).predict(test_x) == test_y))
    classes, counts = np.unique(test_y, return_counts=True)
    positive = classes[counts.argmax()]
    return float(roc_auc_score(test_y == positive, model.fit(x, y == positive).predict_proba(test_x)[:, -1]))
