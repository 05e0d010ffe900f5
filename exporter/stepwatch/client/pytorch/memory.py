"""Reads the CUDA allocator's figures, and never resets them."""

from __future__ import annotations

import re
import weakref
from typing import Any

import torch

from stepwatch.client.patches import apply
from stepwatch.client.pytorch.inventory import Inventory
from stepwatch.client.pytorch.memory_story import Batches, Floors, Loaded
from stepwatch.client.pytorch.patching import guarded, patch
from stepwatch.client.pytorch.reporter import Reporter, is_out_of_memory
from stepwatch.client.safety.faults import optional
from stepwatch.client.sampling.stacks import frame_to_wire
from stepwatch.client.timing.tracker import MAX_TEACHER_CALLS, Leave

FIRST_BATCHES = 8  # of an evaluation, after which its memory is read ever more seldom
_RESETS = (
    "_cuda_resetPeakMemoryStats",
    "_cuda_resetAccumulatedMemoryStats",
    "_accelerator_resetPeakStats",
    "_accelerator_resetAccumulatedStats",
)


class MemoryWatcher:
    """PyTorch keeps one peak. While it dates from loading the model, it hides the peak of training."""

    def __init__(self, reporter: Reporter, inventory: Inventory) -> None:
        self.is_peak_hidden = False
        self.batches, self._floors, self._loaded = Batches(), Floors(), Loaded()
        self._reporter, self._inventory = reporter, inventory
        self._evaluated = 0  # calls or batches, since the last step
        self._evaluates_each_step = self._has_gradients = False
        self._in_evaluation: list[tuple[int, int]] = []  # some of those counts, each with the memory then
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
        self.batches, self._floors = Batches(), Floors()
        if self._device is not None:
            self._most_seen = 0
            self.begin(self._device)

    def sample(self) -> None:
        """Where a phase ends, for a lower bound of the hidden peak."""
        if stats := self._stats():
            self._most_seen = max(self._most_seen, stats["allocated_bytes"]["all"]["current"])

    def enter_load(self, *_: object) -> Leave:
        return lambda _, result: self._loaded.add(result) if torch.cuda._initialized else None

    def note_evaluation(self, has_gradients: bool = False) -> None:
        """Before a batch. A teacher's few calls in every step are spared the reading."""
        count = self._evaluated = self._evaluated + 1
        self._has_gradients = has_gradients
        if self._evaluates_each_step and count <= MAX_TEACHER_CALLS:
            return
        if (count <= FIRST_BATCHES or not count & (count - 1)) and torch.cuda._initialized:
            with optional():
                stats = torch.cuda.memory_stats_as_nested_dict(self._device)
                self._in_evaluation.append(
                    (count, stats["allocated_bytes"]["all"]["current"] if stats else 0)
                )

    def end_step(self) -> None:
        self.batches.begin(0)
        self._evaluates_each_step = self._evaluated > 0
        if self._evaluated:
            self._evaluated, self._in_evaluation = 0, []
        if (held := self.read()) is not None:
            self._floors.add(self._reporter.tracker.counter.steps, held)

    def read(self) -> int | None:
        """Returns what tensors hold now."""
        if not (stats := self._stats()):
            return None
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
        return int(allocated["current"])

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
        memory: dict[str, float] = {
            "out_of_memory": 1,
            "steps_at_failure": self._reporter.tracker.counter.steps,
        }
        if requested:
            memory["failed_request"] = requested
        with optional():
            stats = torch.cuda.memory_stats_as_nested_dict(self._device)
            for key in ("allocated", "reserved"):
                memory[f"{key}_at_failure"] = stats[f"{key}_bytes"]["all"]["current"]
        if session := self._reporter.start():
            with optional("why memory ran out"):
                memory.update({**self._floors.leak(), **self.batches.outlier(), **self._evaluation()})
                memory["held_since_loading"], site = self._loaded.spare(self._inventory)
                if site:
                    session.note_setup(loaded_at=frame_to_wire(site))
            session.report_now(memory)

    def _evaluation(self) -> dict[str, float]:
        """Empty unless that is where it is. A few calls before the training's own may be a teacher's."""
        tracker, readings, growth = self._reporter.tracker, self._in_evaluation[1:], 0.0
        may_teach = self._evaluates_each_step or not tracker.counter.steps
        if not tracker.is_evaluating or (may_teach and self._evaluated <= MAX_TEACHER_CALLS):
            return {}
        if len(readings) > 1:  # without the first, as one batch's output is usually held during the next
            (first, before), (last, after) = readings[0], readings[-1]
            growth = max(0.0, (after - before) / (last - first) * (self._evaluated - 1))
        return {"evaluation_growth": growth, "evaluation_gradients": int(self._has_gradients)}

    def _around_reset(self, *_: object) -> Leave | None:
        """Reads the peak before the user clears it, and the retries again after."""
        if not self._reporter.tracker.is_ours():
            return None
        self.read()
        return self._after_reset

    def _after_reset(self, *_: object) -> None:
        self.read()


def _requested_bytes(message: str) -> float | None:
    size = re.search(r"Tried to allocate (\d+\.?\d*) (bytes|KiB|MiB|GiB)", message)
    return float(size[1]) * (1 << 10 * "bKMG".index(size[2][0])) if size else None
