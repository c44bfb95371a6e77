"""What every runner shares: its arguments, its clock and its output files.

Each runner lives in its tool's own environment, so this module needs only pandas and PyArrow.
"""

import argparse
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

COPIES = 5
SEED = 0


class Run:
    """One tool on one task: `runner TASK_DIR OUT_DIR`. The tool sees `table` and nothing else of the task."""

    def __init__(self, parser: argparse.ArgumentParser | None = None) -> None:
        parser = parser or argparse.ArgumentParser()
        parser.add_argument("task", type=Path, help="the folder that holds train.parquet")
        parser.add_argument("out", type=Path, help="the folder to write to")
        self.options = parser.parse_args()
        self.out: Path = self.options.out
        self.out.mkdir(parents=True, exist_ok=True)
        self.table = pd.read_parquet(self.options.task / "train.parquet")
        self.numbers = list(self.table.select_dtypes("number"))
        self.categories = [name for name in self.table if name not in self.numbers]
        self.figures: dict[str, Any] = {}

    def table_with(self, dtype: str) -> pd.DataFrame:
        """The training table with its categories held as "object" or as "category"."""
        plain = self.table.astype(dict.fromkeys(self.categories, object))
        return plain.where(plain.notna()).astype(dict.fromkeys(self.categories, dtype))

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.record(stage, time.perf_counter() - wall, time.process_time() - cpu)

    def record(self, stage: str, wall: float, cpu: float) -> None:
        self.figures |= {f"{stage}_s": round(wall, 3), f"{stage}_cpu_s": round(cpu, 3)}

    def write(self, name: str, table: pd.DataFrame) -> None:
        dtypes = dict.fromkeys(self.numbers, "float64") | dict.fromkeys(self.categories, "string")
        table[list(self.table)].astype(dtypes).reset_index(drop=True).to_parquet(self.out / f"{name}.parquet")

    def write_copies(self, copies: Iterable[pd.DataFrame]) -> None:
        for number, copy in enumerate(copies):
            self.write(f"imputed_{number}", copy)

    def finish(self, package: str | None = None) -> None:
        """Write run.json, whose presence says that the other files are whole."""
        own = {"peak_mb": peak_mb(Path("/proc/self/status").read_text()), "version": package and version(package)}
        (self.out / "run.json").write_text(json.dumps({"status": "ok"} | own | self.figures, indent=1))


def peak_mb(status: str) -> int:
    """Peak resident memory from a /proc/PID/status. getrusage would count the parent's from before the fork."""
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024
