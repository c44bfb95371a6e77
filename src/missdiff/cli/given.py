"""The text of `--given`: a value, a range such as 18..65, or shares such as Yes:30%,No:70%."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from missdiff.cli.options import split_pair
from missdiff.errors import MissDiffError
from missdiff.schema.headers import names_of
from missdiff.schema.table import Schema
from missdiff.wording import choose_from

SHARE = re.compile(r"\s*(.+?)\s*:\s*(\d*\.?\d+)\s*(%?)\s*(?:,|$)")


def split_given(pairs: Sequence[str]) -> dict[str, str]:
    split = [split_pair(pair, "--given COLUMN=VALUE", str.partition) for pair in pairs]
    if len(dict(split)) < len(set(split)):
        raise MissDiffError("--given names a column twice. Give it a range (18..65) or shares (a:30%,b:70%).")
    return dict(split)


def check_names(texts: dict[str, str], columns: pd.Index) -> None:
    """Refuse a misspelt column before the training."""
    names = names_of(columns)
    if unknown := [name for name in texts if name not in names]:
        raise MissDiffError(f"There is no column {unknown[0]!r}. {choose_from(unknown[0], names, 'columns')}")


def read_given(texts: dict[str, str], schema: Schema) -> dict[str, Any]:
    """What `MissDiff.sample` takes. Text that is one of the column's values, such as "12:30", stands for that."""
    return {name: _read(name, text, schema) for name, text in texts.items()}


def _read(name: str, text: str, schema: Schema) -> Any:
    with suppress(MissDiffError):
        schema.encode_partial(pd.DataFrame({name: [text]}))
        return text
    if text and not SHARE.sub("", text):
        return {value: float(share) / (100 if percent else 1) for value, share, percent in SHARE.findall(text)}
    low, dots, high = text.partition("..")
    return slice(low.strip() or None, high.strip() or None) if dots else text
