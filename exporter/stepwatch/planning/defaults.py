"""The keys that a plan's figures rest on, and that nobody gave."""

from stepwatch.jobspec import JOB_KEYS
from stepwatch.model.job import ZERO_KEYS, JobSpec
from stepwatch.model.tuning import QUANTIZED


def defaults_used(spec: JobSpec, has_planned_peak: bool) -> dict[str, object]:
    """A new job key is listed unless this says that it has no bearing. None is not a value, but unknown."""
    if not spec.parameters:
        return {}
    model, is_megatron = spec.architecture, spec.framework == "megatron"
    has_ranks = spec.world_size > 1 or spec.framework != "single"
    step_keys = ("gradient_accumulation", "activation_checkpointing", "attention", "loss")
    has_bearing = {
        **dict.fromkeys(step_keys, has_planned_peak),
        **dict.fromkeys(ZERO_KEYS, has_planned_peak and spec.framework == "deepspeed"),
        **dict.fromkeys(("sharding", "tensor_parallel", "pipeline_parallel", "context_parallel"), has_ranks),
        "expert_parallel": has_ranks and model is not None and model.experts > 0,
        "sequence_parallel": has_planned_peak and (is_megatron or spec.tensor_parallel > 1),
        "cp_comm_type": has_planned_peak and spec.context_parallel > 1,
        "lora_targets": bool(spec.lora_rank),
        "lora_dropout": has_planned_peak and bool(spec.lora_rank),
        "upcast_unquantized": spec.base_weights in QUANTIZED,
    }
    values = {key: getattr(spec, key, None) for key, each in JOB_KEYS.items() if not each.config_only}
    if values["overlap_comm"] is None:
        values["overlap_comm"] = spec.sharding in ("full_shard", "hybrid_shard")
    return {
        key: "all" if value == () else value
        for key, value in values.items()
        if value is not None and key not in spec.stated and has_bearing.get(key, True)
    }
