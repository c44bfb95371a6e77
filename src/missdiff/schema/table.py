"""A table's columns, and the two directions between its cells and the matrix of values."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.privacy.holders import Holders
from missdiff.privacy.people import find_person, linked_codes, person_codes
from missdiff.privacy.placeholders import Placeholders
from missdiff.privacy.rarity import Rarity, is_blanked
from missdiff.schema.censored import Censored
from missdiff.schema.column import Column, Guess
from missdiff.schema.headers import Header, names_of
from missdiff.schema.kinds import KINDS, guess
from missdiff.schema.labels import Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.selections import Selections
from missdiff.schema.variable import Bounds, Floats, Indices, Variable
from missdiff.wording import choose_from, listing

MOST_COLUMNS = 5_000
_FEW_OBSERVED = 10


@dataclass(frozen=True, eq=False)
class Schema:
    """How each column of a table is read. It is inferred once, and then serves any rows with those columns.

    Attributes:
        columns: Every column, modelled or not.
        header: Their labels.
        rare: The threshold under which a label is withheld.
        person: The position of the identifier that tells which rows are about the same person.
        person_level: The name of the index level that tells it, where no column does.
        person_traits: The positions of the columns that tell it together, where there is no identifier.

    >>> schema = Schema.infer(pd.DataFrame({"age": [31, None, 47], "sex": ["F", "M", None]}))
    >>> schema.encode(pd.DataFrame({"sex": ["M"], "age": [52]})).tolist()
    [[52.0, 1.0]]
    """

    columns: tuple[Column, ...]
    header: Header
    rare: int = 5
    person: int | None = None
    person_level: str | None = None
    person_traits: tuple[int, ...] = ()

    @classmethod
    def infer(
        cls,
        frame: pd.DataFrame,
        columns: Mapping[Any, str] | None = None,
        rare: int = 5,
        group: Hashable = None,
        holders: Holders | None = None,
    ) -> "Schema":
        """Read the kind of each column off the frame, except where `columns` gives it.

        `group` names the column or index level that tells whose each row is. None finds that out, and False says
        that each row is a person of its own. In a linked table, rarity is counted by the `holders` instead.
        """
        _check_shape(frame)
        names = names_of(frame.columns)
        declared = declared_kinds(frame.columns, names, columns or {})
        person, level = _declared_group(frame, names, group)
        if person is not None:
            declared[person] = declared[person] or "identifier"
        cells = [series for _, series in frame.items()]
        guesses = [guess(*column) for column in zip(names, cells, declared, strict=True)]
        whose = find_person(names, cells, guesses, frame.index) if group is None else (person, level, ())
        if (key := whose[0]) is not None and guesses[key].kind in ("whole number", "category", "ordinal"):
            guesses[key] = guesses[key] if declared[key] else Guess("identifier", "rows that share it form a group")
        schema = cls((), Header.of(frame.columns), rare, *whose)
        people = schema.people(frame)
        rarities = [Rarity(rare, holders.of(name) if holders else people) for name in names]
        learned = [Column.learn(*column) for column in zip(names, cells, guesses, rarities, strict=True)]
        return replace(schema, columns=_drop_withheld_categories(learned))

    @property
    def counts_people(self) -> bool:
        """Whether people have several rows each, so that rarity is counted in people."""
        return self.person is not None or self.person_level is not None or bool(self.person_traits)

    @cached_property
    def _encoders(self) -> dict[int, Labels | Quantity | Selections]:
        """The modelled columns, by their position in the table."""
        encoders = enumerate(column.encoder for column in self.columns)
        return {index: encoder for index, encoder in encoders if not isinstance(encoder, Placeholders)}

    @cached_property
    def encoders(self) -> tuple[Labels | Quantity, ...]:
        """One for each variable."""
        return tuple(part for encoder in self._encoders.values() for part in _parts(encoder))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """In the table's order: one for each modelled column, and for each option of a multi-select column."""
        return tuple(encoder.variable for encoder in self.encoders)

    @cached_property
    def positions(self) -> list[int]:
        """The position in the table of each variable's column."""
        return [index for index, encoder in self._encoders.items() for _ in _parts(encoder)]

    @property
    def first_variables(self) -> Indices:
        """One variable of each modelled column, by which its missing cells are counted."""
        return np.flatnonzero(np.diff(self.positions, prepend=-1))

    @property
    def option_sets(self) -> list[tuple[int, ...]]:
        """The variables of each multi-select column that has several."""
        places = (place for place in self._places.values() if isinstance(place, slice))
        return [tuple(range(place.start, place.stop)) for place in places if place.stop > place.start + 1]

    @cached_property
    def _places(self) -> dict[int, int | slice]:
        """Where each modelled column lies in the matrix of values."""
        places: dict[int, int | slice] = {}
        for index, encoder in self._encoders.items():
            first = bisect_left(self.positions, index)
            places[index] = slice(first, first + len(encoder.options)) if isinstance(encoder, Selections) else first
        return places

    def encode(self, frame: pd.DataFrame) -> Floats:
        """The values of any rows with these columns. A missing cell or an unseen level is NaN."""
        values = np.empty((len(frame), len(self.variables)))
        cells = [series for _, series in frame.items()]
        for encoder, place, position in self._modelled_in(frame):
            values[:, place] = encoder.encode(cells[position])
        return values

    def bounds(self, frame: pd.DataFrame) -> Bounds:
        """Of the cells that lie beyond a detection limit."""
        # A column that hardly anyone has is given a support, and has no tail to draw from.
        drawn = [found for found in self._censored_in(frame) if not found[1].variable.support]
        return {j: encoder.bounds(frame.iloc[:, at]) for j, encoder, at in drawn}

    def measured(self, frame: pd.DataFrame, *, as_numbers: bool = True) -> pd.DataFrame:
        """The frame with a gap in each cell that lies beyond a detection limit, and such columns `as_numbers`."""
        frame = frame.copy(deep=False)
        for _, encoder, at in self._censored_in(frame):
            numbers = encoder.measured(series := frame.iloc[:, at])
            frame.isetitem(at, numbers if as_numbers else series.where(numbers.notna().to_numpy()))
        return frame

    def _censored_in(self, frame: pd.DataFrame) -> list[tuple[int, Censored, int]]:
        """Each such encoder, between the positions of its variable and of its column."""
        if not any(isinstance(encoder, Censored) for encoder in self._encoders.values()):
            return []
        modelled = self._modelled_in(frame)
        return [(j, encoder, at) for encoder, j, at in modelled if isinstance(encoder, Censored) and isinstance(j, int)]

    def encode_partial(self, frame: pd.DataFrame) -> Floats:
        """The values of conditions: rows that have only some of the columns, and only levels that may be sampled."""
        values = np.full((len(frame), len(self.variables)), np.nan)
        for index, position in self._locate_conditions(frame.columns).items():
            if (series := frame.iloc[:, position]).notna().any():
                place = self._place_of(index)
                values[:, place] = self._encoders[index].encode_condition(series)
        return values

    def variable_named(self, label: Hashable) -> int:
        """The position among the variables of a column that a condition names."""
        (index,) = self._locate_conditions(pd.Index([label]))
        if isinstance(place := self._place_of(index), slice):
            raise MissDiffError(
                f"Column {self.columns[index].name!r} lists several options, so it cannot be given like that. Leave it "
                "out, or fit again with it declared as a category."
            )
        return place

    def _locate_conditions(self, labels: pd.Index) -> dict[int, int]:
        found = self.header.locate(labels)
        for position, name in enumerate(names_of(labels)):
            if position not in found.values():
                raise MissDiffError(f"There is no column {name!r}. {choose_from(name, self.header.names, 'columns')}")
        return found

    def _place_of(self, index: int) -> int | slice:
        if not (column := self.columns[index]).modelled:
            raise MissDiffError(
                f"Column {column.name!r} is not modelled ({column.kind}: {column.reason}), so it cannot be given. "
                "Leave it out, or fit again with its kind declared."
            )
        return self._places[index]

    def decode(self, values: Floats, rng: np.random.Generator, start: int = 0) -> pd.DataFrame:
        """Synthetic rows with every column. Numbered placeholders go on from `start` rows made earlier."""
        drawn = (values[:, place] for place in self._places.values())
        columns = [
            encoder.make(len(values), rng, start) if isinstance(encoder, Placeholders) else encoder.decode(next(drawn))
            for encoder in (column.encoder for column in self.columns)
        ]
        return pd.DataFrame(dict(enumerate(columns))).set_axis(self.header.labels, axis="columns")

    def as_shown(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Synthetic values, censored at any detection limits, and NaN for each that `decode` shows as missing."""
        shown = values.copy()
        for encoder, column in zip(self.encoders, shown.T, strict=True):
            if isinstance(encoder, Censored):
                column[:] = encoder.as_reported(column, rng)
            if encoder.variable.withheld and not encoder.shows_other:
                column[np.isin(column, np.take(encoder.variable.support, encoder.variable.withheld))] = np.nan
        return shown

    def fill(self, frame: pd.DataFrame, values: Floats) -> pd.DataFrame:
        """A copy of the frame with the values in its missing cells. NaN leaves one missing. Nothing else changes."""
        filled, is_drawn = frame.copy(), np.isnan(values).sum(0) < len(values)
        for encoder, place, position in self._modelled_in(frame):
            if is_drawn[place].any():
                series = frame.iloc[:, position]
                if (cells := encoder.fill(series, values[:, place])) is not series:
                    filled.isetitem(position, cells)
        return filled

    def _modelled_in(self, frame: pd.DataFrame) -> Iterator[tuple[Labels | Quantity | Selections, int | slice, int]]:
        """Each encoder, with its place among the values and the position of its column in the frame."""
        found = self.header.locate(frame.columns)
        if absent := [repr(self.columns[index].name) for index in self._encoders if index not in found]:
            raise MissDiffError(
                f"The table lacks {len(absent)} of the model's columns: {listing(absent)}. "
                "Add each one; an empty column will be filled."
            )
        return ((encoder, self._places[index], found[index]) for index, encoder in self._encoders.items())

    def people(self, frame: pd.DataFrame) -> Indices | None:
        """A code for each row that is equal among the rows of one person, or None if each row is its own."""
        if self.person_level is not None and self.person_level in frame.index.names:
            return person_codes(frame.index.get_level_values(self.person_level).to_series())
        found = self.header.locate(frame.columns)
        if self.person_traits and all(index in found for index in self.person_traits):
            return linked_codes([frame.iloc[:, found[index]] for index in self.person_traits])
        position = None if self.person is None else found.get(self.person)
        return None if position is None else person_codes(frame.iloc[:, position])

    def show(self, variable_index: int, value: float) -> str:
        """A value as the user spells it. A withheld label shows as "(other)"."""
        return self.encoders[variable_index].show(value)

    def value_of(self, variable_index: int, text: str) -> float:
        """The value that the user spells like this."""
        return self.encoders[variable_index].value_of(text)

    def descriptions(self) -> list[Column]:
        """Every column, with its `name`, `kind`, the `reason` for that, and whether it is `modelled`."""
        return list(self.columns)

    def warnings(self) -> list[str]:
        """Which columns are empty, and which have little to learn from. Like the notes below, it quotes no cell."""
        # Where no column has more, it is the table that is small, and the model says so.
        few = min(_FEW_OBSERVED, max(column.observed for column in self.columns) / 2)
        empty = [repr(c.name) for c in self.columns if c.kind == "empty"]
        nested = [repr(c.name) for c in self.columns if c.kind == "ignored" and not c.is_declared]
        thin = [f"{c.name!r} ({c.observed} observed)" for c in self.columns if c.modelled and c.observed < few]
        return [
            *_note("No cell is observed in {}: kept, and left empty.", empty),
            *_note("Lists, records or complex numbers in {}: kept by impute, and empty in synthetic rows.", nested),
            *_note("Thin evidence for {}: what is drawn there rests on those few values, and may repeat them.", thin),
        ]

    def people_notes(self) -> list[str]:
        """How rows are told to be one person's, if they are."""
        keys = self.person_traits if self.person is None else (self.person,)
        names = [repr(self.columns[index].name) for index in keys] or [repr(self.person_level)]
        rows = "Neighbouring rows" if len(self.person_traits) == 1 else "Rows"
        return _note(
            rows + " that agree in {} count as one person's. If that is wrong, name the right column "
            '(--group NAME; in Python, group="NAME"), or say that there is none (--no-group; group=False).',
            names if self.counts_people else [],
        )

    def unmodelled_notes(self, *, declared_too: bool = False) -> list[str]:
        """The columns that were taken for identifiers or free text."""
        private = [c for c in self.columns if c.kind in ("identifier", "text")]
        return _note(
            "Identifiers and free text are neither learned nor filled, and get placeholders in synthetic rows: {}. "
            'To model one, declare its kind (--column "NAME=category" or "NAME=number"; in Python, '
            'columns={"NAME": "category"}).',
            [repr(c.name) for c in private if declared_too or not c.is_declared],
        )

    def withheld_notes(self) -> list[str]:
        """What synthetic rows and model files leave out, without showing any of it."""
        few = f"fewer than {self.rare} {'people' if self.counts_people else 'rows'}"
        blanked = [repr(v.name) for v in self.variables if is_blanked(v)]
        counts = [
            f"{len(v.withheld):,} in {v.name!r}{' as (other)' * (v.lumped and encoder.shows_other)}"
            for encoder, v in zip(self.encoders, self.variables, strict=True)
            if v.withheld and not is_blanked(v)
        ]
        lists = [encoder for encoder in self._encoders.values() if isinstance(encoder, Selections)]
        counts += [f"{encoder.withheld:,} in {encoder.name!r}" for encoder in lists if encoder.withheld]
        left_empty = "are left empty in synthetic rows, and by a saved model"
        return [
            *self.unmodelled_notes(declared_too=True),
            *_note(f"Numbers and dates that {few} have at all {left_empty}: {{}}.", blanked),
            *_note(f"Labels held by {few} are withheld: {{}}.", counts),
        ]

    def redacted(self) -> "Schema":
        """The same without any withheld label or value, as a model file holds it."""
        redacted = {at: replace(self.columns[at], encoder=encoder.redact()) for at, encoder in self._encoders.items()}
        return replace(self, columns=tuple(redacted.get(at, column) for at, column in enumerate(self.columns)))


def _parts(encoder: Labels | Quantity | Selections) -> tuple[Labels | Quantity, ...]:
    return encoder.parts if isinstance(encoder, Selections) else (encoder,)


def _note(sentence: str, items: list[str]) -> list[str]:
    """The sentence with the items in place of {}, or nothing if there are none."""
    return [sentence.replace("{}", listing(items))] if items else []


def _check_shape(frame: pd.DataFrame) -> None:
    rows, columns = frame.shape
    if not rows or not columns:
        raise MissDiffError(f"The table is empty: it has {rows} rows and {columns} columns. There is nothing to learn.")
    if columns > MOST_COLUMNS:
        raise MissDiffError(
            f"The table has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep the ones that you need."
        )


def declared_kinds(labels: pd.Index, names: list[str], columns: Mapping[Any, str]) -> list[str | None]:
    if not isinstance(columns, Mapping):
        raise MissDiffError('columns must map names to kinds, as in columns={"zip": "category"}.')
    kinds = {str(label): kind for label, kind in columns.items()}
    for name, kind in kinds.items():
        if name not in names:
            raise MissDiffError(
                f"A kind is declared for {name!r}, but there is no such column. " + choose_from(name, names, "columns")
            )
        if kind not in KINDS:
            raise MissDiffError(f"Column {name!r} is declared as {kind!r}. The kinds are: {', '.join(KINDS)}.")
    return [kinds.get(name, kinds.get(str(label))) for name, label in zip(names, labels, strict=True)]


def _declared_group(frame: pd.DataFrame, names: list[str], group: Hashable) -> tuple[int | None, str | None]:
    """The position of the column that `group` names, or else the name of the index level."""
    if group is None or group is False:
        return None, None
    if str(group) in names:
        return names.index(str(group)), None
    if isinstance(group, str) and frame.index.names.count(group) == 1:
        return None, group
    raise MissDiffError(
        f"group names {group!r}, but there is no such column. {choose_from(str(group), names, 'columns')}"
    )


def _drop_withheld_categories(columns: list[Column]) -> tuple[Column, ...]:
    """Columns may share a categorical dtype, in which one would list a label that another withholds."""
    labels = {at: column.encoder for at, column in enumerate(columns) if isinstance(column.encoder, Labels)}
    withheld = {encoder.levels[code] for encoder in labels.values() for code in encoder.variable.withheld}
    return tuple(
        replace(column, encoder=labels[at].without_unused(withheld)) if at in labels else column
        for at, column in enumerate(columns)
    )
