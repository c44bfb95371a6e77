"""Fits a number's codec to its observed values."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from missdiff.knobs import K
from missdiff.tables.codecs.numbers import NumberCodec
from missdiff.tables.variable import Flags, Floats, Indices, Variable

MOST_KNOTS = 256
ROWS_PER_KNOT = 5
NEIGHBOURS = 6
FEWEST_ROWS_IN_A_SPIKE = 8
# Ranks and a smooth curve weigh the same at this many rows. Ranks fit any shape, but they bend straight relations,
# which a small table cannot afford to learn again.
ROWS_TO_TRUST_RANKS = 1500
NATURAL_BOUNDS = np.array([-np.inf, -1.0, 0.0, 1.0, 100.0, np.inf])


def fit_number(variable: Variable, column: Floats, people: Indices | None, rare: int, most_spikes: int) -> NumberCodec:
    observed = ~np.isnan(column)
    order = np.argsort(column[observed], kind="stable")
    ordered = column[observed][order]
    person = np.arange(len(ordered)) if people is None else people[observed][order]
    values, index, counts = np.unique(ordered, return_inverse=True, return_counts=True)
    holders = counts if people is None else np.bincount(np.unique(np.stack([index, person]), axis=1)[0])

    safe = _trimmed_range(ordered, person, rare)
    is_spike = _find_spikes(values, counts, variable.step, most_spikes) & (holders >= rare)
    reach = _plausible_range(ordered, variable.step)
    half = variable.step / 2
    # The ends of the safe range are knots, so that cutting the map off there leaves the rest as it is.
    ends = [reach[0] - half, values[0] - half, safe[0] - half, safe[1] + half, values[-1] + half, reach[1] + half]
    weights = np.where(is_spike, 0.5, counts)
    knots = np.unique(np.concatenate([ends, _inner_knots(values, weights, safe)]))

    smooth = _smooth_scores(np.concatenate([knots, values[is_spike]]), np.clip(ordered, *safe))
    ranked = _rank_scores(knots, values, counts, weights, is_spike, half)
    trust = K("trust", None)
    trust = len(ordered) ** 2 / (len(ordered) ** 2 + ROWS_TO_TRUST_RANKS**2) if trust is None else trust
    scores = trust * ranked + (1 - trust) * smooth
    classes = np.append(counts[~is_spike].sum(), counts[is_spike]) + 1e-6
    return NumberCodec(
        variable,
        knots,
        scores[: len(knots)] + 1e-6 * np.arange(len(knots)),
        values[is_spike],
        scores[len(knots) :],
        classes / classes.sum(),
        reach,
        safe,
    )


def _trimmed_range(ordered: Floats, person: Indices, rare: int) -> tuple[float, float]:
    """From the `rare`-th lowest person's value to the `rare`-th highest, giving up at most 5% of people at an end."""
    from_below = np.sort(np.unique(person, return_index=True)[1])
    from_above = np.sort(np.unique(person[::-1], return_index=True)[1])
    people = len(from_below)
    skipped = min(max(rare - 1, 0), max(1, people // 20), (people - 1) // 2)
    return float(ordered[from_below[skipped]]), float(ordered[::-1][from_above[skipped]])


def _plausible_range(ordered: Floats, step: float) -> tuple[float, float]:
    """The observed range, widened where a tail thins out, since gaps may hide its end. Zero is never crossed."""
    low, high, tail = ordered[0], ordered[-1], min(5, len(ordered) // 4)
    bulk = ordered[-1 - tail] - ordered[tail]
    gaps = np.array([ordered[tail] - low, high - ordered[-1 - tail]])
    thin = gaps * len(ordered) > 2.5 * tail * bulk
    below, above = np.minimum(3 * gaps, bulk / 2) * thin
    if step:
        below, above = below // step * step, above // step * step
    floor, ceiling = NATURAL_BOUNDS[low >= NATURAL_BOUNDS][-1], NATURAL_BOUNDS[high <= NATURAL_BOUNDS][0]
    # Of these bounds only zero says anything about a column that lies wholly beyond them.
    floor = 0.0 if floor > 0 else floor if high <= 1 or floor == 0 else -np.inf
    ceiling = 0.0 if ceiling < 0 else ceiling if low >= -1 or ceiling == 0 else np.inf
    positive = low > 0 and low - below <= 0
    return float(low if positive else max(low - below, floor)), float(min(high + above, ceiling))


def _find_spikes(values: Floats, counts: Indices, step: float, most: int) -> Flags:
    """Values held by far more rows than their neighbours on the grid would suggest."""
    window = 2 * NEIGHBOURS + 1
    candidates = np.flatnonzero(counts >= K("spike", FEWEST_ROWS_IN_A_SPIKE))
    is_spike = np.zeros(len(values), bool)
    if len(values) < 2 or not len(candidates):
        return is_spike
    window = min(window, len(values))
    start = np.clip(candidates - NEIGHBOURS, 0, len(values) - window)
    spacing = np.diff(sliding_window_view(values, window)[start], axis=1)
    occupied = np.maximum(spacing.min(1), step) / spacing.mean(1)
    expected = np.median(sliding_window_view(counts, window)[start], axis=1) * occupied
    spikes = candidates[counts[candidates] > 2 * expected + 4 * np.sqrt(expected)]
    is_spike[spikes[np.argsort(-counts[spikes], kind="stable")[:most]]] = True
    return is_spike


def _inner_knots(values: Floats, weights: Floats, safe: tuple[float, float]) -> Floats:
    """Points between neighbouring values, closer together in the tails, with several rows from one to the next."""
    below = weights.cumsum()[:-1]
    total = weights.sum()
    marks = np.sin(np.linspace(0, np.pi / 2, MOST_KNOTS)) ** 2 * total
    marks = np.unique(np.round(marks / ROWS_PER_KNOT)) * ROWS_PER_KNOT
    at = np.unique(np.searchsorted(below, marks))
    at = at[at < len(below)]
    knots: Floats = (values[at] + values[at + 1]) / 2
    return knots[(values[at] >= safe[0]) & (values[at + 1] <= safe[1])]


def _smooth_scores(points: Floats, trimmed: Floats) -> Floats:
    """Standard scores, on the log scale where that makes a positive column much less skewed."""
    points, trimmed = points / (np.abs(trimmed).max() or 1), trimmed / (np.abs(trimmed).max() or 1)
    if trimmed[0] > 0 and _skew(trimmed) > max(K("skew", 0.8), 2 * abs(_skew(np.log(trimmed)))):
        points, trimmed = np.log(np.maximum(points, trimmed[0] / 100)), np.log(trimmed)
    standard = (points - trimmed.mean()) / (trimmed.std() or 1)
    # An outlier is pulled in, or it alone would decide the linear model.
    excess = np.maximum(np.abs(standard) - 3.5, 0)
    scores: Floats = np.clip(standard, -3.5, 3.5) + np.sign(standard) * np.minimum(np.log1p(excess), 3)
    return scores


def _skew(values: Floats) -> float:
    return float((((values - values.mean()) / (values.std() or 1)) ** 3).mean())


def _rank_scores(
    knots: Floats, values: Floats, counts: Indices, weights: Floats, is_spike: Flags, half: float
) -> Floats:
    """Normal scores of the knots, then of the spikes.

    The values between the spikes are ranked among themselves, which makes them Gaussian, and are then moved to
    where they lie in the whole column. A spike at either end keeps its score in the whole column.
    """
    whole = ndtri((counts.cumsum() - counts / 2) / counts.sum())
    centre = np.average(whole, weights=weights)
    spread = max(np.sqrt(np.average((whole - centre) ** 2, weights=weights)), 0.2)
    below = np.append(0, weights.cumsum())
    rank = (below[np.searchsorted(values, knots, "left")] + below[np.searchsorted(values, knots, "right")]) / 2
    scores = ndtri((rank + 0.25) / (below[-1] + 0.5))
    scores += 0.7 * ((knots > values[-1] + half).astype(float) - (knots < values[0] - half))
    scores = centre + spread * scores
    at_end = np.isin(values, values[[0, -1]])
    return np.concatenate([scores, np.where(at_end, whole, np.interp(values, knots, scores))[is_spike]])
