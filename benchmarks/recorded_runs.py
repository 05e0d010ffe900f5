"""Simulated runs, kept as the recorder keeps them."""

import functools
import random
import time
from collections.abc import Iterator
from pathlib import Path

from stepwatch.client.output.history import History, Line
from stepwatch.runs import format
from stepwatch.wire.lines import encode

DESCRIPTION = {"parameters": 8e9, "sharding": "full_shard", "precision": "bf16", "sequence_length": 4096}
STRAGGLER = 1


def simulated_steps(
    ranks: int, seconds: int, fault: tuple[float, float], is_straggler: bool
) -> Iterator[Line]:
    """A step a second, but during the fault, in which one rank's backward takes 0.5 s more."""
    noise, at, number = random.Random(0), 0.0, 0
    while at < seconds:
        late, number = 0.5 * (fault[0] < at < fault[1]), number + 1
        phases = {
            "data": 0.01,
            "forward": 0.3 * noise.uniform(0.99, 1.01),
            "backward": 0.6 * noise.uniform(0.99, 1.01) + late * is_straggler,
            "optimizer": 0.04,
            "communication": 0.04 * noise.uniform(0.9, 1.1) + late * (not is_straggler),
        }
        length = sum(phases.values()) + 0.01
        at += length
        collectives = [
            {"op": op, "count": 64, "bytes": 16e9, "seconds": noise.uniform(0.1, 0.11), "group_size": ranks}
            for op in ("all_gather", "reduce_scatter")
        ]
        memory = {
            "allocated": 20e9,
            "peak_allocated": 52e9,
            "reserved": 56e9,
            "retries": 0,
            "out_of_memory": 0,
        }
        step = {"type": "step", "steps": 1, "step": number, "seconds": length, "tokens": 8192, "samples": 2}
        step |= {"phases": phases, "collectives": collectives, "memory": memory}
        groups = [{"group": "0", "size": ranks, "issued": 128 * number, "op": "all_gather"}]
        heartbeat = {"type": "heartbeat", "phase": "forward", "still_seconds": 0.0, "groups": groups}
        yield Line(at, "step", format.line(at, step))
        yield Line(at, "heartbeat", format.line(at, heartbeat))


def _history(ranks: int, seconds: int, fault: tuple[float, float], is_straggler: bool) -> History:
    history = History(ranks)
    for line in simulated_steps(ranks, seconds, fault, is_straggler):
        history.add(line)
        if line.kind == "heartbeat":
            history.merge_if_due()
    history.add(Line(line.at, "bye", format.line(line.at, {"type": "bye"})))
    return history


def opening_lines(rank: int, ranks: int, keys: dict[str, float]) -> list[bytes]:
    host = f"simulated-{rank // 8}"
    hello = {"type": "hello", "v": 1, "job": "simulated", "rank": rank, "world_size": ranks, "host": host}
    hello |= {"attempt": str(rank), "gpu": f"simulated-{rank}", "description": DESCRIPTION}
    hello |= {"gpu_model": "NVIDIA H100 80GB HBM3", "gpu_memory_bytes": 85e9}
    return [
        encode({"format": format.FORMAT, "version": format.VERSION, "host": host, **keys}),
        format.line(0, hello),
    ]


def write_run(folder: Path, ranks: int, seconds: int, fault: tuple[float, float] = (0, 0)) -> float:
    """`fault` is when one rank straggles, in seconds since the start. Returns the record's resolution."""
    folder.mkdir(parents=True, exist_ok=True)
    history_of = functools.cache(functools.partial(_history, ranks, seconds, fault))
    started = time.time() - seconds - 60
    for rank in range(ranks):
        history = history_of(rank == STRAGGLER)
        keys = {
            "started": started,
            "merged_until": history.merged_until,
            "merged_seconds": history.merged_seconds,
        }
        lines = [*opening_lines(rank, ranks, keys), *(line.data for line in history.lines)]
        (folder / f"{format.RANK_PREFIX}{rank}-0{format.SUFFIX}").write_bytes(b"".join(lines))
    return history_of(False).merged_seconds
