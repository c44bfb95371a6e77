"""The default method's loss: hide cells, and score the hidden ones that were really observed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from missdiff.diffusion.cells import Cells, Layout, take
from missdiff.diffusion.gaps import Propensity
from missdiff.diffusion.network import Conditional, UnmaskNetwork
from missdiff.diffusion.rows import RowSplit
from missdiff.knobs import K

# Completes the rows at these positions, of shape (rows,), with each member's own draws.
Refill = Callable[[UnmaskNetwork, Tensor], Cells]

MOST_POOLED_ROWS = 40_000
HELD_OUT_SCORES = 3000  # rows scored at each check; a few held-out rows are scored under several masks


class Batch(NamedTuple):
    cells: Cells
    given: Tensor  # (members, variables, rows)
    weight: Tensor  # of each cell in the loss; 0 for a gap and for a given cell
    jitter: Tensor  # where in its rounding interval each number is taken to lie, from -0.5 to 0.5


def cell_losses(layout: Layout, conditional: Conditional, cells: Cells, jitter: Tensor) -> Tensor:
    """The negative log-likelihood of every cell, (members, variables, rows), up to a constant."""
    log_chance, log_weight, mean, log_scale = conditional
    score = cells.score[:, layout.number_score].addcmul(cells.width[:, layout.number_score], jitter)
    residual = (score[:, :, None] - mean) * (-log_scale).exp()
    density = (log_weight - log_scale).addcmul(residual, residual, value=-0.5).logsumexp(2)
    density = density * (cells.code[:, layout.number_owner] == 0)
    return -log_chance.gather(1, cells.code + layout.first_class).index_add(1, layout.number_owner, density)


def masked_loss(network: UnmaskNetwork, batch: Batch) -> Tensor:
    losses = cell_losses(network.layout, network(batch.cells, batch.given), batch.cells, batch.jitter)
    return (losses * batch.weight).sum((1, 2)) / batch.weight.sum((1, 2)).clamp(min=1e-6)


class UnmaskObjective:
    """After the first round, gaps hold the model's own draws as inputs, so that their pattern tells it nothing."""

    def __init__(
        self, layout: Layout, cells: Cells, seen: Tensor, order: list[int], split: RowSplit, batch: int, refill: Refill
    ) -> None:
        self.layout, self.original, self.seen, self.split = layout, cells, seen, split
        self.batch_size, self.refill = batch, refill
        self.turn = torch.tensor(order, device=layout.device).argsort()[:, None]
        self.cells, self.usable = cells, seen
        self.propensity: Propensity | None = None

    def begin_round(self, network: UnmaskNetwork, index: int, steps: int) -> None:
        pool, held_out = self.split.pool(MOST_POOLED_ROWS), self.split.held_out
        if index >= K("refill", 2) and not self.seen.all():
            self._renew_draws(network, torch.cat([pool, held_out], 1).unique())
        positions = self.split.batches(pool, steps, self.batch_size)
        self.rows = iter(pool.gather(1, batch) for batch in positions)
        repeats = -(-min(HELD_OUT_SCORES, 2 * self.batch_size + held_out.shape[1]) // held_out.shape[1])
        self.held_out = []
        for rows in held_out.repeat(1, repeats).split(self.batch_size, 1):
            batch = self._batch(rows)
            self.held_out.append(batch._replace(weight=batch.weight * self.split.weight.gather(1, rows)[:, None]))

    def training_loss(self, network: UnmaskNetwork) -> Tensor:
        return masked_loss(network, self._batch(next(self.rows)))

    def held_out_loss(self, network: UnmaskNetwork) -> Tensor:
        total = torch.stack([masked_loss(network, batch) * batch.weight.sum((1, 2)) for batch in self.held_out])
        return total.sum(0) / torch.stack([batch.weight.sum((1, 2)) for batch in self.held_out]).sum(0).clamp(min=1e-6)

    def _renew_draws(self, network: UnmaskNetwork, rows: Tensor) -> None:
        if self.cells is self.original:
            self.cells = Cells(*(part.repeat(network.shape.members, 1, 1) for part in self.original))
            self.usable = torch.ones_like(self.seen)
        drawn = self.refill(network, rows)
        for part, new in zip(self.cells, drawn, strict=True):
            part[:, :, rows] = new
        if self.propensity is None or self.propensity.matters:
            self.propensity = Propensity(self.layout, drawn, self.seen[:, :, rows])

    def _batch(self, rows: Tensor) -> Batch:
        """Give each row the first few variables in drawing order, and a random share of the others."""
        members, size, variables = *rows.shape, len(self.layout)
        cells, seen = self.cells.take(rows), take(self.seen, rows)
        kind, share, cut = self._uniform(3, members, 1, size)
        synthesis, any_order = kind < K("psyn", 0.35), kind > 1 - K("pany", 0.35)
        cut = (cut * variables).floor().masked_fill(any_order, -1)
        share = (share ** K("shp", 1.0)).masked_fill(synthesis, 0)
        given = ((self.turn < cut) | (self._uniform(members, variables, size) < share)) & (self.turn != cut)
        given &= take(self.usable, rows)
        weight = ~given / ((~given).sum(1, keepdim=True) + 1) ** K("wpow", 1.0) + K("next", 0.3) * (self.turn == cut)
        weight *= seen
        if self.propensity and self.propensity.matters:
            weight *= self.propensity.weights(cells, given)
        return Batch(cells, given, weight, self._uniform(members, self.layout.numbers, size) - 0.5)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.split.generator, device=self.layout.device)
