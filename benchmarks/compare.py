"""Run missdiff and its peers on the same tasks, one thread each, and print quality, CPU seconds and peak memory.

The tables also show every earlier result that the cache holds for the chosen tasks.
"""

import argparse
import os
import sys
from pathlib import Path

from scoreboard import figures_of, render
from tasks import MAIN_TASKS, get_task
from tools import TOOLS, is_cached, run_tool

from missdiff.errors import MissDiffError


def compare(options: argparse.Namespace) -> str:
    tasks = [get_task(name, options.data, options.cache, options.seed) for name in options.tasks]
    results = []
    for task in tasks:
        for name, tool in TOOLS.items():
            out = task.folder / name
            if name in options.tools and not is_cached(tool, out, options.limit):
                print(f"{task.name}: running {tool.title}", file=sys.stderr)
                run_tool(tool, task.folder, out, core=options.core, limit_s=options.limit)
            if (out / "run.json").exists():
                results.append((task.name, tool.title, figures_of(task, out, rescore=options.rescore)))
    return render(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of TABLE.parquet files with their targets.json")
    parser.add_argument("--tasks", nargs="+", default=MAIN_TASKS, metavar="TABLE-MECHANISM")
    parser.add_argument("--tools", nargs="*", default=["missdiff"], choices=TOOLS, help="what to run (missdiff)")
    parser.add_argument("--seed", type=int, default=0, help="of the split and the hidden cells (0)")
    parser.add_argument("--limit", type=int, default=900, metavar="SECONDS", help="for each run (900)")
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)), help="the core that tools run on")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache")
    parser.add_argument("--rescore", action="store_true", help="score the cached tables again")
    try:
        print(compare(parser.parse_args()))
    except MissDiffError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
