"""What each step of a multiple imputation says of itself, for the methods text and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from missdiff.schema.variable import Flags, Floats


@dataclass(frozen=True)
class Account:
    """Sentences are in the past tense, as a journal would print them, and have no full stop.

    Attributes:
        model: Sentences on how values were drawn.
        departures: Clauses that finish "Values were assumed to be missing at random, except that ...".
        traces: For an iterative sampler, what it monitored by name: (chains, iterations), with the burn-in.
    """

    model: Sequence[str] = ()
    departures: Sequence[str] = ()
    traces: Mapping[str, Floats] = field(default_factory=dict)


def imputed_moments(filled: Floats, missing: Flags) -> Floats:
    """The mean and the standard deviation of one iteration's imputed values: (2, chains, variables).

    `filled` is (chains, rows, variables). Both are NaN for a variable with no imputed value.
    """
    imputed = np.ma.masked_array(filled, ~missing | np.isnan(filled))
    return np.array([imputed.mean(1).filled(np.nan), imputed.std(1).filled(np.nan)])


def moment_traces(history: Floats, names: Mapping[int, str]) -> dict[str, Floats]:
    """The named variables' traces. `history` stacks `imputed_moments`: (iterations, 2, chains, variables)."""
    return {
        f"{name}: {moment} of imputed values": history[:, k, :, variable].T
        for variable, name in names.items()
        for k, moment in enumerate(("mean", "SD"))
    }


def in_words(items: Sequence[str]) -> str:
    """As in "a, b and c", with none left out."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
