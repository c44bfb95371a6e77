"""What each of a table's links is to its rows: their owner, another parent, or a short cut to an ancestor."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from missdiff.errors import MissDiffError
from missdiff.linked.links import Link
from missdiff.linked.rows import LinkedRows, Path, combined, of_parents, repeats, with_own_codes
from missdiff.privacy.identifiers import names_people
from missdiff.schema.variable import Floats, Indices

# Parents such as countries, of which the largest few have much of the table, are labels and not owners.
LARGEST_FEW, THEIR_LARGEST_SHARE = 5, 0.25
FEWEST_OWNERS, MANY_ROWS = 8, 20
MOST_LOOKUP_ROWS, MOST_LABELS = 50, 200
LOYAL_SHARE_OF_PAIRS = 0.9
LONGEST_UNIQUE_COMBINATION = 3


class People(NamedTuple):
    """Whose each of a table's rows is, and the `root` table in which they are numbered."""

    root: str
    codes: Indices
    are_named: bool  # whether the names of the table, or of its owners, say that it is about people


@dataclass(frozen=True)
class Role:
    """One link of a table.

    Attributes:
        owns: Whether the parent's children are a group, which is drawn given it.
        implied_by: A path that leads to the same parent wherever it leads to one, as from a test to its visit and on to
            the patient. The link is *free* in the other rows that have it.
        free_rows: How many real rows it is free in.
        optional: Whether there are others.
        single: Whether no parent has two children.
        is_lookup: Whether the child draws the parent as a label, and the parent has no count of its children.
        labels: The parents that enough people point to for that, by the rank of their keys.
        parents: How many real parents there were.
        loyal: Whether an owner's rows keep to fewer of these parents than chance would give.
    """

    link: Link
    owns: bool
    implied_by: Path
    free_rows: int
    optional: bool
    single: bool
    parents: int
    is_lookup: bool = False
    labels: tuple[int, ...] = ()
    loyal: bool = False

    def free(self, rows: LinkedRows) -> Indices:
        """Each row's parent where the link is free, and else -1."""
        own = rows.parents[self.link]
        return np.where(rows.follow(self.implied_by) >= 0, -1, own) if self.implied_by else own

    def label(self, rows: LinkedRows, ranks: Mapping[str, Indices]) -> Indices:
        """Each row's label, or -1. In another set of parents a rank would mean another row, so there is none."""
        label = of_parents(ranks[self.link.parent], self.free(rows))
        return np.where(np.isin(label, self.labels) & (len(ranks[self.link.parent]) == self.parents), label, -1)

    def unlabelled(self, rows: LinkedRows, ranks: Mapping[str, Indices]) -> Indices:
        """The parents that have to be matched. Which labels an owner's rows keep to is learned with the rows."""
        return np.where(self.label(rows, ranks) < 0, self.free(rows), -1)

    # The names of the link's hidden columns. The first is the parent's, and the others are the child's.
    @property
    def count_name(self) -> str:
        return f"number of {self.link.child} by {self.link.column}"

    @property
    def flag_name(self) -> str:
        return f"{self.link.column} is linked"

    @property
    def label_name(self) -> str:
        return f"{self.link.column} as a label"

    @property
    def variety_name(self) -> str:
        return f"variety of {self.link.column}"

    @property
    def is_counted(self) -> bool:
        return bool(self.free_rows) and not self.is_lookup


@dataclass(frozen=True)
class Roles:
    """All the links of a table.

    Attributes:
        unique: The combinations of foreign keys that no two rows share.
        unequal: The pairs of links to one table that no row has the same parent in.
    """

    links: tuple[Role, ...] = ()
    unique: tuple[tuple[Link, ...], ...] = ()
    unequal: tuple[tuple[Link, ...], ...] = ()

    @property
    def owner(self) -> Role | None:
        return next((role for role in self.links if role.owns), None)

    @property
    def matched(self) -> list[Role]:
        """The links whose parents are chosen once the rows have been drawn."""
        return [role for role in self.links if role.free_rows and not role.owns]

    @classmethod
    def find(
        cls, table: str, rows: LinkedRows, people: Mapping[str, People], public: Collection[str], group: object
    ) -> "Roles":
        """`group` may name the foreign key that owns the rows, or another column, or be False for none."""
        roles = [_plain_role(link, rows) for link in rows.links_from(table)]
        candidates = [role for role in roles if role.free_rows and role.link.parent not in public]
        if group is None:
            owner = _find_owner(candidates, rows, people, is_about_people(table, rows))
        else:
            owner = next((role for role in candidates if role.link.column == str(group)), None)
            if not owner and any(role.link.column == str(group) for role in roles):
                raise MissDiffError(
                    f"{table}.{group} cannot own its rows, since its parent is public or follows from another link. "
                    "Name another group."
                )
        for at, role in enumerate(roles):
            used = np.unique(role.free(rows))
            is_lookup = role.link.parent in public or (len(used[used >= 0]) <= MOST_LOOKUP_ROWS and not role.single)
            roles[at] = replace(role, owns=role is owner, is_lookup=is_lookup and role is not owner)
        free = {role.link: role.free(rows) for role in roles if role.free_rows}
        return cls(tuple(roles), _unique_combinations(free), _unequal_pairs(free))

    def people(self, table: str, rows: LinkedRows, known: Mapping[str, People]) -> People | None:
        """Those of the owner. A row that has none may still point to one of the same people."""
        if not self.owner:
            return None
        owners = known[self.owner.link.parent]
        codes = of_parents(owners.codes, rows.parents[self.owner.link])
        for link in rows.links_from(table):
            if known[link.parent].root == owners.root:
                codes = np.where(codes < 0, of_parents(known[link.parent].codes, rows.parents[link]), codes)
        lone = codes < 0
        codes = np.where(lone, len(rows.frames[owners.root]) + np.cumsum(lone), codes)
        return People(owners.root, codes, owners.are_named or is_about_people(table, rows))

    def with_labels(self, rows: LinkedRows, ranks: Mapping[str, Indices], people: Indices, rare: int) -> "Roles":
        def labelled(role: Role) -> Role:
            if not role.is_lookup:
                return role
            parents = of_parents(ranks[role.link.parent], role.free(rows))
            first_of_each_person = ~repeats([parents, people]) & (parents >= 0)
            holders = np.bincount(parents[first_of_each_person], minlength=role.parents)
            commonest = np.argsort(-holders, kind="stable")[:MOST_LABELS]
            return replace(role, labels=tuple(sorted(commonest[holders[commonest] >= max(rare, 2)].tolist())))

        def with_loyalty(role: Role) -> Role:
            if role.owns or not self.owner:
                return role
            return replace(role, loyal=_is_loyal(self.owner.free(rows), role.unlabelled(rows, ranks)))

        return replace(self, links=tuple(with_loyalty(labelled(role)) for role in self.links))


def is_about_people(table: str, rows: LinkedRows) -> bool:
    """By the last word of its name, since "patient_visits" are not patients, or by the name of its key."""
    last = table.replace(".", "_").rpartition("_")[2].lower()
    keys = [link.key for link in rows.parents if link.parent == table]
    return last == "people" or any(map(names_people, [last, last.removesuffix("s"), *keys]))


def _plain_role(link: Link, rows: LinkedRows) -> Role:
    own, covered = rows.parents[link], 0
    implied_by: Path = ()
    others = [other for other in rows.links_from(link.child) if other != link]
    for path in (path for other in others for path in rows.paths_through(other)):
        if len(path) > 1 and path[-1].parent == link.parent:
            reached = rows.follow(path)
            both = (reached >= 0) & (own >= 0)
            if both.sum() > covered and (reached == own)[both].all():
                implied_by, covered = path, int(both.sum())
    linked, parents = own[own >= 0], len(rows.frames[link.parent])
    free_rows, single = len(linked) - covered, len(np.unique(linked)) == len(linked)
    return Role(link, False, implied_by, free_rows, 0 < free_rows < len(own), single, parents)


def _find_owner(candidates: list[Role], rows: LinkedRows, people: Mapping[str, People], is_people: bool) -> Role | None:
    """A parent that is about people comes first, and then the one that divides the rows most finely."""
    merits = {}
    for role in candidates:
        parents = role.free(rows)
        sizes = np.sort(np.bincount(parents[parents >= 0]))
        is_personal = people[role.link.parent].are_named or names_people(role.link.column)
        is_spread = sizes[-LARGEST_FEW:].sum() <= THEIR_LARGEST_SHARE * sizes.sum()
        count = np.count_nonzero(sizes)
        # Unless the rows are themselves people, doubt counts for an owner, since rarity is then counted in owners.
        may_be_people = count > MOST_LOOKUP_ROWS or (count >= FEWEST_OWNERS and sizes.sum() < MANY_ROWS * count)
        if is_spread or role.single or ((is_personal or may_be_people) and not is_people):
            merits[role] = is_personal, count
    return max(merits, key=merits.__getitem__, default=None)


def _is_loyal(owners: Indices, parents: Indices) -> bool:
    both = (owners >= 0) & (parents >= 0)
    owners, parents = owners[both], parents[both]
    by_chance = np.random.default_rng(0).permutation(parents)
    pairs, expected = (len(np.unique(combined([owners, own]))) for own in (parents, by_chance))
    return pairs < LOYAL_SHARE_OF_PAIRS * expected


def variety(owners: Indices, parents: Indices) -> Floats:
    """For each row, the share of its group's rows after the first that bring a new parent."""
    groups, linked = with_own_codes(owners), parents >= 0
    distinct = np.bincount(groups, linked & ~repeats([groups, parents]))
    shares = (distinct - 1).clip(0) / (np.bincount(groups, linked) - 1).clip(1)
    return np.asarray(shares.round(2)[groups])


def _unique_combinations(free: Mapping[Link, Indices]) -> tuple[tuple[Link, ...], ...]:
    """The shortest ones, since a longer one follows from any of its parts."""
    unique: list[tuple[Link, ...]] = []
    for length in range(1, LONGEST_UNIQUE_COMBINATION + 1):
        for links in combinations(free, length):
            follows = any(set(part) <= set(links) for part in unique)
            if not follows and not repeats([free[link] for link in links]).any():
                unique.append(links)
    return tuple(unique)


def _unequal_pairs(free: Mapping[Link, Indices]) -> tuple[tuple[Link, ...], ...]:
    pairs = [(one, other) for one, other in combinations(free, 2) if one.parent == other.parent]
    return tuple((one, other) for one, other in pairs if not ((free[one] == free[other]) & (free[one] >= 0)).any())
