"""A column of answers to "tick all that apply", such as "Bus;Train;Car". Each option is a variable of its own."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.privacy.rarity import Rarity
from missdiff.schema.labels import OTHER, Labels
from missdiff.schema.series import as_text, factorize, missing_in, put, spread, without_categories
from missdiff.schema.variable import Flags, Floats, Indices, Variable
from missdiff.wording import choose_from

MULTI_SELECT = "multi-select"
SEPARATORS = (";", "|", "\n", ",")
MOST_OPTIONS = 100
FEWEST_MENTIONS, LEAST_SHARE_OF_MENTIONS = 5, 0.8  # what sets options apart from write-in answers
MOST_ANSWERS_TO_JUDGE = 2000
_RARE_SHARE = 0.01


class Answers(NamedTuple):
    """A column of text, split."""

    codes: Indices  # of each row's answer, or -1
    options: list[list[str]]  # of each distinct answer
    separator: str  # as written, with any space after it

    @classmethod
    def of(cls, series: pd.Series, separator: str | None = None) -> "Answers":
        """Without a `separator`, the first of `SEPARATORS` that a tenth of the distinct answers hold, or a space."""
        codes, distinct = factorize(as_text(without_categories(series)))
        texts: list[str] = distinct.tolist()
        if separator is None:
            mark = next((mark for mark in SEPARATORS if _share_with(mark, texts) >= 0.1), " ")
            separator = mark + " " * (_share_with(mark + " ", texts) > _share_with(mark, texts) / 2)
        parts = (map(str.strip, text.split(separator[0])) for text in texts)
        return cls(codes, [list(dict.fromkeys(filter(None, options))) for options in parts], separator)

    @property
    def counts(self) -> Indices:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.options))

    def mentions(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for options, count in zip(self.options, self.counts.tolist(), strict=True):
            found.update(dict.fromkeys(options, count))
        return found

    def with_any(self, wanted: set[str]) -> Flags:
        """For each row, whether its answer has one of these options."""
        return np.array([*(not wanted.isdisjoint(options) for options in self.options), False])[self.codes]


def _share_with(mark: str, texts: list[str]) -> float:
    return sum(mark in text for text in texts) / len(texts)


def find_options(series: pd.Series, distinct: pd.Series) -> list[str]:
    """The options of a column of text that lists them in too many combinations for a category. Else none."""
    some = distinct.iloc[:: 1 + len(distinct) // MOST_ANSWERS_TO_JUDGE].tolist()
    if all(_share_with(mark, some) < 0.1 for mark in SEPARATORS):
        return []
    answers = Answers.of(series.iloc[:: 1 + len(series) // (10 * MOST_ANSWERS_TO_JUDGE)])
    counts, mentions = answers.counts, answers.mentions()
    common = {option: count for option, count in mentions.most_common(MOST_OPTIONS) if count >= FEWEST_MENTIONS}
    if answers.separator[0] not in SEPARATORS or sum(common.values()) < LEAST_SHARE_OF_MENTIONS * mentions.total():
        return []
    # In "Springfield, IL" and "2,5" each part has a place of its own, or their number is fixed.
    lengths = set(map(len, answers.options))
    leaders = {options[0] for options in answers.options if options}
    followers = {option for options in answers.options for option in options[1:]}
    is_a_set = 3 * len(leaders & followers & set(common)) >= len(common) >= 3
    is_a_set &= answers.separator[0] != "," or (max(lengths) >= 3 and len(lengths) > 1)
    has_rare_answers = counts[counts < FEWEST_MENTIONS].sum() > _RARE_SHARE * counts.sum()
    return list(common) if is_a_set and has_rare_answers else []


@dataclass(frozen=True)
class Selections:
    """The options that enough people chose. No whole answer is kept.

    Attributes:
        options: In the order in which answers list them. "(other)" stands for any of the rare ones.
        default: The answer where no option is drawn: "None" or the like, or else the commonest single option.
        withheld: How many options are too rare to be named.
    """

    name: str
    options: tuple[str, ...]
    default: str
    separator: str
    dtype: Any
    withheld: int = 0

    @classmethod
    def learn(cls, name: str, series: pd.Series, rarity: Rarity) -> "Selections":
        answers = Answers.of(series)
        mentions = answers.mentions()

        def is_common(options: set[str]) -> bool:
            return not rarity.of(answers.with_any(options) - 1, 1)[0]

        common = [option for option, _ in mentions.most_common(MOST_OPTIONS) if is_common({option}) and option != OTHER]
        rare, precedence, alone = set(mentions).difference(common), Counter[tuple[str, str]](), Counter[str]()
        for options, count in zip(answers.options, answers.counts.tolist(), strict=True):
            precedence.update(combinations([option for option in options if option not in rare], 2))
            if len(options) == 1:
                alone[options[0]] += count
        exclusive = [option for option in common if alone[option] == mentions[option]]
        default = exclusive[0] if exclusive else max(common, key=alone.__getitem__, default=OTHER)
        if exclusive:
            common.remove(default)
        others = [OTHER] * (not common or (bool(rare) and is_common(rare)))
        dtype = without_categories(series).dtype
        return cls(name, (*_in_order(common, precedence), *others), default, answers.separator, dtype, len(rare))

    @cached_property
    def parts(self) -> tuple[Labels, ...]:
        variables = (Variable(f"{self.name}: {option}", "category", (0.0, 1.0)) for option in self.options)
        return tuple(Labels(variable, (False, True), np.dtype(bool), textual=False) for variable in variables)

    def redact(self) -> "Selections":
        return self

    def encode(self, series: pd.Series) -> Floats:
        """(rows, options): 1 where one is chosen, and NaN throughout a missing cell."""
        answers = Answers.of(series, self.separator)
        known = {*self.options, self.default}
        chosen = [{option if option in known else OTHER for option in options} for options in answers.options]
        ticks = [[option in answer for option in self.options] for answer in chosen]
        return np.array([*ticks, [np.nan] * len(self.options)], np.float64)[answers.codes]

    def encode_condition(self, series: pd.Series) -> Floats:
        named = [option for option in dict.fromkeys([*self.options, self.default]) if option != OTHER]
        for option in Answers.of(series, self.separator).mentions():
            if option not in named:
                advice = choose_from(option, named, "options")
                raise MissDiffError(f"Column {self.name!r} has no option {option!r} that can be sampled. {advice}")
        return self.encode(series)

    def decode(self, values: Floats) -> pd.Series:
        """Synthetic cells, missing where most of their values are."""
        distinct, positions = np.unique(values > 0.5, axis=0, return_inverse=True)
        cells = [self.separator.join(compress(self.options, ticks)) or self.default for ticks in distinct]
        return spread(pd.Series(cells, dtype=self.dtype), np.where(np.isnan(values).mean(1) > 0.5, -1, positions))

    def fill(self, series: pd.Series, values: Floats) -> pd.Series:
        """The column with answers in its missing cells. These name only options that the column has."""
        rows = missing_in(series) & ~np.isnan(values).any(1) & (self.default != OTHER)
        is_named = np.array(self.options) != OTHER
        return put(series, rows, self.decode(values[rows] * is_named)) if rows.any() else series


def _in_order(options: list[str], precedence: Counter[tuple[str, str]]) -> list[str]:
    """Again and again the option that the fewest of the rest tend to precede: a topological sort that allows cycles."""
    leads = np.array(
        [[precedence[first, second] > precedence[second, first] for second in options] for first in options]
    )
    rest, ordered = list(range(len(options))), []
    while rest:
        ordered.append(options[rest.pop(leads[np.ix_(rest, rest)].sum(0).argmin())])
    return ordered
