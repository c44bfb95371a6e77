"""A report's figures, drawn from its numbers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure

from missdiff.evaluation.disclosure import Disclosure
from missdiff.evaluation.report.canvas import (
    ALERT,
    CARD,
    FAINT,
    FILLED,
    HALF,
    INK,
    MADE,
    REAL,
    RULE,
    label_axis,
    new_axes,
    percent_axis,
    plain,
    room_for,
    shorten,
)
from missdiff.evaluation.report.coefficients import Z_95, ComparedAnalysis
from missdiff.evaluation.report.contents import Contents
from missdiff.evaluation.report.groups import Course
from missdiff.evaluation.report.imputed import MOST_COPIES_SHOWN, Calibration
from missdiff.evaluation.report.margins import Margin, Pair
from missdiff.evaluation.report.missingness import Gaps
from missdiff.inference.diagnostics import Trace
from missdiff.wording import percent

MOST_COLUMN_CHARTS = 100
_MOST_GAP_BARS = _MOST_TERMS = 25


def plan_charts(contents: Contents) -> dict[str, Callable[[], Figure]]:
    """Each figure's name, and how to draw it."""
    charts: dict[str, Callable[[], Figure]] = {}
    if contents.gaps.columns:
        charts["Gaps by column"] = partial(_gaps_by_column, contents.gaps, contents.rows)
    if len({name for pattern in contents.gaps.patterns for name in pattern.columns}) > 1:
        charts["Patterns of gaps"] = partial(_patterns, contents.gaps, contents.rows)
    if synthetic := contents.synthetic:
        for margin in worst_first(synthetic.columns)[:MOST_COLUMN_CHARTS]:
            charts[f"Synthetic: {margin.name}"] = partial(_margin, margin, ("real", "synthetic"), MADE)
        for pair in synthetic.pairs:
            charts[f"Pair: {pair.first} and {pair.second}"] = partial(_pair, pair)
        if synthetic.analysis:
            charts["Coefficients"] = partial(_coefficients, synthetic.analysis)
        if groups := synthetic.groups:
            for margin in groups.sizes:
                charts[f"Groups: {margin.name}"] = partial(_margin, margin, ("real", "synthetic"), MADE)
            for course in groups.courses:
                charts[f"Course: {course.name}"] = partial(_course, course)
        if synthetic.disclosure:
            charts["Nearest records"] = partial(_distances, synthetic.disclosure)
            charts["Membership inference"] = partial(_attack, synthetic.disclosure)
    if imputed := contents.imputed:
        for margin in imputed.columns[:MOST_COLUMN_CHARTS]:
            charts[f"Filled: {margin.name}"] = partial(_margin, margin, ("observed", "filled"), FILLED)
        if imputed.calibration and imputed.calibration.numbers:
            charts["Calibration"] = partial(_calibration, imputed.calibration)
    for trace in contents.multiple.traces[:MOST_COLUMN_CHARTS] if contents.multiple else ():
        charts[f"Trace: {trace.name}"] = partial(_trace, trace)
    return charts


def worst_first(margins: list[Margin]) -> list[Margin]:
    """The columns that differ, and then the others in the table's order."""
    return sorted(margins, key=lambda margin: -margin.excess if margin.differs else 0)


def _gaps_by_column(gaps: Gaps, rows: int) -> Figure:
    columns = gaps.columns[:_MOST_GAP_BARS]
    names, at = [shorten(column.name, 24) for column in columns], range(len(columns))
    missing, inapplicable = np.array([(column.missing, column.not_applicable) for column in columns]).T / rows
    figure, [axes] = new_axes(HALF, 0.45 + 0.23 * len(columns), left=room_for(names), bottom=0.3, right=0.5)
    axes.barh(at, missing, 0.68, color=ALERT, label="missing")
    axes.barh(at, inapplicable, 0.68, left=missing, color=REAL, label="not applicable")
    for place, share in enumerate(missing + inapplicable):
        axes.text(share, place, f" {percent(share)}", va="center", **plain(color=FAINT, fontsize=8))
    label_axis(axes.yaxis, at, names)
    percent_axis(axes.xaxis, 4)
    axes.set_ylim(len(columns) - 0.4, -0.6)
    return figure


def _patterns(gaps: Gaps, rows: int) -> Figure:
    involved = {name for pattern in gaps.patterns for name in pattern.columns}
    columns = [column.name for column in gaps.columns if column.name in involved][:_MOST_GAP_BARS]
    names, count = [shorten(name, 24) for name in columns], len(gaps.patterns)
    figure, [axes] = new_axes(HALF, 0.6 + 0.23 * len(columns), left=room_for(names), bottom=0.45, right=0.05)
    cells = [[name in pattern.columns for pattern in gaps.patterns] for name in columns]
    colours = LinearSegmentedColormap.from_list("gaps", [RULE, ALERT])
    axes.pcolormesh(cells, cmap=colours, vmin=0, vmax=1, edgecolor="white", linewidth=1.5)
    shares = [percent(pattern.rows / rows) for pattern in gaps.patterns]
    label_axis(axes.xaxis, list(np.arange(count) + 0.5), shares, fontsize=7.5, color=FAINT)
    label_axis(axes.yaxis, list(np.arange(len(names)) + 0.5), names)
    axes.set_xlabel("share of rows with each pattern", **plain(color=FAINT, fontsize=8))
    axes.invert_yaxis()
    return figure


def _margin(margin: Margin, roles: tuple[str, str], colour: str) -> Figure:
    return (_upright_bars if margin.upright else _level_bars)(margin, roles, colour)


def _upright_bars(margin: Margin, roles: tuple[str, str], colour: str) -> Figure:
    figure, [axes] = new_axes(CARD, 2.0, left=0.47, bottom=0.27)
    count = len(margin.groups)
    edges = np.arange(count + 1)
    axes.stairs(margin.real, edges, fill=True, color=REAL, alpha=0.75, linewidth=0, label=roles[0])
    for shares in margin.by_copy:
        axes.stairs(shares, edges, color=colour, linewidth=0.5, alpha=0.3)
    axes.stairs(margin.made, edges, color=colour, linewidth=1.6, label=roles[1])
    if margin.after_gaps:
        axes.plot(edges[1:] - 0.5, margin.after_gaps, "o", color=INK, markersize=2.8, label="with the same gaps")
    labels = [shorten(text) for text in margin.marks or margin.groups]
    places = edges[1:-1] if margin.marks else edges[1:] - 0.5
    shown = _roundest_that_fit(labels)
    label_axis(axes.xaxis, places[shown].tolist(), labels[shown], color=FAINT, fontsize=8)
    axes.tick_params("x", length=2.5, color=FAINT)
    percent_axis(axes.yaxis)
    axes.set_xlim(-0.03 * count, 1.03 * count)
    axes.set_ylim(bottom=0)
    return figure


def _roundest_that_fit(labels: list[str]) -> slice:
    """Every n-th label, chosen so that an axis reads 20, 40, 60 and not 18, 38, 58."""
    least = math.ceil((len(labels) + 1) * room_for(labels) / (CARD - 0.5))
    if least == 1:
        return slice(None)
    zeros = np.array([label[len(label.rstrip("0,")) :].count("0") for label in labels])
    choices = [slice(start, None, every) for every in (least, least + 1) for start in range(min(every, len(labels)))]
    return max(choices, key=lambda choice: zeros[choice].mean() - 0.3 * choice.step)


def _level_bars(margin: Margin, roles: tuple[str, str], colour: str) -> Figure:
    labels, at = [shorten(text, 21) for text in margin.groups], np.arange(len(margin.groups))
    figure, [axes] = new_axes(CARD, max(2.0, 0.4 + 0.145 * len(at)), left=room_for(labels), bottom=0.27, right=0.2)
    axes.barh(at, margin.real, 0.78, color=REAL, alpha=0.75, label=roles[0])
    axes.barh(at, margin.made, 0.3, color=colour, label=roles[1])
    for shares in margin.by_copy:
        axes.plot(shares, at, "|", color=INK, markersize=7, markeredgewidth=0.5, alpha=0.35)
    if margin.after_gaps:
        axes.plot(margin.after_gaps, at, "o", color=INK, markersize=3.2, label="with the same gaps")
    label_axis(axes.yaxis, at.tolist(), labels, fontsize=8)
    percent_axis(axes.xaxis, 4 if room_for(labels) < 1 else 3)
    # A few levels keep slim bars.
    padding = 0.55 + max(0, 5 - len(at)) / 2
    axes.set_ylim(len(at) - 1 + padding, -padding)
    return figure


def _pair(pair: Pair) -> Figure:
    down, across = ([shorten(text, 19) for text in groups] for groups in (pair.first_groups, pair.second_groups))
    slanted = len(across) * room_for(across) > 2.2
    bottom = 0.22 + (0.7 * room_for(across) if slanted else 0.2)
    figure, sides = new_axes(
        HALF, 1.95 + bottom, left=room_for(down) + 0.25, bottom=bottom, right=0.05, top=0.25, columns=2, wspace=0.07
    )
    scale = PowerNorm(0.5, 0, max(np.max(pair.real), np.max(pair.made)))
    colours = LinearSegmentedColormap.from_list("shares", ["#f5f7fa", "#7fb0f5", "#0c2f6b"])
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    for axes, shares, role in zip(sides, (pair.real, pair.made), ("real", "synthetic"), strict=True):
        axes.pcolormesh(shares, cmap=colours, norm=scale, edgecolor="white", linewidth=0.6)
        axes.set_title(role, pad=4, **plain(color=FAINT))
        axes.set_xlabel(shorten(pair.second, 26), labelpad=2, **plain(fontweight="bold", fontsize=8))
        label_axis(axes.xaxis, list(np.arange(len(across)) + 0.5), across, fontsize=7.5, **slant)
    label_axis(sides[0].yaxis, list(np.arange(len(down)) + 0.5), down, fontsize=7.5)
    sides[0].set_ylabel(shorten(pair.first, 24), **plain(fontweight="bold", fontsize=8))
    sides[1].set_yticks([])
    return figure


def _curve_axes(across: str, up: str) -> tuple[Figure, Axes]:
    figure, [axes] = new_axes(HALF, 2.9, left=0.72, bottom=0.5, right=0.25)
    axes.set_xlabel(across, **plain(color=FAINT))
    axes.set_ylabel(up, **plain(color=FAINT))
    axes.set_ylim(0, 1.01)
    percent_axis(axes.yaxis, 5)
    return figure, axes


def _against_diagonal(across: str, up: str, diagonal: str) -> tuple[Figure, Axes]:
    figure, axes = _curve_axes(across, up)
    axes.plot([0, 1], [0, 1], color=REAL, linewidth=4, label=diagonal)
    percent_axis(axes.xaxis, 5)
    return figure, axes


def _distances(disclosure: Disclosure) -> Figure:
    figure, axes = _curve_axes("distance to the nearest synthetic row", "real rows within that distance")
    shares = np.linspace(0, 1, len(disclosure.training_distances) + 2)[1:-1]
    axes.plot(disclosure.unseen_distances, shares, color=REAL, linewidth=4, label="unseen rows")
    axes.plot(disclosure.training_distances, shares, color=MADE, linewidth=1.6, label="training rows")
    return figure


def _attack(disclosure: Disclosure) -> Figure:
    figure, axes = _against_diagonal("unseen rows wrongly named", "training rows found", "guessing")
    curve = disclosure.attack_curve
    axes.plot(np.linspace(0, 1, len(curve)), curve, color=MADE, linewidth=1.6, label="the attack")
    return figure


def _calibration(calibration: Calibration) -> Figure:
    figure, axes = _against_diagonal("hidden numbers that an interval should hold", "those that it holds", "ideal")
    axes.plot(calibration.nominal, calibration.coverage, "o-", color=FILLED, markersize=4, label="the model")
    return figure


def _coefficients(analysis: ComparedAnalysis) -> Figure:
    """In real standard errors, so that terms of any unit share an axis."""
    terms = sorted(analysis.terms, key=lambda term: not term.moved)[:_MOST_TERMS]
    names, at = [shorten(term.name, 30) for term in terms], np.arange(len(terms))
    figure, [axes] = new_axes(HALF, 0.65 + 0.23 * len(terms), left=room_for(names), bottom=0.45)
    axes.barh(at, 2 * Z_95, 0.6, left=-Z_95, color=REAL, alpha=0.75, label="real")
    for place, term in enumerate(terms):
        margin, colour = Z_95 * term.synthetic.error / term.real.error, ALERT if term.moved else MADE
        axes.plot([term.shift - margin, term.shift + margin], [place, place], color=colour, linewidth=1.6)
        axes.plot(term.shift, place, "o", color=colour, markersize=4)
    axes.axvline(0, color=FAINT, linewidth=0.6)
    reach = max(5, 1.1 * np.nanmax(np.abs([0, *(term.shift for term in terms)])) + Z_95)
    label_axis(axes.yaxis, at.tolist(), names)
    axes.set(xlim=(-reach, reach), ylim=(len(terms) - 0.4, -0.6))
    axes.set_xlabel("standard errors from the real estimate", **plain(color=FAINT, fontsize=8))
    return figure


def _course(course: Course) -> Figure:
    figure, [axes] = new_axes(CARD, 1.9, left=0.62, bottom=0.42)
    rows = np.arange(1, len(course.real) + 1)
    axes.plot(rows, course.real, color=REAL, linewidth=3.5, label="real")
    axes.plot(rows, course.synthetic, color=MADE, linewidth=1.6, label="synthetic")
    axes.set_xlabel("row of the group", labelpad=2, **plain(color=FAINT, fontsize=8))
    axes.locator_params("x", integer=True, nbins=6)
    axes.locator_params("y", nbins=4)
    axes.yaxis.set_major_formatter("{x:,.6g}")
    axes.yaxis.grid(True, color=RULE, linewidth=0.7)
    return figure


def _trace(trace: Trace) -> Figure:
    figure, [axes] = new_axes(CARD, 1.8, left=0.4, bottom=0.42)
    chains = np.array(trace.chains)
    steps = np.arange(1, chains.shape[1] + 1)
    axes.axvspan(steps[len(steps) // 2], steps[-1], color=RULE, alpha=0.6, linewidth=0)
    axes.plot(steps, chains[:MOST_COPIES_SHOWN].T, color=FILLED, linewidth=0.6, alpha=0.45)
    axes.plot(steps, chains.mean(axis=0), color=INK, linewidth=1.6, label="mean of the chains")
    axes.set_xlabel("iteration", labelpad=2, **plain(color=FAINT, fontsize=8))
    axes.locator_params(integer=True, nbins=5)
    return figure
