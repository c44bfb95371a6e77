"""Which labels are too rare to leave in synthetic rows or in a model file."""

from dataclasses import dataclass

import numpy as np

from missdiff.tables.variable import Flags, Indices

# In a small table every label has few rows. One with this share of its column singles nobody out.
_COMMON_SHARE = 0.05


@dataclass(frozen=True)
class Rarity:
    """A label is rare under `threshold` holders: rows, or people where `people` gives each row's person."""

    threshold: int
    people: Indices | None = None

    def of(self, codes: Indices, levels: int) -> Flags:
        """Whether each level is rare, from a code for each row and -1 at a gap."""
        observed = codes >= 0
        holders = rows = np.bincount(codes[observed], minlength=levels)
        if self.people is not None:
            pairs = np.unique(self.people[observed] * levels + codes[observed])
            holders = np.bincount(pairs % levels, minlength=levels)
        return np.asarray((holders < self.threshold) & (rows < _COMMON_SHARE * rows.sum()))
