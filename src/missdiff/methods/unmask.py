"""The default method, from values to values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from missdiff.diffusion.cells import Cells
from missdiff.diffusion.network import Architecture, Conditional, UnmaskNetwork
from missdiff.diffusion.plan import plan_unmask
from missdiff.diffusion.reveal import reveal
from missdiff.diffusion.rows import RowSplit
from missdiff.diffusion.training import train
from missdiff.diffusion.unmask import UnmaskObjective
from missdiff.errors import MissDiffError
from missdiff.knobs import K
from missdiff.methods.base import Job, Tilt, cells_of, generator_from, layout_of, seen_in
from missdiff.tables.codecs import Codec
from missdiff.tables.codecs.mixture import Forecast
from missdiff.tables.structure import Constraints
from missdiff.tables.variable import Floats, Indices

ROWS_PER_PASS = 4096  # enough to amortise Python's overhead, and few enough to stay in the processor's cache
FLOATS_PER_BATCH = 16_000_000


class Unmask:
    def __init__(self, codecs: Sequence[Codec], network: UnmaskNetwork, order: list[int]) -> None:
        self.codecs, self.network, self.order = codecs, network, order
        self.device = network.layout.device

    @classmethod
    def fit(cls, job: Job, options: Mapping[str, Any]) -> Self:
        if options:
            raise MissDiffError(f'method="unmask" has no options, but got {", ".join(options)}. Leave them out.')
        layout, generator = layout_of(job.codecs, job.device), generator_from(job.rng, job.device)
        cells, seen = cells_of(job.codecs, job.values[None], job.device), seen_in(job.values, job.device)
        weights = torch.from_numpy(job.weights).float().to(job.device)
        plan = plan_unmask(layout, len(job.values), len(weights), job.effort)
        network = UnmaskNetwork(layout, plan.architecture, generator_from(job.rng))
        some = slice(plan.linear_rows)
        score, score_seen = cells.score[..., some], seen[:, layout.score_owner, some]
        network.base.fit(score, score_seen, weights[:, some], plan.linear_iterations, generator)
        order = drawing_order(job.codecs, job.values)

        def refill(network: UnmaskNetwork, rows: Tensor) -> Cells:
            filled = cls(job.codecs, network, order).fill(job.values[rows.cpu().numpy()], job.constraints, job.rng)
            return cells_of(job.codecs, filled, job.device)

        objective = UnmaskObjective(layout, cells, seen, order, RowSplit(weights, generator), plan.batch, refill)
        train(network, objective, plan.schedule, job.watch)
        return cls(job.codecs, network, order)

    def fill(
        self, values: Floats, constraints: Constraints, rng: np.random.Generator, tilt: Tilt | None = None
    ) -> Floats:
        filled = np.repeat(values[None], self.network.shape.members, 0)
        for rows in self._batches(values, np.isnan(values).mean() if values.size else 1.0):
            filled[:, rows] = self._fill_batch(values[rows], constraints, rng, tilt)
        return filled

    def _fill_batch(
        self, values: Floats, constraints: Constraints, rng: np.random.Generator, tilt: Tilt | None
    ) -> Floats:
        filled = np.repeat(values[None], self.network.shape.members, 0)

        def choose(variable: int, rows: Tensor, conditional: Conditional) -> Cells:
            codec, at = self.codecs[variable], rows.cpu().numpy()
            so_far = filled.take(at, 1).reshape(-1, filled.shape[2])
            forecast = _forecast(conditional)
            if tilt:
                forecast = tilt(variable, so_far, forecast)
            drawn = codec.draw(forecast, constraints.limits(variable, so_far), rng).reshape(len(filled), -1)
            filled[:, at, variable] = drawn
            return cells_of([codec], drawn[..., None], self.device)

        cells = cells_of(self.codecs, values[None], self.device)
        reveal(self.network, cells, seen_in(values, self.device), self.order, choose)
        return filled

    @torch.no_grad()
    def best_guess(self, values: Floats, constraints: Constraints) -> Floats:
        """One pass of the network gives every gap's distribution; the rules then take the guesses in turn."""
        filled, layout = values.copy(), self.network.layout
        for rows in self._batches(values, 1.0):
            batch = values[rows]
            cells, seen = cells_of(self.codecs, batch[None], self.device), seen_in(batch, self.device)
            everything, gaps = self.network(cells, seen, exact=True), np.isnan(batch)
            for variable in (j for j in self.order if gaps[:, j].any()):
                at, numbers = np.flatnonzero(gaps[:, variable]), layout.numbers_of(variable)
                chance = everything.log_chance[:, layout.classes_of(variable)]
                forecast = _forecast(Conditional(chance, *(part[:, numbers] for part in everything[1:]))).of_rows(at)
                batch[at, variable] = self.codecs[variable].best_guess(
                    forecast, constraints.limits(variable, batch[at])
                )
            filled[rows] = batch
        return filled

    def _batches(self, values: Floats, share_per_pass: float) -> Iterator[Indices]:
        """The rows that have a gap, in batches of bounded memory."""
        shape, rows = self.network.shape, np.flatnonzero(np.isnan(values).any(1))
        floats_per_row = 4 * shape.factors**2 + self.network.enter.shape[1] + self.network.leave.shape[1]
        wanted = ROWS_PER_PASS / max(share_per_pass, 0.25) * (1 if self.device.type == "cpu" else 16)
        size = max(64, int(min(wanted, FLOATS_PER_BATCH / floats_per_row) / shape.members))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"architecture": asdict(self.network.shape), "order": self.order}, self.network.state_dict()

    @classmethod
    def restore(
        cls, codecs: Sequence[Codec], data: dict[str, Any], tensors: dict[str, Tensor], device: torch.device
    ) -> Self:
        shape, order = Architecture(**data["architecture"]), list(data["order"])
        members, depth, width, inner = tensors["trunk.gate"].shape
        # Sizes are held against the tensors that are really there before any memory is spent on them.
        if (
            (shape.members, shape.depth, shape.width, shape.inner) != (members, depth, width, inner)
            or shape.factors != tensors["base.loadings"].shape[2]
            or not (0 < shape.components <= 64 and 0 <= shape.frequencies <= 64)
            or sorted(order) != list(range(len(codecs)))
        ):
            raise ValueError("the network's description does not match its weights")
        network = UnmaskNetwork(layout_of(codecs, device), shape, torch.Generator())
        network.load_state_dict(tensors)
        return cls(codecs, network, order)


def drawing_order(codecs: Sequence[Codec], values: Floats) -> list[int]:
    """The most often observed variables first, since they are the ones that can drive the others' gaps.

    Among variables observed about as often, those with few classes lead: rows then share work for longer.
    """
    observed = (~np.isnan(values)).mean(0)
    tier, leader = np.zeros(len(codecs)), 1.0
    for j in np.argsort(-observed, kind="stable"):
        leader = leader if leader - observed[j] < 0.05 else observed[j]
        tier[j] = -leader
    entropy = [-(codec.shares @ np.log(codec.shares)) + 10 * codec.shares[0] * codec.continuous for codec in codecs]
    if K("rev", 0):
        entropy = [-e for e in entropy]
    order: list[int] = np.lexsort(
        [entropy, [codec.continuous for codec in codecs] if not K("rev", 0) else entropy, tier]
    ).tolist()
    return order


def _forecast(conditional: Conditional) -> Forecast:
    """One variable's conditional, with the members' rows set end to end."""
    log_chance, log_weight, mean, log_scale = conditional
    parts = log_chance.exp(), log_weight.exp().flatten(1, 2), mean.flatten(1, 2), log_scale.exp().flatten(1, 2)
    return Forecast(*(part.transpose(0, 1).flatten(1).cpu().double().numpy() for part in parts))
