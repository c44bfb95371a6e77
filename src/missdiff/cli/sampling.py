"""The commands that write synthetic rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from missdiff.blocks import block_rows, sample_block
from missdiff.cli.given import check_names, read_given, split_given
from missdiff.cli.job import Job, destination
from missdiff.cli.reporting import check_questions, open_report
from missdiff.dp.guarantee import NO_COPY_CHECK, REPORT_IS_REAL
from missdiff.errors import MissDiffError
from missdiff.frames import to_pandas
from missdiff.io.output import Writer
from missdiff.io.places import Place
from missdiff.io.source import SAMPLE_ROWS, chunk_rows
from missdiff.model import MissDiff
from missdiff.wording import counted


def synthesize(
    job: Job,
    data: Place,
    output: Place,
    rows: int | None,
    given: Sequence[str],
    gaps: bool,
    report: Path | None,
    **asked: str | None,
) -> None:
    """Learn a file and write rows like it. `asked` holds the report's target, formula and family."""
    job.check_output(output, data, report=report)
    for name, value in asked.items():
        if value and not report:
            raise MissDiffError(f"--{name} is for the report. Add --report FILE, or leave it out.")
    if given and report:
        raise MissDiffError("Rows made with --given differ from the table on purpose, so --report cannot judge them.")
    texts = split_given(given)
    with open_report(job, report) as write_report:
        if job.privacy.epsilon:
            # The output takes nothing else from the file: not its length, its dialect or its labels.
            source, model = None, job.train_privately(data, [*texts, *filter(None, [asked.get("target")])])
            rows = rows or model.rows_
        else:
            source = job.read(data)
            check_questions(job, source, asked)
            check_names(texts, source.sample.columns)
            rows = rows or source.rows
        with job.open_output(output, rows, source, data, synthetic=True) as writer:
            if source:
                model = job.train(source)
            first = write_samples(job, model, writer, rows, given=texts, gaps=gaps, keep=bool(report))
        job.console.say(f"{model.summary()}\nWrote {counted(rows, 'synthetic row')} to {destination(output, writer)}.")
        if report:
            if not source:
                job.console.note(REPORT_IS_REAL)
                source = job.read(data, model)
            synthetic = pd.concat(first, ignore_index=True)
            write_report(source.sample, synthetic, model=model, title=f"Synthetic rows for {data.name}", **asked)


def sample(
    job: Job,
    saved: Path,
    output: Place,
    rows: int | None,
    given: Sequence[str],
    gaps: bool,
    real: Place | None,
) -> None:
    """Write rows from a saved model."""
    job.check_output(output, saved, real)
    texts = split_given(given)
    model = job.load(saved)
    if real and model.guarantee_:
        raise MissDiffError(NO_COPY_CHECK)
    source = job.read(real, model) if real else None
    rows = rows or model.rows_
    with job.open_output(output, rows, source, saved, synthetic=True) as writer:
        write_samples(job, model, writer, rows, given=texts, gaps=gaps, real=source.sample if source else None)
    job.console.say(f"{model.summary()}\nWrote {counted(rows, 'synthetic row')} to {destination(output, writer)}.")


def write_samples(
    job: Job,
    model: MissDiff,
    writer: Writer,
    rows: int,
    *,
    given: dict[str, str] | None = None,
    gaps: bool = False,
    real: pd.DataFrame | None = None,
    keep: bool = False,
) -> list[pd.DataFrame]:
    """Write synthetic rows chunk by chunk. With `keep`, return the first chunks."""
    # One generator runs on through the chunks, so that no two share a random stream.
    rng = np.random.default_rng(job.seed)
    size, kept = block_rows(model, chunk_rows(len(model.schema_.descriptions())), rows), []
    wanted = read_given(given or {}, model.schema_)
    for start in range(0, rows, size):
        job.console.progress("writing", start, rows)
        frame = to_pandas(sample_block(model, start, size, rows, given=wanted, gaps=gaps, real=real, random_state=rng))[
            0
        ]
        writer.write(frame)
        if keep and start < SAMPLE_ROWS:
            kept.append(frame)
    job.console.progress("writing", rows, rows)
    return kept
