"""Download the public tables that the benchmarks use, as TABLE.parquet files with a targets.json."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sklearn.datasets import fetch_openml

UCI = "https://archive.ics.uci.edu"
HOUSING = "https://raw.githubusercontent.com/ageron/handson-ml2/master/datasets/housing/housing.csv"


@dataclass(frozen=True)
class Source:
    """Where a table comes from, the shape that it must have, and which of its numbers are codes of categories."""

    download: Callable[[], pd.DataFrame]
    shape: tuple[int, int]
    target: str
    codes: tuple[str, ...] = ()


def uci(number: int) -> pd.DataFrame:
    return pd.read_csv(f"{UCI}/static/public/{number}/data.csv", na_values="?")


def adult() -> pd.DataFrame:
    table = uci(2)
    # The rows from the original test file end their label with a full stop.
    return table.assign(income=table["income"].str.rstrip("."))


def diabetes() -> pd.DataFrame:
    table = fetch_openml(data_id=37, as_frame=True).frame
    # In these measurements a zero is impossible, and stands for a gap.
    return table.replace({name: {0: float("nan")} for name in ("plas", "pres", "skin", "insu", "mass")})


def libras() -> pd.DataFrame:
    names = [f"{axis}{frame}" for frame in range(1, 46) for axis in "xy"]
    return pd.read_csv(f"{UCI}/ml/machine-learning-databases/libras/movement_libras.data", names=[*names, "class"])


SOURCES = {
    "adult": Source(adult, (48_842, 15), "income"),
    "magic": Source(lambda: uci(159), (19_020, 11), "class"),
    "shoppers": Source(
        lambda: uci(468), (12_330, 18), "Revenue", ("OperatingSystems", "Browser", "Region", "TrafficType")
    ),
    "california": Source(lambda: pd.read_csv(HOUSING), (20_640, 10), "median_house_value"),
    "letter": Source(lambda: uci(59), (20_000, 17), "lettr"),
    "default": Source(
        lambda: uci(350).drop(columns="ID"), (30_000, 24), "Y", ("Y", *(f"X{n}" for n in (2, 3, 4, *range(6, 12))))
    ),
    "beijing": Source(lambda: uci(381).drop(columns="No"), (43_824, 12), "pm2.5", ("year", "month", "day", "hour")),
    "bean": Source(lambda: uci(602), (13_611, 17), "Class"),
    "wine": Source(lambda: uci(186), (6_497, 13), "quality"),
    "concrete": Source(lambda: uci(165), (1_030, 9), "Concrete compressive strength"),
    "diabetes": Source(diabetes, (768, 9), "class"),
    "breast_diagnostic": Source(lambda: uci(17).drop(columns="ID"), (569, 31), "Diagnosis"),
    "libras": Source(libras, (360, 91), "class", ("class",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder to fill")
    parser.add_argument("--tables", nargs="+", default=list(SOURCES), choices=SOURCES)
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    listing = options.data / "targets.json"
    targets = json.loads(listing.read_text()) if listing.exists() else {}
    for name in options.tables:
        source = SOURCES[name]
        table = source.download()
        if table.shape != source.shape or source.target not in table:
            raise SystemExit(f"{name} has changed at its source: expected {source.shape} with {source.target!r}.")
        categories = [*table.select_dtypes(exclude="number"), *source.codes]
        table.astype(dict.fromkeys(categories, "string")).to_parquet(options.data / f"{name}.parquet")
        targets[name] = source.target
        listing.write_text(json.dumps(targets, indent=1))
        print(f"{name}: {len(table):,} rows")


if __name__ == "__main__":
    main()
