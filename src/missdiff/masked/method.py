"""The default method, from values to values."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from missdiff.errors import MissDiffError
from missdiff.host import isolated
from missdiff.masked.autoregressive import Autoregressive
from missdiff.masked.batches import Batches
from missdiff.masked.loss import AnyOrderObjective, AutoregressiveObjective
from missdiff.masked.network import AnyOrderNetwork
from missdiff.masked.sampler import draw_in_order
from missdiff.nn.hardware import batch_factor
from missdiff.nn.holdout import RowSplit
from missdiff.nn.interface import TrainingTask, cells_of, generator_from, layout_of, seen_in
from missdiff.nn.layout import Cells, TensorLayout
from missdiff.nn.training import UNLIMITED, Monitor, Run, train_together
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.threads import count_workers, even_or_one, side_by_side
from missdiff.transforms.decoder import Decoder, Shifts
from missdiff.transforms.table import Transform

ROWS_PER_PASS = 2048  # enough to amortise Python's overhead, and few enough to stay in the processor's cache
FLOATS_PER_BATCH = 16_000_000
MOST_TIME_FOR_EM = 0.5  # under a deadline
CHEAPER_THAN_EM = 8  # how many times more rows the factor model's start can afford
FEWEST_EVENTS_TO_HOLD_OUT = 10
LEAST_ACTIVATIONS_FOR_THREADS = 16_000  # in a layer; with fewer, threads mostly wait for the interpreter


class Configuration(NamedTuple):
    """What differs between a single model and the members of a multiple imputation."""

    split: type[RowSplit]
    objective: type[AnyOrderObjective]


SINGLE_MODEL = Configuration(RowSplit, AnyOrderObjective)


class MaskedDiffusion:
    """The any-order network imputes. The autoregressive one, where the table's shape allows it, synthesises."""

    def __init__(
        self,
        transforms: Sequence[Transform],
        network: AnyOrderNetwork,
        order: list[int],
        autoregressive: Autoregressive | None = None,
    ) -> None:
        self.transforms, self.network, self.order, self.autoregressive = transforms, network, order, autoregressive
        self.device, self.monitor = network.layout.device, UNLIMITED

    @classmethod
    def fit(cls, task: TrainingTask, options: Mapping[str, Any], configuration: Configuration = SINGLE_MODEL) -> Self:
        """Fit the factor model, and then both networks side by side, for each row of weights."""
        if options:
            raise MissDiffError(f'method="unmask" has no options, but got {", ".join(options)}. Leave them out.')
        layout = layout_of(task.transforms, task.device, task.context)
        _require_context(layout, task.values)
        generator = generator_from(task.rng, task.device)
        cells, seen = cells_of(task.transforms, task.values[None], task.device), seen_in(task.values, task.device)
        weights = torch.from_numpy(task.weights).float().to(task.device)
        plan, switches, first, second = task.plan, task.plan.switches, task.plan.any_order, task.plan.autoregressive
        assert first
        network = AnyOrderNetwork(layout, replace(first.shape, members=len(weights)), generator_from(task.rng))
        order = list(task.order or drawing_order(task.transforms, task.values, task.constraints))
        order.sort(key=lambda variable: variable < len(layout.modelled))  # the context leads

        def head(rows: int) -> tuple[Tensor, Tensor, Tensor]:
            return cells.score[..., :rows], seen[:, layout.score_owner, :rows], weights[:, :rows]

        def refill(network: AnyOrderNetwork, rows: Tensor) -> Cells:
            method = cls(task.transforms, network, order).within(task.monitor)
            filled = method.fill(task.values[rows.cpu().numpy()], task.decoder, task.rng)
            return cells_of(task.transforms, filled, task.device)

        network.base.start_from_pairs(*head(plan.em_rows * max(1, CHEAPER_THAN_EM // len(weights))))
        network.base.fit(*head(plan.em_rows), plan.em_iterations, generator, task.monitor.stage(0, MOST_TIME_FOR_EM))
        split = configuration.split(weights, generator, switches.held_out, task.people)
        if configuration is SINGLE_MODEL and task.people is None:
            split.spare(torch.from_numpy(_holds_a_rare_event(task.values)).to(task.device))
        batches = Batches(layout, cells, seen, split, refill, switches.inverse_probability_weights)
        synthesises = switches.synthesis and not second
        objective = configuration.objective(batches, first.batch, order, synthesises, switches.sparse)
        runs: list[Run[Any]] = [Run(network, objective, first.schedule)]
        autoregressive = None
        if second:
            autoregressive = Autoregressive(layout, order, second.shape, generator_from(task.rng))
            autoregressive.start_from(network.base)
            runs.append(Run(autoregressive, AutoregressiveObjective(batches, second.batch, network), second.schedule))
        train_together(runs, task.monitor, threaded=first.batch * first.shape.width >= LEAST_ACTIVATIONS_FOR_THREADS)
        return cls(task.transforms, network, order, autoregressive)

    def within(self, monitor: Monitor) -> Self:
        limited = copy.copy(self)
        limited.monitor = monitor
        return limited

    def fill(self, values: Floats, decoder: Decoder, rng: np.random.Generator, shifts: Shifts | None = None) -> Floats:
        return self._draw(values, decoder, rng, shifts, None)

    def sample(self, known: Floats, decoder: Decoder, rng: np.random.Generator) -> Floats:
        return self._draw(known, decoder, rng, None, self.autoregressive)

    @isolated()
    @torch.inference_mode()
    def _draw(
        self,
        values: Floats,
        decoder: Decoder,
        rng: np.random.Generator,
        shifts: Shifts | None,
        autoregressive: Autoregressive | None,
    ) -> Floats:
        """The autoregressive network, if given, draws what follows each row's last known cell in the order."""
        result = np.array(np.broadcast_to(values, (self.network.shape.members, *values.shape[-2:])))

        def draw(rows: Indices, generator: torch.Generator) -> None:
            self.monitor.require_time()
            batch = result.take(rows, 1)
            missing, filled = np.isnan(batch[0]), torch.from_numpy(batch).to(self.device)
            trailing, backwards = np.zeros_like(missing), self.order[::-1]
            if autoregressive:
                trailing[:, backwards] = np.logical_and.accumulate(missing[:, backwards], 1)
            # A known value means what it meant in training, even where the decoder's transforms are calibrated.
            cells = cells_of(self.transforms, batch[:1] if values.ndim == 2 else batch, self.device)
            in_order = partial(
                draw_in_order, order=self.order, decoder=decoder, generator=generator, monitor=self.monitor
            )
            in_order(self.network, cells, filled, missing & ~trailing, shifts=shifts)
            if autoregressive and trailing.any():
                if (missing & ~trailing).any():
                    drawn = np.where(missing, filled.cpu().numpy(), np.nan)
                    cells = Cells(*map(torch.add, cells, cells_of(decoder.transforms, drawn, self.device), strict=True))
                in_order(autoregressive, cells, filled, trailing)
            result[:, rows] = filled.cpu().numpy()

        share_per_pass = np.isnan(values).mean() if values.size else 1.0
        # Empty rows share their gains.
        floats_per_row = share_per_pass % 1 * self.network.base.loadings[0].numel()
        batches = self._batches(result[0], share_per_pass, floats_per_row)
        jobs = [partial(draw, rows, generator_from(rng, self.device)) for rows in batches]
        # A subclass, such as the calibrator, may learn from one batch for the next.
        side_by_side(jobs, count_workers(len(jobs), self.device) if type(decoder) is Decoder else 1)
        return result

    @isolated()
    @torch.inference_mode()
    def best_guess(self, values: Floats, decoder: Decoder) -> Floats:
        """One pass of the network gives every missing cell's distribution; the rules then take the guesses in turn."""
        filled = values.copy()
        for rows in self._batches(values, 1.0, 4 * self.network.shape.factors**2):
            batch = values[rows]
            cells, seen = cells_of(self.transforms, batch[None], self.device), seen_in(batch, self.device)
            predict = partial(self.network(cells, seen, exact=True).of_variable, self.network.layout)
            filled[rows] = decoder.complete(batch, self.order, predict, self.device)
        return filled

    def _batches(self, values: Floats, share_per_pass: float, floats_per_row: float) -> list[Indices]:
        """The incomplete rows, in batches of bounded memory. `floats_per_row` is what the factor model needs."""
        _require_context(self.network.layout, values)
        shape, rows = self.network.shape, np.flatnonzero(np.isnan(values).any(1))
        floats_per_row += self.network.input_weight.shape[1] + self.network.output_weight.shape[1]
        wanted = ROWS_PER_PASS / np.clip(share_per_pass, 0.25, 0.5) * batch_factor(self.device)
        size = max(64, int(min(wanted, FLOATS_PER_BATCH / floats_per_row) / shape.members))
        return np.array_split(rows, even_or_one(-(-len(rows) // size))) if len(rows) else []


def _holds_a_rare_event(values: Floats) -> Flags:
    """For each row. To hold out one of a handful of events would take much from the rate that the network learns."""
    holds = np.zeros(len(values), bool)
    for column in values.T:
        if (observed := ~np.isnan(column)).any():
            differs = observed & (column != np.median(column[observed]))
            holds |= differs & (differs.sum() < FEWEST_EVENTS_TO_HOLD_OUT)
    return holds


def _require_context(layout: TensorLayout, values: Floats) -> None:
    if layout.context and np.isnan(values[:, -layout.context :]).any():
        raise ValueError("a context variable is never drawn, and so must have no missing value")


def drawing_order(transforms: Sequence[Transform], values: Floats, constraints: Constraints) -> list[int]:
    """The most often observed variables first, since they are the ones that can drive the others' missing values.

    Among variables observed about as often, categories lead, and those with few classes first.
    """
    observed = (~np.isnan(values)).mean(0)
    tier, leader = np.zeros(len(transforms)), 1.0
    for j in np.argsort(-observed, kind="stable"):
        leader = leader if leader - observed[j] < 0.05 else observed[j]
        tier[j] = -leader
    entropy = [
        -(transform.shares @ np.log(transform.shares)) + 10 * transform.shares[0] * transform.continuous
        for transform in transforms
    ]
    order = sorted(range(len(transforms)), key=lambda j: (tier[j], transforms[j].continuous, entropy[j]))
    return constraints.arranged(order, tier)
