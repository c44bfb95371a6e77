"""The lines for a paper's methods section."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from missdiff._version import __version__
from missdiff.inference.shifts import Shift
from missdiff.settings import Settings
from missdiff.tables.variable import Floats

if TYPE_CHECKING:
    from missdiff.learned import Learned


def methods_text(
    learned: "Learned", settings: Settings, values: Floats, m: int, seed: int, shifts: Sequence[Shift]
) -> str:
    names = [variable.name for variable in learned.schema.variables]
    gaps = (np.isnan(values) & ~learned.structure.inapplicable(values))[:, : len(names)]
    counts = zip(names, gaps.sum(0), strict=True)
    incomplete = ", ".join(f"{name} ({count:,}; {count / len(gaps):.1%})" for name, count in counts if count)
    unused = ", ".join(column.name for column in learned.schema.descriptions() if not column.modelled)
    rules, gates = learned.structure.rule_texts(), learned.structure.gate_texts()
    effort = f", effort {settings.effort:g}" * (settings.effort != 1)
    limit = f", training limited to {settings.max_seconds:g} seconds" if settings.max_seconds else ""
    departures = " and ".join(f"{shift.subject} were shifted by {shift.delta:+g}" for shift in shifts)
    sentences = [
        f"Of {len(gaps):,} rows, {gaps.any(1).sum():,} ({gaps.any(1).mean():.1%}) had missing values"
        + (f", in {incomplete}." if incomplete else "."),
        f"We made {m} imputations with missdiff {__version__} (seed {seed}{effort}{limit}).",
        "Each was drawn from its own absorbing diffusion model, fitted to the observed cells under "
        "Bayesian-bootstrap weights, with the rows taken to be independent.",
        *_regressions_text(learned),
        f"The imputation model used {', '.join(names)}" + (f"; it did not use {unused}." if unused else "."),
        f"The model kept these rules: {'; '.join(rules)}." * bool(rules),
        f"Cells that do not apply were left empty: {'; '.join(gates)}." * bool(gates),
        "Values were assumed to be missing at random given these variables"
        + (f", except that {departures}." if shifts else "."),
        "Estimates were pooled by Rubin's rules, with Barnard-Rubin degrees of freedom.",
    ]
    return " ".join(filter(None, sentences))


def _regressions_text(learned: "Learned") -> list[str]:
    from missdiff.methods.ensemble import Ensemble

    if not (isinstance(learned.method, Ensemble) and learned.method.regressions):
        return []
    joint, names = learned.method.regressions.joint, [variable.name for variable in learned.structure.variables]
    outcomes = []
    for outcome in joint.outcomes:
        pairs = dict.fromkeys((left, right) for left, right in joint.basis.owner[outcome.terms.T] if left >= 0)
        terms = ", ".join(f"{names[j]}²" if j == k else f"{names[j]} × {names[k]}" for j, k in pairs)
        outcomes.append(names[outcome.variable] + f" (with {terms})" * bool(terms))
    redrawn = ", ".join(names[j] for j in sorted(regression.variable for regression in joint.redrawn))
    aim = f", to be compatible with regressions of {' and of '.join(outcomes)}" * bool(outcomes)
    return [f"The fills of {redrawn} were then redrawn from Bayesian regressions by data augmentation{aim}."]
