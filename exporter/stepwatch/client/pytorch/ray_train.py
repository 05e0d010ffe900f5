"""Ends a Ray Train worker's rank with its training function. The process outlives that."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepwatch.client.exit.status import exit_of
from stepwatch.client.faults import optional
from stepwatch.client.import_hooks import when_imported
from stepwatch.client.pytorch.patching import Function, not_compiled, patch
from stepwatch.client.pytorch.reporter import Reporter


def install(reporter: Reporter, enter_checkpoint: Function) -> None:
    def watched(function: Callable[[], Any]) -> Callable[[], Any]:
        @functools.wraps(function)
        def train() -> Any:
            reporter.tracker.thread = threading.get_ident()
            try:
                result = function()
            except BaseException as error:
                reporter.end(exit_of(None if isinstance(error, StopIteration) else error))
                raise
            reporter.end(exit_of(None))
            return result

        return not_compiled(train)

    def watch_runner(module: ModuleType) -> None:
        with optional("the end of Ray Train's function"):
            run = module.ThreadRunner.run
            module.ThreadRunner.run = lambda self, target: run(self, watched(target))

    def watch_runner_of_train_1(module: ModuleType) -> None:
        def enter(args: tuple[Any, ...], _: object) -> None:
            session = args[0]
            if session.world_rank is not None:  # Tune has none, and may reuse the process for another trial
                session.training_thread._target = watched(session.training_thread._target)

        with optional("the end of Ray Train's function"):
            patch(reporter, module._TrainSession, "start", enter)

    def watch_reports(module: ModuleType) -> None:
        with optional("Ray Train's checkpoints"):
            patch(reporter, module.TrainContext, "_upload_checkpoint", enter_upload)

    def enter_upload(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        checkpoint = kwargs.get("checkpoint", args[3] if len(args) > 3 else None)
        return enter_checkpoint() if checkpoint else None

    when_imported("ray.train.v2._internal.execution.worker_group.thread_runner", watch_runner)
    when_imported("ray.train.v2._internal.execution.context", watch_reports)
    when_imported("ray.train._internal.session", watch_runner_of_train_1)
