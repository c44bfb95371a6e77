"""Score what a tool wrote, and lay the results out as Markdown."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tasks import Task, kinds_of

from missdiff.evaluation import Comparison, score_imputations

# Each table's columns: the heading, the figure's key and its format.
SYNTHESIS = [
    ("Detection", "detection", ".3f"),
    ("Shape error", "shape", ".1%"),
    ("Trend error", "trend", ".1%"),
    ("Utility", "utility", ".3f"),
    ("of real rows", "utility_of_real", ".3f"),
    ("Nearer to training", "nearer_to_training", ".3f"),
    ("Fit, s", "fit_cpu_s", ".1f"),
    ("Sample, s", "sample_cpu_s", ".1f"),
    ("Peak MB", "peak_mb", "d"),
]
IMPUTATION = [
    ("CRPS", "crps", ".3f"),
    ("Brier", "brier", ".3f"),
    ("RMSE", "rmse", ".3f"),
    ("Error rate", "error_rate", ".1%"),
    ("Coverage (ideal 67%)", "coverage", ".0%"),
    ("Fit and 5 copies, s", "copies_cpu_s", ".1f"),
    ("Peak MB", "peak_mb", "d"),
]


def figures_of(task: Task, out: Path, *, rescore: bool) -> dict[str, Any]:
    """One run's record together with its scores, which are kept beside it."""
    record, kept = json.loads((out / "run.json").read_text()), out / "scores.json"
    if record["status"] != "ok":
        return record
    if rescore or not kept.exists():
        kept.write_text(json.dumps(score(task, out), indent=1))
    if "impute_cpu_s" in record:
        record["copies_cpu_s"] = record.get("fit_cpu_s", 0) + record["impute_cpu_s"]
    return record | json.loads(kept.read_text())


def score(task: Task, out: Path) -> dict[str, Any]:
    truth = task.read("truth")
    kinds = kinds_of(truth)
    tables = {path.stem: pd.read_parquet(path) for path in sorted(out.glob("*.parquet"))}
    # The scores pass over gaps, so a tool could gain by leaving the hard cells empty.
    if gaps := sum(int(table.isna().sum().sum()) for table in tables.values()):
        return {"status": f"left {gaps} cells empty"}

    scores: dict[str, Any] = {}
    if "synthetic" in tables:
        # Tasks hold whole numbers as floats, so a fraction in such a column is not held against a tool.
        whole = {name: 0 for name, kind in kinds.items() if kind == "number" and (truth[name] % 1 == 0).all()}
        comparison = Comparison(truth, tables["synthetic"].round(whole), holdout=task.read("test"), columns=kinds)
        scores |= comparison.scores(task.target)
    if draws := [table for name, table in tables.items() if name.startswith("imputed_")]:
        errors = score_imputations(truth, task.read("train"), draws, point=tables.get("point"), columns=kinds)
        scores |= {name: getattr(errors, name) for name in ("crps", "brier", "rmse", "error_rate")}
        scores["coverage"] = errors.calibration["coverage"].max()
    return scores


def render(results: Sequence[tuple[str, str, dict[str, Any]]]) -> str:
    """Markdown for (task, tool, figures) triples: synthesis, imputation, and the runs that gave no result."""
    sections = []
    for title, columns in (("Synthesis", SYNTHESIS), ("Imputation", IMPUTATION)):
        rows = [
            [task, tool, *(_formatted(figures.get(key), form) for _, key, form in columns)]
            for task, tool, figures in results
            if columns[0][1] in figures
        ]
        sections.append((title, [heading for heading, _, _ in columns], rows))
    unfinished = [[task, tool, _reason(figures)] for task, tool, figures in results if figures["status"] != "ok"]
    sections.append(("No result", ["Reason"], unfinished))
    return "\n\n".join(
        f"## {title}\n\n{markdown_table(['Task', 'Tool', *headings], rows)}"
        for title, headings, rows in sections
        if rows
    )


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _formatted(value: float | None, form: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, form)


def _reason(figures: dict[str, Any]) -> str:
    return f"over {figures['limit_s']} s" if "limit_s" in figures else figures["status"]
