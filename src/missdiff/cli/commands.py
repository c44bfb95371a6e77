"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from missdiff._version import __version__
from missdiff.cli.console import open_console
from missdiff.cli.options import (
    Data,
    Device,
    Gaps,
    Output,
    Quiet,
    Reading,
    Rows,
    Seed,
    Training,
    Understanding,
    split_pair,
    with_option_groups,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"missdiff {__version__}")
        raise typer.Exit


@app.callback()
def missdiff(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Learn from a table with gaps, then make synthetic rows or fill the gaps. To see it work: missdiff demo"""


@app.command()
@with_option_groups
def synthesize(
    data: Data,
    output: Output,
    *,
    rows: Rows = None,
    gaps: Gaps = False,
    seed: Seed = None,
    device: Device = "auto",
    quiet: Quiet = False,
    reading: Reading,
    understanding: Understanding,
    training: Training,
) -> None:
    """Learn a table and write synthetic rows like it."""
    from missdiff.cli.jobs import Job

    with open_console(quiet) as console:
        Job(console, seed, device, reading, understanding, training).synthesize(data, output, rows, gaps)


@app.command()
@with_option_groups
def impute(
    data: Data,
    output: Output,
    *,
    point: Annotated[
        bool, typer.Option("--point", help="Fill with best guesses, not random draws. They understate the variance.")
    ] = False,
    mark: Annotated[bool, typer.Option("--mark", help="Add columns that say which cells were filled.")] = False,
    model: Annotated[Path | None, typer.Option(help="Use this saved model instead of training one.")] = None,
    seed: Seed = None,
    device: Device = "auto",
    quiet: Quiet = False,
    reading: Reading,
    understanding: Understanding,
    training: Training,
) -> None:
    """Write a table with its gaps filled and every other cell as it was."""
    from missdiff.cli.jobs import Job

    with open_console(quiet) as console:
        Job(console, seed, device, reading, understanding, training).impute(data, output, model, point, mark)


@app.command()
@with_option_groups
def fit(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write, as table.missdiff.")],
    *,
    seed: Seed = None,
    device: Device = "auto",
    quiet: Quiet = False,
    reading: Reading,
    understanding: Understanding,
    training: Training,
) -> None:
    """Learn a table and save the model, for sample and impute --model."""
    from missdiff.cli.jobs import Job

    with open_console(quiet) as console:
        Job(console, seed, device, reading, understanding, training).fit(data, output)


@app.command()
@with_option_groups
def sample(
    model: Annotated[Path, typer.Argument(help="A model file that fit wrote.")],
    output: Output,
    *,
    rows: Rows = None,
    given: Annotated[
        list[str] | None, typer.Option(help="A value that every row has. Repeatable.", metavar="COLUMN=VALUE")
    ] = None,
    gaps: Gaps = False,
    real: Annotated[
        Path | None, typer.Option(help="The real table, so that none of its unique rows is copied.")
    ] = None,
    seed: Seed = None,
    device: Device = "auto",
    quiet: Quiet = False,
    reading: Reading,
) -> None:
    """Write synthetic rows from a saved model."""
    from missdiff.cli.jobs import Job

    conditions = [split_pair(pair, "--given COLUMN=VALUE", str.partition) for pair in given or ()]
    with open_console(quiet) as console:
        Job(console, seed, device, reading).sample(model, output, rows, conditions, gaps, real)


@app.command()
@with_option_groups
def inspect(
    data: Data,
    *,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    reading: Reading,
    understanding: Understanding,
) -> None:
    """Show how each column is read, the gaps and the rules found, without training."""
    from missdiff.cli.findings import show_findings

    show_findings(data, reading, understanding, as_json=json)


@app.command()
@with_option_groups
def demo(*, seed: Seed = 0, device: Device = "auto", quiet: Quiet = False, training: Training) -> None:
    """Fill and synthesize a real table of penguins, in a new folder missdiff-demo."""
    from missdiff.cli.demo import run_demo
    from missdiff.cli.jobs import Job

    with open_console(quiet) as console:
        run_demo(Job(console, seed, device, training=training))
