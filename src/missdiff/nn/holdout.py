"""Which rows each member trains on, and which it holds out."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MOST_HELD_OUT = 1000


class RowSplit:
    """Splits rows with weights of shape (members, rows), and keeps each person's rows on one side.

    `count` people are held out. If that is 0, the training rows stand in for held-out ones.
    """

    def __init__(
        self, weight: Tensor, generator: torch.Generator, count: int, people: NDArray[np.intp] | None = None
    ) -> None:
        self.weight, self.generator = weight, generator
        order = self._shuffle(weight.shape)
        if people is not None:
            held_out = self._shuffle((1, int(people.max()) + 1))[0, :count]
            chosen = torch.from_numpy(np.isin(people, held_out.cpu().numpy()))
            order = order.gather(1, (~chosen.to(order.device)[order]).argsort(dim=1, stable=True))
            count = int(chosen.sum())
        self.held_out, self.training = order[:, : min(count, MOST_HELD_OUT)] if count else order, order[:, count:]

    def spare(self, is_needed: Tensor) -> None:
        """Give these of a single model's held-out rows back to training, unless that leaves too few to judge by."""
        moved = is_needed[self.held_out[0]] & ~torch.isin(self.held_out[0], self.training[0])
        if moved.float().mean() < 0.5:
            self.training = torch.cat([self.training, self.held_out[:, moved]], 1)
            self.held_out = self.held_out[:, ~moved]

    def pool(self, most: int) -> Tensor:
        """Up to `most` training rows, the same for as long as they all fit."""
        if self.training.shape[1] <= most:
            return self.training
        return self.training.gather(1, self._shuffle(self.training.shape)[:, :most])

    def batches(self, pool: Tensor, steps: int, size: int) -> Tensor:
        """(steps, members, size) positions in `pool`, each as often as its weight asks, by systematic resampling."""
        edges = self.weight.gather(1, pool).double().cumsum(1)
        marks = (self._shuffle((len(pool), steps * size)) + self._uniform((len(pool), 1))).double() / (steps * size)
        positions = torch.searchsorted(edges, marks * edges[:, -1:]).clamp(max=pool.shape[1] - 1)
        return positions.view(len(pool), steps, size).transpose(0, 1)

    def _uniform(self, shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def _shuffle(self, shape: tuple[int, ...]) -> Tensor:
        generator = self.generator
        return torch.stack(
            [torch.randperm(shape[1], generator=generator, device=generator.device) for _ in range(shape[0])]
        )
