"""What `given=` asks of synthetic rows: values, ranges and shares. All three end as cells that are known."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from missdiff.apportionment import apportion
from missdiff.errors import MissDiffError
from missdiff.frames import to_pandas
from missdiff.schema.table import Schema
from missdiff.schema.variable import Flags, Floats
from missdiff.settings import check_count

if TYPE_CHECKING:
    from missdiff.fit import FittedState
    from missdiff.fitted import FittedTable

MOST_STRATA = 1000
FEWEST_PROPOSALS, PROPOSED_CELLS, PROPOSALS_PER_ROW = 4000, 4_000_000, 10
FEWEST_ACCEPTED, LUCK = 20, 4  # the search ends once it is this far behind the pace that would give so many
SHARE_TOLERANCE = 0.011  # so that 0.33, 0.33 and 0.33 add up

type Complete = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Region:
    """The values of one variable from `low` to `high`, but for those in the `excluded` regions."""

    variable: int
    text: str
    low: float = -math.inf
    high: float = math.inf
    excluded: tuple["Region", ...] = ()
    along: tuple[tuple[int, float], ...] = ()  # the other variables that a multi-select answer fixes, with their values

    def contains(self, rows: Floats) -> Flags:
        inside = (rows[:, self.variable] >= self.low) & (rows[:, self.variable] <= self.high)
        return np.asarray(np.all([inside, *(~region.contains(rows) for region in self.excluded)], 0))


class Margin(NamedTuple):
    """One entry of `given`. A single value or range has the share 1."""

    regions: list[Region]
    shares: Floats


def conditions(learned: "FittedState", n: int | None, given: Any, rng: np.random.Generator) -> Floats:
    """The rows to complete: NaN wherever `given` says nothing."""
    if n is not None:
        check_count("The number of rows", n, least=0)
    schema, structure, count = learned.schema, learned.structure, learned.rows if n is None else n
    if given is None or (isinstance(given, Mapping) and not given):
        return np.full((count, len(structure.variables)), np.nan)

    def extended(values: Floats) -> Floats:
        structure.check(known := structure.extend(values, "sample"))
        return known

    def complete(values: Floats) -> Floats:
        return structure.finish(learned.draw(extended(values), rng))

    if isinstance(given, Mapping):
        return extended(known_cells(schema, given, count, complete, rng))
    frame = to_pandas(given)[0]
    if n is not None and len(frame) not in (1, n):
        raise MissDiffError(f"{n} rows were asked for, but `given` has {len(frame)}. Leave out the number.")
    known = extended(schema.encode_partial(frame))
    return np.repeat(known, n, 0) if n is not None and len(known) == 1 else known


def known_cells(
    schema: Schema, given: Mapping[Hashable, Any], count: int, complete: Complete, rng: np.random.Generator
) -> Floats:
    """`count` rows with a value for each variable in `given`. `complete` draws the other cells of such rows."""
    margins = [margin for name, wanted in given.items() if (margin := margin_of(schema, name, wanted))]
    strata = list(itertools.islice(itertools.product(*(margin.regions for margin in margins)), MOST_STRATA + 1))
    if len(strata) > MOST_STRATA:
        raise MissDiffError(f"The shares make over {MOST_STRATA:,} combinations. Give a table of partial rows instead.")
    width, counts = len(schema.variables), np.array([count])
    if split := [margin for margin in margins if len(margin.regions) > 1]:
        joint = np.ones([len(margin.regions) for margin in split])
        if len(split) > 1:
            common = [margin.regions[0] for margin in margins if len(margin.regions) == 1]
            rows = complete(_draw_within(common, max(FEWEST_PROPOSALS, 50 * len(strata)), width, complete, rng))
            inside = itertools.product(*([region.contains(rows) for region in margin.regions] for margin in split))
            joint = np.reshape([np.all(cell, 0).sum() for cell in inside], joint.shape).astype(float)
        counts = apportion(joint, [margin.shares for margin in split], count).ravel()
    parts = [
        _draw_within(stratum, size, width, complete, rng)
        for stratum, size in zip(strata, counts, strict=True)
        if size or not count
    ]
    return rng.permutation(np.concatenate(parts)) if split else parts[0]


def _draw_within(
    regions: Sequence[Region], count: int, width: int, complete: Complete, rng: np.random.Generator
) -> Floats:
    """Draws of the regions' variables from p(x₁, x₂, … | x₁ ∈ R₁, x₂ ∈ R₂, …), by sequential rejection.

    Each step resamples the draws so far, draws the next variable given them, and keeps those that fall in its
    region. That weighs a draw by P(x₂ ∈ R₂ | x₁), as the conditional distribution does, and the cost is
    Σ 1 / P(Rᵢ) where rejecting whole rows would take the product.
    """
    pool = np.full((1, width), np.nan)
    for region in regions:
        if region.low == region.high:
            for variable, value in ((region.variable, region.low), *region.along):
                pool[:, variable] = value
    batch = max(FEWEST_PROPOSALS, count)
    for region in (region for region in regions if region.low < region.high and count):
        accepted, batches = np.empty((0, width)), max(PROPOSALS_PER_ROW, PROPOSED_CELLS // (batch * width))
        for done in range(1, batches + 1):
            rows = pool[rng.integers(len(pool), size=batch)]
            rows[:, region.variable] = complete(rows)[:, region.variable]
            accepted = np.concatenate([accepted, rows[region.contains(rows)]])
            is_hopeless = (len(accepted) + LUCK) * batches < FEWEST_ACCEPTED * done
            if is_hopeless or len(accepted) >= max(count, 10 * FEWEST_ACCEPTED):
                break
        if len(accepted) < FEWEST_ACCEPTED:
            asked = " and ".join(region.text for region in regions)
            advice = "Make the shares add up to 1" if region.excluded else "Widen the range, or give one value"
            raise MissDiffError(f"The model makes almost no rows with {asked}. {advice}.")
        pool = accepted
    return pool[np.arange(count) % len(pool)]


def margin_of(schema: Schema, name: Hashable, wanted: Any) -> Margin | None:
    """None where nothing is asked."""
    if not isinstance(wanted, Mapping):
        return Margin([region], np.ones(1)) if (region := _region(schema, name, wanted)) else None
    if not wanted or not all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in wanted.values()):
        raise MissDiffError(f'The shares of {name!r} must be numbers from 0 to 1, as in {{"Yes": 0.3, "No": 0.7}}.')
    schema.variable_named(name)  # refuses a column of several variables
    regions = [region for value in wanted if (region := _region(schema, name, value))]
    if len(regions) < len(wanted):
        raise MissDiffError(f"A gap cannot have a share of {name!r}. For gaps, pass gaps=True.")
    for first, second in itertools.pairwise(sorted(regions, key=lambda region: region.low)):
        if second.low <= first.high:
            raise MissDiffError(f"{first.text} and {second.text} overlap, so they cannot have a share each.")
    shares = [float(share) for share in wanted.values()]
    if (rest := 1 - sum(shares)) < -SHARE_TOLERANCE:
        raise MissDiffError(f"The shares of {name!r} add up to {sum(shares):g}, which is more than 1.")
    if rest > SHARE_TOLERANCE or (rest > 1e-9 and len(shares) == 1):
        regions.append(Region(regions[0].variable, f"any other {name}", excluded=tuple(regions)))
        shares.append(rest)
    return Margin(regions, np.array(shares) / sum(shares))


def _region(schema: Schema, name: Hashable, wanted: Any) -> Region | None:
    if isinstance(wanted, slice) and wanted.step is None:
        return _range(schema, name, wanted.start, wanted.stop)
    if isinstance(wanted, pd.Interval) and schema.variables[schema.variable_named(name)].kind == "number":
        return _range(schema, name, wanted.left, wanted.right, wanted.open_left, wanted.open_right)
    if not pd.api.types.is_scalar(wanted):
        raise MissDiffError(
            f"given[{name!r}] must be one value, a range such as slice(18, 65), or shares such as "
            '{"Yes": 0.3, "No": 0.7}. For a value per row, pass a table.'
        )
    (row,) = schema.encode_partial(pd.DataFrame([{name: wanted}]))
    if np.isnan(row).all():
        return None
    (variable, value), *along = ((int(j), row[j]) for j in np.flatnonzero(~np.isnan(row)))
    return Region(variable, f"{name} = {wanted}", value, value, along=tuple(along))


def _range(
    schema: Schema, name: Hashable, start: Any, stop: Any, open_low: bool = False, open_high: bool = False
) -> Region:
    variable = schema.variable_named(name)
    if schema.variables[variable].kind == "category":
        raise MissDiffError(f"The labels of {name!r} have no order, and so no range. Give one label, or shares.")
    low = -math.inf if start in (None, -math.inf) else schema.value_of(variable, start)
    high = math.inf if stop in (None, math.inf) else schema.value_of(variable, stop)
    low, high = (math.nextafter(low, math.inf) if open_low else low), (math.nextafter(high, low) if open_high else high)
    text = f"{name}{f' from {start}' * (start is not None)}{f' up to {stop}' * (stop is not None)}"
    if low > high:
        raise MissDiffError(f"The range of {text} is empty. Put its lower end first.")
    return Region(variable, text, low, high)


def beyond_the_range(learned: "FittedTable", known: Floats) -> Flags:
    """For each variable, whether a given value lies outside those that the model can draw."""
    low, high = np.array([transform.span(protect=False) for transform in learned.transforms]).T
    return np.asarray(((known < low) | (known > high)).any(0))
