"""The smallest departure from "missing at random" that changes a conclusion."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

HALVINGS = 7


@dataclass(frozen=True, eq=False)
class TippingPoint:
    """A conclusion is that the interval lies above the null value, lies below it, or covers it.

    Attributes:
        delta: The shift nearest to zero at which the conclusion changes, or None if none that was tried does it.
        table: The pooled result at each shift that was tried, with whether it `changed` the conclusion.
    """

    delta: float | None
    table: pd.DataFrame


def find_tipping_point(pooled_at: Callable[[float], pd.Series], deltas: Iterable[float], null: float) -> TippingPoint:
    """Try each delta, and then bisect the first change of conclusion on either side of zero."""
    tried = {delta: pooled_at(delta) for delta in sorted({0.0, *map(float, deltas)})}

    def conclusion(row: pd.Series) -> int:
        return int(row["ci_low"] > null) - int(row["ci_high"] < null)

    def changes(row: pd.Series) -> bool:
        return conclusion(row) != conclusion(tried[0.0])

    points = []
    for side in (-1, 1):
        outwards = sorted((delta for delta in tried if delta * side >= 0), key=abs)
        if bracket := next((pair for pair in pairwise(outwards) if changes(tried[pair[1]])), None):
            near, far = bracket
            for _ in range(HALVINGS):
                middle = (near + far) / 2
                near, far = (near, middle) if changes(pooled_at(middle)) else (middle, far)
            points.append(far)
    table = pd.DataFrame(list(tried.values()), index=pd.Index(list(tried), name="delta"))
    return TippingPoint(min(points, key=abs, default=None), table.assign(changed=list(map(changes, tried.values()))))
