"""Rules that share variables, and the cells that several exact products settle together."""

from collections.abc import Sequence

import numpy as np

from missdiff.rules.derived import Formula
from missdiff.rules.propagation.domains import pack
from missdiff.rules.relations import Rule
from missdiff.schema.variable import Floats

RIDGE = 1e-11


def connected[R: Rule](rules: Sequence[R]) -> list[list[R]]:
    """The rules in groups, between which no variable is shared."""
    groups: list[tuple[set[int], list[R]]] = []
    for rule in rules:
        members, joined = set(rule.members), [rule]
        for group in [group for group in groups if not group[0].isdisjoint(rule.members)]:
            groups.remove(group)
            members, joined = members | group[0], group[1] + joined
        groups.append((members, joined))
    return [joined for _, joined in groups]


def in_loops(rules: Sequence[Rule]) -> set[int]:
    """The variables among rules that form a loop, for which narrowing may leave infeasible values."""
    looped: set[int] = set()
    for group in connected(rules):
        edges = {frozenset(rule.members) for rule in group}
        members = frozenset[int]().union(*edges)
        looped |= members if sum(len(edge) - 1 for edge in edges) >= len(members) else set()
    return looped


class ProductSystem:
    """Exact products as the linear system A log x = b. Rule by rule, propagation would miss much of what it settles."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        self.members = sorted({j for formula in formulas for j in formula.members})
        self._powers = np.zeros((len(formulas), len(self.members)))
        for powers, formula in zip(self._powers, formulas, strict=True):
            powers[np.searchsorted(self.members, formula.members)] = formula.weights
        self._totals = np.array([formula.total for formula in formulas])

    def solve(self, values: Floats) -> Floats:
        """For each member, its value where it is unknown and the known ones settle it, and otherwise NaN.

        With U the columns of A at a row's unknowns, those are settled at which the diagonal of U⁺U is 1.
        """
        cells = values[:, self.members]
        unknown = np.isnan(cells)
        _, some, kind = np.unique(pack(unknown), axis=1, return_index=True, return_inverse=True)
        powers = self._powers * unknown[some, None]
        inverse = np.linalg.solve(powers @ powers.mT + RIDGE * np.eye(len(self._powers)), powers)
        settled = ((inverse * powers).sum(axis=1) > 1 - 1e-6)[kind] & ~(cells <= 0).any(axis=1, keepdims=True)
        rest = self._totals - np.log(np.where(cells > 0, cells, 1.0)) @ self._powers.T
        return np.asarray(np.exp(np.where(settled, (rest[:, None] @ inverse[kind])[:, 0], np.nan)))


def product_systems(rules: Sequence[Rule]) -> list[ProductSystem]:
    exact = [rule for rule in rules if isinstance(rule, Formula) and rule.product and not any(rule.slack)]
    return [ProductSystem(group) for group in connected(exact) if len(group) > 1]
