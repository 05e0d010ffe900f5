"""What every prediction needs of a layout, and what it takes for granted with no measurement behind it."""

from collections.abc import Iterator

from stepwatch.model.adapters import adapter_parameters
from stepwatch.model.architecture import Architecture
from stepwatch.model.job import ZERO_KEYS, JobSpec
from stepwatch.model.memory.ends import LOSS_CHUNKS
from stepwatch.model.memory.ops import Numerics
from stepwatch.model.mesh import indivisible
from stepwatch.model.tuning import QUANTIZED, has_reference_model

MEASURED_FAMILIES = ("bert", "gemma2", "gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
MEASURED_OPTIMIZERS = ("adamw", "adamw_fused", "adam", "sgd_momentum")
# The peak does not follow the one that is left out.
_ZERO_SETTINGS = [key for key in ZERO_KEYS if key != "allgather_bucket_size"]
_LOSSES = {
    "fused": "a fused loss is modelled on Liger's, which makes the head's gradient in forward",
    "chunked": f"a chunked loss is modelled as {LOSS_CHUNKS} chunks, each recomputed in backward",
}


def assumptions_of(spec: JobSpec, model: Architecture) -> Iterator[str]:
    is_zero, is_fsdp = spec.framework == "deepspeed", spec.framework.startswith("fsdp")
    has_experts = model.experts > 0
    changed = [key for key in _ZERO_SETTINGS if getattr(spec, key) != getattr(JobSpec(""), key)]
    unmeasured = {
        f"{model.family.name} models": model.family.name not in MEASURED_FAMILIES,
        f"{spec.precision} (counted as bf16 is)": spec.precision.startswith("fp16"),
        "DeepSpeed in fp32": is_zero and spec.precision == "fp32",
        f"the optimizer {spec.optimizer}": spec.optimizer not in MEASURED_OPTIMIZERS,
        "flash attention (counted as PyTorch's fused kernel with no mask)": spec.attention == "flash",
        f"LoRA under {spec.framework}": bool(spec.lora_rank) and spec.framework in ("fsdp1", "deepspeed"),
        "LoRA on experts": bool(spec.lora_rank) and has_experts,
        f"experts under {spec.framework}": has_experts and spec.framework != "fsdp2",
        f"DeepSpeed with another {', '.join(changed)}": is_zero and bool(changed),
        f"{spec.sharding} under {spec.framework}": not _is_measured_sharding(spec),
        f"offload: {spec.offload} under {spec.framework}": spec.offload == "parameters"
        or (spec.offload != "none" and not is_zero and not (is_fsdp and spec.offload == "all")),
        f"base_weights {spec.base_weights}": spec.base_weights not in (None, "fp32") and bool(spec.lora_rank),
        "DPO": spec.objective == "dpo",
        "host memory": spec.offload != "none",
    }
    yield from (f"not measured: {subject}" for subject, applies in unmeasured.items() if applies)
    yield from _tuning(spec, has_experts)
    if spec.loss in _LOSSES and spec.objective != "dpo":
        yield f"not measured: {_LOSSES[spec.loss]}"
    if spec.world_size > 1:
        yield "not measured: NCCL's own buffers, for which only the top of the device range allows"
    if model.vision:
        yield "the image encoder's weights are counted, but not its activations"
    adapters = adapter_parameters(model, spec.lora_rank, spec.lora_targets)
    if spec.parameters and spec.parameters != model.parameters + adapters:
        yield "the peak is that of the architecture as its config describes it, whatever `parameters` says"
    yield "a transformers model that is not compiled, with no padding mask and no KV cache"


def _tuning(spec: JobSpec, has_experts: bool) -> Iterator[str]:
    base, is_frozen = spec.base_weights, spec.lora_rank or has_reference_model(spec)
    if is_frozen and base is None:
        is_full = spec.precision == "fp32" or (
            spec.precision.endswith("mixed") and spec.framework != "deepspeed"
        )
        others = ("bf16, " * is_full + "int8 or nf4") if spec.lora_rank else "bf16" * is_full
        hint = f"; give base_weights ({others}) if they are loaded smaller" if others else ""
        yield f"frozen weights are taken to be {'fp32' if is_full else spec.precision[:4]}{hint}"
    elif base and not is_frozen:
        yield "base_weights changes nothing, as no weight is frozen without lora_rank"
    elif base in QUANTIZED:
        scales = " with double quantisation" * (base == "nf4")
        rest = "fp32" if Numerics.of(spec).weight_width == 4 else "16 bits (see upcast_unquantized)"
        yield f"linear layers are bitsandbytes' {base}{scales}; embeddings, norms and the head stay in {rest}"
        if has_experts:
            yield "bitsandbytes does not quantise transformers' stacked experts, so they stay whole too"
    if spec.objective == "dpo":
        reference = "a second model" if has_reference_model(spec) else "the model without its adapters"
        head = (
            "all logits are built" if spec.loss == "standard" else "logits are made in tiles, as in TRL 1.20"
        )
        yield f"micro_batch_size counts pairs, the reference is {reference}, and {head}"
        if has_reference_model(spec) and spec.framework == "fsdp2":
            yield "the reference is one FSDP2 unit, as TRL wraps it, so all of it is gathered at once"
    if spec.optimizer == "muon":
        yield "Muon updates the layers' matrices, and AdamW the embeddings, the head and all other weights"
    if spec.optimizer == "adafactor":
        yield "Adafactor is that of transformers, with no first moment"
    if spec.framework.startswith("fsdp") and spec.offload in ("optimizer", "parameters"):
        yield f"only the {spec.offload} left the GPU; FSDP's own CPU offload is `offload: all`"


def _is_measured_sharding(spec: JobSpec) -> bool:
    measured = {
        "deepspeed": ("shard_optimizer", "shard_grad_op", "full_shard"),
        "fsdp1": ("shard_grad_op", "full_shard", "hybrid_shard"),
        "fsdp2": ("shard_grad_op", "full_shard", "hybrid_shard"),
    }
    return spec.sharding in measured.get(spec.framework, ("no_shard",))


def why_cannot_run(spec: JobSpec, model: Architecture, ranks: int, which_ranks: str) -> str | None:
    """`ranks` are those over which a layer's experts may be spread."""
    if spec.pipeline_parallel > len(model.layers):
        return f"pipeline_parallel {spec.pipeline_parallel} is more than the {len(model.layers)} layers"
    if spec.expert_parallel > 1 and not model.experts:
        return "expert_parallel needs a model with experts"
    return indivisible(
        ("tensor_parallel", spec.tensor_parallel, model.attention_heads, "attention heads"),
        ("tensor_parallel", spec.tensor_parallel, model.key_value_heads, "key-value heads"),
        ("expert_parallel", spec.expert_parallel, model.experts, "experts"),
        ("expert_parallel", spec.expert_parallel, ranks, which_ranks),
    )
