"""Gives rows that were drawn with a few of a parent's values the synthetic parents that are most like those.

Each parent has as many *slots* as it is to have children. Rows and slots are halved together, again and again, at the
median of one value after another. So popularity is kept, and no distances between all pairs are needed.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from missdiff.linked.rows import repeats
from missdiff.schema.variable import Flags, Floats, Indices

SWAPS, REDRAWS = 20, 200
CLASSES, MOST_LABELS = 5, 30
RAKING_ROUNDS, LARGEST_FACTOR = 4, 2


def slots_for(weights: Floats, rows: int, rng: np.random.Generator) -> Indices:
    """A parent for each of so many rows, by systematic sampling: each gets its share, rounded up or down."""
    order = rng.permutation(len(weights))
    ends = np.cumsum(weights[order] if weights.any() else np.ones(len(weights)))
    points = (np.arange(rows) + rng.random()) * ends[-1] / max(rows, 1)
    slots: Indices = np.take(order, np.searchsorted(ends, points, side="right"), mode="clip")
    return slots


def raked(weights: Floats, wanted: Floats, offered: Floats) -> Floats:
    """The weights, scaled until each class of each feature has about as many slots as rows that want it.

    With few parents, chance may give tools far more slots than were asked for, and buyers of toys would fill them.
    """
    margins = []
    for asked, own in map(_classes, wanted.T, offered.T, strict=True):
        margins.append((own, np.bincount(asked, minlength=own.max() + 1) / len(asked)))
    factors = np.ones(len(weights))
    for classes, demand in margins * RAKING_ROUNDS:
        supply = np.bincount(classes, weights * factors, len(demand)) / max(float(weights @ factors), 1e-9)
        factors *= (demand / supply.clip(1e-9))[classes]
        factors = factors.clip(1 / LARGEST_FACTOR, LARGEST_FACTOR)
    return weights * factors


def leaf_order(features: Floats, rng: np.random.Generator) -> Indices:
    """The rows as the leaves of a k-d tree, whose shape depends on their number alone. Ties fall at random."""
    size, width = features.shape
    order, places = rng.permutation(size), np.arange(size)
    for depth in range(size.bit_length() if width > 1 else width):
        node = (places << depth) // size
        order = order[np.lexsort([rng.random(size), features[order, depth % width], node])]
    return order


def match(wanted: Floats, offered: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """A parent for each row of `wanted` features, and an order of those rows in which neighbours are alike."""
    slots = slots_for(weights, len(wanted), rng)
    order, parents = leaf_order(wanted, rng), np.empty(len(wanted), np.intp)
    parents[order] = slots[leaf_order(offered[slots], rng)]
    return parents, order


def match_by_class(
    wanted: Floats, offered: Floats, weights: Floats, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """The same within each class of the first feature, which says most. A median would cut through a label's rows."""
    if not wanted.size:
        return match(wanted, offered, weights, rng)
    asked, own = _classes(wanted[:, 0], offered[:, 0])
    # A class without parents takes any.
    asked = np.where(np.isin(asked, own[weights > 0]), asked, -1)
    wanted, offered = np.roll(wanted, -1, 1), np.roll(offered, -1, 1)
    parents, orders = np.empty(len(wanted), np.intp), []
    for label in np.unique(asked):
        rows, among = np.flatnonzero(asked == label), np.flatnonzero((own == label) | (label < 0))
        chosen, order = match(wanted[rows], offered[among], weights[among], rng)
        parents[rows] = among[chosen]
        orders.append(rows[order])
    return parents, np.concatenate(orders)


def _classes(asked: Floats, own: Floats) -> tuple[Indices, Indices]:
    """Of the rows and of the parents: the values if they are few, and otherwise quantile classes."""
    asked, own = np.nan_to_num(asked), np.nan_to_num(own)
    if len(cuts := np.unique(asked)[:-1]) >= MOST_LABELS:
        cuts = np.unique(np.quantile(asked, np.arange(1, CLASSES) / CLASSES, method="lower"))
    return np.searchsorted(cuts, asked), np.searchsorted(cuts, own)


def assign(wanted: Floats, offered: Floats, rng: np.random.Generator) -> Indices:
    """For each of a few rows a parent of its own, or -1 if they run out, with the least total distance in ranks."""
    ranks = pd.DataFrame(np.vstack([wanted, offered])).rank(pct=True).fillna(0.5).to_numpy()
    distances = rng.random((len(wanted), len(offered))) * 1e-6
    for column in ranks.T:
        distances += np.abs(column[: len(wanted), None] - column[len(wanted) :])
    parents = np.full(len(wanted), -1)
    rows, chosen = linear_sum_assignment(distances)
    parents[rows] = chosen
    return parents


def keep_loyal(parents: Indices, groups: Indices, variety: Floats, rng: np.random.Generator) -> Indices:
    """Each group keeps as many of its parents as its `variety` allows. Its other rows follow one of those kept."""
    rows = rng.permutation(len(parents))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    group, own = groups[rows], parents[rows]
    _, starts, member, sizes = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    is_new = ~repeats([member, own])
    seen = np.cumsum(is_new)
    allowed = 1 + np.rint(np.nan_to_num(variety[rows], nan=1) * (sizes[member] - 1))
    # In this random order, the rows before the first parent too many are a fair sample of the group's.
    is_early = seen - seen[starts][member] < allowed
    early = np.bincount(member, is_early)[member]
    followed = starts[member] + (rng.random(len(rows)) * early).astype(np.intp)
    is_kept = np.isin(combined_code := member * (own.max(initial=0) + 1) + own, combined_code[is_early])
    loyal = parents.copy()
    loyal[rows] = np.where(is_kept, own, own[followed])
    return loyal


def repair(
    parents: Indices, order: Indices, count: int, faulty: Callable[[Indices], Flags], rng: np.random.Generator
) -> Flags:
    """In place, give each `faulty` row another of the `count` parents. Returns the rows for which none was found.

    Swaps with ever more distant rows in `order` keep each parent's number of children. After them any parent will do.
    """
    place = np.empty(len(parents), np.intp)
    place[order] = np.arange(len(order))
    for attempt in range(SWAPS + REDRAWS):
        if not len(rows := np.flatnonzero(faulty(parents))):
            break
        if attempt >= SWAPS:
            is_popular = rng.random(len(rows)) < 0.5
            parents[rows] = np.where(
                is_popular, parents[rng.choice(order, len(rows))], rng.integers(count, size=len(rows))
            )
            continue
        reach = int(2 * len(order) ** (attempt / SWAPS))
        partners = order[(place[rows] + rng.integers(-reach, reach + 1, len(rows))) % len(order)]
        is_free = ~repeats([partners]) & ~np.isin(partners, rows)
        rows, partners = rows[is_free], partners[is_free]
        parents[rows], parents[partners] = parents[partners], parents[rows]
    return faulty(parents)
