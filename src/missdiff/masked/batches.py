"""The rows that the default method trains on, round by round."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from missdiff.masked.network import AnyOrderNetwork
from missdiff.missingness.propensity import Propensity
from missdiff.nn.hardware import batch_factor
from missdiff.nn.holdout import RowSplit
from missdiff.nn.layout import Cells, TensorLayout, take

# Completes the rows at these positions, of shape (rows,), with each member's own draws.
Refill = Callable[[AnyOrderNetwork, Tensor], Cells]

MOST_POOLED_ROWS = 40_000
PROPENSITY_FITS = 3
INPUTS_AT_ONCE, MOST_STEPS_AT_ONCE = 700_000, 8


class Batch(NamedTuple):
    cells: Cells
    weight: Tensor  # (members, variables, rows): of each cell in the loss; 0 if it is missing or context
    jitter: Tensor


class Batches:
    """Missing cells come to hold the model's own draws, as inputs only, so that no network sees their pattern."""

    def __init__(
        self, layout: TensorLayout, cells: Cells, seen: Tensor, split: RowSplit, refill: Refill, weighted: bool = True
    ) -> None:
        self.layout, self.cells, self.seen, self.split, self.refill = layout, cells, seen, split, refill
        self.weighted, self.complete, self.refills = weighted, bool(seen.all()), 0
        self.propensity: Propensity | None = None
        self.pool = split.pool(MOST_POOLED_ROWS)

    def renew(self, network: AnyOrderNetwork | None, rows_needed: int) -> None:
        """Choose the rows for the steps to come. With a `network`, impute their missing values anew."""
        self.pool = self.split.pool(min(MOST_POOLED_ROWS, rows_needed))
        if network is None or self.seen.all():
            return
        rows = torch.cat([self.pool, self.split.held_out], 1).unique()
        drawn = self.refill(network, rows)
        if not self.refills:
            self.cells = Cells(*(part.repeat(network.shape.members, 1, 1) for part in self.cells))
            self.complete = True
        for part, new in zip(self.cells, drawn, strict=True):
            part[:, :, rows] = new
        if self.weighted and (not self.refills or (self.propensity and self.refills < PROPENSITY_FITS)):
            propensity = Propensity(self.layout, drawn, self.seen[:, :, rows])
            self.propensity = propensity if propensity.matters else None
        self.refills += 1

    def fork(self) -> "Batches":
        """The present rows with a generator of their own, for a network that trains on another thread."""
        forked, generator = copy.copy(self), self.split.generator
        seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
        forked.split = copy.copy(self.split)
        forked.split.generator = torch.Generator(generator.device).manual_seed(seed)
        return forked

    def for_training(self, steps: int, size: int, inputs: int) -> Iterator[Batch]:
        """Each holds the rows of several steps, since what is done for so few rows costs mostly overhead."""
        together = min(max(INPUTS_AT_ONCE // (len(self.pool) * size * inputs), 1), MOST_STEPS_AT_ONCE)
        together *= batch_factor(self.layout.device)
        rows = self.pool.gather(1, self.split.batches(self.pool, steps, size).transpose(0, 1).flatten(1))
        return map(self.take, rows.split(together * size, 1))

    def held_out(self, size: int, least: int) -> list[Batch]:
        """The held-out rows in batches, repeated to make `least` of them, since each copy gets noise of its own."""
        rows = self.split.held_out
        batches = [(part, self.take(part)) for part in rows.repeat(1, -(-least // rows.shape[1])).split(size, 1)]
        return [
            batch._replace(weight=batch.weight * self.split.weight.gather(1, part)[:, None]) for part, batch in batches
        ]

    def take(self, rows: Tensor) -> Batch:
        jitter = self.uniform(len(rows), self.layout.modelled.numbers, rows.shape[1]) - 0.5
        return Batch(self.cells.take(rows), (take(self.seen, rows) & ~self.layout.is_context).float(), jitter)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.split.generator, device=self.layout.device)
