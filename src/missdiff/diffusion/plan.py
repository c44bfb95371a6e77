"""Size, steps and regularisation, from a table's shape alone."""

from dataclasses import dataclass

from missdiff.diffusion.cells import Layout
from missdiff.diffusion.chain import ChainShape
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


@dataclass(frozen=True)
class ChainPlan:
    shape: ChainShape
    schedule: Schedule
    batch: int


def plan_chain(layout: Layout, rows: int, effort: float) -> ChainPlan | None:
    if len(layout) > 48 or rows < K("minchain", 3000):
        return None
    shape = ChainShape(K("cw", 32), K("cd", 2), K("cc", 8), K("cf", 7))
    schedule = Schedule(
        max(20, round(K("csteps", 500) * effort)), K("clr", 0.012), K("cwd", 0.1), rounds=K("crounds", 8)
    )
    return ChainPlan(shape, schedule, K("cbatch", 256))


def plan_unmask(layout: Layout, rows: int, members: int, effort: float) -> Plan:
    small = rows < 3000
    width = K("width", 64 if small else 96)
    architecture = Architecture(
        members=members,
        width=width,
        inner=K("inner", width),
        depth=K("depth", 2),
        components=K("comp", 4 if small else 8),
        frequencies=K("freq", 1 if small else 4),
        factors=max(0, min(layout.scores - 1, K("factors", 32))),
    )
    schedule = Schedule(
        steps=max(20, round(K("steps", 200 if small else 450) * effort)),
        learning_rate=K("lr", 4e-3 if small else 5e-3),
        weight_decay=K("wd", 0.1),
    )
    return Plan(architecture, schedule, K("batch", 256 if small else 768), 4000, 20)
