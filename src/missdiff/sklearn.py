"""`MissDiffImputer`: best guesses for the gaps, as a scikit-learn transformer."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from missdiff import notices
from missdiff.frames import Container, to_pandas
from missdiff.model import MissDiff
from missdiff.rules.blanks import Blanks
from missdiff.schema.series import holds, missing_in, put
from missdiff.schema.table import Schema
from missdiff.settings import Seed

MISSING_TEXT = "missing"


class MissDiffImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fills each gap with its mean or likeliest label, given the other cells of its row, and its group's other rows.

    It learns in `fit` alone, and never from `y`. A frame comes out as a frame with the same dtypes, and anything
    else as an array. No gap is left: a column that cannot be modelled gets its median, 0 if it was empty, or
    "missing" if it is text. An unticked box gets 0, False or "missing".

    Args:
        add_indicator: Append a 0/1 column for each column that had gaps in `fit`.
        columns, rules, find_rules, group, time, effort, max_seconds, device, random_state: As for `MissDiff`.

    Attributes:
        model_: The fitted `MissDiff`.
        indicated_: The positions of the columns that have an indicator.
    """

    def __init__(
        self,
        *,
        add_indicator: bool = False,
        columns: Mapping[Hashable, str] | None = None,
        rules: Sequence[str] = (),
        find_rules: bool = True,
        group: Hashable = None,
        time: Hashable = None,
        effort: float = 1.0,
        max_seconds: float | None = None,
        device: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.add_indicator = add_indicator
        self.columns = columns
        self.rules = rules
        self.find_rules = find_rules
        self.group = group
        self.time = time
        self.effort = effort
        self.max_seconds = max_seconds
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the observed cells of `X`."""
        frame, _ = self._read(X, reset=True)
        options = self.get_params()
        schema = Schema.infer(frame, self.columns, group=self.group)
        # A numeric feature that looks like a record number is still a feature, unless it is the groups' key.
        numbers = [
            at for at, (_, cells) in enumerate(frame.items()) if holds(cells) == "number" and at != schema.person
        ]
        declared = {str(label): kind for label, kind in (self.columns or {}).items()}
        options["columns"] = dict.fromkeys(map(str, frame.columns[numbers]), "number") | declared
        self.indicated_ = np.flatnonzero(frame.isna().any() & bool(options.pop("add_indicator")))
        if not all(schema.columns[at].modelled for at in numbers):
            schema = Schema.infer(frame, options["columns"], group=self.group)
        answers = {schema.variables[j].name for j in Blanks.find(schema.encode(frame), schema, True).answers}
        keep = {variable.name: variable.name in answers for variable in schema.variables}
        self.model_ = MissDiff(**options, not_applicable=keep, impute_only=True)
        notices.tell(_about_filled_gaps(self.model_._fit(frame)))
        self._stand_ins = {
            j: _stand_in(frame.iloc[:, j], is_answer=column.name in answers)
            for j, column in enumerate(schema.descriptions())
            if not column.modelled or column.name in answers
        }
        return self

    def transform(self, X: Any) -> Any:
        """`X` with its gaps filled. What a row gets depends on no other rows than those of its own group."""
        check_is_fitted(self, "model_")
        frame, container = self._read(X, reset=False)
        # scikit-learn has checked the names where both sides have them, and else goes by position.
        labels = self.model_.schema_.header.labels
        named_alike = frame.columns.equals(labels)
        filled, lines = self.model_._impute(frame if named_alike else frame.set_axis(labels, axis=1), True, None)
        notices.tell(_about_filled_gaps(lines))
        for j, stand_in in self._stand_ins.items():
            if (gaps := missing_in(cells := filled.iloc[:, j])).any():
                filled.isetitem(j, put(cells, gaps, stand_in.repeat(gaps.sum())))
        if len(self.indicated_):
            flags = frame.isna().to_numpy()[:, self.indicated_].astype(np.float32)
            filled = pd.concat([filled, pd.DataFrame(flags, frame.index)], axis=1)
        if container and (len(self.indicated_) or not named_alike):
            filled.columns = self.get_feature_names_out()
        return container.restore(filled) if container else filled.to_numpy(copy=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The input's names, and then the indicators' as `SimpleImputer` spells them."""
        names = super().get_feature_names_out(input_features)
        return np.array([*names, *(f"missingindicator_{name}" for name in names[self.indicated_])], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _read(self, X: Any, reset: bool) -> tuple[pd.DataFrame, Container | None]:
        """The rows as a pandas frame, and the way back to the type of frame that they were, if they were one."""
        if hasattr(X, "columns") or (hasattr(X, "__arrow_c_stream__") and not hasattr(X, "dtype")):
            frame, container = to_pandas(X)
            # The check is slow beside the work on one row, and has nothing to find in the labels of the fit.
            if reset or not frame.columns.equals(self.model_.schema_.header.labels):
                validate_data(self, frame, reset=reset, skip_check_array=True)
            return frame, container
        # NumPy would turn a list that mixes text and numbers into text, gaps included.
        array = validate_data(
            self, X, reset=reset, dtype=object if isinstance(X, list) else None, ensure_all_finite=False
        )
        frame = pd.DataFrame(array, copy=False)
        return frame.infer_objects() if array.dtype == object else frame, None


def _about_filled_gaps(lines: Sequence[str]) -> list[str]:
    """What the model leaves empty gets a stand-in here."""
    return [line for line in lines if not line.startswith(notices.LEFT_EMPTY)]


def _stand_in(cells: pd.Series, *, is_answer: bool) -> pd.Series:
    """The one cell that fills the gaps of a column that is not modelled, or whose blank is an answer."""
    observed = cells.dropna()
    if is_answer and holds(cells) in ("number", "boolean"):
        return pd.Series([False if holds(cells) == "boolean" else 0], dtype=cells.dtype)
    if holds(cells) == "number":
        return pd.Series([observed.quantile(0.5, "lower") if len(observed) else 0], dtype=cells.dtype)
    textual = observed.empty or isinstance(observed.iloc[0], str)
    return pd.Series([MISSING_TEXT]) if textual else observed.iloc[:1]
