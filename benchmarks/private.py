"""Differentially private rows from missdiff, AIM, MST and TabularARGN, over tables, epsilons, gaps and seeds.

The cheapest runs come first, and each is kept in the cache, so the grid can be stopped and taken up again.
"""

import argparse
import json
import os
import sys
from itertools import product
from pathlib import Path

import pandas as pd
from scoreboard import figures_of
from tasks import Task, kinds_of, make_parts
from tools import Tool, run_tool

from missdiff.errors import MissDiffError

DELTA = 1e-6
TABLES = ("wine", "shoppers", "magic", "adult")
# For each tool, from the quickest: its title, runner, options and environment.
TOOLS = {
    "missdiff": ("missdiff", "run_missdiff_private.py", (), None),
    "mst": ("MST", "run_dpmm.py", ("--model", "mst"), "dpmm"),
    "argn": ("TabularARGN", "run_argn_private.py", (), "argn"),
    "aim": ("AIM", "run_dpmm.py", ("--model", "aim"), "dpmm"),
}
# What a tool is given. All but the first come from the table with 30% of its cells hidden.
INPUTS = {"whole": "no gaps", "gaps": "30% missing", "filled": "mean-filled", "dropped": "complete rows"}
FIGURES = ["status", "detection", "trend", "utility", "cpu_s"]


def get_task(table: str, given: str, seed: int, data: Path, cache: Path) -> Task:
    folder = cache / f"{table}-{given}-{seed}"
    if not (folder / "task.json").exists():
        target, parts = make_parts(f"{table}-mcar30", data, seed)
        truth, gappy = parts["truth"], parts["train"]
        numbers = [name for name, kind in kinds_of(truth).items() if kind == "number"]
        usual = {name: cells.mean() if name in numbers else cells.mode()[0] for name, cells in gappy.items()}
        inputs = {"whole": truth, "gaps": gappy, "filled": gappy.fillna(usual), "dropped": gappy.dropna()}
        folder.mkdir(parents=True, exist_ok=True)
        for part, rows in (parts | {"train": inputs[given]}).items():
            rows.reset_index(drop=True).to_parquet(folder / f"{part}.parquet")
        whole = [name for name in numbers if (truth[name] % 1 == 0).all()]
        description = {"target": target, "seed": seed, "rows": len(truth), "whole": whole, "delta": DELTA}
        (folder / "task.json").write_text(json.dumps(description))
    return Task(folder.name, json.loads((folder / "task.json").read_text())["target"], folder)


def run_grid(options: argparse.Namespace) -> pd.DataFrame:
    """Run what the cache lacks of the chosen tools. Returns a row for every tool's every run in the cache."""
    results = []
    grid = product(options.seeds, options.epsilons, options.inputs, TOOLS, options.tables)
    for seed, epsilon, given, name, table in grid:
        if given != "whole" and (given == "gaps") != (name == "missdiff"):
            continue
        title, runner, arguments, environment = TOOLS[name]
        task = get_task(table, given, seed, options.data, options.cache)
        out = task.folder / f"{name}-{epsilon:g}"
        if name in options.tools and not (out / "run.json").exists():
            print(f"{task.name}: running {title} at epsilon {epsilon:g}", file=sys.stderr)
            tool = Tool(title, runner, (*arguments, "--epsilon", str(epsilon)), environment)
            run_tool(tool, task.folder, out, core=options.core, limit_s=options.limit)
        if (out / "run.json").exists():
            figures = figures_of(task, out, rescore=False)
            if figures["status"] == "ok":
                figures["cpu_s"] = figures["fit_cpu_s"] + figures["sample_cpu_s"]
            run = {"table": table, "epsilon": epsilon, "input": INPUTS[given], "tool": title, "seed": seed}
            results.append(run | {key: figures.get(key) for key in FIGURES})
    return pd.DataFrame(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of TABLE.parquet files with their targets.json")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--tools", nargs="*", default=list(TOOLS), choices=TOOLS, help="what to run (all)")
    parser.add_argument("--epsilons", nargs="+", type=float, default=[1, 3, 10])
    parser.add_argument("--inputs", nargs="+", default=list(INPUTS), choices=INPUTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--limit", type=int, default=7200, metavar="SECONDS", help="for each run (7200)")
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)), help="the core that tools run on")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache" / "private")
    try:
        print(run_grid(parser.parse_args()).to_csv(index=False, float_format="%.4g"), end="")
    except MissDiffError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
