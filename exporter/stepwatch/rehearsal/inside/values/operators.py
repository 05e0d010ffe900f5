"""Runs each operator's CUDA kernel for its allocations, and its CPU kernel for the values that are small."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import torch

from stepwatch.rehearsal.inside.values import choices
from stepwatch.rehearsal.inside.values.contents import (
    Contents,
    Taint,
    Value,
    contents_of,
    forget,
    is_counting,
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
from stepwatch.rehearsal.inside.values.reads import Reads

_WRITE_NO_VALUES = {"empty", "empty_strided", "resize_", "set_", "record_stream", "is_set_to", "is_pinned"}
_DRAWS = {"random_", "uniform_", "normal_", "bernoulli_", "exponential_"}
_IGNORE_SELF = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", *_DRAWS}
_READ_ONLY_SELF = {"_cummax_helper", "_cummin_helper"}
# Beside the pointwise ones, these give one value throughout where their inputs have one.
_KEEP_UNIFORM = {"copy_", "fill_", "zero_", "any", "all", "amax", "amin", "equal"}
# Their CUDA kernels would size the result by a count that no kernel has written.
_SIZED_BY_VALUES = {
    "nonzero",
    "_unique",
    "_unique2",
    "unique_dim",
    "unique_consecutive",
    "unique_dim_consecutive",
}


class _Thread(threading.local):
    is_checking = False  # a kernel is running that reads values only to check them


_thread = _Thread()


def install(reads: Reads) -> None:
    names = {*with_cuda_kernel("aten"), "copy_"} - {"_linalg_check_errors"}  # `substitutes` has replaced it
    intercept("aten", names, functools.partial(_handler_for, reads))


def _handler_for(reads: Reads, overload: Any) -> Handler | None:
    name = overload._schema.name.partition("::")[2]
    if name in _WRITE_NO_VALUES or overload.is_view:
        return None
    operator = _Operator(overload, name, reads)
    if name in _SIZED_BY_VALUES:
        return operator.size_by_values
    special = {
        "_local_scalar_dense": operator.read_scalar,
        "copy_": operator.copy,
        "_amp_foreach_non_finite_check_and_unscale_": _find_no_overflow,
    }
    return special.get(name, operator.run)


def _find_no_overflow(real: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for gradient in args[0]:
        forget(gradient)
    return real(*args, **kwargs)


class _Call:
    """An operator's arguments, with what was known of them before its kernel ran."""

    def __init__(self, operator: _Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        read = [value for name, value in kwargs.items() if name not in operator.outs]
        self.inputs = tensors_in((*args[operator.reads_at], *read))
        self.before: dict[int, Contents | None] = {
            id(each): contents_of(each)
            for each in self.inputs
            if each.is_cuda and each.layout is torch.strided
        }

    def lacks(self, tensor: Any) -> bool:
        """Whether it holds real numbers that are not followed."""
        if not tensor.is_cuda or not is_real(tensor) or not tensor.numel():
            return False
        return bool(_is_learnt(tensor) or self.before.get(id(tensor)) is None)

    def value(self, tensor: Any) -> Value:
        return value_of(tensor, None if self.lacks(tensor) else self.before.get(id(tensor)))


class _Operator:
    def __init__(self, overload: Any, name: str, reads: Reads) -> None:
        self._overload, self._name, self._reads = overload, name, reads
        self.reads_at = slice(name in _IGNORE_SELF, 1 if name in _READ_ONLY_SELF else None)

    @functools.cached_property
    def _written(self) -> list[tuple[int, str]]:
        arguments = enumerate(self._overload._schema.arguments)
        return [(at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write]

    @functools.cached_property
    def outs(self) -> set[str]:
        return {name for at, name in self._written if self._overload._schema.arguments[at].kwarg_only}

    @functools.cached_property
    def _tags(self) -> set[str]:
        return {tag.name for tag in self._overload.tags}

    def run(self, real: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _Call(self, args, kwargs)
        was_checking, _thread.is_checking = _thread.is_checking, "dynamic_output_shape" not in self._tags
        try:
            result = real(*args, **kwargs)
        finally:
            _thread.is_checking = was_checking
        outputs = self._outputs(args, kwargs, result)
        if not all(each.layout is torch.strided for each in (*outputs, *call.inputs)):
            return result
        computed = None
        if outputs or self._name == "equal":
            # The CPU may have no such kernel, and guesses may make no sense to it.
            with contextlib.suppress(RuntimeError, IndexError, ValueError, TypeError):
                computed = self._compute(call, outputs)
        if computed is None:
            for output in outputs:
                if output.is_cuda:
                    spoil(output)
            if self._name in choices.CHOOSERS:
                self._choose(call, outputs[-1])
        else:
            for output, host in zip(outputs, computed[1]):  # noqa: B905
                if output.is_cuda:
                    remember(output, host, computed[2])
        if self._name == "equal":
            self._note(Taint.UNCOMPUTED if computed is None else computed[2], steers=True)
            return args[0].shape == args[1].shape and (computed is None or computed[0])
        return result

    def _outputs(self, args: Any, kwargs: dict[str, Any], result: Any) -> list[Any]:
        written = tensors_in(args[at] if at < len(args) else kwargs.get(name) for at, name in self._written)
        seen = set(map(id, written))
        return written + [each for each in tensors_in((result,)) if id(each) not in seen]

    def _compute(self, call: _Call, outputs: list[Any]) -> tuple[Any, list[Any], Taint] | None:
        """The CPU's result, its outputs and their taint. Real numbers are never made from guessed ones."""
        routes = self._name in ("scatter", "scatter_") and call.value(call.args[2]).taint is Taint.CHOSEN
        # Where the chosen experts' scores land among zeros matters, though their sizes do not.
        needed = [call.args[0], call.args[2]] if routes else call.inputs
        lacks = any(map(call.lacks, needed))
        if any(is_real(each) and (lacks or _is_learnt(each)) for each in outputs):
            return None
        if lacks and self._name in choices.CHOOSERS:
            return None
        values = {id(each): call.value(each) for each in call.inputs}
        taint = max((values[id(each)].taint for each in needed), default=Taint.NONE)
        is_uniform = (
            (self._name in _KEEP_UNIFORM or "pointwise" in self._tags)
            and "nondeterministic_seeded" not in self._tags
            and all(value.is_uniform for value in values.values())
            and all(each.numel() for each in call.inputs)
        )
        if not is_uniform and not all(is_small(each, taint) for each in (*outputs, *call.inputs)):
            return None
        written = set(map(id, self._outputs(call.args, call.kwargs, None)))

        def stand_in(tensor: Any) -> Any:
            if id(tensor) not in values:
                shape = [1] * tensor.dim() if is_uniform else tensor.shape
                return torch.empty(shape, dtype=tensor.dtype, device="cpu")
            host = values[id(tensor)].host
            host = host[(slice(1),) * host.dim()] if is_uniform else host
            return host.clone() if id(tensor) in written else host

        args = _on_host(call.args, stand_in)
        kwargs = {name: _on_host(value, stand_in) for name, value in call.kwargs.items()}
        if is_uniform:
            for name in self.outs:
                kwargs[name].resize_(0)
        result = self._run_on_host(args, kwargs)
        hosts = self._outputs(args, kwargs, result)
        if len(hosts) != len(outputs) or not (
            is_uniform or all(host.shape == output.shape for host, output in zip(hosts, outputs))  # noqa: B905
        ):
            return None
        return result, hosts, min(taint, Taint.FINITE) if self._asks_if_finite(call.args) else taint

    def _asks_if_finite(self, args: tuple[Any, ...]) -> bool:
        """`isfinite` and `isinf` reach a kernel as comparisons with the number itself, or with infinity."""
        if self._name in ("eq", "ne"):
            is_infinity = isinstance(args[1], float) and math.isinf(args[1])
            return is_real(args[0]) and (is_infinity or args[1] is args[0])
        return self._name in ("isnan", "isposinf", "isneginf")

    def _run_on_host(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._name == "histc" and not is_real(args[0]):  # only CUDA's takes integers
            args[0] = args[0].double()
        if "nondeterministic_seeded" not in self._tags:
            return self._overload(*args, **kwargs)
        with _drawing_as(kwargs.get("generator")):
            return self._overload(
                *args, **{name: each for name, each in kwargs.items() if name != "generator"}
            )

    def _choose(self, call: _Call, indices: Any) -> None:
        scores = call.args[0]
        if (
            is_real(scores)
            and not is_real(indices)
            and 0 < indices.numel() <= choices.most_choices(self._name, scores)
        ):
            names = (each.name for each in self._overload._schema.arguments)
            dim = {**dict(zip(names, call.args)), **call.kwargs}.get("dim", choices.CHOOSERS[self._name])  # noqa: B905
            remember(indices, choices.choose(self._name, scores, dim, indices), Taint.CHOSEN)

    def _note(self, taint: Taint, steers: bool) -> None:
        if not _thread.is_checking:
            self._reads.note(taint, steers)

    def read_scalar(self, real: Function, args: tuple[Any, ...], _: dict[str, Any]) -> Any:
        real(*args)
        value = value_of(args[0], contents_of(args[0]))
        self._note(value.taint, steers=not is_real(args[0]))
        return value.host.item()

    def copy(self, real: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target, source = args[:2]
        if target.is_cuda:
            return self.run(real, args, kwargs)
        result = real(*args, **kwargs)
        if is_small(
            source
        ):  # more is a checkpoint or an offloaded state, and need not fill the host's memory
            value = value_of(source, contents_of(source))
            self._note(value.taint, steers=is_counting(source))
            target.detach().copy_(value.host)
        elif is_counting(source):
            self._note(Taint.UNCOMPUTED, steers=True)
        return result

    def size_by_values(self, _: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        source = args[0]
        value = value_of(source, contents_of(source))
        self._reads.note(value.taint, steers=True)
        if self._name != "nonzero":
            return tuple(host.to(source.device) for host in self._overload(value.host, *args[1:], **kwargs))
        host = value.host.nonzero() if is_small(source) else None
        count = source.numel() * bool(value.host[(0,) * source.dim()]) if host is None else len(host)
        if (found := kwargs.get("out")) is None:
            found = source.new_empty((source.dim(), count), dtype=torch.int64).t()
        found.resize_(count, source.dim())
        spoil(found) if host is None else remember(found, host, value.taint)
        return found


def _is_learnt(tensor: Any) -> bool:
    return bool(tensor.requires_grad and tensor.is_leaf)


def _on_host(value: Any, stand_in: Function) -> Any:
    if isinstance(value, torch.Tensor):
        return stand_in(value)
    if isinstance(value, (list, tuple)):
        return [_on_host(each, stand_in) for each in value]
    return torch.device("cpu") if isinstance(value, torch.device) else value


@contextlib.contextmanager
def _drawing_as(generator: Any) -> Iterator[None]:
    """Draws follow CUDA's generator, so a recomputed forward repeats them, and the CPU's stays as it was."""
    generator = generator or torch.cuda.default_generators[torch.cuda.current_device()]
    state = torch.get_rng_state()
    offset = 0 if torch.cuda.is_current_stream_capturing() else generator.get_offset()
    torch.default_generator.manual_seed((generator.initial_seed() * 1_000_003 + offset) % 2**63)
    try:
        yield
    finally:
        torch.set_rng_state(state)
