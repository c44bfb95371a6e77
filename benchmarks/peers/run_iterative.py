"""scikit-learn's IterativeImputer: Bayesian linear chained equations, with categories as indicator columns."""

import numpy as np
import pandas as pd
from harness import COPIES, SEED, Run
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer


def fill(run: Run, *, draw: bool, seed: int) -> pd.DataFrame:
    table = run.table_with("category")
    numbers = table[run.numbers]
    centre, scale = numbers.mean(), numbers.std().replace(0, 1)
    # The first level has no indicator: a full set would determine each other, and the draws would stop moving.
    indicators = {
        name: pd.get_dummies(table[name], drop_first=True, dtype=float).mask(table[name].isna(), axis=0)
        for name in run.categories
    }
    blocks = [(numbers - centre) / scale, *indicators.values()]
    imputer = IterativeImputer(sample_posterior=draw, skip_complete=True, random_state=seed)
    matrix = imputer.fit_transform(np.hstack(blocks))
    scores, *levels = np.split(matrix, np.cumsum([block.shape[1] for block in blocks])[:-1], axis=1)

    guesses = (pd.DataFrame(scores, columns=run.numbers) * scale + centre).clip(numbers.min(), numbers.max(), axis=1)
    for name, block in zip(run.categories, levels, strict=True):
        codes = np.column_stack([1 - block.sum(axis=1), block]).argmax(axis=1)
        guesses[name] = pd.Categorical.from_codes(codes, dtype=table[name].dtype)
    return table.fillna(guesses)


def main() -> None:
    run = Run()
    with run.timed("impute"):
        copies = [fill(run, draw=True, seed=SEED + number) for number in range(COPIES)]
    with run.timed("point"):
        point = fill(run, draw=False, seed=SEED)
    run.write_copies(copies)
    run.write("point", point)
    run.finish("scikit-learn")


if __name__ == "__main__":
    main()
