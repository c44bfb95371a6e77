"""Record linkage: which rows are one person's, in a table whose identifier was dropped.

A person's *traits* are the columns that repeat together on all of that person's rows. Two rows that share a value
of frequency f gain a match weight of -log f (Fellegi and Sunter, 1969), and a weight above log(rows) is more than
unrelated rows reach by chance. The *tie rate* of some columns is the probability that two rows agree in all of them:
the lower it is, the *finer* they are. A table is given as ranks, of shape (columns, rows), with -1 for a missing value.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from missdiff.schema.variable import Flags, Floats, Indices

# What traits must show: this many people with several rows, on this share of the rows, ...
FEWEST_PEOPLE, LEAST_LINKED_SHARE = 20, 0.75
# ... and ties this many times as common as among independent columns, and as ties with a neighbouring value.
LEAST_LIFT, EXCESS_OF_TIES = 15, 2.5
# What a key must show: this many values that repeat, on this share of the rows, ...
FEWEST_KEYED_PEOPLE, LEAST_REPEATED_SHARE = 6, 0.1
# ... and columns that differ at one value this seldom, relative to chance, and whose agreements weigh this many nats.
MOST_DISAGREEMENT, LEAST_EVIDENCE = 0.1, 20
# Columns are as fine as others if they tie at most this many times as often. A label has the wider margin.
AS_FINE, PEOPLE_PER_THING = 1.5, 4
# One trait is enough where it stays for a run of rows: of at most this usual length, with values that tie this seldom
# and that follow each other with at most this rank correlation.
LONGEST_USUAL_RUN, MOST_TIES_OF_A_RUN, MOST_DRIFT = 30, 0.1, 0.5
LEAST_ORDER_KEPT = 0.95  # the rank correlation of a column that is computed from another
# Limits on the work. The search compares a sample of rows, the probes, with all the others.
FEWEST_PROBES, MOST_PROBES, MATCHES_PER_PROBE, MOST_COMPARISONS = 40, 200, 30, 100_000_000
MOST_ATTEMPTS, MOST_KEYS, MOST_PATTERNS = 3, 20, 200


def find_traits(ranks: Indices, names_things: Flags, sparse: Flags) -> list[int]:
    """The columns that together mark one person, or none.

    Args:
        ranks: The table.
        names_things: Columns, such as a product or a day, whose attributes repeat with them and mark nobody.
        sparse: Columns, such as a date of birth, with so many possible values that two people seldom share one.
    """
    if ranks.shape[1] < 2 * FEWEST_PEOPLE:
        return []
    if traits := _traits_of_matches(ranks, names_things):
        return traits
    keys = [int(j) for j in np.flatnonzero(sparse) if (np.bincount(ranks[j] + 1)[1:] > 1).sum() >= FEWEST_KEYED_PEOPLE]
    # The finest key that links most of the rows. Failing that, the finest of all.
    partial: list[int] = []
    for key in sorted(keys, key=lambda j: _tie_rate(ranks[[j]]))[:MOST_KEYS]:
        if traits := _traits_of_key(ranks, key, names_things):
            sizes = np.bincount(ranks[key] + 1)[1:]
            if sizes[sizes > 1].sum() >= LEAST_LINKED_SHARE * sizes.sum():
                return traits
            partial = partial or traits
    if partial:
        return partial
    rates = _tie_rates(ranks)
    steady = [int(j) for j in np.argsort(rates, kind="stable") if rates[j] <= MOST_TIES_OF_A_RUN and _in_runs(ranks[j])]
    return [] if not steady or names_things[steady[0]] or _repeats_whole_rows(ranks, steady[0]) else steady[:1]


def _repeats_whole_rows(ranks: Indices, key: int) -> bool:
    """Whether a column's runs are those of equal rows, as in a sorted table. Between visits something changes."""
    before, after = ranks[:, :-1], ranks[:, 1:]
    differ = (before != after) & (before >= 0) & (after >= 0)
    in_a_run = (before[key] == after[key]) & (before[key] >= 0)
    return bool(differ[:, in_a_run].any(0).mean() < 0.5)


def _runs(column: Indices) -> Indices:
    """A code for each run of neighbouring rows with one value. A missing value carries its run on."""
    carried = column[np.maximum.accumulate(np.where(column >= 0, np.arange(len(column)), 0))]
    return np.cumsum(np.r_[False, carried[1:] != carried[:-1]])


def _in_runs(column: Indices) -> bool:
    """Whether the values stay for a few rows and then jump, as in a table of visits and not in a sorted one."""
    column = column[column >= 0]
    if len(column) < 2 * FEWEST_PEOPLE:
        return False
    lengths = np.bincount(_runs(column))
    repeats = lengths[lengths > 1]
    if len(repeats) < FEWEST_PEOPLE or repeats.sum() < LEAST_LINKED_SHARE * len(column):
        return False
    # A series drifts, and a table that is sorted within blocks nearly always steps the same way.
    values = column[np.cumsum(lengths) - 1]
    drift, rises = np.corrcoef(values[1:], values[:-1])[0, 1], np.mean(np.diff(values) > 0)
    return bool(np.median(repeats) <= LONGEST_USUAL_RUN and drift <= MOST_DRIFT and 0.25 < rises < 0.75)


def _traits_of_matches(ranks: Indices, names_things: Flags) -> list[int]:
    """The columns in which the best matches of the probes agree, if they pass for people's."""
    count = int(np.clip(MOST_COMPARISONS // ranks.size, FEWEST_PROBES, MOST_PROBES))
    probes = np.random.default_rng(0).permutation(ranks.shape[1])[:count]
    eligible = np.flatnonzero(ranks.max(1) > 0)
    for _ in range(MOST_ATTEMPTS):
        if len(eligible) < 2 or len(shared := eligible[_Matches.of(ranks[eligible], probes).shared_columns()]) < 2:
            break
        if _mark_people(ranks[shared], names_things[shared], probes):
            return [int(j) for j in shared]
        # These repeat together for another reason, and may hide the traits.
        eligible = np.setdiff1d(eligible, shared)
    return []


def _mark_people(traits: Indices, names_things: Flags, probes: Indices) -> bool:
    """Whether columns repeat together because people do, and not because of a label, a formula or chance."""
    people, half_observed = link(traits), (traits >= 0).mean(0) >= 0.5
    repeats = np.bincount(people) > 1
    if repeats.sum() < FEWEST_PEOPLE or repeats[people[half_observed]].mean() < LEAST_LINKED_SHARE:
        return False
    joint_rate, rates = _tie_rate(people[None, half_observed]), _tie_rates(traits)
    if _belong_to_a_label(joint_rate, rates[names_things]):
        return False
    # Coarsest first, and without those that are computed from a finer one.
    order = np.argsort(-rates, kind="stable")
    free = [j for k, j in enumerate(order) if not any(_is_function_of(traits[j], traits[i]) for i in order[k + 1 :])]
    if len(free) < 2 or joint_rate < LEAST_LIFT * rates[free].prod():
        return False
    return _ties_exceed_neighbours(_coarsest_key(traits[free], AS_FINE * joint_rate), probes)


def _coarsest_key(traits: Indices, limit: float) -> Indices:
    """The fewest of the traits, from the first on, whose tie rate is within the limit.

    This leaves out a column that is computed from several others, since it is finer than they are.
    """
    is_key = _tie_rates(traits) <= limit
    for last in range(1, len(traits)):
        # A column that is a key by itself always has neighbours in rank, so it needs a second one like it.
        if (is_key[last - 1] or not is_key[last]) and _tie_rate(traits[: last + 1]) <= limit:
            return traits[: last + 1]
    return traits


def _traits_of_key(ranks: Indices, key: int, names_things: Flags) -> list[int]:
    """The key and the columns that are constant at each of its values, if some are not computed from it."""
    # Each row is paired with the next in the key's order. Ties are shuffled, or a sorted table would look constant.
    order = np.lexsort([np.random.default_rng(0).random(ranks.shape[1]), ranks[key]])
    order = order[ranks[key, order] >= 0]
    before, after = ranks[:, order[:-1]], ranks[:, order[1:]]
    tied, observed = before[key] == after[key], (before >= 0) & (after >= 0)
    if tied.mean() < LEAST_REPEATED_SHARE:
        return []
    # One pair for each value, so that a point mass does not speak for the whole column.
    first_tie = tied & ~np.r_[False, tied[:-1]]
    rates, differ = _tie_rates(ranks), observed & (before != after)

    def disagreement(pairs: Flags) -> Floats:
        """For each column, P(these pairs differ) / P(any two rows differ), which is 1 - Cohen's kappa."""
        return np.asarray(differ[:, pairs].sum(1) / (observed[:, pairs].sum(1) * (1 - rates) + 1e-9))

    constant = (np.maximum(disagreement(tied), disagreement(first_tie)) <= MOST_DISAGREEMENT) & (rates < 1)
    constant &= observed[:, first_tie].sum(1) >= FEWEST_KEYED_PEOPLE
    # A band or a logarithm of the key is constant too, but changes seldom or steadily from one value to the next.
    jumping = np.flatnonzero(constant & (disagreement(~tied) > 0.5))
    free = [int(j) for j in jumping if not _is_function_of(ranks[j], ranks[key])]
    # One number that follows a key with so many rows to a value is a lookup, as a month's total is, and no trait.
    if len(free) == 1 and not names_things[free[0]] and np.median(np.bincount(ranks[key, order])) > LONGEST_USUAL_RUN:
        return []
    agreements = np.minimum(observed[free][:, tied].sum(1), 3 * first_tie.sum())
    evidence = agreements @ -np.log(rates[free] + 1e-9)
    if evidence < LEAST_EVIDENCE or _belong_to_a_label(rates[key], rates[constant & names_things]):
        return []
    # The key may be computed from coarser columns that tie only by chance, as a ratio is from a height and a weight.
    coarse = [j for j in free if rates[j] > AS_FINE * rates[key]]
    coarse_rate = _tie_rate(ranks[coarse])
    is_computed = _tie_rate(ranks[[*coarse, key]]) >= 0.97 * coarse_rate
    by_chance = coarse_rate < LEAST_LIFT * rates[coarse].prod()
    return [] if is_computed and by_chance else [int(j) for j in np.flatnonzero(constant)]


def _belong_to_a_label(rate: float, label_rates: Floats) -> bool:
    """Whether traits of this tie rate are the attributes of a label, such as a product's, that is about as fine."""
    return bool((label_rates <= max(AS_FINE * rate, min(PEOPLE_PER_THING * rate, 1 / FEWEST_PEOPLE))).any())


def _is_function_of(y: Indices, x: Indices) -> bool:
    """Whether y = f(x) for an f with at most one turning point, such as a logarithm, a square or a band.

    An f that keeps the order nearly counts too, as from a discount to its share of a price that hardly varies.
    """
    xs, ys = np.unique(np.stack([x, y])[:, (x >= 0) & (y >= 0)], axis=1)
    steps = np.sign(np.diff(ys))
    turns = np.count_nonzero(np.diff(steps[steps != 0]))
    return bool(np.diff(xs).all() and (turns <= 1 or abs(np.corrcoef(xs, ys)[0, 1]) > LEAST_ORDER_KEPT))


def link(traits: Indices) -> Indices:
    """A person for each row. A row that lacks some traits joins the one person whom the others fit, if there is one."""
    if len(traits) == 1 and (runs := _runs(traits[0])).max(initial=0) < LEAST_LINKED_SHARE * traits.shape[1]:
        return runs
    observed, people = traits >= 0, np.full(traits.shape[1], -1)
    for pattern, has_pattern in _patterns(observed):
        # The rows of this pattern, and the fuller ones that are linked already, grouped by the pattern's columns.
        rows = np.flatnonzero(observed[pattern].all(0) & (has_pattern | (people >= 0)))
        groups, known, own = row_codes(traits[np.ix_(pattern, rows)]), people[rows], has_pattern[rows]
        lowest, highest = np.full(len(rows), len(people) * MOST_PATTERNS), np.full(len(rows), -1)
        np.minimum.at(lowest, groups[known >= 0], known[known >= 0])
        np.maximum.at(highest, groups, known)
        groups = groups[own]
        fitting = np.where(lowest[groups] == highest[groups], highest[groups], -1)
        people[has_pattern] = np.where(highest[groups] < 0, people.max() + 1 + groups, fitting)
    # What far more rows share than is usual is a default, such as all zeros, and no one person's.
    sizes = np.bincount(people + 1)
    alone = (people < 0) | (sizes[people + 1] > max(len(people) / FEWEST_PEOPLE, 5 * np.median(sizes)))
    return np.asarray(pd.factorize(np.where(alone, -1 - np.arange(len(people)), people))[0])


def _patterns(observed: Flags) -> Iterator[tuple[Flags, Flags]]:
    """The commonest sets of observed columns, each with its rows, the fullest first."""
    pattern_of = row_codes(observed.astype(np.intp))
    _, first_rows, sizes = np.unique(pattern_of, return_index=True, return_counts=True)
    commonest = first_rows[np.argsort(-sizes, kind="stable")[:MOST_PATTERNS]]
    for row in sorted(commonest, key=lambda row: -observed[:, row].sum()):
        if observed[:, row].any():
            yield observed[:, row], pattern_of == pattern_of[row]


def row_codes(ranks: Indices) -> Indices:
    """A code for each row that is equal where all the columns are."""
    codes, room = np.zeros(ranks.shape[1], np.intp), 1
    for column in ranks:
        levels = int(column.max(initial=0)) + 2
        if room * levels >= 2**62:
            codes, room = pd.factorize(codes)[0], len(codes)
        codes, room = codes * levels + column + 1, room * levels
    return np.asarray(pd.factorize(codes)[0])


def _tie_rate(ranks: Indices) -> float:
    """The probability that two complete rows agree in all the columns."""
    sizes = np.bincount(row_codes(ranks[:, (ranks >= 0).all(0)])).astype(float)
    return float(sizes @ (sizes - 1) / max(sizes.sum() * (sizes.sum() - 1), 1))


def _tie_rates(ranks: Indices) -> Floats:
    return np.array([_tie_rate(column[None]) for column in ranks])


def _ties_exceed_neighbours(key: Indices, probes: Indices) -> bool:
    """Rows that tie by chance, as on height and weight, are as often one step apart in some direction."""
    complete = np.asarray((key >= 0).all(0))
    rows, probes = key[:, complete], probes[complete[probes]]
    if not len(probes):
        return False
    # The last column is the finest, and narrows the search most.
    offsets = (rows[:, np.abs(rows[-1] - key[-1, probe]) <= 1] - key[:, probe, None] for probe in probes)
    steps = np.hstack([offset[:, (np.abs(offset) <= 1).all(0)] for offset in offsets])
    apart = steps.any(0)
    ties = (~apart).sum() - len(probes)  # each probe ties with itself
    return bool(ties >= EXCESS_OF_TIES * np.bincount(row_codes(steps[:, apart])).max(initial=1))


@dataclass(frozen=True)
class _Matches:
    """Each probe beside the rows that match it best. Arrays are (columns, probes, matches), the best match first."""

    weights: Floats  # 0 unless the two agree
    differ: Flags
    chance: Floats  # (columns,): the probability that two unrelated rows agree
    threshold: float

    @classmethod
    def of(cls, ranks: Indices, probes: Indices) -> "_Matches":
        weights, chance = np.zeros((len(ranks), len(probes)), np.float32), np.empty(len(ranks))
        for j, column in enumerate(ranks):
            frequencies = np.bincount(column[column >= 0]) / (column >= 0).sum()
            weights[j] = np.where(column[probes] >= 0, -np.log(frequencies[column[probes]]), 0)
            chance[j] = frequencies @ frequencies
        narrow, best = ranks.astype(np.int32), []  # narrow types are compared and summed faster
        for probe, weight in zip(probes, weights.T, strict=True):
            totals = weight @ (narrow == narrow[:, probe, None]).astype(np.float32)
            totals[probe] = -1
            top = np.argpartition(-totals, MATCHES_PER_PROBE)[:MATCHES_PER_PROBE]
            best.append(top[np.argsort(-totals[top], kind="stable")])
        own, other = narrow[:, probes, None], narrow[:, np.array(best)]
        differ = (own != other) & (own >= 0) & (other >= 0)
        return cls(weights[..., None] * (own == other), differ, chance, float(np.log(ranks.shape[1])))

    def shared_columns(self) -> Indices:
        """The columns S that maximise Σ max(weight on S - threshold, 0) over the pairs that differ nowhere in S.

        They are added in the order of Cohen's kappa among the best matches, and then removed one by one while that
        gains: the best of a person's many rows also agrees with the probe in a column that varies.
        """
        agreeing, differing = (self.weights[..., 0] > 0).sum(1), self.differ[..., 0].sum(1)
        kappa = 1 - (differing + 1) / (agreeing + differing + 1) / (1 - self.chance)
        order = np.argsort(-kappa, kind="stable")
        gains = self._gains(self.weights[order].cumsum(0), self.differ[order].cumsum(0))
        chosen, gain = order[: gains.argmax() + 1], gains.max()
        while gain > 0 and len(chosen) > 1:
            weights, differ = self.weights[chosen], self.differ[chosen]
            gains = self._gains(weights.sum(0) - weights, differ.sum(0) - differ)
            if gains.max() <= gain:
                return np.sort(chosen)
            chosen, gain = np.delete(chosen, gains.argmax()), gains.max()
        return chosen[:0]

    def _gains(self, weights: Floats, differences: Indices) -> Floats:
        return np.asarray((np.maximum(weights - self.threshold, 0) * (differences == 0)).sum((1, 2)))
