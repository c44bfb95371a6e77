"""Each column by itself: its labels, or its point masses, granularity and histogram; and how often it is missing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator
from scipy.stats import norm

from missdiff.dp.cells import TEXT
from missdiff.dp.ledger import Ledger, noise_sd
from missdiff.schema.labels import OTHER
from missdiff.schema.variable import Floats, Indices

# What each measurement costs, in units of `Allowance.rho`.
LABELS, LABEL_COUNTS = 2.0, 0.3
POINT_MASSES, STEP, OCTAVES, REFINEMENT, MOST_REFINEMENTS = 0.7, 0.2, 0.5, 0.5, 4
USUAL_COST = {"labels": LABELS + LABEL_COUNTS, "numbers": POINT_MASSES + STEP + OCTAVES + REFINEMENT}
_NEAR_THE_EDGE = np.array([1 / 16, 1 / 4])
_OCTAVES = np.r_[-(2.0 ** np.arange(90, -1, -1)) + 1, 2.0 ** np.arange(91)]
PART_IN_SDS = 3
_MOST_PARTS, _FINE_BINS = 32, 200


@dataclass(frozen=True)
class Allowance:
    """What a column may spend, and the noisy number of people."""

    ledger: Ledger
    rho: float
    delta: float
    people: float


@dataclass(frozen=True)
class Margin:
    """A column's noisy distribution over atoms: labels, or point masses and narrow bins.

    Attributes:
        counts: The people in each atom.
        missing: The people with a missing value; 0 unless that stands out from the noise.
        sd: The standard deviation of the noise, roughly.
    """

    counts: Floats
    missing: float
    sd: float


@dataclass(frozen=True)
class LabelMargin(Margin):
    labels: list[str]

    def atoms_of(self, texts: pd.Series) -> Indices:
        """-1 for a missing value. A label that was not released is OTHER, or else missing."""
        atoms = pd.Index(self.labels, dtype=TEXT).get_indexer(texts)
        other = self.labels.index(OTHER) if OTHER in self.labels else -1
        return np.where((atoms < 0) & texts.notna().to_numpy(), other, atoms)


@dataclass(frozen=True)
class NumberMargin(Margin):
    """Atom i holds the `widths[i]` multiples of `step` from `lows[i]` up. A point mass has width 0."""

    lows: Floats
    widths: Floats
    step: float

    def atoms_of(self, values: Floats) -> Indices:
        """-1 for a missing value. One that no atom holds goes to the atom below it, or else to the first."""
        masses = np.flatnonzero(self.widths == 0)
        bins = np.flatnonzero(self.widths) if self.widths.any() else masses
        atoms = bins[np.maximum(np.searchsorted(self.lows[bins], values + self.step / 2) - 1, 0)]
        exact = np.append(masses, -1)[pd.Index(self.lows[masses]).get_indexer(values)]
        return np.where(np.isnan(values), -1, np.where(exact >= 0, exact, atoms))

    def draw(self, atoms: Indices, rng: np.random.Generator) -> Floats:
        values = self.lows[atoms] + np.floor(rng.random(len(atoms)) * self.widths[atoms]) * self.step
        rounded = np.round(values, max(0, round(-np.log10(self.step))))
        return np.where(self.widths[atoms] == 0, values, rounded) + 0.0


def measure_labels(texts: pd.Series, given: list[str] | None, allowance: Allowance) -> LabelMargin:
    """The `given` labels, or else those that many people hold; and OTHER for the rest."""
    ledger, rho = allowance.ledger, allowance.rho
    found = {} if given else ledger.frequent("labels", texts, LABELS * rho, allowance.delta)
    labels = [label for label in given or found if label != OTHER]
    cost = (LABEL_COUNTS + (LABELS / 2 if given else 0)) * rho
    cells = pd.Index(labels, dtype=TEXT).get_indexer(texts)
    cells = np.where(texts.isna().to_numpy(), len(labels) + 1, np.where(cells < 0, len(labels), cells))
    noisy, sd = ledger.histogram("labels", cells, len(labels) + 2, cost), noise_sd(cost)
    counts, (other, missing) = noisy[:-2], noisy[-2:]
    if found:
        counts = np.average([[found[label] for label in labels], counts], 0, [LABELS, LABEL_COUNTS])
    if other > 3 * sd:
        labels, counts = [*labels, OTHER], np.append(counts, other)
    return LabelMargin(np.maximum(counts, 1), _if_clear(missing, sd), noise_sd(LABELS * rho), labels)


def measure_numbers(
    values: Floats, steps: tuple[float, ...], bounds: tuple[float, float], allowance: Allowance
) -> NumberMargin:
    """Point masses first. The other values are counted by powers of two, and full bins are split and counted again."""
    ledger, rho = allowance.ledger, allowance.rho
    texts = pd.Series((values + 0.0).astype(str), dtype=TEXT).mask(np.isnan(values))
    found = ledger.frequent("ranges", texts, POINT_MASSES * rho, allowance.delta)
    masses = np.array([float(text) for text in found])
    step = _measure_step(values, steps, allowance)
    low, high = np.ceil(bounds[0] / step - 1e-6), np.floor(bounds[1] / step + 1e-6)
    units = np.where(np.isin(values, masses), np.nan, np.clip(np.rint(values / step), low, high))
    taken = np.rint(masses / step)

    edges = np.unique(np.clip(_OCTAVES, low, high + 1))
    cells = np.where(np.isnan(values), len(edges) - 1, _bins_of(units, edges))
    noisy, sd = ledger.histogram("ranges", cells, len(edges), OCTAVES * rho), noise_sd(OCTAVES * rho)
    edges, counts = _occupied(edges, noisy[:-1], sd, _bins_of(taken, edges))
    for refinement in range(MOST_REFINEMENTS):
        parts = np.clip(np.minimum(counts // (PART_IN_SDS * sd), np.diff(edges)), 1, _MOST_PARTS).astype(int)
        # After the first time, only a bin that hides much of the column is worth more of the budget.
        worthwhile = (parts > 1) & (counts > 0.2 * counts.sum()) if refinement else np.diff(edges) > 1
        if not worthwhile.any():
            break
        edges, counts = _refine(units, edges, counts, parts, allowance)

    starts, widths, counts = _smooth(edges, counts, taken)
    lows, widths = np.r_[masses, starts * step], np.r_[np.zeros(len(masses)), widths]
    counts = np.r_[list(found.values()), counts]
    order = np.lexsort([widths, lows])
    return NumberMargin(counts[order], _if_clear(noisy[-1], sd), sd, lows[order], widths[order], step)


def _if_clear(count: float, sd: float) -> float:
    return float(count) if count > 3 * sd else 0.0


def _measure_step(values: Floats, steps: tuple[float, ...], allowance: Allowance) -> float:
    """Each value votes for the coarsest step that it is a multiple of. The finest with clear support wins."""
    if len(steps) == 1:
        return steps[0]
    cells = np.full(len(values), len(steps) - 1)
    for at, step in reversed(list(enumerate(steps))):
        cells[np.abs(values / step - np.rint(values / step)) <= 1e-14 * np.abs(values / step)] = at
    cells[np.isnan(values) | (values == 0)] = -1
    noisy = allowance.ledger.histogram("ranges", cells, len(steps), STEP * allowance.rho)
    sd, at = noise_sd(STEP * allowance.rho), int(noisy.argmax())
    if noisy[at] < 3.5 * sd:
        return max(steps[-1], 1e-6)
    while at + 1 < len(steps) and noisy[at + 1] > 2.5 * sd:
        at += 1
    return steps[at]


def _bins_of(units: Floats, edges: Floats) -> Indices:
    """-1 outside the edges, and for NaN."""
    bins = np.searchsorted(edges, units, "right") - 1
    return np.where(bins < len(edges) - 1, bins, -1)


def _occupied(edges: Floats, counts: Floats, sd: float, of_masses: Indices) -> tuple[Floats, Floats]:
    """The bins that noise alone would hardly fill or that hold a point mass, and runs of likely ones beside them."""
    kept = (counts > sd * norm.isf(0.001 / max(len(counts), 1))) | np.isin(np.arange(len(counts)), of_masses)
    for _ in counts:
        kept |= (counts > 2 * sd) & (np.r_[kept[1:], False] | np.r_[False, kept[:-1]])
    # Between the ends, a bin is likelier to be thin than empty.
    clear = kept & (counts > 2 * sd)
    if not clear.any():
        return np.empty(0), np.empty(0)
    near = np.convolve(kept, np.ones(3), "full")[1:-1] > 0
    first, last = np.flatnonzero(clear)[[0, -1]]
    return edges[first : last + 2], np.where(near, counts.clip(0), 0)[first : last + 1]


def _trimmed(edges: Floats, counts: Floats, least: float) -> tuple[Floats, Floats]:
    first, last = np.flatnonzero(counts > min(least, counts.max() / 2))[[0, -1]]
    return edges[first : last + 2], counts[first : last + 1]


def _refine(
    units: Floats, edges: Floats, counts: Floats, parts: Indices, allowance: Allowance
) -> tuple[Floats, Floats]:
    shares = [np.arange(n) / n for n in parts]
    # The people of an outer bin may all sit at its inner edge.
    shares[-1] = np.r_[shares[-1], _NEAR_THE_EDGE[1 / parts[-1] > _NEAR_THE_EDGE]]
    shares[0] = np.r_[shares[0], 1 - _NEAR_THE_EDGE[1 / parts[0] > _NEAR_THE_EDGE]]
    bins = zip(edges, np.diff(edges), shares, strict=False)
    starts = [np.unique(low + np.floor(width * own)) for low, width, own in bins]
    finer, cost = np.concatenate([*starts, edges[-1:]]), REFINEMENT * allowance.rho
    noisy = allowance.ledger.histogram("ranges", _bins_of(units, finer), len(finer) - 1, cost)
    children = np.split(noisy, np.cumsum([len(start) for start in starts])[:-1])
    # The sum of k children has k times the variance of their parent.
    totals = [
        (len(own) * count + own.sum()) / (len(own) + 1) * (count > 0)
        for own, count in zip(children, counts, strict=True)
    ]
    fitted = np.concatenate([_project(own, max(total, 1e-9)) for own, total in zip(children, totals, strict=True)])
    return _trimmed(finer, fitted, 2 * noise_sd(cost))


def _project(counts: Floats, total: float) -> Floats:
    """The nearest counts that are not negative and have this total."""
    shifts = (np.cumsum(np.sort(counts)[::-1]) - total) / np.arange(1, len(counts) + 1)
    return np.asarray(np.maximum(counts - shifts.max(), 0))


def _smooth(edges: Floats, counts: Floats, taken: Floats) -> tuple[Floats, Floats, Floats]:
    """The starts, widths and counts of narrow bins, which leave out the values that are `taken` by point masses.

    They follow a monotone spline of the distribution function, in place of a staircase.
    """
    if not len(counts):
        return edges, edges, counts
    parts = np.ceil(_FINE_BINS * counts / counts.sum()).astype(int) + 3
    cuts = [np.linspace(edges[i], edges[i + 1], n + 1) for i, n in enumerate(parts)]
    finer = np.unique(np.floor(np.concatenate([*cuts, taken, taken + 1]).clip(edges[0], edges[-1])))
    weights = np.maximum(np.diff(PchipInterpolator(edges, np.r_[0, counts.cumsum()])(finer)), 1e-9)
    free = ~np.isin(finer[:-1], taken)
    starts, weights = finer[:-1][free], weights[free]
    parents = _bins_of(starts, edges)
    weights *= counts[parents] / np.bincount(parents, weights)[parents]
    return starts, np.diff(finer)[free], np.maximum(weights, 1e-9)
