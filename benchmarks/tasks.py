"""A task is TABLE-MECHANISM: two thirds of a table's rows with cells hidden, and the other third held out."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation import hide_cells

MAIN_TASKS = ["adult-mcar30", "magic-mcar30", "shoppers-mcar30", "adult-mar", "california-mar"]
# For each mechanism as tasks spell it: its name in hide_cells, and the percentage hidden where the task gives none.
MECHANISMS = {
    "mcar": ("independent", 30),
    "row": ("row", 30),
    "column": ("column", 30),
    "mar": ("mar", 40),
    "patterns": ("patterns", 30),
    "mnar": ("mnar", 30),
}


@dataclass(frozen=True)
class Task:
    """A folder with train.parquet, which tools may read, and truth.parquet and test.parquet, which they may not."""

    name: str
    target: str
    folder: Path

    def read(self, part: str) -> pd.DataFrame:
        return pd.read_parquet(self.folder / f"{part}.parquet")


def get_task(name: str, data: Path, cache: Path, seed: int) -> Task:
    """The task from the cache, where it is made first if it is not there."""
    folder = cache / f"{name}-{seed}"
    description = folder / "task.json"
    if not description.exists():
        target, parts = make_parts(name, data, seed)
        folder.mkdir(parents=True, exist_ok=True)
        for part, table in parts.items():
            table.to_parquet(folder / f"{part}.parquet")
        description.write_text(json.dumps({"task": name, "target": target, "seed": seed}))
    return Task(name, json.loads(description.read_text())["target"], folder)


def make_parts(name: str, data: Path, seed: int) -> tuple[str, dict[str, pd.DataFrame]]:
    """The target's name, and the tables `train`, `truth` and `test`."""
    spelled = re.fullmatch(rf"(.+)-({'|'.join(MECHANISMS)})(\d*)", name)
    if not spelled:
        raise MissDiffError(f"Cannot read the task {name!r}. Write it as adult-mcar30, with: {', '.join(MECHANISMS)}.")
    table, target = read_table(data, spelled[1])
    table = table.sample(frac=1, random_state=seed, ignore_index=True)
    cut = len(table) * 2 // 3
    truth, test = table[:cut], table[cut:].reset_index(drop=True)

    mechanism, percent = MECHANISMS[spelled[2]]
    first_number = truth.drop(columns=target).select_dtypes("number").columns[:1]
    keep = [target, *first_number] if mechanism == "mar" else []
    rate = int(spelled[3] or percent) / 100
    train = hide_cells(truth, rate, mechanism, keep=keep, columns=kinds_of(truth), random_state=seed)
    return target, {"train": train, "truth": truth, "test": test}


def read_table(data: Path, name: str) -> tuple[pd.DataFrame, str]:
    """A table whose every cell is known, and its target. A category's own gaps become a level; others drop the row."""
    path, targets = data / f"{name}.parquet", data / "targets.json"
    target = json.loads(targets.read_text()).get(name) if targets.exists() else None
    if target is None or not path.exists():
        raise MissDiffError(f"{data} needs {path.name}, and a targets.json that names its target. See fetch.py.")
    table = pd.read_parquet(path)
    dtypes = {column: float if kind == "number" else "string" for column, kind in kinds_of(table).items()}
    table = table.astype(dtypes).fillna({column: "unknown" for column, dtype in dtypes.items() if dtype == "string"})
    return table.dropna(ignore_index=True), target


def kinds_of(table: pd.DataFrame) -> dict[str, str]:
    """Kinds by dtype alone, as the peers see them, so that no score rests on missdiff's reading of a column."""
    numbers = table.select_dtypes("number").columns
    return {column: "number" if column in numbers else "category" for column in table}
