"""Sees collectives, from a kernel on the c10d operators. `sharding_calls` sees the two that FSDP uses.

Wrapping torch.distributed's functions would miss DDP and compiled code, which call from C++.
"""

from __future__ import annotations

import functools
import sys
from collections import deque
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from stepwatch.client.pytorch.checks.exchanges import Exchanges
from stepwatch.client.pytorch.clock import clock_of
from stepwatch.client.pytorch.cuda_rules import is_current_stream_captured
from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.nccl_timing import NcclTiming
from stepwatch.client.pytorch.patching import guarded, is_tracing, not_compiled
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import has_type, plain, unobserved
from stepwatch.client.safety.faults import is_from_signal, optional
from stepwatch.client.sampling.stacks import Site, call_site, current_stacks, site_in
from stepwatch.client.timing.clock import HOST
from stepwatch.client.timing.event_buffer import GRADIENTS, POINT_TO_POINT, Span


class Operator(NamedTuple):
    op: str
    argument: int | None  # the one that holds the whole array, or one rank's part of it
    is_part: bool = False


OPERATORS = {
    "allreduce_": Operator("all_reduce", 0),
    "allreduce_coalesced_": Operator("all_reduce", 0),
    "allgather_": Operator("all_gather", 0),
    "allgather_coalesced_": Operator("all_gather", 0),
    "allgather_into_tensor_coalesced_": Operator("all_gather", 0),
    "reduce_scatter_": Operator("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": Operator("reduce_scatter", 1),
    "alltoall_": Operator("all_to_all", 1),
    "alltoall_base_": Operator("all_to_all", 1),
    "broadcast_": Operator("broadcast", 0),
    "reduce_": Operator("reduce", 0),
    "gather_": Operator("gather", 1, is_part=True),
    "gather_into_tensor_": Operator("gather", 1, is_part=True),
    "scatter_": Operator("scatter", 0, is_part=True),
    "barrier": Operator("barrier", None),
    "send": Operator("send", 0),
    "recv_": Operator("recv", 0),
    "recv_any_source_": Operator("recv", 0),
}


class Collectives:
    def __init__(
        self, reporter: Reporter, kernels: Kernels, nccl_timing: NcclTiming, exchanges: Exchanges
    ) -> None:
        self.ending_at_wait: deque[Span] = deque(maxlen=256)  # on the host, with no future to tell
        self._reporter, self._tracker, self._kernels = reporter, reporter.tracker, kernels
        self._nccl_timing, self._exchanges = nccl_timing, exchanges
        self._watched_task = -1
        self._backward: tuple[int | None, Site] = None, None

    def install(self) -> None:
        for name, operator in OPERATORS.items():
            with optional(f"{operator.op} collectives" if hasattr(torch.ops.c10d, name) else None):
                self._add_kernel(name, operator)

    def _add_kernel(self, name: str, operator: Operator) -> None:
        overload = getattr(torch.ops.c10d, name).default
        names = [argument.name for argument in overload._schema.arguments]
        group_at = names.index("process_group")
        async_at = names.index("async_op") if "async_op" in names else len(names)
        peer_at = next((names.index(name) for name in ("dst", "src") if name in names), None)
        unbox_group, unbox_work = dist.ProcessGroup.unbox, dist.Work.unbox

        def issue(args: tuple[Any, ...]) -> Span | None:
            tensors = _flatten(args[operator.argument or 0])
            if not tensors or is_tracing():
                return None
            group = unbox_group(args[group_at])
            size = 0 if operator.argument is None else sum(map(_bytes_of, tensors))
            size *= group.size() if operator.is_part else 1
            return self.issue(operator.op, tensors[0], size, group, args[peer_at] if peer_at else None)

        def follow(span: Span, args: tuple[Any, ...], result: Any) -> None:
            boxed = result[-1] if isinstance(result, (tuple, list)) else result
            work = None if boxed is None else unbox_work(boxed)
            self.follow(span, work, args[async_at] if async_at < len(args) else True)
            if work is not None and span.clock is not HOST and self._tracker.is_in_backward:
                self._nccl_timing.follow(span, work, _flatten(args[0])[0])

        before, after = guarded(self._reporter, issue), guarded(self._reporter, follow)
        redispatch = self._kernels.redispatcher(overload)

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            span = before(args)
            result = redispatch(keys, *args, **kwargs)
            if span is not None:
                after(span, args, result)
            return result

        self._kernels.add(overload, not_compiled(kernel))

    def issue(self, op: str, tensor: Any, size: int, group: Any, peer: int | None = None) -> Span | None:
        if tensor.is_meta or not (self._reporter.session or self._reporter.start()):
            return None
        tracker = self._tracker
        try:
            name = group.group_name
        except RuntimeError as error:  # a group that was made directly has no name
            if is_from_signal(error):
                raise
            name = ""
        self._exchanges.note(op, size)
        span = Span(op, size, name, group.size(), HOST)
        if tensor.is_cuda:
            clock = span.clock = clock_of(tensor.get_device())
            stream = clock.current_stream()
            span.start = clock.mark(stream)
            if span.start is None and is_current_stream_captured():
                if tracker.capture is not None:
                    tracker.capture.collectives.add_collective(op, None, {"count": 1, "bytes": size})
                return None
            if stream is not clock.stream:
                clock.side_streams[clock.raw_stream()] = stream
        elif tensor.is_cpu:
            span.start = HOST.mark()
        tracker.collective(span)
        self._log(span, tensor, group, peer)
        return span

    def _log(self, span: Span, tensor: Any, group: Any, peer: int | None) -> None:
        calls, op = self._reporter.calls, span.op
        log = calls.groups.get(span.group) or calls.add_group(span.group, span.group_size, _members_of(group))
        if log is None:
            return
        site = call_site(sys._getframe())
        if site is None and self._tracker.is_in_backward:
            site = self._site_of_backward()
        if op not in POINT_TO_POINT:
            log.calls.append((op, None if op == "all_to_all" or tensor.is_sparse else span.size, site))
            log.issued += 1
            if span.clock is HOST and self._reporter.session:  # gloo aborts when the ranks disagree
                self._reporter.session.monitor.leave_message(log.last_heartbeat())
        elif peer is not None and log.members and 0 <= peer < len(log.members):
            span.peer = log.members[peer]
            calls.add_message(op, span.peer, site)

    def _site_of_backward(self) -> Site:
        """Autograd's own threads have none of the script's frames."""
        task, thread = torch._C._current_graph_task_id(), self._tracker.thread
        if task != self._backward[0] and thread is not None:
            self._backward = task, site_in(current_stacks([thread]).get(thread, ()))
        return self._backward[1]

    def follow(self, span: Span, work: Any, is_async: bool) -> None:
        """Keeps no reference to the work, which would keep its tensors alive."""
        clock: Any = span.clock
        if work is None:
            if not is_async and clock is not HOST:  # NCCL ran it on the current stream
                stream = clock.current_stream()
                span.blocks_compute = stream is clock.stream
                span.end = clock.mark(stream)
            return
        # Never a GPU's future: a callback borrows one of PyTorch's streams, and holds the outputs on it.
        if clock is HOST and span.start is not None:
            self._end_with(work, span)
        if self._tracker.is_in_backward:
            self._watch_end_of_gradients()

    def _end_with(self, work: Any, span: Span) -> None:
        with optional():  # not every operation has a future
            work.get_future().add_done_callback(guarded(self._reporter, lambda _: end_on_host(span)))
            span.ends_later = True
        if span.ends_later:
            return
        if span.op in POINT_TO_POINT:
            span.start = None
        else:
            span.ends_later = True
            self.ending_at_wait.append(span)

    def _watch_end_of_gradients(self) -> None:
        """DDP waits for its buckets in C++, between the last gradient and the end of backward."""
        task = torch._C._current_graph_task_id()
        if task not in (-1, self._watched_task):
            self._watched_task = task
            # This is queued before DDP queues its own last step, so it runs first.
            begin_wait = guarded(self._reporter, self._tracker.begin_wait)
            torch.autograd.Variable._execution_engine.queue_callback(functools.partial(begin_wait, GRADIENTS))


def end_on_host(span: Span) -> None:
    span.end = HOST.mark()


def _members_of(group: Any) -> list[int] | None:
    with optional():  # a group that was made directly is in no table
        return list(dist.get_process_group_ranks(group))
    return None


def _flatten(value: Any) -> list[Any]:
    if has_type(value, torch.Tensor):
        return [plain(value)]
    return [tensor for each in value for tensor in _flatten(each)]


def _bytes_of(tensor: Any) -> int:
    if not tensor.is_sparse:
        return int(tensor.nbytes)
    with unobserved():
        return int(tensor._values().nbytes)
