"""Rows as the networks see them.

Every cell has a *class*: a level of a category, a point mass of a number, or class 0 of a number, its continuous part.
A variable also has zero or more *normal scores*, "scores" for short, which are roughly standard normal. Tensors are
laid out as (members, features, rows). Members are independent models that train side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor


class Cells(NamedTuple):
    """Encoded rows. A missing cell holds anything, and a mask beside the cells says which they are."""

    code: Tensor  # (members, variables, rows)
    score: Tensor  # (members, scores, rows)
    width: Tensor  # (members, scores, rows): a rounded number stands for an interval of scores this wide

    def take(self, rows: Tensor) -> "Cells":
        return Cells(*(take(part, rows) for part in self))


def take(table: Tensor, rows: Tensor) -> Tensor:
    """Each member's own `rows`, of shape (members, count), from a table that the members may share."""
    return table.expand(len(rows), -1, -1).gather(2, rows[:, None].expand(-1, table.shape[1], -1))


def sum_by_owner(values: Tensor, owner: Tensor, owners: int) -> Tensor:
    """From (..., entries, rows) to (..., owners, rows).

    A GPU's `index_add_` sums in any order, and a seed would then not fix the result.
    """
    if values.device.type == "cpu":
        return values.new_zeros(*values.shape[:-2], owners, values.shape[-1]).index_add_(-2, owner, values)
    return (torch.arange(owners, device=owner.device)[:, None] == owner).to(values.dtype) @ values


def stretch(shared: Tensor, rows: int) -> Tensor:
    """Repeat each entry of the last axis for the run of rows that share it."""
    return shared[..., None].expand(*shared.shape, rows // shared.shape[-1]).flatten(-2)


@dataclass(frozen=True)
class Slot:
    """One variable: the share of each class, the scores of each class, and whether class 0 is continuous."""

    shares: Tensor  # (classes,)
    class_scores: Tensor  # (classes, scores)
    continuous: bool


class TensorLayout:
    """Where the classes and scores of some variables lie when they are set end to end.

    The last `context` variables are inputs only: always given, with no head and no loss, and never drawn. The others
    make up the layout `modelled`, in which they have the same positions.
    """

    def __init__(self, slots: Sequence[Slot], device: torch.device, context: int = 0) -> None:
        def index(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self.slots, self.device, self.context = list(slots), device, context
        self.modelled: TensorLayout = TensorLayout(slots[:-context], device) if context else self
        self.is_context = torch.arange(len(slots), device=device)[:, None] >= len(slots) - context
        self.class_start = [0, *accumulate(len(slot.shares) for slot in slots)]
        self.score_start = [0, *accumulate(slot.class_scores.shape[1] for slot in slots)]
        self.number_start = [0, *accumulate(int(slot.continuous) for slot in slots)]
        self.classes, self.scores, self.numbers = self.class_start[-1], self.score_start[-1], self.number_start[-1]
        self.first_class = index(self.class_start[:-1])[:, None]
        self.class_owner = index([j for j, slot in enumerate(slots) for _ in range(len(slot.shares))])
        self.score_owner = index([j for j, slot in enumerate(slots) for _ in range(slot.class_scores.shape[1])])
        self.number_owner = index([j for j, slot in enumerate(slots) if slot.continuous])
        self.number_score = index([self.score_start[j] for j, slot in enumerate(slots) if slot.continuous])
        self.log_share = torch.cat([slot.shares for slot in slots]).log().to(device)[:, None]
        # A link ties a class to one of its variable's scores; the continuous class has no score of its own.
        # `linked` lists the classes that have links, and `link_owner` points into it.
        links = [
            (self.class_start[j] + c, self.score_start[j] + s, class_score)
            for j, slot in enumerate(slots)
            for c, class_scores in enumerate(slot.class_scores.tolist())
            if c or not slot.continuous
            for s, class_score in enumerate(class_scores)
        ]
        linked = {code: place for place, code in enumerate(dict.fromkeys(link[0] for link in links))}
        self.linked, self.link_owner = index(list(linked)), index([linked[link[0]] for link in links])
        self.link_score = index([link[1] for link in links])
        self.link_class_score = torch.tensor([link[2] for link in links], device=device)[:, None]

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def parts(self) -> list["TensorLayout"]:
        """A layout for each variable alone."""
        return [TensorLayout([slot], self.device) for slot in self.slots]

    def group(self, owner: Tensor) -> list[Tensor]:
        """For each variable, the positions at which `owner` names it."""
        return list(owner.argsort(stable=True).split(owner.bincount(minlength=len(self)).tolist()))

    def scores_of(self, variable: int) -> slice:
        return slice(self.score_start[variable], self.score_start[variable + 1])

    def classes_of(self, variable: int) -> slice:
        return slice(self.class_start[variable], self.class_start[variable + 1])

    def numbers_of(self, variable: int) -> slice:
        return slice(self.number_start[variable], self.number_start[variable + 1])

    def one_hot(self, code: Tensor, given: Tensor) -> Tensor:
        """(members, classes, rows), all zero for a cell that is not given."""
        zeros = given.new_zeros(len(code), self.classes, code.shape[2])
        return zeros.scatter_(1, code + self.first_class, given.expand_as(code))
