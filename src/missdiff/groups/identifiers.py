"""The columns that are not modelled but belong to a group: its key, and a name or a record number beside it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from missdiff.groups.grouping import Panel
from missdiff.privacy.placeholders import Placeholders
from missdiff.schema.series import factorize, holds
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Indices


@dataclass(frozen=True)
class Identifiers:
    """Attributes:
    columns: The positions of those that have one value in each group.
    level: Makes the keys, where those are a level of the index.
    """

    columns: tuple[int, ...]
    level: Placeholders | None = None

    @classmethod
    def find(cls, frame: pd.DataFrame, schema: Schema, panel: Panel) -> "Identifiers":
        def is_shared(cells: pd.Series) -> bool:
            codes = factorize(cells)[0][panel.order, None]
            return bool(panel.is_constant(np.where(codes < 0, np.nan, codes))[0])

        unmodelled = {at: frame.iloc[:, at] for at, column in enumerate(schema.columns) if not column.modelled}
        shared = tuple(at for at, cells in unmodelled.items() if holds(cells) != "nested" and is_shared(cells))
        if schema.person_level is None:
            return cls(shared)
        return cls(shared, Placeholders.like(frame.index.get_level_values(schema.person_level).to_series()))

    def decode(
        self, schema: Schema, values: Floats, groups: Indices, rng: np.random.Generator, start: int
    ) -> pd.DataFrame:
        """Synthetic rows, whose `groups` are codes from 0 up. There are fewer groups than rows to number them past."""
        frame = schema.decode(values, rng, start)
        for at in self.columns:
            frame.isetitem(at, frame.iloc[:, at].array.take(groups))
        if self.level:
            frame.index = pd.Index(self.level.make(len(values), rng, start).take(groups), name=schema.person_level)
        return frame
