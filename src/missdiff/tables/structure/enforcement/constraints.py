"""The limits on each draw, given the cells of its row that are already known."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum

import numpy as np

from missdiff.tables.structure.derived import DatePart, Formula
from missdiff.tables.structure.enforcement.almanac import Almanac, past_the_edge
from missdiff.tables.structure.enforcement.domains import Domain, pack, scales_for, unpack
from missdiff.tables.structure.enforcement.narrowing import Arc, Step, consequences, steps_for, with_holes
from missdiff.tables.structure.gates import Gate, closed_cells, closed_rows
from missdiff.tables.structure.rules import Linear, Rule
from missdiff.tables.variable import Flags, Floats, Indices, Limits, Variable

# One sweep settles a tree of rules. Loops can go on narrowing by ever less, so they get a few more and no more.
MAX_SWEEPS = 5


class Leeway(IntEnum):
    """What gives way, in this order, in a row where the rules cannot be kept otherwise."""

    NONE = 0
    RANGES = 1  # and what is only presumed of the gates
    TENDENCIES = 2
    SIGNS = 3
    WITHHELD = 4


class Constraints:
    """Carries bounds and sets of levels across the rules, through the variables that are still unknown.

    Args:
        tendencies: Those of the rules that a hidden cell may have broken, and that give way to the others.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        rules: Sequence[Rule],
        gates: Sequence[Gate],
        ranges: Floats,
        *,
        protect: bool,
        tendencies: Collection[Rule] = (),
    ) -> None:
        self._variables, self._gates, self._ranges = variables, gates, ranges
        self._permitted = {
            j: pack(~np.isin(np.arange(len(variable.support)), variable.withheld)[None])
            for j, variable in enumerate(variables)
            if protect and not variable.lumped and 0 < len(variable.withheld) < len(variable.support)
        }
        self._gated = {j for gate in gates for j in gate.dependents}

        # Each rule with the last leeway at which it still binds.
        binding = {rule: Leeway.RANGES if rule in tendencies else Leeway.WITHHELD for rule in rules}
        for flag, gate in enumerate(gates, len(variables) - len(gates)):
            binding |= dict.fromkeys(gate.rules(flag), Leeway.WITHHELD)
            binding |= dict.fromkeys(gate.presumptions(flag), Leeway.NONE)
        linear = [rule for rule in rules if isinstance(rule, Linear)]
        # A consequence of a rule on a gated variable would outlast that rule in the rows where the gate is closed.
        ungated = [rule for rule in linear if self._gated.isdisjoint(rule.members)]
        for rule, source in consequences(ungated):
            binding[rule] = max(binding.get(rule, Leeway.NONE), binding[source])

        self._scales = scales_for(variables, list(binding), ranges)
        self._equations = [rule for rule in linear if rule.determines]
        self._formulas = [rule for rule in rules if isinstance(rule, Formula)]
        self._date_parts = [rule for rule in rules if isinstance(rule, DatePart)]
        self._almanacs = {
            clock.variable: Almanac([rule for rule in self._date_parts if rule.clock == clock], self._scales)
            for clock in dict.fromkeys(rule.clock for rule in self._date_parts)
        }
        self._with_holes = with_holes(rules, variables)
        self._steps_into: dict[int, list[tuple[Step, Leeway]]] = defaultdict(list)
        steps: list[tuple[Step, Leeway]] = [(almanac, Leeway.WITHHELD) for almanac in self._almanacs.values()]
        for bound, leeway in binding.items():
            if not isinstance(bound, DatePart):
                steps += [(step, leeway) for step in steps_for(bound, self._scales, variables)]
        for step, leeway in steps:
            for j in step.outputs:
                self._steps_into[j].append((step, leeway))

    def is_free(self, variable: int) -> bool:
        """Whether the variable is in no rule, so that its limits are the same in every row."""
        return variable not in self._scales

    def sums(self) -> Iterator[tuple[int, list[int]]]:
        """Each total with its parts: the formulas, and the equations in which one variable stands against several."""
        yield from self.formulas()
        for rule in self._equations:
            sides = [[j for j, w in zip(rule.members, rule.weights, strict=True) if (w > 0) == up] for up in (0, 1)]
            totals, parts = sorted(sides, key=len)
            if len(totals) == 1 and len(parts) > 1:
                yield totals[0], parts

    def formulas(self) -> Iterator[tuple[int, list[int]]]:
        """Each result of a formula with its inputs. Few inputs fit a result that was drawn before them."""
        for result, *inputs in (rule.members for rule in self._formulas):
            yield result, inputs

    def inapplicable(self, values: Floats) -> Flags:
        """The cells whose gate is known to be closed."""
        return closed_cells(self._gates, closed_rows(self._gates, values, self._variables), values.shape)

    def limits(self, variable: int, values: Floats) -> Limits:
        """What the variable may be in each row of `values`, which has NaN where a cell is still unknown."""
        rows, support = len(values), self._variables[variable].support
        if self.is_free(variable) or not rows:
            if not support:
                return Limits(np.full(rows, self._ranges[0, variable]), np.full(rows, self._ranges[1, variable]))
            if variable not in self._permitted:
                return Limits()
            return Limits(allowed=np.repeat(unpack(self._permitted[variable], len(support)), rows, axis=0))

        scale = self._scales[variable]
        low, high, bits = np.empty(rows), np.empty(rows), np.empty((len(scale.everything), rows), np.uint32)
        pending: Indices | slice = slice(None)
        for leeway in Leeway:
            domain, stuck = self._solve(variable, values[pending], leeway)
            if leeway:
                self._prefer_usual(variable, domain)
            low[pending], high[pending], bits[:, pending] = domain.low, domain.high, domain.bits
            pending = np.arange(rows)[pending][stuck]
            if not len(pending):
                break
        if not support:
            return Limits(scale.tidy(low), scale.tidy(high))
        return Limits(allowed=None if (bits == scale.everything).all() else unpack(bits, scale.size))

    def nearest(self, variable: int, values: Floats, drawn: Floats) -> Floats:
        """Move each draw that fell into a hole within its limits to the nearest value that keeps the rules.

        With `y = 2 * x + 1` on whole numbers, an even `y` is inside its bounds and yet leaves no `x`.
        """
        if self.is_free(variable) or not len(drawn):
            return drawn
        scale = self._scales[variable]
        # A mean would be rounded only when it is written, too late for the rules.
        drawn = scale.snap(drawn)
        plain = np.isin(drawn, scale.starts).all() if scale.variable.support else scale.size == 1
        if plain and variable not in self._with_holes:
            return drawn
        moved = self._out_of_holes(variable, values, drawn)
        if variable in self._almanacs:
            drawn = drawn.copy()
            for unit in self._almanacs[variable].units:
                if (missed := moved != drawn).any():
                    drawn[missed] = scale.tidy(past_the_edge(drawn[missed], moved[missed], unit))
                    moved[missed] = self._out_of_holes(variable, values[missed], drawn[missed])
        return moved

    def _out_of_holes(self, variable: int, values: Floats, drawn: Floats) -> Floats:
        scale = self._scales[variable]
        moved, misses, endless = drawn.copy(), np.arange(len(drawn)), np.array([np.inf])
        for leeway in Leeway:
            rows, missed = values[misses] if leeway else values, drawn[misses]
            misses = misses[self._solve(variable, rows, leeway, (missed, missed))[1]]
            if not len(misses):
                return moved
            rows, missed = values[misses], drawn[misses]
            under, none_under = self._solve(variable, rows, leeway, (-endless, scale.below(missed, strict=True)))
            over, none_over = self._solve(variable, rows, leeway, (scale.above(missed, strict=True), endless))
            lower, higher = scale.tidy(under.hull()[1]), scale.tidy(over.hull()[0])
            down = ~none_under & (none_over | (missed - lower <= higher - missed))
            moved[misses] = np.where(down, lower, np.where(none_over, missed, higher))
            misses = misses[none_under & none_over]
            if not len(misses):
                return moved
        if scale.variable.support:
            moved[misses] = self._beyond_support(variable, values[misses], moved[misses])
        return moved

    def _beyond_support(self, variable: int, values: Floats, drawn: Floats) -> Floats:
        """What an equation or a date leaves for its last unknown, where the table never showed that value."""
        cells = np.where(self.inapplicable(values), np.nan, values)
        cells[:, variable] = 0
        for rule in (rule for rule in self._equations if variable in rule.members):
            rest = rule.constant - cells[:, list(rule.members)] @ np.array(rule.weights)
            drawn = np.where(np.isnan(rest), drawn, rest / rule.weights[rule.members.index(variable)])
        for expected in (part.expected(cells) for part in self._date_parts if part.variable == variable):
            drawn = np.where(np.isnan(expected), drawn, expected)
        return drawn

    def dead_ends(self, values: Floats) -> Iterator[tuple[int, Flags]]:
        """Each unknown variable for which the rules leave no value, with the rows in which they do not."""
        for variable in self._scales:
            if (unknown := np.isnan(values[:, variable])).any():
                stuck = self._solve(variable, values, Leeway.WITHHELD)[0].stuck & unknown
                if stuck.any():
                    yield variable, stuck

    def _solve(
        self, variable: int, values: Floats, leeway: Leeway, within: tuple[Floats, Floats] | None = None
    ) -> tuple[Domain, Flags]:
        """The variable's domain, and the rows in which some rule could not be kept."""
        domains, steps = self._gather(variable, values, leeway)
        target = domains[variable]
        if within is not None:
            target.clamp(*within)
        for arc in (step for step in steps if isinstance(step, Arc)):
            arc.apply_known(domains)
        seen: dict[Step, int] = {}
        for _ in range(MAX_SWEEPS):
            before = dict(seen)
            for step in steps:
                if seen.get(step) != (version := _version(step, domains)):
                    step.narrow(domains)
                    # An almanac's own changes give it nothing more to do.
                    seen[step] = _version(step, domains) if isinstance(step, Almanac) else version
            if seen == before:
                break
        stuck = np.zeros(len(values), bool)
        for domain in domains.values():
            stuck |= domain.stuck
        # An inapplicable cell gets a latent draw, which only its usual limits bind.
        if target.settled.any():
            stuck &= ~target.settled
            target.settled = ~np.broadcast_to(target.settled, len(values))
            self._restrict(variable, target, Leeway.NONE)
            target.settled = np.zeros(1, bool)
        return target, stuck

    def _gather(self, variable: int, values: Floats, leeway: Leeway) -> tuple[dict[int, Domain], list[Step]]:
        """The domains and steps that reach the variable, the farthest first. Known columns stop the search."""
        closed: list[Flags] = []

        def domain_of(j: int) -> Domain:
            known = np.full(len(values), np.nan) if j == variable else np.ascontiguousarray(values[:, j])
            settled = ~np.isnan(known)
            if j in self._gated:
                closed[:] = closed or closed_rows(self._gates, values, self._variables)
                for rows in (rows for gate, rows in zip(self._gates, closed, strict=True) if j in gate.dependents):
                    known, settled = np.where(rows, np.nan, known), settled | rows
            domain = Domain(self._scales[j], known, settled, consulted=j == variable or len(self._steps_into[j]) > 1)
            if not domain.fixed:
                self._restrict(j, domain, leeway)
            return domain

        domains, queue = {variable: domain_of(variable)}, [variable]
        steps: dict[Step, None] = {}
        for reached in queue:
            for step, binds_until in () if domains[reached].fixed else self._steps_into[reached]:
                if leeway > binds_until:
                    continue
                steps[step] = None
                for j in step.members:
                    if j not in domains:
                        domains[j] = domain_of(j)
                        queue.append(j)
        return domains, list(reversed(steps))

    def _restrict(self, variable: int, domain: Domain, leeway: Leeway) -> None:
        """Apply what binds a variable whatever the rest of its row holds."""
        low, high = self._ranges[:, variable, None]
        if self._variables[variable].support:
            if variable in self._permitted and leeway < Leeway.WITHHELD:
                domain.keep(self._permitted[variable])
        elif leeway == Leeway.NONE:
            domain.clamp(low, high)
        elif leeway < Leeway.SIGNS:
            domain.clamp(np.where(low >= 0, 0.0, -np.inf), np.where(high < 0, 0.0, np.inf))

    def _prefer_usual(self, variable: int, domain: Domain) -> None:
        """Go no further outside the usual limits than the rules demand."""
        if self._variables[variable].support:
            self._restrict(variable, domain, Leeway.NONE)
        else:
            low, high = (np.clip(bound, domain.low, domain.high) for bound in self._ranges[:, variable])
            domain.clamp(low, high)


def _version(step: Step, domains: Mapping[int, Domain]) -> int:
    return sum(domains[j].version for j in step.inputs)
