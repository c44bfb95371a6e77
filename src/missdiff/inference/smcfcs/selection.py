"""Whether a table gets the SMC-FCS step, and for which variables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from missdiff.inference.ensemble import ROWS_TO_TRUST_THE_BOOTSTRAP, with_more_contrasts
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.smcfcs.basis import Basis, is_nominal
from missdiff.inference.smcfcs.covariates import covariate_family
from missdiff.inference.smcfcs.families import can_draw, normal_on
from missdiff.inference.smcfcs.joint import JointModel
from missdiff.inference.smcfcs.search import find_outcomes
from missdiff.inference.smcfcs.stated import stated_outcome
from missdiff.inference.smcfcs.survival import find_survival
from missdiff.inference.smcfcs.validation import validated
from missdiff.masked.method import MaskedDiffusion
from missdiff.missingness.tails import Tails
from missdiff.nn.distribution import Predictive
from missdiff.nn.interface import TrainingTask, cells_of
from missdiff.nn.training import Monitor
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats
from missdiff.transforms.categorical import CategoricalTransform
from missdiff.transforms.contrasts import count_scores
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform

MOST_ROWS_TO_SEARCH = 3000
MOST_EFFECTS_TIMES_ROWS_WITH_CONTRASTS = 1_000_000
EM_ITERATIONS_TO_START = 10
ROWS_PER_UNPROVEN_EFFECT, LEAST_EVIDENCE = 40, 2.0
FEWEST_AUXILIARY_EFFECTS, ROWS_PER_EFFECT_BESIDE_A_FORMULA = 10, 8


def select_joint_model(
    method: MaskedDiffusion, task: TrainingTask, stated: BoundFormula | None, tails: Tails | None
) -> JointModel | None:
    """The regressions to redraw from, or None where the networks alone do as well."""
    missing, hidden = np.isnan(task.values), list(task.constraints.auxiliaries)
    incomplete = (missing & ~task.constraints.inapplicable(task.values)).sum(0) > 0
    transforms = list(task.transforms)
    for j, transform in _on_their_tails_scales(task, tails):
        transforms[j], incomplete[j] = transform, True
    basis = Basis(transforms, task.values, set(range(len(transforms))) - set(hidden))
    most = task.plan.switches.most_smcfcs_effects
    if not incomplete.any() or (len(basis.as_values) > most and not stated):
        return None
    filled = method.fill(task.values[:MOST_ROWS_TO_SEARCH], task.decoder, task.rng)
    free, needed = ~_pinned_by_rules(task.constraints, filled[0]), list(stated.variables.values()) if stated else []
    if hidden and needed:
        # A formula counts for more than the nearly exact structure that a hidden variable keeps.
        shown = np.where(np.isin(np.arange(len(free)), hidden), np.nan, filled[0])
        free[needed] = ~_pinned_by_rules(task.constraints, shown)[needed]
    used = _with_auxiliaries(basis, needed, filled[0], missing[: filled.shape[1]], free, most) if stated else basis.used
    # The regressions have room for more contrasts than the factor model, and always have those of a category.
    ordered = [j for j in used if not is_nominal(task.transforms[j])]
    affordable = min(most, MOST_EFFECTS_TIMES_ROWS_WITH_CONTRASTS // len(missing))
    room = max(affordable - basis.main_effects(basis.as_values, used).shape[1], 0)
    basis = Basis(with_more_contrasts(transforms, task.values, ordered, room), task.values, used)
    # Neighbouring rows come from different members, so that no member's quirks pass for evidence.
    rows = np.arange(filled.shape[1])
    members = (rows + np.arange(min(len(filled), MOST_ROWS_TO_SEARCH // len(rows)))[:, None]) % len(filled)
    completions, wanted = filled[members, rows], incomplete & free
    if stated:
        basis, known = stated_outcome(stated, basis, completions[0])
        wanted[_never_redrawn(stated)] = False
    else:
        known = find_survival(basis, completions[0], ~missing)
    # As an outcome, a variable that must be redrawn would lose its point masses.
    eligible = free & [j not in needed or can_draw(transform) for j, transform in enumerate(transforms)]
    basis, outcomes = find_outcomes(basis, completions, ~missing[rows], eligible, known)
    has_rows = (~missing).sum(0).min() > ROWS_TO_TRUST_THE_BOOTSTRAP * len(basis.as_values)
    # Without contrasts in its factor model, a network shrinks the differences between levels.
    has_contrasts = count_scores(_with_all_contrasts(task, basis)) == count_scores(task.transforms)
    if not outcomes and has_rows and has_contrasts:
        return None
    joint = JointModel.around(basis, outcomes, task.values, wanted, needed)
    return validated(joint, partial(_predict, method), filled, task, needed)


def redraws_everything(task: TrainingTask, stated: BoundFormula | None) -> bool:
    """Whether it is certain in advance that no missing value keeps the networks' draw."""
    redrawn = set(stated.variables.values()) - set(_never_redrawn(stated)) if stated else set()
    return bool(stated) and all(
        j in redrawn
        and task.constraints.is_free(j)
        and covariate_family(task.transforms[j], task.values[:, j], needed=True)
        for j in np.flatnonzero(np.isnan(task.values).any(0)).tolist()
    )


def for_starting_values(task: TrainingTask) -> TrainingTask:
    """With no time to train, which leaves the ensemble its factor models."""
    return replace(task, plan=replace(task.plan, em_iterations=EM_ITERATIONS_TO_START), monitor=Monitor(deadline=0.0))


def _never_redrawn(stated: BoundFormula) -> list[int]:
    """A baseline hazard that jumps at its stratum's events cannot say how likely another time or stratum is."""
    formula = stated.model.formula
    return [
        stated.variables[name] for name in (*formula.outcome_columns, *formula.strata_columns)
    ] * formula.is_survival


def _on_their_tails_scales(task: TrainingTask, tails: Tails | None) -> Iterator[tuple[int, Transform]]:
    """The censored variables' transforms. Those of the networks have the shape of a single draw from the tail."""
    for feature in tails.censored if tails else ():
        transform, column = task.transforms[feature.variable], task.values[:, feature.variable]
        if isinstance(transform, NumericTransform) and (
            normal := normal_on(feature.of, transform, column[~np.isnan(column)])
        ):
            yield feature.variable, normal.transform


def _with_auxiliaries(
    basis: Basis, needed: list[int], rows: Floats, missing: Flags, free: Flags, most_effects: int
) -> list[int]:
    """The formula's variables, and as many as there is room for of those that say most about its incomplete ones.

    With few rows each needless effect shrinks the estimates a little, so there they need some evidence. A variable
    that the rules settle is left out, or a copy of the outcome would explain it away.
    """
    columns, evidence = basis.expand(rows), np.zeros(len(basis))
    for j in (j for j in needed if missing[:, j].any() and not missing[:, j].all()):
        # Partial correlations given the formula's other variables, as z statistics.
        seen = columns[~missing[:, j]]
        given = seen[:, np.isin(basis.owner, [-1, *needed]) & (basis.owner != j)]
        residual = seen - given @ np.linalg.lstsq(given, seen)[0]
        residual /= np.linalg.norm(residual, axis=0) + 1e-6
        correlation = np.abs(residual.T @ residual[:, basis.owner == j]).max(1, initial=0)
        evidence = np.maximum(evidence, correlation * len(seen) ** 0.5)
    strength = {j: evidence[basis.owner == j].max(initial=0) for j in basis.used if free[j] and j not in needed}
    has_rows = len(rows) >= ROWS_PER_UNPROVEN_EFFECT * len(basis.as_values) or not evidence.any()
    others = sorted((j for j in strength if has_rows or strength[j] > LEAST_EVIDENCE), key=lambda j: -strength[j])
    room = min(max(most_effects, FEWEST_AUXILIARY_EFFECTS), len(rows) // ROWS_PER_EFFECT_BESIDE_A_FORMULA)
    used = list(needed)
    for j in others:
        if (effects := int((basis.owner[basis.as_values] == j).sum())) <= room:
            room -= effects
            used.append(j)
    return used


@torch.no_grad()
def _predict(method: MaskedDiffusion, variable: int, filled: Floats) -> Predictive:
    """The variable's distribution given all the rest, in each member's own rows."""
    given = torch.arange(len(method.transforms), device=method.device)[:, None] != variable
    cells, network = cells_of(method.transforms, filled, method.device), method.network
    return network.forward(cells, given.expand(len(filled), -1, -1)).of_variable(network.layout, variable)


def _with_all_contrasts(task: TrainingTask, basis: Basis) -> list[Transform]:
    """The transforms that a factor model would need to see all that the regressions see."""
    return [
        transform.level_by_level(column)
        if isinstance(transform, CategoricalTransform) and is_nominal(transform)
        else transform
        for transform, column in zip(basis.transforms, task.values.T, strict=True)
    ]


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
