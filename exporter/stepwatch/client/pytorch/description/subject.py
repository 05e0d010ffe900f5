"""The model being described, and the frameworks' wrappers in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

import torch.distributed as dist

from stepwatch.client.pytorch.stored import modules_of, own_weights_of, stored

Groups = dict[str, list[int]]  # by axis, as ranks of the world


def is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def ranks_of(group: Any) -> list[int]:
    return list(dist.get_process_group_ranks(group or dist.group.WORLD))


def is_a(thing: object, package: str, name: str) -> bool:
    """`isinstance` by name, which imports nothing and survives a class moving within its package."""
    return any(kind.__name__ == name and kind.__module__.startswith(package) for kind in type(thing).__mro__)


@dataclass(frozen=True)
class Seen:
    """What leaves no mark on a model, and so was noted as it happened."""

    stages: list[Any] = field(default_factory=list)  # the modules of this rank's pipeline stages
    pipeline: list[int] = field(default_factory=list)  # the ranks of torch.distributed.pipelining's group
    named_axes: dict[str, list[int]] = field(default_factory=dict)  # of device meshes
    trainer: Any = None  # transformers' last
    optimizers: list[Any] = field(default_factory=list)  # all that have stepped
    built_optimizers: list[Any] = field(default_factory=list)


@dataclass
class Subject:
    frameworks: Sequence[ModuleType]
    model: Any
    optimizer: Any = None
    autocast_dtype: Any = None
    seen: Seen = field(default_factory=Seen)

    def ask(self, question: str) -> list[Any]:
        """Calls the function of that name in each framework's module that has one. None is no answer."""
        answers = (getattr(each, question)(self) for each in self.frameworks if hasattr(each, question))
        return [answer for answer in answers if answer is not None]

    @cached_property
    def modules(self) -> list[Any]:
        """Outermost first, over all of this rank's stages."""
        return list(modules_of(self.model, *self.seen.stages))

    @cached_property
    def tensors(self) -> list[Any]:
        held = (tensor for module in self.modules for _, tensor in own_weights_of(module))
        return list({id(tensor): tensor for tensor in held}.values())

    @cached_property
    def groups(self) -> Groups:
        """This rank's group on each axis that has several ranks."""
        found = (self.ask("groups") or self.ask("pytorch_groups"))[0] if is_distributed() else {}
        return {axis: ranks for axis, ranks in found.items() if len(ranks) > 1}

    def size(self, axis: str) -> int:
        return len(self.groups.get(axis, [0]))

    @property
    def is_split(self) -> bool:
        return self.size("tensor") > 1 or self.size("expert") > 1

    @property
    def has_marked_pieces(self) -> bool:
        """As Megatron marks them, and the libraries that follow it."""
        return any(stored(tensor, "tensor_model_parallel") for tensor in self.tensors)

    @cached_property
    def _kinds(self) -> list[Any]:
        return list({type(module): module for module in self.modules}.values())

    def find(self, package: str, name: str) -> list[Any]:
        matching = {type(module) for module in self._kinds if is_a(module, package, name)}
        return [module for module in self.modules if type(module) in matching]

    @cached_property
    def engine(self) -> Any:
        """A framework's wrapper that owns the optimizer, and updates copies of the weights."""
        return next(iter(self.ask("engine")), None)

    @cached_property
    def lora_layers(self) -> list[Any]:
        return self.find("peft", "LoraLayer")

    @cached_property
    def quantized_layers(self) -> list[Any]:
        return self.find("bitsandbytes", "Linear4bit") + self.find("bitsandbytes", "Linear8bitLt")

    @cached_property
    def fsdp1_units(self) -> list[Any]:
        return self.find("torch.distributed", "FullyShardedDataParallel")

    @cached_property
    def fsdp2_states(self) -> list[Any]:
        return [module._get_fsdp_state() for module in self.find("torch.distributed", "FSDPModule")]

    @cached_property
    def fsdp2_groups(self) -> list[Any]:
        groups = (group for state in self.fsdp2_states for group in groups_of(state))
        return list({id(group): group for group in groups}.values())


def groups_of(fsdp2_state: Any) -> list[Any]:
    if hasattr(fsdp2_state, "_fsdp_param_groups"):
        return list(fsdp2_state._fsdp_param_groups)
    return [fsdp2_state._fsdp_param_group] if fsdp2_state._fsdp_param_group else []
