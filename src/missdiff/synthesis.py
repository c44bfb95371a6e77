"""Synthetic rows: gaps, and no copy of a real row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.frames import to_pandas
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Flags, Floats, Indices

if TYPE_CHECKING:
    from missdiff.fit import FittedState
    from missdiff.fitted import FittedTable

MOST_REDRAWS = 30


def draw_rows(
    learned: "FittedState", known: Floats, gaps: bool, checks: Sequence["RealRows"], rng: np.random.Generator
) -> tuple[Floats, list[str]]:
    """Complete the `known` rows, and draw again each that copies one person's row or breaks a rule.

    Constraint propagation is incomplete in a loop of rules, so a draw can reach a dead end. Also returns notices.
    """
    gappy = gaps | np.isin(np.arange(known.shape[1]), learned.structure.doubtful)
    broken = np.zeros(len(known), bool)

    def draw(at: Indices) -> Floats:
        filled = learned.draw(known[at], rng)
        broken[at] = learned.for_sampling.constraints.broken(filled)
        rows = learned.schema.as_shown(learned.structure.finish(filled), rng)
        if gappy.any():
            rows[(learned.missingness.draw(filled, rng) & gappy & np.isnan(known[at]))[:, : rows.shape[1]]] = np.nan
        return rows

    again = np.arange(len(known))
    rows = draw(again)
    checks = [real for real in checks if not real.would_match_anyway(rows)]
    for attempt in range(MOST_REDRAWS + 1):
        if attempt:
            rows[again] = draw(again)
        again = again[np.any([broken[again], *(real.copied_by(rows[again]) for real in checks)], 0)]
        if not len(again):
            break
    return rows, fault_notices(int(broken.sum()), len(again) - int(broken.sum()))


def fault_notices(broken: int, copies: int) -> list[str]:
    faults = {
        "break a rule, because no values were found that keep all the rules at once": broken,
        "equal a unique real row, because the columns, the rules and the given values leave hardly any other row "
        "possible": copies,
    }
    return [f"{count} synthetic rows {fault}." for fault, count in faults.items() if count]


class RealRows:
    """Hashes of the real rows that only one person has. They stay in memory, and no model file holds them.

    Attributes:
        of_people: Where people have several rows, the same check for their constant variables alone.
    """

    def __init__(self, structure: Structure, values: Floats, people: Indices | None) -> None:
        hashes, rows = _hash_rows(values), np.arange(len(values))
        self.of_people: RealConstants | None = None
        if people is not None:
            self.of_people = RealConstants(structure, values, people) if len(np.unique(people)) < len(rows) else None
            rows = rows[~pd.DataFrame({"hash": hashes, "person": people}).duplicated()]
        hashes, first, holders = np.unique(hashes[rows], return_index=True, return_counts=True)
        # An index builds its lookup table once, where np.isin would sort all the hashes for every redraw.
        self.unique = pd.Index(hashes[holders == 1])
        distinct = values[rows[first]]
        missing = np.isnan(distinct) & ~structure.inapplicable(distinct)
        complete = holders[~np.delete(missing, structure.doubtful, 1).any(1)]
        # Good-Turing: a person left out of the table matches a unique row exactly when they were one of a pair.
        self.chance_of_a_match = 2 * (complete == 2).sum() / max(complete.sum(), 1)

    @classmethod
    def of(cls, learned: "FittedTable", table: Any) -> "RealRows":
        frame = to_pandas(table)[0]
        return cls(learned.structure, learned.schema.encode(frame), learned.schema.people(frame))

    def copied_by(self, rows: Floats) -> Flags:
        return np.asarray(self.unique.get_indexer(_hash_rows(rows)) >= 0)

    def would_match_anyway(self, rows: Floats) -> bool:
        """Whether unseen real rows match about as often. Avoiding the real rows would then only point at them."""
        return bool(len(rows) and 0.005 < self.copied_by(rows).mean() < 2 * self.chance_of_a_match)


class RealConstants(RealRows):
    """A person's birth date, sex and town are that person's, whatever visits follow."""

    def __init__(self, structure: Structure, values: Floats, people: Indices) -> None:
        by_person = pd.DataFrame(values).groupby(people)
        lowest, highest = by_person.min().to_numpy(), by_person.max().to_numpy()
        self.constant = ~(lowest < highest).any(0) & (np.fmin.reduce(lowest) < np.fmax.reduce(highest))
        super().__init__(structure, np.where(self.constant, lowest, 0.0), None)

    def copied_by(self, rows: Floats) -> Flags:
        return super().copied_by(np.where(self.constant, rows, 0.0))


def _hash_rows(values: Floats) -> np.ndarray:
    # Adding 0 and rewriting NaN give equal values equal bits.
    canonical = pd.DataFrame(np.where(np.isnan(values), np.inf, values + 0.0))
    hashes: np.ndarray = pd.util.hash_pandas_object(canonical, index=False).to_numpy()
    return hashes
