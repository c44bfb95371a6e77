"""The work of the commands that use a model. Outputs are opened before training, and written chunk by chunk."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missdiff.atomic import atomic_path
from missdiff.cli.console import Console, counted
from missdiff.cli.inputs import open_input
from missdiff.cli.options import Reading, Training, Understanding
from missdiff.errors import MissDiffError
from missdiff.tables.columns.notes import listing
from missdiff.tables.files import Source, Writer, check_format, formats, open_output, refuse_overlap
from missdiff.tables.files.source import chunk_rows
from missdiff.tables.frames import to_pandas
from missdiff.tables.inspection import lookalike_labels, suspected_codes

if TYPE_CHECKING:
    from missdiff.model import MissDiff

_MARK = "_imputed"
_CODES_SHOWN = 3


@dataclass(frozen=True)
class Job:
    """One run of a command, with the options that the commands share."""

    console: Console
    seed: int | None
    device: str
    reading: Reading = field(default_factory=Reading)
    understanding: Understanding = field(default_factory=Understanding)
    training: Training = field(default_factory=Training)

    def synthesize(self, data: Path, output: Path, rows: int | None, gaps: bool) -> None:
        """Learn a file and write rows like it."""
        _check_output(output, data)
        source = self.read(data)
        rows = rows or source.rows
        with open_output(output, rows, source) as writer:
            model = self.train(source)
            self.write_samples(model, writer, rows, gaps=gaps, real=source.sample)
        self.console.say(f"{model.summary()}\nWrote {counted(rows, 'synthetic row')} to {output}.")

    def impute(self, data: Path, output: Path, saved: Path | None, point: bool, mark: bool) -> None:
        """Write a file's rows with their gaps filled."""
        _check_output(output, data, saved)
        if saved and (self.understanding, self.training) != (Understanding(), Training()):
            raise MissDiffError(
                "--model uses a model as it was fitted, so options such as --column, --rule and --effort "
                "would have no effect. Give them to missdiff fit."
            )
        model = self.load(saved) if saved else None
        source = self.read(data, model)
        marked = _columns_to_mark(source) if mark else []
        with open_output(output, source.rows, source) as writer:
            model = model or self.train(source)
            outcome = self.write_imputations(model, source, writer, point, marked)
        self.console.say(f"{model.summary()}\n{outcome}\nWrote {counted(source.rows, 'row')} to {output}.")

    def fit(self, data: Path, output: Path) -> None:
        """Learn a file and save the model."""
        refuse_overlap([output], [data])
        if formats.format_of(output):
            raise MissDiffError(f"{output} is a name for a table. Call the model {output.stem}.missdiff or the like.")
        with atomic_path(output) as scratch:
            model = self.train(self.read(data))
            model.save(scratch)
        self.console.say(f"{model.summary()}\nWrote the model to {output}.")

    def sample(
        self,
        saved: Path,
        output: Path,
        rows: int | None,
        given: Sequence[tuple[str, str]],
        gaps: bool,
        real: Path | None,
    ) -> None:
        """Write rows from a saved model."""
        _check_output(output, saved, real)
        if len(dict(given)) < len(set(given)):
            raise MissDiffError("--given names a column twice. Give one value for each, and run again for another.")
        model = self.load(saved)
        source = self.read(real, model) if real else None
        rows = rows or model.rows_
        with open_output(output, rows, source) as writer:
            self.write_samples(model, writer, rows, dict(given), gaps, source.sample if source else None)
        self.console.say(f"{model.summary()}\nWrote {counted(rows, 'synthetic row')} to {output}.")

    def read(self, data: Path, model: "MissDiff | None" = None) -> Source:
        """Open a file and say how it was read."""
        source = open_input(data, self.reading, self.understanding.kinds, self.seed, model.schema_ if model else None)
        shape = f"{counted(source.rows, 'row')} and {counted(source.sample.shape[1], 'column')}"
        self.console.say("\n".join([f"Read {shape} from {data}.", *source.notes]))
        for suspect in suspected_codes(source.sample)[:_CODES_SHOWN]:
            self.console.note(str(suspect))
        return source

    def train(self, source: Source) -> "MissDiff":
        """A model of the file's sample."""
        from missdiff.model import MissDiff  # loads PyTorch, which a mistake in the options need not wait for

        if len(source.sample) < source.rows:
            self.console.note(f"The model learns from a uniform sample of {len(source.sample):,} rows.")
        model = MissDiff(
            columns=source.kinds | self.understanding.kinds,
            device=self.device,
            random_state=self.seed,
            progress=self.console.progress,
            **self.understanding.arguments(),
            **asdict(self.training),
        ).fit(source.sample)
        for notice in lookalike_labels(model.schema_):
            self.console.note(notice)
        return model

    def load(self, saved: Path) -> "MissDiff":
        """A saved model."""
        from missdiff.model import MissDiff

        return MissDiff.load(saved, device=self.device)

    def write_samples(
        self,
        model: "MissDiff",
        writer: Writer,
        rows: int,
        given: dict[str, str] | None = None,
        gaps: bool = False,
        real: pd.DataFrame | None = None,
    ) -> None:
        """Write synthetic rows. One generator runs on through the chunks, so no two share a random stream."""
        rng = np.random.default_rng(self.seed)
        size = chunk_rows(len(model.schema_.descriptions()))
        for start in range(0, rows, size):
            self.console.progress("writing", start, rows)
            count = min(size, rows - start)
            table = model.sample(count, given=given or None, gaps=gaps, real=real, random_state=rng, start=start)
            writer.write(to_pandas(table)[0])
        self.console.progress("writing", rows, rows)

    def write_imputations(
        self, model: "MissDiff", source: Source, writer: Writer, point: bool = False, marked: Sequence[str] = ()
    ) -> str:
        """Write the file's rows with their gaps filled, and say how many were."""
        rng = np.random.default_rng(self.seed)
        filled, left, done = 0, pd.Series(0, index=source.sample.columns), 0
        for chunk in source.chunks():
            self.console.progress("writing", done, source.rows)
            frame = model.impute(chunk.frame, point=point, random_state=rng)
            is_filled = chunk.frame.isna() & frame.notna()
            filled += int(is_filled.to_numpy().sum())
            left += frame.isna().sum()
            writer.write(pd.concat([frame, is_filled[list(marked)].add_suffix(_MARK)], axis="columns"), chunk)
            done += len(frame)
        self.console.progress("writing", done, done)
        outcome = f"Filled {counted(filled, 'gap')} with {'best guesses' if point else 'random draws'}."
        if left.any():
            where = listing([f"{name} ({count:,})" for name, count in left[left > 0].items()])
            outcome += f" Left empty, as not applicable or not modelled: {where}."
        return outcome


def _check_output(output: Path, *inputs: Path | None) -> None:
    refuse_overlap([output], inputs)
    check_format(output)


def _columns_to_mark(source: Source) -> list[str]:
    """The columns that have gaps, or all of them if only a sample has been looked at."""
    frame = source.sample
    names = list(frame.columns[frame.isna().any()] if len(frame) == source.rows else frame.columns)
    if taken := [name + _MARK for name in names if name + _MARK in frame]:
        raise MissDiffError(f"--mark would add a column {taken[0]!r}, which {source.path} has. Rename that one.")
    return names
