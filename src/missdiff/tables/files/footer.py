"""The rows below a table that are not data: totals, averages and footnotes."""

import re
from collections.abc import Sequence

import numpy as np

from missdiff.tables import cells
from missdiff.tables.files.layout import Row
from missdiff.tables.variable import Floats

FOOTER_ROWS = 50
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計):?")
_AVERAGE = re.compile(
    r"(?i)(average|avg\.?|mean|median|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|gemiddelde|среднее|平均值?):?"
)
_STATISTIC = re.compile(r"(?i)(min(imum)?|max(imum)?|n|count|sd|sem?|std|std?\.? ?dev\.?|standard deviation):?")
# A shorter table may be a list of answers, of which "Average" is one.
_ROWS_TO_TRUST_A_LABEL = 20
# With fewer terms, a sum may be chance: 1, 2, 3, 6.
_LEAST_TERMS = 6


def count_footer(rows: Sequence[Row], width: int) -> int:
    """How many of the last rows are a summary, a footnote or the empty rows among these."""
    if width == 1:
        return 0
    contents = [[cell.strip() for cell in row if cell.strip()] for row in rows[-FOOTER_ROWS:]]
    # Rows in doubt belong to the footer only if a summary or an empty row stands above them.
    count, in_doubt = 0, False
    for back, content in enumerate(reversed(contents), start=1):
        if not content:
            count, in_doubt = back if in_doubt else count, False
            continue
        row, label = rows[-back], content[0]
        lone = len(content) == 1 and label == row[0].strip()
        heading = label if sum(label in other for other in contents) == 1 else ""
        is_summary = (lone and len(row) == 1) or bool(_TOTAL.fullmatch(heading))
        statistic = _AVERAGE.fullmatch(heading) or _STATISTIC.fullmatch(heading)
        if statistic and cells.Look.WORD in cells.looks(content)[1:]:
            statistic = None
        above = rows[:-back]
        if statistic and statistic.re is _AVERAGE:
            is_summary |= len(above) >= _ROWS_TO_TRUST_A_LABEL or _is_mean(row, above, width)
        if is_summary or _is_sum(row, above, width):
            count, in_doubt = back, False
        elif statistic or (lone and " " in label):
            # A spreadsheet pads a footnote to full width, so that it looks like a row of gaps.
            in_doubt = True
        else:
            break
    return count


def _is_sum(row: Row, above: Sequence[Row], width: int) -> bool:
    """Whether at least half of the row's numbers are the sums of their columns; the others may be rates or means."""
    for mark in ".,":
        [claimed] = _numbers([row], width, mark)
        half = np.count_nonzero(~np.isnan(claimed)) / 2
        # The nearest rows rule out nearly every row of data, and spare reading the others.
        if not half or (np.abs(claimed) > _largest(_numbers(above[-FOOTER_ROWS:], width, mark))).sum() < half:
            continue
        terms = _numbers(above, width, mark)
        agrees = np.isclose(np.nansum(terms, axis=0), claimed, rtol=1e-9, atol=0) & (np.abs(claimed) > _largest(terms))
        if agrees.sum() >= half and np.count_nonzero(np.nan_to_num(terms[:, agrees])) >= _LEAST_TERMS:
            return True
    return False


def _is_mean(row: Row, above: Sequence[Row], width: int) -> bool:
    for mark in ".,":
        [claimed], terms = _numbers([row], width, mark), _numbers(above, width, mark)
        means = np.nansum(terms, axis=0) / np.maximum((~np.isnan(terms)).sum(axis=0), 1)
        if 0 < _rounds_to(means, claimed).sum() == np.count_nonzero(~np.isnan(claimed)):
            return True
    return False


def _numbers(rows: Sequence[Row], width: int, mark: str) -> Floats:
    """Of shape (rows, width), with NaN for a cell that is no number under this decimal mark."""
    texts = [cell for row in rows for cell in (*row, *[""] * (width - len(row)))[:width]]
    numbers = cells.NumberSpelling(mark).parse(texts).reshape(-1, width)
    return np.where(np.abs(numbers) < 1e18, numbers, np.nan)


def _largest(numbers: Floats) -> Floats:
    return np.asarray(np.abs(np.nan_to_num(numbers)).max(axis=0, initial=0))


def _rounds_to(exact: Floats, shown: Floats) -> np.ndarray:
    """Whether each number is shown to some number of decimals, or in full."""
    slack = np.select([shown == np.round(shown, places) for places in range(7)], 0.5 / 10.0 ** np.arange(7), 0)
    return np.asarray(np.abs(exact - shown) <= slack + 1e-9 * np.abs(shown))
