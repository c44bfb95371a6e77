"""The default method's sampler: draw the unknown cells one variable at a time, given the known ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from missdiff.diffusion.cells import Cells
from missdiff.diffusion.linear import Belief
from missdiff.diffusion.network import Conditional, UnmaskNetwork

# Given a variable, the rows in which it is unknown and its distribution there, returns the cells that it drew.
Choose = Callable[[int, Tensor, Conditional], Cells]


@torch.no_grad()
def reveal(network: UnmaskNetwork, cells: Cells, known: Tensor, order: list[int], choose: Choose) -> None:
    """Call `choose` for every cell that is not `known`, of shape (1, variables, rows), in the variables' `order`."""
    members, count = network.shape.members, known.shape[2]
    # Rows that start empty stay alike until their draws differ, and until then they share one evaluation.
    shared = members == 1 and not known.any()
    state_of = torch.zeros(count, dtype=torch.long, device=known.device)
    start = slice(1 if shared else None)
    cells, given = Cells(*(part[..., start] for part in cells)), known[..., start]
    embedded, belief = network.embed(cells, given), network.believe(cells, given)

    for variable in order:
        rows = (~known[0, variable]).nonzero()[:, 0]
        if not len(rows):
            continue
        active = slice(None) if len(rows) == count else rows
        sums, factors = embedded[:, active], Belief(*(part[:, active] for part in belief))
        conditional = network.predict_one(variable, sums, factors)
        if shared:
            conditional = Conditional(*(part[..., state_of] for part in conditional))
        drawn = choose(variable, rows, conditional)
        if variable == order[-1]:
            break
        if shared:
            shared = not network.layout.slots[variable].continuous
            parent, example, state_of = _branch(state_of, drawn.code[0, 0] if shared else rows)
            sums, factors = sums[:, parent], Belief(*(part[:, parent] for part in factors))
            drawn = Cells(*(part[..., example] for part in drawn))
        sums = sums + network.embed_one(variable, drawn)
        for offset, score in enumerate(drawn.score.unbind(1)):
            factors = network.base.observe(factors, network.layout.score_start[variable] + offset, score)
        if isinstance(active, slice):
            embedded, belief = sums, factors
        else:
            embedded[:, rows], belief.mean[:, rows], belief.covariance[:, rows] = sums, *factors


def _branch(state_of: Tensor, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split states by their rows' labels. Returns each new state's parent, one of its rows, and each row's state."""
    keys, new_state_of = (label * len(label) + state_of).unique(return_inverse=True)
    rows = torch.arange(len(label), device=label.device)
    return keys % len(label), torch.empty_like(keys).scatter_(0, new_state_of, rows), new_state_of
