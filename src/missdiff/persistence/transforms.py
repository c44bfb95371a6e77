"""Transforms as JSON, without their extremes, and back."""

from collections.abc import Sequence

from missdiff.persistence.checks import check_transform
from missdiff.persistence.keys import Json, converter
from missdiff.schema.variable import Variable
from missdiff.transforms.categorical import CategoricalTransform
from missdiff.transforms.numeric import NumericTransform
from missdiff.transforms.table import Transform


def write_transforms(transforms: Sequence[Transform]) -> list[Json]:
    return [converter.unstructure(t.trimmed() if isinstance(t, NumericTransform) else t) for t in transforms]


def read_transforms(entries: list[Json], variables: Sequence[Variable]) -> list[Transform]:
    transforms: list[Transform] = []
    for entry, variable in zip(entries, variables, strict=True):
        kind: type[Transform] = CategoricalTransform if variable.support else NumericTransform
        transforms.append(converter.structure(entry | {"variable": variable}, kind))
        check_transform(transforms[-1])
    return transforms
