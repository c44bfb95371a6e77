"""Does MissDiffImputer help the model that follows it? Beside the mean plus indicators, on held-out rows.

Cells are hidden in the training and the test rows alike, and never in the target.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tasks import read_table

from missdiff.sklearn import MissDiffImputer

TABLES = ["concrete", "breast_diagnostic", "wine", "adult"]
NUMBERS, LABELS = make_column_selector(dtype_include="number"), make_column_selector(dtype_exclude="number")


def imputers(seed: int) -> dict[str, object]:
    mean = SimpleImputer(add_indicator=True)
    # Among labels, a level for "missing" is the indicator.
    level = SimpleImputer(strategy="constant", fill_value="missing", missing_values=pd.NA)
    return {
        "mean + indicator": make_column_transformer((mean, NUMBERS), (level, LABELS)).set_output(transform="pandas"),
        "missdiff": MissDiffImputer(random_state=seed),
    }


def score_table(table: pd.DataFrame, target: str, rate: float, folds: int, seed: int) -> list[dict[str, object]]:
    X, y = table.drop(columns=target), table[target]
    X = X.mask(np.random.default_rng(seed).random(X.shape) < rate)
    if pd.api.types.is_numeric_dtype(y):
        metric, models = "r2", {"linear": RidgeCV(), "boosted trees": HistGradientBoostingRegressor()}
    else:
        y, metric = pd.Series(y.factorize()[0]), "roc_auc"
        models = {"linear": LogisticRegression(max_iter=1000), "boosted trees": HistGradientBoostingClassifier()}
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((StandardScaler(), NUMBERS), (one_hot, LABELS))
    scores = []
    for train, test in KFold(folds, shuffle=True, random_state=seed).split(X):
        for name, imputer in imputers(seed).items():
            filled_train, filled_test = imputer.fit_transform(X.iloc[train]), imputer.transform(X.iloc[test])
            for kind, model in models.items():
                fitted = make_pipeline(encoder, model).fit(filled_train, y.iloc[train])
                score = get_scorer(metric)(fitted, filled_test, y.iloc[test])
                scores.append({"metric": metric, "model": kind, "imputer": name, "score": score})
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that fetch.py filled")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--rows", type=int, default=1500, help="at most, from each table (1500)")
    parser.add_argument("--rate", type=float, default=0.3, help="the share of cells hidden at random (0.3)")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.tables:
        table, target = read_table(options.data, name)
        table = table.sample(min(options.rows, len(table)), random_state=options.seed, ignore_index=True)
        scores = pd.DataFrame(score_table(table, target, options.rate, options.folds, options.seed))
        means = scores.pivot_table("score", ["metric", "model"], "imputer")
        print(f"{name}, {len(table):,} rows\n{means.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
