"""The commands on several tables that are joined by keys."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from missdiff.cli.job import Job, check_model_name, read_options
from missdiff.cli.options import Linking, split_pair
from missdiff.errors import MissDiffError
from missdiff.frames import to_pandas
from missdiff.io import formats
from missdiff.io.atomic import atomic_path
from missdiff.io.databases.linked import Keys, count_tables, database_writers, named_keys, read_tables
from missdiff.io.databases.reader import is_database
from missdiff.io.folders import file_names, folder_writers, table_files
from missdiff.io.output import Writer, check_format, refuse_overlap
from missdiff.io.places import STDIN, STDOUT, Place
from missdiff.io.source import ReadOptions, Source, chunk_rows
from missdiff.io.tables import check_exists, open_table
from missdiff.linked.archive import is_linked_model
from missdiff.linked.links import Link, locate_column, parents_first, parse_links
from missdiff.linked.model import NO_EPSILON, LinkedMissDiff
from missdiff.schema.series import holds
from missdiff.wording import counted, listing

FORMATS_OF_A_FOLDER = ("csv", "tsv", "jsonl", "parquet", "xlsx", "dta", "sav")


@dataclass(frozen=True)
class Input:
    places: Sequence[Place]
    sources: dict[str, Source]
    keys: Keys

    @property
    def columns(self) -> dict[str, list[str]]:
        return _columns(self.sources)

    def frames(self) -> dict[str, pd.DataFrame]:
        return {name: source.everything() for name, source in self.sources.items()}


def are_linked(job: Job, data: Sequence[Place], linking: Linking, scale: float | None = None) -> bool:
    """Whether the command is about several tables. A database is, if it has foreign keys and no table is named."""
    if len(data) > 1 or linking.link:
        return True
    exists = not isinstance(data[0], Path) or data[0].is_file()
    if exists and is_database(data[0]) and not (job.reading.table or job.reading.query):
        tables, foreign_keys = count_tables(data[0])
        if tables > 1 and foreign_keys:
            return True
        if tables > 1:
            job.console.note("No foreign key joins the tables. To take them all, give --link TABLE.COLUMN=TABLE.KEY.")
    if linking.public or scale is not None:
        raise MissDiffError("--public and --scale are for linked tables. Leave them out, or add --link.")
    return False


def is_linked(saved: Path, scale: float | None) -> bool:
    if not (found := is_linked_model(saved)) and scale is not None:
        raise MissDiffError("--scale is for a model of linked tables. For one table, give --rows.")
    return found


def refuse(job: Job, **given: object) -> None:
    """The options that only a single table takes."""
    if job.privacy.epsilon:
        raise MissDiffError(NO_EPSILON)
    reading, declared = job.reading, job.declared
    given |= {"table": reading.table, "query": reading.query, "output_table": job.writing.output_table}
    given |= {"method": job.training.method != "unmask", "no_group": declared.no_group, "no_time": declared.no_time}
    for name in (name for name, value in given.items() if value):
        remedy = "Give --scale instead, as --scale 2 for twice as many" if name == "rows" else "Leave it out"
        raise MissDiffError(f"--{name.replace('_', '-')} is for one table, and these are linked tables. {remedy}.")


def synthesize(
    job: Job, data: Sequence[Place], output: Place, linking: Linking, scale: float | None, gaps: bool
) -> None:
    """Learn the tables, and write tables like them."""
    _check_output(job, output, scale := 1.0 if scale is None else scale)
    real = _read(job, data, linking)
    model, rows = _model(job, real, linking), {name: source.rows for name, source in real.sources.items()}
    with _open_output(job, output, real, rows, scale) as writers:
        model.fit(real.frames())
        counts = _write(job, model.sample(scale=scale, gaps=gaps, random_state=job.seed), writers, real.keys)
    job.console.say(f"{model.summary()}\nWrote {counts} to {output}.")


def fit(job: Job, data: Sequence[Place], output: Path, linking: Linking) -> None:
    """Learn the tables, and save the model."""
    check_model_name(output, data)
    with atomic_path(output) as scratch:
        real = _read(job, data, linking)
        model = _model(job, real, linking).fit(real.frames())
        model.save(scratch)
    job.console.say(f"{model.summary()}\nWrote the model to {output}.")


def sample(job: Job, saved: Path, output: Place, scale: float | None, gaps: bool, real: Place | None) -> None:
    """Write tables from a saved model."""
    _check_output(job, output, scale := 1.0 if scale is None else scale)
    model = LinkedMissDiff.load(saved, job.device)
    given = Input([saved], {}, Keys(model._links))
    if real:
        found = _read(job, [real], None)
        given = Input([saved, *found.places], found.sources, Keys(model._links, found.keys.primary))
    with _open_output(job, output, given, model.rows_, scale) as writers:
        tables = model.sample(scale=scale, gaps=gaps, real=given.frames() if real else None, random_state=job.seed)
        counts = _write(job, tables, writers, given.keys)
    job.console.say(f"{model.summary()}\nWrote {counts} to {output}.")


def _read(job: Job, data: Sequence[Place], linking: Linking | None) -> Input:
    """Without `linking`, a model knows the links."""

    def options(place: Place, table: str) -> ReadOptions:
        return read_options(place, job.reading, _of_table(job.declared.kinds, table))

    ignored = {name for name, kind in job.declared.kinds.items() if kind == "ignore"}
    sources: dict[str, Source]
    for place in data:
        if isinstance(place, Path) and place != STDIN:
            check_exists(place)
    if len(data) == 1 and is_database(place := data[0]):
        tables, declared, names = read_tables(place, lambda table: options(place, table))
        sources, declared = dict(tables), [key for key in declared if linking or key.parent is None]
        keys = named_keys(declared, names, _columns(sources), ignored)
    else:
        paths = [place for place in data if isinstance(place, Path) and place != STDIN and not is_database(place)]
        if len(paths) < len(data):
            raise MissDiffError("Linked tables come from one database, or from files. Give one or the other.")
        files, keys = table_files(paths), Keys()
        sources, data = {name: open_table(path, options(path, name)) for name, path in files.items()}, [*files.values()]
    for name, source in sources.items():
        shape = f"{counted(source.rows, 'row')} and {counted(source.sample.shape[1], 'column')}"
        job.console.say(" ".join([f"Read {shape} of table {name!r}.", *source.notes]))
    if linking:
        pairs = [split_pair(pair, "--link TABLE.COLUMN=TABLE.KEY", str.partition) for pair in linking.link or ()]
        given = [link for pair in pairs for link in parse_links(dict([pair]), _columns(sources))]
        keys.links = _one_for_each_column([*keys.links, *given], ignored)
    return Input(data, sources, keys)


def _one_for_each_column(links: Iterable[Link], ignored: Collection[str]) -> list[Link]:
    kept: dict[str, Link] = {}
    for link in (link for link in links if link.source not in ignored):
        if kept.setdefault(link.source, link) != link:
            raise MissDiffError(
                f"{link.source} points to both {kept[link.source].target} and {link.target}. Keep one of the two."
            )
    if not kept:
        raise MissDiffError("No link joins the tables. Give each one, as --link orders.customer=customers.id.")
    return list(kept.values())


def _columns(sources: Mapping[str, Source]) -> dict[str, list[str]]:
    return {name: list(source.sample.columns) for name, source in sources.items()}


def _of_table(kinds: Mapping[str, str], table: str) -> dict[str, str]:
    return {name.removeprefix(f"{table}."): kind for name, kind in kinds.items() if name.startswith(f"{table}.")}


def _model(job: Job, real: Input, linking: Linking) -> LinkedMissDiff:
    declared, columns = job.declared, real.columns
    kinds = {f"{name}.{column}": kind for name, source in real.sources.items() for column, kind in source.kinds.items()}
    for name, primary in real.keys.primary.items():
        if len(primary) == 1 and holds(real.sources[name].sample[primary[0]]) in ("number", "decimal", "text"):
            kinds[f"{name}.{primary[0]}"] = "identifier"
    options: dict[str, dict[str, Any]] = {name: {} for name in columns}
    for option, text in {"group": declared.group, "time": declared.time}.items():
        if text:
            table, options[table][option] = locate_column(text, columns)
    is_off = declared.arguments()["not_applicable"] is False
    for name, gates in _by_table("--not-applicable", None if is_off else declared.not_applicable, columns).items():
        options[name]["not_applicable"] = gates
    return LinkedMissDiff(
        {link.source: link.target for link in real.keys.links},
        public=linking.public or (),
        columns=kinds | declared.kinds,
        rules=_by_table("--rule", declared.rule, columns),
        options=options,
        find_rules=not declared.no_find_rules,
        not_applicable=not is_off,
        rare=declared.rare,
        effort=job.training.effort,
        max_seconds=job.training.max_seconds,
        device=job.device,
        random_state=job.seed,
        progress=job.console.progress,
    )


def _by_table(option: str, texts: Sequence[str] | None, tables: Collection[str]) -> dict[str, list[str]]:
    sorted_out: dict[str, list[str]] = {}
    for text in texts or ():
        table, _, rest = text.partition(":")
        if table.strip() not in tables:
            raise MissDiffError(
                f'With linked tables, {option} starts with the name of one, as in "TABLE: {text}". The tables are '
                f"{listing(list(map(repr, tables)))}."
            )
        sorted_out.setdefault(table.strip(), []).append(rest.strip())
    return sorted_out


def _check_output(job: Job, output: Place, scale: float) -> None:
    if not 0 < scale < math.inf:
        raise MissDiffError(f"--scale must be a number above 0, not {scale:g}.")
    if is_database(output):
        if job.writing.format:
            raise MissDiffError("--format is for the files of a folder, and the output is a database. Leave it out.")
        return
    assert isinstance(output, Path)
    if output == STDOUT or (formats.format_of(output) and not output.is_dir()):
        raise MissDiffError(f"{output} can hold only one table. Give a folder, or a .sqlite or .duckdb file.")
    if job.writing.replace:
        raise MissDiffError(f"--replace is for a database, which {output} is not. Leave it out.")
    if job.writing.format not in (None, *FORMATS_OF_A_FOLDER):
        raise MissDiffError(f"The --format of a folder's files is one of {', '.join(FORMATS_OF_A_FOLDER)}.")


def _open_output(
    job: Job, output: Place, real: Input, rows: Mapping[str, int], scale: float
) -> AbstractContextManager[Mapping[str, Writer]]:
    sources = {name: real.sources.get(name) for name in parents_first(rows, real.keys.links)}
    if is_database(output):
        refuse_overlap([output], real.places)
        return database_writers(output, sources, real.keys, replace=job.writing.replace)
    assert isinstance(output, Path)
    paths = file_names(output, {name: _extension(job, source) for name, source in sources.items()})
    refuse_overlap(paths.values(), real.places)
    like = {name: source if source and source.rows else None for name, source in sources.items()}
    return folder_writers(output, paths, like, {name: round(scale * count) for name, count in rows.items()})


def _extension(job: Job, source: Source | None) -> str:
    """That of the input, if it is a file of a format that can be written."""
    if job.writing.format:
        return f".{job.writing.format}"
    if source is None or is_database(source.path) or not formats.format_of(source.path):
        return ".csv"
    try:
        check_format(source.path)
    except MissDiffError:
        return ".csv"
    return formats.extension(source.path)


def _write(job: Job, tables: Mapping[str, Any], writers: Mapping[str, Writer], keys: Keys) -> str:
    """Returns the tables' sizes in words. A primary key that the synthetic rows do not keep is dropped from `keys`."""
    for name, table in tables.items():
        frame = to_pandas(table)[0]
        primary = frame[list(keys.primary.get(name, ()))]
        if primary.shape[1] and (primary.isna().any(axis=None) or primary.duplicated().any()):
            del keys.primary[name]
            job.console.note(f"{name}: its primary key repeats in the synthetic rows, and is not declared there.")
        size = chunk_rows(frame.shape[1])
        for start in range(0, max(len(frame), 1), size):
            writers[name].write(frame.iloc[start : start + size].reset_index(drop=True))
    return listing([f"{counted(len(table), 'row')} of {name!r}" for name, table in tables.items()], most=len(tables))
