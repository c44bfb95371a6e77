"""Finds the columns that hold a part of a date: its year, month, day, weekday, hour and so on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.rules.calendar import DAY, HOUR, PART_NAMES, offsets, part_named
from missdiff.rules.derived import Clock, DatePart
from missdiff.rules.discovery.evidence import entropy, evidence_threshold, extents, subsample
from missdiff.schema.quantity import Quantity
from missdiff.schema.table import Schema
from missdiff.schema.times import Times
from missdiff.schema.variable import Floats, Indices, Variable

MAX_DATES = 20
SCREEN_ROWS = 2000
ZONE_ROWS = 100
# With more codes than a month has days, a lookup would only memorise the table.
MOST_LOOKED_UP = 31
# One zone for each common way to change the clocks, and then those that never do.
ZONES = (
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *(f"America/{city}" for city in ("Mexico_City", "Sao_Paulo", "Santiago")),
    *(f"Europe/{city}" for city in ("London", "Paris", "Athens", "Moscow")),
    *("Asia/Jerusalem", "Asia/Kolkata", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
    *(f"Etc/GMT{hours:+d}" for hours in range(-13, 12) if hours),
)


def find_date_parts(values: Floats, schema: Schema, columns: Sequence[int]) -> list[DatePart]:
    """For each column, at most one date that it is a part of."""
    variables, clocks = schema.variables, own_clocks(schema)
    dates = [j for j in columns if j in clocks and not variables[j].support][:MAX_DATES]
    others = [j for j in columns if j not in clocks and not variables[j].unit]
    threshold = evidence_threshold(len(dates) * len(others) * len(PART_NAMES) * len(ZONES))
    rules: list[DatePart] = []
    for date in dates:
        dated = np.flatnonzero(clocks[date].covers(values[:, date]))
        if not len(dated):
            continue
        sample = values[subsample(dated, SCREEN_ROWS)]
        readings = [
            list(_parts_of(clock, values, sample, variables, others, threshold))
            for clock in _clocks_to_try(clocks[date], sample, variables, others)
        ]
        best = max(readings, key=len)
        others = [j for j in others if all(rule.variable != j for rule in best)]
        rules += best
    return rules


def fit_date_part(values: Floats, schema: Schema, date: int, zone: str, part: str, j: int) -> DatePart:
    """A declared part, with the commonest value at each code. With no zone it is read in UTC or the date's own."""
    own, variables, rules = own_clocks(schema).get(date), schema.variables, []
    if own is None or variables[date].support or variables[j].unit:
        raise MissDiffError("it needs a column of many different dates, and a column of numbers or labels.")
    for clock in (replace(own, zone=name) for name in ([zone] if zone else ["", own.zone])):
        try:
            codes = clock.codes(values[:, date], part)
        except (KeyError, ValueError, OSError) as error:
            raise MissDiffError(f"{zone!r} is no time zone. Name one as in America/New_York.") from error
        pairs = pd.DataFrame({"code": codes, "value": values[:, j]})[codes >= 0].value_counts().reset_index()
        modes = pairs.drop_duplicates("code")
        if rule := _mapping(clock, part, j, variables[j], modes["code"].to_numpy(), modes["value"].to_numpy()):
            rules.append(rule)
    if not rules:
        raise MissDiffError(f"{variables[j].name} is neither that part plus a constant, nor a fixed set of values.")
    return min(rules, key=lambda rule: rule.broken(values, variables).sum())


def own_clocks(schema: Schema) -> dict[int, Clock]:
    """For each date that counts in seconds, the clock by which its column shows it."""
    encoders = schema.encoders
    return {
        j: Clock(j, int(scale.offset), "" if scale.wall_clock else getattr(scale.arrow_type, "tz", None) or "")
        for j, scale in enumerate(encoder.scale if isinstance(encoder, Quantity) else None for encoder in encoders)
        if isinstance(scale, Times) and scale.content == "date" and not scale.months
    }


def _clocks_to_try(own: Clock, sample: Floats, variables: Sequence[Variable], columns: Sequence[int]) -> list[Clock]:
    """The date's own clock, UTC, and the first zones whose hour some column holds."""
    clocks = list(dict.fromkeys([own, replace(own, zone="")]))
    if variables[own.variable].step >= DAY:
        return clocks
    utc = sample[:, own.variable].astype(np.intp) + own.origin
    for j in (j for j in columns if variables[j].kind == "number"):
        hours = sample[:, j]
        rows = np.flatnonzero(~np.isnan(hours))[:ZONE_ROWS]
        ahead = np.unique((hours[rows] - utc[rows] // HOUR) % 24)
        if len(np.unique(hours[rows])) > 4 and len(ahead) <= 3 and ahead.any():
            fitting = (z for z in ZONES if ((utc[rows] + offsets(utc[rows], z)) // HOUR % 24 == hours[rows]).all())
            clocks += [replace(own, zone=zone) for zone in islice(fitting, 2)]
    return clocks


def _parts_of(
    clock: Clock,
    values: Floats,
    sample: Floats,
    variables: Sequence[Variable],
    columns: Sequence[int],
    threshold: float,
) -> Iterator[DatePart]:
    remaining = list(columns)
    for part in PART_NAMES:
        codes = clock.codes(sample[:, clock.variable], part)
        _, lows, highs = extents(codes, sample[:, remaining])
        for j in [remaining[k] for k in np.flatnonzero(~(lows < highs).any(axis=0))]:
            if rule := _verify(clock, part, j, values, variables[j], threshold):
                remaining.remove(j)
                yield rule


def _verify(clock: Clock, part: str, j: int, values: Floats, variable: Variable, threshold: float) -> DatePart | None:
    codes = np.where(np.isnan(values[:, j]), -1, clock.codes(values[:, clock.variable], part))
    seen, lows, highs = extents(codes, values[:, j])
    if len(seen) < 2 or (lows < highs).any() or not (rule := _mapping(clock, part, j, variable, seen, lows)):
        return None
    shifted = variable.kind == "number" and (np.diff(rule.value_at) == 1).all()
    if not shifted and (len(seen) > MOST_LOOKED_UP or part in ("day of year", "week")):
        return None
    cells = values[codes >= 0, j]
    return rule if (len(cells) - (1 if shifted else len(seen))) * entropy(cells) >= threshold else None


def _mapping(clock: Clock, part: str, j: int, variable: Variable, codes: Indices, cells: Floats) -> DatePart | None:
    """The part plus a constant, or else a lookup table that leaves out the withheld values."""
    numbers = part_named(part).numbers
    shifts = np.unique(cells - numbers[codes])
    if variable.kind == "number" and len(shifts) == 1 and shifts[0] % 1 == 0:
        return DatePart(clock, part, j, numbers + shifts[0])
    value_at = np.full(len(numbers), np.nan)
    value_at[codes] = np.where(np.isin(cells, np.delete(variable.support, list(variable.withheld))), cells, np.nan)
    return None if np.isnan(value_at).all() else DatePart(clock, part, j, value_at)
