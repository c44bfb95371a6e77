"""Read all the tables of a database with their keys, and write several tables with theirs in one transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from missdiff.errors import MissDiffError
from missdiff.io.databases.database import Database, Key, TableName, quote
from missdiff.io.databases.reader import DatabaseSource, connect, table_names
from missdiff.io.databases.writer import DatabaseWriter, open_for_writing
from missdiff.io.places import Place
from missdiff.io.source import ReadOptions, Source, WriteOptions
from missdiff.linked.links import Link, composite_key


@dataclass
class Keys:
    """Attributes:
    primary: By table, the columns of its primary key.
    """

    links: list[Link] = field(default_factory=list)
    primary: dict[str, Sequence[str]] = field(default_factory=dict)


def count_tables(place: Place) -> tuple[int, int]:
    """How many tables there are that are no views, and how many foreign keys."""
    with connect(place, read_only=True) as database:
        return len(database.stored_tables()), sum(key.parent is not None for key in database.declared_keys())


def read_tables(
    place: Place, options: Callable[[str], ReadOptions]
) -> tuple[dict[str, DatabaseSource], list[Key], dict[TableName, str]]:
    """Every table that is no view, all as they were at one moment, with their keys and their names."""
    with connect(place, read_only=True) as database, database.snapshot():
        names = table_names(database, database.stored_tables())
        sources = {name: DatabaseSource(place, options(name), (database, table)) for table, name in names.items()}
        return sources, [key for key in database.declared_keys() if key.table in names], names


def named_keys(
    keys: Sequence[Key], names: Mapping[TableName, str], columns: Mapping[str, Sequence[str]], ignored: set[str]
) -> Keys:
    """The database's keys, but for the foreign ones with an `ignored` "table.column"."""
    found = Keys(primary={names[key.table]: key.columns for key in keys if key.parent is None})
    # SQLite keeps a foreign key's names as they were typed, in any case.
    tables = {TableName(table.schema, table.name.lower()): name for table, name in names.items()} | dict(names)
    for key in keys:
        child = names[key.table]
        sources = [f"{child}.{column}" for column in key.columns]
        if key.parent is None or ignored.intersection(sources):
            continue
        advice = f'Or leave it empty, with --column "{sources[0]}=ignore".'
        parent = tables.get(key.parent, tables.get(key.parent._replace(name=key.parent.name.lower())))
        targets = key.parent_columns or found.primary.get(parent or "", ())
        if parent is None or not targets:
            raise MissDiffError(
                f"The foreign key {sources[0]} points to {key.parent.name!r}, which is no table with a primary key. "
                f"Correct it. {advice}"
            )
        if len(sources) > 1:
            what = f"The foreign key ({', '.join(sources)})"
            raise MissDiffError(f"{composite_key(what)} {advice}")
        spelled = {name.lower(): name for name in columns[parent]} | {name: name for name in columns[parent]}
        target = spelled.get(targets[0], spelled.get(targets[0].lower(), targets[0]))
        found.links.append(Link(child, key.columns[0], parent, target))
    return found


@contextmanager
def database_writers(
    place: Place, sources: Mapping[str, Source | None], keys: Keys, *, replace: bool
) -> Iterator[dict[str, DatabaseWriter]]:
    """A writer for each table, parents first. They appear together, with the `keys` as they then are."""
    writers = {
        name: DatabaseWriter(place, like, WriteOptions(table=name, replace=replace), is_one_of_several=True)
        for name, like in sources.items()
    }
    with open_for_writing(place, keep_new_file=False) as database, database.transaction(keep=False):
        for writer in reversed(writers.values()):
            writer.make_way(database)
        for writer in writers.values():
            writer.try_creating(database)
    yield writers
    with open_for_writing(place, keep_new_file=True) as database:
        staged = {name: writer.stage(database) for name, writer in writers.items()}
        with database.transaction():
            targets = {name: writers[name].make_way(database) for name in reversed(writers)}
            for name, table in staged.items():
                links = [link for link in keys.links if link.child == name]
                # A foreign key must have the type of its key, which fresh keys may have widened.
                table.types.update({link.column: staged[link.parent].types[link.key] for link in links})
                table.copy(database, targets[name], _constraints(database, name, keys, targets))


def _constraints(database: Database, name: str, keys: Keys, targets: Mapping[str, TableName]) -> list[str]:
    pointed_to = list(dict.fromkeys(link.key for link in keys.links if link.parent == name))
    primary = list(keys.primary.get(name, pointed_to[:1]))
    return [
        *[f"PRIMARY KEY ({', '.join(map(quote, primary))})"] * bool(primary),
        *(f"UNIQUE ({quote(key)})" for key in pointed_to if [key] != primary),
        *(
            f"FOREIGN KEY ({quote(link.column)}) REFERENCES {database.reference(targets[link.parent])} "
            f"({quote(link.key)})"
            for link in keys.links
            if link.child == name
        ),
    ]
