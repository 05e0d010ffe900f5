"""What a DeepSpeed engine says of itself, with every "auto" already settled."""

from __future__ import annotations

from typing import Any

from stepwatch.client.pytorch.description.subject import Subject

_STAGES = ("no_shard", "shard_optimizer", "shard_grad_op", "full_shard")
_SIZES = ("reduce_bucket_size", "allgather_bucket_size")
_STAGE_3_SIZES = (
    "prefetch_bucket_size",
    "param_persistence_threshold",
    "max_live_parameters",
    "max_reuse_distance",
    "sub_group_size",
)


def layout(engine: Any) -> dict[str, object]:
    stage = int(engine.zero_optimization_stage())
    optimizer_leaves = stage >= 1 and _leaves(engine.zero_offload_optimizer())
    weights_leave = stage == 3 and _leaves(engine.zero_offload_param())
    keys: dict[str, object] = {
        "framework": "deepspeed",
        "sharding": _STAGES[stage],
        "offload": ("none", "optimizer", "parameters", "all")[optimizer_leaves + 2 * weights_leave],
    }
    shard_size = getattr(engine._config, "mics_shard_size", 0)
    if stage == 3 and shard_size > 0:
        keys.update(sharding="hybrid_shard", shard_size=int(shard_size))
    return keys


def _leaves(offload: Any) -> bool:
    return offload is not None and offload.device in ("cpu", "nvme")


def buckets(subject: Subject) -> dict[str, object]:
    engine = subject.engine
    if engine is None or not engine.zero_optimization_stage():
        return {}
    names = _SIZES + _STAGE_3_SIZES if engine.zero_optimization_stage() == 3 else _SIZES
    keys: dict[str, object] = {name: int(getattr(engine, f"zero_{name}")()) for name in names}
    return {**keys, "overlap_comm": bool(engine.zero_overlap_comm())}
