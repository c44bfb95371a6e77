"""The model of the table with one row for each group: its constant variables, its size, and its rows' means.

The means are there so that a constant variable is imputed from all of its group's rows. Synthesis ignores them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from missdiff.groups.features import Design, embed_all
from missdiff.groups.grouping import Panel
from missdiff.groups.imputer import complete
from missdiff.groups.subsets import Context, SubsetConstraints
from missdiff.groups.training import Trainer, with_features, without_features
from missdiff.masked.method import MaskedDiffusion
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats, Indices, Limits, Variable
from missdiff.transforms.calibration import Calibrator
from missdiff.transforms.table import Transform, fit_transforms

LARGEST_SUPPORT, GROUPS_TO_CALIBRATE = 20, 2000
MOST_MEANS, GROUPS_PER_MEAN = 12, 25


@dataclass(frozen=True)
class GroupModel:
    """Attributes:
    transforms: Of all the table's variables.
    means: Which scores of the varying variables it has the means of.
    sampling_transforms: The method's, calibrated for synthetic groups.
    """

    design: Design
    transforms: Sequence[Transform]
    means: tuple[int, ...]
    method: MaskedDiffusion
    sampling_transforms: Sequence[Transform]

    @classmethod
    def fit(
        cls,
        design: Design,
        transforms: Sequence[Transform],
        constraints: Constraints,
        order: Sequence[int],
        values: Floats,
        panel: Panel,
        trainer: Trainer,
    ) -> "GroupModel":
        """From `values` in the panel's order. `order` is that of all the table's variables."""
        rules, rare = WholeGroups(constraints, design, values, panel), trainer.settings.rare
        all_means = _means(design, transforms, values, panel)
        means = _most_telling(all_means, embed_all(transforms, design.constant, rules.rows))
        sizes = _without_extremes(panel.sizes, rare)
        added = np.column_stack([sizes, all_means[:, means]])
        variables = [size_variable(int(sizes.min()), int(sizes.max())), *[Variable("mean", "number")] * len(means)]
        # The sizes are trimmed already.
        own = [transforms[j] for j in design.constant] + fit_transforms(
            variables[:1], added[:, :1], None, 0, trainer.rng
        )
        own += fit_transforms(variables[1:], added[:, 1:], None, rare, trainer.rng) if means else []
        own.append(Context.of(np.empty((len(sizes), 0))))
        at = trainer.choose(np.arange(len(sizes)))
        table = np.insert(rules.values(), [len(design.constant)], added, axis=1)[at]
        drawn = [design.constant.index(j) for j in order if j in design.constant]
        drawn = [len(own) - 1, *drawn, *range(len(drawn), len(own) - 1)]
        method = trainer.any_order(table, own, rules.with_added(own), at, drawn, table)
        return cls(design, transforms, means, method, method.transforms)

    def for_synthesis(
        self, filled: Floats, observed: Flags, panel: Panel, constraints: Constraints, trainer: Trainer
    ) -> "GroupModel":
        """With a calibrated autoregressive network, from rows whose constant variables are complete.

        It keeps only the slopes that the groups give evidence for. The factor model keeps every chance correlation
        too, and those show who was in a small table. The `constraints` are those of synthetic rows.
        """
        real, constant = self._table(filled, panel, constraints, panel.sizes)[0], list(self.design.constant)
        real[:, len(constant)] = _without_extremes(panel.sizes, trainer.settings.rare)
        scored, at = np.zeros(real.shape, bool), trainer.choose(np.arange(len(real)))
        scored[:, : len(constant)], scored[:, len(constant)] = panel.sums(observed[:, constant]) > 0, True
        transforms, order = with_features(self.method.transforms, np.empty((len(real), 0))), self.method.order
        network = trainer.autoregressive(np.nan_to_num(real[at]), scored[at], transforms, at, order)
        empty = np.full((GROUPS_TO_CALIBRATE, filled.shape[1]), np.nan)
        table, rules = self._table(empty, Panel.of_single_rows(len(empty)), constraints, None)
        transforms = with_features(self.method.transforms, np.empty((len(table), 0)))
        calibrator = Calibrator(rules.decoder(transforms), real)
        # The means follow the size in the order, and synthetic groups have no use for them.
        calibrator.pending &= set(range(len(constant) + 1))
        MaskedDiffusion(transforms, self.method.network, order, network).sample(table, calibrator, trainer.rng)
        method = MaskedDiffusion(self.method.transforms, self.method.network, order, network)
        return replace(self, method=method, sampling_transforms=without_features(calibrator.transforms))

    def fill(
        self,
        values: Floats,
        panel: Panel,
        constraints: Constraints,
        rng: np.random.Generator | None,
        sizes: Indices | None = None,
        *,
        synthetic: bool = False,
    ) -> tuple[Floats, Indices]:
        """The rows with their constant variables complete, and each group's size, which is drawn unless it is given."""
        constant, (table, rules) = list(self.design.constant), self._table(values, panel, constraints, sizes)
        wanted = np.isnan(table[:, : len(constant) + 1]).any(1)
        transforms = self.sampling_transforms if synthetic else self.method.transforms
        network = self.method.autoregressive if synthetic else None
        method = MaskedDiffusion(transforms, self.method.network, self.method.order, network)
        table[wanted] = complete(method, rules, np.empty((len(table), 0)), table[wanted], rng)
        filled = values.copy()
        filled[:, constant] = np.where(
            np.isnan(values[:, constant]), table[panel.group, : len(constant)], values[:, constant]
        )
        return filled, np.rint(table[:, len(constant)]).astype(np.intp)

    def _table(
        self, values: Floats, panel: Panel, constraints: Constraints, sizes: Indices | None
    ) -> tuple[Floats, "WholeGroups"]:
        rules = WholeGroups(constraints, self.design, values, panel).with_added(self.method.transforms)
        means = _means(self.design, self.transforms, values, panel)[:, self.means]
        added = np.column_stack([np.full(len(means), np.nan) if sizes is None else sizes, means])
        return np.insert(rules.values(), [len(self.design.constant)], added, axis=1), rules


class WholeGroups(SubsetConstraints):
    """A constant variable must keep the rules in every row of its group."""

    def __init__(self, table: Constraints, design: Design, values: Floats, panel: Panel) -> None:
        super().__init__(table, (), design.constant, panel.first_observed(values))
        self.members, self.panel = values, panel
        self.transforms: Sequence[Transform] = ()

    def with_added(self, transforms: Sequence[Transform]) -> "WholeGroups":
        """The network's variables past the table's are free within the ranges of these transforms."""
        self.transforms = transforms
        return self

    def is_free(self, own: int) -> bool:
        return own >= len(self.variables) or super().is_free(own)

    def limits(self, own: int, values: Floats) -> Limits:
        if own >= len(self.variables):
            low, high = (np.full(len(values), end) for end in self.transforms[own].span(protect=True))
            return Limits(low, high) if self.transforms[own].continuous else Limits()
        if self.is_free(own):
            return super().limits(own, values)
        rows, starts = self._members_of(values)
        each = self.table.limits(self.variables[own], rows)
        # Where the rows contradict each other, the first decides.
        if each.low is not None and each.high is not None:
            low, high = np.maximum.reduceat(each.low, starts), np.minimum.reduceat(each.high, starts)
            return Limits(np.where(low <= high, low, each.low[starts]), np.where(low <= high, high, each.high[starts]))
        if each.allowed is None:
            return each
        allowed = np.logical_and.reduceat(each.allowed, starts)
        return Limits(
            None, None, np.where(allowed.any(1, keepdims=True), allowed, each.allowed[starts]), each.likelihood
        )

    def whole(self, values: Floats) -> Floats:
        """Each group's fullest row."""
        rows, starts = self._members_of(values)
        group = np.repeat(np.arange(len(starts)), np.diff(np.r_[starts, len(rows)]))
        return rows[np.lexsort([np.isnan(rows).sum(1), group])[starts]]

    def _members_of(self, values: Floats) -> tuple[Floats, Indices]:
        groups = values[:, -1].astype(np.intp)
        part = Panel.in_file_order(np.repeat(np.arange(len(groups)), self.panel.sizes[groups]))
        rows = self.members[self.panel.starts[groups][part.group] + part.position]
        rows[:, list(self.variables)] = values[part.group, : len(self.variables)]
        return rows, part.starts


def size_variable(smallest: int, largest: int) -> Variable:
    support = tuple(map(float, range(smallest, largest + 1))) if largest - smallest < LARGEST_SUPPORT else ()
    return Variable("size", "number", support, step=1.0)


def _without_extremes(sizes: Indices, rare: int) -> Floats:
    """The few smallest and largest groups count as the next ones, as a number's extremes do."""
    ordered = np.sort(sizes)
    skipped = min(max(rare - 1, 0), max(1, len(sizes) // 20), (len(sizes) - 1) // 2)
    return np.clip(sizes, ordered[skipped], ordered[-1 - skipped]).astype(float)


def _means(design: Design, transforms: Sequence[Transform], values: Floats, panel: Panel) -> Floats:
    """(groups, scores of the varying variables), with NaN where a group has no value."""
    parts = [np.empty((len(panel.sizes), 0))]
    for j in design.varying:
        counts = panel.sums(~np.isnan(values[:, j]))
        parts.append(panel.sums(embed_all(transforms, [j], values)) / np.where(counts, counts, np.nan)[:, None])
    return np.hstack(parts)


def _most_telling(means: Floats, constants: Floats) -> tuple[int, ...]:
    """The means that correlate most with some constant variable, as many as the groups can afford."""
    if not constants.size:
        return ()
    centred = np.nan_to_num(means - np.nansum(means, 0) / np.maximum((~np.isnan(means)).sum(0), 1))
    scales = np.outer(np.linalg.norm(centred, axis=0), np.linalg.norm(constants, axis=0)) + 1e-9
    strength = np.abs(centred.T @ constants / scales).max(1)
    best = np.argsort(-strength, kind="stable")[: min(MOST_MEANS, len(means) // GROUPS_PER_MEAN + 1)]
    return tuple(best[strength[best] > 2 / len(means) ** 0.5].tolist())
