"""Hide known cells, so that an experiment has the truth to compare with."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from missdiff.errors import MissDiffError
from missdiff.evaluation.encoding import Encoding
from missdiff.frames import to_pandas
from missdiff.schema.variable import Flags, Floats

# Log-odds of being hidden per standard deviation of what drives the gaps: strong enough to bias a naive analysis.
_STRENGTH = 2.0
_DRIVER_SHARE = 0.3
_PATTERNS = 4


def hide_cells(
    table: Any,
    rate: float,
    mechanism: str = "independent",
    *,
    keep: Sequence[Hashable] = (),
    columns: Mapping[Any, str] | None = None,
    random_state: int | None = None,
) -> Any:
    """Return a copy of `table` with a share of its observed cells turned into gaps.

    Args:
        rate: The share to hide, of the observed cells in the columns that can lose any. Those in `keep` cannot,
            nor can identifiers and free text, which no model would fill.
        mechanism: "independent": each cell by itself. "row", "column": that share of every row, or column.
            "mar": by a logistic function of the columns in `keep`, by default a random 30% of them.
            "patterns": a row loses a whole set of columns, by the values that it retains; also MAR.
            "mnar": the larger a value, the likelier it is to be hidden.
        columns: Kinds of columns, as for `MissDiff`.

    >>> from missdiff.evaluation import bayesian_network
    >>> hide_cells(bayesian_network(100), 0.3, "column").isna().sum().tolist()
    [30, 30, 30, 30, 30]
    """
    if mechanism not in _MECHANISMS:
        raise MissDiffError(f"Unknown mechanism {mechanism!r}. Choose from: {', '.join(MECHANISMS)}.")
    if not 0 < rate < 1:
        raise MissDiffError(f"rate must lie between 0 and 1, as in 0.3 for 30% of the cells, not {rate}.")
    rng = np.random.default_rng(random_state)
    frame, container = to_pandas(table)
    encoding = Encoding(frame, columns)
    values = encoding.values(frame)

    width = values.shape[1]
    kept = [encoding.index_of(label, "keep") for label in ([keep] if isinstance(keep, str) else keep)]
    if mechanism == "mar" and not kept:
        kept = list(rng.permutation(width)[: max(1, round(_DRIVER_SHARE * width))])
    exposed = ~np.isnan(values)
    exposed[:, kept] = False
    exposed[:, 1:] &= np.diff(encoding.positions) > 0  # a multi-select column is hidden once, by its first option
    if not exposed.any():
        raise MissDiffError("No column is left to hide cells in. Keep fewer columns, or give a wider table.")

    scores = _standardised(pd.DataFrame(values).rank().to_numpy())
    hidden = _MECHANISMS[mechanism](scores, exposed, rate, rng) & exposed
    result = frame.copy()
    for j in np.flatnonzero(hidden.any(axis=0)):
        position = encoding.positions[j]
        result.isetitem(position, _with_gaps(frame.iloc[:, position], hidden[:, j]))
    return container.restore(result)


def _with_gaps(column: pd.Series, hidden: Flags) -> pd.Series:
    # NumPy's integers and booleans have no gap; pandas would turn them into floats and objects.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        column = column.convert_dtypes()
    return column.mask(hidden)


def _standardised(scores: Floats) -> Floats:
    frame = pd.DataFrame(scores)
    return np.asarray(((frame - frame.mean()) / frame.std()).fillna(0)).reshape(scores.shape)


def _logistic(drivers: Floats, cells: Floats | Flags, rate: float, rng: np.random.Generator) -> Flags:
    """Choose rows by a logistic function of the drivers, so that they hold `rate` of the `cells` on average."""
    from scipy.optimize import brentq

    if not cells.any():
        return np.zeros(len(cells), dtype=bool)
    odds = _STRENGTH * _standardised(drivers @ rng.uniform(0.2, 1, drivers.shape[1]))
    reach = np.abs(odds).max() + 40
    shift = brentq(lambda shift: np.average(expit(odds + shift), weights=cells) - rate, -reach, reach)
    return np.asarray(rng.random(len(odds)) < expit(odds + shift))


def _independent(scores: Floats, exposed: Flags, rate: float, rng: np.random.Generator) -> Flags:
    return rng.random(exposed.shape) < rate


def _by_row(scores: Floats, exposed: Flags, rate: float, rng: np.random.Generator) -> Flags:
    # Rounding at random keeps the overall rate where a row's share is no whole number of cells.
    counts = np.floor(rate * exposed.sum(axis=1) + rng.random(len(exposed)))
    turns = np.where(exposed, rng.random(exposed.shape), np.inf).argsort(axis=1).argsort(axis=1)
    return np.asarray(turns < counts[:, None])


def _by_column(scores: Floats, exposed: Flags, rate: float, rng: np.random.Generator) -> Flags:
    return _by_row(scores.T, exposed.T, rate, rng).T


def _by_kept_columns(scores: Floats, exposed: Flags, rate: float, rng: np.random.Generator) -> Flags:
    drivers = scores[:, ~exposed.any(axis=0)]
    return np.column_stack([_logistic(drivers, cells, rate, rng) for cells in exposed.T])


def _by_own_value(scores: Floats, exposed: Flags, rate: float, rng: np.random.Generator) -> Flags:
    return np.column_stack([_logistic(scores[:, [j]], cells, rate, rng) for j, cells in enumerate(exposed.T)])


def _by_patterns(scores: Floats, exposed: Flags, rate: float, rng: np.random.Generator) -> Flags:
    """Deal each row one of a few sets of columns. Whether it loses the set depends on the columns outside it."""
    order = rng.permutation(np.flatnonzero(exposed.any(axis=0)))
    width = len(order)
    # A set must leave a column to drive its loss, so it sets a ceiling on the rate.
    size = min(math.ceil(width * math.sqrt(rate)), scores.shape[1] - 1)
    if size <= rate * width:
        raise MissDiffError(
            f"With {width} columns, patterns can hide less than {size / width:.0%} of the cells. "
            "Lower the rate, or choose another mechanism."
        )
    patterns = max(min(_PATTERNS, width), math.ceil(width / size))
    dealt = rng.integers(patterns, size=len(exposed))
    hidden = np.zeros_like(exposed)
    for pattern in range(patterns):
        lost = np.roll(order, -(pattern * width // patterns))[:size]
        cells = exposed[:, lost].sum(axis=1) * (dealt == pattern)
        chosen = _logistic(np.delete(scores, lost, axis=1), cells, rate * width / size, rng)
        hidden[np.ix_(chosen & (dealt == pattern), lost)] = True
    return hidden


_MECHANISMS: dict[str, Callable[[Floats, Flags, float, np.random.Generator], Flags]] = {
    "independent": _independent,
    "row": _by_row,
    "column": _by_column,
    "mar": _by_kept_columns,
    "patterns": _by_patterns,
    "mnar": _by_own_value,
}
MECHANISMS = tuple(_MECHANISMS)
