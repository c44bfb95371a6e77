"""The limits on each draw, given the known cells of its row: propagation, with relaxation where it fails."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum

import numpy as np

from missdiff.rules.auxiliary import Auxiliary
from missdiff.rules.derived import DatePart, Formula
from missdiff.rules.gates import Gate, closed_cells, closed_rows
from missdiff.rules.propagation.date_propagator import DatePropagator, past_the_edge
from missdiff.rules.propagation.domains import Domain, lattices_for, pack, unpack
from missdiff.rules.propagation.order import arranged
from missdiff.rules.propagation.propagators import (
    ArcPropagator,
    Propagator,
    implied_constraints,
    propagate,
    propagators_for,
    with_holes,
)
from missdiff.rules.propagation.systems import in_loops, product_systems
from missdiff.rules.relations import Linear, Pairing, Rule, spacing
from missdiff.schema.variable import Flags, Floats, Indices, Limits, Variable
from missdiff.transforms.plausibility import YEARS_OF_DRIFT

# Shares of the way from an infeasible value to each end of its interval.
SEARCHED_SHARES = np.linspace(0, 1, 13)[1:] ** 2
SEARCHED_STEPS = np.arange(-128, 129)


class Relaxation(IntEnum):
    """What is given up, in this order, in a row that is infeasible otherwise. It is still kept wherever it can be."""

    NONE = 0
    RANGES = 1  # and the gates' soft rules
    GUIDES = 2  # the auxiliary variables that no row can break
    SOFT = 3  # found inequalities and structural zeros, which a missing value may have broken
    SIGNS = 4
    WITHHELD = 5
    LOOKUPS = 6  # found ones, and bands, whose edges missing values may hide
    FOUND = 7  # the rest: equations, formulas and parts of dates
    PLAUSIBILITY = 8  # only the hard constraints are left: declared rules and gates


class Constraints:
    """Propagates the known cells of each row through the rules, to the domain of the variable that is drawn next.

    Args:
        variables: The table's, then the auxiliary ones that are learned, in the rules' order, then the gates' flags.
        found: Those of the rules that were not declared.
        plausible: Each variable's lowest and highest value that a found rule may force.
        weigh_blanks: Whether a flag that is still unknown belongs to a row whose dependents were seen to be blank.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        rules: Sequence[Rule],
        gates: Sequence[Gate],
        ranges: Floats,
        *,
        protect: bool,
        found: Collection[Rule] = (),
        plausible: Floats | None = None,
        weigh_blanks: bool = False,
    ) -> None:
        self._rules, self._found, self._gates, self._width = rules, set(found), gates, len(variables)
        auxiliaries = [rule for rule in rules if isinstance(rule, Auxiliary)]
        learned, unseen = ([rule for rule in auxiliaries if rule.learned == side] for side in (True, False))
        self.auxiliaries = dict(enumerate(learned, len(variables) - len(gates) - len(learned)))
        self.flags = dict(enumerate(gates, len(variables) - len(gates)))
        # The other auxiliary variables exist only here, past the end of a row.
        position = {rule: j for j, rule in [*self.auxiliaries.items(), *enumerate(unseen, len(variables))]}
        self._variables = variables = [*variables, *(rule.variable(variables) for rule in unseen)]
        self._ranges = ranges = np.pad(ranges, ((0, 0), (0, len(unseen))))
        self._permitted = {
            j: pack(~np.isin(np.arange(len(variable.support)), variable.withheld)[None])
            for j, variable in enumerate(variables)
            if protect and not variable.lumped and 0 < len(variable.withheld) < len(variable.support)
        }
        self._gated = {j for gate in gates for j in gate.dependents}
        self.likelihoods = {
            flag: np.array([gate.blank_rate, 1.0])
            for flag, gate in self.flags.items()
            if weigh_blanks and 0 < gate.blank_rate < 1
        }

        # Each rule with the last relaxation at which it still binds.
        binding: dict[Rule, Relaxation] = {}
        for rule in rules:
            parts = rule.constraints(position[rule]) if isinstance(rule, Auxiliary) else [rule]
            binding |= dict.fromkeys(parts, self._binds_until(rule))
        for flag, gate in self.flags.items():
            binding |= dict.fromkeys(gate.rules(flag), Relaxation.PLAUSIBILITY)
            binding |= dict.fromkeys(gate.soft_rules(flag), Relaxation.NONE)
        self._date_parts = [rule for rule in binding if isinstance(rule, DatePart)]
        # What a rule on a gated variable implies would still bind in the rows where the gate is closed.
        ungated = [rule for rule in rules if self._gated.isdisjoint(rule.members)]
        for rule, sources in implied_constraints(ungated):
            binding[rule] = max(binding.get(rule, Relaxation.NONE), min(binding[source] for source in sources))

        self._lattices = lattices_for(variables, list(binding), ranges)
        self._equations = [rule for rule in rules if isinstance(rule, Linear) and rule.determines]
        self._formulas = [rule for rule in rules if isinstance(rule, Formula)]
        # A year moves on with its date, and the calendar bounds every other part.
        margins = np.zeros(len(variables))
        for part in self._date_parts:
            margins[part.variable] = YEARS_OF_DRIFT if part.part == "year" else np.inf
        self._plausible = None if plausible is None else plausible + np.outer([-1, 1], margins[: self._width])
        self._date_propagators = [
            DatePropagator([rule for rule in self._date_parts if rule.clock == clock], self._lattices)
            for clock in dict.fromkeys(rule.clock for rule in self._date_parts)
        ]
        self._systems = product_systems(ungated)
        self._looped = in_loops([rule for rule in rules if not isinstance(rule, Auxiliary) or rule.binds])
        # Of three factors on grids, narrowing cannot tell which values of the first leave the other two a divisor.
        products = (rule for rule in self._formulas if rule.product and len(rule.members) > 3)
        self._factors = {j for f in products if all(spacing(variables[k]) for k in f.members) for j in f.members[1:]}
        self._looped |= self._factors
        # A system's members at full precision are drawn after those on grids, and then fit anywhere.
        smooth = {j for system in self._systems for j in system.members if not spacing(variables[j])}
        self._with_holes = (self._looped | with_holes(list(binding), self._lattices)) - smooth
        self._propagators_into: dict[int, list[tuple[Propagator, Relaxation]]] = defaultdict(list)
        last: dict[Propagator, Relaxation] = {p: max(binding[r] for r in p.rules) for p in self._date_propagators}
        for rule, relaxation in binding.items():
            last |= dict.fromkeys(propagators_for(rule, self._lattices, variables), relaxation)
        for propagator, relaxation in last.items():
            for j in propagator.members[isinstance(propagator, ArcPropagator) :]:
                self._propagators_into[j].append((propagator, relaxation))
        # A step that gives up nothing would only repeat the one before.
        useful = {Relaxation.NONE, Relaxation.RANGES, Relaxation.FOUND, *(until + 1 for until in binding.values())}
        useful |= {Relaxation.SIGNS} if plausible is None else set()
        useful |= {Relaxation.WITHHELD} if self._permitted else set()
        self._relaxations = [step for step in Relaxation if step in useful or step == Relaxation.PLAUSIBILITY]

    def _binds_until(self, rule: Rule) -> Relaxation:
        if isinstance(rule, Auxiliary) and not rule.binds:
            return Relaxation.RANGES
        if rule not in self._found:
            return Relaxation.PLAUSIBILITY
        if not rule.determines:
            return Relaxation.GUIDES
        return Relaxation.WITHHELD if isinstance(rule, Pairing | Auxiliary) else Relaxation.LOOKUPS

    def is_free(self, variable: int) -> bool:
        """Whether the variable is in no rule, so that its limits are the same in every row."""
        return variable not in self._lattices

    def arranged(self, order: Sequence[int], tier: Floats) -> list[int]:
        """The drawing order, changed as the rules need. Variables of one `tier` are observed about as often."""
        return arranged(list(order), tier, self._rules, self.auxiliaries | self.flags, self._variables, self._ranges)

    def inapplicable(self, values: Floats) -> Flags:
        """The cells whose gate is known to be closed."""
        return closed_cells(self._gates, closed_rows(self._gates, values, self._variables), values.shape)

    def broken(self, values: Floats) -> Flags:
        """The completed rows that break a rule. Propagation is incomplete where rules form a loop."""
        cells, broken = np.where(self.inapplicable(values), np.nan, values), np.zeros(len(values), bool)
        for rule in self._rules:
            broken |= rule.broken(cells, self._variables)
        return broken

    def limits(self, variable: int, values: Floats) -> Limits:
        """What the variable may be in each row of `values`, which has NaN where a cell is still unknown."""
        rows, support = len(values), self._variables[variable].support
        if self.is_free(variable) or not rows:
            if not support:
                return Limits(np.full(rows, self._ranges[0, variable]), np.full(rows, self._ranges[1, variable]))
            if variable not in self._permitted:
                return Limits()
            return Limits(allowed=np.repeat(unpack(self._permitted[variable], len(support)), rows, axis=0))

        lattice = self._lattices[variable]
        low, high, bits = np.empty(rows), np.empty(rows), np.empty((len(lattice.everything), rows), np.uint32)
        values, pending = self._deduced(variable, values)
        low[:] = high[:] = values[:, variable]
        for relaxation in self._relaxations if len(pending) else ():
            domain, failed = self._solve(variable, values[pending], relaxation)
            if relaxation:
                self._prefer_usual(variable, domain)
            low[pending], high[pending], bits[:, pending] = domain.low, domain.high, domain.bits
            pending = pending[failed]
            if not len(pending):
                break
        if not support:
            return Limits(lattice.tidy(low), lattice.tidy(high))
        allowed = None if (bits == lattice.everything).all() else unpack(bits, lattice.size)
        return Limits(allowed=allowed, likelihood=self.likelihoods.get(variable))

    def _deduced(self, variable: int, values: Floats) -> tuple[Floats, Indices]:
        """The rows with the plausible cells that products settle together, and those that leave the variable open."""
        values = values.copy(order="F")
        values[:, variable] = np.nan
        near = {j for propagator, _ in self._propagators_into[variable] for j in propagator.members}
        for system in (system for system in self._systems if not near.isdisjoint(system.members)):
            for j, column in zip(system.members, system.solve(values).T, strict=True):
                if not self._variables[j].support:
                    np.copyto(values[:, j], self._lattices[j].snap(column), where=self._is_plausible(j, column))
        return values, np.flatnonzero(np.isnan(values[:, variable]))

    def nearest(self, variable: int, values: Floats, drawn: Floats) -> Floats:
        """Move each draw that fell into a hole within its limits to the nearest value that keeps the rules.

        With `y = 2 * x + 1` on whole numbers, an even `y` is inside its bounds and yet leaves no `x`.
        """
        if self.is_free(variable) or not len(drawn):
            return drawn
        lattice = self._lattices[variable]
        # A mean would be rounded only when it is written, too late for the rules.
        drawn = lattice.snap(drawn)
        plain = np.isin(drawn, lattice.starts).all() if lattice.variable.support else lattice.size == 1
        if plain and variable not in self._with_holes:
            return drawn
        (values, rows), moved, drawn = self._deduced(variable, values), drawn.copy(), drawn.copy()
        if len(rows):
            moved[rows] = self._out_of_holes(variable, values[rows], drawn[rows])
        for unit in (unit for c in self._date_propagators if c.clock.variable == variable for unit in c.units):
            if (missed := moved != drawn).any():
                drawn[missed] = lattice.tidy(past_the_edge(drawn[missed], moved[missed], unit))
                moved[missed] = self._out_of_holes(variable, values[missed], drawn[missed])
        return moved

    def _out_of_holes(self, variable: int, values: Floats, drawn: Floats) -> Floats:
        lattice = self._lattices[variable]
        moved, misses, endless = drawn.copy(), np.arange(len(drawn)), np.array([np.inf])
        for relaxation in self._relaxations:
            if relaxation == Relaxation.FOUND and lattice.variable.support:
                beyond = self._beyond_support(variable, values[misses])
                moved[misses] = np.where(np.isnan(beyond), moved[misses], beyond)
                misses = misses[np.isnan(beyond)]
                if not len(misses):
                    break
            rows, missed = values[misses] if relaxation else values, drawn[misses]
            misses = misses[self._solve(variable, rows, relaxation, (missed, missed))[1]]
            if not len(misses):
                break
            rows, missed = values[misses], drawn[misses]
            under, none_under = self._solve(variable, rows, relaxation, (-endless, lattice.below(missed, strict=True)))
            over, none_over = self._solve(variable, rows, relaxation, (lattice.above(missed, strict=True), endless))
            lower, higher = lattice.snap(under.hull()[1]), lattice.snap(over.hull()[0])
            down = ~none_under & (none_over | (missed - lower <= higher - missed))
            moved[misses] = np.where(down, lower, np.where(none_over, missed, higher))
            if variable in self._looped and len(left := np.flatnonzero(~(none_under & none_over))):
                ends = np.where(none_under, higher, under.hull()[0]), np.where(none_over, lower, over.hull()[1])
                at, low, high = misses[left], *(np.broadcast_to(end, len(misses))[left] for end in ends)
                moved[at] = self._search(variable, values[at], moved[at], low, high, relaxation)
            misses = misses[none_under & none_over]
            if not len(misses):
                break
        return moved

    def _search(
        self, variable: int, values: Floats, moved: Floats, low: Floats, high: Floats, relaxation: Relaxation
    ) -> Floats:
        """In a loop of rules the next value may be infeasible too. Values further and further off are then tried."""
        rows = np.flatnonzero(self._solve(variable, values, relaxation, (moved, moved))[1] & np.isfinite(high - low))
        if not len(rows):
            return moved
        start = moved[rows, None]
        tried = np.hstack([start + (end[rows, None] - start) * SEARCHED_SHARES for end in (low, high)])
        if variable in self._factors:
            around = start + self._variables[variable].step * SEARCHED_STEPS
            tried = np.hstack([tried, around.clip(low[rows, None], high[rows, None])])
        lattice = self._lattices[variable]
        few = 0 < len(lattice.variable.support) <= tried.shape[1]
        tried = np.tile(lattice.starts, (len(rows), 1)) if few else lattice.snap(tried)
        failed = self._solve(
            variable, values[rows].repeat(tried.shape[1], 0), relaxation, (tried.ravel(), tried.ravel())
        )[1]
        distance = np.where(failed.reshape(tried.shape), np.inf, np.abs(tried - start))
        closest = tried[np.arange(len(rows)), distance.argmin(axis=1)]
        moved[rows] = np.where(np.isfinite(distance.min(axis=1)), closest, moved[rows])
        return moved

    def _beyond_support(self, variable: int, values: Floats) -> Floats:
        """What a rule computes for its last unknown, where the table never showed that value; or else NaN."""
        cells = np.where(self.inapplicable(values), np.nan, values)
        left = np.full(len(values), np.nan)
        step = self._variables[variable].step
        solvable: list[Formula | Linear] = [*self._formulas, *self._equations]
        for rule in (rule for rule in solvable if variable in rule.members):
            value = rule.solved_for(variable, cells)
            if step and isinstance(rule, Formula):
                value = np.rint(value / step) * step
            binds = np.isfinite(value) & (self._is_plausible(variable, value) | (rule not in self._found))
            left = np.where(binds, value, left)
        for part in (part for part in self._date_parts if part.variable == variable):
            value = part.expected(cells)
            left = np.where(self._is_plausible(variable, value), value, left)
        return left

    def _is_plausible(self, variable: int, column: Floats) -> Flags:
        low, high = (-np.inf, np.inf) if self._plausible is None else self._plausible[:, variable]
        return np.asarray((column >= low) & (column <= high))

    def dead_ends(self, values: Floats) -> Iterator[tuple[int, Flags]]:
        """Each unknown variable for which the rules leave no value, with the rows in which they do not."""
        for variable in (j for j in self._lattices if j < self._width):
            if (unknown := np.isnan(values[:, variable])).any():
                failed = self._solve(variable, values, Relaxation.WITHHELD)[0].failed & unknown
                if failed.any():
                    yield variable, failed

    def _solve(
        self, variable: int, values: Floats, relaxation: Relaxation, within: tuple[Floats, Floats] | None = None
    ) -> tuple[Domain, Flags]:
        """The variable's domain, and the rows in which some rule could not be kept."""
        domains, binding = self._gather(variable, values, relaxation)
        target = domains[variable]
        if within is not None:
            target.clamp(*within)
        propagate([propagator for propagator, binds_until in binding.items() if binds_until >= relaxation], domains)
        failed = np.zeros(len(values), bool)
        for domain in domains.values():
            failed |= domain.failed
        if relaxation == Relaxation.PLAUSIBILITY:
            for j, domain in domains.items():
                self._restrict(j, domain, Relaxation.FOUND)
        # The relaxed rules are soft constraints: they join in turn, the firmest first, and bind where they can.
        for weakest in sorted({until for until in binding.values() if until < relaxation}, reverse=True):
            propagate([propagator for propagator, binds_until in binding.items() if binds_until >= weakest], domains)
        # An inapplicable cell gets a latent draw, which only its usual limits bind.
        if target.settled.any():
            failed &= ~target.settled
            target.settled = ~np.broadcast_to(target.settled, len(values))
            self._restrict(variable, target, Relaxation.NONE)
            target.settled = np.zeros(1, bool)
        return target, failed

    def _gather(
        self, variable: int, values: Floats, relaxation: Relaxation
    ) -> tuple[dict[int, Domain], dict[Propagator, Relaxation]]:
        """The domains and propagators that reach the variable, the farthest first. Known columns stop the search."""
        closed: list[Flags] = []

        def domain_of(j: int) -> Domain:
            known = np.full(len(values), np.nan) if j == variable or j >= self._width else values[:, j].copy()
            settled = ~np.isnan(known)
            if j in self._gated:
                closed[:] = closed or closed_rows(self._gates, values, self._variables)
                for (flag, gate), rows in zip(self.flags.items(), closed, strict=True):
                    if j in gate.dependents:
                        # While a gate may still close, the rules on its dependents must not keep it open.
                        may_close = (values[:, flag] != 0) & (
                            gate.undecided(values, self._variables) | bool(gate.blanks)
                        )
                        unbound = rows | (may_close & (j != variable))
                        known, settled = np.where(unbound, np.nan, known), settled | unbound
            consulted = j == variable or len(self._propagators_into[j]) > 1
            domain = Domain(self._lattices[j], known, settled, consulted=consulted)
            if not domain.fixed:
                self._restrict(j, domain, relaxation)
            return domain

        domains, queue = {variable: domain_of(variable)}, [variable]
        propagators: dict[Propagator, Relaxation] = {}
        for reached in queue:
            for propagator, binds_until in () if domains[reached].fixed else self._propagators_into[reached]:
                propagators[propagator] = binds_until
                for j in propagator.members:
                    if j not in domains:
                        domains[j] = domain_of(j)
                        queue.append(j)
        return domains, dict(reversed(propagators.items()))

    def _restrict(self, variable: int, domain: Domain, relaxation: Relaxation) -> None:
        """Apply the unary constraints: ranges, signs and withheld levels."""
        low, high = self._ranges[:, variable, None]
        if self._variables[variable].support:
            if variable in self._permitted and relaxation < Relaxation.WITHHELD:
                domain.keep(self._permitted[variable])
        elif relaxation == Relaxation.NONE:
            domain.clamp(low, high)
        elif self._plausible is not None and relaxation < Relaxation.PLAUSIBILITY:
            domain.clamp(*self._plausible[:, variable, None])
        elif relaxation < Relaxation.SIGNS:
            domain.clamp(np.where(low >= 0, 0.0, -np.inf), np.where(high < 0, 0.0, np.inf))

    def _prefer_usual(self, variable: int, domain: Domain) -> None:
        """Go no further outside the usual limits than the rules demand."""
        if self._variables[variable].support:
            self._restrict(variable, domain, Relaxation.NONE)
        else:
            low, high = (np.clip(bound, domain.low, domain.high) for bound in self._ranges[:, variable])
            domain.clamp(low, high)
