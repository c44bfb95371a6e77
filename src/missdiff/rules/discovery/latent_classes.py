"""Finds what binds three or more columns with few values: dummies, a lookup by two labels, a year, month and day."""

import calendar
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product

import numpy as np

from missdiff.privacy.identifiers import words_in
from missdiff.rules.auxiliary import OWN, Choice, Combination, MonthLength
from missdiff.rules.derived import DatePart
from missdiff.rules.discovery.bands import lookup_or_bands
from missdiff.rules.discovery.evidence import entropy, evidence_threshold, extents, in_time, subsample
from missdiff.rules.relations import Axis, Pairing, Rule, all_known
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Indices, Variable

UNSET = frozenset({"0", "0.0", "false", "f", "no", "n"})
LEAST_COMPLETE = 0.3  # of the rows, for a choice that may be none to be learned
MOST_CELLS, MOST_PAIRS, SCREEN_CELLS = 600, 200, 100_000
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
LEAP_YEARS = tuple(float(year) for year in range(1800, 2200) if calendar.isleap(year))


def value_when_set(values: Floats, schema: Schema, j: int) -> float | None:
    """1, or the code of the label beside one such as "no"; None unless the variable is a dummy."""
    variable = schema.variables[j]
    if variable.kind == "number":
        return 1.0 if set(np.unique(np.nan_to_num(values[:, j]))) == {0, 1} else None
    unset = [schema.show(j, code).lower() in UNSET for code in variable.support[:3]]
    return float(unset[0]) if sorted(unset) == [False, True] else None


def fit_choice(values: Floats, dummies: dict[int, float], optional: bool) -> Choice:
    chosen = np.eye(len(dummies), len(dummies) + optional, dtype=bool)
    axes = (Axis(j, (value,)) for j, value in dummies.items())
    links = (Pairing(Axis(OWN), axis, np.c_[~at, at, ~at], True) for axis, at in zip(axes, chosen, strict=True))
    observable = not optional or all_known(values, list(dummies)).mean() >= LEAST_COMPLETE
    return Choice(tuple(dummies), tuple(links), bool(observable))


def find_choices(values: Floats, schema: Schema, columns: Sequence[int]) -> Iterator[Choice]:
    """Cliques of dummies that are never set together, grown from the commonest."""
    dummies = {j: value for j in columns if (value := value_when_set(values, schema, j)) is not None}
    cells, positions = values[:, list(dummies)], list(dummies)
    is_set, seen = (cells == list(dummies.values())).astype(np.float32), (~np.isnan(cells)).astype(np.float32)
    apart, both_seen = is_set.T @ is_set == 0, seen.T @ seen
    shares = is_set.sum(axis=0, dtype=float) / seen.sum(axis=0)
    left = np.argsort(-shares, kind="stable").tolist()
    while left:
        group = [left.pop(0)]
        for k in left:
            # A dummy that is never observed beside another, as behind a gate, is not apart from it.
            group += [k] * bool(apart[k, group].all() and (both_seen[k, group] > both_seen[k, k] / 10).all())
        own, rows = shares[group], both_seen[np.ix_(group, group)].mean()
        optional = (seen[:, group].all(axis=1) & ~is_set[:, group].any(axis=1)).any() or own.sum() < 1 - 3 / rows**0.5
        chance = np.prod(1 - own) * (optional + (own / (1 - own)).sum())  # that independent dummies look so in a row
        if len(group) > 2 and -rows * np.log(chance) >= evidence_threshold(len(dummies) ** min(len(group), 4)):
            left = [k for k in left if k not in group]
            yield fit_choice(values, {positions[k]: dummies[positions[k]] for k in sorted(group)}, bool(optional))


def fit_combination(values: Floats, schema: Schema, target: int, keys: Sequence[int]) -> Combination | None:
    """None unless every pair of the keys' levels has one value of the target."""
    sizes = [len(schema.variables[j].support) for j in keys]
    if not 0 < np.prod(sizes) <= MOST_CELLS or len({target, *keys}) < 3:
        return None
    pairs, levels = _pairs(values, schema, keys), np.indices(sizes).reshape(2, -1)
    rare = [np.isin(level, schema.variables[j].withheld) for j, level in zip(keys, levels, strict=True)]
    own = Variable("", "category", tuple(map(float, range(np.prod(sizes)))), tuple(np.flatnonzero(np.any(rare, 0))))
    extended = np.column_stack([values, np.where(pairs < 0, np.nan, pairs)])
    link = lookup_or_bands(OWN, target, extended, [*schema.variables, own], -np.inf, schema.rare)
    if not link or not link.redacted:
        return None
    parts = zip(keys, levels, sizes, strict=True)
    ties = (Pairing(Axis(OWN), Axis(j), level[:, None] == np.arange(size), True) for j, level, size in parts)
    return Combination((target, *keys), (link, *ties))


def find_combinations(
    values: Floats, schema: Schema, columns: Sequence[int], known: Sequence[Rule], deadline: float | None
) -> Iterator[Combination]:
    # Where people have several rows each, a pair of labels that repeats may be one person's.
    if schema.rare and schema.counts_people:
        return
    sizes = {j: size for j in columns if (size := len(schema.variables[j].support)) > 1}
    keys = (pair for pair in combinations(sizes, 2) if sizes[pair[0]] * sizes[pair[1]] <= MOST_CELLS)
    sample = subsample(values, max(SCREEN_CELLS // values.shape[1], 300))
    threshold, bound = evidence_threshold(len(columns) ** 3), [{*rule.members} for rule in known if rule.determines]
    arrows = {rule.members for rule in known if rule.determines and isinstance(rule, Pairing | DatePart)}
    targets = sorted(set(columns) - {j for i, j in arrows if i < j or (j, i) not in arrows})
    for pair in in_time(islice(keys, MOST_PAIRS), deadline):
        _, lows, highs = extents(_pairs(sample, schema, pair), sample[:, targets])
        for j in np.compress(~(lows < highs).any(axis=0), targets).tolist():
            if j in pair or any(members >= {j, *pair} for members in bound):
                continue
            cells = values[all_known(values, (j, *pair))][:, [j, *pair]]
            repeats = len(cells) - len(np.unique(cells[:, 1:], axis=0))
            # What either label leaves open of the target, the other had to settle in each row that repeats a pair.
            left = min(entropy(cells[:, [0, k]]) - entropy(cells[:, k]) for k in (1, 2))
            if repeats * left >= threshold and (rule := fit_combination(values, schema, j, pair)):
                bound.append({j, *pair})
                yield rule


def _pairs(values: Floats, schema: Schema, keys: Sequence[int]) -> Indices:
    first, second = (Axis(j).read(values, schema.variables) for j in keys)
    return np.where((first < 0) | (second < 0), -1, first * len(schema.variables[keys[1]].support) + second)


def fit_month_length(schema: Schema, day: int, month: int, year: int | None = None) -> MonthLength | None:
    """None unless the month is a number, or an English name."""
    variables, lengths = schema.variables, np.arange(28, 32)[:, None]
    axis, numbers = Axis(month, tuple(map(float, range(1, 13)))), np.arange(1, 26) / 2
    if variables[month].kind != "number":
        names = [schema.show(month, code).lower()[:3] for code in variables[month].support]
        axis, numbers = Axis(month), np.array([MONTHS.index(name) + 1 if name in MONTHS else 0 for name in names])
    if not numbers.any() or any(variables[j].kind != "number" for j in (day, year) if j is not None):
        return None
    longest = np.where(numbers == 2, 29, 31 - np.isin(numbers, (4, 6, 9, 11)))
    links = [
        Pairing(Axis(OWN), Axis(day, (29.0, 30.0, 31.0)), np.arange(57, 64) // 2 <= lengths),
        Pairing(Axis(OWN), axis, lengths <= longest),
    ]
    if year is not None:
        leap = np.arange(2 * len(LEAP_YEARS) + 1) % 2 == 1
        # Only February is kept to 29 days or fewer, and it may have 29 only in a leap year.
        links.append(Pairing(Axis(OWN), Axis(year, LEAP_YEARS), (lengths != 29) | leap))
    return MonthLength(tuple(link.second.variable for link in links), tuple(links))


def find_month_lengths(values: Floats, schema: Schema, columns: Sequence[int]) -> Iterator[MonthLength]:
    """A day beside its month and year. Few rows could show that it never passes the month's end, so names count too."""

    def spanning(low: int, high: int, distinct: int) -> list[int]:
        seen = ((j, np.unique(values[~np.isnan(values[:, j]), j])) for j in columns)
        return [j for j, own in seen if len(own) >= distinct and np.isin(own, np.arange(low, high + 1)).all()]

    def nearest(j: int, among: list[int]) -> list[int]:
        return sorted((k for k in among if k != j), key=lambda k: abs(k - j))[:2]

    days = [j for j in spanning(1, 31, 20) if np.nanmax(values[:, j]) >= 30]
    months, years = (spanning(0, 12, 2), spanning(1800, 2199, 1)) if days else ([], [])
    for day, month in [(j, k) for j in days for k in nearest(j, months)]:
        rules = (fit_month_length(schema, day, month, year) for year in [*nearest(day, years)[:1], None])
        if rule := next((rule for rule in rules if rule and not rule.broken(values, schema.variables).any()), None):
            shuffled = values.copy()
            shuffled[:, day] = subsample(values[:, day], len(values))
            words = (words_in(schema.variables[j].name) for j in (day, month))
            named = any("day" in first and "month" in second for first, second in product(*words))
            if named or rule.broken(shuffled, schema.variables).sum() >= evidence_threshold(len(days), least=12):
                yield rule
