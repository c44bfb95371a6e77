"""The analysis that a user states, in the formula syntax of R and statsmodels. formulaic reads the terms."""

import ast
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from missdiff.errors import MissDiffError
from missdiff.schema.variable import Floats
from missdiff.wording import choose_from

FAMILIES = ("linear", "logistic", "poisson", "cox")
_OTHER_NAMES = {"gaussian": "linear", "binomial": "logistic"}
_EXAMPLE = 'as in "y ~ age + C(arm)" or "Surv(time, event) ~ age"'
_QUOTED = re.compile(r"`([^`]*)`|Q\(\s*['\"](.*?)['\"]\s*\)")
_FUNCTIONS = {
    # An imputed value can lie beyond the outer knots.
    "bs": stateful_transform(partial(TRANSFORMS["bs"], extrapolation="extend")),
    "ns": stateful_transform(partial(TRANSFORMS["cr"], constraints="center")),
    "factor": TRANSFORMS["C"],
    "sqrt": np.sqrt,
    "log1p": np.log1p,
}


class RandomEffects(NamedTuple):
    """A term such as `(1 + t | clinic)`. `terms` is a right-hand side of its own."""

    terms: str
    group: str


@dataclass(frozen=True)
class Formula:
    """A formula's parts, each as an expression of the columns.

    Attributes:
        outcome: One expression, or the arguments of `Surv`: an optional start, then a time and an event.
        fixed: The right-hand side without the three kinds of term below.
        random: Its terms in the style of lme4. `cluster(id)` counts as `(1 | id)`.
        strata, offsets: The arguments of `strata()` and `offset()`.
        outcome_columns, predictor_columns: Those that it reads, in order, but for the groups of the random effects.
        family: As the user gave it, if at all.

    >>> formula = Formula.parse("log(y) ~ a * b + (1 + a | clinic)", ["a", "b", "y", "clinic"])
    >>> formula.outcome, formula.fixed, formula.random
    (('log(y)',), 'a * b', (RandomEffects(terms='1 + a', group='clinic'),))
    """

    text: str
    outcome: tuple[str, ...]
    fixed: str
    random: tuple[RandomEffects, ...]
    strata: tuple[str, ...]
    offsets: tuple[str, ...]
    outcome_columns: tuple[str, ...]
    predictor_columns: tuple[str, ...]
    family: str | None = None

    @classmethod
    def parse(cls, text: str, columns: Iterable[Hashable], family: str | None = None) -> "Formula":
        if not isinstance(text, str):
            raise MissDiffError(f"formula must be text, {_EXAMPLE}.")
        names = [str(column) for column in columns]
        with _explaining(text):
            sides = _split(_words(text), "~")
            if len(sides) != 2 or not all(sides):
                raise MissDiffError(f"The formula {text!r} needs an outcome, one ~ and then its terms, {_EXAMPLE}.")
            left = " ".join(sides[0])
            outcome = _arguments(left, "Surv") or (left,)
            if left.startswith("Surv(") != (len(outcome) in (2, 3)):
                raise MissDiffError(f"{left} should be Surv(time, event) or Surv(start, stop, event).")
            outcome_columns = _columns_in(outcome, names)
            others = " + ".join(f"`{name}`" for name in names if name not in outcome_columns)
            fixed, random, strata, offsets = [], [], list[str](), list[str]()
            for words in _split(sides[1], "+"):
                term = " ".join(f"({others})" if word == "." else word for word in words)
                if words[:1] == ["("] and len(parts := _split(words[1:-1], "|", "||")) == 2:
                    random += [RandomEffects(" ".join(parts[0]), group) for group in _groups(parts[1], names)]
                elif groups := _arguments(term, "cluster"):
                    random += [RandomEffects("1", group) for group in _columns_in(groups, names)]
                elif found := _arguments(term, "strata"):
                    strata += found
                elif found := _arguments(term, "offset"):
                    offsets += found
                else:
                    fixed.append(term)
            if any("|" in _words(term) for term in fixed) or (strata and len(outcome) == 1):
                raise MissDiffError(
                    f"The formula {text!r} cannot be read. Write random effects as in + (1 | clinic), and strata() "
                    "only with Surv(time, event)."
                )
            right = " + ".join(fixed) or "1"
            factors = [f for part in (right, *(r.terms for r in random)) for f in _factors(part)]
            predictors = _columns_in([*factors, *strata, *offsets], names)
        if both := [name for name in outcome_columns[:1] if name in predictors]:
            raise MissDiffError(f"The formula {text!r} has {both[0]!r} on both sides. Take it out of the terms.")
        if not outcome_columns:
            raise MissDiffError(f"The outcome of the formula {text!r} names no column.")
        special = tuple(random), tuple(strata), tuple(offsets)
        return cls(text, outcome, right, *special, outcome_columns, predictors, family)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.outcome_columns, *self.predictor_columns)))

    @property
    def strata_columns(self) -> tuple[str, ...]:
        return _columns_in(self.strata, list(self.columns))

    @property
    def is_survival(self) -> bool:
        return len(self.outcome) > 1

    def evaluate(self, expression: str, frame: pd.DataFrame) -> pd.Series:
        """One of the formula's expressions in each row."""
        if (name := expression.strip("`")) in frame:
            return frame[name]
        with _explaining(self.text):
            values = stateful_eval(expression, {**TRANSFORMS, **_FUNCTIONS, **dict(frame.items())}, None, None, None)
            return pd.Series(np.asarray(values).reshape(len(frame)), frame.index)


@dataclass(frozen=True)
class StatedModel:
    """A formula with what it has learned from a table: its family, its categories' levels and its splines' knots.

    Its methods take any rows that are complete in the formula's columns, whose labels must be text.

    Attributes:
        event: The value of a binary outcome, or of `Surv`'s last argument, that counts as 1: the higher of two.
    """

    formula: Formula
    family: str
    event: Any
    _terms: Any

    @classmethod
    def of(cls, formula: Formula, frame: pd.DataFrame, family: str | None = None) -> "StatedModel":
        """Learn from the complete rows. Without a `family`, the outcome's values decide."""
        rows = frame.rename(columns=str)[list(formula.columns)].dropna()
        if rows.empty:
            raise MissDiffError(f"No row has all the columns of the formula {formula.text!r}.")
        outcome = formula.evaluate(formula.outcome[-1], rows)
        levels = outcome.drop_duplicates().sort_values().tolist()
        family = _family(formula, outcome, len(levels), family or formula.family)
        with _explaining(formula.text):
            terms = formulaic.model_matrix(formula.fixed, rows, context=_FUNCTIONS, na_action="ignore").model_spec
        return cls(formula, family, levels[-1], terms.update(output="numpy"))

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns, as statsmodels has them. A Cox model has no use for its intercept."""
        return list(self._terms.column_names)

    def design(self, frame: pd.DataFrame) -> Floats:
        """The design matrix of the fixed effects: (rows, terms). A term that is undefined, as log(0), is not finite."""
        design = np.ones((len(frame), len(self._terms.column_names)))
        products, others = self._parts
        for position, names in products.items():
            for name in names:
                design[:, position] *= frame[name].to_numpy(float)
        if others is not None:
            with _explaining(self.formula.text):
                matrix = np.asarray(others.get_model_matrix(frame, context=_FUNCTIONS), float).reshape(len(frame), -1)
            design[:, [position for term in others.terms for position in self._terms.term_indices[term]]] = matrix
        return design

    @cached_property
    def _parts(self) -> tuple[dict[int, list[str]], Any]:
        """The terms that are products of plain numbers, by position, and a specification of the others, if any.

        A sampler asks for many designs, and formulaic takes milliseconds over each factor.
        """
        products, others, states = dict[int, list[str]](), [], self._terms.encoder_state
        for term, positions in self._terms.term_indices.items():
            names = [factor.expr for factor in term.factors if factor.expr != "1"]
            if all(name in self.formula.columns and states[name][0].value == "numerical" for name in names):
                products |= dict.fromkeys(positions, names)
            else:
                others.append(term)
        return products, self._terms.subset(others, ordering="none") if others else None

    def offset(self, frame: pd.DataFrame) -> Floats:
        parts = (self.formula.evaluate(offset, frame).to_numpy(float) for offset in self.formula.offsets)
        return sum(parts, np.zeros(len(frame)))

    def response(self, frame: pd.DataFrame) -> Floats:
        """The outcome as numbers. For a Cox model it is (rows, 3): each row's start, stop and event."""
        *times, outcome = (self.formula.evaluate(expression, frame) for expression in self.formula.outcome)
        with _explaining(self.formula.text):
            numbers: Floats = (outcome == self.event if self.family in ("logistic", "cox") else outcome).to_numpy(float)
            if not times:
                return numbers
            stop = times[-1].to_numpy(float)
            return np.column_stack([times[0].to_numpy(float) if times[1:] else stop - np.inf, stop, numbers])

    def strata(self, frame: pd.DataFrame) -> pd.MultiIndex:
        """Each row's stratum. Without `strata()` there is one."""
        keys = [self.formula.evaluate(stratum, frame) for stratum in self.formula.strata]
        return pd.MultiIndex.from_arrays([np.zeros(len(frame)), *keys])


def _family(formula: Formula, outcome: pd.Series, levels: int, given: str | None) -> str:
    family = given if given is None else _OTHER_NAMES.get(str(given).lower(), str(given).lower())
    if family not in (None, *FAMILIES):
        raise MissDiffError(f"There is no family {given!r}. {choose_from(str(given), FAMILIES, 'families')}")
    if family and (family == "cox") != formula.is_survival:
        raise MissDiffError('The family "cox", and no other, goes with an outcome Surv(time, event).')
    name = formula.outcome[-1]
    if formula.is_survival:
        if levels > 2:
            raise MissDiffError(f"The event {name} has {levels} values. Say which is the event, as in {name} == 1.")
        return "cox"
    if levels < 2:
        raise MissDiffError(f"The outcome {name} has only one value, so there is nothing to model.")
    is_number = outcome.dtype.kind in "biuf"
    if levels > 2 and (family == "logistic" or not is_number):
        raise MissDiffError(
            f"The outcome {name} has {levels:,} values, and a logistic model needs two. Compare it with one, as in "
            f"I({name} == ...), or make it a column of numbers for another model."
        )
    if not is_number and family not in (None, "logistic"):
        raise MissDiffError(f"The outcome {name} holds labels, and a {family} model needs numbers.")
    numbers = outcome.to_numpy(float) if is_number else np.zeros(1)
    if not np.isfinite(numbers).all():
        raise MissDiffError(f"The outcome {name} is infinite or undefined in some rows, as log(0) is.")
    is_count = numbers.min() >= 0 and not (numbers % 1).any()
    if family == "poisson" and not is_count:
        raise MissDiffError(f"The outcome {name} has negative values or fractions, and a Poisson model needs counts.")
    if family or levels == 2:
        return family or "logistic"
    # Ages and scores are whole numbers too. Counts come near zero, lean to the right, and vary as much as their mean.
    mean, skewness = numbers.mean(), pd.Series(numbers).skew()
    looks_counted = numbers.min() <= mean / 4 and skewness > 0.5 and numbers.var() > 0.8 * mean
    return "poisson" if is_count and (looks_counted or formula.offsets) else "linear"


@contextmanager
def _explaining(text: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            warnings.simplefilter("ignore", DataMismatchWarning)  # an imputed level that no row had
            yield
    except MissDiffError:
        raise
    except (FormulaicError, SyntaxError, NameError, AttributeError, TypeError, ValueError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise MissDiffError(f"The formula {text!r} cannot be used: {reason}.") from error


def _words(text: str) -> list[str]:
    """Names, operators, brackets and whole calls. Within a call, R's ^ is a power too."""
    words = []
    for token in tokenize(text):
        word, kind = token.token, token.kind.value if token.kind else ""
        if kind == "python":
            word = word.replace("^", "**")
            words.append(word if re.fullmatch(r"[\w.]+\(.*\)", word) else f"I({word})")
        elif kind == "operator":
            words += re.findall(r"\*\*|\|\||[=!<>]=|%in%|\S", word)
        else:
            words.append(f"`{word}`" if kind == "name" and word != "." and not word.isidentifier() else word)
    return words


def _split(words: list[str], *operators: str) -> list[list[str]]:
    """At the operators that stand outside all brackets."""
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word in operators and not depth:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts


def _tree(expression: str) -> ast.expr:
    """With each quoted name as the call Q("name")."""
    return ast.parse(_QUOTED.sub(lambda found: f"Q({found[1] or found[2]!r})", expression), mode="eval").body


def _arguments(term: str, function: str) -> tuple[str, ...]:
    """Of a term that is one call of the function; or else none."""
    if not term.startswith(f"{function}(") or not isinstance(call := _tree(term), ast.Call):
        return ()
    texts = (ast.unparse(argument) for argument in (*call.args, *(keyword.value for keyword in call.keywords)))
    return tuple(_QUOTED.sub(r"`\2`", text) for text in texts)


def _groups(words: list[str], names: list[str]) -> tuple[str, ...]:
    """`clinic/patient` and `clinic:patient` name both."""
    return _columns_in([word for word in words if word not in "/:"], names)


def _factors(terms: str) -> list[str]:
    parsed: Any = formulaic.Formula(terms)
    factors = (factor for term in parsed for factor in term.factors)
    return [f"`{factor.expr}`" if factor.eval_method.value == "lookup" else factor.expr for factor in factors]


def _columns_in(expressions: Iterable[str], names: list[str]) -> tuple[str, ...]:
    found = []
    for expression in expressions:
        nodes = list(ast.walk(_tree(expression)))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        plain = sorted((n for n in nodes if isinstance(n, ast.Name) and n not in called), key=lambda n: n.col_offset)
        known = {*TRANSFORMS, *_FUNCTIONS} - {*names, expression}
        found += [node.id for node in plain if node.id not in known]
        found += [backticks or call for backticks, call in _QUOTED.findall(expression)]
    for name in found:
        if name not in names:
            raise MissDiffError(
                f"The formula names {name!r}, but there is no such column. {choose_from(name, names, 'columns')} "
                "A name with spaces or signs goes in backticks."
            )
    return tuple(dict.fromkeys(found))
