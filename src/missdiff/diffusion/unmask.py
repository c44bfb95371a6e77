"""The default method's losses. Both score only the cells that were really observed."""

import math

from torch import Tensor

from missdiff.diffusion.batches import Batch, Batches
from missdiff.diffusion.cells import stretch
from missdiff.diffusion.chain import Chain
from missdiff.diffusion.heads import cell_losses
from missdiff.diffusion.network import UnmaskNetwork

ROUNDS_PER_REFILL = 2
ROWS_PER_MASK = 8
GIVEN_SHARE_POWER = 0.6  # below 1, so that most rows keep most of their cells, as they do in imputation


def masked_losses(network: UnmaskNetwork, batch: Batch, given: Tensor) -> Tensor:
    return cell_losses(network.layout, network(batch.cells, given), batch.cells, batch.jitter) * batch.weight


class UnmaskObjective:
    """Hide a random share of each row, and predict the hidden cells from the rest."""

    def __init__(self, batches: Batches, size: int) -> None:
        self.batches, self.size = batches, size

    def begin_round(self, network: UnmaskNetwork, index: int, steps: int) -> None:
        if index % ROUNDS_PER_REFILL == 0:
            self.batches.renew(network if index else None, ROUNDS_PER_REFILL * steps * self.size)
        self.rows = iter(self.batches.training_rows(steps, self.size))
        self.held_out = [self._hide(batch) for batch in self.batches.held_out(self.size, least=2 * self.size)]

    def training_loss(self, network: UnmaskNetwork) -> Tensor:
        return self._mean_loss(network, [self._hide(self.batches.take(next(self.rows)))])

    def held_out_loss(self, network: UnmaskNetwork) -> Tensor:
        return self._mean_loss(network, self.held_out)

    def _mean_loss(self, network: UnmaskNetwork, masked: list[tuple[Batch, Tensor]]) -> Tensor:
        total = sum(masked_losses(network, batch, given).sum((1, 2)) for batch, given in masked)
        loss: Tensor = total / (sum(batch.weight.sum((1, 2)) for batch, _ in masked) + 1e-6)
        return loss

    def _hide(self, batch: Batch) -> tuple[Batch, Tensor]:
        members, variables, size = batch.usable.shape
        # Once every cell is usable, rows can share a mask, and with it the linear model's costly inverse.
        masks = size // math.gcd(size, ROWS_PER_MASK) if self.batches.complete else size
        share = self.batches.uniform(members, 1, masks) ** GIVEN_SHARE_POWER
        mask = self.batches.uniform(members, variables, masks) < share
        if not self.batches.complete:
            mask &= batch.usable
        given = stretch(mask, size)
        # Without this a row with many hidden cells would outweigh the nearly complete ones that imputation meets.
        weight = batch.weight * ~given / ((~given).sum(1, keepdim=True) + 1)
        if self.batches.propensity:
            weight *= self.batches.propensity.weights(batch.cells, given=given, power=0.5)
        return batch._replace(weight=weight), mask


class ChainObjective:
    """Predict each cell from the earlier ones. The any-order network supplies the draws for the gaps among them."""

    def __init__(self, batches: Batches, size: int, imputer: UnmaskNetwork) -> None:
        self.batches, self.size, self.imputer = batches, size, imputer

    def begin_round(self, network: Chain, index: int, steps: int) -> None:
        self.batches.renew(self.imputer, steps * self.size)
        self.rows = iter(self.batches.training_rows(steps, self.size))
        self.held_out = self.batches.held_out(self.size, least=self.size)

    def training_loss(self, network: Chain) -> Tensor:
        return self._mean_loss(network, [self.batches.take(next(self.rows))])

    def held_out_loss(self, network: Chain) -> Tensor:
        return self._mean_loss(network, self.held_out)

    def _mean_loss(self, network: Chain, batches: list[Batch]) -> Tensor:
        total = rows = 0
        for cells, _, weight, jitter in batches:
            if self.batches.propensity:
                weight = weight * self.batches.propensity.weights(cells, turn=network.turn)
            total += (cell_losses(network.layout, network(cells), cells, jitter) * weight).sum((0, 2))
            rows += weight.shape[2]
        return total / rows
