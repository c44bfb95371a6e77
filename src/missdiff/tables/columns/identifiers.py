"""Which columns point to a person or a record, or hold free text. Such columns are never learned or stored.

A column is judged by its name and by its distinct values. Withholding a real category costs some fidelity, which
the user is told how to get back; learning an identifier leaks it. So doubt counts against a column.
"""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.tables.columns.series import to_arrow
from missdiff.tables.variable import Floats


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PEOPLE = _words(
    "patient pat pt subject subj usubj person individual customer cust client user participant member employee emp "
    "student respondent passenger applicant donor guest "
    "paciente paziente patienten patientin proband persona personne pessoa cliente kunde kunden klant usuario "
    "utilisateur utente mitarbeiter empleado alumno eleve teilnehmer"
)
_ROLES = _words(
    "doctor physician nurse surgeon owner author manager agent driver teacher contact mother father child "
    "arzt medecin medico"
)
_PERSONAL_NAMES = _words(
    "surname forename fname lname vorname nachname familienname geburtsname prenom prenoms apellido apellidos cognome "
    "sobrenome voornaam achternaam fornamn efternamn fornavn efternavn etternavn etunimi sukunimi imie nazwisko "
    "prijmeni soyad фамилия отчество фио 姓名 氏名 성명"
)
_NAMES = _words("name nom noms nombre nombres nome naam navn namn nimi jmeno имя 名字 名前 이름")
_NAME_PARTS = _words("first last full middle given family maiden nick famille complet completo naissance")
_LINKS = _words("de del du des da do di la le y e et und en the")
_PERSONAL_DATA = _words("ssn mrn nhs passport iban email mail phone telephone tel mobile fax address addr login")
_KEYS = _words("id uid uuid guid identifier key seqn pid eid rownames")
_NUMBERED = _words("no nr num number nbr code ref")
_RECORDS = _words(
    "record case account acct order invoice ticket serial row index idx obs accession barcode claim hospital hosp "
    "chart study card policy"
)
_THINGS = _words(
    "country city town state region county province district area zone neighbourhood neighborhood species breed "
    "product item brand model make drug category class type group color colour day month weekday department "
    "station airport carrier airline team language currency variable test plan job title flight store site sku "
    "pais pays ciudad ville commune municipio provincia producto produit prodotto produto"
)
_MEASURES = _words(
    "x y z t age year yr month week day days hour minute second time timestamp date epoch step rank count total sum "
    "amount price cost value income salary wage revenue sales balance population pop weight wgt wt fnlwgt height "
    "size area length distance score dose volume bytes views duration ts of n per"
)
_COUNTS_AND_FLAGS = _words("has is n num of per")
_NO_NAME = _words("column col v var")
_FLAGS = _words("yes no y n true false t f 0 1 none unknown")
_PERSONAL_PATTERNS = {
    "e-mail addresses": r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}",
    "phone or insurance numbers": r"\d{3}-\d\d-\d{4}|(?:\+\d{1,3}[-. ]?)?\(?\d{3}\)?[-. ]\d{3}[-. ]\d{4}|\+[\d ]{9,}",
    "random keys": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-f]{24,}",
    "street addresses": r"(?i)\d+\w?,? (?:\S+ )+(?:street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|blvd)\b.*",
    "network addresses": r"(?:\d{1,3}\.){3}\d{1,3}",
}
_CAPITALISED = r"\p{Lu}[\p{L}'’-]*\p{L}"
_PARTICLE = r"(?: (?:de|del|da|dos|di|du|la|le|van|von|der|den)){0,2}"
_FULL_NAME = rf"(?:\p{{Lu}}\p{{Ll}}*\. )?{_CAPITALISED},?(?: \p{{Lu}}\.?)?(?:{_PARTICLE} {_CAPITALISED}){{1,3}}"
_SERIAL = r"^(?P<prefix>\pL+)[-_ ]?\d{3,}$"

# This many levels, each on this many rows, are sites or treatment arms, whatever the column is called.
_FEW_LEVELS, _MANY_ROWS = 20, 20
# A row that was entered twice does not turn a key into a measurement.
_ALL_BUT_SLIPS = 0.98
_YEARS = (1700, 2100)
_SENTENCE_WORDS = 5
_LOOKED_AT = 2_000


@dataclass(frozen=True)
class Verdict:
    """Why a column is an "identifier" or "text"."""

    kind: str
    reason: str


def words_in(name: str) -> list[str]:
    """The words of a column's name.

    >>> words_in("PatientID"), words_in("record_no2"), words_in("userid"), words_in("paid")
    (['patient', 'id'], ['record', 'no'], ['user', 'id'], ['paid'])
    """
    words: list[str] = []
    unaccented = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)))
    for word in map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+", unaccented)):
        joined = re.fullmatch(r"(.+?)(id|no|nr|num|number|name)", word)
        compound = joined and (joined[1] in _PEOPLE | _RECORDS or (joined[2] == "name" and word not in _PERSONAL_NAMES))
        words += joined.groups() if joined and compound else [word]
    return words


def _name_last(words: list[str]) -> list[str]:
    """Put "nom du patient" and "name of patient" in the order of "patient name"."""
    if len(words) < 2 or words[0] not in _NAMES | _PERSONAL_NAMES:
        return words
    rest = [word for word in words[1:] if word not in _LINKS | {"of"}]
    return [*rest, words[0]] if set(rest) <= _PEOPLE | _ROLES | _NAME_PARTS | _PERSONAL_NAMES | _THINGS else words


def names_people(name: str) -> bool:
    """Whether an identifier of this name stands for the person whom a row is about."""
    words = set(words_in(name)) - _LINKS - _NAME_PARTS
    return bool(words & (_PEOPLE | _PERSONAL_NAMES | _PERSONAL_DATA)) or (len(words) == 1 and words <= _NAMES)


def by_name(name: str, distinct: pd.Series, observed: int, *, textual: bool) -> Verdict | None:
    """Judge a column of text or whole numbers by its name, as far as its distinct values bear the name out."""
    words = _name_last(words_in(name))
    if not words or set(words[:-1]) & _COUNTS_AND_FLAGS or _is_flag(distinct):
        return None
    *_, before, last = "", *words
    levels = len(distinct)
    groups = levels <= _FEW_LEVELS and observed >= _MANY_ROWS * levels
    # Under a bare "name" or "customer", a handful of levels are species or segments.
    handful = groups and (levels <= 5 or not textual)
    long = textual or distinct.min() >= 10_000
    if before in _PEOPLE and last in _KEYS | _NUMBERED:
        found = True
    elif last in _PERSONAL_NAMES or (last in _NAMES and before in _PEOPLE | _ROLES | _NAME_PARTS | _PERSONAL_NAMES):
        found = textual
    elif last in _NAMES:
        found = textual and before not in _THINGS and (not handful or _look_like_names(distinct))
    elif last in _PEOPLE | _ROLES and textual and _look_like_names(distinct):
        found = True
    elif last in _PERSONAL_DATA or (before in _PERSONAL_DATA and last in _NUMBERED | {"line"}):
        found = long and (levels == 1 or not handful)
    elif not before and last in _PEOPLE | {"id"}:
        found = not handful and (textual or last == "id" or distinct.min() > 0)
    elif last in _KEYS or (words[0] == "id" and last not in _MEASURES | _THINGS):
        found = not groups and not (textual and before in _THINGS)
    elif before in _RECORDS and last in _NUMBERED:
        found = levels > _FEW_LEVELS or levels == observed
    elif last in _RECORDS | _NUMBERED:
        found = levels >= 0.9 * observed if long else levels >= _ALL_BUT_SLIPS * observed and not before
    else:
        found = False
    return Verdict("identifier", "its name says so") if found else None


def by_pattern(distinct: pd.Series) -> Verdict | None:
    """Judge text by shapes that are personal however often they repeat."""
    some = _some(distinct)
    for what, pattern in _PERSONAL_PATTERNS.items():
        if _share_matching(some, pattern) > 0.5:
            return Verdict("identifier", f"it holds {what}")
    return None


def by_labels(name: str, distinct: pd.Series, observed: int) -> Verdict | None:
    """Judge text that is neither numbers nor dates by how much it repeats, and by what it looks like."""
    levels = len(distinct)
    lengths = pc.count_substring_regex(_some(distinct), r"[^\s\pZ]+").to_numpy()
    words = max(lengths.mean(), np.median(lengths))
    seldom_repeats = levels > observed / 2
    if words >= _SENTENCE_WORDS and (seldom_repeats or (levels > _FEW_LEVELS and observed < _MANY_ROWS * levels)):
        return Verdict("text", "sentences that seldom repeat")
    if (seldom_repeats and levels > _FEW_LEVELS) or (levels >= 0.9 * observed and levels >= 8):
        return Verdict("identifier", f"{levels:,} different values in {observed:,} cells")
    few_rows_each = levels >= 8 and observed < _MANY_ROWS * levels
    if _THINGS & set(words_in(name)):
        return None
    if (few_rows_each or levels == observed) and _look_like_names(distinct):
        return Verdict("identifier", "it looks like people's names")
    prefix = _serial_prefix(distinct)
    if prefix and (prefix.lower() in _PEOPLE or (few_rows_each and levels > _FEW_LEVELS)):
        return Verdict("identifier", "serial numbers behind one prefix")
    return None


def by_numbers(name: str, distinct: Floats, rows: int, *, has_gaps: bool) -> Verdict | None:
    """Judge the whole numbers of so many rows by whether they are spread as no measurement would be.

    A column with gaps is there to be filled, and is withheld only if it repeats, so that a model would replay it.
    """
    words, levels, low, high = set(words_in(name)), len(distinct), distinct[0], distinct[-1]
    if has_gaps and levels > rows / 2:
        return None
    if low < 0 or words & _MEASURES or _YEARS[0] <= low <= high <= _YEARS[1]:
        return None
    unique = levels == rows
    unnamed, consecutive = not name or name.startswith("Unnamed: "), levels >= 10 and high - low == levels - 1
    if levels >= _ALL_BUT_SLIPS * rows and (unnamed or consecutive):
        return Verdict("identifier", "a running number")
    spacings = np.diff(distinct)
    if levels < _FEW_LEVELS or not (distinct % 10).any():
        return None
    spacing = np.median(spacings)
    # Measurements that lie this close together would hold about rows / spacing / 3 equal pairs.
    if unique and rows / spacing > 30 and spacings.min() == 1:
        return Verdict("identifier", "whole numbers that lie close together and never repeat")
    # The bound is Kolmogorov's, which 99% of uniform samples stay under.
    even = np.abs((distinct - low) / (high - low) - np.linspace(0, 1, levels)).max() < 1.63 / np.sqrt(levels)
    one_length = len(f"{low:.0f}") == len(f"{high:.0f}")
    if even and one_length and ((unique and low >= 10**5) or (levels <= rows / 2 and low >= 10**6 and spacing > 100)):
        return Verdict("identifier", "long numbers of one length, evenly spread")
    if words <= _NO_NAME and levels >= 0.9 * rows and low >= 10**5 and spacing * levels < low / 20:
        return Verdict("identifier", "long numbers in a narrow band that seldom repeat")
    return None


def _some(distinct: pd.Series) -> pa.Array:
    return pc.utf8_trim_whitespace(to_arrow(distinct.iloc[:: len(distinct) // _LOOKED_AT + 1]))


def _share_matching(texts: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(texts, f"^(?:{pattern})$")).as_py())


def _look_like_names(distinct: pd.Series) -> bool:
    return _share_matching(_some(distinct), _FULL_NAME) >= 0.8


def _serial_prefix(distinct: pd.Series) -> str | None:
    """The letters before the number in codes such as P0173, if all the codes have the same."""
    prefixes = pc.unique(pc.struct_field(pc.extract_regex(_some(distinct), _SERIAL), "prefix"))
    return prefixes[0].as_py() if len(prefixes) == 1 else None


def _is_flag(distinct: pd.Series) -> bool:
    return len(distinct) <= 3 and {str(label).lower().removesuffix(".0") for label in distinct} <= _FLAGS
