"""Trains the networks of a grouped table, one after another, within one budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch

from missdiff.groups.features import SCEPTICISM, regress
from missdiff.groups.step_odds import Division, StepObjective
from missdiff.groups.subsets import Context, SubsetConstraints
from missdiff.masked.autoregressive import Autoregressive, AutoregressiveShape
from missdiff.masked.batches import Batches, Refill
from missdiff.masked.loss import AutoregressiveObjective
from missdiff.masked.method import MaskedDiffusion
from missdiff.nn.holdout import RowSplit
from missdiff.nn.interface import TrainingTask, cells_of, generator_from, layout_of
from missdiff.nn.training import Monitor, Schedule, train
from missdiff.plan import FitPlan, NetworkPlan, choose_switches, make_plan, restrained
from missdiff.privacy.holders import Holders
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats, Indices, Variable
from missdiff.settings import Settings
from missdiff.transforms.table import Transform, fit_transforms

MOST_ROWS, MOST_ROWS_TO_REGRESS = 100_000, 10_000
FEWEST_GROUPS_TO_SPLIT = 6
LEAST_SD = 1e-3
SCEPTICISM_UNDER_RESTRAINT = 3.0  # added, since each slope that fits chance shows who was among a few people
# The autoregressive networks' sizes at these row counts, as in the plan of a flat table.
ROWS = (200, 1000, 10_000, 30_000)
ROWS_AT_UNIT_DECAY, DECAYS = 7000, (0.1, 10)


@dataclass(frozen=True)
class Trainer:
    settings: Settings
    device: torch.device
    monitor: Monitor
    rng: np.random.Generator
    plans: list[FitPlan] = field(default_factory=list)
    holders: Holders | None = None  # in a linked table, where a person may have several groups
    people: Indices | None = None  # and then, whose each group is

    def transforms(
        self, variables: Sequence[Variable], values: Floats, groups: Indices | None, rows: Indices
    ) -> list[Transform]:
        """From the `values` of these `rows` of the table."""
        if self.holders:
            return self.holders.take(rows).fit_transforms(variables, values, self.settings.rare, self.rng)
        return fit_transforms(variables, values, groups, self.settings.rare, self.rng)

    def stage(self, start: float, end: float) -> "Trainer":
        return replace(self, monitor=self.monitor.stage(start, end))

    def choose(self, rows: Indices) -> Indices:
        """Those to train on, in random order."""
        return self.rng.permutation(rows)[:MOST_ROWS]

    def any_order(
        self,
        values: Floats,
        transforms: Sequence[Transform],
        rules: SubsetConstraints,
        groups: Indices,
        order: Sequence[int],
        observed: Floats,
    ) -> MaskedDiffusion:
        """`observed` shows how much of the table is missing, which `values` overstate."""
        people, count = self._people(groups)
        settings = replace(self.settings, impute_only=True)
        plan = make_plan(choose_switches(observed, count, settings, 1), transforms, len(values), settings, 1)
        self.plans.append(plan)
        parts = np.ones((1, len(values))), transforms, cast(Constraints, rules), plan, self.device, self.monitor
        method = MaskedDiffusion.fit(TrainingTask(values, *parts, self.rng, people, context=1, order=order), {})
        method.transforms = without_features(transforms)
        return method

    def autoregressive(
        self,
        values: Floats,
        scored: Flags,
        transforms: Sequence[Transform],
        groups: Indices,
        order: list[int],
        divisions: Sequence[Division] = (),
        implied: Flags | bool = False,
    ) -> Autoregressive:
        """From complete rows, of which only the `scored` cells count in the loss.

        Those that are `implied` by their step's class count only through its odds, if that is one of the `divisions`.
        """
        people, count = self._people(groups)
        switches = choose_switches(values, count, self.settings, 1)
        scepticism = SCEPTICISM + SCEPTICISM_UNDER_RESTRAINT * switches.restraint
        restraint = 0.0 if people is None else switches.restraint
        plan = restrained(_autoregressive_plan(len(values), self.settings.effort), restraint)
        self.plans.append(FitPlan(len(values), switches, autoregressive=plan))
        layout, cells = layout_of(transforms, self.device, context=1), cells_of(transforms, values[None], self.device)
        network = Autoregressive(layout, order, plan.shape, generator_from(self.rng))
        scores = cells.score[0].T.cpu().numpy()[:MOST_ROWS_TO_REGRESS]
        # The rows in which a number stayed would narrow its regression, and with it the other rows' steps.
        tied = [division.variable for division in divisions if not transforms[division.variable].continuous]
        is_tied = np.isin(np.arange(len(transforms)), tied)
        regressed, scored = scored & (is_tied | np.logical_not(implied)), scored & np.logical_not(implied)
        _start_from_regressions(network, scores, regressed[:MOST_ROWS_TO_REGRESS], scepticism)
        weights = torch.ones(1, len(values), device=self.device)
        split = RowSplit(weights, generator_from(self.rng, self.device), switches.held_out, people)
        seen = torch.from_numpy(scored.T.copy())[None].to(self.device)
        batches = Batches(layout, cells, seen, split, cast(Refill, None))
        if divisions:
            objective = StepObjective(batches, plan.batch, divisions)
            objective.prepare(network)
            train(network, objective, plan.schedule, self.monitor)
            # Only training masks the inputs.
            network.input_weight.detach().mul_(network.visible)
        else:
            train(network, AutoregressiveObjective(batches, plan.batch, None), plan.schedule, self.monitor)
        return network

    def _people(self, groups: Indices) -> tuple[Indices | None, int]:
        """Codes for the hold-out, and their number. Of very few people, rows are held out."""
        distinct, codes = np.unique(groups if self.people is None else self.people[groups], return_inverse=True)
        return (codes, len(distinct)) if len(distinct) >= FEWEST_GROUPS_TO_SPLIT else (None, len(groups))


def with_features(transforms: Sequence[Transform], features: Floats) -> list[Transform]:
    return [*transforms[:-1], Context.of(features)]


def without_features(transforms: Sequence[Transform]) -> list[Transform]:
    """A fitted model keeps nothing of the training rows' context."""
    return with_features(transforms, np.empty((0, transforms[-1].class_scores.shape[1])))


def _autoregressive_plan(rows: int, effort: float) -> NetworkPlan[AutoregressiveShape]:
    """The context gives these networks many inputs and no fresh draws, so they need far more decay than a flat one."""

    def by_rows(*sizes: float) -> float:
        return float(np.interp(np.log(rows), np.log(ROWS), sizes))

    shape = AutoregressiveShape(
        width=8 * round(by_rows(2, 3, 4, 6)),
        depth=1 if rows < 6000 else 2,
        components=round(by_rows(4, 6, 8, 8)),
        frequencies=round(by_rows(1, 2, 5, 6)),
    )
    steps, rounds = max(20, round(by_rows(60, 170, 650, 1200) * effort)), 10
    schedule = Schedule(
        steps,
        learning_rate=0.016,
        weight_decay=float(np.clip(ROWS_AT_UNIT_DECAY / rows, *DECAYS)),
        rounds=rounds,
        tolerance=by_rows(0, 0.05, 0.1, 0.1) / rounds,
        longest_rotated_side=100,
    )
    return NetworkPlan(shape, schedule, batch=32 * round(by_rows(2, 4, 8, 10)))


@torch.no_grad()
def _start_from_regressions(network: Autoregressive, scores: Floats, scored: Flags, scepticism: float) -> None:
    """Regress each variable's scores on the earlier ones, in the rows where it counts."""
    layout, scores = network.layout, scores.astype(np.float64)
    position = network.position[layout.score_owner].cpu().numpy()
    slopes, intercept = np.zeros((layout.scores, layout.scores)), np.zeros(layout.scores)
    sd, margins = np.ones(layout.scores), np.array([intercept, np.ones(layout.scores)])
    for variable in range(len(layout.modelled)):
        own = layout.scores_of(variable)
        if own.start == own.stop:
            continue
        rows, earlier = (
            scores[scored[:, variable]] if scored[:, variable].sum() > 2 else scores,
            position < position[own.start],
        )
        for score in range(own.start, own.stop):
            slopes[score, earlier], intercept[score], sd[score] = regress(rows[:, earlier], rows[:, score], scepticism)
        margins[:, own] = rows[:, own].mean(0), rows[:, own].std(0)
    margins[1] = np.maximum(margins[1], LEAST_SD)
    for buffer, values in zip(
        (network.slopes, network.intercept, network.sd, network.margins),
        (slopes, intercept, np.maximum(sd, LEAST_SD), margins),
        strict=True,
    ):
        buffer.copy_(torch.from_numpy(values).reshape(buffer.shape))
    # The initial weights allow for a few inputs from each earlier variable, and the context has many.
    context = network.layout.scores - network.layout.modelled.scores
    earlier_inputs = 3 * network.position[: len(layout.modelled), None, None] + 1
    network.input_weight.mul_((earlier_inputs / (earlier_inputs + 2 * context)).sqrt())
