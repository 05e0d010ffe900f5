"""A job's model state, where the job says enough to know it."""

from dataclasses import replace

from stepwatch.model import optimizers
from stepwatch.model.fsdp import FsdpMemoryAnalyzer, unsharded
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.megatron import megatron_model_state
from stepwatch.model.plain_state import fsdp_config, own_state, plain_state_bytes


def model_state_bytes(spec: JobSpec) -> int | None:
    config = fsdp_config(spec)
    if config is None or spec.parameters is None or spec.trainable_parameters is None:
        return None
    if spec.framework == "megatron" and spec.architecture and not spec.blocker:
        stages = megatron_model_state(spec, spec.architecture)
        return None if isinstance(stages, str) else max(stage.total() for stage in stages)
    if spec.expert_parallel > 1 and spec.sharding != "full_shard":
        return None  # experts are divided and the rest is not, in shares that a count does not tell
    return plain_state_bytes(spec, config)


def vs_ddp_ratio(spec: JobSpec) -> float | None:
    config = fsdp_config(spec)
    if config is None:
        return None
    if spec.parameters and spec.trainable_parameters is not None:
        if spec.base_weights or optimizers.goes_by_shape(spec):
            counts = spec.parameters, spec.trainable_parameters
            own = own_state(spec, config, *counts)
            whole = own_state(replace(spec, sharding="no_shard"), unsharded(config), *counts)
            return own / whole if own is not None and whole else None
        return FsdpMemoryAnalyzer.memory_vs_ddp_ratio(config, spec.trainable_parameters / spec.parameters)
    if "sharding" in spec.given and not spec.lora_rank:
        return FsdpMemoryAnalyzer.memory_vs_ddp_ratio(config)
    return None
