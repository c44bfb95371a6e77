"""Reference-based imputation (Carpenter, Roger and Kenward 2013), as a map of the values imputed at random.

A completed copy and a draw of the parameters given it are one draw from their joint posterior. A dropout's innovations
e = L⁻¹(y − μ) after the last observed visit are then independent standard normals, and serve again under the
reference arm's covariance and the assumed means: y* = μ* + L_ref e*. So no new random numbers blur a comparison.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr, ndtri

from missdiff.errors import MissDiffError
from missdiff.inference.delta_adjustment import rows_where, settle, variables_named
from missdiff.inference.visits import Normal, Visits, covariate_design, find_visits, study_of, with_absent_cells
from missdiff.schema.series import spell
from missdiff.schema.variable import Flags, Floats, Variable
from missdiff.wording import choose_from

if TYPE_CHECKING:
    from missdiff.fit import FittedState

ASSUMPTIONS = {"jump": "jump to reference", "copy": "copy reference", "increments": "copy increments in reference"}
MOST_ARMS = 20
MOST_LATENT_LEVELS = 11  # a number with more is modelled in its own units


@dataclass(frozen=True, eq=False)
class ReferenceBased:
    """One outcome's departure from "missing at random".

    Attributes:
        arms: Each patient's, as a value of the variable `arm`.
        after: The visits after a patient's last observed one, for those to whom the assumption applies.
        cells: Those of them that are imputed.
        separate: Whether each arm has its own covariance and effects of the covariates.
    """

    assumption: str
    visits: Visits
    arm: int
    arms: Floats
    reference: float
    covariates: Sequence[int]
    after: Flags
    cells: Flags
    separate: bool
    clause: str

    @classmethod
    def read(
        cls,
        learned: "FittedState",
        values: Floats,
        drawn: Floats,
        earlier: Sequence[object],
        assumption: str,
        arm: Hashable,
        reference: Any,
        outcome: Any,
        covariates: Any,
        where: Any,
    ) -> list["ReferenceBased"]:
        if not isinstance(assumption, str) or assumption not in ASSUMPTIONS:
            advice = choose_from(str(assumption), list(ASSUMPTIONS), "assumptions")
            raise MissDiffError(f"There is no assumption {assumption!r}. {advice}")
        [index], variables = variables_named(learned, [arm]), learned.schema.variables
        level, study = learned.schema.value_of(index, spell(reference)), study_of(learned)
        missing = np.isnan(values) & ~learned.structure.inapplicable(values)
        chosen, within = rows_where(learned, values, where)
        found = []
        for visits in find_visits(learned, values, () if outcome is None else variables_named(learned, outcome)):
            arms = _arms(visits, study.with_shared_values(values)[:, index], level, variables[index].name)
            seen = ~np.isnan(visits.take(values))
            applies = (arms != level) & (chosen[visits.rows] & (visits.rows >= 0)).any(1)
            after = (seen[:, ::-1].cumsum(1)[:, ::-1] == 0) & applies[:, None]
            cells = after & visits.holds(missing)
            if not cells.any():
                continue
            _refuse_overlap(visits, cells, earlier)
            # A column that does not apply to everyone, or that is lost with the outcome, is no baseline.
            lost = np.isnan(visits.of_patients(study.with_shared_values(values)))
            blank = np.flatnonzero(learned.structure.inapplicable(drawn[0]).any(0))
            usual = [j for j in visits.baseline if j not in blank and not lost[cells.any(1), j].all()]
            wanted = usual if covariates is None else variables_named(learned, covariates)
            wanted = [j for j in wanted if j != index and j not in visits.variables]
            used = list(dict.fromkeys(covariate_design(visits, wanted, variables, values, drawn)[1][1:]))
            separate = study.by == index
            outcomes, terms = (
                ", ".join(dict.fromkeys(variables[j].name for j in part)) for part in (visits.variables, used)
            )
            latent = "latent " * _is_latent([variables[j] for j in visits.variables])
            model = f"fitted within each level of {variables[index].name}" if separate else "with one covariance matrix"
            clause = (
                f"values of {outcomes} after the last observed one of {cells.any(1).sum():,} patients{within} were "
                f"imputed under the assumption '{ASSUMPTIONS[assumption]}' (Carpenter, Roger and Kenward 2013), with "
                f"{variables[index].name} = {spell(reference)} as the reference, in a {latent}multivariate normal "
                f"model {model}{f' and adjusted for {terms}' * bool(terms)}"
            )
            found.append(cls(assumption, visits, index, arms, level, used, after, cells, separate, clause))
        if not found:
            raise MissDiffError(
                f"No patient outside the reference arm{within} has a gap after their last observed visit, so the "
                "assumption would change nothing."
            )
        return found

    def apply(self, learned: "FittedState", values: Floats, drawn: Floats, filled: Floats, seed: int) -> Floats:
        """`filled`, with the dropouts' values made from those `drawn` at random."""
        visits, variables, rng = self.visits, learned.schema.variables, np.random.default_rng([seed, 0])
        finished = np.array([learned.structure.finish(copy) for copy in drawn])
        scale = _Thresholds.of(visits, variables, visits.take(finished))
        outcome = with_absent_cells(*scale.intervals(visits.take(finished)))
        design = covariate_design(visits, self.covariates, variables, values, drawn)[0]
        others = [arm for arm in np.unique(self.arms) if arm != self.reference]

        def fit(patients: Flags, terms: Floats) -> Normal:
            start, low, high = (part[:, patients] for part in outcome)
            return Normal.draw(terms[:, patients], start, low, high, rng)

        if self.separate:
            reference = fit(self.arms == self.reference, design)
        else:
            indicators = np.broadcast_to(self.arms[:, None] == others, (*design.shape[:2], len(others)))
            reference = fit(np.ones(len(self.arms), bool), np.concatenate([design, indicators], 2))
        new = outcome[0].copy()
        for k, arm in enumerate(others, design.shape[2]):
            patients = self.arms == arm
            reference_mean = design[:, patients] @ reference.slopes[:, : design.shape[2]]
            if self.separate:
                own = fit(patients, design)
                mean = design[:, patients] @ own.slopes
            else:
                own = reference._replace(outcome=reference.outcome[:, patients])
                mean = reference_mean + reference.slopes[:, None, k]
            new[:, patients] = self._redrawn(own, mean, reference.root, reference_mean, self.after[patients])
        return settle(learned, values, filled, visits.put(filled, self.cells, scale.values(new)), seed)

    def _redrawn(self, own: Normal, mean: Floats, root: Floats, reference_mean: Floats, after: Flags) -> Floats:
        assumed = np.where(after | (self.assumption == "copy"), reference_mean, mean)
        if self.assumption == "increments":
            is_last = ~after & np.pad(after[:, 1:], [(0, 0), (0, 1)])
            assumed += after * ((mean - reference_mean) * is_last).sum(2, keepdims=True)
        before = (own.outcome - assumed) @ np.linalg.inv(root).mT
        later = (own.outcome - mean) @ np.linalg.inv(own.root).mT
        redrawn: Floats = assumed + np.where(after, later, before) @ root.mT
        return redrawn


@dataclass(frozen=True)
class _Thresholds:
    """For each visit, an outcome's few levels and the cuts between them on a latent normal scale. None for numbers."""

    levels: Sequence[Floats] = ()
    cuts: Sequence[Floats] = ()

    @classmethod
    def of(cls, visits: Visits, variables: Sequence[Variable], known: Floats) -> "_Thresholds":
        if not _is_latent([variables[j] for j in visits.variables]):
            return cls()
        levels, cuts = [np.array(variables[j].support) for j in visits.variables], []
        for j, support in zip(visits.variables, levels, strict=True):
            pooled = known[..., visits.variables == j].ravel()
            counts = np.bincount(np.searchsorted(support, pooled[~np.isnan(pooled)]), minlength=len(support)) + 0.5
            cuts.append(ndtri(np.append(0, counts.cumsum()) / counts.sum()))
        return cls(levels, cuts)

    def intervals(self, known: Floats) -> tuple[Floats, Floats, Floats]:
        """A point of each value's interval, and its two ends."""
        if not self.cuts:
            return known, known, known
        low, high = np.empty((2, *known.shape))
        for t, (support, cuts) in enumerate(zip(self.levels, self.cuts, strict=True)):
            level = np.searchsorted(support, np.nan_to_num(known[..., t], nan=support[0]))
            low[..., t], high[..., t] = cuts[level], cuts[level + 1]
        inside = ndtri((ndtr(low) + ndtr(high)) / 2)
        return np.where(np.isnan(known), np.nan, inside), low, high

    def values(self, latent: Floats) -> Floats:
        pairs = enumerate(zip(self.levels, self.cuts, strict=True))
        columns = [support[np.searchsorted(cuts[1:-1], latent[..., t])] for t, (support, cuts) in pairs]
        return np.stack(columns, -1) if columns else latent


def _is_latent(variables: Sequence[Variable]) -> bool:
    return all(v.kind != "number" or 1 < len(v.support) <= MOST_LATENT_LEVELS for v in variables)


def _arms(visits: Visits, column: Floats, reference: float, name: str) -> Floats:
    arms = column[visits.rows.max(1)]
    if np.isnan(column).any() or ((column[visits.rows] != arms[:, None]) & (visits.rows >= 0)).any():
        raise MissDiffError(f"The arm, {name!r}, must have one known value for each patient.")
    if reference not in arms or not 1 < len(np.unique(arms)) <= MOST_ARMS:
        raise MissDiffError(f"The arm, {name!r}, must have 2 to {MOST_ARMS} values, of which the reference is one.")
    return np.asarray(arms)


def _refuse_overlap(visits: Visits, cells: Flags, earlier: Sequence[object]) -> None:
    for other in earlier:
        if not isinstance(other, ReferenceBased) or not np.isin(other.visits.variables, visits.variables).any():
            continue
        if (other.cells.any(1) & cells.any(1)).any():
            raise MissDiffError(
                "These copies already make a reference-based assumption for some of those patients. Start from the "
                "copies of multiple_impute, or keep the patients apart with where."
            )
