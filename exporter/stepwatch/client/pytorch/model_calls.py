"""Turns calls of modules, compiled functions and autograd into the tracker's events."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from typing import Any

import torch

from stepwatch.client.pytorch.checks.inspector import Inspector
from stepwatch.client.pytorch.clock import clock_in_use
from stepwatch.client.pytorch.inputs import batch_of, has_input, keywords_of, main_input, positions_in, survey
from stepwatch.client.pytorch.job_metadata import JobMetadata
from stepwatch.client.pytorch.memory import MemoryWatcher
from stepwatch.client.pytorch.packing import packing_reader
from stepwatch.client.pytorch.patching import (
    Function,
    around,
    guarded,
    has_function_modes,
    is_tracing,
    no_torch_function,
    not_compiled,
    patch,
)
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import children_of, has_type, is_training, plain, stored, weights_of
from stepwatch.client.pytorch.trials import Trials
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.counting import Batch, count_tokens, is_text
from stepwatch.client.timing.progress import DeviceProgress
from stepwatch.client.timing.tracker import Event, Leave

_TIMED_DEVICES = ("cpu", "cuda", "meta")
_has_gradients = torch.is_grad_enabled


class ModelCalls:
    """Each `enter_` method is an `enter` for `patching.around`."""

    def __init__(
        self,
        reporter: Reporter,
        metadata: JobMetadata,
        memory: MemoryWatcher,
        trials: Trials,
        inspector: Inspector,
    ) -> None:
        self._reporter, self._tracker, self._timeline = reporter, reporter.tracker, reporter.timeline
        self._metadata, self._memory, self._trials = metadata, memory, trials
        self._inspector = inspector
        self._weights: dict[int, tuple[int, object]] = {}  # by id, as a module need not be hashable
        self._counted = 0, 0, 0  # the last batch of text: its step, its rows and its tensor's id

    def begin_trial(self) -> None:
        self._weights.clear()

    def enter_module(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        module, tracker = args[0], self._tracker
        if is_tracing():
            return tracker.unseen()
        weights = (self._weights.get(id(module)) or self._find_weights(module))[0]
        if not weights:  # a loss or a transform
            return None
        trains = is_training(module)
        if not (_has_gradients() and (trains or tracker.may_learn_in_evaluation_mode(weights))):
            return self._inference(weights, trains, (args[1:], kwargs))
        inputs = args[1] if len(args) == 2 and not kwargs else (args[1:], kwargs)
        return self._forward(id(module), module, weights, trains, inputs)

    def event_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Event:
        """Of a call that trains a known module, on a batch that needs no second look."""
        module, known = args[0], self._weights.get(id(args[0]))
        if not known or not _has_gradients() or has_function_modes() or is_tracing():
            return None
        if len(args) > 1 and not kwargs and type(args[1]) is torch.Tensor and args[1].dim():
            tensor = args[1]
        else:
            with no_torch_function():
                tensor = None if positions_in(kwargs) is not None else main_input((args[1:], kwargs))
        if type(tensor) is not torch.Tensor:
            return None
        return "forward", id(module), known[0], stored(module, "training") is True, batch_of(tensor)

    def enter_compiled(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        """Modules inside a compiled function are never called, so the function stands in for them."""
        tracker, owner = self._tracker, function.__self__ if type(function) is types.MethodType else None
        if tracker.is_inside_call:
            return None
        leave = None
        if has_type(owner, torch.nn.Module):
            leave = self.enter_module((owner, *args), kwargs)
        elif self._timeline.phase is None and not is_tracing() and has_input((args, kwargs)):
            model = id(function)
            if _has_gradients():
                module = next(iter([arg for arg in args if has_type(arg, torch.nn.Module)]), None)
                leave = self._forward(model, module, model, True, (args, kwargs))
            elif tracker.counter.model == model:
                leave = self._inference(model, False)
        return leave or tracker.unseen()

    def enter_backward(self, *_: object) -> Leave | None:
        if is_tracing():
            return None
        if self._trials.unsettled:
            self._trials.settle(None)
        if not (self._reporter.session or self._reporter.start()):
            return None
        if self._memory.is_peak_hidden:
            self._memory.sample()
        return self._tracker.backward()

    def watch_compiler(self, eval_frame: types.ModuleType) -> None:
        """The compiler must meet PyTorch's own `Module._call_impl`, both when it wraps and when it runs."""
        context = eval_frame._TorchDynamoContext
        wrap = around(self._reporter, context.__call__, lambda *_: self._tracker.unseen())
        watch = guarded(self._reporter, self._watch_compiled)

        @functools.wraps(context.__call__)
        def wrap_and_watch(self: object, fn: Any) -> Any:
            compiled = wrap(self, fn)
            return (
                compiled if (watched := watch(compiled, getattr(self, "export", False))) is None else watched
            )

        context.__call__ = not_compiled(wrap_and_watch)
        self._reporter.heartbeat_keys.append(_compiler_status)

    def watch_compilations(self, callback: types.ModuleType) -> None:
        """These run around a backward's lazy compilation too. Callbacks would not outlive `dynamo.reset`."""
        handler, tracker = callback.CompilationCallbackHandler, self._tracker

        def begin(*_: object) -> None:
            self._inspector.recompiles.before_compiling()
            tracker.begin_compiling()

        patch(self._reporter, handler, "run_start_callbacks", begin)
        patch(self._reporter, handler, "run_end_callbacks", lambda *_: tracker.end_compiling())

    def _watch_compiled(self, compiled: Any, is_export: bool) -> Function | None:
        if type(compiled) is not types.FunctionType:
            return None
        function = getattr(compiled, "_torchdynamo_orig_callable", compiled)
        enter: Function = functools.partial(self.enter_compiled, function)
        watched: Any = around(
            self._reporter, compiled, (lambda *_: self._tracker.unseen()) if is_export else enter
        )
        # To the compiler and to `inspect`, this is the compiler's own wrapper and no further layer.
        watched.__wrapped__ = getattr(compiled, "__wrapped__", compiled)
        if hasattr(compiled, "_torchdynamo_wrapper_id"):
            watched._torchdynamo_wrapper_id = id(watched)
        return watched  # type: ignore[no-any-return]

    def _forward(self, model: int, module: Any, weights: int, trains: bool, inputs: Any) -> Leave | None:
        tracker, reporter, batch = self._tracker, self._reporter, None
        if self._trials.unsettled:
            self._trials.settle(module)
        keywords = keywords_of(inputs)
        positions = positions_in(keywords) if keywords else None
        try:
            shapes, towers = survey(inputs)
            tensor = (
                max(towers, key=lambda each: plain(each).numel()) if len(towers) > 1 else main_input(inputs)
            )
            if tensor is not None:
                batch = batch_of(tensor, positions)
        except Exception:
            tensor, shapes, towers = None, (), []
            with optional("the tokens of an unusual input"):
                raise
        if self._metadata.pipelines.stages:
            with optional("the batch of a pipeline's stage"):
                batch = self._metadata.pipelines.batch_of(module, tensor, positions, batch)
        if not tracker.accepts_forward(model, batch) or not (reporter.session or reporter.start()):
            return None
        if torch.cuda._initialized:
            self._follow_device(module, tensor)
        elif tensor is not None and plain(tensor).device.type not in _TIMED_DEVICES:
            self._timeline.times_phases = False
        if not self._metadata.models:
            self._trials.before_describing(module)
            self._metadata.describe_model(module)
        if batch and positions is not None:
            self._note_packing(model, batch, positions, keywords.get("attention_mask"))
        if self._inspector.is_looking:
            self._inspector.forward(module, tensor, inputs)
        leave = tracker.forward(model, weights, trains, batch, shapes)
        if batch and torch.cuda._initialized and tracker.counter.model == model:
            self._memory.batches.begin(batch[1])
        if batch and is_text(batch) and tracker.capture is None:
            self._count_other_towers(model, module, tensor, batch, towers)
        if tracker.counter.shape is not self._metadata.shape:
            self._metadata.announce(tracker.counter.shape)
        return leave

    def _inference(self, weights: int, trains: bool, inputs: Any = None) -> Leave | None:
        batch = None
        with optional():
            batch = None if (tensor := main_input(inputs)) is None else batch_of(tensor)
        leave = self._tracker.inference(weights, trains, batch)
        if leave and self._timeline.phase == "evaluation":
            self._memory.note_evaluation(_has_gradients())
        return leave

    def _count_other_towers(
        self, model: int, module: Any, tensor: Any, batch: Batch, towers: list[Any]
    ) -> None:
        """Queries and passages are one sample, and all of their tokens go forward and backward."""
        counter, counts = self._tracker.counter, self._timeline.buffer.record.counts
        if model == counter.model:
            self._counted = counter.steps, batch[0], id(tensor)
            for tower in towers:
                if tower is not tensor and is_text(other := batch_of(tower)):
                    count_tokens(other, counts)
        elif (
            self._counted[:2] == (counter.steps, batch[0])
            and self._counted[2] != id(tensor)
            and children_of(module)  # a lone embedding is fed the same tokens' positions or types
            and any(plain(weight).requires_grad for weight in weights_of(module))
        ):
            count_tokens(batch, counts)

    def _note_packing(self, model: int, batch: Batch, positions: Any, mask: Any) -> None:
        tracker = self._tracker
        is_counted = tracker.capture is None and tracker.counter.model in (None, model)
        is_whole = self._metadata.context_ranks == 1
        if is_counted and is_whole and (read := packing_reader(batch, positions, mask)):
            self._timeline.buffer.readers.append(read)

    def _follow_device(self, module: Any, tensor: Any) -> None:
        device = _gpu_holding(tensor)
        if device is None and module is not None:
            device = _gpu_holding(next(weights_of(module), None))
        clock = clock_in_use(device)
        if clock is not None and clock is not self._timeline.clock:
            self._timeline.use_clock(clock)
            self._memory.begin(clock.device)

    def _find_weights(self, module: Any) -> tuple[int, object]:
        """The id of the first parameter, which a module shares with its wrappers, or 0."""
        key = id(module)
        self._metadata.inventory.note_model(module)
        # Not a lambda: Python would discard a signal's exception that is raised inside the callback.
        forget = weakref.ref(module, functools.partial(self._weights.pop, key))
        is_export = stored(stored(module, "dynamo_ctx"), "export") is True  # its call only builds a graph
        return self._weights.setdefault(
            key, (0 if is_export else next(map(id, weights_of(module)), 0), forget)
        )


def _gpu_holding(tensor: Any) -> int | None:
    return tensor.get_device() if tensor is not None and (tensor := plain(tensor)).is_cuda else None


def _compiler_status(_: DeviceProgress | None) -> dict[str, object]:
    """A recompilation in mid-run is no hang. Only the lock's repr tells its state without taking it."""
    lock = getattr(sys.modules.get("torch._dynamo.convert_frame"), "compile_lock", None)
    return {"phase": "compile"} if repr(lock).startswith("<locked") else {}
