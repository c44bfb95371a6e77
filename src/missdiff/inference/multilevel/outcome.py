"""An analysis model as the chains see it."""

from dataclasses import dataclass

from missdiff.inference.multilevel.families import Family
from missdiff.inference.multilevel.features import Block


@dataclass(frozen=True, eq=False)
class Outcome:
    """A regression that the imputations are to be compatible with.

    Attributes:
        variables: Its response, which is a survival model's event and times.
        terms: What it has beside the main effects of all the other variables.
        slopes: The features that have a random slope.
        family: None for the variable's usual one.
    """

    variables: tuple[int, ...]
    terms: tuple[Block, ...] = ()
    slopes: tuple[Block, ...] = ()
    family: Family | None = None
    description: str = ""
