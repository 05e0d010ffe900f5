"""How much memory ranks may take, and estimates of what they do take on 64-bit CPython."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from stepwatch.engine.state.time_by_line import MAX_FUNCTIONS
from stepwatch.wire.messages import Frame, Group, Heartbeat, Profile

# Of one sum of records, and what a phase and an operation add to it.
TOTALS_BYTES, PHASE_BYTES, OPERATION_BYTES = 1410, 70, 400
# A slice of the window comes with three blocks of the longer history, which holds no operations.
BLOCKS_A_SLICE, BLOCK_BYTES = 3, 330
TOTALS_A_RANK = 6  # of a rank and its snapshot, beside the window
RANK_BYTES = 12_000  # its other objects, with a few findings
UNFOLDED_BYTES = 24_000  # its connection, checkpoints, delays, and the history of its memory and its host's
JOB_BYTES = 16_000  # with its prediction
RANK_SERIES, SERIES_BYTES = 55, 70
SCRAPE_COPIES = 3  # the body, and two on their way to the socket
FRAME_BYTES, CALL_BYTES = 200, 160
STACK_COPIES = 3  # the last heartbeat, the last standstill and a finding
_PLAIN = re.compile(r"[\w./:~ -]*", re.ASCII)


@dataclass(frozen=True)
class Budget:
    rank_bytes: int  # for jobs and ranks, with their part of a scrape and the coarsest window
    window_bytes: int  # for finer windows
    ranks: int | None = None  # where it is more than a daemon follows


UNLIMITED = Budget(2**62, 2**62)


def text_bytes(text: str | None) -> int:
    """One wide character widens the whole string, and others need escaping."""
    return len(text) * (1 if _PLAIN.fullmatch(text) else 4) if text else 0


def series_bytes(*labels: str) -> int:
    return SCRAPE_COPIES * (SERIES_BYTES + sum(map(text_bytes, labels)))


def stack_bytes(frames: Iterable[Frame | None] | None) -> int:
    return sum(FRAME_BYTES + text_bytes(f.file) + text_bytes(f.function) for f in frames or () if f)


def groups_bytes(groups: list[Group] | None) -> int:
    calls = [call for group in groups or () for call in group.calls or ()]
    ranges = sum(len(group.members or ()) for group in groups or ())
    return (
        sum(CALL_BYTES + text_bytes(call.op) for call in calls)
        + CALL_BYTES * ranges
        + stack_bytes(call.site for call in calls)
    )


def heartbeat_bytes(job: str, beat: Heartbeat) -> int:
    size = sum(
        (3 if group.calls else 2) * series_bytes(job, group.group, group.op or "")
        for group in beat.groups or ()
    )
    places = stack_bytes(beat.stack) + groups_bytes(beat.groups)
    if beat.workers or beat.links:
        places += sum(stack_bytes(worker.stack) for worker in beat.workers or ())
        places += sum(CALL_BYTES + stack_bytes([link.site]) for link in beat.links or ())
    return size + STACK_COPIES * places


def lines_bytes(profile: Profile | None) -> int:
    """Any of its stacks may come to fill the table."""
    samples = profile.samples if profile else ()
    return MAX_FUNCTIONS * max((stack_bytes(s.stack) + text_bytes(s.phase) for s in samples), default=0)


class WindowShare:
    """An even share for each rank that has a window. It changes in steps, as each cut merges slices."""

    def __init__(self, total_bytes: int) -> None:
        self.bytes = self._total = total_bytes
        self._planned_for = 1

    def plan_for(self, ranks: int) -> None:
        if not self._planned_for / 2 <= ranks <= self._planned_for:
            self._planned_for = math.ceil(1.25 * ranks) or 1
            self.bytes = self._total // self._planned_for
