"""`multiple_impute`, and the completed tables that it returns."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from missdiff import notices
from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.frames import Container, to_pandas
from missdiff.inference import bootstrap, fisher_z, model_comparison, pooling
from missdiff.inference import methods_text as wording
from missdiff.inference.account import Account
from missdiff.inference.analyses import Analysis, Fit, Reader, analyse, read_result
from missdiff.inference.delta_adjustment import Shift, TippingPoint, find_tipping_point, usual_deltas
from missdiff.inference.departures import Departure, Fills
from missdiff.inference.reference_based import ReferenceBased
from missdiff.inference.steps import accounts_of
from missdiff.rules.propagation.breaches import breach_notes
from missdiff.schema.variable import Floats, Indices
from missdiff.settings import Progress, Seed, Settings, check_count, make_rng
from missdiff.wording import choose_from

if TYPE_CHECKING:
    from missdiff.evaluation.report import Report
    from missdiff.fit import FittedState

MOST_COPIES = 1000
MOST_CELLS = 500_000_000  # in all the copies together: 4 GB


def multiple_impute(
    table: Any,
    m: int = 20,
    *,
    formula: str | None = None,
    family: str | None = None,
    by: Hashable = None,
    random_state: Seed = None,
    progress: Progress | None = None,
    **options: Any,
) -> "Copies":
    """Make `m` completed copies of a table, which differ by as much as the gaps leave unknown.

    Each copy comes from a model of its own, trained on Bayesian-bootstrap weights. The copies thus carry the
    uncertainty of the model as well as that of the cells, which `m` calls of `MissDiff.impute` do not. Where the rows
    form groups, such as a clinic's patients or a patient's visits, the models are Bayesian mixed regressions.

    Args:
        table: Should hold every column of the later analysis, the outcome included.
        m: How many copies. About the percentage of incomplete rows is enough.
        formula: The analysis, as in "y ~ age * C(arm)" or "Surv(time, event) ~ bs(age, df=4)". The imputations are
            then compatible with it. Without one, a search looks for the terms that they need.
        family: The formula's model: "linear", "logistic", "poisson" or "cox". By default, what suits its outcome.
        by: A column, such as a trial's arm, within whose levels the rows are imputed apart.
        random_state: The same seed gives the same copies. Without one, a seed is drawn and kept in `Copies.seed`.
        progress: As for `MissDiff`.
        options: `columns`, `rules`, `find_rules`, `not_applicable`, `group`, `time`, `effort`, `max_seconds` and
            `device`, as for `MissDiff`.
    """
    check_count("m", m, least=2)
    known = [option.name for option in fields(Settings)]
    if unknown := [name for name in options if name not in known]:
        raise MissDiffError(f"There is no option {unknown[0]!r}. {choose_from(unknown[0], known, 'options')}")
    if options.get("rare", 0) not in (0, Settings.rare):
        raise MissDiffError(
            "The copies hold the real rows, so rare labels cannot be withheld from them. Leave out rare."
        )
    settings = replace(Settings(**options), rare=0)
    if settings.epsilon is not None:
        raise MissDiffError("The copies hold the real rows, so no guarantee can cover them. Leave out epsilon.")
    if settings.method != "unmask":
        raise MissDiffError('Multiple imputation needs method="unmask", whose draws are true conditional ones.')
    frame = to_pandas(table)[0].copy()
    if m > MOST_COPIES or m * frame.size > MOST_CELLS:
        raise MissDiffError(
            f"{m:,} copies of {frame.size:,} cells are past the limit of {MOST_COPIES:,} copies or "
            f"{MOST_CELLS:,} cells in all. Ask for fewer copies, or leave out columns."
        )
    seed = int(random_state if isinstance(random_state, Integral) else make_rng(random_state).integers(2**32))
    rng = make_rng(seed)
    if family is not None and formula is None:
        raise MissDiffError("A family says which model a formula has. Give the formula too, or leave it out.")
    from missdiff.fit import learn
    from missdiff.inference.formula import Formula
    from missdiff.inference.formula_values import with_its_categories
    from missdiff.inference.multilevel.stated import with_its_groups

    if stated := None if formula is None else Formula.parse(formula, frame.columns, family):
        settings = with_its_groups(with_its_categories(settings, stated, frame), stated, frame)
    learned = learn(table, settings, rng, progress, members=m, formula=stated, by=by)
    values, schema, structure = learned.values_of(frame), learned.schema, learned.structure
    fills = Fills.at_random(learned, values, int(rng.integers(2**63)))
    drawn = fills.drawn
    notices.tell(
        [
            *learned.notices,
            *notices.about_imputations(frame, values, drawn[0], schema, structure),
            *breach_notes(structure, schema, values, drawn[0]),
            *schema.people_notes() * (settings.group is None),
            *notices.about_width(schema) * (stated is None),
        ]
    )
    options |= {"formula": formula, "family": family, "by": by}
    return Copies(seed, settings, learned, frame, values, fills, _options=options)


@dataclass(frozen=True, eq=False, repr=False)
class Copies(Sequence[Any]):
    """A sequence of completed tables, each of the type that came in. A table is built anew when it is asked for."""

    seed: int
    _settings: Settings
    _learned: "FittedState"
    _frame: pd.DataFrame
    _values: Floats
    _fills: Fills
    _options: Mapping[str, Any] = field(default_factory=dict)  # of `multiple_impute`, as they were given
    _calls: tuple[tuple[str, dict[str, Any]], ...] = ()  # the methods that made the departures, with their arguments
    _done: set[str] = field(default_factory=set, init=False)  # what the methods text may say of the analyses

    def __len__(self) -> int:
        return len(self._fills.filled)

    @overload
    def __getitem__(self, index: int) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self._container.restore(self._completed(self._fills.filled[index]))

    def __repr__(self) -> str:
        return f"<{len(self)} completed copies of {len(self._frame):,} rows and {self._frame.shape[1]:,} columns>"

    def pool(
        self,
        analysis: Analysis,
        *,
        confidence: float = 0.95,
        exponentiate: bool = False,
        df_complete: float | None = None,
        allow_dropped_rows: bool = False,
    ) -> pd.DataFrame:
        """Run an analysis on each copy, and combine the results as `missdiff.pool` does.

        Args:
            analysis: Takes a table. Returns a fitted statsmodels or lifelines model, or (estimates, variances), or
                (estimates, variances, degrees of freedom).
            confidence: Of the intervals.
            exponentiate: Give odds, rate or hazard ratios. They are pooled as logs.
            df_complete: Overrides the analysis's own degrees of freedom.
            allow_dropped_rows: Go on although the analysis leaves out rows for the gaps that they still have.
        """
        pooling.check_confidence(confidence)
        fits = self._analyse(analysis, allow_dropped_rows)
        estimates, variances = [fit.estimates for fit in fits], [fit.variances for fit in fits]
        df = _df_of(fits, df_complete)
        pooled = pooling.pool(estimates, variances, df, confidence, exponentiate=exponentiate)
        done = {"pooled": True, "df": df not in (None, np.inf), "ratios": exponentiate}
        self._record(fits, allow_dropped_rows, *filter(done.get, done))
        return pooled

    def bootstrap(
        self,
        analysis: Analysis,
        samples: int = 200,
        *,
        confidence: float = 0.95,
        exponentiate: bool = False,
        allow_dropped_rows: bool = False,
    ) -> pd.DataFrame:
        """As `pool`, but with the variance that the estimates have in repeated studies, and no `fmi`.

        After `reference_based` that is smaller than Rubin's. Each of the `samples` draws groups, or else rows, with
        replacement, and is imputed twice as these copies were, with the same assumptions and shifts.
        """
        check_count("samples", samples, least=bootstrap.FEWEST_SAMPLES)
        pooling.check_confidence(confidence)
        rng, fits = np.random.default_rng([self.seed, samples]), list[Fit]()
        for _ in range(samples):
            frames = self._again(*bootstrap.resample(self._learned, self._frame, rng), rng)._frames()
            fits += analyse(analysis, frames, self._container, allow_dropped_rows, read_result)
        pooled = bootstrap.pool_samples(pd.DataFrame([fit.estimates for fit in fits]), confidence, exponentiate)
        self._record(fits, allow_dropped_rows, "bootstrap", *["ratios"] * exponentiate)
        return pooled.rename_axis("term") if pooled.index.nlevels == 1 else pooled

    def wald_test(
        self,
        analysis: Analysis,
        terms: Hashable | list[Hashable],
        *,
        df_complete: float | None = None,
        allow_dropped_rows: bool = False,
    ) -> pooling.WaldTest:
        """Test that the `terms` are all zero (D1). A category's name, such as "island", stands for all its terms."""
        fits = self._analyse(analysis, allow_dropped_rows)
        chosen = _terms_named(terms if isinstance(terms, list) else [terms], fits[0].estimates.index)
        covariances = [fit.covariance().loc[chosen, chosen] for fit in fits]
        test = pooling.wald_test([fit.estimates.loc[chosen] for fit in fits], covariances, _df_of(fits, df_complete))
        self._record(fits, allow_dropped_rows, "D1")
        return test

    def likelihood_ratio_test(
        self, analysis: Analysis, reduced: Analysis, *, method: str = "D3", allow_dropped_rows: bool = False
    ) -> pooling.WaldTest:
        """Test a model against the `reduced` one, which lacks some of its terms. For lifelines, pass `method="D2"`."""
        fits = [self._analyse(model, allow_dropped_rows, model_comparison.read_model) for model in (analysis, reduced)]
        test = model_comparison.likelihood_ratio_test(fits[0], fits[1], method)
        self._record(fits[0], allow_dropped_rows, method)
        return test

    def chi_square_test(self, test: Analysis, *, allow_dropped_rows: bool = False) -> pooling.WaldTest:
        """Combine any chi-square test (D2). `test` takes a table, and returns (statistic, degrees of freedom)."""
        fits = self._analyse(test, allow_dropped_rows, model_comparison.read_chi_square)
        combined = model_comparison.chi_square_test(fits)
        self._record(fits, allow_dropped_rows, "D2")
        return combined

    def r_squared(
        self, analysis: Analysis, *, confidence: float = 0.95, allow_dropped_rows: bool = False
    ) -> pd.DataFrame:
        """A linear regression's R² and adjusted R², pooled by Fisher's z: estimate, ci_low, ci_high and fmi."""
        fits = self._analyse(analysis, allow_dropped_rows, fisher_z.read_r_squared)
        pooled = fisher_z.r_squared(fits, confidence)
        self._record(fits, allow_dropped_rows, "R²")
        return pooled

    def correlations(self, columns: Sequence[Hashable] | None = None, *, confidence: float = 0.95) -> pd.DataFrame:
        """Pearson's correlation of each pair of `columns`, by default all the numbers, pooled by Fisher's z."""
        pooled = fisher_z.correlations(self._frames(), columns, confidence)
        self._done.add("correlations")
        return pooled

    def reference_based(
        self,
        assumption: str,
        *,
        arm: Hashable,
        reference: Any,
        outcome: Any = None,
        covariates: Any = None,
        where: Any = None,
    ) -> "Copies":
        """The same copies if a trial's dropouts fare like the reference arm after their last observed visit.

        Args:
            assumption: "jump" to reference, "copy" reference, or copy its "increments".
            arm: The column of the arms, of which `reference` is one.
            outcome: A column or, in a wide table, a list of its visits in order. By default it is found.
            covariates: A list of the baseline columns to adjust for. By default they are found.
            where: Only these patients, as for `shifted`.
        """
        state = self._learned, self._values, self._fills.drawn, self._fills.departures
        given = {"assumption": assumption, "arm": arm, "reference": reference, "outcome": outcome}
        given |= {"covariates": covariates, "where": where}
        return self._with(ReferenceBased.read(*state, **given), ("reference_based", given))

    def shifted(
        self,
        column: Any,
        delta: float,
        *,
        level: Any = None,
        where: Any = None,
        multiply: bool = False,
        carry: bool = False,
    ) -> "Copies":
        """The same copies if a column's gaps are not at random, with no new training. Shifts can be chained.

        Args:
            column: Whose fills to shift, or a list of columns.
            delta: What is added to each fill of a number (days for a date), or to the log-odds of `level`.
            level: For a category, the label that becomes likelier as delta rises.
            where: Only rows that are observed to be in a group: `{"arm": "treated"}`, or True or False for each row.
            multiply: Take delta as a factor.
            carry: Let a shifted fill move the patient's later fills too, as far as later visits follow earlier ones.
        """
        given = {"column": column, "delta": delta, "level": level, "where": where, "multiply": multiply, "carry": carry}
        return self._with(Shift.read(self._learned, self._values, *given.values()), ("shifted", given))

    def tipping_point(
        self,
        analysis: Analysis,
        term: Hashable,
        column: Any,
        deltas: Iterable[float] | None = None,
        *,
        level: Any = None,
        where: Any = None,
        multiply: bool = False,
        carry: bool = False,
        null: float | None = None,
        **options: Any,
    ) -> TippingPoint:
        """Find the smallest shift of `column` that changes whether the interval of `term` excludes `null`.

        By default the `deltas` reach three standard deviations of a number each way, or a factor of 2.8, as far as its
        possible values allow; or 6 in log-odds. `level`, `where`, `multiply` and `carry` are as for `shifted`, and the
        `options` go to `pool`. `null` is 0, or 1 for a ratio.
        """
        how, neutral = (level, where, multiply, carry), float(bool(multiply))
        shift = Shift.read(self._learned, self._values, column, neutral, *how)[-1]
        if deltas is None:
            deltas = usual_deltas(self._learned, self._values, self._fills.filled, shift)

        def pooled_at(delta: float) -> pd.Series:
            pooled = self._with(Shift.read(self._learned, self._values, column, delta, *how)).pool(analysis, **options)
            found = _terms_named([term], pooled.index)
            if len(found) > 1:
                raise MissDiffError(f"{term!r} stands for several terms. Name one, such as {found[0]!r}.")
            return pooled.loc[found[0]]

        null = float(bool(options.get("exponentiate"))) if null is None else null
        return find_tipping_point(pooled_at, deltas, null, neutral)

    def long(self, *, original: bool = True) -> Any:
        """All the copies in one table, as R's `mice::as.mids` reads it.

        `.imp` counts the copies from 1, after the `original` table as 0, and `.id` counts the rows from 1.
        """
        if taken := [name for name in (".imp", ".id") if name in self._frame.columns]:
            raise MissDiffError(f"The long table adds a column {taken[0]!r}, which this table has. Rename that one.")
        frames = [self._measured] * original + list(self._frames())
        stacked, rows = pd.concat(frames, ignore_index=True), len(self._frame)
        stacked.insert(0, ".id", np.tile(np.arange(1, rows + 1), len(frames)))
        stacked.insert(0, ".imp", np.repeat(np.arange(1 - original, len(self) + 1), rows))
        container = self._container
        # An array has no names, and the two new columns need theirs.
        return stacked if container.library == "numpy" else container.restore(stacked)

    def methods_text(self) -> str:
        """A paragraph for a methods section: what was missing, what was left so, the model, and the pooling so far."""
        tally = wording.Tally.of(self._learned, self._frame, self._frames())
        return wording.methods_text(self._learned, self._settings, tally, self.seed, self._accounts(), self._done)

    def report(
        self, analysis: Analysis | None = None, *, second_fit: bool = True, title: str | None = None, **options: Any
    ) -> "Report":
        """Diagnostics: observed against imputed values, calibration, convergence, and whether `m` is enough.

        Args:
            analysis: As for `pool`, which also takes the `options`. By default it is that of the `formula`, if any.
            second_fit: Impute again with some observed cells hidden, for calibration. It takes as long as 19 copies.
            title: The page's heading.
        """
        from missdiff.evaluation.report import report_on_copies

        return report_on_copies(self, analysis, options, title, second_fit)

    def _accounts(self) -> list[Account]:
        return accounts_of(self._learned, self._fills.departures)

    def _record(self, fits: Sequence[Fit], allow_dropped_rows: bool, *done: str) -> None:
        self._done.update(done)
        if allow_dropped_rows and any(fit.dropped != 0 for fit in fits):
            self._done.add("dropped")

    def _frames(self) -> Iterator[pd.DataFrame]:
        return map(self._completed, self._fills.filled)

    def _completed(self, filled: Floats) -> pd.DataFrame:
        return self._learned.completed(self._measured, self._values, filled)

    @cached_property
    def _measured(self) -> pd.DataFrame:
        """The table, in which a column with detection limits is one of numbers, with a gap for each censored cell."""
        return self._learned.schema.measured(self._frame)

    @cached_property
    def _container(self) -> Container:
        names = {self._learned.schema.variables[j].name for j in self._learned.bounds}
        fields = tuple(field for field in self._learned.container.fields if field[0] not in names)
        return replace(self._learned.container, fields=fields)

    def _analyse(self, analysis: Analysis, allow_dropped_rows: bool, read: Reader = read_result) -> list[Fit]:
        return analyse(analysis, self._frames(), self._container, allow_dropped_rows, read)

    def _with(self, added: Sequence[Departure], *calls: tuple[str, dict[str, Any]]) -> "Copies":
        fills = self._fills.departing(self._learned, self._values, added)
        return replace(self, _fills=fills, _calls=(*self._calls, *calls))

    def _again(self, sample: pd.DataFrame, rows: Indices, rng: np.random.Generator) -> "Copies":
        """The copies of a bootstrap sample, which holds these rows."""
        options = bootstrap.options_for_samples(self._learned, self._frame, self._options)
        with warnings.catch_warnings(action="ignore", category=MissDiffWarning):
            again = multiple_impute(sample, bootstrap.COPIES_PER_SAMPLE, random_state=rng, **options)
            for method, given in self._calls:
                is_by_row = not (given["where"] is None or isinstance(given["where"], Mapping))
                where = np.ravel(given["where"])[rows] if is_by_row else given["where"]
                again = getattr(again, method)(**given | {"where": where})
        return again


def _df_of(fits: Sequence[Fit], given: float | None) -> float | None:
    own = [fit.df_complete for fit in fits if fit.df_complete is not None]
    return min(own, default=None) if given is None else given


def _terms_named(names: Sequence[Hashable], terms: pd.Index) -> list[Hashable]:
    """The terms with these names. A formula spells a category's terms as `island[T.Dream]` or `C(island)[T.Dream]`."""
    chosen: list[Hashable] = []
    for name in names:
        stems = (f"{name}[", f"C({name})[")
        levels = [term for term in terms if str(term).startswith(stems) and "]:" not in str(term)]
        found = [term for term in terms if term == name] or levels
        if not found:
            advice = choose_from(str(name), list(map(str, terms)), "terms")
            raise MissDiffError(f"The analysis has no term {name!r}. {advice}")
        chosen += found
    return list(dict.fromkeys(chosen))
