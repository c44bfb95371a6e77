"""From a report's numbers to plain sentences. Each threshold is here, or beside its measure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from missdiff.evaluation.report.contents import Contents
from missdiff.evaluation.report.gaps import Gaps
from missdiff.evaluation.report.imputed import Calibration, Imputed
from missdiff.evaluation.report.subject import RuleCheck
from missdiff.evaluation.report.synthetic import Synthetic
from missdiff.evaluation.report.words import names, percent
from missdiff.tables.columns.notes import counted

Status: TypeAlias = Literal["problem", "caution", "not measured", "good", "note"]

_WORST_FIRST: tuple[Status, ...] = ("problem", "caution", "not measured", "good", "note")
METRIC_NAMES = {"auc": "AUC", "accuracy": "accuracy", "r2": "R²"}
_FEWEST_TELLING_ROWS = 100
_LIKENESS_HEADLINES = {
    "good": "are close to the real table",
    "not measured": "show no gross flaw, but there are too few rows to say more",
    "caution": "resemble the real table, with some differences",
    "problem": "are a poor match for the real table",
}
_RISK_HEADLINES = {
    ("Rare labels", "caution"): "They hold rare labels.",
    ("Disclosure", "caution"): "They hint at who was in the real table, so share them with care.",
    ("Disclosure", "not measured"): "Their disclosure risk was not measured.",
}
_FILL_HEADLINES = {
    "good": "The filled cells pass every check.",
    "not measured": "The filled cells look plausible, but their accuracy was not measured.",
    "caution": "Use the filled cells with care.",
    "problem": "Do not rely on the imputed table as it is.",
}


@dataclass(frozen=True)
class Finding:
    """One reason for the verdict. `topic` also names the part of the page that has the details."""

    topic: str
    status: Status
    text: str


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
        likeness, risk = list(_likeness(synthetic, contents.rows)), list(_risk(synthetic))
        sentences.append(_synthetic_headline(_worst(likeness), risk))
        findings += likeness + risk
    if imputed := contents.imputed:
        fills = list(_fills(imputed, contents.gaps))
        sentences.append(_FILL_HEADLINES[_worst(fills)] if imputed.filled or imputed.changed else "No gap was filled.")
        findings += fills
    gaps = contents.gaps
    if not sentences:
        cause = "Other columns predict where, so" if gaps.driven else "No column predicts where, though"
        effect = "gives a biased sample" if gaps.driven else f"loses {percent(1 - gaps.complete_rows / contents.rows)}"
        sentences.append(
            f"The table has {counted(gaps.missing, 'gap')}. {cause} dropping the incomplete rows {effect}"
            f"{'' if gaps.driven else ' of the table'}."
            if gaps.missing
            else "No value is missing from this table."
        )
    findings.append(_gaps(contents))
    return Verdict(" ".join(sentences), _worst(findings), findings)


def _synthetic_headline(likeness: Status, risk: list[Finding]) -> str:
    if _worst(risk) == "problem":
        return "Do not share these synthetic rows: they give away real data."
    warnings = [_RISK_HEADLINES.get((finding.topic, finding.status)) for finding in risk]
    leak = " ".join(filter(None, warnings)) or "No sign was found that they give away real rows."
    return f"The synthetic rows {_LIKENESS_HEADLINES[likeness]}. {leak}"


def _likeness(synthetic: Synthetic, real_rows: int) -> Iterator[Finding]:
    if (rows := min(real_rows, synthetic.rows)) < _FEWEST_TELLING_ROWS:
        yield Finding("Size", "not measured", f"With {rows} rows to compare, only gross differences would show.")
    columns = [column for column in synthetic.columns if not math.isnan(column.error)]
    off = sorted((column for column in columns if column.differs), key=lambda column: column.limit - column.error)
    text = f"{_some(len(columns) - len(off), len(columns), 'column')} the real table."
    if off:
        text += f" Furthest off: {names([column.name for column in off])}."
    if thin := [column.name for column in synthetic.columns if math.isnan(column.error)]:
        text += f" Too few real values to judge: {names(thin)}."
    if shifted := sum(column.after_gaps is not None for column in columns):
        text += f" That allows for the gaps, which bias the observed values of {counted(shifted, 'column')}."
    if columns:
        yield Finding("Columns", _grade(off[0].error - off[0].limit if off else 0, 0, 0.1), text)

    if pairs := synthetic.pairs:
        missed = [f"{pair.first} with {pair.second}" for pair in pairs if pair.differs]
        text = f"{_some(len(pairs) - len(missed), len(pairs), 'most related pair')} the real table."
        excess = max(pair.error - pair.limit for pair in pairs)
        yield Finding("Pairs", _grade(excess, 0, 0.15), text + f" Off: {names(missed)}." * bool(missed))

    noise = 2 / math.sqrt(6 * rows)
    status = _grade(synthetic.detection - noise, 0.6, 0.85)
    ease = {"good": "can hardly", "caution": "can often", "problem": "can easily"}[status]
    score = f"AUC {synthetic.detection:.2f}, where 0.5 is a coin toss"
    yield Finding("Detection", status, f"A classifier {ease} tell synthetic rows from real ones ({score}).")

    if utility := synthetic.utility:
        yield Finding(
            "Utility",
            _grade(utility.real - utility.synthetic - noise, 0.03, 0.15),
            f"Trained on synthetic rows, a model predicts {synthetic.target} with {METRIC_NAMES[utility.metric]} "
            f"{utility.synthetic:.2f}; trained on real rows, {utility.real:.2f}.",
        )
    yield from _rules(synthetic.rules, "Rules", "synthetic")


def _risk(synthetic: Synthetic) -> Iterator[Finding]:
    copies = synthetic.copies
    text = "No synthetic row is a copy of a unique real row."
    if copies.value:
        text = (
            f"{counted(round(copies.value * synthetic.rows), 'synthetic row')} ({percent(copies.value)}) "
            f"equal a unique real row. Among real rows that were left out, {percent(copies.ideal)} do."
        )
        text += "" if copies.flagged else " Chance explains that."
    yield Finding("Copies", "problem" if copies.flagged else "good", text)
    if shown := synthetic.identifiers_shown:
        yield Finding("Identifiers", "problem", f"Real identifiers or free text appear in {names(list(shown))}.")
    if shown := synthetic.rare_labels_shown:
        yield Finding("Rare labels", "caution", f"Labels that few real rows hold appear in {names(list(shown))}.")

    if (disclosure := synthetic.disclosure) is None:
        reason = "It takes real rows that the model never saw, and "
        reason += "there are too few." if synthetic.unseen else "none were given."
        yield Finding("Disclosure", "not measured", f"The risk was not measured. {reason}")
        return
    auc = f"AUC {disclosure.membership_auc.value:.2f}"
    nearer = f"{percent(disclosure.nearer_to_training.value)} of synthetic rows lie nearer to one of them"
    status: Status = "problem" if disclosure.severe else "caution" if disclosure.flagged else "good"
    outcome = {
        "good": "do not stand out beyond chance",
        "caution": "stand out somewhat",
        "problem": "can be picked out",
    }[status]
    yield Finding(
        "Disclosure",
        status,
        f"Training rows {outcome}: {nearer} than to an unseen row (ideally 50%), and a membership attack "
        f"scores {auc} (ideally 0.50).",
    )


def _fills(imputed: Imputed, gaps: Gaps) -> Iterator[Finding]:
    text = f"Filled {counted(imputed.filled, 'gap')} in {counted(len(imputed.columns), 'column')}"
    text += f", and left {imputed.left:,}." if imputed.left else "."
    text += (
        f" {counted(imputed.changed, 'observed cell')} changed." if imputed.changed else " No observed cell changed."
    )
    yield Finding("Filled cells", "problem" if imputed.changed else "caution" if imputed.left else "good", text)
    if not imputed.filled:
        return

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
    yield from _rules(imputed.rules, "Rules in fills", "filled")

    if imputed.calibration is None:
        reason = "too few cells are observed" if imputed.refitted else "the model was not given"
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
    yield Finding("Calibration", _grade(excess, 0.03, 0.15), " ".join(sentences))

    columns = calibration.columns
    better = sum(column.error < column.simple_error for column in columns)
    text = (
        f"On hidden cells, the best guess beats the mean or the commonest label in {better} of {len(columns)} columns."
    )
    yield Finding("Accuracy", "note", text)


def _rules(rules: list[RuleCheck], topic: str, role: str) -> Iterator[Finding]:
    if broken := sum(rule.broken > 0 for rule in rules):
        yield Finding(topic, "caution", f"Some {role} rows break rules of the real table ({broken} of {len(rules)}).")
    elif rules:
        yield Finding(topic, "good", f"No {role} row breaks a rule of the real table ({len(rules)} checked).")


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


def _grade(value: float, fine: float, tolerable: float) -> Status:
    return "good" if value <= fine else "caution" if value <= tolerable else "problem"


def _worst(findings: Sequence[Finding]) -> Status:
    return min((finding.status for finding in findings), key=_WORST_FIRST.index)


def _some(part: int, whole: int, noun: str) -> str:
    if whole == 1:
        return f"The {noun} {'matches' if part else 'does not match'}"
    return f"All {whole} {noun}s match" if part == whole else f"{part} of the {whole} {noun}s match"
