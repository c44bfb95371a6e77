"""What the commands share: opening their inputs and outputs, and training or loading the model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from missdiff.blocks import ClusterSample
from missdiff.cli.console import Console
from missdiff.cli.given import check_names
from missdiff.cli.options import Privacy, Reading, SchemaOptions, Training, Writing
from missdiff.dp.files import read_unguessed
from missdiff.dp.guarantee import check_budget
from missdiff.errors import MissDiffError
from missdiff.io import formats
from missdiff.io.atomic import atomic_path
from missdiff.io.databases.reader import DatabaseSource, is_database
from missdiff.io.databases.writer import DatabaseWriter
from missdiff.io.grouped import sample_groups
from missdiff.io.output import Writer, check_format, open_output, refuse_overlap
from missdiff.io.places import STDIN, STDOUT, Place
from missdiff.io.source import KnownColumn, ReadOptions, Source, WriteOptions
from missdiff.io.tables import open_table
from missdiff.model import MissDiff
from missdiff.notices import CODES_SHOWN
from missdiff.schema.column import Column
from missdiff.schema.labels import Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.suspects import suspected_codes
from missdiff.schema.table import Schema
from missdiff.wording import counted

_PIPED_FORMATS = ("csv", "tsv", "jsonl")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Job:
    """One run of a command, with the options that the commands share."""

    console: Console
    seed: int | None
    device: str
    reading: Reading = field(default_factory=Reading)
    declared: SchemaOptions = field(default_factory=SchemaOptions)
    training: Training = field(default_factory=Training)
    writing: Writing = field(default_factory=Writing)
    privacy: Privacy = field(default_factory=Privacy)

    def __post_init__(self) -> None:
        check_budget(**self.privacy.arguments())

    def read(self, data: Place, model: MissDiff | None = None) -> Source:
        """Open a file and say how it was read."""
        source = open_input(data, self.reading, self.declared.kinds, model.schema_ if model else None)
        shape = f"{counted(source.rows, 'row')} and {counted(source.sample.shape[1], 'column')}"
        self.console.say("\n".join([f"Read {shape} from {data}.", *source.notes]))
        for suspect in suspected_codes(source.sample)[:CODES_SHOWN]:
            self.console.note(str(suspect))
        return self.sampled_by_groups(source, model)

    def sampled_by_groups(self, source: Source, model: MissDiff | None) -> Source:
        """The source, whose sample of a long file now holds whole groups, if its rows come in groups."""
        if not source.is_sample_complete:
            options = model.get_params() if model else self.arguments(source)
            if plan := ClusterSample.plan(source.sample, source.rows, options):
                source.sample = sample_groups(source, plan.key, plan.share, plan.most_rows)
        return source

    def check_output(self, output: Place, *inputs: Place | None, report: Path | None = None) -> None:
        """Refuse an output that cannot be written or would change an input, and options that have no effect on it."""
        refuse_overlap([output, report], inputs)
        check_format(output)
        if (self.writing.output_table or self.writing.replace) and not is_database(output):
            raise MissDiffError(
                f"--output-table and --replace are for a database, which {output} is not. Leave them out."
            )
        if self.writing.format and (output != STDOUT or self.writing.format not in _PIPED_FORMATS):
            raise MissDiffError(
                "--format is csv, tsv or jsonl, and goes with -o -. A file's extension gives its format."
            )

    def open_output(
        self,
        output: Place,
        rows: int,
        like: Source | None,
        named_after: Place,
        gap: str | None = None,
        *,
        synthetic: bool = False,
    ) -> AbstractContextManager[Writer]:
        """A writer for an output. A new table is named after a file, unless the options or a database name it."""
        read_as_table = isinstance(like, DatabaseSource) and like.table
        stem = "" if named_after == STDIN else named_after.name.partition(".")[0]
        options = WriteOptions(
            table=self.writing.output_table or (None if read_as_table else self.reading.table),
            default_table="query" if self.reading.query else stem or WriteOptions.default_table,
            replace=self.writing.replace,
            format=self.writing.format,
        )
        return open_output(output, rows, like, gap, synthetic=synthetic, options=options)

    def kinds(self, source: Source) -> dict[Any, str]:
        """The kinds that the file implies or the user declares."""
        return source.kinds | self.declared.kinds

    def arguments(self, source: Source | None) -> dict[str, Any]:
        """The options as keyword arguments of MissDiff."""
        return {
            "columns": self.kinds(source) if source else self.declared.kinds,
            "device": self.device,
            "random_state": self.seed,
            "progress": self.console.progress,
            **self.declared.arguments(),
            **asdict(self.training),
        }

    def train(self, source: Source, impute_only: bool = False) -> MissDiff:
        """A model of the file's sample."""
        if not source.is_sample_complete:
            self.console.note(f"The model learns from a uniform sample of {len(source.sample):,} rows.")
        return MissDiff(impute_only=impute_only, **self.arguments(source)).fit(source.sample)

    def train_privately(self, data: Place, names: Sequence[str] = ()) -> MissDiff:
        """A private model of a file that must have the columns `names`. Nothing else may read it, or tell of it."""
        frame = read_unguessed(data, read_options(data, self.reading, self.declared.kinds))
        check_names(dict.fromkeys(names, ""), frame.columns)
        return MissDiff(**self.arguments(None), **self.privacy.arguments()).fit(frame)

    def load(self, saved: Path) -> MissDiff:
        """A saved model."""
        if (self.declared, self.training) != (SchemaOptions(), Training()):
            raise MissDiffError(
                "--model uses a model as it was fitted, so options such as --column, --rule and --effort "
                "would have no effect. Give them to missdiff fit."
            )
        model = MissDiff.load(saved, device=self.device)
        model.progress = self.console.progress
        return model

    def fit(self, data: Place, output: Path) -> None:
        """Learn a file and save the model."""
        check_model_name(output, [data])
        with atomic_path(output) as scratch:
            model = self.train_privately(data) if self.privacy.epsilon else self.train(self.read(data))
            model.save(scratch)
        self.console.say(f"{model.summary()}\nWrote the model to {output}.")


def check_model_name(output: Path, data: Sequence[Place]) -> None:
    refuse_overlap([output], data)
    if str(output) == "-":
        raise MissDiffError("A model cannot go to standard output. Give a name such as table.missdiff.")
    if formats.format_of(output):
        raise MissDiffError(f"{output} is a name for a table. Call the model {output.stem}.missdiff or the like.")


def destination(output: Place, writer: Writer) -> str:
    """Where rows were written, for a summary."""
    return f"table {writer.table!r} of {output}" if isinstance(writer, DatabaseWriter) else str(output)


def open_input(place: Place, reading: Reading, kinds: dict[str, str], schema: Schema | None = None) -> Source:
    """Open a table. With the `schema` of a saved model, each column is read as the model met it."""
    return open_table(place, read_options(place, reading, kinds, schema))


def read_options(place: Place, reading: Reading, kinds: dict[str, str], schema: Schema | None = None) -> ReadOptions:
    columns = schema.descriptions() if schema else []
    delimiter = _DELIMITER_NAMES.get(reading.delimiter or "", reading.delimiter)
    # Otherwise --table can only name the output.
    table = reading.table if is_database(place) and not reading.query else None
    options = asdict(reading) | {"delimiter": delimiter, "table": table}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    learned = {column.name: _as_learned(column) for column in columns if column.kind != "empty"}
    return ReadOptions(**given, columns=kinds, learned=learned)


def _as_learned(column: Column) -> KnownColumn:
    encoder = column.encoder
    if isinstance(encoder, Quantity):
        return KnownColumn(is_text=column.kind not in ("number", "whole number"))
    labels = (
        frozenset(label for label in encoder.levels if isinstance(label, str)) if isinstance(encoder, Labels) else None
    )
    return KnownColumn(is_text=getattr(encoder.dtype, "kind", "O") not in "iuf", labels=labels or frozenset())
