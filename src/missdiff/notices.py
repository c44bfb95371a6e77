"""What a caller must hear of a table. Each call gives one warning, with a line for each notice."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffWarning
from missdiff.rules.structure import Structure
from missdiff.schema.suspects import lookalike_labels, suspected_codes
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats
from missdiff.wording import listing

SMALL_TABLE_ROWS = 100
CODES_SHOWN = 3
LEFT_EMPTY = "Left empty"
TRIMMED = (
    "A saved model holds no rare label and no extreme value, so it fills no gap with one. "
    "To impute with them, fit on the table itself."
)
UNCHECKED = (
    "A saved model holds nothing of the real rows, so these rows were not checked for copies of them. "
    "To check, give the real table (--real FILE; in Python, real=table)."
)
MOST_COLUMNS_WITHOUT_A_FORMULA = 40


def tell(notices: Iterable[str]) -> None:
    """Warn the caller of the public function that calls this."""
    if lines := list(dict.fromkeys(notices)):
        warnings.warn("\n".join(lines), MissDiffWarning, stacklevel=3)


def about_the_table(frame: pd.DataFrame, schema: Schema, structure: Structure) -> list[str]:
    small = f"The table is small ({len(frame)} rows), so only its strongest relations can be learned."
    return [
        *[small] * (len(frame) < SMALL_TABLE_ROWS),
        *schema.warnings(),
        *schema.unmodelled_notes(),
        *map(str, suspected_codes(frame)[:CODES_SHOWN]),
        *lookalike_labels(schema),
        *structure.warnings,
        *blanks_kept(structure),
        *assumptions(structure),
        *blanks_in_doubt(structure),
    ]


def blanks_kept(structure: Structure) -> list[str]:
    names, lines = [variable.name for variable in structure.variables], []
    if answers := [names[j] for gate in structure.gates for j in gate.dependents if gate.blanks]:
        lines += [f"{LEFT_EMPTY}, since a blank is an answer there: {listing(list(map(repr, answers)))}."]
    if gates := [
        (text, gate) for text, gate in zip(structure.gate_texts(), structure.gates, strict=True) if not gate.blanks
    ]:
        lines += [f"{LEFT_EMPTY}, as not applicable: {listing([text for text, _ in gates], '; ')}."]
    if lines:
        example = names[gates[0][1].dependents[0]] if gates else answers[0]
        lines[-1] += f" If a column's blanks are lost values, fit with {_switch(example, keep=False)}."
    return lines


def assumptions(structure: Structure) -> list[str]:
    """Of the columns that are filled where they were hardly ever observed."""
    names = [variable.name for variable in structure.variables]
    return [
        f"Few or no values of {listing([repr(names[j]) for j in gate.dependents])} were observed at some levels of "
        f"{names[gate.filters[0]]!r}. They are filled as at the other levels, which the data cannot confirm and "
        "standard errors do not allow for."
        for gate in structure.lifted
    ]


def blanks_in_doubt(structure: Structure) -> list[str]:
    names = [structure.variables[j].name for j in structure.doubtful]
    if not names:
        return []
    return [
        f"Over half of {listing(list(map(repr, names)))} is blank, which may mean 'never' or 'none'. Synthetic rows "
        f"keep such blanks, and imputation fills them. If they are answers, fit with {_switch(names[0], keep=True)}; "
        "if they are lost values, with off (False)."
    ]


def _switch(name: str, *, keep: bool) -> str:
    word = "on" if keep else "off"
    return f'--not-applicable "{name}={word}" (in Python, not_applicable={{{name!r}: {keep}}})'


def about_imputations(
    frame: pd.DataFrame, values: Floats, filled: Floats, schema: Schema, structure: Structure
) -> list[str]:
    """The gaps that are left, and those that were filled in doubt."""
    missing = np.isnan(values)
    notices = blanks_kept(structure) if (missing & structure.inapplicable(filled)).any() else []
    if missing[:, list(structure.doubtful)].any():
        notices += blanks_in_doubt(structure)
    columns = schema.descriptions()
    if not all(column.modelled for column in columns):
        places = schema.header.locate(frame.columns).items()
        left = [repr(columns[j].name) for j, at in places if not columns[j].modelled and frame.iloc[:, at].hasnans]
        notices += [f"{LEFT_EMPTY}, as not modelled: {listing(left)}."] * bool(left)
    return notices


def beyond_the_data(schema: Schema, beyond: Flags) -> list[str]:
    names = [repr(variable.name) for variable, outside in zip(schema.variables, beyond, strict=False) if outside]
    return [
        f"A value given for {listing(names)} lies beyond those that the model knows. The other cells are drawn much "
        "as at the nearest known value, and follow no trend past it."
    ] * bool(names)


def about_width(schema: Schema) -> list[str]:
    """For a multiple imputation with no formula."""
    columns = len(schema.first_variables)
    text = (
        f"With {columns:,} columns, the imputations can shrink a category's contrasts and miss an interaction. State "
        'the analysis (--formula "y ~ x + C(group)"; in Python, formula="y ~ x + C(group)").'
    )
    return [text] * (columns > MOST_COLUMNS_WITHOUT_A_FORMULA)
