"""CPU seconds for every feature, through Python and through the command line, each in a process of its own."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from timing import Cost, compile_sources, run_code, run_command

from missdiff.evaluation import hide_cells

SMALL_ROWS = 1000
GAPS = 0.2
READ = "table = missdiff.read_table('table.csv'); "
LOAD = "model = missdiff.MissDiff.load('table.missdiff'); "


@dataclass(frozen=True)
class Feature:
    """Python code and a command that do the same job. Later features use the files that earlier ones wrote."""

    name: str
    code: str | None
    command: str | None


WITHOUT_A_TABLE = [
    Feature("`import missdiff`, `--help`", "pass", "--help"),
    Feature("Demo", None, "demo"),
]
FEATURES = [
    Feature("Inspect", "missdiff.inspect_table('table.csv')", "inspect table.csv"),
    Feature(
        "Fit and save",
        READ + "missdiff.MissDiff(effort={effort}, random_state=0).fit(table).save('copy.missdiff')",
        "fit table.csv -o table.missdiff --seed 0",
    ),
    Feature("Load and save", LOAD + "model.save('copy.missdiff')", None),
    Feature("Sample", LOAD + "model.sample()", "sample table.missdiff -o synthetic.csv"),
    Feature(
        "Sample given a value",
        LOAD + "model.sample(given={{{column!r}: {value!r}}})",
        "sample table.missdiff -o out.csv --given '{column}={value}'",
    ),
    Feature("Sample with gaps", LOAD + "model.sample(gaps=True)", "sample table.missdiff -o out.csv --gaps"),
    Feature("Impute", READ + LOAD + "model.impute(table)", "impute table.csv -o out.csv --model table.missdiff"),
    Feature(
        "Impute best guesses",
        READ + LOAD + "model.impute(table, point=True)",
        "impute table.csv -o out.csv --model table.missdiff --point",
    ),
    Feature(
        "Report on synthetic rows, without a second fit",
        READ + "missdiff.report(table, missdiff.read_table('synthetic.csv')).save('report.html')",
        "report table.csv --synthetic synthetic.csv -o report.html",
    ),
    Feature(
        "Synthesize",
        READ + "missdiff.MissDiff(effort={effort}, random_state=0).fit(table).sample(real=table)",
        "synthesize table.csv -o out.csv --effort {effort} --seed 0",
    ),
    Feature(
        "5 imputations, which Python also pools",
        READ + "missdiff.multiple_impute(table, 5, effort={effort}, random_state=0)"
        ".pool(lambda t: (t[{column!r}].mean(), t[{column!r}].sem() ** 2))",
        "impute table.csv -m 5 -o out.csv --effort {effort} --seed 0",
    ),
    Feature(
        "The scikit-learn imputer's `fit_transform`",
        READ + "missdiff.MissDiffImputer(effort={effort}, random_state=0).fit_transform(table)",
        None,
    ),
]


def prepare(table: pd.DataFrame, folder: Path, effort: float) -> dict[str, object]:
    """Write the table with gaps. Returns what the features' texts are filled in with."""
    folder.mkdir()
    hide_cells(table, GAPS, random_state=0).to_csv(folder / "table.csv", index=False)
    column = table.select_dtypes("number").columns[0]
    return {"column": column, "value": table[column].mode().tolist()[0], "effort": effort}


def seconds(feature: Feature, folder: Path, blanks: dict[str, object]) -> list[str]:
    def cell(text: str | None, run: Callable[[str, Path], Cost]) -> str:
        if text is None:
            return ""
        mark = " †" if "{effort}" in text and blanks["effort"] != 1 else ""
        return f"{run(text.format(**blanks), folder).cpu_seconds:.1f}{mark}"

    return [cell(feature.code, run_code), cell(feature.command, run_command)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path, help=f"a Parquet file, of which {SMALL_ROWS} random rows are used")
    parser.add_argument("large", type=Path, help="a Parquet file")
    parser.add_argument("--effort", type=float, default=0.1, help="for the large table's cells that are marked †")
    options = parser.parse_args()
    small, large = pd.read_parquet(options.small).sample(frac=1, random_state=0), pd.read_parquet(options.large)
    tables = {"small": (small[:SMALL_ROWS], 1), "large": (large, options.effort)}
    heads = [f"{len(t):,} × {t.shape[1]}: {way}" for t, _ in tables.values() for way in ("Python", "command")]
    print(f"| Feature | {' | '.join(heads)} |\n|---|{'---:|' * len(heads)}")
    compile_sources()
    with tempfile.TemporaryDirectory() as scratch:
        blanks = {name: prepare(table, Path(scratch, name), effort) for name, (table, effort) in tables.items()}
        for feature in WITHOUT_A_TABLE:
            print(f"| {feature.name} | {' | '.join(seconds(feature, Path(scratch), {}))} | | |", flush=True)
        for feature in FEATURES:
            cells = [cell for name in tables for cell in seconds(feature, Path(scratch, name), blanks[name])]
            print(f"| {feature.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
