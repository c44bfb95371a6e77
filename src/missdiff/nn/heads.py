"""The two ends that the default method's networks share: cells into features, and outputs into distributions."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from missdiff.nn.distribution import Predictive
from missdiff.nn.layout import Cells, TensorLayout, sum_by_owner

FREQUENCY_RATIO = 1.8
LOGIT_LIMIT, LOG_SCALE_LIMITS = 40.0, (-6.0, 3.0)
# A component far from the cell would get a subnormal gradient, which processors handle very slowly.
LEAST_LOG_RESPONSIBILITY = -30.0
LOG2_E = 1 / math.log(2)  # PyTorch's exp2 is up to four times as fast as its exp


class Features:
    """A cell's normal scores, its class, and for a number the Fourier features sin(ω z) and cos(ω z), ω = 1.8^k.

    These resolve fine detail. They are scaled by ω^−damping, since a network can also recognise single rows by them.
    """

    def __init__(self, layout: TensorLayout, frequencies: int, damping: float) -> None:
        self.layout, self.damping = layout, damping
        self.frequency = (FREQUENCY_RATIO ** torch.arange(frequencies, device=layout.device))[:, None]
        self.gain = 0.7 * self.frequency**-damping
        fourier_owner = layout.number_owner.repeat_interleave(frequencies)
        self.owner = torch.cat([layout.score_owner, layout.class_owner, fourier_owner, fourier_owner])

    @cached_property
    def parts(self) -> list["Features"]:
        """For each variable alone."""
        return [Features(part, len(self.frequency), self.damping) for part in self.layout.parts]

    def __call__(self, cells: Cells, given: Tensor | None = None) -> list[Tensor]:
        """Blocks of (members, features, rows), all zero for a cell that is not given."""
        layout = self.layout
        given = torch.ones_like(cells.code, dtype=torch.float32) if given is None else given.float()
        angle = cells.score[:, layout.number_score, None] * self.frequency
        gain = given[:, layout.number_owner, None] * self.gain
        fourier = [feature.mul_(gain).flatten(1, 2) for feature in (angle.sin(), angle.cos())]
        return [cells.score * given[:, layout.score_owner], layout.one_hot(cells.code, given), *fourier]


class Baseline(NamedTuple):
    """What the factor model predicts of each score."""

    mean: Tensor  # (members, scores, rows)
    sd: Tensor
    margins: Tensor  # (2, members, scores, 1): the mean and standard deviation given nothing


class Outputs(NamedTuple):
    """A network's correction to that."""

    out: Tensor  # (members, outputs, rows): a logit for each class, and then the mixtures
    logit_gate: Tensor  # (members, classes, 1)


class Targets(NamedTuple):
    """All that the loss needs besides a network's outputs. Rows lie along the last axis."""

    linear_logits: Tensor
    place: Tensor  # of each cell's class among all the classes
    weight: Tensor  # of each cell in the loss
    score: Tensor  # each number's, in standard deviations from the baseline
    score_weight: Tensor  # 0 at a point mass


class Readout:
    """Reads a network's outputs as a correction to the factor model. Outputs of zero leave that model as it is."""

    def __init__(self, layout: TensorLayout, components: int) -> None:
        layout = layout.modelled
        self.layout, self.components = layout, components
        quantiles = (torch.arange(components, device=layout.device) + 0.5) / components
        self.centres = 0.97 * torch.special.ndtri(quantiles)[:, None]
        self.log_scale = math.log(1 - float(self.centres.square().mean())) / 2
        self.owner = torch.cat([layout.class_owner, layout.number_owner.repeat_interleave(3 * components)])

    @cached_property
    def parts(self) -> list["Readout"]:
        """For each variable alone."""
        return [Readout(part, self.components) for part in self.layout.parts]

    def __call__(self, outputs: Outputs, baseline: Baseline) -> Predictive:
        logits, mixture = self._split(outputs.out.float())
        return Predictive(self._classes(logits, outputs.logit_gate, baseline), *self._mixture(mixture, baseline))

    def of_one(self, outputs: Outputs, baseline: Baseline) -> Predictive:
        """The same for a layout of one variable, which often has only one class, or no mixture."""
        (logits, mixture), has_classes = self._split(outputs.out), self.layout.classes > 1
        logits = self._classes(logits, outputs.logit_gate, baseline) if has_classes else torch.zeros_like(logits)
        if not self.layout.numbers:
            return Predictive(logits, *[logits[:, :0]] * 3)
        return Predictive(logits, *(part[:, 0] for part in self._mixture(mixture, baseline)))

    def targets(self, baseline: Baseline, cells: Cells, jitter: Tensor, weight: Tensor) -> Targets:
        layout, code, weight = self.layout, cells.code[:, : len(self.layout)], weight[:, : len(self.layout)]
        mean, sd = self._of_numbers(baseline)
        score = (_dequantised(layout, cells, jitter)[:, :, None] - mean) / sd
        score_weight = (weight * (code == 0))[:, layout.number_owner, None]
        return Targets(self._linear_logits(baseline), code + layout.first_class, weight, score, score_weight)

    def backpropagate(self, outputs: Outputs, targets: Targets) -> None:
        """Give the network the gradient of Σ weight × `cell_losses`, in closed form, at a third of autograd's cost."""
        layout = self.layout
        with torch.no_grad():
            # The outputs are overwritten by their own gradients.
            gradient = outputs.out.detach().float()
            logits, mixture = self._split(gradient)
            odds = self._odds(logits, outputs.logit_gate, targets.linear_logits)
            torch.mul(odds, (targets.weight / self._total(odds)).index_select(1, layout.class_owner), out=logits)
            logits.scatter_add_(1, targets.place, -targets.weight)
            of_linked = (logits.index_select(1, layout.linked) * targets.linear_logits).sum(2, keepdim=True)
            of_gate = torch.zeros_like(outputs.logit_gate).index_copy_(1, layout.linked, -of_linked)
            self._differentiate_mixture(mixture, targets.score, targets.score_weight)
        _WithGradients.apply([gradient.to(outputs.out.dtype), of_gate], *outputs).backward()

    def _differentiate_mixture(self, mixture: Tensor, target: Tensor, weight: Tensor) -> None:
        """With responsibilities γ and residuals e = (z − μ) / σ: α − γ, −γ e / σ and γ (1 − e²), in place."""
        log_weight, shift, log_scale = mixture.unbind(2)
        limited = log_scale.clamp(*LOG_SCALE_LIMITS)
        precision = (limited * -LOG2_E).sub_(self.log_scale * LOG2_E).exp2_()
        residual = (shift + self.centres).sub_(target).mul_(precision)  # −e
        square = residual * residual
        responsibility = _weighted_softmax((log_weight - limited).sub_(square, alpha=0.5), weight)
        torch.sub(_weighted_softmax(log_weight, weight), responsibility, out=log_weight)
        torch.mul(residual.mul_(precision), responsibility, out=shift)
        of_scale = responsibility.addcmul_(responsibility, square, value=-1)
        torch.ops.aten.hardtanh_backward.grad_input(of_scale, log_scale, *LOG_SCALE_LIMITS, grad_input=log_scale)

    def _split(self, out: Tensor) -> tuple[Tensor, Tensor]:
        layout = self.layout
        return out[:, : layout.classes], out[:, layout.classes :].unflatten(1, (layout.numbers, 3, self.components))

    def _classes(self, logits: Tensor, logit_gate: Tensor, baseline: Baseline) -> Tensor:
        odds = self._odds(logits.clone(), logit_gate, self._linear_logits(baseline))
        return odds.log() - self._total(odds).log().index_select(1, self.layout.class_owner)

    def _odds(self, logits: Tensor, logit_gate: Tensor, linear_logits: Tensor) -> Tensor:
        """share × exp(output + (1 − logit_gate) × the factor model's log-likelihood ratio). Overwrites `logits`."""
        layout = self.layout
        logits.index_add_(1, layout.linked, linear_logits * (1 - logit_gate.index_select(1, layout.linked)))
        return torch.add(layout.log_share * LOG2_E, logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT), alpha=LOG2_E).exp2_()

    def _total(self, odds: Tensor) -> Tensor:
        return sum_by_owner(odds, self.layout.class_owner, len(self.layout))

    def _of_numbers(self, baseline: Baseline) -> tuple[Tensor, Tensor]:
        return baseline.mean[:, self.layout.number_score, None], baseline.sd[:, self.layout.number_score, None]

    def _mixture(self, mixture: Tensor, baseline: Baseline) -> tuple[Tensor, Tensor, Tensor]:
        (weight, shift, log_scale), (linear, sd) = mixture.unbind(2), self._of_numbers(baseline)
        mean = (linear + sd * self.centres).addcmul(sd, shift)
        return weight.log_softmax(2), mean, log_scale.clamp(*LOG_SCALE_LIMITS) + (sd.log() + self.log_scale)

    def _linear_logits(self, baseline: Baseline) -> Tensor:
        """How much likelier the factor model makes each linked class's scores than a priori: discriminant analysis."""
        layout, linear = self.layout, baseline.mean

        def log_density(mean: Tensor, sd: Tensor) -> Tensor:
            mean, sd = mean.index_select(1, layout.link_score), sd.index_select(1, layout.link_score)
            return -((layout.link_class_score - mean) / sd).square() / 2 - sd.log()

        ratio = log_density(linear, baseline.sd) - log_density(*baseline.margins)
        odds = sum_by_owner(ratio, layout.link_owner, len(layout.linked))
        # Gaussian tails are too thin to be believed far out.
        return odds * (1 + odds.abs() / 8).rsqrt()


class _WithGradients(torch.autograd.Function):
    """A scalar with these gradients. Passing them to `backward` would import SymPy, which takes a second."""

    @staticmethod
    def forward(context: Any, gradients: list[Tensor], *outputs: Tensor) -> Tensor:
        context.gradients = gradients
        return outputs[0].new_zeros(())

    @staticmethod
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *vars(context).pop("gradients")


def _weighted_softmax(logits: Tensor, weight: Tensor) -> Tensor:
    """Over the components. Overwrites `logits`."""
    odds = logits.sub_(logits.amax(2, keepdim=True)).clamp_(min=LEAST_LOG_RESPONSIBILITY).mul_(LOG2_E).exp2_()
    return odds.mul_(weight / odds.sum(2, keepdim=True))


def _dequantised(layout: TensorLayout, cells: Cells, jitter: Tensor) -> Tensor:
    return cells.score[:, layout.number_score].addcmul(cells.width[:, layout.number_score], jitter)


def cell_losses(layout: TensorLayout, predicted: Predictive, cells: Cells, jitter: Tensor) -> Tensor:
    """The negative log-likelihood of every modelled cell, (members, variables, rows), up to a constant.

    `jitter`, from -0.5 to 0.5, says where in its interval each rounded or tied number is taken to lie.
    """
    log_probability, log_weight, mean, log_scale = predicted
    layout = layout.modelled
    residual = (_dequantised(layout, cells, jitter)[:, :, None] - mean) * (-log_scale).exp()
    density = (log_weight - log_scale).addcmul(residual, residual, value=-0.5).logsumexp(2)
    density = density * (cells.code[:, layout.number_owner] == 0)
    return -log_probability.gather(1, cells.code[:, : len(layout)] + layout.first_class).index_add(
        1, layout.number_owner, density
    )
