"""The functions of the variables from which a regression's terms are made."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.transforms.categorical import CategoricalTransform, nearest
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

CONSTANT = 0
CONTRAST_SPREAD = 0.4


class Derived(NamedTuple):
    """Columns beyond the variables' own: a step, or the terms of a formula."""

    variables: Sequence[int]
    of: Callable[[Floats], Floats]  # from (..., all the variables) to (..., width); NaN where a term is undefined
    width: int
    is_step: bool = False

    @classmethod
    def step(cls, variable: int, cut: float) -> "Derived":
        return cls([variable], lambda values: np.where(values[..., variable, None] > cut, 0.5, -0.5), 1, is_step=True)


class Basis:
    """Column 0 is the constant. A number has two columns, its value and its score, and a category one for each level
    but the commonest. An ordered variable with few values has its value, and then any contrasts that its transform has.
    All are centred. A *term* is the product of two columns, so a main effect is one times column 0.

    Only the `used` variables have columns. Derived ones come last, and have no owner.
    """

    def __init__(self, transforms: Sequence[Transform], values: Floats, used: Collection[int] | None = None) -> None:
        self.transforms, self.used = transforms, sorted(range(len(transforms)) if used is None else used)
        self.centre, self.scale = np.nanmean(values, 0), np.nanstd(values, 0) + 1e-300
        sizes = np.zeros(len(transforms), int)
        sizes[self.used] = [self.of(variable, self.centre[variable, None]).shape[1] for variable in self.used]
        self.start = np.cumsum([1, *sizes])
        self.owner = np.repeat(np.arange(-1, len(transforms)), [1, *sizes])
        self.reads: Flags = self.owner[:, None] == np.arange(len(transforms))  # (columns, variables)
        self.derived: dict[int, Derived] = {}  # by their first column
        numbers = self.start[[j for j in self.used if transforms[j].continuous]]
        columns = np.arange(len(self.owner))
        # Two ways to give each variable a main effect.
        self.as_values, self.as_scores = np.delete(columns, numbers + 1), np.delete(columns, numbers)

    def __len__(self) -> int:
        return len(self.owner)

    def extended(self, added: Derived) -> "Basis":
        """With more columns. Terms keep their meaning."""
        larger, reads = copy.copy(self), np.isin(np.arange(len(self.transforms)), added.variables)
        larger.derived = self.derived | {len(self): added}
        larger.owner = np.append(self.owner, np.full(added.width, -1))
        larger.reads = np.vstack([self.reads, np.tile(reads, (added.width, 1))])
        return larger

    def expand(self, values: Floats) -> Floats:
        """From (..., variables) to (..., columns). An undefined term counts as its mean."""
        parts = [self.of(variable, values[..., variable]) for variable in self.used]
        parts += [np.nan_to_num(derived.of(values)) for derived in self.derived.values()]
        return np.concatenate([np.ones_like(values[..., :1]), *parts], -1)

    def reading(self, variable: int, column: Floats, rows: Floats) -> Floats:
        """The columns that read the variable, with `column` in its place in `rows`. It may have more axes in front."""
        parts = [self.of(variable, column)]
        if derived := [derived for derived in self.derived.values() if variable in derived.variables]:
            changed = np.array(np.broadcast_to(rows, (*column.shape, rows.shape[-1])))
            changed[..., variable] = column
            parts += [block.of(changed) for block in derived]
        return np.concatenate(parts, -1)

    def of(self, variable: int, column: Floats) -> Floats:
        """One variable's columns, along a new last axis."""
        transform = self.transforms[variable]
        standard: Floats = (column - self.centre[variable]) / self.scale[variable]
        if isinstance(transform, NumericTransform):
            return np.stack([standard, np.interp(column, transform.knots, transform.knot_scores)], -1)
        if not is_nominal(transform):
            contrasts = transform.class_scores[
                transform.class_of[nearest(np.array(transform.variable.support), column)], 1:
            ]
            # The prior on the coefficients suits columns with the spread of an indicator.
            return np.concatenate([standard[..., None], contrasts * CONTRAST_SPREAD], -1)
        levels = np.delete(np.arange(len(transform.level_shares)), transform.level_shares.argmax())
        indicators = nearest(np.array(transform.variable.support), column)[..., None] == levels
        centred: Floats = indicators - transform.level_shares[levels]
        return centred

    def main_effects(self, columns: Indices, variables: Sequence[int]) -> Indices:
        """The terms, of shape (2, terms), for the constant and for those of the `columns` that these variables own."""
        return as_terms(columns[np.isin(self.owner[columns], [-1, *variables])])


def as_terms(columns: Indices) -> Indices:
    return np.stack([np.full_like(columns, CONSTANT), columns])


def is_nominal(transform: Transform) -> bool:
    return isinstance(transform, CategoricalTransform) and (
        transform.variable.kind == "category" or len(transform.variable.support) <= 2
    )


def design_of(expanded: Floats, terms: Indices) -> Floats:
    """From (..., columns) to (..., terms)."""
    design: Floats = expanded.take(terms[1], -1)
    products = np.flatnonzero(terms[0] != CONSTANT)
    design[..., products] *= expanded.take(terms[0, products], -1)
    return design
