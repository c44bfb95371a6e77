"""Write a table into a database, where it appears whole in one transaction and changes nothing else."""

import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.frames import Container
from missdiff.io.atomic import atomic_path, scratch_path
from missdiff.io.databases.database import Database, TableName, literal, quote
from missdiff.io.databases.reader import JSON_TYPES, DatabaseSource, connect
from missdiff.io.places import Place
from missdiff.io.source import Chunk, Source, WriteOptions
from missdiff.io.spool import Spool
from missdiff.io.typed import TypedSource


class Staged(NamedTuple):
    """Rows in a temporary table, which only this connection sees.

    Attributes:
        values: For each column of the new table, its cells in the temporary one.
        types: And its type.
    """

    table: TableName
    values: dict[str, str]
    types: dict[str, str]

    def copy(self, database: Database, target: TableName, constraints: Sequence[str] = ()) -> None:
        _create(database, target, self.types, constraints)
        cells = ", ".join(database.cast(value, self.types[name]) for name, value in self.values.items())
        database.run(f"INSERT INTO {database.relation(target)} SELECT {cells} FROM {database.relation(self.table)}")


def _create(database: Database, target: TableName, types: Mapping[str, str], constraints: Sequence[str] = ()) -> None:
    database.check_names([target.name, *types])
    columns = [f"{quote(name)} {kind}" for name, kind in types.items()]
    database.run(f"CREATE TABLE {database.relation(target)} ({', '.join([*columns, *constraints])})")


class DatabaseWriter:
    """Gathers frames on disk, so that the database is neither locked nor waited on while they are drawn."""

    def __init__(
        self, place: Place, like: Source | None, options: WriteOptions, *, is_one_of_several: bool = False
    ) -> None:
        self._place, self._like, self._options = place, like, options
        self._remedy = "Give another database" if is_one_of_several else "Name another with --output-table"
        self._origin = like if isinstance(like, DatabaseSource) else None
        fields = like.schema if isinstance(like, TypedSource) else ()
        self._container = Container("arrow", tuple((field.name, field.type, True) for field in fields))
        self._spool = Spool()
        self._labels: dict[str, list[str]] = {}
        self._uuids: set[str] = set()
        self.table = ""

    def check(self, frame: pd.DataFrame) -> None:
        """Refuse rows that the database could not hold. None is sent to it."""
        self._stored(self._to_arrow(frame))

    def write(self, frame: pd.DataFrame, origin: Chunk | None = None) -> None:
        """Write rows."""
        for name, dtype in frame.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype):
                self._labels[name] = list(map(str, dtype.categories))
        self._spool.add(self._to_arrow(frame))

    def try_creating(self, database: Database) -> None:
        """Refuse before any work what would fail after it. The caller takes the table back."""
        self._store = database.store
        _create(database, self._target(database), dict.fromkeys(self._like.sample if self._like else ["c"], "TEXT"))
        database.run(f"CREATE TEMPORARY TABLE {quote(uuid.uuid4().hex)} (c TEXT)")

    def stage(self, database: Database) -> Staged:
        """Send the rows, and choose each column's type."""
        staged = Staged(TableName(database.temporary_schema, uuid.uuid4().hex), {}, {})
        chosen: dict[str, str | None] = {}
        with database.transaction(), database.connection.cursor() as cursor:
            for number, chunk in enumerate(self._spool.tables()):
                stored, asked = self._stored(chunk)
                # A type is taken only if every chunk asks for it.
                chosen = {name: kind if chosen.get(name, kind) == kind else None for name, kind in asked.items()}
                cursor.adbc_ingest(staged.table.name, stored, "append" if number else "create", temporary=True)
        picks = database.declared_types(staged.table).items()
        for name, (column, picked) in zip(self._spool.types, picks, strict=True):
            plain = chosen[name] or picked
            staged.types[name] = self._sql_type(database, staged.table, column, name, plain)
            staged.values[name] = database.cast(quote(column), plain)
        return staged

    def publish(self, database: Database) -> None:
        database.prepare_writing(len(self._spool.types))
        staged = self.stage(database)
        with database.transaction():
            staged.copy(database, self.make_way(database))

    def _to_arrow(self, frame: pd.DataFrame) -> pa.Table:
        table = self._container.restore(frame)
        self._uuids |= {field.name for field in table.schema if field.type == pa.uuid()}
        return pa.table([_plain(column.combine_chunks()) for column in table.columns], table.column_names)

    def _stored(self, table: pa.Table) -> tuple[pa.Table, dict[str, str | None]]:
        """The rows as the driver takes them, under names that need no quotes, and the SQL type of each column."""
        arrays, types = {}, {}
        for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            cells = column.cast(pa.string()) if column.type == pa.null() else column
            try:
                arrays[f"c{at}"], types[name] = self._store(cells.combine_chunks())
            except pa.ArrowInvalid as error:
                raise MissDiffError(
                    f"Cannot write column {name!r} to {self._place}: {error}. Convert it, or write .parquet instead."
                ) from error
        return pa.table(arrays), types

    def _sql_type(self, database: Database, staged: TableName, column: str, name: str, plain: str) -> str:
        """The type that the column had in the input, unless that would change a value."""
        wanted = self._declared_type(database, name)
        if wanted is None or wanted == plain:
            return plain
        if database.holds(staged, column, plain, wanted):
            return wanted
        warnings.warn(
            f"Column {name!r} is written as {plain}, since its type in the input is unknown there or does not hold "
            "every new value.",
            MissDiffWarning,
            stacklevel=2,
        )
        return plain

    def _declared_type(self, database: Database, name: str) -> str | None:
        if name in self._uuids and database.product != "SQLite":
            return "uuid"
        if not self._origin or name not in self._origin.declared:
            return None
        declared = self._origin.declared[name]
        if self._origin.product != database.product:
            return "json" if declared.lower() in JSON_TYPES and database.product != "SQLite" else None
        # DuckDB's type spells out its labels, of which synthetic rows withhold the rare ones.
        if declared.startswith("ENUM('") and self._labels.get(name):
            return f"ENUM({', '.join(map(literal, self._labels[name]))})"
        return None if "ENUM('" in declared else declared

    def make_way(self, database: Database) -> TableName:
        """Where the table goes. One that is there is dropped, if that is allowed."""
        target = self._target(database)
        origin = self._origin if self._origin and self._origin.identity == database.identity() else None
        if origin and origin.table and database.same_table(origin.table, target):
            raise MissDiffError(
                f"Writing table {self.table!r} to {self._place} would replace the input. {self._remedy}."
            )
        if any(database.same_table(table, target) for table in database.tables()):
            if not self._options.replace:
                raise MissDiffError(
                    f"{self._place} already has a table {self.table!r}. {self._remedy}, or give --replace."
                )
            database.run(f"DROP TABLE {database.relation(target)}")
        return target

    def _target(self, database: Database) -> TableName:
        """The table that the user named, or else one named like the input."""
        default, schemas = database.default_schema(), {name for (name,) in database.fetch(database.schemas_sql)}
        if self._options.table:
            schema, _, name = self._options.table.partition(".")
            target = TableName(schema, name) if name and schema in schemas else TableName(default, self._options.table)
        elif self._origin and self._origin.table:
            keeps_schema = not self._origin.in_default_schema and self._origin.table.schema in schemas
            target = self._origin.table if keeps_schema else TableName(default, self._origin.table.name)
        else:
            target = TableName(default, self._options.default_table)
        self.table = target.name if target.schema == default else ".".join(target)
        return target


@contextmanager
def database_writer(place: Place, like: Source | None, options: WriteOptions) -> Iterator[DatabaseWriter]:
    """Write one table. It appears, as does a new database file, when the block ends without an error."""
    writer = DatabaseWriter(place, like, options)
    with open_for_writing(place, keep_new_file=False) as database, database.transaction(keep=False):
        writer.make_way(database)
        writer.try_creating(database)
    yield writer
    with open_for_writing(place, keep_new_file=True) as database:
        writer.publish(database)


@contextmanager
def open_for_writing(place: Place, *, keep_new_file: bool) -> Iterator[Database]:
    """A file that exists is changed where it is, since a new one in its place would lack its other tables."""
    if not isinstance(place, Path) or (place.is_file() and place.stat().st_size):
        with connect(place, read_only=False) as database:
            yield database
        return
    with atomic_path(place, replace=False) if keep_new_file else scratch_path(place) as scratch:
        # DuckDB takes an empty file for a damaged one.
        scratch.unlink()
        with connect(scratch, read_only=False, shown=place) as database:
            yield database


def _plain(cells: pa.Array) -> pa.Array:
    """The cells in the simplest of the Arrow types that mean the same."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return _plain(cells.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        if kind == pa.uuid():
            return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in cells.storage.to_pylist()], pa.string())
        return _plain(cells.storage)
    simpler = {
        pa.string(): (types.is_large_string, types.is_string_view),
        pa.binary(): (types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
        pa.float32(): (types.is_float16,),
        pa.date32(): (types.is_date64,),
    }
    return next((cells.cast(to) for to, tests in simpler.items() if any(test(kind) for test in tests)), cells)
