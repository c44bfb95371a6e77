"""Synthetic rows beside the real table that they stand for."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from missdiff.errors import MissDiffError
from missdiff.evaluation.boosting import Metric, detection_auc, predictive_score
from missdiff.evaluation.distances import nearest_distances
from missdiff.evaluation.encoding import MOST_LEVELS, Encoding, some_rows
from missdiff.evaluation.fidelity import shape_errors, trend_errors
from missdiff.evaluation.gaps import with_gaps_like
from missdiff.tables.frames import to_pandas
from missdiff.tables.variable import Floats

FEWEST_ROWS = 6
_DETECTION_ROWS = 8000
_UTILITY_ROWS = 50_000
_PROBES = 2000


@dataclass(frozen=True)
class Utility:
    """How well real rows are predicted by trees that were trained on synthetic rows, and by trees trained on real ones.

    Attributes:
        metric: "auc" for a target with two values, "accuracy" for another category, "r2" for another number.
    """

    metric: Metric
    synthetic: float
    real: float


class Comparison:
    """Scores for synthetic rows. Any of the tables may have gaps; the gaps themselves are not what is scored.

    Args:
        real: The table that the model learned from.
        synthetic: Rows with the same columns, from any tool.
        holdout: Real rows that the model never saw. Without them, copying the real rows would score well.
        columns: Kinds of columns, as for `MissDiff`.
        rare: As the model had it, so that the labels that it shows as "(other)" are not counted as errors.
        random_state: The same seed gives the same scores.

    Attributes:
        encoding: Which columns are compared, and how they become the next three.
        real, synthetic, holdout: The tables as matrices.

    >>> from missdiff.evaluation import bayesian_network
    >>> real, perfect = bayesian_network(2000, random_state=0), bayesian_network(2000, random_state=1)
    >>> bool(Comparison(real, perfect).column_shapes().max() < 0.05)
    True
    """

    def __init__(
        self,
        real: Any,
        synthetic: Any,
        *,
        holdout: Any = None,
        columns: Mapping[Any, str] | None = None,
        rare: int = 5,
        random_state: int | None = 0,
    ) -> None:
        frame = to_pandas(real)[0]
        self.encoding = Encoding(frame, columns, rare)
        self.real = self._matrix(frame, "real")
        self.synthetic = self._matrix(synthetic, "synthetic")
        self.holdout = None if holdout is None else self._matrix(holdout, "holdout")
        self._people = self.encoding.schema.people(frame if holdout is None else to_pandas(holdout)[0])
        # Each score starts from this seed, so that it does not depend on which were asked for before it.
        self._seed = np.random.SeedSequence(random_state)

    def column_shapes(self) -> pd.Series:
        """Each column's error, from 0 to 1: the Kolmogorov-Smirnov distance, or a category's total variation."""
        errors = shape_errors(self.encoding.without_blanked(self.real), self.sieved, self.encoding.categorical)
        return pd.Series(errors, index=self.encoding.labels, name="error")

    def pair_trends(self) -> pd.DataFrame:
        """A row for each pair of columns: `first`, `second`, its `error` and its `strength` in the real table."""
        trends = trend_errors(self.encoding.without_blanked(self.real), self.sieved, self.encoding.categorical)
        return trends.assign(**{end: self.encoding.labels[trends[end].astype(int)] for end in ("first", "second")})

    def detection(self) -> float:
        """AUC of boosted trees that tell synthetic rows from real ones, held-out if there are any. 0.5 is perfect."""
        rng = self._rng()
        real = self.real if self.holdout is None else self.holdout
        synthetic = self.sieved if self.holdout is None else self._with_gaps_like(real, self.synthetic, rng)
        count = min(len(real), len(synthetic), _DETECTION_ROWS)
        chosen = rng.permutation(len(real))[:count]
        people = np.arange(count) if self._people is None else self._people[chosen]
        return detection_auc(real[chosen], some_rows(synthetic, count, rng), self.encoding.categorical, people)

    def utility(self, target: Hashable) -> Utility:
        """Train on synthetic rows to predict `target`, and test on the holdout, or else on a third of the real rows."""
        rng = self._rng()
        index = self.encoding.index_of(target, "target")
        metric = self._metric(index)
        if self.holdout is None:
            test, real = np.split(some_rows(self.real, len(self.real), rng), [len(self.real) // 3])
        else:
            test, real = self.holdout, self.real

        def examples(values: Floats) -> tuple[Floats, Floats]:
            values = some_rows(values[~np.isnan(values[:, index])], _UTILITY_ROWS, rng)
            if len(values) < 2:
                raise MissDiffError(f"Too few rows hold a value of {target!r} to predict it. Choose another target.")
            return _disguise_gaps(np.delete(values, index, axis=1), rng), values[:, index]

        test_x, test_y = examples(test)
        if np.ptp(test_y) == 0:
            raise MissDiffError(f"The target {target!r} has one value in all the test rows. Choose another target.")
        categorical = np.delete(self.encoding.categorical, index)
        scores = [predictive_score(*examples(v), test_x, test_y, categorical, metric) for v in (self.sieved, real)]
        return Utility(metric, *scores)

    def nearer_to_training(self) -> float:
        """Share of synthetic rows nearer to a real row than to a held-out one. 0.5 is ideal; copying raises it."""
        if self.holdout is None:
            raise MissDiffError("This score needs real rows that the model never saw. Give them as holdout=.")
        rng = self._rng()
        count = min(len(self.real), len(self.holdout), _DETECTION_ROWS)
        probes = some_rows(self.synthetic, _PROBES, rng)
        # The two sides must be alike in size and in gaps, or the fuller one would be nearer to everything.
        sides = [
            some_rows(self._with_gaps_like(other, side, rng), count, rng)
            for side, other in ((self.real, self.holdout), (self.holdout, self.real))
        ]
        seen, unseen = (nearest_distances(probes, side, self.real, self.encoding.categorical) for side in sides)
        return float(np.mean(np.sign(unseen - seen) + 1) / 2)

    def scores(self, target: Hashable | None = None) -> dict[str, float]:
        """The headline figures: `shape`, `trend` and `detection`, and those that a target and a holdout allow."""
        scores = {
            "shape": float(self.column_shapes().mean()),
            "trend": float(self.pair_trends()["error"].astype(float).mean()),
            "detection": self.detection(),
        }
        if target is not None:
            utility = self.utility(target)
            scores |= {"utility": utility.synthetic, "utility_of_real": utility.real}
        if self.holdout is not None:
            scores["nearer_to_training"] = self.nearer_to_training()
        return scores

    @cached_property
    def sieved(self) -> Floats:
        """The synthetic matrix with gaps like the real one's. It is these values that should match the observed."""
        return self._with_gaps_like(self.real, self.synthetic, np.random.default_rng(self._seed.generate_state(1)))

    def _with_gaps_like(self, real: Floats, other: Floats, rng: np.random.Generator) -> Floats:
        return with_gaps_like(real, other, self.encoding.categorical, rng)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def _matrix(self, table: Any, role: str) -> Floats:
        values = self.encoding.values(table, role)
        if len(values) < FEWEST_ROWS:
            raise MissDiffError(f"The {role} table has {len(values)} rows. A comparison needs {FEWEST_ROWS} or more.")
        return self.encoding.grouped(values)

    def _metric(self, index: int) -> Metric:
        variable = self.encoding.schema.variables[index]
        if self.real.shape[1] < 2:
            raise MissDiffError(f"There is no other column to predict {variable.name!r} from. Give a wider table.")
        if pd.Series(self.real[:, index]).nunique() <= 2:
            return "auc"
        if not self.encoding.categorical[index]:
            return "r2"
        if len(variable.support) > MOST_LEVELS:
            raise MissDiffError(
                f"The target {variable.name!r} has {len(variable.support)} levels. Choose one with {MOST_LEVELS} "
                "or fewer."
            )
        return "accuracy"


def _disguise_gaps(values: Floats, rng: np.random.Generator) -> Floats:
    """Fill each gap with a random value of its column. Where the target drives the gaps, they would predict it."""
    values = values.copy()
    for column in values.T:
        gaps = np.isnan(column)
        if not gaps.all():
            column[gaps] = rng.choice(column[~gaps], gaps.sum())
    return values
