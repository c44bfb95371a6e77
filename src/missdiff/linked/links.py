"""Foreign keys as users write them, and the order that they put the tables in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from missdiff.errors import MissDiffError
from missdiff.wording import choose_from, listing

type Columns = Mapping[str, Sequence[str]]  # by table


class Link(NamedTuple):
    """The `column` of `child` holds values of the `key` of `parent`."""

    child: str
    column: str
    parent: str
    key: str

    @property
    def source(self) -> str:
        return f"{self.child}.{self.column}"

    @property
    def target(self) -> str:
        return f"{self.parent}.{self.key}"

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


@contextmanager
def about(table: str) -> Iterator[None]:
    """Name the table in an error."""
    try:
        yield
    except MissDiffError as error:
        raise MissDiffError(f"In table {table!r}: {error}") from error


def parse_links(links: Any, columns: Columns) -> list[Link]:
    """From a mapping of "table.column" to "table.column"."""
    if not isinstance(links, Mapping):
        raise MissDiffError('links must map foreign keys to keys, as in links={"orders.customer": "customers.id"}.')
    parsed = []
    for source, target in links.items():
        if isinstance(source, tuple | list) or isinstance(target, tuple | list):
            raise composite_key(f"The link from {source!r} to {target!r}")
        parsed.append(Link(*locate_column(source, columns), *locate_column(target, columns)))
    return parsed


def locate_column(text: Any, columns: Columns) -> tuple[str, str]:
    """The table and the column in "table.column". Either may have points in its own name."""
    text = str(text)
    splits = [(table, text.removeprefix(f"{table}.")) for table in columns if text.startswith(f"{table}.")]
    for table, column in splits:
        if column in columns[table]:
            return table, column
    if splits and "," not in text:
        table, column = max(splits, key=lambda split: len(split[0]))
        raise MissDiffError(
            f"Table {table!r} has no column {column!r}. {choose_from(column, list(columns[table]), 'columns')}"
        )
    if "," in text:
        raise composite_key(f"The key {text!r}")
    raise MissDiffError(
        f"{text!r} is not of the form TABLE.COLUMN. The tables are {listing(list(map(repr, columns)))}."
    )


def check_table(name: Any, tables: Collection[str]) -> None:
    if name not in tables:
        raise MissDiffError(f"There is no table {name!r}. {choose_from(str(name), list(tables), 'tables')}")


def composite_key(what: str) -> MissDiffError:
    return MissDiffError(
        f"{what} has several columns, and a link can have only one. Join them into one column in both tables, and "
        "link that."
    )


def parents_first(tables: Collection[str], links: Sequence[Link]) -> list[str]:
    parents = {table: [link.parent for link in links if link.child == table] for table in sorted(tables)}
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        ring = error.args[1]
        steps = set(zip(ring[1:], ring, strict=False))
        cycle = [link for link in links if (link.child, link.parent) in steps]
        source = cycle[-1].source
        raise MissDiffError(
            f"The links form a cycle, so no table in it can be drawn first: {', '.join(map(str, cycle))}. Leave one "
            f'of those columns empty (--column "{source}=ignore"; in Python, columns={{{source!r}: "ignore"}}).'
        ) from None
