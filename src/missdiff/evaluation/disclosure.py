"""Whether synthetic rows give away the real rows that they were made from.

Good synthetic rows lie near real ones, so nearness alone proves nothing. Each measure sets the training rows beside
real rows that training never saw: only a difference between the two is a leak.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.comparison import Comparison
from missdiff.evaluation.distances import nearest_distances
from missdiff.evaluation.encoding import some_rows
from missdiff.evaluation.gaps import with_gaps_like
from missdiff.tables.variable import Flags, Floats, Indices

FEWEST_UNSEEN = 20
_MOST_PEOPLE, _PROBES = 3000, 1000
_SEARCHED_CELLS = 500_000
_STANDARD_ERRORS = 3
# Any model fits its training rows a little better than others, and a large table would prove even that.
_TOLERANCE = 0.05
_SURE_SHARE = 0.05
_SEVERE_AUC = 0.7
_CURVE = np.linspace(0, 1, 51)


@dataclass(frozen=True)
class Measure:
    """A figure, what it would be if nothing leaked, and the most that still counts as no leak."""

    value: float
    ideal: float
    limit: float

    @property
    def flagged(self) -> bool:
        return self.value > self.limit


@dataclass(frozen=True)
class Disclosure:
    """What distances between rows reveal.

    The attack guesses that a real row was in training when a synthetic row lies unusually near it.

    Attributes:
        nearer_to_training: The share of synthetic rows whose nearest real row is a training row.
        membership_auc: The chance that the attack ranks a training row above an unseen one.
        membership_hits: The share of training rows that it finds, while wrongly naming 5% of the unseen ones.
        attack_curve: That share at 0%, 2%, ... 100% of the unseen ones.
        training_distances, unseen_distances: Evenly spaced percentiles, from the 2nd to the 98th, of the distance
            from a real row to the nearest synthetic one.
    """

    unseen_rows: int
    nearer_to_training: Measure
    membership_auc: Measure
    membership_hits: Measure
    attack_curve: list[float]
    training_distances: list[float]
    unseen_distances: list[float]

    @property
    def flagged(self) -> bool:
        return self.nearer_to_training.flagged or self.membership_auc.flagged or self.membership_hits.flagged

    @property
    def severe(self) -> bool:
        """Whether single rows can be picked out, beyond a model that fits its training rows somewhat better."""
        return self.membership_hits.flagged or (self.flagged and self.membership_auc.value > _SEVERE_AUC)


def measure_copies(real: Floats, synthetic: Floats, unseen: Floats | None = None) -> Measure:
    """The share of synthetic rows that equal a unique real row, beside the share of `unseen` rows that do.

    Without unseen rows, each real row is left out in turn. It then matches a unique row if it was one of a pair.
    """
    tables = [real, synthetic] if unseen is None else [real, synthetic, unseen]
    stacked = pd.DataFrame(np.vstack(tables))
    kinds = stacked.groupby(list(stacked), dropna=False, sort=False).ngroup().to_numpy()
    of_real, of_synthetic, of_unseen = np.split(kinds, np.cumsum([len(real), len(synthetic)]))
    counts = np.bincount(of_real, minlength=kinds.max() + 1)
    by_chance = counts[of_real] == 2 if unseen is None else counts[of_unseen] == 1
    # Rows that are mostly gaps match easily, and must not excuse copies of whole rows: like is compared with like.
    gaps, synthetic_gaps = (np.isnan(rows).sum(axis=1) for rows in (real if unseen is None else unseen, synthetic))
    weights = np.bincount(synthetic_gaps, minlength=real.shape[1] + 1)[gaps] / np.bincount(gaps)[gaps] / len(synthetic)
    share, one_row = float(weights @ by_chance), float(weights @ weights)
    # Matches are rare events, so their counts vary like Poisson's; a pair counts twice.
    error = math.sqrt((share + one_row) * (2 * one_row + 1 / len(synthetic))) if share else 0.0
    return Measure(float(np.mean(counts[of_synthetic] == 1)), share, 2 * share + _STANDARD_ERRORS * error)


def measure_disclosure(
    comparison: Comparison,
    people: Indices | None = None,
    unseen_people: Indices | None = None,
    random_state: int | None = 0,
) -> Disclosure:
    """Attack the synthetic rows of a comparison that has a holdout.

    Args:
        people, unseen_people: A code for each real and each held-out row, equal among the rows of one person.
    """
    if comparison.holdout is None:
        raise MissDiffError("Disclosure is measured against real rows that the model never saw. Give them as holdout=.")
    rng = np.random.default_rng(random_state)
    categorical = comparison.encoding.categorical
    real = comparison.real[one_row_each(len(comparison.real), people, rng)[:_MOST_PEOPLE]]
    unseen = comparison.holdout[one_row_each(len(comparison.holdout), unseen_people, rng)[:_MOST_PEOPLE]]
    sampled = copy.copy(comparison)
    sampled.real, sampled.holdout = real, unseen
    # A holdout from elsewhere may have more gaps or fewer, which would set it apart by itself.
    members = with_gaps_like(unseen, real[:_PROBES], categorical, rng)
    strangers = with_gaps_like(real, unseen[:_PROBES], categorical, rng)
    searched = some_rows(comparison.synthetic, max(_PROBES, _SEARCHED_CELLS // real.shape[1]), rng)

    probes = np.vstack([members, strangers])
    # Ranks among the training rows would treat those rows differently from the unseen ones.
    distances = nearest_distances(probes, searched, searched, categorical)
    is_member = np.arange(len(probes)) < len(members)
    auc, hits, curve = _attack(distances, np.isnan(probes).sum(axis=1), is_member)

    spread = 1 / len(members) + 1 / len(strangers)
    # Both the synthetic rows and the real ones that they are set beside are samples.
    nearer_variance = 0.25 / min(len(searched), _PROBES) + 0.25 / min(len(real), len(unseen))
    return Disclosure(
        unseen_rows=len(comparison.holdout),
        nearer_to_training=_measure(sampled.nearer_to_training(), 0.5, nearer_variance),
        membership_auc=_measure(auc, 0.5, spread / 12),
        # Its threshold rests on a handful of unseen rows, which gives it a longer tail than its variance suggests.
        membership_hits=_measure(hits, _SURE_SHARE, 3 * _SURE_SHARE * spread),
        attack_curve=curve.tolist(),
        training_distances=np.quantile(distances[is_member], _CURVE[1:-1]).tolist(),
        unseen_distances=np.quantile(distances[~is_member], _CURVE[1:-1]).tolist(),
    )


def one_row_each(rows: int, people: Indices | None, rng: np.random.Generator) -> Indices:
    """A random row of each person, in random order. Their other rows are no further evidence."""
    order = rng.permutation(rows)
    return order if people is None else rng.permutation(order[np.unique(people[order], return_index=True)[1]])


def _attack(distances: Floats, gaps: Indices, is_member: Flags) -> tuple[float, float, Floats]:
    """The AUC, the share of members among its surest guesses, and the ROC curve."""
    from sklearn.metrics import roc_auc_score, roc_curve

    # Every gap adds to a row's distances, so a row is judged among those with as many gaps.
    peers = pd.Series(distances.round(6)).groupby(gaps)
    suspicion = -(peers.rank() - 0.5) / peers.transform("size")
    wrong, found, _ = roc_curve(is_member, suspicion)
    hits = float(np.interp(_SURE_SHARE, wrong, found))
    return float(roc_auc_score(is_member, suspicion)), hits, np.interp(_CURVE, wrong, found)


def _measure(value: float, ideal: float, variance: float) -> Measure:
    return Measure(value, ideal, ideal + max(_TOLERANCE, _STANDARD_ERRORS * math.sqrt(variance)))
