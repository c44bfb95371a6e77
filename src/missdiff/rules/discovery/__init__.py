"""Finds the rules and gates of a table with missing values. A subsample proposes, and all rows verify."""

from collections.abc import Callable, Iterable, Sequence

from missdiff.privacy.rarity import is_blanked
from missdiff.rules.auxiliary import Residual
from missdiff.rules.discovery.auxiliaries import find_auxiliaries
from missdiff.rules.discovery.bands import find_bands
from missdiff.rules.discovery.date_parts import find_date_parts
from missdiff.rules.discovery.equations import copies_in, find_equations
from missdiff.rules.discovery.evidence import in_time
from missdiff.rules.discovery.inequalities import find_distinct, find_inequalities
from missdiff.rules.discovery.latent_classes import find_choices, find_combinations, find_month_lengths
from missdiff.rules.discovery.pairings import find_pairings
from missdiff.rules.discovery.views import level_and_zero_views, repeat_views
from missdiff.rules.relations import Rule
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats


def discover_rules(
    values: Floats, schema: Schema, deadline: float | None = None, declared: Sequence[Rule] = ()
) -> list[Rule]:
    """Rules that hold in every observed row, then auxiliary variables. Each search leaves out what those before imply.

    No rule stores a number that fewer than `schema.rare` rows hold, or that fewer rows lie beyond.
    """
    variables = schema.variables
    columns = [j for j, variable in enumerate(variables) if not is_blanked(variable)]
    choices, date_parts = list(find_choices(values, schema, columns)), find_date_parts(values, schema, columns)
    parts = {rule.variable for rule in date_parts}
    equations, proposed = find_equations(values, variables, columns, parts, deadline)
    equations = [rule for rule in equations if not any({*rule.members} <= {*choice.members} for choice in choices)]
    columns = sorted(set(columns) - copies_in(equations))
    rules: list[Rule] = [*choices, *equations, *(rule for rule in date_parts if {*rule.members} <= {*columns})]
    searches: tuple[Callable[[], Iterable[Rule]], ...] = (
        lambda: find_inequalities(values, variables, columns, equations),
        lambda: find_bands(values, variables, columns, rules, schema.rare),
        lambda: find_month_lengths(values, schema, sorted(set(columns) - parts)),
        lambda: find_distinct(values, schema, columns, rules),
        lambda: find_pairings(
            values,
            variables,
            level_and_zero_views(values, variables, columns) + repeat_views(values, schema, columns),
            rules,
        ),
        lambda: find_combinations(values, schema, columns, rules, deadline),
        lambda: find_auxiliaries(values, schema, columns, proposed, [*declared, *rules], deadline),
    )
    for search in in_time(searches, deadline):
        rules += list(search())
    # Options that are drawn one by one would often add up to no answer at all, or to more than anyone may give.
    return rules + [Residual(options, (1.0,) * len(options), product=False) for options in schema.option_sets]
