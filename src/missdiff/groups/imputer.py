"""Imputes the variables that vary within a group, given the rest of the row and the group's other rows.

The network's context holds a linear prediction of each variable from the group's mean and the nearest known values
before and after. A variable that repeats or moves little has a hidden one, which says whether it equals either of
those two, or lies within a small step of one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from missdiff.groups.dynamics import least_change
from missdiff.groups.features import Design, embed, embed_all, is_nominal, regress
from missdiff.groups.grouping import Panel
from missdiff.groups.steps import Scope, WithinGroups
from missdiff.groups.subsets import Context, Region, SubsetConstraints, hidden_transforms, with_hidden_first
from missdiff.groups.training import Trainer, with_features
from missdiff.masked.method import MaskedDiffusion
from missdiff.missingness.positivity import redraw_behind_lifted_gates
from missdiff.rules.propagation.constraints import Constraints
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Flags, Floats, Indices, Limits
from missdiff.transforms.table import Transform

WINDOW = 12  # rows on each side, for the local level of a long group
# Training hides some stretches of rows from the context, whole or in one column, to learn to do without them.
STRETCH, SHARE_HIDDEN = 32, 0.04
FEWEST_ROWS_TO_BLUR, BLUR = 16, 4


class Neighbours(NamedTuple):
    """For some rows, one variable's nearest known values, (2, rows): the earlier and the later. NaN for none."""

    values: Floats
    expected: Floats  # the same, moved by the drift to the row's own time
    terms: Floats  # (rows, scores, terms) of the linear prediction
    traits: Floats  # (rows, traits) that tell how sure it is

    def take(self, rows: Indices) -> "Neighbours":
        values, expected, terms, traits = self
        return Neighbours(values[:, rows], expected[:, rows], terms[rows], traits[rows])


@dataclass(frozen=True)
class RowImputer:
    """Attributes:
    transforms: Of all the table's variables.
    weights: For each varying variable, those of its linear prediction's terms.
    """

    design: Design
    structure: Structure
    transforms: Sequence[Transform]
    weights: list[Floats]
    method: MaskedDiffusion

    @classmethod
    def fit(
        cls,
        design: Design,
        structure: Structure,
        transforms: Sequence[Transform],
        constraints: Constraints,
        values: Floats,
        panel: Panel,
        trainer: Trainer,
    ) -> "RowImputer":
        """From `values` in the panel's order, whose constant variables are complete."""
        at, rng = trainer.choose(np.arange(len(values))), trainer.rng
        stretch = np.cumsum(panel.position % STRETCH == 0) - 1
        hidden = rng.random((stretch[-1] + 1, values.shape[1] + 1)) < SHARE_HIDDEN
        visible = np.where((hidden[:, 1:] | hidden[:, :1])[stretch], np.nan, values)
        neighbours = [_neighbours(design, transforms[j], j, visible[:, j], panel, at, rng) for j in design.varying]
        weights = [
            _weights(near.terms, transforms[j], values[at, j])
            for j, near in zip(design.varying, neighbours, strict=True)
        ]
        rules = BetweenNeighbours(Scope(constraints, design, transforms), values[at], neighbours, may_stretch=True)
        own = rules.values()
        own[rules.implied(own)] = np.nan
        classes = [len(rules.regions(j, np.arange(0), values[:0])) for j in rules.divided]
        sources = hidden_transforms(own[:, len(design.varying) : -1], classes, [False] * len(classes))
        context = Context.of(_context(design, transforms, weights, neighbours, values[at], panel.times[at]))
        own_transforms = [*(transforms[j] for j in design.varying), *sources, context]
        order = with_hidden_first(design.order, design.varying, rules.divided)
        method = trainer.any_order(
            own, own_transforms, rules, panel.group[at], order, observed=values[:, design.varying]
        )
        return cls(design, structure, transforms, weights, method)

    def fill(
        self,
        values: Floats,
        panel: Panel,
        constraints: Constraints,
        rng: np.random.Generator | None,
        may_stretch: bool = True,
    ) -> Floats:
        """Complete `values`, which are as in `fit`. Without `rng`, by best guesses.

        Rows are filled by bisection: position 0, then the multiples of the highest power of two, and so on. Two rows
        of one round thus have a complete row between them, and a group of n rows takes log n rounds.
        """
        filled, position = values.copy(), panel.position
        rounds = np.where(position > 0, position & -position, 2 * len(values))
        is_ordered = self.design.carried or any(self.design.dynamics[j].trend for j in self._with_gaps(values))
        if rng is None and not is_ordered:
            rounds[:] = 0
        incomplete = np.isnan(values).any(1)
        for turn in np.unique(rounds[incomplete])[::-1]:
            self._carry(filled, panel)
            at = np.flatnonzero(incomplete & (rounds == turn))
            filled[at] = self._fill_rows(filled, panel, at, constraints, rng, may_stretch)
        return filled

    def _carry(self, values: Floats, panel: Panel) -> None:
        """Where a row starts at the last one's end, either gives the other. In place."""
        later = np.flatnonzero(panel.position > 0)
        for start, end in self.design.carried:
            own, last = values[later, start], values[later - 1, end]
            values[later, start], values[later - 1, end] = (
                np.where(np.isnan(own), last, own),
                np.where(np.isnan(last), own, last),
            )

    def _with_gaps(self, values: Floats) -> list[int]:
        return [j for j in self.design.varying if np.isnan(values[:, j]).any()]

    def _fill_rows(
        self,
        values: Floats,
        panel: Panel,
        at: Indices,
        constraints: Constraints,
        rng: np.random.Generator | None,
        may_stretch: bool,
    ) -> Floats:
        design, transforms, constant = self.design, self.transforms, list(self.design.constant)
        visible = np.where(self.structure.inapplicable(values), np.nan, values)
        neighbours = [_neighbours(design, transforms[j], j, visible[:, j], panel, at) for j in design.varying]

        def fill(numbered: Floats) -> Floats:
            """Of rows with their place in `at` as a last column, with an axis for one member before them."""
            rows, some = numbered[0, :, :-1].copy(), numbered[0, :, -1].astype(np.intp)
            rows[:, constant] = np.where(np.isnan(rows), values[at[some]], rows)[:, constant]
            near = [n.take(some) for n in neighbours]
            rules = BetweenNeighbours(Scope(constraints, design, transforms), rows, near, may_stretch)
            context = _context(design, transforms, self.weights, near, rows, panel.times[at[some]])
            return np.column_stack([rules.whole(complete(self.method, rules, context, rules.values(), rng)), some])[
                None
            ]

        numbered = np.column_stack([values[at], np.arange(len(at))])
        return redraw_behind_lifted_gates(self.structure, transforms, numbered, fill(numbered[None]), fill, rng)[
            0, :, :-1
        ]


def complete(
    method: MaskedDiffusion, rules: SubsetConstraints, features: Floats, values: Floats, rng: np.random.Generator | None
) -> Floats:
    """Draws or best guesses from a network, with these `features` as its context."""
    transforms = with_features(method.transforms, features)
    method = MaskedDiffusion(transforms, method.network, method.order, method.autoregressive)
    decoder = rules.decoder(transforms)
    return method.best_guess(values, decoder) if rng is None else method.sample(values, decoder, rng)[0]


def following(design: Design) -> list[int]:
    return [j for j in design.varying if design.dynamics[j].repeats or design.dynamics[j].band]


class BetweenNeighbours(WithinGroups):
    """A trend keeps a value between its neighbours. If they `may_stretch` a number's range, it reaches to them."""

    def __init__(self, scope: Scope, rows: Floats, neighbours: Sequence[Neighbours], may_stretch: bool) -> None:
        super().__init__(scope, rows, following(scope.design))
        self.neighbours, self.may_stretch = dict(zip(self.design.varying, neighbours, strict=True)), may_stretch

    def is_bounded(self, variable: int) -> bool:
        return bool(self.design.dynamics[variable].trend)

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        dynamics, near = self.design.dynamics[variable], self.neighbours[variable]
        if self.may_stretch and limits.low is not None and limits.high is not None and self.table.is_free(variable):
            reached = np.vstack([limits.low, limits.high, near.values[:, at], near.expected[:, at]])
            limits = Limits(np.nanmin(reached, 0), np.nanmax(reached, 0))
        if not dynamics.trend:
            return limits
        low, high = near.values[:: dynamics.trend, at]
        low, high, own = (
            np.nan_to_num(low, nan=-1e300),
            np.nan_to_num(high, nan=1e300),
            self.transforms[variable].variable,
        )
        limits = self.narrowed(variable, limits, Region(low, high))
        if dynamics.strict:
            limits = self.narrowed(
                variable, limits, Region(low + least_change(own, low), high - least_change(own, high))
            )
        return limits

    def regions(self, variable: int, at: Indices, whole: Floats) -> list[Region]:
        earlier, later = self.neighbours[variable].expected[:, at]
        later = np.where(later == earlier, np.nan, later)
        regions = [Region(earlier, earlier), Region(later, later)]
        if band := self.design.dynamics[variable].band:
            regions += [Region(earlier + band[0], earlier + band[1]), Region(later - band[1], later - band[0])]
        return [*regions, Region.apart_from(earlier, later)]


def _neighbours(
    design: Design,
    transform: Transform,
    variable: int,
    column: Floats,
    panel: Panel,
    at: Indices,
    rng: np.random.Generator | None = None,
) -> Neighbours:
    """Of the rows `at`, from the other rows of the column. Training passes `rng`."""
    known, dynamics, shrinkage = ~np.isnan(column), design.dynamics[variable], design.shrinkage[variable]
    scores, group = embed(transform, column), panel.group[at]
    count = panel.sums(known)[group] - known[at]
    mean = (panel.sums(scores)[group] - scores[at]) / (count + shrinkage)[:, None]
    if rng:
        # A network that can tell a large group from the others would read the row's own value out of this mean.
        blur = BLUR * (count >= FEWEST_ROWS_TO_BLUR) * (shrinkage / (1 + shrinkage)) ** 0.5 / (count + shrinkage)
        mean += blur[:, None] * rng.normal(size=mean.shape)
    sides = np.array([side[at] for side in panel.neighbours(known)])
    # A time is placed by its row, or its own value would be among its inputs.
    times = panel.position * design.pace if variable == design.grouping.time else panel.times
    elapsed, present = times[at] - times[sides], sides >= 0
    values = np.where(present, design.on_axis(variable, column[sides]), np.nan)
    expected = dynamics.expected(values, elapsed, at - sides, transform)
    traits = [2 * count / (count + 2) - 1]
    if dynamics.repeats:
        traits.append(2.0 * (expected[0] == expected[1]) - 1)
    if not design.timed:
        return Neighbours(values, expected, mean[..., None], np.column_stack(traits))

    is_number, both = transform.variable.kind == "number", present[0] & present[1]
    distance = np.abs(elapsed) / design.pace
    near = np.array([embed(transform, side) for side in expected]) if is_number else scores[sides]
    near, closeness = (near - mean) * present[..., None], present / (1 + distance)
    share = np.where(both, (distance[0] + 1e-9) / (distance.sum(0) + 2e-9), 0)  # of the way to the later one
    between = near[0] + share[:, None] * (near[1] - near[0])
    if is_number:
        between = embed(transform, values[0] + share * (values[1] - values[0])) - mean
    local, others = _window_sums(np.column_stack([scores, known]), panel, at), count + shrinkage
    alone = np.where(both, 0, present)
    terms = [
        mean,
        between * both[:, None],
        (near[0] + near[1]) * both[:, None],
        (near * alone[..., None]).sum(0),
        (near * (alone * closeness)[..., None]).sum(0),
        (near * (both * closeness)[..., None]).sum(0),
        (local[:, :-1] - mean * local[:, -1:]) / (local[:, -1:] + 4),
    ]
    if not is_nominal(transform):
        # A trend that all groups share.
        centre = (panel.sums(times * known)[group] - times[at] * known[at]) / np.maximum(count, 1)
        since = [(alone * elapsed).sum(0), (times[at] - centre) * count / others]
        terms += [np.arcsinh(time / design.pace)[:, None] * np.ones_like(mean) for time in since]
    gap = np.abs(near[1] - near[0]).sum(1) * both
    traits = [*(4 * closeness - 1.5), np.sqrt(gap) * 2 - 0.5, *traits[1:]]
    if variable == design.grouping.time:
        # The pauses before and after, which a row without a time has too, from its provisional one.
        traits = list(np.log2(present * np.abs(panel.times[at] - panel.times[sides]) / design.pace + 0.25))
    elif is_number:
        traits += list(2 * near.sum(2))
    return Neighbours(values, expected, np.stack(terms, 2), np.column_stack(traits))


def _window_sums(rows: Floats, panel: Panel, at: Indices) -> Floats:
    """Over the other rows of the group that lie within the window."""
    totals, first = np.vstack([rows[:1] * 0, rows.cumsum(0)]), panel.starts[panel.group[at]]
    start, end = np.maximum(at - WINDOW, first), np.minimum(at + WINDOW + 1, first + panel.sizes[panel.group[at]])
    return np.asarray(totals[end] - totals[start] - rows[at])


def _weights(terms: Floats, transform: Transform, column: Floats) -> Floats:
    known: Flags = ~np.isnan(column)
    if not known.any() or not terms.shape[1]:
        return np.zeros(terms.shape[2])
    return regress(terms[known].reshape(-1, terms.shape[2]), embed(transform, column)[known].ravel())[0]


def _context(
    design: Design,
    transforms: Sequence[Transform],
    weights: Sequence[Floats],
    neighbours: Sequence[Neighbours],
    rows: Floats,
    times: Floats,
) -> Floats:
    parts = [part for near, own in zip(neighbours, weights, strict=True) for part in (near.terms @ own, near.traits)]
    return np.hstack([*parts, embed_all(transforms, design.constant, rows), design.seasons(times)])
