"""The joint model in words, for the methods text."""

from itertools import groupby

from missdiff.inference.account import in_words
from missdiff.inference.formula_values import BoundFormula
from missdiff.inference.smcfcs.basis import CONSTANT, Basis
from missdiff.inference.smcfcs.cox import Cox
from missdiff.inference.smcfcs.joint import JointModel
from missdiff.inference.smcfcs.regression import AnyRegression
from missdiff.schema.variable import Flags

_MODELS = {"linear": "linear", "logistic": "logistic", "poisson": "Poisson", "cox": "Cox"}


def describe(joint: JointModel, stated: BoundFormula | None, sweeps: int, incomplete: Flags) -> list[str]:
    names = [transform.variable.name for transform in joint.basis.transforms]
    redrawn = sorted(regression.variable for regression in joint.redrawn)
    aims, found, kept = [], joint.outcomes, []
    if stated and found and found[0].variable == stated.outcome_variables[0]:
        first, *found = found
        read = set(joint.basis.reads[first.terms].nonzero()[2].tolist())
        added = [names[j] for j in sorted(read - set(stated.variables.values()))]
        added += _further_terms(first, joint.basis)
        model = f"the {_MODELS[stated.model.family]} model {stated.model.formula.text}"
        aims.append(model + f" (to which {in_words(added)} {'were' if added[1:] else 'was'} added)" * bool(added))
        kept = [names[j] for j in stated.variables.values() if incomplete[j] and j not in redrawn]
    for explained, (outcome, *causes) in groupby(found, lambda outcome: outcome.explained):
        terms = dict.fromkeys(term for each in (outcome, *causes) for term in _further_terms(each, joint.basis))
        kind = "a Cox model" if isinstance(outcome.family, Cox) else "a regression"
        model = f"{'cause-specific Cox models' if causes else kind} of {in_words([names[j] for j in explained])}"
        aims.append(model + f" (with {in_words(list(terms))})" * bool(terms))
    aim = f", to be compatible (Bartlett and others 2015) with {in_words(aims)}" * bool(aims)
    return [
        f"The imputed values of {in_words([names[j] for j in redrawn])} were then redrawn from Bayesian regressions "
        f"in {sweeps} iterations of data augmentation{aim}",
        *[f"Those of {in_words(kept)} were not redrawn"] * bool(kept),
    ]


def _further_terms(outcome: AnyRegression, basis: Basis) -> list[str]:
    """The products and steps that the search found."""
    names, found = [transform.variable.name for transform in basis.transforms], []
    for left, right in outcome.terms.T.tolist():
        if left != CONSTANT:
            j, k = basis.owner[[left, right]]
            found.append(f"{names[j]}²" if j == k else f"{names[j]} × {names[k]}")
        elif right in basis.derived and basis.derived[right].is_step:
            [j] = basis.derived[right].variables
            found.append(f"a step in {names[j]}")
    return list(dict.fromkeys(found))
