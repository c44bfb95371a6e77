"""The plan of a fit: its switches and its networks' sizes, from the table's shape. docs/plan.md has their gains.

The switches come first, since the transforms depend on them and the sizes on the transforms.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from missdiff.masked.autoregressive import AutoregressiveShape
from missdiff.masked.network import Architecture
from missdiff.nn.holdout import MOST_HELD_OUT
from missdiff.nn.training import Schedule
from missdiff.schema.variable import Floats
from missdiff.settings import Settings
from missdiff.transforms.contrasts import count_scores
from missdiff.transforms.table import Transform

# Each size is given at these row counts, is interpolated between them on a log scale, and is constant beyond.
ROWS = (1000, 10_000, 30_000)
MOST_FACTORS, MOST_SMCFCS_EFFECTS = 32, 150
# What trains at once, within memory. EM holds a factors × factors matrix for each row and member.
MOST_TRAINING_CELLS = 40_000_000
EM_FLOATS_PER_MEMBER, MOST_EM_FLOATS = 1_200_000, 60_000_000


@dataclass(frozen=True)
class Switches:
    held_out: int  # people, for early stopping; in an ensemble, each member's lightest rows
    contrasts: bool  # whether the factor model sees a category level by level
    inverse_probability_weights: bool  # they are all 1 unless missingness is found to depend on the values
    sparse: bool  # whether training favours observed inputs, if missingness hardly depends on the values
    synthesis: bool  # False spares the work that only synthetic rows need
    restraint: float  # from 0 to 1, on the network that makes synthetic rows
    calibration: bool
    most_smcfcs_effects: int  # a table with more main effects gets no SMC-FCS step


@dataclass(frozen=True)
class ScoreShape:
    width: int
    depth: int


@dataclass(frozen=True)
class NetworkPlan[Shape]:
    shape: Shape
    schedule: Schedule
    batch: int


@dataclass(frozen=True)
class FitPlan:
    """A network that the fit does not train is None."""

    training_rows: int
    switches: Switches
    em_rows: int = 0  # for the factor model
    em_iterations: int = 0
    any_order: NetworkPlan[Architecture] | None = None  # its `members` are those that train at once
    autoregressive: NetworkPlan[AutoregressiveShape] | None = None
    score: NetworkPlan[ScoreShape] | None = None

    def __str__(self) -> str:
        def lines(part: dict[str, object], indent: str) -> list[str]:
            found = []
            for name, value in part.items():
                if isinstance(value, dict):
                    found += [f"{indent}{name}:", *lines(value, indent + "  ")]
                elif value is not None:
                    found.append(f"{indent}{name}: {round(value, 4) if isinstance(value, float) else value}")
            return found

        return "\n".join(lines({"Plan": asdict(self)}, ""))


class _Table(NamedTuple):
    rows: int
    variables: int
    numbers: int
    classes: int
    scores: int

    @property
    def factors(self) -> int:
        return max(0, min(self.scores - 1, MOST_FACTORS))

    def by_rows(self, *sizes: float) -> float:
        return float(np.interp(math.log(self.rows), np.log(ROWS), sizes))

    def per_number(self, *sizes: float, least: int) -> int:
        """Past twenty numbers, the mixture components and the Fourier features share a fixed budget."""
        return max(least, round(self.by_rows(*sizes) * min(1, 20 / max(self.numbers, 1))))


def training_rows(values: Floats) -> int:
    return min(len(values), MOST_TRAINING_CELLS // values.shape[1])


def choose_switches(values: Floats, people: int, settings: Settings, members: int) -> Switches:
    """`people` counts those of the training rows, and is the number of these rows where each is a person."""
    rows, observed = training_rows(values), float(np.mean(~np.isnan(values)))
    masked, ensemble = settings.method == "unmask", members > 1
    synthesis = not (ensemble or settings.impute_only)
    # A handful of rows can spare none, and then a short schedule is the only guard against overfitting.
    held_out = min(MOST_HELD_OUT, round(4 * people**0.5), people // 6) if rows >= 30 else 0
    return Switches(
        held_out=rows // 3 if ensemble else held_out,
        # With more rows, and more that two columns share, the networks learn categories well enough alone.
        contrasts=rows <= 3000 or rows * observed**2 <= 1000,
        inverse_probability_weights=masked,
        sparse=masked and not ensemble and observed < 0.4,
        synthesis=synthesis,
        restraint=float(np.interp(math.log(people), np.log([250, 1200]), [1, 0])) * (masked and synthesis),
        calibration=masked and synthesis,
        most_smcfcs_effects=MOST_SMCFCS_EFFECTS * ensemble,
    )


def make_plan(
    switches: Switches, transforms: Sequence[Transform], rows: int, settings: Settings, members: int
) -> FitPlan:
    numbers, classes = sum(t.continuous for t in transforms), sum(len(t.shares) for t in transforms)
    table, effort = _Table(rows, len(transforms), numbers, classes, count_scores(transforms)), settings.effort
    if settings.method == "score":
        return FitPlan(rows, switches, score=_score(table, effort))
    if members > 1:
        floats_per_row = (table.factors + 4) ** 2
        em_rows = min(rows, max(EM_FLOATS_PER_MEMBER // floats_per_row, 2000), 50_000)
        at_once = min(MOST_TRAINING_CELLS // (rows * table.variables), MOST_EM_FLOATS // (em_rows * floats_per_row))
        em_iterations = round(table.by_rows(30, 20, 6))  # in a long table they see only a sample of the rows
        return FitPlan(rows, switches, em_rows, em_iterations, _ensemble(table, effort, min(members, max(at_once, 1))))
    em_rows, em_iterations = (int(table.by_rows(4000, 4000, 8000)), 20) if table.factors < 20 else (3000, 12)
    plan = FitPlan(rows, switches, min(rows, em_rows), em_iterations, any_order := _any_order(table, effort))
    if switches.synthesis and (autoregressive := _autoregressive(table, effort)):
        return replace(plan, autoregressive=restrained(autoregressive, switches.restraint))
    return replace(plan, any_order=restrained(any_order, switches.restraint))


def _any_order(table: _Table, effort: float) -> NetworkPlan[Architecture]:
    width = _multiple(16, table.by_rows(64, 96, 96) * max(effort, 1) ** 0.15 * (1.33 if table.variables > 100 else 1))
    shape = Architecture(
        members=1,
        width=width,
        inner=width,
        depth=2 + (effort >= 3),
        components=table.per_number(6, 8, 8, least=2),
        frequencies=table.per_number(4, 5, 5, least=1),
        factors=table.factors,
    )
    schedule = Schedule(
        # In a small table with many numbers the factor model leaves little that the rows could teach.
        steps=_steps(table.by_rows(220, 1000, 1100) * (1 if table.rows > 60 * table.numbers else 0.4), effort),
        learning_rate=table.by_rows(0.012, 0.005, 0.005),
        weight_decay=table.by_rows(0.2, 0.1, 0.1),
        rounds=_rounds(10, effort),
        longest_rotated_side=max(width, round(table.by_rows(192, 100, 100))),
    )
    return NetworkPlan(shape, schedule, _multiple(32, table.by_rows(128, 512, 512)))


def _autoregressive(table: _Table, effort: float) -> NetworkPlan[AutoregressiveShape] | None:
    frequencies = table.per_number(5, 7, 7, least=2)
    # It joins every input to every variable, which grows with the square of a table's width.
    connections = table.variables * (table.classes + 2 * table.scores + 2 * frequencies * table.numbers)
    if connections > 80_000 or table.rows < max(100, 30 * table.numbers):
        return None
    shape = AutoregressiveShape(
        width=_multiple(8, table.by_rows(24, 32, 32) * max(effort, 1) ** 0.15),
        depth=1 if table.rows < 3000 else 2,
        components=table.per_number(6, 8, 8, least=4),
        frequencies=frequencies,
    )
    rounds = _rounds(10, effort) * 4 // 5  # it joins once the any-order network can impute
    schedule = Schedule(
        steps=_steps(table.by_rows(100, 700, 720), effort),
        learning_rate=table.by_rows(0.02, 0.016, 0.013),
        weight_decay=0.1,
        rounds=rounds,
        # One variable's held-out loss is noisy, so a slight rise still keeps the later weights, which have had the
        # lower learning rate. Not in a small table, whose rows are the easiest to memorise.
        tolerance=table.by_rows(0.0, 0.04, 0.04) / rounds,
        longest_rotated_side=100,
    )
    return NetworkPlan(shape, schedule, _multiple(32, table.by_rows(128, 256, 320)))


def _ensemble(table: _Table, effort: float, members: int) -> NetworkPlan[Architecture]:
    """Small networks, at a high rate with no weight decay, trained past the point at which they would predict best.

    Regularisation flattens interactions and curves, and no number of imputations averages that bias away. Variance,
    on the other hand, shows between the imputations, where Rubin's rules count it.
    """
    width, depth, components, frequencies, rate = (48, 2, 5, 2, 0.012) if table.rows >= 3000 else (32, 1, 3, 0, 0.03)
    shape = Architecture(members, width, width, depth, components, frequencies, table.factors)
    steps = _steps(min(30 + 3.5 * table.rows**0.5, 300), effort)
    schedule = Schedule(steps, rate, weight_decay=0.0, rounds=5, patience=1, longest_rotated_side=100)
    return NetworkPlan(shape, schedule, batch=32 * min(max(table.rows // 64, 2), 10))


def _score(table: _Table, effort: float) -> NetworkPlan[ScoreShape]:
    width, batch, steps = (64, 256, 500) if table.rows < 5000 else (128, 512, 700)
    # Most of this loss is noise that no network removes, so a round without progress says little. Early weights
    # often score as well as the last, but draw weaker relations, so a slight rise is let pass, except in a small table.
    tolerance = table.by_rows(0.0, 0.04, 0.04)
    schedule = Schedule(_steps(steps, effort), learning_rate=5e-3, weight_decay=0.05, patience=5, tolerance=tolerance)
    return NetworkPlan(ScoreShape(width, depth=2), schedule, batch)


def restrained[MaskedShape: (Architecture, AutoregressiveShape)](
    plan: NetworkPlan[MaskedShape], restraint: float
) -> NetworkPlan[MaskedShape]:
    """Fewer and smaller steps, and fewer Fourier features, against membership inference.

    Early stopping keeps the weights that predict best, and those still fit their training rows closely enough for a
    nearest-neighbour test to tell who was in a table of few people.
    """
    steps, rate = _steps(plan.schedule.steps, 1 - 0.7 * restraint), plan.schedule.learning_rate * (1 - 0.9 * restraint)
    shape = replace(plan.shape, frequencies=round(restraint + (1 - restraint) * plan.shape.frequencies))
    return NetworkPlan(shape, replace(plan.schedule, steps=steps, learning_rate=rate), plan.batch)


def _multiple(of: int, near: float) -> int:
    return of * max(1, round(near / of))


def _steps(steps: float, effort: float) -> int:
    return max(20, round(steps * effort))


def _rounds(rounds: float, effort: float) -> int:
    """Each round may impute the training rows anew, which is a fixed cost and the main guard against memorising."""
    return max(4, round(rounds * effort**0.7))
