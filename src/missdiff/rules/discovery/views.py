"""Discretisations of a variable into a few classes, for contingency tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from missdiff.rules.relations import Axis
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats, Indices, Variable

LEAST_ZEROS = 5
MAX_REPEATED = 200
# A point mass holds this share of its column, and this many times the rows of the values beside it.
POINT_MASS_SHARE, POINT_MASS_EXCESS, FEWEST_AT_A_POINT_MASS = 0.02, 3, 20


@dataclass(frozen=True, eq=False)
class View:
    """A variable's levels, whether it is zero or another point mass, or which of its often repeated numbers it is.

    Attributes:
        codes: The class in each row, with `size` for a missing value or for a number that seldom repeats.
        axis_codes: The same for each class of `axis`.
    """

    of: Literal["levels", "zero", "point mass", "repeats"]
    axis: Axis
    codes: Indices
    size: int
    axis_codes: Indices
    ordered: bool
    withheld: tuple[int, ...] = ()

    @property
    def variable(self) -> int:
        return self.axis.variable

    def on_axis(self, classes: Flags) -> Flags:
        return np.append(classes, False)[self.axis_codes]


def level_view(values: Floats, variables: Sequence[Variable], variable: int) -> View:
    axis, size = Axis(variable), len(variables[variable].support)
    codes = axis.read(values, variables)
    ordered = variables[variable].kind != "category" and size > 2
    codes = np.where(codes < 0, size, codes)
    return View("levels", axis, codes, size, np.arange(size), ordered, variables[variable].withheld)


def level_and_zero_views(values: Floats, variables: Sequence[Variable], columns: Sequence[int]) -> list[View]:
    views = []
    for j in columns:
        variable, column = variables[j], values[:, j]
        if len(variable.support) > 1:
            views.append(level_view(values, variables, j))
        if variable.kind == "number" and len(variable.support) != 2 and (column == 0).sum() >= LEAST_ZEROS:
            views += [_indicator_view(column, j, 0.0)] if (np.abs(column) > 0).any() else []
    return views


def point_masses(column: Floats) -> Floats:
    """The values at which a number piles up, such as zero, a code or a ceiling."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    least = np.maximum(POINT_MASS_EXCESS * beside, max(POINT_MASS_SHARE * counts.sum(), FEWEST_AT_A_POINT_MASS))
    return np.asarray(distinct[counts >= least])


def point_mass_views(values: Floats, variables: Sequence[Variable], columns: Sequence[int]) -> list[View]:
    """Zero has a view already."""
    masses = ((j, value) for j in columns if not variables[j].support for value in point_masses(values[:, j]).tolist())
    return [_indicator_view(values[:, j], j, value) for j, value in masses if value]


def _indicator_view(column: Floats, j: int, value: float) -> View:
    codes = np.where(np.isnan(column), 2, column != value)
    return View("point mass" if value else "zero", Axis(j, (value,)), codes, 2, np.array([1, 0, 1]), ordered=False)


def repeat_views(values: Floats, schema: Schema, columns: Sequence[int]) -> list[View]:
    """Numbers without a support that nearly always take one of some values, such as codes and days of the month."""
    variables, rare, views = schema.variables, schema.rare, []
    # Where people have several rows each, a number that repeats may be one person's.
    for j in () if rare and schema.counts_people else columns:
        if variables[j].support or len(np.unique(values[: 10 * MAX_REPEATED, j])) > 2 * MAX_REPEATED:
            continue
        distinct, counts = np.unique(values[:, j][~np.isnan(values[:, j])], return_counts=True)
        common = counts >= max(rare, 2)
        size = int(common.sum())
        if 2 < size <= MAX_REPEATED and counts[common].sum() >= 0.9 * counts.sum():
            axis = Axis(j, tuple(distinct[common].tolist()))
            axis_codes = np.full(2 * size + 1, size)
            axis_codes[1::2] = np.arange(size)
            codes = axis_codes[axis.read(values, variables)]
            views.append(View("repeats", axis, codes, size, axis_codes, ordered=True))
    return views


def cross_table(first: View, second: View) -> Indices:
    """How often each two classes are observed together."""
    counts = np.bincount(first.codes * (second.size + 1) + second.codes, minlength=(first.size + 1) * (second.size + 1))
    return counts.reshape(first.size + 1, -1)[:-1, :-1]
