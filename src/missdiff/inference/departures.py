"""Applies a sequence of departures from "missing at random" to the same draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from missdiff.inference.delta_adjustment import Shift, draw
from missdiff.inference.reference_based import ReferenceBased
from missdiff.schema.variable import Floats

if TYPE_CHECKING:
    from missdiff.fit import FittedState

type Departure = Shift | ReferenceBased


@dataclass(frozen=True, eq=False)
class Fills:
    """Arrays of the shape (copies, rows, variables).

    Attributes:
        drawn: With any shifts in log-odds, which act on the draw itself.
        filled: With any reference-based assumptions after those, and then the shifts of numbers.
    """

    seed: int
    drawn: Floats
    filled: Floats
    departures: tuple[Departure, ...] = ()

    @classmethod
    def at_random(cls, learned: "FittedState", values: Floats, seed: int) -> "Fills":
        drawn = draw(learned, values, seed)
        return cls(seed, drawn, drawn)

    def departing(self, learned: "FittedState", values: Floats, added: Sequence[Departure]) -> "Fills":
        departures, drawn, filled = (*self.departures, *added), self.drawn, self.filled
        if any(_in_log_odds(added)):
            drawn = draw(learned, values, self.seed, _in_log_odds(departures))
        if not all(isinstance(departure, Shift) and departure.level is None for departure in added):
            filled, added = drawn, sorted(departures, key=lambda departure: isinstance(departure, Shift))
        for departure in added:
            if not _in_log_odds([departure]):
                filled = departure.apply(learned, values, drawn, filled, self.seed)
        return replace(self, drawn=drawn, filled=filled, departures=departures)


def _in_log_odds(departures: Sequence[Departure]) -> list[Shift]:
    return [departure for departure in departures if isinstance(departure, Shift) and departure.level is not None]
