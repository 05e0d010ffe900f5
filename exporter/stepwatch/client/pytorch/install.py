"""Applies the patches of PyTorch and of the frameworks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from stepwatch.client.integrations import (
    deepspeed,
    grain,
    huggingface,
    keras,
    lightning,
    megatron,
    pipelining,
)
from stepwatch.client.integrations.ray import train as ray_train
from stepwatch.client.patches import apply, apply_on_import
from stepwatch.client.pytorch import joining, root_calls
from stepwatch.client.pytorch.collectives import Collectives
from stepwatch.client.pytorch.cuda_rules import keep_in_forks
from stepwatch.client.pytorch.description import place
from stepwatch.client.pytorch.flop_counter import FlopCounter
from stepwatch.client.pytorch.graphs import Graphs
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.nccl_timing import NcclTiming
from stepwatch.client.pytorch.patching import patch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.sharding_calls import ShardingCalls
from stepwatch.client.pytorch.waits import Waits
from stepwatch.client.sampling.workers import begin_in_worker
from stepwatch.client.timing.tracker import Leave

# Each has an `install`, and may answer a `Subject`'s questions. Where several do, the first is heard.
INTEGRATIONS = (megatron, deepspeed, huggingface, lightning, keras, pipelining, grain, ray_train)
FRAMEWORKS = (*INTEGRATIONS, place)
_LOADERS = "torch.utils.data.dataloader"
_SAVER = "torch.distributed.checkpoint.state_dict_saver"


def install(job: Callable[[], str | None]) -> Callable[[], None]:
    """Returns the function that switches it all off again."""
    reporter = Reporter(job)
    apply("checks", watch(reporter).inspector.install)
    return reporter.stop


def watch(reporter: Reporter) -> Hooks:
    hooks = Hooks(reporter, FRAMEWORKS)
    calls, updates = hooks.calls, hooks.updates
    keep_in_forks(reporter)

    def enter_save(args: tuple[Any, ...], _: object) -> Leave | None:
        # Pickling any tensor saves its storage.
        return None if args and torch.is_storage(args[0]) else hooks.enter_checkpoint()

    def enter_async_save(*_: object) -> Leave | None:
        if reporter.session:
            reporter.session.note_setup(saves_async=True)
        return hooks.enter_checkpoint()

    apply("gc", reporter.timeline.garbage.install)
    apply("cleanup", hooks.habits.install)
    apply("modules", root_calls.install, reporter, calls.enter_module, calls.event_of)
    flop = FlopCounter(reporter)
    apply("flop", flop.install)
    apply_on_import("flop", "torch._dynamo.output_graph", flop.watch_compiler)
    apply("backward", _watch_backward, hooks, flop)
    apply("optimizer", updates.install)
    apply("trials", hooks.trials.install)
    apply("inventory", hooks.metadata.inventory.install, reporter)
    apply("memory", hooks.memory.install)
    apply("cuda_graphs", Graphs(reporter).install)
    apply_on_import("compile", "torch._dynamo.eval_frame", calls.watch_compiler)
    apply_on_import("compile", "torch._dynamo.callback", calls.watch_compilations)
    apply_on_import("loader_workers", "torch.utils.data._utils.signal_handling", _watch_workers)
    hooks.wrap("grad_scaler", "torch.amp:GradScaler.step", updates.enter_scaled_update)
    hooks.wrap("grad_scaler", "torch.amp:GradScaler.scale", updates.losses.enter_scaling)
    loaders = hooks.loaders
    hooks.wrap("loader", f"{_LOADERS}:DataLoader.__iter__", loaders.enter_epoch)
    hooks.wrap("loader", f"{_LOADERS}:_BaseDataLoaderIter.__next__", loaders.enter_fetch, loaders.event_of)
    hooks.wrap("checkpoint", "torch.serialization:save", enter_save)
    hooks.wrap("checkpoint", f"{_SAVER}:save", hooks.enter_checkpoint)
    hooks.wrap("checkpoint", f"{_SAVER}:async_save", enter_async_save)
    for target in ("torch.serialization:load", "safetensors.torch:load_file"):
        hooks.wrap("loading", target, hooks.memory.enter_load)
    if torch.distributed.is_available():
        apply("process_group", joining.install, reporter)
        apply("collectives", _watch_collectives, hooks)
    for integration in INTEGRATIONS:
        integration.install(hooks)
    return hooks


def _watch_backward(hooks: Hooks, flop: FlopCounter) -> None:
    tracker, graph_task = hooks.tracker, torch._C._current_graph_task_id

    def enter(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        leave = hooks.calls.enter_backward()
        if tracker.is_in_backward and tracker.is_ours():  # a framework's backward may have begun the phase
            hooks.updates.losses.note_backward(args, kwargs)
            if hooks.inspector.is_looking and args and args[0]:
                hooks.inspector.backward(args[0][0])
            return flop.around_backward(args, leave)
        return leave

    event_of = hooks.updates.losses.event_of_backward
    patch(
        hooks.reporter, torch.autograd, "_engine_run_backward", enter, torch.autograd.graph, event_of=event_of
    )
    tracker.probes.is_autograd_thread = lambda: bool(graph_task() != -1)


def _watch_workers(signal_handling: ModuleType) -> None:
    first_call = signal_handling._set_worker_signal_handlers  # of a worker's loop
    vars(signal_handling)["_set_worker_signal_handlers"] = partial(begin_in_worker, first_call)


def _watch_collectives(hooks: Hooks) -> None:
    reporter, kernels = hooks.reporter, Kernels(hooks.reporter)
    collectives = Collectives(reporter, kernels, NcclTiming(hooks.metadata), hooks.inspector.exchanges)
    collectives.install()
    ShardingCalls(reporter, collectives).install(kernels)
    Waits(reporter, collectives).install(kernels)
