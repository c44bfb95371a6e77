"""Features: the functions of a row's variables that the regressions are linear in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from missdiff.inference.multilevel.layout import Layout
from missdiff.schema.variable import Floats, Indices
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

MOST_LEVELS = 30  # of a category that have effects of their own
CONTRAST_SPREAD = 0.4  # that of an indicator, which the prior on the coefficients suits
INNER_POINT_MASS, OUTER_POINT_MASS = 0.2, 0.03  # the least shares; lighter ones are heaps from rounding
CLEARLY_MORE_NORMAL = 0.02  # in Kolmogorov-Smirnov distance
MOST_ROWS_TO_COMPARE, MOST_PREDICTORS_TO_COMPARE = 5000, 40
MOST_TIME_KNOTS = 5

# Gives a variable's values in the rows at hand: (..., rows).
type Columns = Callable[[int], Floats]


@dataclass(frozen=True, eq=False)
class Block:
    """Some features, centred and of about unit size, with 0 where they are undefined.

    Attributes:
        inputs: The variables that they are computed from.
        compute: From those variables, and the rows' positions in the layout, to (features, ..., rows).
    """

    inputs: frozenset[int]
    compute: Callable[[Columns, Indices | slice], Floats]

    def __call__(self, columns: Columns, rows: Indices | slice = slice(None)) -> Floats:
        features = self.compute(columns, rows)
        return np.where(np.isfinite(features), features, 0.0)


@dataclass(frozen=True, eq=False)
class Scale:
    """A piecewise linear map under which a variable's residuals are taken to be normal."""

    knots: Floats
    scores: Floats
    is_linear: bool

    def __call__(self, column: Floats) -> Floats:
        if self.is_linear:
            slope = (self.scores[-1] - self.scores[0]) / ((self.knots[-1] - self.knots[0]) or 1)
            scores: Floats = self.scores[0] + (column - self.knots[0]) * slope
            return scores
        return np.interp(column, self.knots, self.scores)

    @classmethod
    def linear(cls, transform: Transform, column: Floats) -> "Scale":
        knots = transform.knots[[0, -1]] if isinstance(transform, NumericTransform) else _support(transform)
        return cls(knots, (knots - np.nanmean(column)) / (np.nanstd(column) or 1), True)

    @classmethod
    def normal_scores(cls, transform: Transform) -> "Scale":
        if isinstance(transform, NumericTransform):
            return cls(transform.knots, transform.knot_scores, False)
        shares = transform.level_shares
        return cls(_support(transform), ndtri(shares.cumsum() - shares / 2), False)


def is_ordered(transform: Transform) -> bool:
    return transform.variable.kind != "category" and len(transform.variable.support) not in (1, 2)


def with_heavy_point_masses(transform: Transform) -> Transform:
    if not isinstance(transform, NumericTransform):
        return transform
    masses, shares = transform.point_masses, transform.shares[1:]
    at_end = (masses <= transform.reach[0]) | (masses >= transform.reach[1])
    kept = shares >= np.where(at_end, OUTER_POINT_MASS, INNER_POINT_MASS)
    return replace(
        transform,
        point_masses=masses[kept],
        point_mass_scores=transform.point_mass_scores[kept],
        shares=np.append(1 - shares[kept].sum(), shares[kept]),
    )


def choose_scales(transforms: Sequence[Transform], values: Floats) -> list[Scale]:
    """Each variable's own scale, unless its residuals on the others are clearly more normal in normal scores.

    A marginal distribution says little: groups and arms make it lumpy, and its scores would bend straight relations.
    """
    values = values[:: -(-len(values) // MOST_ROWS_TO_COMPARE)]
    ranked = [Scale.normal_scores(transform) for transform in transforms]
    others = np.nan_to_num([scale(column) for scale, column in zip(ranked, values.T, strict=True)])
    scales = []
    for j, (transform, column) in enumerate(zip(transforms, values.T, strict=True)):
        rows = ~np.isnan(column) & ~np.isin(column, getattr(transform, "point_masses", ()))
        if not is_ordered(transform) or rows.sum() < 10:
            scales.append(ranked[j])
            continue
        linear, rest = Scale.linear(transform, column), np.delete(others[:, rows], j, 0)
        closest = np.argsort(-np.abs(rest @ others[j, rows]))[: min(MOST_PREDICTORS_TO_COMPARE, rows.sum() // 10)]
        design = np.vstack([np.ones(rows.sum()), rest[closest]]).T
        targets = np.column_stack([linear(column[rows]), others[j, rows]])
        own, scored = _distance_from_normal(targets - design @ np.linalg.lstsq(design, targets, rcond=None)[0])
        scales.append(ranked[j] if own > scored + CLEARLY_MORE_NORMAL else linear)
    return scales


def _distance_from_normal(residuals: Floats) -> Floats:
    levels = (np.arange(len(residuals))[:, None] + 0.5) / len(residuals)
    distances: Floats = np.abs(ndtr(np.sort(residuals, 0) / (residuals.std(0) + 1e-12)) - levels).max(0)
    return distances


def main_effects(variable: int, transform: Transform, scale: Scale, observed: Floats) -> Block:
    """The first feature is the one that a random slope multiplies."""
    functions: list[Callable[[Floats], Floats]] = []
    if is_ordered(transform):
        functions += [scale] if scale.is_linear else [scale, Scale.linear(transform, observed)]
    if isinstance(transform, NumericTransform):
        levels, shares = transform.point_masses, transform.shares[1:]
    elif is_ordered(transform):
        levels = shares = np.empty(0)
        for contrast in transform.class_scores[transform.class_of, 1:].T:
            functions.append(Scale(_support(transform), contrast * CONTRAST_SPREAD, False))
    else:
        common = np.argsort(-transform.level_shares, kind="stable")[1:MOST_LEVELS]
        levels, shares = _support(transform)[common], transform.level_shares[common]

    def compute(columns: Columns, rows: Indices | slice) -> Floats:
        column = columns(variable)
        features = [function(column) for function in functions]
        features += [(column == level) - share for level, share in zip(levels, shares, strict=True)]
        return np.reshape(features, (len(features), *column.shape))

    return Block(frozenset([variable]), compute)


def time_curves(layout: Layout) -> Floats:
    """An orthonormal basis of the broken lines in time, the straight one first: (features, rows)."""
    if layout.time is None:
        return np.empty((0, len(layout.source)))
    distinct = np.unique(layout.time)
    time = (layout.time - distinct[0]) / np.ptp(distinct)
    # Every knot lies at a time that was seen, and a short schedule has one at each visit.
    shares = np.linspace(0, 1, MOST_TIME_KNOTS)[:-1]
    knots = np.unique(np.quantile(time if len(distinct) > MOST_TIME_KNOTS else np.unique(time), shares, method="lower"))
    hinges = np.maximum(time - knots[knots < 1, None], 0)
    basis: Floats = np.linalg.qr((hinges - hinges.mean(1, keepdims=True)).T)[0].T * len(time) ** 0.5
    return basis


def fixed_block(features: Floats) -> Block:
    """Features of shape (features, rows) that no imputation changes."""
    return Block(frozenset(), lambda columns, rows: features[:, None, rows])


def products_with(block: Block, features: Floats) -> Block:
    """Each feature of the block times each of the fixed `features`."""

    def compute(columns: Columns, rows: Indices | slice) -> Floats:
        own = block.compute(columns, rows)
        return np.concatenate([own * feature[rows] for feature in features])

    return Block(block.inputs, compute)


def _support(transform: Transform) -> Floats:
    return np.array(transform.variable.support, float)
