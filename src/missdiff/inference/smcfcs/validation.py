"""Validates the regressions against the networks, on observed cells in each member's rows of least weight."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from missdiff.inference.smcfcs.basis import Basis, is_nominal
from missdiff.inference.smcfcs.joint import Completion, JointModel, Own
from missdiff.nn.distribution import Predictive
from missdiff.nn.interface import TrainingTask
from missdiff.schema.variable import Floats

MEMBERS, MOST_ROWS, DRAWS = 6, 400, 32
# By how many standard errors the networks must predict better. In doubt the regressions stay, being less biased.
CLEAR_LEAD = 2.5

# Given a variable and each member's complete rows, returns the networks' prediction of it from the other cells.
Baseline = Callable[[int, Floats], Predictive]


def validated(
    joint: JointModel, baseline: Baseline, filled: Floats, task: TrainingTask, needed: Collection[int]
) -> JointModel | None:
    """Redraw only the variables that the networks do not clearly predict better, one by one or all together.

    Where they do so all together, a category is still redrawn, and so is a number that its regression predicts better.

    `filled` holds every member's completion of the table's first rows. The `needed` variables are redrawn anyway.
    """
    if not (optional := [own for own in joint.redrawn if own.variable not in needed]):
        return joint if joint.redrawn else None
    weights, seen = task.weights[:, : filled.shape[1]], ~np.isnan(task.values[: filled.shape[1]])
    fitted = Completion(joint, filled[:MEMBERS], task.constraints, task.rng).fit(weights[:MEMBERS])

    def lead_over(own: Own) -> float:
        observed = np.flatnonzero(seen[:, own.variable])
        rows = observed[weights[:, observed].argsort(1)[:, : min(MOST_ROWS, len(observed) // 3)]]
        if not rows.size:
            return np.inf
        held_out, every = np.take_along_axis(filled, rows[..., None], 1), np.arange(rows.shape[1])
        completion = Completion(joint, held_out[:MEMBERS], task.constraints, task.rng)
        predicted = Predictive(*(part[:MEMBERS].cpu() for part in baseline(own.variable, held_out)))
        by_networks = completion.draw(own.variable, task.transforms[own.variable], predicted, every, DRAWS)
        # Draws from one set of candidates repeat each other, which the score would take for too little spread.
        proposal = completion.predict(own, fitted, every)
        halves = np.split(completion.draw(own.variable, own.family.transform, proposal, every, 2 * DRAWS), 2)
        read = (joint.basis.reading(own.variable, half, completion.filled) for half in halves)
        picked = (completion.choose(own, fitted, every, columns, DRAWS // 2) for columns in read)
        by_regressions = np.concatenate([np.take_along_axis(*half, 0) for half in zip(halves, picked, strict=True)])
        errors = [
            _energy_score(joint.basis, own.variable, draws, held_out[:MEMBERS, :, own.variable])
            for draws in (by_regressions, by_networks)
        ]
        by_row = np.bincount(rows[:MEMBERS].ravel(), (errors[0] - errors[1]).ravel())
        return float(by_row.sum() / (np.linalg.norm(by_row) + 1e-12))

    leads = {own: lead for own in optional if (lead := lead_over(own)) < CLEAR_LEAD}
    if sum(leads.values()) >= CLEAR_LEAD * len(leads) ** 0.5:
        # Many columns that the networks predict a little better must not cost the others their regressions.
        # The networks shrink a category's contrasts, so there they need a clear lead of their own.
        leads = {own: lead for own, lead in leads.items() if lead < 0 or not own.family.transform.continuous}
    redrawn = [own for own in joint.redrawn if own.variable in needed or own in leads]
    return replace(joint, redrawn=redrawn) if redrawn else None


def _energy_score(basis: Basis, variable: int, draws: Floats, truth: Floats) -> Floats:
    """The CRPS of a number's score, with its contrasts if any, or a category's Brier score.

    The two halves of the draws are independent.
    """

    def apart(some: Floats, others: Floats) -> Floats:
        if is_nominal(basis.transforms[variable]):
            return np.not_equal(some, others).astype(float)
        difference = basis.of(variable, some) - basis.of(variable, others)
        distance: Floats = np.linalg.norm(difference[..., basis.transforms[variable].continuous :], axis=-1)
        return distance

    score: Floats = (apart(draws, truth) - apart(draws, np.roll(draws, len(draws) // 2, 0)) / 2).mean(0)
    return score
