"""A stated model as a function of the values that the samplers hold."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.inference.formula import Formula, StatedModel
from missdiff.schema.labels import Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.scales import Numbers
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats
from missdiff.settings import Settings

_AS_CATEGORY = re.compile(r"\b(?:C|factor|strata)\(\s*`?([^`(),]+?)`?\s*[,)]")


def with_its_categories(settings: Settings, formula: Formula, frame: pd.DataFrame) -> Settings:
    """Declares each column of numbers that the formula takes for a category, unless it has a kind already."""
    if not isinstance(declared := settings.columns or {}, Mapping):
        return settings
    named = set(_AS_CATEGORY.findall(formula.text)) - set(map(str, declared))
    codes = [label for label, dtype in frame.dtypes.items() if str(label) in named and dtype.kind in "iuf"]
    return replace(settings, columns={**dict.fromkeys(codes, "category"), **declared})


@dataclass(frozen=True)
class BoundFormula:
    """Its methods take values of the shape (..., variables) that are complete in the formula's variables.

    Attributes:
        variables: The position among the variables of each column that the formula reads.
    """

    model: StatedModel
    variables: Mapping[str, int]
    _readers: Mapping[str, Callable[[Floats], Any]]

    @classmethod
    def of(cls, formula: Formula, schema: Schema, values: Floats) -> "BoundFormula":
        """`values` is the table, with NaN where one is missing."""
        columns = {column.name: column for column in schema.descriptions()}
        names, readers = [variable.name for variable in schema.variables], {}
        for column in (columns[name] for name in formula.columns):
            if not isinstance(column.encoder, Labels | Quantity):
                raise MissDiffError(
                    f"The formula names {column.name!r}, which is not modelled ({column.kind}: {column.reason}). "
                    f'Declare its kind (--column "{column.name}=number" or "{column.name}=category"; in Python, '
                    "columns=), or take it out of the formula."
                )
            readers[column.name] = _reader(column.encoder)
        variables = {name: names.index(name) for name in formula.columns}
        # Each column's observed values on their own give the levels and the knots, even if no row is complete.
        observed = {name: values[~np.isnan(values[:, j]), j] for name, j in variables.items()}
        frame = pd.DataFrame({name: readers[name](np.resize(observed[name], len(values))) for name in variables})
        stated = cls(StatedModel.of(formula, frame), variables, readers)
        stated._refuse_undefined(values[~np.isnan(values[:, list(variables.values())]).any(1)])
        return stated

    @property
    def outcome_variables(self) -> list[int]:
        return [self.variables[name] for name in self.model.formula.outcome_columns]

    @property
    def predictor_variables(self) -> list[int]:
        return [self.variables[name] for name in self.model.formula.predictor_columns]

    def frame(self, values: Floats, names: Sequence[str] | None = None) -> pd.DataFrame:
        """The rows end to end, as the formula reads them."""
        columns = {name: values[..., self.variables[name]].ravel() for name in names or self.variables}
        return pd.DataFrame({name: self._readers[name](column) for name, column in columns.items()}, copy=False)

    def design(self, values: Floats) -> Floats:
        """The model's terms, and then the sum of its offsets if it has any: (..., terms)."""
        frame = self.frame(values, self.model.formula.predictor_columns)
        design = self.model.design(frame)
        if self.model.formula.offsets:
            design = np.column_stack([design, self.model.offset(frame)])
        return design.reshape(*values.shape[:-1], -1)

    def response(self, values: Floats) -> Floats:
        """As `StatedModel.response`: (...), or (..., 3) for a Cox model."""
        response = self.model.response(self.frame(values, self.model.formula.outcome_columns))
        return response.reshape(*values.shape[:-1], *response.shape[1:])

    def _refuse_undefined(self, complete: Floats) -> None:
        if len(complete) and (undefined := ~np.isfinite(self.design(complete))).any():
            term = [*self.model.terms, "offset()"][int(undefined.any(0).argmax())]
            raise MissDiffError(
                f"The term {term} is infinite or undefined in {undefined.any(1).sum():,} of the rows, as log(0) is. "
                "Change the formula, as to log(x + 1)."
            )


def _reader(encoder: Labels | Quantity) -> Callable[[Floats], Any]:
    if isinstance(encoder, Labels):
        levels = pd.Index(encoder.levels)
        if levels.dtype.kind in "biuf":
            return lambda codes: levels.to_numpy()[codes.astype(int)]
        dtype = pd.CategoricalDtype(levels, ordered=encoder.variable.kind == "ordinal")
        return lambda codes: pd.Categorical.from_codes(codes.astype(int), dtype=dtype)
    if isinstance(scale := encoder.scale, Numbers):
        return lambda numbers: numbers + scale.offset
    return encoder.decode
