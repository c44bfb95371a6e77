"""What each column is: from the user's word, its name and its dtype, and for text from a noisy vote of its cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from missdiff.dp import margins
from missdiff.dp.cells import (
    SPELLINGS,
    Reading,
    TypedNumbers,
    TypedTimes,
    WrittenNumbers,
    as_texts,
    content_of,
    from_text,
    is_filled,
)
from missdiff.dp.ledger import noise_sd
from missdiff.dp.margins import Allowance, LabelMargin, NumberMargin
from missdiff.dp.people import is_key
from missdiff.errors import MissDiffError
from missdiff.schema.labels import OTHER
from missdiff.schema.selections import MULTI_SELECT
from missdiff.schema.series import factorize
from missdiff.schema.variable import Floats, Indices

VOTE = 0.15  # in the units of margins.py
UNMODELLED = ("identifier", "text", "ignore")
_READ_AS = {
    "number": ("number",),
    "date": ("date", "dmy", "mdy"),
    "ymd": ("date",),
    "dmy": ("date", "dmy"),
    "mdy": ("date", "mdy"),
}
_FEW_CODES = 20
_MOST_WORDS, _LEAST_LABELLED_SHARE = 0.1, 0.2


@dataclass(frozen=True)
class Plan:
    """The public facts about a column.

    Attributes:
        dtype: For a categorical, that of its categories. Their list is no public fact.
        kind: As `columns=` declares it. None leaves it to the vote.
        readings: The ways in which its cells may be numbers or dates.
        labels: Its labels as `as_texts` spells them, if they are public.
    """

    name: str
    dtype: Any
    categorical: bool
    kind: str | None
    readings: tuple[Reading, ...] = ()
    labels: list[str] | None = None
    bounds: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, name: str, dtype: Any, kind: str | None, given: Any) -> "Plan":
        content, (labels, bounds) = content_of(dtype), _read_bounds(name, given)
        categorical = content == "labels"
        plan = cls(name, dtype.categories.dtype if categorical else dtype, categorical, kind, (), labels, bounds)
        if kind in UNMODELLED:
            return plan
        if content in ("nested", "bytes", "period", "other"):
            return replace(plan, kind="ignore")
        if content == "boolean":
            return replace(plan, kind="category", labels=as_texts(pd.Series([False, True])).tolist())
        if not kind and bounds:
            kind = "number" if isinstance(bounds[0], Real) else "date"
        elif not kind and (labels or categorical or is_key(name)):
            kind = "ordinal" if getattr(dtype, "ordered", False) else "category"
        readings = SPELLINGS
        if content not in ("text", "labels"):
            readings = (TypedNumbers(dtype) if content in ("number", "decimal") else TypedTimes(dtype),)
        if kind:
            readings = tuple(reading for reading in readings if reading.kind in _READ_AS.get(kind, ()))
        if (labels and readings) or (not readings and (bounds or kind in _READ_AS)):
            raise MissDiffError(f"Column {name!r} has the type {plan.dtype}, which does not fit its kind or bounds.")
        return replace(plan, kind=readings[0].kind if len(readings) == 1 else kind, readings=readings)

    @property
    def usual_cost(self) -> float:
        if self.kind in UNMODELLED:
            return 0
        return (
            VOTE * (len(self.readings) > 1) + margins.USUAL_COST["numbers" if self.kind and self.readings else "labels"]
        )


def _read_bounds(name: str, given: Any) -> tuple[list[str] | None, tuple[Any, Any] | None]:
    """A pair of numbers or dates is a range. Any other collection lists the labels."""
    if given is None:
        return None, None
    if isinstance(given, Sequence | set | frozenset) and not isinstance(given, str) and given:
        if isinstance(given, set | frozenset) or len(given) != 2:
            return sorted(set(as_texts(pd.Series(list(given), dtype=object)).dropna())), None
        try:
            low, high = map(_as_number, given)
        except TypeError, ValueError:
            return _read_bounds(name, set(given))
        if low < high:
            return None, (given[0], given[1])
    raise MissDiffError(
        f"The bounds of {name!r} must be a lowest and a highest value, as in (0, 120), or a set of labels, as in "
        f'{{"F", "M"}}, not {given!r}.'
    )


def _as_number(bound: Any) -> float:
    if isinstance(bound, Real):
        return float(bound)
    if isinstance(bound, str):
        return float(pd.to_datetime(bound, format="%Y-%m-%d").timestamp())
    return float(bound.total_seconds() if hasattr(bound, "total_seconds") else pd.Timestamp(bound).timestamp())


@dataclass(frozen=True)
class Column:
    """What is released about a column. Without a margin it is not modelled."""

    plan: Plan
    kind: str
    margin: LabelMargin | NumberMargin | None = None
    reading: Reading | None = None

    @property
    def ordered(self) -> bool:
        return self.kind not in ("category", MULTI_SELECT)

    @property
    def is_whole(self) -> bool:
        """Whether it holds neither fractions nor dates."""
        return not isinstance(self.margin, NumberMargin) or (self.kind == "number" and self.margin.step >= 1)

    def cells(self, atoms: Indices, rng: np.random.Generator, *, as_numbers: bool = False) -> pd.Series:
        """With `as_numbers`, numbers that were read from text are not spelled again."""
        if isinstance(self.margin, NumberMargin) and self.reading:
            values = self.margin.draw(atoms, rng)
            return pd.Series(values).convert_dtypes() if as_numbers else self.reading.write(values)
        assert isinstance(self.margin, LabelMargin)
        return pd.Series([from_text(label) for label in self.margin.labels], dtype=object).take(atoms)


def measure_column(
    plan: Plan, series: pd.Series, allowance: Allowance, untyped: bool
) -> tuple[Column, Indices, Indices]:
    """The released column; and, still real, each person's atom and the rank of their exact value, or -1."""
    if plan.kind in UNMODELLED:
        ranks = pd.factorize(as_texts(series), sort=True)[0]
        return Column(plan, str(plan.kind)), ranks, ranks
    is_typed = len(plan.readings) == 1 and content_of(series.dtype) not in ("text", "labels")
    texts = None if is_typed else as_texts(series)
    reading = plan.readings[0] if texts is None else _vote(plan, texts, allowance)
    if reading:
        values = _within_bounds(plan, reading, reading.read(series if texts is None else texts.str.strip()))
        numbers = margins.measure_numbers(values, reading.steps, _bounds(plan, reading), allowance)
        exact = pd.factorize(values, sort=True)[0]
        if numbers.counts.sum() < (allowance.people - numbers.missing) / 2 or not len(numbers.counts):
            return Column(plan, "ignore"), exact, exact
        is_digits = isinstance(reading, WrittenNumbers) and reading.is_bare and not untyped and not plan.kind
        if texts is not None and is_digits and (codes := _as_codes(numbers)):
            return Column(plan, "category", codes), codes.atoms_of(texts), exact
        if isinstance(reading, WrittenNumbers) and not reading.is_bare and numbers.step == 0.01:
            reading = WrittenNumbers(replace(reading.spelling, places=2))
        return Column(plan, reading.kind, numbers, reading), numbers.atoms_of(values), exact
    assert texts is not None
    margin, exact = margins.measure_labels(texts, plan.labels, allowance), pd.factorize(texts, sort=True)[0]
    named = np.array([label != OTHER for label in margin.labels], dtype=bool)
    if margin.counts[named].sum() <= _LEAST_LABELLED_SHARE * margin.counts.sum():
        return Column(plan, "identifier" if margin.labels else "ignore"), exact, exact
    margin = _in_order(margin, plan, series.dtype)
    return Column(plan, plan.kind or "category", margin), margin.atoms_of(texts), exact


def _vote(plan: Plan, texts: pd.Series, allowance: Allowance) -> Reading | None:
    """The spelling of the column, or None for labels. Each cell votes for the first that reads it, or is a word."""
    if not plan.readings:
        return None
    codes, distinct = factorize(texts.str.strip())
    readable = [~np.isnan(reading.read(distinct)) for reading in plan.readings]
    votes = np.select([*readable, is_filled(distinct)], range(len(readable) + 1), -1)
    rho = VOTE * allowance.rho
    *counts, words = allowance.ledger.histogram("kinds", np.append(votes, -1)[codes], len(readable) + 1, rho)
    clear, best = 4 * noise_sd(rho), int(np.argmax(counts))
    if counts[best] < clear:
        return plan.readings[0] if plan.kind else None
    # 1 is also a number with a decimal comma, and 01/01/1970 a date with the month first, if others show that.
    example = as_texts(plan.readings[best].write(np.zeros(1)))
    alike = [at for at, n in enumerate(counts) if n >= clear and not np.isnan(plan.readings[at].read(example)[0])]
    if not plan.kind and words > max(0.75 * clear, _MOST_WORDS * sum(counts[at] for at in alike)):
        return None
    return plan.readings[max(alike, default=best)]


def _as_codes(numbers: NumberMargin) -> LabelMargin | None:
    """A few whole numbers that were kept as text are labels, and those between them may not exist."""
    common = numbers.widths == 0
    rest = numbers.counts[~common].sum()
    if numbers.step < 1 or common.sum() > _FEW_CODES or rest > numbers.counts.sum() / 2:
        return None
    labels = [f"{code:.0f}" for code in numbers.lows[common]] + [OTHER] * bool(rest)
    counts = np.append(numbers.counts[common], rest)[: len(labels)]
    return LabelMargin(counts, numbers.missing, numbers.sd, labels)


def _bounds(plan: Plan, reading: Reading) -> tuple[float, float]:
    low, high = np.clip([_as_number(bound) for bound in plan.bounds or reading.limits], *reading.limits)
    return float(low), float(high)


def _within_bounds(plan: Plan, reading: Reading, values: Floats) -> Floats:
    return np.where(np.isfinite(values), np.clip(values, *_bounds(plan, reading)), np.nan)


def _in_order(margin: LabelMargin, plan: Plan, dtype: Any) -> LabelMargin:
    """The labels in their own order. Only text can say OTHER, so elsewhere the rest become missing values."""
    ranks: Mapping[str, Any] = {}
    if getattr(dtype, "ordered", False):
        ranks = {label: rank for rank, label in enumerate(as_texts(pd.Series(dtype.categories)))}
    cells = {label: from_text(label) for label in margin.labels if label != OTHER}
    labels = sorted(cells, key=lambda x: (ranks.get(x, -1), cells[x] if isinstance(cells[x], Real) else 0, x))
    counts, missing = dict(zip(margin.labels, margin.counts, strict=True)), margin.missing
    if OTHER in counts and all(isinstance(cell, str) for cell in cells.values()):
        labels.append(OTHER)
    else:
        missing += counts.get(OTHER, 0)
    return replace(margin, labels=labels, counts=np.array([counts[label] for label in labels]), missing=missing)
