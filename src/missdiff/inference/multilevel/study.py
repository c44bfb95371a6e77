"""Reads a study's design off its table: the groups, their visits and the arms."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.groups.grouping import SHARE_OF_REPEATS, Grouping, Panel, has_key
from missdiff.groups.keys import CLUSTERS
from missdiff.inference.multilevel.layout import Study
from missdiff.privacy.identifiers import words_in
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Indices
from missdiff.settings import Settings
from missdiff.wording import choose_from

MOST_STRATA = 20
FEWEST_OBSERVED_IN_A_STRATUM = 5
FEWEST_CENTRES = 3
# With fewer, the variance between centres is mostly its prior (Gelman 2006), too high a price for a mere guess.
FEWEST_UNNAMED_CENTRES = 5


def find_study(frame: pd.DataFrame, schema: Schema, settings: Settings, by_name: Hashable) -> Study | None:
    """None if the rows are independent, and are all imputed together."""
    values = schema.encode(frame)
    by = None if by_name is None else _variable_named(by_name, schema)
    grouping, groups = Grouping.find(frame, schema, values, settings.group, settings.time), schema.people(frame)
    if groups is not None and not has_key(schema) and 1 - (groups.max() + 1) / len(groups) >= SHARE_OF_REPEATS:
        panel = Panel.in_file_order(groups)
        constant = np.flatnonzero(panel.is_constant(values[panel.order]))
        grouping = Grouping(None, tuple(constant.tolist()))
    if grouping is None or groups is None or not groups.any():
        return None if by is None else Study(by=by)
    names = [variable.name for variable in schema.variables]
    key = schema.person_level if schema.person is None else schema.columns[schema.person].name
    time = None if grouping.time is None else grouping.clock(values[:, grouping.time])
    # A value that no group has twice is constant for want of evidence.
    repeated = [j for j in grouping.constant if np.bincount(groups, ~np.isnan(values[:, j])).max() > 1]
    once = [j for j in grouping.constant if j not in repeated and _is_once_per_group(values[:, j], groups)]
    return Study(groups, time, grouping.time, (*repeated, *once), by, key, names.index(key) if key in names else None)


def _is_once_per_group(column: Floats, groups: Indices) -> bool:
    """Whether a value is written on a group's first row alone, as a baseline is."""
    firsts = np.unique(groups, return_index=True)[1]
    return bool(np.isnan(np.delete(column, firsts)).all())


def check_strata(study: Study, values: Floats, schema: Schema, structure: Structure) -> None:
    if study.by is None:
        return
    variable, column = schema.variables[study.by], values[:, study.by]
    if np.isnan(column).any():
        raise MissDiffError(f"by names {variable.name!r}, which has gaps. Fill them, or leave out those rows.")
    if (count := len(np.unique(column))) > MOST_STRATA:
        raise MissDiffError(
            f"by names {variable.name!r}, which has {count:,} values, and the limit is {MOST_STRATA}. "
            "For clusters, such as clinics, use group."
        )
    missing = np.isnan(values) & ~structure.inapplicable(values)
    for rows in study.strata(values):
        observed = (~np.isnan(values[rows])).sum(0)
        thin = (missing[rows].any(0) & (observed < FEWEST_OBSERVED_IN_A_STRATUM))[: len(schema.variables)]
        if thin.any():
            raise MissDiffError(
                f"Column {schema.variables[thin.argmax()].name!r} has under {FEWEST_OBSERVED_IN_A_STRATUM} values "
                f"where {variable.name} = {schema.show(study.by, column[rows[0]])}, which is too few to impute it "
                "there. Leave out by, or that column."
            )


def find_centres(schema: Schema, structure: Structure, values: Floats, settings: Settings, by: Hashable) -> str | None:
    """A column of centres, too few to pass for a key, of which some never measured a variable.

    Most levels must have the variable: one that a few levels have, as a marker for one site of tumour, does not apply
    to the others.
    """
    if settings.group is not None or schema.counts_people:
        return None
    found = structure.gates if settings.not_applicable is True else ()
    for gate in (*structure.lifted, *found):
        if len(gate.filters) != 1 or gate.filters[0] >= len(schema.variables):
            continue
        variable, column = schema.variables[gate.filters[0]], values[:, gate.filters[0]]
        is_named = not CLUSTERS.isdisjoint(words_in(variable.name))
        if np.isnan(column).any() or not variable.support or variable.name == str(by):
            continue
        having = len(np.unique(column[~gate.all_blank(values)]))
        is_lifted = any(gate is other for other in structure.lifted)
        if is_named and is_lifted and having > 1:
            return variable.name
        is_likely = is_named or (is_lifted and variable.kind == "category" and having >= FEWEST_UNNAMED_CENTRES)
        if is_likely and having >= max(FEWEST_CENTRES, len(variable.support) / 2):
            return variable.name
    return None


def _variable_named(column: Hashable, schema: Schema) -> int:
    names = [variable.name for variable in schema.variables]
    if str(column) not in names:
        advice = choose_from(str(column), names, "columns")
        raise MissDiffError(f"by names {column!r}, but there is no such modelled column. {advice}")
    return names.index(str(column))
