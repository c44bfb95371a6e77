"""Fills the gaps of linked tables: parents given their children, and then children given their parents."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from missdiff import notices
from missdiff.linked.context import Inherited
from missdiff.linked.links import about
from missdiff.linked.rows import LinkedRows
from missdiff.linked.table import LearnedTable, Table, rows_like
from missdiff.rules.propagation.breaches import breach_notes
from missdiff.schema.variable import Floats
from missdiff.wording import listing


def impute(
    tables: Mapping[str, Table], frames: Mapping[str, pd.DataFrame], rng: np.random.Generator | None
) -> tuple[dict[str, pd.DataFrame], dict[str, list[str]]]:
    """Each table, and its notices. Keys, and public tables, stay as they are."""
    rows = rows_like(tables, frames)
    learned = {
        name: table for name, table in tables.items() if isinstance(table, LearnedTable) and len(rows.frames[name])
    }
    for name in reversed(learned):
        with about(name):
            _hand_up(learned[name], learned, rows, rng)
    lines = {}
    for name, table in learned.items():
        with about(name):
            fitted, frame = table.fitted, table.layout.joined(rows)
            values = fitted.values_of(frame)
            filled = fitted.impute(frame, values, rng)
            completed = fitted.completed(frame, values, filled)
            rows.frames[name] = rows.frames[name].assign(**{column: completed[column] for column in table.layout.own})
            left = [repr(column) for column in table.layout.own if completed[column].hasnans]
            lines[name] = [
                *[f"{notices.LEFT_EMPTY}, as not applicable or not modelled: {listing(left)}."] * bool(left),
                *notices.blanks_in_doubt(table.own_structure),
                *[notices.TRIMMED] * bool(fitted.trimmed and fitted.schema.rare > 1 and np.isnan(values).any()),
                *breach_notes(fitted.structure, fitted.schema, values, filled),
            ]
    return {name: rows.frames[name][frame.columns].set_axis(frame.index) for name, frame in frames.items()}, lines


def _hand_up(
    child: LearnedTable, learned: Mapping[str, LearnedTable], rows: LinkedRows, rng: np.random.Generator | None
) -> None:
    """Fill those gaps of the owners that their children say much about, as orders do about the day of signing up."""
    owner = child.layout.roles.owner
    if not owner or owner.link.parent not in learned:
        return
    parent, cells = learned[owner.link.parent], rows.frames[owner.link.parent]
    telling = [c for c in child.modelled(child.layout.context_of(owner)) if _is_telling(c, child, parent)]
    if not any(cells[column.column].hasnans for column in telling):
        return
    frame = child.layout.joined(rows)
    values = child.fitted.values_of(frame)
    completed = child.fitted.completed(frame, values, child.fitted.impute(frame, values, rng))
    owners, first = np.unique(owner.free(rows), return_index=True)
    first, owners = first[owners >= 0], owners[owners >= 0]
    known = parent.fitted.schema.encode(own := parent.layout.joined(rows))
    drawn: Floats = np.full(known.shape, np.nan)
    for column in telling:
        drawn[owners, parent.variable_at[column.column]] = parent.values(
            column.column, completed[column.name].iloc[first]
        )
    structure = parent.fitted.structure
    drawn[~np.isnan(known) | structure.inapplicable(known)] = np.nan
    # The child's model knows only some of the parent's columns, and so not all of its rules.
    proposed = np.where(np.isnan(known), drawn, known)
    for rule in structure.rules:
        drawn[np.flatnonzero(rule.broken(proposed, structure.variables))[:, None], list(rule.members)] = np.nan
    filled = parent.fitted.schema.fill(own, drawn)
    rows.frames[owner.link.parent] = cells.assign(**{column.column: filled[column.column] for column in telling})


def _is_telling(column: Inherited, child: LearnedTable, parent: LearnedTable) -> bool:
    """Where the parent's own row settles a cell, or whether it applies, that comes first."""
    if len(column.path) > 1 or column.blankness or column.column not in parent.layout.own:
        return False
    j, structure = parent.variable_at.get(column.column), parent.fitted.structure
    is_settled = any(rule.determines and j in rule.members for rule in structure.rules)
    if j is None or is_settled or any(j in (*gate.dependents, *gate.filters) for gate in structure.gates):
        return False
    own = set(child.own_variables)
    is_bound = bool(own.intersection(child.fitted.structure.bound_to([child.variable_at[column.name]])))
    sees_all = {c.column for c in child.layout.context if c.path == column.path} >= {
        name for name in parent.layout.own if name in parent.variable_at
    }
    return is_bound or (bool(column.associates) and sees_all)
