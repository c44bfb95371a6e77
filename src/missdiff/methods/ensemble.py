"""The members of a multiple imputation: networks, and the regressions that sharpen their draws where that holds up."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from missdiff.diffusion.ensemble import EnsembleObjective, OutOfBag
from missdiff.diffusion.ensemble_plan import plan_ensemble
from missdiff.diffusion.training import train
from missdiff.methods.base import Job, Tilt, cells_of
from missdiff.methods.terms.augmentation import Augmented
from missdiff.methods.terms.basis import Basis
from missdiff.methods.terms.joint import JointModel
from missdiff.methods.terms.search import find_outcomes
from missdiff.methods.terms.trial import keep_what_holds_up
from missdiff.methods.unmask import Unmask, forecast_of
from missdiff.tables.codecs.mixture import Forecast
from missdiff.tables.structure import Constraints
from missdiff.tables.variable import Flags, Floats

SHARE_OF_THE_NETWORKS = 0.6  # of the time
MOST_EFFECTS, MOST_EFFECTS_TIMES_ROWS = 100, 1_000_000
MOST_ROWS_TO_SEARCH = 3000
# Observed rows per effect. With fewer the bootstrap understates the uncertainty, and a posterior is needed anyway.
ROWS_TO_TRUST_THE_BOOTSTRAP = 25


class Ensemble(Unmask):
    regressions: Augmented | None = None

    @classmethod
    def fit(cls, job: Job, options: Mapping[str, Any]) -> Self:
        method, plan, batches = cls._start(job, options, partial(plan_ensemble, members=len(job.weights)), OutOfBag)
        objective = EnsembleObjective(batches, plan.batch, method.network, method.order)
        train(method.network, objective, plan.schedule, job.watch.stage(0, SHARE_OF_THE_NETWORKS))
        if not job.watch.is_late() and (joint := method._find_joint_model(job)):
            filled = method.fill(job.values, job.constraints, job.rng)
            method.regressions = Augmented.fit(joint, filled, job, job.watch.stage(SHARE_OF_THE_NETWORKS, 1))
        return method

    def fill(
        self, values: Floats, constraints: Constraints, rng: np.random.Generator, tilt: Tilt | None = None
    ) -> Floats:
        filled = super().fill(values, constraints, rng, tilt)
        if self.regressions:
            self.regressions.redraw(filled, np.isnan(values), constraints, rng, tilt)
        return filled

    def _find_joint_model(self, job: Job) -> JointModel | None:
        basis, gaps = Basis(job.codecs, job.values), np.isnan(job.values)
        incomplete = (gaps & ~job.constraints.inapplicable(job.values)).any(0)
        if not incomplete.any() or len(basis.as_values) > min(MOST_EFFECTS, MOST_EFFECTS_TIMES_ROWS / len(gaps)):
            return None
        filled = self.fill(job.values[:MOST_ROWS_TO_SEARCH], job.constraints, job.rng)
        # Neighbouring rows come from different members, so that no member's quirks pass for evidence.
        rows = np.arange(filled.shape[1])
        members = (rows + np.arange(min(len(filled), MOST_ROWS_TO_SEARCH // len(rows)))[:, None]) % len(filled)
        free = ~_pinned_by_rules(job.constraints, filled[0])
        outcomes = find_outcomes(basis, filled[members, rows], ~gaps[rows], free)
        if not outcomes and (~gaps).sum(0).min() > ROWS_TO_TRUST_THE_BOOTSTRAP * len(basis.as_values):
            return None
        joint = JointModel.around(basis, outcomes, job.values, incomplete & free)
        return keep_what_holds_up(joint, self._forecast, filled, job)

    @torch.no_grad()
    def _forecast(self, variable: int, filled: Floats) -> Forecast:
        """The variable's distribution given all the rest, in each member's own rows."""
        given = torch.arange(len(self.codecs), device=self.device)[:, None] != variable
        everything = self.network(cells_of(self.codecs, filled, self.device), given.expand(len(filled), -1, -1))
        return forecast_of(everything.of_variable(self.network.layout, variable))


def _pinned_by_rules(constraints: Constraints, filled: Floats) -> Flags:
    """The variables that the rest of a row nearly always settles, so that drawing one anew would change nothing."""
    pinned = np.zeros(filled.shape[1], bool)
    for j, column in enumerate(filled.T):
        limits = constraints.limits(j, np.where(np.arange(len(pinned)) == j, np.nan, filled))
        if limits.low is not None and limits.high is not None:
            pinned[j] = np.mean(limits.high - limits.low <= 0.05 * column.std()) > 0.9
        elif limits.allowed is not None:
            pinned[j] = np.mean(limits.allowed.sum(1) == 1) > 0.9
    return pinned
