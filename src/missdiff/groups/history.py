"""What a synthetic row is drawn from: its group, the last row, and running sums over the earlier rows."""

from collections.abc import Sequence

import numpy as np

from missdiff.groups.features import NO_GROUP_EFFECT, Design, embed_all, owners
from missdiff.schema.variable import Floats, Indices
from missdiff.transforms.table import Transform

MOST_WAVES = 32


class History:
    """The context of a row, from its group and the rows before it."""

    def __init__(self, design: Design, transforms: Sequence[Transform]) -> None:
        self.design, self.transforms, owner = design, transforms, owners(transforms, design.varying)
        self.shrinkage = np.array(design.shrinkage)[owner]
        self.is_number = np.array([transforms[j].continuous for j in owner], bool)
        self.single = np.flatnonzero((np.bincount(owner)[owner] == 1) & (self.shrinkage < NO_GROUP_EFFECT))
        self.labels = np.array([bool(transforms[j].variable.support) for j in owner[self.single]], bool)
        support = () if design.grouping.time is None else transforms[design.grouping.time].variable.support
        self.waves = np.array(support if len(support) <= MOST_WAVES else ())
        self.repeating = [
            j for j in design.varying if design.dynamics[j].repeats and design.shrinkage[j] < NO_GROUP_EFFECT
        ]

    def scores(self, rows: Floats) -> Floats:
        return embed_all(self.transforms, self.design.varying, rows)

    def of_groups(self, rows: Floats, sizes: Indices) -> Floats:
        return np.column_stack([embed_all(self.transforms, self.design.constant, rows), self.design.size_score(sizes)])

    def statistics(self, scores: Floats, last_scores: Floats, rows: Floats, last: Floats, position: Indices) -> Floats:
        """What is summed over a group's rows: the scores, how far they move, and whether the values change."""
        moves = np.hstack([np.abs(scores - last_scores)[:, self.single], (rows != last)[:, self.repeating]])
        return np.hstack([scores, moves * (position > 0)[:, None]])

    def features(
        self, fixed: Floats, last: Floats, last_scores: Floats, totals: Floats, position: Indices, sizes: Indices
    ) -> Floats:
        design, count, width = self.design, position[:, None].astype(float), last_scores.shape[1]
        moves, left = totals[:, width:], sizes[:, None] - count
        # A label that has never changed may be one that cannot, as in a school for girls.
        steady = (moves[:, : len(self.single)] < 1e-6)[:, self.labels] * last_scores[:, self.single[self.labels]]
        parts = [
            fixed,
            totals[:, :width] / (count + self.shrinkage),
            2 * moves / (count + 1),
            steady * (count - 1) / (count + 3),
        ]
        parts.append(4 / (count + 1) - 1)
        if design.grouping.time is not None:
            seasons = design.seasons(last[:, design.grouping.time] + design.pace)
            parts += [last_scores, 3 / left - 1.5, 3 * count / sizes[:, None] - 1.5, seasons]
            # The next wave of a survey is no smooth function of the last.
            parts.append(2.0 * (last[:, [design.grouping.time]] == self.waves))
        return np.hstack(parts)
