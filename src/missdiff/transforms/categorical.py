"""The transform of a variable with a finite support: a category, an ordinal, or a number with few values."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from missdiff.nn.distribution import Predictive, pick, uniform
from missdiff.nn.layout import Cells
from missdiff.schema.variable import Floats, Indices, Limits, Variable
from missdiff.transforms.lookup import Lookup, midpoints, per_row

MOST_CLASSES = 128


@dataclass(frozen=True)
class CategoricalTransform:
    """Each level is a class of its own. Past `MOST_CLASSES`, levels that behave alike share one."""

    variable: Variable
    class_of: Indices  # for each level
    level_shares: Floats
    class_scores: Floats  # (classes, scores)
    log_weights: tuple[float, ...] = ()  # of the levels, from calibration

    continuous = False

    @classmethod
    def fit(
        cls, variable: Variable, column: Floats, contrasts: int, class_of: Indices | None = None
    ) -> "CategoricalTransform":
        counts = _counts(variable, column)
        shares = (counts + 1e-6) / (counts + 1e-6).sum()
        if class_of is not None:
            return cls(variable, class_of, shares, np.zeros((class_of.max() + 1, 0)))
        return cls(variable, np.arange(len(counts)), shares, _class_scores(variable, shares, counts, contrasts))

    def level_by_level(self, column: Floats) -> "CategoricalTransform":
        """With contrasts after the scores that it has, so that each common level has an effect of its own."""
        counts = _counts(self.variable, column)
        common = _common_levels(self.variable, counts)
        if len(common) <= self.class_scores.shape[1] + 1 or len(self.class_scores) < len(counts):
            return self
        if self.variable.kind == "category":
            return replace(self, class_scores=_class_scores(self.variable, self.level_shares, counts, len(common)))
        # The intercept and the first score already tell two levels apart. A rare level follows its neighbours.
        own = common[np.argsort(-self.level_shares[common], kind="stable")][2:]
        indicators = [np.interp(np.arange(len(self.class_scores)), common, common == level) for level in own]
        return replace(
            self, class_scores=_whitened(np.column_stack([self.class_scores, *indicators]), self.level_shares)
        )

    @property
    def shares(self) -> Floats:
        return np.bincount(self.class_of, self.level_shares).astype(float)

    def span(self, protect: bool) -> tuple[float, float]:
        hidden = set(self.variable.withheld) if protect and not self.variable.lumped else ()
        shown = [value for level, value in enumerate(self.variable.support) if level not in hidden]
        return min(shown, default=0.0), max(shown, default=0.0)

    def encode(self, values: Tensor) -> Cells:
        """From finite values of shape (members, 1, rows)."""
        code = self._maps.class_of[self._maps.edges.search(values)]
        score = torch.embedding(self._maps.class_scores.on(code.device), code[:, 0]).mT
        return Cells(code, score, torch.zeros_like(score))

    def within(self, limits: Limits, members: int, device: torch.device) -> "Levels":
        allowed = None if limits.allowed is None else per_row(limits.allowed, members, device)
        likelihood = None if limits.likelihood is None else per_row(limits.likelihood[None], 1, device)
        return Levels(self, allowed, likelihood)

    @cached_property
    def _maps(self) -> "_LevelMaps":
        return _LevelMaps(self)


class _LevelMaps:
    def __init__(self, transform: CategoricalTransform) -> None:
        support, class_of, shares = np.array(transform.variable.support, float), transform.class_of, transform.shares
        self.support, self.edges = Lookup(support), Lookup(midpoints(support))
        self.class_of, self.class_scores = Lookup(class_of), Lookup(transform.class_scores)
        self.is_grouped = not np.array_equal(class_of, np.arange(len(support)))
        self.log_share_in_class = Lookup(np.log(transform.level_shares / shares[class_of])[:, None])
        self.log_weights = Lookup(np.array(transform.log_weights)[:, None])
        # The levels' distribution function, class after class.
        order = np.argsort(class_of, kind="stable")
        self.by_class, self.level_ends = Lookup(order), Lookup(transform.level_shares[order].cumsum()[:-1])
        self.class_share, self.class_end = Lookup(shares), Lookup(shares.cumsum())


class Levels:
    """The levels that a variable may take, and their likelihoods. Both broadcast to (members, levels, rows)."""

    def __init__(self, transform: CategoricalTransform, allowed: Tensor | None, likelihood: Tensor | None) -> None:
        self.transform, self.maps, self.allowed, self.likelihood = transform, transform._maps, allowed, likelihood

    def draw(self, predicted: Predictive, generator: torch.Generator, count: int = 1) -> Tensor:
        maps = self.maps
        if not maps.is_grouped:
            return maps.support[pick(self.bin_probability(predicted), generator, count)]
        # A class, then a level in it. Only rows whose first draw is barred need odds for thousands of levels.
        code = pick(predicted.log_probability.softmax(1), generator, count)
        place = maps.class_end[code] - maps.class_share[code] * uniform(code.shape, generator)
        level = maps.by_class[maps.level_ends.search(place)]
        if self.allowed is not None:
            allowed = self.allowed.expand(len(level), -1, level.shape[2])
            kept = allowed.gather(1, level)
            rows = (~kept).flatten(0, 1).any(0).nonzero()[:, 0]
            odds = Levels(self.transform, allowed[..., rows], None).bin_probability(predicted.of_rows(rows))
            level[..., rows] = level[..., rows].where(kept[..., rows], pick(odds, generator, count))
        return maps.support[level]

    def best_guess(self, predicted: Predictive) -> Tensor:
        """The mean of a number, and the mode of anything else."""
        probability = self.bin_probability(predicted)
        if self.transform.variable.kind == "number":
            return self.maps.support.on(probability.device)[None] @ probability
        return self.maps.support[probability.max(1, keepdim=True).indices]

    def bin_probability(self, predicted: Predictive) -> Tensor:
        log_odds, device = predicted.log_probability.double(), predicted.mean.device
        if self.maps.is_grouped:
            log_odds = log_odds[:, self.maps.class_of.on(device)] + self.maps.log_share_in_class.on(device)
        if self.transform.log_weights:
            log_odds = log_odds + self.maps.log_weights.on(device)
        if self.likelihood is not None:
            log_odds = log_odds + self.likelihood.log()
        return (log_odds if self.allowed is None else log_odds.where(self.allowed, -math.inf)).softmax(1)


def nearest(support: Floats, column: Floats) -> Indices:
    return np.searchsorted(midpoints(support), column)


def _counts(variable: Variable, column: Floats) -> Indices:
    support = np.array(variable.support)
    return np.bincount(nearest(support, column[~np.isnan(column)]), minlength=len(support))


def _common_levels(variable: Variable, counts: Indices) -> Indices:
    return np.setdiff1d(np.flatnonzero(counts >= min(5, 0.05 * counts.sum() + 1)), variable.withheld)


def _class_scores(variable: Variable, shares: Floats, counts: Indices, contrasts: int) -> Floats:
    """Uncorrelated scores of unit variance, through which the factor model sees the levels."""
    common = _common_levels(variable, counts)
    if len(common) < 2:
        return np.zeros((len(shares), 0))
    if variable.kind == "category" and len(shares) > 2:
        chosen = common[np.argsort(-counts[common], kind="stable")][: min(contrasts, len(common) - 1)]
        raw = (np.arange(len(shares))[:, None] == chosen).astype(float)
    elif variable.kind == "number":
        # A rare value takes its score from its neighbours, or it could be read back out of a model file.
        raw = np.interp(np.arange(len(shares)), common, np.array(variable.support)[common])[:, None]
    else:
        raw = ndtri(shares.cumsum() - shares / 2)[:, None]
    return _whitened(raw, shares)


def _whitened(raw: Floats, shares: Floats) -> Floats:
    """Gram-Schmidt on columns of shape (levels, scores), under the levels' shares."""
    raw = raw - shares @ raw
    root = np.linalg.cholesky(raw.T @ (raw * shares[:, None]))
    class_scores: Floats = np.clip(raw @ np.linalg.inv(root).T, -6, 6)
    return class_scores


def group_levels(level: Indices, levels: int, profile: Floats, rng: np.random.Generator) -> Indices:
    """A class for each level: k-means on the mean `profile`, of shape (features, rows), of the rows that hold it."""
    from scipy.cluster.vq import vq

    counts = np.bincount(level, minlength=levels)
    means = np.stack([np.bincount(level, feature, levels) for feature in profile], 1) / (counts[:, None] + 2)
    by_count = np.argsort(-counts, kind="stable")
    own, rest = by_count[: MOST_CLASSES // 4], by_count[MOST_CLASSES // 4 :]
    points, weight = means[rest], counts[rest] + 1e-6
    centres = points[rng.choice(len(rest), MOST_CLASSES - len(own), replace=False, p=weight / weight.sum())]
    for _ in range(12):
        group = np.unique(vq(points, centres)[0], return_inverse=True)[1]
        centres = np.stack([np.bincount(group, axis * weight) for axis in points.T], 1)
        centres /= np.bincount(group, weight)[:, None]
    class_of = np.empty(levels, np.intp)
    class_of[own], class_of[rest] = np.arange(len(own)), len(own) + group
    return class_of
