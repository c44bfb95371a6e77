"""Runs one tiny experiment, so that the script keeps working between its real runs."""

import importlib
from pathlib import Path


def test_an_experiment_is_run_drawn_and_then_taken_from_the_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    paper = importlib.import_module("paper")
    monkeypatch.setattr(paper, "TEST_ROWS", 500)
    monkeypatch.setattr(paper, "SYNTHETIC_ROWS", 500)
    options = "--tables network --rows 200 --effort 0.05 --mechanisms row --rates 40"
    arguments = [str(tmp_path), "--cache", str(tmp_path), "--figure", str(tmp_path / "figure.png"), *options.split()]

    paper.main(arguments)
    first = capsys.readouterr()
    fidelity = next(line for line in first.out.splitlines() if "row 40%" in line)
    masked, complete_rows, mean_filled, forest_filled, default = fidelity.strip("| ").split(" | ")[2:]
    assert complete_rows == "–"
    assert float(mean_filled) < min(float(masked), float(forest_filled), float(default))
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")

    paper.main(arguments)
    second = capsys.readouterr()
    assert second.out == first.out
    assert (first.err.count("running"), second.err.count("running")) == (5, 0)
