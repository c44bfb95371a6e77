"""PostgreSQL, which spells as text the many types that Arrow lacks."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from missdiff.errors import MissDiffError, import_extra
from missdiff.io.databases.database import Database, TableName, driver_errors, quote
from missdiff.io.databases.result import ResultSet, decimals_as_text
from missdiff.io.intervals import to_intervals
from missdiff.io.places import Server
from missdiff.io.source import ReadOptions

_LONGEST_NAME = 63
_NATIVE = types.is_boolean, types.is_integer, types.is_floating, types.is_binary, types.is_temporal, types.is_string
_PLAIN_ELEMENTS = types.is_boolean, types.is_signed_integer, types.is_floating, types.is_string, types.is_large_string


class PostgreSQL(Database):
    """A database on a PostgreSQL server."""

    product = "PostgreSQL"
    tables_sql = (
        "SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
        "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname != 'information_schema'"
    )
    stored_tables_sql = f"{tables_sql} AND relkind IN ('r', 'p') AND NOT relispartition"
    keys_sql = """
        SELECT n.nspname::text, t.relname::text, k.conname::text, a.attname::text,
            pn.nspname::text, p.relname::text, pa.attname::text
        FROM pg_constraint k CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS u(own, target, place)
        JOIN pg_class t ON t.oid = k.conrelid JOIN pg_namespace n ON n.oid = t.relnamespace
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (t.oid, u.own)
        LEFT JOIN pg_class p ON p.oid = k.confrelid LEFT JOIN pg_namespace pn ON pn.oid = p.relnamespace
        LEFT JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (p.oid, u.target)
        WHERE k.contype IN ('p', 'f') AND k.conparentid = 0 AND n.nspname !~ '^pg_' ORDER BY 1, 2, 3, u.place
    """
    snapshot_sql = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    temporary_schema = "pg_temp"

    def __init__(self, server: Server, read_only: bool) -> None:
        driver = import_extra("adbc_driver_postgresql.dbapi", "db")
        try:
            connection, cause = driver.connect(server.url, autocommit=True), ""
        except driver_errors() as error:
            # Complaints about the URL itself quote its parts. Raising later also keeps them out of the traceback.
            found = re.search(r"(connection to server|could not translate host name).*", str(error))
            connection, cause = None, found[0] if found else "the URL is malformed; write % as %25 and & as %26"
        if connection is None:
            raise MissDiffError(f"Cannot connect to {server}: {cause}. Check the URL and that the server is running.")
        super().__init__(connection, server)
        # Every run must see the rows in the same order, and the text of a value must not depend on the user's settings.
        self.run(
            "SET synchronize_seqscans = off; SET client_encoding = UTF8; SET extra_float_digits = 3; "
            "SET lock_timeout = '30s'; "
            f"SET client_min_messages = error{'; SET default_transaction_read_only = on' * read_only}"
        )

    def identity(self) -> str:
        return str(self.fetch("SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_database()::text"))

    def same_table(self, one: TableName, other: TableName) -> bool:
        return one == other

    def declared_types(self, table: TableName) -> dict[str, str]:
        sql = (
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return dict(self.fetch(sql, [self.relation(table)]))

    def read(self, what: TableName | str, options: ReadOptions) -> ResultSet:
        relation = self.relation(what)
        schema = self.schema_of(relation)
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise MissDiffError(f"The query gives two columns named {repeated[0]!r}. Rename one with AS.")
        declared = self.declared_types(what) if isinstance(what, TableName) else self._types_of(relation, schema.names)
        expressions, numbers = {}, []
        for field in schema:
            column = quote(field.name)
            if declared[field.name] == "money" or getattr(field.type, "type_name", "") == "numeric":
                expressions[field.name] = f"NULLIF({column}::numeric, 'NaN')::text"
                numbers.append(field.name)
            elif self._comes_whole(relation, field) and not re.match(r"character\(|bpchar$", declared[field.name]):
                expressions[field.name] = column
            else:
                expressions[field.name] = f"{column}::text"
        return ResultSet.typed(self.spool(relation, expressions), declared, numbers)

    def check_names(self, names: Sequence[str]) -> None:
        if long := [name for name in names if len(name.encode()) > _LONGEST_NAME]:
            raise MissDiffError(f"PostgreSQL would cut the name {long[0]!r} to {_LONGEST_NAME} bytes. Shorten it.")

    def store(self, cells: pa.Array) -> tuple[pa.Array, str | None]:
        kind = cells.type
        if types.is_decimal(kind):
            return decimals_as_text(cells), f"numeric({kind.precision}, {kind.scale})"
        if types.is_uint64(kind):
            return cells.cast(pa.string()), "numeric(20, 0)"
        if types.is_duration(kind):
            return to_intervals(cells), None
        # The driver would drop nanoseconds without a word, where a cast refuses to.
        if types.is_timestamp(kind):
            return cells.cast(pa.timestamp("us", kind.tz and "UTC")), None
        if types.is_time(kind):
            return cells.cast(pa.time64("us")), None
        if types.is_string(kind) and pc.any(pc.match_substring(cells, "\0")).as_py():
            raise pa.ArrowInvalid("PostgreSQL's text cannot hold the character NUL")
        if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
            if _is_plain_element(kind.value_type):
                return cells.cast(pa.list_(kind.value_type)), None
        elif not types.is_nested(kind):
            return cells, None
        raise pa.ArrowInvalid(f"PostgreSQL has no type for {kind}")

    def _types_of(self, relation: str, names: list[str]) -> dict[str, str]:
        """The types of a query's columns, which come without their lengths."""
        kinds = ", ".join(f"format_type(pg_typeof(q.{quote(name)}), -1)" for name in names)
        [found] = self.fetch(f"SELECT {kinds} FROM (SELECT) one LEFT JOIN (SELECT * FROM {relation} LIMIT 0) q ON true")
        return dict(zip(names, found, strict=True))

    def _comes_whole(self, relation: str, field: pa.Field) -> bool:
        """Whether the driver's Arrow type loses nothing. It would flatten an array of several dimensions."""
        if types.is_interval(field.type):
            return not self.has_months(relation, field.name)
        if not types.is_list(field.type):
            return any(is_kind(field.type) for is_kind in _NATIVE)
        shaped = f"array_ndims({quote(field.name)}) > 1 OR array_lower({quote(field.name)}, 1) != 1"
        return _is_plain_element(field.type.value_type) and not self.has_row(relation, shaped)


def _is_plain_element(kind: pa.DataType) -> bool:
    return any(is_kind(kind) for is_kind in _PLAIN_ELEMENTS)
