"""Puts a function around an operator's CUDA kernel.

That is below autograd, the compiler and every mode, so they choose the paths that they would on a real card.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

Function = Callable[..., Any]
# It takes the real kernel, the positional arguments and the named ones.
Handler = Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]

_libraries: list[Any] = []  # dropping one would remove its kernels
_frames: Any = torch._C._dynamo.eval_frame
_NUMBERS = (bool, int, float, complex)
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
# Their kernels wrap the number at that place in a CUDA tensor, of a kind that cannot be handed to Python.
_WRAP_ON_DEVICE = {"pow.Scalar": 0, "isin.Scalar_Tensor": 0, "searchsorted.Scalar": 1, "bucketize.Scalar": 0}


class Watcher:
    """`of` gives, for an operator, what calls its handler."""

    of: Callable[[Any], Handler] = staticmethod(lambda _: lambda handle, args, kwargs: handle(args, kwargs))


def with_cuda_kernel(namespace: str) -> list[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")  # type: ignore[attr-defined, unused-ignore]
    return [name.partition("::")[2] for name in names if name.startswith(f"{namespace}::")]


def intercept(
    namespace: str, names: Iterable[str], handler_for: Callable[[Any], Handler | None], key: str = "CUDA"
) -> None:
    library = torch.library.Library(namespace, "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        for name in names:
            packet, _, variant = name.partition(".")
            overload = getattr(getattr(getattr(torch.ops, namespace), packet), variant or "default")
            if handler := handler_for(overload):
                library.impl(overload, _kernel(overload, handler, key), key, with_keyset=True)


def tensors_in(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found


def _kernel(overload: Any, handler: Handler, key: str) -> Function:
    real: Any = torch.library.get_kernel(overload, key).call_boxed
    if (number_at := _WRAP_ON_DEVICE.get(overload.__name__.removesuffix("_out"))) is not None:
        real = functools.partial(_with_number_on_device, overload.overloadpacket, number_at)
    tensors_at = [at for at, each in enumerate(overload._schema.arguments) if str(each.type) == "Tensor"]

    watch = Watcher.of(overload)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            for at in tensors_at:
                if at < len(args) and type(args[at]) in _NUMBERS:
                    args = (*args[:at], _as_tensor(args[at], args), *args[at + 1 :])
            return watch(functools.partial(handler, functools.partial(real, keys)), args, kwargs)

    skip = _frames._FrameAction.SKIP  # torch.compile leaves it alone, and all that it calls
    _frames.set_code_exec_strategy(kernel.__code__, _frames._FrameExecStrategy(skip, skip))
    return kernel


def _as_tensor(number: Any, args: tuple[Any, ...]) -> Any:
    """PyTorch unwraps the 2 of `x * 2` for Python, and does not take it back. This promotes types alike."""
    other = next((each for each in reversed(args) if isinstance(each, torch.Tensor)), None)
    wide = torch.scalar_tensor(number, dtype=_WIDEST[type(number)], device="cpu")
    if other is None or (dtype := torch.result_type(other, number)) == torch.result_type(other, wide):
        return wide
    return wide.to(dtype)


def _with_number_on_device(operator: Any, at: int, _keys: Any, *args: Any, **kwargs: Any) -> Any:
    number, other = args[at], args[1 - at]
    tensor = torch.scalar_tensor(number, dtype=torch.result_type(other, number), device=other.device)
    return operator(*args[:at], tensor, *args[at + 1 :], **kwargs)
