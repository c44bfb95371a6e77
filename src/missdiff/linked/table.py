"""The model of one linked table: its own columns, hidden columns about its links, and columns of its ancestors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from missdiff.fitted import FittedTable
from missdiff.frames import Container
from missdiff.linked.context import Inherited
from missdiff.linked.keys import table_ranks
from missdiff.linked.roles import Role, Roles, variety
from missdiff.linked.rows import LinkedRows, of_parents, with_own_codes
from missdiff.linked.structure import structure_of
from missdiff.privacy.placeholders import Placeholders
from missdiff.rules.structure import Structure
from missdiff.schema.headers import Header
from missdiff.schema.labels import Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.series import spread
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.settings import Settings

GROUP, FILLER = "(group)", "(row)"


@dataclass(frozen=True)
class Layout:
    """How a table is joined to the others. It holds no cell.

    Attributes:
        keys: What makes each column that other tables point to.
        children: The links to this table that it has a count for.
        has_fixed_size: Whether it is a lookup table, which does not grow with the others.
        is_bare: Whether it has nothing to learn, so that its model needs a column to fill in for that.
    """

    name: str
    header: Header
    container: Container
    rows: int
    keys: dict[str, Placeholders]
    roles: Roles
    children: tuple[Role, ...] = ()
    context: tuple[Inherited, ...] = ()
    has_fixed_size: bool = False
    is_bare: bool = False

    @property
    def own(self) -> list[str]:
        """The columns that are no keys."""
        keys = {*self.keys, *(role.link.column for role in self.roles.links)}
        return [name for name in self.header.names if name not in keys]

    def context_of(self, role: Role) -> list[Inherited]:
        return [column for column in self.context if column.path[0] == role.link]

    def with_hidden(self, rows: LinkedRows, ranks: Mapping[str, Indices]) -> pd.DataFrame:
        """A real table, with what its model has to know about its links."""
        frame, hidden, owner = rows.frames[self.name], dict[str, Indices | Flags | Floats](), self.roles.owner
        for role in self.children:
            parents = role.free(rows)
            hidden[role.count_name] = np.bincount(parents[parents >= 0], minlength=len(frame))
        for role in self.roles.links:
            parents = role.free(rows)
            if role.optional:
                hidden[role.flag_name] = parents >= 0
            if role.labels:
                hidden[role.label_name] = role.label(rows, ranks)
            if role.loyal and owner:
                hidden[role.variety_name] = variety(owner.free(rows), role.unlabelled(rows, ranks))
        return frame.assign(**hidden)

    def joined(self, rows: LinkedRows) -> pd.DataFrame:
        """The table as its model learns it. `rows` has its hidden columns, and those of its ancestors."""
        frame, owner = rows.frames[self.name], self.roles.owner
        keys = set(self.header.names) - set(self.own)
        groups = with_own_codes(owner.free(rows)) if owner else np.arange(len(frame))
        added = {column.name: column.cells(rows) for column in self.context}
        filler = {FILLER: True} if self.is_bare else {}
        return frame.drop(columns=list(keys)).assign(**added, **filler, **{GROUP: groups})


@dataclass(frozen=True)
class LearnedTable:
    layout: Layout
    settings: Settings
    fitted: FittedTable

    @cached_property
    def variable_at(self) -> dict[str, int]:
        return {variable.name: j for j, variable in enumerate(self.fitted.schema.variables)}

    @cached_property
    def own_variables(self) -> list[int]:
        """Those of the columns that the table shows."""
        schema, own = self.fitted.schema, set(self.layout.own)
        return [j for j, at in enumerate(schema.positions) if schema.columns[at].name in own]

    @cached_property
    def own_schema(self) -> Schema:
        """For messages, which speak of the table's own columns alone."""
        schema, own = self.fitted.schema, set(self.layout.own)
        return replace(schema, columns=tuple(column for column in schema.columns if column.name in own))

    @cached_property
    def own_structure(self) -> Structure:
        """Likewise."""
        own, schema = set(self.own_variables), self.fitted.schema
        part = structure_of(own, self.fitted.structure, schema)
        gates = tuple(replace(gate, dependents=tuple(j for j in gate.dependents if j in own)) for gate in part.gates)
        lifted = tuple(gate for gate in part.blanks.lifted if own.issuperset(gate.filters))
        return Structure(
            schema, part.declared, part.found, replace(part.blanks, gates=gates, lifted=lifted), part.warnings
        )

    def rule_texts(self) -> list[str]:
        return self.own_structure.rule_texts()

    def _encoder(self, name: str) -> Labels | Quantity:
        return self.fitted.schema.encoders[self.variable_at[name]]

    def decode(self, name: str, values: Floats) -> pd.Series:
        return self._encoder(name).decode(values)

    def values(self, name: str, cells: pd.Series) -> Floats:
        return self._encoder(name).encode(cells)

    def encode(self, name: str, cells: pd.Series) -> Floats:
        """Values to draw the other columns given. A label that this table's model may not show is left to it."""
        encoder = self._encoder(name)
        values, variable = encoder.encode(cells), encoder.variable
        withheld = np.isin(values, np.take(variable.support, variable.withheld)) if variable.withheld else False
        return np.where(withheld, np.nan, values)

    def modelled(self, context: Sequence[Inherited]) -> list[Inherited]:
        return [column for column in context if column.name in self.variable_at]


@dataclass(frozen=True)
class PublicTable:
    """Rows that are no secret, in the order of their keys, and without those."""

    layout: Layout
    frame: pd.DataFrame
    parents: dict[str, Indices]  # by foreign key

    @classmethod
    def of(cls, layout: Layout, rows: LinkedRows, ranks: Mapping[str, Indices], settings: Settings) -> "PublicTable":
        order = np.argsort(ranks[layout.name])
        frame = rows.frames[layout.name][layout.own].iloc[order].reset_index(drop=True)
        for name in (name for name, kind in (settings.columns or {}).items() if kind == "ignore"):
            frame[name] = spread(frame[name], np.full(len(frame), -1))
        links = rows.links_from(layout.name)
        parents = {link.column: of_parents(ranks[link.parent], rows.parents[link])[order] for link in links}
        return cls(replace(layout, has_fixed_size=True), frame, parents)

    def rule_texts(self) -> list[str]:
        return []


type Table = LearnedTable | PublicTable


def rows_like(tables: Mapping[str, Table], frames: Mapping[str, pd.DataFrame]) -> LinkedRows:
    """Any real tables with the model's columns, checked, and with their hidden columns."""
    links = [role.link for table in tables.values() for role in table.layout.roles.links]
    rows, ranks = LinkedRows.of(frames, links), table_ranks(frames, links)
    for name, table in tables.items():
        if isinstance(table, LearnedTable):
            rows.frames[name] = table.layout.with_hidden(rows, ranks)
    return rows
