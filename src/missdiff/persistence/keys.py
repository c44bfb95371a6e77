"""The key of everything in a model file, and the converter to and from JSON. What is not listed here is not written.

Each entry is `key="attribute"`, or one word where the two are the same. To rename an attribute, change only the text in
quotes. A new key needs a default that keeps the meaning of the files without it. Any other change is a new format.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial, reduce
from typing import Any, NewType

import numpy as np
import pandas as pd
import pyarrow as pa
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.strategies import configure_tagged_union

from missdiff.dp.guarantee import Guarantee
from missdiff.frames import Container
from missdiff.groups.dynamics import Dynamics
from missdiff.groups.features import Design
from missdiff.groups.grouping import Grouping
from missdiff.groups.identifiers import Identifiers
from missdiff.missingness.tails import Feature, Tails
from missdiff.persistence.values import pack, unpack
from missdiff.privacy.placeholders import Placeholders
from missdiff.rules.auxiliary import (
    CalendarPart,
    Choice,
    Combination,
    Curve,
    Indicator,
    MonthLength,
    Residual,
    StandardScore,
)
from missdiff.rules.blanks import Blanks
from missdiff.rules.derived import Clock, DatePart, Formula
from missdiff.rules.gates import Gate
from missdiff.rules.relations import Axis, Condition, Distinct, Linear, Pairing, Rule
from missdiff.schema.cells.dates import DateSpelling
from missdiff.schema.cells.numbers import NumberSpelling
from missdiff.schema.censored import Censored, Limit
from missdiff.schema.column import Column, ColumnEncoder
from missdiff.schema.headers import Header
from missdiff.schema.labels import MOST_LEVELS, Labels
from missdiff.schema.quantity import Quantity
from missdiff.schema.scales import Numbers, Periods, Scale
from missdiff.schema.selections import Selections
from missdiff.schema.table import Schema
from missdiff.schema.times import Times
from missdiff.schema.variable import Flags, Floats, Indices, Variable
from missdiff.transforms.categorical import CategoricalTransform
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.rounding import Rounding

Json = NewType("Json", dict[str, Any])  # passes through the converter as it is


@dataclass(frozen=True)
class Description:
    """These names are keys of the file. The plain JSON is read later, once the variables are known."""

    written_by: str
    settings: Any
    rows: int
    missing_cells: int
    container: Container
    schema: Schema
    declared_rules: list[Rule]
    found_rules: list[Rule]
    blanks: Blanks
    transforms: list[Json]
    sampling_transforms: list[Json] | None
    method: Json
    plan: str = ""
    tails: Tails | None = None
    groups: Json | None = None  # in place of `method`, where the rows are in groups
    guarantee: Guarantee | None = None


def _keys(*same: str, **attributes: str) -> dict[str, str]:
    return {key: key for key in same} | attributes


# By their public names. The other options may spell out a withheld label, and their effect is in the schema and rules.
SETTINGS = ("method", "method_options", "find_rules", "rare", "effort", "max_seconds", "impute_only")

FIELDS: dict[type, dict[str, str]] = {
    Container: _keys("library", "fields", "dtype"),
    Schema: _keys("columns", "rare", "person", "person_level", "person_traits", "header"),
    Guarantee: _keys("epsilon", "delta", "group", "spent"),
    Header: _keys("levels", "level_names"),
    Column: _keys("name", "kind", "reason", "observed", cells="encoder"),
    Variable: _keys("name", "kind", "support", "withheld", "lumped", "step", "unit"),
    Labels: _keys("variable", "levels", "dtype", "textual"),
    Quantity: _keys("variable", "scale", "redacted"),
    Censored: _keys("variable", "scale", "redacted", "limits"),
    Limit: _keys("sign", "value", "share"),
    Tails: _keys("features", "floors", "steps", "mean", "precision"),
    Feature: _keys("variable", "level", "power", "centre", "spread"),
    Selections: _keys("name", "options", "default", "separator", "dtype", "withheld"),
    Placeholders: _keys("dtype", "form", "first", "categorical"),
    Numbers: _keys("dtype", "cell", "places", "offset", "spelling"),
    Times: _keys("dtype", "content", "arrow_type", "spelling", "wall_clock", "months", "offset", "step"),
    Periods: _keys("dtype"),
    NumberSpelling: _keys("decimal", "thousands", "places", "prefix", "suffix"),
    DateSpelling: _keys("written", "formats", "zone"),
    Axis: _keys("variable", "cuts"),
    Condition: _keys("axis", "classes"),
    Pairing: _keys("first", "second", "allowed", "determines"),
    Linear: _keys("members", "weights", "relation", "constant"),
    Formula: _keys("members", "weights", "constant", "slack", "product"),
    Clock: _keys("variable", "origin", "zone"),
    DatePart: _keys("clock", "part", "variable", "value_at"),
    Distinct: _keys("first", "second", "allowed", "determines"),
    Residual: _keys("inputs", "weights", "product"),
    Indicator: _keys("inputs", "relation", "percent", "premise"),
    CalendarPart: _keys("inputs", "clock", "part", "never"),
    StandardScore: _keys("inputs", "centres", "scales", "steps"),
    Curve: _keys("inputs", "x", "y"),
    Choice: _keys("inputs", "links", "observable"),
    Combination: _keys("inputs", "links"),
    MonthLength: _keys("inputs", "links"),
    Gate: _keys("dependents", "conditions", "blanks", "blank_rate", "decisive"),
    Blanks: _keys("lifted", "doubtful", skip_patterns="gates"),
    Grouping: _keys("time", "constant", "time_ranks"),
    Design: _keys("grouping", "constant", "order", "dynamics", "shrinkage", "pace", "periods", "log_size", "carried"),
    Identifiers: _keys("columns", "level"),
    Dynamics: _keys("trend", "strict", "per_time", "per_row", "repeats", "step_lows", "step_highs", "final"),
    Rounding: _keys("steps", "offsets", "lowest", "shares"),
    CategoricalTransform: _keys("class_of", "level_shares", "class_scores", "log_weights"),
    NumericTransform: _keys(
        "knots",
        "knot_scores",
        "shares",
        "rounding",
        "bin_edges",
        "log_weights",
        "point_masses",
        "point_mass_scores",
        imputation_range="reach",
        synthesis_range="safe",
    ),
}

# Where one of several classes may stand, the key "type" says which.
CELL_TYPES: dict[type, str] = {
    Labels: "labels",
    Quantity: "quantity",
    Censored: "censored",
    Selections: "selections",
    Placeholders: "placeholders",
}
SCALE_TYPES: dict[type, str] = {Numbers: "numbers", Times: "times", Periods: "periods"}
RULE_TYPES: dict[type, str] = {Pairing: "pairing", Linear: "linear", DatePart: "date part", Formula: "formula"}
RULE_TYPES |= {Distinct: "distinct", Residual: "residual", Indicator: "indicator", CalendarPart: "calendar part"}
RULE_TYPES |= {StandardScore: "score", Choice: "choice", Combination: "combination", MonthLength: "month length"}
RULE_TYPES |= {Curve: "curve"}

# A tensor's name is its network's key, a dot and its own key. The attributes are those of the network's `state_dict`.
_LAYERS = _keys(
    input="input_weight",
    trunk_gate="trunk.gate",
    trunk_value="trunk.value",
    trunk_output="trunk.back",
    output="output_weight",
    output_bias="bias",
)
TENSORS = {
    "any_order": _LAYERS | _keys("logit_gate", mean="base.mean", loadings="base.loadings", noise_variance="base.noise"),
    "autoregressive": _LAYERS | _keys("slopes", "intercept", "margins", "logit_gate", residual_sd="sd"),
    "score": _LAYERS
    | _keys(mean="space.centre", sd="space.sd", prior="space.prior", missing_log_odds="space.missing_log_odds"),
}


def _read_plain(value: Any, kind: type) -> Any:
    """cattrs would coerce, and read null as "None" or 2.5 as 2."""
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return kind(value)


def _write_floats(array: Floats) -> Any:
    """JSON has no NaN, and NumPy reads null as that."""
    return (np.where(np.isnan(array), np.array(None), array) if np.isnan(array).any() else array).tolist()


def _write_flags(flags: Flags) -> dict[str, Any]:
    """A rule on two columns of many levels allows nearly all of their pairs, or nearly none."""
    mostly = bool(flags.mean() > 0.5)
    return {"shape": flags.shape, "mostly": mostly, "except": np.flatnonzero(flags != mostly).tolist()}


def _read_flags(data: dict[str, Any]) -> Flags:
    if np.prod(data["shape"], dtype=float) > MOST_LEVELS**2 or min(data["except"], default=0) < 0:
        raise ValueError("a rule's classes are out of range")
    flags = np.full(data["shape"], _read_plain(data["mostly"], bool))
    flags.put(data["except"], not data["mostly"])
    return flags


def _overrides(record: type) -> dict[str, Any]:
    unlisted = {field.name: override(omit=True) for field in fields(record)}
    return unlisted | {attribute: override(rename=key) for key, attribute in FIELDS[record].items()}


def _reader(record: type) -> Any:
    overrides = _overrides(record)
    if "variable" in overrides and "variable" not in FIELDS[record].values():
        # A transform is handed the schema's variable, which has been redacted.
        overrides["variable"] = override(struct_hook=lambda variable, _: variable)
    return make_dict_structure_fn(record, converter, **overrides)


def _register(kind: Any, write: Callable[[Any], Any], read: Callable[[Any], Any]) -> None:
    converter.register_unstructure_hook_func(lambda annotation: annotation == kind, write)
    converter.register_structure_hook_func(lambda annotation: annotation == kind, lambda data, _: read(data))


converter = Converter(forbid_extra_keys=True, detailed_validation=False)
for _plain in (bool, int, float, str):
    converter.register_unstructure_hook(_plain, _plain)
    converter.register_structure_hook(_plain, _read_plain)
for _packed in (Any, pd.Index, pa.DataType):
    _register(_packed, pack, unpack)
_register(tuple[Any, ...], lambda items: list(map(pack, items)), lambda items: tuple(map(unpack, items)))
_register(Json, dict, partial(_read_plain, kind=dict))
_register(Floats, _write_floats, partial(np.array, dtype=np.float64))
_register(Indices, np.ndarray.tolist, partial(np.array, dtype=np.intp))
_register(Flags, _write_flags, _read_flags)
converter.register_structure_hook_factory(FIELDS.__contains__, _reader)
converter.register_unstructure_hook_factory(
    FIELDS.__contains__, lambda record: make_dict_unstructure_fn(record, converter, **_overrides(record))
)
_SCALES: Any = Numbers | Times | Periods
configure_tagged_union(_SCALES, converter, SCALE_TYPES.__getitem__, "type")
_register(Scale, converter.get_unstructure_hook(_SCALES), lambda data: converter.structure(data, _SCALES))
configure_tagged_union(ColumnEncoder, converter, CELL_TYPES.__getitem__, "type")
configure_tagged_union(Linear | Formula, converter, RULE_TYPES.__getitem__, "type")
_RULES: Any = reduce(operator.or_, RULE_TYPES)
configure_tagged_union(_RULES, converter, RULE_TYPES.__getitem__, "type")
_register(Rule, converter.get_unstructure_hook(_RULES), lambda data: converter.structure(data, _RULES))
