"""Synthetic groups: as many as are asked for, with what is given, with gaps, and with no copy of a real row."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from missdiff.apportionment import apportion
from missdiff.conditions import MOST_STRATA, Margin, beyond_the_range, known_cells, margin_of
from missdiff.errors import MissDiffError
from missdiff.fitted import Request
from missdiff.frames import to_pandas
from missdiff.groups.grouping import Panel
from missdiff.notices import beyond_the_data
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.settings import check_count
from missdiff.synthesis import MOST_REDRAWS, RealRows, fault_notices
from missdiff.transforms.table import spans

if TYPE_CHECKING:
    from missdiff.groups.state import GroupedState

FEWEST_PROPOSALS, MOST_PROPOSALS_AT_ONCE, MOST_PROPOSALS_PER_ROW = 4000, 200_000, 50
# A faulty row is drawn again between its neighbours. After so many attempts its time is too, and then its whole group.
ATTEMPTS_AT_THE_SAME_TIME, ATTEMPTS_IN_THE_SAME_GROUP = 3, 6


class Drawn(NamedTuple):
    """Complete rows in the panel's order, and which of their cells were given."""

    filled: Floats
    given: Flags
    panel: Panel


def synthesize(state: "GroupedState", request: Request, rng: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
    n, groups, given, schema = request.n, request.groups, request.given, state.schema
    for name, count in {"rows": n, "groups": groups}.items():
        check_count(f"The number of {name}", 0 if count is None else count, least=0)
    if n is not None and groups is not None:
        raise MissDiffError("Both a number of rows and a number of groups were asked for. Leave out one of them.")
    if not state.group_model and groups is not None:
        raise MissDiffError("This model is of one series, and has no groups. Ask for a number of rows.")
    if given is not None and not isinstance(given, Mapping):
        given = to_pandas(given)[0]
        if len(given) == 1 and (n, groups) != (None, None):
            given = {label: cells.iloc[0] for label, cells in given.items()}
    if isinstance(given, pd.DataFrame):
        wanted = n if groups is None else groups
        if wanted not in (None, len(given)):
            raise MissDiffError(f"{wanted} were asked for, but `given` has {len(given)} rows. Make the two agree.")
        count = len(given)
    else:
        count = groups if groups is not None else state.rows if n is None else n
    if not count:
        return state.identifiers.decode(schema, np.empty((0, len(schema.variables))), np.arange(0), rng, 0), []

    sampler = GroupSampler(state, rng, count)
    if isinstance(given, pd.DataFrame):
        drawn = sampler.from_partial_rows(given) if groups is None else sampler.from_constants(given)
    else:
        drawn = sampler.meeting(given or {}, count, counts_groups=groups is not None)
    beyond = beyond_the_data(schema, beyond_the_range(state, np.where(drawn.given, drawn.filled, np.nan)))
    rows, faults = sampler.finish(drawn, request.gaps, request.checks)
    frame = state.identifiers.decode(schema, drawn.panel.restore(rows), drawn.panel.codes, rng, request.start)
    return frame, [*beyond, *faults]


class GroupSampler:
    """Draws groups within the limits of synthetic rows. A series may run on for as many `rows` as it needs."""

    def __init__(self, state: "GroupedState", rng: np.random.Generator, rows: int = 0) -> None:
        self.state, self.design, self.structure, self.rng = state, state.design, state.structure, rng
        ranges = spans(state.transforms, protect=True)
        if not state.group_model:
            trends = np.array([dynamics.trend for dynamics in self.design.dynamics])
            ranges += [trends < 0, trends > 0] * trends * np.diff(ranges, axis=0) * 2 * rows / state.rows
        self.constraints = self.structure.constraints(ranges, protect=True)

    def meeting(self, given: Mapping[Hashable, Any], count: int, *, counts_groups: bool) -> Drawn:
        """Conditions on constant variables are those of whole groups. The others pick rows, as a filter would.

        Where that would find too few, as for one value of a measurement, each row is drawn as a group of its own.
        """
        schema = self.state.schema
        margins = {name: margin for name, wanted in given.items() if (margin := margin_of(schema, name, wanted))}
        constant = {name: given[name] for name in margins if schema.variable_named(name) in self.design.constant}
        # Shares of groups are met as the groups are drawn, and shares of rows only by picking.
        picking = {
            name: margin
            for name, margin in margins.items()
            if name not in constant or (len(margin.regions) > 1 and not counts_groups)
        }
        if counts_groups and (split := [name for name, margin in picking.items() if len(margin.regions) > 1]):
            raise MissDiffError(
                f"{split[0]!r} varies within a group, so its shares are those of rows. Ask for a number of rows."
            )
        picks = self.state.group_model and math.prod(len(m.regions) for m in picking.values()) <= MOST_STRATA
        if picks and (picked := self._pick(constant, list(picking.values()), count, counts_groups)):
            filled, panel = picked
            is_given = np.isin(np.arange(filled.shape[1]), [schema.variable_named(name) for name in margins])
            return Drawn(filled, np.broadcast_to(is_given, filled.shape), panel)

        def complete_rows(values: Floats) -> Floats:
            return self.structure.finish(self.imputed(self._extended(values), Panel.of_single_rows(len(values))))

        return self.from_values(known_cells(schema, given, count, complete_rows, self.rng), None)

    def from_partial_rows(self, frame: pd.DataFrame) -> Drawn:
        """A key in `frame` says which of its rows belong together. Without one, each row is a group."""
        schema = self.state.schema
        key = None if schema.person is None else schema.header.locate(frame.columns).get(schema.person)
        cells = frame.iloc[:, [at for at in range(frame.shape[1]) if at != key]]
        return self.from_values(schema.encode_partial(cells), schema.people(frame))

    def from_constants(self, frame: pd.DataFrame) -> Drawn:
        """A whole group for each row of `frame`."""
        values, constant = self.state.schema.encode_partial(frame), self.design.constant
        if varying := [j for j in np.flatnonzero(~np.isnan(values).all(0)) if j not in constant]:
            raise MissDiffError(
                f"{self.structure.variables[varying[0]].name!r} varies within a group, so it cannot be given for "
                "whole groups. Leave out the number of groups, and give each row with its key."
            )
        return self.whole_groups(values)

    def from_values(self, values: Floats, groups: Indices | None) -> Drawn:
        """Complete partial rows of the schema's variables. `groups` has a code from 0 up for each."""
        state, design, time = self.state, self.design, self.design.grouping.time
        if groups is None:
            groups = np.arange(len(values)) if state.group_model else np.zeros(len(values), np.intp)
        panel = design.grouping.arrange_codes(groups, values)
        known = self._extended(values)[panel.order]
        given = ~np.isnan(known)
        in_order = given[:, design.order]
        # The networks of a sequence cannot look ahead, in a row or to a later row.
        if (in_order == in_order[0]).all() and (np.diff(in_order[0].astype(int)) <= 0).all() and panel.sizes.max() > 1:
            return Drawn(self._in_sequence(known, panel), given, panel)
        tied = self.structure.bound_to([j for j in design.varying if given[:, j].any()])
        if time is not None and time not in tied and panel.sizes.max() > 1:
            constants = np.where(np.isin(np.arange(known.shape[1]), design.constant), known, np.nan)
            known[:, time] = self._in_sequence(constants, panel)[:, time]
            panel = Panel(panel.order, panel.sizes, design.on_axis(time, known[:, time]))
        return Drawn(self.imputed(known, panel), given, panel)

    def whole_groups(self, values: Floats, most_rows: float = math.inf) -> Drawn:
        """A group for each partial row of the schema's variables, as far as `most_rows` reach."""
        known = self._extended(values)
        groups, sizes = self._groups(known, Panel.of_single_rows(len(known)), None)
        lengths = np.diff(np.minimum(np.r_[0, sizes.cumsum()], most_rows)).astype(np.intp)
        panel = Panel.in_file_order(np.repeat(np.arange(len(lengths)), lengths))
        filled = self._rows_of(groups[panel.group], panel, sizes[: len(panel.sizes)])
        # Where a variable that always moves on has met the end of its range, the group ends.
        strict = [j for j in self.design.varying if self.design.dynamics[j].strict]
        cells = np.where(self.structure.inapplicable(filled), np.nan, filled)[:, strict]
        stuck = (cells == np.roll(cells, 1, 0)).any(1) & (panel.position > 0)
        kept = panel.sums_before(stuck) + stuck == 0
        filled, group = filled[kept], panel.group[kept]
        return Drawn(filled, ~np.isnan(known)[group], self.design.grouping.arrange_codes(group, filled))

    def finish(self, drawn: Drawn, gaps: bool, checks: Sequence[RealRows]) -> tuple[Floats, list[str]]:
        """The rows as they are shown.

        Each that copies one person's row or breaks a rule is drawn again, and so is each group that copies one
        person's constant variables.
        """
        (filled, given, panel), gap_model = drawn, self.state.gap_model
        gappy = (gaps | np.isin(np.arange(filled.shape[1]), self.structure.doubtful)) & ~given
        blank = gappy & gap_model.draw(filled, panel, self.rng) if gappy.any() else gappy

        def shown(at: Indices) -> Floats:
            rows = self.state.schema.as_shown(self.structure.finish(filled[at]), self.rng)
            return np.where(blank[at, : rows.shape[1]], np.nan, rows)

        again = np.arange(len(filled))
        rows = shown(again)
        # What was given cannot be drawn again.
        of_people = [
            (real, real.constant & (panel.sums(given[:, : rows.shape[1]]) == 0))
            for real in (check.of_people for check in checks)
            if real and not real.would_match_anyway(panel.first_observed(rows))
        ]
        checks = [real for real in checks if not real.would_match_anyway(rows)]
        for attempt in range(MOST_REDRAWS + 1):
            broken = self.constraints.broken(filled[again])
            replays = np.zeros(len(rows), bool)
            for real, drawn_here in of_people:
                replays |= (real.copied_by(panel.first_observed(rows)) & drawn_here.any(1))[panel.group]
            faulty = again[np.any([broken, replays[again], *(real.copied_by(rows[again]) for real in checks)], 0)]
            if not len(faulty) or attempt == MOST_REDRAWS:
                break
            if gappy.any():
                lone = Panel.of_single_rows(len(faulty))
                blank[faulty] = gappy[faulty] & gap_model.draw(filled[faulty], lone, self.rng)
            parts = (faulty[replays[faulty]], ATTEMPTS_IN_THE_SAME_GROUP), (faulty[~replays[faulty]], attempt)
            again = np.concatenate([self._redraw(drawn, *part) for part in parts if len(part[0])])
            rows[again] = shown(again)
        return rows, fault_notices(int(broken.sum()), len(faulty) - int(broken.sum()))

    def _redraw(self, drawn: Drawn, faulty: Indices, attempt: int) -> Indices:
        """In place. Returns the rows of the groups that have changed."""
        (filled, given, panel), time = drawn, self.design.grouping.time
        at = np.flatnonzero(np.isin(panel.group, panel.group[faulty]))
        part = Panel(np.arange(len(at)), panel.sizes[np.unique(panel.group[faulty])], panel.times[at])
        if attempt >= ATTEMPTS_IN_THE_SAME_GROUP and self.state.group_model:
            known = np.where(given[at], filled[at], np.nan)
            has_varying = given[at][:, self.design.varying].any()
            filled[at] = self.imputed(known, part) if has_varying else self._in_sequence(known, part)
            return at
        free = [j for j in self.design.varying if j != time or attempt >= ATTEMPTS_AT_THE_SAME_TIME]
        cells = faulty[:, None], free
        filled[cells] = np.where(given[cells], filled[cells], np.nan)
        filled[at] = self.imputed(filled[at], part)
        return at

    def _pick(
        self, constant: Mapping[Hashable, Any], margins: Sequence[Margin], count: int, counts_groups: bool
    ) -> tuple[Floats, Panel] | None:
        """Draw groups until enough of their rows lie in each of the margins' strata. None if that takes too many."""
        state, split = self.state, [margin for margin in margins if len(margin.regions) > 1]
        shape, mean_size = [len(margin.regions) for margin in split], state.rows / state.group_count
        wanted = count * mean_size if counts_groups else count
        filled, group, stratum = np.empty((0, len(state.transforms))), np.arange(0), np.arange(0)
        proposed, needed = 0, float(wanted)
        while True:
            batch = min(max(1.2 * (needed - proposed), 20 * mean_size), max(MOST_PROPOSALS_AT_ONCE, wanted))
            size = count if counts_groups and not proposed else math.ceil(batch / mean_size)
            values = known_cells(state.schema, constant, size, self._complete_constants, self.rng)
            drawn = self.whole_groups(values, math.inf if margins or counts_groups else count - len(filled))
            own = _strata(margins, self.structure.finish(drawn.filled))
            filled, stratum = np.vstack([filled, drawn.filled[own >= 0]]), np.r_[stratum, own[own >= 0]]
            group, proposed = np.r_[group, proposed + drawn.panel.group[own >= 0]], proposed + len(own)
            found, quotas = np.bincount(stratum, minlength=math.prod(shape)), np.array([count])
            if counts_groups:
                found = np.array([len(np.unique(group))])
            elif split:
                quotas = apportion(found.reshape(shape).astype(float), [m.shares for m in split], count).ravel()
            if (found >= quotas).all():
                break
            needed = proposed * (quotas / np.maximum(found, 0.5)).max()
            if proposed >= FEWEST_PROPOSALS and needed > MOST_PROPOSALS_PER_ROW * max(wanted, FEWEST_PROPOSALS / 10):
                return None
        group, strata = np.unique(group, return_inverse=True)[1], Panel.in_file_order(stratum)
        kept = group < count if counts_groups else strata.restore(strata.position) < quotas[stratum]
        group = np.unique(group[kept], return_inverse=True)[1]
        # The last groups that were drawn serve only the strata that were still short, so they are spread.
        group = self.rng.permutation(group.max() + 1)[group] if split else group
        filled, group = filled[kept][order := np.argsort(group, kind="stable")], group[order]
        return filled, self.design.grouping.arrange_codes(group, filled)

    def _complete_constants(self, values: Floats) -> Floats:
        return self.structure.finish(self._groups(self._extended(values), Panel.of_single_rows(len(values)), None)[0])

    def _groups(self, known: Floats, panel: Panel, sizes: Indices | None) -> tuple[Floats, Indices]:
        """With the constant variables drawn, and the sizes if they are not given."""
        if not (model := self.state.group_model):
            return known, panel.sizes
        return model.fill(known, panel, self.constraints, self.rng, sizes, synthetic=True)

    def _extended(self, values: Floats) -> Floats:
        known = self.structure.extend(values, "sample")
        if not np.isnan(values).all():
            self.structure.check(known)
        return known

    def imputed(self, known: Floats, panel: Panel) -> Floats:
        """Complete rows that are in the panel's order, whichever of their cells are known."""
        known, imputer = self._groups(known, panel, panel.sizes)[0], self.state.imputer
        return imputer.fill(known, panel, self.constraints, self.rng, may_stretch=False) if imputer else known

    def _in_sequence(self, known: Floats, panel: Panel) -> Floats:
        return self._rows_of(self._groups(known, panel, panel.sizes)[0], panel, panel.sizes)

    def _rows_of(self, known: Floats, panel: Panel, sizes: Indices) -> Floats:
        """The first rows of groups of these `sizes`, whose constant variables are complete."""
        if self.state.sequences:
            return self.state.sequences.draw(known, panel, sizes, self.constraints, self.rng)
        return self.imputed(known, panel)


def _strata(margins: Sequence[Margin], rows: Floats) -> Indices:
    """The combination of regions that each row lies in, or -1."""
    strata = np.full(len(rows), -1)
    inside = [[region.contains(rows) for region in margin.regions] for margin in margins]
    for stratum, regions in enumerate(itertools.product(*inside)):
        strata[np.all([np.ones(len(rows), bool), *regions], 0)] = stratum
    return strata
