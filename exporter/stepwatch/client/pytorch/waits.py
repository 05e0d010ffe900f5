"""Sees compute wait for collectives."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist

from stepwatch.client.pytorch.collectives import Collectives, end_on_host
from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.patching import around, not_compiled, patch, patch_virtual
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.timing.clock import HOST
from stepwatch.client.timing.event_buffer import STALL, WAIT
from stepwatch.client.timing.progress import DeviceProgress
from stepwatch.client.timing.tracker import Leave

_DEVICE_SYNCHRONISERS = ("_cuda_synchronize", "_accelerator_synchronizeDevice")


class Waits:
    def __init__(self, reporter: Reporter, collectives: Collectives) -> None:
        self._reporter, self._tracker, self._timeline = reporter, reporter.tracker, reporter.timeline
        self._collectives = collectives

    def install(self, kernels: Kernels) -> None:
        reporter = self._reporter
        patch_virtual(reporter, dist.Work, "wait", self._enter_wait)
        patch(reporter, dist, "_broadcast_coalesced", self._enter_wait)  # DDP's buffers
        kernels.wrap(torch.ops._c10d_functional.wait_tensor, self._enter_wait)
        self._watch_stream_waits()
        # The host waits for the whole device or another stream, and compute idles meanwhile.
        for name in _DEVICE_SYNCHRONISERS:
            if hasattr(torch._C, name):
                patch(reporter, torch._C, name, self._enter_stall)
        for owner in (torch.cuda.Stream, torch.cuda.Event):
            patch(reporter, owner, "synchronize", self._enter_stall)
        reporter.heartbeat_keys.append(self._status)
        self._timeline.sees_waits = True

    def _status(self, progress: DeviceProgress | None) -> dict[str, object]:
        if self._timeline.clock is HOST:
            return {"waiting": bool(self._tracker.open_waits())}
        # A host that waits for its GPU can do so in any line of the script, so only the device can tell.
        return {"waiting": progress and progress.is_waiting}

    def _enter_wait(self, *_: object) -> Leave | None:
        return self._leave_wait if self._tracker.begin_wait(WAIT) else None

    def _leave_wait(self, *_: object) -> None:
        self._tracker.end_wait(WAIT)
        if self._collectives.ending_at_wait:
            end_on_host(self._collectives.ending_at_wait.popleft())

    def _enter_stall(self, *_: object) -> Leave | None:
        timeline = self._timeline
        if timeline.clock is HOST or not timeline.buffer.is_detailed or not self._tracker.begin_wait(STALL):
            return None
        return self._leave_stall

    def _leave_stall(self, *_: object) -> None:
        self._tracker.end_wait(STALL)

    def _watch_stream_waits(self) -> None:
        """FSDP and DeepSpeed run collectives on streams of their own, which compute then waits for."""
        original, timeline = torch.cuda.Stream.wait_event, self._timeline
        watched = around(self._reporter, original, self._enter_stall)

        @functools.wraps(original)
        def wait_event(self: Any, event: Any) -> Any:
            clock: Any = timeline.clock
            if clock is not HOST and clock.side_streams and self == clock.stream:
                return watched(self, event)
            return original(self, event)

        def swap(is_detailed: bool) -> None:
            """FSDP calls it ten times a layer, so it is wrapped only in the steps that time their waits."""
            if torch.cuda.Stream.wait_event in (original, wait_event):  # or someone has wrapped it since
                torch.cuda.Stream.wait_event = wait_event if is_detailed else original

        not_compiled(wait_event)
        swap(True)
        timeline.on_detail = swap
