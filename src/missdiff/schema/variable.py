"""A modelled column as everything past the schema sees it.

A table becomes a float64 matrix of *values*, one column per variable, with NaN where one is missing. A category's
value is its code, from 0. A number's value is the number, and a date's is a count of time units.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Flags = NDArray[np.bool_]
type Indices = NDArray[np.intp]
# For each censored variable, each row's lowest and highest value, (2, rows), which are NaN where it is not censored.
type Bounds = dict[int, Floats]


@dataclass(frozen=True)
class Variable:
    """One column of the matrix of values.

    Attributes:
        name: What messages and rules call it.
        kind: A "category" has no order, an "ordinal" has an order but no distances, and a "number" has both.
        support: Every value that it can take, ascending. Categories and ordinals have one, and so does a number
            with few distinct values. Empty for any other number.
        withheld: Positions in `support` that are too rare to leave in synthetic rows or in a model file.
        lumped: Whether the withheld levels are still drawn in synthetic rows, to be shown as "(other)".
        step: A number without a support is a whole multiple of this; 0 for full precision.
        unit: Numbers can be compared with or added to each other only where this is equal.
    """

    name: str
    kind: Literal["category", "ordinal", "number"]
    support: tuple[float, ...] = ()
    withheld: tuple[int, ...] = ()
    lumped: bool = False
    step: float = 0.0
    unit: str = ""


@dataclass(frozen=True)
class Limits:
    """What the next draw of one variable may be, row by row.

    Attributes:
        low, high: Inclusive bounds of shape (rows,), for a variable without a support. Equal bounds fix the value.
        allowed: Of shape (rows, len(support)), for a variable with a support. Each row allows at least one value.
        likelihood: Of shape (len(support),): how probable each value makes evidence that the model does not see.
    """

    low: Floats | None = None
    high: Floats | None = None
    allowed: Flags | None = None
    likelihood: Floats | None = None
