"""CPU milliseconds that a fitted MissDiffImputer takes to transform one row, with 30% of its cells hidden."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from missdiff.sklearn import MissDiffImputer

TRAINING_ROWS, TIMED_ROWS = 3000, 300


def milliseconds(table: pd.DataFrame | np.ndarray) -> list[float]:
    imputer = MissDiffImputer(effort=0.1, random_state=0).fit(table[:TRAINING_ROWS])
    times = []
    for row in [table[at : at + 1] for at in range(TRAINING_ROWS, TRAINING_ROWS + TIMED_ROWS)]:
        started = time.process_time()
        imputer.transform(row)
        times.append(1000 * (time.process_time() - started))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that fetch.py filled")
    data, rng = parser.parse_args().data, np.random.default_rng(0)
    adult, magic = (pd.read_parquet(data / f"{name}.parquet") for name in ("adult", "magic"))
    adult, magic = (table.mask(rng.random(table.shape) < 0.3) for table in (adult, magic))
    tables = {
        "adult, a frame with text": adult,
        "adult, a frame with categoricals": adult.astype(
            dict.fromkeys(adult.select_dtypes(exclude="number"), "category")
        ),
        "magic, an array": magic.select_dtypes("number").to_numpy(),
    }
    for name, table in tables.items():
        median, slow = np.percentile(milliseconds(table), [50, 90])
        print(f"{name}, {table.shape[1]} columns: median {median:.1f} ms, 90th percentile {slow:.1f} ms", flush=True)


if __name__ == "__main__":
    main()
