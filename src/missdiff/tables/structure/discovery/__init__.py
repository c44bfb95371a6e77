"""Finds the rules and gates of a table with gaps. Candidates come from a subsample; all rows then verify them."""

from collections.abc import Sequence

from missdiff.tables.columns.rarity import is_blanked
from missdiff.tables.structure.discovery.bands import find_bands
from missdiff.tables.structure.discovery.equations import find_equations
from missdiff.tables.structure.discovery.inequalities import find_inequalities
from missdiff.tables.structure.discovery.pairings import find_pairings
from missdiff.tables.structure.discovery.views import level_and_zero_views, repeat_views
from missdiff.tables.structure.rules import Rule
from missdiff.tables.variable import Floats, Variable


def discover_rules(values: Floats, variables: Sequence[Variable], rare: int, *, by_people: bool) -> list[Rule]:
    """Rules that hold in every observed row. Each search leaves out what the searches before it imply.

    Args:
        rare: No rule stores a number that fewer rows hold, or that fewer rows lie beyond.
        by_people: Whether people have several rows each, so that a number which repeats may be one person's.
    """
    equations = find_equations(values, variables)
    # Where y = 2x, whatever binds x binds y.
    copies = {max(rule.members) for rule in equations if len(rule.members) == 2}
    columns = [j for j in range(len(variables)) if j not in copies and not is_blanked(variables[j])]
    inequalities = find_inequalities(values, variables, columns, equations)
    bands = find_bands(values, variables, columns, equations, rare)
    views = level_and_zero_views(values, variables, columns)
    views += [] if by_people else repeat_views(values, variables, columns, rare)
    pairings = find_pairings(values, variables, views, [*equations, *inequalities, *bands])
    return [*equations, *inequalities, *bands, *pairings]
