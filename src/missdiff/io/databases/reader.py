"""Open a database with no password in any message, and read a table, a view or a query's result, read-only."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa

from missdiff.errors import MissDiffError
from missdiff.io import formats
from missdiff.io.databases.database import Database, TableName, driver_errors
from missdiff.io.databases.duckdb import DuckDB
from missdiff.io.databases.postgresql import PostgreSQL
from missdiff.io.databases.sqlite import SQLite
from missdiff.io.places import Place, Server
from missdiff.io.source import ReadOptions, Source
from missdiff.io.spool import SpooledSource
from missdiff.wording import listing

_DRIVER_PREFIX = re.compile(r"^(?:[A-Z_]+: |\[\w+\] |(?:Failed|Could not) [\w ]+: |ERROR: +)+")
JSON_TYPES = ("json", "jsonb")
_TABLES_SHOWN = 30


def is_database(place: Place) -> bool:
    """Whether a place holds named tables."""
    return isinstance(place, Server) or (formats.format_of(place) == "database" and not place.is_dir())


@contextmanager
def connect(place: Place, *, read_only: bool, shown: Place | None = None) -> Iterator[Database]:
    """A connection for the length of a block. Messages call the database `shown`, if that is given."""
    try:
        if isinstance(place, Server):
            database: Database = PostgreSQL(place, read_only)
        else:
            database = (DuckDB if _is_duckdb(place) else SQLite)(place, read_only)
        with database.connection:
            yield database
    except driver_errors() as error:
        cause = _DRIVER_PREFIX.sub("", str(error).strip().partition("\n")[0])[:300].rstrip(".")
        remedy = (
            "Check the name, the table or query, and your right to read it"
            if read_only
            else "Check the name, your right to create tables there, and that no other program holds it"
        )
        verb = "read" if read_only else "write"
        raise MissDiffError(f"Cannot {verb} {shown or place}: {cause}. {remedy}.") from error


def _is_duckdb(path: Path) -> bool:
    """Both kinds of file are often called .db, so the extension decides only for a new one."""
    if not path.exists() or not path.stat().st_size:
        return path.suffix.lower() in (".duckdb", ".ddb")
    with path.open("rb") as file:
        return file.read(12)[8:] == b"DUCK"


class DatabaseSource(SpooledSource):
    """The rows as one statement saw them. The connection is closed before any work starts.

    Attributes:
        table: The table that was read, or None for a query.
        declared: Each column's type in the words of `product`, the kind of database.
        identity: What tells the database from others.
    """

    def __init__(self, place: Place, options: ReadOptions, among: tuple[Database, TableName] | None = None) -> None:
        """`among` is an open database and one of its tables, which may then be empty."""
        with nullcontext(among[0]) if among else connect(place, read_only=True) as database:
            query = options.query and options.query.strip().rstrip(";")
            what = among[1] if among else query or _find_table(database, options.table)
            rows = database.read(what, options)
            self.product, self.identity = database.product, database.identity()
            self.table = what if isinstance(what, TableName) else None
            self.in_default_schema = not self.table or self.table.schema == database.default_schema()
        self.declared = rows.declared
        if among and not rows.spool.types:
            Source.__init__(self, Path(place.name), options)
            self.schema = pa.schema([(name, pa.string()) for name in self.declared])
            self.rows, self.sample = 0, self.schema.empty_table().to_pandas()
            return
        if not rows.spool.types:
            name = f"Table {self.table.name!r} of" if self.table else "The query on"
            raise MissDiffError(f"{name} {place} has no rows. Choose another with --table or --query.")
        super().__init__(Path(place.name), options, rows.spool, rows.conversions, rows.notes)
        # They come as text, but are lists and records.
        self.kinds = {name: "ignore" for name, kind in self.declared.items() if kind.lower() in JSON_TYPES}


def table_names(database: Database, tables: Sequence[TableName]) -> dict[TableName, str]:
    """What a user calls each table."""
    default = database.default_schema()
    return {table: table.name if table.schema == default else ".".join(table) for table in tables}


def _find_table(database: Database, name: str | None) -> TableName:
    """The table that a user means by NAME or SCHEMA.NAME, or the only one."""
    names = table_names(database, tables := database.tables())
    if name is None and len(tables) == 1:
        return tables[0]
    for fold in (str, str.lower) if name is not None else ():
        for spell in (names.__getitem__, ".".join, lambda table: table.name):
            if len(found := [table for table in tables if fold(spell(table)) == fold(name or "")]) == 1:
                return found[0]
    if not tables:
        raise MissDiffError(f"{database.place} holds no table. Check its name.")
    problem = f"holds {len(tables):,} tables" if name is None else f"has no table {name!r}"
    choice = listing(list(names.values()), most=_TABLES_SHOWN)
    raise MissDiffError(f"{database.place} {problem}. Name one with --table (in Python, table=): {choice}.")
