"""Time missdiff on generated tables of given shapes, with 30% of the cells missing. Each runs in a fresh process."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from missdiff import MissDiff


def table_of(rows: int, columns: int) -> pd.DataFrame:
    """Curved functions of twelve hidden factors, with noise. Every fifth column is cut into four labels."""
    rng = np.random.default_rng(0)
    signal = np.tanh(rng.normal(size=(rows, 12)) @ rng.normal(size=(12, columns)) / 3)
    table = pd.DataFrame(signal + 0.3 * rng.normal(size=signal.shape)).add_prefix("x")
    for name in table.columns[::5]:
        table[name] = pd.qcut(table[name], 4, labels=list("abcd"), duplicates="drop").cat.as_unordered()
    return table.mask(rng.random(table.shape) < 0.3)


def seconds(work: Callable[[], object]) -> str:
    started = time.perf_counter()
    work()
    return f"{time.perf_counter() - started:.2f}"


def measure(rows: int, columns: int, threads: int) -> str:
    torch.set_num_threads(threads)
    table, model = table_of(rows, columns), MissDiff(random_state=0, device="cpu")
    times = [seconds(lambda: model.fit(table)), seconds(model.sample), seconds(lambda: model.impute(table))]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {rows:,} × {columns} | {threads} | {' | '.join(times)} | {peak:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", metavar="ROWSxCOLUMNS")
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    print("| Table | Threads | Fit, s | Sample, s | Impute, s | Peak MB |\n|---|---|---|---|---|---|")
    for shape in options.shapes:
        for threads in options.threads:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(measure, (*map(int, shape.split("x")), threads)), flush=True)


if __name__ == "__main__":
    main()
