"""The any-order network: given any cells of a row, the distribution of each other cell."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from missdiff.masked.gaussian import FactorModel
from missdiff.masked.innovations import Innovations
from missdiff.nn.distribution import Predictive
from missdiff.nn.hardware import product_dtype
from missdiff.nn.heads import Baseline, Features, Outputs, Readout
from missdiff.nn.layers import Trunk, head, random_weight
from missdiff.nn.layout import Cells, TensorLayout, stretch

DAMPING = 0.5


@dataclass(frozen=True)
class Architecture:
    members: int
    width: int
    inner: int
    depth: int
    components: int  # Gaussians in the mixture for a number
    frequencies: int
    factors: int  # of the factor model


class AnyOrderNetwork(nn.Module):
    """A correction to the factor model, which it equals before training.

    The input layer is a sum over cells and the output layer has a head per variable. So the sampler can add one
    drawn cell to a running sum, and evaluate the one head that it needs.
    """

    def __init__(self, layout: TensorLayout, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.layout, self.shape = layout, shape
        self.features, self.readout = Features(layout, shape.frequencies, DAMPING), Readout(layout, shape.components)
        self.inputs_of, self.outputs_of = layout.group(self.features.owner), layout.group(self.readout.owner)

        members, inputs, outputs = shape.members, len(self.features.owner) + shape.factors + 1, len(self.readout.owner)
        self.base = FactorModel(members, layout.scores, shape.factors)
        gain = (inputs / (3 * len(layout))) ** 0.5
        self.input_weight = random_weight(members, inputs, shape.width, gain=gain, generator=generator)
        self.trunk = Trunk(members, shape.width, shape.inner, shape.depth, generator)
        self.output_weight = nn.Parameter(torch.zeros(members, outputs, shape.width))
        self.bias = nn.Parameter(torch.zeros(members, outputs, 1))
        self.logit_gate = nn.Parameter(torch.zeros(members, layout.modelled.classes, 1))
        self.to(layout.device)

    def forward(self, cells: Cells, given: Tensor, exact: bool = False) -> Predictive:
        """Every variable's distribution given the cells marked in `given`, of shape (members, variables, rows)."""
        inputs, baseline = self.read(cells, given)
        return self.readout(self.outputs(inputs, exact), baseline)

    def read(self, cells: Cells, given: Tensor) -> tuple[Tensor, Baseline]:
        """The inputs, and what the factor model predicts. Training changes neither."""
        posterior = self.base.condition(cells.score, given[:, self.layout.score_owner])
        inputs = torch.cat([*self.features(cells, stretch(given, cells.code.shape[2])), _summary(posterior.mean)], 1)
        return inputs, Baseline(*self.base.predict(posterior), self.base.margins())

    def outputs(self, inputs: Tensor, exact: bool = False) -> Outputs:
        dtype = product_dtype(self.layout.device, exact)
        hidden = self.trunk(self.input_weight.to(dtype).mT.bmm(inputs.to(dtype)))
        return Outputs(head(self.output_weight, self.bias, hidden), self.logit_gate)

    def start(self, cells: Cells, known: Tensor, order: list[int]) -> "AnyOrderState":
        return AnyOrderState(self, cells, known, order)


class AnyOrderState:
    """Each row's sum in the input layer, and the mean of its factors."""

    def __init__(self, network: AnyOrderNetwork, cells: Cells, known: Tensor, order: list[int]) -> None:
        layout, self.network, self.margins = network.layout, network, network.base.margins()
        features = torch.cat(network.features(cells, known), 1)
        self.sums = features.mT @ network.input_weight[:, : features.shape[1]]
        self.summary_weight = network.input_weight[:, features.shape[1] :]
        # Rows that know the same cells, as synthetic rows do, share the costly factorisation.
        given = known[0, layout.score_owner, : 1 if (known == known[..., :1]).all() else None]
        in_order = torch.tensor(order, device=layout.device).argsort()[layout.score_owner].argsort(stable=True)
        self.innovations = Innovations(network.base, cells.score, given, in_order)

    def predict(self, variable: int, rows: Tensor | slice) -> Predictive:
        """What `AnyOrderNetwork.forward` gives for one variable."""
        network, layout = self.network, self.network.layout
        self.selected = self.sums.index_select(1, rows) if isinstance(rows, Tensor) else self.sums
        outputs, scores = network.outputs_of[variable], layout.scores_of(variable)
        factors, mean, sd = self.innovations.predict(scores, rows)
        hidden = network.trunk.infer(self.selected.mT.baddbmm(self.summary_weight.mT, _summary(factors)))
        out = head(network.output_weight[:, outputs], network.bias[:, outputs], hidden)
        logit_gate = network.logit_gate[:, layout.classes_of(variable)]
        baseline = Baseline(mean, sd, self.margins[:, :, scores])
        return network.readout.parts[variable].of_one(Outputs(out, logit_gate), baseline)

    def observe(self, variable: int, rows: Tensor | slice, cell: Cells) -> None:
        network = self.network
        self.innovations.observe(cell.score)
        features = torch.cat(network.features.parts[variable](cell), 1)
        self.selected.baddbmm_(features.mT, network.input_weight[:, network.inputs_of[variable]])
        if isinstance(rows, Tensor):
            self.sums.index_copy_(1, rows, self.selected)


def _summary(factors: Tensor) -> Tensor:
    """The factors, and a constant that serves as the input layer's bias."""
    return nn.functional.pad(factors.float().mT.clamp(-6, 6) * 1.5, (0, 0, 0, 1), value=1.0)
