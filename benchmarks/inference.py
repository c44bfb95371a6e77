"""Bias, coverage and width of pooled 95% intervals in simulated studies, beside complete cases and R's mice.

Results are cached study by study, so a run can be stopped and taken up again, or extended with more repeats.
The table shows all that the cache holds. After a change to missdiff, delete its files there.
"""

import argparse
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from inference_scenarios import SCENARIOS, Scenario

from missdiff.inference import multiple_impute, pool

COPIES = 10
STUDIES_PER_ROUND = 20
INTERVAL = ["estimate", "ci_low", "ci_high"]
Tables = dict[int, pd.DataFrame]


def run_missdiff(scenario: Scenario, tables: Tables) -> Iterator[pd.DataFrame]:
    for study, table in tables.items():
        yield multiple_impute(table, COPIES, random_state=study).pool(scenario.analyse)


def run_mice(method: str, scenario: Scenario, tables: Tables) -> Iterator[pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        given, made = Path(scratch, "tables.csv"), Path(scratch, "copies.csv")
        pd.concat(tables, names=["study"]).droplevel(1).to_csv(given)
        script = Path(__file__).with_name("inference_mice.R")
        subprocess.run(["Rscript", script, given, made, method, str(COPIES)], check=True)
        copies = pd.read_csv(made)
    for _, long in copies.groupby("study"):
        fits = [scenario.analyse(copy) for _, copy in long.groupby(".imp")]
        yield pool([fit.params for fit in fits], [fit.cov_params() for fit in fits], fits[0].df_resid)


def run_complete_cases(scenario: Scenario, tables: Tables) -> Iterator[pd.DataFrame]:
    for table in tables.values():
        fit = scenario.analyse(table.dropna())
        yield pd.concat([fit.params, fit.conf_int()], axis="columns").set_axis(INTERVAL, axis="columns")


TOOLS: dict[str, Callable[[Scenario, Tables], Iterator[pd.DataFrame]]] = {
    "missdiff": run_missdiff,
    "mice-pmm": partial(run_mice, "default"),
    "mice-cart": partial(run_mice, "cart"),
    "complete-cases": run_complete_cases,
}


def extend(cache: Path, name: str, rows: int, tool: str, studies: range) -> None:
    """Add to the cache those of the studies that it lacks. Every tool gets the same tables."""
    scenario, path = SCENARIOS[name], cache / f"{tool}_{name}_{rows}.csv"
    done = set(pd.read_csv(path).study) if path.exists() else set()
    made = {study: scenario.tables(rows, [zlib.crc32(name.encode()), rows, study]) for study in studies}
    tables = {study: gappy for study, (_, gappy) in made.items() if study not in done}
    if not tables:
        return
    for study, result in zip(tables, TOOLS[tool](scenario, tables), strict=True):
        scored = result.loc[list(scenario.truth), INTERVAL].rename_axis("term")
        no_gaps = scenario.analyse(made[study][0]).params
        scored = scored.assign(truth=pd.Series(scenario.truth), no_gaps=no_gaps)
        scored = scored.assign(study=study, scenario=name, rows=rows, tool=tool)
        scored.to_csv(path, mode="a", header=not path.exists())


def summarise(studies: pd.DataFrame) -> dict[str, Any]:
    # Against the estimate from before the cells went missing, most of the sampling noise cancels.
    error = 100 * (studies.estimate - studies.no_gaps) / studies.truth
    covered = (studies.ci_low <= studies.truth) & (studies.truth <= studies.ci_high)
    paired = studies.dropna(subset="pmm_width")
    return {
        "repeats": len(studies),
        "bias, %": f"{error.mean():+.1f} ± {error.sem():.1f}",
        "coverage, %": f"{100 * covered.mean():.0f}",
        "width / pmm's": f"{paired.width.mean() / paired.pmm_width.mean():.2f}" if len(paired) else "",
    }


def render(cache: Path) -> str:
    results = pd.concat(map(pd.read_csv, cache.glob("*.csv")), ignore_index=True)
    results["width"] = results.ci_high - results.ci_low
    keys = ["rows", "scenario", "term", "study"]
    results = results.join(results[results.tool == "mice-pmm"].set_index(keys).width.rename("pmm_width"), on=keys)
    results = results.astype({"scenario": pd.CategoricalDtype(SCENARIOS), "tool": pd.CategoricalDtype(TOOLS)})
    labels = ["rows", "scenario", "term", "tool"]
    groups = results.groupby(labels, observed=True)
    table = pd.DataFrame([dict(zip(labels, key, strict=True)) | summarise(group) for key, group in groups])
    lines = [table.columns, np.full(table.shape[1], "---"), *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", default=list(SCENARIOS), choices=SCENARIOS)
    parser.add_argument("--tools", nargs="*", default=list(TOOLS), choices=TOOLS)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 1000])
    parser.add_argument("--repeats", type=int, help="by default 200 under 1,000 rows, and else 100")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache" / "inference")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    repeats = {rows: options.repeats or (200 if rows < 1000 else 100) for rows in options.rows}
    # Round by round, so that a run that is stopped early has done every scenario about equally often.
    for start in range(0, max(repeats.values()), STUDIES_PER_ROUND):
        for rows, name, tool in product(options.rows, options.scenarios, options.tools):
            extend(options.cache, name, rows, tool, range(start, min(start + STUDIES_PER_ROUND, repeats[rows])))
    print(render(options.cache))


if __name__ == "__main__":
    main()
