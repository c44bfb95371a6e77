"""What an auxiliary variable gains, in held-out log-likelihood.

A network learns a column given the others only down to some resolution. So the table with that column blurred by as
much stands for the model without the variable. Where the variable has the distribution p in the real rows and q in the
blurred ones, learning it gains E log(p / q) for each row. Blurring changes nothing about independent columns.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from missdiff.rules.auxiliary import Auxiliary, Residual, StandardScore, Variables
from missdiff.rules.discovery.evidence import subsample
from missdiff.rules.discovery.views import point_masses
from missdiff.rules.relations import all_known
from missdiff.schema.grid import snap
from missdiff.schema.variable import Floats, Variable

FEWEST_ROWS, MOST_ROWS, BLURRED_ROWS = 20, 3000, 6000
ROWS_PER_BIN, MOST_BINS = 50, 12
FINEST_RESOLUTION = 0.05  # in standard deviations; with n rows it is n^(-1/3)


def payoff(function: Auxiliary, values: Floats, variables: Variables) -> tuple[float, int]:
    """The gain in nats per row, and the number of different rows that show it."""
    inputs, last = list(function.inputs), function.inputs[0]
    rows = subsample(np.flatnonzero(all_known(values, inputs)), MOST_ROWS)
    cells = values[np.ix_(rows, np.array(inputs))]
    # The networks already draw a point mass exactly.
    cells = cells[~np.isin(cells[:, 0], point_masses(cells[:, 0]))]
    if len(cells) < FEWEST_ROWS:
        return 0.0, 0

    def compute(cells: Floats) -> Floats:
        table = np.empty((len(cells), len(variables)), order="F")
        table[:, inputs] = cells
        return function.compute(table, variables)

    blurred = np.tile(cells, (-(-BLURRED_ROWS // len(cells)), 1))
    resolution = max(FINEST_RESOLUTION, np.count_nonzero(~np.isnan(values[:, last])) ** (-1 / 3))
    blurred[:, 0] = _blur(blurred[:, 0], variables[last], resolution)
    real, smooth = compute(cells), compute(blurred)
    # An equation that most rows keep is left to an indicator, which spares the last input its own distribution.
    distinct, counts = np.unique(real, return_counts=True)
    ignored = distinct[counts.argmax()] if isinstance(function, Residual) else np.nan
    kept, smooth = ~np.isnan(real) & (real != ignored), smooth[~np.isnan(smooth) & (smooth != ignored)]
    real, cells = real[kept], cells[kept]
    if len(real) < FEWEST_ROWS:
        return 0.0, 0

    # Each row is held out with all that are like it, which may be one person's. On a label's own grid, rows merely tie.
    keys = np.arange(len(cells)) if isinstance(function, StandardScore) else cells
    _, alike, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    edges = np.array(function.variable(variables).support)
    if not len(edges):
        count = int(np.clip(len(real) ** 2 / (counts @ counts) / ROWS_PER_BIN, 2, MOST_BINS))
        edges = np.unique(np.quantile(real, np.linspace(0.01, 0.99, count), method="nearest"))
        edges[-1] = np.nextafter(edges[-1], np.inf)
    bins, smooth_bins, size = np.digitize(real, edges), np.digitize(smooth, edges), len(edges) + 1
    q = ((np.bincount(smooth_bins, minlength=size) + 0.5) / (len(smooth) + 0.5 * size))[bins]
    p = (np.bincount(bins)[bins] - counts[alike] + size * q) / (len(real) - counts[alike] + size)  # q is the prior
    return float(np.log(p / q).sum() / len(rows)), len(counts)


def _blur(column: Floats, variable: Variable, resolution: float) -> Floats:
    """Add noise to a number's normal score. A date gets it in time, since no transform follows every weekend."""
    rng = np.random.default_rng(0)
    noise = resolution * rng.standard_normal(len(column))
    if variable.unit == "date":
        moved = snap(column + noise * np.diff(np.quantile(column, [0.16, 0.84])) / 2, variable.step)
        return np.where((moved < column.min()) | (moved > column.max()), column, moved)
    order = np.lexsort((rng.random(len(column)), column))
    scores = ndtri((np.argsort(order) + 0.5) / len(column))
    ranks = ndtr((scores + noise) / np.hypot(1, resolution)) * (len(column) - 1)
    return np.asarray(column[order[np.rint(ranks).astype(np.intp)]])
