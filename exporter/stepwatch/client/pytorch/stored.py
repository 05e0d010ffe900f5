"""Reads the script's objects without running its code.

Nearly any ordinary read can run some: `isinstance` asks for `__class__`, an attribute may be a property, and
`parameters()`, `bool`, `==` and `[]` can be overridden. So these functions see only what is already stored.
"""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

import torch

_TensorBase: Any = torch.Tensor.__base__
_READ_IN_C = (types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType)
_MAX_WRAPPERS = 8


def has_type(thing: object, kinds: Any) -> bool:
    return issubclass(type(thing), kinds)


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def stored(thing: object, name: str, default: Any = None) -> Any:
    """`vars` and `Module.__getattr__` would also make CPython build a dictionary, which slows a module."""
    for kind in type(thing).__mro__:
        if name in kind.__dict__:
            found = type(kind.__dict__[name])
            if hasattr(found, "__get__") and found not in _READ_IN_C:
                return default
            break
    try:
        return object.__getattribute__(thing, name)
    except AttributeError:
        return default


class unobserved:
    """Hides operations on tensors from the script's modes, and from its subclasses' `__torch_function__`."""

    def __enter__(self) -> None:
        self._guards = torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch()
        self._guards[0].__enter__()
        self._guards[1].__enter__()

    def __exit__(self, *error: Any) -> None:
        self._guards[1].__exit__(*error)
        self._guards[0].__exit__(*error)


class _Plain:
    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __getattr__(self, name: str) -> Any:
        return getattr(_TensorBase, name).__get__(self._tensor)


def plain(tensor: Any) -> Any:
    """For its shape, type and device as PyTorch has them, whatever a subclass overrides."""
    return tensor if type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter else _Plain(tensor)


# Modules


def _state_of(module: Any, name: str) -> Any:
    found = stored(module, name)
    if found is None and has_type(module, torch.jit.ScriptModule):  # it keeps them in C++
        return getattr(module, name, None)
    return found


def _entries(module: Any, name: str) -> list[tuple[str, Any]]:
    """A module that is still being built or copied has none yet."""
    held = _state_of(module, name)
    entries = () if held is None else dict.items(held) if has_type(held, dict) else held.items()
    return [entry for entry in entries if entry[1] is not None]


def children_of(module: Any) -> list[tuple[str, Any]]:
    return _entries(module, "_modules")


def own_weights_of(module: Any) -> list[tuple[str, Any]]:
    return _entries(module, "_parameters")


def modules_of(*roots: Any) -> Iterator[Any]:
    """Each once, in the order of `Module.modules`."""
    seen, left = set(), list(reversed(roots))
    while left:
        if id(module := left.pop()) not in seen:
            seen.add(id(module))
            yield module
            left += [child for _, child in reversed(children_of(module))]


def weights_of(root: Any) -> Iterator[Any]:
    return (weight for module in modules_of(root) for _, weight in own_weights_of(module))


def is_training(module: Any) -> bool:
    """Looks through wrappers: after a validation, Lightning leaves DDP itself in evaluation mode."""
    for _ in range(_MAX_WRAPPERS):
        if (mode := _state_of(module, "training")) is True:
            return True
        children = children_of(module)
        if not children or (len(children) > 1 and mode is False):
            return mode is not False
        module = children[0][1]
    return False


# Optimizers


def layers_of(optimizer: Any) -> list[Any]:
    """Its wrappers from the outside in, then the optimizer."""
    layers: list[Any] = []
    while optimizer is not None and len(layers) < _MAX_WRAPPERS:
        layers.append(optimizer)
        held = [stored(optimizer, name) for name in ("optimizer", "_optimizer", "optim")]
        optimizer = next((inner for inner in held if has_type(inner, torch.optim.Optimizer)), None)
    return layers


def forwarded(optimizer: Any, name: str) -> Any:
    """What a wrapper's property or `__getattr__` would fetch from the optimizer inside it."""
    return next((found for layer in layers_of(optimizer) if (found := stored(layer, name)) is not None), None)


def param_groups_of(optimizer: Any) -> list[dict[str, Any]]:
    groups = forwarded(optimizer, "param_groups")
    return [dict(dict.items(group)) for group in list.__iter__(groups)] if has_type(groups, list) else []


def updated_by(optimizer: Any) -> list[Any]:
    return [weight for group in param_groups_of(optimizer) for weight in group["params"]]


def states_of(optimizer: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each weight that has a state, with that state."""
    states = forwarded(optimizer, "state")
    for weight, state in dict.items(states) if has_type(states, dict) else ():
        yield weight, dict(dict.items(state)) if has_type(state, dict) else {}
