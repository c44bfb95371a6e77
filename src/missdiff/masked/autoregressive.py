"""The autoregressive model p(x) = Π_j p(x_j | x_<j), in the one order in which synthetic rows are drawn.

Each factor is a small network of its own. A row teaches the any-order network one random set of given cells, which
synthesis seldom meets, but teaches these networks every step of synthesis at once. They lie along the members' axis,
so they train in batched products, and each keeps the weights that did best on its own held-out cells.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from missdiff.masked.gaussian import FactorModel
from missdiff.nn.distribution import Predictive
from missdiff.nn.hardware import product_dtype
from missdiff.nn.heads import Baseline, Features, Outputs, Readout
from missdiff.nn.layers import Trunk, head
from missdiff.nn.layout import Cells, TensorLayout

# With no random masks to regularise them, these networks need more damping than the any-order one.
DAMPING = 1.0


@dataclass(frozen=True)
class AutoregressiveShape:
    width: int
    depth: int
    components: int
    frequencies: int


class Autoregressive(nn.Module):
    slopes: Tensor
    intercept: Tensor
    sd: Tensor
    margins: Tensor

    def __init__(
        self, layout: TensorLayout, order: list[int], shape: AutoregressiveShape, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.layout, self.shape, variables = layout, shape, len(layout.modelled)
        self.position = torch.tensor(order, device=layout.device).argsort()
        self.features, self.readout = Features(layout, shape.frequencies, DAMPING), Readout(layout, shape.components)
        owner = torch.cat([self.features.owner, layout.score_owner])
        self.outputs_of = layout.modelled.group(self.readout.owner)
        # The last input is a constant, which every network sees.
        own_position = self.position[:variables, None]
        self.visible = nn.functional.pad((self.position[owner] < own_position).float(), (0, 1), value=1.0)[..., None]
        self.in_order = nn.functional.pad(self.position[owner], (0, 1), value=-1).argsort(stable=True)
        self.first_input: list[int] = self.visible.sum((1, 2)).long().tolist()
        # Heads are padded to one size, and these are the places of the outputs that count.
        size = max(map(len, self.outputs_of))
        self.places = torch.empty_like(self.readout.owner)
        for variable, outputs in enumerate(self.outputs_of):
            self.places[outputs] = variable * size + torch.arange(len(outputs), device=layout.device)

        input_weight = torch.randn(variables, len(owner) + 1, shape.width, generator=generator)
        self.input_weight = nn.Parameter(input_weight / (3 * own_position.cpu()[..., None] + 1).sqrt())
        self.trunk = Trunk(variables, shape.width, shape.width, shape.depth, generator)
        self.output_weight = nn.Parameter(torch.zeros(variables, size, shape.width))
        self.bias = nn.Parameter(torch.zeros(variables, size, 1))
        self.logit_gate = nn.Parameter(torch.zeros(variables, size, 1))
        self.register_buffer("slopes", torch.zeros(layout.scores, layout.scores))
        self.register_buffer("intercept", torch.zeros(layout.scores, 1))
        self.register_buffer("sd", torch.ones(layout.scores, 1))
        self.register_buffer("margins", torch.ones(2, 1, layout.scores, 1))
        self.to(layout.device)

    def start_from(self, base: FactorModel) -> None:
        """Regress each score on those of the earlier variables, under the factor model."""
        mean, loadings = base.mean[0], base.loadings[0]
        covariance = loadings @ loadings.mT + base.noise[0, :, 0].diag()
        position, slopes = self.position[self.layout.score_owner], torch.zeros_like(covariance)
        for score, earlier in enumerate(position < position[:, None]):
            slopes[score, earlier] = torch.linalg.solve(covariance[earlier][:, earlier], covariance[earlier, score])
        self.slopes, self.intercept = slopes.float(), (mean - slopes @ mean).float()
        self.sd = (covariance.diagonal() - (slopes * covariance).sum(1)).sqrt().float()[:, None]
        self.margins = base.margins()

    def forward(self, cells: Cells) -> Predictive:
        """Every variable's distribution given the earlier ones, for complete rows of shape (1, features, rows)."""
        inputs, baseline = self.read(cells)
        return self.readout(self.outputs(inputs), baseline)

    def read(self, cells: Cells) -> tuple[Tensor, Baseline]:
        """The inputs, (features, rows), and what the factor model predicts. Training changes neither."""
        linear, constant = self.intercept + self.slopes @ cells.score, torch.ones_like(cells.code[:, :1])
        inputs = torch.cat([*self.features(cells), _residual(cells.score, linear, self.sd), constant], 1)[0]
        return inputs, Baseline(linear, self.sd[None], self.margins)

    def outputs(self, inputs: Tensor) -> Outputs:
        dtype = product_dtype(self.layout.device)
        # One wide product is faster than a narrow one per variable.
        weight = (self.input_weight * self.visible).to(dtype).transpose(0, 1).flatten(1)
        hidden = (weight.mT @ inputs.to(dtype)).unflatten(0, (len(self.input_weight), -1))
        out = head(self.output_weight, self.bias, self.trunk(hidden)).flatten(0, 1).index_select(0, self.places)
        logit_gate = self.logit_gate.flatten(0, 1).index_select(0, self.places[: self.layout.modelled.classes])
        return Outputs(out[None], logit_gate[None])

    def start(self, cells: Cells, known: Tensor, order: list[int]) -> "AutoregressiveState":
        """The `known` cells of each row must be the first in the order, since these networks cannot look ahead."""
        return AutoregressiveState(self, cells, known)


class AutoregressiveState:
    """Each row's scores and inputs. The inputs lie in the drawing order, so that each network reads a prefix."""

    def __init__(self, network: Autoregressive, cells: Cells, known: Tensor) -> None:
        self.network, self.scores = network, cells.score[0].clone()
        if known.any():
            self.inputs = network.read(cells)[0][network.in_order]
        else:
            self.inputs = self.scores.new_ones(len(network.in_order), known.shape[2])

    def predict(self, variable: int, rows: Tensor | slice) -> Predictive:
        """What `Autoregressive.forward` gives for one variable."""
        network, own, earlier = self.network, slice(variable, variable + 1), self.network.first_input[variable]
        outputs, scores = len(network.outputs_of[variable]), network.layout.scores_of(variable)
        hidden = network.input_weight[variable, network.in_order[:earlier]].mT @ self.inputs[:earlier, rows]
        hidden = network.trunk.infer(hidden[None], own)
        out = head(network.output_weight[own, :outputs], network.bias[own, :outputs], hidden)
        self.linear = (network.intercept[scores] + network.slopes[scores] @ self.scores[:, rows])[None]
        logit_gate = network.logit_gate[own, : network.layout.parts[variable].classes]
        baseline = Baseline(self.linear, network.sd[None, scores], network.margins[:, :, scores])
        return network.readout.parts[variable].of_one(Outputs(out, logit_gate), baseline)

    def observe(self, variable: int, rows: Tensor | slice, cell: Cells) -> None:
        network, scores, first = (
            self.network,
            self.network.layout.scores_of(variable),
            self.network.first_input[variable],
        )
        residual = _residual(cell.score, self.linear, network.sd[scores])
        inputs = torch.cat([*network.features.parts[variable](cell), residual], 1)[0]
        self.inputs[first : first + len(inputs), rows] = inputs
        self.scores[scores, rows] = cell.score[0]


def _residual(score: Tensor, linear: Tensor, sd: Tensor) -> Tensor:
    """The standardised residual, which shows a network the small differences between collinear columns."""
    return ((score - linear) / sd).clamp(-5, 5)
