"""Delta adjustment: the same members and random numbers with one column's fills moved, and its tipping point."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.inference.visits import Normal, Visits, covariate_design, study_of, visits_after, with_absent_cells
from missdiff.rules.propagation.constraints import Constraints
from missdiff.rules.relations import Linear
from missdiff.rules.structure import Structure
from missdiff.schema.series import spell
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats
from missdiff.wording import choose_from

if TYPE_CHECKING:
    from missdiff.fit import FittedState

SECONDS_PER_DAY = 86_400
HALVINGS = 7
# What `tipping_point` tries by default: in standard deviations, in two units of log-odds, or in factors of √2.
USUAL_DELTAS: Floats = np.array([-3, -2, -1, -0.5, 0.5, 1, 2, 3])
# A column's lowest or highest value is the end of its scale where this share of the values, and this many, lie on it.
SHARE_AT_AN_END, FEWEST_AT_AN_END = 0.01, 5
USUAL_CEILINGS, NEAR_A_CEILING = (1, 10, 100), 0.95


@dataclass(frozen=True, eq=False)
class Shift:
    """A departure from "missing at random".

    Attributes:
        variable: Whose imputed values move.
        delta: By how much, in the user's units, or by what factor if they `multiply`.
        rows: The rows whose imputations move.
        level: The class whose log-odds move, or None where the numbers themselves do.
        unit: What a delta of 1 adds to a value.
        visits: Those that the shift carries on to, if it does.
    """

    variable: int
    delta: float
    rows: Flags
    level: int | None
    clause: str
    unit: float = 1.0
    multiply: bool = False
    visits: Visits | None = None

    @classmethod
    def read(
        cls,
        learned: "FittedState",
        values: Floats,
        column: Any,
        delta: float,
        level: Any,
        where: Any,
        multiply: bool,
        carry: bool,
    ) -> list["Shift"]:
        """One for each of the columns that has gaps."""
        if not isinstance(delta, Real) or not math.isfinite(delta) or (multiply and delta <= 0):
            raise MissDiffError(f"delta must be a finite number{' above 0' * bool(multiply)}, not {delta!r}.")
        if level is not None and (multiply or carry):
            raise MissDiffError("A shift in log-odds can neither multiply nor carry on. Leave out those options.")
        named, (group, within) = variables_named(learned, column), rows_where(learned, values, where)
        if not named:
            raise MissDiffError("Name a column to shift.")
        study, shifts = study_of(learned), []
        missing = np.isnan(study.with_shared_values(values)) & ~learned.structure.inapplicable(values)
        for index in named:
            variable, rows = learned.schema.variables[index], group & missing[:, index]
            if study.groups is not None and index in study.constant:
                rows = np.isin(study.groups, study.groups[rows])
            if not rows.any():
                continue
            if level is not None:
                position, shown = _class_of(learned, index, level), f"{variable.name} = {spell(level)}"
                clause = f"the log-odds of an imputed {shown}{within} were shifted by {delta:+g}"
                shifts.append(cls(index, float(delta), rows, position, clause))
                continue
            if variable.kind != "number" or len(variable.support) == 2:
                example = learned.schema.show(index, variable.support[-1])
                raise MissDiffError(
                    f"Column {variable.name!r} holds labels. Say whose log-odds to shift, as in level={example!r}."
                )
            unit, units = (SECONDS_PER_DAY, " (in days)") if variable.unit == "date" else (1.0, "")
            if multiply and units:
                raise MissDiffError(f"Column {variable.name!r} holds dates, which cannot be multiplied.")
            visits = visits_after(learned, values, index, named) if carry else None
            ends = zip(("below", "above"), possible_range(learned, values, index), strict=True)
            limits = " or ".join(
                f"{side} {learned.schema.show(index, end)}" for side, end in ends if math.isfinite(end)
            )
            clause = (
                f"the imputed values of {variable.name}{units}{within} were "
                + (f"multiplied by {delta:g}" if multiply else f"shifted by {delta:+g}")
                + f" (but not {limits})" * bool(limits)
                + ", with each shift carried on to later imputed visits by their regressions on earlier ones" * carry
            )
            shifts.append(cls(index, float(delta), rows, None, clause, unit, multiply, visits))
        if not shifts:
            name = learned.schema.variables[named[-1]].name
            raise MissDiffError(f"Column {name!r} has no gap to fill{within}, so a shift would do nothing.")
        return shifts

    def apply(self, learned: "FittedState", values: Floats, drawn: Floats, filled: Floats, seed: int) -> Floats:
        """Move a number's imputations. `drawn` has them as they were before any such shift."""
        moves = np.zeros_like(filled)
        amount = (self.delta - 1) * filled[..., self.variable] if self.multiply else self.delta * self.unit
        moves[..., self.variable] = self.rows * amount
        if self.visits:
            moves = _carried(self.visits, learned, values, drawn, moves, seed)
        return settle(learned, values, filled, filled + moves, seed)


def draw(learned: "FittedState", values: Floats, seed: int, shifts: Sequence[Shift] = ()) -> Floats:
    """Every member's imputations, with the log-odds of the `shifts`. The same seed makes two such draws comparable."""

    def fill(active: Sequence[Shift]) -> Floats:
        log_odds = {shift.variable: np.zeros(len(learned.transforms[shift.variable].shares)) for shift in active}
        for shift in active:
            log_odds[shift.variable][shift.level] += shift.delta
        # Relative to the largest, and bounded, so that a huge delta does not round the predictions away.
        log_odds = {variable: np.maximum(added - added.max(), -200) for variable, added in log_odds.items()}
        return learned.fill(values, np.random.default_rng(seed), log_odds)

    if not shifts:
        return fill(())
    # A shift applies to all the rows of a draw, so there is a draw for each combination of groups.
    combinations, of_row = np.unique([shift.rows for shift in shifts], axis=1, return_inverse=True)
    filled = np.empty(0)
    for index, active in enumerate(combinations.T):
        drawn = fill([shift for shift, applies in zip(shifts, active, strict=True) if applies])
        filled = np.where((of_row.ravel() == index)[:, None], drawn, filled) if index else drawn
    return filled


def _carried(visits: Visits, learned: "FittedState", values: Floats, drawn: Floats, moves: Floats, seed: int) -> Floats:
    """Each imputed visit moves by its own shift, and by its regression on the earlier visits' moves."""
    known = visits.take(np.array([learned.structure.finish(copy) for copy in drawn]))
    design = covariate_design(visits, visits.baseline, learned.schema.variables, values, drawn)[0]
    root = Normal.draw(design, *with_absent_cells(known, known, known), np.random.default_rng([seed, 0])).root
    # With Σ = L Lᵀ, row t of −diag(L) L⁻¹ holds, left of the diagonal, the slopes of visit t on those before it.
    slopes = -root.diagonal(0, 1, 2)[..., None] * np.linalg.inv(root)
    moved, unobserved = np.nan_to_num(visits.take(moves)), np.isnan(visits.take(values))
    for t in range(1, moved.shape[2]):
        moved[..., t] += unobserved[:, t] * (moved[..., :t] @ slopes[:, t, :t, None])[..., 0]
    return visits.put(moves, visits.holds(np.isnan(values)), moved)


def settle(learned: "FittedState", values: Floats, before: Floats, after: Floats, seed: int) -> Floats:
    """Hold moved imputations to their possible values. On a grid each moves by whole steps, and as far on average."""
    settled, study = after.copy(), study_of(learned)
    for j in np.flatnonzero((after != before).any((0, 1))).tolist():
        variable, old, new = learned.schema.variables[j], before[..., j], after[..., j]
        if variable.kind == "number":
            chance = np.random.default_rng([seed, j + 1]).random(old.shape)
            chance = chance[:, study.groups] if j in study.constant else chance
            new = old + np.floor((new - old) / variable.step + chance) * variable.step if variable.step else new
            low, high = possible_range(learned, values, j)
            settled[..., j] = new = np.clip(new, np.minimum(old, low), np.maximum(old, high))
            _check_type(learned.schema, new[after[..., j] != old], j)
    _check_rules(learned.structure, before, settled)
    return settled


def possible_range(learned: "FittedState", values: Floats, index: int) -> tuple[float, float]:
    """The ends that a declared rule sets or that values pile up at; zero; and a ceiling, as 100, that they near."""
    variable, column = learned.schema.variables[index], study_of(learned).once_per_group(values)[:, index]
    observed = column[~np.isnan(column)]
    own = [rule for rule in learned.structure.declared if isinstance(rule, Linear) and set(rule.members) == {index}]
    if own:
        variables = [replace(v, support=()) if v is variable else v for v in learned.schema.variables]
        unbounded = np.repeat([[-np.inf], [np.inf]], len(variables), 1)
        constraints = Constraints(variables, own, (), unbounded, protect=False)
        limits = constraints.limits(index, np.full((1, len(variables)), np.nan))
        assert limits.low is not None and limits.high is not None
        declared = float(limits.low[0]), float(limits.high[0])
    else:
        declared = -math.inf, math.inf
    if variable.unit == "date" or not len(observed):
        return declared
    lowest, highest = learned.transforms[index].span(protect=False)
    piled = max(SHARE_AT_AN_END * len(observed), FEWEST_AT_AN_END)
    low = lowest if (observed == lowest).sum() >= piled else 0.0 if lowest >= 0 else -math.inf
    is_near_a_ceiling = highest in USUAL_CEILINGS and observed.max() >= NEAR_A_CEILING * highest
    high = highest if (observed == highest).sum() >= piled or is_near_a_ceiling else math.inf
    return declared[0] if math.isfinite(declared[0]) else low, declared[1] if math.isfinite(declared[1]) else high


def usual_deltas(learned: "FittedState", values: Floats, filled: Floats, shift: Shift) -> Floats:
    """Drawn in on either side, so that the farthest takes the mean imputed value no further than it can go."""
    if shift.level is not None:
        return 2.0 * USUAL_DELTAS
    mean = filled[:, shift.rows, shift.variable].mean()
    ends = np.array(possible_range(learned, values, shift.variable))
    if shift.multiply:
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = np.sort(np.nan_to_num(ends / mean, nan=1))
            step, room = 0.5, np.abs(np.log2(np.maximum(factors, 0)))
    else:
        step, room = float(np.nanstd(values[:, shift.variable])), np.abs(ends - mean)
    deltas = USUAL_DELTAS * np.minimum(step, room / USUAL_DELTAS[-1])[(USUAL_DELTAS > 0).astype(int)]
    return np.asarray(2**deltas if shift.multiply else deltas / shift.unit)


def _check_rules(structure: Structure, before: Floats, after: Floats) -> None:
    changed = before != after
    rows, moved = changed.any((0, 2)), changed.any((0, 1))
    before, after = (structure.finish(draws[:, rows].reshape(-1, draws.shape[2])) for draws in (before, after))
    for rule in structure.rules:
        if not (rule.broken(after, structure.variables) & ~rule.broken(before, structure.variables)).any():
            continue
        name, *rest = (structure.variables[j].name for j in sorted(rule.members, key=lambda j: not moved[j]))
        others = ", ".join(rest)
        if rule.determines:
            raise MissDiffError(
                f"Column {name!r} is tied exactly to {others or 'a rule'}, which a shift would leave behind. "
                "Impute without the derived column, and compute it in the analysis."
            )
        rule_name = f"the rule between {name} and {others}" if others else f"the rule on {name}"
        warnings.warn(f"Some shifted fills break {rule_name}.", MissDiffWarning, stacklevel=7)


def _check_type(schema: Schema, moved: Floats, index: int) -> None:
    """A narrow type of integer would cut the shift short."""
    variable = schema.variables[index]
    for end in (moved.min(), moved.max()) if variable.step >= 1 and variable.unit != "date" else ():
        if abs(schema.value_of(index, schema.show(index, end)) - end) >= variable.step:
            raise MissDiffError(
                f"The shift takes {variable.name!r} to {end:g}, which its type cannot hold. "
                "Make the column a float before imputing."
            )


def variables_named(learned: "FittedState", columns: Any) -> list[int]:
    """Of one column, or of a list of them."""
    names = [variable.name for variable in learned.schema.variables]
    wanted = [columns] if isinstance(columns, Hashable) else list(columns)
    if unknown := [column for column in wanted if str(column) not in names]:
        advice = choose_from(str(unknown[0]), names, "columns")
        raise MissDiffError(f"There is no modelled column {unknown[0]!r}. {advice}")
    return [names.index(name) for name in dict.fromkeys(map(str, wanted))]


def _class_of(learned: "FittedState", index: int, level: Any) -> int:
    from missdiff.transforms.categorical import CategoricalTransform  # loads PyTorch

    transform, name = learned.transforms[index], learned.schema.variables[index].name
    if not isinstance(transform, CategoricalTransform):
        raise MissDiffError(f"Column {name!r} holds numbers, which are shifted in their own units. Leave out level.")
    position = np.flatnonzero(np.array(transform.variable.support) == learned.schema.value_of(index, spell(level)))
    if not len(position):
        raise MissDiffError(f"Column {name!r} has no level {level!r}. Give a value that it holds.")
    found = int(transform.class_of[position[0]])
    if (transform.class_of == found).sum() > 1:
        raise MissDiffError(f"Column {name!r} has too many levels to shift {level!r} alone. Merge the rare ones.")
    return found


def rows_where(learned: "FittedState", values: Floats, where: Any) -> tuple[Flags, str]:
    """The rows that are observed to be in the group, and the words for them."""
    if where is None:
        return np.ones(len(values), bool), ""
    if isinstance(where, Mapping):
        rows, values = np.ones(len(values), bool), study_of(learned).with_shared_values(values)
        for column, value in where.items():
            [index] = variables_named(learned, column)
            rows &= values[:, index] == learned.schema.value_of(index, spell(value))
        return rows, " where " + " and ".join(f"{column} = {spell(value)}" for column, value in where.items())
    flags = pd.Series(np.ravel(where))
    if len(flags) != len(values) or pd.api.types.infer_dtype(flags.dropna()) != "boolean":
        raise MissDiffError('where must name a group, as in {"arm": "treated"}, or hold True or False for each row.')
    rows = flags.astype("boolean").to_numpy(bool, na_value=False)
    return rows, f" in a group of {rows.sum():,} rows"


@dataclass(frozen=True, eq=False)
class TippingPoint:
    """A conclusion is that the interval lies above the null value, lies below it, or covers it.

    Attributes:
        delta: The mildest shift or factor at which the conclusion changes, or None if none that was tried does it.
        table: The pooled result at each shift that was tried, with whether it `changed` the conclusion.
    """

    delta: float | None
    table: pd.DataFrame


def find_tipping_point(
    pooled_at: Callable[[float], pd.Series], deltas: Iterable[float], null: float, neutral: float = 0.0
) -> TippingPoint:
    """Try each delta, and then bisect the first change of conclusion on either side of the `neutral` one."""
    tried = {delta: pooled_at(delta) for delta in sorted({neutral, *map(float, deltas)})}

    def conclusion(row: pd.Series) -> int:
        return int(row["ci_low"] > null) - int(row["ci_high"] < null)

    def changes(row: pd.Series) -> bool:
        return conclusion(row) != conclusion(tried[neutral])

    def distance(delta: float) -> float:
        return abs(math.log(delta) if neutral else delta)

    points = []
    for side in (-1, 1):
        outwards = sorted((delta for delta in tried if (delta - neutral) * side >= 0), key=distance)
        if bracket := next((pair for pair in pairwise(outwards) if changes(tried[pair[1]])), None):
            near, far = bracket
            for _ in range(HALVINGS):
                middle = (near + far) / 2
                near, far = (near, middle) if changes(pooled_at(middle)) else (middle, far)
            points.append(far)
    table = pd.DataFrame(list(tried.values()), index=pd.Index(list(tried), name="delta"))
    return TippingPoint(
        min(points, key=distance, default=None), table.assign(changed=list(map(changes, tried.values())))
    )
