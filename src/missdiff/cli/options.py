"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from missdiff.dp.guarantee import parse_bounds
from missdiff.errors import MissDiffError


def _option(panel: str | None, text: str, *names: str, **settings: Any) -> Any:
    settings.setdefault("show_default", False)
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


_plain = functools.partial(_option, None)
_reading = functools.partial(_option, "Reading the table")
_writing = functools.partial(_option, "Writing to a database or a pipe")
_table = functools.partial(_option, "Understanding the table")
_privacy = functools.partial(_option, "Differential privacy")
_linking = functools.partial(_option, "Linked tables")
_training = functools.partial(_option, "Training")

_DATA_HELP = (
    "The table: a CSV, TSV, JSON Lines, Parquet, Excel, Stata, SPSS, SAS, SQLite or DuckDB file, a folder of Parquet "
    "files, a postgresql:// URL, or - for standard input."
)
_OUTPUT_HELP = (
    "Where to write: a .csv, .tsv, .jsonl, .parquet, .xlsx, .dta, .sav, .sqlite or .duckdb file, a postgresql:// URL, "
    "or - for standard output."
)
_HEADER_ROW_HELP = "The row with the column names, or 0 for none."
# These are text, since a path would lose a slash of a URL.
Data: TypeAlias = Annotated[str, typer.Argument(help=_DATA_HELP, show_default=False)]
Tables: TypeAlias = Annotated[
    list[str], typer.Argument(help=f"{_DATA_HELP} Or several linked tables.", metavar="DATA...", show_default=False)
]
Scale: TypeAlias = Annotated[float | None, _linking("Their size, relative to the real ones.", metavar="X")]
Output: TypeAlias = Annotated[str, _plain(_OUTPUT_HELP, "--output", "-o", metavar="OUT")]
Rows: TypeAlias = Annotated[
    int | None, _plain("How many rows to make. By default, as many as were learned from.", "--rows", "-n", min=1)
]
Given: TypeAlias = Annotated[
    list[str] | None,
    _plain("A value, a range (18..65, 60..) or shares (Yes:30%,No:70%). Repeatable.", metavar="COLUMN=VALUE"),
]
Gaps: TypeAlias = Annotated[bool, _plain("Leave gaps like the real ones.", "--gaps")]
ReportFile: TypeAlias = Annotated[Path | None, _plain("Also write a report: .html, or .json for its numbers.")]
Target: TypeAlias = Annotated[
    str | None, _plain("For the report: a column to predict from the synthetic rows.", metavar="COLUMN")
]
Formula: TypeAlias = Annotated[str | None, _plain("The analysis, as 'y ~ age + C(arm)' or 'Surv(time, event) ~ age'.")]
Family: TypeAlias = Annotated[
    str | None, _plain("The formula's model: linear, logistic, poisson or cox. By default, what suits its outcome.")
]
OtherTable: TypeAlias = Annotated[
    str | None, _reading("Its table, if not that of --table. Alone, it names one in DATA.", metavar="NAME")
]


@dataclass(frozen=True)
class Running:
    """How to run a command that uses a model."""

    seed: Annotated[int | None, _plain("Makes the result repeatable.", min=0, metavar="N")] = None
    device: Annotated[str, _plain("auto, cpu or cuda.", metavar="NAME")] = "auto"
    quiet: Annotated[bool, _plain("Print nothing but errors.", "--quiet", "-q")] = False


@dataclass(frozen=True)
class Reading:
    """How to read a table. The names are those of `ReadOptions`."""

    missing: Annotated[
        list[str] | None,
        _reading("A cell that is a gap, as -999, or as age=-999 for one column. Repeatable.", metavar="TOKEN"),
    ] = None
    not_missing: Annotated[
        list[str] | None, _reading("A cell such as NA that is a label. Repeatable.", metavar="TOKEN")
    ] = None
    decimal: Annotated[str | None, _reading("The decimal mark, where 1,234 leaves it open.", metavar="MARK")] = None
    delimiter: Annotated[str | None, _reading("The character between cells, or 'tab'.", metavar="MARK")] = None
    encoding: Annotated[str | None, _reading("The encoding of a text file, as cp1252.", metavar="NAME")] = None
    header_row: Annotated[int | None, _reading(_HEADER_ROW_HELP, min=0, metavar="N")] = None
    sheet: Annotated[str | None, _reading("The sheet of a workbook.", metavar="NAME")] = None
    table: Annotated[
        str | None, _reading("The table of a database, as NAME or SCHEMA.NAME; in or out.", metavar="NAME")
    ] = None
    query: Annotated[str | None, _reading("A query to read from a database instead.", metavar="SQL")] = None


@dataclass(frozen=True)
class Writing:
    """How to write to a database or a pipe."""

    output_table: Annotated[
        str | None, _writing("The table to make. By default it is named like the input.", metavar="NAME")
    ] = None
    replace: Annotated[bool, _writing("Replace a table of that name.", "--replace")] = False
    format: Annotated[
        str | None, _writing("For -o -: csv, tsv or jsonl. By default the input's, or csv.", metavar="NAME")
    ] = None


@dataclass(frozen=True)
class SchemaOptions:
    """What the user knows about the table."""

    column: Annotated[
        list[str] | None,
        _table(
            "Set a column's kind: number, category, ordinal, multi-select, date, dmy, mdy, ymd, identifier, text or "
            "ignore. "
            "Repeatable.",
            metavar="NAME=KIND",
        ),
    ] = None
    rule: Annotated[
        list[str] | None, _table("A rule that every row keeps, as 'start <= end'. Repeatable.", metavar="RULE")
    ] = None
    no_find_rules: Annotated[bool, _table("Do not look for rules in the data.", "--no-find-rules")] = False
    not_applicable: Annotated[
        list[str] | None,
        _table(
            "Where a gap is to stay, as 'wage when hours == 0'. 'bmi=on' keeps a column's gaps, and 'bmi=off' fills "
            "them. Repeatable; 'off' fills every gap.",
            metavar="GATE|off",
        ),
    ] = None
    group: Annotated[
        str | None, _table("The column that tells whose each row is. By default it is found.", metavar="COLUMN")
    ] = None
    no_group: Annotated[bool, _table("Each row is a person of its own.", "--no-group")] = False
    time: Annotated[
        str | None,
        _table("The column that orders a group's rows. By default it is found.", metavar="COLUMN"),
    ] = None
    no_time: Annotated[bool, _table("A group's rows have no order.", "--no-time")] = False
    rare: Annotated[
        int,
        _table("Withhold labels that fewer people hold; 0 withholds none.", min=0, metavar="N", show_default=True),
    ] = 5

    @property
    def kinds(self) -> dict[str, str]:
        """The declared kinds, by column."""
        return dict(split_pair(pair, "--column NAME=KIND", str.rpartition) for pair in self.column or ())

    def arguments(self) -> dict[str, Any]:
        """The same as keyword arguments of MissDiff, apart from the kinds."""
        gates = self.not_applicable or []
        if "off" in gates and len(gates) > 1:
            raise MissDiffError("--not-applicable cannot be off and also declare a column. Give one or the other.")
        for name, named, denied in (("group", self.group, self.no_group), ("time", self.time, self.no_time)):
            if named and denied:
                raise MissDiffError(f"--{name} and --no-{name} contradict each other. Give one or the other.")
        return {
            "group": False if self.no_group else self.group,
            "time": False if self.no_time else self.time,
            "rules": self.rule or (),
            "find_rules": not self.no_find_rules,
            "not_applicable": False if "off" in gates else gates or True,
            "rare": self.rare,
        }


@dataclass(frozen=True)
class Linking:
    """How several tables are joined."""

    link: Annotated[
        list[str] | None,
        _linking("A foreign key and its key, as orders.customer=customers.id. Repeatable.", metavar="COLUMN=KEY"),
    ] = None
    public: Annotated[
        list[str] | None, _linking("A table whose rows are no secret, and are kept. Repeatable.", metavar="TABLE")
    ] = None


@dataclass(frozen=True)
class Training:
    """How to train. The names are those of MissDiff's arguments."""

    method: Annotated[
        str, _training("unmask, or score for the method of the MissDiff paper.", metavar="NAME", show_default=True)
    ] = "unmask"
    effort: Annotated[float, _training("Scales the time spent on training.", metavar="X", show_default=True)] = 1.0
    max_seconds: Annotated[float | None, _training("Caps the time spent on training.", metavar="SECONDS")] = None


@dataclass(frozen=True)
class Privacy:
    """A formal guarantee."""

    epsilon: Annotated[
        float | None, _privacy("Make all that is written differentially private. 1 is usual.", metavar="X")
    ] = None
    delta: Annotated[float | None, _privacy("The chance that this fails. By default 1e-6.", metavar="X")] = None
    bounds: Annotated[
        list[str] | None,
        _privacy("A public range, as age=0..120, or labels, as sex=F,M. Repeatable.", metavar="NAME=BOUNDS"),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The same as keyword arguments of MissDiff."""
        pairs = (split_pair(pair, "--bounds NAME=LOW..HIGH", str.partition) for pair in self.bounds or ())
        bounds = {name: parse_bounds(text) for name, text in pairs}
        return {"epsilon": self.epsilon, "delta": self.delta, "bounds": bounds or None}


def split_pair(pair: str, form: str, partition: Callable[[str, str], tuple[str, str, str]]) -> tuple[str, str]:
    """The two sides of NAME=VALUE."""
    name, equals, value = partition(pair, "=")
    if not equals:
        raise MissDiffError(f"{pair!r} has no '='. Write it as {form}.")
    return name.strip(), value.strip()


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options as one argument, while Typer sees each field as an option."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation for parameter in parameters if is_dataclass(parameter.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gather(**arguments: Any) -> None:
        built = {name: groups[name](**{field: arguments.pop(field) for field in fields[name]}) for name in groups}
        command(**arguments, **built)

    spread = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in parameters
        for field in (fields[parameter.name].values() if parameter.name in groups else [parameter])
    ]
    gather.__annotations__ = {field.name: field.annotation for field in spread}
    gather.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    return gather
