"""Fits the transform of each variable of a table."""

from collections.abc import Callable, Sequence

import numpy as np

from missdiff.schema.variable import Floats, Indices, Variable
from missdiff.transforms.categorical import MOST_CLASSES, CategoricalTransform, group_levels, nearest
from missdiff.transforms.contrasts import encode_column, with_contrasts
from missdiff.transforms.marginal import fit_number
from missdiff.transforms.numeric import NumericTransform

type Transform = CategoricalTransform | NumericTransform

POINT_MASSES_PER_TABLE, MOST_POINT_MASSES = 600, 100
PROFILE_FEATURES = 200
MOST_CONTRASTS, MOST_SCORES_WITH_CONTRASTS = 16, 24
SIGNIFICANCE_OF_CONTRASTS = 0.05


def fit_transforms(
    variables: Sequence[Variable],
    values: Floats,
    people: Indices | None,
    rare: int,
    rng: np.random.Generator,
    contrasts: bool = True,
    is_late: Callable[[], bool] = lambda: False,
) -> list[Transform]:
    numbers = sum(not variable.support for variable in variables)
    most_masses = int(np.clip(POINT_MASSES_PER_TABLE // max(numbers, 1), 2, MOST_POINT_MASSES))
    nominal = sum(variable.kind == "category" and len(variable.support) > 2 for variable in variables)
    spare_scores = max(MOST_CONTRASTS, MOST_SCORES_WITH_CONTRASTS - len(variables) + nominal)
    per_category = min(MOST_CONTRASTS, spare_scores // max(nominal, 1)) if contrasts else 0
    transforms: list[Transform] = [
        CategoricalTransform.fit(variable, column, per_category)
        if variable.support
        else fit_number(variable, column, people, rare, most_masses, hurry=is_late())
        for variable, column in zip(variables, values.T, strict=True)
    ]
    large = [j for j, variable in enumerate(variables) if len(variable.support) > MOST_CLASSES]
    profile = _profile(transforms, values, large) if large else np.empty(0)
    for j in large:
        variable, seen = variables[j], ~np.isnan(values[:, j])
        level = nearest(np.array(variable.support), values[seen, j])
        class_of = group_levels(level, len(variable.support), profile[:, seen], rng)
        transforms[j] = CategoricalTransform.fit(variable, values[:, j], 0, class_of)
    ordered = [j for j, variable in enumerate(variables) if variable.kind != "category" and contrasts]
    return with_contrasts(transforms, values, ordered, significance=SIGNIFICANCE_OF_CONTRASTS, room=MOST_CONTRASTS)


def spans(transforms: Sequence[Transform], protect: bool) -> Floats:
    """The lowest and highest value that each variable is drawn at: (2, variables)."""
    return np.array([transform.span(protect) for transform in transforms]).reshape(-1, 2).T


def _profile(transforms: Sequence[Transform], values: Floats, large: list[int]) -> Floats:
    """What the other variables say of each row, centred, with 0 in a missing value: (features, rows)."""
    features = [np.zeros((1, len(values)), np.float32)]
    for j, (transform, column) in enumerate(zip(transforms, values.T, strict=True)):
        if j in large or sum(map(len, features)) > PROFILE_FEATURES:
            continue
        code, score, _ = encode_column(transform, column)
        if transform.variable.kind == "category":
            common = np.argsort(-transform.shares)[:20, None]
            score = 2 * ((code == common) - transform.shares[common]) * ~np.isnan(column)
        features.append(score.astype(np.float32))
    return np.vstack(features)
