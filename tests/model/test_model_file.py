import json
import os
import pickle
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from pandas.testing import assert_frame_equal

from missdiff import MissDiff, MissDiffError, MissDiffWarning
from missdiff.persistence.keys import FIELDS, RULE_TYPES, converter
from missdiff.persistence.model_file import FORMAT_VERSION, _checksum
from missdiff.rules import auxiliary
from missdiff.rules.derived import Clock
from missdiff.rules.relations import Axis, Condition, Distinct, Linear, Pairing, Rule

HERE = Path(__file__).parent
JUNK = [None, True, -1, 0, 2.5, 10**12, 1e308, float("nan"), "x", [], {}, [[1]]]


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "patients.missdiff"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Models of every column kind, rule kind and method, saved in today's format."""
    folder = tmp_path_factory.mktemp("examples")
    for old in sorted(HERE.glob("format-1/*.missdiff")):
        MissDiff.load(old).save(folder / old.stem)
    lab = pd.DataFrame({"crp": ["<0.5"] * 20 + [f"{n / 10}" for n in range(5, 45)], "age": range(20, 80)})
    lab["signs"] = ["cough;fever", "rash", "fever;rash"] * 20
    model = MissDiff(columns={"signs": "multi-select"}, effort=0.01, find_rules=False, random_state=0)
    model.fit(lab.sample(frac=1, random_state=0)).save(folder / "lab")
    rng, who = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    visits = pd.DataFrame({"patient_id": who + 500, "day": rng.integers(1, 30, 240).cumsum() - 80 * who})
    visits["sex"], visits["sbp"] = (
        rng.choice(["F", "M"], 40)[who],
        (rng.normal(0, 9, 40)[who] + rng.normal(130, 3, 240)),
    )
    visits["dose"] = rng.integers(10, 200, 80).repeat(3)
    model = MissDiff(group="patient_id", time="day", effort=0.01, random_state=0)
    model.fit(visits.round()).save(folder / "visits")
    model = MissDiff(group="patient_id", time=False, effort=0.01, random_state=0)
    model.fit(visits.round().set_index("patient_id")).save(folder / "clusters")
    return {path.name: path for path in sorted(folder.iterdir())}


def newer_rules():
    """One of each type that no file of format 1 holds, on variables 0 and 1."""
    link = Pairing(Axis(auxiliary.OWN), Axis(1), np.eye(2, dtype=bool))
    premise = Condition(Axis(1), np.array([True, False]))
    return [
        Distinct(Axis(0), Axis(1), ~np.eye(2, dtype=bool)),
        auxiliary.Residual((0, 1), (1.0, -1.0), product=False),
        auxiliary.Indicator((0, 1), Linear((0, 1), (1.0, -1.0), "="), 90.0, premise),
        auxiliary.CalendarPart((0,), Clock(0, 0, None), "weekday", (5.0, 6.0)),
        auxiliary.StandardScore((0, 1), np.array([1.0, np.nan]), np.array([2.0, np.nan]), np.array([0.1, np.nan])),
        auxiliary.Curve((0, 1), np.array([0.0, 1.0]), np.array([1.0, 3.0])),
        auxiliary.Choice((1,), (link,), observable=True),
        auxiliary.Combination((1,), (link,)),
        auxiliary.MonthLength((1,), (link,)),
    ]


def parts_of(path):
    tensors = safetensors.torch.load_file(path)
    return json.loads(tensors.pop("description").numpy().tobytes()), tensors


def rewrite(path, description, tensors, version=FORMAT_VERSION):
    text = json.dumps({"format": version})
    tensors = tensors | {
        "description": torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8)
    }
    path.write_bytes(safetensors.torch.save(tensors, {"missdiff": text, "sha256": _checksum(text, tensors)}))
    return path


@pytest.mark.parametrize("arguments", [{}, {"gaps": True}, {"given": {"height": 170.0}}])
def test_a_loaded_model_gives_the_same_synthetic_rows(model, saved, arguments):
    before, after = (m.sample(3000, real=False, random_state=1, **arguments) for m in (model, MissDiff.load(saved)))
    assert_frame_equal(after, before, check_exact=True)


def test_a_loaded_model_has_the_same_summary(model, saved):
    assert MissDiff.load(saved).summary() == model.summary()
    assert MissDiff.load(saved)._fitted[1].plan_summary == model._fitted[1].plan_summary


def test_a_loaded_model_says_what_it_imputes_without(saved, patients):
    with pytest.warns(MissDiffWarning, match="no rare label and no extreme value"):
        assert MissDiff.load(saved).impute(patients).notna().all(axis=None)


def test_a_failed_save_leaves_nothing(model, tmp_path):
    with pytest.raises(MissDiffError, match="Cannot write"):
        model.save(tmp_path / "absent" / "model")
    assert not list(tmp_path.iterdir())


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(MissDiffError, match=r"no model file .*absent"):
        MissDiff.load(tmp_path / "absent")


def test_a_newer_format_asks_for_an_upgrade(saved, tmp_path):
    description, tensors = parts_of(saved)
    with pytest.raises(MissDiffError, match="newer version"):
        MissDiff.load(rewrite(tmp_path / "newer", description, tensors, FORMAT_VERSION + 1))


def test_foreign_truncated_and_corrupted_files_are_refused(saved, tmp_path):
    rng, whole = np.random.default_rng(0), saved.read_bytes()
    foreign = [b"", b"a,b\n1,2\n", pickle.dumps({}), safetensors.torch.save(parts_of(saved)[1])]
    truncated = [whole[:length] for length in rng.integers(len(whole), size=20)]
    places = [*rng.integers(len(whole), size=20), *rng.integers(5000, size=60)]
    corrupted = [whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in places]
    for content in foreign + truncated + corrupted:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(MissDiffError, match="damaged, or is not a missdiff model"):
            MissDiff.load(tmp_path / "bad")


def places_in(data, path=""):
    """Every (path, container, key) of a JSON value. Entries of a list share a path, unless their types differ."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        here = f"{path}.{key}" if isinstance(data, dict) else f"{path}[]"
        if isinstance(data[key], dict) and "type" in data[key]:
            here += f"<{data[key]['type']}>"
        yield here, data, key
        yield from places_in(data[key], here)


def test_the_keys_of_format_2_stay_as_they_are(examples):
    """Add a line for a new key that has a default. Any other change needs a new format, and a migration."""
    keys = set()
    for description, tensors in map(parts_of, examples.values()):
        keys |= {path[1:] for path, container, _ in places_in(description) if isinstance(container, dict)}
        keys |= {f"tensor {name}" for name in tensors}
    rules = places_in({"found_rules": converter.unstructure(newer_rules(), list[Rule])})
    keys |= {path[1:] for path, container, _ in rules if isinstance(container, dict)}
    assert {f"found_rules[]<{tag}>.type" for tag in RULE_TYPES.values()} <= keys
    assert sorted(keys) == (HERE / "format-2-keys.txt").read_text().splitlines()


@pytest.mark.parametrize("rule", newer_rules(), ids=lambda rule: type(rule).__name__)
def test_a_rule_is_read_as_it_was_written_and_refused_on_a_variable_that_is_not_there(rule, examples, tmp_path):
    written = json.loads(json.dumps(converter.unstructure(rule, Rule)))
    assert json.loads(json.dumps(converter.unstructure(converter.structure(written, Rule), Rule))) == written
    description, tensors = parts_of(examples["lab"])
    written |= (
        {"inputs": [99, 1][: len(rule.inputs)]} if "inputs" in written else {"first": {"variable": 99, "cuts": []}}
    )
    with pytest.raises(MissDiffError, match="damaged"):
        MissDiff.load(rewrite(tmp_path / "damaged", description | {"found_rules": [written]}, tensors))


def test_no_field_is_left_out_of_a_file_by_mistake():
    unsaved = [field for record, keys in FIELDS.items() for field in fields(record) if field.name not in keys.values()]
    # A pairing is saved in its redacted form, and each transform takes its variable from the schema.
    assert [field.name for field in unsaved] == ["redacted", "redacted", "variable", "variable"]


def test_saving_again_loses_nothing(examples, tmp_path):
    for name, path in examples.items():
        MissDiff.load(path).save(tmp_path / name)
        (before, old), (after, new) = parts_of(path), parts_of(tmp_path / name)
        assert after == before
        torch.testing.assert_close(new, old, rtol=0, atol=0)


def test_labels_can_be_searched_for_in_the_bytes(tmp_path):
    table = pd.DataFrame({"blend": ["Café crème", "Thé vert"] * 30 + ["Maté"], "cups": np.arange(61) % 4})
    MissDiff(effort=0.05, random_state=0).fit(table).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert "Café crème".encode() in content
    assert "Maté".encode() not in content


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("numbers", ".schema.person", 99),
        ("numbers", ".schema.rare", 2.5),
        ("numbers", ".schema.columns[].name", None),
        ("numbers", ".schema.columns[].cells<quantity>.variable.kind", "other"),
        ("numbers", ".schema.columns[].cells<quantity>.scale<numbers>.type", "Path"),
        ("numbers", ".schema.columns[].cells<quantity>.scale<numbers>.dtype", ["dtype", "nonsense"]),
        ("numbers", ".schema.columns[].cells<quantity>.scale<numbers>.dtype", ["eval", "1"]),
        ("categories", ".schema.columns[].cells<labels>.levels", []),
        ("categories", ".schema.columns[].cells<labels>.variable.withheld", [7000]),
        ("arithmetic", ".found_rules[]<linear>.members[]", 99),
        ("arithmetic", ".found_rules[]<linear>.weights", [1]),
        ("arithmetic", ".found_rules[]<linear>.relation", ">"),
        ("arithmetic", ".found_rules[]<linear>.constant", float("nan")),
        ("arithmetic", ".found_rules[]<formula>.members", [0, 0, 1]),
        ("arithmetic", ".found_rules[]<formula>.weights[]", 0),
        ("arithmetic", ".found_rules[]<formula>.slack", [0]),
        ("date_parts", ".found_rules[]<date part>.clock.zone", "Nowhere"),
        ("date_parts", ".found_rules[]<date part>.part", "era"),
        ("date_parts", ".found_rules[]<date part>.value_at", [1]),
        ("pairings", ".found_rules[]<pairing>.allowed.shape[]", 10**12),
        ("gates", ".blanks.skip_patterns[].dependents", []),
        ("gates", ".method.order[]", 0),
        ("gates", ".transforms[].imputation_range[]", 1e308),
        ("visits", ".groups.count", 0),
        ("visits", ".groups.design.order[]", 99),
        ("visits", ".groups.design.grouping.time", 99),
        ("visits", ".groups.design.dynamics[].trend", 7),
        ("visits", ".groups.design.dynamics[].step_lows[]", 1e308),
        ("visits", ".groups.design.shrinkage[]", -1),
        ("visits", ".groups.design.carried", [[0, 99]]),
        ("visits", ".groups.identifiers.columns[]", 99),
        ("visits", ".groups.neighbour_weights[]", [1]),
        ("visits", ".groups.networks.later_rows.features", 3),
        ("clusters", ".groups.networks.effects.method.order[]", 0),
        ("numpy_array", ".container.dtype", "x"),
        ("date_parts", ".schema.columns[].cells<labels>.levels[]", {}),
        ("arrow_table", ".schema.columns[].cells<quantity>.scale<numbers>.places", 10**12),
    ],
)
def test_parts_that_do_not_fit_are_refused_under_a_good_checksum(examples, tmp_path, name, place, value):
    description, tensors = parts_of(examples[name])
    _, container, key = next(found for found in places_in(description) if found[0] == place)
    container[key] = value
    with pytest.raises(MissDiffError, match="damaged"):
        MissDiff.load(rewrite(tmp_path / "damaged", description, tensors))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["arithmetic", "categories", "date_parts", "gates", "score_method", "times", "visits"])
def test_junk_under_a_good_checksum_is_refused_or_gives_a_model_that_samples(examples, tmp_path, name):
    rng, (description, tensors) = np.random.default_rng(0), parts_of(examples[name])
    places = list({path: (container, key) for path, container, key in places_in(description)}.values())
    loaded = 0
    for at in rng.choice(len(places), 40, replace=False):
        container, key = places[at]
        whole, container[key] = container[key], JUNK[rng.integers(len(JUNK))]
        path = rewrite(tmp_path / "junk", description, tensors)
        container[key] = whole
        try:
            model = MissDiff.load(path)
        except MissDiffError as error:
            assert "damaged" in str(error)
        else:
            loaded += 1
            assert len(model.sample(5, gaps=True, real=False, random_state=0)) == 5
    assert 0 < loaded < 20


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced_by_a_file(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MissDiffError, match="a device or a pipe"):
        model.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_of_format_1_opens_whole():
    """The file was fitted to the `patients` fixture, with the rule `age >= 18`."""
    model = MissDiff.load(Path(__file__).with_name("format-1.missdiff"))
    assert "age >= 18" in model.rules_
    rows = model.sample(4000, gaps=True, random_state=0)
    assert rows.dtypes.astype(str).tolist()[1:] == ["Int64", "float64", "boolean", "category"]
    np.testing.assert_allclose(rows.isna().mean(), 0.2, atol=0.04)
    np.testing.assert_allclose(rows.groupby("sex")["height"].mean(), [165, 178], atol=1.2)
    assert (rows.loc[rows["age"] > 65, "ward"].dropna() == "north").mean() > 0.95
    assert model.sample(2000, given={"height": 185.0}, random_state=0)["sex"].eq("M").mean() > 0.9
