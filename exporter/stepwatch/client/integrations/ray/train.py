"""Ends a Ray Train worker's rank with its training function. The process outlives that."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepwatch.client.exit.status import exit_of
from stepwatch.client.patches import apply_on_import
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.patching import not_compiled


def install(hooks: Hooks) -> None:
    reporter = hooks.reporter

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
        run = module.ThreadRunner.run
        module.ThreadRunner.run = lambda self, target: run(self, watched(target))

    def enter_session_of_train_1(args: tuple[Any, ...], _: object) -> None:
        if args[0].world_rank is not None:  # Tune has none, and may reuse the process for another trial
            args[0].training_thread._target = watched(args[0].training_thread._target)

    def enter_upload(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        checkpoint = kwargs.get("checkpoint", args[3] if len(args) > 3 else None)
        return hooks.enter_checkpoint() if checkpoint else None

    apply_on_import("ray", "ray.train.v2._internal.execution.worker_group.thread_runner", watch_runner)
    hooks.wrap(
        "ray", "ray.train.v2._internal.execution.context:TrainContext._upload_checkpoint", enter_upload
    )
    hooks.wrap("ray", "ray.train._internal.session:_TrainSession.start", enter_session_of_train_1)
