"""Fit a model again without some rows or cells, to have real data that it never saw.

The user's model learns from everything and is never touched, so asking for a report changes no output.
"""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.evaluation.disclosure import FEWEST_UNSEEN
from missdiff.evaluation.hiding import hide_cells
from missdiff.evaluation.person_rows import rows_of_some
from missdiff.evaluation.report.original import OriginalTable
from missdiff.inference.imputations import Copies, multiple_impute
from missdiff.rules.parser import parse_gate, parse_rule
from missdiff.rules.structure import Structure
from missdiff.schema.headers import names_of
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags
from missdiff.settings import Settings

if TYPE_CHECKING:
    from missdiff.model import MissDiff

_HELD_SHARE, _MOST_HELD = 0.25, 5000
_MOST_SYNTHETIC = 50_000
_HIDDEN_SHARE, _MOST_HIDDEN = 0.2, 2000
# The lowest and the highest of 19 draws bound a 90% interval.
_DRAWS = 19
_SETTLED_KINDS = ("category", "number", "identifier", "text")
_KINDS_TO_DECLARE = {"whole number": "number", "ignored": "ignore", "duration": "date", "time of day": "date"}


@dataclass(frozen=True)
class RowTrial:
    """Synthetic rows from a model that learned `training` and never saw `holdout`."""

    training: pd.DataFrame
    holdout: pd.DataFrame
    synthetic: pd.DataFrame


@dataclass(frozen=True)
class CellTrial:
    """The rows that had cells hidden before training: as they are, as the model saw them, and as it fills them."""

    truth: pd.DataFrame
    incomplete: pd.DataFrame
    draws: list[pd.DataFrame]
    point: pd.DataFrame | None


# Learns a table, and gives the draws and any best guesses for its flagged rows.
type Imputer = Callable[
    [OriginalTable, pd.DataFrame, Flags, np.random.Generator], tuple[list[pd.DataFrame], pd.DataFrame | None]
]


def hold_out_rows(original: OriginalTable, model: "MissDiff", rows: int) -> RowTrial | None:
    """Make about `rows` synthetic rows without a share of the people. None if the table has too few."""
    rng, frame = original.rng(), original.frame
    count = int(original.people_count * min(_HELD_SHARE, _MOST_HELD / len(frame)))
    if count < FEWEST_UNSEEN:
        return None
    held = rows_of_some(original.people, count, rng)
    rows = min(max(rows, int((~held).sum())), _MOST_SYNTHETIC)
    # Copies are not filtered out here: a model that makes them must not pass for sound.
    return RowTrial(
        frame[~held], frame[held], _refit(original, model, frame[~held], rng).sample(rows, random_state=rng)
    )


def hide_some_cells(original: OriginalTable, imputer: Imputer, columns: Flags) -> CellTrial | None:
    """Hide observed cells of the flagged `columns` at random, and fill them. None if no cell was hidden."""
    rng, frame = original.rng(), original.frame
    rate = min(_HIDDEN_SHARE, _MOST_HIDDEN / (~np.isnan(original.values[:, columns])).sum())
    keep = list(original.encoding.labels[~columns])
    incomplete = hide_cells(frame, rate, keep=keep, columns=original.settings.columns, random_state=original.seed)
    changed = (incomplete.isna().to_numpy() & frame.notna().to_numpy()).any(axis=1)
    if not changed.any():
        return None
    return CellTrial(frame[changed], incomplete[changed], *imputer(original, incomplete, changed, rng))


def impute_by_model(
    model: "MissDiff", original: OriginalTable, table: pd.DataFrame, rows: Flags, rng: np.random.Generator
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    second = _refit(original, model, table, rng)
    # A row is imputed from its whole group.
    needed = np.isin(original.people, original.people[rows])
    with _as_second_fit():
        draws = [second.impute(table[needed], random_state=rng)[rows[needed]] for _ in range(_DRAWS)]
        return draws, second.impute(table[needed], point=True, random_state=rng)[rows[needed]]


def impute_like_copies(
    copies: Copies, original: OriginalTable, table: pd.DataFrame, rows: Flags, rng: np.random.Generator
) -> tuple[list[pd.DataFrame], None]:
    options = {**copies._options, "columns": settled_kinds(original)}
    with _as_second_fit():
        again = multiple_impute(table, _DRAWS, random_state=rng, **options)
    return [copy[rows] for copy in again], None


def settled_kinds(original: OriginalTable) -> dict[str, str]:
    """The kinds that a part of the table must be read with. Guessed again from fewer rows, they could change."""
    declared = {str(label): kind for label, kind in (original.settings.columns or {}).items()}
    kinds = {column.name: _KINDS_TO_DECLARE.get(column.kind, column.kind) for column in original.schema.descriptions()}
    return {name: kind for name, kind in kinds.items() if kind in _SETTLED_KINDS} | declared


def _refit(original: OriginalTable, model: "MissDiff", frame: pd.DataFrame, rng: np.random.Generator) -> "MissDiff":
    second = copy.copy(model)
    vars(second).update(fitted_options(model, frame))
    second.columns, second.random_state = dict(settled_kinds(original).items()), rng
    if progress := model.progress:
        second.progress = lambda _, done, total: progress("Second fit, for the report", done, total)
    with _as_second_fit():
        return second.fit(frame)


@contextmanager
def _as_second_fit() -> Iterator[None]:
    with warnings.catch_warnings():
        # The first fit has said all that there is to say about the user's own table.
        warnings.simplefilter("ignore", MissDiffWarning)
        try:
            yield
        except MissDiffError as error:
            raise MissDiffError(f"The report's second fit, on a part of the table, failed. {error}") from error


def fitted_options(model: "MissDiff", frame: pd.DataFrame) -> dict[str, Any]:
    """Each field of `Settings`, for a fit to `frame`. A model that has learned nothing gives those that it has.

    A model file lacks the options that may spell out a withheld label, but its schema and structure say what they did.
    """
    settings, learned = model._fitted or (model, None)
    options = {option.name: getattr(settings, option.name) for option in fields(Settings)}
    if learned is None or not learned.trimmed:
        return options
    options["columns"] = _declared_kinds(learned.schema, names_of(frame.columns))
    schema = Schema.infer(frame, options["columns"], options["rare"], options["group"])
    values = schema.encode(frame)
    declared = Structure(learned.schema, learned.structure.declared, blanks=learned.structure.blanks)
    options["rules"] = _readable(declared.rule_texts(), lambda text: parse_rule(text, schema, values))
    if options["not_applicable"] is True and declared.gates:
        found = Structure.find(values, schema, find_rules=False).gate_texts()
        others = [text for text in declared.gate_texts() if text not in found]
        options["not_applicable"] = _readable(others, lambda text: parse_gate(text, schema, values)) or True
    return options


def _declared_kinds(schema: Schema, names: list[str]) -> dict[str, str]:
    declared = (column for column in schema.descriptions() if column.is_declared and column.name in names)
    return {column.name: _KINDS_TO_DECLARE.get(column.kind, column.kind) for column in declared}


def _readable(texts: Iterable[str], parse: Callable[[str], object]) -> Sequence[str]:
    """Without those that name a label which this table lacks."""
    kept = []
    for text in texts:
        with suppress(MissDiffError):
            parse(text)
            kept.append(text)
    return kept
