"""The paper's method, from values to values."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from missdiff.errors import MissDiffError
from missdiff.host import isolated
from missdiff.nn.distribution import Predictive
from missdiff.nn.hardware import padded_rows
from missdiff.nn.holdout import RowSplit
from missdiff.nn.interface import TrainingTask, cells_of, generator_from, layout_of, seen_in
from missdiff.nn.layout import TensorLayout
from missdiff.nn.training import UNLIMITED, Monitor, train
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Floats, Indices
from missdiff.score.loss import WEIGHTINGS, NoiseLevels, ScoreObjective
from missdiff.score.network import Denoised, ScoreNetwork
from missdiff.score.sampler import reverse_sde
from missdiff.score.sde import KERNELS
from missdiff.score.space import OFFSET, Space
from missdiff.settings import check_count
from missdiff.transforms.decoder import Decoder, Shifts
from missdiff.transforms.table import Transform

FLOATS_PER_BATCH = 400_000  # few enough to stay in the processor's cache
MOST_PASSES, MOST_REJECTIONS = 1000, 30
REMOTE = math.log(1e-9)


@dataclass(frozen=True)
class Options:
    """What `method_options` can set. docs/paper.md explains each."""

    kernel: str = "vp"
    weighting: str = "plain"
    steps: int = 20
    resample: int = 4

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        names = [option.name for option in fields(cls)]
        if unknown := [name for name in given if name not in names]:
            raise MissDiffError(f'method="score" has no option {unknown[0]!r}. Choose from: {", ".join(names)}.')
        return cls(**given)

    def __post_init__(self) -> None:
        for name, choices in (("kernel", list(KERNELS)), ("weighting", list(WEIGHTINGS))):
            if (value := getattr(self, name)) not in choices:
                raise MissDiffError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
        for name, least in (("steps", 5), ("resample", 0)):
            check_count(name, value := getattr(self, name), least)
            if value > MOST_PASSES:
                raise MissDiffError(f"{name} must be at most {MOST_PASSES}, not {value}.")


class Score:
    def __init__(self, transforms: Sequence[Transform], network: ScoreNetwork, options: Options) -> None:
        self.transforms, self.network, self.options = transforms, network, options
        self.space, self.device = network.space, network.space.layout.device
        self.monitor = UNLIMITED

    @classmethod
    def fit(cls, task: TrainingTask, options: Mapping[str, Any]) -> Self:
        chosen = Options.read(options)
        values = _with_stand_ins(task.values, task.constraints, task.rng)
        cells, seen = cells_of(task.transforms, values[None], task.device), seen_in(values, task.device)[0]
        space = Space(layout_of(task.transforms, task.device))
        space.calibrate(cells, seen)
        plan = task.plan.score
        assert plan
        network = ScoreNetwork(space, plan.shape.width, plan.shape.depth, generator_from(task.rng))
        times = NoiseLevels(KERNELS[chosen.kernel], WEIGHTINGS[chosen.weighting], task.device)
        weights = torch.from_numpy(task.weights).float().to(task.device)
        split = RowSplit(weights, generator_from(task.rng, task.device), task.plan.switches.held_out, task.people)
        train(network, ScoreObjective(space, cells, seen, times, split, plan.batch), plan.schedule, task.monitor)
        return cls(task.transforms, network, chosen)

    def within(self, monitor: Monitor) -> Self:
        limited = copy.copy(self)
        limited.monitor = monitor
        return limited

    @isolated()
    @torch.inference_mode()
    def fill(self, values: Floats, decoder: Decoder, rng: np.random.Generator, shifts: Shifts | None = None) -> Floats:
        """The reverse process cannot take a likelihood, so blank dependents weigh on a gate by rejection sampling."""
        values, generator = values.reshape(values.shape[-2:]), generator_from(rng, self.device)
        filled, pending = values.copy(), np.arange(len(values))
        for _ in range(MOST_REJECTIONS):
            filled[pending], accepted = self._draw(values[pending], decoder, generator), np.ones(len(pending))
            for flag, likelihood in decoder.constraints.likelihoods.items():
                accepted *= np.where(np.isnan(values[pending, flag]), likelihood[filled[pending, flag].astype(int)], 1)
            if not len(pending := pending[rng.random(len(pending)) >= accepted]):
                break
        return filled[None]

    sample = fill

    def _draw(self, values: Floats, decoder: Decoder, generator: torch.Generator) -> Floats:
        filled, options, kernel = values.copy(), self.options, KERNELS[self.options.kernel]
        for rows in self._batches(filled):
            known, mask = self._embed(filled[rows], generator)
            x = reverse_sde(
                self._denoise, kernel, known, mask, generator, steps=options.steps, resample=options.resample
            )
            numbers, blocks = self.space.split(x)
            points = self._distributions(Denoised(numbers, torch.full_like(numbers, 1e-6), blocks))
            drawn = list(map(_with_room_to_move, points, self.space.layout.parts, strict=True))
            filled[rows] = decoder.complete(filled[rows], range(len(drawn)), drawn.__getitem__, self.device, generator)
        return filled

    @isolated()
    @torch.inference_mode()
    def best_guess(self, values: Floats, decoder: Decoder) -> Floats:
        filled, order = values.copy(), range(len(self.transforms))
        # A flag is never observed without its gate, so where both are missing only its overall share can be trusted.
        for flag, likelihood in decoder.constraints.likelihoods.items():
            filled[np.isnan(filled[:, flag]), flag] = np.argmax(self.transforms[flag].shares * likelihood)
        for rows in self._batches(filled):
            predicted = self._distributions(self.network.guess(*self._embed(filled[rows], None)))
            filled[rows] = decoder.complete(filled[rows], order, predicted.__getitem__, self.device, None)
        return filled

    def _batches(self, values: Floats) -> Iterator[Indices]:
        """The incomplete rows, in batches of bounded memory. The last repeats some rows, to have a common size."""
        rows = np.flatnonzero(np.isnan(values).any(1))
        floats = FLOATS_PER_BATCH * (1 if self.device.type == "cpu" else 32)
        size = max(128, floats // sum(self.network.input_weight.shape[1:]))
        batches = (rows[start : start + size] for start in range(0, len(rows), size))
        return (np.resize(batch, min(size, padded_rows(len(batch)))) for batch in batches)

    def _embed(self, values: Floats, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        cells, seen = cells_of(self.transforms, values[None], self.device), seen_in(values, self.device)[0]
        return self.space.embed(cells, seen, generator), self.space.mask(seen)

    def _denoise(self, x: Tensor, alpha: float, sigma: float) -> Tensor:
        self.monitor.require_time()
        return self.network.forward(x / alpha, x.new_full((), sigma / alpha))

    def _distributions(self, denoised: Denoised) -> list[Predictive]:
        """Each variable's distribution, on the scale of its transform."""
        space, certain = self.space, denoised.mean.new_zeros(1, 1, denoised.mean.shape[1])
        mean = (space.centre + space.sd * (denoised.mean - OFFSET))[None]
        log_scale, log_weight = (space.sd * denoised.scale).log()[None], torch.zeros_like(mean)
        classes = space.classes_in(denoised.probability)
        return [
            Predictive(
                Predictive.of_classes(classes[j][None]).log_probability if j in classes else certain,
                *(part[:, space.layout.numbers_of(j)] for part in (log_weight, mean, log_scale)),
            )
            for j in range(len(self.transforms))
        ]


def _with_stand_ins(values: Floats, constraints: Constraints, rng: np.random.Generator) -> Floats:
    """Put a random value of its column in each cell that does not apply. It is blanked again in every result.

    As a placeholder it would teach that a complete row, which is what gets drawn, always has its gates open. The
    stand-ins are missing as often as the cells that apply, or complete rows would favour a closed gate.
    """
    filled, closed = values.copy(), constraints.inapplicable(values)
    for j in np.flatnonzero(closed.any(0)):
        filters = [k for gate in constraints.flags.values() if j in gate.dependents for k in gate.filters]
        is_open = ~closed[:, j] & ~np.isnan(values[:, filters]).any(1)
        missing_rate = np.isnan(values[is_open, j]).sum() / max(is_open.sum(), 1)
        stand_ins = rng.choice(values[~np.isnan(values[:, j]), j], closed[:, j].sum())
        filled[closed[:, j], j] = np.where(rng.random(len(stand_ins)) < missing_rate, np.nan, stand_ins)
    return filled


def _with_room_to_move(drawn: Predictive, layout: TensorLayout) -> Predictive:
    """Add a remote second choice, for a draw that the limits forbid: a level by its share, or a number close by."""
    classes = torch.arange(layout.classes, device=layout.device)[:, None]
    second = (classes == 0).log() if layout.numbers else layout.log_share
    first = classes == drawn.log_probability.max(1, keepdim=True).indices
    return Predictive(
        torch.where(first, 0.0, second + REMOTE),
        torch.cat([drawn.log_weight, drawn.log_weight + REMOTE], 1),
        drawn.mean.repeat(1, 2, 1),
        torch.cat([drawn.log_scale, torch.full_like(drawn.log_scale, math.log(0.3))], 1),
    )
