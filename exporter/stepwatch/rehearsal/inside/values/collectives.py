"""Gives small collectives the results that they would have if every rank held what this one does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from stepwatch.rehearsal.inside.values.contents import (
    Taint,
    Value,
    contents_of,
    is_real,
    is_small,
    remember,
    spoil,
    value_of,
)
from stepwatch.rehearsal.inside.values.interception import (
    Function,
    Handler,
    intercept,
    tensors_in,
    with_cuda_kernel,
)

# Each output, the input that it comes from, and how it is made of that input's values.
Flows = Iterator[tuple[Any, Any, Function]]


class _Call:
    def __init__(self, given: dict[str, Any]) -> None:
        group = dist.ProcessGroup.unbox(given["process_group"])  # type: ignore[attr-defined, unused-ignore]
        self.given, self.rank, self.size = given, group.rank(), group.size()
        first, second = list(given.values())[:2]
        self.outputs, self.inputs = tensors_in((first,)), tensors_in((second,))

    def reduced(self, own: Any) -> Any:
        kind = self.given["reduce_op"].op()
        if kind == int(dist.ReduceOp.SUM) and own.dtype is not torch.bool:
            return own * self.size
        return own**self.size if kind == int(dist.ReduceOp.PRODUCT) else own

    def own_part(self, whole: Any) -> Any:
        return whole.reshape(self.size, -1)[self.rank]


def _same(own: Any) -> Any:
    return own


def _reduce(call: _Call) -> Flows:
    return ((each, each, call.reduced) for each in call.outputs)


def _broadcast(call: _Call) -> Flows:
    return ((each, each, _same) for each in call.outputs if call.given["root_rank"] != call.rank)


def _gather_into_lists(call: _Call) -> Flows:
    return ((each, call.inputs[at % len(call.inputs)], _same) for at, each in enumerate(call.outputs))


def _gather_into_tensors(call: _Call) -> Flows:
    for output, own in zip(call.outputs, call.inputs):  # noqa: B905
        yield output, own, lambda values: values.flatten().repeat(call.size)


def _reduce_scatter_tensors(call: _Call) -> Flows:
    for output, whole in zip(call.outputs, call.inputs):  # noqa: B905
        yield output, whole, lambda values: call.reduced(call.own_part(values))


def _scatter_list(call: _Call) -> Flows:
    """Every rank gets from each other what this one has for itself."""
    make = call.reduced if "reduce_op" in call.given else _same
    return ((each, call.inputs[call.rank] if call.inputs else None, make) for each in call.outputs)


def _all_to_all(call: _Call) -> Flows:
    def exchange(values: Any) -> Any:
        sizes = call.given["input_split_sizes"]
        own = values.split(sizes)[call.rank] if sizes else call.own_part(values)
        return own.flatten().repeat(call.size)

    yield call.outputs[0], call.inputs[0], exchange


def _receive(call: _Call) -> Flows:
    return ((each, None, _same) for each in call.outputs)


_FLOWS: dict[str, Callable[[_Call], Flows]] = {
    **dict.fromkeys(("allreduce_", "allreduce_coalesced_", "reduce_"), _reduce),
    **dict.fromkeys(("allgather_", "allgather_coalesced_", "gather_"), _gather_into_lists),
    **dict.fromkeys(
        ("_allgather_base_", "allgather_into_tensor_coalesced_", "gather_into_tensor_"), _gather_into_tensors
    ),
    **dict.fromkeys(("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"), _reduce_scatter_tensors),
    **dict.fromkeys(("reduce_scatter_", "scatter_", "alltoall_"), _scatter_list),
    **dict.fromkeys(("recv_", "recv_any_source_"), _receive),
    "alltoall_base_": _all_to_all,
    "broadcast_": _broadcast,
}


def install() -> None:
    for key in ("CUDA", "CPU"):
        intercept("c10d", _FLOWS.keys() & with_cuda_kernel("c10d"), _handler_for, key)
    intercept("c10d", ("send", "barrier"), lambda _: lambda real, args, kwargs: real(*args, **kwargs))


def _handler_for(overload: Any) -> Handler:
    names = [argument.name for argument in overload._schema.arguments]
    return functools.partial(_run, _FLOWS[overload._schema.name.partition("::")[2]], names)


def _run(
    flows: Callable[[_Call], Flows], names: list[str], real: Function, args: Any, kwargs: dict[str, Any]
) -> Any:
    call = _Call({**dict(zip(names, args)), **kwargs})  # noqa: B905
    # An input may be a part of its output, so all are worked out before any is written.
    pending = [(output, _result(output, source, make)) for output, source, make in flows(call)]
    result = real(*args, **kwargs)
    for output, value in pending:
        if not output.is_cuda:
            if value is not None:
                output.data.copy_(value.host)
        elif value is None:
            spoil(output)
        else:
            remember(output, value.host, max(value.taint, Taint.PEERS if call.size > 1 else Taint.NONE))
    return result


def _result(output: Any, source: Any, make: Function) -> Value | None:
    if source is None or not is_small(source) or not is_small(output):
        return None
    contents = contents_of(source)
    if source.is_cuda and contents is None and is_real(source):
        return None
    value = value_of(source, contents)
    host = make(value.host)
    return Value(host.reshape(output.shape).clone(), value.taint) if host.numel() == output.numel() else None
