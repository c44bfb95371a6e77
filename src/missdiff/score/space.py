"""Rows as the vectors that the paper's method diffuses: numbers, one-hot classes, and placeholders where missing."""

import torch
from torch import Tensor, nn

from missdiff.nn.layout import Cells, TensorLayout

# The height of a one-hot level. Classes then emerge from the noise at about the same time as numbers of variance 1.
HOT = 2.0
# The mean of every number, and the height of the extra level. It sets the placeholders apart from the data. In their
# midst a noisy placeholder passes for a value, and relations come out weaker by about the share of missing values.
OFFSET = 8.0


class Space(nn.Module):
    """Vectors are (coordinates, rows): first the numbers, then a block for each variable that has classes.

    A block has a coordinate for each class and a last one for the extra level, which means missing. A number
    with point masses has a block as well, which says which point mass it is on, if any.
    """

    centre: Tensor
    sd: Tensor
    prior: Tensor
    missing_log_odds: Tensor

    def __init__(self, layout: TensorLayout) -> None:
        super().__init__()
        self.layout, self.numbers, device = layout, layout.numbers, layout.device
        self.blocked = [j for j, slot in enumerate(layout.slots) if len(slot.shares) > 1 or not slot.continuous]
        self.sizes = [len(layout.slots[j].shares) + 1 for j in self.blocked]
        sizes = torch.tensor(self.sizes, dtype=torch.long, device=device)
        self.levels = sum(self.sizes)
        self.extra_level = sizes.cumsum(0) - 1
        self.first_level = self.extra_level + 1 - sizes
        block_of = torch.arange(len(sizes), device=device).repeat_interleave(sizes)
        self.is_class = torch.ones(self.levels, 1, device=device).index_fill(0, self.extra_level, 0)
        self.height = HOT * self.is_class + OFFSET * (1 - self.is_class)
        block_owner = torch.tensor(self.blocked, dtype=torch.long, device=device)
        self.owner = torch.cat([layout.number_owner, block_owner[block_of]])
        self.register_buffer("centre", torch.zeros(self.numbers, 1, device=device))
        self.register_buffer("sd", torch.ones(self.numbers, 1, device=device))
        self.register_buffer("missing_log_odds", torch.zeros(self.numbers, 1, device=device))
        self.register_buffer("prior", torch.ones(self.levels, 1, device=device))

    def calibrate(self, cells: Cells, seen: Tensor) -> None:
        """Standardise the numbers, and note each level's share and the missing rates. `seen` is (variables, rows)."""
        layout = self.layout
        score, counted = cells.score[0, layout.number_score], (seen & (cells.code[0] == 0))[layout.number_owner]
        count = counted.sum(1, keepdim=True).clamp(min=1)
        self.centre = (score * counted).sum(1, keepdim=True) / count
        squares = (score - self.centre).square() + cells.width[0, layout.number_score].square() / 12
        self.sd = ((squares * counted).sum(1, keepdim=True) / count).sqrt().clamp(min=0.05)
        self.missing_log_odds = (~seen[layout.number_owner]).float().mean(1, keepdim=True).logit(1e-6)
        counts = torch.bincount(self._levels(cells, seen).flatten(), minlength=self.levels)
        self.prior = (counts[:, None] + 1e-3) / seen.shape[1]

    def embed(self, cells: Cells, seen: Tensor, generator: torch.Generator | None) -> Tensor:
        """x(0), in which a missing number is 0 and a missing class is the extra level.

        A rounded number is put anywhere in its interval. One on a point mass is told by its block alone, and its own
        coordinate is plain noise. Without a generator both get their mean.
        """
        layout = self.layout
        score, filler = cells.score[0, layout.number_score], torch.zeros_like(self.centre)
        if generator:
            jitter = torch.rand(score.shape, generator=generator, device=score.device) - 0.5
            score, filler = score + jitter * cells.width[0, layout.number_score], gaussian_like(score, generator)
        numbers = ((score - self.centre) / self.sd).where(cells.code[0, layout.number_owner] == 0, filler)
        one_hot = score.new_zeros(self.levels, seen.shape[1]).scatter_(0, self._levels(cells, seen), 1.0) * self.height
        return torch.cat([(numbers + OFFSET).where(seen[layout.number_owner], 0.0), one_hot])

    def mask(self, seen: Tensor) -> Tensor:
        """The paper's m: true at every coordinate of an observed cell."""
        return seen[self.owner]

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers, and the blocks."""
        return x[: self.numbers], x[self.numbers :]

    def classes_in(self, blocks: Tensor) -> dict[int, Tensor]:
        """Each variable's block without the extra level, which is thus never emitted."""
        return {j: block[:-1] for j, block in zip(self.blocked, blocks.split(self.sizes), strict=True)}

    def _levels(self, cells: Cells, seen: Tensor) -> Tensor:
        level = cells.code[0, self.blocked] + self.first_level[:, None]
        return level.where(seen[self.blocked], self.extra_level[:, None])


def gaussian_like(x: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(x.shape, generator=generator, device=x.device, dtype=x.dtype)
