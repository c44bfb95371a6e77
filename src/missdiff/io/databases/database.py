"""What is the same in every database: a connection, its tables and their names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from missdiff.errors import import_extra
from missdiff.io.databases.result import ResultSet
from missdiff.io.places import Place
from missdiff.io.source import ReadOptions, chunk_rows
from missdiff.io.spool import Spool


def quote(name: str) -> str:
    """A name as SQL takes it, whatever it holds."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Text as a value in standard SQL."""
    return "'" + text.replace("'", "''") + "'"


class TableName(NamedTuple):
    """A table's schema and name."""

    schema: str
    name: str


class Key(NamedTuple):
    """A primary key or, with a `parent`, a foreign one. Without `parent_columns` it points to the primary key."""

    table: TableName
    columns: Sequence[str]
    parent: TableName | None = None
    parent_columns: Sequence[str] = ()


class Database(ABC):
    """An open connection. Each statement stands alone, unless it is inside `transaction`."""

    product: ClassVar[str]
    # Lists the schema and name of each table and view.
    tables_sql: ClassVar[str]
    # The same without views, and without the parts of other tables.
    stored_tables_sql: ClassVar[str]
    # Lists each column of each key, in order: its table's schema and name, what tells the key from the table's others,
    # and the column; then for a foreign key the parent's schema, name and column.
    keys_sql: ClassVar[str]
    snapshot_sql: ClassVar[str] = "BEGIN"
    default_schema_sql: ClassVar[str] = "SELECT current_schema()"
    schemas_sql: ClassVar[str] = "SELECT schema_name FROM information_schema.schemata"
    temporary_schema: ClassVar[str] = "temp"

    def __init__(self, connection: Any, place: Place) -> None:
        self.connection, self.place = connection, place

    def run(self, sql: str) -> None:
        """Run a statement."""
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(sql)
            cursor.adbc_statement.execute_update()

    def fetch(self, sql: str, parameters: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        """Run a query with a short result."""
        with self.connection.cursor() as cursor:
            return list(cursor.execute(sql, parameters).fetchall())

    def relation(self, what: TableName | str) -> str:
        """A table or a query as it stands after FROM, where only a query that reads can stand."""
        return ".".join(map(quote, what)) if isinstance(what, TableName) else f"({what}\n) AS result"

    def has_row(self, relation: str, condition: str) -> bool:
        """Whether any row meets a condition."""
        return bool(self.fetch(f"SELECT 1 FROM {relation} WHERE {condition} LIMIT 1"))

    def has_months(self, relation: str, name: str) -> bool:
        """Whether a column of intervals holds one that has no fixed length."""
        parts = (f"date_part('{part}', {quote(name)}) != 0" for part in ("year", "month"))
        return self.has_row(relation, " OR ".join(parts))

    def schema_of(self, relation: str) -> pa.Schema:
        """The columns as the driver would give them."""
        with self.connection.cursor() as cursor:
            return cursor.execute(f"SELECT * FROM {relation} LIMIT 0").fetch_arrow_table().schema

    def spool(self, relation: str, expressions: Mapping[str, str]) -> Spool:
        """Stream an expression for each column into a spool."""
        spool, size, waiting, count = Spool(), chunk_rows(len(expressions)), [], 0
        columns = ", ".join(f"{expression} AS c{at}" for at, expression in enumerate(expressions.values()))
        with self.connection.cursor() as cursor:
            for batch in cursor.execute(f"SELECT {columns} FROM {relation}").fetch_record_batch():
                waiting.append(batch.rename_columns(list(expressions)))
                count += len(batch)
                while count >= size:
                    table = pa.Table.from_batches(waiting)
                    spool.add(table[:size])
                    waiting, count = table[size:].to_batches(), count - size
        if count:
            spool.add(pa.Table.from_batches(waiting))
        return spool

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """Statements that take effect together or not at all. An error leaves the rollback to the closing."""
        self.run("BEGIN")
        yield
        self.run("COMMIT" if keep else "ROLLBACK")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Queries that all see the same state, whatever others write meanwhile."""
        self.run(self.snapshot_sql)
        yield
        self.run("ROLLBACK")

    def stored_tables(self) -> list[TableName]:
        return sorted(map(TableName._make, self.fetch(self.stored_tables_sql)))

    def declared_keys(self) -> list[Key]:
        """The primary and foreign keys of all the tables."""
        keys = []
        for (schema, name, _), rows in groupby(self.fetch(self.keys_sql), lambda row: row[:3]):
            *_, columns, schemas, parents, targets = zip(*rows, strict=True)
            parent = TableName(schemas[0], parents[0]) if parents[0] else None
            keys.append(Key(TableName(schema, name), columns, parent, tuple(filter(None, targets))))
        return keys

    def reference(self, table: TableName) -> str:
        """A table as it stands after REFERENCES."""
        return ".".join(map(quote, table))

    def tables(self) -> list[TableName]:
        """The tables and views."""
        return sorted(map(TableName._make, self.fetch(self.tables_sql)))

    def default_schema(self) -> str:
        """The schema of a table that is named without one."""
        return str(self.fetch(self.default_schema_sql)[0][0] or "")

    def same_table(self, one: TableName, other: TableName) -> bool:
        """Whether two quoted names mean one table."""
        return self.relation(one).lower() == self.relation(other).lower()

    def cast(self, expression: str, sql_type: str) -> str:
        """An expression as it is stored in a column of a type."""
        return f"CAST({expression} AS {sql_type})"

    def holds(self, table: TableName, column: str, plain: str, wanted: str) -> bool:
        """Whether each value of a column, taken as the type `plain`, would be the same in the type `wanted`."""
        value = self.cast(quote(column), plain)
        back = self.cast(self.cast(value, wanted), plain)
        try:
            return not self.has_row(self.relation(table), f"{back} IS DISTINCT FROM {value}")
        except driver_errors():
            return False

    def check_names(self, names: Sequence[str]) -> None:  # noqa: B027
        """Refuse names that the database would change without a word."""

    def prepare_writing(self, columns: int) -> None:  # noqa: B027
        """Get ready for a table of so many columns."""

    def identity(self) -> str:
        """What tells this database from others, under whatever name it was reached."""
        status = Path(str(self.place)).stat()
        return f"{status.st_dev} {status.st_ino}"

    @abstractmethod
    def read(self, what: TableName | str, options: ReadOptions) -> ResultSet:
        """All the rows of a table or a query."""

    @abstractmethod
    def store(self, cells: pa.Array) -> tuple[pa.Array, str | None]:
        """The cells as the driver takes them, and the SQL type for them unless it is the one that the driver picks.

        Raises ArrowInvalid, with the reason, if the database cannot hold them.
        """

    @abstractmethod
    def declared_types(self, table: TableName) -> dict[str, str]:
        """Each column's type in the database's own words."""


def driver_errors() -> tuple[type[Exception], ...]:
    """What a driver raises, by itself or through a stream of batches."""
    return import_extra("adbc_driver_manager", "db").Error, pa.ArrowException, OSError
