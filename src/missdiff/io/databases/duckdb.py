"""DuckDB, whose types are nearly Arrow's own."""

from pathlib import Path

import pyarrow as pa

from missdiff.errors import import_extra
from missdiff.io.databases.database import Database, TableName, quote
from missdiff.io.databases.result import ResultSet, decimals_as_text
from missdiff.io.intervals import to_intervals
from missdiff.io.source import ReadOptions, refuse_wide

_LONG_INTEGERS = ("HUGEINT", "UHUGEINT", "BIGNUM", "VARINT")
# Arrow would get their bytes, lose the offset, or give a type that pandas lacks.
_READ_AS_TEXT = (*_LONG_INTEGERS, "BIT", "TIME WITH TIME ZONE", "UNION", "VARIANT", "GEOMETRY")
_BASE_MEGABYTES, _MEGABYTES_PER_COLUMN = 48, 4
_MOST_DIGITS = 38


class DuckDB(Database):
    """A DuckDB file."""

    product = "DuckDB"
    tables_sql = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog != 'temp'"
    stored_tables_sql = f"{tables_sql} AND table_type = 'BASE TABLE'"
    keys_sql = """
        SELECT schema_name, table_name, constraint_index, constraint_column_names[place], schema_name AS parent_schema,
            referenced_table, referenced_column_names[place]
        FROM duckdb_constraints(), generate_series(1, len(constraint_column_names)) AS places(place)
        WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY') ORDER BY 1, 2, 3, place
    """
    schemas_sql = "SELECT schema_name FROM information_schema.schemata WHERE catalog_name = current_database()"

    def __init__(self, path: Path, read_only: bool) -> None:
        settings = {
            "path": str(path.resolve()),
            "access_mode": "READ_ONLY" if read_only else "READ_WRITE",
            "autoinstall_known_extensions": "false",
        }
        connection = import_extra("adbc_driver_manager.dbapi", "db").connect(
            driver=import_extra("adbc_driver_duckdb", "db").driver_path(),
            entrypoint="duckdb_adbc_init",
            db_kwargs=settings,
            autocommit=True,
        )
        super().__init__(connection, path)
        [(self._catalog,)] = self.fetch("SELECT current_database()")

    def relation(self, what: TableName | str) -> str:
        # The catalog is named after the file, and a schema of the same name would be ambiguous.
        is_stored = isinstance(what, TableName) and what.schema != self.temporary_schema
        return f"{quote(self._catalog)}." * is_stored + super().relation(what)

    def declared_types(self, table: TableName) -> dict[str, str]:
        return self._describe(self.relation(table))

    def read(self, what: TableName | str, options: ReadOptions) -> ResultSet:
        relation = self.relation(what)
        declared = self._describe(relation)
        refuse_wide(self.place, len(declared))
        if what in self.fetch("SELECT schema_name, table_name FROM duckdb_tables()"):
            self._limit_memory(len(declared))
        expressions = {
            name: self.cast(quote(name), "VARCHAR") if self._needs_text(relation, name, kind) else quote(name)
            for name, kind in declared.items()
        }
        numbers = [name for name, kind in declared.items() if kind in _LONG_INTEGERS]
        return ResultSet.typed(self.spool(relation, expressions), declared, numbers)

    def prepare_writing(self, columns: int) -> None:
        self._limit_memory(columns)

    def store(self, cells: pa.Array) -> tuple[pa.Array, str | None]:
        kind = cells.type
        if pa.types.is_decimal(kind) and kind.precision > _MOST_DIGITS:
            return decimals_as_text(cells), None
        if pa.types.is_duration(kind):
            return to_intervals(cells), None
        if pa.types.is_timestamp(kind) and kind.tz:
            return cells.cast(pa.timestamp("us", "UTC")), None
        return cells, None

    def _needs_text(self, relation: str, name: str, kind: str) -> bool:
        return kind.partition("(")[0] in _READ_AS_TEXT or (kind == "INTERVAL" and self.has_months(relation, name))

    def _describe(self, relation: str) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.fetch(f"DESCRIBE SELECT * FROM {relation}")}

    def _limit_memory(self, columns: int) -> None:
        """DuckDB keeps all that it has read or written until most of the memory is full. A plain copy needs little."""
        self.run("SET threads = 1")
        self.run(f"SET memory_limit = '{_BASE_MEGABYTES + _MEGABYTES_PER_COLUMN * columns}MB'")
