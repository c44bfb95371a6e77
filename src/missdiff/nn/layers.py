"""Layers whose every parameter has one entry per member, so that many models train in one batched product."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from missdiff.nn.hardware import padded_rows, product_dtype

# Output layers move more slowly than the rest, which steadies the mixtures.
HEAD_GAIN = 0.5
FEWEST_ROWS_FOR_BFLOAT16 = 128  # with fewer, converting the weights costs more than it saves
EPSILON = 1e-5  # of layer normalisation


def random_weight(*shape: int, gain: float = 1.0, generator: torch.Generator) -> nn.Parameter:
    """A matrix, or a stack of them, that maps its second-to-last axis to its last."""
    return nn.Parameter(torch.randn(shape, generator=generator) * gain / shape[-2] ** 0.5)


def with_own_weights[Network: nn.Module](network: Network) -> Network:
    """A copy that shares all else, such as the layout, which never changes."""
    shared = (value for module in network.modules() for name, value in vars(module).items() if name[0] != "_")
    return copy.deepcopy(network, {id(value): value for value in shared})


def head(weight: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
    """The output layer, in the precision of `hidden`."""
    return bias.to(hidden.dtype).baddbmm(weight.to(hidden.dtype), hidden, alpha=HEAD_GAIN)


class Trunk(nn.Module):
    """Residual blocks with gated units. Maps (members, width, rows) to the same shape, in its precision.

    Gates multiply one feature by another, which is how a row says "use this cell if that one is given".
    """

    def __init__(self, members: int, width: int, inner: int, depth: int, generator: torch.Generator) -> None:
        super().__init__()
        self.gate = random_weight(members, depth, width, inner, generator=generator)
        self.value = random_weight(members, depth, width, inner, generator=generator)
        self.back = random_weight(members, depth, inner, width, gain=0.5, generator=generator)

    def forward(self, hidden: Tensor, members: slice = slice(None)) -> Tensor:
        gate, value, back = (stack if members == slice(None) else stack[members] for stack in self.parameters())
        normed: Tensor = _GatedBlocks.apply(hidden, torch.cat([gate, value], 3), back)
        return normed

    def infer(self, hidden: Tensor, members: slice = slice(None)) -> Tensor:
        """`forward` for the sampler, whose number of rows differs from one call to the next."""
        rows = hidden.shape[2]
        if rows < FEWEST_ROWS_FOR_BFLOAT16:
            return self.forward(hidden, members)
        padded = functional.pad(hidden.to(product_dtype(hidden.device)), (0, padded_rows(rows) - rows))
        return self.forward(padded, members)[..., :rows].float()


class _GatedBlocks(torch.autograd.Function):
    """h ← h + Bᵀ (silu(Gᵀ n) · Vᵀ n) for each block, where n is h after layer normalisation. Returns the last n.

    The derivatives are written out, since autograd spends as long on copies and sums as on these small products. The
    input and each B are centred, so h keeps a mean of 0, and normalising it is a mere scaling.
    """

    @staticmethod
    def forward(context: Any, hidden: Tensor, gate_and_value: Tensor, back: Tensor) -> Tensor:
        weights = (stack.transpose(0, 1).to(hidden.dtype).contiguous() for stack in (gate_and_value, _centre(back, 3)))
        hidden, blocks = _centre(hidden, 1), []
        for up, down in zip(*weights, strict=True):
            scale = _reciprocal_norm(hidden)
            normed = hidden * scale
            gate, value = up.mT.bmm(normed).chunk(2, 1)
            opening = functional.silu(gate)
            gated = opening * value
            hidden.baddbmm_(down.mT, gated)
            if any(context.needs_input_grad):
                blocks.append((up, down, scale, normed, gate, value, opening, gated))
        context.blocks, context.scale = blocks, _reciprocal_norm(hidden)
        context.save_for_backward(hidden.mul_(context.scale))
        return hidden

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_hidden, d_ups, d_downs = _tangent(gradient, *context.saved_tensors).mul_(context.scale), [], []
        for up, down, scale, normed, gate, value, opening, gated in reversed(context.blocks):
            d_downs.append(gated.bmm(d_hidden.mT))
            d_gated, d_both = down.bmm(d_hidden), gated.new_empty(len(up), up.shape[2], gated.shape[2])
            d_gate, d_value = d_both.chunk(2, 1)
            torch.mul(d_gated, opening, out=d_value)
            torch.ops.aten.silu_backward.grad_input(d_gated.mul_(value), gate, grad_input=d_gate)
            d_ups.append(normed.bmm(d_both.mT))
            d_hidden.addcmul_(_tangent(up.bmm(d_both), normed), scale)
        d_up, d_down = (torch.stack(blocks[::-1], 1).float() for blocks in (d_ups, d_downs))
        return _centre(d_hidden, 1), d_up, _centre(d_down, 3)


def _centre(tensor: Tensor, axis: int) -> Tensor:
    return tensor.sub(tensor.sum(axis, keepdim=True), alpha=1 / tensor.shape[axis])


def _reciprocal_norm(hidden: Tensor) -> Tensor:
    return (hidden * hidden).sum(1, keepdim=True).float().div_(hidden.shape[1]).add_(EPSILON).rsqrt_().to(hidden.dtype)


def _tangent(gradient: Tensor, normed: Tensor) -> Tensor:
    """The gradient less its part along `normed`, which the normalisation cancels."""
    return gradient.addcmul(normed, (gradient * normed).sum(1, keepdim=True), value=-1 / normed.shape[1])
