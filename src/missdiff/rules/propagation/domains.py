"""A variable's domain in each row: an interval, a set of segments of its lattice, or both.

Sets are bits in words of shape (words, rows). An array that is the same for all rows keeps a length of 1 along
them, so that a variable which no known cell has reached costs next to nothing.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from missdiff.rules.derived import ROUNDING, DatePart
from missdiff.rules.relations import Linear, Pairing, Rule, spacing
from missdiff.schema.variable import Flags, Floats, Variable

type Bits = NDArray[np.uint32]
WORD = 32


def pack(flags: Flags) -> Bits:
    """(rows, segments) flags as (words, rows) bits."""
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % WORD)))
    return np.ascontiguousarray(np.packbits(np.ascontiguousarray(padded), axis=1, bitorder="little").view("<u4").T)


def unpack(bits: Bits, segments: int) -> Flags:
    octets = np.ascontiguousarray(bits.T, dtype="<u4").view(np.uint8)
    return np.unpackbits(octets, axis=1, count=segments, bitorder="little").view(bool)


class Lattice:
    """The values of one variable: its support, or its grid divided into segments at the cuts that rules make."""

    def __init__(self, variable: Variable, cuts: Iterable[float], step: float, usual: Floats, finest: float) -> None:
        """`finest` is the least step among the variables that it is compared with, as a day may be with a second."""
        self.variable, self.is_positive, span = variable, bool(usual[0] > 0), usual[1] - usual[0]
        self.step = 0.0 if variable.support else step
        self.span = span if 0 < span < np.inf else 1.0
        # Arithmetic may miss a value of the support or the grid by this much.
        self.slack = 1e-3 * min(self.step or spacing(variable), finest)
        if variable.support:
            self.starts = self.ends = np.array(variable.support)
        else:
            points = np.array(sorted(cuts))
            starts = np.append(-np.inf, np.column_stack([points, self.above(points, strict=True)]))
            ends = np.append(np.column_stack([self.below(points, strict=True), points]), np.inf)
            inhabited = self.above(starts) <= self.below(ends)
            self.starts, self.ends = starts[inhabited], ends[inhabited]
        self.size = len(self.starts)
        self.everything = pack(np.ones((1, self.size), bool))

    @cached_property
    def _first(self) -> Bits:
        """The first k segments, for each k."""
        return pack(np.tri(self.size + 1, self.size, -1, dtype=bool))

    def above(self, bound: Floats, *, strict: bool = False) -> Floats:
        """A lower bound moved up to the first value of the grid that keeps it."""
        if self.step:
            return np.ceil((bound + (self.slack if strict else -self.slack)) / self.step) * self.step
        if not strict:
            return bound
        if self.slack:
            return bound + 2 * self.slack
        # Far enough to survive a cast to float32, yet small beside the column's spread.
        margin = np.clip(np.abs(bound) * 2.0**-22, 1e-12 * self.span, 1e-6 * self.span)
        return np.maximum(bound + margin, np.where(np.isfinite(bound), np.nextafter(bound, np.inf), bound))

    def below(self, bound: Floats, *, strict: bool = False) -> Floats:
        return -self.above(-bound, strict=strict)

    def inside(self) -> Floats:
        """One value of each segment."""
        return np.where(np.isfinite(self.starts), self.starts, self.ends)

    def between(self, low: Floats, high: Floats) -> Bits:
        first = np.searchsorted(self.ends, low - self.slack)
        stop = np.searchsorted(self.starts, high + self.slack, side="right")
        if not (self.step or self.variable.support):
            # Between a cut and the next segment lies a margin for rounding error. A value in it counts as the cut.
            in_margin, cut_above = first == stop, (self.starts == self.ends).take(first, mode="clip")
            first, stop = first - (in_margin & ~cut_above), stop + (in_margin & cut_above)
        return self._first.take(stop, axis=1) & ~self._first.take(first, axis=1)

    def hull(self, bits: Bits) -> tuple[Floats, Floats]:
        offsets = WORD * np.arange(len(bits))[:, None] - 1
        lowest = np.frexp(bits & (~bits + 1))[1] + offsets
        highest = np.frexp(bits)[1] + offsets
        first = np.where(bits > 0, lowest, self.size - 1).min(axis=0)
        return self.starts[first], self.ends[np.where(bits > 0, highest, 0).max(axis=0)]

    def snap(self, values: Floats) -> Floats:
        """The nearest values of the grid. Of a support, only those that lie within the slack."""
        if self.variable.support:
            closest = self.starts.take(np.searchsorted(self.starts, values - self.slack), mode="clip")
            return np.where(np.abs(closest - values) <= self.slack, closest, values)
        return self.tidy(np.rint(values / self.step) * self.step) if self.step else values

    def tidy(self, values: Floats) -> Floats:
        """Values on the grid without floating-point error: 0.3, not 0.30000000000000004."""
        if not self.step:
            return values
        return np.round(values, max(0, -int(Decimal(repr(self.step)).normalize().as_tuple().exponent))) + 0.0


def lattices_for(variables: Sequence[Variable], rules: Sequence[Rule], ranges: Floats) -> dict[int, Lattice]:
    """A lattice for each variable that is in a rule."""
    cuts: dict[int, set[float]] = {j: set() for rule in rules for j in rule.members}
    steps = {j: variables[j].step for j in cuts}
    finest = dict.fromkeys(cuts, np.inf)
    for rule in rules:
        if isinstance(rule, Pairing):
            for axis in (rule.first, rule.second):
                cuts[axis.variable].update(axis.cuts)
        elif isinstance(rule, DatePart):
            cuts[rule.variable].update(rule.value_at[~np.isnan(rule.value_at)].tolist())
        elif isinstance(rule, Linear) and rule.determines:
            for j in rule.members:
                steps[j] = max(steps[j], _implied_step(rule, j, variables))
        elif isinstance(rule, Linear):
            for j in rule.members:
                finest[j] = min(finest[j], *(variables[k].step or np.inf for k in rule.members))
    return {j: Lattice(variables[j], cuts[j], steps[j], ranges[:, j], finest[j]) for j in cuts}


def _implied_step(equation: Linear, variable: int, variables: Sequence[Variable]) -> float:
    """The grid that the other terms put a variable on: the mean of three whole numbers moves in thirds."""
    weights = dict(zip(equation.members, equation.weights, strict=True))
    own = abs(weights.pop(variable))
    sizes = [abs(weight) * variables[j].step for j, weight in weights.items()]
    if not sizes or not all(sizes):
        return 0.0
    multiples = np.array([*sizes, equation.constant]) / min(sizes)
    return float(f"{min(sizes) / own:.16g}") if np.allclose(multiples, np.rint(multiples), 0, 1e-9) else 0.0


class Domain:
    """One variable's feasible values. It only shrinks, and never to nothing.

    Attributes:
        settled: Rows in which the variable is known, or does not apply. Nothing narrows them.
        failed: Rows in which a propagator would have emptied it, and was passed over.
        version: Counts the changes.
        consulted: Whether anything but one rule reads it. If not, that rule can save the work of narrowing it.
    """

    def __init__(self, lattice: Lattice, known: Floats, settled: Flags, *, consulted: bool) -> None:
        self.lattice, self.consulted = lattice, consulted
        self.known = known
        self.settled = settled if settled.any() else settled[:1]
        self.fixed = bool(settled.all())
        self.bits = lattice.everything
        self.low, self.high = lattice.starts[:1], lattice.ends[-1:]
        self.failed = np.zeros(1, bool)
        self.version = 0
        self._bounds: tuple[int, Floats, Floats] | None = None

    def bounds(self) -> tuple[Floats, Floats]:
        """The interval, in which a known cell is a point and an inapplicable one can be anything."""
        if self._bounds is None or self._bounds[0] != self.version:
            low, high = self.low, self.high
            if self.settled.any():
                low = np.where(self.settled, np.fmax(self.known, -np.inf), low)
                high = np.where(self.settled, np.fmin(self.known, np.inf), high)
            self._bounds = self.version, low, high
        return self._bounds[1:]

    def hull(self) -> tuple[Floats, Floats]:
        """The interval, cut back to the segments that remain."""
        start, end = self.lattice.hull(self.bits)
        return np.clip(self.low, start, end), np.clip(self.high, start, end)

    def keep(self, bits: Bits) -> None:
        """Narrow to these segments."""
        if self._narrow_bits(bits) and self.lattice.variable.kind == "number":
            self.low, self.high = self.hull()

    def clamp(self, low: Floats, high: Floats, *, strict: bool = False) -> None:
        """Narrow to this interval."""
        lattice = self.lattice
        start = np.maximum(self.low, lattice.above(low, strict=strict))
        end = np.minimum(self.high, lattice.below(high, strict=strict))
        skip = self.settled
        if (crossed := (start > end) & ~skip).any():
            # Bounds that cross by rounding, or that meet between two values of the grid, become a point.
            point = np.clip(np.clip(start, low, high), self.low, self.high)
            tolerance = 0.0 if strict else lattice.slack or 1e-9 * lattice.span
            # Numbers that were float32 miss by more. The rule then fails, but the nearest value is still taken.
            miss = lattice.slack or ROUNDING * lattice.span
            near = (point >= low - miss) & (point <= high + miss) & (not strict)
            self.failed = self.failed | (crossed & (~near | (start > end + tolerance)))
            start, end = np.where(crossed, point, start), np.where(crossed, point, end)
            skip = skip | (crossed & ~near)
        if lattice.size > 1 or lattice.variable.support:
            bits = lattice.between(start, end)
            empty = ~(self.bits & bits).any(axis=0) & ~skip
            self.failed, skip = self.failed | empty, skip | empty
            self._narrow_bits(np.where(skip, lattice.everything, bits))
        if skip.any():
            start, end = np.where(skip, self.low, start), np.where(skip, self.high, end)
        if (start > self.low).any() or (end < self.high).any():
            self.low, self.high = start, end
            self.version += 1
            if lattice.size > 1:
                self.low, self.high = self.hull()

    def _narrow_bits(self, bits: Bits) -> bool:
        narrowed = self.bits & bits
        if (narrowed == self.bits).all():
            return False
        empty = ~narrowed.any(axis=0)
        if empty.any():
            self.failed = self.failed | (empty & ~self.settled)
        narrowed = np.where(empty | self.settled, self.bits, narrowed)
        if (narrowed == self.bits).all():
            return False
        self.bits = narrowed
        self.version += 1
        return True
