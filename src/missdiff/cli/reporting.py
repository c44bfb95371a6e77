"""The report command, and the --report option of the others."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from missdiff.cli.job import Job, open_input
from missdiff.io.atomic import atomic_path
from missdiff.io.output import refuse_overlap
from missdiff.io.places import Place
from missdiff.io.source import Source
from missdiff.schema.table import Schema


@contextmanager
def open_report(job: Job, path: Path | None) -> Iterator[Callable[..., None]]:
    """Check before any work that a report can be written. Yields a function that passes its arguments to `make`."""
    if path is None:
        yield lambda *_, **__: None
        return
    # These are slow to import.
    from missdiff.evaluation.report import Report, report

    def write(*tables: Any, make: Callable[..., Report] = report, **options: Any) -> None:
        result = make(*tables, **options)
        result.save(scratch)
        job.console.say(result.verdict.headline)

    Report.check_path(path)
    with atomic_path(path) as scratch:
        yield write
    job.console.say(f"Wrote the report to {path}.")


def check_questions(job: Job, source: Source, asked: dict[str, str | None]) -> None:
    """Refuse before training a `target` that the report could not predict, or a `formula` that it could not fit."""
    if any(asked.values()):
        from missdiff.evaluation.report import check_questions as check

        check(source.sample, {"columns": job.kinds(source), **job.declared.arguments()}, **asked)


def report_on(
    job: Job, data: Place, output: Path, others: dict[str, tuple[Place, str | None]], saved: Path | None, **options: Any
) -> None:
    """Report on a table. `others` has the place and table name of its synthetic, imputed and holdout rows."""
    refuse_overlap([output], [data, saved, *(place for place, _ in others.values())])
    with open_report(job, output) as write_report:
        model = job.load(saved) if saved else None
        source = job.read(data, model)
        schema = model.schema_ if model else Schema.infer(source.sample, job.kinds(source))
        # Another tool may have written these, in a layout and dialect of its own.
        reading = replace(job.reading, delimiter=None, encoding=None, header_row=None, sheet=None, query=None)
        tables = {}
        for role, (place, table) in others.items():
            other = open_input(place, replace(reading, table=table or reading.table), {}, schema)
            tables[role] = job.sampled_by_groups(other, model).sample
        if not model:
            options |= {"columns": job.kinds(source), **job.declared.arguments()}
        options |= {"title": f"Report on {data.name}", "random_state": job.seed or 0}
        write_report(source.sample, **tables, model=model, **options)
