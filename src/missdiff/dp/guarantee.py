"""What a private model promises, and which promises are worth making."""

from dataclasses import dataclass
from numbers import Real

from missdiff.errors import MissDiffError

DEFAULT_DELTA = 1e-6
LEAST_EPSILON, WEAK_EPSILON, MOST_EPSILON = 0.001, 10, 20
LEAST_DELTA, MOST_DELTA = 1e-12, 1e-3
FILLED_IS_REAL = "The filled table is real data, which the model's differential privacy does not cover."
REPORT_IS_REAL = (
    "Differential privacy does not cover the report, or what is said of it here: it reads the real table. "
    "Keep it with that table."
)
NO_COPY_CHECK = (
    "A private model cannot check its rows against the real ones, since the rows that it avoided would give those "
    "away. Leave out real (--real)."
)


@dataclass(frozen=True)
class Guarantee:
    """(epsilon, delta)-differential privacy, for adding or removing all the rows of one person.

    Attributes:
        group: The column that told whose each row is. None if each row was taken for a person.
        spent: Each purpose, with its part of the budget in rho of zero-concentrated differential privacy.
    """

    epsilon: float
    delta: float
    group: str | None
    spent: dict[str, float]

    def __str__(self) -> str:
        unit = f"each person in {self.group!r}" if self.group else "each row, which is taken for one person"
        return f"Differentially private with epsilon {self.epsilon:g} and delta {self.delta:g}, for {unit}."

    def lines(self) -> list[str]:
        """For a model's summary."""
        total = sum(self.spent.values())
        parts = ", ".join(f"{purpose} {rho / total:.0%}" for purpose, rho in self.spent.items())
        return [str(self), f"The budget went to: {parts}. All counts here are noisy."]


def check_budget(epsilon: object, delta: object, bounds: object) -> None:
    if epsilon is None:
        if delta is not None or bounds is not None:
            raise MissDiffError("delta and bounds are for differential privacy. Give epsilon too, or leave them out.")
        return
    if not _is_between(epsilon, LEAST_EPSILON, MOST_EPSILON):
        raise MissDiffError(
            f"epsilon must be a number from {LEAST_EPSILON} to {MOST_EPSILON}, not {epsilon!r}. Less leaves only "
            "noise, and more protects no one. 1 is a usual choice."
        )
    if delta is not None and not _is_between(delta, LEAST_DELTA, MOST_DELTA):
        raise MissDiffError(
            f"delta must be a number from {LEAST_DELTA} to {MOST_DELTA}, not {delta!r}. It is the chance that the "
            f"guarantee fails for a person, and cannot be 0. The default is {DEFAULT_DELTA}."
        )


def parse_bounds(text: str) -> tuple[float | str, ...] | set[str]:
    """From the command line: 0..120 or 2020-01-01..2024-12-31 is a range, and F,M lists labels."""
    if ".." not in text:
        return {label.strip() for label in text.split(",")}
    low, _, high = text.partition("..")
    try:
        return float(low), float(high)
    except ValueError:
        return low.strip(), high.strip()


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high
