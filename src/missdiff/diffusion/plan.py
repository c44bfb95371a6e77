"""Size, steps and regularisation, from a table's shape alone."""

from dataclasses import dataclass

from missdiff.diffusion.cells import Layout
from missdiff.diffusion.network import Architecture
from missdiff.diffusion.training import Schedule
from missdiff.knobs import K


@dataclass(frozen=True)
class Plan:
    architecture: Architecture
    schedule: Schedule
    batch: int
    linear_rows: int
    linear_iterations: int


def plan_unmask(layout: Layout, rows: int, members: int, effort: float) -> Plan:
    small = rows < 3000
    width = K("width", 64 if small else 128)
    architecture = Architecture(
        members=members,
        width=width,
        inner=K("inner", width),
        depth=K("depth", 2 if small else 3),
        components=K("comp", 4 if small else 8),
        frequencies=K("freq", 1 if small else 4),
        factors=max(0, min(layout.scores - 1, K("factors", 32))),
    )
    schedule = Schedule(
        steps=max(20, round(K("steps", 200 if small else 800) * effort)),
        learning_rate=K("lr", 4e-3 if small else 8e-3),
        weight_decay=K("wd", 0.1),
    )
    return Plan(architecture, schedule, K("batch", 256 if small else 768), 4000, 20)
