"""The findings on groups of synthetic rows."""

from collections.abc import Iterator

from missdiff.evaluation.report.findings import Finding, grade
from missdiff.evaluation.report.groups import Groups
from missdiff.wording import names, percent

_TOLERABLE = 0.25
_WORDS = {
    "between": "the share of the variance that lies between groups",
    "within": "the spread within a group",
    "step": "the usual step from one row to the next",
    "unchanged": "the share of rows that repeat the one before",
    "trend": "the trend",
}


def group_findings(groups: Groups, real_rows: int, synthetic_rows: int) -> Iterator[Finding]:
    if groups.key is not None:
        yield _sizes(groups, real_rows / groups.real, synthetic_rows / groups.synthetic)
    # Groups of one row keep any constant, and the finding on sizes has said what is wrong with them.
    if groups.synthetic == synthetic_rows:
        return
    if varying := sorted((name for name in groups.constant if groups.constant[name]), key=groups.constant.__getitem__):
        share = groups.constant[varying[-1]]
        text = f"A real group has one value of {names(varying[::-1])}, but {percent(share)} of synthetic groups have"
        yield Finding("Constants", grade(share, 0, 0.05), f"{text} several{f' of {varying[-1]}' * (len(varying) > 1)}.")
    elif groups.constant and groups.key is not None:
        yield Finding("Constants", "good", f"Each synthetic group has one value of {names(list(groups.constant))}.")
    yield from _columns(groups, "Spread", "vary within and between groups", "between", "within")
    yield from _columns(groups, "Change", "change over time", "step", "unchanged", "trend")


def _sizes(groups: Groups, real: float, synthetic: float) -> Finding:
    text = f"A synthetic group has {synthetic:,.1f} rows on average, and a real one {real:,.1f}."
    if synthetic == 1:
        return Finding(
            "Groups",
            "problem",
            f"No two synthetic rows share a {groups.key}. Real groups have {real:,.1f} rows on average.",
        )
    if not groups.sizes:
        return Finding("Groups", "not measured", f"Too few groups to tell. {text}")
    if off := [margin.name[0].lower() + margin.name[1:] for margin in groups.sizes if margin.differs]:
        text += f" Off: {'; '.join(off)}."
    return Finding(
        "Groups", grade(max(margin.excess if margin.differs else 0 for margin in groups.sizes), 0, _TOLERABLE), text
    )


def _columns(groups: Groups, topic: str, verb: str, *statistics: str) -> Iterator[Finding]:
    columns = [column for column in groups.columns if not column.figures.keys().isdisjoint(statistics)]
    off = sorted((c for c in columns if c.excess(*statistics) > 0), key=lambda column: -column.excess(*statistics))
    if not off:
        if columns:
            yield Finding(topic, "good", f"The columns {verb} as the real ones do ({len(columns)} checked).")
        return
    first = off[0]
    statistic = max(statistics, key=first.excess)
    figure = first.figures[statistic]
    real, made = (
        f"{value:.0%}" if statistic in ("between", "unchanged") else f"{value:.2f} standard deviations"
        for value in (figure.real, figure.synthetic)
    )
    text = (
        f"Not all columns {verb} as the real ones do. Off: {names([column.name for column in off])}. In {first.name}, "
        f"{_WORDS[statistic]} is {made}, against {real.split()[0]} in the real table."
    )
    yield Finding(topic, grade(figure.excess, 0, _TOLERABLE), text)
