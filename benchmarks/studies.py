"""Bias, coverage, width and time of multiple imputation in clustered studies and trials, beside R's specialists.

Results are cached study by study, so a run can be stopped and taken up again, or extended with more repeats.
The table shows all that the cache holds. After a change to missdiff, delete its files there.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scoreboard import markdown_table
from studies_scenarios import STUDIES, Study

import missdiff

COPIES, STUDIES_PER_ROUND = 10, 20
Tables = dict[int, pd.DataFrame]
Imputed = Iterator[tuple[list[pd.DataFrame], float]]  # each study's copies, and the CPU seconds that they took
# The trials in long form differ only in their hidden cells, and so share a round's imputations at random.
_imputed: dict[object, tuple[Any, float]] = {}


def run_missdiff(design: Study, tables: Tables, **options: Any) -> Imputed:
    for study, table in tables.items():
        key = study, pd.util.hash_pandas_object(table).sum(), str(design.options | options)
        if key not in _imputed:
            started = time.process_time()
            copies = missdiff.multiple_impute(table, COPIES, random_state=study, **design.options, **options)
            _imputed[key] = copies, time.process_time() - started
        (copies, seconds), started = _imputed[key], time.process_time()
        if design.assumption:
            copies = copies.reference_based(design.assumption, arm="arm", reference=0)
        yield list(copies), seconds + time.process_time() - started


def run_specialist(design: Study, tables: Tables) -> Imputed:
    with tempfile.TemporaryDirectory() as scratch:
        given, made = Path(scratch, "tables.csv"), Path(scratch, "copies.csv")
        pd.concat(tables, names=["study"]).droplevel(1).to_csv(given)
        script = Path(__file__).with_name("studies_peers.R")
        subprocess.run(["Rscript", script, given, made, design.specialist, str(COPIES)], check=True)
        copies = pd.read_csv(made)
    for study, long in copies.groupby("study"):
        yield [copy[tables[study].columns] for _, copy in long.groupby("copy")], long.seconds.iloc[0]


TOOLS = {
    "missdiff": run_missdiff,
    "missdiff, formula": lambda design, tables: run_missdiff(design, tables, formula=design.formula),
    "specialist": run_specialist,
}


def extend(cache: Path, name: str, tool: str, studies: range) -> None:
    """Add to the cache those of the studies that it lacks. Every tool gets the same tables."""
    design, path = STUDIES[name], cache / f"{tool}_{name}.csv"
    done = set(pd.read_csv(path).study) if path.exists() else set()
    made = {study: design.make(np.random.default_rng(study)) for study in studies if study not in done}
    if not made or not {"missdiff, formula": design.formula, "specialist": design.specialist}.get(tool, True):
        return
    imputed = TOOLS[tool](design, {study: gappy for study, (_, gappy) in made.items()})
    truth = pd.Series(design.truth())
    for (study, (full, _)), (copies, seconds) in zip(made.items(), imputed, strict=True):
        estimates, variances, df = zip(*map(design.analyse, copies), strict=True)
        scored = missdiff.pool(estimates, variances, df[0]).assign(no_gaps=design.analyse(full)[0])
        scored = scored.loc[truth.index, ["estimate", "ci_low", "ci_high", "no_gaps"]]
        for term, shown in design.shown.items():
            scored.loc[term] = shown(scored.loc[term])
        scored = scored.assign(truth=truth, seconds=seconds, study=study, scenario=name, tool=tool)
        scored.rename_axis("term").to_csv(path, mode="a", header=not path.exists())


def summarise(studies: pd.DataFrame) -> dict[str, str]:
    # Against the estimate from before the cells went missing, most of the sampling noise cancels. The null effect's
    # bias is a share of the outcome's standard deviation, which is 1.
    error = 100 * (studies.estimate - studies.no_gaps) / studies.truth.replace(0, 1)
    covered = (studies.ci_low <= studies.truth) & (studies.truth <= studies.ci_high)
    paired = studies.dropna(subset="peer_width")
    return {
        "repeats": str(len(studies)),
        "bias, %": f"{error.mean():+.1f} ± {error.sem():.1f}",
        "coverage, %": f"{100 * covered.mean():.1f}",
        "width / needed": f"{studies.width.mean() / (3.92 * studies.estimate.std()):.2f}",
        "width / specialist's": f"{paired.width.mean() / paired.peer_width.mean():.2f}" if len(paired) else "",
        "CPU s": f"{studies.seconds.median():.2f}",
    }


def render(cache: Path) -> str:
    results = pd.concat(map(pd.read_csv, cache.glob("*.csv")), ignore_index=True)
    results["width"] = results.ci_high - results.ci_low
    keys, labels = ["scenario", "term", "study"], ["scenario", "term", "tool"]
    peers = results[results.tool == "specialist"].set_index(keys).width.rename("peer_width")
    results = results.join(peers, on=keys).astype({"scenario": pd.CategoricalDtype(STUDIES)})
    groups = results.groupby(labels, observed=True)
    table = pd.DataFrame([dict(zip(labels, key, strict=True)) | summarise(group) for key, group in groups])
    return markdown_table(list(table), table.to_numpy().tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", default=list(STUDIES), choices=STUDIES)
    parser.add_argument("--tools", nargs="*", default=list(TOOLS), choices=TOOLS)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache" / "studies")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", missdiff.MissDiffWarning)
    # Round by round, so that a run that is stopped early has done every scenario about equally often.
    for start in range(0, options.repeats, STUDIES_PER_ROUND):
        _imputed.clear()
        for name, tool in product(options.scenarios, options.tools):
            extend(options.cache, name, tool, range(start, min(start + STUDIES_PER_ROUND, options.repeats)))
    print(render(options.cache))


if __name__ == "__main__":
    main()
