"""Sees FSDP's all-gather and reduce-scatter, which it calls three times a layer.

A kernel in Python would add 20 µs to each. So these two operators are seen at their callers: the process
group's methods, and the one functional operator through which compiled code reaches them. A call that is like
an earlier one takes a short cut, and in most steps is only counted and marked at its start.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from stepwatch.client.pytorch.clock import Captures, CudaClock
from stepwatch.client.pytorch.collectives import Collectives
from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.patching import (
    dispatch_modes,
    guarded,
    has_function_modes,
    is_tracing,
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
        end = guarded(reporter, lambda span, stream: setattr(span, "end", span.clock.mark(stream)))
        is_traced, captures = torch.compiler.is_dynamo_compiling, Captures.under_way

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            is_unusual = is_traced() or len(args) != 3 or captures or dispatch_modes() or has_function_modes()
            route = None if is_unusual else routes.get(id(self))
            if route is None or not reporter.is_active or type(whole := args[whole_at]) is not torch.Tensor:
                return in_full(self, *args, **kwargs)
            group, group_size, clock, log, _ = route
            buffer, spare, stream = timeline.buffer, clock.spare, clock.side_streams.get(clock.raw_stream())
            is_timed = buffer.is_detailed
            if stream is None or len(spare) <= 8 or len(buffer.spans) >= MAX_DETAILS:
                return in_full(self, *args)
            if is_timed and (not whole.is_cuda or getattr(args[2], "asyncOp", True)):
                return in_full(self, *args)
            try:
                span = Span(op, whole.nbytes, group, group_size, clock)
                span.start, span.is_estimated = spare.pop(), not is_timed
                span.start.record(stream)  # the one thing that tells which rank the others wait for
                buffer.spans.append(span)
                log.calls.append((op, span.size, None))  # its line would cost as much as the rest
                log.issued += 1
            except Exception as error:
                fail(clock, error)
                is_timed = False
            work = original(self, *args)
            if is_timed:
                end(span, stream)
            return work

        setattr(dist.ProcessGroup, name, not_compiled(rename(method, name)))
