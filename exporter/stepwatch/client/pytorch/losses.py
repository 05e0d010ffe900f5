"""Notes each step's loss, and the steps in which it is NaN or infinite."""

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
from stepwatch.client.timing.tracker import Event, Leave, StepTracker

COPY_EVERY_SECONDS = 0.01  # at most, from a GPU. A step with no copy is taken to be like the one before.
MAX_LOSSES_A_STEP, SLOTS = 256, 4096
MOST_LOSS = 1e30  # so that a sum of them stays finite
_PASSED_OVER = object()


class Losses:
    def __init__(self, tracker: StepTracker) -> None:
        self._tracker = tracker
        self._unread: list[Any] = []  # of this step: numbers, and copies that the device has yet to write
        self._passes = 0  # of this step, some of which may have no copy
        self._scaled: tuple[int, Any] = 0, None  # what a loss scaler last returned, and the loss before it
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

    def enter_scaling(self, args: tuple[Any, ...], _: object) -> Leave | None:
        if len(args) < 2 or not stored(args[0], "_enabled"):
            return None
        unscaled = self._reading_of(args[1])
        return lambda _, scaled: setattr(self, "_scaled", (id(scaled), unscaled))

    def note(self, loss: Any) -> None:
        (scaled, unscaled), self._scaled = self._scaled, (0, None)
        if (reading := unscaled if id(loss) == scaled else self._reading_of(loss)) is not None:
            self._passes += 1
            if reading is not _PASSED_OVER and len(self._unread) < MAX_LOSSES_A_STEP:
                self._unread.append(reading)

    def _reading_of(self, loss: Any) -> Any:
        """None for what is no loss."""
        if self._tracker.capture is not None or is_observed():
            return None
        with optional("the loss"):
            loss = loss if type(loss) is torch.Tensor else stored(loss, "_local_tensor")
            if type(loss) is not torch.Tensor or loss.numel() != 1 or not loss.is_floating_point():
                return None
            if loss.is_cpu:
                return loss.item()
            if loss.is_cuda and (now := time.monotonic()) >= self._copy_due_at:
                self._copy_due_at = now + COPY_EVERY_SECONDS
                if not is_current_stream_captured():
                    return relaxed(loss.get_device(), self._copy, loss)
        return _PASSED_OVER

    def end_step(self) -> None:
        losses, passes, self._unread, self._passes = self._unread, self._passes, [], 0
        if losses or self.is_finite is False:
            self._tracker.timeline.buffer.readers.append(lambda record: self._read(losses, passes, record))

    def _copy(self, loss: Any) -> Any:
        """Into memory that is pinned once, in the first step, as pinning may wait for the device."""
        if self._slots is None:
            self._slots = torch.zeros(SLOTS, 1, dtype=torch.float64, device="cpu", pin_memory=True)
        self._copies += 1
        slot = self._slots[self._copies % SLOTS].view(loss.dtype)[0]
        return slot.copy_(loss.detach().view(()), non_blocking=True)

    def _read(self, losses: list[Any], passes: int, record: StepRecord) -> None:
        if losses:
            with unobserved():
                total = sum(map(float, losses)) * passes / len(losses)
            self.is_finite = math.isfinite(total)
            if abs(total) < MOST_LOSS:
                record.add_figures({"loss": total, "loss_steps": 1})
        record.count("not_finite", 0 if self.is_finite else record.steps)


def is_observed() -> bool:
    """A profiler or a dispatch mode would see the reading."""
    return bool(dispatch_modes() or torch._C._autograd._profiler_enabled())
