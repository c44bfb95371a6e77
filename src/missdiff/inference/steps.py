"""The steps that made a multiple imputation's copies, in the order in which the methods text tells them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from missdiff.inference.account import Account
from missdiff.inference.departures import Departure
from missdiff.wording import counted

if TYPE_CHECKING:
    from missdiff.fit import FittedState


def accounts_of(learned: "FittedState", departures: Sequence[Departure]) -> list[Account]:
    from missdiff.inference.multilevel.fitted import FittedStudy  # loads PyTorch

    return [
        learned.account() if isinstance(learned, FittedStudy) else _networks(learned),
        _tails(learned),
        learned.smcfcs.account() if learned.smcfcs else Account(),
        Account(departures=[departure.clause for departure in departures]),
    ]


def _tails(learned: "FittedState") -> Account:
    scales, sentences = {0.0: "the log scale", 0.25: "a fourth-root scale", 0.5: "a square-root scale"}, []
    for feature in learned.tails.censored if learned.tails else ():
        count = counted(int(np.isfinite(learned.bounds[feature.variable]).any(0).sum()), "value")
        sentences.append(
            f"In {learned.schema.variables[feature.variable].name}, {count} beyond a detection limit counted as "
            f"censored, with draws from a censored normal model on {scales.get(feature.power, 'its own scale')}"
        )
    return Account(sentences)


def _networks(learned: "FittedState") -> Account:
    if learned.smcfcs and learned.smcfcs.is_alone:
        return Account(["Each began with draws from a linear Gaussian model, with the rows taken to be independent"])
    sample = f" of a random sample of {learned.training_rows:,} rows" * (learned.training_rows < learned.rows)
    networks = (
        f"Each was drawn from its own absorbing diffusion model, fitted to the observed cells{sample} under "
        "Bayesian-bootstrap weights"
    )
    networks += (
        " that were equal within each cluster of rows, though each row was imputed from its own cells alone"
        if learned.by_person
        else ", with the rows taken to be independent"
    )
    return Account([networks])
