"""The factor model's part in drawing a row's unknown scores one at a time.

Let Λ be the precision of the scores, and M the unknown ones, last to be drawn first. With Λ_MM = R Rᵀ, score k has the
standard deviation 1 / R_kk given the known scores and those drawn before it. Its standardised residual, or innovation,
moves the factors' mean by row k of R⁻¹ (Λ W)_M. This is the Kalman filter, with all its gains from one small Cholesky
factorisation, where the filter would update a covariance for each cell.
"""

import torch
from torch import Tensor

from missdiff.masked.gaussian import FactorModel
from missdiff.nn.hardware import batch_factor

FLOATS_AT_ONCE = 400_000


class Innovations:
    """Follows the mean of each row's factors, (members, rows, factors), while its scores are drawn in `order`."""

    def __init__(self, base: FactorModel, score: Tensor, given: Tensor, order: Tensor) -> None:
        """`score` has the shape (members, scores, rows). `given` is (scores, rows), or (scores, 1) for all the rows."""
        (members, scores, factors), patterns = base.loadings.shape, given.shape[1]
        self.base, rows, device = base, score.shape[2], score.device
        precision, to_factors = base.precision()
        centred = ((score - base.mean) * given).mT
        mean = centred @ to_factors
        pull = (centred - mean @ base.loadings.mT) / base.noise.mT  # Λ (x − μ)

        backwards = order.flip(0)
        is_given = given[backwards].mT
        counts, by_count = (~is_given).sum(1).sort(descending=True, stable=True)
        sizes = counts.tolist()
        # Patterns with fewer unknown scores are padded with further ones, which are independent of all else.
        spare = torch.arange(scores, scores + sizes[0], device=device)
        precision = torch.nn.functional.pad(precision, (0, len(spare)) * 2)
        precision.diagonal(dim1=1, dim2=2)[:, scores:].fill_(1)
        to_factors = torch.nn.functional.pad(to_factors, (0, 0, 0, len(spare)))
        pull = torch.nn.functional.pad(pull, (0, len(spare))).unflatten(1, (patterns, -1)).mT
        unknown = backwards[is_given.argsort(dim=1, stable=True)[by_count, : len(spare)]]
        unknown = unknown.where(spare - scores < counts[:, None], spare)

        self.place = by_count.new_zeros(scores + len(spare), patterns)  # of each unknown score in `gain` and `sd`
        gains, sds, start, placed = [], [], 0, 0
        while start < patterns:
            size = sizes[start]
            end = start + max(1, FLOATS_AT_ONCE * batch_factor(device) // (members * (size + 1) * (size + factors + 1)))
            own, at = by_count[start:end], unknown[start:end, :size]
            pairs = (at[:, :, None] * precision.shape[2] + at[:, None]).flatten()
            block = precision.flatten(1).index_select(1, pairs).view(members, len(at), size, size)
            root = torch.linalg.cholesky_ex(block).L
            both = torch.cat([to_factors[:, at], pull[:, own[:, None], at]], 3)
            gain, pulled = torch.linalg.solve_triangular(root, both, upper=False).tensor_split([factors], 3)
            mean.unflatten(1, (patterns, -1))[:, own] -= pulled.mT @ gain
            self.place[at, own[:, None]] = torch.arange(placed, placed + at.numel(), device=device).view_as(at)
            gains.append(gain.flatten(1, 2).to(torch.float32, memory_format=torch.contiguous_format))
            sds.append(root.diagonal(dim1=2, dim2=3).reciprocal().flatten(1).float())
            start, placed = end, placed + at.numel()
        self.gain, self.sd, self.place = torch.cat(gains, 1), torch.cat(sds, 1), self.place.expand(-1, rows)
        self.mean = mean

    def predict(self, scores: slice, rows: Tensor | slice) -> tuple[Tensor, Tensor, Tensor]:
        """The factors' mean in these rows, and the mean and standard deviation of one variable's scores."""
        base, place = self.base, self.place[scores][:, rows]
        factors = self.mean.index_select(1, rows) if isinstance(rows, Tensor) else self.mean
        gain, sd = (part.index_select(1, place.flatten()).unflatten(1, place.shape) for part in (self.gain, self.sd))
        self.selected, loadings = (scores, rows, factors, gain, sd), base.loadings[:, scores]
        if len(place) > 1:
            # A variable's later scores are also uncertain by what its earlier ones will tell.
            shared = (gain @ loadings.float().mT[:, None]).transpose(1, 2).triu(1)
            sd = (sd.square() + shared.square().sum(2).mT).sqrt()
        return factors, (base.mean[:, scores] + loadings @ factors.mT).float(), sd

    def observe(self, score: Tensor) -> None:
        """Take in the scores of the last prediction, of shape (members, scores, rows)."""
        base, (scores, rows, factors, gain, sd) = self.base, self.selected
        for own, index in enumerate(range(scores.start, scores.stop)):
            residual = (score[:, own] - base.mean[:, index])[..., None] - factors @ base.loadings[:, index, :, None]
            factors = factors.addcmul(gain[:, own], residual / sd[:, own, :, None])
        self.mean = self.mean.index_copy_(1, rows, factors) if isinstance(rows, Tensor) else factors
