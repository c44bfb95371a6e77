"""Masked denoising score matching (Ouyang, Xie, Li and Cheng, arXiv 2307.00467)."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from missdiff.nn.hardware import batch_factor
from missdiff.nn.holdout import RowSplit
from missdiff.nn.layout import Cells
from missdiff.score.network import ScoreNetwork
from missdiff.score.sde import LEAST_NOISE, Kernel
from missdiff.score.space import Space, gaussian_like

Weighting = Callable[[Kernel, Tensor], Tensor]

# λ(t). The plain one makes the loss the squared error of the predicted noise.
WEIGHTINGS: dict[str, Weighting] = {
    "plain": lambda kernel, t: kernel.sigma(t).square(),
    "likelihood": lambda kernel, t: kernel.g_squared(t),
}
TIME_POINTS = 4096
HELD_OUT_BATCHES = 8


class NoisyBatch(NamedTuple):
    clean: Tensor  # x(0): (coordinates, rows), as are the next two
    mask: Tensor
    noisy: Tensor  # x(t) / α
    noise: Tensor  # σ / α: (rows,), as is the next
    weight: Tensor


def masked_loss(denoised: Tensor, batch: NoisyBatch) -> Tensor:
    """E λ ‖(s − ∇ log p(x(t) | x(0))) ⊙ m‖², in which s − ∇ log p = α (D − x(0)) / σ²."""
    return ((denoised - batch.clean).where(batch.mask, 0.0).square().sum(0) * batch.weight).mean()


class NoiseLevels:
    """Draws t where the network has most to learn, with weights that keep the loss that of a uniform t."""

    def __init__(self, kernel: Kernel, weighting: Weighting, device: torch.device) -> None:
        first = float(kernel.time_at(torch.tensor(LEAST_NOISE, dtype=torch.float64)))
        t = torch.linspace(first, 1, TIME_POINTS, dtype=torch.float64)
        alpha, sigma = kernel.alpha(t), kernel.sigma(t)
        noise, weight = sigma / alpha, weighting(kernel, t) * alpha**2 / sigma**4
        # With little noise a cell speaks for itself, and with much the other cells say nothing.
        to_learn = noise**3 / (1 + noise**2) ** 2
        probability = weight * to_learn / (weight * to_learn).sum()
        # This is weight / probability up to a constant, which the optimizer does not see.
        self.noise, self.weight, self.edges = (
            v.float().to(device) for v in (noise, 1 / to_learn, probability.cumsum(0))
        )

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The noise at `count` times, and the weight of ‖D − x(0)‖² at each."""
        marks = torch.rand(count, generator=generator, device=self.edges.device)
        at = torch.searchsorted(self.edges, marks).clamp(max=TIME_POINTS - 1)
        return self.noise[at], self.weight[at]


class ScoreObjective:
    def __init__(
        self, space: Space, cells: Cells, seen: Tensor, times: NoiseLevels, split: RowSplit, batch: int
    ) -> None:
        self.space, self.cells, self.seen, self.times = space, cells, seen, times
        self.split, self.batch_size = split, batch
        count = HELD_OUT_BATCHES * batch
        rows = split.held_out[0].repeat(math.ceil(count / split.held_out.shape[1]))[:count]
        self.held_out = [self._batch(part) for part in rows.split(batch)]

    def renew_rows(self, network: ScoreNetwork, index: int, steps: int) -> None:
        """The rows never change."""

    def begin_round(self, network: ScoreNetwork, steps: int) -> Iterator[NoisyBatch]:
        pool, size = self.split.training, self.batch_size
        rows = pool[0, self.split.batches(pool, steps, size).flatten()]
        for together in map(self._batch, rows.split(size * batch_factor(pool.device))):
            yield from map(NoisyBatch, *(part.split(size, -1) for part in together), strict=True)

    def backpropagate(self, network: ScoreNetwork, batch: Sequence[Tensor]) -> None:
        torch.autograd.backward(self.loss(network, NoisyBatch(*batch)).sum())

    def held_out_loss(self, network: ScoreNetwork) -> Tensor:
        return torch.stack([self.loss(network, batch) for batch in self.held_out]).mean(0)

    def loss(self, network: ScoreNetwork, batch: NoisyBatch) -> Tensor:
        return masked_loss(network(batch.noisy, batch.noise), batch)[None] / len(self.seen)

    def _batch(self, rows: Tensor) -> NoisyBatch:
        generator, seen = self.split.generator, self.seen[:, rows]
        clean = self.space.embed(self.cells.take(rows[None]), seen, generator)
        noise, weight = self.times.draw(len(rows), generator)
        return NoisyBatch(
            clean, self.space.mask(seen), clean.addcmul(gaussian_like(clean, generator), noise), noise, weight
        )
