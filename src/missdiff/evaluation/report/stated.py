"""The regression that a formula states, ready to be fitted to any table that is read like the real one."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from missdiff.evaluation.report.original import OriginalTable
from missdiff.schema.variable import Floats, Indices

if TYPE_CHECKING:
    from missdiff.inference.formula_fit import Estimates

_SECONDS_PER_DAY = 86_400


class StatedAnalysis:
    """It takes tables as matrices of values, so that a file's way of spelling a cell makes no difference.

    Levels and knots are learned once, from `values` or else the real table, so that every fit has the same terms.
    """

    def __init__(
        self,
        original: OriginalTable,
        text: str,
        family: str | None,
        values: Floats | None = None,
        *,
        with_rare_labels: bool = False,
    ) -> None:
        from missdiff.inference.formula import Formula, StatedModel  # formulaic is slow to import

        self.original, formula = original, Formula.parse(text, original.frame.columns)
        self._columns = {name: original.encoding.index_of(name, "The formula") for name in formula.columns}
        values = original.values if values is None else values
        complete = ~np.isnan(values[:, list(self._columns.values())]).any(axis=1)
        self._levels = {
            j: self._labels(j, values[complete, j], with_rare_labels)
            for j in self._columns.values()
            if original.encoding.categorical[j]
        }
        self.model = StatedModel.of(formula, self.table(values), family)

    def table(self, values: Floats) -> pd.DataFrame:
        """The formula's columns. A date counts days, and a label that has no term is a gap."""

        def column(j: int) -> pd.Series:
            if j in self._levels:
                return self._levels[j].reindex(values[:, j]).reset_index(drop=True)
            return pd.Series(
                values[:, j] / (_SECONDS_PER_DAY if self.original.schema.variables[j].unit == "date" else 1)
            )

        return pd.DataFrame({name: column(j) for name, j in self._columns.items()})

    def clusters(self, frame: pd.DataFrame, people: Indices) -> Indices | None:
        """The groups of the formula's first random effect, or else the people. None if each is one row."""
        groups = [effects.group for effects in self.model.formula.random[:1] if effects.group in frame]
        codes = frame[groups[0]].factorize()[0] if groups else people
        codes = np.where(codes < 0, len(codes) + people, codes)
        return codes if len(np.unique(codes)) < len(codes) else None

    def fit(self, values: Floats, clusters: Indices | None) -> "Estimates":
        from missdiff.inference.formula_fit import fit_stated

        return fit_stated(self.model, self.table(values), clusters)

    def _labels(self, j: int, used: Floats, with_rare_labels: bool) -> pd.Series:
        """By code, the real table's own cell for each label in use."""
        original, variable = self.original, self.original.schema.variables[j]
        cells = original.frame.iloc[:, original.encoding.positions[j]].set_axis(original.values[:, j])
        withheld = [] if with_rare_labels else [variable.support[position] for position in variable.withheld]
        cells = cells[cells.index.isin(np.setdiff1d(used, withheld)) & ~cells.index.duplicated()]
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return cells.cat.remove_unused_categories()
        # NumPy's integers and booleans would change their type at the first gap.
        return cells.convert_dtypes() if cells.dtype.kind in "iub" else cells
