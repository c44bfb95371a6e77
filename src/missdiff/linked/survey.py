"""What is worked out before any training: whether the keys join, what each link is, and who the people are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.frames import Container
from missdiff.groups.grouping import Grouping
from missdiff.linked.context import Traits, choose_context
from missdiff.linked.keys import fresh_keys, table_ranks
from missdiff.linked.links import Link, about, parents_first
from missdiff.linked.roles import MOST_LOOKUP_ROWS, People, Role, Roles, is_about_people
from missdiff.linked.rows import LinkedRows, of_parents, with_own_codes
from missdiff.linked.table import GROUP, Layout
from missdiff.privacy.holders import Holders
from missdiff.rules.blanks import Blanks, as_list
from missdiff.rules.structure import Structure
from missdiff.schema.headers import Header
from missdiff.schema.table import Schema
from missdiff.schema.variable import Indices
from missdiff.settings import Settings

LABELS_SUFFICE = 0.9  # of the rows that point to a public table


@dataclass
class Survey:
    """What is known of the real tables before any training. Each step takes a table after its parents."""

    rows: LinkedRows
    settings: dict[str, Settings]
    public: Collection[str]
    ranks: dict[str, Indices]
    layouts: dict[str, Layout] = field(default_factory=dict)
    people: dict[str, People] = field(default_factory=dict)
    traits: dict[str, Traits] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        frames: Mapping[str, pd.DataFrame],
        shapes: Mapping[str, tuple[Header, Container]],
        links: Sequence[Link],
        public: Collection[str],
        settings: Mapping[str, Settings],
    ) -> "Survey":
        order, rows = parents_first(frames, links), LinkedRows.of(frames, links)
        public = {*public, *(name for name, frame in frames.items() if not len(frame))}
        for link in links:
            if link.child in public and link.parent not in public and (rows.parents[link] >= 0).any():
                raise MissDiffError(
                    f"Table {link.child!r} is public, but points to {link.parent!r}, which is not. Make both public, "
                    "or neither."
                )
        foreign = {(link.child, link.column) for link in links}
        keys = list(dict.fromkeys((link.parent, link.key) for link in links if (link.parent, link.key) not in foreign))
        makers = dict(zip(keys, fresh_keys([frames[table][key] for table, key in keys]), strict=True))
        survey = cls(rows, dict(settings), public, table_ranks(frames, links))
        for name in order:
            own = {key: maker for (table, key), maker in makers.items() if table == name}
            with about(name):
                survey._find_roles(Layout(name, *shapes[name], len(frames[name]), own, Roles()))
        for name in order:
            with about(name):
                survey._find_context(name)
        return survey

    def _find_roles(self, layout: Layout) -> None:
        """And with them its people, and the columns that group and order its rows."""
        name, rows, settings = layout.name, self.rows, self.settings[layout.name]
        roles = Roles.find(name, rows, self.people, rows.frames if name in self.public else self.public, settings.group)
        layout, people = replace(layout, roles=roles), roles.people(name, rows, self.people)
        kinds: dict[Any, str] = {
            column: kind for column, kind in (settings.columns or {}).items() if column in layout.own
        }
        settings = replace(settings, columns=kinds)
        frame, codes = layout.joined(rows), np.arange(layout.rows)
        if name not in self.public:
            # An ancestor's columns repeat, and may be dates, so they must not be there when these are looked for.
            group = GROUP if roles.owner else settings.group
            if not roles.owner and layout.own:
                frame = frame[layout.own]
            if group is None and (not layout.own or (layout.keys and is_about_people(name, rows))):
                group = False
            schema = Schema.infer(frame, kinds, settings.rare, group)
            grouping = Grouping.find(frame, schema, schema.encode(frame), group, settings.time)
            time = False if not grouping or grouping.time is None else schema.variables[grouping.time].name
            key = None if schema.person is None else schema.columns[schema.person].name
            settings = replace(settings, group=(key or False) if grouping else GROUP, time=time)
            codes = codes if (found := schema.people(frame)) is None else found
        people = people or People(name, codes, is_about_people(name, rows))
        if name not in self.public:
            layout = replace(layout, roles=roles.with_labels(rows, self.ranks, people.codes, settings.rare))
        self.layouts[name], self.people[name], self.settings[name] = layout, people, settings

    def _find_context(self, name: str) -> None:
        layout, settings, rows = self.layouts[name], self.settings[name], self.rows
        to_it = [role for other in self.layouts.values() for role in other.roles.links if role.link.parent == name]
        children = tuple(role for role in to_it if role.is_counted)
        is_lookup = any(role.labels for role in to_it) and layout.rows <= MOST_LOOKUP_ROWS
        is_fixed = is_lookup and not layout.roles.owner and not any(role.owns for role in to_it)
        self.layouts[name] = layout = replace(layout, children=children, has_fixed_size=is_fixed)
        if not layout.rows:
            self.traits[name] = Traits({}, {})
            return
        kinds: dict[Any, str] = dict(settings.columns or {})
        if name not in self.public:
            rows.frames[name] = layout.with_hidden(rows, self.ranks)
            kinds |= {role.count_name: "number" for role in children}
            kinds |= {role.label_name: "category" for role in layout.roles.links if role.labels}
        frame = layout.joined(rows)
        holders = Holders(with_own_codes(self.people[name].codes))
        schema = Schema.infer(
            frame,
            kinds | {GROUP: "identifier"},
            0 if name in self.public else settings.rare,
            settings.group or False,
            holders,
        )
        values = schema.encode(frame)
        self.traits[name] = Traits.of(schema, values, kinds)
        if name in self.public:
            return
        self.layouts[name] = layout = replace(layout, is_bare=not self.traits[name].classes)
        if roles := [role for role in layout.roles.links if role.free_rows and not self._is_told_by_labels(role)]:
            texts = [*as_list(settings.rules, "rules"), str(settings.not_applicable)]
            self.layouts[name] = replace(layout, context=tuple(choose_context(roles, self.traits, rows, texts)))
        for column in self.layouts[name].context:
            if not column.blankness and (kind := self.traits[column.path[-1].parent].kinds[column.column]):
                kinds[column.name] = kind
        is_flat = not self.layouts[name].context and holders.people.max() == layout.rows - 1
        group = False if is_flat and settings.group == GROUP else settings.group
        self.settings[name] = replace(settings, columns=kinds | {GROUP: "identifier"}, group=group)
        self._check_declarations(name)
        if to_it and schema.variables and settings.not_applicable is not False:
            blanks = Blanks.find(values, schema, True)
            blank = {*blanks.doubtful, *(j for gate in blanks.gates for j in gate.dependents)}
            with_blanks = [schema.columns[at].name for at in sorted({schema.positions[j] for j in blank})]
            self.traits[name] = replace(self.traits[name], with_blanks=with_blanks)

    def _check_declarations(self, name: str) -> None:
        """A slip in the last table's rules should not wait for the training of the others."""
        settings = self.settings[name]
        if settings.rules or settings.not_applicable not in (True, False):
            frame = self.layouts[name].joined(self.rows)
            schema = Schema.infer(frame, settings.columns, settings.rare, settings.group, self.holders(name))
            values, gates = schema.encode(frame), settings.not_applicable
            Structure.find(values, schema, rules=settings.rules, find_rules=False, not_applicable=gates)

    def _is_told_by_labels(self, role: Role) -> bool:
        """A label says all there is about a public row. Rules that name its columns still need them."""
        rules = str(self.settings[role.link.child].rules)
        if role.link.parent not in self.public or f"{role.link.parent}." in rules or f"{role.link.column}." in rules:
            return False
        return bool((role.label(self.rows, self.ranks) >= 0).sum() >= LABELS_SUFFICE * role.free_rows)

    def holders(self, name: str) -> Holders:
        others = {}
        for column in self.layouts[name].context:
            if (ancestor := column.path[-1].parent) not in self.public:
                codes = of_parents(with_own_codes(self.people[ancestor].codes), self.rows.follow(column.path))
                others[column.name] = codes.clip(0)
        inherited = [column.name for column in self.layouts[name].context]
        return Holders(with_own_codes(self.people[name].codes), others, inherited)
