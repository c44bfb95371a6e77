"""The analysis that a user states, as an outcome for the chains."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import gmean, skew

from missdiff.errors import MissDiffError
from missdiff.inference.formula import Formula
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.multilevel.families import Counts, Family, Sequential, Survival
from missdiff.inference.multilevel.features import Block, Columns, Scale, with_heavy_point_masses
from missdiff.inference.multilevel.outcome import Outcome
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Indices
from missdiff.settings import Settings
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

FEWEST_ROWS_TO_COMPARE, LEAST_GAIN_OF_A_SQUARE, KNOTS = 30, 3.0, 50
MOST_SKEWNESS = 1.0  # of a positive outcome, past which a normal one that is cut off at zero has too high a mean
MOST_ROWS_TO_STANDARDISE = 5000


def with_its_groups(settings: Settings, formula: Formula, frame: pd.DataFrame) -> Settings:
    """The finest of a formula's groups is the group, unless one is named. The others become categories."""
    labels = {str(label): label for label in frame.columns}
    named = [labels[effects.group] for effects in formula.random]
    if named and settings.group is False:
        raise MissDiffError(f"The formula has groups of {named[0]!r}, and group=False says that there are none.")
    group = settings.group
    if group is None:
        group = max(named, key=lambda label: frame[label].nunique(), default=None)
    categories = [label for label in named if label != group] + [group] * (str(group) in formula.columns)
    if not isinstance(declared := settings.columns or {}, Mapping):
        return settings
    return replace(settings, group=group, columns={**dict.fromkeys(categories, "category"), **declared})


def stated_outcome(
    stated: BoundFormula, key: str | None, schema: Schema, values: Floats, transforms: list[Transform]
) -> Outcome:
    formula, width = stated.model.formula, len(schema.variables)
    # Complete rows, in which each column has its own observed values.
    observed = [column[~np.isnan(column)] for column in values.T[:width]]
    usual = np.array([np.resize(column, min(len(values), MOST_ROWS_TO_STANDARDISE)) for column in observed])
    own = [effects.terms for effects in formula.random if effects.group == key]
    random = [BoundFormula.of(replace(formula, fixed=terms, offsets=()), schema, values[:, :width]) for terms in own]
    variables = stated.outcome_variables
    others = ", ".join(dict.fromkeys(effects.group for effects in formula.random if effects.group != key))
    family = {"cox": "Cox", "poisson": "Poisson"}.get(stated.model.family, stated.model.family)
    return Outcome(
        tuple(variables[::-1] if formula.is_survival else variables[:1]),
        _blocks(stated, usual),
        tuple(block for terms in random for block in _blocks(terms, usual)),
        _family(stated, transforms[variables[0]], usual, values[:, :width]),
        f"the {family} analysis model {formula.text}, extended by the other variables"
        + f" and with fixed effects in place of the random ones for {others}" * bool(others),
    )


def _on_columns(
    stated: BoundFormula, function: Callable[[BoundFormula, Floats], Floats]
) -> Callable[[Columns], Floats]:
    compact = replace(stated, variables={name: k for k, name in enumerate(stated.variables)})
    return lambda columns: function(compact, np.stack([columns(j) for j in stated.variables.values()], -1))


def _blocks(stated: BoundFormula, usual: Floats) -> tuple[Block, ...]:
    """The terms that vary, as one block, or none if there are none. An offset is one of them."""
    design = _on_columns(stated, BoundFormula.design)
    typical = np.ma.masked_invalid(design(usual.__getitem__))
    mean, spread = typical.mean(0).filled(0), typical.std(0).filled(0)
    varies = spread > 1e-9 * np.abs(mean)
    # A product of two indicators can be absent from these rows, and yet be there in the table's.
    kept, spread = varies | (mean == 0), np.where(varies, spread, 1)

    def compute(columns: Columns, rows: Indices | slice) -> Floats:
        standard = (design(columns) - mean) / spread
        return np.asarray(np.moveaxis(standard[..., kept], -1, 0))

    return (Block(frozenset(stated.predictor_variables), compute),) if kept.any() else ()


def _family(stated: BoundFormula, transform: Transform, usual: Floats, values: Floats) -> Family | None:
    """None where the outcome's usual regressions, with the formula's terms, suit its values better."""
    formula, family, variable = stated.model.formula, stated.model.family, stated.outcome_variables[0]
    offset = _on_columns(stated, lambda bound, rows: bound.model.offset(bound.frame(rows)).reshape(rows.shape[:-1]))
    is_plain = formula.outcome[0].strip("`") == formula.outcome_columns[0]
    if family == "cox":
        return Survival(_on_columns(stated, _spells), offset)
    if family == "poisson" and is_plain:
        return Counts(variable, transform, offset)
    transform, column = with_heavy_point_masses(transform), usual[variable]
    if family != "linear" or not isinstance(transform, NumericTransform) or len(transform.point_masses):
        return None
    if is_plain and column.min() >= 0 and skew(column) > MOST_SKEWNESS:
        return None
    scale = Scale.linear(transform, column)
    if is_plain and transform.knots[0] >= 0 and _is_better_squared(stated, values):
        knots = np.linspace(transform.knots[0], transform.knots[-1], KNOTS)
        scale = Scale(knots, (knots**2 - np.mean(column**2)) / np.std(column**2), False)
    if not is_plain and len(formula.outcome_columns) == 1:
        knots = np.unique(np.clip(transform.knots, *transform.reach))
        rows = usual.T[:1].repeat(len(knots), 0)
        rows[:, variable] = knots
        scores, typical = stated.response(rows), stated.response(usual.T)
        knots, scores = knots[np.isfinite(scores)], scores[np.isfinite(scores)]
        scores = (scores - typical.mean()) / typical.std() * np.sign(scores[-1] - scores[0])
        if not (np.diff(scores) > 0).all():
            return None
        scale = Scale(knots, scores, False)
    return Sequential.of(variable, transform, scale, column)


def _is_better_squared(stated: BoundFormula, values: Floats) -> bool:
    """By Box and Cox's likelihood in the complete rows. A score near its ceiling often is."""
    rows = values[~np.isnan(values[:, list(stated.variables.values())]).any(1)][:MOST_ROWS_TO_STANDARDISE]
    if len(rows) < FEWEST_ROWS_TO_COMPARE or (outcome := stated.response(rows)).min() <= 0 or skew(outcome) >= 0:
        return False
    design = np.column_stack([np.ones(len(rows)), np.nan_to_num(stated.design(rows), posinf=0, neginf=0)])
    powers = np.column_stack([outcome, outcome**2 / 2 / gmean(outcome)])
    plain, squared = (powers - design @ np.linalg.lstsq(design, powers)[0]).std(0) + 1e-12
    return bool(len(rows) * np.log(plain / squared) > LEAST_GAIN_OF_A_SQUARE)


def _spells(stated: BoundFormula, values: Floats) -> Floats:
    """With the times as ranks, and each stratum's after those of the one before."""
    spells = stated.response(values)
    times, ranks = np.unique(spells[..., :2], return_inverse=True)
    strata = (
        stated.model.strata(stated.frame(values)).factorize()[0] if stated.model.formula.strata else 0 * ranks[..., 0]
    )
    spells[..., :2] = ranks + len(times) * strata.reshape(*values.shape[:-1], 1)
    return spells
