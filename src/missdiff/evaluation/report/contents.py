"""The numbers of a report. The page, the figures and the JSON are made from these alone, never from a table."""

from dataclasses import dataclass

from missdiff.dp.guarantee import Guarantee
from missdiff.evaluation.report.imputed import Imputed
from missdiff.evaluation.report.missingness import Gaps
from missdiff.evaluation.report.multiple import Multiple
from missdiff.evaluation.report.synthetic import Synthetic


@dataclass(frozen=True)
class Contents:
    """The table, and what was found in it and in the tables made from it.

    Attributes:
        people: As many as the rows, unless people have several each.
        left_out: The kind of each column that is not compared, such as an identifier.
        rare: Labels that fewer people hold are not named.
        guarantee: Of a differentially private model. It does not cover the report.
    """

    title: str
    rows: int
    people: int
    columns: int
    left_out: dict[str, str]
    rare: int
    gaps: Gaps
    synthetic: Synthetic | None = None
    imputed: Imputed | None = None
    multiple: Multiple | None = None
    guarantee: Guarantee | None = None
