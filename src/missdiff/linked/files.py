"""The file of a linked model: a ZIP archive of one model file for each table, and of how the tables are joined."""

import json
import os
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from cattrs import Converter

from missdiff.errors import MissDiffError
from missdiff.frames import Container
from missdiff.io.atomic import atomic_path
from missdiff.linked.archive import DESCRIPTION
from missdiff.linked.table import Layout, LearnedTable, PublicTable, Table
from missdiff.nn.hardware import choose_device
from missdiff.persistence import keys
from missdiff.persistence.checks import require
from missdiff.persistence.model_file import read_model, write_model
from missdiff.persistence.values import pack, unpack
from missdiff.privacy.placeholders import Placeholders
from missdiff.schema.headers import Header

if TYPE_CHECKING:
    import torch

FORMAT_VERSION = 1

_converter = Converter(forbid_extra_keys=True, detailed_validation=False)
for _shared in (Header, Container, Placeholders):
    _converter.register_unstructure_hook(_shared, keys.converter.get_unstructure_hook(_shared))
    _converter.register_structure_hook(_shared, keys.converter.get_structure_hook(_shared))


def write_linked(path: str | os.PathLike[str], tables: Mapping[str, Table]) -> None:
    described = [{"layout": _converter.unstructure(table.layout), **_public_rows(table)} for table in tables.values()]
    with (
        atomic_path(path) as scratch,
        zipfile.ZipFile(scratch, "w") as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        text = json.dumps({"format": FORMAT_VERSION, "tables": described}, ensure_ascii=False)
        # With the default date, the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), text)
        for at, table in enumerate(tables.values()):
            if isinstance(table, LearnedTable):
                write_model(part := Path(folder, "part"), table.settings, table.fitted)
                archive.writestr(zipfile.ZipInfo(f"{at}.missdiff"), part.read_bytes())


def _public_rows(table: Table) -> dict[str, Any]:
    if not isinstance(table, PublicTable):
        return {}
    return {
        "cells": {name: pack(pd.Index(cells, dtype=cells.dtype)) for name, cells in table.frame.items()},
        "parents": {column: rows.tolist() for column, rows in table.parents.items()},
    }


def read_linked(path: str | os.PathLike[str], device: "str | torch.device") -> dict[str, Table]:
    if not Path(path).is_file():
        raise MissDiffError(f"There is no model file {path}. Check the path, or make one with `missdiff fit`.")
    choose_device(device)  # a fault of the caller's, and not of the file
    try:
        with zipfile.ZipFile(path) as archive:
            # Nothing is compressed, so a small file cannot unpack into a huge one.
            require(all(part.compress_type == zipfile.ZIP_STORED for part in archive.infolist()), "the archive")
            saved = json.loads(archive.read(DESCRIPTION))
            if saved["format"] <= FORMAT_VERSION:
                tables = [_read_table(archive, at, entry, device) for at, entry in enumerate(saved["tables"])]
                return {table.layout.name: table for table in tables}
    except MemoryError:
        raise
    except Exception as error:  # each library has its own errors for a malformed part
        raise MissDiffError(
            f"{path} is damaged, or is not a model of linked tables. For a model of one table, use MissDiff.load."
        ) from error
    raise MissDiffError(f"{path} was written by a newer version of missdiff. Upgrade missdiff to open it.")


def _read_table(archive: zipfile.ZipFile, at: int, entry: dict[str, Any], device: "str | torch.device") -> Table:
    layout = _converter.structure(entry["layout"], Layout)
    if "cells" in entry:
        cells = {name: pd.Series(unpack(packed)) for name, packed in entry["cells"].items()}
        parents = {column: np.array(rows, np.intp) for column, rows in entry["parents"].items()}
        return PublicTable(layout, pd.DataFrame(cells, index=pd.RangeIndex(layout.rows)), parents)
    with tempfile.TemporaryDirectory() as folder:
        (part := Path(folder, "part")).write_bytes(archive.read(f"{at}.missdiff"))
        return LearnedTable(layout, *read_model(part, device))
