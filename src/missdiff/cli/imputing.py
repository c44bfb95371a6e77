"""The command that fills gaps, once or in several copies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.cli.job import Job, destination
from missdiff.cli.reporting import open_report
from missdiff.errors import MissDiffError
from missdiff.io.grouped import map_groups
from missdiff.io.output import Writer
from missdiff.io.places import Place
from missdiff.io.sheet.reader import SheetSource
from missdiff.io.source import Chunk, Source
from missdiff.model import MissDiff
from missdiff.schema.censored import has_bounds
from missdiff.schema.table import Schema
from missdiff.wording import counted, listing

if TYPE_CHECKING:
    from missdiff.inference.imputations import Copies

_MARK = "_imputed"


def impute(
    job: Job, data: Place, output: Place, saved: Path | None, point: bool, mark: bool, report: Path | None
) -> None:
    """Write a file's rows with their gaps filled."""
    job.check_output(output, data, saved, report=report)
    with open_report(job, report) as write_report:
        model = job.load(saved) if saved else None
        source = job.read(data, model)
        marked = _columns_to_mark(source) if mark else []
        with job.open_output(output, source.rows, source, data) as writer:
            model = model or job.train(source, impute_only=True)
            outcome, written = write_imputations(job, model, source, writer, point, marked)
        job.console.say(f"{model.summary()}\n{outcome}")
        job.console.say(f"Wrote {counted(source.rows, 'row')} to {destination(output, writer)}.")
        if report:
            parts = written or [model.impute(source.sample, point=point, random_state=job.seed)]
            filled = pd.concat(parts, ignore_index=True)
            write_report(source.sample, imputed=filled, model=model, point=point, title=f"Imputations for {data.name}")


def write_imputations(
    job: Job, model: MissDiff, source: Source, writer: Writer, point: bool = False, marked: Sequence[str] = ()
) -> tuple[str, list[pd.DataFrame]]:
    """Write the rows chunk by chunk. Returns a sentence on what was filled, and the chunks unless the file is long."""
    # One generator runs on through the chunks, so that no two share a random stream.
    rng = np.random.default_rng(job.seed)
    filled, left, done, kept = 0, pd.Series(0, index=source.sample.columns), 0, []
    fill = partial(model.impute, point=point, random_state=rng)
    if (groups := model.groups_) and (groups.key is None or groups.key in source.sample):
        imputed = map_groups(source, groups.key, fill)
    else:
        imputed = ((chunk, fill(chunk.frame)) for chunk in source.chunks())
    for chunk, frame in imputed:
        job.console.progress("writing", done, source.rows)
        frame, chunk = _uncensored(model.schema_, source, frame, chunk)
        rows = chunk.for_output(frame)
        is_filled = chunk.frame.isna() & rows.notna()
        filled += int(is_filled.to_numpy().sum())
        left += frame.isna().sum()
        writer.write(pd.concat([rows, is_filled[list(marked)].add_suffix(_MARK)], axis="columns"), chunk)
        done += len(frame)
        if source.is_sample_complete:
            kept.append(frame)
    job.console.progress("writing", done, done)
    outcome = f"Filled {counted(filled, 'gap')} with {'best guesses' if point else 'random draws'}."
    if left.any():
        where = listing([f"{name} ({count:,})" for name, count in left[left > 0].items()])
        outcome += f" Left empty, as not applicable or not modelled: {where}."
    return outcome, kept


def impute_copies(job: Job, data: Place, output: Place, m: int, report: Path | None, **stated: Any) -> None:
    """Write the table as it is and then `m` completed copies, one below the other as R's mice reads them."""
    job.check_output(output, data, report=report)
    with open_report(job, report) as write_report:
        copies = _write_copies(job, data, output, m, stated)
        write_report(make=copies.report, title=f"Multiple imputation of {data.name}")


def _write_copies(job: Job, data: Place, output: Place, m: int, stated: dict[str, Any]) -> "Copies":
    from missdiff.inference.imputations import MOST_CELLS, multiple_impute

    source = job.read(data)
    if m * source.rows * source.sample.shape[1] > MOST_CELLS:
        raise MissDiffError(f"-m works in memory, and {m} copies of {data} exceed {MOST_CELLS:,} cells. Ask for fewer.")
    _refuse_taken([".imp", ".id"], "-m", source)
    table = source.everything()
    # R takes an empty cell among labels for a label, and a code such as -999 for a number.
    has_label_na = any(
        (column.astype("string") == "NA").any() for _, column in table.items() if column.dtype.kind == "O"
    )
    with job.open_output(output, (m + 1) * source.rows, source, data, gap="" if has_label_na else "NA") as writer:
        copies = multiple_impute(table, m, **job.arguments(source), **stated)
        schema, chunks = copies._learned.schema, list(source.chunks())
        table = schema.measured(table, as_numbers=False)
        for number in range(m + 1):
            job.console.progress("writing", number, m + 1)
            copy, start = copies[number - 1] if number else table, 0
            # A typed file keeps a column with detection limits as the text that it is.
            copy = schema.fill(table, schema.encode(copy)) if copies._learned.bounds else copy
            for chunk in chunks:
                stop = start + len(chunk.frame)
                keys = pd.DataFrame({".imp": number, ".id": np.arange(start, stop) + 1})
                rows, origin = _uncensored(schema, source, copy.iloc[start:stop].reset_index(drop=True), chunk)
                writer.write(pd.concat([keys, origin.for_output(rows)], axis="columns"), origin)
                start = stop
        job.console.progress("writing", m + 1, m + 1)
    job.console.say(
        f"For a methods section, once you have pooled your analysis: {copies.methods_text()}\n"
        f"Wrote the table (.imp 0) and {m} completed copies to {destination(output, writer)}."
    )
    return copies


def _uncensored(schema: Schema, source: Source, filled: pd.DataFrame, chunk: Chunk) -> tuple[pd.DataFrame, Chunk]:
    """Filled rows, and their origin with gaps for its censored cells, which a writer would put back as they were."""
    as_numbers = isinstance(source, SheetSource)
    filled, origin = (schema.measured(frame, as_numbers=as_numbers) for frame in (filled, chunk.frame))
    return filled, replace(chunk, frame=origin)


def _columns_to_mark(source: Source) -> list[str]:
    """The columns that have gaps or detection limits, or all of them if only a sample has been looked at."""
    frame = source.sample
    names = [
        name for name, cells in frame.items() if cells.hasnans or has_bounds(cells) or not source.is_sample_complete
    ]
    _refuse_taken([name + _MARK for name in names], "--mark", source)
    return names


def _refuse_taken(names: list[str], option: str, source: Source) -> None:
    if taken := [name for name in names if name in source.sample]:
        raise MissDiffError(f"{option} would add a column {taken[0]!r}, which {source.path} has. Rename that one.")
