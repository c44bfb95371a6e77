"""Ancestral sampling: draw the unknown cells one variable at a time, each given the known and the drawn ones."""

from typing import Protocol

import torch
from torch import Tensor

from missdiff.nn.distribution import Predictive
from missdiff.nn.layout import Cells
from missdiff.nn.training import UNLIMITED, Monitor
from missdiff.schema.variable import Flags
from missdiff.transforms.decoder import Decoder, Rows, Shifts, rows_by_variable, shifted


class State(Protocol):
    """What a network knows of a batch of rows while they are drawn."""

    def predict(self, variable: int, rows: Rows) -> Predictive: ...

    def observe(self, variable: int, rows: Rows, cell: Cells) -> None:
        """Take in the draws for the rows of the last prediction."""


class Network(Protocol):
    def start(self, cells: Cells, known: Tensor, order: list[int]) -> State:
        """Begin with the cells that are marked in `known`, of shape (1, variables, rows).

        A row's other cells follow in `order`, and only the last ones may be left out.
        """


def draw_in_order(
    network: Network,
    cells: Cells,
    filled: Tensor,
    wanted: Flags,
    order: list[int],
    decoder: Decoder,
    generator: torch.Generator,
    shifts: Shifts | None = None,
    monitor: Monitor = UNLIMITED,
) -> None:
    """Draw the `wanted` cells, (rows, variables), into `filled`: (members, rows, variables), encoded in `cells`."""
    if not (steps := rows_by_variable(wanted, order, filled.device)):
        return
    state = network.start(cells, ~filled[:1].isnan().mT, order)
    for variable, rows in steps:
        monitor.require_time()
        predicted = shifted(state.predict(variable, rows), variable, shifts)
        drawn = decoder.fill(filled, variable, rows, predicted, generator)
        if variable != steps[-1][0]:
            code, score, width = decoder.transforms[variable].encode(drawn)
            state.observe(variable, rows, Cells(code, score.float(), width))
