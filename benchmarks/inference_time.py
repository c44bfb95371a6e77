"""CPU seconds for 20 copies of a simulated table of 1,000 × 10, and of each Parquet file that is named."""

import resource
import sys
import time

import numpy as np
import pandas as pd

from missdiff.inference import multiple_impute


def main() -> None:
    rng = np.random.default_rng(0)
    simulated = pd.DataFrame(rng.normal(size=(1000, 10)) + rng.normal(size=(1000, 1)))
    tables = {"1,000 × 10": simulated.mask(rng.random(simulated.shape) < 0.3)}
    multiple_impute(simulated[:100], 2, effort=0.01)  # loads PyTorch
    for name, table in (tables | {path: pd.read_parquet(path) for path in sys.argv[1:]}).items():
        started = time.process_time()
        list(multiple_impute(table, 20, random_state=0))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{name}: {time.process_time() - started:.1f} s, {peak:,.0f} MB at most so far", flush=True)


if __name__ == "__main__":
    main()
