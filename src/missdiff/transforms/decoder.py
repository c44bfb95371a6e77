"""From predictive distributions to values that keep the rules."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from missdiff.nn.distribution import Predictive
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Flags, Floats
from missdiff.transforms.categorical import Levels
from missdiff.transforms.lookup import per_row
from missdiff.transforms.numeric import Interval
from missdiff.transforms.table import Transform

type Rows = Tensor | slice
# A delta adjustment: for some variables, what is added to the log-odds of each class.
type Shifts = Mapping[int, Floats]


class Decoder:
    """A variable in no rule stays on the device. For the others, the rules are propagated in NumPy."""

    def __init__(self, transforms: Sequence[Transform], constraints: Constraints) -> None:
        self.transforms, self.constraints = transforms, constraints
        self._free: dict[int, Interval | Levels] = {}

    def fill(
        self, filled: Tensor, variable: int, rows: Rows, predicted: Predictive, generator: torch.Generator | None
    ) -> Tensor:
        """Put a draw in `filled`, (members, rows, variables), and return it. Without a generator, the best guess."""
        transform, members, device = self.transforms[variable], len(filled), filled.device
        if is_free := self.constraints.is_free(variable):
            if variable not in self._free:
                any_row = np.full((1, filled.shape[2]), np.nan)
                self._free[variable] = transform.within(self.constraints.limits(variable, any_row), 1, device)
            allowed = self._free[variable]
        else:
            so_far = (filled.index_select(1, rows) if isinstance(rows, Tensor) else filled).flatten(0, 1).cpu().numpy()
            allowed = transform.within(self.constraints.limits(variable, so_far), members, device)
        drawn = allowed.draw(predicted, generator) if generator else allowed.best_guess(predicted)
        if not is_free:
            drawn = per_row(self.constraints.nearest(variable, so_far, drawn.cpu().numpy().ravel()), members, device)
        filled[:, rows, variable] = drawn[:, 0]
        return drawn

    def complete(
        self,
        values: Floats,
        order: Iterable[int],
        predict: Callable[[int], Predictive],
        device: torch.device,
        generator: torch.Generator | None = None,
    ) -> Floats:
        """Fill these variables of (rows, variables) from distributions that do not depend on each other's draws."""
        filled = torch.from_numpy(values[None].copy()).to(device)
        for variable, rows in rows_by_variable(np.isnan(values), order, device):
            self.fill(filled, variable, rows, predict(variable).of_rows(rows), generator)
        return filled[0].cpu().numpy()


def rows_by_variable(wanted: Flags, order: Iterable[int], device: torch.device) -> list[tuple[int, Rows]]:
    """Each variable that is wanted somewhere in (rows, variables), with its rows. They reach the device in one copy."""
    counts = wanted.sum(0)
    partial = wanted.T & (counts < len(wanted))[:, None]
    rows = torch.from_numpy(partial.nonzero()[1].copy()).to(device).split(partial.sum(1).tolist())
    return [(j, rows[j] if counts[j] < len(wanted) else slice(None)) for j in order if counts[j]]


def shifted(predicted: Predictive, variable: int, shifts: Shifts | None) -> Predictive:
    if not shifts or variable not in shifts:
        return predicted
    return predicted.shift(per_row(shifts[variable][None], 1, predicted.mean.device))
