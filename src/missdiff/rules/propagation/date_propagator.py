"""The propagator for a date and its parts. It searches the calendar as cron does for a job's next run."""

from collections.abc import Mapping, Sequence

import numpy as np

from missdiff.rules.calendar import DAY, HOUR, part_named
from missdiff.rules.derived import DatePart
from missdiff.rules.propagation.domains import Domain, Lattice, pack, unpack
from missdiff.schema.variable import Flags, Floats, Indices

SHORTEST_MONTH = 28


class DatePropagator:
    """The rules on one date. Its bounds move to times that fit every part, and parts keep what some such time has."""

    def __init__(self, rules: Sequence[DatePart], lattices: Mapping[int, Lattice]) -> None:
        self.clock, self.rules = rules[0].clock, rules
        self.members = (self.clock.variable, *(rule.variable for rule in rules))
        self._parts = [part_named(rule.part) for rule in rules]
        self._step = lattices[self.clock.variable].step
        self._grain = max(int(self._step), 1)
        # For each rule, which segment of its variable's lattice each code falls in.
        self._segment_of = [
            (rule.value_at[:, None] >= lattice.starts) & (rule.value_at[:, None] <= lattice.ends)
            for rule, lattice in ((rule, lattices[rule.variable]) for rule in rules)
        ]

    def narrow(self, domains: Mapping[int, Domain]) -> None:
        date = domains[self.clock.variable]
        low, high = (np.broadcast_to(bound, len(date.known)) for bound in date.bounds())
        start, end = np.maximum(low, self.clock.span[0]), np.minimum(high, self.clock.span[1])
        free = (start > end) | (date.settled & np.isnan(date.known))
        start, end = (np.where(free, 0, bound // self._grain * self._grain).astype(np.intp) for bound in (start, end))
        wanted = [self._wanted(k, domains[rule.variable], date.settled) for k, rule in enumerate(self.rules)]

        # Rows with equal domains share one search.
        keys = np.column_stack([start, end, *(pack(codes).T for codes in wanted)]).astype(np.intp, order="C")
        _, some, kind = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        wanted = [codes[some] for codes in wanted]
        first = self._walk(start[some], end[some], wanted, ahead=True)
        last = self._walk(end[some], first, wanted, ahead=False)
        nowhere = (first > end[some])[kind] & ~free
        date.failed = date.failed | nowhere
        free = free | nowhere
        date.clamp(np.where(free, -np.inf, first[kind]), np.where(free, np.inf, last[kind] + self._grain - self._step))

        for k, rule in enumerate(self.rules):
            if (domain := domains[rule.variable]).consulted and not domain.fixed:
                unmet = wanted[k].copy()
                self._walk(first, last, [*wanted[:k], unmet, *wanted[k + 1 :]], ahead=True, crossing_off=k)
                met = wanted[k] & ~unmet
                bits = pack(met.astype(np.float32) @ self._segment_of[k].astype(np.float32) > 0)
                unshown = met[:, np.isnan(rule.value_at)].sum(axis=1) > 0
                domain.keep(np.where(free | unshown[kind], domain.lattice.everything, bits[:, kind]))

    def _wanted(self, k: int, domain: Domain, date_is_settled: Flags) -> Flags:
        """For each row, the codes of the k-th part that its variable still allows."""
        value_at, segment_of = self.rules[k].value_at, self._segment_of[k]
        left = unpack(domain.bits, domain.lattice.size)[:, segment_of.argmax(axis=1)] & segment_of.any(axis=1)
        wanted = np.where(domain.settled[:, None], domain.known[:, None] == value_at, left)
        # Nothing follows from a cell that does not apply, or from a value or a known date that the table never showed.
        wanted |= ~wanted.any(axis=1, keepdims=True)
        return np.asarray(wanted | (date_is_settled[:, None] & np.isnan(value_at)))

    def _walk(
        self, start: Indices, end: Indices, wanted: Sequence[Flags], *, ahead: bool, crossing_off: int | None = None
    ) -> Indices:
        """The nearest time from `start` on at which every part has a wanted code; past `end` if there is none.

        With `crossing_off`, that part's code is taken out of `wanted` at each such time, and the walk goes on.
        """
        time, sign = start.copy(), 1 if ahead else -1
        rows = np.flatnonzero(sign * (end - time) >= 0)
        targets = [np.where(codes.sum(axis=1) == 1, codes.argmax(axis=1), -1) for codes in wanted]
        while len(rows):
            local, wait = self.clock.local(time[rows]), np.zeros(len(rows), np.intp)
            for part, codes, target in zip(self._parts, wanted, targets, strict=True):
                if (off := ~codes[rows, part.code_at(local)]).any():
                    wait[off] = np.maximum(wait[off], part.wait(local[off], target[rows[off]], ahead=ahead))
            if crossing_off is not None and (met := wait == 0).any():
                part, codes = self._parts[crossing_off], wanted[crossing_off]
                codes[rows[met], part.code_at(local[met])] = False
                wait[met] = part.wait(local[met], np.full(met.sum(), -1), ahead=ahead) * codes[rows[met]].any(axis=1)
            if self.clock.zone:
                # The clocks may change on the way, so the last hour is a step of its own.
                wait -= HOUR * (wait > HOUR)
            time[rows] += sign * -(-wait // self._grain) * self._grain
            rows = rows[(wait > 0) & (sign * (end[rows] - time[rows]) >= 0)]
        return time

    @property
    def units(self) -> list[int]:
        """The days, hours or minutes in which the parts change, longest first."""
        return sorted({part.unit for part in self._parts if part.unit >= self._step}, reverse=True)


def past_the_edge(drawn: Floats, edge: Floats, unit: int) -> Floats:
    """Move dates by whole units across the edge of the nearest stretch of time that fits.

    Stopping at the edge would pile them up at midnight, and on the first and last days of the month.
    """
    units = np.abs(edge - drawn) / unit
    onward = np.floor(units) % SHORTEST_MONTH if unit == DAY else 0
    return np.asarray(drawn + np.sign(edge - drawn) * (np.ceil(units) + onward) * unit)
