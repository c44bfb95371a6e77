"""A column of measurements, some of which are only known to lie beyond a detection limit."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from missdiff.privacy.rarity import Rarity
from missdiff.schema import grid
from missdiff.schema.cells.bounds import SIGNS, split_signs
from missdiff.schema.quantity import Quantity
from missdiff.schema.scales import Numbers, Scale
from missdiff.schema.series import as_text, holds, put, without_categories
from missdiff.schema.variable import Floats, Variable

FEWEST_STEPS_BELOW_A_LIMIT = 30


@dataclass(frozen=True)
class Limit:
    """A limit that synthetic rows show.

    Attributes:
        sign: As it is typed before the number.
        share: Of the rows beyond it that no stricter limit hides, those that it does.
    """

    sign: str
    value: float
    share: float


class _Cells(NamedTuple):
    signs: np.ndarray  # as typed, and "" for a measurement or a missing value
    numbers: Floats

    @property
    def sides(self) -> Floats:
        return _sides(self.signs)

    @property
    def values(self) -> Floats:
        return _just_beyond(self.numbers, self.sides)


@dataclass(frozen=True)
class Censored(Quantity):
    """A censored cell's value is the float next to its limit, so that it counts as observed and is told from the limit.

    Whatever needs a value from the tail draws one within the `bounds`.
    """

    limits: tuple[Limit, ...] = ()

    @classmethod
    def of(cls, name: str, series: pd.Series, scale: Scale, rarity: Rarity) -> Quantity:
        """The step is made fine enough to leave room below a limit such as <0.1 among 0.1, 0.2 and 0.3."""
        cells = _read(series, scale, name)
        observed, sides = ~np.isnan(cells.numbers), cells.sides
        if rarity.is_sparse(observed):
            return cls(Quantity.learn(name, scale, cells.numbers, rarity).variable, scale)
        step = grid.step_of(np.unique(cells.numbers[observed]))
        lowest = cells.numbers[(sides < 0) & (cells.numbers > 0)].min(initial=np.inf)
        while lowest < FEWEST_STEPS_BELOW_A_LIMIT * step:
            step = round(step / 10, 15)
        return cls(Variable(name, "number", step=step, unit=scale.unit), scale, limits=_limits(cells, rarity))

    def redact(self) -> Self:
        plain = super().redact()
        return replace(self, variable=plain.variable, redacted=plain.redacted)

    def encode(self, series: pd.Series) -> Floats:
        return _read(series, self.scale, self.variable.name).values

    def bounds(self, series: pd.Series) -> Floats:
        """The lowest and highest value that each censored cell may have, and NaN for the others: (2, rows)."""
        cells = _read(series, self.scale, self.variable.name)
        sides, step = cells.sides, self.variable.step
        ends = grid.snap(cells.numbers, step) if step else cells.values
        is_strict = np.isin(cells.signs, [sign for sign in set(cells.signs) if sign.strip() in ("<", ">")])
        passes = np.where(is_strict, sides * (ends - cells.numbers) <= 0, sides * (ends - cells.numbers) < 0)
        ends = np.where(passes, grid.snap(ends + sides * step, step), ends)
        bounds = np.array([np.where(sides < 0, -np.inf, ends), np.where(sides > 0, np.inf, ends)])
        return np.where(sides != 0, bounds, np.nan)

    def as_reported(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Synthetic values, censored as the real ones were."""
        shown, is_open = values.copy(), ~np.isin(values, self._markers())
        for limit, marker in zip(self.limits, self._markers(), strict=True):
            beyond = np.sign(marker - limit.value) * (values - limit.value)
            is_hidden = (beyond >= 0 if SIGNS[limit.sign.strip()].endswith("=") else beyond > 0) & is_open
            is_hidden &= rng.random(len(values)) < limit.share
            shown[is_hidden], is_open = marker, is_open & ~is_hidden
        return shown

    def decode(self, values: Floats) -> pd.Series:
        cells = super().decode(values)
        for limit, marker in zip(self.limits, self._markers(), strict=True):
            if (rows := values == marker).any():
                cells = put(cells, rows, limit.sign + cells[rows])
        return cells

    def fill(self, series: pd.Series, values: Floats) -> pd.Series:
        """Censored cells are filled too. A column that holds numbers beside its text gets numbers."""
        is_drawn = ~np.isnan(values) & (_read(series, self.scale, self.variable.name).sides != 0)
        if is_drawn.any() and not self.redacted:
            series = without_categories(series).mask(is_drawn)
        plain = Quantity(self.variable, self.scale, self.redacted)
        if series.dtype == object and pd.api.types.infer_dtype(series) not in ("string", "empty"):
            return replace(plain, scale=Numbers(np.dtype(float))).fill(self.measured(series), values)
        return plain.fill(series, values)

    def measured(self, series: pd.Series) -> pd.Series:
        """The column as numbers, which are missing where a cell is censored."""
        cells = _read(series, self.scale, self.variable.name)
        return pd.Series(np.where(cells.sides == 0, cells.numbers, np.nan), series.index, name=series.name)

    def _markers(self) -> Floats:
        signs = np.array([limit.sign for limit in self.limits], dtype=object)
        return _just_beyond(np.array([limit.value for limit in self.limits]), _sides(signs))


def has_bounds(series: pd.Series) -> bool:
    """Whether any cell is written as a bound."""
    return holds(series) == "text" and any(split_signs(as_text(series))[0].unique().to_pylist())


def _read(series: pd.Series, scale: Scale, name: str) -> _Cells:
    series = without_categories(series)
    if holds(series) != "text":
        return _Cells(np.full(len(series), "", object), scale.read(series, name))
    signs, rest = split_signs(as_text(series))
    return _Cells(signs.to_numpy(zero_copy_only=False), scale.read(rest.to_pandas(), name))


def _sides(signs: np.ndarray) -> Floats:
    """-1 for a value below its limit, 1 for one above, and 0 for a measurement."""
    codes, distinct = pd.factorize(signs)
    sides = [(1.0 if ">" in SIGNS[sign.strip()] else -1.0) if sign else 0.0 for sign in distinct]
    by_cell: Floats = np.take(sides, codes)
    return by_cell


def _just_beyond(numbers: Floats, sides: Floats) -> Floats:
    return np.where(sides == 0, numbers, np.nextafter(numbers, np.copysign(np.inf, sides)))


def _limits(cells: _Cells, rarity: Rarity) -> tuple[Limit, ...]:
    """The strictest first. The shares are Kaplan and Meier's hazards, with the limits in the place of times."""
    values, sides = cells.values, cells.sides
    codes, markers = pd.factorize(np.where(sides == 0, np.nan, values))
    limits, ordered = [], np.sort(values[~np.isnan(values)])
    for code in np.flatnonzero(~rarity.of(codes, len(markers))):
        rows = np.flatnonzero(codes == code)
        sign, side, marker = cells.signs[rows[0]], sides[rows[0]], markers[code]
        beyond = (
            np.searchsorted(ordered, marker, "right") if side < 0 else len(ordered) - np.searchsorted(ordered, marker)
        )
        limits.append((side * marker, Limit(sign, float(cells.numbers[rows[0]]), float(len(rows) / beyond))))
    return tuple(limit for _, limit in sorted(limits, key=lambda pair: pair[0]))
