"""Skip patterns: columns that are structurally missing ("not applicable") where a filter variable says so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from missdiff.rules.relations import Axis, Condition, Pairing, all_known
from missdiff.schema.variable import Flags, Floats, Variable

type Use = Literal["train", "impute", "sample"]


@dataclass(frozen=True)
class Gate:
    """A skip pattern. It is *closed* in the rows where a condition holds, and its dependents are blank there.

    Each gate adds an indicator variable, its *flag*, which is 1 where it is closed.

    Attributes:
        blanks: Variables that close the gate by being missing. They are among the dependents, and never imputed.
        blank_rate: P(every dependent is blank | open), in rows where a filter is missing: the likelihood ratio of
            open to closed, given blank dependents. It is 1 if filters and dependents go missing together.
        decisive: Whether a flag of 1 implies the gate's one condition.
    """

    dependents: tuple[int, ...]
    conditions: tuple[Condition, ...]
    blanks: tuple[int, ...] = ()
    blank_rate: float = 0.0
    decisive: bool = False

    @property
    def filters(self) -> list[int]:
        """The filter variables, which the conditions test."""
        return [condition.axis.variable for condition in self.conditions]

    def flag_variable(self, variables: Sequence[Variable]) -> Variable:
        return Variable(f"{variables[self.dependents[0]].name} is blank", "category", (0.0, 1.0))

    def all_blank(self, values: Floats) -> Flags:
        return np.asarray(np.isnan(values[:, list(self.dependents)]).all(axis=1))

    def flag(self, values: Floats, variables: Sequence[Variable], use: Use = "impute") -> Floats:
        """1 where the gate is closed, 0 where it is open, and NaN where that is still to be drawn."""
        blank = self.all_blank(values)
        if use == "sample":
            return np.where(blank, np.nan, 0.0)
        if self.blanks:
            return blank.astype(float)
        closed, undecided = blank & self.met(values, variables), self.undecided(values, variables)
        if not self.blank_rate:
            return (closed | (blank & undecided)).astype(float)
        # With a filter missing, only a flag of 0 can be observed. Training on those flags would be biased towards 0.
        return np.where(undecided if use == "train" else undecided & blank, np.nan, closed)

    def met(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        """Rows in which a known cell closes the gate."""
        met = np.zeros(len(values), bool)
        for condition in self.conditions:
            met |= condition.holds(values, variables)
        return met

    def undecided(self, values: Floats, variables: Sequence[Variable]) -> Flags:
        """Rows in which only a missing cell could close the gate."""
        return ~all_known(values, self.filters) & ~self.met(values, variables)

    def rules(self, flag: int) -> list[Pairing]:
        """Each condition implies flag = 1. By contraposition, an observed dependent rules every condition out."""
        return [Pairing.implication(condition, _flag_is_set(flag)) for condition in self.conditions]

    def soft_rules(self, flag: int) -> list[Pairing]:
        """In a decisive gate, flag = 1 implies the condition, unless the rest of the row contradicts that."""
        return [Pairing.implication(_flag_is_set(flag), self.conditions[0])] if self.decisive else []


def _flag_is_set(flag: int) -> Condition:
    return Condition(Axis(flag), np.array([False, True]))


def closed_rows(gates: Sequence[Gate], values: Floats, variables: Sequence[Variable]) -> list[Flags]:
    """For each gate, the rows in which it is known to be closed. The flags are the last columns of `values`."""
    flags = values[:, values.shape[1] - len(gates) :].T

    def judge(cells: Floats) -> list[Flags]:
        return [
            (flag == 1) if gate.blanks else gate.met(cells, variables) & (flag != 0)
            for gate, flag in zip(gates, flags, strict=True)
        ]

    closed = judge(values)
    filters = {j for gate in gates for j in gate.filters}
    if any(filters.intersection(gate.dependents) for gate in gates):
        # A cell that is itself not applicable holds a latent draw, which must close nothing.
        return judge(np.where(closed_cells(gates, closed, values.shape), np.nan, values))
    return closed


def closed_cells(gates: Sequence[Gate], closed: Sequence[Flags], shape: tuple[int, ...]) -> Flags:
    cells = np.zeros(shape, bool)
    for gate, rows in zip(gates, closed, strict=True):
        cells[:, list(gate.dependents)] |= rows[:, None]
    return cells
