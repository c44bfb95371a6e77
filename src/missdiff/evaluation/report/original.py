"""The real table as every part of a report sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from missdiff.evaluation.encoding import Encoding
from missdiff.evaluation.person_rows import PersonRows, count_people, holders, one_row_each
from missdiff.evaluation.report.bins import Bins, make_bins, usual_range
from missdiff.groups.grouping import Grouping, Panel
from missdiff.rules.blanks import Blanks
from missdiff.rules.gates import Gate
from missdiff.rules.relations import Rule
from missdiff.rules.structure import Structure
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.settings import Settings

_NUMBER_BINS, _LABEL_BINS = 30, 10
_SPLITS, _SPLIT_PEOPLE, _FEWEST_SPLIT_PEOPLE, _SPLIT_ROWS = 20, 3000, 50, 20_000
# An error that is real but smaller than this is not worth a reader's attention.
NEGLIGIBLE_ERROR = 0.02


@dataclass(frozen=True)
class RuleCheck:
    """A rule of the real table, and the number of rows made by the model that break it."""

    text: str
    broken: int


class OriginalTable:
    """The table's values, structure and groups.

    Attributes:
        names, bins: For each column of `values`.
        inapplicable: The gaps that mean "does not apply".
        rows: `values`, `people` and `inapplicable` together.
    """

    def __init__(self, frame: pd.DataFrame, settings: Settings, seed: int) -> None:
        self.frame, self.settings, self.seed = frame, settings, seed
        self.encoding = Encoding(frame, settings.columns, settings.rare, settings.group)
        self.schema = self.encoding.schema
        self.names = [variable.name for variable in self.schema.variables]
        self.values = self.encoding.values(frame)
        self.structure = Structure.find(
            self.values,
            self.schema,
            rules=settings.rules or (),
            find_rules=settings.find_rules,
            not_applicable=settings.not_applicable,
        )
        self.rows = self.read(frame, "real")
        self.people, self.inapplicable = self.rows.people, self.rows.inapplicable
        self.people_count = count_people(self.people)
        self.bins = [
            self.make_bins(index, _LABEL_BINS if variable.kind == "category" else _NUMBER_BINS)
            for index, variable in enumerate(self.schema.variables)
        ]

    @cached_property
    def grouping(self) -> Grouping | None:
        """None if the rows are independent, or belong to people whom no key names."""
        return Grouping.find(self.frame, self.schema, self.values, self.settings.group, self.settings.time)

    @property
    def time(self) -> int | None:
        return self.grouping.time if self.grouping else None

    @cached_property
    def holders(self) -> Indices:
        """For each column, how many people have a value."""
        return holders(~np.isnan(self.values), self.people)

    def arrange(self, table: pd.DataFrame, values: Floats) -> Panel:
        assert self.grouping
        return self.grouping.arrange(table, self.schema, values)

    def usual_range(self, index: int) -> tuple[float, float]:
        """Where a statistic cuts a number's outliers off. It is the whole range if little else varies."""
        low, high = usual_range(self.values[:, index], self.people, self.schema.rare)
        return (low, high) if low < high else (-np.inf, np.inf)

    def read(self, table: pd.DataFrame, role: str) -> PersonRows:
        return self.encoding.rows(table, self.structure, role)

    def rng(self) -> np.random.Generator:
        """A fresh generator, so that no part of a report depends on which others were asked for."""
        return np.random.default_rng(self.seed)

    def make_bins(self, index: int, most: int) -> Bins:
        return make_bins(self.schema, index, self.values[:, index], self.people, most)

    def independent_rows(self, most: int) -> np.ndarray:
        return one_row_each(self.people, self.rng())[:most]

    def error_limit(self, errors: Callable[[Floats, Floats], Any], real: Floats, size_ratio: Floats) -> Floats:
        """How large `errors` may be between the `real` rows and a perfect sample `size_ratio` times their size.

        It is the mean + 3 SD of the errors between random halves of the real people, each with all their rows, since
        those with many weigh more. An error between samples of m and n people shrinks as √(1/m + 1/n), which
        scales it to the sizes at hand.
        """
        rng = self.rng()
        count = min(_SPLIT_PEOPLE, max(_FEWEST_SPLIT_PEOPLE, _SPLIT_ROWS * self.people_count // len(real)))
        chosen = self.people[self.independent_rows(count)]
        used = np.isin(self.people, chosen)
        rows, people = real[used], self.people[used]
        halves = (np.isin(people, np.array_split(rng.permutation(chosen), 2)[0]) for _ in range(_SPLITS))
        between_halves = pd.DataFrame([errors(rows[half], rows[~half]) for half in halves])
        scale = np.sqrt(len(chosen) / self.people_count * (1 + 1 / np.where(size_ratio > 0, size_ratio, 1)) / 4)
        return np.asarray((between_halves.mean() + 3 * between_halves.std()).fillna(1) * scale + NEGLIGIBLE_ERROR)

    def rule_text(self, rule: Rule) -> str:
        return "\n".join(Structure(self.schema, [rule]).rule_texts())

    def check_rules(self, made: Floats, *, same_rows: bool = False) -> list[RuleCheck]:
        """Check the rules, and that no cell was invented where it does not apply.

        With `same_rows`, `made` is the real table with its gaps filled, and is not blamed for the observed cells.
        """
        texts = [self.rule_text(rule) for rule in self.structure.rules]
        texts += [
            f"not applicable: {text}"
            for text in Structure(self.schema, blanks=Blanks(tuple(self._conditional_gates))).gate_texts()
        ]
        broken = self._breaks(made)
        if same_rows:
            broken = [now & ~before for now, before in zip(broken, self._breaks(self.values), strict=True)]
        return [RuleCheck(text, int(rows.sum())) for text, rows in zip(texts, broken, strict=True)]

    @property
    def _conditional_gates(self) -> list[Gate]:
        """The skip patterns that other columns decide. No single row can break the others; see `compare_blanks`."""
        return [gate for gate in self.structure.gates if gate.conditions]

    def _breaks(self, values: Floats) -> list[Flags]:
        variables = self.schema.variables
        return [rule.broken(values, variables) for rule in self.structure.rules] + [
            gate.met(values, variables) & ~gate.all_blank(values) for gate in self._conditional_gates
        ]
