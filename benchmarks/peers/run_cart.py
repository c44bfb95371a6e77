"""Sequential CART on scikit-learn's trees. It is the default method of R's synthpop, but not that package's code.

Each column is predicted from those before it, and a synthetic row takes the value of a random real row in its leaf.
"""

import argparse

import numpy as np
import pandas as pd
from harness import SEED, Run
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


def donors(real_leaves: np.ndarray, leaves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `leaves`, a random position in `real_leaves` that has the same leaf."""
    order = np.argsort(real_leaves, kind="stable")
    start, end = (np.searchsorted(real_leaves[order], leaves, side) for side in ("left", "right"))
    return order[rng.integers(start, end)]


def inputs_of(column: pd.Series) -> np.ndarray:
    """A number as it is, and a category as indicators. The trees learn which way a missing value goes."""
    parts = pd.get_dummies(column) if column.dtype == "category" else column.to_frame()
    return np.where(column.isna().to_numpy()[:, None], np.nan, parts.to_numpy(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--leaf", type=int, default=5, help="the fewest rows in a leaf (5, as in synthpop)")
    run = Run(parser)
    table, rng = run.table_with("category"), np.random.default_rng(SEED)
    real, drawn, synthetic = [np.zeros((len(table), 1))], [np.zeros((len(table), 1))], {}
    with run.timed("fit"):
        for name, column in table.items():
            seen, is_number = column.notna().to_numpy(), name in run.numbers
            tree = (DecisionTreeRegressor if is_number else DecisionTreeClassifier)(
                min_samples_leaf=run.options.leaf, random_state=SEED
            )
            inputs = np.hstack(real)
            tree.fit(inputs[seen], (column if is_number else column.cat.codes)[seen])
            leaves, observed = tree.apply(inputs), column[seen]
            synthetic[name] = observed.iloc[donors(leaves[seen], tree.apply(np.hstack(drawn)), rng)].array
            real.append(inputs_of(column))
            drawn.append(inputs_of(pd.Series(synthetic[name])))
    run.write("synthetic", pd.DataFrame(synthetic))
    run.finish("scikit-learn")


if __name__ == "__main__":
    main()
