"""After the private stage: draw a table from its release, and give that alone to the ordinary fit."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from missdiff.dp.cells import TypedNumbers, WrittenNumbers, content_of
from missdiff.dp.columns import Column
from missdiff.dp.files import UNTYPED, read_table
from missdiff.dp.guarantee import WEAK_EPSILON
from missdiff.dp.ledger import FEWEST_HOLDERS
from missdiff.dp.margins import LabelMargin
from missdiff.dp.people import HOW_TO_SAY, is_in_doubt, repeats_error
from missdiff.dp.stage import Release, release
from missdiff.errors import MissDiffError
from missdiff.fit import learn
from missdiff.fitted import FittedTable
from missdiff.frames import Container
from missdiff.rules.blanks import as_list, split_option
from missdiff.rules.parser import parse_gate, parse_rule
from missdiff.schema.kinds import guess
from missdiff.schema.labels import OTHER
from missdiff.schema.series import nullable, spread
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags
from missdiff.settings import Progress, Settings
from missdiff.wording import listing

FEWEST_DRAWN_ROWS, MOST_DRAWN_ROWS = 2_000, 50_000
_EFFORT_TO_KEEP_RULES, _LEAST_KEPT_SHARE = 0.3, 0.1
_ABOVE_MOST_IDENTIFIERS = 10**8


def learn_privately(table: Any, settings: Settings, rng: np.random.Generator, progress: Progress | None) -> FittedTable:
    frame, container = read_table(table)
    released = release(frame, settings, rng, progress)
    header, untyped = frame.columns, UNTYPED in frame.attrs
    del table, frame

    rows = int(np.clip(released.people, FEWEST_DRAWN_ROWS, MOST_DRAWN_ROWS))
    drawn = [_draw(column, atoms, rng, untyped) for column, atoms in released.draw(rows, rng)]
    complete = pd.DataFrame(dict(enumerate(cells for cells, _ in drawn))).set_axis(header, axis="columns")
    if is_in_doubt(settings.group, released.guarantee.group):
        _refuse_identifiers(released, complete, settings)
    missing = np.column_stack([missing for _, missing in drawn])
    ordinary = replace(
        settings,
        epsilon=None,
        delta=None,
        bounds=None,
        columns=_kinds(released, complete),
        find_rules=False,
        group=False,
        time=False,
        rare=0,
    )
    learned = learn(_keep_declared(complete, missing, ordinary, rng), ordinary, rng, progress)
    return replace(
        learned,
        container=_without_sizes(container),
        rows=released.people,
        gaps=round(learned.gaps * released.people / learned.rows),
        real_rows=None,
        notices=(*_notices(released, settings), *learned.notices),
        guarantee=released.guarantee,
    )


def _draw(
    column: Column, drawn: tuple[np.ndarray, Flags], rng: np.random.Generator, untyped: bool
) -> tuple[pd.Series, Flags]:
    """A column's cells in its own dtype, and which of them are to be missing."""
    plan, (atoms, missing) = column.plan, drawn
    if not column.margin:
        # The ordinary fit makes placeholders of the type that it sees, and numbers them from above what it sees.
        content = content_of(plan.dtype)
        example: Any = {"text": "x"}.get(content)
        if content == "number":
            example = min(_ABOVE_MOST_IDENTIFIERS, TypedNumbers(plan.dtype).limits[1] // 10)
        if column.kind == "ignore" or example is None:
            return spread(pd.Series([], dtype=nullable(plan.dtype)), np.full(len(atoms), -1)), missing
        return pd.Series([example] * len(atoms), dtype=plan.dtype), missing
    if isinstance(column.margin, LabelMargin):  # each occurs, so that a rule can name it
        shown = np.arange(len(column.margin.labels))[: len(atoms)]
        atoms[shown], missing[shown] = shown, False
    as_numbers = untyped and isinstance(column.reading, WrittenNumbers) and column.reading.is_bare
    cells = column.cells(atoms, rng, as_numbers=as_numbers).reset_index(drop=True)
    if not as_numbers:
        with suppress(TypeError, ValueError):  # labels such as intervals stay text
            cells = cells.astype(plan.dtype)
    if isinstance(column.margin, LabelMargin) and (plan.categorical or column.ordered):
        cells = cells.astype(pd.CategoricalDtype(cells[: len(shown)].drop_duplicates(), column.ordered))
    return cells, missing & (plan.categorical or nullable(plan.dtype) == plan.dtype)


def _refuse_identifiers(released: Release, drawn: pd.DataFrame, settings: Settings) -> None:
    """Names or numbers of people pass the noise only if each has many rows."""
    declared = {str(name) for name in settings.columns or {}}
    for column, (_, cells) in zip(released.columns, drawn.items(), strict=True):
        if not column.margin or (name := column.plan.name) in declared:
            continue
        if cells.nunique() * FEWEST_HOLDERS <= len(cells) and guess(name, cells).kind == "identifier":
            raise repeats_error(f"{name!r} looks like an identifier, and repeats")


def _kinds(released: Release, drawn: pd.DataFrame) -> dict[Any, str]:
    columns = zip(released.columns, drawn.dtypes, strict=True)
    return {column.plan.name: column.kind for column, dtype in columns if dtype.kind != "b" or not column.margin}


def _without(frame: pd.DataFrame, missing: Flags) -> pd.DataFrame:
    columns = zip(frame.items(), missing.T, strict=True)
    cells = [spread(series, np.where(gone, -1, np.arange(len(gone)))) for (_, series), gone in columns]
    return pd.DataFrame(dict(enumerate(cells))).set_axis(frame.columns, axis="columns")


def _keep_declared(frame: pd.DataFrame, missing: Flags, settings: Settings, rng: np.random.Generator) -> pd.DataFrame:
    """The frame with its missing values. Noise breaks declared rules, so a cell of each breach is drawn again."""
    closed, broken = np.zeros((2, *frame.shape), bool)
    blanks = settings.not_applicable
    rule_texts = as_list(settings.rules or (), "rules")
    gate_texts = [] if isinstance(blanks, bool | np.bool_) else split_option(blanks)[0]
    if not rule_texts and not gate_texts:
        return _without(frame, missing)
    schema = Schema.infer(frame, settings.columns, 0, False)
    values, positions = schema.encode(frame), np.array(schema.positions, np.intp)
    try:
        rules = [rule for text in rule_texts for rule in parse_rule(text, schema, values)]
        gates = [parse_gate(text, schema, values) for text in gate_texts]
    except MissDiffError as error:
        raise MissDiffError(
            f"{error} With epsilon, the model has only the columns and labels that stand out from the noise, and the "
            'labels that you list (--bounds "NAME=a,b,c"; in Python, bounds={"NAME": {"a", "b", "c"}}).'
        ) from error
    for rule in rules:
        rows = np.flatnonzero(rule.broken(values, schema.variables))
        # The widest member, such as a total, is the least changed by it.
        odds = np.nan_to_num(np.nanvar(values[:, list(rule.members)], axis=0)) ** 2 + 1e-30
        broken[rows, positions[rng.choice(rule.members, len(rows), p=odds / odds.sum())]] = True
    if broken.any():
        effort, blanked = _EFFORT_TO_KEEP_RULES * settings.effort, _without(frame, broken)
        helper = learn(blanked, replace(settings, not_applicable=False, impute_only=True, effort=effort), rng, None)
        known = helper.values_of(blanked)
        frame = helper.completed(blanked, known, helper.impute(blanked, known, rng)).astype(frame.dtypes.to_dict())
    mended = schema.encode(frame)
    for gate in gates:
        closed[np.ix_(gate.met(mended, schema.variables), positions[list(gate.dependents)])] = True
    in_range = ~((mended < np.nanmin(values, axis=0)) | (mended > np.nanmax(values, axis=0))).any(axis=1)
    if in_range.mean() < _LEAST_KEPT_SHARE:
        raise MissDiffError("Hardly any row within the noisy ranges keeps the declared rules. Check the rules.")
    return _without(frame, missing | closed)[in_range].reset_index(drop=True)


def _without_sizes(container: Container) -> Container:
    """The width of a dictionary's codes tells how many labels it has, and that of NumPy's text the longest cell."""
    fields = tuple(
        (name, pa.dictionary(pa.int32(), kind.value_type, kind.ordered) if pa.types.is_dictionary(kind) else kind, True)
        for name, kind, _ in container.fields
    )
    is_text = container.dtype and np.dtype(container.dtype).kind in "US"
    return replace(container, fields=fields, dtype=container.dtype[:2] if is_text else container.dtype)


def _notices(released: Release, settings: Settings) -> list[str]:
    guarantee, notices = released.guarantee, []
    if guarantee.epsilon > WEAK_EPSILON:
        notices.append(f"An epsilon of {guarantee.epsilon:g} is a weak guarantee.")
    if guarantee.group:
        notices.append(
            f"One random row of each person in {guarantee.group!r} was counted, so each synthetic row is one person. "
            "Rows in which that is empty were left out."
        )
    elif settings.group is None:
        notices.append(f"Each row was taken for one person. Anyone with several is protected less. {HOW_TO_SAY}")
    remedy = 'List the labels (--bounds "NAME=a,b,c"; in Python, bounds={"NAME": {"a", "b", "c"}}), or raise epsilon.'
    lost = [repr(c.plan.name) for c in released.columns if not c.margin and c.kind != c.plan.kind]
    if lost:
        notices.append(f"Too few people share the values of {listing(lost)}, which are not learned. {remedy}")
    shares = {
        column.plan.name: margin.counts[-1] / margin.counts.sum()
        for column in released.columns
        if isinstance(margin := column.margin, LabelMargin) and margin.labels[-1] == OTHER
    }
    if shares:
        parts = listing([f"{share:.0%} of {name!r}" for name, share in shares.items()])
        notices.append(f"Labels that are too rare to stand out from the noise become {OTHER}: {parts}. {remedy}")
    return notices
