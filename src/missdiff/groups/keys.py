"""Finds a column of labels or whole numbers that is the key of a group, and not a category or a measurement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from missdiff.privacy.identifiers import names_a_measure, words_in
from missdiff.privacy.lexicon import word_set
from missdiff.schema.column import DECLARED, Guess
from missdiff.schema.series import factorize, spell
from missdiff.schema.variable import Floats, Indices

CLUSTERS = word_set(
    "school classroom clinic hospital centre center site ward practice facility household family litter herd firm "
    "plot village cluster store branch doctor physician teacher therapist schule klinik ecole escuela hopital centro"
)
TIMES = word_set(
    "time times timestamp date datetime year yr years quarter month months week weeks wk day days hour hours minute "
    "minutes visit wave period round occasion session cycle t datum jahr fecha annee"
)
_KEY_WORDS = word_set("id no nr num number code name")
_YEARS = (1700, 2100)

FEWEST_GROUPS, LEAST_ROWS_PER_GROUP, LARGEST_SHARE = 10, 1.5, 0.25
# Fewer levels than this, with as many rows each, are better learned one by one, unless they are followed in time.
FEW_LEVELS = 20
MANY_CODES = 50
SIGNIFICANCE = 1e-4
LEAST_INTRACLASS_CORRELATION = 0.05
# Of the variance between a key's values, the share that is also there between neighbouring values.
LEAST_ROUGH_SHARE = 0.3


def find_key(names: Sequence[str], columns: Sequence[pd.Series], guesses: Sequence[Guess]) -> int | None:
    """The position of the finest key. Its rows must be alike, and the table must be laid out by it."""
    table = _Table(names, columns, guesses)
    candidates = {at: codes for at in range(len(names)) if (codes := table.candidate(at)) is not None}
    finest_first = sorted(candidates, key=lambda at: -candidates[at].max())
    return next((at for at in finest_first if table.is_key(at, candidates[at])), None)


def find_outer_key(
    names: Sequence[str], columns: Sequence[pd.Series], guesses: Sequence[Guess], identifier: int
) -> int | None:
    """The cluster within which an identifier is numbered, as pupils are in a school. It then repeats by chance."""
    table, own = _Table(names, columns, guesses), factorize(columns[identifier])[0]
    for at in range(len(names)):
        if at == identifier or not _names_a_cluster(names[at]) or columns[at].hasnans or own.min() < 0:
            continue
        codes = table.ranks(at)
        is_nested = codes.max() + 1 >= FEWEST_GROUPS and not pd.Series(own * len(own) + codes).duplicated().any()
        others = [j for j in table.modelled if j not in (at, identifier)]
        in_blocks = np.count_nonzero(np.diff(codes)) == codes.max()
        if is_nested and in_blocks and not any(_is_attribute(table.ranks(j), own) for j in others):
            return at
    return None


def _names_a_cluster(name: str) -> bool:
    words = [word for word in words_in(name) if word not in _KEY_WORDS]
    return bool(words) and words[-1] in CLUSTERS


def tells_time(name: str, kind: str, values: Floats | None) -> bool:
    """Whether a column's kind, name or range is that of a time."""
    if kind == "date" or not TIMES.isdisjoint(words_in(name)):
        return True
    if kind != "whole number" or values is None:
        return False
    return bool(_YEARS[0] <= np.nanmin(values) <= np.nanmax(values) <= _YEARS[1])


class _Table:
    def __init__(self, names: Sequence[str], columns: Sequence[pd.Series], guesses: Sequence[Guess]) -> None:
        self.names, self.columns, self.guesses, self.rows = names, columns, guesses, len(columns[0])
        labels = ("boolean", "category", "ordinal")
        self.modelled = [at for at, found in enumerate(guesses) if found.values is not None or found.kind in labels]
        self.times = [at for at in self.modelled if tells_time(names[at], guesses[at].kind, guesses[at].values)]
        self._ranks: dict[int, Indices] = {}

    def ranks(self, at: int) -> Indices:
        if at not in self._ranks:
            values = self.guesses[at].values
            self._ranks[at] = factorize(self.columns[at])[0] if values is None else pd.factorize(values, sort=True)[0]
        return self._ranks[at]

    def candidate(self, at: int) -> Indices | None:
        """A column with missing values is there to be filled, and so stays in the model."""
        found = self.guesses[at]
        if found.kind not in ("whole number", "category", "ordinal") or found.reason == DECLARED or at in self.times:
            return None
        if self.columns[at].hasnans or names_a_measure(self.names[at]) or (codes := self.ranks(at)).min() < 0:
            return None
        sizes = np.bincount(codes)
        fits = (
            FEWEST_GROUPS <= len(sizes) <= self.rows / LEAST_ROWS_PER_GROUP and sizes.max() <= LARGEST_SHARE * self.rows
        )
        return codes if fits else None

    def is_key(self, at: int, codes: Indices) -> bool:
        levels = int(codes.max()) + 1
        others = [j for j in self.modelled if j != at and not self._is_alias(j, codes)]
        is_named, values = _names_a_cluster(self.names[at]), self.guesses[at].values
        # A person's income repeats as a key does. But keys are handed out in turn, or a file is sorted by them.
        if values is not None and not (is_named or np.ptp(values) < 2 * levels or (np.diff(values) >= 0).all()):
            return False
        if any(_are_crossed(codes, self.ranks(time)) for time in self.times):
            return self._rows_are_alike(at, codes, others, LEAST_INTRACLASS_CORRELATION)
        if levels < FEW_LEVELS and self.rows >= FEW_LEVELS * levels:
            return False
        if is_named:
            return self._rows_are_alike(at, codes, others, 0.0)
        # Labels in words, such as countries, mean something outside the table.
        if values is None and not factorize(self.columns[at])[1].map(spell).str.fullmatch(r"\D*\d+\w?").all():
            return False
        in_blocks = np.count_nonzero(np.diff(codes)) < 1.02 * levels
        is_numbering = values is not None and levels >= MANY_CODES
        laid_out = in_blocks or (is_numbering and any(_is_attribute(self.ranks(j), codes) for j in others))
        return laid_out and self._rows_are_alike(at, codes, others, LEAST_INTRACLASS_CORRELATION)

    def _is_alias(self, at: int, codes: Indices) -> bool:
        """Whether a column only spells the same levels in another way."""
        is_label = self.guesses[at].kind in ("whole number", "category", "ordinal")
        return is_label and self.ranks(at).max() == codes.max() and _is_attribute(self.ranks(at), codes)

    def _rows_are_alike(self, at: int, codes: Indices, others: Sequence[int], least: float) -> bool:
        for j in others:
            ranks = self.ranks(j)
            seen = ranks >= 0
            is_nominal = self.guesses[j].values is None
            column = ranks[seen] == np.bincount(ranks[seen]).argmax() if is_nominal else ranks[seen]
            share, p_value = _group_effect(column.astype(float), codes[seen], self.guesses[at].values is not None)
            if share > least and p_value < SIGNIFICANCE:
                return True
        return False


def _group_effect(column: Floats, codes: Indices, ordered: bool) -> tuple[float, float]:
    """The share of the variance that lies between groups, and its p-value.

    The groups of a measurement differ too, but smoothly. So `ordered` groups are compared with their neighbours only.
    """
    codes = np.unique(codes, return_inverse=True)[1]
    sizes = np.bincount(codes)
    if len(sizes) < FEWEST_GROUPS or len(sizes) == len(codes) or not column.var():
        return 0.0, 1.0
    means = np.bincount(codes, column) / sizes
    within = np.square(column - means[codes]).sum() / (len(codes) - len(sizes)) + 1e-9 * column.var()
    contrasts, noise, freedom = means - column.mean(), 1 / sizes, len(sizes) - 1.0
    overall = np.average(contrasts**2 - within * noise, weights=1 / noise)
    if ordered:
        contrasts, noise, freedom = np.diff(means, 2) / 6**0.5, np.convolve(noise, [1, 4, 1], "valid") / 6, freedom / 2
    between = np.average(contrasts**2 - within * noise, weights=1 / noise)
    p_value = chdtrc(freedom, freedom * np.mean(contrasts**2 / noise) / within)
    return float(between / column.var() * (between > LEAST_ROUGH_SHARE * overall)), float(p_value)


def _is_attribute(ranks: Indices, codes: Indices) -> bool:
    """Whether a column has several values, but one in each group."""
    seen = ranks >= 0
    some = np.full(codes.max() + 1, -1)
    some[codes[seen]] = ranks[seen]
    return bool(ranks.max() > 0 and seen.sum() > 1.2 * (some >= 0).sum() and (some[codes] == ranks)[seen].all())


def _are_crossed(codes: Indices, times: Indices) -> bool:
    """Whether each group has one row at a time, where chance would give many a second: a panel."""
    codes, times = codes[times >= 0], times[times >= 0]
    pairs = pd.factorize(codes * (times.max() + 1) + times)[0]
    by_group, by_time, by_both = (float((n := np.bincount(part)) @ (n - 1)) / 2 for part in (codes, times, pairs))
    expected = by_group * by_time / max(len(codes) * (len(codes) - 1) / 2, 1)
    return expected >= 2 * FEWEST_GROUPS and by_both <= 0.02 * expected
