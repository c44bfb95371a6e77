"""The factor analysis model that the networks correct, fitted by EM to rows with missing values.

Normal scores are x = μ + W f + e, with factors f ~ N(0, I) and noise e ~ N(0, Ψ), Ψ diagonal. Given the scores o, the
posterior of f has the covariance C = (I + W_oᵀ Ψ_o⁻¹ W_o)⁻¹ and the mean C W_oᵀ Ψ_o⁻¹ (x_o − μ_o). With one factor
fewer than scores this is any Gaussian. With fewer, conditioning costs O(scores × factors²) instead of O(scores³).
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from missdiff.nn.layout import stretch
from missdiff.nn.training import UNLIMITED, Monitor

EM_TOLERANCE = 0.02  # in standard errors of a correlation
PRIOR_ROWS = 0.5
LEAST_STARTING_VARIANCE = 0.05
SKETCH_ELEMENTS = 3_000_000


class Posterior(NamedTuple):
    """The Gaussian posterior of each row's factors."""

    mean: Tensor  # (members, rows, factors)
    covariance: Tensor  # (members, rows, factors, factors)


class FactorModel(nn.Module):
    """Works in float64, since a column that others nearly determine makes the systems ill-conditioned."""

    mean: Tensor
    loadings: Tensor
    noise: Tensor

    def __init__(self, members: int, scores: int, factors: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(members, scores, 1, dtype=torch.float64))
        self.register_buffer("loadings", torch.zeros(members, scores, factors, dtype=torch.float64))
        self.register_buffer("noise", torch.ones(members, scores, 1, dtype=torch.float64))

    def condition(self, score: Tensor, given: Tensor) -> Posterior:
        """The posterior given some scores, of shape (members, scores, rows).

        `given` may have fewer rows. Each of them then serves a run of rows, which share one inverse.
        """
        covariance = self._posterior_covariance(given)
        return Posterior(self._posterior_mean(score, given, covariance), covariance)

    def predict(self, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation, each (members, scores, rows), of scores that were not given."""
        mean = self.mean + self.loadings @ posterior.mean.mT
        variance = _outer(self.loadings) @ posterior.covariance.flatten(2).mT
        return mean.float(), stretch((variance.clamp(min=0) + self.noise).float().sqrt(), mean.shape[2])

    def margins(self) -> Tensor:
        """Each score's mean and standard deviation when nothing is given: (2, members, scores, 1)."""
        return torch.stack([self.mean, (self.loadings.square().sum(2, keepdim=True) + self.noise).sqrt()]).float()

    def precision(self) -> tuple[Tensor, Tensor]:
        """The scores' precision Λ, and Λ W, which takes a complete row's scores to the mean of its factors."""
        scaled = self.loadings / self.noise
        to_factors = scaled @ self._posterior_covariance(torch.ones_like(self.noise))[:, 0]
        return self.noise[..., 0].reciprocal().diag_embed() - to_factors @ scaled.mT, to_factors

    def start_from_pairs(self, score: Tensor, seen: Tensor, weight: Tensor) -> None:
        """Take each covariance from the rows that have both scores, since EM crawls where such rows are few."""
        if not score.shape[1]:
            return
        known, weight = score * seen, (weight / weight.mean(1, keepdim=True))[:, None]
        shared = (seen * weight) @ seen.float().mT
        covariance = (known * weight) @ known.mT / (shared + 1)
        shrunk = covariance * (1 - 1 / (covariance.square() * shared)).clamp(min=0)
        values, vectors = torch.linalg.eigh(shrunk.double())
        self._factorise((vectors * values.clamp(min=LEAST_STARTING_VARIANCE)[:, None]) @ vectors.mT)

    def fit(
        self,
        score: Tensor,
        seen: Tensor,
        weight: Tensor,
        iterations: int,
        generator: torch.Generator,
        monitor: Monitor = UNLIMITED,
    ) -> None:
        """Maximise the likelihood of the seen scores, (1, scores, rows), by EM under weights (members, rows)."""
        members, scores, factors = self.loadings.shape
        if not scores or monitor.is_late():
            return
        score, weight = score.double(), weight.double() / weight.sum(1, keepdim=True)
        patterns, pattern_of = _patterns(seen)
        pattern_weight = weight.new_zeros(patterns.shape[2], members).index_put_((pattern_of,), weight.T, True).T
        hidden = (~patterns * pattern_weight[:, None].sqrt()).mT
        probes = _probes(hidden, factors, generator)
        identity = torch.eye(scores, dtype=torch.float64, device=score.device)
        # A weak prior, worth less than a row, keeps the covariance invertible when columns outnumber rows.
        prior = PRIOR_ROWS / score.shape[2]
        previous = identity
        for _ in range(iterations):
            uncertainty = self._posterior_covariance(patterns)
            factor_mean = self._posterior_mean(score, seen, uncertainty[:, pattern_of])
            filled = score.where(seen, self.mean + self.loadings @ factor_mean.mT)
            mean = filled @ weight[..., None]
            centred = filled - mean
            root = torch.linalg.cholesky(uncertainty) @ probes
            unexplained = (root.mT.flatten(1, 2) @ self.loadings.mT).unflatten(1, (hidden.shape[1], -1))
            unexplained = (unexplained * hidden[:, :, None]).flatten(1, 2)
            covariance = (centred * weight[:, None]) @ centred.mT + unexplained.mT @ unexplained
            covariance += identity * hidden.square().sum(1)[..., None] * self.noise
            covariance = (covariance + prior * identity) / (1 + prior)
            self.mean = mean
            self._factorise(covariance)
            if (covariance - previous).abs().max() < EM_TOLERANCE / score.shape[2] ** 0.5 or monitor.is_late():
                break
            previous = covariance

    def _factorise(self, covariance: Tensor) -> None:
        """Principal components, after each score is scaled by what the others leave unexplained in it."""
        dropped = covariance.shape[1] - self.loadings.shape[2]
        scale = torch.linalg.inv(covariance).diagonal(dim1=1, dim2=2).rsqrt()[..., None]
        values, vectors = torch.linalg.eigh(covariance / scale / scale.mT)
        excess = (values[:, dropped:] - values[:, :dropped].mean(1, keepdim=True)).clamp(min=0)
        self.loadings = (scale * vectors[..., dropped:] * excess.sqrt()[:, None]).contiguous()
        self.noise = covariance.diagonal(dim1=1, dim2=2)[..., None] - self.loadings.square().sum(2, keepdim=True)

    def _posterior_covariance(self, given: Tensor) -> Tensor:
        factors = self.loadings.shape[2]
        precision = ((given / self.noise).mT @ _outer(self.loadings)).unflatten(2, (factors, factors))
        precision.diagonal(dim1=2, dim2=3).add_(1)
        identity = torch.eye(factors, dtype=precision.dtype, device=precision.device)
        root: Tensor = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(precision).L, identity, upper=False)
        return root.mT @ root

    def _posterior_mean(self, score: Tensor, given: Tensor, covariance: Tensor) -> Tensor:
        evidence = ((score - self.mean) * stretch(given / self.noise, score.shape[2])).mT @ self.loadings
        runs: Tensor = evidence.unflatten(1, (given.shape[2], -1))
        return (runs @ covariance).flatten(1, 2)


def _patterns(seen: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct patterns of (1, scores, rows), and each row's. PyTorch's `unique` compares them cell by cell."""
    packed = np.ascontiguousarray(np.packbits(seen[0].cpu().numpy().T, axis=1))
    _, first, pattern_of = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return seen[..., torch.from_numpy(first).to(seen.device)], torch.from_numpy(pattern_of).to(seen.device)


def _outer(loadings: Tensor) -> Tensor:
    return (loadings[..., None] * loadings[..., None, :]).flatten(2)


def _probes(hidden: Tensor, factors: int, generator: torch.Generator) -> Tensor:
    """P with P Pᵀ = I: exactly where memory allows, and else in expectation. The same P throughout lets EM settle."""
    count = max(1, SKETCH_ELEMENTS // hidden.numel())
    if count >= factors:
        return torch.eye(factors, dtype=hidden.dtype, device=hidden.device)
    noise = torch.randn(*hidden.shape[:2], factors, count, generator=generator, device=hidden.device)
    return noise.sign().double() / math.sqrt(count)
