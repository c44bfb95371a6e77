"""Specifies the regressions: which rows each is fitted to, and on which predictors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from missdiff.inference.multilevel.families import Family, Sequential, Survival
from missdiff.inference.multilevel.features import (
    Block,
    Scale,
    fixed_block,
    is_ordered,
    main_effects,
    products_with,
    time_curves,
)
from missdiff.inference.multilevel.layout import Layout, Study
from missdiff.inference.multilevel.outcome import Outcome
from missdiff.inference.multilevel.search import Candidates, find_outcomes
from missdiff.inference.multilevel.state import MEAN, OWN, WITHIN, FeatureSet, State
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Bounds, Flags, Floats, Indices
from missdiff.transforms.table import Transform

MOST_PREDICTORS = 40
ROWS_PER_PREDICTOR, ROWS_PER_REMOTE_PREDICTOR = 3, 12
FEWEST_ROWS_AT_A_VISIT = 20
MOST_RANDOM_CURVES = 3
MOST_FIXED_GROUPS, FEWEST_ROWS_IN_A_FIXED_GROUP = 9, 25
# Where there is no room for every predictor, these are added to their correlations with the target to rank them.
REQUIRED, NEAR, FAR, REMOTE = 9.0, 0.3, 0.1, 0.0


@dataclass(frozen=True, eq=False)
class Target:
    """One variable's regression, on one row of each group, on the rows of one visit, or on all rows.

    Attributes:
        rows: Those rows of the layout. The next two are positions among them.
        missing: The ones to draw.
        fitted: The ones to learn from.
        predictors: Pairs of a feature and a view.
        random: The same for the random slopes, or None where there is no random intercept either.
        weighed_by: The outcomes whose likelihood weighs each draw.
    """

    variable: int
    family: Family
    rows: Indices
    missing: Indices
    fitted: Flags
    predictors: Indices
    random: Indices | None
    is_constant: bool
    weighed_by: tuple["Target", ...] = field(default=())


class Specifier:
    """Makes the targets of one stratum. Arrays have the shape (variables, rows of the layout)."""

    def __init__(
        self,
        study: Study,
        layout: Layout,
        values: Floats,
        bounds: Bounds,
        structure: Structure,
        transforms: Sequence[Transform],
        scales: Sequence[Scale],
        stated: Outcome | None,
        rng: np.random.Generator,
    ) -> None:
        self.study, self.layout, self.structure, self.transforms = study, layout, structure, transforms
        self.scales = scales
        arranged = layout.arrange(values, study)
        self.observed: Flags = ~np.isnan(arranged)
        inapplicable = structure.inapplicable(arranged.T).T
        self.missing: Flags = ~self.observed & ~inapplicable
        self.missing[list(structure.auxiliaries)] = False
        # A censored value is learned from like an observed one, and is drawn again within its bounds.
        self.bounds = {j: np.where(layout.real, ends[:, layout.source], np.nan) for j, ends in bounds.items()}
        for j, ends in self.bounds.items():
            if layout.starts is not None and j in study.constant:
                ends[:] = np.fmax.reduceat(ends, layout.starts, 1)[:, layout.group_of]
            self.missing[j] |= ~np.isnan(ends[0])
        # Chains start from values drawn at random from the whole column.
        self.start = arranged
        for column, seen, pool in zip(arranged, self.observed, values.T, strict=True):
            column[~seen] = rng.choice(pool[~np.isnan(pool)] if not np.isnan(pool).all() else [0.0], (~seen).sum())
        for j in study.constant if layout.starts is not None else ():
            arranged[j] = np.where(self.observed[j], arranged[j], arranged[j, layout.starts][layout.group_of])

        # A gate's flag says nothing that its filter does not, unless the blank is itself the answer.
        flags = dict(enumerate(structure.gates, len(values.T) - len(structure.gates)))
        self.flags = set(flags)
        shown = [
            j
            for j in range(len(transforms))
            if j not in (study.key_variable, *structure.auxiliaries) and (j not in flags or flags[j].blanks)
        ]
        self.mains = {j: main_effects(j, transforms[j], scales[j], values[:, j]) for j in shown}
        curves = time_curves(layout)
        self.curves = fixed_block(curves)
        self.trends = [products_with(self.mains[j], curves) for j in study.constant if j in self.mains and len(curves)]
        self.outcomes = [stated] if stated else self._search(curves)
        extra = (block for outcome in self.outcomes for block in (*outcome.terms, *outcome.slopes))
        self.fixed_effects = self._fixed_effects()
        blocks = dict.fromkeys([self.curves, *self.mains.values(), *self.trends, *self.fixed_effects, *extra])
        self.features = FeatureSet(list(blocks), layout, arranged, inapplicable)
        self._state = State(self.features, arranged[:, None])

    def _fixed_effects(self) -> list[Block]:
        """Indicators of a few large groups, whose contrasts a random intercept would shrink.

        They would leave nothing for a group's own variable, such as a cluster's arm, to explain.
        """
        layout = self.layout
        if layout.starts is None or layout.time is not None or self._by_level()[0]:
            return []
        seen = np.add.reduceat(self.observed[self.incomplete()], layout.starts, 1, dtype=int)
        if not 1 < len(layout.starts) <= MOST_FIXED_GROUPS or (seen < FEWEST_ROWS_IN_A_FIXED_GROUP).any():
            return []
        indicators = np.eye(len(layout.starts))[1:, layout.group_of]
        return [fixed_block(indicators - indicators.mean(1, keepdims=True))]

    def _search(self, curves: Floats) -> list[Outcome]:
        firsts = {j: block(self.start.__getitem__)[:1] for j, block in self.mains.items() if j not in self.flags}
        firsts = {j: first[0] for j, first in firsts.items() if first[:, self.observed[j]].size and np.ptp(first)}
        if not firsts or not self.incomplete():
            return []
        variables, observed = list(firsts), self.observed[list(firsts)]
        names = [self.structure.variables[j].name for j in variables]
        varies = ~np.isin(variables, self.study.constant)
        features = np.array(list(firsts.values())) * observed
        sloped = varies & (np.array(variables) != self.study.time_variable)
        blocks = [self.mains[j] for j in variables]
        candidates = Candidates(variables, blocks, names, features, observed, varies, sloped)
        fixed = {*self.study.constant, self.study.time_variable}
        is_scalar = {j: is_ordered(self.transforms[j]) or len(self.transforms[j].shares) == 2 for j in variables}
        return find_outcomes(candidates, [j for j in variables if is_scalar[j] and j not in fixed], curves, self.layout)

    def has_random_curve(self, target: Target) -> bool:
        return target.random is not None and bool(np.isin(target.random[:, 0], self.features.places[self.curves]).any())

    def has_fixed_effects(self, target: Target) -> bool:
        return any(np.isin(target.predictors[:, 0], self.features.places[block]).any() for block in self.fixed_effects)

    def incomplete(self) -> list[int]:
        """In the order of drawing. A scheduled visit that has no row is imputed too, for the sake of the others."""
        counts = self.missing.sum(1)
        found = np.flatnonzero(counts if self.missing[:, self.layout.real].any() else [])
        return sorted(found.tolist(), key=lambda j: (j in self.flags, j not in self.study.constant, counts[j]))

    def chained(self) -> list[Target]:
        """Each incomplete variable on all the others."""
        return self._in_order(target for j in self.incomplete() for target in self._targets(j))

    def compatible(self, chained: Sequence[Target]) -> list[Target]:
        """The same where outcomes weigh their covariates' draws, and are not their predictors; empty if none does."""
        owned, weighers = set[int](), dict[Outcome, Target]()

        def above(variable: int) -> list[Outcome]:
            """A row's value hardly moves its group's mean, so a group's outcome stays a predictor of its rows."""
            constant = self.study.constant
            return [
                o
                for o in weighers
                if variable not in o.variables and (variable in constant or o.variables[0] not in constant)
            ]

        incomplete = self.incomplete()
        if not any(j not in outcome.variables for j in incomplete for outcome in self.outcomes):
            return []
        targets: list[Target] = []
        for outcome in self.outcomes:
            variable = outcome.variables[0]
            earlier = {o: weighers[o] for o in above(variable)}
            for j in outcome.variables:
                if j in incomplete:
                    targets += self._targets(j, earlier) if earlier else [t for t in chained if t.variable == j]
            mixed = (t for t in targets if t.variable == variable and t.random is not None)
            same = (t for t in mixed if outcome.family in (None, t.family))
            weighers[outcome] = next(same, None) or self._whole(variable, earlier, outcome.family)
            owned.update(outcome.variables)
        for j in (j for j in incomplete if j not in owned):
            targets += self._targets(j, {outcome: weighers[outcome] for outcome in above(j)})
        return self._in_order(targets, [outcome.variables for outcome in self.outcomes[::-1]])

    def _in_order(self, targets: Iterable[Target], last: Sequence[Collection[int]] = ()) -> list[Target]:
        """Visit after visit, so that one sweep is exact where the only gaps are those of dropouts.

        An outcome's missing values do not weigh its covariates' draws, and so must be drawn `last`.
        """
        order, late = self.incomplete(), {j: rank for rank, variables in enumerate(last, 1) for j in variables}

        def key(target: Target) -> tuple[bool, int, bool, int, int]:
            j = target.variable
            return j in self.flags, late.get(j, 0), not target.is_constant, target.rows[0], order.index(j)

        return sorted(targets, key=key)

    def _targets(self, variable: int, above: dict[Outcome, Target] | None = None) -> list[Target]:
        visits, above = self.layout.visits, above or {}
        if visits and variable not in self.study.constant:
            real_gaps = (self.missing[variable] & self.layout.real).reshape(-1, visits).any(0)
            enough = self.observed[variable].reshape(-1, visits).sum(0) >= FEWEST_ROWS_AT_A_VISIT
            if enough[real_gaps].all():
                gaps = self.missing[variable].reshape(-1, visits).any(0)
                return [self._at_visit(variable, int(visit), above) for visit in np.flatnonzero(enough & gaps)]
        family = getattr(self._outcome_of(variable), "family", None)
        return [self._whole(variable, above, None if isinstance(family, Survival) else family)]

    def _outcome_of(self, variable: int) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.variables[0] == variable), None)

    def _family(self, variable: int, rows: Indices) -> Sequential:
        observed = self.start[variable, rows[self.observed[variable, rows]]]
        return Sequential.of(variable, self.transforms[variable], self.scales[variable], observed)

    def _pairs(self, blocks: Iterable[Block], views: Iterable[int], rank: float) -> list[tuple[int, int, float]]:
        views = list(views)
        return [(feature, view, rank) for block in blocks for feature in self.features.places[block] for view in views]

    def _by_level(self) -> tuple[list[Block], list[Block]]:
        """The main effects of the variables that are constant in a group, and of the rest."""
        constant = [block for j, block in self.mains.items() if j in self.study.constant]
        return constant, [block for block in self.mains.values() if block not in constant]

    def _at_visit(self, variable: int, visit: int, above: dict[Outcome, Target]) -> Target:
        """As in the wide form: on the variable's other visits, the rest of the row, and the rest of the other rows."""
        visits, (constant, varying), outcome = self.layout.visits, self._by_level(), self._outcome_of(variable)
        own = [self.mains[variable]] if variable in self.mains else []
        others, beside = [other for other in range(visits) if other != visit], {visit - 1, visit + 1}
        rest = [block for block in varying if block not in own]
        candidates = [
            *self._pairs(outcome.terms if outcome else (), [OWN], REQUIRED),
            *self._pairs(own, beside.intersection(others), 1.0),
            *self._pairs([*constant, *rest], [OWN], NEAR),
            *self._pairs(own, set(others) - beside, FAR),
            *self._pairs(rest, beside.intersection(others), FAR),
            *self._pairs(rest, set(others) - beside, REMOTE),
        ]
        if own and is_ordered(self.transforms[variable]) and not self.scales[variable].is_linear:
            # A skewed variable's own units would carry one wild visit over to the next.
            candidates = [candidate for candidate in candidates if candidate[0] != self.features.places[own[0]][1]]
        return self._target(variable, np.arange(visit, len(self.layout.source), visits), candidates, None, above, None)

    def _whole(self, variable: int, above: dict[Outcome, Target], family: Family | None) -> Target:
        layout, (constant, varying), outcome = self.layout, self._by_level(), self._outcome_of(variable)
        rows, terms = np.arange(len(layout.source)), outcome.terms if outcome else ()
        if layout.starts is None:
            candidates = self._pairs(terms, [OWN], REQUIRED) + self._pairs(self.mains.values(), [OWN], NEAR)
            return self._target(variable, rows, candidates, None, above, family)
        if variable in self.study.constant:
            candidates = [
                *self._pairs(terms, [MEAN], REQUIRED),
                *self._pairs(constant, [OWN], NEAR),
                *self._pairs(varying, [MEAN], NEAR),
                *self._pairs(varying, range(layout.visits), FAR),
            ]
            return self._target(variable, layout.starts, candidates, None, above, family)
        is_timed = variable != self.study.time_variable
        curves = self._pairs([self.curves] * is_timed, [OWN], 1.0)
        slopes = self._pairs(outcome.slopes if outcome else (), [OWN], REQUIRED)
        # Centring keeps a group's own effect on a predictor from passing for an effect on the target.
        untimed = [block for block in varying if not curves or block is not self.mains.get(self.study.time_variable)]  # type: ignore[arg-type]
        candidates = [
            *self._pairs(terms, [OWN], REQUIRED),
            *slopes,
            *curves,
            *self._pairs(constant, [OWN], 2 * NEAR),
            *self._pairs(untimed, [OWN if outcome else WITHIN], NEAR),
            *self._pairs(untimed, [MEAN], NEAR),
            *self._pairs(self.trends * is_timed, [OWN], FAR),
        ]
        seen = np.add.reduceat(self.observed[variable], layout.starts, dtype=int)
        is_normal = (family or self._family(variable, rows)).likelihoods[-1] == "normal"
        if self.fixed_effects and is_normal:
            candidates = self._pairs(self.fixed_effects, [OWN], REQUIRED) + candidates
            if not slopes:
                return self._target(variable, rows, candidates, None, above, family)
        # A group's curve needs more rows than it has coefficients, in a good share of the groups.
        bends = min(int(np.quantile(seen, 0.75)) - 2, MOST_RANDOM_CURVES if is_normal else 1, len(seen) // 10)
        random = self._independent([*curves[: max(bends, 0)], *slopes], rows)
        return self._target(variable, rows, candidates, random, above, family)

    def _independent(self, candidates: Sequence[tuple[int, int, float]], rows: Indices) -> Indices:
        pairs = np.array([pair[:2] for pair in candidates], np.intp).reshape(-1, 2)
        return pairs[_first_independent(self._state.design(pairs, rows)[0, 1:], np.ones(len(pairs), bool), len(pairs))]

    def _target(
        self,
        variable: int,
        rows: Indices,
        candidates: Sequence[tuple[int, int, float]],
        random: Indices | None,
        above: dict[Outcome, Target],
        family: Family | None,
    ) -> Target:
        outcome = self._outcome_of(variable)
        response = outcome.variables if outcome and family else (variable,)
        barred = {*response, *self._tied(variable), *self._indicators(variable)}
        barred.update(j for outcome in above for j in outcome.variables)
        others = barred - {variable}
        allowed = [
            candidate
            for candidate in candidates
            if self.features.inputs[candidate[0]].isdisjoint(others if candidate[1] >= 0 else barred)
        ]
        observed, missing = np.asarray(self.observed[list(response)][:, rows].all(0)), self.missing[variable, rows]
        family = family or self._family(variable, rows)
        predictors = self._select(variable, rows[observed], rows, observed, allowed, family, random is not None)
        # Where a draw depends on an outcome that is no predictor, the observed rows alone are a biased sample.
        fitted = observed | missing if above else observed
        is_constant = variable in self.study.constant and self.layout.starts is not None
        weighed_by = tuple(above.values())
        return Target(
            variable, family, rows, np.flatnonzero(missing), fitted, predictors, random, is_constant, weighed_by
        )

    def _tied(self, variable: int) -> Collection[int]:
        """One other member of each exact rule, with which the regression would only repeat the last draw."""
        together = (self.missing & self.missing[variable]).sum(1)
        exact = (rule.members for rule in self.structure.rules if rule.determines and variable in rule.members)
        others = ([j for j in members if j != variable] for members in exact)
        return [j for members in others if members and together[j := max(members, key=together.__getitem__)]]

    def _indicators(self, variable: int) -> Collection[int]:
        """The variables that only record whether this one is missing."""
        gates = (gate for gate in self.structure.lifted if variable in gate.dependents)
        return [j for gate in gates for j in gate.filters if len(self.structure.variables[j].support) in (1, 2)]

    def _select(
        self,
        variable: int,
        seen: Indices,
        rows: Indices,
        observed: Flags,
        candidates: Sequence[tuple[int, int, float]],
        family: Family,
        is_mixed: bool,
    ) -> Indices:
        """As many of the best as the observed rows have room for, and the observed groups where they are constant."""
        table = np.array(candidates).reshape(-1, 3)
        pairs, rank = table[:, :2].astype(np.intp), table[:, 2]
        if not len(seen) or not len(pairs):
            return pairs[:0]
        design = self._state.design(pairs, rows)[0, 1:][:, observed]
        design -= design.mean(1, keepdims=True)
        own = (
            self.mains[variable](lambda j: self.start[j, seen])
            if variable in self.mains
            else self.start[variable, seen][None]
        )
        correlation = np.abs(_unit(design) @ _unit(own - own.mean(1, keepdims=True)).T).max(1, initial=0)
        order = np.argsort(-np.where(rank == REQUIRED, rank, rank + correlation), kind="stable")
        pairs, rank, design = pairs[order], rank[order], design[order]

        evidence = len(seen)
        if "logistic" in family.likelihoods and "normal" not in family.likelihoods:
            evidence = min(
                evidence, 2 * (evidence - np.unique(self.start[variable, seen], return_counts=True)[1].max())
            )
        wanted = (rank > REMOTE) | (np.arange(len(rank)) < evidence / ROWS_PER_REMOTE_PREDICTOR)
        if is_mixed:
            groups = self.layout.group_of[seen]
            steps = np.abs(np.diff(design))[:, np.diff(groups) == 0]
            between = steps.max(1, initial=0) < 1e-9
            wanted &= (
                ~between | (rank == REQUIRED) | (_running_rank(design, between) <= (len(np.unique(groups)) - 2) // 2)
            )
        required = int((rank == REQUIRED).sum())
        room = min(max(min(evidence // ROWS_PER_PREDICTOR, MOST_PREDICTORS + required), required), len(seen) - 3)
        return pairs[_first_independent(design, wanted, room)]


def _unit(rows: Floats) -> Floats:
    scaled: Floats = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
    return scaled


def _running_rank(design: Floats, among: Flags) -> Indices:
    counted = np.zeros(len(design), np.intp)
    counted[_first_independent(design, among, MOST_PREDICTORS)] = 1
    return counted.cumsum()


def _first_independent(design: Floats, wanted: Flags, most: int) -> list[int]:
    """The first wanted predictors of (predictors, rows) that the intercept and the earlier ones do not explain."""
    basis, kept = np.empty((max(most, 0), design.shape[1])), list[int]()
    for k in np.flatnonzero(wanted):
        if len(kept) >= most:
            break
        centred, known = design[k] - design[k].mean(), basis[: len(kept)]
        residual = centred - (known @ centred) @ known
        if (length := np.linalg.norm(residual)) > 1e-4 * np.linalg.norm(centred) + 1e-7:
            basis[len(kept)] = residual / length
            kept.append(int(k))
    return kept
