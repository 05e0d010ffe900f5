"""A first pass over each rank's file: its steps as a table, when it stood still, and whose clock is off."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.report.files import RunFile, RunFolder
from stepwatch.wire.limits import MAX_PHASE_NAMES
from stepwatch.wire.messages import Heartbeat, Step

LEAST_CLOCK_ERROR_SECONDS = 2.0
MEMORY_KEYS = ("allocated", "peak_allocated", "reserved")
Column = NDArray[np.float64]


class Standstill(NamedTuple):
    seconds: float
    until: float  # into the attempt


@dataclass(eq=False)
class Survey:
    """A row for each step record. Memory that was not reported is NaN."""

    file: RunFile
    at: Column
    seconds: Column
    steps: Column
    phases: dict[str, Column]
    memory: dict[str, Column]
    standstills: list[Standstill]


def survey(file: RunFile, least_standstill: float) -> Survey:
    times: list[float] = []
    steps: list[Step] = []
    standstills: list[Standstill] = []
    for at, message in file.messages():
        if isinstance(message, Step):
            times.append(at)
            steps.append(message)
        elif isinstance(message, Heartbeat) and (still := message.still_seconds or 0) > least_standstill:
            if standstills and at - still < standstills[-1].until:
                standstills.pop()
            standstills.append(Standstill(still, at))
    names = list({name: None for step in steps for name in step.phases or ()})[:MAX_PHASE_NAMES]
    return Survey(
        file,
        at=np.array(times),
        seconds=np.array([step.seconds for step in steps]),
        steps=np.array([step.steps for step in steps], float),
        phases={name: np.array([(step.phases or {}).get(name, 0.0) for step in steps]) for name in names},
        memory={
            key: np.array([getattr(step.memory, key, None) for step in steps], float) for key in MEMORY_KEYS
        },
        standstills=standstills,
    )


@dataclass
class _Node:
    """What one `stepwatch run` started on one host."""

    job: tuple[str, int | None]  # and its size
    files: list[RunFile] = field(default_factory=list)
    first_steps: dict[int, float] = field(default_factory=dict)  # when each rank ended it

    @property
    def began(self) -> float:
        return self.files[0].started


def align_clocks(folder: RunFolder, surveys: list[Survey]) -> None:
    """Files from different disks have different clocks. But ranks end their first step together."""
    nodes: dict[tuple[str | None, str | None], _Node] = {}
    for each in sorted(surveys, key=lambda each: each.file.started):
        if hello := each.file.hello:
            node = nodes.setdefault(
                (each.file.header.host, hello.launch), _Node((hello.job, hello.world_size))
            )
            node.files.append(each.file)
            if hello.world_size and each.steps.any():
                node.first_steps.setdefault(hello.rank, each.file.started + float(each.at[each.steps > 0][0]))
    for command in folder.commands:
        after = [
            n for (host, _), n in nodes.items() if host == command.header.host and n.began >= command.started
        ]
        if after:
            min(after, key=lambda node: node.began).files.append(command)
    stepped = sorted((node for node in nodes.values() if node.first_steps), key=lambda n: min(n.first_steps))
    taken: set[int] = set()
    for node in stepped:
        # A node that took over another's ranks, or joined a larger restart, did start later.
        if node.job == stepped[0].job and taken.isdisjoint(node.first_steps):
            taken.update(node.first_steps)
            shift = statistics.median(stepped[0].first_steps.values()) - statistics.median(
                node.first_steps.values()
            )
            for file in node.files if abs(shift) > LEAST_CLOCK_ERROR_SECONDS else ():
                file.started += shift
