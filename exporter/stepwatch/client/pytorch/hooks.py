"""What a framework's module needs in order to turn that framework's calls into the tracker's events."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType

import torch

from stepwatch.client.patches import apply_on_import
from stepwatch.client.pytorch.checks.inspector import Inspector
from stepwatch.client.pytorch.habits import Habits
from stepwatch.client.pytorch.job_metadata import JobMetadata
from stepwatch.client.pytorch.loaders import Loaders
from stepwatch.client.pytorch.memory import MemoryWatcher
from stepwatch.client.pytorch.model_calls import ModelCalls
from stepwatch.client.pytorch.patching import Function, patch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.trials import Trials
from stepwatch.client.pytorch.updates import Updates
from stepwatch.client.timing.tracker import Leave


class Hooks:
    """Each `enter_` method is an `enter` for `patching.around`."""

    def __init__(self, reporter: Reporter, frameworks: Sequence[ModuleType]) -> None:
        self.reporter, self.tracker = reporter, reporter.tracker
        self.metadata = JobMetadata(reporter, frameworks)
        self.memory = MemoryWatcher(reporter, self.metadata.inventory)
        self.loaders, self.habits = Loaders(reporter, self.memory), Habits(reporter)
        self.pipelines = self.metadata.pipelines
        self.trials = Trials(reporter, self.metadata)
        self.inspector = Inspector(reporter, self.metadata)
        self.calls = ModelCalls(reporter, self.metadata, self.memory, self.trials, self.inspector)
        self.updates = Updates(
            reporter, self.metadata, self.memory, self.trials, self.inspector, self.loaders, self.habits
        )
        self.trials.on_switch = [
            each.begin_trial
            for each in (self.metadata, self.memory, self.calls, self.updates, self.inspector)
        ]

    def wrap(self, name: str, target: str, enter: Function, event_of: Function | None = None) -> None:
        """Applies the patch `name` to `module:function` or `module:Class.method`, once that is imported."""
        module_name, _, path = target.partition(":")
        owner, _, function = path.rpartition(".")

        def install(module: ModuleType) -> None:
            aliases = [] if owner else [sys.modules.get(module_name.rpartition(".")[0])]
            holder = getattr(module, owner) if owner else module
            patch(self.reporter, holder, function, enter, *aliases, event_of=event_of)

        apply_on_import(name, module_name, install)

    def enter_checkpoint(self, *_: object) -> Leave | None:
        if self.reporter.session is None or torch.compiler.is_compiling():
            return None
        self.reporter.session.monitor.leave_pulse(0.0, is_saving=True)  # it may now hold the GIL for long
        return self.tracker.checkpoint()

    def enter_evaluation(self, *_: object) -> Leave | None:
        return self.tracker.evaluation()

    def enter_backward(self, *_: object) -> Leave | None:
        return self.tracker.backward()
