"""Gives each member coefficients of its own, drawn from their posterior by data augmentation."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from missdiff.inference.account import Account, imputed_moments, moment_traces
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.smcfcs.description import describe
from missdiff.inference.smcfcs.joint import CPU, CoefficientSet, Completion, JointModel
from missdiff.inference.smcfcs.selection import redraws_everything, select_joint_model
from missdiff.masked.method import MaskedDiffusion
from missdiff.missingness.tails import Tails
from missdiff.nn.interface import TrainingTask
from missdiff.nn.training import Monitor
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Bounds, Flags, Floats
from missdiff.threads import count_workers
from missdiff.transforms.decoder import Shifts

LONG_TABLE_ROWS = 10_000
FLOATS_PER_GROUP = 2_000_000


class Sweeps(NamedTuple):
    iterations: int
    candidates: int


# To fit, and to draw.
USUAL_SWEEPS = Sweeps(12, 8), Sweeps(4, 24)
# In a long table the networks start the sampler close to its goal, unless a formula has spared their training.
FEW_SWEEPS = Sweeps(6, 6), Sweeps(2, 12)


@dataclass(frozen=True)
class Smcfcs:
    joint: JointModel
    groups: list[tuple[slice, CoefficientSet]]  # as many members together as memory allows
    stated: BoundFormula | None
    is_alone: bool  # whether the networks were left untrained, since every value is redrawn
    to_draw: Sweeps
    history: Floats  # of `imputed_moments`: (sweeps, 2, members, variables)

    @classmethod
    def fit(
        cls,
        method: MaskedDiffusion,
        task: TrainingTask,
        stated: BoundFormula | None,
        tails: Tails | None,
        bounds: Bounds,
    ) -> "Smcfcs | None":
        """From the networks' imputations on, draw coefficients given the imputations and the reverse, in turn."""
        if (task.monitor.is_late() and not stated) or not (joint := select_joint_model(method, task, stated, tails)):
            return None
        filled = method.fill(task.values, task.decoder, task.rng)
        missing, weights = np.isnan(task.values), None if task.people is None else task.weights
        to_fit, to_draw = USUAL_SWEEPS if stated or len(missing) < LONG_TABLE_ROWS else FEW_SWEEPS
        history = np.full((to_fit.iterations, 2, len(filled), missing.shape[1]), np.nan)

        def fit_group(members: slice, rng: np.random.Generator, stage: Monitor) -> tuple[slice, CoefficientSet]:
            completion = Completion(joint, filled[members], task.constraints, rng, bounds)
            own_weights = None if weights is None else weights[members]
            fitted = completion.draw_coefficients({}, missing, own_weights)
            for sweep in range(to_fit.iterations):
                if stage.is_late() and not stated:
                    break
                completion.sweep(fitted, missing, to_fit.candidates)
                fitted = completion.draw_coefficients(fitted, missing, own_weights)
                history[sweep, :, members] = imputed_moments(completion.filled, completion.unknown(missing))
                stage.report(sweep / to_fit.iterations)
            return members, fitted

        size = max(1, FLOATS_PER_GROUP // (len(missing) * len(joint.basis)))
        slices = [slice(start, start + size) for start in range(0, len(filled), size)]
        # A formula is evaluated under warning filters, which threads would share.
        workers = 1 if stated else count_workers(len(slices), CPU)
        rngs = [task.rng] if len(slices) == 1 else task.rng.spawn(len(slices))
        jobs = [partial(fit_group, *group) for group in zip(slices, rngs, strict=True)]
        groups = task.monitor.share_among(jobs, [1] * len(jobs), workers)
        done = history[~np.isnan(history).all((1, 2, 3))]
        return cls(joint, groups, stated, redraws_everything(task, stated), to_draw, done)

    def redrawn_variables(self) -> list[int]:
        return sorted(regression.variable for regression in self.joint.redrawn)

    def account(self) -> Account:
        redrawn = {j: self.joint.basis.transforms[j].variable.name for j in self.redrawn_variables()}
        sweeps = len(self.history) + self.to_draw.iterations
        sentences = describe(self.joint, self.stated, sweeps, np.isfinite(self.history).sum((0, 1, 2)) > 0)
        return Account(sentences, traces=moment_traces(self.history, redrawn))

    def redraw(
        self,
        filled: Floats,
        missing: Flags,
        constraints: Constraints,
        rng: np.random.Generator,
        shifts: Shifts | None,
        bounds: Bounds,
    ) -> None:
        """Change the networks' imputations, in place, into draws under each member's coefficients."""
        for members, fitted in self.groups:
            completion = Completion(self.joint, filled[members], constraints, rng, bounds)
            for _ in range(self.to_draw.iterations):
                completion.sweep(fitted, missing, self.to_draw.candidates, shifts)
