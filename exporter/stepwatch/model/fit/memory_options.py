"""The changes that save memory, and what each costs in speed, money or numerics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from stepwatch.model.choices import HYBRID_SHARDINGS
from stepwatch.model.fit.layouts import AXIS_COSTS, axis_sizes
from stepwatch.model.fit.search import MAX_GPUS, fully_sharded
from stepwatch.model.fit.trials import Keys
from stepwatch.model.job import JobSpec

SMALL_BUCKET = 50_000_000
LORA_RANK = 16
SHORTEST_SEQUENCE = 2048


@dataclass(frozen=True)
class Option:
    kind: str  # what it costs most: nothing, speed, money or numerics
    weight: float  # orders the advice, and is not a measurement
    cost: str
    settings: tuple[Keys, ...]  # mildest first
    weight_a_setting: float = 0


def memory_options(spec: JobSpec) -> list[Option]:
    """Cheapest first."""
    options = (*_free(spec), *_slower(spec), *_splits(spec), *_dearer(spec), *_other_numerics(spec))
    return sorted((option for option in options if option.settings), key=lambda option: option.weight)


def _free(spec: JobSpec) -> Iterator[Option]:
    if spec.lora_rank and spec.base_weights is None and spec.precision.endswith("-mixed"):
        yield Option("nothing", 0.5, "frozen weights loaded in 16 bits", ({"base_weights": "bf16"},))
    if spec.tensor_parallel > 1 and not spec.sequence_parallel:
        yield Option("nothing", 2, "norms and the loss are split too", ({"sequence_parallel": True},))
    if spec.optimizer == "adamw":
        yield Option("nothing", 1, "the same update in one kernel", ({"optimizer": "adamw_fused"},))
    if spec.attention == "eager":
        yield Option("nothing", 1, "a fused attention kernel", ({"attention": "sdpa"},))
    if spec.loss == "standard":
        library = "Transformer Engine" if spec.framework == "megatron" else "Liger"
        yield Option("nothing", 2, f"needs a fused loss such as {library}'s", ({"loss": "fused"},))


def _slower(spec: JobSpec) -> Iterator[Option]:
    is_deepspeed = spec.framework == "deepspeed"
    size = spec.micro_batch_size or 1
    divisors = [each for each in range(1, math.isqrt(size) + 1) if size % each == 0]
    smaller = {*divisors, *(size // each for each in divisors)} - {size}
    batches = tuple(
        {"micro_batch_size": each, "gradient_accumulation": spec.gradient_accumulation * size // each}
        for each in sorted(smaller, reverse=True)
    )
    yield Option("speed", 3, "the same batch in more passes", batches, 1 / max(1, len(batches)))
    if is_deepspeed and spec.sharding != "no_shard" and spec.reduce_bucket_size > SMALL_BUCKET:
        yield Option("speed", 3, "more, smaller collectives", ({"reduce_bucket_size": SMALL_BUCKET},))
    if spec.world_size > spec.model_parallel and spec.sharding != fully_sharded(spec)["sharding"]:
        below_stage_2 = is_deepspeed and spec.sharding in ("no_shard", "shard_optimizer")
        stages = ({"sharding": "shard_grad_op"},) if below_stage_2 else ()
        yield Option("speed", 4, "more communication", (*stages, fully_sharded(spec)), 1)
    if not spec.activation_checkpointing:
        yield Option("speed", 5, "a second forward pass", ({"activation_checkpointing": True},))
    if spec.offload != "all" and spec.framework != "megatron":
        can_offload_optimizer = is_deepspeed and spec.offload == "none" and spec.sharding != "no_shard"
        partly = ({"offload": "optimizer"},) if can_offload_optimizer else ()
        wholly = {**fully_sharded(spec), "offload": "all"}
        yield Option("speed", 18, "host memory and a much slower step", (*partly, wholly), 2)


def _splits(spec: JobSpec) -> Iterator[Option]:
    """Each takes ranks from data parallelism. A script that splits nothing yet has to learn how."""
    weight = 6 if spec.mesh.is_split or spec.framework == "megatron" else 14
    for key, sizes in axis_sizes(spec).items():
        own, room = getattr(spec, key), spec.world_size if key == "expert_parallel" else spec.data_parallel
        more = [size for size in sizes if size > own and size % own == 0 and room % (size // own) == 0]
        settings = [{key: size} for size in more]
        for setting in settings:  # a pipeline needs a micro-batch for each stage
            if setting.get("pipeline_parallel", 0) > spec.gradient_accumulation:
                setting["gradient_accumulation"] = setting[key]
        yield Option("speed", weight, AXIS_COSTS[key], tuple(settings), 1)


def _dearer(spec: JobSpec) -> Iterator[Option]:
    layout = fully_sharded(spec) if spec.sharding in ("no_shard", *HYBRID_SHARDINGS) else {}
    sizes = (spec.world_size << doublings for doublings in range(1, MAX_GPUS.bit_length()))
    settings = tuple({**layout, "world_size": size} for size in sizes if size <= MAX_GPUS)
    yield Option("money", 12, "more GPUs, and so a larger batch", settings, 4)


def _other_numerics(spec: JobSpec) -> Iterator[Option]:
    if spec.precision == "fp32":
        yield Option("numerics", 10, "16-bit arithmetic", ({"precision": "bf16-mixed"},))
    if spec.lora_rank and spec.base_weights != "nf4":
        yield Option("numerics", 11, "frozen weights rounded to 4 bits (QLoRA)", ({"base_weights": "nf4"},))
    if spec.optimizer in ("adamw", "adamw_fused", "adam") and spec.framework != "deepspeed":
        yield Option("numerics", 22, "optimizer state rounded to 8 bits", ({"optimizer": "adamw_8bit"},))
    if not spec.precision.endswith("-true") and spec.framework != "deepspeed":
        yield Option(
            "numerics", 24, "no fp32 weights, so small updates vanish", ({"precision": "bf16-true"},)
        )
    halved = ((spec.sequence_length or 0) >> times for times in range(1, 32))
    lengths = tuple({"sequence_length": each} for each in halved if each >= SHORTEST_SEQUENCE)
    yield Option("numerics", 40, "the model learns from shorter sequences", lengths, 4)
    if not spec.lora_rank and spec.trainable_parameters == spec.parameters:
        yield Option("numerics", 50, "only adapters are trained", ({"lora_rank": LORA_RANK},))
