"""Which Megatron jobs are modelled, and what their predictions take for granted."""

from collections.abc import Iterator

from stepwatch.model.architecture import Architecture
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.assumptions import why_cannot_run
from stepwatch.model.memory.megatron.split import Split
from stepwatch.model.mesh import indivisible

MEASURED_FAMILIES = ("llama", "deepseek_v2", "deepseek_v3")
ADAMS = ("adam", "adamw", "adamw_fused")


def why_no_state(spec: JobSpec, model: Architecture) -> str | None:
    unmodelled = {
        "LoRA": bool(spec.lora_rank),
        "frozen weights": (spec.trainable_parameters or 0) < 0.9 * (spec.parameters or 0),
        f"objective {spec.objective}": spec.objective != "sft",
        f"offload {spec.offload}": spec.offload != "none",
        f"precision {spec.precision}": spec.precision.endswith("-true"),
        f"the optimizer {spec.optimizer}": spec.optimizer not in (*ADAMS, "sgd", "sgd_momentum"),
        "an image encoder": bool(model.vision),
        "a masked language model": model.family.masked_lm,
    }
    if subject := next((subject for subject, applies in unmodelled.items() if applies), None):
        return f"Megatron with {subject} is not modelled"
    return why_cannot_run(spec, model, Split(spec, model).stage_ranks, "ranks of a stage")


def why_no_peak(spec: JobSpec, model: Architecture, sequence_length: int) -> str | None:
    context = spec.context_parallel
    if context > 1 and spec.attention == "eager":
        return "Megatron's context parallelism cannot use eager attention"
    exchanged = context if Split(spec, model).exchanges_heads else 1
    if exchanged > 1 and model.family.latent_attention:
        return "cp_comm_type a2a with latent attention is not modelled"
    heads = model.key_value_heads // spec.tensor_parallel
    pieces = 2 * context if context > 1 else 1  # each rank takes an early and a late one, to even the work
    tensor = spec.tensor_parallel if spec.sequence_parallel else 1
    return indivisible(
        ("with cp_comm_type a2a, context_parallel", exchanged, heads, "key-value heads of a rank"),
        ("twice context_parallel,", pieces, sequence_length, "tokens of a sequence"),
        ("tensor_parallel", tensor, sequence_length // context, "tokens of a sequence on one rank"),
    )


def megatron_assumptions(spec: JobSpec, model: Architecture) -> Iterator[str]:
    split, has_experts = Split(spec, model), model.experts > 0
    tensor, context = spec.tensor_parallel > 1, spec.context_parallel > 1
    unmeasured = {
        f"{model.family.name} models": model.family.name not in MEASURED_FAMILIES,
        "activation checkpointing (counted as full recomputation of each layer)": (
            spec.activation_checkpointing
        ),
        f"{spec.precision} with fp32 gradients": spec.precision != "bf16-mixed",
        f"the optimizer {spec.optimizer}": spec.optimizer not in ADAMS,
        "eager attention": spec.attention == "eager",
        "an unfused loss": spec.loss == "standard",
        "tensor parallelism without sequence parallelism": tensor and not spec.sequence_parallel,
        f"experts with an expert tensor size of {split.expert_tensor}": has_experts and tensor,
        "context parallelism as a ring (p2p)": context and not split.exchanges_heads,
    }
    yield from (f"not measured under Megatron: {name}" for name, applies in unmeasured.items() if applies)
    if len(model.layers) % spec.pipeline_parallel:
        counts = [len(layers) for layers in split.stages()]
        yield f"stages hold {min(counts)} or {max(counts)} layers, and the last holds {counts[-1]}"
    if has_experts:
        yield (
            "experts run with --moe-token-dispatcher-type alltoall and --moe-grouped-gemm, which are not "
            "Megatron's defaults; its allgather dispatcher needs more"
        )
        yield "every expert gets as many tokens; with no capacity factor, a popular expert's rank needs more"
    if spec.world_size > 1:
        yield "not measured: NCCL's own buffers, for which only the top of the device range allows"
    yield (
        "Megatron Core with Transformer Engine's fused kernels"
        + " and loss" * (spec.loss != "standard")
        + ", fp32 gradients, 1F1B with no virtual stages, no FP8 and no overlap"
    )
