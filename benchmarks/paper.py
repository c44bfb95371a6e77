"""The MissDiff paper's experiments: the masked loss beside its three baselines, and beside the default method.

Each result is cached, so a run resumes where it stopped. The tables and the figure show all that the cache holds
for the chosen tables, rates, rows, effort and seed.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scoreboard import markdown_table
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from tasks import kinds_of, read_table

from missdiff import MissDiff
from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.evaluation import Comparison, bayesian_network, hide_cells, score_imputations

TABLES = {"network": "Bayesian network", "adult": "Adult"}
RANDOM_MECHANISMS = ["independent", "row", "column"]
BIASED_MECHANISMS, BIASED_PERCENT = ["mar", "mnar"], 30
NETWORK_ROWS, TEST_ROWS, SYNTHETIC_ROWS, IMPUTED_ROWS = 2000, 20_000, 5000, 1000
FEWEST_ROWS = 20
FOREST_SWEEPS, FOREST_TREES = 2, 20
# Each figure's title and format.
FIGURES = {
    "fidelity": ("Fidelity, % (higher is better)", ".1%"),
    "utility": ("Utility, AUC (higher is better)", ".3f"),
    "rmse": ("RMSE of the best guess", ".2f"),
    "error_rate": ("Error rate of the best guess, %", ".1%"),
    "crps": ("CRPS of the draws", ".2f"),
}


def mean_filled(table: pd.DataFrame) -> pd.DataFrame:
    means = {name: _on_grid(table[name].mean(), table[name]) for name in table.select_dtypes("number")}
    return table.fillna(means).fillna(table.mode().iloc[0])


def forest_filled(table: pd.DataFrame) -> pd.DataFrame:
    """MissForest (Stekhoven and Bühlmann, 2012): from the means, predict each column from the others in turn."""
    filled, gaps = mean_filled(table), table.isna()
    numbers = table.select_dtypes("number").columns
    for name in [*gaps.sum().loc[gaps.any()].sort_values().index] * FOREST_SWEEPS:
        others, gap = pd.get_dummies(filled.drop(columns=name)).to_numpy(np.float32), gaps[name].to_numpy()
        kind, features = (RandomForestRegressor, 1 / 3) if name in numbers else (RandomForestClassifier, "sqrt")
        forest = kind(FOREST_TREES, max_features=features, min_samples_leaf=3, random_state=0)
        predicted = forest.fit(others[~gap], table[name][~gap].to_numpy()).predict(others[gap])
        filled.loc[gap, name] = _on_grid(predicted, table[name]) if name in numbers else predicted
    return filled


def _on_grid(filling: Any, column: pd.Series) -> Any:
    """A fraction in a column of whole numbers would handicap a baseline for no good reason."""
    return np.round(filling) if (column.dropna() % 1 == 0).all() else filling


@dataclass(frozen=True)
class Contender:
    title: str
    method: str
    prepare: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame.copy


CONTENDERS = {
    "score": Contender("Masked loss", "score"),
    "delete": Contender("Complete rows", "score", pd.DataFrame.dropna),
    "mean": Contender("Mean-filled", "score", mean_filled),
    "forest": Contender("Forest-filled", "score", forest_filled),
    "unmask": Contender("Default", "unmask"),
}


@dataclass(frozen=True)
class Data:
    truth: pd.DataFrame
    test: pd.DataFrame
    target: str


def load(table: str, options: argparse.Namespace) -> Data:
    if table == "network":
        rows, target = bayesian_network(NETWORK_ROWS + TEST_ROWS, random_state=options.seed), "ac_off"
        rows, cut = rows.astype(dict.fromkeys(rows.select_dtypes("category"), "string")), NETWORK_ROWS
    else:
        rows, target = read_table(options.data, table)
        rows, cut = rows.sample(frac=1, random_state=options.seed), len(rows) * 2 // 3
    truth, test = rows[:cut][: options.rows], rows[cut:][:TEST_ROWS]
    return Data(truth.reset_index(drop=True), test.reset_index(drop=True), target)


@dataclass(frozen=True)
class Experiment:
    """One table with one pattern of gaps, which every contender gets."""

    data: Data
    mechanism: str
    percent: int
    effort: float
    seed: int

    @cached_property
    def incomplete(self) -> pd.DataFrame:
        truth = self.data.truth
        keep = [self.data.target, truth.select_dtypes("number").columns[0]] if self.mechanism == "mar" else []
        rate, kinds = self.percent / 100, kinds_of(truth)
        return hide_cells(truth, rate, self.mechanism, keep=keep, columns=kinds, random_state=self.seed)

    def run(self, contender: Contender) -> dict[str, float]:
        """The contender's figures, or none where it is left with too few rows."""
        truth, test, kinds = self.data.truth, self.data.test, kinds_of(self.data.truth)
        started, training = time.process_time(), contender.prepare(self.incomplete)
        if len(training) < FEWEST_ROWS:
            return {}
        # Every hidden cell has a true value, so none may be left as "not applicable".
        model = MissDiff(
            contender.method,
            columns=kinds,
            not_applicable=False,
            effort=self.effort,
            device="cpu",
            random_state=self.seed,
        ).fit(training)
        seconds = time.process_time() - started

        synthetic = model.sample(SYNTHETIC_ROWS, random_state=self.seed)
        unseen = Comparison(test, synthetic, columns=kinds)
        shape, trend = unseen.column_shapes().mean(), unseen.pair_trends()["error"].mean()
        utility = Comparison(truth, synthetic, holdout=test[:SYNTHETIC_ROWS], columns=kinds).utility(self.data.target)
        some = self.incomplete[:IMPUTED_ROWS]
        draws = [model.impute(some, random_state=self.seed + copy) for copy in range(2)]
        errors = score_imputations(
            truth[:IMPUTED_ROWS], some, draws, point=model.impute(some, point=True), columns=kinds
        )
        return {
            "fidelity": 1 - (shape + trend) / 2,
            "shape": shape,
            "trend": trend,
            "utility": utility.synthetic,
            "utility_of_real": utility.real,
            **{name: getattr(errors, name) for name in ("rmse", "error_rate", "crps", "brier")},
            "fit_cpu_s": seconds,
        }


def gather(options: argparse.Namespace, folder: Path) -> pd.DataFrame:
    """Run what the cache lacks. Returns a row for each table, mechanism, percentage and contender."""
    gaps = [(mechanism, percent) for mechanism in RANDOM_MECHANISMS for percent in sorted(options.rates)]
    gaps += [(mechanism, BIASED_PERCENT) for mechanism in BIASED_MECHANISMS]
    records = []
    for table, data in {table: load(table, options) for table in options.tables}.items():
        for mechanism, percent in gaps:
            experiment = Experiment(data, mechanism, percent, options.effort, options.seed)
            for name, contender in CONTENDERS.items():
                path = folder / f"{table}-{mechanism}{percent}-{name}.json"
                if name in options.methods and mechanism in options.mechanisms and not path.exists():
                    print(f"running {path.stem}", file=sys.stderr, flush=True)
                    path.write_text(json.dumps(experiment.run(contender)))
                if path.exists():
                    labels = {"table": table, "mechanism": mechanism, "percent": percent, "contender": name}
                    records.append(labels | json.loads(path.read_text()))
    return pd.DataFrame(records, columns=["table", "mechanism", "percent", "contender", *FIGURES])


def render(results: pd.DataFrame) -> str:
    """Markdown, with a dash where a contender had too few rows or has not been run."""
    headings = ["Table", "Gaps", *(contender.title for contender in CONTENDERS.values())]
    sections = []
    for figure, (title, form) in FIGURES.items():
        rows = []
        for (table, mechanism, percent), group in results.groupby(["table", "mechanism", "percent"], sort=False):
            values = group.set_index("contender")[figure].reindex(list(CONTENDERS))
            cells = ["–" if pd.isna(value) else format(value, form).rstrip("%") for value in values]
            rows.append([TABLES[table], f"{mechanism} {percent}%", *cells])
        sections.append(f"## {title}\n\n{markdown_table(headings, rows)}")
    return "\n\n".join(sections)


def draw_fidelity(results: pd.DataFrame, tables: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.4 + 2.6 * len(tables)), layout="constrained")
    grid = figure.subplots(len(tables), len(RANDOM_MECHANISMS), sharex=True, sharey="row", squeeze=False)
    for table, row in zip(tables, grid, strict=True):
        row[0].set_ylabel("Fidelity, %")
        for mechanism, axes in zip(RANDOM_MECHANISMS, row, strict=True):
            panel = results[(results["table"] == table) & (results["mechanism"] == mechanism)]
            for (name, contender), marker in zip(CONTENDERS.items(), "ov^sD", strict=True):
                line = panel[panel["contender"] == name]
                axes.plot(line["percent"], 100 * line["fidelity"], marker=marker, markersize=4, label=contender.title)
            axes.set_title(f"{TABLES[table]}, {mechanism} gaps", fontsize="medium")
            axes.set_xticks(range(10, 100, 20))
            axes.grid(alpha=0.3)
    for axes in grid[-1]:
        axes.set_xlabel("Cells missing, %")
    figure.legend(handles=grid[0, 0].lines, loc="outside upper center", ncols=len(CONTENDERS), frameon=False)
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mechanisms = RANDOM_MECHANISMS + BIASED_MECHANISMS
    parser.add_argument("data", type=Path, help="a folder with adult.parquet and targets.json, as fetch.py fills it")
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--methods", nargs="*", default=list(CONTENDERS), choices=CONTENDERS, help="what to run (all)")
    parser.add_argument("--mechanisms", nargs="+", default=mechanisms, choices=mechanisms, help="what to run (all)")
    parser.add_argument("--rates", nargs="+", type=int, default=[10, 30, 50, 70, 90], metavar="PERCENT")
    parser.add_argument("--rows", type=int, help="the most training rows (2,000 of the network, two thirds of Adult)")
    parser.add_argument("--effort", type=float, default=1.0, help="of every method (1)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache")
    parser.add_argument("--figure", type=Path, help="where to draw fidelity against the missing rate (in the cache)")
    options = parser.parse_args(arguments)
    folder = options.cache / f"paper-rows-{options.rows or 'all'}-effort-{options.effort:g}-seed-{options.seed}"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # A baseline that is left with a few complete rows draws a notice of that each time.
        with warnings.catch_warnings(action="ignore", category=MissDiffWarning):
            results = gather(options, folder)
    except MissDiffError as error:
        parser.exit(2, f"{error}\n")
    print(render(results))
    figure = options.figure or folder / "fidelity.png"
    draw_fidelity(results, options.tables, figure)
    print(f"Drew {figure}", file=sys.stderr)


if __name__ == "__main__":
    main()
