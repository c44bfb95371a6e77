"""A recursive-descent parser for declared rules and gates. It reads every line that `printer` writes.

What a line leaves out, such as the mapping of `a determines b`, is estimated from the table.
"""

import operator
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from missdiff.errors import MissDiffError
from missdiff.rules.auxiliary import CalendarPart, Indicator, Residual
from missdiff.rules.calendar import PART_NAMES
from missdiff.rules.derived import Formula
from missdiff.rules.discovery.auxiliaries import fit_curve, fit_scales
from missdiff.rules.discovery.date_parts import fit_date_part, own_clocks
from missdiff.rules.discovery.equations import fit_rounding
from missdiff.rules.discovery.inequalities import fit_distinct
from missdiff.rules.discovery.latent_classes import fit_choice, fit_combination, fit_month_length, value_when_set
from missdiff.rules.discovery.pairings import fit_dependency, fit_structural_zeros
from missdiff.rules.gates import Gate
from missdiff.rules.relations import Axis, Condition, Linear, Pairing, Rule
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats
from missdiff.wording import choose_from

MAX_LENGTH = 20_000
OWN_DISTRIBUTION = "has its own distribution"
KEYWORDS = frozenset({"if", "then", "and", "or", "not", "in", "is", "blank", "when", "determines", "True", "False"})
PLAIN_NAME = r"[^\W\d][\w.]*"
COMPARISONS = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TOKEN = re.compile(
    rf"""(?P<count>[0-9][0-9,]*(?=\ combinations\ of\ )) | (?P<zone>(?<=\ in\ )\S+(?=\ determines\ ))
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) | (?P<word>{PLAIN_NAME})
    | (?P<name>`(?:[^`]|``)*`) | (?P<label>"(?:[^"]|"")*"|'(?:[^']|'')*') | (?P<sign>[<>=!]=|\.\.\.|\S)""",
    re.VERBOSE,
)
_RULE_EXAMPLES = """Write rules such as: start <= end; total = a + b; if smoker == "no" then packs == 0."""
_GATE_EXAMPLES = """Write it like: amount when has_loan == "no"."""


class _Token(NamedTuple):
    kind: str
    text: str


class _Term(NamedTuple):
    """factor · Π column ^ power, or factor · a quoted value such as a date."""

    factor: float
    powers: dict[int, float]
    label: str | None = None


def parse_rule(text: str, schema: Schema, values: Floats) -> list[Rule]:
    parser = _Parser(text, schema, values, "rule", _RULE_EXAMPLES)
    rules = parser.rule()
    parser.end()
    return rules


def parse_gate(text: str, schema: Schema, values: Floats | None = None) -> Gate:
    values = np.empty((0, len(schema.variables))) if values is None else values
    parser = _Parser(text, schema, values, "not-applicable condition", _GATE_EXAMPLES)
    gate = parser.gate()
    parser.end()
    return gate


class _Parser:
    def __init__(self, text: str, schema: Schema, values: Floats, subject: str, examples: str) -> None:
        if not isinstance(text, str):
            raise MissDiffError(f"A {subject} must be text, not {type(text).__name__}. {examples}")
        self.text, self.schema, self.subject, self.examples = text, schema, subject, examples
        self.variables, self.values = schema.variables, values
        self.elided: set[int] = set()  # the variables whose list holds "...", for withheld labels
        if len(text) > MAX_LENGTH:
            self.fail(f"it is longer than {MAX_LENGTH:,} characters. Split it up.")
        self.tokens = [self._token(match) for match in _TOKEN.finditer(text)] + [_Token("end", "")] * 3
        self.position = 0

    @staticmethod
    def _token(match: re.Match[str]) -> _Token:
        kind, text = match.lastgroup or "", match.group()
        if kind in ("name", "label"):
            return _Token(kind, text[1:-1].replace(text[0] * 2, text[0]))
        if kind == "word":
            return _Token("label" if text in ("True", "False") else "sign" if text in KEYWORDS else "name", text)
        return _Token(kind, text)

    def fail(self, problem: str) -> NoReturn:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        raise MissDiffError(f"Cannot use the {self.subject} {shown!r}: {problem}")

    def expected(self, what: str) -> NoReturn:
        found = "the end" if self.peek().kind == "end" else repr(self.peek().text[:30])
        self.fail(f"expected {what} but found {found}. {self.examples} Odd column names go in `backticks`.")

    def peek(self, ahead: int = 0) -> _Token:
        return self.tokens[self.position + ahead]

    def next(self) -> _Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, *signs: str) -> str:
        return self.next().text if self.peek().kind == "sign" and self.peek().text in signs else ""

    def require(self, *signs: str) -> str:
        return self.accept(*signs) or self.expected(" or ".join(repr(sign) for sign in signs))

    def accept_phrase(self, phrase: str) -> bool:
        """Its words are no keywords, so that columns may have them as names."""
        words = phrase.split()
        found = [token.text for token in self.tokens[self.position : self.position + len(words)]] == words
        self.position += found * len(words)
        return found

    def end(self, phrase: str = "") -> None:
        if not self.accept_phrase(phrase) or self.peek().kind != "end":
            self.expected(repr(phrase) if phrase else "the end")

    def rule(self) -> list[Rule]:
        if self.accept("if"):
            return self.implications()
        if self.peek().kind == "count":
            count, _ = int(self.next().text.replace(",", "")), self.accept_phrase("combinations of")
            first, _, second = self.column(), self.require("and"), self.column()
            self.end("never occur")
            absent = fit_structural_zeros(self.values, self.schema, first, second, count)
            return [absent or self.fail("it needs two different columns that each have a fixed set of values.")]
        for part in sorted(PART_NAMES, key=len, reverse=True):
            if self.accept_phrase(f"the {part} of"):
                return [self.date_part(part)]
        for quantity in ("exactly", "at most"):
            if self.accept_phrase(f"{quantity} one of"):
                return [self.choice(optional=quantity == "at most")]
        if self.peek().kind == "name" and (rule := self.sentence()):
            return [rule]
        if self.peek().kind == "name" and (
            self.peek(1).text in ("in", "not", "!=") or self.variables[self.find(self.peek().text)].kind != "number"
        ):
            condition = self.condition()
            return [Pairing(condition.axis, condition.axis, np.outer(condition.classes, condition.classes))]
        relations = self.comparisons()
        if not self.accept("in"):
            return list(relations)
        self.number()
        self.end("% of rows")
        return list(map(self.indicator, relations))

    def sentence(self) -> Rule | None:
        """A rule that begins with a column and goes on in words; None, with nothing read, for any other."""
        start, first = self.position, self.column()
        if self.accept("determines"):
            needs = "two different columns whose values repeat, or a number and levels that are bands of it."
            return fit_dependency(self.values, self.schema, first, self.column()) or self.fail(f"it needs {needs}")
        if self.peek(1).kind == "name" and self.accept("!="):
            needs = "two different columns with few values, or a column and a fixed value."
            return fit_distinct(self.values, self.schema, first, self.column()) or self.fail(f"!= needs {needs}")
        if self.accept_phrase("has its own scale for each"):
            if self.variables[first].support or not self.variables[label := self.column()].support:
                self.fail("it needs a column of many different numbers, and a column of labels.")
            return fit_scales(self.values, self.schema, first, label)
        if self.accept_phrase("follows a curve of"):
            curve = None if (other := self.column()) == first else fit_curve(self.values, self.schema, first, other)
            return curve or self.fail("it needs two columns of many different numbers.")
        if self.accept("and"):
            keys, _ = (first, self.column()), self.accept_phrase("determine") or self.expected("'determine'")
            needs = "two columns of a few labels, each pair of which has one value of the third."
            return fit_combination(self.values, self.schema, self.column(), keys) or self.fail(f"it needs {needs}")
        self.position = start
        if self.peek(1).text != ",":
            return None
        columns = self.columns()
        self.end("make a date")
        rule = fit_month_length(self.schema, *reversed(columns)) if len(columns) in (2, 3) else None
        return rule or self.fail("it needs a year, a month and a day, in that order. The year may be left out.")

    def date_part(self, part: str) -> Rule:
        date = self.column()
        if self.peek().text in ("in", "determines"):
            zone = self.next().text if self.accept("in") else ""
            _, column = self.require("determines"), self.column()
            try:
                return fit_date_part(self.values, self.schema, date, zone, part, column)
            except MissDiffError as error:
                self.fail(str(error))
        if not (clock := own_clocks(self.schema).get(date)) or self.variables[date].support:
            self.fail("it needs a column of many different dates.")
        never: list[float] = []
        if self.accept_phrase("not in ("):
            while not never or self.accept(","):
                never.append(self.number())
        self.end(")" if never else OWN_DISTRIBUTION)
        return CalendarPart((date,), clock, part, tuple(never))

    def choice(self, optional: bool) -> Rule:
        dummies = {j: value_when_set(self.values, self.schema, j) for j in self.columns()}
        self.end("is set")
        known = {j: value for j, value in dummies.items() if value is not None}
        if len(known) < max(len(dummies), 2):
            self.fail("it needs two columns or more, each of 0 and 1, False and True, or no and yes.")
        return fit_choice(self.values, known, optional)

    def indicator(self, relation: Rule) -> Indicator:
        if not isinstance(relation, Linear | Formula):
            self.expected("a comparison")
        return Indicator.of(relation, self.values, self.variables)

    def columns(self) -> list[int]:
        columns = [self.column()]
        while self.accept(","):
            columns.append(self.column())
        return list(dict.fromkeys(columns))

    def implications(self) -> list[Rule]:
        premise = self.condition()
        if self.accept("and", "or"):
            self.fail("the part before 'then' can test only one column. For 'or', write two rules.")
        self.require("then")
        rules: list[Rule] = []
        while not rules or self.accept("and"):
            ahead = takewhile(lambda token: token != _Token("sign", "and"), self.tokens[self.position :])
            if sum(token.kind == "name" for token in ahead) > 1:
                for rule in map(self.indicator, self.comparisons()):
                    own = self.resolved(premise, rule.relation.broken(self.values, self.variables))
                    rules.append(replace(rule, premise=own))
                continue
            result = self.condition()
            breach = Condition(result.axis, ~result.classes)
            breach = self.resolved(breach, premise.holds(self.values, self.variables))
            own = self.resolved(premise, breach.holds(self.values, self.variables))
            rules.append(Pairing.implication(own, Condition(result.axis, ~breach.classes)))
        return rules

    def gate(self) -> Gate:
        dependents, _ = self.columns(), self.require("when")
        if self.peek().kind == "name" and self.peek(1) == _Token("sign", "is"):
            tested, _, _ = self.column(), self.next(), self.require("blank")
            return Gate(tuple(dict.fromkeys([tested, *dependents])), (), blanks=(tested,))
        conditions: list[Condition] = []
        while not conditions or self.accept("or"):
            conditions.append(self.resolved(self.condition(), ~Gate(tuple(dependents), ()).all_blank(self.values)))
        if any(condition.axis.variable in dependents for condition in conditions):
            self.fail("a column's own value cannot make it blank. Name another column after 'when'.")
        return Gate(tuple(dependents), tuple(conditions))

    def resolved(self, condition: Condition, counterexamples: Flags) -> Condition:
        """Where "..." stood in the condition, it holds at the withheld labels that no counterexample has."""
        if (j := condition.axis.variable) not in self.elided:
            return condition
        variable, classes = self.variables[j], condition.classes.copy()
        withheld = np.array(variable.support)[list(variable.withheld)]
        classes[condition.axis.classify(withheld, self.variables)] = ~np.isin(withheld, self.values[counterexamples, j])
        return Condition(condition.axis, classes)

    def column(self) -> int:
        return self.find(self.next().text) if self.peek().kind == "name" else self.expected("a column")

    def find(self, name: str) -> int:
        names = [variable.name for variable in self.variables]
        if names.count(name) > 1:
            self.fail(f"several columns are called {name!r}. Rename them.")
        if name not in names:
            if any(str(column.name) == name for column in self.schema.descriptions()):
                self.fail(f"column {name!r} is not modelled, so no rule can bind it. Set its kind with columns=.")
            choice = choose_from(name[:100], names, "columns")
            self.fail(f'there is no column {name[:40]!r}. {choice} Labels go in "quotes", odd names in `backticks`.')
        return names.index(name)

    def number(self) -> float:
        number = float(self.next().text) if self.peek().kind == "number" else self.expected("a number")
        if number > 1e100 or 0 < number < 1e-100:
            self.fail("a number in it is out of range.")
        return number

    def literal(self, variable: int) -> float:
        """A value of this variable, as its column spells it."""
        sign = self.accept("-")
        if self.peek().kind == "number" and self.variables[variable].kind == "number":
            if self.variables[variable].unit:
                self.expected(f'a value of {self.variables[variable].name} in "quotes"')
            return -self.number() if sign else self.number()
        if self.peek().kind not in ("number", "label"):
            self.expected('a number, or a label in "quotes",')
        return self.value_of(variable, sign + self.next().text)

    def value_of(self, variable: int, text: str) -> float:
        try:
            value = self.schema.value_of(variable, text)
        except MissDiffError as error:
            self.fail(str(error))
        if not np.isfinite(value):
            self.fail(f"{text[:40]!r} is not a value of {self.variables[variable].name}.")
        return value

    def condition(self) -> Condition:
        """A test of one column against fixed values: x > 0, x in (1, 2), or x >= 1 and x <= 5."""
        j = self.column()
        tests = [self.test(j)]
        while self.peek() == _Token("sign", "and") and self.peek(1) == _Token("name", self.variables[j].name):
            self.position += 2
            tests.append(self.test(j))
        if self.variables[j].kind == "number" and j not in self.elided and any(listed for _, listed in tests):
            axis = Axis(j, tuple(sorted({value for _, listed in tests for value in listed})))
            own = np.arange(axis.size(self.variables), dtype=float)
            tests = [(sign, axis.classify(np.array(listed), self.variables).tolist()) for sign, listed in tests]
        else:
            axis, own = Axis(j), np.array(self.variables[j].support)
        if not len(own):
            self.fail(f"it lists no value of {self.variables[j].name}.")
        return Condition(axis, np.all([_passes(own, sign, listed) for sign, listed in tests], axis=0))

    def test(self, variable: int) -> tuple[str, list[float]]:
        sign = self.accept(*COMPARISONS, "not", "in") or self.expected("a comparison or 'in'")
        if sign in COMPARISONS:
            if sign[0] in "<>" and self.variables[variable].kind == "category":
                self.fail(f"the labels of {self.variables[variable].name} have no order. Use ==, != or 'in'.")
            return sign, [self.literal(variable)]
        if sign == "not":
            self.require("in")
        self.require("(", "[")
        listed: list[float] = []
        while self.peek() != _Token("sign", ")"):
            if self.variables[variable].withheld and self.accept("..."):
                self.elided.add(variable)
                listed += [self.variables[variable].support[k] for k in self.variables[variable].withheld]
            else:
                listed.append(self.literal(variable))
            if not self.accept(","):
                break
        self.require(")", "]")
        return sign, listed

    def comparisons(self) -> list[Rule]:
        """A chain such as a < b + 1 <= c, or a formula."""
        sides, signs = [self.side()], []
        while sign := self.accept(*COMPARISONS):
            signs.append(sign)
            sides.append(self.side())
        product = any(list(term.powers.values()) not in ([], [1]) for side in sides for term in side)
        if not signs:
            return [self.residual(sides[0], product)]
        rounded = self.accept_phrase(", up to rounding")
        if not (rounded or product):
            return [self.linear(left, sign, right) for sign, (left, right) in zip(signs, pairwise(sides), strict=True)]
        if signs not in (["="], ["=="]):
            self.fail("a product of columns, or 'up to rounding', needs a single '='.")
        exact = self.product(*sides) if product else self.linear(sides[0], "=", sides[1])
        if len(exact.members) < 2:
            self.fail("a formula needs two columns or more.")
        formula = Formula(exact.members, exact.weights, exact.constant, (0.0,) * len(exact.members), product)
        return [fit_rounding(formula, self.values, self.variables) if rounded else formula]

    def residual(self, side: list[_Term], product: bool) -> Residual:
        if not self.accept_phrase(OWN_DISTRIBUTION):
            self.expected("a comparison")
        total = None if product else self.linear(side, "=", [])
        weights = dict(zip(total.members, total.weights, strict=True)) if total else side[0].powers
        if len(weights) < 2 or (product and len(side) > 1):
            self.fail("it needs a sum or a product of two columns or more.")
        return Residual(tuple(weights), tuple(weights.values()), product)

    def side(self) -> list[_Term]:
        terms = [self.term(-1.0 if self.accept("-") else 1.0)]
        while sign := self.accept("+", "-"):
            terms.append(self.term(-1.0 if sign == "-" else 1.0))
        return terms

    def term(self, factor: float) -> _Term:
        if self.peek().kind == "label":
            return _Term(factor, {}, self.next().text)
        powers: dict[int, float] = defaultdict(float)
        sign = "*"
        while sign:
            if self.peek().kind == "name":
                j = self.column()
                if self.variables[j].kind != "number":
                    self.fail(
                        f"{self.variables[j].name} holds labels, which cannot be added to or compared with numbers."
                    )
                powers[j] += (self.number() if self.accept("^") else 1.0) * (1 if sign == "*" else -1)
            elif self.peek().kind != "number":
                self.expected("a column or a number")
            elif sign == "*":
                factor *= self.number()
            else:
                factor /= self.number() or self.fail("it divides by zero.")
            if abs(factor) > 1e100 or 0 < abs(factor) < 1e-100:
                self.fail("a number in it is out of range.")
            sign = self.accept("*", "/")
        return _Term(factor, {j: power for j, power in powers.items() if power})

    def product(self, left: list[_Term], right: list[_Term]) -> Linear:
        """The powers and the constant of result = constant · Π column ^ power."""
        result, term = sorted([left[0], right[0]], key=lambda term: list(term.powers.values()) != [1])
        powers = {j: -power for j, power in term.powers.items()} | result.powers
        alone = list(result.powers.values()) == [1] and len(powers) > len(term.powers)
        if not alone or len(left + right) > 2 or term.factor * result.factor <= 0:
            self.fail("a product must equal one other column, with no sum or minus sign: total = price * quantity.")
        members = (*result.powers, *term.powers)
        for j in members:
            if self.variables[j].unit or (self.values[:, j] < 0).any():
                self.fail(f"a product needs plain numbers that are never negative, unlike {self.variables[j].name}.")
        return Linear(members, tuple(powers[j] for j in members), "=", term.factor / result.factor)

    def linear(self, left: list[_Term], sign: str, right: list[_Term]) -> Linear:
        if sign == "!=":
            self.fail("!= can compare a column only with a fixed value, or on its own with another column.")
        if sign[0] == ">":
            left, right = right, left
        terms = left + [term._replace(factor=-term.factor) for term in right]
        weights: dict[int, float] = defaultdict(float)
        for term in terms:
            for j in term.powers:
                weights[j] += term.factor
        members = tuple(j for j in weights if weights[j])
        if not members:
            self.fail("it says nothing about any column.")
        if sign[0] != "=" and len({self.variables[j].unit for j in members}) > 1:
            self.fail("its columns are of different kinds, such as a date and a number, and cannot be compared.")
        constant = -sum(
            factor * (1.0 if label is None else self.value_of(members[0], label))
            for factor, powers, label in terms
            if not powers
        )
        relation: Literal["=", "<=", "<"] = "=" if sign[0] == "=" else "<=" if sign.endswith("=") else "<"
        return Linear(members, tuple(weights[j] for j in members), relation, constant + 0.0)


def _passes(values: Floats, sign: str, listed: list[float]) -> Flags:
    if sign in COMPARISONS:
        return np.asarray(COMPARISONS[sign](values, listed[0]))
    return np.isin(values, listed, invert=sign == "not")
