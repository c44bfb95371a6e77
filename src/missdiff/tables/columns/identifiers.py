"""Which columns point to a person or a record, or hold free text. Such columns are never learned or stored.

A column is judged by its name and by its distinct values. Withholding a real category costs some fidelity, which
the user is told how to get back; learning an identifier leaks it. So doubt counts against a column.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.tables.variable import Floats


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PEOPLE = _words(
    "patient pat pt subject subj person individual customer cust client user participant member employee emp student "
    "respondent passenger applicant donor child name"
)
_PERSONAL_NAMES = _words("surname forename firstname lastname fullname username nickname fname lname patientname")
_NAME_PARTS = _words("first last full middle given family maiden nick")
_PERSONAL_DATA = _words("ssn mrn nhs passport iban email mail phone telephone mobile fax address addr ip")
_KEYS = _words("id ids uid uuid guid identifier key seqn pid eid rowid rowname rownames usubjid subjid recordid caseid")
_NUMBERED = _words("no nr num number nbr code ref")
_RECORDS = _words("record case account acct order invoice ticket serial row index idx obs accession barcode claim")
_THINGS = _words(
    "country city town state region county province district area zone neighbourhood neighborhood species breed "
    "product item brand model make drug category class type group color colour day month weekday department "
    "station airport carrier airline team language currency variable test plan"
)
_MEASURES = _words(
    "x y z t age year yr month week day days hour minute second time timestamp date epoch step rank count total sum "
    "amount price cost value income salary wage revenue sales balance population pop weight wgt wt fnlwgt height "
    "size area length distance score dose volume bytes views duration of n has is per"
)
_FLAGS = _words("yes no y n true false t f 0 1 none unknown")
_PERSONAL_PATTERNS = {
    "e-mail addresses": r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}",
    "phone or insurance numbers": r"\d{3}-\d\d-\d{4}|(?:\+\d{1,3}[-. ]?)?\(?\d{3}\)?[-. ]\d{3}[-. ]\d{4}|\+[\d ]{9,}",
    "random keys": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-f]{24,}",
    "network addresses": r"(?:\d{1,3}\.){3}\d{1,3}",
}
_CAPITALISED = r"\p{Lu}[\p{L}'’-]*\p{Ll}"
_FULL_NAME = rf"(?:\p{{Lu}}\p{{Ll}}*\. )?{_CAPITALISED},?(?: \p{{Lu}}\.?)?(?: {_CAPITALISED}){{1,2}}"

# This many levels, each on this many rows, are sites or treatment arms, whatever the column is called.
_FEW_LEVELS, _MANY_ROWS = 20, 20
_SENTENCE_WORDS = 5
_LOOKED_AT = 2_000


@dataclass(frozen=True)
class Verdict:
    """Why a column is an "identifier" or "text"."""

    kind: str
    reason: str


def words_in(name: str) -> list[str]:
    """The words of a column's name.

    >>> words_in("PatientID"), words_in("record_no2")
    (['patient', 'id'], ['record', 'no'])
    """
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def names_people(name: str) -> bool:
    """Whether an identifier of this name stands for the person whom a row is about."""
    return bool(set(words_in(name)) & (_PEOPLE | _PERSONAL_NAMES | {"ssn", "mrn", "email", "usubjid", "subjid"}))


def by_name(name: str, distinct: pd.Series, observed: int, *, textual: bool) -> Verdict | None:
    """Judge a column of text or whole numbers by its name, as far as its distinct values bear the name out."""
    words = words_in(name)
    if not words or set(words[:-1]) & {"has", "is", "n", "num", "of", "per"} or _is_flag(distinct):
        return None
    if len(words) == 1 and (joined := re.fullmatch(r"(.+?)(id|no|nr|num|number|name)", words[0])):
        words = list(joined.groups()) if joined[1] in _PEOPLE | _RECORDS else words
    *_, before, last = "", *words
    levels = len(distinct)
    groups = levels <= _FEW_LEVELS and observed >= _MANY_ROWS * levels
    long = textual or distinct.min() >= 10_000
    keyed = last in _KEYS or (words[0] == "id" and last not in _MEASURES | _THINGS)
    if before in _PEOPLE and (keyed or last in _NUMBERED):
        found = True
    elif last == "name" or last in _PERSONAL_NAMES:
        personal = last != "name" or before in _PEOPLE | _NAME_PARTS
        found = textual and before not in _THINGS and (personal or not groups or _look_like_names(distinct))
    elif last in _PERSONAL_DATA or (last in _NUMBERED and before in _PERSONAL_DATA):
        found = long and not (groups and levels > 1 and last not in ("ssn", "mrn"))
    elif keyed or (len(words) == 1 and last in _PEOPLE - {"child"}):
        found = not groups and before not in _THINGS - {"item", "test"}
    elif last in _NUMBERED and before in _RECORDS:
        found = levels > _FEW_LEVELS or levels == observed
    elif last in _RECORDS | _NUMBERED:
        found = levels >= 0.9 * observed and (levels == observed or long) and (long or len(words) == 1)
    else:
        found = False
    return Verdict("identifier", "its name says so") if found else None


def by_pattern(distinct: pd.Series) -> Verdict | None:
    """Judge text by shapes that are personal however often they repeat."""
    for what, pattern in _PERSONAL_PATTERNS.items():
        if _share_matching(distinct, pattern) > 0.5:
            return Verdict("identifier", f"it holds {what}")
    return None


def by_labels(name: str, distinct: pd.Series, observed: int) -> Verdict | None:
    """Judge text that is neither numbers nor dates by how much it repeats, and by what it looks like."""
    levels = len(distinct)
    words = pc.count_substring_regex(_some(distinct), r"\S+").to_numpy().mean()
    seldom_repeats = levels > observed / 2
    if words >= _SENTENCE_WORDS and (seldom_repeats or (levels > _FEW_LEVELS and observed < _MANY_ROWS * levels)):
        return Verdict("text", "sentences that seldom repeat")
    if (seldom_repeats and levels > _FEW_LEVELS) or (levels >= 0.9 * observed and levels >= 8):
        return Verdict("identifier", f"{levels:,} different values in {observed:,} cells")
    few_rows_each = levels >= 8 and observed < _MANY_ROWS * levels
    if (few_rows_each or levels == observed) and _look_like_names(distinct) and not _THINGS & set(words_in(name)):
        return Verdict("identifier", "it looks like people's names")
    return None


def by_numbers(name: str, distinct: Floats, rows: int) -> Verdict | None:
    """Judge ascending whole numbers by whether they avoid each other as no measurement would."""
    if len(distinct) < rows or distinct[0] < 0 or _MEASURES & set(words_in(name)):
        return None
    low, high = distinct[0], distinct[-1]
    unnamed = not name or name.startswith("Unnamed: ")
    if unnamed or (rows >= 10 and high - low == rows - 1):
        return Verdict("identifier", "a running number")
    if rows < _FEW_LEVELS:
        return None
    # Among measurements that lie this close together, about a third of rows / spacing pairs would be equal.
    spacings = np.diff(distinct)
    if rows / np.median(spacings) > 30 and spacings.min() == 1:
        return Verdict("identifier", "whole numbers that lie close together and never repeat")
    evenness = np.abs((distinct - low) / (high - low) - np.linspace(0, 1, rows)).max()
    if low >= 100_000 and len(f"{low:.0f}") == len(f"{high:.0f}") and evenness < 1.7 / np.sqrt(rows):
        return Verdict("identifier", "long numbers of one length, evenly spread, that never repeat")
    return None


def _some(distinct: pd.Series) -> pa.Array:
    return pa.array(distinct.iloc[:: len(distinct) // _LOOKED_AT + 1].astype(str).tolist(), pa.string())


def _share_matching(distinct: pd.Series, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(_some(distinct), rf"^\s*(?:{pattern})\s*$")).as_py())


def _look_like_names(distinct: pd.Series) -> bool:
    return _share_matching(distinct, _FULL_NAME) >= 0.8


def _is_flag(distinct: pd.Series) -> bool:
    return len(distinct) <= 3 and {str(label).lower().removesuffix(".0") for label in distinct} <= _FLAGS
