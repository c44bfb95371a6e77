"""Everything that a fit learns, and the steps by which it is learned."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
import torch

from missdiff.conditions import beyond_the_range, conditions
from missdiff.errors import MissDiffError
from missdiff.fitted import FittedTable, Request
from missdiff.frames import to_pandas
from missdiff.groups.grouping import Grouping
from missdiff.groups.state import GroupedState
from missdiff.groups.training import Trainer
from missdiff.host import isolated
from missdiff.inference.ensemble import ensemble_transforms, fit_ensemble
from missdiff.inference.formula import Formula
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.multilevel.study import find_centres, find_study
from missdiff.inference.smcfcs.augmentation import Smcfcs
from missdiff.inference.smcfcs.selection import for_starting_values, redraws_everything
from missdiff.masked.method import MaskedDiffusion
from missdiff.missingness.patterns import MissingnessModel
from missdiff.missingness.positivity import redraw_behind_lifted_gates
from missdiff.missingness.propensity import MOST_ROWS as MOST_ROWS_FOR_GAPS
from missdiff.missingness.tails import Tails
from missdiff.nn.hardware import choose_device
from missdiff.nn.interface import Method, TrainingTask, completed_in_time
from missdiff.nn.training import Monitor
from missdiff.notices import about_the_table, beyond_the_data
from missdiff.plan import choose_switches, make_plan, training_rows
from missdiff.privacy.holders import Holders
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.schema.variable import Bounds, Floats, Indices
from missdiff.score.method import Score
from missdiff.settings import Progress, Settings
from missdiff.synthesis import RealRows, draw_rows
from missdiff.transforms.calibration import Calibrator, misdrawn
from missdiff.transforms.decoder import Decoder, Shifts
from missdiff.transforms.plausibility import plausible_ranges
from missdiff.transforms.table import Transform, fit_transforms, spans

METHOD_CLASSES: dict[str, type[Method]] = {"unmask": MaskedDiffusion, "score": Score}

FEWEST_PEOPLE_TO_SPLIT = 6
DRAWS_TO_CALIBRATE = 2000, 4000
CELLS_TO_CALIBRATE = 200_000
GRACE = 1.1  # of `max_seconds`, by when the steps after training must end
PROGRESS_TICKS = 1000
RULES_SHARE = 0.25  # of `max_seconds`, at the most
TRANSFORMS_SHARE = 0.1  # of the time that is left then
ENSEMBLE_SHARE = 0.6  # of a multiple imputation's time; SMC-FCS has the rest


@dataclass(frozen=True)
class FittedState(FittedTable):
    """Of independent rows."""

    sampling_transforms: list[Transform]  # the transforms, calibrated for synthetic rows
    method: Method
    gap_model: MissingnessModel | None  # None in a multiple imputation
    by_person: bool = False  # whether the hold-out and the bootstrap drew people
    training_rows: int = 0  # fewer than `rows` in a very long table; not in a file
    smcfcs: Smcfcs | None = None  # the step after the networks in a multiple imputation
    bounds: Bounds = field(default_factory=dict)  # of the one table that a multiple imputation fills

    def synthesize(self, request: Request, rng: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
        if request.groups is not None:
            raise MissDiffError(
                "This model has no groups. Ask for a number of rows, or fit again and name the column that tells "
                'whose each row is (--group NAME; in Python, group="NAME").'
            )
        known = conditions(self, request.n, request.given, rng)
        rows, faults = draw_rows(self, known, request.gaps, request.checks, rng)
        beyond = beyond_the_data(self.schema, beyond_the_range(self, known))
        return self.schema.decode(rows, rng, request.start), [*beyond, *faults]

    def impute(self, frame: pd.DataFrame, values: Floats, rng: np.random.Generator | None) -> Floats:
        return self.best_guess(values) if rng is None else self.fill(values, rng)[0]

    def describe_rows(self, *, found: bool) -> list[str]:
        return self.schema.people_notes() * found

    @property
    def missingness(self) -> MissingnessModel:
        assert self.gap_model, "a multiple imputation is neither sampled nor saved"
        return self.gap_model

    @cached_property
    def for_sampling(self) -> Decoder:
        constraints = self.structure.constraints(spans(self.transforms, protect=True), protect=True)
        return Decoder(self.sampling_transforms, constraints)

    def draw(self, known: Floats, rng: np.random.Generator) -> Floats:
        """Synthetic rows that hold the `known` cells."""
        filled: Floats = self._complete(known, lambda rows: self.method.sample(rows, self.for_sampling, rng), rng)[0]
        return filled

    def fill(self, values: Floats, rng: np.random.Generator, shifts: Shifts | None = None) -> Floats:
        """Each member's imputations: (members, rows, variables)."""

        def impute(rows: Floats, bounds: Bounds | None = None) -> Floats:
            filled = self.method.fill(rows, self.for_imputing, rng, shifts)
            if self.smcfcs:
                missing = np.isnan(rows if rows.ndim == 2 else rows[0])
                self.smcfcs.redraw(filled, missing, self.for_imputing.constraints, rng, shifts, bounds or {})
            return filled

        filled = impute(self.uncensored(values, self.bounds, rng), self.bounds) if self.bounds else impute(values)
        return redraw_behind_lifted_gates(self.structure, self.transforms, values, filled, impute, rng)

    def best_guess(self, values: Floats) -> Floats:
        def guess(rows: Floats) -> Floats:
            return self.method.best_guess(rows.reshape(rows.shape[-2:]), self.for_imputing)[None]

        filled: Floats = self._complete(values, guess, None)[0]
        return filled

    def _complete(self, values: Floats, fill: Callable[[Floats], Floats], rng: np.random.Generator | None) -> Floats:
        return redraw_behind_lifted_gates(self.structure, self.transforms, values, fill(values), fill, rng)

    @cached_property
    def for_imputing(self) -> Decoder:
        return Decoder(self.method.transforms, self.imputing_constraints)


@overload
def learn(
    table: Any,
    settings: Settings,
    rng: np.random.Generator,
    progress: Progress | None,
    *,
    holders: Holders | None = None,
    structure: Structure | None = None,
) -> FittedTable: ...
@overload
def learn(
    table: Any,
    settings: Settings,
    rng: np.random.Generator,
    progress: Progress | None,
    members: int,
    formula: Formula | None,
    by: Hashable = None,
) -> FittedState: ...
def learn(
    table: Any,
    settings: Settings,
    rng: np.random.Generator,
    progress: Progress | None = None,
    members: int = 1,
    formula: Formula | None = None,
    by: Hashable = None,
    holders: Holders | None = None,
    structure: Structure | None = None,
) -> FittedTable:
    """Fit one model, or several `members` that each weigh the rows by a Bayesian bootstrap of their own.

    Where the rows form groups, or are imputed apart `by` a column, the members are chains of mixed regressions.
    """
    started = time.perf_counter()
    frame, container = to_pandas(table)
    schema = Schema.infer(frame, settings.columns, settings.rare, settings.group, holders)
    if not schema.variables:
        raise MissDiffError(
            "The table has no column to learn from: each is empty, an identifier, free text or ignored. "
            'If a guess is wrong, name the kind, as in columns={"code": "category"} or --column code=category.'
        )
    values = schema.encode(frame)
    device = choose_device(settings.device)
    takes_groups = members == 1 and settings.method == "unmask"
    grouping = Grouping.find(frame, schema, values, settings.group, settings.time) if takes_groups else None
    structure = structure or Structure.find(
        values,
        schema,
        rules=[settings.rules] if isinstance(settings.rules, str) else settings.rules or (),
        find_rules=settings.find_rules and settings.method == "unmask",
        not_applicable=settings.not_applicable,
        deadline=None if settings.max_seconds is None else started + RULES_SHARE * settings.max_seconds,
    )
    structure = holders.own_structure(structure, schema) if holders else structure
    stated = BoundFormula.of(formula, schema, values) if formula else None
    people = schema.people(frame)
    real_rows = RealRows(structure, values, people) if members == 1 else None
    bounds = schema.bounds(frame)
    if tails := Tails.fit(schema.variables, values, bounds, members, rng) if bounds else None:
        values = tails.draw(values, bounds, rng)[0]
    values = structure.extend(values, "train")
    gaps = int((np.isnan(values) & ~structure.inapplicable(values))[:, schema.first_variables].sum())
    notices = tuple(about_the_table(frame, schema, structure))
    monitor = Monitor(
        # The rest of the time is for what follows the training.
        deadline=None if settings.max_seconds is None else started + 0.93 * settings.max_seconds,
        progress=progress and (lambda done: progress("Learning", int(done * PROGRESS_TICKS), PROGRESS_TICKS)),
    )
    if members > 1 and (centres := find_centres(schema, structure, values, settings, by)):
        return learn(table, replace(settings, group=centres), rng, progress, members, formula, by)
    if members > 1 and (study := find_study(frame, schema, settings, by)):
        from missdiff.inference.multilevel.fitted import learn_study  # which extends FittedState

        with isolated():
            read = frame, container, schema, structure, values, bounds, stated
            return replace(learn_study(study, *read, settings, members, monitor, rng), tails=tails)
    if grouping:
        trainer = Trainer(settings, device, monitor, rng, holders=holders)
        grouped = GroupedState.fit(frame, container, schema, structure, grouping, values, trainer)
        return replace(grouped, gaps=gaps, real_rows=real_rows, notices=notices, tails=tails)
    chosen = rng.permutation(len(values))[: training_rows(values)]
    clusters = _people_to_split(people, chosen)
    switches = choose_switches(values, len(chosen) if clusters is None else int(clusters.max()) + 1, settings, members)
    if holders:
        transforms = holders.fit_transforms(structure.variables, values, settings.rare, rng, switches.contrasts)
    else:
        is_late = monitor.stage(0, TRANSFORMS_SHARE).is_late
        transforms = fit_transforms(
            structure.variables, values, people, settings.rare, rng, switches.contrasts, is_late
        )
    constraints = structure.constraints(
        spans(transforms, protect=False), protect=False, plausible=plausible_ranges(transforms)
    )

    values, people = values[chosen], clusters
    for_networks = transforms if members == 1 else ensemble_transforms(transforms, values)
    plan = make_plan(switches, for_networks, len(values), settings, members)
    weights = np.ones((1, len(values))) if members == 1 else rng.exponential(size=(members, len(values)))
    weights = weights if people is None else weights[:, people]
    task = TrainingTask(values, weights, for_networks, constraints, plan, device, monitor, rng, people)
    # A caller may have switched gradients off for work of their own.
    with isolated(), torch.inference_mode(False), torch.enable_grad():
        if members == 1:
            method, smcfcs = METHOD_CLASSES[settings.method].fit(task, settings.method_options), None
        else:
            first = replace(task, monitor=monitor.stage(0, ENSEMBLE_SHARE))
            first = for_starting_values(first) if redraws_everything(task, stated) else first
            ensemble = fit_ensemble(first, settings.method_options)
            rest = replace(task, monitor=monitor.stage(ENSEMBLE_SHARE, 1))
            method, smcfcs = (
                ensemble,
                Smcfcs.fit(ensemble, rest, stated, tails, {j: ends[:, chosen] for j, ends in bounds.items()}),
            )
    learned = FittedState(
        container, schema, structure, transforms, transforms, method, None, rows=len(frame), gaps=gaps, tails=tails
    )
    learned = replace(learned, notices=notices, by_person=people is not None, training_rows=len(values), smcfcs=smcfcs)
    learned = replace(learned, bounds=bounds) if members > 1 else learned
    if members == 1:
        some = values[:MOST_ROWS_FOR_GAPS]
        finish = Monitor(None if settings.max_seconds is None else started + GRACE * settings.max_seconds)
        filled = completed_in_time(method, some, task, finish)
        gap_model = MissingnessModel.fit(transforms, some, filled, structure)
        learned = replace(learned, gap_model=gap_model, real_rows=real_rows, plan_summary=str(plan))
        if switches.calibration:
            learned, off = _calibrate(learned, filled, rng, finish)
            # Rules that each hold can together leave hardly any row possible, and so crowd the draws into a corner.
            if looser := structure.loosened(schema, off):
                left = None if settings.max_seconds is None else max(monitor.seconds_left(), settings.max_seconds / 10)
                return learn(
                    table, replace(settings, max_seconds=left), rng, progress, holders=holders, structure=looser
                )
    if progress:
        progress("Learning", PROGRESS_TICKS, PROGRESS_TICKS)
    return learned


def _calibrate(
    learned: FittedState, real: Floats, rng: np.random.Generator, monitor: Monitor
) -> tuple[FittedState, list[int]]:
    """Also returns the variables that are still far off. Those that the time does not suffice for stay as they are."""
    calibrator, rows = Calibrator(learned.for_sampling, real), np.clip(4 * len(real), *DRAWS_TO_CALIBRATE)
    empty = np.full((min(rows, max(CELLS_TO_CALIBRATE // real.shape[1], 500)), real.shape[1]), np.nan)
    off = []
    with suppress(TimeoutError):
        drawn = learned.method.within(monitor).sample(empty, calibrator, rng)[0]
        off = misdrawn(learned.transforms, learned.structure.finish(real), learned.structure.finish(drawn))
    return replace(learned, sampling_transforms=calibrator.transforms), off


def _people_to_split(people: Indices | None, rows: Indices) -> Indices | None:
    """Codes from 0 up for the people of these rows, unless they are too few to hold one out."""
    if people is None:
        return None
    distinct, codes = np.unique(people[rows], return_inverse=True)
    return codes if len(distinct) >= FEWEST_PEOPLE_TO_SPLIT else None
