"""Where the table lies in a sheet of cells: the titles above it, and its header if it has one."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from missdiff.errors import MissDiffError
from missdiff.io.source import ReadOptions, refuse_wide
from missdiff.schema.cells.cell_types import WORDS_FOR_A_GAP, CellType, classify
from missdiff.schema.table import MOST_COLUMNS
from missdiff.schema.variable import Flags

type Row = Sequence[str]
HEAD_ROWS = 200
_MOST_TITLE_ROWS, _MOST_HEADER_ROWS = 20, 4
_PLAIN_ANSWERS = ("Response", "Open-Ended Response")
_YEARS = list(map(str, range(1800, 2101)))


@dataclass(frozen=True)
class SheetLayout:
    """The top of a sheet.

    Attributes:
        names: A name for every column, each different.
        named: Whether the header gave that name.
        header_rows: The positions of the rows of names: none, one, or two if it takes both to name the columns.
        start: The position of the first row of data.
        is_unlike_data: Whether the header has words above values, so that no row of data could equal it.
    """

    names: tuple[str, ...]
    named: tuple[bool, ...]
    header_rows: tuple[int, ...]
    start: int
    is_unlike_data: bool

    @property
    def header(self) -> int | None:
        """The position of the first row of names, or None."""
        return self.header_rows[0] if self.header_rows else None


def read_head(rows: Iterator[Row], file: Path) -> list[Row]:
    """The first rows of a sheet. One with too many columns is refused before the next is read."""
    head = []
    for row in islice(rows, HEAD_ROWS):
        if len(row) > MOST_COLUMNS:
            refuse_wide(file, sum(map(bool, row)))
        head.append(row)
    return head


def find_layout(head: Sequence[Row], file: Path, options: ReadOptions) -> SheetLayout:
    """The layout that the first rows of a sheet show."""
    filled = [position for position, row in enumerate(head) if any(map(str.strip, row))]
    if not filled:
        raise MissDiffError(f"{file} is empty. Export the table again.")
    width = Counter(len(head[position]) for position in reversed(filled)).most_common(1)[0][0]
    header: int | None
    top = _Top(head, filled, width, options.missing)
    pair = top.find_two_rows_of_names() if options.header_row is None else None
    if pair:
        header, start = pair[0], pair[1] + 1
    elif options.header_row is None:
        header, start = top.find_header()
        # Mistaken for the header, a real row would stand at the top of every synthetic file.
        if header is not None and top.could_be_data(filled.index(header)):
            raise MissDiffError(
                f"{file}: row {header + 1} could be the header or a row of data. "
                f"Say which: --header-row {header + 1}, or --header-row 0 if the file has no header."
            )
    elif 0 <= options.header_row <= len(head):
        header, start = (options.header_row - 1 if options.header_row else None), options.header_row
    else:
        raise MissDiffError(f"{file}: --header-row must lie between 0 and {len(head)}.")
    header_rows = pair or (() if header is None else (header,))
    titles = [unicodedata.normalize("NFC", title) for title in _titles([head[position] for position in header_rows])]
    body = [head[position] for position in filled if position >= start]
    # R's write.table leaves out the header cell above the row names.
    if len(titles) == width - 1 > 1 and all(titles) and len({row[0] for row in body}) == len(body):
        titles = ["", *titles] if any(row[-1].strip() for row in body) else titles
    titles += [""] * (width - len(titles))
    return SheetLayout(
        _unique(titles),
        tuple(map(bool, titles)),
        header_rows,
        start,
        header in filled and bool(top.words[filled.index(header)]),
    )


class _Top:
    """The first filled rows of a sheet. A header shows by having words above the columns of numbers and dates.

    Attributes:
        typed: For each column, whether it holds numbers or dates, to judge by the lower half of these rows.
        words, values: For each row, how many of its cells in those columns are words, and how many numbers or dates.
        is_full: For each row, whether it has over half the usual number of filled cells.
    """

    def __init__(self, head: Sequence[Row], filled: list[int], width: int, missing: Collection[str]) -> None:
        self.positions = filled
        rows = [head[position] for position in filled]
        self.texts = np.array([[*map(str.strip, row[:width]), *[""] * (width - len(row))] for row in rows], object)
        self.types = classify(self.texts.ravel()).reshape(self.texts.shape)
        self.types[np.isin(self.texts, list(missing))] = CellType.GAP
        is_value, is_word = np.isin(self.types, (CellType.NUMBER, CellType.DATE)), self.types == CellType.WORD
        half = len(rows) // 2
        self.typed = is_value[half:].sum(axis=0) >= np.maximum(2 * is_word[half:].sum(axis=0), 1)
        self.words, self.values = is_word[:, self.typed].sum(axis=1), is_value[:, self.typed].sum(axis=1)
        self.present = self.texts != ""
        counts = self.present.sum(axis=1)
        # A header may lack the one cell above the row names.
        self.is_wide = np.array([len(row) for row in rows]) >= width - (width > 2)
        self.is_full = self.is_wide & (counts + ~self.present[:, 0] > np.median(counts) / 2)

    def find_header(self) -> tuple[int | None, int]:
        """The positions in the sheet of the row of names and of the first row of data."""
        first = int(self.is_full.argmax())
        # Export details can fill a narrow table's width. An empty row then sets the table off from them.
        for row in range(first + 1, min(len(self.texts) // 2, _MOST_TITLE_ROWS)):
            if self.is_full[row] and not self._follows(row) and self.words[row] and self._is_heading(row):
                first = row
        # A word that comes again further down, among values, is a cell and not a name.
        is_name = (self.types[first] == CellType.WORD) & self.typed & ~(self._recurs(first) & bool(self.values[first]))
        if not is_name.any() and not self._names_without_words(first):
            # Leading rows with many gaps are data too.
            while first and self.values[first - 1] and self.is_wide[first - 1] and self._follows(first):
                first -= 1
            return None, self.positions[first]
        # Units or questions may follow the names, and groups may precede them. One odd cell is not such a row.
        last = first
        while last + 2 < len(self.texts) and last + 1 < first + _MOST_HEADER_ROWS:
            if self.words[last + 1] < 2 or not self._is_heading(last + 1) or self._has_answers(last + 1):
                break
            last += 1
        names = max(range(first, last + 1), key=self._fitness_as_names)
        return self.positions[names], self.positions[last] + 1

    def find_two_rows_of_names(self) -> tuple[int, int] | None:
        """The positions of a survey's header: questions, each above one or more columns, and their options below.

        An option's column holds that option or nothing. No other cell of the lower row comes again in its column.
        """
        first = int(self.is_full.argmax())
        for upper in range(max(first - 1, 0), min(first + 1, len(self.texts) - 2)):
            lower = upper + 1
            asked, answered = self.present[upper], self.present[lower]
            if asked.sum() < 2 or self.values[upper] or not self.is_wide[upper] or not self._follows(lower):
                continue
            is_option = ((self.texts[lower:] == self.texts[lower]) | ~self.present[lower:]).all(axis=0)
            is_name = answered & ~self._recurs(lower) & (self.types[lower] == CellType.WORD)
            if (answered & ~is_name & ~is_option).any():
                continue
            is_plain = np.isin(self.texts[lower], _PLAIN_ANSWERS) & is_name
            spans = (answered & ~asked)[asked.argmax() :].any()
            names_some = (is_name & (self.typed | self._has_levels(lower))).any() or (self.typed & ~answered).any()
            if is_plain.any() or (spans and names_some and self._needs_both(upper)):
                return self.positions[upper], self.positions[lower]
        return None

    def _needs_both(self, upper: int) -> bool:
        """Whether the lower row leaves out or repeats a name. The first column may hold row names, and needs none."""
        names = self.texts[upper + 1, 1:][(self.present[upper] | self.present[upper + 1])[1:]].tolist()
        return "" in names or len(set(names)) < len(names)

    def could_be_data(self, row: int) -> bool:
        """Whether a row that looks like a header also shares cells with the rows below, as a header seldom does."""
        recurs = self._recurs(row)
        if not self.typed.any():
            has_levels = self._has_levels(row)
            return bool(has_levels.any() and recurs[has_levels].all())
        values = self.texts[row, self.typed & (self.types[row] != CellType.WORD) & self.present[row]].tolist()
        numbering = len(values) > 1 and any(values == [str(n + at) for n in range(len(values))] for at in (0, 1))
        return bool(self.values[row] >= self.words[row] > 0 and recurs.any() and not numbering and not recurs.all())

    def _has_levels(self, row: int) -> Flags:
        """For each column, whether it looks categorical below this row."""
        body = self.texts[row + 1 :]
        return np.array([len(set(column)) * 5 <= len(body) for column in body.T])

    def _fitness_as_names(self, row: int) -> tuple[int, bool, int]:
        names = set(self.texts[row, self.present[row]])
        return len(names), not self.texts[row, 0].startswith("#"), int(self.words[row])

    def _follows(self, row: int) -> bool:
        return self.positions[row] == self.positions[row - 1] + 1

    def _recurs(self, row: int) -> Flags:
        """For each cell of a row, whether it comes again further down its column."""
        return np.asarray((self.texts[row + 1 :] == self.texts[row]).any(axis=0) & self.present[row])

    def _is_heading(self, row: int) -> bool:
        """Whether a row has no value where the others do, nor a word for a gap that comes again below."""
        return not self.values[row] and not self._recurs(row)[self.typed].any()

    def _has_answers(self, row: int) -> bool:
        """Whether a row without numbers is data all the same: it has a column's label, or a word like "refused"."""
        is_word = self.types[row] == CellType.WORD
        lacks = {text.lower() for text in self.texts[row, self.typed]} & WORDS_FOR_A_GAP
        return bool(lacks or (self._recurs(row) & is_word & (self.texts[row] != "-")).any())

    def _names_without_words(self, row: int) -> bool:
        """Whether a row with no word above any value is a header all the same, such as "country,2019,2020"."""
        top, recurs = self.texts[row], self._recurs(row)
        if not self.typed.any():
            return bool(recurs.mean() <= 0.5)
        above = top[self.typed & self.present[row]].tolist()
        is_year = np.isin(self.texts[row:, self.typed], _YEARS)
        if len(above) > 1 and (
            (above == list(map(str, range(len(above)))) and not recurs[self.typed].all())
            or (is_year[0].all() and is_year[1:].mean() < 0.5)
        ):
            return True
        is_date = self.types[row:] == CellType.DATE
        if (is_date[0] & ~is_date[1:].any(axis=0) & self.typed).any():
            return True
        labels = self._has_levels(row) & ~self.typed & (self.types[row] == CellType.WORD)
        return bool(labels.any() and not recurs[labels].any())


def _titles(rows: Sequence[Row]) -> list[str]:
    """The names in a header. In one of two rows, a question reaches to the right over its options."""
    if len(rows) < 2:
        return [cell.strip() for row in rows for cell in row]
    titles, question = [], ""
    for upper, lower in zip_longest(*([cell.strip() for cell in row] for row in rows), fillvalue=""):
        option = "" if lower in _PLAIN_ANSWERS else lower
        question = (upper or question) if option else ""
        titles.append(f"{question} - {option}" if question else upper or option)
    return titles


def _unique(titles: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    taken = set(titles)
    for position, title in enumerate(titles, start=1):
        name = title
        if not title or title in names:
            name = f"{title or 'column'}_{position}"
            while name in taken:
                name += "_"
        names[name] = None
        taken.add(name)
    return tuple(names)
