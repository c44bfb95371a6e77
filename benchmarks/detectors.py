"""Two classifiers that tell synthetic rows from unseen real ones. Neither uses missdiff, so they judge any release."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import quantile_transform

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def stacked(real: pd.DataFrame, synthetic: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Equally many rows of each, and whether each row is synthetic."""
    count = min(len(real), len(synthetic))
    rows = pd.concat([real[:count], synthetic[:count]], ignore_index=True)
    labels = rows.select_dtypes(exclude="number")
    return rows.astype(dict.fromkeys(labels, "category")), np.repeat([False, True], count)


def by_trees(rows: pd.DataFrame, is_synthetic: np.ndarray) -> float:
    """The cross-validated AUC of boosted trees, which see ties, steps and gaps."""
    trees = LGBMClassifier(n_estimators=150, verbose=-1, n_jobs=1, random_state=0)
    return float(cross_val_score(trees, rows, is_synthetic, cv=FOLDS, scoring="roc_auc").mean())


def by_network(rows: pd.DataFrame, is_synthetic: np.ndarray) -> float:
    """The same for a small network, which sees smooth relations. Whitened scores show it the thin directions."""
    numbers = rows.select_dtypes("number")
    scores = quantile_transform(numbers, output_distribution="normal", n_quantiles=200).clip(-3, 3)
    spread, axes = np.linalg.svd(scores - scores.mean(0), full_matrices=False)[1:]
    whitened = (scores - scores.mean(0)) @ axes.T / np.hypot(spread / len(rows) ** 0.5, 0.01)
    indicators = [pd.get_dummies(rows[name], dtype=float) for name in rows if name not in numbers]
    inputs = np.hstack([scores, whitened.clip(-5, 5), *indicators], dtype=np.float32)
    network = MLPClassifier((128, 64), learning_rate_init=3e-3, early_stopping=True, n_iter_no_change=8, random_state=0)
    return float(cross_val_score(network, inputs, is_synthetic, cv=FOLDS, scoring="roc_auc").mean())
