"""Runs the benchmark on a tiny table, so that it keeps working between its real runs."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from missdiff.evaluation import bayesian_network

COMPARE = Path(__file__).parents[2] / "benchmarks" / "compare.py"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark pins cores and reads /proc")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    table = bayesian_network(300, random_state=0)
    table.astype(dict.fromkeys(table.columns[2:], "string")).to_parquet(folder / "network.parquet")
    (folder / "targets.json").write_text(json.dumps({"network": "ac_off"}))
    return folder


def compare(data, task, *options):
    command = [sys.executable, COMPARE, data, "--cache", data / "cache", "--tasks", task, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_tools_are_run_scored_and_then_taken_from_the_cache(data):
    first = compare(data, "network-mar", "--tools", "missdiff-quick", "iterative")
    assert first.returncode == 0, first.stderr
    assert "No result" not in first.stdout, first.stderr
    synthesis, imputation = first.stdout.split("## Imputation")
    assert "| network-mar | missdiff, effort 0.1 | 0." in synthesis
    assert "| network-mar | missdiff, effort 0.1 | 0." in imputation
    assert "| network-mar | IterativeImputer | 0." in imputation

    train = pd.read_parquet(data / "cache" / "network-mar-0" / "train.parquet")
    assert len(train) == 200
    assert train.isna().mean().tolist() == pytest.approx([0, 0.4, 0.4, 0.4, 0], abs=0.1)

    second = compare(data, "network-mar", "--tools", "iterative")
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_a_tool_that_runs_out_of_time_is_recorded_as_such(data):
    result = compare(data, "network-mcar10", "--tools", "iterative", "--limit", "0")
    assert "| network-mcar10 | IterativeImputer | over 0 s |" in result.stdout


def test_an_unknown_table_is_named(data):
    result = compare(data, "adult-mar")
    assert result.returncode == 2
    assert "needs adult.parquet" in result.stderr
