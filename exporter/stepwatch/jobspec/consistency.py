"""Which job keys contradict each other, and which follow from others."""

from collections.abc import Mapping
from typing import Any

from stepwatch.model.choices import HYBRID_SHARDINGS

Values = dict[str, Any]

_FSDP_SHARDINGS = ("full_shard", "shard_grad_op", *HYBRID_SHARDINGS, "no_shard")
# What each framework can do.
SHARDINGS = {
    "single": ("no_shard",),
    "ddp": ("no_shard", "shard_optimizer"),  # the second through ZeroRedundancyOptimizer
    "fsdp1": _FSDP_SHARDINGS,
    "fsdp2": _FSDP_SHARDINGS,
    "deepspeed": ("full_shard", "shard_grad_op", "shard_optimizer", "hybrid_shard", "no_shard"),
    "megatron": ("no_shard", "shard_optimizer"),  # the second with its distributed optimizer
}
# Where Megatron's own differ from those of other jobs.
_MEGATRON_DEFAULTS = {"optimizer": "adamw_fused", "cp_comm_type": "p2p"}


def _model_parallel(values: Mapping[str, Any]) -> int:
    return int(values.get("tensor_parallel", 1) * values.get("pipeline_parallel", 1))


def contradiction(values: Mapping[str, Any]) -> tuple[str, str] | None:
    """The key at fault and the problem. A key that is absent contradicts nothing."""
    world, split = values.get("world_size"), _model_parallel(values)
    framework, sharding = values.get("framework"), values.get("sharding")
    shard_size, offload = values.get("shard_size"), values.get("offload")
    if world and world % split:
        key = "pipeline_parallel" if world % values.get("tensor_parallel", 1) == 0 else "tensor_parallel"
        return (
            key,
            f"tensor_parallel x pipeline_parallel is {split}, which does not divide world_size {world}",
        )
    if world and (world // split) % (context := values.get("context_parallel", 1)):
        return "context_parallel", f"context_parallel {context} does not divide {world // split} ranks"
    if world and world % (experts := values.get("expert_parallel", 1)):
        return "expert_parallel", f"expert_parallel {experts} does not divide world_size {world}"
    if framework == "single" and (world or split) > split:
        return "world_size", f"framework single has one rank, not world_size {world}; did you mean ddp?"
    if framework and sharding and sharding not in SHARDINGS[framework]:
        return (
            "sharding",
            f"framework {framework} cannot do {sharding}, only {', '.join(SHARDINGS[framework])}",
        )
    if shard_size and world and (world // split) % shard_size:
        ranks = f"world_size {world}" if split == 1 else f"the {world // split} data-parallel ranks"
        return "shard_size", f"shard_size {shard_size} does not divide {ranks}"
    if offload in ("parameters", "all"):
        below_stage_3 = framework == "deepspeed" and sharding not in (None, "full_shard", "hybrid_shard")
        if below_stage_3 or sharding == "shard_optimizer" or framework in ("single", "ddp"):
            return "offload", f"offload {offload} needs FSDP, or DeepSpeed with full_shard; use optimizer"
    if values.get("trainable_parameters", 0) > values.get("parameters", float("inf")):
        return "trainable_parameters", f"is more than the {values['parameters']:,} parameters"
    return None


def infer_layout(values: Values) -> Values:
    """Adds to `values` what follows from them, and returns the defaults for the layout that remains open."""
    world, split, shard_size = values.get("world_size"), _model_parallel(values), values.get("shard_size")
    framework = values.get("framework")
    offloads_weights = values.get("offload") in ("parameters", "all")
    if framework == "single":
        values.setdefault("world_size", split)
    if framework in ("single", "ddp", "megatron"):
        values.setdefault("sharding", "no_shard")
    elif shard_size:
        values.setdefault("sharding", "hybrid_shard")
    elif framework in ("fsdp1", "fsdp2"):
        values.setdefault("sharding", "full_shard")
    elif world == split and not offloads_weights:
        values.setdefault("sharding", "no_shard")

    sharding = values.get("sharding", "full_shard" if world or framework or offloads_weights else "no_shard")
    if sharding == "no_shard" and not offloads_weights:
        likely_framework = "ddp" if (world or split) > 1 else "single"
    else:
        likely_framework = "deepspeed" if sharding == "shard_optimizer" else "fsdp2"
    if "sharding" in values:
        values.setdefault("framework", likely_framework)
    group = values.get("shard_size", 1) if sharding in HYBRID_SHARDINGS else 1
    ranks = split * group * values.get("context_parallel", 1)
    defaults = {"framework": likely_framework, "sharding": sharding, "world_size": ranks}
    if values.get("objective") == "dpo":  # TRL never builds all the logits
        defaults["loss"] = "fused"
    return defaults | (_MEGATRON_DEFAULTS if framework == "megatron" else {})


def infer_batch(values: Values, warnings: list[str]) -> None:
    """Solves train_batch_size = micro_batch_size x gradient_accumulation x ranks, as DeepSpeed does."""
    total = values.pop("train_batch_size", None)
    if total is None or "world_size" not in values:
        return
    ranks = max(1, values["world_size"] // (_model_parallel(values) * values.get("context_parallel", 1)))
    known = [key for key in ("micro_batch_size", "gradient_accumulation") if key in values]
    rest, remainder = divmod(
        total, ranks * values.get("micro_batch_size", 1) * values.get("gradient_accumulation", 1)
    )
    if remainder or (len(known) == 2 and rest != 1):
        factors = " and ".join([f"{ranks} data-parallel ranks", *(f"{key} {values[key]}" for key in known)])
        warnings.append(f"train_batch_size {total} is ignored: it does not follow from {factors}")
    elif "micro_batch_size" in values:
        values.setdefault("gradient_accumulation", rest)
    else:
        values["micro_batch_size"] = rest
        values.setdefault("gradient_accumulation", 1)
