"""What the rules ask of the order in which variables are drawn."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from missdiff.rules.auxiliary import Auxiliary, Choice, Indicator, StandardScore
from missdiff.rules.derived import Formula
from missdiff.rules.gates import Gate
from missdiff.rules.propagation.systems import connected
from missdiff.rules.relations import Linear, Rule, spacing
from missdiff.schema.variable import Floats, Variable

COMPLETE_TIER = -0.95


def arranged(
    order: list[int],
    tier: Floats,
    rules: Sequence[Rule],
    hidden: Mapping[int, Auxiliary | Gate],
    variables: Sequence[Variable],
    ranges: Floats,
) -> list[int]:
    """`tier` is minus the share of rows in which a variable is observed, made equal where that is about equal."""

    def move(variable: int, *, after: Collection[int] = (), before: Collection[int] = ()) -> None:
        at = order.index(variable)
        order.insert(min([max([at, *map(order.index, after)]), *map(order.index, before)]), order.pop(at))

    # Twice, since one rule's result may be another's input.
    for rule in [*rules] * 2:
        relation = rule.relation if isinstance(rule, Indicator) else rule
        if isinstance(relation, Linear | Formula) and relation.determines:
            # A part that is drawn after its total is merely what is left over, and would lose its point masses. A
            # formula's result waits even for inputs that are observed less often, since few inputs would fit it.
            last = relation.drawn_last(variables)
            latest = max(relation.members, key=order.index)
            if isinstance(relation, Formula) or (len(relation.members) > 2 and tier[last] == tier[latest]):
                move(last, after=relation.members)

    # Any value at full precision fits a product, so these come last. The one that varies least is drawn first: left
    # over, it would take up the errors of all the others.
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.nan_to_num(ranges[1] / ranges[0], nan=np.inf)
    for system in connected([rule for rule in rules if isinstance(rule, Formula) and rule.product]):
        members = {j for rule in system for j in rule.members}
        smooth = sorted((j for j in members if not spacing(variables[j])), key=lambda j: (spread[j], j))
        for k, j in enumerate(smooth):
            move(j, after=members.difference(smooth[k:]))

    for rule in [*rules] * 2:
        if isinstance(rule, Indicator) and isinstance(rule.relation, Linear):
            for j in rule.inputs:
                move(j, after=[k for k in rule.inputs if variables[k].step > variables[j].step])
        elif isinstance(rule, Auxiliary) and not isinstance(rule, Choice | Indicator):
            move(rule.inputs[0], after=rule.inputs)
    for j, function in hidden.items():
        if isinstance(function, Gate):
            # Blank dependents weigh on a gate's flag, which then settles the columns that it tests.
            move(j, before=function.filters)
        else:
            # An input that is complete may lead, and must if it drives the others' missing values.
            last = max(function.inputs, key=order.index)
            leading = [k for k in function.inputs if tier[k] < min(tier[last], COMPLETE_TIER)]
            leading += function.inputs[1:] * isinstance(function, StandardScore)
            move(j, after=leading)
            move(j, before={last, *set(function.inputs).difference(leading)})
    return order
