"""The knots of a number's map to normal scores: enough to follow its distribution, and too few to follow chance."""

import numpy as np
from scipy.special import kl_div, ndtr, ndtri

from missdiff.schema.variable import Flags, Floats
from missdiff.transforms.lookup import midpoints

MOST_KNOTS = 256
POWER_OF_EVEN_KNOTS = 0.28  # their number is this power of the observations
LEAST_GAIN = 4.0  # in log-likelihood, for a knot that is the best of its segment
STRETCH = 1.0  # in normal scores


def candidate_knots(
    values: Floats,
    weights: Floats,
    is_tie: Flags,
    safe: tuple[float, float],
    reach: tuple[float, float],
    half: float,
    spacing: float,
) -> tuple[Floats, Floats, Flags]:
    """Points of the distribution function: values, the share of rows below each, and which mark a tie or an end."""
    below = np.append(0, weights.cumsum())
    marks = np.sin(np.linspace(0, np.pi / 2, MOST_KNOTS)) ** 2 * below[-1]
    low, high = np.searchsorted(values, safe)
    # Knots lie between neighbouring values, closer together in the tails, and several rows apart.
    between = np.unique(np.searchsorted(below, np.round(marks / spacing) * spacing))
    between = between[(between > low) & (between <= high)]
    between = between[~is_tie[between - 1] & ~is_tie[between]]
    # A tie has a knot on either side. So has the safe range, which a model file can then cut off cleanly.
    starts, ends = (
        np.union1d(np.flatnonzero(is_tie), [0, low]),
        np.union1d(np.flatnonzero(is_tie), [high, len(values) - 1]),
    )
    knots, rows = np.hstack(
        [
            [(values[between - 1] + values[between]) / 2, below[between]],
            [values[starts] - half, below[starts]],
            [values[ends] + half, below[ends + 1]],
            [[reach[0] - half], [-0.24 * (reach[0] < values[0])]],
            [[reach[1] + half], [below[-1] + 0.24 * (reach[1] > values[-1])]],
        ]
    )
    points = np.unique(rows + 1j * knots)  # sorts the pairs ten times as fast as along an axis
    is_fixed = ~np.isin(points.real, below[between])
    is_fixed[[0, -1]] = True
    return np.maximum.accumulate(points.imag), (points.real + 0.25) / (below[-1] + 0.5), is_fixed


def significant_knots(knots: Floats, ranks: Floats, is_fixed: Flags, people: float) -> Flags:
    """A few evenly spaced knots, and those that split a segment far better than chance would.

    Any more would trace the sample's noise, which shows in synthetic rows and blurs close relations.
    """
    normal, kept = ndtri(ranks), is_fixed.copy()
    marks = np.sin(np.linspace(0, np.pi / 2, round(people**POWER_OF_EVEN_KNOTS) + 2)) ** 2
    kept[np.searchsorted(ranks, marks).clip(max=len(kept) - 1)] = True
    while len(others := np.flatnonzero(~kept)):
        segment = kept.cumsum()[others]
        ends = np.flatnonzero(kept)
        start, end = ends[segment - 1], ends[segment]
        way = (knots[others] - knots[start]) / (knots[end] - knots[start]).clip(1e-300)
        expected = ndtr(normal[start] + way * (normal[end] - normal[start]))
        left = kl_div(ranks[others] - ranks[start], (expected - ranks[start]).clip(1e-12))
        right = kl_div(ranks[end] - ranks[others], (ranks[end] - expected).clip(1e-12))
        gain = people * (left + right)
        order = np.argsort(-gain, kind="stable")
        best = order[np.unique(segment[order], return_index=True)[1]]
        if not (gain[best] > LEAST_GAIN).any():
            break
        kept[others[best[gain[best] > LEAST_GAIN]]] = True
    return kept


def with_detail(smooth: Floats, ranks: Floats, is_one_value: Flags, people: float) -> Floats:
    """The knots' smooth scores, moved within short stretches so that ties, heaps and gaps get their shares.

    A network can learn the broad shape that a smooth curve misses, but no such detail. A single value's share is taken
    as observed, and the other segments' shares are shrunk towards the curve's, by James and Stein's rule.
    """
    normal = ndtri(ranks)
    density, rise, observed = np.exp(-(midpoints(normal) ** 2) / 2), np.diff(smooth), np.diff(ranks)
    # A wide segment is a stretch by itself. Closing the space between two clusters would let draws cross it.
    is_wide, changes = (rise > STRETCH) & ~is_one_value, np.diff(np.floor(normal[:-1] / STRETCH)) > 0
    stretch = np.append(0, (changes | is_wide[1:] | is_wide[:-1]).cumsum())

    def scaled(parts: Floats, like: Floats) -> Floats:
        factor = np.bincount(stretch, like) / np.bincount(stretch, parts).clip(1e-300)
        return np.asarray(parts * factor[stretch])

    expected = scaled(rise * density, observed)
    chi_square = 4 * people * ((np.sqrt(observed) - np.sqrt(expected)) ** 2).sum()
    weight = max(0.0, 1 - (len(rise) - stretch[-1] - 1) / max(chi_square, 1e-9))
    shares = expected + np.where(is_one_value | (observed == 0), 1, weight) * (observed - expected)
    return np.append(smooth[0], scaled(shares / density, rise)).cumsum()
