"""Draws a group's rows one after another: p(x₁ | c) Π p(x_t | c, x_<t), where c is its size and constant variables.

One autoregressive network draws first rows, and another the later ones. That one sees the last row, and running sums
over all the earlier ones. Where a number repeats or moves little, a hidden variable gives the class of its step. The
number is then drawn within that class, so that both its steps and its own distribution are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from missdiff.groups.dynamics import least_change
from missdiff.groups.features import NO_GROUP_EFFECT, Design, embed_all, owners
from missdiff.groups.grouping import Panel
from missdiff.groups.subsets import Context, Region, SubsetConstraints, hidden_transforms, with_hidden_first
from missdiff.groups.training import Trainer, with_features, without_features
from missdiff.host import isolated
from missdiff.masked.autoregressive import Autoregressive
from missdiff.masked.sampler import draw_in_order
from missdiff.nn.interface import cells_of, generator_from
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.grid import snap
from missdiff.schema.variable import Flags, Floats, Indices, Limits
from missdiff.transforms.calibration import Calibrator
from missdiff.transforms.decoder import Decoder
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

FEWEST_GROUPS, FEWEST_FIRST_ROWS, UNTIMED_FIRST_ROWS = 6, 30, 2000
FEWEST_OBSERVED = 10
# Rows without a time are drawn in batches of this share of those before them, which hardly changes the running sums.
BATCH_SHARE = 1 / 16
ROWS_PER_PASS, ROWS_TO_CALIBRATE = 8192, 4000


@dataclass(frozen=True)
class RowNetwork:
    transforms: list[Transform]  # of the varying variables, the hidden ones and the context
    order: list[int]
    network: Autoregressive

    def draw(self, rules: SubsetConstraints, features: Floats, rng: np.random.Generator) -> Floats:
        """The rows of `rules`, with the varying variables drawn."""
        decoder = rules.decoder(with_features(self.transforms, features))
        return rules.whole(self._complete(rules.values(), decoder, rng))

    def calibrated(self, rules: SubsetConstraints, features: Floats, rng: np.random.Generator) -> "RowNetwork":
        """So that after the real earlier rows, it draws the shares that the real rows of `rules` have.

        If each step keeps a variable's distribution, so does a whole sequence. Without this, the draws would shy away
        from the ends of the safe range, a little more with each row.
        """
        real = rules.values()
        empty = np.full((ROWS_TO_CALIBRATE, real.shape[1]), np.nan)
        empty[:, -1] = np.arange(len(empty)) % len(real)
        calibrator = Calibrator(rules.decoder(with_features(self.transforms, features)), real)
        self._complete(empty, calibrator, rng)
        return replace(self, transforms=without_features(calibrator.transforms))

    @isolated()
    @torch.inference_mode()
    def _complete(self, values: Floats, decoder: Decoder, rng: np.random.Generator) -> Floats:
        device = self.network.layout.device
        generator = generator_from(rng, device)
        for start in range(0, len(values), ROWS_PER_PASS):
            batch = values[start : start + ROWS_PER_PASS]
            filled = torch.from_numpy(batch[None].copy()).to(device)
            cells = cells_of(decoder.transforms, batch[None], device)
            draw_in_order(self.network, cells, filled, np.isnan(batch), self.order, decoder, generator)
            batch[:] = filled[0].cpu().numpy()
        return values


@dataclass(frozen=True)
class SequenceModel:
    design: Design
    transforms: Sequence[Transform]  # of all the table's variables
    first: RowNetwork
    later: RowNetwork

    @classmethod
    def fit(
        cls,
        design: Design,
        transforms: Sequence[Transform],
        constraints: Constraints,
        filled: Floats,
        observed: Flags,
        panel: Panel,
        trainer: Trainer,
    ) -> "SequenceModel":
        """From completed rows in the panel's order. Only the `observed` cells are scored.

        The `constraints` are those of synthetic rows.
        """
        parts = design, transforms, constraints, filled, observed, panel
        return cls(
            design, transforms, _fit_first(*parts, trainer.stage(0, 0.25)), _fit_later(*parts, trainer.stage(0.25, 1))
        )

    def draw(
        self, known: Floats, panel: Panel, sizes: Indices, constraints: Constraints, rng: np.random.Generator
    ) -> Floats:
        """Complete the first rows of groups of these `sizes`.

        The constant variables must be `known`, and the others may be as far as they lead the order.
        """
        design, history, rows, starts = self.design, History(self.design, self.transforms), known.copy(), panel.starts
        fixed = history.of_groups(rows[starts], sizes)
        rules = FirstRows(constraints, design, self.transforms, rows[starts], sizes - 1, self.first.transforms)
        rows[starts] = self.first.draw(rules, fixed, rng)
        last = _applicable(rows[starts], constraints)
        last_scores = history.scores(last)
        totals = history.statistics(last_scores, last_scores, last, last, np.zeros(len(last), np.intp))
        alive, done = np.arange(len(sizes)), 1
        while len(alive := alive[panel.sizes[alive] > done]):
            batch = 1 if design.timed else max(1, int(done * BATCH_SHARE))
            part = Panel.in_file_order(np.repeat(np.arange(len(alive)), np.minimum(panel.sizes[alive] - done, batch)))
            of, position = alive[part.group], done + part.position
            at, left = starts[of] + position, sizes[of] - position - 1
            features = history.features(
                fixed[of], last[of], last_scores[of], totals[of], np.full(len(of), done), sizes[of]
            )
            rows[at] = self.later.draw(
                LaterRows(constraints, design, self.transforms, rows[at], left, last[of]), features, rng
            )
            drawn = _applicable(rows[at], constraints)
            drawn = np.where(np.isnan(drawn), last[of], drawn)
            scores, ends = history.scores(drawn), part.starts + part.sizes - 1
            totals[alive] += part.sums(history.statistics(scores, last_scores[of], drawn, last[of], position))
            last[alive], last_scores[alive], done = drawn[ends], scores[ends], done + batch
        return rows


def _applicable(rows: Floats, constraints: Constraints) -> Floats:
    """Without the latent draws in the cells that do not apply, which later rows must not follow."""
    return np.where(constraints.inapplicable(rows), np.nan, rows)


def _fit_first(
    design: Design,
    transforms: Sequence[Transform],
    constraints: Constraints,
    filled: Floats,
    observed: Flags,
    panel: Panel,
    trainer: Trainer,
) -> RowNetwork:
    varying, groups = design.varying, len(panel.sizes)
    wanted = UNTIMED_FIRST_ROWS if not design.timed else FEWEST_FIRST_ROWS * (groups < FEWEST_GROUPS)
    at = trainer.choose(np.flatnonzero(panel.position <= wanted // groups))
    shown, people = np.where(observed[at], filled[at], np.nan), panel.group[at] if groups >= FEWEST_GROUPS else None
    features = History(design, transforms).of_groups(filled[at], panel.sizes[panel.group[at]])
    own = [*_first_transforms(design, transforms, shown, people, panel.order[at], trainer), Context.of(features)]
    values = np.column_stack([filled[at][:, varying], np.arange(len(at))])
    scored = np.column_stack([observed[at][:, varying], np.zeros(len(at), bool)])
    order = with_hidden_first(design.order, varying, ())
    network = trainer.autoregressive(values, scored, own, panel.group[at], order)
    left = panel.sizes[panel.group[at]] - 1
    rules = FirstRows(constraints, design, transforms, filled[at], left, own)
    return RowNetwork(own, order, network).calibrated(rules, features, trainer.rng)


def _fit_later(
    design: Design,
    transforms: Sequence[Transform],
    constraints: Constraints,
    filled: Floats,
    observed: Flags,
    panel: Panel,
    trainer: Trainer,
) -> RowNetwork:
    varying, history = design.varying, History(design, transforms)
    at = trainer.choose(np.flatnonzero(panel.position > 0))
    sizes, position = panel.sizes[panel.group[at]], panel.position[at]
    rows = panel.carried_forward(_applicable(filled, constraints))
    scores = history.scores(rows)
    totals = panel.sums_before(
        history.statistics(scores, np.roll(scores, 1, 0), rows, np.roll(rows, 1, 0), panel.position)
    )
    features = history.features(
        history.of_groups(rows[at], sizes), rows[at - 1], scores[at - 1], totals[at], position, sizes
    )
    rules = LaterRows(constraints, design, transforms, filled[at], sizes - position - 1, rows[at - 1])
    values, divided = rules.values(), list(rules.divided)
    # A step from an imputed value would teach the imputer's errors.
    counts = observed[at]
    counts[:, divided] &= (observed | constraints.inapplicable(filled))[at - 1][:, divided]
    scored = np.column_stack([counts[:, varying], counts[:, divided], np.zeros(len(at), bool)])
    classes = [len(design.dynamics[j].step_lows) or 2 for j in divided]
    hidden = hidden_transforms(np.where(scored, values, np.nan)[:, len(varying) : -1], classes, [True] * len(divided))
    own = [*(transforms[j] for j in varying), *hidden, Context.of(features)]
    order = with_hidden_first(design.order, varying, divided)
    network = trainer.autoregressive(values, scored & ~rules.implied(values), own, panel.group[at], order)
    return RowNetwork(own, order, network).calibrated(rules, features, trainer.rng)


def stepped(design: Design) -> list[int]:
    return [j for j in design.varying if design.dynamics[j].step_lows or design.dynamics[j].repeats]


def _first_transforms(
    design: Design,
    transforms: Sequence[Transform],
    shown: Floats,
    people: Indices | None,
    rows: Indices,
    trainer: Trainer,
) -> list[Transform]:
    """In first rows, a variable with a trend has a distribution of its own: all may be on day 0."""
    own = {j: transforms[j] for j in design.varying}
    if design.timed:
        seen = (~np.isnan(shown)).sum(0)
        enough = [j for j in own if design.dynamics[j].trend and seen[j] >= min(FEWEST_OBSERVED, len(shown))]
        variables = [transforms[j].variable for j in enough]
        own |= zip(enough, trainer.transforms(variables, shown[:, enough], people, rows), strict=True)
    return [t.trimmed() if isinstance(t, NumericTransform) else t for t in own.values()]


class History:
    """The context of a row, from its group and the rows before it."""

    def __init__(self, design: Design, transforms: Sequence[Transform]) -> None:
        self.design, self.transforms, owner = design, transforms, owners(transforms, design.varying)
        self.shrinkage = np.array(design.shrinkage)[owner]
        self.single = np.flatnonzero((np.bincount(owner)[owner] == 1) & (self.shrinkage < NO_GROUP_EFFECT))
        self.labels = np.array([bool(transforms[j].variable.support) for j in owner[self.single]], bool)
        self.repeating = [
            j for j in design.varying if design.dynamics[j].repeats and design.shrinkage[j] < NO_GROUP_EFFECT
        ]

    def scores(self, rows: Floats) -> Floats:
        return embed_all(self.transforms, self.design.varying, rows)

    def of_groups(self, rows: Floats, sizes: Indices) -> Floats:
        return np.column_stack([embed_all(self.transforms, self.design.constant, rows), self.design.size_score(sizes)])

    def statistics(self, scores: Floats, last_scores: Floats, rows: Floats, last: Floats, position: Indices) -> Floats:
        """What is summed over a group's rows: the scores, how far they move, and whether the values change."""
        moves = np.hstack([np.abs(scores - last_scores)[:, self.single], (rows != last)[:, self.repeating]])
        return np.hstack([scores, moves * (position > 0)[:, None]])

    def features(
        self, fixed: Floats, last: Floats, last_scores: Floats, totals: Floats, position: Indices, sizes: Indices
    ) -> Floats:
        design, count, width = self.design, position[:, None].astype(float), last_scores.shape[1]
        moves, left = totals[:, width:], sizes[:, None] - count
        # A label that has never changed may be one that cannot, as in a school for girls.
        steady = (moves[:, : len(self.single)] < 1e-6)[:, self.labels] * last_scores[:, self.single[self.labels]]
        parts = [
            fixed,
            totals[:, :width] / (count + self.shrinkage),
            2 * moves / (count + 1),
            steady * (count - 1) / (count + 3),
        ]
        parts.append(4 / (count + 1) - 1)
        if design.grouping.time is not None:
            seasons = design.seasons(last[:, design.grouping.time] + design.pace)
            parts += [last_scores, 3 / left - 1.5, 3 * count / sizes[:, None] - 1.5, seasons]
        return np.hstack(parts)


class InSequence(SubsetConstraints):
    """The time, and what rises with it, leaves room for the rows that are `left`."""

    def __init__(
        self,
        table: Constraints,
        design: Design,
        transforms: Sequence[Transform],
        rows: Floats,
        left: Indices,
        divided: Sequence[int],
    ) -> None:
        super().__init__(table, design.axes(transforms), design.varying, rows, divided)
        self.design, self.transforms, self.left = design, transforms, left

    def on_axis(self, variable: int, column: Floats) -> Floats:
        return self.design.on_axis(variable, column)

    def is_bounded(self, variable: int) -> bool:
        return bool(self.design.dynamics[variable].trend)

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        if variable != self.design.grouping.time and not self.design.least_step(variable):
            return limits
        highest = self._highest(variable, limits, self.left[at])
        return self.narrowed(variable, limits, Region(np.full(len(at), -np.inf), highest))

    def _highest(self, variable: int, limits: Limits, left: Indices) -> Floats:
        """The highest value from which the rows that are left can still follow, or else the lowest."""
        if limits.low is not None and limits.high is not None:
            return np.maximum(limits.high - left * self.design.least_step(variable), limits.low)
        dynamics = self.design.dynamics[variable]
        axis = np.sort(self.axes[variable])
        allowed = (
            np.ones((len(left), len(axis)), bool)
            if limits.allowed is None
            else limits.allowed[:, np.argsort(self.axes[variable])]
        )
        highest = len(axis) - 1 - allowed[:, ::-1].argmax(1)
        return np.asarray(axis[np.maximum(highest - left * dynamics.strict, allowed.argmax(1))])


class FirstRows(InSequence):
    """A number keeps to the range of its `own` transform, which is short of the first rows' extremes."""

    def __init__(
        self,
        table: Constraints,
        design: Design,
        transforms: Sequence[Transform],
        rows: Floats,
        left: Indices,
        own: Sequence[Transform],
    ) -> None:
        super().__init__(table, design, transforms, rows, left, ())
        self.spans = {j: t.span(protect=True) for j, t in zip(design.varying, own, strict=False) if t.continuous}

    def is_bounded(self, variable: int) -> bool:
        return variable in self.spans or super().is_bounded(variable)

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        if variable in self.spans:
            low, high = (np.full(len(at), end) for end in self.spans[variable])
            limits = self.narrowed(variable, limits, Region(low, high))
        return super().bounds(variable, at, whole, limits)


class LaterRows(InSequence):
    """Trends and steps, from the `last` values of each row's group."""

    def __init__(
        self,
        table: Constraints,
        design: Design,
        transforms: Sequence[Transform],
        rows: Floats,
        left: Indices,
        last: Floats,
    ) -> None:
        super().__init__(table, design, transforms, rows, left, stepped(design))
        self.last = last

    def bounds(self, variable: int, at: Indices, whole: Floats, limits: Limits) -> Limits:
        dynamics, endless = self.design.dynamics[variable], np.full(len(at), np.inf)
        if dynamics.trend:
            last = self.on_axis(variable, self.last[at, variable])
            for margin in (0, least_change(self.transforms[variable].variable, last))[: 1 + dynamics.strict]:
                edge = last + dynamics.trend * margin
                limits = self.narrowed(
                    variable, limits, Region(edge, endless) if dynamics.trend > 0 else Region(-endless, edge)
                )
        return super().bounds(variable, at, whole, limits)

    def regions(self, variable: int, at: Indices, whole: Floats) -> list[Region]:
        dynamics, own, time = (
            self.design.dynamics[variable],
            self.transforms[variable].variable,
            self.design.grouping.time,
        )
        elapsed = np.zeros(len(at))
        if time is not None and dynamics.per_time:
            elapsed = self.on_axis(time, whole[:, time]) - self.on_axis(time, self.last[at, time])
        expected = dynamics.expected(self.on_axis(variable, self.last[at, variable]), elapsed, 1, own)
        if not dynamics.step_lows:
            return [Region.apart_from(expected), Region(expected, expected)]
        ends = expected + np.array([dynamics.step_lows, dynamics.step_highs])[..., None]
        ends = np.where((ends == expected) | (np.abs(ends) > 1e200), ends, snap(ends.clip(-1e200, 1e200), own.step))
        return list(map(Region, *ends))
