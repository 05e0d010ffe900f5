"""A job's recent past as wire messages again, so that another engine can judge it with its other nodes."""

from typing import Any

import msgspec

from stepwatch.engine.state.job import Job
from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.step_totals import StepTotals
from stepwatch.jobspec import JOB_KEYS
from stepwatch.wire.fields import MEMORY, STEP
from stepwatch.wire.limits import MAX_SAMPLES

RECORDS_OF_A_JOB = 24_000  # over all its nodes, so that a large one is judged in seconds
FEWEST_RECORDS = 12
Keys = dict[str, Any]
Timed = tuple[float, Keys]  # with how many seconds ago it came


def excerpt_of(job: Job, now: float) -> list[list[Timed]]:
    """For each rank of its latest launch. A rank that has ended has a last entry with no keys."""
    spec = job.expectation.spec
    keys = {key: getattr(spec, key, None) for key in spec.given if key in JOB_KEYS}
    description = {key: value for key, value in keys.items() if isinstance(value, int | float | str)}
    newest = max(job.ranks.values(), key=lambda rank: rank.began_at)
    most = max(FEWEST_RECORDS, RECORDS_OF_A_JOB // spec.world_size)
    ranks = (rank for rank in job.ranks.values() if rank.ran_beside(newest))
    return [[(now - at, keys) for at, keys in _messages(rank, description, most)] for rank in ranks]


def _messages(rank: Rank, description: Keys, most: int) -> list[Timed]:
    slices = list(rank.window.slices)
    size = -(-len(slices) // most) or 1
    groups = [slices[first : first + size] for first in range(0, len(slices), size)]
    earlier = rank.attempt.without(StepTotals.of(slices))
    began = slices[0].started_at if slices else rank.began_at
    hello = msgspec.to_builtins(rank.hello) | {"description": description, "totals": _record(earlier)}
    hello |= {"elapsed_seconds": max(0.0, began - rank.attempt_started.at), "startup_seconds": None}
    timed: list[Timed] = []
    left = sum(piece.steps for piece in slices)
    for group in groups:
        left -= (total := StepTotals.of(group)).steps
        number = rank.step_number and max(0, rank.step_number - left)
        timed.append((group[-1].ended_at, {"type": "step", **_record(total), "step": number}))
    if rank.heartbeat_at is not None:
        beat = msgspec.to_builtins(rank.heartbeat) | {"profile": _profile(rank)}
        timed.append((rank.heartbeat_at, beat))
    timed = [(began, hello), *sorted(timed, key=lambda each: each[0])]
    if rank.is_stopped:
        timed.append((rank.heard_at, {"type": "stopped"}))
    if rank.ending:
        said = msgspec.to_builtins(rank.bye)
        said["signal"] = said["signal"] or ("SIGKILL" if rank.evidence.is_ended_by_scheduler else None)
        timed += [(rank.changed_at, said)] * bool(rank.evidence.bye or said["signal"]) + [
            (rank.changed_at, {})
        ]
    return timed


def _record(totals: StepTotals) -> Keys:
    known = totals.counts | totals.peaks | totals.latest
    figures, memory = (
        {
            each.name: round(known[each.name]) if each.kind == "count" else known[each.name]
            for each in table
            if each.name in known
        }
        for table in (STEP, MEMORY)
    )
    memory.pop("out_of_memory", None)  # its own daemon tells of that
    collectives = [
        {"op": op, "bytes": sums.get("bytes"), "seconds": sums.get("seconds")}
        for op, sums in totals.operations.items()
    ]
    seconds = max(totals.seconds, sum(totals.phases.values()))
    parts = {"phases": totals.phases, "collectives": collectives, "memory": memory or None}
    return {"steps": totals.steps, "seconds": seconds, **parts, **figures}


def _profile(rank: Rank) -> Keys | None:
    lines = rank.lines
    most = sorted(lines.functions.items(), key=lambda item: -item[1].seconds)[:MAX_SAMPLES]
    samples = [
        {"phase": key[0], "seconds": each.seconds, "stack": msgspec.to_builtins(each.stack)}
        for key, each in most
    ]
    whole = {
        "seconds": lines.seconds,
        "worker_seconds": lines.worker_seconds,
        "debugging": sorted(lines.debugging),
    }
    return {**whole, "samples": samples} if samples else None
