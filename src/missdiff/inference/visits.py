"""A trial's outcome as patients by visits, whether the table is long or wide, and its multivariate normal model."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from missdiff.errors import MissDiffError
from missdiff.glm import independent_columns
from missdiff.inference.multilevel.layout import Layout, Study
from missdiff.inference.multilevel.mixed import draw_wishart
from missdiff.schema.variable import Flags, Floats, Indices, Variable

if TYPE_CHECKING:
    from missdiff.fit import FittedState

AUGMENTATION_STEPS = 40
MOST_LEVELS_OF_A_COVARIATE = 30
STAY_AWAY = 0.7  # the least share of those who miss a visit that miss the next too, for columns to look like visits
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Visits:
    """One outcome's cells.

    Attributes:
        rows: Of shape (patients, visits), with −1 where the table has no row.
        variables: The outcome's variable at each visit: the same one throughout in a long table.
        baseline: The variables that are taken to precede the treatment.
    """

    rows: Indices
    variables: Indices
    baseline: tuple[int, ...]

    def take(self, values: Floats) -> Floats:
        """From (..., rows, variables) to (..., patients, visits)."""
        return np.where(self.rows >= 0, values[..., self.rows, self.variables], np.nan)

    def holds(self, cells: Flags) -> Flags:
        return np.asarray((self.rows >= 0) & cells[self.rows, self.variables])

    def of_patients(self, values: Floats) -> Floats:
        """From (..., rows, variables) to each patient's values in one of their rows."""
        return values[..., self.rows.max(1), :]

    def put(self, values: Floats, cells: Flags, new: Floats) -> Floats:
        """A copy of the values, (copies, rows, variables), with `new` ones in those of the patients' visits."""
        changed = values.copy()
        changed[:, self.rows[cells], self.variables[cells.nonzero()[1]]] = new[:, cells]
        return changed


def study_of(learned: "FittedState") -> Study:
    study: Study = getattr(learned, "study", Study())
    return study


def find_visits(learned: "FittedState", values: Floats, named: Sequence[int] = ()) -> list[Visits]:
    """The `named` variables, which in a wide table are the visits in order, or else every outcome with gaps."""
    study, variables = study_of(learned), learned.schema.variables
    missing = (np.isnan(values) & ~learned.structure.inapplicable(values))[:, : len(variables)]
    scalars = [j for j, variable in enumerate(variables) if variable.kind != "category" or len(variable.support) == 2]
    if labelled := [variables[j].name for j in named if j not in scalars]:
        raise MissDiffError(f"Column {labelled[0]!r} has several labels with no order, so it has no mean to move.")
    incomplete = [j for j in scalars if missing[:, j].any()]
    if study.time is None:
        series = _series_by_name(variables, scalars)
        # A series' later members come after the treatment, even where they are not the outcome.
        later = {j for members in series for j in members[1:]}
        outcomes = [list(named)] if named else _wide_outcomes(variables, series, incomplete, missing)
        barred = later.union(*outcomes, [study.key_variable])
        baseline = tuple(j for j in range(len(variables)) if j not in barred)
        rows = np.arange(len(values))[:, None]
        return [Visits(rows.repeat(len(members), 1), np.array(members), baseline) for members in outcomes]
    layout, fixed = study.layout(np.arange(len(values))), {*study.constant, study.time_variable}
    chosen = list(named) or [j for j in incomplete if j not in fixed]
    _check_long(layout, [variables[j].name for j in chosen if j in fixed], bool(chosen))
    baseline = tuple(j for j in study.constant if j < len(variables) and j != study.key_variable)
    return [Visits(layout.source.reshape(-1, layout.visits), np.full(layout.visits, j), baseline) for j in chosen]


def visits_after(learned: "FittedState", values: Floats, variable: int, named: Sequence[int]) -> Visits:
    """The visits that one of the `named` variables belongs to."""
    if study_of(learned).time is not None:
        return find_visits(learned, values, [variable])[0]
    for visits in find_visits(learned, values, named if len(named) > 1 else ()):
        if variable in visits.variables and len(visits.variables) > 1:
            return visits
    raise MissDiffError(
        f"No later visit of {learned.schema.variables[variable].name!r} was found to carry a shift to. In a long "
        'table, impute with group= and time=. In a wide one, name the visits in order, as in ["week4", "week8"].'
    )


def _check_long(layout: Layout, constant: Sequence[str], has_outcome: bool) -> None:
    if not layout.visits:
        raise MissDiffError(
            "This needs scheduled visits: times that the patients share, with at most one row for each patient at "
            "each. Add a column with the number of the visit, and impute with that as time."
        )
    if constant:
        raise MissDiffError(f"Column {constant[0]!r} is not an outcome that changes from visit to visit.")
    if not has_outcome:
        raise MissDiffError("No outcome has a gap. To impute a missed visit, give it a row with its patient and time.")


def _series_by_name(variables: Sequence[Variable], among: Sequence[int]) -> list[list[int]]:
    """Variables whose names differ only in a number, such as week4 and week12, in the order of that."""
    by_stem = defaultdict[str, list[int]](list)
    for j in among:
        by_stem[_NUMBER.sub("#", variables[j].name)].append(j)

    def numbers(j: int) -> list[float]:
        return list(map(float, _NUMBER.findall(variables[j].name)))

    return [sorted(members, key=numbers) for members in by_stem.values() if len(members) > 1]


def _wide_outcomes(
    variables: Sequence[Variable], series: list[list[int]], incomplete: list[int], missing: Flags
) -> list[list[int]]:
    """Columns that those who miss one of them go on missing. Their names, or else their gaps, give their order."""

    def follows(earlier: int, later: int) -> bool:
        return bool(missing[missing[:, earlier], later].mean() >= STAY_AWAY)

    def is_dropout(members: Sequence[int]) -> bool:
        gappy = [j for j in members if j in incomplete]
        return len(gappy) > 1 and all(follows(*pair) for pair in pairwise(gappy))

    if not incomplete:
        raise MissDiffError("No number or yes/no column has a gap, so there is nothing to impute in another way.")
    whole = [members for members in series if set(incomplete) <= set(members)]
    found = whole or list(filter(is_dropout, series))
    by_gaps = sorted(incomplete, key=lambda j: missing[:, j].sum())
    if found and any(by_gaps[-1] in members for members in found):
        return found
    chain = [j for j in by_gaps if follows(j, by_gaps[-1])]
    if len(incomplete) == 1 or is_dropout(chain):
        return [chain]
    raise MissDiffError(
        f"Several columns have gaps, and which is the outcome is not plain. Name it, as in outcome="
        f"{variables[by_gaps[-1]].name!r}, or its visits in order, as in outcome=['week4', 'week8']."
    )


def covariate_design(
    visits: Visits, covariates: Sequence[int], variables: Sequence[Variable], values: Floats, filled: Floats
) -> tuple[Floats, list[int]]:
    """An intercept and the covariates' terms, (copies, patients, terms), and each term's variable, with −1 first.

    A term must vary among the patients who were seen at the last visit. A record of dropout does not.
    """
    patients = visits.of_patients(filled)
    terms, owners = [np.ones(patients.shape[:2])], [-1]
    for j in covariates:
        column, variable = patients[..., j], variables[j]
        if variable.kind != "category":
            own = [(column - column.mean()) / (column.std() or 1)]
        else:
            own = [
                column == level for level in variable.support[1:] if len(variable.support) <= MOST_LEVELS_OF_A_COVARIATE
            ]
        terms, owners = terms + own, owners + [j] * len(own)
    design, seen = np.stack(terms, -1), ~np.isnan(visits.take(values))
    completers = seen[:, np.flatnonzero(seen.any(0))[-1]]
    kept = independent_columns(design[0, completers])
    return design[..., kept], np.array(owners)[kept].tolist()


class Normal(NamedTuple):
    """For each copy, a posterior draw of outcome ~ N(design · slopes, root · rootᵀ), with the outcome that it fits."""

    outcome: Floats  # (copies, patients, visits)
    slopes: Floats  # (copies, terms, visits)
    root: Floats  # (copies, visits, visits), lower triangular

    @classmethod
    def draw(cls, design: Floats, start: Floats, low: Floats, high: Floats, rng: np.random.Generator) -> "Normal":
        """Under Jeffreys's prior. Where `low` < `high` the outcome is latent, and is drawn by data augmentation."""
        outcome, (patients, terms), visits = start.copy(), design.shape[1:], start.shape[2]
        if patients < terms + visits + 2:
            raise MissDiffError(
                f"{patients} patients are too few for a model of {visits} visits on {terms - 1} baseline terms. "
                "Name fewer covariates, or leave out columns."
            )
        inverse = np.linalg.inv(design.mT @ design + 1e-8 * np.eye(terms))
        latent = np.flatnonzero((low < high).any((0, 1)))
        ridge = 1e-8 * (start.var() or 1) * np.eye(visits)
        for _ in range(AUGMENTATION_STEPS if len(latent) else 1):
            estimate = inverse @ (design.mT @ outcome)
            residual = outcome - design @ estimate
            precision = draw_wishart(patients - terms, residual.mT @ residual + ridge, rng)
            root = np.linalg.cholesky(np.linalg.inv(precision))
            noise = rng.standard_normal(estimate.shape)
            slopes = estimate + np.linalg.cholesky(inverse) @ noise @ root.mT
            mean = design @ slopes
            for t in latent:
                own = precision[:, t, t, None]
                centre = outcome[..., t] - ((outcome - mean) @ precision[..., t, None])[..., 0] / own
                bounds = low[..., t], high[..., t]
                first, last = (ndtr((bound - centre) * own**0.5) for bound in bounds)
                share = np.clip(rng.uniform(first, last), 1e-12, 1 - 1e-12)
                outcome[..., t] = np.clip(centre + ndtri(share) / own**0.5, *bounds)
        return cls(outcome, slopes, root)


def with_absent_cells(known: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """The `start`, `low` and `high` of `Normal.draw`, where a NaN among the `known` values may be anything."""
    absent = np.isnan(known)
    means = np.nansum(known, 1, keepdims=True) / np.maximum((~absent).sum(1, keepdims=True), 1)
    return np.where(absent, means, known), np.where(absent, -np.inf, low), np.where(absent, np.inf, high)
