"""The network of the paper's method. It sees the noisy row and the noise, and never the mask."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from missdiff.nn.hardware import product_dtype
from missdiff.nn.layers import Trunk, head, random_weight
from missdiff.score.space import HOT, OFFSET, Space

FREQUENCIES = (1.0, 2.0, 4.0)
LEAST_PROBABILITY = 1e-20  # keeps a block's total above 0, and denormal numbers out of the products
GUESS_NOISE = 0.3
GUESS_PASSES = 6


class Denoised(NamedTuple):
    """What the network makes of a noisy row."""

    mean: Tensor  # (numbers, rows): each number's Gaussian, before its own noisy value is taken into account
    scale: Tensor
    probability: Tensor  # (levels, rows): each class's, given the whole row; 0 for the extra level


class ScoreNetwork(nn.Module):
    """A denoiser D, which estimates x(0). The score is s = (α D − x) / σ².

    What a cell's own noisy value says about it follows from Bayes' rule, so only what the other cells add is
    learned. Before training, D is therefore the exact denoiser of a table whose columns are independent.
    """

    def __init__(self, space: Space, width: int, depth: int, generator: torch.Generator) -> None:
        super().__init__()
        self.space = space
        self.frequency = torch.tensor(FREQUENCIES, device=space.layout.device)[:, None, None]
        inputs = (space.numbers + 1) * (1 + 2 * len(FREQUENCIES)) + space.numbers + space.levels
        gain = (inputs / (len(space.layout) + 4)) ** 0.5
        self.input_weight = random_weight(1, inputs, width, gain=gain, generator=generator)
        self.trunk = Trunk(1, width, width, depth, generator)
        self.output_weight = nn.Parameter(torch.zeros(1, 2 * space.numbers + space.levels, width))
        self.bias = nn.Parameter(torch.zeros(1, 2 * space.numbers + space.levels, 1))
        self.to(space.layout.device)

    def forward(self, noisy: Tensor, noise: Tensor) -> Tensor:
        """D, from x / α of shape (coordinates, rows), and σ / α for each row or for all."""
        mean, scale, probability = self.read(noisy, noise)
        numbers = mean.lerp(self.space.split(noisy)[0], 1 / (1 + (noise / scale).square()))
        return torch.cat([numbers, HOT * probability])

    def read(self, noisy: Tensor, noise: Tensor) -> Denoised:
        space = self.space
        numbers, blocks = space.split(noisy)
        evidence = torch.addcmul(space.prior.log(), blocks - space.height / 2, space.height / noise.square())
        own = torch.cat([blocks[:0], *(block.softmax(0) for block in evidence.split(space.sizes))]).add_(
            LEAST_PROBABILITY
        )
        features = torch.cat([*self._smooth_features(numbers, noise), own - space.prior])
        dtype = product_dtype(noisy.device)
        hidden = self.trunk(self.input_weight.to(dtype).mT @ features[None].to(dtype))
        out = head(self.output_weight, self.bias, hidden)[0].float()
        mean, log_scale, log_odds = out.split([space.numbers, space.numbers, space.levels])
        odds = own.mul_(space.is_class) * log_odds.clamp(-15, 15).exp()
        probability = torch.cat([odds[:0], *(block / block.sum(0) for block in odds.split(space.sizes))])
        return Denoised(mean + OFFSET, log_scale.clamp(-6, 2).exp(), probability)

    def _smooth_features(self, numbers: Tensor, noise: Tensor) -> list[Tensor]:
        """The numbers and the noise, each with Fourier features. A number's fade as the noise drowns them."""
        noise = noise.expand(1, numbers.shape[1])
        variance, level = 1 + noise.square(), noise.log() / 2
        shrunk = (numbers - OFFSET) / variance
        # Whether this is a noisy value or a noisy placeholder, by Bayes' rule.
        fit = (numbers / noise).square() - shrunk.square() * variance + (noise.square() / variance).log()
        is_value = (fit / 2 - self.space.missing_log_odds).clamp(-30, 30).sigmoid()
        angle = torch.cat([shrunk, level]) * self.frequency
        fading = (self.frequency * (1 + (self.frequency * noise).square())).rsqrt() * is_value
        gain = nn.functional.pad(fading, (0, 0, 0, 1), value=1.0)
        fourier = ((gain * feature).flatten(0, 1) for feature in (angle.sin(), angle.cos()))
        return [shrunk * is_value, 1 - is_value, level, *fourier]

    @torch.no_grad()
    def guess(self, known: Tensor, mask: Tensor) -> Denoised:
        """The unknown cells' distributions, with no random draw.

        An unknown block is left level, so that it favours no class. An unknown number moves to where its score
        vanishes, which is its conditional mean if the table is Gaussian.
        """
        noisy, noise = known * mask, known.new_tensor(GUESS_NOISE)
        numbers, unknown = self.space.split(noisy)[0], ~self.space.split(mask)[0]
        numbers.masked_fill_(unknown, OFFSET)
        for _ in range(GUESS_PASSES):
            # Part of the way only: numbers that predict each other would otherwise swap places for ever.
            numbers.lerp_(self.read(noisy, noise).mean, 0.6 * unknown)
        return self.read(noisy, noise)
