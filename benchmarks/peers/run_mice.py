"""R's mice, with its default methods (mean matching, logistic regression) or with classification trees."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from harness import COPIES, SEED, Run, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--method", choices=["default", "cart"], default="default")
    run = Run(parser)
    table = run.table_with("category")
    # Categories travel as codes and columns under plain names, so that no label has to survive R's parser.
    coded = table.assign(**{name: table[name].cat.codes.where(table[name].notna()) for name in run.categories})
    header = [f"{'category' if name in run.categories else 'number'}{i}" for i, name in enumerate(table)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        coded.to_csv(folder / "train.csv", header=header, index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, folder, run.options.method, str(COPIES), str(SEED)], check=True)
        copies = [pd.read_csv(folder / f"{n + 1}.csv", header=0, names=list(table)) for n in range(COPIES)]
        version, wall, cpu, status = (folder / "run.txt").read_text().split("\n", 3)
    for copy in copies:
        for name in run.categories:
            copy[name] = pd.Categorical.from_codes(copy[name].fillna(-1).astype(int), dtype=table[name].dtype)
    run.write_copies(table.fillna(copy) for copy in copies)
    run.record("impute", float(wall), float(cpu))
    run.figures |= {"version": version, "peak_mb": peak_mb(status)}
    run.finish()


if __name__ == "__main__":
    main()
