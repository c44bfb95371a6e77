"""The default method's losses: weighted negative log-likelihoods of the observed cells, and of no others.

With r_j = 1 where cell j is observed, a random set G of given cells, and H the others:

    any-order:       L = − E_G Σ_{j ∈ H} r_j c_j (1 / (|H| + 1) + 0.3 [j is the next to draw]) w_j log p(x_j | x_G)
    autoregressive:  L_j = − r_j w_j log p(x_j | x_<j)

The first is the loss of absorbing-state diffusion (Austin and others, arXiv 2107.03006) in its any-order form
(Hoogeboom and others, arXiv 2110.02037), with other masks and weights, and is divided by the sum of the weights before
the logarithm. c_j is 3 for a category and 1 for a number. w_j = P(r_j = 1 | given cells)^½ / P(r_j = 1 | all other
cells) is a stabilised inverse probability weight. A missing input holds the model's own draw, once it has made some.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, repeat

import torch
from torch import Tensor

from missdiff.masked.autoregressive import Autoregressive
from missdiff.masked.batches import Batch, Batches
from missdiff.masked.network import AnyOrderNetwork
from missdiff.missingness.propensity import Propensity
from missdiff.nn.heads import Targets, cell_losses
from missdiff.nn.layout import stretch, take

ROUNDS_PER_REFILL = 2
ROWS_PER_MASK = 4
MOST_MASKS_FROM_PATTERNS = 0.65
MASKS_FROM_EMPTY_ROWS = 0.3
WEIGHT_OF_A_CATEGORY = 3.0  # its gradient is much weaker than a mixture's, and would be drowned
MOST_PATTERNS = 20_000
WEIGHT_OF_THE_ASKED_CELL = 0.3
GIVEN_SHARE_POWER = 0.6  # below 1, so that most rows keep most of their cells, as they do in imputation


def masked_losses(network: AnyOrderNetwork, batch: Batch, given: Tensor) -> Tensor:
    losses = cell_losses(network.layout, network(batch.cells, given), batch.cells, batch.jitter)
    return losses * batch.weight[:, : losses.shape[1]]


def _by_step(inputs: Tensor, targets: Targets, size: int) -> Iterator[Sequence[Tensor]]:
    return zip(*(part.split(size, -1) for part in (inputs, *targets)), strict=True)


class AnyOrderObjective:
    """Hide some cells of each row, and predict them from the rest.

    Some masks are random, so that any row can be completed. Others are what the sampler knows when it imputes one of
    the table's own missing values, or, if this network `synthesises`, what it knows at some step of an empty row.
    """

    def __init__(
        self, batches: Batches, size: int, order: list[int], synthesises: bool = False, sparse: bool = False
    ) -> None:
        self.batches, self.size, self.is_sparse = batches, size, sparse
        self.position = torch.tensor(order, device=batches.layout.device).argsort()[:, None]
        missing = ~batches.seen[0, :, :MOST_PATTERNS]
        # In a complete table any cell will do.
        self.missing = (missing | ~missing.any()).nonzero()
        self.share_from_patterns = min(MOST_MASKS_FROM_PATTERNS, 3 * float(missing.float().mean()))
        self.without_draws: Iterator[bool] = repeat(False)
        self.share_from_empty_rows = MASKS_FROM_EMPTY_ROWS * synthesises
        importance = [1.0 if slot.continuous else WEIGHT_OF_A_CATEGORY for slot in batches.layout.slots]
        self.importance = torch.tensor(importance, device=batches.layout.device)[:, None]

    def renew_rows(self, network: AnyOrderNetwork, index: int, steps: int) -> None:
        if not index and self.is_sparse and Propensity(network.layout, self.batches.cells, self.batches.seen).is_weak:
            self._favour_observed_pairs()
        if index % ROUNDS_PER_REFILL == 0:
            self.batches.renew(network if index else None, ROUNDS_PER_REFILL * steps * self.size)

    def begin_round(self, network: AnyOrderNetwork, steps: int) -> Iterator[Sequence[Tensor]]:
        self.held_out = [self._hide(batch) for batch in self.batches.held_out(2 * self.size, least=2 * self.size)]
        return self._steps(network, self.batches.for_training(steps, self.size, network.input_weight.shape[1]))

    def _favour_observed_pairs(self) -> None:
        """In a sparse table the draws drown the observed cells, and the network would mostly learn from itself.

        Where the missing values tell nothing about the values, rows and inputs can be chosen by them without bias.
        """
        partners = (self.batches.seen.sum(1) - 1).clamp(max=3)
        self.batches.split.weight = self.batches.split.weight * (partners + 0.1).clamp(min=1e-3)
        self.without_draws = cycle([True, False])

    def backpropagate(self, network: AnyOrderNetwork, batch: Sequence[Tensor]) -> None:
        network.readout.backpropagate(network.outputs(batch[0]), Targets(*batch[1:]))

    def _steps(self, network: AnyOrderNetwork, batches: Iterator[Batch]) -> Iterator[Sequence[Tensor]]:
        for (cells, weight, jitter), given in map(self._hide, batches):
            total = weight.unflatten(2, (-1, self.size)).sum((1, 3))[:, None] + 1e-6  # of each step
            inputs, baseline = network.read(cells, given)
            targets = network.readout.targets(baseline, cells, jitter, weight / stretch(total, weight.shape[2]))
            yield from _by_step(inputs, targets, self.size)

    def held_out_loss(self, network: AnyOrderNetwork) -> Tensor:
        masked = self.held_out
        total = torch.stack([masked_losses(network, batch, given).sum((1, 2)) for batch, given in masked]).sum(0)
        return total / (torch.stack([batch.weight.sum((1, 2)) for batch, _ in masked]).sum(0) + 1e-6)

    def _hide(self, batch: Batch) -> tuple[Batch, Tensor]:
        members, variables, size = batch.weight.shape
        observed_only, uniform = next(self.without_draws) or not self.batches.complete, self.batches.uniform
        masks = size if observed_only else self._count_masks(size, ROWS_PER_MASK)
        from_pattern, asked = self._masks_from_patterns(members, masks)
        at_random = uniform(members, variables, masks) < uniform(members, 1, masks) ** GIVEN_SHARE_POWER
        kind, layout = uniform(members, 1, masks), self.batches.layout
        next_position = layout.context + (uniform(members, 1, masks) * len(layout.modelled)).floor()
        is_from_pattern, is_empty = kind < self.share_from_patterns, kind > 1 - self.share_from_empty_rows
        mask = from_pattern.where(is_from_pattern, at_random.where(~is_empty, self.position < next_position))
        asked = (asked & is_from_pattern) | ((self.position == next_position) & is_empty)
        if observed_only:
            mask &= batch.weight > 0
        mask |= layout.is_context
        # Without the division a row with many hidden cells would outweigh the nearly complete ones.
        emphasis = ~mask / ((~mask).sum(1, keepdim=True) + 1) + WEIGHT_OF_THE_ASKED_CELL * asked
        weight = batch.weight * stretch(emphasis * self.importance, size)
        if self.batches.propensity:
            weight *= self.batches.propensity.weights(batch.cells, given=stretch(mask, size), power=0.5)
        return batch._replace(weight=weight), mask

    def _count_masks(self, size: int, rows_per_mask: int) -> int:
        """Once the rows are complete, several can share a mask, and with it the factor model's costly inverse."""
        return size // math.gcd(size, rows_per_mask) if self.batches.complete else size

    def _masks_from_patterns(self, members: int, masks: int) -> tuple[Tensor, Tensor]:
        """For some of the table's missing cells: what the sampler knows when it comes to each, and the cell itself."""
        picks = (self.batches.uniform(members, masks).double() * len(self.missing)).long()
        variable, row = self.missing[picks].unbind(2)
        asked = self.position[variable].mT
        return (self.position < asked) | take(self.batches.seen, row), self.position == asked


class AutoregressiveObjective:
    """Predict each cell from the earlier ones, among which the any-order network imputes the missing."""

    def __init__(self, batches: Batches, size: int, imputer: AnyOrderNetwork | None) -> None:
        self.batches, self.size, self.imputer = batches, size, imputer

    def renew_rows(self, network: Autoregressive, index: int, steps: int) -> None:
        self.batches.renew(self.imputer, steps * self.size)
        self.own_batches = self.batches.fork()

    def begin_round(self, network: Autoregressive, steps: int) -> Iterator[Sequence[Tensor]]:
        batches = self.own_batches
        self.held_out = [self._weighted(network, batch) for batch in batches.held_out(2 * self.size, least=self.size)]
        return self._steps(network, batches.for_training(steps, self.size, network.input_weight.shape[1]))

    def backpropagate(self, network: Autoregressive, batch: Sequence[Tensor]) -> None:
        network.readout.backpropagate(network.outputs(batch[0]), Targets(*batch[1:]))

    def _steps(self, network: Autoregressive, batches: Iterator[Batch]) -> Iterator[Sequence[Tensor]]:
        for batch in batches:
            cells, weight, jitter = self._weighted(network, batch)
            inputs, baseline = network.read(cells)
            yield from _by_step(inputs, network.readout.targets(baseline, cells, jitter, weight / self.size), self.size)

    def held_out_loss(self, network: Autoregressive) -> Tensor:
        total = network.input_weight.new_zeros(len(network.input_weight))
        for cells, weight, jitter in self.held_out:
            total += (cell_losses(network.layout, network(cells), cells, jitter) * weight[:, : len(total)]).sum((0, 2))
        return total / sum(batch.weight.shape[2] for batch in self.held_out)

    def _weighted(self, network: Autoregressive, batch: Batch) -> Batch:
        if not (propensity := self.batches.propensity):
            return batch
        return batch._replace(weight=batch.weight * propensity.weights(batch.cells, turn=network.position, power=0.5))
