"""The migration of format 1, which release 0.1.0 wrote, to format 2. It works on JSON, and names no class."""

from typing import Any

from torch import Tensor

_KEYS = {
    "layout": "header",
    "codec": "cells",
    "forgotten": "redacted",
    "anchors": "class_scores",
    "spikes": "point_masses",
    "spike_scores": "point_mass_scores",
    "safe": "synthesis_range",
}
_TYPES = ("Labels", "Quantity", "Placeholders", "Numbers", "Times", "Periods")
_NETWORKS = {"network": "any_order", "chain": "autoregressive"}
_TENSORS = {
    "enter": "input",
    "trunk.gate": "trunk_gate",
    "trunk.value": "trunk_value",
    "trunk.back": "trunk_output",
    "leave": "output",
    "bias": "output_bias",
    "doubt": "logit_gate",
    "spread": "residual_sd",
    "base.mean": "mean",
    "base.loadings": "loadings",
    "base.noise": "noise_variance",
    "space.centre": "mean",
    "space.spread": "sd",
    "space.prior": "prior",
    "space.gap_odds": "missing_log_odds",
}
# How many numbers each part of a date takes. The years are those from 1850 to 2149.
_CODES = {"year": 300, "month": 12, "day": 31, "weekday": 7, "day of year": 366, "week": 53, "hour": 24, "minute": 60}

Json = dict[str, Any]


def migrate(old: Json, tensors: dict[str, Tensor]) -> tuple[Json, dict[str, Tensor]]:
    """Format 1 kept its description in the header, under the names that the classes and their fields had."""
    schema, structure, method = _record(old["schema"]), old["structure"], old["method"]
    variables = [column["cells"]["variable"] for column in schema["columns"] if "variable" in column["cells"]]
    levels = [len(variable["support"]) for variable in variables]
    if old["settings"]["method"] == "unmask":
        shapes = {"any_order": method["architecture"], "autoregressive": method["chain"]}
        heads = {key: {n: shape[n] for n in ("components", "frequencies")} for key, shape in shapes.items() if shape}
        method = heads | {"order": method["order"]}
    description = {key: old[key] for key in ("written_by", "settings", "rows")} | {
        "missing_cells": old["gaps"],
        "container": _record(old["container"]),
        "schema": schema,
        "declared_rules": [_rule(rule, levels) for rule in structure["declared"]],
        "found_rules": [_rule(rule, levels) for rule in structure["found"]],
        "blanks": {"skip_patterns": [_gate(gate, levels) for gate in structure["gates"]]},
        "transforms": [_transform(codec) for codec in old["codecs"]],
        "sampling_transforms": [_transform(codec) for codec in old["sampling_codecs"]],
        "method": method,
    }
    return description, {_tensor_name(name): tensor for name, tensor in tensors.items()}


def _record(old: Json) -> Json:
    """A record named its class under "is", and a tuple was a list that began with "tuple"."""
    tag = {"type": old["is"].lower()} if old.get("is") in _TYPES else {}
    return tag | {_KEYS.get(key, key): _field(key, value) for key, value in old.items() if key != "is"}


def _field(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return _record(value)
    if not isinstance(value, list) or value[:1] != ["tuple"]:
        return value
    # A label that is a tuple keeps that mark.
    return value[1:] if key in ("levels", "level_names") else [_field(key, item) for item in value[1:]]


def _transform(old: Json) -> Json:
    if "knots" not in old:
        return _record(old)
    # Each order of magnitude had one number of decimals, where 10 stood for all of them.
    new = _record(old)
    lowest, *decimals = old["precision"]
    del new["precision"]
    places = sorted(set(decimals) - {10})
    shares = [[float(count == option) for option in (10, *places)] for count in decimals]
    rounding = {"steps": [10.0**-count for count in places], "offsets": [0] * len(places), "lowest": lowest}
    return new | {"rounding": rounding | {"shares": shares}, "imputation_range": old["safe"]}


def _rule(old: Json, levels: list[int]) -> Json:
    if "allowed" in old:
        shape = [_classes(old[axis], levels) for axis in ("first", "second")]
        return old | {"type": "pairing", "allowed": old["allowed"] | {"shape": shape}}
    if "part" in old:
        (date, variable), values = old["members"], dict(zip(old["codes"], old["values"], strict=True))
        clock = {"variable": date, "origin": int(old["origin"]), "zone": old["zone"]}
        value_at = [values.get(code) for code in range(_CODES[old["part"]])]
        return {"type": "date part", "clock": clock, "part": old["part"], "variable": variable, "value_at": value_at}
    return old | {"type": "formula" if "slack" in old else "linear"}


def _gate(old: Json, levels: list[int]) -> Json:
    """Blank dependents were either "telling", and settled a missing gate, or no evidence at all."""
    conditions = [
        {"axis": {n: c[n] for n in ("variable", "cuts")}, "classes": c["classes"] | {"shape": [_classes(c, levels)]}}
        for c in old["conditions"]
    ]
    kept = {key: old[key] for key in ("dependents", "blanks", "decisive")}
    return kept | {"conditions": conditions, "blank_rate": float(not old["telling"])}


def _classes(axis: Json, levels: list[int]) -> int:
    return 2 * len(axis["cuts"]) + 1 if axis["cuts"] else int(levels[axis["variable"]])


def _tensor_name(old: str) -> str:
    if old == "gap_pattern":
        return "missingness.coefficients"
    network, _, name = old.partition(".")
    network, name = (_NETWORKS[network], name) if network in _NETWORKS else ("score", old)
    return f"{network}.{_TENSORS.get(name, name)}"
