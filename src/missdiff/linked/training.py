"""Fits a model to each of the linked tables."""

import math
from dataclasses import replace

import numpy as np

from missdiff.fit import PROGRESS_TICKS, learn
from missdiff.io.source import SAMPLE_ROWS
from missdiff.linked.copies import OwnRows
from missdiff.linked.links import about
from missdiff.linked.survey import Survey
from missdiff.linked.table import Layout, LearnedTable, PublicTable, Table
from missdiff.schema.variable import Indices
from missdiff.settings import Progress, Settings

FEWEST_PEOPLE = 100  # in the sample of a long table


def fit_tables(survey: Survey, rng: np.random.Generator, progress: Progress | None) -> dict[str, Table]:
    """Parents first. A limit on the time is shared by the square roots of the tables' sizes."""
    learned = [name for name in survey.layouts if name not in survey.public]
    work = {name: math.sqrt(min(survey.layouts[name].rows, SAMPLE_ROWS)) for name in learned}
    tables: dict[str, Table] = {}
    done = 0.0
    for name, layout in survey.layouts.items():
        if name in survey.public:
            tables[name] = PublicTable.of(layout, survey.rows, survey.ranks, survey.settings[name])
            continue
        settings, share = survey.settings[name], work[name] / sum(work.values())
        if settings.max_seconds:
            settings = replace(settings, max_seconds=settings.max_seconds * share)
        with about(name):
            tables[name] = _fit_table(survey, layout, settings, rng, progress and _part_of(progress, done, share))
        done += share
    if progress:
        progress("Learning", PROGRESS_TICKS, PROGRESS_TICKS)
    return tables


def _part_of(progress: Progress, start: float, share: float) -> Progress:
    def report(stage: str, done: int, total: int) -> None:
        ticks = int((start + share * done / total) * PROGRESS_TICKS)
        progress(stage, min(ticks, PROGRESS_TICKS - 1), PROGRESS_TICKS)

    return report


def _fit_table(
    survey: Survey, layout: Layout, settings: Settings, rng: np.random.Generator, progress: Progress | None
) -> LearnedTable:
    whole, holders = layout.joined(survey.rows), survey.holders(layout.name)
    some = _whole_people(holders.people, rng)
    frame = whole.iloc[some].reset_index(drop=True)
    fitted = learn(frame, settings, rng, progress, holders=holders.take(some))
    real_rows = OwnRows(LearnedTable(layout, settings, fitted), whole, holders.people)
    return LearnedTable(layout, settings, replace(fitted, real_rows=real_rows))


def _whole_people(people: Indices, rng: np.random.Generator) -> Indices:
    """The rows to learn from."""
    if len(people) <= SAMPLE_ROWS:
        return np.arange(len(people))
    sizes = np.bincount(people)
    order = rng.permutation(len(sizes))
    count = max(FEWEST_PEOPLE, np.searchsorted(np.cumsum(sizes[order]), SAMPLE_ROWS))
    return np.flatnonzero(np.isin(people, order[:count]))
