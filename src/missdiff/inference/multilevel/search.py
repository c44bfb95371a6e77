"""Finds the variables whose regressions need a random slope, a product or a square, where no analysis is stated."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from missdiff.inference.multilevel.features import Block, Columns
from missdiff.inference.multilevel.layout import Layout
from missdiff.inference.multilevel.outcome import Outcome
from missdiff.schema.variable import Flags, Floats, Indices

MOST_OUTCOMES, MOST_TERMS, MOST_SLOPES = 3, 6, 2
MOST_VARIABLES, MOST_ROWS = 30, 20_000
ROWS_PER_TERM, FEWEST_GROUPS_FOR_SLOPES = 30, 5


@dataclass(frozen=True)
class Candidates:
    """Each variable's first feature.

    Attributes:
        features: (variables, rows), with 0 where they were not `observed`.
        varies: Whether each varies within the groups.
        sloped: Whether each may be given a random slope. Time has one in any case.
    """

    variables: Sequence[int]
    blocks: Sequence[Block]
    names: Sequence[str]
    features: Floats
    observed: Flags
    varies: Flags
    sloped: Flags


def find_outcomes(candidates: Candidates, eligible: Sequence[int], curves: Floats, layout: Layout) -> list[Outcome]:
    """A term shows in the regression of each variable that it involves, and is given to the one that gains most.

    The tests are lenient, since a term that is missed biases the analysis and a needless one only widens it.
    """
    outcomes, pool = list[Outcome](), list(range(len(candidates.variables)))[:MOST_VARIABLES]
    while len(outcomes) < MOST_OUTCOMES:
        searches = [_Search(candidates, k, pool, curves, layout) for k in pool if candidates.variables[k] in eligible]
        best = max(searches, key=lambda search: search.gain, default=None)
        if best is None or best.gain <= 0:
            break
        outcomes.append(best.outcome())
        pool.remove(best.own)
    return outcomes


class _Search:
    """Score tests within the groups, where the rows are independent."""

    def __init__(self, candidates: Candidates, own: int, pool: list[int], curves: Floats, layout: Layout) -> None:
        self.candidates, self.own, self.gain = candidates, own, 0.0
        self.pairs, self.slopes = list[tuple[int, int]](), list[int]()
        rows, others = np.flatnonzero(candidates.observed[own])[:MOST_ROWS], [k for k in pool if k != own]
        groups = np.zeros(len(rows), np.intp) if layout.starts is None else layout.group_of[rows]
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1))
        self.df = len(rows) - len(self.starts) - len(others) - len(curves)
        if not others or self.df < ROWS_PER_TERM:
            return
        features, varies = candidates.features[:, rows], candidates.varies
        # An unobserved predictor's own mean keeps the gaps' pattern from passing for a curve.
        design = self._within(np.vstack([features[others], candidates.observed[others][:, rows], curves[:, rows]]))
        target = self._within(features[own])
        pairs = [(a, b) for a, b in product(others, repeat=2) if a <= b and (varies[a] or varies[b])]
        if pairs:
            design = self._add_products(design, target, pairs, features)
        if len(self.starts) >= FEWEST_GROUPS_FOR_SLOPES and (sloped := [k for k in others if candidates.sloped[k]]):
            self._add_slopes(_residuals(design, target[None])[0], sloped, features)

    def _within(self, rows: Floats) -> Floats:
        sizes = np.diff(self.starts, append=rows.shape[-1])
        centred: Floats = rows - (np.add.reduceat(rows, self.starts, -1) / sizes).repeat(sizes, -1)
        return centred

    def _add_products(self, design: Floats, target: Floats, pairs: list[tuple[int, int]], features: Floats) -> Floats:
        products = self._within(np.array([features[a] * features[b] for a, b in pairs]))
        left = _residuals(design, np.vstack([target, products]))
        for _ in range(min(MOST_TERMS, self.df // ROWS_PER_TERM)):
            scores = left[1:] * left[0]
            # The sandwich variance keeps a spread that changes with a predictor from passing for a term.
            statistics = scores.sum(1) ** 2 / ((scores**2).sum(1) + 1e-6) * self.df / len(target)
            best = int(statistics.argmax())
            if (gain := statistics[best] - 2 * np.log(len(pairs) * len(features)) - 3) <= 0:
                break
            self.gain += gain
            self.pairs.append(pairs[best])
            design, left = np.vstack([design, products[best]]), _residuals(left[None, 1 + best], left)
        return design

    def _add_slopes(self, residual: Floats, sloped: list[int], features: Floats) -> None:
        """With no random slope, the scores of two rows of a group are uncorrelated, whatever their variances."""
        scores = self._within(features[sloped]) * residual
        first, second, fourth = (np.add.reduceat(scores**power, self.starts, 1) for power in (1, 2, 4))
        z = (first**2 - second).sum(1) / np.sqrt(2 * (second**2 - fourth).sum(1).clip(0) + 1e-12)
        gains = np.maximum(z, 0) ** 2 - 2 * np.log(len(sloped) * len(features)) - 1
        for k in np.argsort(-gains)[:MOST_SLOPES]:
            if gains[k] > 0:
                self.gain += gains[k]
                self.slopes.append(sloped[k])

    def outcome(self) -> Outcome:
        blocks, names = self.candidates.blocks, self.candidates.names
        parts = [f"{names[a]}²" if a == b else f"{names[a]} × {names[b]}" for a, b in self.pairs]
        parts += [f"a random slope of {names[k]}" for k in self.slopes]
        return Outcome(
            (self.candidates.variables[self.own],),
            tuple(_product(blocks[a], blocks[b]) for a, b in self.pairs),
            tuple(_product(blocks[k]) for k in self.slopes),
            description=f"a regression of {names[self.own]} (with {', '.join(parts)})",
        )


def _residuals(design: Floats, targets: Floats) -> Floats:
    slopes = np.linalg.lstsq(design @ design.T, design @ targets.T, rcond=1e-10)[0]
    residuals: Floats = targets - slopes.T @ design
    return residuals


def _product(*blocks: Block) -> Block:
    """Of the blocks' first features."""

    def compute(columns: Columns, rows: Indices | slice) -> Floats:
        features: Floats = np.prod([block.compute(columns, rows)[:1] for block in blocks], 0)
        return features

    return Block(frozenset().union(*(block.inputs for block in blocks)), compute)
