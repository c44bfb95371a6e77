"""From a report's numbers to plain sentences. `synthetic_verdict` has those on synthetic rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from missdiff.evaluation.report.contents import Contents
from missdiff.evaluation.report.findings import Finding, Status, grade, rule_findings, worst
from missdiff.evaluation.report.imputed import Calibration, Imputed
from missdiff.evaluation.report.missingness import Gaps
from missdiff.evaluation.report.multiple_verdict import judge_copies
from missdiff.evaluation.report.synthetic_verdict import judge
from missdiff.wording import counted, names, percent

_FILL_HEADLINES = {
    "good": "The filled cells pass every check.",
    "not measured": "The filled cells look plausible, but their accuracy was not measured.",
    "caution": "Use the filled cells with care.",
    "problem": "Do not rely on the imputed table as it is.",
}


@dataclass(frozen=True)
class Verdict:
    """A sentence or two, the status of the worst finding, and the findings."""

    headline: str
    status: Status
    findings: list[Finding]

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"  {f.topic} ({f.status}): {f.text}" for f in self.findings)])


def reach_verdict(contents: Contents) -> Verdict:
    sentences, findings = [], []
    if synthetic := contents.synthetic:
        headline, reasons = judge(synthetic, contents.rows, contents.people)
        sentences.append(headline)
        findings += reasons
    if imputed := contents.imputed:
        fills = list(_fills(imputed, contents.gaps))
        headline, reasons = (
            _FILL_HEADLINES[worst(fills)] if imputed.filled or imputed.changed else "No gap was filled.",
            [],
        )
        if contents.multiple:
            headline, reasons = judge_copies(contents.multiple, fills)
        sentences.append(headline)
        findings += fills + reasons
    findings.append(_gaps(contents))
    return Verdict(" ".join(sentences) or _gaps_headline(contents.gaps, contents.rows), worst(findings), findings)


def _gaps_headline(gaps: Gaps, rows: int) -> str:
    if not gaps.missing:
        return "No value is missing from this table."
    size = f"The table has {counted(gaps.missing, 'gap')}."
    if gaps.driven:
        return f"{size} Other columns predict where, so dropping the incomplete rows gives a biased sample."
    lost = percent(1 - gaps.complete_rows / rows)
    return f"{size} No column predicts where, though dropping the incomplete rows loses {lost} of the table."


def _fills(imputed: Imputed, gaps: Gaps) -> Iterator[Finding]:
    text = f"Filled {counted(imputed.filled, 'gap')} in {counted(len(imputed.columns), 'column')}"
    text += f", and left {imputed.left:,}." if imputed.left else "."
    text += (
        f" {counted(imputed.changed, 'observed cell')} changed." if imputed.changed else " No observed cell changed."
    )
    yield Finding("Filled cells", "problem" if imputed.changed else "caution" if imputed.left else "good", text)
    if not imputed.filled:
        return

    if ticked := imputed.boxes_ticked:
        yield Finding("Answers", "problem", f"A blank means no in {names(ticked)}, and was filled with yes.")
    elif answers := imputed.answers_filled:
        text = f"Blanks were filled in {names(answers)}. If they mean “none” or “never”, the fills are invented."
        yield Finding("Answers", "caution", text)

    driven = gaps.driven
    differing = [column.name for column in imputed.columns if column.differs]
    if imputed.best_guesses:
        text = "Best guesses vary less than real values, so spreads and standard errors will be too small."
        yield Finding("Distributions", "caution", text)
    elif imputed.constant:
        text = f"Every gap in {names(imputed.constant)} got the same value, which shrinks spreads and correlations."
        yield Finding("Distributions", "caution", text)
    elif odd := [name for name in differing if name not in driven]:
        text = f"Filled and observed values differ in {names(odd)}, though no single column predicts those gaps."
        yield Finding("Distributions", "caution", text)
    elif differing:
        text = f"Filled and observed values differ in {names(differing)}, as they should: the gaps are not random."
        yield Finding("Distributions", "good", text)
    else:
        yield Finding("Distributions", "good", "Filled values are distributed like the observed ones.")
    yield from rule_findings(imputed.rules, "Rules in fills", "filled")

    if imputed.calibration is None:
        reason = "too few cells are observed" if imputed.refitted else "there was none"
        text = f"Not measured. It takes a second fit with some cells hidden, and {reason}."
        yield Finding("Calibration", "not measured", text)
    else:
        yield from _calibration(imputed.calibration)


def _calibration(calibration: Calibration) -> Iterator[Finding]:
    sentences, excess = [], -1.0
    if calibration.numbers:
        nominal, coverage = calibration.nominal[0], calibration.coverage[0]
        sentences.append(
            f"{nominal:.0%} intervals hold {coverage:.0%} of {counted(calibration.numbers, 'hidden number')}."
        )
        excess = abs(coverage - nominal) - 2 * math.sqrt(nominal * (1 - nominal) / calibration.numbers)
    if calibration.labels_right is not None and calibration.labels_agree is not None:
        right, agree = calibration.labels_right, calibration.labels_agree
        sentences.append(f"A drawn label is right {right:.0%} of the time, and agrees with another draw {agree:.0%}.")
        excess = max(excess, abs(right - agree) - 2 * math.sqrt(0.25 / calibration.labels))
    yield Finding("Calibration", grade(excess, 0.03, 0.15), " ".join(sentences))

    columns = calibration.columns
    better = sum(column.error < column.simple_error for column in columns)
    text = (
        f"On hidden cells, the best guess beats the mean or the commonest label in {better} of {len(columns)} columns."
    )
    yield Finding("Accuracy", "note", text)


def _gaps(contents: Contents) -> Finding:
    gaps = contents.gaps
    text = "The real table has no missing values."
    if gaps.missing:
        share = gaps.missing / (contents.rows * (contents.columns - len(contents.left_out)))
        text = f"{percent(share)} of the real cells are missing, and {percent(gaps.complete_rows / contents.rows)} "
        text += "of the rows are complete. "
        text += (
            f"Other columns predict the gaps in {names(gaps.driven)}."
            if gaps.driven
            else "No column predicts the gaps."
        )
    if gaps.not_applicable:
        text += f" {counted(gaps.not_applicable, 'empty cell')} count as not applicable."
    return Finding("Gaps", "note", text)
