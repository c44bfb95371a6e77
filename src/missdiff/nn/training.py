"""The training loop that both methods share."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from missdiff.errors import MissDiffError
from missdiff.nn.soap import Soap

Network = TypeVar("Network", bound=nn.Module)
Network_contra = TypeVar("Network_contra", bound=nn.Module, contravariant=True)

WARM_UP_STEPS = 20
DECAYING_SHARE = 0.7
FINAL_RATE = 0.03
AVERAGE_SPEED = 12  # the running average spans about the last twelfth of the steps so far


class Objective(Protocol[Network_contra]):
    """What a method minimises. Losses have one entry per member."""

    def begin_round(self, network: Network_contra, index: int, steps: int) -> None:
        """Get the rows ready for at most `steps` calls of `backpropagate`."""

    def backpropagate(self, network: Network_contra) -> None:
        """Give the parameters the gradient of the loss on the next batch."""

    def held_out_loss(self, network: Network_contra) -> Tensor:
        """The loss on observed cells that are never trained on, with the same noise throughout a round."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float
    rounds: int = 10
    patience: int = 3  # rounds in ten without a better held-out loss, after which training stops
    tolerance: float = 0.0  # by how much the held-out loss may rise while later weights still count as better
    longest_rotated_side: int = 600  # the optimizer leaves a longer side of a matrix in its own basis


@dataclass(frozen=True)
class Monitor:
    """How a caller limits and follows the training. The deadline is on the clock of `time.perf_counter`."""

    deadline: float | None = None
    progress: Callable[[float], None] | None = None

    def stage(self, start: float, end: float) -> "Monitor":
        """For a stage that begins now, and makes up this stretch of the whole."""
        now = time.perf_counter()
        deadline = None if self.deadline is None else now + (self.deadline - now) * (end - start) / (1 - start)
        return Monitor(deadline, lambda done: self.report(start + (end - start) * done))

    def is_late(self) -> bool:
        return self.deadline is not None and time.perf_counter() > self.deadline

    def report(self, done: float) -> None:
        if self.progress:
            self.progress(done)


def train(network: Network, objective: Objective[Network], schedule: Schedule, monitor: Monitor) -> int:
    """Leave in `network` the running average of weights that did best on held-out cells. Returns the steps taken."""
    return _Run(network, objective, schedule, monitor).run()


class _Run(Generic[Network]):
    def __init__(self, network: Network, objective: Objective[Network], schedule: Schedule, monitor: Monitor) -> None:
        self.best, self.objective, self.schedule, self.monitor = network, objective, schedule, monitor
        self.learner, self.average = copy.deepcopy(network), copy.deepcopy(network)
        self.latest: list[Tensor] = list(self.learner.parameters())
        self.averages: list[Tensor] = list(self.average.parameters())
        self.optimizer = Soap(self.latest, schedule.weight_decay, schedule.longest_rotated_side)
        self.started = time.perf_counter()

    def run(self) -> int:
        schedule, stale = self.schedule, 0
        for index in range(schedule.rounds):
            end = (index + 1) / schedule.rounds
            if self._done() >= end:
                continue
            with torch.no_grad():
                self.objective.begin_round(self.average, index, schedule.steps // schedule.rounds + 2)
            while self._done() < end:
                self._step()
            stale = 0 if self._keep_if_better() else stale + 1
            if stale >= schedule.patience * max(1, schedule.rounds // 10):
                break
        return self.optimizer.steps

    def _done(self) -> float:
        """The share of the schedule that has passed. Under a deadline it passes faster, and so still ends."""
        done = self.optimizer.steps / self.schedule.steps
        if self.monitor.deadline is None:
            return done
        return max(done, (time.perf_counter() - self.started) / max(self.monitor.deadline - self.started, 1e-9))

    def _step(self) -> None:
        done, steps = min(self._done(), 1.0), self.optimizer.steps + 1
        self.objective.backpropagate(self.learner)
        rate = min(steps / WARM_UP_STEPS, 1.0, (1 - done) / DECAYING_SHARE + FINAL_RATE)
        self.optimizer.step(self.schedule.learning_rate * rate)
        with torch.no_grad():
            torch._foreach_lerp_(self.averages, self.latest, min(1.0, AVERAGE_SPEED / (steps + 8)))
        self.monitor.report(done)

    @torch.no_grad()
    def _keep_if_better(self) -> bool:
        # The best weights are scored again, because a round may change the held-out rows' inputs.
        loss, to_beat = self.objective.held_out_loss(self.average), self.objective.held_out_loss(self.best)
        if not loss.isfinite().all():
            raise MissDiffError(
                "Training failed: the loss is not finite. Try another seed, and report the table's shape if it recurs."
            )
        better = loss <= to_beat + self.schedule.tolerance
        for best, average in zip(self.best.parameters(), self.average.parameters(), strict=True):
            best[better] = average[better]
        return bool(better.float().mean() > 0.25)
