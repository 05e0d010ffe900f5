"""Tells the journal what each operator, Triton kernel and collective is, and which line called it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from stepwatch.client.import_hooks import when_imported
from stepwatch.client.pytorch.collectives import OPERATORS
from stepwatch.client.pytorch.collectives import Operator as Collective
from stepwatch.client.pytorch.patching import not_compiled
from stepwatch.client.sampling.stacks import Site, without_ours
from stepwatch.client.timing.timeline import Timeline
from stepwatch.model.speed.kernels import Work
from stepwatch.model.speed.network import Transfer
from stepwatch.model.speed.operators import Operator, Tensor, work_of
from stepwatch.model.speed.trace import Place
from stepwatch.rehearsal.inside.folder import GPUS_A_NODE
from stepwatch.rehearsal.inside.journal import Journal, Label
from stepwatch.rehearsal.inside.substitutes import prefers_cudnn_attention
from stepwatch.rehearsal.inside.values.interception import (
    Function,
    Handler,
    Watcher,
    intercept,
    tensors_in,
    with_cuda_kernel,
)
from stepwatch.wire.frames import RUNTIME, origin_of

_COLLECTIVES = {
    **OPERATORS,
    "_allgather_base_": Collective("all_gather", 0),
    "_reduce_scatter_base_": Collective("reduce_scatter", 1),
}
_SIZED_BY_VALUES = ("nonzero", "unique", "_unique")  # the host must learn the size
MOST_FORWARD_LINES = 1_000_000
_work_of = functools.lru_cache(maxsize=4096)(
    lambda name, arguments, *rest: tuple(work_of(Operator(name, dict(arguments), *rest)))
)


class Tracer:
    def __init__(self, timeline: Timeline, on_write: Callable[[str, list[Any]], None]) -> None:
        self.journal, self._timeline, self._on_write = Journal(), timeline, on_write
        self._phase, self._takes_cudnn = "other", False
        self._forward_lines: dict[int, Site] = {}  # by the number of the autograd node that each made

    def install(self) -> None:
        Watcher.of = self._watcher_of
        when_imported("triton.runtime.jit", lambda jit: self._watch_triton(jit.JITFunction, "eager"))
        when_imported(
            "torch._inductor.runtime.triton_heuristics",
            lambda module: self._watch_triton(module.CachingAutotuner, "compiled"),
        )
        when_imported("bitsandbytes", _watch_bitsandbytes)
        for owner, name in (
            (torch._C, "_cuda_synchronize"),
            (torch.cuda.Stream, "synchronize"),
            (torch.cuda.Event, "synchronize"),
        ):
            setattr(owner, name, self._labelled(getattr(owner, name), lambda place, *_: Label(place)))

    def _watcher_of(self, overload: Any) -> Handler:
        namespace, _, name = overload._schema.name.partition("::")
        names = [each.name for each in overload._schema.arguments]
        outs = {each.name for each in overload._schema.arguments if each.kwarg_only and each.alias_info}
        written = [
            each.name for each in overload._schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        is_cudnn = "cudnn" in name or name == "convolution_backward"
        is_pointwise = torch.Tag.pointwise in overload.tags

        def describe(place: Place, args: Any, kwargs: dict[str, Any], result: Any) -> Label:
            given = {**dict(zip(names, args)), **kwargs}  # noqa: B905
            if namespace == "c10d":
                return Label(place, transfer=_transfer(_COLLECTIVES[name], given))
            outputs = tensors_in(given.get(each) for each in written) or tensors_in((result,))
            if written:
                self._on_write(name, outputs)
            arguments = tuple((key, _plain(value)) for key, value in given.items() if key not in outs)
            if "attention" in name and "backward" not in name:  # whose choice its backward follows
                self._takes_cudnn = prefers_cudnn_attention() and torch.backends.cuda.cudnn_sdp_enabled()
            work = _work_of(
                name, arguments, _plain(outputs), is_pointwise, _allows_tf32(name), self._takes_cudnn
            )
            return Label(place, work, is_sync=name.startswith(_SIZED_BY_VALUES), is_cudnn=is_cudnn)

        return lambda handle, args, kwargs: self._bracket(
            lambda: handle(args, kwargs), describe, args, kwargs
        )

    def _watch_triton(self, kind: Any, launcher: str) -> None:
        def describe(place: Place, args: Any, kwargs: dict[str, Any], _: Any) -> Label:
            """It is taken to read or write each tensor once. What it multiplies is not known."""
            kernel, tensors = args[0], _plain(tensors_in((*args, *kwargs.values())))
            source = getattr(kernel, "src", None) or getattr(kernel.fn, "src", "")
            changed = tensors[: source.count(" in_out_ptr", 0, source.find("):")) + ("(in_out_ptr" in source)]
            kind = "unknown" if "tl.dot" in source else "compiled"
            return Label(
                place, (Work(kind, sum(each.bytes for each in tensors + changed), (0,)),), None, launcher
            )

        kind.run = self._labelled(kind.run, describe)

    def _labelled(self, function: Function, describe: Function) -> Function:
        @functools.wraps(function)
        def labelled(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return function(*args, **kwargs)
            return self._bracket(functools.partial(function, *args, **kwargs), describe, args, kwargs)

        return not_compiled(labelled)

    @not_compiled
    def _bracket(self, call: Callable[[], Any], describe: Function, args: Any, kwargs: Any) -> Any:
        journal = self.journal
        number = journal.enter(torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice()))
        try:
            result = call()
        finally:
            journal.leave()
        if number < len(journal.labels):
            journal.labels[number] = describe(self._place(), args, kwargs, result)
        return result

    def _place(self) -> Place:
        # The loss comes after the model's call.
        self._phase = self._timeline.phase or ("forward" if self._phase == "forward" else "other")
        line = _caller(sys._getframe())
        if node := torch._C._current_autograd_node():
            if not torch.is_grad_enabled():  # or else it recomputes, in lines of its own
                line = self._forward_lines.get(node._sequence_nr())
        elif self._phase == "forward":
            if len(self._forward_lines) > MOST_FORWARD_LINES:
                self._forward_lines.clear()
            self._forward_lines.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        return Place(self._phase, line)


def _watch_bitsandbytes(_: object) -> None:
    if hasattr(torch.library, "get_kernel"):
        names = with_cuda_kernel("bitsandbytes")
        intercept("bitsandbytes", names, lambda _: lambda real, args, kwargs: real(*args, **kwargs))


@functools.lru_cache(maxsize=4096)
def _is_telling(file: str) -> bool:
    return origin_of(file) != RUNTIME and bool(without_ours([(file, 0, "")]))


def _caller(frame: FrameType | None) -> Site:
    while frame is not None and not _is_telling(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and (frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def _plain(value: Any) -> Any:
    """Hashable, and holding no tensor."""
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested:
            return None
        place = "gpu" if value.is_cuda else "pinned" if value.dim() and value.is_pinned() else "pageable"
        return Tensor(tuple(value.shape), value.stride(), value.element_size(), place)
    if isinstance(value, (list, tuple)):
        return tuple(map(_plain, value))
    return value if isinstance(value, int) else None


def _allows_tf32(name: str) -> bool:
    """The older switches raise once a script has used the newer."""
    if "conv" in name:
        return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")
    return name.endswith(("mm", "mm_activation")) and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _transfer(collective: Collective, given: dict[str, Any]) -> Transfer:
    group = dist.ProcessGroup.unbox(given["process_group"])  # type: ignore[attr-defined, unused-ignore]
    ranks, peer = dist.get_process_group_ranks(group), given.get("dst", given.get("src"))
    tensors = [] if collective.argument is None else tensors_in([list(given.values())[collective.argument]])
    size = sum(each.nbytes for each in tensors) * (len(ranks) if collective.is_part else 1)
    if peer is not None:
        ranks, peer = [dist.get_rank(), ranks[peer]], ranks[peer]
    on_a_node = int(os.environ.get("LOCAL_WORLD_SIZE") or GPUS_A_NODE)
    return Transfer(collective.op, size, len(ranks), len({rank // on_a_node for rank in ranks}), peer)
