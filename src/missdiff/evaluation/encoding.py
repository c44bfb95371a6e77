"""Put several tables on the scale of one real table, so that they can be compared as matrices."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.person_rows import PersonRows, count_people
from missdiff.frames import to_pandas
from missdiff.privacy.rarity import is_blanked
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.wording import choose_from

# With more levels than this, a comparison of frequencies measures little but sampling noise.
MOST_LEVELS = 64
_EXCESS_REPEATS = 3


class Encoding:
    """The columns of a real table that a model would learn. Identifiers and free text are left out.

    Attributes:
        labels: The columns' labels, one for each column of a matrix.
        positions: Where they stand in the real table.
        categorical: Which of them hold codes of levels, and not numbers.
    """

    def __init__(
        self, frame: pd.DataFrame, columns: Mapping[Any, str] | None = None, rare: int = 5, group: Hashable = None
    ) -> None:
        self.schema = Schema.infer(frame, columns, rare, group)
        self.positions = np.array(self.schema.positions, np.intp)
        if not len(self.positions):
            raise MissDiffError(
                "The table has no numbers, dates or categories to work on. If a column was taken for an identifier "
                'by mistake, give its kind, as in columns={"zip": "category"}.'
            )
        self.labels = frame.columns[self.positions]
        self.categorical: Flags = np.array([variable.kind != "number" for variable in self.schema.variables])
        self._rows_each = len(frame) / count_people(self.people(frame))

    def people(self, table: Any) -> Indices:
        """A code for each row that is equal among the rows of one person."""
        frame = to_pandas(table)[0]
        people = self.schema.people(frame)
        return np.arange(len(frame)) if people is None else people

    def rows(self, table: Any, structure: Structure, role: str = "real") -> PersonRows:
        values, people = self.values(table, role), self.people(table)
        # Fewer people mean wider limits, so synthetic rows that repeat far more than real ones count one by one.
        if role == "synthetic" and len(people) > _EXCESS_REPEATS * self._rows_each * count_people(people):
            people = np.arange(len(people))
        return PersonRows(values, people, structure.inapplicable(values) & np.isnan(values))

    def without_blanked(self, values: Floats) -> Floats:
        """The values without the sparse numbers, which a model leaves empty on purpose and is not blamed for."""
        return np.where([is_blanked(variable) for variable in self.schema.variables], np.nan, values)

    def values(self, table: Any, role: str = "real") -> Floats:
        """The table's values, with NaN for a gap. Levels that the real table lacks share one further code."""
        frame = to_pandas(table)[0]
        found = self.schema.header.locate(frame.columns)
        for label, position in zip(self.labels, self.positions, strict=True):
            if position not in found:
                raise MissDiffError(f"The {role} table lacks the column {label!r}. Give all tables the same columns.")
        values = self.schema.encode(frame)
        present = frame.notna().to_numpy()[:, [found[position] for position in self.positions.tolist()]]
        unseen = np.isnan(values) & present & self.categorical
        return np.where(unseen, [len(variable.support) for variable in self.schema.variables], values)

    def index_of(self, label: Hashable, option: str) -> int:
        """The matrix column that an option names."""
        names = [str(name) for name in self.labels]
        if str(label) not in names:
            raise MissDiffError(
                f"{option} names {label!r}, which is not a column of numbers, dates or categories. "
                + choose_from(str(label), names, "columns")
            )
        return names.index(str(label))

    def grouped(self, values: Floats) -> Floats:
        """Recode each category as 0, 1, 2 and so on, in at most MOST_LEVELS + 1 groups.

        The last group holds the unseen levels, and the rare ones where synthetic rows show them as "(other)".
        A category with too many levels has them dealt into the groups in turn.
        """
        grouped = values.copy()
        for j in np.flatnonzero(self.categorical):
            variable = self.schema.variables[j]
            kept = np.delete(variable.support, variable.withheld if variable.lumped else [])
            place = pd.Index(kept).get_indexer(values[:, j])
            group = np.where(place < 0, min(len(kept), MOST_LEVELS), place % MOST_LEVELS)
            grouped[:, j] = np.where(np.isnan(values[:, j]), np.nan, group)
        return grouped
