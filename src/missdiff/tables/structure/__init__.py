"""The exact structure of a table: rules that hold in every row, and cells that are "not applicable"."""

from missdiff.tables.structure.enforcement.constraints import Constraints
from missdiff.tables.structure.structure import Structure

__all__ = ["Constraints", "Structure"]
