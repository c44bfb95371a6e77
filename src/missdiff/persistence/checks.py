"""Whether the parts of a description fit together, so that damage shows on loading and not in the middle of a job."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from missdiff.missingness.tails import Tails
from missdiff.rules import calendar
from missdiff.rules.auxiliary import CalendarPart, Curve, Indicator, LatentClass, Residual, StandardScore
from missdiff.rules.derived import DatePart, Formula
from missdiff.rules.gates import Gate
from missdiff.rules.relations import Axis, Linear, Pairing, Rule
from missdiff.rules.structure import Structure
from missdiff.schema.cells.bounds import SIGNS
from missdiff.schema.censored import Censored
from missdiff.schema.kinds import LONGEST_LABEL
from missdiff.schema.labels import Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.scales import Numbers
from missdiff.schema.selections import Selections
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Variable
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform


def require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"damage in {part}")


def check_schema(schema: Schema) -> None:
    require({schema.person, *schema.person_traits} <= {None, *range(len(schema.columns))}, "the person's columns")
    for variable in schema.variables:
        require((variable.kind == "number" or variable.support) and variable.step >= 0, "a variable")
        require(_ascends(variable.support) and _are_positions(variable.withheld, variable.support), "a support")
    for encoder in (column.encoder for column in schema.columns):
        if isinstance(encoder, Labels):
            hash(encoder.levels)  # raises for what cannot be a label
        elif isinstance(encoder, Selections):
            require(encoder.options and encoder.separator, "a column's options")
        elif isinstance(encoder, Quantity) and isinstance(scale := encoder.scale, Numbers):
            require(max(scale.places, (scale.spelling and scale.spelling.places) or 0) <= LONGEST_LABEL, "the decimals")
    row = [variable.support[-1] if variable.support else 0.0 for variable in schema.variables]
    schema.decode(np.array([row], dtype=np.float64), np.random.default_rng(0))


def check_structure(structure: Structure, schema: Schema) -> None:
    for rule in structure.rules:
        _check_rule(rule, schema.variables)
    for gate in structure.gates:
        _check_gate(gate, schema.variables)
    for gate in structure.lifted:
        _check_gate(gate, structure.variables)
    require(_are_positions(structure.doubtful, schema.variables), "the doubtful columns")


def check_tails(tails: Tails | None, schema: Schema) -> None:
    encoders = schema.encoders
    censored = {j: encoder for j, encoder in enumerate(encoders) if isinstance(encoder, Censored)}
    require(all(limit.sign.strip() in SIGNS for encoder in censored.values() for limit in encoder.limits), "a limit")
    drawn = [j for j, encoder in censored.items() if not encoder.variable.support]
    require(drawn == [feature.variable for feature in (tails.censored if tails else ())], "the tails")
    if tails:
        size = len(tails.features)
        require(all(0 <= f.variable < len(encoders) and f.spread > 0 for f in tails.features), "the tails")
        require((tails.mean.shape, tails.precision.shape) == ((1, size), (1, size, size)), "the tails")
        require(tails.floors.shape == tails.steps.shape and np.linalg.eigvalsh(tails.precision).min() > 0, "the tails")


def _check_rule(rule: Rule, variables: Sequence[Variable]) -> None:
    require(rule.members and _are_positions(rule.members, variables), "a rule's variables")
    if isinstance(rule, Pairing):
        _check_classes(rule.allowed, (rule.first, rule.second), variables)
    if isinstance(rule, Linear | Formula | Residual):
        require(len(rule.weights) == len(rule.members) and 0 not in rule.weights, "a rule's weights")
    if isinstance(rule, Formula):
        require(len(rule.slack) == len(rule.members) > 1 and (rule.constant > 0 or not rule.product), "a rule's terms")
    if isinstance(rule, Indicator):
        _check_rule(rule.relation, variables)
        require(sorted(rule.inputs) == sorted(rule.relation.members), "a rule's variables")
        if rule.premise:
            _check_classes(rule.premise.classes, (rule.premise.axis,), variables)
    if isinstance(rule, StandardScore):
        shapes = {array.shape for array in (rule.centres, rule.scales, rule.steps)}
        require(shapes == {(len(variables[rule.inputs[1]].support),)} and not (rule.scales <= 0).any(), "the scales")
    if isinstance(rule, Curve):
        require(rule.x.shape == rule.y.shape and np.diff(rule.x).all() and np.diff(rule.y).min() > 0, "a curve")
    if isinstance(rule, LatentClass):
        require(rule.inputs == tuple(link.second.variable for link in rule.links), "a rule's variables")
        for link in rule.links:
            _check_classes(link.allowed, (Axis(len(variables)), link.second), [*variables, rule.variable(variables)])
    if isinstance(rule, DatePart | CalendarPart):
        clock, numbers = rule.clock, calendar.part_named(rule.part).numbers
        require(clock.variable == rule.members[0], "a rule's date")
        require(not variables[clock.variable].support and abs(clock.origin) <= 7 * calendar.DAY, "a rule's date")
        require(isinstance(rule, CalendarPart) or rule.value_at.shape == numbers.shape, "a rule's part of a date")
        clock.local(np.zeros(1, np.intp))  # raises for an unknown time zone


def _check_gate(gate: Gate, variables: Sequence[Variable]) -> None:
    require(_are_positions(gate.dependents, variables) and _are_positions(gate.blanks, variables), "a skip pattern")
    require(0 <= gate.blank_rate <= 1 and (gate.conditions or not gate.decisive), "a skip pattern")
    for condition in gate.conditions:
        _check_classes(condition.classes, (condition.axis,), variables)


def _check_classes(flags: Flags, axes: Sequence[Axis], variables: Sequence[Variable]) -> None:
    require(all(axis.variable >= 0 and _ascends(axis.cuts) for axis in axes), "a rule's cuts")
    require(flags.size and flags.shape == tuple(axis.size(variables) for axis in axes), "a rule's classes")


def check_transform(transform: Transform) -> None:
    if isinstance(transform, NumericTransform):
        shares, rounding = transform.shares, transform.rounding
        arrays = (transform.knots, transform.knot_scores, transform.point_masses, transform.point_mass_scores, shares)
        require(all(array.ndim == 1 and np.isfinite(array).all() for array in arrays), "a transform's arrays")
        knots, knot_scores, spikes, spike_scores, classes = map(len, arrays)
        require(knots == knot_scores > 0 and spikes == spike_scores == classes - 1, "a transform's lengths")
        require(transform.reach == transform.safe and _ascends(transform.safe), "a transform's range")
        grids, odds = len(rounding.steps), np.array(rounding.shares)
        require(abs(rounding.lowest) < 100 and len(rounding.offsets) == grids == odds.shape[1] - 1, "the rounding")
        require(min(rounding.steps, default=1) >= 1e-11 and odds.min() >= 0 and odds.sum(1).all(), "the rounding")
        require(_ascends(transform.bin_edges), "a transform's bins")
        bins = len(transform.bin_edges) + classes
    else:
        shares, scores = transform.level_shares, transform.class_scores
        require(transform.class_of.shape == shares.shape == (len(transform.variable.support),), "a transform's levels")
        require(scores.ndim == 2 and np.isfinite(scores).all(), "a transform's scores")
        require(np.array_equal(np.unique(transform.class_of), np.arange(len(scores))), "a transform's classes")
        bins = len(shares)
    weights = np.abs(transform.log_weights)
    require(len(weights) in (0, bins) and (weights < 100).all(), "a transform's weights")
    require(((shares > 0) & (shares <= 1)).all(), "a transform's shares")


def _are_positions(positions: Sequence[int], items: Sequence[Any]) -> bool:
    return len(set(positions)) == len(positions) and all(0 <= position < len(items) for position in positions)


def _ascends(numbers: Sequence[float]) -> bool:
    return list(numbers) == sorted(numbers)
