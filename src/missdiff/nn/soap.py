"""Adam in the eigenbasis of each matrix's gradients (SOAP: Vyas and others, arXiv 2409.11321).

The networks are small, so rotating a gradient costs a fraction of a step, and far fewer steps are needed.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from missdiff.nn.hardware import product_dtype

FIRST_DECAY, SECOND_DECAY = 0.9, 0.98
SCATTER_RATE = 0.08
STEPS_PER_SCATTER, STEPS_PER_BASIS = 4, 20
EARLY_BASES = (4, 10)


class _Stack:
    """The state for the parameters of one shape, as (members × matrices, rows, columns), so that they share products.

    The moments live in the rotated basis.
    """

    def __init__(self, parameters: list[Tensor], longest: int) -> None:
        self.parameters, shape = parameters, parameters[0].shape
        self.first = torch.stack(parameters, 1).detach().reshape(-1, *shape[-2:]).zero_()
        self.second = self.first.clone()
        self.is_vector = min(shape[-2:]) <= 1
        sides = [side for side in (-2, -1) if not self.is_vector and shape[side] <= longest]
        self.scatter = {side: self.first.new_zeros(len(self.first), shape[side], shape[side]) for side in sides}
        self.basis: dict[int, Tensor] = {}
        self.rounded_basis: dict[int, Tensor] = {}  # in the precision of products

    def take_gradients(self) -> Tensor:
        """(members, entries)"""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return (torch.stack(gradients, 1) if len(gradients) > 1 else gradients[0]).flatten(1)

    def rotate(self, matrix: Tensor, back: bool = False) -> Tensor:
        for side, basis in self.rounded_basis.items():
            basis, matrix = basis.mT if back else basis, matrix.to(basis.dtype)
            matrix = matrix.bmm(basis) if side == -1 else basis.mT.bmm(matrix)
        return matrix.float()

    def accumulate(self, gradient: Tensor) -> None:
        gradient = gradient.to(product_dtype(gradient.device))
        for side, scatter in self.scatter.items():
            scatter.lerp_(
                (gradient.mT.bmm(gradient) if side == -1 else gradient.bmm(gradient.mT)).float(), SCATTER_RATE
            )

    def renew_basis(self) -> None:
        """One step of orthogonal iteration, which keeps each direction near the moments that were gathered for it."""
        first = self.rotate(self.first, back=True)
        for side, scatter in self.scatter.items():
            scatter = scatter / (scatter.abs().amax((-2, -1), keepdim=True) + 1e-30)
            scatter.diagonal(dim1=-2, dim2=-1).add_(1e-6)
            if side not in self.basis:
                self.basis[side] = torch.linalg.eigh(scatter.double()).eigenvectors.flip(-1).float().contiguous()
                self.rounded_basis[side] = self.basis[side].to(product_dtype(first.device))
                self.second.copy_(self.second.mean(side, keepdim=True))
                continue
            moved = scatter @ self.basis[side]
            order = (moved * self.basis[side]).sum(-2, keepdim=True).argsort(-1, descending=True)
            self.second.copy_(self.second.gather(side, (order if side == -1 else order.mT).expand_as(first)))
            self.basis[side].copy_(torch.linalg.qr(moved.gather(-1, order.expand_as(moved))).Q)
            self.rounded_basis[side].copy_(self.basis[side])
        self.first.copy_(self.rotate(first))

    def direction(self, gradient: Tensor) -> list[Tensor]:
        """Adam's, for each parameter, before the correction of its bias."""
        rotated = self.rotate(gradient)
        self.first.lerp_(rotated, 1 - FIRST_DECAY)
        square = rotated * rotated
        self.second.lerp_(square, 1 - SECOND_DECAY)
        update = self.rotate(torch.add(self.second, 1e-18, out=square).rsqrt_().mul_(self.first), back=True)
        members, *shape = self.parameters[0].shape
        return list(update.view(members, len(self.parameters), *shape).unbind(1))


class Soap:
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, longest_rotated_side: int) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for parameter in parameters:
            by_shape.setdefault(parameter.shape, []).append(parameter)
        self.stacks = [_Stack(alike, longest_rotated_side) for alike in by_shape.values()]
        self.weight_decay = weight_decay
        self.steps, self.pending_decay = 0, 1.0
        self.usual_length: Tensor | None = None

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients, and clear them."""
        self.steps += 1
        size = learning_rate * (1 - SECOND_DECAY**self.steps) ** 0.5 / (1 - FIRST_DECAY**self.steps)
        self.pending_decay *= 1 - learning_rate * self.weight_decay
        is_due = self.steps < STEPS_PER_BASIS or self.steps % STEPS_PER_SCATTER == 0
        gradients = [stack.take_gradients() for stack in self.stacks]
        factor = self._clipping(gradients)
        for stack, flat in zip(self.stacks, gradients, strict=True):
            gradient = flat.mul_(factor).view_as(stack.first)
            torch._foreach_sub_(stack.parameters, stack.direction(gradient), alpha=size)
            if is_due and not stack.is_vector:
                stack.accumulate(gradient)
                if self.weight_decay:
                    torch._foreach_mul_(stack.parameters, self.pending_decay)
            if stack.scatter and (self.steps in EARLY_BASES or self.steps % STEPS_PER_BASIS == 0):
                stack.renew_basis()
        if is_due:
            self.pending_decay = 1.0

    def _clipping(self, gradients: list[Tensor]) -> Tensor:
        """Hold each member's gradient near its usual length: one cell far out in a tail would else undo many steps."""
        length = torch.stack([gradient.norm(dim=1) for gradient in gradients]).norm(dim=0)
        if self.usual_length is None:
            self.usual_length = length.clone()
        factor: Tensor = ((1.5 * self.usual_length + 1e-3) / (length + 1e-12)).clamp(max=1)
        self.usual_length.lerp_(length * factor, 0.1)
        return factor[:, None]
