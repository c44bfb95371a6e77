"""Draws a group's rows one after another: p(x₁ | c) Π p(x_t | c, x_<t), where c is its size and constant variables.

One autoregressive network draws first rows, and another the later ones. That one sees the last row, and running sums
over all the earlier ones. Where a number repeats or moves little, a hidden variable gives the class of its step. The
number is then drawn within that class, so that both its steps and its own distribution are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from missdiff.groups.effects import draw_effects, transform_of
from missdiff.groups.features import Design
from missdiff.groups.grouping import Panel
from missdiff.groups.history import History
from missdiff.groups.step_odds import Division, StepSampler
from missdiff.groups.steps import FirstRows, LaterRows, Scope
from missdiff.groups.subsets import Context, SubsetConstraints, hidden_transforms, with_hidden_first
from missdiff.groups.training import Trainer, with_features, without_features
from missdiff.host import isolated
from missdiff.masked.autoregressive import Autoregressive
from missdiff.masked.sampler import draw_in_order
from missdiff.nn.interface import cells_of, generator_from
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.transforms.calibration import Calibrator
from missdiff.transforms.decoder import Decoder
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform, spans

FEWEST_GROUPS, FEWEST_FIRST_ROWS, UNTIMED_FIRST_ROWS = 6, 30, 2000
FEWEST_OBSERVED = 10
# Rows without a time are drawn in batches of this share of those before them, which hardly changes the running sums.
BATCH_SHARE = 1 / 16
ROWS_PER_PASS, ROWS_TO_CALIBRATE = 8192, 4000


class RealSequences(NamedTuple):
    history: History
    constraints: Constraints  # of synthetic rows
    filled: Floats  # in the panel's order
    observed: Flags
    panel: Panel
    fixed: Floats  # each group's features


@dataclass(frozen=True)
class RowNetwork:
    transforms: list[Transform]  # of the varying variables, the hidden ones and the context
    order: list[int]
    network: Autoregressive

    def draw(self, rules: SubsetConstraints, features: Floats, rng: np.random.Generator) -> Floats:
        """The rows of `rules`, with the varying variables drawn."""
        decoder = rules.decoder(with_features(self.transforms, features))
        return rules.whole(self._complete(rules, rules.values(), decoder, rng))

    def calibrated(
        self, rules: SubsetConstraints, real: Floats, features: Floats, rng: np.random.Generator
    ) -> "RowNetwork":
        """So that after the real earlier rows, it draws the shares that the `real` values have.

        If each step keeps a variable's distribution, so does a whole sequence. Without this, the draws would shy away
        from the ends of the safe range, a little more with each row.
        """
        empty = np.full((ROWS_TO_CALIBRATE, real.shape[1]), np.nan)
        empty[:, -1] = np.arange(len(empty)) % len(real)
        calibrator = Calibrator(rules.decoder(with_features(self.transforms, features)), real)
        self._complete(rules, empty, calibrator, rng)
        return replace(self, transforms=without_features(calibrator.transforms))

    @isolated()
    @torch.inference_mode()
    def _complete(self, rules: SubsetConstraints, values: Floats, decoder: Decoder, rng: np.random.Generator) -> Floats:
        device = self.network.layout.device
        generator = generator_from(rng, device)
        for start in range(0, len(values), ROWS_PER_PASS):
            batch = values[start : start + ROWS_PER_PASS]
            filled = torch.from_numpy(batch[None].copy()).to(device)
            cells = cells_of(decoder.transforms, batch[None], device)
            sampler = StepSampler(self.network, _tied(self.transforms, rules), rules, decoder.transforms, filled)
            draw_in_order(sampler, cells, filled, np.isnan(batch), self.order, decoder, generator)
            batch[:] = filled[0].cpu().numpy()
        return values


@dataclass(frozen=True)
class SequenceModel:
    design: Design
    transforms: Sequence[Transform]  # of all the table's variables
    effects: RowNetwork | None  # of clusters, whose rows have no time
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
        history, effects = History(design, transforms), None
        fixed = history.of_groups(filled[panel.starts], panel.sizes)
        if not design.timed:
            # The rows are drawn as exchangeable, and a file that is sorted by a column would teach it a trend.
            at = np.lexsort([trainer.rng.random(len(filled)), panel.group])
            filled, observed, panel = filled[at], observed[at], Panel(panel.order[at], panel.sizes, panel.times)
            scores = history.scores(_applicable(filled, constraints))
            if (drawn := draw_effects(scores, history.is_number, panel, trainer.rng)).size:
                effects, fixed = _fit_effects(drawn, fixed, trainer.stage(0, 0.1)), np.hstack([fixed, drawn])
        real = RealSequences(history, constraints, filled, observed, panel, fixed)
        first = _fit_first(real, trainer.stage(0.1, 0.3))
        return cls(design, transforms, effects, first, _fit_later(real, trainer.stage(0.3, 1)))

    def draw(
        self, known: Floats, panel: Panel, sizes: Indices, constraints: Constraints, rng: np.random.Generator
    ) -> Floats:
        """Complete the first rows of groups of these `sizes`.

        The constant variables must be `known`, and the others may be as far as they lead the order.
        """
        design, history, rows, starts = self.design, History(self.design, self.transforms), known.copy(), panel.starts
        fixed = history.of_groups(rows[starts], sizes)
        if self.effects:
            own = self.effects.transforms[:-1]
            effects = self.effects.draw(_in_no_rule(own, np.full((len(fixed), len(own)), np.nan)), fixed, rng)
            fixed = np.hstack([fixed, effects])
        rules = FirstRows(Scope(constraints, design, self.transforms), rows[starts], sizes - 1, self.first.transforms)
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
                LaterRows(Scope(constraints, design, self.transforms), rows[at], left, last[of]), features, rng
            )
            drawn = _applicable(rows[at], constraints)
            drawn = np.where(np.isnan(drawn), last[of], drawn)
            scores, ends = history.scores(drawn), part.starts + part.sizes - 1
            totals[alive] += part.sums(history.statistics(scores, last_scores[of], drawn, last[of], position))
            last[alive], last_scores[alive], done = drawn[ends], scores[ends], done + batch
        return rows


def _tied(transforms: Sequence[Transform], rules: SubsetConstraints) -> list[int]:
    """The hidden variables whose odds follow their value's distribution. That takes the place of a regression."""
    return [own for own in range(len(rules.variables), len(transforms) - 1) if not transforms[own].class_scores.size]


def _applicable(rows: Floats, constraints: Constraints) -> Floats:
    """Without the latent draws in the cells that do not apply, which later rows must not follow."""
    return np.where(constraints.inapplicable(rows), np.nan, rows)


def _fit_effects(effects: Floats, fixed: Floats, trainer: Trainer) -> RowNetwork:
    count, at = effects.shape[1], trainer.choose(np.arange(len(effects)))
    own: list[Transform] = [
        *(transform_of(effect, trainer.settings.rare) for effect in effects.T),
        Context.of(fixed[at]),
    ]
    rules, order = _in_no_rule(own[:-1], effects[at]), [count, *range(count)]
    network = trainer.autoregressive(rules.values(), np.ones((len(at), count + 1), bool), own, at, order)
    return RowNetwork(own, order, network).calibrated(rules, rules.values(), fixed[at], trainer.rng)


def _in_no_rule(transforms: Sequence[Transform], rows: Floats) -> SubsetConstraints:
    ranges = Constraints([t.variable for t in transforms], (), (), spans(transforms, protect=True), protect=True)
    return SubsetConstraints(ranges, (), range(len(transforms)), rows)


def _fit_first(real: RealSequences, trainer: Trainer) -> RowNetwork:
    history, constraints, filled, observed, panel, fixed = real
    design, transforms = history.design, history.transforms
    varying, groups = design.varying, len(panel.sizes)
    wanted = UNTIMED_FIRST_ROWS if not design.timed else FEWEST_FIRST_ROWS * (groups < FEWEST_GROUPS)
    at = trainer.choose(np.flatnonzero(panel.position <= wanted // groups))
    shown, people = np.where(observed[at], filled[at], np.nan), panel.group[at] if groups >= FEWEST_GROUPS else None
    features = fixed[panel.group[at]]
    own = [*_first_transforms(design, transforms, shown, people, panel.order[at], trainer), Context.of(features)]
    values = np.column_stack([filled[at][:, varying], np.arange(len(at))])
    scored = np.column_stack([observed[at][:, varying], np.zeros(len(at), bool)])
    order = with_hidden_first(design.order, varying, ())
    network = trainer.autoregressive(values, scored, own, panel.group[at], order)
    left = panel.sizes[panel.group[at]] - 1
    rules = FirstRows(Scope(constraints, design, transforms), filled[at], left, own)
    return RowNetwork(own, order, network).calibrated(rules, values, features, trainer.rng)


def _fit_later(real: RealSequences, trainer: Trainer) -> RowNetwork:
    history, constraints, filled, observed, panel, fixed = real
    design, transforms, varying = history.design, history.transforms, history.design.varying
    at = trainer.choose(np.flatnonzero(panel.position > 0))
    sizes, position = panel.sizes[panel.group[at]], panel.position[at]
    rows = panel.carried_forward(_applicable(filled, constraints))
    scores = history.scores(rows)
    totals = panel.sums_before(
        history.statistics(scores, np.roll(scores, 1, 0), rows, np.roll(rows, 1, 0), panel.position)
    )
    features = history.features(fixed[panel.group[at]], rows[at - 1], scores[at - 1], totals[at], position, sizes)
    rules = LaterRows(Scope(constraints, design, transforms), filled[at], sizes - position - 1, rows[at - 1])
    values, divided = rules.values(), list(rules.divided)
    # A step from an imputed value would teach the imputer's errors.
    counts = observed[at]
    counts[:, divided] &= (observed | constraints.inapplicable(filled))[at - 1][:, divided]
    scored = np.column_stack([counts[:, varying], counts[:, divided], np.zeros(len(at), bool)])
    classes = [len(design.dynamics[j].step_lows) or 2 for j in divided]
    hidden = hidden_transforms(np.where(scored, values, np.nan)[:, len(varying) : -1], classes, [True] * len(divided))
    for k, j in enumerate(divided):
        # Levels that share a class would need the odds of each, in every row.
        if design.dynamics[j].is_open and len(transforms[j].shares) >= len(transforms[j].variable.support):
            hidden[k] = replace(hidden[k], class_scores=hidden[k].class_scores[:, :0])
    own: list[Transform] = [*(transforms[j] for j in varying), *hidden, Context.of(features)]
    divisions = [Division.of(rules, tied, own, values, trainer.device) for tied in _tied(own, rules)]
    order = with_hidden_first(design.order, varying, divided)
    network = trainer.autoregressive(values, scored, own, panel.group[at], order, divisions, rules.implied(values))
    values[:, len(varying) : -1][~counts[:, divided]] = np.nan
    return RowNetwork(own, order, network).calibrated(rules, values, features, trainer.rng)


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
