"""The tools that can be compared, and how one is run: in its own environment, on one core, under a time limit."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from missdiff.errors import MissDiffError

RUNNERS = Path(__file__).resolve().parent / "peers"
ENVIRONMENTS = RUNNERS.parent.parent / ".peers"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Tool:
    """A runner in peers/ with its options. Without an environment of its own it runs in missdiff's."""

    title: str
    runner: str
    options: tuple[str, ...] = ()
    environment: str | None = None

    @property
    def is_peer(self) -> bool:
        return self.runner != "run_missdiff.py"

    def command(self) -> list[str]:
        python = ENVIRONMENTS / self.environment / "bin" / "python" if self.environment else Path(sys.executable)
        if not python.exists():
            raise MissDiffError(
                f"{self.title} is not installed. Run python benchmarks/install_peers.py {self.environment}"
            )
        return [str(python), str(RUNNERS / self.runner), *self.options]


TOOLS = {
    "missdiff": Tool("missdiff", "run_missdiff.py"),
    "missdiff-quick": Tool("missdiff, effort 0.1", "run_missdiff.py", ("--effort", "0.1")),
    "missdiff-thorough": Tool("missdiff, effort 10", "run_missdiff.py", ("--effort", "10")),
    "missdiff-imputer": Tool("missdiff, impute_only", "run_missdiff.py", ("--impute-only",)),
    "missdiff-unprotected": Tool("missdiff, rare=0", "run_missdiff.py", ("--rare", "0")),
    "missdiff-score": Tool("missdiff, the paper's method", "run_missdiff.py", ("--method", "score")),
    "argn": Tool("TabularARGN", "run_argn.py", environment="argn"),
    "copula": Tool("SDV Gaussian copula", "run_copula.py", environment="copula"),
    "cart": Tool("Sequential CART, leaves of 5", "run_cart.py"),
    "cart-25": Tool("Sequential CART, leaves of 25", "run_cart.py", ("--leaf", "25")),
    "miceforest": Tool("miceforest", "run_miceforest.py", environment="miceforest"),
    "mice": Tool("R mice, default", "run_mice.py"),
    "mice-cart": Tool("R mice, cart", "run_mice.py", ("--method", "cart")),
    "iterative": Tool("IterativeImputer", "run_iterative.py"),
}


def is_cached(tool: Tool, out: Path, limit_s: int) -> bool:
    """Whether a peer has finished here, or has run out of at least this much time. missdiff itself always runs."""
    if not tool.is_peer or not (out / "run.json").exists():
        return False
    record = json.loads((out / "run.json").read_text())
    return record["status"] == "ok" or record.get("limit_s", 0) >= limit_s


def run_tool(tool: Tool, task: Path, out: Path, *, core: int, limit_s: int) -> None:
    """Leave the tool's tables in `out`, with its log.txt and a run.json that says how it ended."""
    command = ["taskset", "--cpu-list", str(core), *tool.command(), str(task), str(out)]
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    with (out / "log.txt").open("w") as log:
        # In a session of its own, the runner can be stopped together with whatever it started, such as R.
        process = subprocess.Popen(command, env=os.environ | ONE_THREAD, stdout=log, stderr=log, start_new_session=True)
    try:
        if process.wait(limit_s) != 0:
            (out / "run.json").write_text(json.dumps({"status": "failed"}))
            print(f"{tool.title} failed: see {out / 'log.txt'}", file=sys.stderr)
    except subprocess.TimeoutExpired:
        (out / "run.json").write_text(json.dumps({"status": "over the limit", "limit_s": limit_s}))
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
