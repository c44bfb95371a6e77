"""Draws a table's rows given some of their cells, and again in part once their other parents have been chosen."""

from collections.abc import Collection, Sequence

import numpy as np

from missdiff.fit import FittedState
from missdiff.fitted import FittedTable
from missdiff.groups.grouping import Panel
from missdiff.groups.state import GroupedState
from missdiff.groups.synthesis import Drawn, GroupSampler
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.synthesis import RealRows, draw_rows


class IndependentRows:
    """Attributes:
    groups: Each row's group, as a code from 0 up.
    """

    def __init__(self, fitted: FittedState, known: Floats, rng: np.random.Generator) -> None:
        self.fitted, self.known, self.rng, self.groups = fitted, known, rng, np.arange(len(known))

    def draft(self) -> Floats:
        """Rows by which to choose the other parents."""
        structure = self.fitted.structure
        return structure.finish(self.fitted.draw(structure.extend(self.known, "sample"), self.rng))

    def revise(self, known: Floats, stale: Flags) -> None:
        """Take these cells as given from now on. The draft's `stale` cells do not fit them."""
        self.known = known

    def finish(self, gaps: bool, checks: Sequence[RealRows]) -> tuple[Floats, list[str]]:
        return draw_rows(self.fitted, self.fitted.structure.extend(self.known, "sample"), gaps, checks, self.rng)


class GroupedRows:
    """The same for rows in groups. Without `groups`, their sizes are drawn too."""

    def __init__(self, fitted: GroupedState, known: Floats, groups: Indices | None, rng: np.random.Generator) -> None:
        self.fitted, self.sampler = fitted, GroupSampler(fitted, rng, len(known))
        if groups is None:
            self.drawn = self.sampler.meeting({}, len(known), counts_groups=False)
        else:
            self.drawn = self.sampler.from_values(known, groups)
        self.groups = self.drawn.panel.codes

    def draft(self) -> Floats:
        return self.drawn.panel.restore(self.fitted.structure.finish(self.drawn.filled))

    def revise(self, known: Floats, stale: Flags) -> None:
        fitted, sampler, panel = self.fitted, self.sampler, self.drawn.panel
        given, stale = fitted.structure.extend(known, "sample")[panel.order], stale[panel.order]
        constant = list(fitted.design.constant)
        stale[:, constant] = (panel.sums(stale[:, constant]) == panel.sizes[:, None])[panel.group]
        if (time := fitted.design.grouping.time) is not None:
            stale[:, time] = False
        kept = np.where(stale, np.nan, self.drawn.filled)
        values = np.where(np.isnan(given), kept, given)
        filled = sampler.imputed(values, panel)
        self.drawn = Drawn(filled, ~np.isnan(given), panel)

    def finish(self, gaps: bool, checks: Sequence[RealRows]) -> tuple[Floats, list[str]]:
        rows, faults = self.sampler.finish(self.drawn, gaps, checks)
        return self.drawn.panel.restore(rows), faults


def start_drawing(
    fitted: FittedTable, known: Floats, groups: Indices | None, rng: np.random.Generator
) -> IndependentRows | GroupedRows:
    if isinstance(fitted, GroupedState):
        return GroupedRows(fitted, known, groups, rng)
    assert isinstance(fitted, FittedState)
    return IndependentRows(fitted, known, rng)


def dependants(structure: Structure, variables: Collection[int]) -> list[int]:
    """These variables, and all that rules and skip patterns tie to them, the hidden ones included."""
    tied, first_flag = set(variables), len(structure.variables) - len(structure.gates)
    while True:
        more = set(structure.bound_to(sorted(tied)))
        for flag, gate in enumerate(structure.gates, first_flag):
            if tied.intersection(gate.filters):
                more |= {flag, *gate.dependents}
        if more <= tied:
            return sorted(tied)
        tied |= more


def admissible(structure: Structure, known: Floats, groups: Indices, by_importance: Sequence[int]) -> Floats:
    """Without the given values that the table's rules refuse. The least important go first, in the whole group.

    A rule may hold among the parents that have children, and so in the child's table, but not among all parents.
    """
    known, panel = known.copy(), Panel.in_file_order(groups)
    ranges = np.repeat([[-np.inf], [np.inf]], len(structure.variables), axis=1)
    constraints = structure.constraints(ranges, protect=False)

    def forget(variables: Collection[int], rows: Flags) -> None:
        """One of these variables, in each of these rows."""
        for j in (j for j in reversed(by_importance) if j in variables):
            here = rows & ~np.isnan(known[:, j])
            known[(np.bincount(groups, here, len(panel.sizes)) > 0)[groups], j] = np.nan
            rows = rows & ~here

    for rule in structure.rules:
        forget(rule.members, rule.broken(known, structure.variables))
    for gate in structure.gates:
        known[np.flatnonzero(gate.met(known, structure.variables))[:, None], list(gate.dependents)] = np.nan
    for _ in by_importance:
        if not (stuck := list(constraints.dead_ends(structure.extend(known, "sample")))):
            break
        forget(dependants(structure, [stuck[0][0]]), stuck[0][1])
    return known
