"""Some chains' current values, with their features and the design matrices that regressions make of those."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from missdiff.inference.multilevel.features import Block, Columns
from missdiff.inference.multilevel.layout import Layout
from missdiff.schema.variable import Flags, Floats, Indices

# A predictor is a feature in one view: in its own row, less its group's mean, that mean, or at visit 0, 1, ...
OWN, WITHIN, MEAN = -1, -2, -3


class FeatureSet:
    """Blocks set end to end. A feature is 0 in a row where one of its inputs does not apply."""

    def __init__(self, blocks: Sequence[Block], layout: Layout, start: Floats, inapplicable: Flags) -> None:
        """`start` has any complete values, and like `inapplicable` the shape (variables, rows)."""
        self.layout, self.inapplicable = layout, inapplicable
        sizes = [len(block(lambda j: start[j, None, :1], np.arange(1))) for block in blocks]
        ends = np.cumsum([0, *sizes])
        self.places = {block: np.arange(ends[k], ends[k + 1]) for k, block in enumerate(blocks)}
        self.inputs = [block.inputs for block, size in zip(blocks, sizes, strict=True) for _ in range(size)]

    def of(self, block: Block, columns: Columns, rows: Indices | slice = slice(None)) -> Floats:
        """(features, members, rows), from values in those rows."""
        features: Floats = block(columns, rows) * ~self.inapplicable[list(block.inputs)][:, rows].any(0)
        return features

    def design(self, features: Floats, predictors: Indices, rows: Indices | slice) -> Floats:
        """An intercept and the `predictors`, which are pairs of a feature and a view: (members, 1 + pairs, rows)."""
        layout, count = self.layout, len(range(features.shape[2])[rows]) if isinstance(rows, slice) else len(rows)
        design = np.ones((1 + len(predictors), features.shape[1], count))
        for view in np.unique(predictors[:, 1]):
            at = np.flatnonzero(predictors[:, 1] == view)
            chosen = predictors[at, 0]
            if view >= 0:
                design[1 + at] = features[chosen, :, view :: layout.visits]
            elif view == OWN:
                design[1 + at] = features[chosen][..., rows]
            else:
                means = layout.group_means(features[chosen])[..., layout.group_of[rows]]
                design[1 + at] = means if view == MEAN else features[chosen][..., rows] - means
        return design.swapaxes(0, 1)


class State:
    """`values` has the shape (variables, members, rows)."""

    def __init__(self, feature_set: FeatureSet, values: Floats) -> None:
        self.feature_set, self.values = feature_set, values
        self._stale = set(feature_set.places)

    @cached_property
    def _features(self) -> Floats:
        return np.empty((len(self.feature_set.inputs), *self.values.shape[1:]))

    def design(self, predictors: Indices, rows: Indices | slice) -> Floats:
        for block in self._stale.copy():
            if np.isin(places := self.feature_set.places[block], predictors[:, 0]).any():
                self._features[places] = self.feature_set.of(block, self.columns(slice(None)))
                self._stale.remove(block)
        return self.feature_set.design(self._features, predictors, rows)

    def columns(self, rows: Indices | slice) -> Columns:
        return lambda variable: self.values[variable][:, rows]

    def set(self, variable: int, rows: Indices, values: Floats) -> None:
        self.values[variable][:, rows] = values
        self._stale.update(block for block in self.feature_set.places if variable in block.inputs)
