"""Linked tables in memory, real or synthetic, with row positions in place of keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from missdiff.linked.keys import parent_rows
from missdiff.linked.links import Link
from missdiff.schema.variable import Flags, Indices

type Path = tuple[Link, ...]  # from a table up to one of its ancestors

MOST_ANCESTORS = 100


@dataclass
class LinkedRows:
    """Attributes:
    frames: Each table, with its columns named by text.
    parents: For each link, the position of each row's parent, or -1.
    """

    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    parents: dict[Link, Indices] = field(default_factory=dict)

    @classmethod
    def of(cls, frames: Mapping[str, pd.DataFrame], links: Sequence[Link]) -> "LinkedRows":
        by_position = {name: frame.reset_index(drop=True) for name, frame in frames.items()}
        return cls(by_position, {link: parent_rows(link, frames) for link in links})

    def links_from(self, table: str) -> list[Link]:
        return [link for link in self.parents if link.child == table]

    def follow(self, path: Path) -> Indices:
        """For each row of the path's first table, its ancestor in the last, or -1."""
        rows = self.parents[path[0]]
        for link in path[1:]:
            rows = of_parents(self.parents[link], rows)
        return rows

    def paths_through(self, link: Link) -> Iterator[Path]:
        """The nearest first. A web of links has exponentially many, so there is a limit."""
        paths: list[Path] = [(link,)]
        for path in paths:
            yield path
            if len(paths) < MOST_ANCESTORS:
                paths += [(*path, onward) for onward in self.links_from(path[-1].parent)]


def of_parents(codes: Indices, rows: Indices) -> Indices:
    """The codes of these parents, and -1 for none."""
    return np.append(codes, -1)[rows]


def with_own_codes(codes: Indices) -> Indices:
    """Codes from 0 up, in which each -1 has become one of its own."""
    apart = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return np.asarray(pd.factorize(apart)[0])


def combined(columns: Sequence[Indices]) -> Indices:
    """A code for each combination of parents. A row that lacks one of them equals no other."""
    codes = columns[0]
    for column in columns[1:]:
        pairs = with_own_codes(codes) * (column.max(initial=0) + 1) + column
        codes = np.where((codes < 0) | (column < 0), -1, pairs)
    return with_own_codes(codes)


def repeats(columns: Sequence[Indices]) -> Flags:
    """The rows that have the same parents as an earlier one."""
    return np.asarray(pd.Index(combined(columns)).duplicated())
