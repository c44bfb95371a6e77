"""Identifiers, free text and rare labels: found, and absent from what leaves."""

import json
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from missdiff.errors import MissDiffError
from missdiff.persistence.keys import converter
from missdiff.schema.table import Schema

RNG = np.random.default_rng
N = 300
SURNAMES = ("Ng", "Li", "Roy", "Fox", "Cruz", "Kay", "Oz", "Wu", "Poe", "Day")
NAMES = [f"{first} {last}" for first in ("Ana", "Bo", "Émile", "Di", "Ed") for last in SURNAMES]
PLACES = [f"{side} {land}" for side in ("North", "South", "Upper") for land in ("Korea", "Sudan", "Volta", "Yemen")]
RECORDS = RNG(0).choice(9 * 10**7, N, replace=False) + 10**7
PRIVATE = {
    "running number": ("foo", np.arange(N) + 1),
    "running number, shuffled": ("foo", RNG(0).permutation(N) + 5000),
    "running number, one row twice": ("foo", [24, *range(N)]),
    "running number, filtered": ("foo", np.sort(RNG(0).choice(3 * N, N, replace=False))),
    "row names": ("", [3, 9, 400]),
    "row names by pandas": ("Unnamed: 0", [3, 9, 400]),
    "record numbers in no order": ("foo", RECORDS),
    "record numbers on six visits": ("foo", np.repeat(RECORDS[:50], 6)),
    "record numbers with gaps": ("mrn", np.where(np.arange(N) % 9, RECORDS, np.nan)),
    "record numbers on six visits, with gaps": ("foo", np.where(np.arange(N) % 9, np.repeat(RECORDS[:50], 6), np.nan)),
    "short record numbers on six visits": ("HospNo", np.repeat(RECORDS[:50] // 1000, 6)),
    "record numbers as text": ("foo", RECORDS.astype(str)),
    "two series of numbers, no name": (2, np.r_[RNG(0).integers(527_000, 535_000, 280), RECORDS[:20]]),
    "a few patients, many visits": ("PatientID", np.repeat([4, 9, 17], 100)),
    "keys": ("foo", [f"K{i:x}" for i in range(N)]),
    "names on six visits": ("foo", np.repeat(NAMES, 6)),
    "names in capitals on six visits": ("foo", np.repeat([name.upper() for name in NAMES], 6)),
    "names in lower case on six visits": ("pname", np.repeat([name.lower() for name in NAMES], 6)),
    "surnames under a French name": ("Nom", np.repeat(SURNAMES, 6)),
    **{
        f"surnames under {header}": (header, np.repeat(SURNAMES, 30))
        for header in (
            *("Prénom", "NACHNAME", "nom_patient", "Nom de famille", "nombre_completo", "Nombre y apellidos"),
            *("name of patient", "Patientenname", "Imię", "ФИО", "Имя", "姓名", "성명", "paciente"),
        )
    },
    "names with particles": ("foo", np.repeat([name.replace(" ", " María de la ") for name in NAMES], 6)),
    "serial codes on six visits": ("c7", np.repeat([f"P{number:04}" for number in range(50)], 6)),
    "a few subjects' codes": ("c7", np.repeat(["SUBJ-001", "SUBJ-002", "SUBJ-007"], 100)),
    "streets on six visits": ("foo", np.repeat([f"{number} Old Mill Road" for number in range(50)], 6)),
    "lines of an address": ("address_line_2", np.repeat([f"Flat {number}" for number in range(50)], 6)),
    "names as a categorical": ("foo", pd.Categorical(np.repeat(NAMES, 6))),
    "a few doctors": ("attending_doctor", np.repeat(NAMES[:3], 100)),
    "first names": ("firstname", np.repeat(["Ana", "Bo"], 150)),
    "a constant name": ("name", [NAMES[0]] * N),
    "names in a tiny table": ("foo", NAMES[:4]),
    "e-mail addresses": ("foo", ["a@example.org", "b@example.org"] * 150),
    "phone numbers": ("foo", ["555-010-4477", "(555) 010-9921"] * 150),
    "uuids": ("foo", [UUID(int=i // 6) for i in range(N)]),
    "bytes": ("foo", [b"\xff%d" % i for i in range(N)]),
    "notes": ("foo", [f"Fell at home, seen on ward {i // 3}" for i in range(N)]),
    "a few notes, one short": ("foo", ["Seen", *(f"Fell\u00a0at home on {day}" for day in SURNAMES[:5])]),
    "one note": ("foo", ["Fell from the roof of the town hall"] + [None] * N),
}
PUBLIC = {
    "numbered seasons": ("studyName", np.repeat(["PAL0708", "PAL0809", "PAL0910"], 100)),
    "survey weights": ("w", np.unique(RNG(0).lognormal(12, 0.5, N).astype(int))),
    "survey weights that repeat": ("w", RNG(0).choice(RNG(0).lognormal(12, 0.5, N).astype(int), 5 * N)),
    "incomes": ("income", RECORDS),
    "years": ("foo", np.arange(1950, 2020)),
    "even steps": ("foo", np.arange(N) * 5),
    "ages in a tiny table": ("foo", RNG(0).choice(np.arange(20, 80), 19, replace=False)),
    "huge integers with gaps": ("foo", pd.array([None, *(RECORDS + 2**60).tolist()], dtype="Int64")),
    "a word that ends in id": ("paid", RNG(0).integers(0, 900, N)),
    "a count": ("number_of_user", RNG(0).integers(1, 90, N)),
    "years of school": ("education_num", RNG(0).integers(1, 17, N)),
    "an index that is measured": ("body_mass_index", RNG(0).integers(18, 45, N)),
    "sites": ("site_id", np.repeat(["a", "b", "c"], 100)),
    "species": ("Name", np.repeat(["setosa", "virginica"], 150)),
    "countries": ("country_name", np.repeat(PLACES, 6)),
    "hospitals": ("hospital", np.repeat(np.arange(30), 10)),
    "countries in one word": ("countryname", np.repeat(PLACES, 6)),
    "a count in French": ("nombre_de_patient", RNG(0).integers(1, 90, N)),
    "towns under a French name": ("nom de la commune", np.repeat(PLACES, 6)),
    "stores": ("store", np.repeat([f"S{number:03}" for number in range(50)], 6)),
    "diagnoses": ("c7", np.repeat([f"{letter}{number}" for letter in "EIJ" for number in range(100, 120)], 6)),
    "a flag": ("phone", ["yes", "no"] * 5),
    "long answers": ("foo", ["I agree with this very much", "I do not agree with this"] * 150),
    "thousands of levels": ("tailnum", [f"N{i % 3000}UA" for i in range(20_000)]),
    "dates that never repeat": ("foo", pd.date_range("2020", periods=N).strftime("%Y-%m-%d")),
}


def saved(schema):
    return json.dumps(converter.unstructure(schema.redacted()), ensure_ascii=False)


def every_level(schema):
    return schema.decode(np.array(schema.variables[0].support)[:, None], RNG(0)).iloc[:, 0]


@pytest.mark.parametrize(("name", "cells"), PRIVATE.values(), ids=PRIVATE)
def test_identifiers_and_text_get_fresh_placeholders_and_are_not_stored(name, cells, reloaded):
    frame = pd.DataFrame({name: cells})
    schema = Schema.infer(frame)
    assert schema.descriptions()[0].kind in ("identifier", "text")
    assert repr(str(name)) in schema.withheld_notes()[0]
    made = reloaded(schema).decode(np.empty((500, 0)), RNG(0))[name]
    assert made.dtype.name == frame[name].dtype.name
    assert made.nunique() == 500
    real = set(frame[name].dropna())
    assert not real & set(made)
    text = saved(schema)
    assert not [cell for cell in map(str, real) if len(cell) > 4 and cell in text]


@pytest.mark.parametrize(("name", "cells"), PUBLIC.values(), ids=PUBLIC)
def test_measurements_and_categories_are_modelled(name, cells):
    assert Schema.infer(pd.DataFrame({name: cells})).descriptions()[0].modelled


def test_300_000_distinct_strings_are_neither_levels_nor_past_a_limit():
    frame = pd.DataFrame({"foo": np.char.add("K", np.arange(300_000).astype(str))})
    schema = Schema.infer(frame)
    assert schema.encode(frame).shape == (300_000, 0)
    assert len(saved(schema)) < 2000


def test_placeholders_do_not_repeat_across_chunks():
    schema, rng = Schema.infer(pd.DataFrame({"id": range(N), "email": "a@example.org"})), RNG(0)
    rows = pd.concat([schema.decode(np.empty((50, 0)), rng, start) for start in (0, 50)])
    assert rows.nunique().tolist() == [100, 100]


@pytest.mark.parametrize(("dtype", "first"), [("int8", 1), ("int16", 1), ("int32", 2 * 10**9), ("float32", 10**7)])
def test_numbered_placeholders_fit_a_narrow_dtype(dtype, first):
    frame = pd.DataFrame({"id": np.arange(first, first + 50).astype(dtype)})
    made = Schema.infer(frame).decode(np.empty((50, 0)), RNG(0))["id"]
    assert made.dtype == dtype
    assert len({*made, *frame["id"]}) == 100


def test_a_rare_label_is_imputed_but_neither_sampled_nor_saved(reloaded):
    frame = pd.DataFrame({"x": ["a"] * 500 + ["b"] * 5 + ["Zebulon"] * 4 + [None]})
    schema = Schema.infer(frame)
    loaded = reloaded(schema)
    assert (schema.variables[0].withheld, schema.variables[0].lumped) == ((2,), False)
    assert schema.fill(frame, np.full((510, 1), 2.0))["x"].iloc[-1] == "Zebulon"
    assert "Zebulon" not in saved(schema) + str(schema.withheld_notes()) + schema.show(0, 2)
    assert loaded.variables == schema.variables
    assert np.isnan(loaded.encode(frame)[505:]).all()
    assert saved(loaded) == saved(schema)
    with pytest.raises(MissDiffError, match=r"no level 'Zebulon', or it is too rare.*'a', 'b'\.$"):
        schema.encode_partial(frame.iloc[[506]])


def test_rare_zero_withholds_nothing_and_a_small_table_what_one_or_two_hold(reloaded):
    assert Schema.infer(pd.DataFrame({"x": ["a"] * 99 + ["b"]}), rare=0).variables[0].withheld == ()
    assert reloaded(Schema.infer(pd.DataFrame({"x": ["a"] * 16 + ["b"] * 3}))).variables[0].withheld == ()
    assert reloaded(Schema.infer(pd.DataFrame({"x": ["a"] * 17 + ["b"] * 2}))).variables[0].withheld == (1,)


@pytest.mark.parametrize("ordered", [False, True])
def test_many_rare_labels_become_other_and_leave_the_dtype(ordered, reloaded):
    dtype = pd.CategoricalDtype(["a", "Zebulon", "unused", "Yorick", "b"], ordered)
    schema = Schema.infer(pd.DataFrame({"x": pd.Series(["a", "b"] * 50 + ["Zebulon", "Yorick"], dtype=dtype)}))
    assert schema.variables[0].lumped
    for cells in (every_level(schema), every_level(reloaded(schema))):
        assert sorted(cells) == ["(other)", "(other)", "a", "b"]
        assert cells.dtype == pd.CategoricalDtype(["a", "unused", "b", "(other)"], ordered)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_column_may_have_every_label_withheld(dtype, reloaded):
    frame = pd.DataFrame({"x": pd.Series([f"L{i // 3}" for i in range(N)] + [None], dtype=dtype)})
    loaded = reloaded(Schema.infer(frame))
    assert set(every_level(loaded)) == {"(other)"}
    assert loaded.fill(frame, np.zeros((N + 1, 1))).equals(frame)


def test_the_only_text_in_a_column_is_withheld_although_it_is_constant():
    schema = Schema.infer(pd.DataFrame({"x": ["Fabry"] * 2 + [None] * N}))
    assert every_level(schema).tolist() == ["(other)"]
    assert "Fabry" not in saved(schema)


def test_rarity_counts_people_where_an_identifier_repeats():
    frame = pd.DataFrame({"visit_id": range(N), "patient": np.repeat(NAMES, 6), "x": ["Fabry"] * 12 + ["a"] * 288})
    schema = Schema.infer(frame)
    assert schema.people(frame).tolist() == np.repeat(range(50), 6).tolist()
    assert "Fabry" not in saved(schema)
    assert "5 people" in schema.withheld_notes()[1]
    assert "Fabry" in saved(Schema.infer(frame.drop(columns="patient")))


@pytest.mark.parametrize("kind", ["ignore", "text"])
def test_an_identifier_that_is_left_out_still_counts_people(kind):
    frame = pd.DataFrame({"patient": np.repeat(NAMES, 6), "x": ["Fabry"] * 12 + ["a"] * 288})
    assert "Fabry" not in saved(Schema.infer(frame, {"patient": kind}))


def test_the_measurements_and_codes_of_one_patient_are_withheld():
    frame = pd.DataFrame(
        {"patient": pd.Series(NAMES).repeat(6).reset_index(drop=True), "level": pd.Series(4321.5 + np.arange(6))}
    )
    schema = Schema.infer(frame.assign(code=pd.Series([4329] * 6)), {"code": "category"})
    assert "432" not in saved(schema)
    values = np.array([[variable.support[0] for variable in schema.variables]])
    assert np.isnan(schema.as_shown(values, np.random.default_rng(0))).all()
    assert schema.decode(values, RNG(0)).iloc[:, 1:].isna().all(axis=None)


def test_people_are_counted_by_an_index_that_names_them(reloaded):
    index = pd.MultiIndex.from_product([range(50), range(6)], names=["patient_id", "visit"])
    frame = pd.DataFrame({"x": ["Fabry"] * 12 + ["a"] * 288}, index=index)
    schema = Schema.infer(frame)
    assert "Fabry" not in saved(schema)
    assert reloaded(schema).people(frame).tolist() == np.repeat(range(50), 6).tolist()
    assert schema.people(frame.reset_index(drop=True)) is None


def test_a_shared_dtype_lists_no_label_that_another_column_withholds():
    dtype = pd.CategoricalDtype(["a", "Zebulon", "unused"])
    schema = Schema.infer(pd.DataFrame({"first": ["Zebulon"] + ["a"] * N, "second": "a"}).astype(dtype))
    assert "Zebulon" not in saved(schema)
    assert schema.decode(np.zeros((1, 2)), RNG(0))["second"].cat.categories.tolist() == ["a", "unused"]


def test_a_repeating_site_is_no_person_where_each_patient_has_one_row():
    frame = pd.DataFrame({"patient_id": range(N), "clinic_id": np.arange(N) // 5})
    assert Schema.infer(frame).people(frame) is None


def test_a_few_doctors_are_not_the_people_in_the_rows():
    frame = pd.DataFrame({"doctor": np.repeat(NAMES[:3], 100)})
    assert Schema.infer(frame).people(frame) is None


@pytest.mark.parametrize("planted", [-4321.0, 37.125, 98_765.0])
def test_a_rare_number_is_not_saved(planted, reloaded):
    frame = pd.DataFrame({"x": [0.0, 10.0, 100.0] * 50 + [planted]})
    schema = Schema.infer(frame)
    assert schema.encode(frame)[-1, 0] == planted
    assert str(planted) not in saved(schema)
    live, loaded = schema.variables[0], reloaded(schema).variables[0]
    assert [live.support[position] for position in live.withheld] == [planted]
    assert np.delete(loaded.support, loaded.withheld).tolist() == [0, 10, 100]
    assert (np.diff(loaded.support) > 0).all()


def test_a_count_with_a_rare_end_is_trimmed_like_any_number():
    assert Schema.infer(pd.DataFrame({"x": [0, 1, 2] * 50 + [3]})).variables[0].support == ()
