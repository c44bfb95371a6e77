"""Bias, coverage and width of pooled 95% intervals in simulated studies, beside complete cases, mice and smcfcs.

Results are cached study by study, so a run can be stopped and taken up again, or extended with more repeats.
The table shows all that the cache holds. After a change to missdiff, delete its files there.
"""

import argparse
import functools
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from inference_scenarios import SCENARIOS, Scenario, stated_scenarios
from scipy import stats
from scoreboard import markdown_table

from missdiff.inference import multiple_impute, pool

COPIES = 10
STUDIES_PER_ROUND = 10
INTERVAL = ["estimate", "ci_low", "ci_high"]
Tables = dict[int, pd.DataFrame]


@functools.cache
def load_libraries() -> None:
    multiple_impute(SCENARIOS["linear"].tables(100, [0])[1], 2, formula="y ~ a", effort=0.01)


def run_missdiff(scenario: Scenario, tables: Tables, stated: bool = False) -> Iterator[pd.DataFrame]:
    options = {"formula": scenario.formula} if stated else {}
    load_libraries()
    for study, table in tables.items():
        started = time.process_time()
        copies = list(multiple_impute(table, COPIES, random_state=study, **options))
        yield pooled(scenario, copies, time.process_time() - started)


def run_in_r(method: str, scenario: Scenario, tables: Tables) -> Iterator[pd.DataFrame]:
    logged, stacked = list(scenario.logged), pd.concat(tables, names=["study"]).droplevel(1)
    stacked[logged] = np.log(stacked[logged])
    with tempfile.TemporaryDirectory() as scratch:
        given, made = Path(scratch, "tables.csv"), Path(scratch, "copies.csv")
        stacked.to_csv(given)
        script, formula = Path(__file__).with_name("inference_peers.R"), scenario.smformula or scenario.formula or ""
        subprocess.run(["Rscript", script, given, made, method, str(COPIES), scenario.family, formula], check=True)
        copies = pd.read_csv(made)
    copies[logged] = np.exp(copies[logged])
    for _, long in copies.groupby("study"):
        yield pooled(scenario, [copy for _, copy in long.groupby("copy")], long.seconds.iloc[0])


def run_specialist(scenario: Scenario, tables: Tables) -> Iterator[pd.DataFrame]:
    return run_in_r("tobit" if scenario.limits else "smcfcs", scenario, tables)


def run_complete_cases(scenario: Scenario, tables: Tables) -> Iterator[pd.DataFrame]:
    for table in tables.values():
        fit = scenario.analyse(table.dropna())
        half = (stats.t(fit.df) if scenario.family == "lm" else stats.norm).ppf(0.975) * fit.variances**0.5
        yield pd.DataFrame({"estimate": fit.estimates, "ci_low": fit.estimates - half, "ci_high": fit.estimates + half})


def pooled(scenario: Scenario, copies: list[pd.DataFrame], seconds: float) -> pd.DataFrame:
    estimates, variances, df = zip(*map(scenario.analyse, copies), strict=True)
    return pool(estimates, variances, df[0])[INTERVAL].assign(seconds=seconds)


TOOLS: dict[str, Callable[[Scenario, Tables], Iterator[pd.DataFrame]]] = {
    "missdiff-formula": functools.partial(run_missdiff, stated=True),
    "missdiff": run_missdiff,
    "specialist": run_specialist,
    "mice-pmm": functools.partial(run_in_r, "default"),
    "mice-cart": functools.partial(run_in_r, "cart"),
    "complete-cases": run_complete_cases,
}
USUAL_TOOLS = ["missdiff", "mice-pmm", "mice-cart", "complete-cases"]
STATED_TOOLS = ["missdiff-formula", "specialist"]


def extend(cache: Path, name: str, scenario: Scenario, rows: int, tool: str, studies: range) -> None:
    """Add to the cache those of the studies that it lacks. Every tool gets the same tables."""
    path = cache / f"{tool}_{name}_{rows}.csv"
    done = set(pd.read_csv(path).study) if path.exists() else set()
    made = {
        study: scenario.tables(rows, [zlib.crc32(name.encode()), rows, study]) for study in studies if study not in done
    }
    if not made:
        return
    for study, result in zip(made, TOOLS[tool](scenario, {study: made[study][1] for study in made}), strict=True):
        scored = result.loc[list(scenario.truth)].rename_axis("term")
        full = scenario.analyse(made[study][0])
        scored = scored.assign(truth=pd.Series(scenario.truth), no_gaps=full.estimates, no_gaps_se=full.variances**0.5)
        scored = scored.assign(study=study, scenario=name, rows=rows, tool=tool)
        scored.to_csv(path, mode="a", header=not path.exists())


def summarise(studies: pd.DataFrame, peer: str) -> dict[str, Any]:
    # Against the estimate from before the cells went missing, most of the sampling noise cancels.
    error = 100 * (studies.estimate - studies.no_gaps) / studies.truth
    covered = (studies.ci_low <= studies.truth) & (studies.truth <= studies.ci_high)
    covered_without_gaps = (studies.no_gaps - studies.truth).abs() <= stats.norm.ppf(0.975) * studies.no_gaps_se
    paired = studies.dropna(subset="peer_width")
    return {
        "repeats": len(studies),
        "bias, %": f"{error.mean():+.1f} ± {error.sem():.1f}",
        "coverage, %": f"{100 * covered.mean():.1f}",
        "without gaps, %": f"{100 * covered_without_gaps.mean():.1f}",
        f"width / {peer}'s": f"{paired.width.mean() / paired.peer_width.mean():.2f}" if len(paired) else "",
        "seconds": f"{studies.seconds.mean():.2f}".replace("nan", ""),
    }


def table_of(cache: Path, names: list[str], peer: str) -> pd.DataFrame:
    results = pd.concat(map(pd.read_csv, cache.glob("*.csv")), ignore_index=True)
    results["width"] = results.ci_high - results.ci_low
    keys = ["rows", "scenario", "term", "study"]
    results = results.join(results[results.tool == peer].set_index(keys).width.rename("peer_width"), on=keys)
    results = results.astype({"scenario": pd.CategoricalDtype(names), "tool": pd.CategoricalDtype(TOOLS)})
    labels = ["rows", "scenario", "term", "tool"]
    groups, short = results.groupby(labels, observed=True), peer.removeprefix("mice-")
    return pd.DataFrame([dict(zip(labels, key, strict=True)) | summarise(group, short) for key, group in groups])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stated", action="store_true", help="the studies with a formula, beside a specialist")
    parser.add_argument("--scenarios", nargs="+")
    parser.add_argument("--tools", nargs="*", choices=TOOLS)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 1000], help="unless --stated")
    parser.add_argument("--repeats", type=int, help="by default 200, or 100 at 1,000 rows unless --stated")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache")
    options = parser.parse_args()
    if options.stated:
        studies = [(name, scenario, rows, 200) for name, (rows, scenario) in stated_scenarios().items()]
        cache, tools, peer = options.cache / "inference-stated", STATED_TOOLS, "specialist"
    else:
        studies = [(*named, rows, 200 if rows < 1000 else 100) for rows in options.rows for named in SCENARIOS.items()]
        cache, tools, peer = options.cache / "inference", USUAL_TOOLS, "mice-pmm"
    names = list(dict.fromkeys(name for name, *_ in studies))
    if unknown := set(options.scenarios or ()) - set(names):
        parser.error(f"there is no scenario {unknown.pop()}; choose from {', '.join(names)}")
    cache.mkdir(parents=True, exist_ok=True)
    # Round by round, so that a run that is stopped early has done every scenario about equally often.
    for start in range(0, options.repeats or 200, STUDIES_PER_ROUND):
        for (name, scenario, rows, repeats), tool in product(
            studies, tools if options.tools is None else options.tools
        ):
            if name in (options.scenarios or names):
                stop = min(start + STUDIES_PER_ROUND, options.repeats or repeats)
                extend(cache, name, scenario, rows, tool, range(start, stop))
    table = table_of(cache, names, peer)
    table = table if options.stated else table.drop(columns=["without gaps, %", "seconds"])
    print(markdown_table(list(table), table.astype(str).to_numpy().tolist()))


if __name__ == "__main__":
    main()
