"""What a blank means: a lost value, which is filled, or an answer such as an unticked box, which is kept."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from missdiff.errors import MissDiffError
from missdiff.privacy.identifiers import words_in
from missdiff.privacy.rarity import is_blanked
from missdiff.rules.discovery.skip_patterns import discover_gates, discover_indicators, group_gates
from missdiff.rules.gates import Gate, closed_cells
from missdiff.rules.parser import parse_gate
from missdiff.schema.labels import OTHER
from missdiff.schema.table import Schema
from missdiff.schema.variable import Floats, Variable
from missdiff.wording import choose_from

type NotApplicable = bool | Sequence[str] | Mapping[str, bool]

# The shares of blanks above which a variable may be a tick box (with a further sign of one, and without), ...
LIKELY_BOX_SHARE, BOX_SHARE = 0.1, 0.25
# ... is in doubt, and is a remark.
DOUBTFUL_SHARE, REMARK_SHARE = 0.5, 0.75
FEWEST_ROWS, MOST_SPELLINGS = 8, 3
TICKS = frozenset({"true", "yes", "y", "x", "checked", "selected", "ticked", "on", "✓", "✔"})
SWITCHES = {"on": True, "true": True, "off": False, "false": False}
REMARKS = frozenset({"flag", "flags", "remark", "remarks", "note", "notes", "comment", "comments", "warning", "error"})


@dataclass(frozen=True)
class Blanks:
    """The columns whose blanks are not plain missing values.

    Attributes:
        gates: Where blanks stay, in synthetic rows and in imputations. An answer is a gate on its own blanks.
        lifted: Gates whose blanks are filled all the same. No value was ever observed behind them.
        doubtful: Variables whose blanks are imputed, but stay in synthetic rows.
    """

    gates: tuple[Gate, ...] = ()
    lifted: tuple[Gate, ...] = ()
    doubtful: tuple[int, ...] = ()

    @property
    def answers(self) -> list[int]:
        """The variables whose own blank is an answer."""
        return [j for gate in self.gates for j in gate.blanks]

    @classmethod
    def find(cls, values: Floats, schema: Schema, option: NotApplicable) -> "Blanks":
        """Read what the user declares, and add what the observed cells show."""
        variables = schema.variables
        declared, to_fill = _read_option(option, schema, values)
        found = discover_gates(values, variables, declared)
        on_blanks = [gate for gate in declared if gate.blanks]
        settled = to_fill | {j for gate in on_blanks for j in gate.dependents}
        answers, doubtful = _Shares(values, schema, [*declared, *found]).answers_and_doubtful(settled)
        on_blanks += [Gate((j,), (), blanks=(j,)) for j in answers]

        # A remark on a column is not gated by that column in turn, as "trace" would be by a reading of 0.
        remarks = {(gate.filters[0], gate.dependents[0]) for gate in found if gate.filters[0] in answers}
        found = [gate for gate in found if (gate.dependents[0], gate.filters[0]) not in remarks]
        # A remark such as "sample lost" only records a missing value, and does not make it inapplicable.
        kept, lifted = [gate for gate in declared if not gate.blanks], list[Gate]()
        for gate in found:
            (lifted if gate.dependents[0] in to_fill or gate.filters[0] in answers else kept).append(gate)
        on_values = group_gates(kept, values, variables)

        # A column that is observed only beside an answer, such as "if other, which?", stays blank with it.
        first_flag = len(variables) + len(on_values)
        for gate in _gated_by_flags(on_blanks, first_flag, values, variables):
            if gate.conditions[0].classes[1] and gate.dependents[0] not in to_fill:
                at = gate.filters[0] - first_flag
                on_blanks[at] = replace(on_blanks[at], dependents=on_blanks[at].dependents + gate.dependents)
            else:
                lifted.append(gate)
        staying = {j for gate in on_blanks for j in gate.dependents}
        gated = staying.union(*(gate.dependents for gate in (*on_values, *lifted)))
        lifted += discover_indicators(values, variables, gated)
        return cls((*on_values, *on_blanks), _merge_lifted(lifted), tuple(j for j in doubtful if j not in staying))


def as_list(texts: Sequence[str], option: str) -> Sequence[str]:
    if not isinstance(texts, Sequence):
        raise MissDiffError(f"{option} must be a list of texts, not {type(texts).__name__}.")
    return [texts] if isinstance(texts, str) else texts


def split_option(option: Sequence[str] | Mapping[str, bool]) -> tuple[list[str], dict[str, bool]]:
    """The declared gates as text, and for single columns whether to keep their blanks: "bmi=off" is {"bmi": False}."""
    if isinstance(option, Mapping):
        return [], {str(name): keep for name, keep in option.items()}
    texts, switches = [], {}
    for text in as_list(option, "not_applicable"):
        name, _, switch = str(text).rpartition("=")
        if switch.lower() in SWITCHES and " when " not in name:
            switches[name] = SWITCHES[switch.lower()]
        else:
            texts.append(text)
    return texts, switches


def _read_option(option: NotApplicable, schema: Schema, values: Floats) -> tuple[list[Gate], set[int]]:
    """The declared gates, and the variables whose every blank is to be filled."""
    names = [variable.name for variable in schema.variables]
    if isinstance(option, bool | np.bool_):
        return [], set() if option else set(range(len(names)))
    texts, switches = split_option(option)
    gates = [parse_gate(text, schema, values) for text in texts]
    for name, keep in switches.items():
        if name not in names:
            raise MissDiffError(
                f"not_applicable names {name!r}, which is no modelled column. {choose_from(name, names, 'columns')}"
            )
        if not isinstance(keep, bool | np.bool_):
            raise MissDiffError(f"not_applicable[{name!r}] must be False to fill its blanks, or True to keep them.")
    gates += [Gate((j,), (), blanks=(j,)) for j, name in enumerate(names) if switches.get(name)]
    return gates, {names.index(name) for name, keep in switches.items() if not keep}


class _Shares:
    """Tells answers from missing values, by each variable's share of blanks beside those of the others.

    Attributes:
        overall: Its share of blanks in all rows.
        ungated: Its share in the rows where no gate closes it, whose number is `rows`.
        single: Whether it has one value, as a tick box does.
    """

    def __init__(self, values: Floats, schema: Schema, gates: Sequence[Gate]) -> None:
        self.variables, self.enough_rows = schema.variables, len(values) >= FEWEST_ROWS
        applies = ~closed_cells(gates, [gate.met(values, self.variables) for gate in gates], values.shape)
        self.rows = np.maximum(applies.sum(0), 1)
        self.overall, self.ungated = np.isnan(values).mean(0), (np.isnan(values) & applies).sum(0) / self.rows
        self.is_label = np.array([variable.kind != "number" for variable in self.variables], bool)
        self.spellings = [_spellings(schema, j) for j in range(len(self.variables))]
        self.single = np.array([len(spellings) == 1 for spellings in self.spellings], bool)

    def answers_and_doubtful(self, settled: Collection[int]) -> tuple[list[int], list[int]]:
        """The tick boxes and remarks, and the other variables that are mostly blank."""
        incomplete = [j for j in np.flatnonzero(self.overall).tolist() if j not in settled]
        suspects = [j for j in incomplete if self.single[j] or self.overall[j] > DOUBTFUL_SHARE]
        unusual = [j for j in suspects if self._stands_out(j, self.ungated[j])]
        boxes = [j for j in unusual if self._is_box(j, beside_a_box=False)]
        if boxes:
            boxes = [j for j in incomplete if self._is_box(j, beside_a_box=True)]
        others = [j for j in unusual if j not in boxes and not is_blanked(self.variables[j])]
        answers = {*boxes, *filter(self._is_remark, others), *filter(self._is_named_remark, suspects)}
        return sorted(answers), [j for j in others if j not in answers and self.ungated[j] > DOUBTFUL_SHARE]

    def _stands_out(self, j: int, share: float) -> bool:
        """Whether a share exceeds 1.5 times the median of the ordinary variables by three standard errors."""
        mostly_blank_labels = self.is_label & (self.ungated > DOUBTFUL_SHARE)
        ordinary = ~self.single & ~mostly_blank_labels
        peers = (ordinary if ordinary.any() else ~self.single) & (np.arange(len(ordinary)) != j)
        usual = np.quantile(self.ungated[peers], 0.5, method="lower") if peers.any() else 0.0
        error = np.sqrt(usual * (1 - usual) / self.rows[j])
        return bool(self.enough_rows and usual < DOUBTFUL_SHARE and share > 1.5 * usual + 3 * error)

    def _is_box(self, j: int, *, beside_a_box: bool) -> bool:
        """A constant with a few missing values looks the same, but for its spelling and the columns beside it."""
        if not self.single[j] or not self.ungated[j]:
            return False
        [label], name = self.spellings[j], self.variables[j].name.casefold()
        if label in TICKS or (self.is_label[j] and label in name):
            return True
        if beside_a_box or label == "1" or name.endswith(label):
            return bool(self.ungated[j] > LIKELY_BOX_SHARE)
        return bool(self.is_label[j] and self.ungated[j] > BOX_SHARE)

    def _is_remark(self, j: int) -> bool:
        return bool(self.is_label[j] and self.overall[j] > REMARK_SHARE and self.ungated[j] > BOX_SHARE)

    def _is_named_remark(self, j: int) -> bool:
        named = self.is_label[j] and not REMARKS.isdisjoint(words_in(self.variables[j].name))
        return bool(named and self.overall[j] > DOUBTFUL_SHARE and self._stands_out(j, self.overall[j]))


def _spellings(schema: Schema, index: int) -> set[str]:
    """A variable's few values, in small letters."""
    variable = schema.variables[index]
    if len(variable.support) > MOST_SPELLINGS:
        return set()
    if variable.kind == "number":
        return {f"{value:g}" for value in variable.support}
    shown = {schema.show(index, value).strip().casefold() for value in variable.support}
    return shown - {OTHER} or shown


def _gated_by_flags(gates: list[Gate], first_flag: int, values: Floats, variables: Sequence[Variable]) -> list[Gate]:
    """The skip patterns whose filter is the flag of one of these gates. The flags count from `first_flag`."""
    if not gates:
        return []
    earlier_flags = np.zeros((len(values), first_flag - len(variables)))
    extended = np.column_stack([values, earlier_flags, *(gate.all_blank(values) for gate in gates)])
    flags = [gates[0].flag_variable(variables)] * (extended.shape[1] - len(variables))
    return discover_gates(extended, [*variables, *flags], gates, keepers=range(first_flag, extended.shape[1]))


def _merge_lifted(gates: Sequence[Gate]) -> tuple[Gate, ...]:
    """One gate for each condition."""
    merged: dict[object, Gate] = {}
    for gate in gates:
        [condition] = gate.conditions
        # Where a number closes at one value only, the values beside it tell what lies behind the gate.
        if not condition.axis.cuts or condition.classes[0]:
            earlier = merged.get(key := condition.key())
            merged[key] = replace(gate, dependents=earlier.dependents + gate.dependents) if earlier else gate
    return tuple(merged.values())
