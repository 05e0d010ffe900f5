"""How the job divides its ranks, and where this one stands. Each axis is known by this rank's group on it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from stepwatch.client.pytorch.description import meshes

if TYPE_CHECKING:
    from stepwatch.client.pytorch.description.subject import Subject

Groups = dict[str, list[int]]  # by axis, as ranks of the world
_GRID = ("tensor", "pipeline", "context")  # with the data axis, they make up the world
_MEGATRON_GROUPS = {
    "tensor": "get_tensor_model_parallel_group",
    "pipeline": "get_pipeline_model_parallel_group",
    "context": "get_context_parallel_group",
    "expert": "get_expert_model_parallel_group",
}


def groups(subject: Subject) -> Groups:
    """Only the axes that have several ranks."""
    if not _is_distributed():
        return {}
    if state := megatron():
        found = {axis: ranks_of(getattr(state, name)()) for axis, name in _MEGATRON_GROUPS.items()}
    elif subject.engine is not None:
        found = _of_deepspeed(subject.engine)
    else:
        found = _of_pytorch(subject)
    return {axis: ranks for axis, ranks in found.items() if len(ranks) > 1}


def coordinates(subject: Subject) -> dict[str, int] | None:
    """None unless the known axes account for the whole world."""
    if not _is_distributed() or dist.get_world_size() == 1:
        return None
    rank, found = dist.get_rank(), subject.groups
    if not (megatron() or subject.engine is not None):
        copies = _copies(subject)
        if (copies or not found) and _span(found, copies or 1) != dist.get_world_size():
            return None
    data = _rank_without(rank, [found[axis] for axis in _GRID if axis in found])
    return (
        None if data is None else {"data": data, **{axis: each.index(rank) for axis, each in found.items()}}
    )


def megatron() -> Any:
    state = sys.modules.get("megatron.core.parallel_state")
    return state if state and state.model_parallel_is_initialized() else None


def ranks_of(group: Any) -> list[int]:
    return list(dist.get_process_group_ranks(group or dist.group.WORLD))


def _is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def _of_deepspeed(engine: Any) -> Groups:
    known, found = sys.modules["deepspeed.utils.groups"], {}
    if hasattr(engine, "num_stages"):
        found["pipeline"] = list(engine.grid.pp_group)
        if engine.grid.slice_parallel_size > 1:
            found["tensor"] = ranks_of(engine.grid.get_slice_parallel_group())
    elif engine.mp_world_size > 1:
        names = ("get_tensor_model_parallel_group", "get_slice_parallel_group", "get_model_parallel_group")
        found["tensor"] = ranks_of(
            next(getattr(known.mpu, name) for name in names if hasattr(known.mpu, name))()
        )
    if getattr(engine, "sequence_parallel_size", 1) > 1:
        found["context"] = ranks_of(engine.seq_parallel_group)
    if engine.has_moe_layers:
        found["expert"] = ranks_of(known._get_max_expert_parallel_group())
    return found


def _of_pytorch(subject: Subject) -> Groups:
    used = meshes.splitting_weights(subject)
    if subject.seen.pipeline:
        used["pipeline"] = subject.seen.pipeline
    named = dict(subject.seen.named_axes)
    for mesh in meshes.of_weights(subject):
        named.update(meshes.named_axes(mesh))
    # A mesh may be made for something else, such as an inference engine: then the world has no room for it.
    for axis, ranks in named.items():
        grid = [set(each) for name, each in used.items() if name in _GRID]
        is_apart = axis == "expert" or all(len(each.intersection(ranks)) == 1 for each in grid)
        has_room = _span({**used, axis: ranks}, _copies(subject) or 1) <= dist.get_world_size()
        if axis not in used and is_apart and has_room:
            used[axis] = ranks
    return used


def _span(found: Groups, copies: int) -> int:
    """The ranks that these axes take. The group that averages gradients has the context axis in it."""
    size = {axis: len(found.get(axis, [0])) for axis in _GRID}
    return size["tensor"] * size["pipeline"] * max(copies, size["context"])


def _copies(subject: Subject) -> int | None:
    """The ranks among which DDP or FSDP averages gradients."""
    return max(_averaging_sizes(subject), default=None)


def _averaging_sizes(subject: Subject) -> Iterator[int]:
    yield from (group.mesh_info.mesh.size() for group in subject.fsdp2_groups)
    yield from (each.process_group.size() for each in subject.find("torch", "DistributedDataParallel"))
    for unit in subject.fsdp1_units:
        hybrid = (unit.process_group, getattr(unit, "_inter_node_pg", None))
        yield math.prod(group.size() for group in hybrid if group is not None)


def _rank_without(rank: int, axes: list[list[int]]) -> int | None:
    """In a grid, a rank is a number with one digit for each axis. This strikes out the digits of `axes`."""
    for ranks in sorted(map(sorted, axes), key=lambda each: each[0] - each[1]):
        stride = ranks[1] - ranks[0]
        turn = stride * len(ranks)
        is_even = ranks == list(range(ranks[0], ranks[0] + turn, stride))
        if not is_even or ranks[0] % turn >= stride or dist.get_world_size() % turn:
            return None
        rank = rank // turn * stride + rank % stride
    return rank
