"""The joint model in words, for the methods text."""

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
        aims.append(model + f" (to which {', '.join(added)} {'were' if added[1:] else 'was'} added)" * bool(added))
        kept = [names[j] for j in stated.variables.values() if incomplete[j] and j not in redrawn]
    for outcome in found:
        terms, explained = ", ".join(_further_terms(outcome, joint.basis)), [names[j] for j in outcome.explained]
        kind = "a Cox model" if isinstance(outcome.family, Cox) else "a regression"
        aims.append(f"{kind} of {' and '.join(explained)}" + f" (with {terms})" * bool(terms))
    aim = f", to be compatible (Bartlett and others 2015) with {' and with '.join(dict.fromkeys(aims))}" * bool(aims)
    return [
        f"The imputed values of {', '.join(names[j] for j in redrawn)} were then redrawn from Bayesian regressions in "
        f"{sweeps} iterations of data augmentation{aim}",
        *[f"Those of {', '.join(kept)} were not redrawn"] * bool(kept),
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
