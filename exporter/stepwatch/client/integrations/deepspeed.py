"""DeepSpeed: its engine's steps, and what that says of itself, with every "auto" already settled."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from stepwatch.client.pytorch.description.subject import Groups, Subject, ranks_of
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.patching import Function
from stepwatch.client.safety.faults import optional

_STAGES = ("no_shard", "shard_optimizer", "shard_grad_op", "full_shard")
_SIZES = ("reduce_bucket_size", "allgather_bucket_size")
_STAGE_3_SIZES = (
    "prefetch_bucket_size",
    "param_persistence_threshold",
    "max_live_parameters",
    "max_reuse_distance",
    "sub_group_size",
)


def install(hooks: Hooks) -> None:
    updates, pipelines, wrap = hooks.updates, hooks.pipelines, partial(hooks.wrap, "deepspeed")

    def enter_update(args: tuple[Any, ...], _: object) -> Function | None:
        def read() -> None:
            updates.note_number(args[0].global_steps)
            updates.note_skipped([getattr(args[0].optimizer, "overflow", False)])

        return updates.enter_update(args[0], read)

    def enter_pipeline(args: tuple[Any, ...], _: object) -> None:
        hooks.metadata.note_whole_model(args[0])
        with optional("a pipeline's stages"):
            pipelines.hold([args[0].module])
            # With tensor parallelism, stages pass flat pieces, which are joined before the module's call.
            pipelines.is_fed_activations, pipelines.rows = (
                not args[0].is_first_stage(),
                args[0].micro_batch_size,
            )

    wrap("deepspeed.runtime.engine:DeepSpeedEngine.save_checkpoint", hooks.enter_checkpoint)
    wrap("deepspeed.runtime.engine:DeepSpeedEngine.save_16bit_model", hooks.enter_checkpoint)
    wrap("deepspeed.runtime.engine:DeepSpeedEngine.backward", hooks.enter_backward)
    wrap("deepspeed.runtime.engine:DeepSpeedEngine._take_model_step", enter_update)
    wrap("deepspeed.runtime.pipe.engine:PipelineEngine.train_batch", enter_pipeline)


def engine(subject: Subject) -> Any:
    return next(iter(subject.find("deepspeed", "DeepSpeedEngine")), None)


def groups(subject: Subject) -> Groups | None:
    if (engine := subject.engine) is None:
        return None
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


def casts(subject: Subject) -> list[object]:
    is_on = getattr(subject.engine, "torch_autocast_enabled", bool)()
    return [subject.engine.torch_autocast_dtype()] if is_on else []


def has_unknown_pieces(subject: Subject) -> bool | None:
    if subject.engine is None:
        return None
    return subject.has_marked_pieces or subject.is_split or bool(subject.engine.has_moe_layers)


def _layout(subject: Subject) -> dict[str, object]:
    if (engine := subject.engine) is None:
        return {}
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
    if engine.bfloat16_enabled() or engine.fp16_enabled():
        keys["precision"] = "bf16-mixed" if engine.bfloat16_enabled() else "fp16-mixed"
    return keys


def _leaves(offload: Any) -> bool:
    return offload is not None and offload.device in ("cpu", "nvme")


def _buckets(subject: Subject) -> dict[str, object]:
    engine = subject.engine
    if engine is None or not engine.zero_optimization_stage():
        return {}
    names = _SIZES + _STAGE_3_SIZES if engine.zero_optimization_stage() == 3 else _SIZES
    keys: dict[str, object] = {name: int(getattr(engine, f"zero_{name}")()) for name in names}
    return {**keys, "overlap_comm": bool(engine.zero_overlap_comm())}


PROBES = (_layout, _buckets)
