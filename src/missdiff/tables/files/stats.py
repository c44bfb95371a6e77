"""Read Stata, SPSS and SAS files, with their value labels and user-missing codes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from missdiff.errors import import_extra
from missdiff.tables.columns.series import spell
from missdiff.tables.files import formats
from missdiff.tables.files.source import ReadOptions, chunk_rows, reading
from missdiff.tables.files.typed import TypedSource

_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_STORED_TYPES = {"int8": "Int32", "int16": "Int32", "int32": "Int32", "float": "float32"}


class StatsSource(TypedSource):
    """A data file of Stata, SPSS or SAS, held in memory."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        frame, labels, stored_types, codes = _read(path, options)
        partly_labelled = []
        for name, column in frame.items():
            is_text = stored_types[name] == "string"
            column = column.where(column != "") if is_text else column
            present = set(column.dropna().unique()) if name in labels else set()
            # The user's own gap codes need no label; they keep their spelling until they become gaps.
            declared = options.missing_in(name, frame.columns)
            known = {code: spell(code) for code in present if is_text or spell(code) in declared}
            known |= {code: label for code, label in labels.get(name, {}).items() if spell(code) not in declared}
            if present and present <= known.keys():
                column = _labelled(column, {code: known[code] for code in present})
            elif pd.api.types.infer_dtype(column) in ("floating", "integer"):
                partly_labelled += [name] * bool(present & labels.get(name, {}).keys())
                column = column.astype(_STORED_TYPES.get(stored_types[name], "float64"))
            frame[name] = column
        self._table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        super().__init__(path, options, self._table.schema)
        if codes:
            self.notes.append(f"Taken as gaps, as the file declares: {', '.join(codes)}.")
        if partly_labelled:
            self.notes.append(f"Kept as numbers, since only some values have a label: {', '.join(partly_labelled)}.")

    def read_tables(self) -> Iterator[pa.Table]:
        size = chunk_rows(len(self.schema))
        return (self._table.slice(start, size) for start in range(0, len(self._table), size))


def _read(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, dict[str, Any], dict[str, str], list[str]]:
    """The table, each column's value labels and stored type, and a phrase for each column with user-missing codes."""
    pyreadstat = import_extra("pyreadstat", "stats")
    extension = formats.extension(path)
    read = getattr(pyreadstat, _READERS[extension])
    arguments = {"encoding": options.encoding} if options.encoding and extension != ".por" else {}
    # SAS keeps value labels in a catalog beside the data.
    catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")] * (extension == ".sas7bdat")
    with reading(path, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError):
        frame, meta = read(str(path), **arguments)
        labels = dict(meta.variable_value_labels)
        if catalog := next(filter(Path.is_file, catalogs), None):
            sets = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
            labels = {name: sets[label] for name, label in meta.variable_to_label.items() if label in sets}
        coded = frame if extension in (".por", ".xpt") else read(str(path), user_missing=True, **arguments)[0]
    codes = []
    for name in frame:
        values = coded[name][frame[name].isna() & coded[name].notna()]
        if len(values := values[values != ""]):
            shown = "/".join(map(spell, values.unique()[:5]))
            codes.append(f"{shown} in {name} ({len(values):,})")
    return frame, labels, meta.readstat_variable_types, codes


def _labelled(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """A category of labels, in the order of their codes. Codes that share a label stay apart."""
    uses = Counter(labels.values())
    names = {code: label if uses[label] == 1 else f"{label} ({spell(code)})" for code, label in sorted(labels.items())}
    return column.map(names).astype(pd.CategoricalDtype(list(names.values())))
