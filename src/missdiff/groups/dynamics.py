"""How a variable changes from one row of a group to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from missdiff.groups.grouping import Panel
from missdiff.schema.grid import snap
from missdiff.schema.variable import Floats, Indices, Variable
from missdiff.transforms.categorical import nearest
from missdiff.transforms.numeric import NumericTransform, exact_values
from missdiff.transforms.table import Transform

FEWEST_PAIRS, MANY_PAIRS = 12, 1000
LEAST_EXCESS_OF_REPEATS = 0.1  # Cohen's kappa between a label and the one before it
LEAST_SHARE_OF_A_STEP = 0.04  # for a class of its own
SMALL = 0.3  # steps beside the spread of the levels, for them to be learned as steps
# With few pairs and with many: a quantile of the steps' sizes, and the part of it that a drift may leave.
LEFT_BY_A_DRIFT = (0.5, 0.03), (0.25, 0.25)
LEAST_EXCESS_OF_STEPS = 2.0
MOST_PAIRS_TO_COMPARE = 5000
ENDLESS = 1e300
LEAST_CHANCE = 1e-4
SINGLE_PRECISION = 2.0**-21  # of a difference of two such numbers, beside the larger
MOST_STEP_CLASSES, PAIRS_PER_CLASS = 12, 30


@dataclass(frozen=True)
class Dynamics:
    """A value is expected at the last one plus its drift. A *step* is what it differs from that by.

    Attributes:
        trend: 1 if it never falls, and -1 if it never rises.
        strict: Whether, with a trend, it never stays the same either.
        per_time, per_row: The drift, of an age for each unit of time, or of a visit's number for each row.
        repeats: Whether a step of exactly 0 is more common than a smooth model would make it.
        step_lows, step_highs: The classes of a number's steps, where they are learned as such.
        final: The levels that only a group's last row has, as a death does.
    """

    trend: int = 0
    strict: bool = False
    per_time: float = 0.0
    per_row: float = 0.0
    repeats: bool = False
    step_lows: tuple[float, ...] = ()
    step_highs: tuple[float, ...] = ()
    final: tuple[float, ...] = ()

    @classmethod
    def find(
        cls, variable: Variable, column: Floats, panel: Panel, rare: int, *, timed: bool, is_time: bool = False
    ) -> "Dynamics":
        """From a column in the panel's order. A time that is a label is given as its rank."""
        earlier = panel.neighbours(~np.isnan(column))[0]
        rows = np.flatnonzero(~np.isnan(column) & (earlier >= 0))
        changes, distance = column[rows] - column[earlier[rows]], rows - earlier[rows]
        if len(rows) < FEWEST_PAIRS:
            return cls(trend=int(is_time), strict=bool(is_time and (changes > 0).all()))
        found, adjacent = cls(), np.flatnonzero(distance == 1)
        is_ordered = is_time or variable.kind != "category"
        if timed and (is_ordered or len(variable.support) == 2):
            rises, falls = int((changes > 0).sum()), int((changes < 0).sum())
            if is_time or (not min(rises, falls) and max(rises, falls) >= FEWEST_PAIRS):
                found = cls(-1 if falls > rises else 1, strict=bool(changes.all()))
        if not is_ordered or (len(variable.support) == 2 and not is_time):
            can_tell = len(variable.support) > 2 and len(adjacent) >= FEWEST_PAIRS
            return replace(found, repeats=can_tell and _labels_repeat(column, changes))
        elapsed, step = panel.times[rows] - panel.times[earlier[rows]], grid_of(variable)
        if timed:
            found = _with_drift(found, changes, elapsed * (not is_time), distance)
        steps = snap(changes - found.per_time * elapsed - found.per_row * distance, step)
        least = step or resolution(float(np.nanmax(np.abs(column))))
        steps = steps if step else np.rint(steps / least) * least
        found = replace(found, repeats=_zero_stands_out(steps, step))
        if len(adjacent) < FEWEST_PAIRS:
            return replace(found, repeats=False)
        steps, holders = steps[adjacent], panel.group[rows[adjacent]] if len(panel.sizes) > rare else adjacent
        drifts = bool(found.per_time or found.per_row)
        moves_little = _spread(steps[steps != 0]) < SMALL * _spread(column[~np.isnan(column)])
        if timed and (is_time or drifts or moves_little or (found.repeats and len(steps) >= MANY_PAIRS)):
            lows, highs = _step_classes(steps, holders, step, least, rare)
            if not found.trend:
                now = column[rows[adjacent]]
                unrelated = steps + np.random.default_rng(0).permutation(now) - now
                lows, highs = _with_open_ends(lows, highs, steps, snap(unrelated, step), least)
        elif found.repeats:
            steps = steps if timed else np.r_[steps, -steps]
            lows, highs = _classes_between(steps, np.array([0.0]), np.empty(0), step, least, (-ENDLESS, ENDLESS))
        else:
            return found
        return replace(found, step_lows=lows, step_highs=highs)

    @property
    def is_open(self) -> bool:
        """Whether a step may lead to any value, so that the value's own distribution matters."""
        return not self.step_lows or max(-self.step_lows[0], self.step_highs[-1]) >= ENDLESS

    @property
    def band(self) -> tuple[float, float] | None:
        """The range of the small steps, where there are such and jumps too."""
        inner = [(low, high) for low, high in zip(self.step_lows, self.step_highs, strict=True) if high - low < ENDLESS]
        return (inner[0][0], inner[-1][1]) if self.is_open and len(inner) > 1 else None

    def expected(self, value: Floats, elapsed: Floats, rows: Indices | int, transform: Transform) -> Floats:
        """What a value becomes by its drift alone. Both distances are negative for an earlier row."""
        if not (self.per_time or self.per_row):
            return value
        moved = value + self.per_time * elapsed + self.per_row * rows
        return settled(snap(moved, grid_of(transform.variable)), transform)


def find_final(variable: Variable, column: Floats, panel: Panel) -> tuple[float, ...]:
    is_last = panel.position == panel.sizes[panel.group] - 1
    levels, counts = np.unique(column[is_last & ~np.isnan(column)], return_counts=True)
    is_sure = (counts >= FEWEST_PAIRS) & (is_last.mean() ** counts < LEAST_CHANCE)
    return tuple(levels[is_sure & ~np.isin(levels, column[~is_last])].tolist()) if variable.support else ()


def find_carried(variables: Sequence[Variable], values: Floats, panel: Panel) -> tuple[tuple[int, int], ...]:
    """Pairs of numbers (j, k) in which j always starts where the last row's k ended, as intervals and balances do."""
    rows = np.flatnonzero(panel.position > 0)[:MOST_PAIRS_TO_COMPARE]
    now, before, carried = values[rows], values[rows - 1], []
    numbers = [j for j, variable in enumerate(variables) if variable.kind == "number" and not variable.support]
    for j in numbers:
        known = ~np.isnan(now[:, [j]] + before[:, numbers])
        always = ((now[:, [j]] == before[:, numbers]) == known).all(0)
        for k, pairs in zip(np.compress(always, numbers), known.T[always], strict=True):
            if variables[k].unit == variables[j].unit and len(np.unique(now[pairs, j])) >= FEWEST_PAIRS:
                carried += [(j, int(k))] * (not panel.is_constant(values[:, [k]])[0])
    return tuple(carried)


def resolution(largest: float) -> float:
    """A power of two beyond the noise of single precision, in which files often hold numbers such as 1/12."""
    return float(2.0 ** np.ceil(np.log2(SINGLE_PRECISION * (largest or 1))))


def settled(values: Floats, transform: Transform) -> Floats:
    """Sums that miss a common value of the variable by noise alone become that value."""
    if not isinstance(transform, NumericTransform) or transform.variable.step:
        return values
    common = np.union1d(exact_values(transform.knots, 0.0), transform.point_masses)
    if not len(common):
        return values
    closest = common[nearest(common, values)]
    return np.where(np.abs(values - closest) <= 2 * resolution(np.abs(transform.safe).max()), closest, values)


def grid_of(variable: Variable) -> float:
    return variable.step if variable.kind == "number" else 1.0


def least_change(variable: Variable, value: Floats) -> Floats:
    return np.maximum(grid_of(variable), 1e-9 * np.abs(value) + 1e-300)


def _spread(values: Floats) -> float:
    """The median absolute deviation."""
    return float(np.median(np.abs(values - np.median(values)))) if len(values) else 0.0


def _labels_repeat(column: Floats, changes: Floats) -> bool:
    shares = np.unique(column[~np.isnan(column)], return_counts=True)[1] / np.count_nonzero(~np.isnan(column))
    chance = shares @ shares
    least = max(LEAST_EXCESS_OF_REPEATS * (1 - chance), 3 * np.sqrt(chance * (1 - chance) / len(changes)))
    return bool((changes == 0).mean() - chance > least)


def _zero_stands_out(steps: Floats, step: float) -> bool:
    zeros, beside = (steps == 0).sum(), ((steps != 0) & (np.abs(steps) < 1.5 * step)).sum() / 2
    return bool(zeros > max(2 * beside + 3 * np.sqrt(beside), LEAST_SHARE_OF_A_STEP * len(steps), FEWEST_PAIRS / 2))


def _with_drift(found: Dynamics, changes: Floats, elapsed: Floats, distance: Indices) -> Dynamics:
    """A drift need not hold in most steps: a tenure grows with the time until the job changes."""
    options = [replace(found, per_row=_mode(changes / distance))]
    if elapsed.any():
        options.insert(0, replace(found, per_time=_mode(changes[elapsed > 0] / elapsed[elapsed > 0])))
    left = [np.abs(changes - option.per_time * elapsed - option.per_row * distance) for option in options]
    share, most = LEFT_BY_A_DRIFT[len(changes) >= MANY_PAIRS]
    merits = [(np.quantile(errors, share), errors.mean()) for errors in left]
    best = merits.index(min(merits))
    return options[best] if merits[best][0] < most * np.quantile(np.abs(changes), share) else found


def _mode(values: Floats) -> float:
    """The half-sample mode (Bickel and Frühwirth, 2006): the middle of the shortest half of the shortest half."""
    values = np.sort(values)
    while len(values) > FEWEST_PAIRS:
        half = len(values) // 2
        values = values[np.argmin(values[half:] - values[:-half]) :][: half + 1]
    return float(values[len(values) // 2])


def _with_open_ends(
    lows: tuple[float, ...], highs: tuple[float, ...], steps: Floats, unrelated: Floats, least: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Merge the outer classes that hardly hold more of the `steps` than of those between `unrelated` rows.

    A value that jumps so far has forgotten the last one. It is drawn from its own distribution, with its point masses.
    """

    def shares(moves: Floats) -> Floats:
        classes = np.searchsorted(lows, moves[moves != 0], side="right")
        return np.bincount(classes, minlength=len(lows) + 1)[1:] / max(len(classes), 1)

    real, chance = shares(steps), shares(unrelated)
    holds_zero = (np.array(lows) <= 0) & (np.array(highs) >= 0)
    if not len(near := np.flatnonzero(holds_zero | (real > LEAST_EXCESS_OF_STEPS * chance))):
        return lows, highs
    # Only the run of such classes that reaches to the middle.
    runs = np.split(near, np.flatnonzero(np.diff(near) > 1) + 1)
    first, last = max(runs, key=lambda run: (holds_zero[run].any(), real[run].sum()))[[0, -1]]
    below, above = bool(first > 0), bool(last < len(lows) - 1)
    return (
        (*[-ENDLESS] * below, *lows[first : last + 1], *[highs[last] + least] * above),
        (*[lows[first] - least] * below, *highs[first : last + 1], *[ENDLESS] * above),
    )


def _step_classes(
    steps: Floats, holders: Indices, step: float, least: float, rare: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each common step is a class, and the others are divided at quantiles, short of the most extreme groups'."""
    order = np.argsort(steps, kind="stable")
    steps, holders = steps[order], holders[order]
    rank = min(max(rare - 1, 0), len(np.unique(holders)) // 20)
    low, high = (float(steps[::way][np.sort(np.unique(holders[::way], return_index=True)[1])[rank]]) for way in (1, -1))
    steps = np.clip(steps, low, high)
    distinct, counts = np.unique(steps, return_counts=True)
    points = distinct[counts >= max(LEAST_SHARE_OF_A_STEP * len(steps), rare, 2)]
    others = steps[~np.isin(steps, points)]
    classes = min(MOST_STEP_CLASSES, len(others) // PAIRS_PER_CLASS)
    # Narrower classes in the tails, where steps lie further apart.
    shares = np.sin(np.linspace(0, np.pi / 2, classes + 1)[1:-1]) ** 2
    cuts = np.quantile(others, shares) if len(shares) else shares
    return _classes_between(steps, points, cuts, step, least, (low, high))


def _classes_between(
    steps: Floats, points: Floats, cuts: Floats, step: float, least: float, ends: tuple[float, float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The closed intervals, on the grid, into which the points and cuts divide the steps. None is empty."""
    cuts = snap(cuts, step)
    lows = np.unique(
        snap(np.r_[ends[0], points, points + least, cuts[~np.isin(cuts, points)]], step * (abs(ends[0]) < ENDLESS))
    )
    lows = lows[(lows >= ends[0]) & (lows <= ends[1])]
    highs = np.where(np.isin(lows, points), lows, np.r_[snap(lows[1:] - least, step), ends[1]])
    held = np.unique(np.searchsorted(lows, steps + least / 4, side="right") - 1)
    return tuple(lows[held].tolist()), tuple(np.maximum(highs, lows)[held].tolist())
