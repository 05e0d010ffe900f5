"""How the job divides its ranks, and where this one stands. Each axis is known by this rank's group on it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch.distributed as dist

from stepwatch.client.pytorch.description import meshes
from stepwatch.client.pytorch.description.subject import Groups, Subject, is_distributed

_GRID = ("tensor", "pipeline", "context")  # with the data axis, they make up the world


def coordinates(subject: Subject) -> dict[str, int] | None:
    """None unless the known axes account for the whole world."""
    if not is_distributed() or dist.get_world_size() == 1:
        return None
    rank, found = dist.get_rank(), subject.groups
    if not subject.ask("groups"):  # a framework's own layout covers the world
        copies = _copies(subject)
        if (copies or not found) and _span(found, copies or 1) != dist.get_world_size():
            return None
    data = _rank_without(rank, [found[axis] for axis in _GRID if axis in found])
    return (
        None if data is None else {"data": data, **{axis: each.index(rank) for axis, each in found.items()}}
    )


def pytorch_groups(subject: Subject) -> Groups:
    """Where no framework has laid out the ranks."""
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
