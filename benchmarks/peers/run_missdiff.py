"""missdiff with its defaults: one fit, then synthetic rows, random imputations and the best guess."""

import argparse

import torch  # noqa: F401  # Every tool is imported before its clock starts.
from harness import COPIES, SEED, Run

from missdiff import MissDiff


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--method", default="unmask")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--rare", type=int, default=5)
    parser.add_argument("--impute-only", action="store_true")
    run = Run(parser)
    options = {name: getattr(run.options, name) for name in ("method", "effort", "rare", "impute_only")}
    model = MissDiff(**options, device="cpu", random_state=SEED)
    with run.timed("fit"):
        model.fit(run.table)
    if not model.impute_only:
        with run.timed("sample"):
            synthetic = model.sample(random_state=SEED)
        run.write("synthetic", synthetic)
    with run.timed("impute"):
        copies = [model.impute(run.table, random_state=SEED + number) for number in range(COPIES)]
    with run.timed("point"):
        point = model.impute(run.table, point=True, random_state=SEED)
    run.write_copies(copies)
    run.write("point", point)
    run.finish("missdiff")


if __name__ == "__main__":
    main()
