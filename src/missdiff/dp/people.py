"""One row for each person, so that every count has sensitivity 1; and a noisy test for people whom nothing names."""

from collections.abc import Hashable
from itertools import combinations, islice

import numpy as np
import pandas as pd

from missdiff.dp.cells import as_texts
from missdiff.dp.ledger import Ledger, noise_sd
from missdiff.errors import MissDiffError
from missdiff.privacy.identifiers import names_people, words_in
from missdiff.schema.headers import names_of
from missdiff.schema.variable import Indices
from missdiff.wording import choose_from, listing

_KEYS = {"id", "uid", "uuid", "guid", "identifier", "key"}
_NUMBERED = {"no", "nr", "num", "number", "nbr", "code"}
# Not "student" or "member", which are as often answered with yes or no.
_PERSON_ALONE = {"patient", "subject", "participant", "person", "respondent", "mrn", "ssn", "pid", "seqn"}
_FEWEST_PEOPLE, _MOST_PAIRS = 50, 2000
HOW_TO_SAY = (
    'Name the column that tells whose each row is (--group NAME; in Python, group="NAME"), or say that no one has '
    "two rows (--no-group; group=False)."
)


def is_key(name: str) -> bool:
    """Whether the name alone says that the column identifies something."""
    return names_a_person(name) or not _KEYS.isdisjoint(words_in(name)[-1:])


def may_be_a_key(name: str) -> bool:
    words = words_in(name)
    return is_key(name) or "id" in words or (len(words) == 1 and (words[0] in _NUMBERED or names_people(name)))


def is_in_doubt(declared: Hashable, found: str | None) -> bool:
    """Whether neither the user nor a column's name has said who the people are. A bare "id" may number visits."""
    return declared is None and not (found and names_a_person(found))


def names_a_person(name: str) -> bool:
    *before, last = words_in(name) or [""]
    if before:
        return last in _KEYS | _NUMBERED and names_people(before[-1])
    return last in _PERSON_ALONE or (last.endswith("id") and names_people(last.removesuffix("id")))


def find_group(frame: pd.DataFrame, group: Hashable) -> str | None:
    """The column or index level that tells whose each row is, from `group` and the public names alone."""
    names = [*names_of(frame.columns), *(name for name in frame.index.names if isinstance(name, str))]
    if group is False:
        return None
    if group is not None:
        if str(group) not in names:
            raise MissDiffError(
                f"group names {group!r}, but there is no such column. {choose_from(str(group), names, 'columns')}"
            )
        return str(group)
    found = list(dict.fromkeys(filter(names_a_person, names))) or [name for name in names if name.lower() == "id"]
    if len(found) > 1:
        raise MissDiffError(f"Each of {listing(list(map(repr, found)))} may stand for the person. {HOW_TO_SAY}")
    return found[0] if found else None


def one_row_each(frame: pd.DataFrame, group: str | None) -> pd.DataFrame:
    """A random row of each person. A row without an identifier may be anyone's, and is left out."""
    if group is None:
        return frame
    names = names_of(frame.columns)
    cells = frame.iloc[:, names.index(group)] if group in names else frame.index.get_level_values(group).to_series()
    # With a seed, one person's presence would shift which row each of the others gives.
    people = as_texts(cells).str.strip().iloc[np.random.default_rng().permutation(len(frame))]
    return frame.iloc[people.dropna().drop_duplicates().index.sort_values()]


def refuse_repeats(ledger: Ledger, ranks: dict[str, Indices], keys: list[str], whole: list[str], rho: float) -> None:
    """Refuse a table that shows a sign of people with several rows. One row changes each score by at most 1.

    Args:
        ranks: For each column, the rank of each row's value among the distinct ones, or -1.
        keys: The columns that identify something.
        whole: Those of labels or whole numbers, which could.
    """
    scores = {f"{name!r} repeats": _repeating_keys(ranks[name]) for name in keys}
    scores |= {f"rows with the same {name!r} follow each other": _runs(ranks[name]) for name in whole}
    for first, second in islice(combinations(ranks, 2), _MOST_PAIRS):
        scores[f"{first!r} and {second!r} repeat together"] = _repeating_pairs(ranks[first], ranks[second])
    # A maximum of scores has the sensitivity of each.
    most = ledger.total("people", max([_FEWEST_PEOPLE, *scores.values()]), rho)
    if scores and most > _FEWEST_PEOPLE + 4.5 * noise_sd(rho):
        sign = list(scores)[ledger.choose("people", np.array(list(scores.values())), ledger.left / 2)]
        raise repeats_error(sign)


def repeats_error(sign: str) -> MissDiffError:
    return MissDiffError(
        f"Some people may have several rows, since {sign}. A guarantee for each row would not protect them. "
        + HOW_TO_SAY
    )


def _repeating_keys(ranks: Indices) -> int:
    """The values that several rows have."""
    return int(np.count_nonzero(np.bincount(ranks[ranks >= 0]) > 1))


def _runs(ranks: Indices) -> int:
    """High if many values repeat, and each keeps to one run of rows.

    A new row can end one value's repeat and begin another's. It adds 0 to 2 runs, and 0 or 1 values.
    """
    ranks = ranks[ranks >= 0]
    same = ranks[1:] == ranks[:-1]
    runs = len(ranks) - int(same.sum())
    return min(len(np.unique(ranks[1:][same])), len(np.unique(ranks)) - runs // 2)


def _repeating_pairs(first: Indices, second: Indices) -> int:
    """High if many pairs of values go with each other alone and repeat, unless one column just rises with the other.

    Values are vertices, and distinct pairs edges. A new row adds an edge with 0 to 2 vertices, or makes a pair repeat,
    or does neither. Among the sorted edges, a new one adds at most one rise and one fall.
    """
    both = (first >= 0) & (second >= 0)
    first, second, base = first[both], second[both], second.max(initial=0) + 1
    edges, counts = np.unique(first * base + second, return_counts=True)
    vertices = np.count_nonzero(np.bincount(first)) + np.count_nonzero(np.bincount(second))
    steps = np.diff(edges % base)
    turns = min((steps > 0).sum(), (steps < 0).sum())
    return int(min(vertices - len(edges), np.count_nonzero(counts > 1) - len(edges) // 4, turns))
