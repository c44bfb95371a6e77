"""Ways of seeing a variable as a few classes, for counting how it occurs with another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from missdiff.tables.structure.rules import Axis
from missdiff.tables.variable import Flags, Floats, Indices, Variable

LEAST_ZEROS = 5


@dataclass(frozen=True, eq=False)
class View:
    """A variable's levels, or whether it is zero.

    Attributes:
        codes: The class in each row, with `size` for a gap.
        spread: For each class of `axis`, the class of the view that it falls in.
    """

    axis: Axis
    codes: Indices
    size: int
    spread: Indices
    ordered: bool

    @property
    def variable(self) -> int:
        return self.axis.variable

    @property
    def is_zero(self) -> bool:
        return bool(self.axis.cuts)

    def on_axis(self, classes: Flags) -> Flags:
        return classes[self.spread]


def level_view(values: Floats, variables: Sequence[Variable], variable: int) -> View:
    axis, size = Axis(variable), len(variables[variable].support)
    codes = axis.read(values, variables)
    ordered = variables[variable].kind != "category" and size > 2
    return View(axis, np.where(codes < 0, size, codes), size, np.arange(size), ordered)


def views_of(values: Floats, variables: Sequence[Variable], columns: Sequence[int]) -> list[View]:
    views = []
    for j in columns:
        variable, column = variables[j], values[:, j]
        if len(variable.support) > 1:
            views.append(level_view(values, variables, j))
        if variable.kind == "number" and len(variable.support) != 2 and (column == 0).sum() >= LEAST_ZEROS:
            codes = np.where(np.isnan(column), 2, column != 0)
            if (codes == 1).any():
                views.append(View(Axis(j, (0.0,)), codes, 2, np.array([1, 0, 1]), ordered=False))
    return views


def cross_table(first: View, second: View) -> Indices:
    """How often each two classes are observed together."""
    counts = np.bincount(first.codes * (second.size + 1) + second.codes, minlength=(first.size + 1) * (second.size + 1))
    return counts.reshape(first.size + 1, -1)[:-1, :-1]
