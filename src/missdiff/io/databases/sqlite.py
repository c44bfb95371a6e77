"""SQLite, where each cell has a type of its own, and a column's declared type is only an affinity."""

import functools
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from missdiff.errors import MissDiffError, import_extra
from missdiff.io.databases.database import Database, TableName, literal, quote
from missdiff.io.databases.result import ResultSet, decimals_as_text
from missdiff.io.literals import Literals, without_nulls
from missdiff.io.source import ReadOptions
from missdiff.io.spool import Conversion

_WAIT_MILLISECONDS = 30_000
_EXACT_DIGITS = 15
_TYPE_NAME = re.compile(r"[\w ]*(\([\d, +-]+\))?")
# The driver would guess each column's type from its first rows, and fail on a later row of another.
_AS_LITERAL = """CASE typeof({0}) WHEN 'text' THEN '"' || {0} || '"' WHEN 'null' THEN 'null' ELSE quote({0}) END"""
_TIME_TYPES = (
    pa.date32(),
    *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("s", "ms", "us", "ns")),
    *(pa.time32("s"), pa.time32("ms"), pa.time64("us")),
)
# For a column without a value, after SQLite's own rules for a declared type's affinity.
_EMPTY_TYPES = {"INT": pa.int64(), "CHAR|CLOB|TEXT": pa.string(), "BLOB": pa.binary(), "REAL|FLOA|DOUB": pa.float64()}


class SQLite(Database):
    """A SQLite file."""

    product = "SQLite"
    tables_sql = (
        "SELECT schema, name FROM pragma_table_list "
        "WHERE schema = 'main' AND type != 'shadow' AND substr(name, 1, 7) != 'sqlite_'"
    )
    stored_tables_sql = f"{tables_sql} AND type = 'table'"
    # The driver takes a column's type from its first row, so there are no nulls.
    keys_sql = f"""
        WITH t AS ({stored_tables_sql}), keys AS (
            SELECT t.*, -1 AS id, c.name AS own, '' AS parent, '' AS target, pk AS place
            FROM t, pragma_table_info(t.name) c WHERE pk
            UNION ALL SELECT t.*, id, "from", "table", coalesce("to", ''), seq FROM t, pragma_foreign_key_list(t.name)
        )
        SELECT schema, name, id, own, schema AS parent_schema, parent, target FROM keys ORDER BY name, id, place
    """
    default_schema_sql = schemas_sql = "SELECT 'main'"

    def __init__(self, path: Path, read_only: bool) -> None:
        uri = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        super().__init__(import_extra("adbc_driver_sqlite.dbapi", "db").connect(uri, autocommit=True), path)
        self.fetch(f"PRAGMA busy_timeout = {_WAIT_MILLISECONDS}")

    def declared_types(self, table: TableName) -> dict[str, str]:
        columns = f"pragma_table_xinfo({literal(table.name)}, {literal(table.schema)})"
        found = self.fetch(f"SELECT name, type FROM {columns} WHERE hidden != 1")
        return {name: kind if _TYPE_NAME.fullmatch(kind) else "" for name, kind in found}

    def read(self, what: TableName | str, options: ReadOptions) -> ResultSet:
        if not isinstance(what, TableName):
            # A view tells the declared types of the columns that a query passes on. A temporary one is not in the file.
            relation, what = self.relation(what), TableName("temp", "missdiff query")
            self.run(f"CREATE VIEW {self.relation(what)} AS SELECT * FROM {relation}")
            self.schema_of(self.relation(what))
        declared = self.declared_types(what)
        spool = self.spool(self.relation(what), {name: _AS_LITERAL.format(quote(name)) for name in declared})
        literals = Literals(spool)
        conversions = {}
        for name in spool.types:
            kind, starts = declared[name].upper(), literals.starts(name)
            conversion = spool.first_that_fits(name, _declared_conversions(kind, starts))
            if not conversion and "0" in starts and "X" not in starts:
                conversion = literals.numbers(name, starts, options.missing_in(name, declared))
            # Only a column of a numeric type turns text back into the numbers that it came from.
            if not conversion and ("X" in starts or ("0" in starts and kind in ("", "BLOB", "ANY"))):
                raise MissDiffError(
                    f"Column {name!r} mixes values of several types. Give it one in a query, as with "
                    f"CAST({quote(name)} AS TEXT)."
                )
            conversions[name] = conversion or _to_text
        return ResultSet(spool, declared, conversions, literals.notes())

    def reference(self, table: TableName) -> str:
        return quote(table.name)

    def cast(self, expression: str, sql_type: str) -> str:
        # A column converts a value only if nothing is lost, whereas CAST makes 2024 of '2024-01-31'.
        return expression

    def holds(self, table: TableName, column: str, plain: str, wanted: str) -> bool:
        return True

    def store(self, cells: pa.Array) -> tuple[pa.Array, str | None]:
        kind, types = cells.type, pa.types
        if types.is_boolean(kind):
            return cells.cast(pa.int64()), "BOOLEAN"
        if types.is_integer(kind):
            return cells.cast(pa.int64()), "INTEGER"
        if types.is_floating(kind):
            return cells.cast(pa.float64()), "REAL"
        if types.is_decimal(kind):
            # Without its point, a whole number is stored as an integer.
            texts = pc.replace_substring_regex(decimals_as_text(cells), r"\.0+$", "")
            digits = pc.binary_length(pc.replace_substring_regex(texts, r"^[-0.]+|(?:\.(\d*?)0*$)", r"\1"))
            # A fraction is stored as a float, so a column with more digits than that has stays text.
            fits = (pc.max(digits).as_py() or 0) <= _EXACT_DIGITS
            return texts, f"DECIMAL({kind.precision}, {kind.scale})" if fits else None
        if types.is_timestamp(kind):
            return (cells.cast(pa.timestamp(kind.unit, "UTC")) if kind.tz else cells).cast(pa.string()), "TIMESTAMP"
        if types.is_date(kind) or types.is_time(kind):
            return cells.cast(pa.string()), "DATE" if types.is_date(kind) else "TIME"
        if types.is_string(kind) or types.is_binary(kind):
            return cells, "TEXT" if types.is_string(kind) else "BLOB"
        raise pa.ArrowInvalid(f"SQLite has no type for {kind}")


def _declared_conversions(declared: str, starts: set[str]) -> list[Conversion]:
    """The conversions to the types that SQLite lacks, and to those that no cell shows."""
    if starts == {"X"}:
        return [_to_bytes]
    if "BOOL" in declared and starts <= {"0"}:
        return [lambda cells: _to_text(cells).cast(pa.bool_())]
    if re.search("DATE|TIME", declared) and starts <= {'"'}:
        return [functools.partial(_to_times, kind=kind) for kind in _TIME_TYPES]
    kind = next((kind for pattern, kind in _EMPTY_TYPES.items() if re.search(pattern, declared)), None)
    return [] if starts or kind is None else [lambda cells: pa.nulls(len(cells), kind)]


def _to_text(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.starts_with(cells, '"'), pc.utf8_slice_codeunits(cells, 1, -1), without_nulls(cells))


def _to_bytes(cells: pa.Array) -> pa.Array:
    return pa.array([None if cell == "null" else bytes.fromhex(cell[2:-1]) for cell in cells.to_pylist()], pa.binary())


def _to_times(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Times of one type, if each would be written back letter for letter. Others stay text, as in a text file."""
    texts = _to_text(cells)
    if pa.types.is_time(kind):
        times = pc.binary_join_element_wise("1970-01-01", texts, " ").cast(pa.timestamp(kind.unit)).cast(kind)
    else:
        times = texts.cast(kind)
    if not times.cast(pa.string()).equals(texts):
        raise pa.ArrowInvalid("spelled in another way")
    return times
