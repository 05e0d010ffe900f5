"""The model being described, and the frameworks' wrappers in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from stepwatch.client.pytorch.description import place
from stepwatch.client.pytorch.stored import modules_of, own_weights_of


def is_a(thing: object, package: str, name: str) -> bool:
    """`isinstance` by name, which imports nothing and survives a class moving within its package."""
    return any(kind.__name__ == name and kind.__module__.startswith(package) for kind in type(thing).__mro__)


@dataclass(frozen=True)
class Seen:
    """What leaves no mark on a model, and so was noted as it happened."""

    stages: list[Any] = field(default_factory=list)  # the modules of this rank's pipeline stages
    pipeline: list[int] = field(default_factory=list)  # the ranks of torch.distributed.pipelining's group
    named_axes: dict[str, list[int]] = field(default_factory=dict)  # of device meshes
    trainer: Any = None  # TRL's for DPO
    optimizers: list[Any] = field(default_factory=list)  # all that have stepped


@dataclass
class Subject:
    model: Any
    optimizer: Any
    autocast_dtype: Any
    seen: Seen = field(default_factory=Seen)

    @cached_property
    def modules(self) -> list[Any]:
        """Outermost first, over all of this rank's stages."""
        return list(modules_of(self.model, *self.seen.stages))

    @cached_property
    def tensors(self) -> list[Any]:
        held = (tensor for module in self.modules for _, tensor in own_weights_of(module))
        return list({id(tensor): tensor for tensor in held}.values())

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        return place.groups(self)

    def size(self, axis: str) -> int:
        return len(self.groups.get(axis, [0]))

    @cached_property
    def _kinds(self) -> list[Any]:
        return list({type(module): module for module in self.modules}.values())

    def find(self, package: str, name: str) -> list[Any]:
        matching = {type(module) for module in self._kinds if is_a(module, package, name)}
        return [module for module in self.modules if type(module) in matching]

    @cached_property
    def engine(self) -> Any:
        return next(iter(self.find("deepspeed", "DeepSpeedEngine")), None)

    @cached_property
    def lora_layers(self) -> list[Any]:
        return self.find("peft", "LoraLayer")

    @cached_property
    def quantized_layers(self) -> list[Any]:
        return self.find("bitsandbytes", "Linear4bit") + self.find("bitsandbytes", "Linear8bitLt")

    @cached_property
    def lightning_modules(self) -> list[Any]:
        return self.find("lightning", "LightningModule") + self.find("pytorch_lightning", "LightningModule")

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
