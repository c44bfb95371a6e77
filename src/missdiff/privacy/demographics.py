"""A person has one sex and one date of birth. That tells a person's rows from a crowd's, whatever they are called."""

import numpy as np
import pandas as pd

from missdiff.privacy.identifiers import could_be_names, words_in
from missdiff.privacy.lexicon import word_set
from missdiff.privacy.linkage import LONGEST_USUAL_RUN
from missdiff.schema.column import DECLARED, Guess
from missdiff.schema.series import factorize, holds
from missdiff.schema.variable import Indices

SEX = word_set("sex gender female male sexe sexo geschlecht")
BIRTH = word_set("age dob born birth birthdate birthday birthyear naissance nacimiento geburtsdatum")
SEXES = ({"f", "m"}, {"female", "male"}, {"man", "woman"})
NEARLY_ALL = 0.9
FEWEST_PEOPLE = 8
LEAST_EVIDENCE = 15.0  # in nats, against rows that agree by chance


def are_crowds(linked: Indices, names: list[str], columns: list[pd.Series]) -> bool:
    """Whether the rows that were linked are a town's or a state's: too many for a household, and of both sexes."""
    sizes = np.bincount(linked)
    is_large = sizes[linked] > LONGEST_USUAL_RUN
    if is_large.sum() <= (sizes[linked] > 1).sum() / 2:
        return False
    sexes = (series for name, series in zip(names, columns, strict=True) if _holds_sex(name, series))
    return any((sex[is_large].groupby(linked[is_large]).nunique() > 1).mean() >= NEARLY_ALL for sex in sexes)


def find_names(names: list[str], columns: list[pd.Series], guesses: list[Guess]) -> int | None:
    """The position of a column of words that no list has, each of which goes with one sex, age or date of birth."""
    labels = [at for at, found in enumerate(guesses) if found.kind == "category" and found.reason != DECLARED]
    labels = [at for at in labels if holds(columns[at]) == "text" and columns[at].nunique() >= FEWEST_PEOPLE]
    traits = [
        at
        for at, (name, series) in enumerate(zip(names, columns, strict=True) if labels else ())
        if _holds_sex(name, series) or (BIRTH.intersection(words_in(name)) and holds(series) != "nested")
    ]
    for at in (at for at in labels if at not in traits):
        codes, distinct = factorize(columns[at])
        if any(_is_constant(factorize(columns[j])[0], codes) for j in traits) and could_be_names(names[at], distinct):
            return at
    return None


def _holds_sex(name: str, series: pd.Series) -> bool:
    if " ".join(words_in(name)) in SEX:
        return holds(series) != "nested"
    return holds(series) == "text" and {str(label).lower() for label in series[:1000].dropna().unique()} in SEXES


def _is_constant(trait: Indices, labels: Indices) -> bool:
    seen = (trait >= 0) & (labels >= 0)
    counts = pd.Series(trait[seen]).groupby(labels[seen]).agg(["size", "nunique"]).query("size > 1")
    if len(counts) < FEWEST_PEOPLE or (constant := counts["nunique"] == 1).mean() < NEARLY_ALL:
        return False
    chance = np.square(np.bincount(trait[seen]) / seen.sum()).sum()
    return bool(-np.log(chance) * (counts["size"][constant] - 1).sum() >= LEAST_EVIDENCE)
