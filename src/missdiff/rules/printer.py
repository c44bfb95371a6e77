"""Writes rules and gates as `parser` reads them. Withheld labels show only as "..."."""

import re

import numpy as np

from missdiff.rules.auxiliary import (
    CalendarPart,
    Choice,
    Combination,
    Curve,
    Indicator,
    MonthLength,
    Residual,
    StandardScore,
)
from missdiff.rules.derived import DatePart, Formula
from missdiff.rules.gates import Gate
from missdiff.rules.parser import KEYWORDS, MAX_LENGTH, OWN_DISTRIBUTION, PLAIN_NAME
from missdiff.rules.relations import Condition, Distinct, Linear, Pairing, Rule
from missdiff.schema.table import Schema

MAX_LINES = 4


class Printer:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.variables = schema, schema.variables

    def rule(self, rule: Rule) -> list[str]:
        names = [self._name(j) for j in rule.members]
        match rule:
            case Linear():
                text = self._linear(rule)
            case Formula():
                text = self._formula(rule) + ", up to rounding" * any(rule.slack)
            case DatePart(clock, part):
                text = f"the {part} of {names[0]}{f' in {clock.zone}' * bool(clock.zone)} determines {names[1]}"
            case Distinct():
                text = " != ".join(names)
            case Pairing():
                return self._pairing(rule)
            case Residual(inputs) if self.variables[inputs[0]].kind == "category":
                return []  # the number of options in an answer, which belongs to the column's kind
            case Residual(inputs, weights, product):
                terms = list(zip(inputs, weights, strict=True))
                text = f"{self._product(terms, 1.0) if product else self._sum(terms, 0.0)} {OWN_DISTRIBUTION}"
            case Indicator(relation=relation, percent=percent, premise=premise):
                [text] = self.rule(relation)
                text = f"if {self._condition(premise)} then {text}" if premise else f"{text} in {percent:g}% of rows"
            case CalendarPart(part=part, never=never):
                absent = f"not in ({', '.join(map(_number, never))})"
                text = f"the {part} of {names[0]} {absent if never else OWN_DISTRIBUTION}"
            case StandardScore():
                text = " has its own scale for each ".join(names)
            case Curve():
                text = " follows a curve of ".join(names)
            case Choice():
                text = f"{'at most' if rule.optional else 'exactly'} one of {', '.join(names)} is set"
            case MonthLength():
                text = f"{', '.join(reversed(names))} make a date"
            case Combination():
                text = f"{names[1]} and {names[2]} determine {names[0]}"
        return [text]

    def gate(self, gate: Gate) -> str:
        reasons = [self._condition(condition) for condition in gate.conditions]
        reasons += [f"{self._name(j)} is blank" for j in gate.blanks]
        dependents = [j for j in gate.dependents if j not in gate.blanks] or gate.blanks
        return f"{', '.join(self._name(j) for j in dependents)} when {' or '.join(reasons)}"

    def _name(self, variable: int) -> str:
        name = self.variables[variable].name
        return name if re.fullmatch(PLAIN_NAME, name) and name not in KEYWORDS else _quote(name, "`")

    def _value(self, variable: int, value: float) -> str:
        if self.variables[variable].kind == "number" and not self.variables[variable].unit:
            return _number(value)
        return _quote(self.schema.show(variable, value), '"')

    def _linear(self, rule: Linear) -> str:
        terms = list(zip(rule.members, rule.weights, strict=True))
        if len(terms) == 1:
            [(j, weight)] = terms
            sign = rule.relation if weight > 0 else rule.relation.replace("<", ">")
            return f"{self._name(j)} {sign} {self._value(j, rule.constant / weight)}"
        left = [term for term in terms if term[1] > 0] or terms
        right = [(j, -weight) for j, weight in terms if (j, weight) not in left]
        return f"{self._sum(left, 0.0)} {rule.relation} {self._sum(right, rule.constant)}"

    def _formula(self, rule: Formula) -> str:
        (result, own), *terms = zip(rule.members, rule.weights, strict=True)
        if rule.product:
            return f"{self._name(result)} = {self._product([(j, -power) for j, power in terms], rule.constant)}"
        left, right = [(result, own), *(t for t in terms if t[1] > 0)], [(j, -w) for j, w in terms if w < 0]
        return f"{self._sum(left, 0.0)} = {self._sum(right, rule.constant)}"

    def _product(self, terms: list[tuple[int, float]], constant: float) -> str:
        above, below = (
            [self._name(j) + (f"^{abs(power):g}" if abs(power) != 1 else "") for j, power in terms if power * sign > 0]
            for sign in (1, -1)
        )
        factor = [_number(constant)] if constant != 1 or not above else []
        return " / ".join([" * ".join(factor + above), *below])

    def _sum(self, terms: list[tuple[int, float]], constant: float) -> str:
        parts = [(w, self._name(j) if abs(w) == 1 else f"{_number(abs(w))} * {self._name(j)}") for j, w in terms]
        if constant or not parts:
            parts.append((constant, _number(abs(constant))))
        text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for weight, part in parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def _pairing(self, rule: Pairing) -> list[str]:
        first, second = (self._name(j) for j in rule.members)
        if rule.determines:
            return [f"{first} determines {second}"]
        if rule.first == rule.second and (rule.allowed == np.outer(*[rule.allowed.diagonal()] * 2)).all():
            return [self._condition(Condition(rule.first, rule.allowed.diagonal()))]
        forwards = _implications(rule)
        backwards = _implications(Pairing(rule.second, rule.first, rule.allowed.T))
        lines = [f"if {self._condition(a)} then {self._condition(b)}" for a, b in min(forwards, backwards, key=len)]
        if len(lines) > MAX_LINES or any(len(line) > MAX_LENGTH for line in lines):
            return [f"{(~rule.allowed).sum():,} combinations of {first} and {second} never occur"]
        return lines

    def _condition(self, condition: Condition) -> str:
        j, classes = condition.axis.variable, condition.classes
        if condition.axis.cuts:
            return self._intervals(condition)
        variable = self.variables[j]
        withheld = np.isin(np.arange(len(classes)), variable.withheld)
        # Name the side that has no withheld value, and of two such sides the shorter.
        inside = min(True, False, key=lambda side: ((withheld & (classes == side)).any(), (classes == side).sum()))
        listed = np.flatnonzero(classes == inside)
        shown = [self._value(j, variable.support[position]) for position in listed[~withheld[listed]]]
        return self._listing(j, shown + ["..."] * (len(shown) < len(listed)), inside)

    def _listing(self, variable: int, shown: list[str], inside: bool) -> str:
        if len(shown) == 1 and shown != ["..."]:
            return f"{self._name(variable)} {'==' if inside else '!='} {shown[0]}"
        return f"{self._name(variable)} {'in' if inside else 'not in'} ({', '.join(shown)})"

    def _intervals(self, condition: Condition) -> str:
        j, classes = condition.axis.variable, condition.classes
        cuts = [self._value(j, cut) for cut in condition.axis.cuts]
        if classes[::2].all() or not classes[::2].any():
            inside = not classes[0]
            return self._listing(j, [cuts[k] for k in np.flatnonzero(classes[1::2] == inside)], inside)
        # Any other condition is a conjunction: an interval, less some points.
        name, (first, last) = self._name(j), np.flatnonzero(classes)[[0, -1]]
        tests = [f"{name} {'>=' if first % 2 else '>'} {cuts[(first - 1) // 2]}"] if first else []
        tests += [f"{name} {'<=' if last % 2 else '<'} {cuts[last // 2]}"] if last + 1 < len(classes) else []
        return " and ".join(tests + [f"{name} != {cuts[k // 2]}" for k in range(first, last) if not classes[k]])


def _implications(rule: Pairing) -> list[tuple[Condition, Condition]]:
    """One line for each set of the first variable's classes that forbid the same of the second's."""
    alike: dict[bytes, list[int]] = {}
    for position in np.flatnonzero(~rule.allowed.all(axis=1)):
        alike.setdefault(rule.allowed[position].tobytes(), []).append(int(position))
    classes = np.arange(len(rule.allowed))
    return [
        (Condition(rule.first, np.isin(classes, positions)), Condition(rule.second, rule.allowed[positions[0]]))
        for positions in alike.values()
    ]


def _quote(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _number(value: float) -> str:
    """The fewest digits that read back as the same float."""
    return repr(float(value) + 0.0).removesuffix(".0")
