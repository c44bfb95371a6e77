"""Ties a count that moves with the time to the constant that it starts from, as an age to a year of birth.

An age is the year less the year of birth, or one less. Steps alone would let it wander off, a little with each row.
"""

from itertools import product

import numpy as np

from missdiff.groups.grouping import Grouping, Panel
from missdiff.rules.auxiliary import Residual
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats

MOST_ROWS, FEWEST_ROWS = 5000, 30
WIDEST, LEAST_NARROWING = 2, 4  # the residual's range in steps, and how many times wider it is without the constant


def with_anchors(
    schema: Schema, structure: Structure, grouping: Grouping, values: Floats, panel: Panel
) -> tuple[Structure, Floats]:
    """With an auxiliary variable x − t ± c for each such x. The `values` are in the panel's order."""
    variables, time = schema.variables, grouping.time
    if time is None or variables[time].kind != "number" or not (step := variables[time].step):
        return structure, values
    alike = [j for j, own in enumerate(variables) if own.kind == "number" and own.step == step and j != time]
    free = [j for j in alike if not variables[j].support and structure.bound_to([j]) == [j]]
    spread = panel.spread(values, grouping.constant)
    some, anchors = spread[:: 1 + len(values) // MOST_ROWS], dict[int, Residual]()
    for j, constant, sign in product(set(free) - {*grouping.constant}, set(alike) & {*grouping.constant}, (1.0, -1.0)):
        offsets = some[:, j] - some[:, time]
        residuals = offsets + sign * some[:, constant]
        if (known := ~np.isnan(residuals)).sum() >= FEWEST_ROWS:
            width = np.ptp(residuals[known])
            if width <= WIDEST * step and np.ptp(offsets[known]) >= LEAST_NARROWING * max(width, step):
                anchors[j] = Residual((j, time, constant), (1.0, -1.0, sign), product=False)
    if not anchors:
        return structure, values
    found = [*structure.found, *anchors.values()]
    added = np.column_stack([anchor.compute(spread, variables) for anchor in anchors.values()])
    extended = np.insert(values, [len(variables) + len(structure.auxiliaries)], added, axis=1)
    return Structure(schema, structure.declared, found, structure.blanks, structure.warnings), extended
