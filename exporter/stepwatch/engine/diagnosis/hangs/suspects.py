"""Which of some stalled ranks the others wait for, going by their heartbeats.

A GPU's host runs ahead of it, so what a device has reached counts before what its host has issued.
A healthy host also falls silent, when it holds the GIL while its launch queue is full.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Group

SILENT_SECONDS = 3.0  # the client beats once a second
_PHASE_ORDER = ("data", "forward", "backward", "optimizer")
Reason = Literal[
    "stopped", "peers_go_on", "all_outside", "all_stopped", "all_arrived", "not_waiting", "waits_for_nobody",
    "circle", "frozen", "silent", "behind", "peers_wait", "fewest_steps", "earliest_phase",
]  # fmt: skip


class Suspects(NamedTuple):
    ranks: list[Rank]
    why: Reason | None  # None when none stands out


def silent_ranks(ranks: list[Rank], now: float) -> set[Rank]:
    """Those whose last heartbeat may no longer be true."""
    newest = max((rank.heartbeat_at for rank in ranks if rank.heartbeat_at is not None), default=0.0)
    return {
        rank
        for rank in ranks
        if rank.alive_until(newest) - (rank.heartbeat_at or rank.moved_at) > SILENT_SECONDS
        or _fell_silent_moving(rank, rank.alive_until(now))
    }


def proven(ranks: list[Rank], now: float) -> Suspects:
    """For part of a job, where every rank may be waiting for another node."""
    silent = silent_ranks(ranks, now)
    if frozen := [rank for rank in ranks if rank in silent and not rank.gpu]:
        return Suspects(frozen, "frozen")
    return Suspects(_not_waiting([rank for rank in ranks if rank not in silent]), "not_waiting")


def likeliest(ranks: list[Rank], now: float) -> Suspects:
    """For a whole job."""
    silent = silent_ranks(ranks, now)
    if frozen := [rank for rank in ranks if rank in silent and not rank.gpu]:
        return Suspects(_narrow(frozen).ranks, "frozen")
    if not silent:
        return _narrow(ranks)
    speaking = [rank for rank in ranks if rank not in silent]
    if speaking and all(rank.is_waiting for rank in speaking):
        return Suspects([rank for rank in ranks if rank in silent], "silent")
    if not_waiting := _not_waiting(speaking):
        return Suspects(_narrow(not_waiting).ranks, "not_waiting")
    if behind := [rank for rank in _behind(ranks, silent) if not rank.is_waiting]:
        return Suspects(behind, "behind")
    return Suspects([rank for rank in ranks if rank in silent or not rank.is_waiting], None)


def _fell_silent_moving(rank: Rank, now: float) -> bool:
    """Needs no peer to compare with, as every host of a job may be blocked at once."""
    still = rank.heartbeat.still_seconds
    if not rank.gpu or still is None or rank.heartbeat_at is None:
        return False
    return still < SILENT_SECONDS < now - rank.heartbeat_at


class _Arrivals(NamedTuple):
    """Bounds on the collectives of one group that a rank has arrived at."""

    least: float
    most: float


def _arrivals(rank: Rank, group: Group, devices_speak: bool, is_stale: bool) -> _Arrivals:
    device = rank.heartbeat.device
    if group.reached is not None:
        least, most = group.reached, group.reached
    elif devices_speak and (device is None or device.busy is not False):
        least, most = 0, group.issued
    else:
        least, most = group.issued, group.issued
    return _Arrivals(least, math.inf if is_stale else most)


def _behind(ranks: list[Rank], stale: set[Rank] | None = None) -> list[Rank]:
    """Last in every group of its own. A rank that is ahead in one is waiting there."""
    devices_speak = any(rank.heartbeat.tells_of_device for rank in ranks)
    arrivals = {
        rank: {
            group.group: _arrivals(rank, group, devices_speak, rank in (stale or ()))
            for group in rank.heartbeat.groups or ()
        }
        for rank in ranks
    }
    first: dict[str, float] = {}
    last: dict[str, float] = {}
    for groups in arrivals.values():
        for name, own in groups.items():
            first[name] = max(first.get(name, 0), own.least)
            last[name] = min(last.get(name, math.inf), own.most)
    return [
        rank
        for rank, groups in arrivals.items()
        if all(own.least <= last[name] for name, own in groups.items())
        and any(own.most < first[name] for name, own in groups.items())
    ]


def _not_waiting(ranks: list[Rank]) -> list[Rank]:
    return [rank for rank in ranks if rank.is_waiting is False]


def _not_known_to_wait(ranks: list[Rank]) -> list[Rank]:
    return [rank for rank in ranks if not rank.is_waiting]


def _fewest_steps(ranks: list[Rank]) -> list[Rank]:
    are_numbered = all(rank.step_number is not None for rank in ranks)
    steps = [(rank.step_number or 0) if are_numbered else rank.attempt.steps for rank in ranks]
    fewest = min(steps)
    return [rank for rank, count in zip(ranks, steps, strict=True) if count == fewest]


def _earliest_phase(ranks: list[Rank]) -> list[Rank]:
    if any(rank.heartbeat.device and rank.is_waiting for rank in ranks):
        return []  # a device waits for a collective wherever it first needs the result
    phases = {rank.heartbeat.working_phase for rank in ranks}
    if "data" not in phases and not phases.issubset(_PHASE_ORDER):
        return []
    earliest = next(phase for phase in _PHASE_ORDER if phase in phases)
    return [rank for rank in ranks if rank.heartbeat.working_phase == earliest]


_CLUES: dict[Callable[[list[Rank]], list[Rank]], Reason] = {  # the strongest first
    _behind: "behind",
    _not_waiting: "not_waiting",
    _not_known_to_wait: "peers_wait",
    _fewest_steps: "fewest_steps",
    _earliest_phase: "earliest_phase",
}


def _narrow(ranks: list[Rank]) -> Suspects:
    """Each clue that tells the suspects apart narrows them. The first such is the reason."""
    why: Reason | None = None
    working = [rank for rank in _not_waiting(ranks) if rank.heartbeat.device]
    # A device that is behind may be waiting in a send or a receive, which no group counts.
    if working and all(rank.is_waiting for rank in _behind(ranks)):
        ranks, why = working, "not_waiting" if len(working) < len(ranks) else None
    for clue, reason in _CLUES.items():
        suspects = clue(ranks)
        if 0 < len(suspects) < len(ranks):
            ranks, why = suspects, why or reason
    return Suspects(ranks, why)
