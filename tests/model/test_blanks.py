"""A blank that is an answer stays, a lost value is filled, and the caller hears of both."""

import warnings

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff, MissDiffError, MissDiffImputer, MissDiffWarning, inspect_table, multiple_impute

pytestmark = pytest.mark.filterwarnings("ignore::missdiff.MissDiffWarning")
N = 800


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(table, **options):
    return MissDiff(**{"random_state": 0, "effort": 0.3} | options).fit(table)


def heard(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [str(warning.message) for warning in caught if warning.category is MissDiffWarning]


@pytest.fixture
def survey(rng):
    bus = rng.random(N) < 0.4
    return pd.DataFrame(
        {
            "bus": np.where(bus, "Bus", None),
            "fare": np.where(bus, rng.gamma(5, size=N).round(1), np.nan),
            "walk": np.where(rng.random(N) < 0.85, 1, np.nan),
            "remark": rng.choice(np.array(["late", "rude", None]), N, p=[0.05, 0.05, 0.9]),
            "age": pd.Series(rng.integers(18, 80, N)).mask(rng.random(N) < 0.05),
            "height": rng.normal(170, 9, N).round(),
        }
    )


@pytest.mark.parametrize("method", ["unmask", "score"])
def test_tick_boxes_remarks_and_their_follow_ups_stay_blank(survey, method, tmp_path):
    model, answers = fit(survey, method=method), ["bus", "fare", "walk", "remark"]
    model.save(tmp_path / "model")
    for fitted in (model, MissDiff.load(tmp_path / "model")):
        filled, rows = fitted.impute(survey), fitted.sample(3000, random_state=0)
        assert filled[answers].equals(survey[answers]) and filled.age.notna().all()
        assert rows[answers].isna().mean().tolist() == pytest.approx(survey[answers].isna().mean().tolist(), abs=0.07)
        assert rows.fare.isna().equals(rows.bus.isna())


def test_the_imputer_ticks_no_box(survey):
    filled = MissDiffImputer(effort=0.1, random_state=0).fit_transform(survey)
    assert filled.notna().all(axis=None)
    assert (filled.bus == "Bus").equals(survey.bus.notna()) and (filled.walk == 1).equals(survey.walk.notna())


def test_a_constant_with_a_few_gaps_and_a_table_that_is_blank_throughout_are_filled(rng):
    table = pd.DataFrame({"x": rng.normal(size=N), "y": rng.normal(size=N), "z": rng.choice(list("abc"), N)})
    constant = table.assign(country=np.where(rng.random(N) < 0.1, None, "Peru"))
    for lost in (constant, constant.mask(rng.random(constant.shape) < 0.8)):
        found = inspect_table(lost)
        assert found.not_applicable == [] and not any("Over half" in note for note in found.notes)


def test_a_mostly_blank_number_stays_blank_in_synthetic_rows_and_is_imputed(rng):
    risk = rng.normal(size=N)
    table = pd.DataFrame({"risk": risk, "age": rng.normal(size=N), "since_late": rng.integers(1, 90, N)})
    table["since_late"] = table.since_late.where(risk + 0.5 * rng.normal(size=N) > 0.8)
    model = fit(table)
    rows = model.sample(3000, random_state=0)
    assert rows.since_late.notna().mean() == pytest.approx(table.since_late.notna().mean(), abs=0.04)
    assert rows.since_late[rows.risk < 0].notna().mean() < 0.05
    with pytest.warns(MissDiffWarning, match="Over half of 'since_late'"):
        assert model.impute(table).notna().all(axis=None)
    assert fit(table, not_applicable={"since_late": False}).sample(100).notna().all(axis=None)
    assert fit(table, not_applicable=["since_late=on"]).impute(table).equals(table)


def test_a_gate_closes_at_any_common_value(rng):
    days = np.where(rng.random(N) < 0.4, 999, rng.integers(1, 200, N))
    table = pd.DataFrame({"days": days, "reply": np.where(days == 999, np.nan, rng.normal(size=N))})
    assert inspect_table(table).not_applicable == ["reply when days == 999"]


def test_a_gap_behind_an_open_gate_does_not_pull_its_row_towards_the_closed_group(rng):
    month = rng.integers(12, size=N)
    temp = 6 - 15 * np.cos(np.pi * month / 6) + rng.normal(0, 2, N)
    table = pd.DataFrame({"month": [f"m{k}" for k in month], "temp": temp, "rain": rng.gamma(2, size=N)})
    outage = (np.abs(month - 6) < 2) & (rng.random(N) < 0.15)
    table.loc[outage | (month < 3), "rain"] = table.loc[outage, "temp"] = np.nan
    assert fit(table).impute(table, random_state=0).temp[outage].mean() == pytest.approx(temp[outage].mean(), abs=2)


@pytest.mark.parametrize("method", ["unmask", "score"])
def test_blank_dependents_weigh_on_a_missing_gate_by_bayes_rule(rng, method):
    owns = rng.random(3000) < 0.5
    table = pd.DataFrame({"owns": np.where(owns, "yes", "no"), "worth": np.where(owns, rng.normal(size=3000), np.nan)})
    table = table.mask(rng.random(table.shape) < 0.4).assign(age=rng.normal(size=3000))
    model, unknown = fit(table, method=method, effort=1), table.owns.isna() & table.worth.isna()
    # P(no | blank) = 0.5 / (0.5 + 0.5 × 0.4)
    assert (model.impute(table, random_state=0).owns[unknown] == "no").mean() == pytest.approx(0.714, abs=0.07)
    assert (model.impute(table, point=True).owns[unknown] == "no").mean() > 0.9
    assert (model.sample(random_state=0).owns == "no").mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("cause", ["centre", "flag"])
def test_a_column_that_a_group_never_shows_is_named_and_its_remedy_is_sound(rng, cause):
    x, site = rng.normal(size=N), rng.choice(list("ABCD"), N)
    y = x + rng.normal(size=N)
    lost = site == "D" if cause == "centre" else rng.random(N) < 1 / (1 + np.exp(-2 * x))
    table = pd.DataFrame({"x": x, "y": np.where(lost, np.nan, y), "why": site if cause == "centre" else lost})
    model = fit(table)
    with pytest.warns(MissDiffWarning, match=r"Left empty.*y when why.*not_applicable=\{'y': False\}"):
        assert model.impute(table).y.isna().equals(table.y.isna())
    copies = multiple_impute(table, 10, not_applicable={"y": False}, random_state=0)
    pooled = copies.pool(lambda t: (t.y.mean(), t.y.var() / N)).iloc[0]
    assert pooled.estimate == pytest.approx(y.mean(), abs=0.15) and pooled.std_error < 0.1


def test_a_flag_that_marks_a_lost_reading_stays_and_the_reading_is_filled(rng):
    x, lost = rng.normal(size=N), rng.random(N) < 0.15
    table = pd.DataFrame({"x": x, "temp": np.where(lost, np.nan, 3 * x + rng.normal(size=N))})
    filled = fit(table.assign(mark=np.where(lost, "M", None))).impute(table.assign(mark=np.where(lost, "M", None)))
    assert filled.mark.notna().tolist() == lost.tolist()
    assert (filled.temp - 3 * x)[lost].abs().mean() < 1.1


def test_a_switch_for_an_unknown_column_is_refused(survey):
    with pytest.raises(MissDiffError, match="Did you mean 'fare'"):
        fit(survey, not_applicable={"fair": False})


def test_a_fit_tells_everything_in_one_warning(survey, rng):
    table = survey.assign(email=[f"p{k}@example.org" for k in range(N)])
    table.loc[:20, "height"] = 999
    for call in (lambda: fit(table, effort=0.05), lambda: multiple_impute(table, 2, effort=0.05)):
        [text] = heard(call)
        assert all(part in text for part in ("'email'", "999 in height", "answer there: 'bus', 'fare'"))
    assert heard(lambda: fit(survey[["age", "height"]], effort=0.05)) == []


def test_a_condition_beyond_the_data_is_named(survey):
    model = fit(survey[["age", "height"]], effort=0.05)
    assert heard(lambda: model.sample(5, given={"age": 79})) == []
    [text] = heard(lambda: model.sample(5, given={"age": 110}))
    assert "'age' lies beyond" in text


def test_a_second_column_that_records_dropout_does_not_predict_either(rng):
    x = rng.normal(size=N)
    y, lost = x + rng.normal(size=N), rng.random(N) < 1 / (1 + np.exp(-2 * x))
    status = np.where(lost, rng.choice(["moved", "withdrew"], N), "completed")
    table = pd.DataFrame({"x": x, "y": np.where(lost, np.nan, y), "lost": lost, "status": status})
    copies = multiple_impute(table, 10, not_applicable={"y": False}, random_state=0)
    assert np.mean([copy.y.mean() for copy in copies]) == pytest.approx(y.mean(), abs=0.12)


@pytest.mark.parametrize(("effect", "lifted"), [(0, True), (8, False)])
def test_two_values_beside_a_dropout_flag_speak_for_it_only_if_they_stand_out(rng, effect, lifted):
    x = rng.normal(size=N)
    lost = rng.random(N) < 1 / (1 + np.exp(-2 * x))
    y, hidden = x + rng.normal(size=N) + effect * lost, lost & (np.cumsum(lost) > 2)
    table = pd.DataFrame({"x": x, "y": np.where(hidden, np.nan, y), "lost": lost})
    copies = multiple_impute(table, 10, random_state=0)
    assert ("as at another level" in copies.methods_text()) == lifted
    assert not lifted or np.mean([copy.y.mean() for copy in copies]) == pytest.approx(y.mean(), abs=0.12)


def test_a_flag_for_traces_and_lost_readings_invents_neither(rng):
    flag = rng.choice(np.array(["T", "M", None]), N, p=[0.15, 0.2, 0.65])
    rain = np.select([flag == "T", flag == "M"], [0, np.nan], rng.gamma(2, size=N).round(1) * (rng.random(N) < 0.6))
    table = pd.DataFrame({"rain": rain, "rain_flag": flag, "x": rng.normal(size=N)})
    model = fit(table)
    filled = model.impute(table, random_state=0)
    assert filled.rain_flag.equals(table.rain_flag)
    assert filled.rain[flag == "M"].mean() == pytest.approx(1.2, abs=0.4)
    shares = model.sample(3000, random_state=0).rain_flag.value_counts() / 3000
    assert [shares["T"], shares["M"]] == pytest.approx([0.15, 0.2], abs=0.06)


def test_boxes_with_few_ticks_two_spellings_or_an_option_s_number_stay_blank(rng):
    table = pd.DataFrame(
        {
            "few": np.where(np.arange(N) < 3, 1, np.nan),
            "cased": rng.choice(np.array(["x", "X", None]), N, p=[0.5, 0.05, 0.45]),
            "q5_2": np.where(rng.random(N) < 0.7, 2, np.nan),
            "wave": np.where(rng.random(N) < 0.96, 1, np.nan),
            "age": rng.normal(size=N),
        }
    )
    assert fit(table, effort=0.05).impute(table).equals(table.assign(wave=1.0))


def test_a_number_whose_blanks_are_kept_may_gate_a_column_that_is_filled(rng):
    dose = np.where(rng.random(N) < 0.5, 0, rng.gamma(2, 9, N))
    reason = np.where(dose == 0, rng.normal(size=N), np.nan)
    table = pd.DataFrame({"dose": np.where(rng.random(N) < 0.1, np.nan, dose), "reason": reason})
    filled = fit(table, effort=0.05, not_applicable={"dose": True, "reason": False}).impute(table)
    assert filled.dose.equals(table.dose) and filled.reason.notna().all()
