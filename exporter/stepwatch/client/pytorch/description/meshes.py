"""The axes of PyTorch's device meshes: by their names, and by what they do to the weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.stored import stored

_AXES = {
    **dict.fromkeys(("tp", "tensor"), "tensor"),
    **dict.fromkeys(("pp", "pipe", "pipeline", "stage"), "pipeline"),
    **dict.fromkeys(("cp", "context", "sp"), "context"),
    **dict.fromkeys(("ep", "expert"), "expert"),
}
# How the usual names of mesh dimensions begin, where they are not tensor parallelism.
DATA_DIMENSIONS = ("dp", "ddp", "fsdp", "data", "cp", "efsdp", "edp")
_EXPERT_DIMENSIONS = ("ep", "expert", "etp")


def named_axes(mesh: Any) -> dict[str, list[int]]:
    """This rank's group on each dimension whose name tells its axis."""
    names = [name.lower().removesuffix("_parallel") for name in mesh.mesh_dim_names or ()]
    axes = {_AXES[name]: index for index, name in enumerate(names) if name in _AXES}
    if not axes or mesh.get_coordinate() is None:
        return {}
    return {axis: _ranks_along(mesh, [index]) for axis, index in axes.items()}


def splitting_weights(subject: Subject) -> dict[str, list[int]]:
    """Whatever else cuts a weight, with any name or none, is the tensor axis."""
    others = DATA_DIMENSIONS + _EXPERT_DIMENSIONS
    cuts = [
        (mesh, [index for index, name in split.items() if not name.startswith(others)])
        for mesh, split in splits(subject)
    ]
    mesh, cut = max(cuts, key=lambda each: math.prod(map(each[0].size, each[1])), default=(None, []))
    return {"tensor": _ranks_along(mesh, cut)} if cut else {}


def of_weights(subject: Subject) -> Iterator[Any]:
    """With the meshes that they were sliced from."""
    for mesh in {id(mesh): mesh for mesh, _ in splits(subject)}.values():
        yield getattr(mesh, "_root_mesh", None) or mesh
        yield mesh


def splits(subject: Subject) -> Iterator[tuple[Any, dict[int, str]]]:
    """For each DTensor weight, its mesh and the names of the dimensions that cut it, FSDP2's left out."""
    layouts = [
        # FSDP2's dimensions come first, unless it was given the whole mesh and their names.
        (record._unsharded_dtensor_spec, 0)
        if getattr(group.mesh_info, "is_spmd_mesh", False) and record.is_dtensor
        else (record.sharded_param._spec, group.mesh_info.mesh.ndim)
        for group in subject.fsdp2_groups
        for record in group.fsdp_params
    ]
    for flat in (unit._handle.flat_param for unit in subject.fsdp1_units if unit._handle):
        layouts += [(spec, 0) for spec in flat._param_extensions if spec]
    if not layouts:
        # Under DDP, a weight is its local piece between calls.
        specs = (stored(each, "_spec", stored(each, "_st_info")) for each in subject.tensors)
        layouts = [(spec, 0) for spec in specs if stored(spec, "placements") is not None]
    for spec, skipped in layouts:
        names = spec.mesh.mesh_dim_names or [""] * spec.mesh.ndim
        cut = (index for index in range(skipped, spec.mesh.ndim) if spec.placements[index].is_shard())
        yield spec.mesh, {index: names[index].lower() for index in cut}


def _ranks_along(mesh: Any, dimensions: list[int]) -> list[int]:
    at = (slice(None) if index in dimensions else each for index, each in enumerate(mesh.get_coordinate()))
    return list(mesh.mesh[tuple(at)].flatten().tolist())
