"""Whose each cell is, where a table is one of several and its own columns cannot tell."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from missdiff.schema.variable import Floats, Indices, Variable

if TYPE_CHECKING:
    from missdiff.rules.structure import Structure
    from missdiff.schema.table import Schema
    from missdiff.transforms.table import Transform


@dataclass(frozen=True)
class Holders:
    """An item belongs to a customer and not to an order, and a doctor's age on a visit's row belongs to the doctor.

    Attributes:
        people: A code for each row.
        others: The same for each column, by name, whose cells are someone else's.
        inherited: The columns that are those of a parent, and are given whenever rows are drawn.
    """

    people: Indices
    others: Mapping[str, Indices] = field(default_factory=dict)
    inherited: Collection[str] = ()

    def of(self, name: str) -> Indices:
        return self.others.get(name, self.people)

    def take(self, rows: Indices) -> "Holders":
        return Holders(self.people[rows], {name: codes[rows] for name, codes in self.others.items()}, self.inherited)

    def own_structure(self, structure: "Structure", schema: "Schema") -> "Structure":
        """Without what was found among the inherited columns alone.

        That is for the parents' models to keep. Here their values repeat, and so prove less than they seem to.
        """
        from missdiff.linked.structure import structure_of  # the rules import the schema, which imports this

        own = {j for j, variable in enumerate(schema.variables) if variable.name not in self.inherited}
        return structure_of(own, structure, schema)

    def fit_transforms(
        self, variables: Sequence[Variable], values: Floats, rare: int, rng: np.random.Generator, contrasts: bool = True
    ) -> list["Transform"]:
        """With each number's extremes and point masses counted by its own holders."""
        from missdiff.transforms.table import fit_transforms  # needs PyTorch

        transforms = fit_transforms(variables, values, self.people, rare, rng, contrasts)
        for j, variable in enumerate(variables):
            if variable.name in self.others and not variable.support:
                (transforms[j],) = fit_transforms([variable], values[:, [j]], self.of(variable.name), rare, rng)
        return transforms
