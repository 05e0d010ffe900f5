"""What runs the job, and how it spreads the model over ranks."""

from __future__ import annotations

from typing import Any

import torch

from stepwatch.client.identity import identify
from stepwatch.client.pytorch.description import meshes
from stepwatch.client.pytorch.description.optimizers import optimizer_layers
from stepwatch.client.pytorch.description.subject import Subject, groups_of, is_a, is_distributed

_FSDP1_STRATEGIES = {
    "FULL_SHARD": "full_shard",
    "SHARD_GRAD_OP": "shard_grad_op",
    "NO_SHARD": "no_shard",
    "HYBRID_SHARD": "hybrid_shard",
    "_HYBRID_SHARD_ZERO2": "hybrid_shard_grad_op",
}


def data_parallelism(subject: Subject) -> dict[str, object]:
    if subject.engine is not None:
        return {}
    if subject.fsdp1_units:
        return _fsdp1(subject.fsdp1_units)
    if subject.fsdp2_groups:
        return _fsdp2(subject)
    names = (name for _, split in meshes.splits(subject) for name in split.values())
    if any(name.startswith(meshes.DATA_DIMENSIONS) for name in names):
        return {}  # sharded by something other than FSDP
    shards_state = any(is_a(layer, "torch", "ZeroRedundancyOptimizer") for layer in optimizer_layers(subject))
    keys: dict[str, object] = {"sharding": "shard_optimizer" if shards_state else "no_shard"}
    if subject.find("torch", "DistributedDataParallel") or subject.find("torch.distributed", "DDP"):
        keys["framework"] = "ddp"
    elif _world_size() == subject.size("tensor") * subject.size("pipeline") and not shards_state:
        keys["framework"] = "single"
    return keys


def model_parallelism(subject: Subject) -> dict[str, object]:
    return {f"{axis}_parallel": len(ranks) for axis, ranks in subject.groups.items()}


def _world_size() -> object:
    if is_distributed():
        return torch.distributed.get_world_size()
    return identify(None, None, None, None)["world_size"] or 1


def _fsdp1(units: list[Any]) -> dict[str, object]:
    keys: dict[str, object] = {"framework": "fsdp1"}
    units = [unit for unit in units if unit._handle]
    strategies = {_FSDP1_STRATEGIES[unit.sharding_strategy.name] for unit in units}
    if len(strategies) == 1:
        keys["sharding"] = sharding = strategies.pop()
        if sharding.startswith("hybrid"):
            keys["shard_size"] = units[0].process_group.size()
    return {**keys, **_offload({bool(unit.cpu_offload.offload_params) for unit in units})}


def _fsdp2(subject: Subject) -> dict[str, object]:
    groups = subject.fsdp2_groups
    # The root keeps its weights after forward whatever was asked, and so, often, does the last layer.
    inner = [group for state in subject.fsdp2_states[1:] for group in groups_of(state)]
    reshards = any(group.post_forward_mesh_info is not None for group in inner or groups) or (
        not inner and getattr(subject.fsdp2_states[0], "_auto_reshard_after_forward", True)
    )
    mesh = groups[0].mesh_info
    keys: dict[str, object] = {"framework": "fsdp2"}
    if mesh.shard_mesh_dim is None:
        keys["sharding"] = "no_shard"
    elif getattr(mesh, "replicate_mesh_size", 1) > 1:
        keys["sharding"] = "hybrid_shard" if reshards else "hybrid_shard_grad_op"
        keys["shard_size"] = mesh.shard_mesh_size
    else:
        keys["sharding"] = "full_shard" if reshards else "shard_grad_op"
    return {**keys, **_offload({is_a(group.offload_policy, "torch", "CPUOffloadPolicy") for group in groups})}


def _offload(by_unit: set[bool]) -> dict[str, object]:
    """FSDP moves gradients and optimizer state to the host along with the weights."""
    return {"offload": "all" if True in by_unit else "none"} if len(by_unit) == 1 else {}
