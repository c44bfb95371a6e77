"""Finds the rules and gates of a table with gaps. Candidates come from a subsample; all rows then verify them."""

from collections.abc import Sequence

from missdiff.tables.structure.discovery.bands import find_bands
from missdiff.tables.structure.discovery.equations import find_equations
from missdiff.tables.structure.discovery.inequalities import find_inequalities
from missdiff.tables.structure.discovery.pairings import find_pairings
from missdiff.tables.structure.rules import Rule
from missdiff.tables.variable import Floats, Variable


def discover_rules(values: Floats, variables: Sequence[Variable], rare: int) -> list[Rule]:
    """Rules that hold in every observed row. Each search leaves out what the searches before it imply."""
    equations = find_equations(values, variables)
    # Where y = 2x, whatever binds x binds y.
    copies = {max(rule.members) for rule in equations if len(rule.members) == 2}
    columns = [j for j in range(len(variables)) if j not in copies]
    inequalities = find_inequalities(values, variables, columns, equations)
    bands = find_bands(values, variables, columns, rare)
    pairings = find_pairings(values, variables, columns, [*equations, *inequalities, *bands])
    return [*equations, *inequalities, *bands, *pairings]
