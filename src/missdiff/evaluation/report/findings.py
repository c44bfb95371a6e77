"""What a verdict is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from missdiff.evaluation.report.original import RuleCheck

type Status = Literal["problem", "caution", "not measured", "good", "note"]

_WORST_FIRST: tuple[Status, ...] = ("problem", "caution", "not measured", "good", "note")


@dataclass(frozen=True)
class Finding:
    """One reason for the verdict. `topic` also names the part of the page that has the details."""

    topic: str
    status: Status
    text: str


def grade(value: float, fine: float, tolerable: float) -> Status:
    return "good" if value <= fine else "caution" if value <= tolerable else "problem"


def worst(findings: Sequence[Finding]) -> Status:
    return min((finding.status for finding in findings), key=_WORST_FIRST.index)


def rule_findings(rules: list[RuleCheck], topic: str, role: str) -> Iterator[Finding]:
    if broken := sum(rule.broken > 0 for rule in rules):
        yield Finding(topic, "caution", f"Some {role} rows break rules of the real table ({broken} of {len(rules)}).")
    elif rules:
        yield Finding(topic, "good", f"No {role} row breaks a rule of the real table ({len(rules)} checked).")
