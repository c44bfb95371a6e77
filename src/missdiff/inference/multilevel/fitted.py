"""What a multiple imputation learns of a study with groups or arms, in place of the networks."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from missdiff.fit import FittedState
from missdiff.frames import Container
from missdiff.inference.account import Account
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.multilevel.layout import Study
from missdiff.inference.multilevel.sampler import Sampler
from missdiff.inference.multilevel.stated import stated_outcome
from missdiff.inference.multilevel.study import check_strata
from missdiff.inference.multilevel.wording import account_of, notices_of
from missdiff.nn.training import Monitor
from missdiff.notices import about_the_table
from missdiff.rules.structure import Structure
from missdiff.schema.column import DECLARED
from missdiff.schema.table import Schema
from missdiff.schema.variable import Bounds, Floats
from missdiff.settings import Settings
from missdiff.transforms.decoder import Shifts
from missdiff.transforms.table import fit_transforms

if TYPE_CHECKING:
    from missdiff.nn.interface import Method


@dataclass(frozen=True, kw_only=True)
class FittedStudy(FittedState):
    """It fills the one table that it was fitted to, since the groups' effects are those of that table."""

    study: Study
    sampler: Sampler

    def fill(self, values: Floats, rng: np.random.Generator, shifts: Shifts | None = None) -> Floats:
        unknown = np.isnan(values) | self.sampler.censored
        return np.where(unknown, self.sampler.draw(self.imputing_constraints, rng, shifts), values)

    def account(self) -> Account:
        return account_of(self.study, self.sampler, self.structure)


def learn_study(
    study: Study,
    frame: pd.DataFrame,
    container: Container,
    schema: Schema,
    structure: Structure,
    values: Floats,
    bounds: Bounds,
    stated: BoundFormula | None,
    settings: Settings,
    members: int,
    monitor: Monitor,
    rng: np.random.Generator,
) -> FittedStudy:
    """`values` has a first draw in each cell that lies beyond a detection limit, and so has `bounds`."""
    given = values[:, : len(schema.variables)]
    values = structure.extend(study.with_shared_values(given))
    missing = np.isnan(given) & ~structure.inapplicable(given)
    copied = np.flatnonzero((missing & ~np.isnan(values[:, : given.shape[1]])).any(0))
    study = replace(study.with_constant_flags(structure), copied=tuple(copied.tolist()))
    check_strata(study, values, schema, structure)
    transforms = fit_transforms(structure.variables, study.once_per_group(values), None, 0, rng)
    outcome = stated_outcome(stated, study.key, schema, values, transforms) if stated else None
    sampler = Sampler(study, values, bounds, structure, transforms, outcome, rng)
    # A multiple imputation reads nothing of its method but the transforms.
    parts = container, schema, structure, transforms, transforms, cast("Method", sampler), None
    gaps = int(missing.sum())
    learned = FittedStudy(
        *parts, rows=len(frame), gaps=gaps, training_rows=len(frame), bounds=bounds, study=study, sampler=sampler
    )
    sampler.burn_in(members, learned.imputing_constraints, settings.effort, monitor, rng)
    monitor.report(1)
    # The key is used, and needs no advice on how to model it.
    columns = tuple(replace(c, reason=DECLARED) if c.name == study.key else c for c in schema.columns)
    notices = [
        *about_the_table(frame, replace(schema, columns=columns), structure),
        *notices_of(study, sampler, schema),
    ]
    return replace(learned, notices=tuple(notices), by_person=study.groups is not None)
