"""How the columns go together. Each round picks a pair or triple that the model has most wrong, and counts it.

The rounds follow AIM (McKenna and others, 2022), with a mixture in place of its graphical model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from missdiff.dp.ledger import Ledger, count_cells, noise_sd
from missdiff.dp.margins import Margin
from missdiff.dp.mixture import Measurement, Mixture, View
from missdiff.schema.variable import Flags, Floats, Indices

type Marginal = tuple[View, ...]
MOST_LEVELS = {True: 24, False: 60}  # by whether the column is ordered
LEVELS_IN_ALL = 800  # the fit takes time as the square of this
RESOLUTIONS = (3, 6, 12)
SELECTION_SHARE = 0.12
NOISE_PENALTY = 0.6
ROUNDS = 3.0
STEPS_A_ROUND, LAST_STEPS = 10, 200
MOST_ROUNDS, MOST_CANDIDATES = 100, 1500


@dataclass(frozen=True)
class Levels:
    """A column's atoms, merged into as many levels as the noise allows to tell apart."""

    margin: Margin
    ordered: bool
    level_of: Indices

    @classmethod
    def of(cls, margin: Margin, ordered: bool, columns: int = 1) -> "Levels":
        most = min(MOST_LEVELS[ordered], LEVELS_IN_ALL // columns)
        return cls(margin, ordered, _merge(margin.counts, most, ordered, 2 * margin.sd))

    @property
    def counts(self) -> Floats:
        return np.asarray(np.bincount(self.level_of, self.margin.counts), dtype=np.float64)

    def views(self, column: int) -> list[View]:
        """At each of the resolutions, and then with all its levels. Two that are the same are one object."""
        merged = [*(_merge(self.counts, n, self.ordered) for n in RESOLUTIONS), np.arange(len(self.counts))]
        distinct: dict[bytes, View] = {}
        return [distinct.setdefault(c.tobytes(), View(column, np.append(c, c.max() + 1))) for c in merged]

    def draw_atoms(self, levels: Indices, rng: np.random.Generator) -> Indices:
        order = np.argsort(self.level_of, kind="stable")
        counts = self.counts
        places = (counts.cumsum() - counts)[levels] + rng.random(len(levels)) * counts[levels]
        ends = self.margin.counts[order].cumsum()
        return np.asarray(order[np.searchsorted(ends[:-1], places)])


def _merge(counts: Floats, most: int, ordered: bool, least: float = 0) -> Indices:
    """About `most` classes of like size, and of `least` people or so. Whatever is larger stands alone."""
    descending = np.sort(counts)[::-1][:most]
    sizes = (counts.sum() - descending.cumsum() + descending) / (most - np.arange(len(descending)))
    size = max(sizes.min(), least)
    classes, current, filled = np.zeros(len(counts), np.intp), 0, 0.0
    for at in np.arange(len(counts)) if ordered else np.argsort(-counts, kind="stable"):
        if filled > 0.05 * size and filled + counts[at] / 2 > size * (0.5 if counts[at] >= size else 1):
            current, filled = current + 1, 0.0
        classes[at], filled = current, filled + counts[at]
    return classes


def measure_joint(
    ledger: Ledger,
    columns: list[Levels],
    atoms: list[Indices],
    people: float,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> Mixture:
    """Spend the rest of the budget. `atoms` are the real people's, with -1 for a missing value."""
    views = [column.views(at) for at, column in enumerate(columns)]
    levels = [np.append(column.level_of, -1)[own] for column, own in zip(columns, atoms, strict=True)]
    classes = {view: view.classes[levels[view.column]] for own in views for view in own}

    def cells_of(marginal: Marginal) -> tuple[Indices, int]:
        sizes = [view.size for view in marginal]
        return np.ravel_multi_index([classes[view] for view in marginal], sizes), int(np.prod(sizes))

    measurements, starts = [], []
    for column, own in zip(columns, views, strict=True):
        counts = np.append(column.counts, column.margin.missing)
        shares = counts / counts.sum()
        measurements.append(Measurement((own[-1],), shares, 1.5 * column.margin.sd / people))
        starts.append((column.counts / column.counts.sum(), float(shares[-1]), column.ordered))
    mixture = Mixture(starts, rng)

    rounds = int(np.clip(ROUNDS * len(columns), 1, MOST_ROUNDS))
    exact: dict[Marginal, Indices] = {}
    for done in range(rounds):
        progress(done, rounds)
        rho = ledger.left / (rounds - done)
        sd = noise_sd((1 - SELECTION_SHARE) * rho)
        candidates = _candidates(views, [measured.views for measured in measurements], rng)
        scores = []
        for marginal in candidates:
            if marginal not in exact:
                exact[marginal] = count_cells(*cells_of(marginal))
            # Only `exact` is real, and one person moves one of its cells by 1. In whole numbers nothing is rounded.
            expected = np.rint(people * mixture.marginal(marginal)).astype(np.intp)
            scores.append(np.abs(exact[marginal] - expected).sum() - _cost_of_noise(expected, sd))
        chosen = candidates[ledger.choose("choosing relations", np.array(scores), SELECTION_SHARE * rho)]
        noisy = ledger.histogram("counting relations", *cells_of(chosen), (1 - SELECTION_SHARE) * rho)
        measurements.append(Measurement(chosen, noisy / people, sd / people))
        mixture.fit(measurements, STEPS_A_ROUND)
    mixture.fit(measurements, LAST_STEPS, settle=True)
    progress(rounds, rounds)
    return mixture


def _cost_of_noise(expected: Indices, sd: float) -> int:
    """The error that a measurement would leave. A cell that the model holds empty costs nothing."""
    return round(NOISE_PENALTY * sd * np.count_nonzero(expected))


def _candidates(views: list[list[View]], measured: list[Marginal], rng: np.random.Generator) -> list[Marginal]:
    """Single columns, all pairs, and the triples in which two pairs have been counted."""
    counted = {pair for marginal in measured for pair in combinations([view.column for view in marginal], 2)}
    triples = {tuple(sorted({*one, *other})) for one, other in combinations(counted, 2) if {*one} & {*other}}
    found: list[Marginal] = [(own[-1],) for own in views]
    for first, second in combinations(views, 2):
        found += [(a, b) for (i, a), (j, b) in product(enumerate(first), enumerate(second)) if abs(i - j) <= 1]
    found += [tuple(views[j][resolution] for j in triple) for triple in sorted(triples) for resolution in (0, 1)]
    found = list(dict.fromkeys(found))
    return [found[at] for at in rng.permutation(len(found))[:MOST_CANDIDATES]]


def draw_atoms(
    mixture: Mixture, columns: list[Levels], rows: int, rng: np.random.Generator
) -> list[tuple[Indices, Flags]]:
    drawn = zip(columns, mixture.draw(rows, rng), strict=True)
    return [(column.draw_atoms(levels, rng), missing) for column, (levels, missing) in drawn]
