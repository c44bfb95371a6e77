"""The verdict on a multiple imputation's convergence and number of copies."""

from missdiff.evaluation.report.findings import Finding, worst
from missdiff.evaluation.report.multiple import Multiple
from missdiff.wording import counted, names, percent

# Above this the imputation model, and no longer the data, decides most of an estimate.
_HIGH_FMI = 0.5
_HEADLINES = {
    "good": "The imputations pass every check.",
    "not measured": "The imputations look plausible, but their accuracy was not measured.",
    "caution": "Use the imputations with care.",
    "problem": "Do not rely on these imputations as they are.",
}


def judge_copies(multiple: Multiple, fills: list[Finding]) -> tuple[str, list[Finding]]:
    """The headline, and the findings that follow those on the `fills`."""
    findings = [_convergence(multiple), _missing_information(multiple)]
    headline = _HEADLINES[worst(fills + findings)]
    if multiple.copies_needed > multiple.m:
        headline = headline.replace("every check", "every check but one") + f" Make {multiple.copies_advised} copies."
    return headline, [*findings, _monte_carlo(multiple)]


def _convergence(multiple: Multiple) -> Finding:
    if not multiple.traces:
        return Finding("Convergence", "note", "Each value was drawn directly, so there is no chain to converge.")
    if drifting := [f"“{trace.name}”" for trace in multiple.traces if trace.drifts]:
        return Finding("Convergence", "caution", f"The chains were still moving together in {names(drifting)}.")
    return Finding("Convergence", "good", f"No trend remains in {counted(len(multiple.traces), 'trace')}.")


def _missing_information(multiple: Multiple) -> Finding:
    most = max(multiple.terms or multiple.means, key=lambda estimate: estimate.fmi)
    text = f"The gaps cost most in {_subject(multiple, most.name)}: {percent(most.fmi)} of the information."
    if most.fmi > _HIGH_FMI:
        text += " That estimate leans on the imputation model, so try a sensitivity analysis."
    return Finding("Missing information", "note", text)


def _monte_carlo(multiple: Multiple) -> Finding:
    least = multiple.least_precise
    text = (
        f"Another seed would move {_subject(multiple, least.name)} by about {percent(least.monte_carlo_error)} of its "
        "standard error, and nothing else by more."
    )
    if multiple.copies_needed > multiple.m:
        return Finding("Monte Carlo error", "caution", f"{text} Take m={multiple.copies_advised}, not {multiple.m}.")
    return Finding("Monte Carlo error", "good", f"{text} {multiple.m} copies are enough.")


def _subject(multiple: Multiple, name: str) -> str:
    return f"the term {name}" if multiple.terms else f"the mean of {name}"
