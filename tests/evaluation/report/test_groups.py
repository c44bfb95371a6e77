import html
import json

import numpy as np
import pandas as pd
import pytest

from missdiff import MissDiff, report
from missdiff.evaluation.report.groups import compare_groups
from missdiff.evaluation.report.margins import compare_margins
from missdiff.evaluation.report.original import OriginalTable
from missdiff.settings import Settings

NAME = "<b>score</b>"
TOPICS = ("Groups", "Constants", "Spread", "Change", "Whole groups")


def visits(seed, count=300, between=1.0, slope=0.0, stay=0.8, most=8):
    """Without a slope, the score's intraclass correlation is between² / (between² + 1)."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, most + 1, count)
    who = np.repeat(np.arange(count), sizes)
    visit = pd.Series(who).groupby(who).cumcount().to_numpy()
    spell = np.cumsum((visit == 0) | (rng.random(len(who)) > stay))
    return pd.DataFrame(
        {
            "patient_id": [f"P{seed}-{number}" for number in who],
            "visit": visit,
            "sex": rng.choice(["f", "m"], count)[who],
            NAME: between * rng.normal(size=count)[who] + slope * visit + rng.normal(size=len(who)),
            "dose": rng.normal(50, 10, spell.max() + 1).round(1)[spell],
        }
    )


def compare(real, synthetic, **options):
    original = OriginalTable(real, Settings(find_rules=False, **options), 0)
    made = original.encoding.values(synthetic)
    return compare_groups(original, synthetic, made, made)


def flagged(groups):
    return {(c.name, name) for c in groups.columns for name, figure in c.figures.items() if figure.excess > 0}


def test_the_figures_are_those_of_the_process_in_any_row_order():
    groups = compare(visits(0, 2000).sample(frac=1, random_state=0), visits(1, 2000, between=0.5))
    score, dose = (next(c.figures for c in groups.columns if c.name == name) for name in (NAME, "dose"))
    assert (score["between"].real, score["between"].synthetic) == pytest.approx((0.5, 0.2), abs=0.03)
    assert (score["within"].real, score["step"].real) == pytest.approx((0.5**0.5, 1), abs=0.03)
    assert dose["unchanged"].real == pytest.approx(0.8, abs=0.02) and flagged(groups) == {(NAME, "between")}


def test_fresh_groups_pass_though_the_real_ones_have_gaps(statuses):
    real = visits(0)
    real[NAME] = real[NAME].mask(np.random.default_rng(0).random(len(real)) < 0.3)
    made = report(real, visits(1), holdout=visits(2))
    assert {statuses(made)[topic] for topic in (*TOPICS, "Group disclosure")} == {"good"}
    assert NAME not in made.to_html() and html.escape(NAME) in made.to_html() and f"Course: {NAME}" in made.figures
    assert "P0-" not in made.to_html() + json.dumps(made.to_json())


def test_chance_allows_for_groups_of_unequal_size():
    def sex_differs(seed):
        real, fresh = (
            visits(s, 150).pipe(lambda t: t.loc[t.index.repeat(np.where(t.visit == 7, 60, 1))])
            for s in (seed, 50 + seed)
        )
        original = OriginalTable(real, Settings(find_rules=False, group="patient_id"), 0)
        return compare_margins(original, original.read(fresh, "synthetic"))[1].differs

    assert sum(map(sex_differs, range(12))) <= 1


def test_a_lost_trend_and_lost_spells_are_flagged():
    groups = compare(visits(0, slope=0.2), visits(1, stay=0.3))
    assert {(NAME, "trend"), ("dose", "unchanged"), ("dose", "step")} <= flagged(groups)
    assert np.diff(groups.courses[0].real).mean() == pytest.approx(0.2, abs=0.06)


def test_rows_dealt_into_groups_at_random_are_a_problem(statuses):
    synthetic = visits(1, most=6)
    synthetic[["sex", NAME, "dose"]] = synthetic[["sex", NAME, "dose"]].sample(frac=1, random_state=0).to_numpy()
    found = statuses(report(visits(0), synthetic.infer_objects()))
    assert [found[topic] for topic in TOPICS] == ["caution", *["problem"] * 4]


@pytest.mark.parametrize("change", [lambda t: t.drop(columns="patient_id"), lambda t: t.assign(patient_id=t.index)])
def test_rows_without_groups_are_a_problem(change, statuses):
    made = report(visits(0, 60), change(visits(1, 60)))
    assert statuses(made)["Groups"] == "problem" and "No two synthetic rows share" in made.to_html()


def test_copies_under_noise_are_found_in_the_groups_means(statuses):
    def pupils(seed, centres):
        who = np.repeat(np.arange(len(centres)), 40)
        rows = centres[who] + np.random.default_rng(seed).normal(0, 3, (len(who), 6))
        return pd.DataFrame(rows, columns=list("abcdef")).assign(school=[f"S{seed}-{number}" for number in who])

    seen, unseen = np.random.default_rng(0).normal(size=(2, 120, 6))
    real = pupils(1, seen)
    noise = np.random.default_rng(2).normal(0, 2, (len(real), 6))
    copied = (real.iloc[:, :6] + noise).assign(school=real.school + "x")
    found = statuses(report(real, copied, holdout=pupils(3, unseen), group="school", find_rules=False))
    assert (found["Disclosure"], found["Group disclosure"]) == ("good", "problem")


def test_the_second_fit_leaves_out_whole_groups():
    made = report(visits(0, 100), visits(1, 100), model=MissDiff(effort=0.02)).contents.synthetic
    assert made.group_disclosure.unseen_rows == made.disclosure.unseen_people == 25 < made.disclosure.unseen_rows


def test_a_series_has_its_steps_compared(statuses):
    def series(seed):
        noise = pd.Series(np.random.default_rng(seed).normal(size=600))
        return pd.DataFrame({"day": np.arange(600), "level": noise.ewm(alpha=0.2).mean()})

    assert not flagged(compare(series(0), series(1), time="day"))
    made = report(series(0), series(1).assign(level=lambda t: t.level.sample(frac=1, random_state=0).array), time="day")
    assert statuses(made)["Change"] == "problem" and "one series" in made.to_html()


def test_independent_rows_have_no_such_part(people):
    assert compare(people(50, 0), people(50, 1)) is None and compare(visits(0), visits(1), group=False) is None
