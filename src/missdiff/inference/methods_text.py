"""The lines for a paper's methods section. Every count in them is read off the table and its copies."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from missdiff._version import __version__
from missdiff.inference.account import Account, in_words
from missdiff.schema.variable import Flags, Floats, Indices
from missdiff.settings import Settings
from missdiff.wording import counted

if TYPE_CHECKING:
    from missdiff.fit import FittedState

_ANALYSES = {
    "pooled": "Each imputed data set was analysed separately, and the estimates were pooled by Rubin's rules",
    "df": "Intervals and tests used the small-sample degrees of freedom of Barnard and Rubin (1999)",
    "bootstrap": "Frequentist estimates and standard errors came from bootstrap samples, each of which was imputed "
    "twice in the same way (von Hippel and Bartlett 2021)",
    "ratios": "Ratios were pooled on the log scale",
    "correlations": "Correlations were pooled after Fisher's z transformation",
    "R²": "R² was pooled after Fisher's z transformation of its square root (Harel 2009)",
    "D1": "Terms were tested jointly by the pooled Wald test D1 (Li, Raghunathan and Rubin 1991)",
    "D2": "Chi-square statistics were combined by the method D2 (Li, Meng, Raghunathan and Rubin 1991)",
    "D3": "Nested models were compared by the pooled likelihood-ratio test D3 (Meng and Rubin 1992)",
    "dropped": "An analysis was allowed to leave out rows that still had missing values",
}


class Tally(NamedTuple):
    missing: Flags  # (rows, columns), in the table as it came
    left: Indices  # (copies, columns): how many cells are still empty
    broken: int  # the most rows in any copy whose fills break a rule

    @classmethod
    def of(cls, learned: "FittedState", frame: pd.DataFrame, copies: Iterable[pd.DataFrame]) -> "Tally":
        schema, structure = learned.schema, learned.structure

        def missing_in(table: pd.DataFrame, values: Floats) -> Flags:
            # In a modelled column, text such as "NA" can be a missing value too.
            missing: Flags = table.isna().to_numpy(copy=True)
            missing[:, schema.positions] |= np.isnan(values)
            return missing

        observed = schema.encode(frame)
        kept = [~rule.broken(observed, structure.variables) for rule in structure.rules]
        left, broken = [], 0
        for copy in copies:
            values = schema.encode(copy)
            left.append(missing_in(copy, values).sum(0))
            breaks = [rule.broken(values, structure.variables) for rule in structure.rules]
            broken = max(broken, int(np.sum(np.any(np.logical_and(breaks, kept), 0))))
        return cls(missing_in(frame, observed), np.array(left), broken)


def methods_text(
    learned: "FittedState",
    settings: Settings,
    tally: Tally,
    seed: int,
    accounts: Sequence[Account],
    done: Collection[str],
) -> str:
    """`done` holds the keys of those sentences above that the analyses so far have made true."""
    columns, rules = learned.schema.descriptions(), learned.structure.rule_texts()
    # The key of a group is not modelled, but it makes the clusters.
    is_used = {
        c.name: c.modelled or (learned.by_person and at == learned.schema.person) for at, c in enumerate(columns)
    }
    used, unused = (in_words([name for name in is_used if is_used[name] == wanted]) for wanted in (True, False))
    effort = f", effort {settings.effort:g}" * (settings.effort != 1)
    limit = f", training limited to {settings.max_seconds:g} seconds" if settings.max_seconds else ""
    departures = " and ".join(clause for account in accounts for clause in account.departures)
    exceptions = f", except in up to {counted(tally.broken, 'row')} of an imputed data set" * bool(tally.broken)
    sentences = [
        *_missing_text(learned, tally),
        f"Missing values were handled by multiple imputation (Rubin 1987), with {len(tally.left)} imputations made by "
        f"missdiff {__version__} (seed {seed}{effort}{limit})",
        *(sentence for account in accounts for sentence in account.model),
        f"The imputation model used {used}" + f"; it did not use {unused}" * bool(unused),
        *_lifted_text(learned),
        f"The imputed values kept these rules{exceptions}: {'; '.join(rules)}" * bool(rules),
        "The values that were imputed were assumed to be missing at random given the variables used"
        + f", except that {departures}" * bool(departures),
        *(sentence for key, sentence in _ANALYSES.items() if key in done),
        "Estimates from the imputed data sets are to be pooled by Rubin's rules" * (not done),
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _missing_text(learned: "FittedState", tally: Tally) -> list[str]:
    columns, rows, incomplete = learned.schema.descriptions(), len(tally.missing), tally.missing.any(1).sum()
    counts = zip(columns, tally.missing.sum(0), strict=True)
    where = in_words([f"{column.name} ({count:,}; {count / rows:.1%})" for column, count in counts if count])

    def left_empty(modelled: bool) -> str:
        return ", ".join(
            f"{low:,}{f' to {high:,}' * bool(high > low)} in {column.name}"
            for column, low, high in zip(columns, tally.left.min(0), tally.left.max(0), strict=True)
            if high and column.modelled == modelled
        )

    inapplicable, ignored, gates = left_empty(True), left_empty(False), "; ".join(learned.structure.gate_texts())
    return [
        f"Of {rows:,} rows, {incomplete:,} ({incomplete / rows:.1%}) had missing values"
        + f", in {where}" * bool(where),
        f"Cells that were taken not to apply were left empty: {inapplicable} ({gates})" * bool(inapplicable),
        f"Variables that were not modelled kept their missing values: {ignored}" * bool(ignored),
    ]


def _lifted_text(learned: "FittedState") -> list[str]:
    variables = learned.structure.variables
    return [
        f"Since {', '.join(variables[j].name for j in gate.dependents)} was never, or hardly ever, observed at "
        f"some levels of {variables[gate.filters[0]].name}, each imputation drew it there as at another level"
        for gate in learned.structure.lifted
    ]
