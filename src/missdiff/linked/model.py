"""`LinkedMissDiff`: learn several tables that are joined by keys, then make synthetic ones or fill their gaps."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from missdiff import notices
from missdiff.errors import MissDiffError
from missdiff.frames import Container, to_pandas
from missdiff.linked.links import Link, about, check_table, locate_column, parse_links
from missdiff.schema.headers import Header
from missdiff.settings import Progress, Seed, Settings, make_rng
from missdiff.wording import choose_from, listing

if TYPE_CHECKING:
    import torch

    from missdiff.linked.table import Table

OPTIONS_OF_A_TABLE = ("group", "time", "not_applicable", "find_rules", "effort")
NO_EPSILON = (
    "Linked tables cannot be made differentially private, since one person's rows span several of them. Leave out "
    "epsilon, or join the tables into one and name the person's key as its group."
)


class LinkedMissDiff:
    """A model of several tables that are joined by keys. They come and go as a dictionary, by name.

    Args:
        links: Each foreign key, with the key that it points to, as in `{"orders.customer": "customers.id"}`.
        public: Tables whose rows are no secret, such as a list of regions. They are kept, under fresh keys.
        columns: Overrides a column's kind, as in `{"customers.zip": "category"}`. "ignore" drops a link too.
        rules: By table. They may name a parent's columns, as in `{"orders": ["placed_on >= customers.signed_up"]}`.
        options: By table, its `group`, `time`, `not_applicable`, `find_rules` or `effort`, as for `MissDiff`. A `group`
            that is a foreign key makes its parent the owner of the rows.
        find_rules: As for `MissDiff`, like the other options.
        not_applicable: Whether to find the blanks that are answers.
        rare: It counts people: all that one customer's orders hold is one person's.
        epsilon: Is refused, since one person's rows span several tables.
        effort: Training steps, relative to the default.
        max_seconds: For all the tables together.
        device: "cpu", "cuda" or a torch.device.
        random_state: Seeds the fit.
        progress: Called with a stage's name, the work done and the work in all.
    """

    def __init__(
        self,
        links: Mapping[str, str],
        *,
        public: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        rules: Mapping[str, Sequence[str]] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        find_rules: bool = True,
        not_applicable: bool = True,
        rare: int = 5,
        epsilon: float | None = None,
        effort: float = 1.0,
        max_seconds: float | None = None,
        device: "str | torch.device" = "auto",
        random_state: Seed = None,
        progress: Progress | None = None,
    ) -> None:
        if epsilon is not None:
            raise MissDiffError(NO_EPSILON)
        self.links = links
        self.public = public
        self.columns = columns
        self.rules = rules
        self.options = options
        self.find_rules = find_rules
        self.not_applicable = not_applicable
        self.rare = rare
        self.effort = effort
        self.max_seconds = max_seconds
        self.device = device
        self.random_state = random_state
        self.progress = progress
        self._fitted: dict[str, Table] | None = None

    def __repr__(self) -> str:
        return f"LinkedMissDiff(links={self.links!r})"

    def fit(self, tables: Mapping[str, Any]) -> Self:
        """Learn from the tables, gaps and all. Their keys are checked before any training."""
        frames, shapes = _to_frames(tables)
        names, rng = {name: header.names for name, (header, _) in shapes.items()}, make_rng(self.random_state)
        settings, public = self._settings(names), [self.public] if isinstance(self.public, str) else self.public
        for name in public:
            check_table(name, names)
        links = parse_links(self.links, names)
        links = [link for link in links if (settings[link.child].columns or {}).get(link.column) != "ignore"]
        from missdiff.linked.summary import fit_notices
        from missdiff.linked.survey import Survey
        from missdiff.linked.training import fit_tables

        survey = Survey.of(frames, shapes, links, public, settings)
        self._fitted = fit_tables(survey, rng, self.progress)
        notices.tell(_by_table(fit_notices(self._fitted, frames)))
        return self

    def _settings(self, names: Mapping[str, Sequence[str]]) -> dict[str, Settings]:
        for option, example in {
            "columns": '{"customers.zip": "category"}',
            "rules": '{"orders": ["placed_on <= sent_on"]}',
            "options": '{"orders": {"time": "placed_on"}}',
        }.items():
            if not isinstance(getattr(self, option) or {}, Mapping):
                raise MissDiffError(f"{option} must be a dictionary, as in {option}={example}.")
        if self.not_applicable not in (True, False):
            raise MissDiffError('not_applicable is True or False here. For one table, use options={"TABLE": {...}}.')
        rules, options = self.rules or {}, self.options or {}
        for name in (*rules, *options):
            check_table(name, names)
        if unknown := [option for given in options.values() for option in given if option not in OPTIONS_OF_A_TABLE]:
            choice = choose_from(str(unknown[0]), OPTIONS_OF_A_TABLE, "options")
            raise MissDiffError(f"A table has no option {unknown[0]!r}. {choice}")
        kinds = {locate_column(text, names): kind for text, kind in (self.columns or {}).items()}
        shared = ("find_rules", "not_applicable", "rare", "effort", "max_seconds", "device")
        usual = Settings(**{option: getattr(self, option) for option in shared})
        return {
            name: replace(
                usual,
                columns={column: kind for (table, column), kind in kinds.items() if table == name},
                rules=rules.get(name, ()),
                **options.get(name, {}),
            )
            for name in names
        }

    def sample(
        self, *, scale: float = 1.0, gaps: bool = False, real: Any = None, random_state: Seed = None
    ) -> dict[str, Any]:
        """Make synthetic tables, parents first, in which every key is fresh and every foreign key joins.

        Args:
            scale: Their size, relative to the real ones. Lookup tables keep theirs, and children follow their parents.
            gaps: Leave gaps like the real ones.
            real: The real tables, which a loaded model needs to check that it copies no row. False skips the check.
            random_state: The same seed gives the same tables.
        """
        tables, rng = self._tables, make_rng(random_state)
        if not isinstance(scale, Real) or not 0 < float(scale) < math.inf:
            raise MissDiffError(f"scale must be a number above 0, not {scale!r}.")
        from missdiff.linked.copies import checks_for
        from missdiff.linked.synthesis import synthesize

        given = None if real is None or real is False else self._like_the_real(real)[0]
        checks = {} if real is False else checks_for(tables, given)
        frames, lines = synthesize(tables, float(scale), gaps, checks, rng)
        unchecked = real is None and not any(checks.values())
        notices.tell([*_by_table(lines), *[notices.UNCHECKED] * unchecked])
        return {name: tables[name].layout.container.restore(frame) for name, frame in frames.items()}

    def impute(self, tables: Mapping[str, Any], *, point: bool = False, random_state: Seed = None) -> dict[str, Any]:
        """Copies of the tables with their gaps filled, from their own rows, their parents and their children.

        A missing foreign key stays missing. With `point`, each gap gets the best guess and not a random draw.
        """
        learned, rng = self._tables, make_rng(random_state)
        from missdiff.linked.imputation import impute

        frames, shapes = self._like_the_real(tables)
        filled, lines = impute(learned, frames, None if point else rng)
        notices.tell(_by_table(lines))
        return {
            name: container.restore(filled[name].set_axis(header.labels, axis="columns"))
            for name, (header, container) in shapes.items()
        }

    def _like_the_real(self, tables: Any) -> tuple[dict[str, pd.DataFrame], dict[str, tuple[Header, Container]]]:
        frames, shapes = _to_frames(tables)
        if absent := [repr(name) for name in self._tables if name not in frames]:
            raise MissDiffError(f"The model has tables that were not given: {listing(absent)}. Give them all.")
        for name, frame in frames.items():
            check_table(name, self._tables)
            if absent := [repr(column) for column in self._tables[name].layout.header.names if column not in frame]:
                raise MissDiffError(
                    f"Table {name!r} lacks {listing(absent)}. Add each; an empty column will be filled."
                )
        return frames, shapes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one model file. It holds no key, and no row but those of the public tables."""
        from missdiff.linked.files import write_linked

        write_linked(path, self._tables)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: "str | torch.device" = "auto") -> Self:
        """Open a model file. Nothing in it is executed."""
        from missdiff.linked.files import read_linked
        from missdiff.linked.table import PublicTable

        tables = read_linked(path, device)
        model = cls(
            {}, public=[name for name, table in tables.items() if isinstance(table, PublicTable)], device=device
        )
        model._fitted = tables
        model.links = {link.source: link.target for link in model._links}
        return model

    def summary(self) -> str:
        """Each table's links, what its rows are drawn given, its rules, and what is withheld."""
        from missdiff.linked.summary import describe

        return "\n".join(describe(self._tables))

    @property
    def rules_(self) -> dict[str, list[str]]:
        """By table, the declared rules and those that were found."""
        return {name: table.rule_texts() for name, table in self._tables.items()}

    @property
    def rows_(self) -> dict[str, int]:
        return {name: table.layout.rows for name, table in self._tables.items()}

    @property
    def _links(self) -> list[Link]:
        return [role.link for table in self._tables.values() for role in table.layout.roles.links]

    @property
    def _tables(self) -> dict[str, "Table"]:
        if self._fitted is None:
            raise MissDiffError(
                "This model has learned nothing yet. Call fit(tables) first, or use LinkedMissDiff.load(path)."
            )
        return self._fitted


def _to_frames(tables: Any) -> tuple[dict[str, pd.DataFrame], dict[str, tuple[Header, Container]]]:
    """With each column named by text, and the way back."""
    if not isinstance(tables, Mapping) or not tables or not all(isinstance(name, str) for name in tables):
        raise MissDiffError(
            'Give the tables as a dictionary by name, as in {"customers": customers, "orders": orders}.'
        )
    frames, shapes = {}, {}
    for name, table in tables.items():
        with about(name):
            frame, container = to_pandas(table)
        shapes[name] = (header := Header.of(frame.columns)), container
        frames[name] = frame.set_axis(header.names, axis="columns")
    return frames, shapes


def _by_table(lines: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{name}: {line}" for name, own in lines.items() for line in own]
