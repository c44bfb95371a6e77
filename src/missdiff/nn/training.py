"""The training loop that both methods share."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from missdiff.errors import MissDiffError
from missdiff.nn.layers import with_own_weights
from missdiff.nn.soap import Soap
from missdiff.threads import count_workers, side_by_side

WARM_UP_STEPS = 20
DECAYING_SHARE = 0.7
FINAL_RATE = 0.03
AVERAGE_SPEED = 12  # the running average spans about the last twelfth of the steps so far


class Objective[Network: nn.Module](Protocol):
    """What a method minimises. Losses have one entry per member."""

    def renew_rows(self, network: Network, index: int, steps: int) -> None:
        """Choose and complete the rows for the round of this `index`."""

    def begin_round(self, network: Network, steps: int) -> Iterator[Sequence[Tensor]]:
        """A batch for each step."""

    def backpropagate(self, network: Network, batch: Sequence[Tensor]) -> None:
        """Give the parameters the gradient of the loss."""

    def held_out_loss(self, network: Network) -> Tensor:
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

    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - time.perf_counter()

    def is_late(self) -> bool:
        return self.seconds_left() < 0

    def require_time(self) -> None:
        if self.is_late():
            raise TimeoutError

    def report(self, done: float) -> None:
        if self.progress:
            self.progress(done)

    def share_among[T](self, jobs: Sequence[Callable[["Monitor"], T]], costs: Sequence[float], workers: int) -> list[T]:
        """Run the jobs, each with its part of the time. Progress is reported on the caller's thread."""
        if workers == 1:
            ends = [end / sum(costs) for end in accumulate(costs, initial=0.0)]
            return [job(self.stage(*ends[index : index + 2])) for index, job in enumerate(jobs)]
        done, waves, is_over = [0.0] * len(jobs), math.ceil(len(jobs) / workers), False

        def record(index: int, share: float) -> None:
            if is_over:
                raise CancelledError
            done[index] = share

        def run(index: int) -> T:
            wave = self.stage(index // workers / waves, (index // workers + 1) / waves)
            return jobs[index](Monitor(wave.deadline, partial(record, index)))

        try:
            return side_by_side(
                [partial(run, index) for index in range(len(jobs))], workers, lambda: self.report(sum(done) / len(done))
            )
        finally:
            is_over = True


UNLIMITED = Monitor()


def train[Network: nn.Module](
    network: Network, objective: Objective[Network], schedule: Schedule, monitor: Monitor
) -> int:
    """Leave in `network` the running average of weights that did best on held-out cells. Returns the steps taken."""
    run = Run(network, objective, schedule)
    train_together([run], monitor)
    return run.optimizer.steps


def train_together(runs: Sequence["Run[Any]"], monitor: Monitor, threaded: bool = True) -> None:
    """Train networks that share their rows, which the last in training renews. One with fewer rounds joins later."""
    rounds, index, overrun = max(run.schedule.rounds for run in runs), 0, 0.0
    while index < rounds and not monitor.is_late() and not all(run.has_stopped for run in runs):
        active = [run for run in runs if not run.has_stopped and run.schedule.rounds >= rounds - index]
        if not active:
            index += 1
            continue
        began, last = time.perf_counter(), active[-1]
        try:
            with torch.no_grad():
                last.objective.renew_rows(last.average, index, math.ceil(last.schedule.steps / last.schedule.rounds))
        except TimeoutError:
            return
        # Under a deadline rounds merge, so that the steps get at least twice the time that is spent between them.
        overhead, left = time.perf_counter() - began + overrun, monitor.seconds_left()
        end = index + min(int(2 * overhead / max(left, 1e-9) * (rounds - index)) + 1, rounds - index)
        stage = monitor.stage(index / rounds, end / rounds)
        stage.share_among(
            [partial(run.train_until, 1 - (rounds - end) / run.schedule.rounds) for run in active],
            [run.cost for run in active],
            count_workers(len(active), last.latest[0].device) if threaded else 1,
        )
        index, overrun = end, max(-stage.seconds_left(), 0.0)


class Run[Network: nn.Module]:
    """One network's training. `network` holds the best weights so far."""

    def __init__(self, network: Network, objective: Objective[Network], schedule: Schedule) -> None:
        self.best, self.objective, self.schedule = network, objective, schedule
        self.learner, self.average = with_own_weights(network), with_own_weights(network)
        self.latest: list[Tensor] = list(self.learner.parameters())
        self.averages: list[Tensor] = list(self.average.parameters())
        self.optimizer = Soap(self.latest, schedule.weight_decay, schedule.longest_rotated_side)
        self.cost = sum(parameter.numel() for parameter in self.latest) * schedule.steps / schedule.rounds
        self.done, self.stale_rounds = 0.0, 0

    @property
    def has_stopped(self) -> bool:
        return self.stale_rounds >= self.schedule.patience * max(1, self.schedule.rounds // 10)

    def train_until(self, end: float, monitor: Monitor) -> None:
        """One round, up to this share of the schedule. Under a deadline it passes faster, and so still ends."""
        start, seconds = self.done, monitor.seconds_left()
        if seconds <= 0:
            return
        steps = max(1, round(self.schedule.steps * (end - start)))
        with torch.no_grad():
            batches = self.objective.begin_round(self.average, steps)
        for step in range(steps):
            share = max(step / steps, 0.0 if monitor.deadline is None else 1 - monitor.seconds_left() / seconds)
            if share >= 1:
                break
            self._step(next(batches), start + (end - start) * share)
            monitor.report(share)
        self.done, self.stale_rounds = end, 0 if self._keep_if_better() else self.stale_rounds + 1

    def _step(self, batch: Sequence[Tensor], done: float) -> None:
        self.objective.backpropagate(self.learner, batch)
        steps = self.optimizer.steps + 1
        rate = min(steps / WARM_UP_STEPS, 1.0, (1 - done) / DECAYING_SHARE + FINAL_RATE)
        self.optimizer.step(self.schedule.learning_rate * rate)
        with torch.no_grad():
            torch._foreach_lerp_(self.averages, self.latest, min(1.0, AVERAGE_SPEED / (steps + 8)))

    @torch.no_grad()
    def _keep_if_better(self) -> bool:
        # The best weights are scored again, because a round may change the held-out rows' inputs.
        loss, to_beat = self.objective.held_out_loss(self.average), self.objective.held_out_loss(self.best)
        if not loss.isfinite().all():
            raise MissDiffError(
                "Training failed: the loss is not finite. Try another seed, and report the table's shape if it recurs."
            )
        better = loss <= to_beat + self.schedule.tolerance
        for best, average in zip(self.best.parameters(), self.averages, strict=True):
            best.copy_(average.where(better.view(-1, *[1] * (best.ndim - 1)), best))
        return bool(better.float().mean() > 0.25)
