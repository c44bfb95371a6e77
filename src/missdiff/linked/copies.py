"""The check for copies of real rows, which must look only at the columns that synthetic tables show."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from missdiff.linked.rows import of_parents, with_own_codes
from missdiff.linked.table import GROUP, LearnedTable, Table, rows_like
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.synthesis import RealRows


class OwnRows(RealRows):
    """A row is a copy even if it has other parents, or another number of children."""

    def __init__(self, table: LearnedTable, joined: pd.DataFrame, people: Indices) -> None:
        values = table.fitted.schema.encode(joined)
        variables = table.fitted.schema.variables
        shown = [j for j in table.own_variables if len(variables[j].withheld) < max(len(variables[j].support), 1)]
        self.shown = np.isin(np.arange(values.shape[1]), shown)
        super().__init__(table.fitted.structure, np.where(self.shown, values, 0.0), people)

    def copied_by(self, rows: Floats) -> Flags:
        return super().copied_by(np.where(self.shown, rows, 0.0))


def checks_for(tables: Mapping[str, Table], real: Mapping[str, pd.DataFrame] | None) -> dict[str, list[RealRows]]:
    """By table: against the training rows if the model is still in memory, and against the `real` ones."""
    learned = {name: table for name, table in tables.items() if isinstance(table, LearnedTable)}
    checks = {name: [table.fitted.real_rows] if table.fitted.real_rows else [] for name, table in learned.items()}
    if real is not None:
        rows, people = rows_like(tables, real), dict[str, Indices]()
        for name, table in learned.items():
            joined, owner = table.layout.joined(rows), table.layout.roles.owner
            own = table.fitted.schema.people(joined)
            people[name] = joined[GROUP].to_numpy() if own is None else own
            if owner:
                people[name] = with_own_codes(of_parents(people[owner.link.parent], rows.parents[owner.link]))
            checks[name].append(OwnRows(table, joined, people[name]))
    return checks
