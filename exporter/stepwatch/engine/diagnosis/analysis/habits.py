"""What a script does already, which advice must follow from and never ask for."""

from typing import NamedTuple

from stepwatch.engine.diagnosis.analysis.memory_use import MemoryUse
from stepwatch.engine.diagnosis.analysis.steady import Steady
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Setup

FULL = 0.75  # of the GPU, in tensors


class Habits(NamedTuple):
    setup: Setup
    has_loader: bool
    collects: bool  # its own gc.collect() is most of the collector's time
    is_compiled: bool
    has_graphs: bool
    has_room: bool  # for a larger micro-batch, as far as is known


def habits_of(rank: Rank, steady: Steady | None, memory: MemoryUse | None) -> Habits:
    slices, attempt = steady.slices if steady else (), rank.attempt
    own = sum(piece.counts.get("own_gc", 0.0) for piece in slices)
    collects = own > sum(piece.phases.get("gc", 0.0) for piece in slices) / 2
    collects |= attempt.counts.get("own_gc", 0.0) > attempt.phases.get("gc", 0.0) / 2  # if it is rare
    has_loader = rank.setup.loader_workers is not None or bool(attempt.phases.get("data"))
    has_room = not rank.out_of_memory and not (
        memory and memory.capacity and memory.peak > FULL * memory.capacity
    )
    return Habits(rank.setup, has_loader, collects, "compile" in attempt.phases, attempt.has_graphs, has_room)
