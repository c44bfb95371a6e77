"""A stated analysis as the first outcome of the joint model."""

from collections.abc import Sequence

import numpy as np

from missdiff.inference.formula_fit import end_to_end
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.smcfcs.basis import Basis, Derived, is_nominal
from missdiff.inference.smcfcs.cox import Cox
from missdiff.inference.smcfcs.families import (
    Counts,
    Family,
    Firth,
    Matching,
    Normal,
    can_draw,
    outcome_families,
)
from missdiff.inference.smcfcs.search import Known
from missdiff.schema.variable import Floats
from missdiff.transforms.table import Transform


def stated_outcome(stated: BoundFormula, basis: Basis, rows: Floats) -> tuple[Basis, list[Known]]:
    """The basis with the formula's terms, and their outcome. `rows` is one completion of the table.

    Of an outcome such as I(after - before), the first column is regressed on the terms and on the other columns.
    """
    design = stated.design(rows)
    finite = design[np.isfinite(design).all(1)]
    varies = finite.std(0) > 0
    centre, scale = finite.mean(0)[varies], finite.std(0)[varies]

    def standardised(values: Floats) -> Floats:
        terms = (stated.design(values)[..., varies] - centre) / scale
        return np.where(np.isfinite(terms), terms, np.nan)

    larger = basis.extended(Derived(stated.predictor_variables, standardised, int(varies.sum())))
    variable, *others = stated.outcome_variables
    columns = np.arange(len(basis), len(larger))
    if stated.model.family == "cox":
        cox = _cox(stated, rows)
        return larger, [Known(variable, [cox], columns)] * bool(len(cox.times))
    columns = np.append(columns, basis.main_effects(basis.as_values, others)[1, 1:])
    families = _families(stated, basis.transforms[variable], rows)
    return larger, [Known(variable, families, columns)] * bool(families)


def _families(stated: BoundFormula, transform: Transform, rows: Floats) -> Sequence[Family]:
    """Of a number's scales the likelihood chooses, since a regression is often stated on one that does not fit."""
    variable = stated.outcome_variables[0]
    column = rows[:, variable]
    if is_nominal(transform):
        return [Firth(transform)] * can_draw(transform)
    if stated.model.family == "poisson" and np.array_equal(stated.response(rows), column):
        return [Counts(transform)]

    def as_stated(numbers: Floats) -> Floats:
        return stated.response(np.where(np.arange(rows.shape[1]) == variable, numbers[:, None], rows[0]))

    scaled = stated.model.family == "linear" and not np.array_equal(stated.response(rows), column)
    families = outcome_families(transform, column, *[as_stated] * scaled)
    if can_draw(transform):
        return families
    return [Matching(transform, f.knots, f.knot_scores) for f in families if isinstance(f, Normal)]


def _cox(stated: BoundFormula, rows: Floats) -> Cox:
    strata, times = stated.model.strata(stated.frame(rows)).unique(), np.unique(stated.response(rows)[:, 1])

    def spells(values: Floats) -> Floats:
        if len(strata) == 1:
            return stated.response(values)
        stratum = strata.get_indexer(stated.model.strata(stated.frame(values))).reshape(values.shape[:-1])
        return end_to_end(stated.response(values), stratum, times)

    return Cox.of(tuple(stated.outcome_variables), spells, rows)
