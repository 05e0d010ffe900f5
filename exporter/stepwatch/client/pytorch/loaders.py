"""Times the fetches of PyTorch's loaders, and tells how the one that feeds training is set up."""

from __future__ import annotations

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from stepwatch.client.pytorch.memory import MemoryWatcher
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import stored
from stepwatch.client.timing.tracker import Event, Leave
from stepwatch.wire.limits import MAX_RANK

MAX_LOADERS = 16


@dataclass
class _Epoch:
    setup: dict[str, object]
    first_fetches: int  # still to come: the iterator's making, and a batch from each worker
    seconds: float = 0.0
    is_counted: bool = False


class Loaders:
    def __init__(self, reporter: Reporter, memory: MemoryWatcher) -> None:
        self.beginning: dict[int, _Epoch] = {}  # by dataset
        self._reporter, self._tracker, self._memory = reporter, reporter.tracker, memory

    def enter_epoch(self, args: tuple[Any, ...], _: object) -> Leave | None:
        loader, workers = args[0], stored(args[0], "num_workers")
        dataset = id(stored(loader, "dataset"))
        if type(workers) is int and 0 <= workers < MAX_RANK and self._tracker.is_ours():
            if len(self.beginning) >= MAX_LOADERS:
                del self.beginning[next(iter(self.beginning))]
            setup: dict[str, object] = {
                "loader_workers": workers,
                "persistent_workers": stored(loader, "persistent_workers") is True,
                "starts_workers": workers > 0 and stored(loader, "_iterator") is None,
                "pins_memory": stored(loader, "pin_memory") is True,
            }
            self.beginning[dataset] = _Epoch(setup, 1 + max(1, workers))
        return self._follow(dataset, self._tracker.fetch(dataset))

    def enter_fetch(self, args: tuple[Any, ...], _: object) -> Leave | None:
        dataset = id(stored(args[0], "_dataset"))
        leave = self._tracker.fetch(dataset)
        return leave if leave and not self.beginning else self._follow(dataset, leave)

    def event_of(self, args: tuple[Any, ...], _: object) -> Event:
        return "fetch", id(stored(args[0], "_dataset"))

    def end_step(self) -> None:
        """Only the training shows which of the loaders is its own."""
        dataset, record = self._tracker.training_loader, self._reporter.timeline.record
        epoch = self.beginning.get(dataset or 0)
        self.beginning = {dataset: epoch} if dataset and epoch and epoch.first_fetches else {}
        if epoch is None or (epoch.is_counted and not epoch.seconds):
            self.beginning = {}
            return
        record.add_figures({"epochs": int(not epoch.is_counted), "epoch_wait": epoch.seconds})
        if not epoch.is_counted and self._reporter.session:
            self._reporter.session.note_setup(**epoch.setup)
        epoch.seconds, epoch.is_counted = 0.0, True

    def _follow(self, dataset: int, leave: Leave | None) -> Leave | None:
        if leave is None:
            if self._reporter.timeline.phase == "evaluation":  # a framework's, which hides the model's calls
                self._memory.note_evaluation()
            return None
        if (epoch := self.beginning.get(dataset)) is None or not epoch.first_fetches:
            return leave
        began = perf_counter()

        def leave_first(depth: int, result: object) -> None:
            epoch.first_fetches -= 1
            epoch.seconds += perf_counter() - began
            leave(depth, result)

        return leave_first
