"""What the commands that use a model share: reading a file, and training or loading the model."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from missdiff.atomic import atomic_path
from missdiff.cli.console import Console
from missdiff.cli.inputs import open_input
from missdiff.cli.options import Reading, Training, Understanding
from missdiff.errors import MissDiffError
from missdiff.model import MissDiff
from missdiff.tables.columns.notes import counted
from missdiff.tables.files import Source, formats, refuse_overlap
from missdiff.tables.suspects import lookalike_labels, suspected_codes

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

    def read(self, data: Path, model: MissDiff | None = None) -> Source:
        """Open a file and say how it was read."""
        source = open_input(data, self.reading, self.understanding.kinds, model.schema_ if model else None)
        shape = f"{counted(source.rows, 'row')} and {counted(source.sample.shape[1], 'column')}"
        self.console.say("\n".join([f"Read {shape} from {data}.", *source.notes]))
        for suspect in suspected_codes(source.sample)[:_CODES_SHOWN]:
            self.console.note(str(suspect))
        return source

    def kinds(self, source: Source) -> dict[Any, str]:
        """The kinds that the file implies or the user declares."""
        return source.kinds | self.understanding.kinds

    def arguments(self, source: Source) -> dict[str, Any]:
        """The options as keyword arguments of MissDiff."""
        return {
            "columns": self.kinds(source),
            "device": self.device,
            "random_state": self.seed,
            "progress": self.console.progress,
            **self.understanding.arguments(),
            **asdict(self.training),
        }

    def train(self, source: Source, impute_only: bool = False) -> MissDiff:
        """A model of the file's sample."""
        if len(source.sample) < source.rows:
            self.console.note(f"The model learns from a uniform sample of {len(source.sample):,} rows.")
        model = MissDiff(impute_only=impute_only, **self.arguments(source)).fit(source.sample)
        for notice in lookalike_labels(model.schema_):
            self.console.note(notice)
        return model

    def load(self, saved: Path) -> MissDiff:
        """A saved model."""
        if (self.understanding, self.training) != (Understanding(), Training()):
            raise MissDiffError(
                "--model uses a model as it was fitted, so options such as --column, --rule and --effort "
                "would have no effect. Give them to missdiff fit."
            )
        model = MissDiff.load(saved, device=self.device)
        model.progress = self.console.progress
        return model

    def fit(self, data: Path, output: Path) -> None:
        """Learn a file and save the model."""
        refuse_overlap([output], [data])
        if formats.format_of(output):
            raise MissDiffError(f"{output} is a name for a table. Call the model {output.stem}.missdiff or the like.")
        with atomic_path(output) as scratch:
            model = self.train(self.read(data))
            model.save(scratch)
        self.console.say(f"{model.summary()}\nWrote the model to {output}.")
