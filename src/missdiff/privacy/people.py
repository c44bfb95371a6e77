"""Which rows are about the same person. Whatever counts or splits rows goes by this, and not by their visits."""

from contextlib import suppress

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.groups.keys import find_key, find_outer_key
from missdiff.privacy.demographics import are_crowds, find_names
from missdiff.privacy.identifiers import names_people
from missdiff.privacy.linkage import find_traits, link
from missdiff.schema.column import Guess
from missdiff.schema.grid import step_of
from missdiff.schema.kinds import guess
from missdiff.schema.series import factorize, holds
from missdiff.schema.variable import Indices

_FEWEST_UNNAMED_PEOPLE = 8
_STEPS_BETWEEN_SPARSE_VALUES = 5
_LABELS = ("boolean", "category", "ordinal")


def find_person(
    names: list[str], columns: list[pd.Series], guesses: list[Guess], index: pd.Index
) -> tuple[int | None, str | None, tuple[int, ...]]:
    """What tells whose each row is: a key's position, or an index level, or the positions of traits."""
    identifier = _find_identifier(names, columns, guesses)
    if identifier is not None and (outer := find_outer_key(names, columns, guesses, identifier)) is not None:
        return outer, None, ()
    if identifier is not None and names_people(names[identifier]):
        return identifier, None, ()
    if level := _find_level(index):
        return None, level, ()
    if identifier is None and (named := find_names(names, columns, guesses)) is not None:
        return named, None, ()
    if identifier is None:
        identifier = find_key(names, columns, guesses)
    traits = _find_traits(columns, guesses)
    if traits and are_crowds(linked_codes([columns[at] for at in traits]), names, columns):
        traits = ()
    if identifier is None or not traits:
        return identifier, None, traits
    # A doctor's identifier cuts across people, and a visit's may repeat by a slip. It is a person's if it and the
    # traits together make at least half as many links as the one that makes more. A group of n rows has n - 1 links.
    own, linked = person_codes(columns[identifier]), linked_codes([columns[at] for at in traits])
    fewest_people, pairs = min(own.max(), linked.max()) + 1, len(set(zip(own, linked, strict=True)))
    agree = len(own) - pairs >= (len(own) - fewest_people) / 2
    return (identifier, None, ()) if agree else (None, None, traits)


def _find_identifier(names: list[str], columns: list[pd.Series], guesses: list[Guess]) -> int | None:
    """The position of the finest identifier that repeats. Where some are named after people, only those count."""
    identifiers = {at: columns[at] for at, found in enumerate(guesses) if _is_key(names[at], columns[at], found)}
    personal = {index: series for index, series in identifiers.items() if names_people(names[index])}
    candidates = {index: series for index, series in (personal or identifiers).items() if holds(series) != "nested"}
    counts = {index: series.nunique() for index, series in candidates.items()}
    # Three values under a name such as "doctor" group the rows, but are not the people whom they are about.
    fewest = 1 if personal else _FEWEST_UNNAMED_PEOPLE
    repeating = [index for index, series in candidates.items() if fewest <= counts[index] < series.count()]
    return max(repeating, key=counts.__getitem__, default=None)


def _find_level(index: pd.Index) -> str | None:
    """A level of the index that is named after people, and repeats."""
    named = [name for name in index.names if isinstance(name, str) and names_people(name)]
    unambiguous = [name for name in named if named.count(name) == 1]
    return next((name for name in unambiguous if not index.get_level_values(name).is_unique), None)


def _is_key(name: str, series: pd.Series, found: Guess) -> bool:
    """An identifier that the user has left out of the model still tells which rows are one person's."""
    if found.kind in ("ignored", "text"):
        with suppress(MissDiffError):
            found = guess(name, series)
    return found.kind == "identifier"


def person_codes(identifier: pd.Series) -> Indices:
    """Codes from 0 up. A row without an identifier is a person of its own."""
    codes, distinct = factorize(identifier)
    return np.where(codes < 0, len(distinct) + np.cumsum(codes < 0) - 1, codes).astype(np.intp)


def linked_codes(traits: list[pd.Series]) -> Indices:
    """Codes from 0 up, by record linkage on these columns."""
    return link(np.array([factorize(trait)[0] for trait in traits]))


def _find_traits(columns: list[pd.Series], guesses: list[Guess]) -> tuple[int, ...]:
    """The positions of the modelled columns that together mark a person."""
    modelled = [at for at, found in enumerate(guesses) if found.values is not None or found.kind in _LABELS]
    if not modelled:
        return ()
    ranks = np.array([_ranks(columns[at], guesses[at]) for at in modelled])
    things = np.array([guesses[at].kind in _LABELS or _is_calendar(guesses[at]) for at in modelled])
    sparse = np.array([_is_sparse(guesses[at]) for at in modelled]) & ~things
    return tuple(modelled[j] for j in find_traits(ranks, things, sparse))


def _ranks(series: pd.Series, found: Guess) -> Indices:
    return factorize(series)[0] if found.values is None else pd.factorize(found.values, sort=True)[0]


def _is_calendar(found: Guess) -> bool:
    """Whether the dates follow one another at a regular step, as trading days do and dates of birth do not."""
    if found.kind != "date" or found.values is None:
        return False
    steps = np.diff(np.unique(found.values[~np.isnan(found.values)]))
    return bool(len(steps) and np.median(steps) <= 1.15 * steps.min())


def _is_sparse(found: Guess) -> bool:
    """Whether most of the values that the column could hold between its real ones are not there."""
    if found.values is None or len(distinct := np.unique(found.values[~np.isnan(found.values)])) < 2:
        return False
    return bool(np.median(np.diff(distinct)) >= _STEPS_BETWEEN_SPARSE_VALUES * step_of(distinct))
