"""The limits on each draw, given the cells of its row that are already known."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np

from missdiff.tables.structure.enforcement.domains import Domain, Scale, pack, unpack
from missdiff.tables.structure.enforcement.narrowing import Arc, Balance, arcs, consequences
from missdiff.tables.structure.gates import Gate, closed_cells, closed_rows
from missdiff.tables.structure.rules import Linear, Pairing, Rule
from missdiff.tables.variable import Flags, Floats, Indices, Limits, Variable

# One sweep settles a tree of rules. Loops can go on narrowing by ever less, so they get a few more and no more.
MAX_SWEEPS = 5


class Leeway(IntEnum):
    """What gives way, in this order, in a row where the rules cannot be kept otherwise."""

    NONE = 0
    RANGES = 1  # and what is only presumed of the gates
    SIGNS = 2
    WITHHELD = 3


class Constraints:
    """Carries bounds and sets of levels across the rules, through the variables that are still unknown."""

    def __init__(
        self, variables: Sequence[Variable], rules: Sequence[Rule], gates: Sequence[Gate], ranges: Floats, protect: bool
    ) -> None:
        self._variables, self._gates, self._ranges = variables, gates, ranges
        self._permitted = {
            j: ~np.isin(np.arange(len(variable.support)), variable.withheld)[None]
            for j, variable in enumerate(variables)
            if protect and not variable.lumped and 0 < len(variable.withheld) < len(variable.support)
        }
        self._permitted_bits = {j: pack(permitted) for j, permitted in self._permitted.items()}
        flagged = list(enumerate(gates, len(variables) - len(gates)))
        presumptions = [rule for flag, gate in flagged for rule in gate.presumptions(flag)]
        rules = [*rules, *(rule for flag, gate in flagged for rule in gate.rules(flag))]
        pairings = [rule for rule in rules if isinstance(rule, Pairing)]
        linear = [rule for rule in rules if isinstance(rule, Linear)]

        cuts: dict[int, set[float]] = {j: set() for rule in rules for j in rule.members}
        for axis in (axis for rule in pairings for axis in (rule.first, rule.second)):
            cuts[axis.variable].update(axis.cuts)
        self._scales = {j: Scale(variables[j], cuts[j], ranges[1, j] - ranges[0, j]) for j in cuts}
        self._in_grid_equation = {j for rule in linear if self._is_on_grid(rule) for j in rule.members}

        # A consequence of a rule on a gated variable would outlast that rule in the rows where the gate is closed.
        self._gated = {j for gate in gates for j in gate.dependents}
        ungated = [rule for rule in linear if self._gated.isdisjoint(rule.members)]
        steps: list[Arc | Balance] = [arc for rule in pairings for arc in arcs(rule, self._scales, variables)]
        steps += [Balance(rule) for rule in (*linear, *consequences(ungated))]
        self._presumed = [arc for rule in presumptions for arc in arcs(rule, self._scales, variables)]
        self._steps_into: dict[int, list[Arc | Balance]] = defaultdict(list)
        for step in (*steps, *self._presumed):
            for j in step.outputs:
                self._steps_into[j].append(step)

    def _is_on_grid(self, rule: Linear) -> bool:
        return rule.relation == "=" and any(self._variables[j].support or self._variables[j].step for j in rule.members)

    def is_free(self, variable: int) -> bool:
        """Whether the variable is in no rule, so that its limits are the same in every row."""
        return variable not in self._scales

    def inapplicable(self, values: Floats) -> Flags:
        """The cells whose gate is known to be closed."""
        return closed_cells(self._gates, closed_rows(self._gates, values, self._variables), values.shape)

    def limits(self, variable: int, values: Floats) -> Limits:
        """What the variable may be in each row of `values`, which has NaN where a cell is still unknown."""
        rows, support = len(values), self._variables[variable].support
        if self.is_free(variable) or not rows:
            if not support:
                return Limits(np.full(rows, self._ranges[0, variable]), np.full(rows, self._ranges[1, variable]))
            permitted = self._permitted.get(variable)
            return Limits(allowed=None if permitted is None else np.repeat(permitted, rows, axis=0))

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
        """Move each number that fell into a hole between its limits to the nearest one that keeps the rules.

        With `y = 2 * x + 1` on whole numbers, an even `y` is inside its bounds and yet leaves no `x`.
        """
        if self.is_free(variable) or self._variables[variable].kind != "number" or not len(drawn):
            return drawn
        scale = self._scales[variable]
        if scale.step:
            # A mean would be rounded only when it is written, too late for the rules.
            drawn = scale.tidy(np.rint(drawn / scale.step) * scale.step)
        plain = np.isin(drawn, scale.starts).all() if scale.variable.support else scale.size == 1
        if plain and variable not in self._in_grid_equation:
            return drawn
        misses = np.flatnonzero(self._solve(variable, values, Leeway.NONE, (drawn, drawn))[1])
        if not len(misses):
            return drawn
        missed, endless = drawn[misses], np.array([np.inf])
        under, none_under = self._solve(variable, values[misses], Leeway.NONE, (-endless, missed))
        over, none_over = self._solve(variable, values[misses], Leeway.NONE, (missed, endless))
        go_down = ~none_under & (none_over | (missed - under.high <= over.low - missed))
        moved = drawn.copy()
        moved[misses] = np.where(go_down, scale.tidy(under.high), np.where(none_over, missed, scale.tidy(over.low)))
        return moved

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
        for step in steps:
            step.start(domains)
        seen: dict[Arc | Balance, int] = {}
        for _ in range(MAX_SWEEPS):
            before = dict(seen)
            for step in steps:
                if seen.get(step) != (version := sum(domains[j].version for j in step.inputs)):
                    seen[step] = version
                    step.narrow(domains)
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

    def _gather(self, variable: int, values: Floats, leeway: Leeway) -> tuple[dict[int, Domain], list[Arc | Balance]]:
        """The domains and steps that reach the variable, the farthest first. Known columns stop the search."""
        closed: list[Flags] = []

        def domain_of(j: int) -> Domain:
            known = np.full(len(values), np.nan) if j == variable else np.ascontiguousarray(values[:, j])
            settled = ~np.isnan(known)
            if j in self._gated:
                closed[:] = closed or closed_rows(self._gates, values, self._variables)
                for rows in (rows for gate, rows in zip(self._gates, closed, strict=True) if j in gate.dependents):
                    known, settled = np.where(rows, np.nan, known), settled | rows
            domain = Domain(self._scales[j], known, settled)
            if not domain.fixed:
                self._restrict(j, domain, leeway)
            return domain

        domains, queue = {variable: domain_of(variable)}, [variable]
        steps: dict[Arc | Balance, None] = {}
        for reached in queue:
            for step in () if domains[reached].fixed else self._steps_into[reached]:
                if leeway and step in self._presumed:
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
                domain.keep(self._permitted_bits[variable])
        elif leeway == Leeway.NONE:
            domain.clamp(low, high)
        elif leeway == Leeway.RANGES:
            domain.clamp(np.where(low >= 0, 0.0, -np.inf), np.where(high < 0, 0.0, np.inf))

    def _prefer_usual(self, variable: int, domain: Domain) -> None:
        """Go no further outside the usual limits than the rules demand."""
        if self._variables[variable].support:
            self._restrict(variable, domain, Leeway.NONE)
        else:
            low, high = (np.clip(bound, domain.low, domain.high) for bound in self._ranges[:, variable])
            domain.clamp(low, high)
