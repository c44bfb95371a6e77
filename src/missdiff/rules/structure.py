"""A table's rules and skip patterns (gates), found or declared, as the model uses them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from missdiff.errors import MissDiffError
from missdiff.privacy.rarity import is_blanked
from missdiff.rules.auxiliary import Auxiliary
from missdiff.rules.blanks import Blanks, NotApplicable, as_list
from missdiff.rules.discovery import discover_rules
from missdiff.rules.gates import Use, closed_cells, closed_rows
from missdiff.rules.parser import parse_rule
from missdiff.rules.printer import Printer
from missdiff.rules.propagation.constraints import Constraints
from missdiff.rules.propagation.systems import product_systems
from missdiff.rules.relations import Condition, Linear, Rule, all_known, public
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats
from missdiff.wording import counted


class Structure:
    """What holds exactly in a table.

    Attributes:
        variables: The schema's, then the auxiliary ones, then one flag for each gate. The networks learn them all.
        auxiliaries: The rule behind each auxiliary variable, by its position.
        gates, lifted, doubtful: As in `Blanks`.
        warnings: Where the observed cells disagree with a declared rule, or with a gate.
    """

    def __init__(
        self,
        schema: Schema,
        declared: Sequence[Rule] = (),
        found: Sequence[Rule] = (),
        blanks: Blanks | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        self.blanks = blanks = blanks or Blanks()
        self.rules, self.warnings = (*declared, *found), tuple(warnings)
        self.gates, self.doubtful = blanks.gates, blanks.doubtful
        self.declared, self.found = list(declared), list(found)
        self._width, self._printer = len(schema.variables), Printer(schema)
        learned = [rule for rule in self.rules if isinstance(rule, Auxiliary) and rule.learned]
        self.auxiliaries = dict(enumerate(learned, self._width))
        hidden = [rule.variable(schema.variables) for rule in learned]
        self.variables = (*schema.variables, *hidden, *(gate.flag_variable(schema.variables) for gate in self.gates))
        self.lifted = tuple(
            replace(gate, conditions=tuple(map(self._moved, gate.conditions))) for gate in blanks.lifted
        )

    def _moved(self, condition: Condition) -> Condition:
        """`Blanks` counts the flags from the end of the table's own variables."""
        j = condition.axis.variable
        return replace(condition, axis=replace(condition.axis, variable=j + len(self.auxiliaries) * (j >= self._width)))

    @classmethod
    def find(
        cls,
        values: Floats,
        schema: Schema,
        *,
        rules: Sequence[str] = (),
        find_rules: bool = True,
        not_applicable: NotApplicable = True,
        deadline: float | None = None,
    ) -> "Structure":
        """Read what the user declares, and add what the observed cells show.

        Args:
            values: The table, with NaN for its missing values.
            rules: Declared rules, such as `start <= end`.
            find_rules: Whether to search for more.
            not_applicable: As for `MissDiff`.
            deadline: The reading of `time.perf_counter` at which the search stops, and keeps what it has found.
        """
        values = np.asfortranarray(values)
        warnings: list[str] = []
        declared: list[Rule] = []
        for text in as_list(rules, "rules"):
            parsed = parse_rule(text, schema, values)
            warnings += _compare_with_table(text, parsed, values, schema)
            declared += parsed
        _refuse_contradictions(cls(schema, declared))

        blanks = Blanks.find(values, schema, not_applicable)
        # A declared rule may say what a column is where it was never observed.
        ruled = {pair for rule in declared for pair in product(rule.members, repeat=2)}
        lifted = (gate for gate in blanks.lifted if ruled.isdisjoint(product(gate.filters, gate.dependents)))
        blanks = replace(blanks, lifted=tuple(lifted))
        for gate in blanks.gates:
            closed = gate.met(values, schema.variables) | ~all_known(values, gate.blanks)
            if count := int((closed & ~gate.all_blank(values)).sum()):
                text = Printer(schema).gate(gate)
                warnings.append(f"Values in {counted(count, 'row')} are kept in spite of {text!r}.")

        found = discover_rules(values, schema, deadline, declared) if find_rules else []
        return cls(schema, declared, [rule for rule in found if not _restates(rule, declared)], blanks, warnings)

    def extend(self, values: Floats, use: Use = "impute") -> Floats:
        """Append the hidden variables. In sampling, a NaN is a cell still to be drawn, and is no evidence."""
        inputs = values.copy() if self.auxiliaries else values
        for system in product_systems(self.rules if self.auxiliaries else ()):
            inputs[:, system.members] = np.fmax(values[:, system.members], system.solve(values))
        auxiliaries = [rule.compute(inputs, self.variables) for rule in self.auxiliaries.values()]
        flags = [gate.flag(values, self.variables, use) for gate in self.gates]
        extended = np.column_stack([values, *auxiliaries, *flags])
        if use == "train":
            # Where a remark such as "sample lost" is blank, it is fixed at its first level. Latent draws there would
            # let the networks relate it to the values that it marks as missing, which no row can confirm.
            for j in {j for gate in self.lifted for j in gate.filters}.intersection(self.blanks.answers):
                if support := self.variables[j].support:
                    extended[np.isnan(values[:, j]), j] = support[0]
        return extended

    def constraints(
        self, ranges: Floats, *, protect: bool, plausible: Floats | None = None, use: Use = "sample"
    ) -> Constraints:
        """The limits on draws.

        Args:
            ranges: Each variable's usual lowest and highest value.
            protect: Whether to keep withheld values out.
            plausible: The ranges outside which a found rule is relaxed.
            use: In imputation, blank dependents are evidence about a gate that is missing, and withheld values are
                kept out even where synthetic rows would draw them and show "(other)".
        """
        declared, found = (self.redacted(rules) if protect else rules for rules in (self.declared, self.found))
        rules, imputing = [*declared, *found], use == "impute"
        variables = [replace(variable, lumped=False) for variable in self.variables] if imputing else self.variables
        return Constraints(
            variables,
            rules,
            self.gates,
            ranges,
            protect=protect,
            found=found,
            plausible=plausible,
            weigh_blanks=imputing,
        )

    def redacted(self, rules: Sequence[Rule]) -> list[Rule]:
        """The rules as they may shape synthetic rows and go into a model file."""
        return [public(rule) for rule in self._without_blanked(rules)]

    def _without_blanked(self, rules: Sequence[Rule]) -> list[Rule]:
        """A rule on a column that synthetic rows leave empty would pass its values on to the other columns."""
        return [rule for rule in rules if not any(is_blanked(self.variables[j]) for j in rule.members)]

    def inapplicable(self, values: Floats) -> Flags:
        """The cells that are known to be structurally missing, in `values` with or without the hidden variables.

        A row in which a dependent was observed counts as open, whatever its gate says.
        """
        extended = self.extend(values) if values.shape[1] == self._width else values
        return closed_cells(self.gates, closed_rows(self.gates, extended, self.variables), values.shape)

    def bound_to(self, variables: Sequence[int]) -> list[int]:
        """These variables, and those that share a rule with one of them."""
        rules = [rule for rule in self.rules if not set(rule.members).isdisjoint(variables)]
        hidden = [j for j, rule in self.auxiliaries.items() if rule in rules]
        return sorted({*variables, *hidden, *(j for rule in rules for j in rule.members)})

    def loosened(self, schema: Schema, variables: Sequence[int]) -> "Structure | None":
        """Without the found guides, inequalities and absent pairs on these variables. None if there are none."""
        kept = [rule for rule in self.found if rule.determines or set(rule.members).isdisjoint(variables)]
        if len(kept) == len(self.found):
            return None
        return Structure(schema, self.declared, kept, self.blanks, self.warnings)

    def finish(self, values: Floats) -> Floats:
        """Drop the hidden variables, and blank the latent draws in the cells that do not apply."""
        return np.where(self.inapplicable(values), np.nan, values)[:, : self._width]

    def check(self, values: Floats) -> None:
        """Refuse given cells that break a rule, directly or by leaving no value for another cell."""
        values = values[:, : self._width]
        if np.array_equal(values[1:], values[:-1], equal_nan=True):
            values = values[:1]
        for rule in self.rules:
            if (broken := rule.broken(values, self.variables)).any():
                raise _refusal(broken, f"the rule {'; '.join(self._printer.rule(rule))}")
        for gate in self.gates:
            if (broken := gate.met(values, self.variables) & ~gate.all_blank(values)).any():
                raise _refusal(broken, f"what is not applicable: {self._printer.gate(gate)}")

        extended = self.extend(values, "sample")
        rules, ranges = self._without_blanked(self.rules), _unbounded(len(self.variables))
        constraints = Constraints(self.variables, rules, self.gates, ranges, protect=False)
        for variable, stuck in constraints.dead_ends(extended):
            texts = [text for rule in self.rules if variable in rule.members for text in self._printer.rule(rule)]
            texts += [self._printer.gate(gate) for gate in self.gates if variable in gate.filters]
            raise _refusal(stuck, f"the rules on {self.variables[variable].name}: {'; '.join(texts[:4])}")

    def rule_texts(self) -> list[str]:
        return list(dict.fromkeys(text for rule in self.rules for text in self._printer.rule(rule)))

    def gate_texts(self) -> list[str]:
        return [self._printer.gate(gate) for gate in self.gates]


def _compare_with_table(text: str, rules: Sequence[Rule], values: Floats, schema: Schema) -> list[str]:
    """A warning if some rows break a declared rule, and an error if all do."""
    broken = np.zeros(len(values), bool)
    for rule in rules:
        breaks = rule.broken(values, schema.variables)
        if isinstance(rule, Auxiliary) and rule.learned and np.isnan(rule.compute(values, schema.variables)).all():
            raise MissDiffError(f"No row of the table shows what the rule {text!r} is about. Leave it out.")
        if isinstance(rule, Auxiliary) and any(is_blanked(schema.variables[j]) for j in rule.members):
            raise MissDiffError(f"A column of the rule {text!r} has too few values to learn it from. Leave it out.")
        if 0 < breaks.sum() == all_known(values, rule.members).sum():
            raise MissDiffError(f"No row of the table keeps the rule {text!r}. Correct it or leave it out.")
        broken |= breaks
    warning = f"{broken.sum():,} of the table's rows break the rule {text!r}. Their observed cells stay as they are."
    return [warning] if broken.any() else []


def _refuse_contradictions(structure: Structure) -> None:
    rules, variables = structure.rules, structure.variables
    constraints = Constraints(variables, rules, (), _unbounded(len(variables)), protect=False)
    stuck = [variable for variable, _ in constraints.dead_ends(np.full((1, len(variables)), np.nan))]
    # Propagating unbounded intervals misses a cycle such as a < b < c < a. So take the transitive closure of the plain
    # comparisons (Floyd-Warshall): reach[a, b] is 1 for a <= b, and 2 for a < b.
    plain = [rule for rule in rules if isinstance(rule, Linear) and sorted(rule.weights) == [-1, 1]]
    members = sorted({j for rule in plain for j in rule.members})
    reach = np.zeros((len(members), len(members)), int)
    for rule in (rule for rule in plain if rule.constant <= 0):
        a, b = (members.index(rule.members[rule.weights.index(weight)]) for weight in (1, -1))
        reach[a, b] = max(reach[a, b], 2 if rule.relation == "<" or rule.constant < 0 else 1)
    for k in range(len(members)):
        into, onward = reach[:, k, None], reach[None, k]
        reach = np.maximum(reach, np.maximum(into, onward) * (into * onward > 0))
    stuck += [members[k] for k in np.flatnonzero(reach.diagonal() == 2)]
    if stuck:
        raise MissDiffError(f"The rules on {variables[stuck[0]].name} contradict each other. Leave one of them out.")


def _restates(rule: Rule, declared: Sequence[Rule]) -> bool:
    """Whether the user has already said how these columns compare. `a <= b` then stands for a found `a < b`."""
    if isinstance(rule, Auxiliary):
        return any(_subject(other) == _subject(rule) for other in declared)
    return isinstance(rule, Linear) and any(
        isinstance(other, Linear)
        and (other.relation == "=") == (rule.relation == "=")
        and set(other.members) == set(rule.members)
        and np.allclose(_direction(other), _direction(rule))
        for other in declared
    )


def _subject(rule: Rule) -> object:
    return type(rule), set(rule.members), getattr(rule, "part", None)


def _direction(rule: Linear) -> Floats:
    weights = np.array(rule.weights)[np.argsort(rule.members)]
    return np.asarray(weights / (weights[0] if rule.relation == "=" else abs(weights[0])))


def _unbounded(width: int) -> Floats:
    return np.repeat([[-np.inf], [np.inf]], width, axis=1)


def _refusal(rows: Flags, what: str) -> MissDiffError:
    where = "" if rows.all() else f" in row {int(rows.argmax()) + 1}"
    return MissDiffError(f"The given values{where} break {what}. Change them, or give fewer columns.")
