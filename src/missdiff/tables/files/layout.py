"""Where the table lies in a sheet of cells: titles above it, its header if it has one, and notes below it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from missdiff.errors import MissDiffError
from missdiff.tables import cells
from missdiff.tables.cells import Look
from missdiff.tables.files.source import MAX_FILE_COLUMNS, ReadOptions

Row: TypeAlias = Sequence[str]
HEAD_ROWS = 200
_MOST_HEADER_ROWS = 4
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計):?")


@dataclass(frozen=True)
class Layout:
    """The top of a sheet.

    Attributes:
        names: A name for every column, each different.
        named: Whether the header gave that name.
        header: The position of the row of names, or None.
        start: The position of the first row of data.
    """

    names: tuple[str, ...]
    named: tuple[bool, ...]
    header: int | None
    start: int


def find_layout(head: Sequence[Row], file: str, options: ReadOptions) -> Layout:
    """The layout that the first rows of a sheet show."""
    filled = [position for position, row in enumerate(head) if any(map(str.strip, row))]
    if not filled:
        raise MissDiffError(f"{file} is empty. Export the table again.")
    width = Counter(len(head[position]) for position in reversed(filled)).most_common(1)[0][0]
    if max(width, len(head[filled[0]])) > MAX_FILE_COLUMNS:
        raise MissDiffError(f"{file} has more than {MAX_FILE_COLUMNS:,} columns. Keep the ones that you need.")
    if options.header_row is None:
        header, start = _find_header(head, filled, width, options.missing)
    elif 0 <= options.header_row <= len(head):
        header, start = (options.header_row - 1 if options.header_row else None), options.header_row
    else:
        raise MissDiffError(f"{file}: --header-row must lie between 0 and {len(head)}.")
    titles = [] if header is None else [unicodedata.normalize("NFC", cell.strip()) for cell in head[header]]
    body = [head[position] for position in filled if position >= start]
    # R's write.table leaves out the header cell above the row names.
    if len(titles) == width - 1 > 1 and all(titles) and len({row[0] for row in body}) == len(body):
        titles = ["", *titles] if any(row[-1].strip() for row in body) else titles
    titles += [""] * (width - len(titles))
    return Layout(_unique(titles), tuple(map(bool, titles)), header, start)


def _find_header(
    head: Sequence[Row], filled: list[int], width: int, missing: Collection[str]
) -> tuple[int | None, int]:
    texts = np.array([[*map(str.strip, head[at][:width]), *[""] * (width - len(head[at]))] for at in filled], object)
    looks = cells.looks(texts.ravel()).reshape(texts.shape)
    looks[np.isin(texts, list(missing))] = Look.GAP
    lower = looks[len(looks) // 2 :]
    numbers, dates, words = ((lower == look).sum(axis=0) for look in (Look.NUMBER, Look.DATE, Look.WORD))
    typed = numbers + dates > 2 * words
    present = texts != ""
    typical = np.median(present.sum(axis=1))
    full = (present.sum(axis=1) > typical / 2) & (np.array([len(head[at]) for at in filled]) >= width - (width > 2))
    first = int(full.argmax())
    # A header has words, or nothing, where the rows below have values.
    wordy = (looks[:, typed] == Look.WORD).sum(axis=1)
    valued = np.isin(looks[:, typed], (Look.NUMBER, Look.DATE)).sum(axis=1)
    naming = full & (wordy > 0) & (valued == 0)
    # Export details can fill a narrow table's width. An empty row then sets the table off from them.
    for row in range(first + 1, min(len(filled) // 2, 20)):
        if naming[row] and filled[row] - filled[row - 1] > 1 and (texts[row] != texts[first]).any():
            first = row
    if not wordy[first] and not _names_by_number(texts[first:], looks[first:], typed):
        # Leading rows with many gaps are data too.
        while (
            first
            and valued[first - 1]
            and len(head[filled[first - 1]]) == width
            and filled[first] - filled[first - 1] == 1
        ):
            first -= 1
        return None, filled[first]
    # Units or questions may follow the names, and groups may precede them. One odd cell is not such a row.
    last = first
    while last + 2 < len(filled) and last - first + 1 < _MOST_HEADER_ROWS:
        below = last + 1
        if (
            valued[below]
            or wordy[below] < 2
            or (texts[below + 1 :, typed] == texts[below, typed])[:, present[below, typed]].any()
        ):
            break
        last = below
    names = max(range(first, last + 1), key=lambda row: len(set(texts[row, present[row]])))
    return filled[names], filled[last] + 1


def _names_by_number(texts: NDArray[np.object_], looks: NDArray[np.int8], typed: NDArray[np.bool_]) -> bool:
    """Whether a first row without a word above any value is a header all the same, such as "country,2019,2020"."""
    top, body = texts[0], texts[1:]
    recurs = (body == top).any(axis=0)
    if not typed.any():
        return bool(recurs.mean() <= 0.5)
    if len(top[typed]) > 1 and all(re.fullmatch(r"\d{1,4}", cell) for cell in top[typed]):
        series = [int(cell) for cell in top[typed]]
        steps = {later - earlier for earlier, later in pairwise(series)}
        years = min(series) >= 1800 and max(series) <= 2100 and len(set(series)) == len(series)
        if (years and not recurs[typed].any() and len(steps) == 1) or (series[0] == 0 and steps == {1}):
            return True
    if ((looks[0] == Look.DATE) & ~(looks[1:] == Look.DATE).any(axis=0) & typed).any():
        return True
    labels = ~typed & (top != "") & np.array([len(set(column)) * 5 <= len(body) for column in body.T])
    return bool(labels.any() and not recurs[labels].any())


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


def count_footer(tail: Sequence[Row], width: int) -> int:
    """How many of a sheet's last rows are a total, a footnote or the empty rows among these."""
    contents = [[cell.strip() for cell in row if cell.strip()] for row in tail]
    count, notes = 0, 0
    for back, (row, content) in enumerate(zip(reversed(tail), reversed(contents), strict=True), start=1):
        lone = width > 1 and len(content) == 1 and content[0] == row[0].strip()
        total = width > 1 and bool(content and _TOTAL.fullmatch(content[0]))
        if (lone and len(row) == 1) or (total and sum(content[0] in other for other in contents) == 1):
            count, notes = back, 0
        elif lone and " " in content[0]:
            # A spreadsheet pads a footnote to full width. Only an empty row above tells it from a row of gaps.
            notes += 1
        elif content:
            break
        elif notes:
            count, notes = back, 0
    return count
