"""Synthetic rows: conditions, gaps, and no copy of a real row."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.settings import check_count
from missdiff.tables.frames import to_pandas
from missdiff.tables.variable import Flags, Floats

if TYPE_CHECKING:
    from missdiff.learned import Learned

MOST_REDRAWS = 30


def conditions(learned: "Learned", n: int | None, given: Any) -> Floats:
    """The rows to complete: NaN wherever `given` says nothing."""
    if n is not None:
        check_count("The number of rows", n, least=0)
    if given is None or (isinstance(given, Mapping) and not given):
        return np.full((learned.rows if n is None else n, len(learned.structure.variables)), np.nan)
    if isinstance(given, Mapping):
        if several := [name for name, value in given.items() if not pd.api.types.is_scalar(value)]:
            raise MissDiffError(f"given[{several[0]!r}] must be one value. For a value per row, pass a table.")
        frame, n = pd.DataFrame([dict(given)]), learned.rows if n is None else n
    else:
        frame = to_pandas(given)[0]
        if n is not None and len(frame) not in (1, n):
            raise MissDiffError(f"{n} rows were asked for, but `given` has {len(frame)}. Leave out the number.")
    values = learned.structure.extend(learned.schema.encode_partial(frame), gaps_are_real=False)
    learned.structure.check(values)
    return np.repeat(values, n, 0) if n is not None and len(values) == 1 else values


def draw_rows(
    learned: "Learned", known: Floats, gaps: bool, real: "RealRows | None", rng: np.random.Generator
) -> Floats:
    """Complete the `known` rows, and draw again each one that copies a unique real row."""

    def draw(known: Floats) -> Floats:
        filled = learned.draw(known, rng)
        rows = learned.schema.as_shown(learned.structure.finish(filled))
        if gaps:
            rows[(learned.gap_pattern.draw(filled, rng) & np.isnan(known))[:, : rows.shape[1]]] = np.nan
        return rows

    rows = draw(known)
    if real is None:
        return rows
    copies = np.flatnonzero(real.copied_by(rows))
    if real.would_match_anyway(len(copies) / max(len(rows), 1)):
        return rows
    for _ in range(MOST_REDRAWS):
        if not len(copies):
            break
        rows[copies] = draw(known[copies])
        copies = copies[real.copied_by(rows[copies])]
    if len(copies):
        warnings.warn(
            f"{len(copies)} synthetic rows equal a unique real row, because the columns, the rules and the given "
            "values leave hardly any other row possible.",
            MissDiffWarning,
            stacklevel=3,
        )
    return rows


class RealRows:
    """Hashes of the real rows that occur once. They last for one call, and no model holds them."""

    def __init__(self, learned: "Learned", table: Any) -> None:
        values = learned.schema.encode(to_pandas(table)[0])
        hashes, first, counts = np.unique(_hash_rows(values), return_index=True, return_counts=True)
        # An index builds its lookup table once, where np.isin would sort all the hashes for every redraw.
        self.unique = pd.Index(hashes[counts == 1])
        extended = learned.structure.extend(values[first])
        complete = counts[~(np.isnan(extended) & ~learned.structure.inapplicable(extended)).any(1)]
        # Good-Turing: a row left out of the table matches a unique one exactly when it was one of a pair.
        self.chance_of_a_match = 2 * (complete == 2).sum() / max(complete.sum(), 1)

    def copied_by(self, rows: Floats) -> Flags:
        return np.asarray(self.unique.get_indexer(_hash_rows(rows)) >= 0)

    def would_match_anyway(self, share: float) -> bool:
        """Whether unseen real rows match about as often. Avoiding the real rows would then only point at them."""
        return bool(0.005 < share < 2 * self.chance_of_a_match)


def _hash_rows(values: Floats) -> np.ndarray:
    # Adding 0 and rewriting NaN give equal values equal bits.
    canonical = pd.DataFrame(np.where(np.isnan(values), np.inf, values + 0.0))
    hashes: np.ndarray = pd.util.hash_pandas_object(canonical, index=False).to_numpy()
    return hashes
