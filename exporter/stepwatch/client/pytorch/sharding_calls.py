"""Sees FSDP's all-gather and reduce-scatter, which it calls three times a layer.

A kernel in Python would add 20 µs to each. So these two operators are seen at their callers: the process
group's methods, and the one functional operator through which compiled code reaches them. A call that is like
an earlier one takes a short cut with no further Python frame.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from stepwatch.client.pytorch.clock import CudaClock
from stepwatch.client.pytorch.collectives import Collectives
from stepwatch.client.pytorch.cuda_rules import ask_current_stream
from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.patching import (
    guarded,
    is_tracing,
    no_torch_function,
    not_compiled,
    patch_virtual,
    rename,
)
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import has_type, plain
from stepwatch.client.timing.call_log import GroupLog
from stepwatch.client.timing.event_buffer import Span
from stepwatch.client.timing.timeline import MAX_DETAILS
from stepwatch.client.timing.tracker import Leave

# Each takes an output, an input and options. The number says which holds the whole array.
METHODS = {
    "_allgather_base": ("all_gather", 0),
    "all_gather_single": ("all_gather", 0),
    "_reduce_scatter_base": ("reduce_scatter", 1),
    "reduce_scatter_single": ("reduce_scatter", 1),
}


class _Route(NamedTuple):
    """What stays the same between a group's synchronous calls on one GPU."""

    name: str
    size: int
    clock: CudaClock
    log: GroupLog
    forget: object


class ShardingCalls:
    def __init__(self, reporter: Reporter, collectives: Collectives) -> None:
        self._reporter, self._collectives = reporter, collectives
        self._routes: dict[int, _Route] = {}  # by the group's id

    def install(self, kernels: Kernels) -> None:
        not_compiled(Span.__init__)
        for name, (op, whole_at) in METHODS.items():
            if hasattr(dist.ProcessGroup, name):
                self._watch_method(name, op, whole_at)
        if hasattr(torch.ops._c10d_functional, "all_gather_into_tensor_out"):
            kernels.wrap(torch.ops._c10d_functional.all_gather_into_tensor_out, self._enter_functional)

    def _enter_functional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tensor, group = plain(kwargs["out"]), args[3]
        if not is_tracing():
            group = dist.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group
            self._collectives.issue("all_gather", tensor, tensor.nbytes, group)

    def _enter(self, op: str, whole_at: int, call: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        group, *args = *call, *[kwargs[name] for name in ("output", "input", "opts") if name in kwargs]
        if len(args) < 2 or not has_type(args[whole_at], torch.Tensor) or is_tracing():
            return None
        tensor = plain(args[whole_at])
        if (span := self._collectives.issue(op, tensor, tensor.nbytes, group)) is None:
            return None

        def leave(_: int, work: Any) -> None:
            self._collectives.follow(span, work, is_async=getattr(args[-1], "asyncOp", True))
            log, key = self._reporter.calls.groups.get(span.group), id(group)
            if isinstance(span.clock, CudaClock) and span.end is not None and log:
                forget = weakref.ref(group, functools.partial(self._routes.pop, key))
                self._routes[key] = _Route(span.group, span.group_size, span.clock, log, forget)

        return leave

    def _watch_method(self, name: str, op: str, whole_at: int) -> None:
        reporter, timeline, routes = self._reporter, self._reporter.timeline, self._routes
        original = getattr(dist.ProcessGroup, name)
        patch_virtual(reporter, dist.ProcessGroup, name, functools.partial(self._enter, op, whole_at))
        in_full = getattr(dist.ProcessGroup, name)
        fail = guarded(reporter, CudaClock.raise_unless_capture)
        is_traced, dispatch_modes = torch.compiler.is_dynamo_compiling, torch._C._len_torch_dispatch_stack

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            route = None if is_traced() or len(args) != 3 or dispatch_modes() else routes.get(id(self))
            if route is None or not reporter.is_active or type(args[whole_at]) is not torch.Tensor:
                return in_full(self, *args, **kwargs)
            group, group_size, clock, log, _ = route
            spans, spare, span = timeline.buffer.spans, clock.spare, None
            try:
                stream = clock.side_streams.get(clock.raw_stream())
                with no_torch_function():
                    is_cuda, size = args[whole_at].is_cuda, args[whole_at].nbytes
                is_usual = is_cuda and not (args[2].asyncOp or ask_current_stream())
                if is_usual and stream is not None and len(spare) > 8 and len(spans) < MAX_DETAILS:
                    span, end = Span(op, size, group, group_size, clock), spare.pop()
                    span.start = start = spare.pop()
                    start.record(stream)
                    spans.append(span)
                    log.calls.append((op, span.size, None))  # its line would cost as much as the rest
                    log.issued += 1
            except Exception as error:
                if not isinstance(error, AttributeError):  # wrong arguments are PyTorch's to refuse
                    fail(clock, error)
                span = None
            if span is None:
                return in_full(self, *args)
            work = original(self, *args)
            try:
                end.record(stream)
                span.end = end
            except Exception as error:
                fail(clock, error)
            return work

        setattr(dist.ProcessGroup, name, not_compiled(rename(method, name)))
