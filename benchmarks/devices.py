"""Wall seconds for each feature on a GPU and on several numbers of threads, each in a process of its own."""

import argparse
import multiprocessing
import os
from pathlib import Path

import pandas as pd
from scale import seconds

from missdiff import MissDiff, multiple_impute
from missdiff.evaluation import hide_cells

GAPS = 0.3
MANY_ROWS = 300_000


def measure(table: pd.DataFrame, device: str) -> dict[str, str]:
    """The first fit pays for starting the device, as a command does."""
    MissDiff(device="cpu", effort=0.01).fit(table.iloc[:100, :3])  # for the imports
    model, paper = (MissDiff(method, device=device, random_state=0) for method in ("unmask", "score"))
    label = table.nunique().idxmin()
    features = {
        "First fit": lambda: model.fit(table),
        "Sample": model.sample,
        f"Sample {MANY_ROWS:,}": lambda: model.sample(MANY_ROWS),
        "Sample given": lambda: model.sample(given={label: table[label].mode()[0]}),
        "Impute": lambda: model.impute(table),
        "Best guess": lambda: model.impute(table, point=True),
        "5 imputations": lambda: list(multiple_impute(table, 5, device=device, random_state=0)),
        "Score: fit": lambda: paper.fit(table),
        "Score: sample": paper.sample,
    }
    again = {"Later fit": features["First fit"]} if device != "cpu" else {}
    return {name: seconds(work) for name, work in (features | again).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a Parquet file")
    parser.add_argument("--rows", type=int, help="use only so many, at random")
    parser.add_argument("--on", nargs="+", default=["1", "2", "8", "cuda"], help="numbers of threads, or a device")
    options = parser.parse_args()
    table = hide_cells(
        pd.read_parquet(options.table).sample(frac=1, random_state=0)[: options.rows], GAPS, random_state=0
    )
    rows = []
    for place in options.on:
        threads, device = (place, "cpu") if place.isdigit() else ("1", place)
        os.environ.update(OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads, OPENBLAS_NUM_THREADS=threads)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            times = pool.apply(measure, (table, device))
        rows.append({"Table": f"{options.table.stem}, {len(table):,} × {table.shape[1]}", "On": place} | times)
    print(pd.DataFrame(rows).to_csv(index=False), end="")


if __name__ == "__main__":
    main()
