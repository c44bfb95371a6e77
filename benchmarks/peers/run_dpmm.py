"""AIM or MST, as dpmm implements them. Each column's range and labels are given to them, at no cost in privacy."""

import argparse
import json

from dpmm.pipelines import AIMPipeline, MSTPipeline
from harness import Run

BINNING_SHARE = 0.1  # dpmm's default at epsilon 1. It adds this to the model's epsilon.


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", choices=["aim", "mst"], required=True)
    parser.add_argument("--epsilon", type=float, required=True)
    run = Run(parser)
    task, table = json.loads((run.options.task / "task.json").read_text()), run.table_with("category")
    domain = {name: {"lower": table[name].min(), "upper": table[name].max()} for name in run.numbers}
    domain |= {name: {"categories": list(table[name].cat.categories)} for name in run.categories}
    binning = BINNING_SHARE * run.options.epsilon
    pipeline = {"aim": AIMPipeline, "mst": MSTPipeline}[run.options.model](
        epsilon=run.options.epsilon - binning, proc_epsilon=binning, delta=task["delta"], n_jobs=1
    )
    with run.timed("fit"):
        pipeline.fit(table, domain, random_state=task["seed"])
    with run.timed("sample"):
        synthetic = pipeline.generate(task["rows"], random_state=task["seed"])
    run.write("synthetic", synthetic.round(dict.fromkeys(task["whole"], 0)))
    run.finish("dpmm")


if __name__ == "__main__":
    main()
