"""Single columns, their blanks and pairs of columns, real beside made."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from missdiff.evaluation.fidelity import shape_errors, trend_errors
from missdiff.evaluation.person_rows import PersonRows, count_people, holders, people_per_group
from missdiff.evaluation.report.bins import Bins
from missdiff.evaluation.report.original import NEGLIGIBLE_ERROR, OriginalTable
from missdiff.privacy.rarity import is_blanked
from missdiff.schema.variable import Flags, Floats

MOST_PAIRED_COLUMNS = 150
_PAIRS_SHOWN = 6
_PAIR_BINS = 10
_PAIR_ROWS = 50_000
_FEWEST_PAIR_PEOPLE = 30
_FEWEST_PEOPLE = 10
_FEW_GROUPS = 5
_VISIBLE_SHIFT = 0.02


@dataclass(frozen=True)
class _Errors:
    """How far made cells are from the real ones.

    Attributes:
        error: From 0 to 1, between the real cells and the made ones. NaN if too few real people have a value.
        error_with_same_gaps: The same for the made cells that would have been observed. It is this that should be 0.
        limit: The largest error that chance explains.
    """

    error: float
    error_with_same_gaps: float
    limit: float

    @property
    def excess(self) -> float:
        return self.error_with_same_gaps - self.limit

    @property
    def differs(self) -> bool:
        return self.excess > 0


@dataclass(frozen=True)
class Margin(_Errors):
    """One column's shares of real and of made cells in each group.

    Attributes:
        marks: The boundaries between the groups, if they are ranges.
        upright: Whether the groups lie along a number line.
        cells: How many made cells there are.
        after_gaps: The made shares among the cells that would have been observed, where those differ.
        by_copy: The made shares in each copy of a multiple imputation.
    """

    name: str
    groups: list[str]
    marks: list[str]
    upright: bool
    cells: int
    real: list[float]
    made: list[float]
    after_gaps: list[float] | None
    by_copy: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class Pair(_Errors):
    """Two columns' joint shares, with a row for each group of `first`. A share that few people make up is 0."""

    first: str
    second: str
    first_groups: list[str]
    second_groups: list[str]
    real: list[list[float]]
    made: list[list[float]]
    strength: float


def compare_margins(original: OriginalTable, rows: PersonRows, amputed: Floats | None = None) -> list[Margin]:
    """Every column. `amputed` has the values of the made `rows` with gaps like the real ones."""
    categorical, made = original.encoding.categorical, rows.values
    real, whole = original.encoding.grouped(original.values), original.encoding.grouped(made)
    fair = whole if amputed is None else np.where(np.isnan(amputed), np.nan, whole)
    errors = np.array([shape_errors(original.encoding.without_blanked(real), s, categorical) for s in (whole, fair)])
    shifts = shape_errors(whole, fair, categorical)
    observed = original.holders
    errors[:, observed < _FEWEST_PEOPLE] = np.nan
    ratio = holders(~np.isnan(fair), rows.people) / observed
    limits = original.error_limit(lambda a, b: shape_errors(a, b, categorical), real, ratio)

    margins = []
    for j, bins in enumerate(original.bins):
        sides = [original.values[:, j], made[:, j], np.where(np.isnan(fair[:, j]), np.nan, made[:, j])]
        shares = np.array([bins.shares(side) for side in sides])
        count = _groups_in_use(bins, shares.sum(axis=0))
        margins.append(
            Margin(
                name=original.names[j],
                groups=bins.names[:count],
                marks=list(bins.marks) if bins.ranges else [],
                upright=bins.ranges or (bins.ordered and not categorical[j] and count > _FEW_GROUPS),
                cells=int((~np.isnan(made[:, j])).sum()),
                real=shares[0, :count].tolist(),
                made=shares[1, :count].tolist(),
                after_gaps=shares[2, :count].tolist() if shifts[j] > _VISIBLE_SHIFT else None,
                error=float(errors[0, j]),
                error_with_same_gaps=float(errors[1, j]),
                limit=float(limits[j]),
            )
        )
    return margins


def compare_pairs(original: OriginalTable, delivered: PersonRows, amputed: Floats) -> tuple[list[Pair], float | None]:
    """The pairs that are most strongly related in the real table, and the mean error over all pairs."""
    categorical = original.encoding.categorical
    sides = original.encoding.without_blanked(original.values), delivered.values, amputed
    real, made, fair = map(original.encoding.grouped, sides)
    part = np.s_[:, :MOST_PAIRED_COLUMNS]
    rows = original.rng().permutation(len(real))[:_PAIR_ROWS]
    trends = trend_errors(real[rows][part], made[part], categorical[part[1]]).dropna()

    pairs: list[Pair] = []
    uses: Counter[int] = Counter()
    for a, b, error, strength in trends.sort_values("strength", ascending=False, kind="stable").itertuples(index=False):
        both = [a, b]
        held = [
            count_people(people[~np.isnan(side[:, both]).any(axis=1)])
            for side, people in ((real, original.people), (fair, delivered.people))
        ]
        # Few people make any two columns look related, and one column should not take every place.
        if held[0] < max(_FEWEST_PAIR_PEOPLE, original.people_count / 10) or max(uses[a], uses[b]) >= 2:
            continue
        # A small table needs large squares, or most would be too empty to show.
        ranges = int(np.clip((held[0] / 8) ** 0.5, 4, _PAIR_BINS))
        bins = [original.make_bins(j, _PAIR_BINS if categorical[j] else ranges) for j in both]
        tables = np.array([_joint_shares(original, bins, side.only((a, b))) for side in (original.rows, delivered)])
        height, width = _groups_in_use(bins[0], tables.sum(axis=(0, 2))), _groups_in_use(bins[1], tables.sum((0, 1)))
        if min(tables[0].any(axis=0).sum(), tables[0].any(axis=1).sum()) < 2:
            continue
        errors = partial(_pair_error, categorical[both])
        [limit] = original.error_limit(errors, real[:, both], np.array([held[1] / held[0]]))
        names = original.names[a], original.names[b], bins[0].names[:height], bins[1].names[:width]
        real_shares, made_shares = tables[:, :height, :width].tolist()
        [amputed_error] = errors(real[rows][:, both], fair[:, both])
        pairs.append(Pair(error, float(amputed_error), float(limit), *names, real_shares, made_shares, strength))
        uses.update(both)
        if len(pairs) == _PAIRS_SHOWN:
            break
    return pairs, float(trends["error"].mean()) if len(trends) else None


def _pair_error(categorical: Flags, real: Floats, made: Floats) -> Floats:
    return np.asarray(trend_errors(real, made, categorical)["error"])


def _joint_shares(original: OriginalTable, bins: list[Bins], rows: PersonRows) -> Floats:
    first, second = (axis.place(column) for axis, column in zip(bins, rows.values.T, strict=True))
    both = (first >= 0) & (second >= 0)
    height, width = (len(axis.names) for axis in bins)
    squares = (first * width + second)[both]
    # A lone person in an odd corner is what a scatter plot would give away.
    shown = people_per_group(squares, rows.people[both], height * width) >= original.schema.rare
    return np.asarray(np.bincount(squares, minlength=len(shown)) * shown / max(both.sum(), 1)).reshape(height, width)


def _groups_in_use(bins: Bins, totals: Floats) -> int:
    """All of them, less the group for other levels if it is empty."""
    return len(bins.names) - int(bool(bins.levels) and not totals[-1])


@dataclass(frozen=True)
class BlankShares:
    """One column's shares of blank cells.

    Attributes:
        answers: The share of real cells whose blank is an answer, such as an unticked box. The rest of `real` are
            missing values, which synthetic rows may fill.
        limit: The largest difference in a share that chance explains.
    """

    name: str
    real: float
    answers: float
    made: float
    limit: float

    @property
    def invented(self) -> float:
        """The share of synthetic cells, beyond chance, that hold a value where the answer would be a blank."""
        return max(0.0, self.answers - self.made - self.limit)

    @property
    def emptied(self) -> float:
        """The share, beyond chance, that are blank where real ones hold a value."""
        return max(0.0, self.made - self.real - self.limit)

    @property
    def filled(self) -> bool:
        return self.real - self.made > self.limit or self.made == 0


def compare_blanks(original: OriginalTable, made: PersonRows) -> list[BlankShares]:
    """The columns that have blanks on either side, the furthest apart first."""
    real, answers, blank = (
        f.mean(axis=0) for f in (np.isnan(original.values), original.inapplicable, np.isnan(made.values))
    )
    spread = 1 / original.people_count + 1 / count_people(made.people)
    columns = []
    for j, variable in enumerate(original.schema.variables):
        if (share := float(real[j] + blank[j]) / 2) and not is_blanked(variable):
            limit = 3 * math.sqrt(share * (1 - share) * spread) + NEGLIGIBLE_ERROR
            columns.append(BlankShares(variable.name, float(real[j]), float(answers[j]), float(blank[j]), limit))
    return sorted(columns, key=lambda column: (-column.invented - column.emptied, -abs(column.real - column.made)))
