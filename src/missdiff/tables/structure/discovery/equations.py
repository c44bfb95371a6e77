"""Finds exact linear relations: sums, differences, multiples.

Each number is regressed on a growing set of others, on the rows where that set is observed. No complete row is
needed, and one step tries every remaining column, each on its own rows.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from missdiff.tables.structure.discovery.evidence import needed, subsample, surprise
from missdiff.tables.structure.rules import Linear, all_known
from missdiff.tables.variable import Floats, Variable

MAX_TERMS = 13
SCREEN_CELLS = 1_000_000
STEP_CELLS = 75_000
# Regression steps for the whole table. Every column gets two; the rest go to depth, and then to other starts.
STEP_BUDGET = 1500
# A part of a sum of twelve like parts still explains this share of what is left.
LEAST_GAIN = 0.06
EXACT = 1e-8


def find_equations(values: Floats, variables: Sequence[Variable]) -> list[Linear]:
    numbers = [j for j, variable in enumerate(variables) if variable.kind == "number"]
    if len(numbers) < 2:
        return []
    search = _Search(subsample(values[:, numbers], max(SCREEN_CELLS // len(numbers), 5000)))
    found: dict[frozenset[int], Linear | None] = {}
    for candidate in search.candidates():
        if (members := frozenset(numbers[k] for k in candidate)) not in found:
            found[members] = _verify(sorted(members), values, variables, len(numbers))
    return _independent([rule for rule in found.values() if rule], len(variables))


class _Search:
    def __init__(self, sample: Floats) -> None:
        self.known = ~np.isnan(sample)
        counts = np.maximum(self.known.sum(axis=0), 1)
        centred = np.where(self.known, sample - np.nansum(sample, axis=0) / counts, 0.0)
        spread = np.sqrt((centred**2).sum(axis=0) / counts)
        self.scores = centred / np.where(spread > 0, spread, 1.0)
        self.known_by_column = np.ascontiguousarray(self.known.T)
        self.steps = 0

    def candidates(self) -> Iterator[list[int]]:
        """Sets of columns among which a relation looks exact."""
        width = self.known.shape[1]
        first = [self._unexplained([j]) for j in range(width)]
        depth = max(1, min(MAX_TERMS - 2, 3 * STEP_BUDGET // width))
        for j, left in enumerate(first):
            yield from ([j, int(k)] for k in np.flatnonzero(left < EXACT)[:3])
            left[left < EXACT] = np.inf
        # In t = a + b some two of the three are correlated, but their look-alikes may be more so.
        partners = np.argsort(first, axis=1)
        likeliest = np.argsort(np.min(first, axis=1), kind="stable").tolist()
        tried = set()
        for rank in range(width - 1):
            for j in likeliest:
                pair, thrifty = [j, int(partners[j, rank])], self.steps >= width + STEP_BUDGET
                if rank and thrifty:
                    return
                if first[j][pair[1]] < 1 - LEAST_GAIN and (rank == 0 or frozenset(pair) not in tried):
                    tried.add(frozenset(pair))
                    yield from self._grow(pair, 1 if rank or thrifty else depth)

    def _grow(self, chosen: list[int], steps: int) -> Iterator[list[int]]:
        for _ in range(steps):
            left = self._unexplained(chosen)
            best = int(left.argmin())
            if left[best] < 1e-4:
                yield from ([*chosen, int(k)] for k in np.argsort(left)[:3] if left[k] < 1e-4)
            if not 1e-6 < left[best] < 1 - LEAST_GAIN:
                return
            chosen = [*chosen, best]

    def _unexplained(self, chosen: list[int]) -> Floats:
        """For each other column, the share of the residual of chosen[0] on the rest of `chosen` that it leaves."""
        self.steps += 1
        rows = np.flatnonzero(self.known_by_column[chosen].all(axis=0))
        wanted = np.clip(STEP_CELLS // self.known.shape[1], 200, 400)
        rows = rows[: int(wanted / max(self.known[rows[:50]].mean() if len(rows) else 1, 0.2))]
        scores, known = self.scores[rows], self.known[rows].astype(float)
        basis = np.column_stack([np.ones(len(rows)), scores[:, chosen[1:]], scores[:, chosen[0]]])
        size = basis.shape[1]
        grams = (known.T @ (basis[:, :, None] * basis[:, None, :]).reshape(len(rows), size * size)).reshape(
            -1, size, size
        )
        crosses = scores.T @ basis
        squares = np.einsum("ij,ij->j", scores, scores)
        sides = np.stack([grams[:, :-1, -1], crosses[:, :-1]], axis=2)
        fitted = sides.transpose(0, 2, 1) @ np.linalg.solve(grams[:, :-1, :-1] + 1e-10 * np.eye(size - 1), sides)
        target, other = grams[:, -1, -1] - fitted[:, 0, 0], squares - fitted[:, 1, 1]
        shared, counts = crosses[:, -1] - fitted[:, 0, 1], grams[:, 0, 0]
        usable = (counts > size + 2) & (target > 1e-11 * counts) & (other > 1e-11 * counts)
        usable[chosen] = False
        left = np.full(len(counts), np.inf)
        left[usable] = 1 - shared[usable] ** 2 / (target[usable] * other[usable])
        # A column that shares few rows with the others explains much by chance.
        return np.asarray(left * (1 + 4 / np.maximum(counts - size, 1)))


def _verify(members: list[int], values: Floats, variables: Sequence[Variable], width: int) -> Linear | None:
    """The relation among some of these columns, with round weights, if all rows keep it and chance would not."""
    cells = values[np.ix_(np.flatnonzero(all_known(values, members))[:5000], np.array(members))]
    spread = cells.std(axis=0)
    if not spread.all():
        return None
    _, singular, directions = np.linalg.svd((cells - cells.mean(axis=0)) / spread, full_matrices=False)
    if singular[-1] > 1e-5 * singular[0]:
        return None
    if not (matters := np.abs(directions[-1]) > 1e-6).all():
        kept = [j for j, keep in zip(members, matters, strict=True) if keep]
        return _verify(kept, values, variables, width) if len(kept) > 1 else None

    terms = len(members)
    if (len(cells) - terms) * max(surprise(column) for column in cells.T) < needed(math.comb(width, terms)):
        return None
    # A column that is nearly constant could be fitted to a few exceptions.
    if (cells != np.median(cells, axis=0)).sum(axis=0).min() < 3:
        return None
    rule = _rounded(members, directions[-1] / spread, cells, variables)
    if rule is None or rule.broken(values, variables).any():
        return None
    # Some plane passes through any few points, however often each is repeated.
    if set(np.abs(rule.weights)) != {1} and len(np.unique(cells[:1000], axis=0)) < terms + 3:
        return None
    return rule


def _rounded(members: list[int], weights: Floats, cells: Floats, variables: Sequence[Variable]) -> Linear | None:
    """The relation with the fewest digits that is exact on `cells`: y = 0.3x rather than x = 3.33333y."""
    own = [variables[j] for j in members]
    # Round weights must fit about as well as the best ones, and those far better than the least term varies.
    tolerance = 3 * (cells @ weights).std() + 1e-14 * np.abs(cells * weights).max()
    if tolerance > 1e-3 * np.abs(weights * cells.std(axis=0)).min():
        return None
    for digits in range(1, 16):
        for unit in weights[np.argsort(np.abs(weights))]:
            trial = np.array([float(f"{weight:.{digits}g}") for weight in weights / unit])
            totals = cells @ trial
            if totals.std() > tolerance / abs(unit):
                continue
            centre = float(np.median(totals))
            for constant in (0.0, *(float(f"{centre:.{places}g}") for places in range(1, 18))):
                if abs(constant - centre) > tolerance / abs(unit):
                    continue
                if not Linear(tuple(range(len(own))), tuple(trial), "=", constant).broken(cells, own).any():
                    # The side with fewer terms comes first: total = a + b, y = 2 * x.
                    sign = min(1, -1, key=lambda s: ((s * trial > 0).sum() or len(own) + 1, (s * trial).max()))
                    return Linear(tuple(members), tuple((sign * trial).tolist()), "=", sign * constant + 0.0)
    return None


def _independent(rules: list[Linear], width: int) -> list[Linear]:
    """Drop the equations that follow from shorter ones."""
    kept: list[Linear] = []
    basis = np.zeros((0, width))
    for rule in sorted(dict.fromkeys(rules), key=lambda rule: (len(rule.members), rule.members)):
        vector = np.zeros(width)
        vector[list(rule.members)] = np.array(rule.weights) / np.abs(rule.weights).max()
        vector -= basis.T @ (basis @ vector)
        if (length := np.linalg.norm(vector)) > 1e-9:
            kept.append(rule)
            basis = np.vstack([basis, vector / length])
    return kept
