"""A first pass over each rank's file: its steps as a table, when it stood still, and whose clock is off."""

import statistics
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.report.files import RunFile, RunFolder
from stepwatch.wire.limits import MAX_PHASE_NAMES
from stepwatch.wire.messages import Heartbeat, Hello, Step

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
    wasted_steps: Column  # whose loss was not finite, or whose update was skipped
    loss: Column  # summed over `loss_steps`
    loss_steps: Column
    standstills: list[Standstill]

    @property
    def rank(self) -> int:
        assert self.file.hello
        return self.file.hello.rank

    @cached_property
    def ends(self) -> Column:
        """Records are written a little late, several at once. None can end after the next one began."""
        elapsed = np.cumsum(self.seconds)
        ends: Column = elapsed + np.minimum.accumulate((self.at - elapsed)[::-1])[::-1]
        return ends

    def spread(self, amounts: Column, edges: Column) -> Column:
        """An amount for each record, summed between Unix times. An old record may cover many intervals."""
        times = self.file.started + np.column_stack((self.ends - self.seconds, self.ends)).ravel()
        totals = np.cumsum(amounts)
        return np.diff(np.interp(edges, times, np.column_stack((totals - amounts, totals)).ravel()))

    def most(self, key: str, edges: Column) -> Column:
        """The most memory of that kind between Unix times."""
        ends, column, most = self.file.started + self.ends, self.memory[key], np.full(len(edges) - 1, np.nan)
        is_inside = (ends > edges[0] - 1e-3) & (ends < edges[-1] + 1e-3)
        places = np.clip(np.searchsorted(edges, ends[is_inside]) - 1, 0, len(most) - 1)
        np.fmax.at(most, places, column[is_inside])
        covering = np.minimum(np.searchsorted(ends, edges[1:]), len(ends) - 1)
        is_covered = (ends[covering] > edges[:-1]) & (ends[covering] - self.seconds[covering] < edges[1:])
        most[is_covered] = np.fmax(most, column[covering])[is_covered]
        return most


def survey(file: RunFile, least_standstill: float) -> Survey:
    times: list[float] = []
    steps: list[Step] = []
    standstills: list[Standstill] = []
    keys: dict[str, object] = {}
    for at, message in file.messages():
        if isinstance(message, Hello):
            keys = message.description or keys
        elif isinstance(message, Step):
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
        wasted_steps=np.array([max(step.not_finite or 0, step.skipped or 0) for step in steps], float),
        loss=np.array([step.loss or 0 for step in steps], float),
        loss_steps=np.array([step.loss_steps or 0 for step in steps], float) * (not _scales_unseen(keys)),
        standstills=standstills,
    )


def _scales_unseen(keys: dict[str, object]) -> bool:
    """In fp16 these two scale the loss themselves, so what their ranks have read is not the loss."""
    is_fp16 = str(keys.get("precision")).startswith("fp16")
    return is_fp16 and keys.get("framework") in ("deepspeed", "megatron")


def by_job(surveys: list[Survey]) -> dict[str, list[Survey]]:
    """Those that have steps."""
    jobs: dict[str, list[Survey]] = {}
    for each in surveys:
        if each.file.hello and each.steps.any():
            jobs.setdefault(each.file.hello.job, []).append(each)
    return jobs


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
