"""Model state by the ZeRO paper's accounting, for every framework but Megatron."""

import math
from dataclasses import replace

from stepwatch.model import optimizers
from stepwatch.model.choices import HYBRID_SHARDINGS
from stepwatch.model.fsdp import FLATTENING, ZERO_STAGES, FsdpConfig, FsdpMemoryAnalyzer, share_held
from stepwatch.model.job import JobSpec
from stepwatch.model.tuning import QUANTIZED, frozen_width, has_reference_model, held_weights


def fsdp_config(spec: JobSpec) -> FsdpConfig | None:
    """None for a sharded job that does not say over how many ranks."""
    if spec.sharding in HYBRID_SHARDINGS and spec.shard_size is None:
        return None
    if spec.sharding not in ("no_shard", *HYBRID_SHARDINGS) and "world_size" not in spec.given:
        return None
    return FsdpConfig(
        world_size=spec.world_size,
        sharding=spec.sharding,
        precision=spec.precision,
        offload=spec.offload,
        shard_size=spec.shard_size,
        optimizer=spec.optimizer,
        framework=spec.framework,
        tensor_parallel=spec.tensor_parallel,
        pipeline_parallel=spec.pipeline_parallel,
    )


def plain_state_bytes(spec: JobSpec, config: FsdpConfig) -> int | None:
    """With that of any other model."""
    if spec.parameters is None or spec.trainable_parameters is None:
        return None
    others = spec.other_models.state_bytes if spec.other_models else reference_bytes(spec, config)
    own = own_state(spec, config, spec.parameters, spec.trainable_parameters)
    return None if own is None or others is None else own + others


def reference_bytes(spec: JobSpec, config: FsdpConfig) -> int | None:
    """Of DPO's second model, which is sharded as the first one's weights are."""
    return _frozen_bytes(spec, config, spec.parameters or 0) if has_reference_model(spec) else 0


def own_state(spec: JobSpec, config: FsdpConfig, parameters: int, trained: int) -> int | None:
    frozen = _frozen_bytes(spec, config, parameters - trained)
    if frozen is None:
        return None
    if spec.lora_rank and spec.base_weights:
        config = replace(config, precision=_precision_of_adapters(spec))
    state = FsdpMemoryAnalyzer.model_state(config, trained)
    if spec.architecture and not spec.blocker and optimizers.goes_by_shape(spec):
        blocks = [held.trained for held in held_weights(spec, spec.architecture)]
        if math.isclose(sum(math.prod(shape) for block in blocks for shape in block), trained, rel_tol=0.01):
            width = 2 if config.precision.endswith("-true") else 4
            whole = optimizers.state_bytes(spec, blocks, width)
            state = state._replace(optimizer=int(whole * share_held(config)[2]))
    return frozen + sum(state)


def _precision_of_adapters(spec: JobSpec) -> str:
    """PEFT's are fp32, but FSDP1 needs them to be as the frozen weights are, and DeepSpeed casts them."""
    if spec.framework == "fsdp1" and frozen_width(spec) == 2:
        return "bf16-true"
    return spec.precision if spec.framework in FLATTENING or spec.precision.endswith("-mixed") else "fp32"


def _frozen_bytes(spec: JobSpec, config: FsdpConfig, count: int) -> int | None:
    width, share = frozen_width(spec), share_held(config)[0]
    is_cast = ZERO_STAGES[spec.sharding] == 2 and spec.precision.endswith("-mixed")  # whole, in 16 bits
    if not count or width is None or (spec.base_weights == "fp32" and is_cast):
        return FsdpMemoryAnalyzer.model_state(config, count, 0).weights
    if spec.base_weights not in QUANTIZED:
        return int(count * width * share)
    model = spec.architecture
    if model is None or spec.blocker or not math.isclose(count, model.parameters, rel_tol=0.01):
        return None  # a count does not tell which weights are quantised
    blocks = held_weights(spec, model, is_reference=True)
    held = sum(width * sum(map(math.prod, block.frozen)) + sum(block.packed) for block in blocks)
    return int(held * share) + sum(block.scales for block in blocks)
