"""Reads the CUDA allocator's figures, and never resets them."""

from __future__ import annotations

import re
import weakref
from typing import Any

import torch

from stepwatch.client.patches import apply
from stepwatch.client.pytorch.patching import guarded, patch
from stepwatch.client.pytorch.reporter import Reporter, is_out_of_memory
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.tracker import Leave

_RESETS = (
    "_cuda_resetPeakMemoryStats",
    "_cuda_resetAccumulatedMemoryStats",
    "_accelerator_resetPeakStats",
    "_accelerator_resetAccumulatedStats",
)


class MemoryWatcher:
    """PyTorch keeps one peak. While it dates from loading the model, it hides the peak of training."""

    def __init__(self, reporter: Reporter) -> None:
        self.is_peak_hidden = False
        self._reporter = reporter
        self._device: int | None = None  # None too once reading has failed
        self._setup_peak = self._setup_reserved = self._most_seen = 0
        self._is_attached = False
        self._retries = 0
        self._last_error: weakref.ref[BaseException] | None = None
        self._was_observed = False
        reporter.note_error = self._note_error

    def install(self) -> None:
        for name in _RESETS:
            if hasattr(torch._C, name):
                patch(self._reporter, torch._C, name, self._around_reset)

    def begin(self, device: int) -> None:
        """Before the first forward on a GPU."""
        self._device = device
        if stats := self._stats():
            self._setup_peak = stats["allocated_bytes"]["all"]["peak"]
            self._setup_reserved = stats["reserved_bytes"]["all"]["peak"]
            self._retries, self.is_peak_hidden = stats["num_alloc_retries"], True
        if not self._is_attached:
            self._is_attached = True
            observe = guarded(self._reporter, self._observe)
            apply("memory", lambda: torch._C._cuda_attach_out_of_memory_observer(observe))

    def begin_trial(self) -> None:
        """An earlier trial's peak hides this one's, as that of loading does."""
        if self._device is not None:
            self._most_seen = 0
            self.begin(self._device)

    def sample(self) -> None:
        """Where a phase ends, for a lower bound of the hidden peak."""
        if stats := self._stats():
            self._most_seen = max(self._most_seen, stats["allocated_bytes"]["all"]["current"])

    def read(self) -> None:
        if not (stats := self._stats()):
            return
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        memory = {
            "allocated": allocated["current"],
            "reserved": reserved["current" if reserved["peak"] == self._setup_reserved else "peak"],
            "setup_peak": self._setup_peak,
            "retries": max(0, stats["num_alloc_retries"] - self._retries),
            "out_of_memory": 0,
        }
        self.is_peak_hidden &= allocated["peak"] == self._setup_peak
        if self.is_peak_hidden:
            memory["least_peak"] = max(self._most_seen, allocated["current"])
        else:
            memory["peak_allocated"] = allocated["peak"]
        self._retries, self._most_seen, self._was_observed = stats["num_alloc_retries"], 0, False
        self._reporter.timeline.record.add_memory(memory)

    def _stats(self) -> Any:
        if self._device is None:
            return None
        with optional("memory"):
            return torch.cuda.memory_stats_as_nested_dict(self._device)
        self._device, self.is_peak_hidden = None, False
        return None

    def _note_error(self, error: BaseException | None) -> None:
        """One error passes through several wrappers, and counts once."""
        if not is_out_of_memory(error) or (self._last_error is not None and self._last_error() is error):
            return
        self._last_error = weakref.ref(error)  # type: ignore[arg-type]
        if self._was_observed:
            self._was_observed = False
        else:
            self._report_out_of_memory(_requested_bytes(str(error)))

    def _observe(self, _device: int, requested: int, *_: object) -> None:
        # Inside a phase cuDNN tries allocations that it expects to fail, and our wrapper sees real errors.
        if not self._reporter.tracker.is_inside_call:
            self._report_out_of_memory(requested)
            self._was_observed = True

    def _report_out_of_memory(self, requested: float | None) -> None:
        memory: dict[str, float] = {"out_of_memory": 1}
        if requested:
            memory["failed_request"] = requested
        with optional():
            stats = torch.cuda.memory_stats_as_nested_dict(self._device)
            for key in ("allocated", "reserved"):
                memory[f"{key}_at_failure"] = stats[f"{key}_bytes"]["all"]["current"]
        if session := self._reporter.start():
            session.report_now(memory)

    def _around_reset(self, *_: object) -> Leave | None:
        """Reads the peak before the user clears it, and the retries again after."""
        if not self._reporter.tracker.is_ours():
            return None
        self.read()
        return lambda *_: self.read()


def _requested_bytes(message: str) -> float | None:
    size = re.search(r"Tried to allocate (\d+\.?\d*) (bytes|KiB|MiB|GiB)", message)
    return float(size[1]) * (1 << 10 * "bKMG".index(size[2][0])) if size else None
