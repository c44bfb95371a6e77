"""Forward selection, which proposes sets of numbers among which a linear relation may hold.

Each number is regressed on a growing set of others, on the rows where that set is observed. No complete row is
needed, and one step tries every remaining column, each on its own rows.
"""

from collections.abc import Iterator

import numpy as np

from missdiff.rules.discovery.evidence import subsample
from missdiff.schema.variable import Flags, Floats

type Candidate = tuple[float, tuple[int, ...]]

SCREEN_CELLS = 1_000_000
STEP_CELLS = 75_000
# A part of a sum of twelve like parts still explains this share of what is left.
LEAST_GAIN = 0.06
EXACT = 1e-8
FULL_BUDGET_WIDTH = 60


def screening_rows(values: Floats, columns: list[int]) -> Floats:
    return subsample(values[:, columns], max(SCREEN_CELLS // len(columns), 5000))


def unexplained_in_pairs(scores: Floats, known: Flags) -> Floats:
    """1 - r² for every two columns, on the rows that hold both. The `scores` are 0 where they are not `known`."""
    seen = known.astype(float)
    counts, sums = np.maximum(seen.T @ seen, 1), scores.T @ seen
    squares, shared = (scores**2).T @ seen - sums**2 / counts, scores.T @ scores - sums * sums.T / counts
    usable = (counts > 4) & (np.minimum(squares, squares.T) > 1e-11 * counts) & ~np.eye(len(counts), dtype=bool)
    left = 1 - shared**2 / np.where(usable, squares * squares.T, 1)
    return np.where(usable, left * (1 + 4 / np.maximum(counts - 2, 1)), np.inf)


class ForwardSelection:
    """Proposes sets of up to `terms` columns, with the share of the residual variance that the last one leaves.

    Every column gets two regressions. The `budget` of further ones goes to depth first, and then to other starts.
    """

    def __init__(self, sample: Floats, terms: int, budget: int) -> None:
        # A step's cost grows with the width.
        self.terms, self.budget = terms, int(budget * min(1, FULL_BUDGET_WIDTH / sample.shape[1]))
        self.known = ~np.isnan(sample)
        counts = np.maximum(self.known.sum(axis=0), 1)
        centred = np.where(self.known, sample - np.nansum(sample, axis=0) / counts, 0.0)
        sd = np.sqrt((centred**2).sum(axis=0) / counts)
        self.scores = centred / np.where(sd > 0, sd, 1.0)
        self.known_by_column = np.ascontiguousarray(self.known.T)
        self.steps = 0

    def candidates(self) -> Iterator[Candidate]:
        width = self.known.shape[1]
        first = unexplained_in_pairs(self.scores, self.known)
        depth = max(1, min(self.terms - 2, 3 * self.budget // width))
        for j, left in enumerate(first):
            yield from self._completed([j], left)
            left[left < EXACT] = np.inf
        # In t = a + b some two of the three are correlated, but their look-alikes may be more so.
        partners = np.argsort(first, axis=1)
        likeliest = np.argsort(np.min(first, axis=1), kind="stable").tolist()
        tried = set()
        for rank in range(width - 1):
            for j in likeliest:
                pair, spent = [j, int(partners[j, rank])], self.steps >= self.budget
                if rank and spent:
                    return
                if first[j][pair[1]] < 1 - LEAST_GAIN and (rank == 0 or frozenset(pair) not in tried):
                    tried.add(frozenset(pair))
                    yield from self._grow(pair, 1 if rank or spent else depth)

    def _grow(self, chosen: list[int], steps: int) -> Iterator[Candidate]:
        for _ in range(steps):
            left = self._unexplained(chosen)
            best = int(left.argmin())
            yield from self._completed(chosen, left)
            if not 1e-6 < left[best] < 1 - LEAST_GAIN:
                return
            chosen = [*chosen, best]

    def _completed(self, chosen: list[int], left: Floats) -> list[Candidate]:
        best = np.argsort(left, kind="stable")[:3].tolist()
        return [(left[k], tuple(sorted([*chosen, k]))) for k in best]

    def _unexplained(self, chosen: list[int]) -> Floats:
        """For each other column, 1 - r², where r is its partial correlation with chosen[0] given the other chosen."""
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
