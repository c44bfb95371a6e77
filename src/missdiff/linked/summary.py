"""What was learned of linked tables, in words."""

from collections.abc import Mapping

import pandas as pd

from missdiff.linked.roles import Role
from missdiff.linked.table import GROUP, LearnedTable, PublicTable, Table
from missdiff.notices import about_the_table
from missdiff.wording import counted, listing

RULES_SHOWN = 6


def describe(tables: Mapping[str, Table]) -> list[str]:
    lines = []
    for name, table in tables.items():
        layout = table.layout
        size = f"{counted(layout.rows, 'row')} and {counted(len(layout.header.names), 'column')}"
        is_kept = isinstance(table, PublicTable) and layout.rows > 0
        lines.append(f"Table {name!r}: {size}{', public and kept as they are, under fresh keys' * is_kept}.")
        details = [_link(role, table) for role in layout.roles.links]
        if isinstance(table, LearnedTable):
            details += _learned(table)
        lines += [f"  {line}" for line in details]
    return lines


def fit_notices(tables: Mapping[str, Table], frames: Mapping[str, pd.DataFrame]) -> dict[str, list[str]]:
    lines = {name: _undeclared_links(table, tables, frames) for name, table in tables.items()}
    for name, table in tables.items():
        if isinstance(table, LearnedTable) and table.layout.own:
            lines[name] += about_the_table(frames[name][table.layout.own], table.own_schema, table.own_structure)
    return lines


def _undeclared_links(table: Table, tables: Mapping[str, Table], frames: Mapping[str, pd.DataFrame]) -> list[str]:
    """Columns that are named like another foreign key, and hold the same keys."""
    links = {role.link.column: role.link for other in tables.values() for role in other.layout.roles.links}
    name, lines = table.layout.name, []
    for column in (column for column in table.layout.own if column in links):
        cells, link = frames[name][column].dropna(), links[column]
        if cells.duplicated().any() and cells.isin(frames[link.parent][link.key]).all():
            lines.append(
                f"{column!r} looks like a foreign key, but is not declared as one, and so will not join. Add "
                f'--link "{name}.{column}={link.target}" (in Python, to links=).'
            )
    return lines


def _link(role: Role, table: Table) -> str:
    facts = [f"{role.link}"]
    facts += ["which owns the rows"] * role.owns + ["one to one"] * (role.single and role.free_rows > 0)
    if role.implied_by:
        facts.append(f"as {role.implied_by[0].column!r} implies")
    given = [column.name for column in table.layout.context_of(role)]
    return f"{', '.join(facts)}.{f' Drawn given {listing(given)}.' * bool(given)}"


def _learned(table: LearnedTable) -> list[str]:
    fitted, layout, rules = table.fitted, table.layout, table.rule_texts()
    lines = [
        f"No two rows share {' and '.join(repr(link.column) for link in links)}."
        for links in layout.roles.unique
        if links[1:]
    ]
    if fitted.groups and fitted.groups.key != GROUP:
        lines += fitted.describe_rows(found=False)
    elif fitted.groups and fitted.groups.time is not None:
        lines.append(f"An owner's rows are in order of {fitted.groups.time!r}.")
    lines += [f"Rule: {text}" for text in rules[:RULES_SHOWN]]
    lines += [f"Rules besides: {len(rules) - RULES_SHOWN}. `rules_` lists them all."] * (len(rules) > RULES_SHOWN)
    lines += [f"Not applicable: {text}" for text in table.own_structure.gate_texts()]
    lines += table.own_schema.withheld_notes()
    if layout.has_fixed_size:
        lines.append(
            f"This looks like a lookup table. If its rows are no secret, keep them (--public {layout.name}; in Python, "
            f"public=[{layout.name!r}])."
        )
    return lines
