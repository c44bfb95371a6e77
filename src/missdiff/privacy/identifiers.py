"""Which columns point to a person or a record, or hold free text. Such columns are never learned or stored.

A column is judged by its name and by its distinct values. Withholding a real category costs some fidelity, which
the user is told how to get back; learning an identifier leaks it. So doubt counts against a column.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from missdiff.privacy.lexicon import unaccented, word_set
from missdiff.privacy.names import Readings
from missdiff.schema.column import Guess
from missdiff.schema.series import to_arrow
from missdiff.schema.variable import Floats

_PEOPLE = word_set(
    "patient pat pt subject subj usubj person individual customer cust client user participant member employee emp "
    "student respondent passenger applicant donor guest "
    "paciente paziente patienten patientin proband persona personne pessoa cliente kunde kunden klant usuario "
    "utilisateur utente mitarbeiter empleado alumno eleve teilnehmer"
)
_ROLES = word_set(
    "doctor physician nurse surgeon owner author manager agent driver teacher contact mother father child "
    "arzt medecin medico clinician therapist interviewer rater reviewer supervisor assignee rep player by"
)
# Other things that are numbered and then followed. A column of this name may as well count them.
_SUBJECTS = word_set(
    "child kid baby infant pupil woman man mother mom mum resp respond worker family household hh "
    "animal rat mouse pig cow dog chick bird fish"
)
_PERSONAL_NAMES = word_set(
    "surname forename fname lname vorname nachname familienname geburtsname prenom prenoms apellido apellidos cognome "
    "sobrenome voornaam achternaam fornamn efternamn fornavn efternavn etternavn etunimi sukunimi imie nazwisko "
    "prijmeni soyad фамилия отчество фио 姓名 氏名 성명"
)
_NAMES = word_set("name nom noms nombre nombres nome naam navn namn nimi jmeno имя 名字 名前 이름")
_NAME_PARTS = word_set("first last full middle given family maiden nick famille complet completo naissance")
_LINKS = word_set("de del du des da do di la le y e et und en the")
_PERSONAL_DATA = word_set("ssn mrn nhs passport iban email mail phone telephone tel mobile fax address addr login")
_KEYS = word_set("id uid uuid guid identifier key seqn pid eid rownames")
_NUMBERED = word_set("no nr num number nbr code ref")
_RECORDS = word_set(
    "record case account acct order invoice ticket serial row index idx obs accession barcode claim hospital hosp "
    "chart study card policy"
)
_THINGS = word_set(
    "country city town state region county province district area zone neighbourhood neighborhood species breed "
    "product item brand model make drug category class type group color colour day month weekday department "
    "station airport carrier airline team language currency variable test plan job title flight store site sku "
    "company firm employer manufacturer mfr school university clinic facility office branch location place genus "
    "occupation industry pais pays ciudad ville commune municipio provincia producto produit prodotto produto"
)
_MEASURES = word_set(
    "x y z t age year yr month week day days hour minute second time timestamp date epoch step rank count total sum "
    "amount price cost value income salary wage revenue sales balance population pop weight wgt wt fnlwgt height "
    "size area length distance score dose volume bytes views duration ts of n per "
    "dist depth temp temperature period quarter round wave trend lag percentile easting northing"
)
_COUNTS_AND_FLAGS = word_set("has is n num of per")
_NO_NAME = word_set("column col v var")
_FLAGS = word_set("yes no y n true false t f 0 1 none unknown")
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
# Not acid, lipid, solid, paid, fluid or steroid.
_JOINED_ID = re.compile(r".+(?<!ac)(?<!lip)(?<!sol)(?<![au])(?<!ro)id")
_SERIAL = r"^(?P<prefix>\pL+)[-_ ]?\d{3,}$"

# This many levels, each on this many rows, are sites or treatment arms, whatever the column is called.
_FEW_LEVELS, _MANY_ROWS = 20, 20
_FEWEST_SUBJECTS = 8
_MOST_THINGS = 5_000
_YEARS = (1700, 2100)
_SENTENCE_WORDS = 5
# How many of a column's distinct labels are matched against patterns, and how many are looked up as names.
_MOST_MATCHED, _MOST_LOOKED_UP = 2_000, 300
# A row that was entered twice does not turn a key into a measurement.
_NEARLY_ALL = 0.98
_LONG = 10_000
# Keys that start again in each school or site are skewed too, but have more values than a rounded measurement.
_MOST_READINGS = 200


@dataclass(frozen=True)
class Numbering:
    """A column's observed whole numbers, in row order. Keys are handed out evenly; measurements have a centre."""

    values: Floats

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.values)

    @property
    def is_long(self) -> bool:
        return bool(self.distinct[0] >= _LONG)

    @property
    def is_in_blocks(self) -> bool:
        """Whether the numbers repeat, and the rows of each stand together, as one subject's visits do."""
        levels, runs = len(self.distinct), np.count_nonzero(np.diff(self.values)) + 1
        return bool(_NEARLY_ALL * runs <= levels < 0.9 * len(self.values))

    @property
    def is_uniform(self) -> bool:
        """The bound is Kolmogorov's, which 99% of uniform samples stay under."""
        levels, low, high = len(self.distinct), self.distinct[0], self.distinct[-1]
        return bool(np.abs(self.distinct - np.linspace(low, high, levels)).max() <= 1.63 * (high - low) / levels**0.5)

    @property
    def could_be_keys(self) -> bool:
        """For a name that may mean either: PT is a patient or a prothrombin time, and EMP an employee or a count."""
        steps = np.diff(self.values)
        if self.is_long or self.is_in_blocks or (steps >= 0).all():
            return True
        if len(self.distinct) >= 0.9 * len(self.values):
            return bool(np.median(np.diff(self.distinct)) <= 3) or self.is_uniform
        # The quartiles span 0.51 of this range in a uniform distribution, and 0.29 in a normal one.
        low, first, third, high = np.quantile(self.values, [0.01, 0.25, 0.75, 0.99])
        return len(self.distinct) > _MOST_READINGS or bool(third - first > 0.4 * (high - low))


def words_in(name: str) -> list[str]:
    """The words of a column's name.

    >>> words_in("PatientID"), words_in("record_no2"), words_in("userid"), words_in("paid")
    (['patient', 'id'], ['record', 'no'], ['user', 'id'], ['paid'])
    """
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+", unaccented(name))
    return [part for word in words for part in _split_compound(word.lower())]


def _split_compound(word: str) -> list[str]:
    if word.startswith("id") and word[2:] in _PEOPLE | _RECORDS | _NUMBERED:
        return ["id", word[2:]]
    joined = re.fullmatch(r"(.+?)(id|no|nr|num|number|name)", word)
    if joined and (
        joined[1] in _PEOPLE | _SUBJECTS | _RECORDS or (joined[2] == "name" and word not in _PERSONAL_NAMES)
    ):
        return list(joined.groups())
    return [word]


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


def names_a_measure(name: str) -> bool:
    return not _MEASURES.isdisjoint(words_in(name))


def by_name(name: str, distinct: pd.Series, observed: int, numbering: Numbering | None = None) -> Guess | None:
    """Judge a column of text, or of whole numbers with their `numbering`, by its name, if its values bear it out."""
    words = _name_last(words_in(name))
    if not words or set(words[:-1]) & _COUNTS_AND_FLAGS or _is_flag(distinct):
        return None
    *_, before, last = "", *words
    levels, textual = len(distinct), numbering is None
    groups = levels <= _FEW_LEVELS and observed >= _MANY_ROWS * levels
    # Under a bare "name" or "customer", a handful of levels are species or segments.
    handful = groups and levels <= 5
    long = numbering is None or numbering.is_long
    if before in _PEOPLE and last in _KEYS | _NUMBERED:
        found = True
    elif last in _PERSONAL_NAMES or (last in _NAMES and before in _PEOPLE | _ROLES | _NAME_PARTS | _PERSONAL_NAMES):
        found = textual
    elif last in _NAMES:
        found = textual and before not in _THINGS and not handful and not _are_worded_things(distinct)
    elif last in _PERSONAL_DATA or (before in _PERSONAL_DATA and last in _NUMBERED | {"line"}):
        found = long and (levels == 1 or not handful)
    elif not before and last == "id":
        found = not handful
    elif not before and last in _PEOPLE:
        found = not handful and (numbering.could_be_keys if numbering else not _are_worded_things(distinct))
    elif last in _KEYS or (words[0] == "id" and last not in _MEASURES | _THINGS):
        found = not groups and not (textual and before in _THINGS)
    elif before in _RECORDS and last in _NUMBERED:
        found = levels > _FEW_LEVELS or levels == observed
    elif numbering and levels >= _FEWEST_SUBJECTS and numbering.is_in_blocks:
        found = bool(_JOINED_ID.fullmatch(last)) or (not before and last in _SUBJECTS | {"case", "record", "no", "nr"})
    elif last in _RECORDS | _NUMBERED:
        found = levels >= (0.9 if textual else _NEARLY_ALL) * observed and (long or not before)
        found = found and (numbering is None or numbering.could_be_keys)
    else:
        found = False
    return Guess("identifier", "its name says so") if found else None


def by_pattern(distinct: pd.Series) -> Guess | None:
    """Judge text by shapes that are personal however often they repeat."""
    some = _some(distinct)
    for what, pattern in _PERSONAL_PATTERNS.items():
        if _share_matching(some, pattern) > 0.5:
            return Guess("identifier", f"it holds {what}")
    return None


def by_people(name: str, distinct: pd.Series, observed: int) -> Guess | None:
    """Judge text by whether it is people's names. The column's name only sets how plain that must be."""
    readings, words, levels = _readings(distinct), words_in(name), len(distinct)
    if _names_things(name):
        found = readings.are_plainly_people()
    else:
        role = bool(words) and words[-1] in _PEOPLE | _ROLES | _NAMES
        # Names that no list has are known by their shape, where the column's name or its many labels suggest people.
        suggested = role or levels == observed or (levels >= _FEWEST_SUBJECTS and observed < _MANY_ROWS * levels)
        shaped = suggested and readings.may_be_people() and _share_matching(_some(distinct), _FULL_NAME) >= 0.8
        # Many words that are neither ordinary nor places, under a header that says nothing.
        is_bare = all(word in _NO_NAME or len(word) == 1 for word in words)
        unlisted = is_bare and levels > _FEW_LEVELS and could_be_names(name, distinct)
        found = readings.are_people() or shaped or unlisted or (role and readings.have_names())
    return Guess("identifier", "it looks like people's names") if found else None


def could_be_names(name: str, distinct: pd.Series) -> bool:
    """Whether the labels are words, and neither they nor the column's name speak of things."""
    are_words = not _names_things(name) and _share_matching(_some(distinct), r"\pL[\pL .,'’-]{3,}") >= 0.8
    return are_words and _readings(distinct).may_be_people()


def by_labels(name: str, distinct: pd.Series, observed: int) -> Guess | None:
    """Judge text that is neither numbers nor dates by how much it repeats, and by what it looks like."""
    levels = len(distinct)
    lengths = pc.count_substring_regex(_some(distinct), r"[^\s\pZ]+").to_numpy()
    words = max(lengths.mean(), np.median(lengths))
    seldom_repeats = levels > observed / 2
    if words >= _SENTENCE_WORDS and (seldom_repeats or (levels > _FEW_LEVELS and observed < _MANY_ROWS * levels)):
        return Guess("text", "sentences that seldom repeat")
    if verdict := by_cardinality(name, levels, observed):
        return verdict
    if _names_things(name):
        return None
    prefix = _serial_prefix(distinct)
    if prefix and (prefix.lower() in _PEOPLE or (levels > _FEW_LEVELS and observed < _MANY_ROWS * levels)):
        return Guess("identifier", "serial numbers behind one prefix")
    return None


def by_cardinality(name: str, levels: int, observed: int) -> Guess | None:
    """Judge text by its number of different values alone. A long list of labels may be withheld for it, too."""
    # Job titles and towns have a long tail, which is withheld label by label.
    long_tail = _names_things(name) and words_in(name)[-1] in _THINGS | _NAMES and levels <= _MOST_THINGS
    if (levels > max(observed / 2, _FEW_LEVELS) and not long_tail) or (levels >= 0.9 * observed and levels >= 8):
        return Guess("identifier", f"{levels:,} different values in {observed:,} cells")
    return None


def by_numbers(name: str, numbering: Numbering, *, has_gaps: bool) -> Guess | None:
    """Judge the whole numbers by whether they are spread as no measurement would be.

    A column with gaps is there to be filled, and is withheld only if it repeats, so that a model would replay it.
    """
    distinct, rows = numbering.distinct, len(numbering.values)
    words, levels, low, high = set(words_in(name)), len(distinct), distinct[0], distinct[-1]
    if has_gaps and levels > rows / 2:
        return None
    if low < 0 or words & _MEASURES or _YEARS[0] <= low <= high <= _YEARS[1]:
        return None
    unique = levels == rows
    unnamed, consecutive = not name or name.startswith("Unnamed: "), levels >= 10 and high - low == levels - 1
    if levels >= _NEARLY_ALL * rows and (unnamed or consecutive):
        return Guess("identifier", "a running number")
    spacings = np.diff(distinct)
    if levels < _FEW_LEVELS or not (distinct % 10).any():
        return None
    spacing = np.median(spacings)
    # Measurements that lie this close together would hold about rows / spacing / 3 equal pairs.
    if unique and rows / spacing > 30 and spacings.min() == 1:
        return Guess("identifier", "whole numbers that lie close together and never repeat")
    one_length = len(f"{low:.0f}") == len(f"{high:.0f}")
    drawn = (unique and low >= 10**5) or (levels <= rows / 2 and low >= 10**6 and spacing > 100)
    if drawn and one_length and numbering.is_uniform:
        return Guess("identifier", "long numbers of one length, evenly spread")
    if words <= _NO_NAME and levels >= 0.9 * rows and low >= 10**5 and spacing * levels < low / 20:
        return Guess("identifier", "long numbers in a narrow band that seldom repeat")
    return None


def _names_things(name: str) -> bool:
    """Whether it is a name such as "city_of_birth" or "customer_city", and not one such as "store_manager"."""
    words = [word for word in words_in(name) if word not in _NAMES]
    return bool(_THINGS.intersection(words)) and words[-1] not in _PEOPLE | _ROLES


def _some(distinct: pd.Series, most: int = _MOST_MATCHED) -> pa.Array:
    return pc.utf8_trim_whitespace(to_arrow(distinct.iloc[:: len(distinct) // most + 1]))


def _share_matching(texts: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(texts, f"^(?:{pattern})$")).as_py())


def _readings(distinct: pd.Series) -> Readings:
    return Readings.of(pc.utf8_slice_codeunits(_some(distinct, _MOST_LOOKED_UP), 0, 200).to_pylist())


def _are_worded_things(distinct: pd.Series) -> bool:
    """Whether they are labels such as school subjects, and not codes such as "B", "p12" or "case 12"."""
    return _share_matching(_some(distinct), r"\D{3,}") > 0.5 and _readings(distinct).are_things()


def _serial_prefix(distinct: pd.Series) -> str | None:
    """The letters before the number in codes such as P0173, if all the codes have the same."""
    prefixes = pc.unique(pc.struct_field(pc.extract_regex(_some(distinct), _SERIAL), "prefix"))
    return prefixes[0].as_py() if len(prefixes) == 1 else None


def _is_flag(distinct: pd.Series) -> bool:
    return len(distinct) <= 3 and {str(label).lower().removesuffix(".0") for label in distinct} <= _FLAGS
