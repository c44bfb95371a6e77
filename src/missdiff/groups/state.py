"""Everything that is learned of a table whose rows are in groups, and the steps by which it is learned."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch

from missdiff.fitted import FittedTable, Groups, Request
from missdiff.frames import Container
from missdiff.groups.anchors import with_anchors
from missdiff.groups.constants import GroupModel
from missdiff.groups.dynamics import Dynamics
from missdiff.groups.features import Design
from missdiff.groups.gaps import GapModel
from missdiff.groups.grouping import Grouping, Panel
from missdiff.groups.identifiers import Identifiers
from missdiff.groups.imputer import RowImputer
from missdiff.groups.sequences import SequenceModel
from missdiff.groups.synthesis import synthesize
from missdiff.groups.training import Trainer
from missdiff.host import isolated
from missdiff.masked.method import drawing_order
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats
from missdiff.transforms.plausibility import plausible_ranges
from missdiff.transforms.table import spans

# Where each model's share of the training time ends.
END_OF_GROUPS, END_OF_SYNTHETIC_GROUPS, END_OF_IMPUTER = 0.1, 0.15, 0.6


@dataclass(frozen=True)
class GroupedState(FittedTable):
    """A group is its size and its constant variables, and then its rows given those."""

    design: Design
    identifiers: Identifiers
    group_model: GroupModel | None  # None for one series
    imputer: RowImputer | None  # None if no variable varies within a group
    sequences: SequenceModel | None  # likewise
    gap_model: GapModel
    group_count: int

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        container: Container,
        schema: Schema,
        structure: Structure,
        grouping: Grouping,
        values: Floats,
        trainer: Trainer,
    ) -> Self:
        """`values` are those of `frame`, with the structure's hidden variables."""
        # A caller may have switched gradients off for work of their own.
        with isolated(), torch.inference_mode(False), torch.enable_grad():
            panel, rare, rng = grouping.arrange(frame, schema, values), trainer.settings.rare, trainer.rng
            values, is_series = values[panel.order], len(panel.sizes) == 1
            if trainer.holders:
                trainer = replace(trainer, people=trainer.holders.people[panel.order[panel.starts]])
            structure, values = _without_pinning_auxiliaries(schema, structure, grouping, values, panel, rare)
            structure, values = with_anchors(schema, structure, grouping, values, panel)
            constant = [] if is_series else np.flatnonzero(panel.is_constant(values)).tolist()
            # A constant variable's distribution is that over groups, however many rows each has.
            once = values.copy()
            once[:, constant] = np.nan
            once[panel.starts[:, None], constant] = panel.first_observed(values[:, constant])
            transforms = trainer.transforms(structure.variables, once, None if is_series else panel.group, panel.order)
            constraints = structure.constraints(
                spans(transforms, protect=False), protect=False, plausible=plausible_ranges(transforms)
            )
            protecting = structure.constraints(spans(transforms, protect=True), protect=True)
            order = drawing_order(transforms, panel.spread(values, constant), constraints)
            design = Design.find(grouping, constant, order, structure, transforms, values, panel, rare)

            filled, group_model, imputer, sequences = values, None, None, None
            if not is_series:
                stage = trainer.stage(0, END_OF_GROUPS)
                group_model = GroupModel.fit(design, transforms, constraints, order, values, panel, stage)
                filled = group_model.fill(values, panel, constraints, rng, panel.sizes)[0]
                if not trainer.settings.impute_only:
                    stage = trainer.stage(END_OF_GROUPS, END_OF_SYNTHETIC_GROUPS)
                    group_model = group_model.for_synthesis(filled, ~np.isnan(values), panel, protecting, stage)
            if design.varying:
                stage = trainer.stage(END_OF_SYNTHETIC_GROUPS, END_OF_IMPUTER)
                imputer = RowImputer.fit(design, structure, transforms, constraints, filled, panel, stage)
                filled = imputer.fill(filled, panel, constraints, rng)
            if design.varying and not trainer.settings.impute_only:
                stage = trainer.stage(END_OF_IMPUTER, 1)
                sequences = SequenceModel.fit(design, transforms, protecting, filled, ~np.isnan(values), panel, stage)
            gap_model = GapModel.fit(structure, transforms, values, filled, panel)
        trainer.monitor.report(1)
        models = group_model, imputer, sequences, gap_model
        parts = container, schema, structure, transforms, design, Identifiers.find(frame, schema, panel), *models
        return cls(*parts, len(panel.sizes), rows=len(frame), gaps=0, plan_summary="\n".join(map(str, trainer.plans)))

    def synthesize(self, request: Request, rng: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
        return synthesize(self, request, rng)

    def impute(self, frame: pd.DataFrame, values: Floats, rng: np.random.Generator | None) -> Floats:
        if not np.isnan(values).any():
            return values
        panel = self.design.grouping.arrange(frame, self.schema, values)
        return panel.restore(self.impute_in_order(values[panel.order], panel, rng))

    def impute_in_order(self, values: Floats, panel: Panel, rng: np.random.Generator | None) -> Floats:
        if self.group_model:
            values = self.group_model.fill(values, panel, self.imputing_constraints, rng, panel.sizes)[0]
        return self.imputer.fill(values, panel, self.imputing_constraints, rng) if self.imputer else values

    def describe_rows(self, *, found: bool) -> list[str]:
        shown = [j for j in self.design.constant if j < len(self.schema.variables)]
        (line,) = replace(self.design.grouping, constant=tuple(shown)).describe(self.schema)
        advice = (
            ' If that is wrong, name the right columns (--group NAME --time NAME; in Python, group="NAME", '
            'time="NAME"), or say that there are no groups (--no-group; group=False).'
        )
        return [line + advice * (found and self.group_model is not None)]

    @property
    def groups(self) -> Groups:
        schema, time = self.schema, self.design.grouping.time
        labels = schema.header.labels.tolist()
        modelled = [labels[at] for at in schema.positions]
        return Groups(
            key=schema.person_level if schema.person is None else labels[schema.person],
            time=None if time is None else modelled[time],
            constant=list(dict.fromkeys(modelled[j] for j in self.design.constant if j < len(modelled))),
            total=self.group_count,
        )


def _without_pinning_auxiliaries(
    schema: Schema, structure: Structure, grouping: Grouping, values: Floats, panel: Panel, rare: int
) -> tuple[Structure, Floats]:
    """An auxiliary variable pins its last input, so a running total could fall, or an unchanged value change.

    Dates are left to theirs, since a stay says more about its end than the last stay's end does.
    """

    def follows_its_past(j: int) -> bool:
        variable, timed = structure.variables[j], grouping.time is not None
        if variable.support or variable.unit == "date" or j == grouping.time or panel.is_constant(values[:, [j]])[0]:
            return False
        dynamics = Dynamics.find(variable, values[:, j], panel, rare, timed=timed)
        return bool(dynamics.trend or dynamics.step_lows)

    pinning = {
        own: rule
        for own, rule in structure.auxiliaries.items()
        if rule in structure.found and any(map(follows_its_past, rule.inputs))
    }
    found = [rule for rule in structure.found if rule not in pinning.values()]
    kept = Structure(schema, structure.declared, found, structure.blanks, structure.warnings)
    return kept, np.delete(values, list(pinning), 1)
