"""What the chains say of themselves, in the methods text and in notices."""

from collections.abc import Iterable

import numpy as np

from missdiff.inference.account import Account, in_words, moment_traces
from missdiff.inference.multilevel.families import Counts, Sequential
from missdiff.inference.multilevel.layout import Study
from missdiff.inference.multilevel.sampler import Sampler
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema
from missdiff.wording import counted

NOTABLE_SHARE_OF_ABSENT_VISITS = 0.02


def account_of(study: Study, sampler: Sampler, structure: Structure) -> Account:
    names = [variable.name for variable in structure.variables]
    width, sweeps = len(names) - len(structure.gates) - len(structure.auxiliaries), len(sampler.history) + 1
    targets = [
        (target, stratum.specifier.layout)
        for stratum in sampler.strata
        for target in stratum.targets
        if target.variable < width and stratum.specifier.layout.real[target.rows[target.missing]].any()
    ]

    def sentence(text: str, variables: Iterable[int]) -> str:
        listed = [names[j] for j in sorted(set(variables))]
        return text.replace("{}", in_words(listed)) * bool(listed)

    time = "time" if study.time_variable is None else names[study.time_variable]
    mixed = [target for target, _ in targets if target.random is not None]
    drawn, weighing, held = {target.variable for target, _ in targets}, list[str](), list[str]()
    for stratum in sampler.strata:
        for outcome in stratum.specifier.outcomes:
            if stratum.compatible or outcome.variables[0] in drawn:
                (weighing if stratum.compatible else held).append(outcome.description)
    families = [target.family for target, _ in targets]
    scales = {family.variable: family.scale for family in families if isinstance(family, Sequential)}
    sentences = [
        f"Each was the end of its own chain of {sweeps} iterations of chained equations, with Bayesian normal "
        "regressions for numbers and logistic ones for categories and for common single values"
        + ", and with the rows taken to be independent"
        * (study.groups is None),
        sentence("Imputation was done separately within each level of {}", [] if study.by is None else [study.by]),
        _groups_sentence(study),
        sentence(
            "The regressions for {} had a random intercept for each cluster and, as far as the number of clusters "
            "allowed, the clusters' means of the predictors",
            (target.variable for target in mixed),
        ),
        sentence(
            "The regressions for {} had a fixed effect for each cluster",
            (t.variable for s in sampler.strata for t in s.targets if s.specifier.has_fixed_effects(t)),
        ),
        sentence(
            f"Those for {{}} also had random slopes in {time}",
            (t.variable for s in sampler.strata for t in s.targets if t in mixed and s.specifier.has_random_curve(t)),
        ),
        sentence(
            f"Values of {{}} were imputed in wide form, with a regression at each {time} on that variable's values at "
            "the others and on the other variables",
            (t.variable for t, layout in targets if layout.visits and t.random is None and not t.is_constant),
        ),
        sentence(
            "Values of {} were constant within clusters, and were drawn once for each cluster that had none",
            (target.variable for target, _ in targets if target.is_constant),
        ),
        sentence(
            "Missing values of {} were copied from other rows of the same cluster, where it had one", study.copied
        ),
        sentence(
            "The normal regressions for {} were on normal scores",
            (j for j, scale in scales.items() if scale is sampler.scales[j] and not scale.is_linear),
        ),
        sentence(
            "Counts of {} were drawn from a negative binomial regression",
            (family.variable for family in families if isinstance(family, Counts)),
        ),
        sentence(
            "Censored values of {} were drawn again within their limits at each iteration, so that the censored "
            "normal model gave only their starting values",
            np.flatnonzero(sampler.censored.any(0)),
        ),
        f"The imputation model included {' and '.join(dict.fromkeys(held))}" * bool(held),
        f"Draws were weighted to be compatible with {' and with '.join(dict.fromkeys(weighing))}" * bool(weighing),
    ]
    traces = moment_traces(sampler.history, {k: names[j] for k, j in enumerate(sampler.traced) if j in drawn})
    return Account([text for text in sentences if text], traces=traces)


def _groups_sentence(study: Study) -> str:
    if study.groups is None:
        return ""
    known_by = f"of the same {study.key}" if study.key else "that shared a person's traits"
    return f"Rows {known_by} formed a cluster ({counted(int(study.groups.max()) + 1, 'cluster')})"


def notices_of(study: Study, sampler: Sampler, schema: Schema) -> list[str]:
    layouts = [stratum.specifier.layout for stratum in sampler.strata]
    real = np.concatenate([layout.real for layout in layouts])
    if study.time_variable is None or 1 - real.mean() < NOTABLE_SHARE_OF_ABSENT_VISITS:
        return []
    time = schema.variables[study.time_variable].name
    return [
        f"{(~real).sum():,} of the {len(real):,} pairs of {study.key!r} and {time!r} have no row, and the copies add "
        "none. To impute a missed visit, give it a row with only those two cells."
    ]
