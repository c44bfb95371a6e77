"""Fits a number's transform to its observed values."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr, ndtri

from missdiff.schema.variable import Flags, Floats, Indices, Variable
from missdiff.transforms.knots import candidate_knots, significant_knots, with_detail
from missdiff.transforms.numeric import NumericTransform, exact_values, holds_one_value
from missdiff.transforms.rounding import MOST_HOLDERS, Rounding

ROWS_PER_KNOT = 5
NEIGHBOURS = 6
MOST_TIES = 500
DOMINANT_SHARE, FEWEST_ROWS_TO_PLACE = 0.9, 20
LEAST_SHARE_OF_A_POINT_MASS = 0.004  # of the rows that do not hold the commonest value
# Ranks and a smooth curve weigh the same at this many rows. Ranks fit any shape, but they bend straight relations,
# which a small table cannot afford to learn again.
ROWS_TO_TRUST_RANKS = 1500
NATURAL_BOUNDS = np.array([-np.inf, -1.0, 0.0, 1.0, 100.0, np.inf])


def fit_number(
    variable: Variable, column: Floats, people: Indices | None, rare: int, most_masses: int, hurry: bool = False
) -> NumericTransform:
    """In a `hurry`, coarser grids than the column's own are not looked for."""
    observed = ~np.isnan(column)
    order = np.argsort(column[observed], kind="stable")
    ordered = column[observed][order]
    person = np.arange(len(ordered)) if people is None else people[observed][order]
    values, index, counts = np.unique(ordered, return_inverse=True, return_counts=True)
    holders = counts if people is None else np.bincount(np.unique(np.stack([index, person]), axis=1)[0])

    safe, reach = _trimmed_range(ordered, person, rare), _plausible_range(ordered, variable.step)
    is_tie = _find_ties(values, holders, variable.step, hurry) & (holders >= rare)
    is_mass = _heaviest(is_tie, counts, most_masses)
    weights = np.where(is_mass, 0.5, counts)
    # A value on all of one person's rows is one observation.
    rows_per_holder = counts.sum() / holders.sum()
    spacing, observations = ROWS_PER_KNOT * rows_per_holder, weights.sum() / rows_per_holder
    knots, ranks, is_fixed = candidate_knots(values, weights, is_tie, safe, reach, variable.step / 2, spacing)
    kept = significant_knots(knots, ranks, is_fixed, observations)
    knots, ranks = knots[kept], ranks[kept]

    smooth = _smooth_scores(np.concatenate([knots, values[is_mass]]), np.clip(ordered, *safe))
    ranked = _rank_scores(knots, ranks, values, counts, weights, is_mass)
    trust = _trust_in_ranks(ranked[: len(knots)], smooth[: len(knots)], int(holders.sum()))
    is_one_value = holds_one_value(knots, variable.step)
    smooth[: len(knots)] = with_detail(smooth[: len(knots)], ranks, is_one_value, observations)
    scores = trust * ranked + (1 - trust) * smooth
    if counts[is_mass].max(initial=0) > max(DOMINANT_SHARE * len(ordered), len(ordered) - FEWEST_ROWS_TO_PLACE):
        # A handful of other values cannot teach a network where their scores lie, so they lie where it looks anyway.
        scores[: len(knots)] = ndtri(ranks)
    exact = exact_values(knots, variable.step)
    is_spread = ~np.isin(values, exact) & (values >= safe[0]) & (values <= safe[1])
    classes = np.append(counts[~is_mass].sum(), counts[is_mass]) + 1e-6
    return NumericTransform(
        variable,
        knots,
        scores[: len(knots)] + 1e-6 * np.arange(len(knots)),
        values[is_mass],
        scores[len(knots) :],
        classes / classes.sum(),
        reach,
        safe,
        Rounding() if hurry else Rounding.fit(values[is_spread], holders[is_spread], variable.step, exact),
    )


def _trust_in_ranks(ranked: Floats, smooth: Floats, rows: int) -> float:
    """From 0 to 1: higher with more rows, and as a Kolmogorov-Smirnov test speaks against the smooth curve."""
    misfit = np.abs(ndtr(ranked) - ndtr(smooth)).max() * rows**0.5
    return float(max(rows**2 / (rows**2 + ROWS_TO_TRUST_RANKS**2), 1 - 1 / max(misfit, 1e-9)))


def _trimmed_range(ordered: Floats, person: Indices, rare: int) -> tuple[float, float]:
    """From the `rare`-th lowest person's value to the `rare`-th highest, giving up at most 5% of people at an end."""
    from_below = np.sort(np.unique(person, return_index=True)[1])
    from_above = np.sort(np.unique(person[::-1], return_index=True)[1])
    people = len(from_below)
    skipped = min(max(rare - 1, 0), max(1, people // 20), (people - 1) // 2)
    return float(ordered[from_below[skipped]]), float(ordered[::-1][from_above[skipped]])


def _plausible_range(ordered: Floats, step: float) -> tuple[float, float]:
    """The observed range, widened where a tail thins out, since its end may be missing. Zero is never crossed."""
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


def _find_ties(values: Floats, counts: Indices, step: float, hurry: bool) -> Flags:
    """Values that more rows hold than a smooth distribution, rounded as the column is, would put there."""
    window = min(2 * NEIGHBOURS + 1, len(values))
    is_tie = np.zeros(len(values), bool)
    candidates = np.flatnonzero(counts >= ROWS_PER_KNOT)
    if window < 2 or not len(candidates):
        return is_tie
    start = np.clip(candidates - NEIGHBOURS, 0, len(values) - window)
    around = sliding_window_view(counts, window)[start]
    usual, per_unit = np.median(around, axis=1), (window - 1) / (values[start + window - 1] - values[start])
    # A round value collects the rows of a wider interval.
    rounding = Rounding() if hurry else Rounding.fit(values, counts.clip(max=MOST_HOLDERS), step, exact=np.empty(0))
    widths, typical = rounding.widths(values, step)[candidates], around.clip(max=3 * usual[:, None]).mean(1)
    expected = per_unit * np.maximum(usual * step, typical * widths * (widths > step))
    # Nor is the peak of a narrow distribution a tie: the values one step to either side are nearly as common.
    adjacent = np.diff(values) < 1.5 * step
    beside = np.sqrt(np.r_[0, counts[:-1] * adjacent] * np.r_[counts[1:] * adjacent, 0])
    expected = np.maximum(expected, beside[candidates])
    ties = candidates[
        counts[candidates] > np.minimum(1.5 * expected + 4 * np.sqrt(expected), DOMINANT_SHARE * counts.sum())
    ]
    is_tie[ties[np.argsort(-counts[ties], kind="stable")[:MOST_TIES]]] = True
    return is_tie


def _heaviest(is_tie: Flags, counts: Indices, most: int) -> Flags:
    """The ties that get a class of their own, so that the network can tell them from their neighbours."""
    least = LEAST_SHARE_OF_A_POINT_MASS * (counts.sum() - counts.max())
    heavy = np.flatnonzero(is_tie & (counts >= least))
    is_mass = np.zeros_like(is_tie)
    is_mass[heavy[np.argsort(-counts[heavy], kind="stable")[:most]]] = True
    return is_mass


def _smooth_scores(points: Floats, trimmed: Floats) -> Floats:
    """Standard scores, on the log scale where that makes a positive column much less skewed."""
    points, trimmed = points / (np.abs(trimmed).max() or 1), trimmed / (np.abs(trimmed).max() or 1)
    if trimmed[0] > 0 and _skew(trimmed) > max(0.8, 2 * abs(_skew(np.log(trimmed)))):
        points, trimmed = np.log(np.maximum(points, trimmed[0] / 100)), np.log(trimmed)
    standard = (points - trimmed.mean()) / (trimmed.std() or 1)
    # An outlier is pulled in, or it alone would decide the factor model.
    excess = np.maximum(np.abs(standard) - 3.5, 0)
    scores: Floats = np.clip(standard, -3.5, 3.5) + np.sign(standard) * np.minimum(np.log1p(excess), 3)
    return scores


def _skew(values: Floats) -> float:
    return float((((values - values.mean()) / (values.std() or 1)) ** 3).mean())


def _rank_scores(
    knots: Floats, ranks: Floats, values: Floats, counts: Indices, weights: Floats, is_mass: Flags
) -> Floats:
    """Normal scores of the knots, then of the point masses.

    The values between the point masses are ranked among themselves, which makes them Gaussian, and are then moved to
    where they lie in the whole column. A point mass at either end keeps its score in the whole column.
    """
    whole = ndtri((counts.cumsum() - counts / 2) / counts.sum())
    centre = np.average(whole, weights=weights)
    sd = max(np.sqrt(np.average((whole - centre) ** 2, weights=weights)), 0.2)
    scores = centre + sd * ndtri(ranks)
    at_end = np.isin(values, values[[0, -1]])
    return np.concatenate([scores, np.where(at_end, whole, np.interp(values, knots, scores))[is_mass]])
