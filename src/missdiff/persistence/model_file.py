"""The model file: one safetensors file of the weights and a JSON description, with a format number and a checksum."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from missdiff._version import __version__
from missdiff.errors import MissDiffError
from missdiff.fit import FittedState
from missdiff.fitted import FittedTable
from missdiff.groups.state import GroupedState
from missdiff.host import isolated
from missdiff.io.atomic import atomic_path
from missdiff.linked.archive import is_linked_model
from missdiff.missingness.patterns import MissingnessModel
from missdiff.nn.hardware import choose_device
from missdiff.persistence import format_1
from missdiff.persistence.checks import check_schema, check_structure, check_tails, require
from missdiff.persistence.groups import read_groups, write_groups
from missdiff.persistence.keys import SETTINGS, Description, Json, converter
from missdiff.persistence.networks import Tensors, read_method, write_method
from missdiff.persistence.transforms import read_transforms, write_transforms
from missdiff.rules.blanks import split_option
from missdiff.rules.structure import Structure
from missdiff.settings import Settings

FORMAT_VERSION = 2
# safetensors takes a header of 100 MB, and a column's description can have 30 kB. It is plain UTF-8, so that anyone
# can search a file for a label that it should not hold.
DESCRIPTION_TENSOR = "description"
MISSINGNESS_TENSOR = "missingness.coefficients"


@isolated()
def write_model(path: str | os.PathLike[str], settings: Settings, fitted: FittedTable) -> None:
    structure, sampling, groups, method = fitted.structure, fitted.transforms, None, Json({})
    if isinstance(fitted, GroupedState):
        groups, tensors = write_groups(fitted)
    else:
        assert isinstance(fitted, FittedState)
        data, tensors = write_method(fitted.method)
        sampling, method = fitted.sampling_transforms, Json(data)
        tensors[MISSINGNESS_TENSOR] = fitted.missingness.coefficients
    description = Description(
        written_by=__version__,
        settings=_write_settings(settings),
        rows=fitted.rows,
        missing_cells=fitted.gaps,
        container=fitted.container,
        schema=fitted.schema.redacted(),
        declared_rules=structure.redacted(structure.declared),
        found_rules=structure.redacted(structure.found),
        blanks=structure.blanks,
        transforms=write_transforms(fitted.transforms),
        sampling_transforms=None if sampling is fitted.transforms else write_transforms(sampling),
        method=method,
        plan=fitted.plan_summary,
        groups=groups,
        tails=fitted.tails,
        guarantee=fitted.guarantee,
    )
    text = json.dumps(
        converter.unstructure(description), ensure_ascii=False, allow_nan=False, default=lambda scalar: scalar.item()
    )
    tensors[DESCRIPTION_TENSOR] = torch.frombuffer(bytearray(text, "utf-8", "surrogatepass"), dtype=torch.uint8)
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = json.dumps({"format": FORMAT_VERSION})
    content = safetensors.torch.save(tensors, {"missdiff": header, "sha256": _checksum(header, tensors)})
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def _write_settings(settings: Settings) -> dict[str, Any]:
    blanks = settings.not_applicable
    return {name: getattr(settings, name) for name in SETTINGS} | {
        "not_applicable": bool(blanks) if isinstance(blanks, bool | np.bool_) else split_option(blanks)[1] or True,
        "group": _column_option(settings.group),
        "time": _column_option(settings.time),
    }


def _column_option(label: Any) -> str | bool | None:
    return label if label is None or label is False else str(label)


def read_model(path: str | os.PathLike[str], device: str | torch.device) -> tuple[Settings, FittedTable]:
    if not Path(path).is_file():
        raise MissDiffError(f"There is no model file {path}. Check the path, or make one with `missdiff fit`.")
    if is_linked_model(path):
        raise MissDiffError(f"{path} is a model of linked tables. Use missdiff sample, or LinkedMissDiff.load.")
    choose_device(device)  # a fault of the caller's, and not of the file
    try:
        with isolated(), safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            header = json.loads(metadata["missdiff"])
            if header["format"] <= FORMAT_VERSION:
                tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
                require(metadata["sha256"] == _checksum(metadata["missdiff"], tensors), "the file's bytes")
                if header["format"] < FORMAT_VERSION:
                    return _restore(*format_1.migrate(header, tensors), device)
                text = tensors.pop(DESCRIPTION_TENSOR).numpy().tobytes()
                return _restore(json.loads(text, parse_constant=int), tensors, device)  # int refuses NaN and Infinity
    except OSError as error:
        raise MissDiffError(f"Cannot read {path}: {error}. Check the file's permissions.") from error
    except MemoryError:
        raise
    except Exception as error:  # pandas, Arrow, PyTorch and cattrs each have their own errors for a malformed part
        raise MissDiffError(
            f"{path} is damaged, or is not a missdiff model. Copy it again, or make a new one with `missdiff fit`."
        ) from error
    raise MissDiffError(f"{path} was written by a newer version of missdiff. Upgrade missdiff to open it.")


def _restore(data: dict[str, Any], tensors: Tensors, device: str | torch.device) -> tuple[Settings, FittedTable]:
    require(all(tensor.isfinite().all() for tensor in tensors.values()), "the weights")
    saved = converter.structure(data, Description)
    require(saved.rows > 0 and saved.missing_cells >= 0, "the counts")
    settings = Settings(**saved.settings, device=device)
    if saved.guarantee:
        settings = replace(settings, epsilon=saved.guarantee.epsilon, delta=saved.guarantee.delta)
    np.dtype(saved.container.dtype or None)  # raises for an unknown one
    check_schema(saved.schema)
    structure = Structure(saved.schema, saved.declared_rules, saved.found_rules, saved.blanks)
    check_structure(structure, saved.schema)
    transforms = sampling = read_transforms(saved.transforms, structure.variables)
    check_tails(saved.tails, saved.schema)
    if saved.groups is not None:
        grouped = read_groups(saved, structure, transforms, tensors, choose_device(device))
        return settings, replace(grouped, tails=saved.tails)
    if saved.sampling_transforms is not None:
        sampling = read_transforms(saved.sampling_transforms, structure.variables)
        require(
            [t.class_scores.shape for t in transforms] == [t.class_scores.shape for t in sampling], "the transforms"
        )
    missingness = MissingnessModel(transforms, tensors.pop(MISSINGNESS_TENSOR))
    method = read_method(settings.method, saved.method, tensors, transforms, choose_device(device))
    require(not tensors, "the list of tensors")
    parts = saved.container, saved.schema, structure, transforms, sampling, method, missingness
    return settings, FittedState(
        *parts,
        rows=saved.rows,
        gaps=saved.missing_cells,
        trimmed=True,
        plan_summary=saved.plan,
        tails=saved.tails,
        guarantee=saved.guarantee,
    )


def _checksum(header: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(f"{name}{tensors[name].dtype}{tuple(tensors[name].shape)}".encode())
        digest.update(tensors[name].numpy().ravel().data)
    return digest.hexdigest()
