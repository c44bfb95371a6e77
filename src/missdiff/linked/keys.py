"""Real keys, of which only the rows that they point to are used, and the fresh keys of synthetic rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.linked.links import Link
from missdiff.privacy.placeholders import Placeholders
from missdiff.schema.series import factorize, holds, numpy_dtype, spell
from missdiff.schema.variable import Flags, Indices
from missdiff.wording import counted

_LARGEST_EXACT = 2**53


def parent_rows(link: Link, frames: Mapping[str, pd.DataFrame]) -> Indices:
    """For each of the child's rows, the position of its parent, or -1 where the foreign key is missing."""
    foreign, key = frames[link.child][link.column], frames[link.parent][link.key]
    for name, cells in ((link.source, foreign), (link.target, key)):
        if holds(cells) == "nested" and not isinstance(cells.dtype, pd.ArrowDtype):
            raise MissDiffError(f"{name} holds lists or records, which cannot be keys. Link another column.")
    (codes, wanted), (key_codes, keys) = factorize(foreign), factorize(key)
    if (key_codes < 0).any():
        raise MissDiffError(
            f"The key {link.target} is missing in {_rows(key_codes < 0)}. Give each row a key, or remove those rows."
        )
    if len(keys) < len(key):
        raise MissDiffError(
            f"The key {link.target} has duplicates: it repeats an earlier value in {_rows(key.duplicated().to_numpy())}"
            ". Remove the duplicates, or check that the link goes from the child to the parent."
        )
    if wanted.dtype != keys.dtype:
        # One file may have 12 where another has "12", or 12.0 because of a gap.
        wanted, keys = (pd.Series(list(map(spell, cells.tolist())), dtype=object) for cells in (wanted, keys))
    positions = pd.Series(np.arange(len(keys)), index=pd.Index(keys))
    found = positions[~positions.index.duplicated()].reindex(wanted, fill_value=-1)
    rows = np.append(found.to_numpy(np.intp), -1)[codes]
    if (dangling := (rows < 0) & (codes >= 0)).any():
        raise MissDiffError(
            f"{link.source} points nowhere in {_rows(dangling)}: {link.target} has no such key. Add the parents, "
            "remove those rows, or leave their keys empty."
        )
    return rows


def _rows(faulty: Flags) -> str:
    """Without the key itself, which may be someone's record number."""
    count, first = int(faulty.sum()), int(faulty.argmax()) + 1
    return f"row {first:,}" if count == 1 else f"{counted(count, 'row')}, of which the first is row {first:,}"


def table_ranks(frames: Mapping[str, pd.DataFrame], links: Sequence[Link]) -> dict[str, Indices]:
    """Each row's place in the order of its table's keys, which is the same however the rows are sorted."""
    keys = {link.parent: frames[link.parent][link.key] for link in links}
    return {name: _ranks(keys[name]) if name in keys else np.arange(len(frame)) for name, frame in frames.items()}


def _ranks(key: pd.Series) -> Indices:
    spelled = np.array(list(map(spell, key.tolist())), dtype=str)
    ranks = np.empty(len(key), np.intp)
    ranks[np.lexsort([spelled, np.char.str_len(spelled)])] = np.arange(len(key))
    return ranks


def fresh_keys(keys: Sequence[pd.Series]) -> list[Placeholders]:
    """What makes the keys of each column. Where the type has room, numbers start past the real keys of all of them."""
    makers = [Placeholders.like(key) for key in keys]
    highest = max((maker.first for maker in makers if maker.first < _LARGEST_EXACT // 2), default=1)

    def fresh(maker: Placeholders) -> Placeholders:
        if maker.form == "gap":
            return Placeholders(np.dtype(object), "text")
        if maker.form != "number" or not 1 < maker.first < highest:
            return maker
        plain = numpy_dtype(maker.dtype)
        has_room = plain.itemsize >= 8 or (plain.kind in "iu" and 2 * highest < np.iinfo(plain).max)
        return replace(maker, first=highest) if has_room else maker

    return list(map(fresh, makers))
