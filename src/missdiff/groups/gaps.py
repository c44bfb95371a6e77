"""Missingness patterns like the real ones, for synthetic groups, in which a gap often lasts for several rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from missdiff.groups.features import embed_all, owners
from missdiff.groups.grouping import Panel
from missdiff.missingness.propensity import MOST_ROWS, select_forward
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.transforms.table import Transform

TERMS_OF_THE_PAST = 3


@dataclass(frozen=True)
class GapModel:
    """logit P(m_tj = 1) = aᵀx_t + bᵀm_t,<j + cᵀh(m_<t,j) + d, where m_tj says that cell j of row t is missing.

    h is whether the last row lacks the cell, whether all the earlier rows do, and the share of them that do.

    Attributes:
        coefficients: A row for each variable: a, with one more entry for being a first row, then b, c and d.
    """

    transforms: Sequence[Transform]
    coefficients: Floats

    @classmethod
    def fit(
        cls, structure: Structure, transforms: Sequence[Transform], values: Floats, filled: Floats, panel: Panel
    ) -> "GapModel":
        """From rows in the panel's order. A cell that does not apply is blanked by its skip pattern, and is no gap."""
        applies, width = ~structure.inapplicable(filled), len(transforms)
        missing, owner = np.isnan(values) & applies, np.r_[owners(transforms, range(width)), -1]
        at = np.linspace(0, len(values) - 1, min(len(values), MOST_ROWS)).astype(np.intp)
        row = np.column_stack([_predictors(transforms, filled[at], panel.position[at]), missing[at]])
        coefficients, earlier = np.zeros((width, row.shape[1] + TERMS_OF_THE_PAST + 1)), panel.sums_before(missing)
        coefficients[:, -1] = -30
        for j in np.flatnonzero(missing[at].any(0)):
            past = _past(missing[at - 1, j], earlier[at, j], panel.position[at])
            inputs = torch.from_numpy(np.column_stack([row, past])[applies[at, j]].T).float()
            eligible = torch.from_numpy(np.r_[owner != j, np.arange(width) < j, [True] * TERMS_OF_THE_PAST])
            outcome = torch.from_numpy(missing[at, j][applies[at, j]])
            slopes, intercept, centre = select_forward(inputs, outcome[None], eligible[None])
            coefficients[j] = torch.cat([slopes, intercept - slopes @ centre], 1)[0].numpy()
        return cls(transforms, coefficients)

    def draw(self, filled: Floats, panel: Panel, rng: np.random.Generator) -> Flags:
        """Which cells of complete rows, in the panel's order, to blank."""
        ends = np.cumsum([len(self.transforms), TERMS_OF_THE_PAST, 1][::-1])[::-1]
        on_values, on_row, on_past, intercept = np.split(self.coefficients, -ends, 1)
        margin = _predictors(self.transforms, filled, panel.position) @ on_values.T + intercept.T
        margin += rng.logistic(size=margin.shape)
        missing, by_position = np.zeros(filled.shape, bool), np.argsort(panel.position, kind="stable")
        turns = [by_position[start:end] for start, end in pairwise(np.r_[0, np.bincount(panel.position).cumsum()])]
        for j in range(filled.shape[1]):
            own, earlier = margin[:, j] + missing @ on_row[j], np.zeros(len(panel.sizes))
            missing[:, j] = own > 0
            for rows in turns if on_past[j].any() else ():
                past = _past(missing[rows - 1, j], earlier[panel.group[rows]], panel.position[rows])
                missing[rows, j] = own[rows] + past @ on_past[j] > 0
                earlier[panel.group[rows]] += missing[rows, j]
        return missing


def _predictors(transforms: Sequence[Transform], filled: Floats, position: Indices) -> Floats:
    return np.column_stack([embed_all(transforms, range(len(transforms)), filled), position == 0])


def _past(last: Flags, earlier: Floats, position: Indices) -> Floats:
    return np.array([last, earlier == position, earlier / np.maximum(position, 1)]).T * (position > 0)[:, None]
