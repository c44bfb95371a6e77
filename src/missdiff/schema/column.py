"""One column of a schema: the guess at its kind, and what is then learned about it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from missdiff.privacy.placeholders import Placeholders
from missdiff.privacy.rarity import Rarity
from missdiff.schema.censored import Censored
from missdiff.schema.labels import Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.scales import Scale
from missdiff.schema.selections import MULTI_SELECT, Selections
from missdiff.schema.variable import Floats

type ColumnEncoder = Labels | Quantity | Censored | Selections | Placeholders
DECLARED = "as declared"


@dataclass(frozen=True)
class Guess:
    """A column's kind and the reason for it. Numbers and dates come with their scale and their values."""

    kind: str
    reason: str
    scale: Scale | None = None
    values: Floats | None = None
    is_censored: bool = False  # such a column comes without its values


@dataclass(frozen=True)
class Column:
    """How a column is read, and why.

    Attributes:
        name: Its label as text, made unique.
        kind: number, whole number, date, duration, time of day, boolean, category, ordinal or multi-select if it is
            modelled; otherwise identifier, text, empty or ignored.
        reason: Why it has this kind. It quotes no cell.
        observed: How many of its cells were observed in training.
        encoder: Turns its cells into values and back, or makes up cells if it is not modelled.
    """

    name: str
    kind: str
    reason: str
    observed: int
    encoder: ColumnEncoder

    @classmethod
    def learn(cls, name: str, series: pd.Series, guess: Guess, rarity: Rarity) -> "Column":
        observed = int(series.count())
        encoder: ColumnEncoder
        if guess.scale and guess.is_censored:
            encoder = Censored.of(name, series, guess.scale, rarity)
            observed = int(np.isfinite(encoder.encode(series)).sum())
        elif guess.scale and guess.values is not None:
            encoder = Quantity.learn(name, guess.scale, guess.values, rarity)
            observed = int(np.isfinite(guess.values).sum())
        elif guess.kind in ("boolean", "category", "ordinal"):
            encoder = Labels.learn(name, series, rarity, ordered=guess.kind == "ordinal")
        elif guess.kind == MULTI_SELECT:
            encoder = Selections.learn(name, series, rarity)
        elif guess.kind == "empty":
            encoder = Placeholders(series.dtype)
        else:
            encoder = Placeholders.like(series, blank=guess.kind == "ignored")
        constant = isinstance(encoder, Labels | Quantity) and len(encoder.variable.support) == 1
        return cls(name, guess.kind, "constant" if constant else guess.reason, observed, encoder)

    @property
    def is_declared(self) -> bool:
        return self.reason == DECLARED

    @property
    def modelled(self) -> bool:
        return not isinstance(self.encoder, Placeholders)
