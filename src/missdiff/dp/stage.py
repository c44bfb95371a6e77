"""The private stage from end to end: a real table goes in, and a `Release` comes out."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from missdiff.dp.columns import UNMODELLED, Column, Plan, measure_column
from missdiff.dp.files import UNTYPED
from missdiff.dp.guarantee import DEFAULT_DELTA, MOST_EPSILON, Guarantee
from missdiff.dp.joint import Levels, draw_atoms, measure_joint
from missdiff.dp.ledger import Ledger, noise_sd
from missdiff.dp.margins import Allowance
from missdiff.dp.mixture import Mixture
from missdiff.dp.people import find_group, is_in_doubt, may_be_a_key, one_row_each, refuse_repeats
from missdiff.errors import MissDiffError
from missdiff.schema.headers import names_of
from missdiff.schema.table import declared_kinds
from missdiff.schema.variable import Flags, Indices
from missdiff.settings import Progress, Settings
from missdiff.wording import choose_from

# Shares of the budget. The relations between columns get what is left.
ROWS_SHARE, REPEATS_SHARE, COLUMNS_SHARE = 0.01, 0.02, 0.35
FEWEST_PEOPLE_IN_SDS = 20
DELTA_TIMES_PEOPLE = 0.1  # the most that the default delta allows
MOST_COLUMNS = 200


@dataclass(frozen=True)
class Release:
    """All that leaves the stage. It is a function of public facts and of the ledger's noisy answers."""

    guarantee: Guarantee
    people: int
    columns: list[Column]
    levels: list[Levels]
    mixture: Mixture

    def draw(self, rows: int, rng: np.random.Generator) -> list[tuple[Column, tuple[Indices, Flags]]]:
        """Each column with every row's atom, and whether that value is missing."""
        drawn = iter(draw_atoms(self.mixture, self.levels, rows, rng))
        nothing = np.zeros(rows, np.intp), np.zeros(rows, bool)
        return [(column, next(drawn) if column.margin else nothing) for column in self.columns]


def release(frame: pd.DataFrame, settings: Settings, rng: np.random.Generator, progress: Progress | None) -> Release:
    """`rng` serves only what follows the noise."""
    assert settings.epsilon is not None
    epsilon, delta = float(settings.epsilon), float(settings.delta or DEFAULT_DELTA)
    if settings.time is not None and settings.time is not False:
        raise MissDiffError("A private model draws one row for each person, with no order in time. Leave out time.")
    group, untyped = find_group(frame, settings.group), UNTYPED in frame.attrs
    plans = _plans(frame, settings, group)
    ledger = Ledger(epsilon, delta)
    # A library's warning about an overflow or the like would tell of a real cell.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        frame = one_row_each(frame, group)
        people = round(ledger.total("rows", len(frame), ROWS_SHARE * ledger.rho))
        if settings.delta is None and delta * people > DELTA_TIMES_PEOPLE:
            ledger.tighten(DELTA_TIMES_PEOPLE / people)
        rho = COLUMNS_SHARE * ledger.rho / sum(plan.usual_cost for plan in plans)
        _refuse_size(people, round(FEWEST_PEOPLE_IN_SDS * noise_sd(rho)), epsilon, settings.delta, group)

        allowance = Allowance(ledger, rho, ledger.delta / len(plans), people)
        columns, atoms, ranks = [], [], {}
        for plan, (_, series) in zip(plans, frame.items(), strict=True):
            column, own_atoms, ranks[plan.name] = measure_column(plan, series, allowance, untyped)
            columns.append(column)
            atoms += [own_atoms] * bool(column.margin)
        if is_in_doubt(settings.group, group):
            keys = [c.plan.name for c in columns if c.kind == "identifier" or may_be_a_key(c.plan.name)]
            whole = [column.plan.name for column in columns if column.is_whole]
            refuse_repeats(ledger, ranks, keys, whole, REPEATS_SHARE * ledger.rho)
        levels = [Levels.of(column.margin, column.ordered, len(atoms)) for column in columns if column.margin]
        if not levels:
            raise MissDiffError(
                f"At epsilon {epsilon:g}, no column has values that enough people share to stand out from the noise. "
                "Use more rows, fewer columns or a larger epsilon."
            )
        tell = progress or (lambda *_: None)
        mixture = measure_joint(ledger, levels, atoms, people, rng, lambda *done: tell("Counting with noise", *done))
    return Release(Guarantee(epsilon, delta, group, ledger.spent()), people, columns, levels, mixture)


def _plans(frame: pd.DataFrame, settings: Settings, group: str | None) -> list[Plan]:
    names = names_of(frame.columns)
    kinds = declared_kinds(frame.columns, names, settings.columns or {})
    if not isinstance(settings.bounds or {}, Mapping):
        raise MissDiffError('bounds must map columns to ranges or labels, as in bounds={"age": (0, 120)}.')
    bounds = {str(name): given for name, given in (settings.bounds or {}).items()}
    for name in bounds:
        if name not in names:
            raise MissDiffError(
                f"Bounds are given for {name!r}, but there is no such column. {choose_from(name, names, 'columns')}"
            )
    plans = [
        Plan.of(name, dtype, "identifier" if name == group and kind != "ignore" else kind, bounds.get(name))
        for name, dtype, kind in zip(names, frame.dtypes, kinds, strict=True)
    ]
    if not 0 < (count := sum(plan.kind not in UNMODELLED for plan in plans)) <= MOST_COLUMNS:
        raise MissDiffError(
            f"The table has {count:,} columns to learn, and differential privacy takes 1 to {MOST_COLUMNS}. "
            "They share one budget, so keep the ones that you need."
        )
    return plans


def _refuse_size(people: int, fewest: int, epsilon: float, delta: float | None, group: str | None) -> None:
    counted = f"about {max(people, 0):,} {f'people in {group!r}' if group else 'rows'} (a noisy count)"
    if people < fewest:
        larger = " or a larger epsilon" * (epsilon < MOST_EPSILON)
        raise MissDiffError(
            f"The table is too small for epsilon {epsilon:g}: it has {counted}, and with these columns the noise "
            f"would drown fewer than {fewest:,}. Use more people{larger}, or leave columns out."
        )
    if delta and delta * people >= 1:
        raise MissDiffError(
            f"delta {delta:g} is too large for {counted}: it would allow someone's row to be published whole. "
            f"Give one of {10.0 ** -np.ceil(np.log10(10 * people)):g} or less (--delta; in Python, delta=)."
        )
