"""Connects the watchers to PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import dataloader
from torch.utils.data._utils import signal_handling

from stepwatch.client.faults import optional
from stepwatch.client.import_hooks import when_imported
from stepwatch.client.pytorch import frameworks, joining, ray_train, root_calls
from stepwatch.client.pytorch.announcer import Announcer
from stepwatch.client.pytorch.collectives import Collectives
from stepwatch.client.pytorch.cuda_rules import keep_in_forks
from stepwatch.client.pytorch.graphs import Graphs
from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.memory import MemoryWatcher
from stepwatch.client.pytorch.model_calls import ModelCalls
from stepwatch.client.pytorch.nccl_timing import NcclTiming
from stepwatch.client.pytorch.patching import patch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.sharding_calls import ShardingCalls
from stepwatch.client.pytorch.stored import stored
from stepwatch.client.pytorch.updates import Updates
from stepwatch.client.pytorch.waits import Waits
from stepwatch.client.tracker import Leave
from stepwatch.client.workers import begin_in_worker


def install(job: Callable[[], str | None]) -> Callable[[], None]:
    """Returns the function that switches it all off again."""
    reporter = Reporter(job)
    watch(reporter)
    return reporter.stop


def watch(reporter: Reporter) -> Announcer:
    tracker, announcer, memory = reporter.tracker, Announcer(reporter), MemoryWatcher(reporter)
    calls, updates = ModelCalls(reporter, announcer, memory), Updates(reporter, announcer, memory)
    keep_in_forks(reporter)

    def watch_compiler(eval_frame: ModuleType) -> None:
        with optional("compiled functions"):
            calls.watch_compiler(eval_frame)

    def watch_compilations(callback: ModuleType) -> None:
        with optional("compile time"):
            calls.watch_compilations(callback)

    def enter_backward(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        leave = calls.enter_backward()
        if tracker.is_in_backward and tracker.is_ours():  # a framework's backward may have begun the phase
            updates.losses.note_backward(args, kwargs)
        return leave

    def enter_checkpoint(*_: object) -> Leave | None:
        return tracker.checkpoint() if reporter.session and not torch.compiler.is_compiling() else None

    def enter_save(args: tuple[Any, ...], _: object) -> Leave | None:
        # Pickling any tensor saves its storage.
        return None if args and torch.is_storage(args[0]) else enter_checkpoint()

    def enter_loader(args: tuple[Any, ...], _: object) -> Leave | None:
        return tracker.fetch(id(stored(args[0], "dataset")))

    def enter_fetch(args: tuple[Any, ...], _: object) -> Leave | None:
        return tracker.fetch(id(stored(args[0], "_dataset")))

    with optional("forward time and tokens"):
        root_calls.install(reporter, calls.enter_module)
    with optional("other models"):
        announcer.inventory.install(reporter)
    when_imported("torch._dynamo.eval_frame", watch_compiler)
    when_imported("torch._dynamo.callback", watch_compilations)
    with optional("backward time"):
        patch(reporter, torch.autograd, "_engine_run_backward", enter_backward, torch.autograd.graph)
        tracker.probes.is_autograd_thread = lambda: bool(torch._C._current_graph_task_id() != -1)
    with optional("steps"):
        updates.install()
    with optional("skipped updates"):
        patch(reporter, torch.amp.GradScaler, "step", updates.enter_scaled_update)
    with optional("data wait"):
        patch(reporter, dataloader.DataLoader, "__iter__", enter_loader)
        patch(reporter, dataloader._BaseDataLoaderIter, "__next__", enter_fetch)
    with optional("the stacks of loader workers"):  # it is the first call of a worker's loop
        set_handlers = signal_handling._set_worker_signal_handlers
        signal_handling._set_worker_signal_handlers = partial(begin_in_worker, set_handlers)
    with optional("checkpoint time"):
        patch(reporter, torch.serialization, "save", enter_save, torch)
    with optional("memory"):
        memory.install()
    with optional("CUDA graphs"):
        Graphs(reporter).install()
    if torch.distributed.is_available():
        with optional("ranks that never come to train"):
            joining.install(reporter)
        with optional("collectives"):
            kernels = Kernels(reporter)
            collectives = Collectives(reporter, kernels, NcclTiming(announcer))
            collectives.install()
            ShardingCalls(reporter, collectives).install(kernels)
            with optional("exposed communication"):
                Waits(reporter, collectives).install(kernels)
    reporter.timeline.garbage.install()
    frameworks.install(reporter, announcer, updates, enter_checkpoint)
    ray_train.install(reporter, enter_checkpoint)
    return announcer
