"""Notes the steps whose loss is NaN or infinite."""

from __future__ import annotations

import math
import time
from typing import Any

import torch

from stepwatch.client.pytorch.cuda_rules import is_current_stream_captured, relaxed
from stepwatch.client.pytorch.patching import dispatch_modes, has_function_modes
from stepwatch.client.pytorch.stored import stored, unobserved
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.tracker import Event, StepTracker

COPY_EVERY_SECONDS = 0.01  # at most, from a GPU. A step with no copy is taken to be like the one before.
MAX_LOSSES_A_STEP, SLOTS = 256, 4096


class Losses:
    def __init__(self, tracker: StepTracker) -> None:
        self._tracker = tracker
        self._unread: list[Any] = []  # of this step: numbers, and copies that the device has yet to write
        self._copy_due_at = 0.0
        self._slots: Any = None
        self._copies = 0
        self.is_finite: bool | None = None

    def note_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The arguments of autograd's engine. `autograd.grad`, and a backward inside another, are no loss."""
        if args and args[0] and kwargs.get("accumulate_grad") and torch._C._current_graph_task_id() == -1:
            self.note(args[0][0])

    def event_of_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Event:
        """None unless its loss is finite, or is a GPU's, which only the tracker's steps copy."""
        loss: Any = args[0][0] if args and args[0] and kwargs.get("accumulate_grad") else None
        if type(loss) is not torch.Tensor or has_function_modes() or is_observed():
            return None
        is_plain = loss.is_cpu and loss.numel() == 1 and loss.is_floating_point()
        return ("backward",) if (math.isfinite(loss.item()) if is_plain else loss.is_cuda) else None

    def note(self, loss: Any) -> None:
        if self._tracker.capture is not None or is_observed():
            return
        with optional("the loss"):
            loss = loss if type(loss) is torch.Tensor else stored(loss, "_local_tensor")
            if type(loss) is not torch.Tensor or loss.numel() != 1 or not loss.is_floating_point():
                return
            if loss.is_cpu:
                self._unread.append(loss.item())
            elif loss.is_cuda and (now := time.monotonic()) >= self._copy_due_at:
                self._copy_due_at = now + COPY_EVERY_SECONDS
                if not is_current_stream_captured():
                    self._unread.append(relaxed(loss.get_device(), self._copy, loss))
            del self._unread[:-MAX_LOSSES_A_STEP]

    def end_step(self) -> None:
        losses, self._unread = self._unread, []
        if losses or self.is_finite is False:
            self._tracker.timeline.buffer.readers.append(lambda record: self._read(losses, record))

    def _copy(self, loss: Any) -> Any:
        """Into memory that is pinned once, in the first step, as pinning may wait for the device."""
        if self._slots is None:
            self._slots = torch.zeros(SLOTS, 1, dtype=torch.float64, device="cpu", pin_memory=True)
        self._copies += 1
        slot = self._slots[self._copies % SLOTS].view(loss.dtype)[0]
        return slot.copy_(loss.detach().view(()), non_blocking=True)

    def _read(self, losses: list[Any], record: StepRecord) -> None:
        if losses:
            with unobserved():
                self.is_finite = all(map(math.isfinite, losses))
        record.count("not_finite", 0 if self.is_finite else record.steps)


def is_observed() -> bool:
    """A profiler or a dispatch mode would see the reading."""
    return bool(dispatch_modes() or torch._C._autograd._profiler_enabled())
