"""Synthetic linked tables: parents first, then each table's rows given their owners, then their other parents."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from missdiff.groups.state import GroupedState
from missdiff.linked.context import Inherited
from missdiff.linked.drawing import admissible, dependants, start_drawing
from missdiff.linked.links import Link
from missdiff.linked.matching import assign, keep_loyal, match, match_by_class, raked, repair
from missdiff.linked.roles import Role
from missdiff.linked.rows import LinkedRows, repeats, with_own_codes
from missdiff.linked.table import LearnedTable, PublicTable, Table
from missdiff.schema.series import spread
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.synthesis import RealRows
from missdiff.wording import counted


def synthesize(
    tables: Mapping[str, Table],
    scale: float,
    gaps: bool,
    checks: Mapping[str, Sequence[RealRows]],
    rng: np.random.Generator,
) -> tuple[dict[str, pd.DataFrame], dict[str, list[str]]]:
    """Each table with its keys, and its notices."""
    rows, notices = LinkedRows(), {}
    for name, table in tables.items():
        layout = table.layout
        if isinstance(table, PublicTable):
            frame = table.frame.copy()
            rows.parents |= {role.link: table.parents[role.link.column] for role in layout.roles.links}
        else:
            public = {name for name, table in tables.items() if isinstance(table, PublicTable)}
            frame, notices[name] = TableSampler(table, rows, public, rng).draw(scale, gaps, checks.get(name, ()))
        for key, maker in layout.keys.items():
            frame[key] = maker.make(len(frame), rng)
        for link in (role.link for role in layout.roles.links):
            frame[link.column] = spread(rows.frames[link.parent][link.key], rows.parents[link])
        rows.frames[name] = frame
    headers = {name: table.layout.header for name, table in tables.items()}
    shown = {name: rows.frames[name][header.names].set_axis(header.labels, axis=1) for name, header in headers.items()}
    return shown, notices


class TableSampler:
    """Draws one table, and adds its links to the `rows` of its ancestors."""

    def __init__(self, table: LearnedTable, rows: LinkedRows, public: set[str], rng: np.random.Generator) -> None:
        self.table, self.layout, self.roles, self.fitted = table, table.layout, table.layout.roles, table.fitted
        self.rows, self.public, self.rng, self.at = rows, public, rng, table.variable_at
        self.given: list[int] = []  # the variables that are known, the most important first

    def draw(self, scale: float, gaps: bool, checks: Sequence[RealRows]) -> tuple[pd.DataFrame, list[str]]:
        fitted, owner, parents = self.fitted, self.roles.owner, self.rows.parents
        owners = self._owners(1 if self.layout.has_fixed_size else scale)
        parents |= {role.link: np.full(len(owners), -1) for role in self.roles.links}
        known, groups = np.full((len(owners), len(self.at)), np.nan), with_own_codes(owners)
        if not len(owners):
            return fitted.schema.decode(known, self.rng), []
        if owner:
            parents[owner.link] = owners
            self._give_link(known, owner)
        known = admissible(fitted.structure, known, groups, self.given)
        drawing = start_drawing(fitted, known, groups if owner else None, self.rng)
        unplaced = np.zeros(len(drawing.groups), bool)
        if self.roles.matched:
            draft = drawing.draft()
            known, stale = known[: len(draft)], np.zeros((len(draft), len(fitted.structure.variables)), bool)
            parents |= {link: parents[link][: len(draft)] for link in self.rows.links_from(self.layout.name)}
            for role in self.roles.matched:
                unplaced |= self._choose_parents(role, draft, groups)
                stale |= self._stale(role, known, draft)
            drawing.revise(admissible(fitted.structure, known, np.arange(len(known)), self.given), stale)
        values, notices = drawing.finish(gaps, checks)
        if isinstance(fitted, GroupedState):
            frame = fitted.identifiers.decode(fitted.schema, values, drawing.groups, self.rng, 0)
        else:
            frame = fitted.schema.decode(values, self.rng)
        self._follow_paths(len(frame), ~unplaced)
        if unplaced.any():
            notices.append(
                f"{counted(int(unplaced.sum()), 'synthetic row')} had to be left out, for want of parents that keep "
                "the keys as unique as the real ones."
            )
        return frame[~unplaced].reset_index(drop=True), notices

    def _owners(self, scale: float) -> Indices:
        """For each row to be drawn, its owner or -1."""
        owner = self.roles.owner
        if not owner:
            return np.full(max(1, round(scale * self.layout.rows)), -1)
        counts = self._counts(owner).round().astype(np.intp)
        orphans = self.layout.rows - owner.free_rows
        orphans *= orphans >= self.table.settings.rare
        owners = np.repeat(np.arange(len(counts)), counts)
        return np.append(owners, np.full(round(scale * orphans), -1))

    def _counts(self, role: Role) -> Floats:
        """How many children each synthetic parent was drawn to have."""
        parents = self.rows.frames[role.link.parent]
        if not role.is_counted:
            return np.ones(len(parents))
        counts: Floats = parents[role.count_name].to_numpy(np.float64, na_value=np.nan)
        # A count that too few parents have is withheld like any other value.
        return np.nan_to_num(counts, nan=role.free_rows / role.parents).clip(0, 1 if role.single else None)

    def _offered(self, column: Inherited) -> Floats:
        """The value that each row of the column's first parent passes on."""
        values = self.table.encode(column.name, column.source(self.rows))
        return np.append(values, np.nan)[self.rows.follow(column.path[1:])] if column.path[1:] else values

    def _give_link(self, known: Floats, role: Role) -> None:
        """Set the cells that follow from the parents."""
        parents = self.rows.parents[role.link]
        cells = {role.flag_name: self.table.encode(role.flag_name, pd.Series(parents >= 0))} if role.optional else {}
        for column in self.table.modelled(self.layout.context_of(role)):
            cells[column.name] = np.append(self._offered(column), np.nan)[parents]
        for name, values in cells.items():
            known[:, self.at[name]] = values
            self.given.append(self.at[name])

    def _drafted(self, name: str, draft: Floats) -> Floats:
        """A hidden column of numbers or truth values, as it was drawn."""
        cells = self.table.decode(name, draft[:, self.at[name]])
        return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))

    def _choose_parents(self, role: Role, draft: Floats, groups: Indices) -> Flags:
        """Returns the rows for which there is none."""
        weights, rng = self._counts(role), self.rng
        linked: Flags = self._drafted(role.flag_name, draft) != 0 if role.optional else np.ones(len(draft), bool)
        if not len(weights) or not linked.any():
            return linked & (not role.optional)
        context = self.table.modelled(self.layout.context_of(role))
        wanted = draft[:, [self.at[column.name] for column in context]]
        offered = np.column_stack([np.empty((len(weights), 0)), *map(self._offered, context)])
        parents, order = np.full(len(draft), -1), np.arange(0)
        if role.labels:
            labelled = self._parents_of_labels(role, self._drafted(role.label_name, draft), wanted, offered)
            parents = np.where(linked, labelled, -1)
            order = rng.permutation(np.flatnonzero(parents >= 0))
            weights[list(role.labels) if role.link.parent in self.public else parents[order]] = 0
        rest = np.flatnonzero(linked & (parents < 0))
        if role.single and len(rest) > np.count_nonzero(weights):
            weights = weights + (len(rest) - weights.sum()) / max((weights == 0).sum(), 1) * (weights == 0)
        if len(rest) and not role.single:
            weights = raked(weights, wanted[rest], offered)
        parents[rest], alike = (match if role.single else match_by_class)(wanted[rest], offered, weights, rng)
        if role.loyal:
            parents[rest] = keep_loyal(parents[rest], groups[rest], self._drafted(role.variety_name, draft)[rest], rng)
        unplaced = repair(parents, np.r_[order, rest[alike]], len(weights), lambda own: self._clashes(role, own), rng)
        self.rows.parents[role.link] = np.where(unplaced, -1, parents)
        return unplaced & (not role.optional)

    def _parents_of_labels(self, role: Role, labels: Floats, wanted: Floats, offered: Floats) -> Indices:
        """A public table is in the order of the labels. In another, each gets the row that is most like its draws."""
        codes: Indices = pd.Index(role.labels).get_indexer(labels)
        if role.link.parent in self.public:
            return np.append(role.labels, -1)[codes]
        typical = pd.DataFrame(wanted).groupby(codes).median().reindex(range(len(role.labels)))
        return np.append(assign(typical.to_numpy(), offered, self.rng), -1)[codes]

    def _clashes(self, role: Role, parents: Indices) -> Flags:
        """The rows whose keys would together be what no real row's are. Links that are still open hold -1."""
        chosen: dict[Link, Indices] = {**self.rows.parents, role.link: parents}
        clashes = np.zeros(len(parents), bool)
        for links in (links for links in self.roles.unique if role.link in links):
            clashes |= repeats([chosen[link] for link in links])
        for one, other in (pair for pair in self.roles.unequal if role.link in pair):
            clashes |= (chosen[one] == chosen[other]) & (parents >= 0)
        return clashes

    def _stale(self, role: Role, known: Floats, draft: Floats) -> Flags:
        """Give the chosen parents' values. Returns the cells that were drawn for other values than those."""
        structure, before, parents = self.fitted.structure, len(self.given), self.rows.parents[role.link]
        self._give_link(known, role)
        if role.labels:
            j = self.at[role.label_name]
            known[:, j] = self._labels_of(role, parents, draft[:, j])
            self.given.append(j)
        associates = {column.name: column.associates for column in self.layout.context_of(role)}
        stale = np.zeros((len(draft), len(structure.variables)), bool)
        for j in self.given[before:]:
            changed = (known[:, j] != draft[:, j]) & ~np.isnan(known[:, j])
            names = associates.get(structure.variables[j].name)
            going_with = self.table.own_variables if names is None else [self.at[n] for n in names if n in self.at]
            tied = dependants(structure, [j, *going_with])
            stale[np.flatnonzero(changed)[:, None], tied] = True
        return stale

    def _labels_of(self, role: Role, parents: Indices, drafted: Floats) -> Floats:
        """The label that most of each parent's rows were drawn with, which a few may have lost since."""
        pairs = pd.DataFrame({"parent": parents, "label": drafted}).value_counts(sort=True).reset_index()
        usual = pairs.drop_duplicates("parent").set_index("parent")["label"]
        return np.asarray(usual.reindex(parents).to_numpy(np.float64))

    def _follow_paths(self, size: int, kept: Flags) -> None:
        """Fill in the links that others imply. One of those may itself start with such a link."""
        rows, implied = self.rows, [role for role in self.roles.links if role.implied_by]
        for role in self.roles.links:
            rows.parents[role.link] = rows.parents[role.link][:size][kept]
        for role in implied * len(implied):
            reached = rows.follow(role.implied_by)
            rows.parents[role.link] = np.where(reached >= 0, reached, rows.parents[role.link])
