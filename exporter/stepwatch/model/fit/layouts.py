"""The ways to divide a job between its GPUs that fit."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from stepwatch.model.fit.search import fully_sharded
from stepwatch.model.fit.trials import Keys, Trial, Trials, varied
from stepwatch.model.job import JobSpec
from stepwatch.model.mesh import Mesh

MAX_LAYOUTS = 6
MAX_PREDICTIONS = 30  # bounds the time of a search
MAX_TENSOR = 8  # beyond one node's GPUs, its collectives cross the network
MAX_STAGES = 32
LEAST_TOKENS_A_RANK = 2048  # under context parallelism
AXIS_COSTS = {
    "expert_parallel": "tokens travel to their experts in every layer",
    "tensor_parallel": "collectives in every layer, and a smaller batch",
    "pipeline_parallel": "stages wait for each other, and a smaller batch",
    "context_parallel": "keys and values travel, and a smaller batch",
}


class FittingLayout(NamedTuple):
    mesh: Mesh
    trial: Trial


def axis_sizes(spec: JobSpec) -> dict[str, list[int]]:
    """For each key of AXIS_COSTS, the sizes that divide both the ranks and what the axis splits."""
    if not (model := spec.architecture):
        return {}
    ranks, length = spec.world_size, spec.sequence_length or 0

    def divisors(count: int, most: int) -> list[int]:
        return [1, *(size for size in range(2, min(most, ranks) + 1) if ranks % size == count % size == 0)]

    return {
        "expert_parallel": divisors(model.experts, min(model.experts, 1024)),
        "tensor_parallel": divisors(math.gcd(model.attention_heads, model.key_value_heads), MAX_TENSOR),
        "pipeline_parallel": divisors(0, min(MAX_STAGES, len(model.layers))),
        "context_parallel": divisors(length // 2, min(length // LEAST_TOKENS_A_RANK, 1024)),
    }


def fitting_layouts(trials: Trials) -> tuple[FittingLayout, ...]:
    """The least split first. Each is sharded as far as its framework goes, and keeps the batch of a step."""
    found: list[FittingLayout] = []
    too_big: list[tuple[tuple[int, ...], int]] = []
    budget, axes = MAX_PREDICTIONS, axis_sizes(trials.spec)
    for sizes in _candidates(trials.spec, axes):
        if len(found) == MAX_LAYOUTS or budget <= 0:
            break
        if any(need > trials.capacity_bytes * _most_saved(tried, sizes) for tried, need in too_big):
            continue
        if any((mesh.tensor, mesh.pipeline, mesh.context) == sizes[1:] for mesh, _ in found):
            continue  # it fits with its experts less spread
        keys = _keys(trials.spec, dict(zip(axes, sizes, strict=True)))
        trial = trials.run(keys)
        if trial.fits:
            found.append(FittingLayout(varied(trials.spec, keys).mesh, trial))
        elif trial.peak:
            too_big.append((sizes, trial.peak.device_high_bytes))
        budget -= trial.peak is not None
    return tuple(found)


def _candidates(spec: JobSpec, axes: dict[str, list[int]]) -> Iterator[tuple[int, ...]]:
    """Experts are spread over the ranks of the other axes, so they come second in the order."""
    every = itertools.product(*axes.values()) if axes else ()
    whole = (sizes for sizes in every if spec.world_size % math.prod(sizes[1:]) == 0)
    return iter(sorted(whole, key=lambda sizes: (math.prod(sizes[1:]), sizes[0], sizes[::-1])))


def _most_saved(tried: tuple[int, ...], sizes: tuple[int, ...]) -> float:
    """Splitting twice as far at best halves the memory."""
    if any(size < other for size, other in zip(sizes, tried, strict=True)):
        return math.inf
    return math.prod(sizes) / math.prod(tried)


def _keys(spec: JobSpec, sizes: dict[str, int]) -> Keys:
    tensor = sizes["tensor_parallel"]
    copies = spec.world_size // (tensor * sizes["pipeline_parallel"] * sizes["context_parallel"])
    accumulation = -(-spec.gradient_accumulation * spec.data_parallel // copies)
    keys = {**fully_sharded(spec), **sizes, "gradient_accumulation": accumulation}
    if tensor > 1:
        keys["sequence_parallel"] = spec.framework == "megatron" or sizes["expert_parallel"] == 1
    return keys
