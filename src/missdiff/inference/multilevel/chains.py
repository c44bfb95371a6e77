"""The Gibbs sampler: refit a target's regression, redraw its missing values within the rules, and go on to the next."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from missdiff.inference.multilevel.families import Counts, Fitted, Survival
from missdiff.inference.multilevel.mixed import MixedRegression, Response, group_products
from missdiff.inference.multilevel.state import MEAN, OWN, WITHIN, State
from missdiff.inference.multilevel.targets import Specifier, Target
from missdiff.nn.interface import generator_from
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats, Indices, Limits
from missdiff.transforms.categorical import nearest
from missdiff.transforms.decoder import Shifts, shifted

CPU = torch.device("cpu")
FIRST_STEPS, LATER_STEPS = 24, 3  # of a regression's own sampler, at each fit
FIRST_STEPS_OF_LEAST_SQUARES = 6
CANDIDATES = 12


class Chains:
    """Some members' chains in one stratum. Between runs they keep only their values and their regressions."""

    def __init__(self, specifier: Specifier, members: int) -> None:
        self.features, self.layout = specifier.features, specifier.layout
        self.missing, self.bounds = specifier.missing, specifier.bounds
        self.supports = [variable.support for variable in specifier.structure.variables]
        self.values = specifier.start[:, None].repeat(members, 1)
        self.regressions: dict[Target, list[MixedRegression]] = {}
        self.undrawn = self.missing & ~specifier.observed

    def branch(self) -> "Chains":
        other = copy.copy(self)
        other.values, other.undrawn = self.values.copy(), self.undrawn.copy()
        other.regressions = {target: list(map(copy.copy, parts)) for target, parts in self.regressions.items()}
        return other


class Sweeper:
    def __init__(self, chains: Chains, constraints: Constraints, rng: np.random.Generator) -> None:
        self.chains, self.layout, self.constraints = chains, chains.layout, constraints
        self.state, self.rng, self.generator = State(chains.features, chains.values), rng, generator_from(rng)
        self._fits: dict[Target, tuple[list[Response], Floats]] = {}

    def sweep(self, targets: Sequence[Target], shifts: Shifts | None = None) -> None:
        """The rules see a missing value only once this sweep has drawn it, or two tied ones could never move."""
        unknown = self.chains.missing | self.chains.features.inapplicable
        # A known auxiliary variable would pin its inputs. Unknown, it keeps them within its range.
        unknown[list(self.constraints.auxiliaries)] = True
        for target in targets:
            self._fit(target)
            rows, starts = self._rows_to_draw(target)
            known = None if self.constraints.is_free(target.variable) else self._known(unknown, rows)
            limits = self._censored(self._limits(target, known, starts, len(rows)), target, rows[starts])
            for outcome in target.weighed_by:
                self._fit(outcome)
            drawn = self._propose(target, limits, CANDIDATES if target.weighed_by else 1, shifts)
            if target.weighed_by:
                drawn = self._choose(target, drawn, limits, rows, starts)
            column = drawn[0]
            if known is not None:
                firsts = known[:, starts].reshape(column.size, -1)
                column = self.constraints.nearest(target.variable, firsts, column.ravel()).reshape(column.shape)
            self.state.set(target.variable, rows, column.repeat(np.diff(starts, append=len(rows)), 1))
            unknown[target.variable, rows] = self.chains.undrawn[target.variable, rows] = False

    def _rows_to_draw(self, target: Target) -> tuple[Indices, Indices]:
        """The rows of the layout, and among them the first that each draw fills."""
        if not target.is_constant:
            return target.rows[target.missing], np.arange(len(target.missing))
        rows = np.flatnonzero(np.isin(self.layout.group_of, target.missing))
        return rows, np.flatnonzero(np.diff(self.layout.group_of[rows], prepend=-1))

    def _known(self, unknown: Flags, rows: Indices) -> Floats:
        """(members, rows, variables)."""
        return np.where(unknown[:, None, rows], np.nan, self.state.values[..., rows]).transpose(1, 2, 0)

    def _limits(self, target: Target, known: Floats | None, starts: Indices, rows: int) -> Limits:
        """A group's value must keep the rules in each of its rows."""
        if known is None:
            return self.constraints.limits(target.variable, np.full((1, len(self.state.values)), np.nan))
        limits = self.constraints.limits(target.variable, known.reshape(-1, known.shape[2]))
        firsts = (rows * np.arange(len(known))[:, None] + starts).ravel()
        if limits.low is not None and limits.high is not None:
            low = np.maximum.reduceat(limits.low, firsts)
            return Limits(low, np.maximum(np.minimum.reduceat(limits.high, firsts), low))
        if limits.allowed is None:
            return limits
        broken = np.add.reduceat(~limits.allowed, firsts, dtype=int)
        return Limits(allowed=broken == broken.min(1, keepdims=True), likelihood=limits.likelihood)

    def _censored(self, limits: Limits, target: Target, rows: Indices) -> Limits:
        """Narrowed to a censored cell's bounds, which prevail."""
        if target.variable not in self.chains.bounds or limits.low is None or limits.high is None:
            return limits
        first, last = np.tile(self.chains.bounds[target.variable][:, rows], self._limited_members(target))
        return Limits(*(np.fmin(np.fmax(end, first), last) for end in (limits.low, limits.high)))

    def _limited_members(self, target: Target) -> int:
        """How many have limits of their own."""
        return 1 if self.constraints.is_free(target.variable) else int(self.state.values.shape[1])

    def _fit(self, target: Target) -> None:
        members, family = self.state.values.shape[1], target.family
        x = self.state.design(target.predictors, target.rows)
        z = x[:, :0] if target.random is None else self.state.design(target.random, target.rows)
        if self.chains.undrawn.any():
            x = x * self._usable(target)
        steps = LATER_STEPS
        if target not in self.chains.regressions:
            starts = np.arange(1) if target.random is None or self.layout.starts is None else self.layout.starts
            self.chains.regressions[target] = [
                MixedRegression(likelihood, members, starts, z.shape[1])  # type: ignore[arg-type]
                for likelihood in family.likelihoods
            ]
            is_plain = target.random is None and list(family.likelihoods) == ["normal"]
            steps = FIRST_STEPS_OF_LEAST_SQUARES if is_plain else FIRST_STEPS
        regressions = self.chains.regressions[target]
        weight = np.broadcast_to(1.0 * target.fitted, (members, len(target.rows)))
        responses = family.responses(self.state.columns(target.rows), weight, regressions, self.rng)
        for regression, response in zip(regressions, responses, strict=True):
            regression.update(x, z, response, steps, self.rng)
        self._fits[target] = responses, z

    def _usable(self, target: Target) -> Flags:
        """In the first sweep, leave out the predictors that have yet to be drawn in most of the rows to draw."""
        features = self.chains.features
        undrawn = np.array([self.chains.undrawn[list(inputs)].any(0) for inputs in features.inputs], float)
        pairs = target.predictors.copy()
        pairs[pairs[:, 1] == WITHIN, 1] = OWN
        shares = features.design(undrawn.reshape(-1, 1, len(self.layout.source)), pairs, target.rows)[0, 1:]
        return np.append(True, shares[:, target.missing].mean(1) < 0.5)[:, None]

    def _propose(self, target: Target, limits: Limits, count: int, shifts: Shifts | None) -> Floats:
        """Draws from the target's own regression: (count, members, draws)."""
        fits = [Fitted(part, part.predictor[:, target.missing]) for part in self.chains.regressions[target]]
        family, columns = target.family, self.state.columns(target.rows[target.missing])
        assert not isinstance(family, Survival)
        if isinstance(family, Counts):
            return family.draw(fits[0], columns, count, self.rng)
        members = self._limited_members(target)
        predicted = shifted(family.predictive(fits, columns), target.variable, shifts)
        drawn: Floats = family.transform.within(limits, members, CPU).draw(predicted, self.generator, count).numpy()
        return drawn.swapaxes(0, 1)

    def _choose(self, target: Target, proposed: Floats, limits: Limits, rows: Indices, starts: Indices) -> Floats:
        """Importance resampling: pick among the proposals and the current value by the outcomes' likelihood."""
        options = np.concatenate([self.state.values[None, target.variable][..., rows[starts]], proposed])
        spread = options.repeat(np.diff(starts, append=len(rows)), 2)
        log_odds = np.sum([self._log_likelihood(o, target, spread, rows, starts) for o in target.weighed_by], 0)
        if not self.constraints.is_free(target.variable):
            # The variables that a rule ties to this one may have moved since it was drawn.
            is_kept = _is_within(options[0].ravel(), limits, self.chains.supports[target.variable])
            log_odds[0, ~is_kept.reshape(options[0].shape)] = -np.inf
        # Adding Gumbel noise and taking the largest is a draw in proportion to the likelihood.
        picked = np.argmax(log_odds + self.rng.gumbel(size=options.shape), 0, keepdims=True)
        return np.take_along_axis(options, picked, 0)

    def _log_likelihood(
        self, outcome: Target, target: Target, options: Floats, rows: Indices, starts: Indices
    ) -> Floats:
        """Of each of the (options, members, rows), the first of which is the current value: (options, members, draws).

        The groups' means of the target are held as they are.
        """
        features, (responses, z) = self.chains.features, self._fits[outcome]
        if outcome.is_constant:
            options, rows, starts = options[..., starts], rows[starts], np.arange(len(starts))
        at, current = np.searchsorted(outcome.rows, rows), self.state.columns(rows)
        used = np.vstack([outcome.predictors, np.empty((0, 2), np.intp) if outcome.random is None else outcome.random])
        changes: dict[int, Floats] = {}
        for block, places in features.places.items():
            if target.variable in block.inputs and np.isin(places, used[:, 0]).any():
                tried = features.of(
                    block,
                    lambda j: options if j == target.variable else np.broadcast_to(current(j), options.shape),
                    rows,
                )
                changes.update(zip(places, tried - tried[:, :1], strict=True))
        total = np.zeros((*options.shape[:2], len(starts)))
        for regression, (value, weight, offset) in zip(self.chains.regressions[outcome], responses, strict=True):
            predictor = (regression.predictor + offset)[:, at] + np.zeros_like(options)
            for slope, (feature, view) in zip(regression.slopes.T[1:], outcome.predictors, strict=True):
                if feature in changes and (view != MEAN or target.is_constant):
                    predictor += slope[:, None] * changes[feature]
            if outcome.random is not None:
                effects = regression.effects[:, self.layout.group_of[rows]]
                for k, feature in enumerate(outcome.random[:, 0], 1):
                    predictor += effects[..., k] * changes.get(feature, 0)
            value, weight = value[:, at], weight[:, at]
            if target.is_constant and outcome.random is not None and regression.likelihood == "normal":
                residual = value - predictor + (effects.mT * z[..., at]).sum(1)
                total += _integrated(regression, residual, weight, z[..., at], starts)
            else:
                total += np.add.reduceat(regression.log_likelihood(value, predictor) * weight, starts, -1)
        return total


def _is_within(column: Floats, limits: Limits, support: Sequence[float]) -> Flags:
    if limits.low is not None and limits.high is not None:
        return (limits.low <= column) & (column <= limits.high)
    if limits.allowed is None:
        return np.ones(len(column), bool)
    return np.asarray(limits.allowed[np.arange(len(column)), nearest(np.array(support), column)])


def _integrated(regression: MixedRegression, residual: Floats, weight: Floats, z: Floats, starts: Indices) -> Floats:
    """Each group's log-likelihood with its random effects integrated out, which would otherwise hold its value fast."""
    weight = weight / regression.variance
    precision = group_products(z * weight[:, None], z, starts) + regression.random_precision[:, None]
    moment = group_products(z, (residual * weight).swapaxes(0, 1), starts)
    explained = (moment * np.linalg.solve(precision, moment)).sum(2).transpose(2, 0, 1)
    integrated: Floats = (explained - np.add.reduceat(residual**2 * weight, starts, -1)) / 2
    return integrated
