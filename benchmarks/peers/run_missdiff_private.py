"""missdiff with epsilon, and nothing else declared."""

import argparse
import json

import torch  # noqa: F401  # Every tool is imported before its clock starts.
from harness import Run

from missdiff import MissDiff


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epsilon", type=float, required=True)
    run = Run(parser)
    task = json.loads((run.options.task / "task.json").read_text())
    model = MissDiff(epsilon=run.options.epsilon, delta=task["delta"], device="cpu", random_state=task["seed"])
    with run.timed("fit"):
        model.fit(run.table)
    with run.timed("sample"):
        synthetic = model.sample(task["rows"], random_state=task["seed"])
    run.write("synthetic", synthetic)
    run.finish("missdiff")


if __name__ == "__main__":
    main()
