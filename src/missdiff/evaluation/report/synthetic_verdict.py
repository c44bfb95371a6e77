"""The verdict on synthetic rows. Each threshold is here, or beside its measure."""

import math
from collections.abc import Iterator

from missdiff.evaluation.disclosure import Disclosure
from missdiff.evaluation.report.findings import Finding, Status, grade, rule_findings, worst
from missdiff.evaluation.report.groups_verdict import group_findings
from missdiff.evaluation.report.synthetic import Synthetic
from missdiff.wording import counted, names, percent

# With fewer, a membership attack must score over 0.60 to be noticed, and a classifier over 0.68.
_FEWEST_PEOPLE = 100
METRIC_NAMES = {"auc": "AUC", "accuracy": "accuracy", "r2": "R²"}
_LIKENESS_HEADLINES = {
    "good": "are close to the real table",
    "not measured": "show no gross flaw, but there are too few rows to say more",
    "caution": "resemble the real table, with some differences",
    "problem": "are a poor match for the real table",
}
_RISK_HEADLINES = {
    "Rare labels": "They hold rare labels.",
    "Partial copies": "They may copy real rows, so share them with care.",
    "Too alike": "They may copy real rows, so share them with care.",
    "Disclosure": "They hint at who was in the real table, so share them with care.",
    "Group disclosure": "They hint at who was in the real table, so share them with care.",
}
_EASE = {"good": "can hardly", "caution": "can often", "problem": "can easily"}


def judge(synthetic: Synthetic, real_rows: int, real_people: int) -> tuple[str, list[Finding]]:
    """The headline, and the findings on likeness and on risk."""
    people = min(real_people, synthetic.people)
    likeness = [
        *(_unless_too_few(finding, people) for finding in (*_columns(synthetic), *_pairs(synthetic))),
        *_blanks(synthetic),
        *(_unless_too_few(finding, synthetic.detection_people) for finding in _detection(synthetic)),
        *(_unless_too_few(finding, people) for finding in _utility(synthetic, people)),
        *(_unless_too_few(finding, people) for finding in _analysis(synthetic)),
        *rule_findings(synthetic.rules, "Rules", "synthetic"),
        *_near_rules(synthetic),
        *_groups(synthetic, real_rows),
    ]
    risk = [*_copies(synthetic, real_people), *_withheld(synthetic), _disclosure(synthetic)]
    if synthetic.group_disclosure:
        risk.append(_attack("Group disclosure", synthetic.group_disclosure, "group"))
    if worst(risk) == "problem":
        return "Do not share these synthetic rows: they give away real data.", likeness + risk
    headline = f"The synthetic rows {_likeness_headline(synthetic, likeness)}. {_risk_headline(synthetic, risk)}"
    return headline, likeness + risk


def _likeness_headline(synthetic: Synthetic, likeness: list[Finding]) -> str:
    if invented := [column.name for column in synthetic.blanks if column.invented]:
        return f"invent answers in {names(invented)}, where real rows are blank"
    others = [finding for finding in likeness if finding.topic != "Detection"]
    if synthetic.detection_with_same_gaps is not None and worst(others) == "good" != worst(likeness):
        return "are close to the real table's values, but are complete where it has gaps"
    return _LIKENESS_HEADLINES[worst(likeness)]


def _risk_headline(synthetic: Synthetic, risk: list[Finding]) -> str:
    sentences = [_RISK_HEADLINES[finding.topic] for finding in risk if finding.status == "caution"]
    if any(finding.status == "not measured" for finding in risk):
        reason = ": there are too few real rows to tell" if synthetic.unseen else ""
        sentences.append(f"Their disclosure risk was not measured{reason}.")
    return " ".join(dict.fromkeys(sentences)) or "No sign was found that they give away real rows."


def _columns(synthetic: Synthetic) -> Iterator[Finding]:
    columns = [column for column in synthetic.columns if not math.isnan(column.error)]
    off = sorted((column for column in columns if column.differs), key=lambda column: -column.excess)
    text = f"{_matching(len(columns) - len(off), len(columns), 'column')} the real table."
    if off:
        text += f" Furthest off: {names([column.name for column in off])}."
    if thin := [column.name for column in synthetic.columns if math.isnan(column.error)]:
        text += f" Too few real values to judge: {names(thin)}."
    if shifted := [column.name for column in columns if column.error > column.limit and not column.differs]:
        text += f" That is with the same gaps. As delivered, {names(shifted)} differ{'s' * (len(shifted) == 1)}"
        text += " from the observed values, which the gaps bias."
    if columns:
        yield Finding("Columns", grade(off[0].excess if off else 0, 0, 0.1), text)


def _pairs(synthetic: Synthetic) -> Iterator[Finding]:
    if pairs := synthetic.pairs:
        missed = [f"{pair.first} with {pair.second}" for pair in pairs if pair.differs]
        text = f"{_matching(len(pairs) - len(missed), len(pairs), 'most related pair')} the real table."
        text += f" Off: {names(missed)}." * bool(missed)
        yield Finding("Pairs", grade(max(pair.excess for pair in pairs), 0, 0.15), text)


def _blanks(synthetic: Synthetic) -> Iterator[Finding]:
    columns, sentences = synthetic.blanks, []
    if invented := [column for column in columns if column.invented]:
        first = invented[0]
        sentences.append(
            f"A blank is an answer in {names([column.name for column in invented])}, and synthetic rows fill it: "
            f"{percent(1 - first.made)} have a value in {first.name}, against {percent(1 - first.real)} of real rows."
        )
    if emptied := [column.name for column in columns if column.emptied]:
        sentences.append(f"Synthetic rows are blank more often than real ones in {names(emptied)}.")
    if sentences:
        yield Finding("Blanks", grade(max(c.invented + c.emptied for c in columns), 0, 0.1), " ".join(sentences))
    elif filled := [column.name for column in columns if column.filled]:
        text = f"Synthetic rows fill the gaps in {names(filled)}. That is right only if those blanks are lost values."
        yield Finding("Blanks", "note", text)


def _detection(synthetic: Synthetic) -> Iterator[Finding]:
    def judged(auc: float) -> tuple[Status, str]:
        status = _detection_status(auc, synthetic.detection_people)
        return status, f"a classifier {_EASE[status]} tell synthetic rows from real ones (AUC {auc:.2f}"

    status, text = judged(synthetic.detection)
    if _too_alike(synthetic) is not None and status == "good":
        return
    text = f"As delivered, {text}, where 0.5 is a coin toss)."
    if synthetic.detection_with_same_gaps is None:
        yield Finding("Detection", status, text)
        return
    second, second_text = judged(synthetic.detection_with_same_gaps)
    if status != "good" and second != "problem":
        # Complete rows are what most users ask for, but only they know that the blanks were no answers.
        status, text = "caution", f"{text} They are complete where real rows have gaps."
    yield Finding("Detection", status, text)
    if _too_alike(synthetic) is None:
        yield Finding("Same gaps", second, f"Once they are given gaps like the real ones, {second_text}).")


def _detection_status(auc: float, people: int) -> Status:
    return grade(auc - 2 * _auc_error(people), 0.6, 0.85)


def _too_alike(synthetic: Synthetic) -> float | None:
    """The AUC, if it is far below 0.5. Trees that learned a real row then meet its copy, and call that real too."""
    auc = min(synthetic.detection, synthetic.detection_with_same_gaps or synthetic.detection)
    return auc if auc + 3 * _auc_error(synthetic.detection_people) < 0.45 else None


def _auc_error(people: int) -> float:
    """The standard error of an AUC of 0.5, with so many on each side."""
    return 1 / math.sqrt(6 * people)


def _utility(synthetic: Synthetic, people: int) -> Iterator[Finding]:
    if not (utility := synthetic.utility):
        return
    text = (
        f"Trained on synthetic rows, a model predicts {synthetic.target} with {METRIC_NAMES[utility.metric]} "
        f"{utility.synthetic:.2f}; trained on real rows, {utility.real:.2f}."
    )
    if second := synthetic.utility_with_same_gaps:
        text += f" With the same gaps: {second.synthetic:.2f} and {second.real:.2f}."
    yield Finding("Utility", grade(utility.real - utility.synthetic - 2 * _auc_error(people), 0.03, 0.15), text)


def _analysis(synthetic: Synthetic) -> Iterator[Finding]:
    if not (analysis := synthetic.analysis):
        return
    terms = [term for term in analysis.terms if not math.isnan(term.synthetic.estimate)]
    sentences, status = list[str](), grade(len(analysis.terms) - len(terms), 0, math.inf)
    if moved := sorted((term for term in terms if term.moved), key=lambda term: -term.z):
        first, status = moved[0], "problem" if any(term.is_gross for term in moved) else "caution"
        sentences.append(
            f"{len(moved)} of {counted(len(terms), 'coefficient')} moved beyond chance: "
            f"{names([term.name for term in moved])}. That of {first.name} is {first.synthetic.estimate:.3g} in the "
            f"synthetic rows and {first.real.estimate:.3g} in the real ones, "
            f"{abs(first.shift):.1f} standard errors away."
        )
    elif terms:
        sentences.append(f"{_matching(len(terms), len(terms), 'coefficient')} the real table's, within chance.")
    if lost := [term.name for term in analysis.terms if math.isnan(term.synthetic.estimate)]:
        sentences.append(f"The synthetic rows cannot estimate {names(lost)}.")
    if biased := [term.name for term in terms if term.explained_by_gaps]:
        sentences.append(f"That is with the same gaps for {names(biased)}, which the real complete rows may bias.")
    yield Finding("Analysis", status, " ".join(sentences))


def _near_rules(synthetic: Synthetic) -> Iterator[Finding]:
    if not (rules := synthetic.near_rules):
        return
    text = f"Relations that nearly always hold in the real table are kept ({len(rules)} checked)."
    if broken := sum(rule.excess > 0 for rule in rules):
        first = rules[0]
        text = (
            f"{percent(first.made)} of synthetic rows break “{'; '.join(first.text.splitlines())}”, "
            f"against {percent(first.real)} of real ones."
        )
        text += f" {counted(broken - 1, 'other such relation')} too." * (broken > 1)
    yield Finding("Near rules", grade(rules[0].excess, 0, 0.5), text)


def _groups(synthetic: Synthetic, real_rows: int) -> Iterator[Finding]:
    if not (groups := synthetic.groups):
        return
    count = min(groups.real, groups.synthetic)
    findings = list(group_findings(groups, real_rows, synthetic.rows))
    if groups.detection is not None:
        status = _detection_status(groups.detection, count)
        text = f"A classifier {_EASE[status]} tell synthetic groups from real ones (AUC {groups.detection:.2f})."
        findings.append(Finding("Whole groups", status, text))
    for finding in findings:
        is_exact = groups.key is None or finding.topic == "Constants"
        yield finding if is_exact else _unless_too_few(finding, count, "groups")


def _copies(synthetic: Synthetic, real_people: int) -> Iterator[Finding]:
    copies = synthetic.copies
    text = "No synthetic row is a copy of one real person's row."
    if copies.value:
        count = counted(round(copies.value * synthetic.rows), "synthetic row")
        text = f"Real people's own rows come back in {count} ({percent(copies.value)})."
        text += f" Chance gives about {percent(copies.ideal)}."
    yield Finding("Copies", "problem" if copies.flagged else "good", text)
    if (replays := synthetic.replays) and replays.flagged:
        text = (
            f"{percent(replays.value)} of synthetic rows match one real person in {names(synthetic.replayed_columns)}. "
            f"Chance gives about {percent(replays.ideal)}."
        )
        # Fresh real rows pass the limit in about one search in 40. A problem takes twice its standard errors.
        beyond_doubt = 2 * (replays.limit - replays.ideal)
        yield Finding("Partial copies", grade(replays.value, replays.limit, beyond_doubt), text)
    elif replays and not copies.flagged:
        text = "No set of columns was found that repeats single people beyond chance."
        yield _unless_too_few(Finding("Partial copies", "good", text), real_people)
    if (auc := _too_alike(synthetic)) is not None:
        text = f"A classifier does worse than a coin toss at telling the rows apart (AUC {auc:.2f}): a sign of copying."
        yield Finding("Too alike", "caution", text)


def _withheld(synthetic: Synthetic) -> Iterator[Finding]:
    if shown := synthetic.identifiers_shown:
        yield Finding("Identifiers", "problem", f"Real identifiers or free text appear in {names(list(shown))}.")
    if shown := synthetic.rare_labels_shown:
        yield Finding("Rare labels", "caution", f"Labels that few real people hold appear in {names(list(shown))}.")


def _disclosure(synthetic: Synthetic) -> Finding:
    if (disclosure := synthetic.disclosure) is None:
        reason = "It takes real rows that the model never saw, and "
        reason += "there are too few." if synthetic.unseen else "none were given."
        return Finding("Disclosure", "not measured", f"The risk was not measured. {reason}")
    return _attack("Disclosure", disclosure, "row")


def _attack(topic: str, disclosure: Disclosure, unit: str) -> Finding:
    auc = f"AUC {disclosure.membership_auc.value:.2f}"
    nearer = f"{percent(disclosure.nearer_to_training.value)} of synthetic {unit}s lie nearer to one of them"
    status: Status = "problem" if disclosure.severe else "caution" if disclosure.flagged else "good"
    outcome = {
        "good": "do not stand out beyond chance"
        if disclosure.unseen_people >= _FEWEST_PEOPLE
        else "show no gross leak",
        "caution": "stand out somewhat",
        "problem": "can be picked out",
    }[status]
    text = (
        f"Training {unit}s {outcome}: {nearer} than to an unseen {unit} (ideally 50%), and a membership attack "
        f"scores {auc} (ideally 0.50)."
    )
    return _unless_too_few(Finding(topic, status, text), disclosure.unseen_people, "unseen people")


def _unless_too_few(finding: Finding, people: int, who: str = "people") -> Finding:
    """With so few people a test has little power, so its pass counts as not measured."""
    if finding.status != "good" or people >= _FEWEST_PEOPLE:
        return finding
    return Finding(finding.topic, "not measured", f"Too few {who} to tell ({people}). {finding.text}")


def _matching(part: int, whole: int, noun: str) -> str:
    if whole == 1:
        return f"The {noun} {'matches' if part else 'does not match'}"
    return f"All {whole} {noun}s match" if part == whole else f"{part} of the {whole} {noun}s match"
