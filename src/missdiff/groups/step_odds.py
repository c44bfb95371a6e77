"""Ties the class of a step to the distribution of the value that it leads to.

With q a value's distribution given the row and its past, and Q(c) the probability under q of the values whose step is
in class c, the class and then the value are drawn from

    P(c) ∝ w_c (Q(c) + ε),    p(x | c) = q(x) / Q(c)

where the class's network gives w. So a value stays more often where it still suits the row, as an occupation does its
industry, and q learns from the rows in which it stayed too. A value's network that only saw the class would have to
learn both relations again, and its draws, cut off at the class's ends, would overshoot.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from missdiff.groups.subsets import SubsetConstraints
from missdiff.masked.autoregressive import Autoregressive, AutoregressiveState
from missdiff.masked.batches import Batches
from missdiff.nn.distribution import Predictive
from missdiff.nn.heads import cell_losses
from missdiff.nn.layout import Cells
from missdiff.schema.variable import Floats
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

# ε. A number with full precision may stay as it is, though q gives one value no probability.
FLOOR = 0.02
LEAST_MASS = 1e-4
ROWS_TO_START = 2000


class Division(NamedTuple):
    """How the classes of a `hidden` variable divide the values of another. Rows lie along the last axis."""

    variable: int
    hidden: int
    holds: Tensor  # (step classes, the variable's classes, rows)
    ends: Tensor  # (2, step classes, rows), in a number's normal scores

    @classmethod
    def of(
        cls,
        rules: SubsetConstraints,
        hidden: int,
        transforms: Sequence[Transform],
        values: Floats,
        device: torch.device,
    ) -> "Division":
        j = rules.divided[hidden - len(rules.variables)]
        variable = rules.variables.index(j)
        transform, regions = transforms[variable], rules.regions(j, values[:, -1].astype(np.intp), rules.whole(values))
        ends = torch.from_numpy(np.nan_to_num([region[:2] for region in regions], posinf=1e300, neginf=-1e300))
        if isinstance(transform, NumericTransform):
            points, scores = np.r_[np.nan, transform.point_masses], transform.scores_between(*ends.unbind(1))
        else:
            points, scores = rules.axes[j], (ends[:, 0] * 0,) * 2
        holds = np.array([region.distance(points[None]).T == 0 for region in regions])
        return cls(variable, hidden, torch.from_numpy(holds).to(device), torch.stack(scores).float().to(device))

    def masses(self, predicted: Predictive, rows: Tensor | slice = slice(None)) -> Tensor:
        """Q, of shape (step classes, rows), from the variable's distribution in these rows."""
        probability = predicted.log_probability[0].exp()
        masses = (self.holds[..., rows] * probability).sum(1)
        if not predicted.mean.shape[1]:
            return masses
        below: Tensor = torch.special.ndtr(
            (self.ends[:, :, None, rows] - predicted.mean) * (-predicted.log_scale).exp()
        )
        return masses + probability[0] * ((below[1] - below[0]) * predicted.log_weight.exp()).sum(1)


class StepObjective:
    """The autoregressive loss, with P(c) and p(x | c) as above for each division."""

    def __init__(self, batches: Batches, size: int, divisions: Sequence[Division]) -> None:
        self.batches, self.size, self.divisions = batches, size, divisions

    @torch.no_grad()
    def prepare(self, network: Autoregressive) -> None:
        """Hide each class from its value's network, and start w at the ratio of the class's share to its mean Q."""
        rows, layout = self.batches.split.training[0, :ROWS_TO_START], network.layout
        owner = torch.cat([network.features.owner, layout.score_owner])
        predicted = network(self.batches.take(rows[None]).cells)
        for division in self.divisions:
            network.visible[division.variable, :-1][owner == division.hidden] = 0
            masses = division.masses(predicted.of_variable(layout, division.variable), rows)
            network.bias[division.hidden, : len(masses), 0] = -(masses + FLOOR).mean(1).log()

    def renew_rows(self, network: Autoregressive, index: int, steps: int) -> None:
        self.batches.renew(None, steps * self.size)

    def begin_round(self, network: Autoregressive, steps: int) -> Iterator[Sequence[Tensor]]:
        pool = self.batches.pool
        return ((rows,) for rows in pool[0, self.batches.split.batches(pool, steps, self.size)[:, 0]])

    def backpropagate(self, network: Autoregressive, batch: Sequence[Tensor]) -> None:
        self._losses(network, batch[0], jitters=True).sum().backward()

    def held_out_loss(self, network: Autoregressive) -> Tensor:
        """A value and its class keep the weights of the same round."""
        losses = self._losses(network, self.batches.split.held_out[0], jitters=False)
        for variable, hidden, *_ in self.divisions:
            losses[[variable, hidden]] = losses[variable] + losses[hidden]
        return losses

    def _losses(self, network: Autoregressive, rows: Tensor, jitters: bool) -> Tensor:
        """Each variable's mean."""
        (cells, weight, jitter), layout = self.batches.take(rows[None]), network.layout
        if not jitters:
            jitter = (rows * 0.618 % 1 - 0.5).expand_as(jitter)
        predicted = network(cells)
        losses = list(cell_losses(layout, predicted, cells, jitter)[0])
        for division in self.divisions:
            masses, code = division.masses(predicted.of_variable(layout, division.variable), rows), cells.code[0]
            odds = predicted.log_probability[0, layout.classes_of(division.hidden)] + (masses + FLOOR).log()
            losses[division.hidden] = -odds.log_softmax(0).gather(0, code[None, division.hidden])[0]
            within = (masses.gather(0, code[None, division.hidden])[0] + LEAST_MASS).log()
            losses[division.variable] = losses[division.variable] + within
        return (torch.stack(losses) * weight[0, : len(losses)]).mean(1)


@dataclass
class StepSampler:
    """A network, and its state while it draws the rows of `filled`, whose `tied` classes are weighted by Q."""

    network: Autoregressive
    tied: Sequence[int]
    rules: SubsetConstraints
    transforms: Sequence[Transform]
    filled: Tensor

    def start(self, cells: Cells, known: Tensor, order: list[int]) -> "StepSampler":
        self.state = AutoregressiveState(self.network, cells, known)
        return self

    def predict(self, variable: int, rows: Tensor | slice) -> Predictive:
        if variable not in self.tied:
            return self.state.predict(variable, rows)
        values = self.filled[0, rows].cpu().numpy()
        division = Division.of(self.rules, variable, self.transforms, values, self.filled.device)
        masses = division.masses(self.state.predict(division.variable, rows))
        predicted = self.state.predict(variable, rows).shift((masses + FLOOR).log())
        return predicted._replace(log_probability=predicted.log_probability.log_softmax(1))

    def observe(self, variable: int, rows: Tensor | slice, cell: Cells) -> None:
        self.state.observe(variable, rows, cell)
