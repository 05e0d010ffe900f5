"""A rank's history as lines of its file, of which the older ones merge. No I/O."""

from __future__ import annotations

import json
import time
from typing import Any, NamedTuple

from stepwatch.client.record import StepRecord
from stepwatch.runs import format
from stepwatch.wire.limits import MAX_SAMPLES, WARM_UP_STEPS

RECENT_SECONDS = 120.0  # never merged
MERGE_EVERY_LINES = 300
MAX_BYTES = 8_000_000
LINES_OF_A_RUN = 2**18  # over all ranks, so that a report of many ranks stays quick
FEWEST_INTERVALS, MOST_INTERVALS = 256, 4096
WARM_UP_LINES = WARM_UP_STEPS + 1
INTERVALS_A_PROFILE = 16
QUIET_SECONDS = 5.0  # a heartbeat that has stood still for this long outlives the merging


class Line(NamedTuple):
    at: float
    kind: str
    data: bytes
    still_seconds: float = 0.0


class History:
    def __init__(self, world_size: int) -> None:
        self.lines: list[Line] = []
        self.merged_until = self.merged_seconds = 0.0
        self._intervals = min(MOST_INTERVALS, max(FEWEST_INTERVALS, LINES_OF_A_RUN // world_size))
        self._new_lines = self._new_bytes = 0

    def add(self, line: Line) -> None:
        self.lines.append(line)
        self._new_lines += 1
        self._new_bytes += len(line.data)

    def merge_if_due(self) -> bool:
        """Few ranks have long files, and so rewrite them less often."""
        if (
            self._new_lines < max(MERGE_EVERY_LINES, self._intervals // 2)
            and self._new_bytes < MAX_BYTES // 4
        ):
            return False
        self._new_lines = self._new_bytes = 0
        self.merged_until = max(0.0, self.lines[-1].at - RECENT_SECONDS)
        # Powers of two, so that intervals only ever join.
        self.merged_seconds = self.merged_seconds or 1.0
        while self.merged_until > self.merged_seconds * self._intervals:
            self.merged_seconds *= 2
        self._merge()
        while (
            sum(len(line.data) for line in self.lines) > MAX_BYTES and self.merged_seconds < self.merged_until
        ):
            self.merged_seconds *= 2
            self._merge()
        return True

    def _merge(self) -> None:
        hellos = [line for line in self.lines if line.kind == "hello"]
        kept, warm_up = [], WARM_UP_LINES
        if hellos:  # the last says all that the others did
            kept.append(Line(0.0, "hello", format.line(0.0, {**json.loads(hellos[-1].data), "at": 0.0})))
        steps: dict[int, list[Line]] = {}
        quiet: dict[int, Line] = {}
        profiles: dict[int, list[Line]] = {}
        for line in self.lines:
            interval = int(line.at // self.merged_seconds)
            if line.kind == "hello":
                continue
            if line.at >= self.merged_until or (line.kind == "step" and (warm_up := warm_up - 1) >= 0):
                kept.append(line)
            elif line.kind == "step":
                steps.setdefault(interval, []).append(line)
            elif line.still_seconds >= max(QUIET_SECONDS, quiet.get(interval, line).still_seconds):
                quiet[interval] = line
            elif line.still_seconds < QUIET_SECONDS and b'"profile":{' in line.data:
                profiles.setdefault(interval // INTERVALS_A_PROFILE, []).append(line)
        kept += map(_joined_profile, profiles.values())
        self.lines = sorted([*kept, *map(_sum_of, steps.values()), *quiet.values()], key=lambda line: line.at)


def _joined_profile(lines: list[Line]) -> Line:
    """The last of the heartbeats, with the samples of them all."""
    if len(lines) == 1:
        return lines[0]
    beats = [json.loads(line.data) for line in lines]
    samples: dict[str, dict[str, Any]] = {}
    for sample in (sample for beat in beats for sample in beat["profile"]["samples"]):
        known = samples.setdefault(repr((sample["phase"], sample["stack"])), {**sample, "seconds": 0.0})
        known["seconds"] += sample["seconds"]
    profile = beats[-1]["profile"]
    profile |= {key: sum(beat["profile"][key] for beat in beats) for key in ("seconds", "worker_seconds")}
    profile["samples"] = sorted(samples.values(), key=lambda sample: -sample["seconds"])[:MAX_SAMPLES]
    time.sleep(0)
    return lines[-1]._replace(data=format.line(lines[-1].at, {**beats[-1], "profile": profile}))


def _sum_of(lines: list[Line]) -> Line:
    if len(lines) == 1:
        return lines[0]
    total = StepRecord()
    for line in lines:
        total.merge(StepRecord.from_wire(json.loads(line.data)))
    time.sleep(0)  # hands the interpreter to the training thread
    return Line(lines[-1].at, "step", format.line(lines[-1].at, {"type": "step", **total.to_wire()}))
