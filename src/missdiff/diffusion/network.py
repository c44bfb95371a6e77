"""The default method's network: given any cells of a row, the distribution of each other cell."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from missdiff.diffusion.cells import Cells, Layout
from missdiff.diffusion.hardware import fast_products
from missdiff.diffusion.layers import Trunk, random_weight
from missdiff.diffusion.linear import Belief, LinearBase
from missdiff.knobs import K


@dataclass(frozen=True)
class Architecture:
    members: int
    width: int
    inner: int
    depth: int
    components: int  # Gaussians in the mixture for a number
    frequencies: int  # of the waves that let the network resolve fine detail in a number
    factors: int


class Conditional(NamedTuple):
    """The distribution of some variables: a class, and for the continuous class a Gaussian mixture of the score."""

    log_chance: Tensor  # (members, classes, rows)
    log_weight: Tensor  # (members, numbers, components, rows), as are the next two
    mean: Tensor
    log_scale: Tensor


class UnmaskNetwork(nn.Module):
    """A correction to the linear model, which it equals before training.

    The input layer is a sum over cells and the output layer has a head per variable. So the sampler can add one
    drawn cell to a running sum, and evaluate the one head that it needs.
    """

    def __init__(self, layout: Layout, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.layout, self.shape = layout, shape
        members, width, device = shape.members, shape.width, layout.device
        self.parts = [Layout([slot], device) for slot in layout.slots]
        self.frequency = (K("f0", 1.0) * K("fb", 1.8) ** torch.arange(shape.frequencies, device=device))[:, None]
        quantiles = (torch.arange(shape.components, device=device) + 0.5) / shape.components
        self.centres = 0.75 * torch.special.ndtri(quantiles)[:, None]
        self.initial_log_scale = math.log(1 - float(self.centres.square().mean())) / 2

        wave_owner = layout.number_owner.repeat_interleave(shape.frequencies)
        owner = torch.cat([layout.score_owner, layout.class_owner, wave_owner, wave_owner])
        self.inputs_of = [(owner == j).nonzero()[:, 0] for j in range(len(layout))]
        mixture_owner = layout.number_owner.repeat_interleave(3 * shape.components)
        head_owner = torch.cat([layout.class_owner, mixture_owner])
        self.outputs_of = [(head_owner == j).nonzero()[:, 0] for j in range(len(layout))]

        self.base = LinearBase(members, layout.scores, shape.factors)
        inputs = len(owner) + shape.factors + 1
        self.enter = random_weight(
            members, inputs, width, gain=K("ing", 1.0) * (inputs / (3 * len(layout))) ** 0.5, generator=generator
        )
        self.trunk = Trunk(members, width, shape.inner, shape.depth, generator)
        self.leave = nn.Parameter(torch.zeros(members, len(head_owner), width))
        self.bias = nn.Parameter(torch.zeros(members, len(head_owner), 1))
        self.doubt = nn.Parameter(torch.zeros(members, layout.classes, 1))
        self.to(device)

    def forward(self, cells: Cells, given: Tensor, exact: bool = False) -> Conditional:
        """Every variable's distribution given the cells marked in `given`, of shape (members, variables, rows)."""
        belief = self.believe(cells, given)
        with fast_products(self.layout.device, not exact):
            inputs = torch.cat([self._features(self.layout, cells, given), self._summary(belief)], 1)
            out = self.bias.baddbmm(self.leave, self.trunk(inputs.mT @ self.enter).mT * K("outg", 0.5))
        return self._read(self.layout, out.float(), self.doubt, *self.base.predict(belief))

    def believe(self, cells: Cells, given: Tensor) -> Belief:
        return self.base.condition(cells.score, given[:, self.layout.score_owner])

    def embed(self, cells: Cells, given: Tensor) -> Tensor:
        """The given cells' sum in the input layer: (members, rows, width)."""
        features = self._features(self.layout, cells, given)
        return features.mT @ self.enter[:, : features.shape[1]]

    def embed_one(self, variable: int, cell: Cells) -> Tensor:
        features = self._features(self.parts[variable], cell, torch.ones_like(cell.code))
        return features.mT @ self.enter[:, self.inputs_of[variable]]

    def predict_one(self, variable: int, embedded: Tensor, belief: Belief) -> Conditional:
        """What `forward` gives for one variable, from the running sum and the linear model's posterior."""
        summary, outputs = self._summary(belief), self.outputs_of[variable]
        with fast_products(self.layout.device):
            hidden = self.trunk(embedded.baddbmm(summary.mT, self.enter[:, -summary.shape[1] :]))
            out = self.bias[:, outputs].baddbmm(self.leave[:, outputs] * K("outg", 0.5), hidden.mT)
        doubt = self.doubt[:, self.layout.classes_of(variable)]
        linear = self.base.predict(belief, self.layout.scores_of(variable))
        return self._read(self.parts[variable], out.float(), doubt, *linear)

    def _features(self, layout: Layout, cells: Cells, given: Tensor) -> Tensor:
        given = given.float()
        angle = cells.score[:, layout.number_score, None] * self.frequency
        gain = given[:, layout.number_owner, None] * (K("wg", 0.7) * self.frequency ** -K("wp", 0.5))
        waves = [(wave * gain).flatten(1, 2) for wave in (angle.sin(), angle.cos())]
        return torch.cat([cells.score * given[:, layout.score_owner], layout.one_hot(cells.code, given), *waves], 1)

    @staticmethod
    def _summary(belief: Belief) -> Tensor:
        """The factors, and a constant that serves as the input layer's bias."""
        return nn.functional.pad(belief.mean.float().mT.clamp(-6, 6) * K("fg", 1.0), (0, 0, 0, 1), value=1.0)

    def _read(self, layout: Layout, out: Tensor, doubt: Tensor, linear: Tensor, spread: Tensor) -> Conditional:
        logits, mixture = out.split([layout.classes, out.shape[1] - layout.classes], 1)
        logits = logits.addcmul(_linear_log_odds(layout, linear, spread), 1 - doubt)
        logits = logits.clamp(-40, 40) + layout.log_share
        total = logits.new_zeros(len(out), len(layout), out.shape[2]).index_add(1, layout.class_owner, logits.exp())
        weight, shift, log_scale = mixture.unflatten(1, (layout.numbers, 3, self.shape.components)).unbind(2)
        linear, spread = linear[:, layout.number_score, None], spread[:, layout.number_score, None]
        return Conditional(
            logits - total.log().index_select(1, layout.class_owner),
            weight.log_softmax(2),
            (linear + spread * self.centres).addcmul(spread, shift),
            log_scale.clamp(-6, 3) + (spread.log() + self.initial_log_scale),
        )


def _linear_log_odds(layout: Layout, linear: Tensor, spread: Tensor) -> Tensor:
    """How much likelier the linear model makes each class's scores than they are a priori: discriminant analysis."""
    mean, spread = linear[:, layout.link_score], spread[:, layout.link_score]
    ratio = (layout.link_anchor.square() - ((layout.link_anchor - mean) / spread).square()) / 2 - spread.log()
    odds = linear.new_zeros(len(linear), layout.classes, linear.shape[2]).index_add_(1, layout.link_class, ratio)
    # Gaussian tails are too thin to be believed far out.
    return (odds / 4).asinh() * 4
