"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from missdiff._version import __version__
from missdiff.cli.console import open_console, printable
from missdiff.cli.options import (
    Data,
    Family,
    Formula,
    Gaps,
    Given,
    Linking,
    OtherTable,
    Output,
    Privacy,
    Reading,
    ReportFile,
    Rows,
    Running,
    Scale,
    SchemaOptions,
    Tables,
    Target,
    Training,
    Writing,
    with_option_groups,
)
from missdiff.errors import MissDiffError
from missdiff.io.places import STDOUT, hide_passwords, locate

if TYPE_CHECKING:
    from missdiff.cli.job import Job


class _Commands(TyperGroup):
    """Typer's complaints quote the arguments, among which may be a URL with a password."""

    def make_context(self, *arguments: Any, **settings: Any) -> Any:
        with _hiding_passwords():
            return super().make_context(*arguments, **settings)

    def invoke(self, ctx: Any) -> Any:
        with _hiding_passwords():
            return super().invoke(ctx)


@contextmanager
def _hiding_passwords() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The class of a usage error is click's in some versions of Typer, and private in others.
        if isinstance(message := vars(error).get("message"), str):
            vars(error)["message"] = hide_passwords(message)
        raise


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@contextmanager
def _job(running: Running, *groups: Any, **named_groups: Any) -> Iterator["Job"]:
    from missdiff.cli.job import Job

    with open_console(running.quiet) as console:
        yield Job(console, running.seed, running.device, *groups, **named_groups)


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
    data: Tables,
    output: Output,
    *,
    rows: Rows = None,
    scale: Scale = None,
    given: Given = None,
    gaps: Gaps = False,
    report: ReportFile = None,
    target: Target = None,
    formula: Formula = None,
    family: Family = None,
    running: Running,
    reading: Reading,
    declared: SchemaOptions,
    training: Training,
    linking: Linking,
    privacy: Privacy,
    writing: Writing,
) -> None:
    """Learn a table, or linked tables, and write synthetic rows like it."""
    from missdiff.cli import linked, sampling

    places = list(map(locate, data))
    with _job(running, reading, declared, training, writing, privacy) as job:
        if linked.are_linked(job, places, linking, scale):
            linked.refuse(job, rows=rows, given=given, report=report, target=target, formula=formula, family=family)
            linked.synthesize(job, places, locate(output, STDOUT), linking, scale, gaps)
            return
        sampling.synthesize(
            job,
            places[0],
            locate(output, STDOUT),
            rows,
            given or (),
            gaps,
            report,
            target=target,
            formula=formula,
            family=family,
        )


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
    copies: Annotated[
        int | None,
        typer.Option("--copies", "-m", min=2, help="Multiple imputation: write this many copies, with .imp and .id."),
    ] = None,
    formula: Formula = None,
    family: Family = None,
    by: Annotated[
        str | None, typer.Option(help="With -m, impute apart within this column's levels.", metavar="COLUMN")
    ] = None,
    report: ReportFile = None,
    running: Running,
    reading: Reading,
    declared: SchemaOptions,
    training: Training,
    writing: Writing,
) -> None:
    """Write a table with its gaps filled and every other cell as it was."""
    from missdiff.cli import imputing

    for name, given in {"--point": point, "--mark": mark, "--model": model}.items():
        if copies and given:
            raise MissDiffError(f"-m draws each copy from a new model, and cannot go with {name}. Leave one out.")
    if by and not copies:
        raise MissDiffError("--by is for several copies. Add -m 20, or leave it out.")
    if (formula or family) and not copies:
        raise MissDiffError(
            "--formula and --family state the analysis of several copies. Add -m 20, or leave them out."
        )
    with _job(running, reading, declared, training, writing) as job:
        if copies:
            imputing.impute_copies(
                job, locate(data), locate(output, STDOUT), copies, report, formula=formula, family=family, by=by
            )
        else:
            imputing.impute(job, locate(data), locate(output, STDOUT), model, point, mark, report)


@app.command()
@with_option_groups
def fit(
    data: Tables,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write, as table.missdiff.")],
    *,
    running: Running,
    reading: Reading,
    declared: SchemaOptions,
    training: Training,
    linking: Linking,
    privacy: Privacy,
) -> None:
    """Learn a table and save the model, for sample and impute --model."""
    from missdiff.cli import linked

    places = list(map(locate, data))
    with _job(running, reading, declared, training, privacy=privacy) as job:
        if linked.are_linked(job, places, linking):
            linked.refuse(job)
            linked.fit(job, places, output, linking)
        else:
            job.fit(places[0], output)


@app.command()
@with_option_groups
def sample(
    model: Annotated[Path, typer.Argument(help="A model file that fit wrote.")],
    output: Output,
    *,
    rows: Rows = None,
    scale: Scale = None,
    given: Given = None,
    gaps: Gaps = False,
    real: Annotated[
        str | None, typer.Option(help="The table that was learned, so that no unique row is copied.", metavar="DATA")
    ] = None,
    running: Running,
    reading: Reading,
    writing: Writing,
) -> None:
    """Write synthetic rows from a saved model."""
    from missdiff.cli import linked, sampling

    with _job(running, reading, writing=writing) as job:
        if linked.is_linked(model, scale):
            linked.refuse(job, rows=rows, given=given)
            linked.sample(job, model, locate(output, STDOUT), scale, gaps, locate(real) if real else None)
            return
        sampling.sample(job, model, locate(output, STDOUT), rows, given or (), gaps, locate(real) if real else None)


@app.command()
@with_option_groups
def inspect(
    data: Data,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    reading: Reading,
    declared: SchemaOptions,
) -> None:
    """Show how each column is read, the gaps and the rules found, without training."""
    from missdiff.cli.job import open_input
    from missdiff.inspection import inspect_table

    source = open_input(place := locate(data), reading, declared.kinds)
    found = inspect_table(source, columns=declared.kinds, **declared.arguments())
    print(json.dumps(found.to_json(), indent=2) if as_json else printable(f"{place}: {found!r}"))


@app.command()
@with_option_groups
def report(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The report to write: .html, or .json.")],
    *,
    synthetic: Annotated[str | None, typer.Option(help="Synthetic rows to judge.", metavar="DATA")] = None,
    imputed: Annotated[str | None, typer.Option(help="An imputed copy to judge.", metavar="DATA")] = None,
    holdout: Annotated[str | None, typer.Option(help="Real rows that training never saw.", metavar="DATA")] = None,
    synthetic_table: OtherTable = None,
    imputed_table: OtherTable = None,
    holdout_table: OtherTable = None,
    model: Annotated[Path | None, typer.Option(help="The model that made them, to measure its risk.")] = None,
    target: Target = None,
    formula: Formula = None,
    family: Family = None,
    point: Annotated[bool, typer.Option("--point", help="The imputed copy holds best guesses.")] = False,
    running: Running,
    reading: Reading,
    declared: SchemaOptions,
) -> None:
    """Describe a table's gaps, and judge synthetic rows or an imputed copy of it."""
    from missdiff.cli.reporting import report_on

    given = {
        "synthetic": (synthetic, synthetic_table),
        "imputed": (imputed, imputed_table),
        "holdout": (holdout, holdout_table),
    }
    others = {role: (locate(place or data), table) for role, (place, table) in given.items() if place or table}
    with _job(running, reading, declared) as job:
        report_on(job, locate(data), output, others, model, target=target, formula=formula, family=family, point=point)


@app.command()
@with_option_groups
def demo(*, running: Running, training: Training) -> None:
    """Fill and synthesize a real table of penguins, in a new folder missdiff-demo."""
    from missdiff.cli.demo import run_demo

    with _job(replace(running, seed=running.seed or 0), training=training) as job:
        run_demo(job)
