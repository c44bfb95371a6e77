"""Which columns of its ancestors a table's rows are drawn given."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from missdiff.linked.roles import Role
from missdiff.linked.rows import LinkedRows, Path
from missdiff.schema.series import spread
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats, Indices

MOST_OF_THE_OWNER, MOST_OF_ANOTHER_PARENT = 12, 4
MOST_ROWS, BINS, COMMON_LABELS = 20_000, 6, 15
# Below it, a cell that was drawn for a similar parent is as good as one that is drawn again.
LEAST_ASSOCIATION = 0.3


@dataclass(frozen=True)
class Inherited:
    """A column of an ancestor, as its descendant's model has it.

    Attributes:
        blankness: Whether it only says that the cell is blank, where that is an answer.
        associates: The descendant's columns that go with it.
    """

    name: str
    path: Path
    column: str
    blankness: bool = False
    associates: tuple[str, ...] = ()

    def source(self, rows: LinkedRows) -> pd.Series:
        """The ancestor's own cells."""
        cells = rows.frames[self.path[-1].parent][self.column]
        return cells.isna() if self.blankness else cells

    def cells(self, rows: LinkedRows) -> pd.Series:
        return spread(self.source(rows), rows.follow(self.path))


@dataclass(frozen=True)
class Traits:
    """A table's modelled columns, coarsely, to measure associations by.

    Attributes:
        classes: For each column, the class of each row, or -1.
        kinds: For each column, what to declare it as, so that a descendant reads it in the same way.
        with_blanks: The columns in which synthetic rows have blanks.
    """

    classes: dict[str, Indices]
    kinds: dict[str, str | None]
    dates: Sequence[str] = ()
    with_blanks: Sequence[str] = ()

    @classmethod
    def of(cls, schema: Schema, values: Floats, declared: Mapping[str, str]) -> "Traits":
        columns = [column for column in schema.columns if column.modelled]
        kinds = {"number": "number", "whole number": "number", "category": "category", "ordinal": "ordinal"}
        classes = {
            variable.name: _classes(column, variable.kind == "category")
            for variable, column in zip(schema.variables, values.T, strict=True)
            # Synthetic rows show nothing of a column that is all withheld.
            if not variable.support or len(variable.support) - len(variable.withheld) + variable.lumped > 1
        }
        dates = [variable.name for variable in schema.variables if variable.unit == "date"]
        return cls(classes, {c.name: declared.get(c.name, kinds.get(c.kind)) for c in columns}, dates)

    def of_inherited(self, column: Inherited, rows: LinkedRows) -> Indices:
        return column.source(rows).to_numpy(np.intp) if column.blankness else self.classes[column.column]


def choose_context(
    roles: Sequence[Role], traits: Mapping[str, Traits], rows: LinkedRows, rules: Sequence[str]
) -> list[Inherited]:
    """For each link, the columns that say most about the table's own, and about its other parents."""
    table = roles[0].link.child
    size = len(rows.frames[table])
    some = np.linspace(0, size - 1, min(size, MOST_ROWS)).astype(np.intp)
    candidates = {role: _candidates(role, traits, rows, some) for role in roles}
    targets = {name: classes[some] for name, classes in traits[table].classes.items()}
    has_dates = bool(traits[table].dates)
    chosen: list[Inherited] = []
    for role, columns in candidates.items():
        others = [classes for other in roles if other != role for classes in candidates[other].values()]
        against = [*targets.values(), *others]
        if not columns or not against:
            continue
        strength = np.array([[association(classes, target) for target in against] for classes in columns.values()])
        # The second-best column for one target counts half, so that each target gets its best first.
        ranks = np.argsort(-strength, axis=0).argsort(axis=0)
        merit = (strength / (1 + ranks)).max(1)
        # A date may bound the child's dates, as a birth does, and yet say little about them.
        merit += [has_dates * _is_date(column, traits) for column in columns]
        in_rules = np.array([any(_mentions(rule, column.name) for rule in rules) for column in columns])
        best = np.argsort(-merit, kind="stable")
        within = np.arange(len(best)) < (MOST_OF_THE_OWNER if role.owns else MOST_OF_ANOTHER_PARENT)
        for at in best[within | in_rules[best]]:
            associates = [name for name, value in zip(targets, strength[at], strict=False) if value > LEAST_ASSOCIATION]
            chosen.append(replace(list(columns)[at], associates=tuple(associates)))
    return [column for column in chosen if column.name not in rows.frames[table]]


def _candidates(role: Role, traits: Mapping[str, Traits], rows: LinkedRows, some: Indices) -> dict[Inherited, Indices]:
    """Each with its classes in `some` of the child's rows."""
    candidates = {}
    for path in rows.paths_through(role.link):
        ancestor, reached, prefix = traits[path[-1].parent], rows.follow(path)[some], _prefix(path, rows)
        # An owner's count of these children is the size of their group, which their model has anyway.
        names = [name for name in ancestor.kinds if name in ancestor.classes]
        names = [name for name in names if not (role.owns and name == role.count_name)]
        columns = [Inherited(f"{prefix}.{name}", path, name) for name in names]
        columns += [Inherited(f"{prefix}.{name} is empty", path, name, True) for name in ancestor.with_blanks]
        for column in columns:
            classes = np.append(ancestor.of_inherited(column, rows), -1)[reached]
            if len(np.unique(classes[classes >= 0])) > 1:
                candidates[column] = classes
    return candidates


def _prefix(path: Path, rows: LinkedRows) -> str:
    """The parents' names, or those of the foreign keys where a table has two links to one parent."""
    twice = [sum(other.parent == link.parent for other in rows.links_from(link.child)) > 1 for link in path]
    return ".".join(link.column if is_twice else link.parent for link, is_twice in zip(path, twice, strict=True))


def _is_date(column: Inherited, traits: Mapping[str, Traits]) -> bool:
    return not column.blankness and column.column in traits[column.path[-1].parent].dates


def _mentions(rule: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", rule))


def _classes(values: Floats, is_nominal: bool) -> Indices:
    """Quantile classes of a number, or the commonest labels and one class for the rest."""
    observed: Flags = ~np.isnan(values)
    distinct, codes, counts = np.unique(values[observed], return_inverse=True, return_counts=True)
    if is_nominal or len(distinct) <= BINS:
        class_of = np.argsort(-counts, kind="stable").argsort().clip(max=COMMON_LABELS)
    else:
        middles = np.cumsum(counts) - counts / 2
        class_of = (BINS * middles / counts.sum()).astype(np.intp)
    classes = np.full(len(values), -1)
    classes[observed] = class_of[codes]
    return classes


def association(first: Indices, second: Indices) -> float:
    """sqrt(1 - exp(-2 I)), which is |r| for normal variables. I is the mutual information less its mean by chance."""
    both, width = (first >= 0) & (second >= 0), COMMON_LABELS + 1
    if not (size := int(both.sum())):
        return 0.0
    joint = np.bincount(first[both] * width + second[both], minlength=width**2).reshape(width, width) / size
    margins, seen = (joint.sum(1), joint.sum(0)), joint > 0
    information = joint[seen] @ np.log(joint[seen] / np.outer(*margins)[seen])
    freedom = (np.count_nonzero(margins[0]) - 1) * (np.count_nonzero(margins[1]) - 1)
    return float(np.sqrt(1 - np.exp(-2 * max(information - freedom / (2 * size), 0))))
