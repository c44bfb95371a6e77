"""Finds levels that fix a number (a plan and its price) or that are bands of one (an age and its age group)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from missdiff.rules.discovery.evidence import entropy, evidence_threshold, extents, roundest, subsample
from missdiff.rules.relations import Axis, Pairing, Rule, all_known
from missdiff.schema.variable import Floats, Indices, Variable

SCREEN_CELLS = 50_000_000
MAX_LEVELS = 1000
MAX_RULES = 100
EDGE_ROWS = 10


def find_bands(
    values: Floats, variables: Sequence[Variable], columns: Sequence[int], known: Sequence[Rule], rare: int
) -> list[Pairing]:
    keys = [j for j in columns if 1 < len(variables[j].support) <= MAX_LEVELS]
    numbers = [j for j in columns if not variables[j].support]
    if not keys or not numbers:
        return []
    sample = subsample(values, min(5000, max(500, SCREEN_CELLS // (len(keys) * len(numbers)))))
    cells = sample[:, numbers]
    threshold = evidence_threshold(len(keys) * len(numbers))
    rules: list[Pairing] = []
    for key in keys:
        _, lows, highs = extents(Axis(key).read(sample, variables), cells)
        ordered = np.take_along_axis(np.stack([lows, highs]), np.argsort(lows, axis=0)[None], axis=1)
        apart = ~(ordered[1, :-1] >= ordered[0, 1:]).any(axis=0)
        plausible = (apart | ~(lows < highs).any(axis=0)) & ((~np.isnan(lows)).sum(axis=0) > 1)
        for number in (numbers[k] for k in np.flatnonzero(plausible)):
            if any({key, number} <= set(other.members) for other in known):
                continue
            if len(rules) < MAX_RULES and (rule := lookup_or_bands(key, number, values, variables, threshold, rare)):
                rules.append(rule)
    return rules


def lookup_or_bands(
    key: int, number: int, values: Floats, variables: Sequence[Variable], threshold: float, rare: int
) -> Pairing | None:
    """A threshold of -inf asks for no evidence, as for a declared rule."""
    both = all_known(values, (key, number))
    levels, cells = Axis(key).classify(values[both, key], variables), values[both, number]
    seen, lows, highs = extents(levels, cells)
    repeats = len(cells) - len(seen)
    if (lows == highs).all():
        # A level's number goes into the model file only if the level is not rare.
        safe = (np.bincount(levels)[seen] >= rare) & ~np.isin(seen, variables[key].withheld)
        if repeats * entropy(cells) < threshold or not safe.any():
            return None
        redacted = _lookup(key, number, seen[safe], lows[safe], variables)
        return replace(_lookup(key, number, seen, lows, variables), redacted=redacted)

    order = np.argsort(lows)
    seen, lows, highs = seen[order], lows[order], highs[order]
    if (
        len(seen) < 2
        or (highs[:-1] >= lows[1:]).any()
        or (repeats - len(seen)) * entropy(levels.astype(float)) < threshold
    ):
        return None
    ranked = np.sort(cells)
    edges = np.searchsorted(ranked, lows[1:])
    # Groups with empty space between them are only well separated, and an edge near an end would give it away.
    around = ranked[np.clip(edges[:, None] + [-EDGE_ROWS, -1, 0, EDGE_ROWS - 1], 0, len(ranked) - 1)]
    gap = around[:, 2] - around[:, 1]
    tight = gap <= np.maximum(around[:, 3] - around[:, 0] - gap, 1.5 * variables[number].step)
    # An edge on a value that many rows share, such as zero, is exact however far off the next value lies.
    tight |= (around[:, 0] == around[:, 1]) | (around[:, 2] == around[:, 3])
    if (np.mean(tight) < 0.75 and threshold > -np.inf) or min(edges[0], len(ranked) - edges[-1]) < rare:
        return None
    cuts = np.array(list(map(roundest, highs[:-1], lows[1:], strict=True)))
    axis = Axis(number, tuple(np.unique(cuts).tolist()))
    starts = axis.classify(cuts, variables) + (cuts == highs[:-1])
    rule = _pairing(key, axis, seen, np.append(0, starts), np.append(starts, axis.size(variables)) - 1, variables)
    return Pairing(rule.second, rule.first, rule.allowed.T, determines=len(seen) > 2)


def _lookup(key: int, number: int, levels: Indices, numbers: Floats, variables: Sequence[Variable]) -> Pairing:
    axis = Axis(number, tuple(np.unique(numbers).tolist()))
    classes = axis.classify(numbers, variables)
    return _pairing(key, axis, levels, classes, classes, variables)


def _pairing(
    key: int, axis: Axis, levels: Indices, first: Indices, last: Indices, variables: Sequence[Variable]
) -> Pairing:
    classes = np.arange(axis.size(variables))
    allowed = np.ones((len(variables[key].support), len(classes)), bool)
    allowed[levels] = (first[:, None] <= classes) & (classes <= last[:, None])
    return Pairing(Axis(key), axis, allowed, determines=True)
