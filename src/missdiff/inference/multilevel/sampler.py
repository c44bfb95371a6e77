"""Runs the chains of a study, one for each copy, and draws the copies from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from missdiff.inference.account import imputed_moments
from missdiff.inference.multilevel.chains import Chains, Sweeper
from missdiff.inference.multilevel.features import choose_scales, with_heavy_point_masses
from missdiff.inference.multilevel.layout import Study
from missdiff.inference.multilevel.outcome import Outcome
from missdiff.inference.multilevel.targets import Specifier, Target
from missdiff.nn.training import Monitor
from missdiff.rules.propagation.constraints import Constraints
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Bounds, Floats
from missdiff.transforms.categorical import CategoricalTransform
from missdiff.transforms.decoder import Shifts
from missdiff.transforms.table import Transform

SWEEPS, FEWEST_SWEEPS = 10, 2  # of each kind
MOST_CHAINS_TIMES_CELLS = 1_000_000  # that run together


@dataclass(frozen=True)
class Stratum:
    """The rows that are imputed together.

    Attributes:
        chained: Each incomplete variable's regression on the others, with which the chains start.
        compatible: The regressions that they go on with, if there are `outcomes` to be compatible with.
    """

    specifier: Specifier
    chained: Sequence[Target]
    compatible: Sequence[Target]

    @classmethod
    def of(cls, specifier: Specifier) -> "Stratum":
        chained = specifier.chained()
        return cls(specifier, chained, specifier.compatible(chained))

    @property
    def targets(self) -> Sequence[Target]:
        return self.compatible or self.chained


class Sampler:
    """Making one runs the burn-in. `values` is (rows, variables), with what a group's other rows tell filled in.

    Attributes:
        history: `imputed_moments` of the `traced` variables after each sweep: (sweeps, 2, chains, variables).
    """

    def __init__(
        self,
        study: Study,
        values: Floats,
        bounds: Bounds,
        structure: Structure,
        transforms: Sequence[Transform],
        stated: Outcome | None,
        rng: np.random.Generator,
    ) -> None:
        self.values, self.transforms = values, transforms
        transforms = list(map(with_heavy_point_masses, transforms))
        self.scales = choose_scales(transforms, values)
        self.strata = [
            Stratum.of(Specifier(study, layout, values, bounds, structure, transforms, self.scales, stated, rng))
            for layout in map(study.layout, study.strata(values))
        ]
        self.censored = np.zeros(values.shape, bool)
        for j, ends in bounds.items():
            self.censored[:, j] = ~np.isnan(ends[0])
        self._missing = self.censored | (np.isnan(values) & ~structure.inapplicable(values))
        self.traced = np.flatnonzero(self._missing.any(0))
        self._batches: list[list[Chains]] = []
        self.history = np.empty((0, 2, 0, values.shape[1]))

    def burn_in(
        self, members: int, constraints: Constraints, effort: float, monitor: Monitor, rng: np.random.Generator
    ) -> None:
        plain = max(math.ceil(SWEEPS * effort), FEWEST_SWEEPS)
        sweeps = plain * (1 + any(stratum.compatible for stratum in self.strata))
        count = min(math.ceil(members * self.values.size / MOST_CHAINS_TIMES_CELLS), members)
        histories: list[list[Floats]] = []
        for size, span in zip(
            map(len, np.array_split(range(members), count)), pairwise(np.linspace(0, 1, count + 1)), strict=True
        ):
            batch = [Chains(stratum.specifier, size) for stratum in self.strata]
            sweepers, stage = [Sweeper(chains, constraints, rng) for chains in batch], monitor.stage(*span)
            history: list[Floats] = []
            while len(history) < sweeps:
                for stratum, sweeper in zip(self.strata, sweepers, strict=True):
                    sweeper.sweep(stratum.chained if len(history) < plain else stratum.targets)
                history.append(imputed_moments(self._table(batch)[..., self.traced], self._missing[:, self.traced]))
                stage.report(len(history) / sweeps)
                # The first batch finds out how many sweeps there is time for, and all chains get as many.
                if not histories and stage.is_late():
                    sweeps = max(len(history), FEWEST_SWEEPS)
            self._batches.append(batch)
            histories.append(history)
        self.history = np.concatenate(histories, 2)

    def draw(self, constraints: Constraints, rng: np.random.Generator, shifts: Shifts | None) -> Floats:
        """One more sweep from the end of each chain, which stays where it is: (members, rows, variables)."""
        by_level = {
            j: log_odds[transform.class_of]
            for j, log_odds in (shifts or {}).items()
            if isinstance(transform := self.transforms[j], CategoricalTransform)
        }
        tables = []
        for batch in self._batches:
            branches = [chains.branch() for chains in batch]
            for stratum, chains in zip(self.strata, branches, strict=True):
                Sweeper(chains, constraints, rng).sweep(stratum.targets, by_level)
            tables.append(self._table(branches))
        return np.concatenate(tables)

    def _table(self, batch: Sequence[Chains]) -> Floats:
        table = np.empty((batch[0].values.shape[1], *self.values.shape))
        for chains in batch:
            real = chains.layout.real
            table[:, chains.layout.source[real]] = chains.values[..., real].transpose(1, 2, 0)
        return table
