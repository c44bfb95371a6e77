"""The members of a multiple imputation: the default method, fitted under many sets of Bayesian-bootstrap weights."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from missdiff.masked.batches import Batch
from missdiff.masked.loss import AnyOrderObjective
from missdiff.masked.method import Configuration, MaskedDiffusion
from missdiff.masked.network import AnyOrderNetwork
from missdiff.nn.hardware import batch_factor
from missdiff.nn.holdout import MOST_HELD_OUT, RowSplit
from missdiff.nn.interface import TrainingTask
from missdiff.nn.layers import with_own_weights
from missdiff.nn.layout import stretch
from missdiff.nn.training import Monitor
from missdiff.plan import MOST_FACTORS
from missdiff.schema.variable import Floats
from missdiff.threads import count_workers, even_or_one
from missdiff.transforms.contrasts import count_scores, with_contrasts
from missdiff.transforms.table import Transform

PATTERNS_PER_STEP = 64  # each costs an inverse in the factor model
MOST_PASSES_PER_REFILL = 4
ACTIVATIONS_PER_GROUP = 64_000  # in a layer; about what a processor's cache holds
MOST_SCORES_TIMES_ROWS = 300_000
# Observed rows per effect. With fewer the bootstrap understates the uncertainty, and a posterior is needed anyway.
ROWS_TO_TRUST_THE_BOOTSTRAP = 25
# Lenient, since a contrast that is left out biases every copy alike, and a needless one only widens the intervals.
SIGNIFICANCE_OF_CONTRASTS = 0.3


class OutOfBag(RowSplit):
    """Holds out each member's `count` lightest rows. A third of the rows has 6% of the weight.

    A network can learn a few rows by heart whatever they weigh, and members that saw the same rows would then agree.
    """

    def __init__(self, weight: Tensor, generator: torch.Generator, count: int, people: object = None) -> None:
        # A person's rows have one weight, and so stay together.
        super().__init__(weight, generator, count)
        by_weight = weight.argsort(1)
        self.held_out, self.training = by_weight[:, max(count - MOST_HELD_OUT, 0) : max(count, 1)], by_weight[:, count:]


class EnsembleObjective(AnyOrderObjective):
    """Trains only on the masks that imputing this table will meet, and stops all the members together or none."""

    untrained: AnyOrderNetwork | None = None

    def renew_rows(self, network: AnyOrderNetwork, index: int, steps: int) -> None:
        # A long table's rows are met too seldom to be memorised, and imputing them costs more than the steps.
        # Its first rounds make do with the observed cells.
        rounds = MOST_PASSES_PER_REFILL * self.batches.split.training.shape[1] // (steps * self.size)
        first, rounds = (2, 3) if rounds >= 3 else (1, max(rounds, 1))
        if not index or (index >= first and (index - first) % rounds == 0):
            self.batches.renew(network if index else None, (rounds if index else first) * steps * self.size)

    def begin_round(self, network: AnyOrderNetwork, steps: int) -> Iterator[Sequence[Tensor]]:
        self.untrained = self.untrained or with_own_weights(network)
        self.held_out = [self._hide(batch) for batch in self.batches.held_out(4 * self.size, least=self.size)]
        self.linear_loss = super().held_out_loss(self.untrained).mean()
        return self._steps(network, self.batches.for_training(steps, self.size, network.input_weight.shape[1]))

    def held_out_loss(self, network: AnyOrderNetwork) -> Tensor:
        """All losses below the factor model's count as equal, so that the latest such weights are kept."""
        loss = super().held_out_loss(network)
        return loss.mean().maximum(self.linear_loss).expand_as(loss)

    def _hide(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Pick one of the table's missing values, and hide what is unknown in its row when the sampler comes to it."""
        members, _, size = batch.weight.shape
        mask, asked = self._masks_from_patterns(
            members, self._count_masks(size, max(2, self.size // PATTERNS_PER_STEP))
        )
        if not self.batches.complete:
            mask &= (batch.weight > 0) | self.batches.layout.is_context
        given = stretch(mask, size)
        weight = batch.weight * (~given * (1 + stretch(asked, size)))
        if self.batches.propensity:
            weight *= self.batches.propensity.weights(batch.cells, given=given)
        return batch._replace(weight=weight), mask


ENSEMBLE = Configuration(OutOfBag, EnsembleObjective)


def fit_ensemble(task: TrainingTask, options: Mapping[str, Any]) -> MaskedDiffusion:
    """One member for each row of weights. Groups of members train side by side, as many as memory allows."""
    plan, members = task.plan.any_order, len(task.weights)
    assert plan
    activations = members * plan.batch * plan.shape.width / batch_factor(task.device)
    count = max(math.ceil(members / plan.shape.members), math.ceil(activations / ACTIVATIONS_PER_GROUP))
    groups = np.array_split(task.weights, min(even_or_one(count), members))

    def fit(weights: Floats, seed: int, monitor: Monitor) -> MaskedDiffusion:
        own = replace(task, weights=weights, monitor=monitor, rng=np.random.default_rng(seed))
        return MaskedDiffusion.fit(own, options, ENSEMBLE)

    trained = task.monitor.share_among(
        [partial(fit, weights, int(task.rng.integers(2**63))) for weights in groups],
        [len(weights) for weights in groups],
        count_workers(min(len(groups), math.ceil(plan.shape.members / len(groups[0]))), task.device),
    )
    return MaskedDiffusion(task.transforms, _joined([batch.network for batch in trained]), trained[0].order)


def ensemble_transforms(transforms: Sequence[Transform], values: Floats) -> list[Transform]:
    """With as many more contrasts as the factor model has room for."""
    room = min(MOST_FACTORS + 1, MOST_SCORES_TIMES_ROWS // len(values)) - count_scores(transforms)
    return with_more_contrasts(transforms, values, range(len(transforms)), room)


def with_more_contrasts(
    transforms: Sequence[Transform], values: Floats, candidates: Iterable[int], room: int
) -> list[Transform]:
    """Where there are rows to spare, they need no evidence at all."""
    affordable = int((~np.isnan(values)).sum(0).mean() / ROWS_TO_TRUST_THE_BOOTSTRAP)
    return with_contrasts(
        transforms,
        values,
        candidates,
        significance=SIGNIFICANCE_OF_CONTRASTS,
        room=room,
        room_without_evidence=affordable - count_scores(transforms),
    )


def _joined(networks: Sequence[AnyOrderNetwork]) -> AnyOrderNetwork:
    """One network with the members of all."""
    shape = replace(networks[0].shape, members=sum(network.shape.members for network in networks))
    joined, states = AnyOrderNetwork(networks[0].layout, shape, torch.Generator()), [n.state_dict() for n in networks]
    joined.load_state_dict({name: torch.cat([state[name] for state in states]) for name in states[0]})
    return joined
