"""What the two methods have in common."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from missdiff.nn.layout import Cells, Slot, TensorLayout
from missdiff.nn.training import Monitor
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Floats, Indices
from missdiff.transforms.decoder import Decoder, Shifts
from missdiff.transforms.table import Transform

if TYPE_CHECKING:
    from missdiff.plan import FitPlan


@dataclass(frozen=True)
class TrainingTask:
    """What a method is given to learn from."""

    values: Floats  # (rows, variables), the rows in random order
    weights: Floats  # (members, rows)
    transforms: Sequence[Transform]
    constraints: Constraints
    plan: "FitPlan"
    device: torch.device
    monitor: Monitor
    rng: np.random.Generator
    people: Indices | None = None  # whose each row is, where some have several
    context: int = 0  # how many of the last variables the default method takes as inputs only; they must be complete
    order: Sequence[int] | None = None  # in which the default method draws; without one, it chooses

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.transforms, self.constraints)


class Method(Protocol):
    """A fitted method."""

    transforms: Sequence[Transform]

    @classmethod
    def fit(cls, task: TrainingTask, options: Mapping[str, Any]) -> Self: ...

    def within(self, monitor: Monitor) -> Self:
        """The same method, whose draws raise TimeoutError once the deadline has passed."""

    def fill(self, values: Floats, decoder: Decoder, rng: np.random.Generator, shifts: Shifts | None = None) -> Floats:
        """Each member's draw for every NaN in (rows, variables): (members, rows, variables).

        Each member may have values of its own, with NaN in the same cells.
        """

    def sample(self, known: Floats, decoder: Decoder, rng: np.random.Generator) -> Floats:
        """As `fill`, for synthetic rows that hold the `known` cells."""

    def best_guess(self, values: Floats, decoder: Decoder) -> Floats:
        """The conditional mean or mode in place of every NaN."""


def completed_in_time(method: Method, values: Floats, task: TrainingTask, monitor: Monitor) -> Floats:
    """Imputed by the method or, once the time is up, with random observed values of each column."""
    with suppress(TimeoutError):
        filled: Floats = method.within(monitor).fill(values, task.decoder, task.rng)[0]
        return filled
    filled = values.copy()
    for column, whole in zip(filled.T, task.values.T, strict=True):
        missing, observed = np.isnan(column), whole[~np.isnan(whole)]
        column[missing] = task.rng.choice(observed, missing.sum()) if len(observed) else np.nan
    return filled


def layout_of(transforms: Sequence[Transform], device: torch.device, context: int = 0) -> TensorLayout:
    slots = [
        Slot(torch.tensor(transform.shares).float(), torch.tensor(transform.class_scores).float(), transform.continuous)
        for transform in transforms
    ]
    return TensorLayout(slots, device, context)


def cells_of(transforms: Sequence[Transform], values: Floats, device: torch.device) -> Cells:
    """Encode values of shape (members, rows, variables), with 0 for a missing value."""
    is_empty = np.ravel(np.isnan(values).all((0, 1)))
    columns = torch.from_numpy(values.transpose(2, 0, 1).copy()).to(device)[:, :, None]
    seen, zero = ~columns.isnan()[:, :, 0].transpose(0, 1), torch.zeros_like(columns[0])
    blank, sizes = zero.long(), [transform.class_scores.shape[1] for transform in transforms]
    parts = [
        (blank, *[zero.expand(-1, size, -1)] * 2) if empty else transform.encode(column)
        for transform, column, size, empty in zip(transforms, columns.nan_to_num_(), sizes, is_empty, strict=True)
    ]
    code, score, width = (torch.cat(part, 1) for part in zip(*parts, strict=True))
    score_seen = seen.index_select(1, torch.from_numpy(np.arange(len(sizes)).repeat(sizes)).to(device))
    return Cells(code.mul_(seen), score.float().mul_(score_seen), width.float().mul_(score_seen))


def seen_in(values: Floats, device: torch.device) -> Tensor:
    """The observed cells of (rows, variables), laid out as (1, variables, rows)."""
    return torch.from_numpy(np.ascontiguousarray(~np.isnan(values).T))[None].to(device)


def generator_from(rng: np.random.Generator, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))
