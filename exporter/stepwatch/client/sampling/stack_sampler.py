"""Where the training thread is while it stands still, and where its time goes while it moves."""

from __future__ import annotations

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from stepwatch.client.safety.threads import our_threads
from stepwatch.client.sampling.stacks import Stack, current_stacks, is_in_a_loop, stack_to_wire, trimmed
from stepwatch.client.sampling.workers import LoaderWorkers
from stepwatch.wire.frames import RUNTIME, origin_of
from stepwatch.wire.limits import MAX_SAMPLED_FRAMES, MAX_SAMPLES, WORKER

PROFILE_SECONDS = 1.9  # so every second heartbeat
_MEETING_PLACES = tuple(
    f"torch/distributed/{name}.py" for name in ("distributed_c10d", "utils", "_functional_collectives")
)


class StackSampler:
    """For the background thread."""

    def __init__(self) -> None:
        self.workers = LoaderWorkers()
        self.debugging: Callable[[], list[str]] = list  # the switches that are on now, and slow every call
        self._debugging: set[str] = set()
        self._seconds: defaultdict[tuple[str, Stack], float] = defaultdict(float)
        self._reported_at = self._counted_from = time.monotonic()

    def leave_out(self) -> None:
        """The time so far was set-up, which would dilute every function's share of training."""
        self._counted_from = time.monotonic()

    def add(self, phase: str, stack: Stack, seconds: float) -> None:
        if phase == "data":  # the loop that asks for a batch is not where the time goes
            starts = [place for place, frame in enumerate(stack) if frame[0].endswith("dataloader.py")]
            stack = stack[starts[0] :] if starts else stack
        if stack:
            self._seconds[phase, trimmed(stack, MAX_SAMPLED_FRAMES)] += seconds
            self._debugging.update(self.debugging())

    def profile(self) -> dict[str, object] | None:
        """Call it once a second."""
        for stack, seconds in self.workers.read():
            self._seconds[WORKER, stack] += seconds
        now = time.monotonic()
        if now - self._reported_at < PROFILE_SECONDS:
            return None
        longest = sorted(self._seconds.items(), key=lambda item: -item[1])
        own = [item for item in longest if item[0][0] != WORKER][: MAX_SAMPLES * 3 // 4]
        in_workers = [item for item in longest if item[0][0] == WORKER]
        samples = [
            {"phase": phase, "seconds": round(seconds, 3), "stack": stack_to_wire(stack)}
            for (phase, stack), seconds in (own + in_workers)[:MAX_SAMPLES]
        ]
        profile = {
            "seconds": round(now - max(self._reported_at, self._counted_from), 3),
            "worker_seconds": round(sum(seconds for _, seconds in in_workers), 3),
            "samples": samples,
            **({"debugging": sorted(self._debugging)} if self._debugging else {}),
        }
        self._debugging.clear()
        self._seconds.clear()
        self._reported_at = now
        return profile

    def standstill(self, thread: int | None, phase: str | None, is_device_busy: bool) -> dict[str, object]:
        workers = self.workers.to_wire() if phase in ("data", "evaluation") else None
        stack = stack_of(thread, phase)
        waiting = {"waiting": True} if _is_meeting_peers(stack) and not is_device_busy else {}
        done = {} if is_in_a_loop(thread) else {"out_of_batches": True}
        return {"stack": stack_to_wire(stack), "workers": workers, **waiting, **done}


def _is_meeting_peers(stack: Stack) -> bool:
    """Making a process group, or using one for the first time, blocks the host in the call itself."""
    innermost = itertools.takewhile(lambda frame: origin_of(frame[0]) == RUNTIME, reversed(stack))
    return any(file.endswith(_MEETING_PLACES) for file, _, _ in innermost)


def stack_of(thread: int | None, phase: str | None) -> Stack:
    """Backward goes on in a thread of autograd's, which Python did not start."""
    if thread is None:
        return ()
    if phase != "backward":
        return current_stacks([thread]).get(thread, ())
    started = {each.ident for each in threading.enumerate() if type(each).__name__ != "_DummyThread"}
    stacks = current_stacks(but=(started | our_threads()) - {thread})
    own = stacks.pop(thread, ())
    return own + next(iter(stacks.values()), ()) if own and own[-1][2] == "_engine_run_backward" else own
