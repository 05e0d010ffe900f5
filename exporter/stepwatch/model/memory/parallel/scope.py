"""Which split jobs are modelled, and what their predictions take for granted."""

from collections.abc import Iterator

from stepwatch.model.architecture import Architecture
from stepwatch.model.job import JobSpec
from stepwatch.model.memory.assumptions import why_cannot_run
from stepwatch.model.mesh import indivisible, layers_a_stage

_REHEARSE = "`stepwatch rehearse` measures your own script"


def why_not_split(spec: JobSpec, model: Architecture) -> str | None:
    """For a job that gives its batch."""
    if subject := next((subject for subject, applies in _unmodelled(spec, model).items() if applies), None):
        return f"{subject} is not modelled; {_REHEARSE}"
    tensor, context, length = spec.tensor_parallel, spec.context_parallel, spec.sequence_length or 0
    sharing = spec.shard_size * tensor if spec.shard_size else spec.world_size // spec.pipeline_parallel
    return why_cannot_run(spec, model, sharing, "ranks that share a stage's weights") or indivisible(
        # Each rank takes an early and a late piece, to even the work.
        ("twice context_parallel,", 2 * context if context > 1 else 1, length, "tokens of a sequence"),
        ("tensor_parallel", tensor if spec.sequence_parallel else 1, length // context, "tokens of a rank"),
    )


def _unmodelled(spec: JobSpec, model: Architecture) -> dict[str, bool]:
    family, is_fsdp = model.family, spec.framework == "fsdp2"
    tensor, context, expert = spec.tensor_parallel > 1, spec.context_parallel > 1, spec.expert_parallel > 1
    windows = [layer.sliding_window for layer in model.layers if layer.sliding_window]
    has_experts = model.experts > 0
    return {
        f"model parallelism under {spec.framework}": spec.framework not in ("single", "ddp", "fsdp2"),
        f"model parallelism with {spec.sharding} under {spec.framework}": is_fsdp
        == (spec.sharding == "no_shard"),
        f"splitting a {family.name} model": family.learned_positions or family.norm == "layer",
        f"splitting the layers of {family.name}": (tensor or expert or context)
        and (
            family.every_expert
            or family.layers_differ
            or family.attention_sinks
            or family.qk_norm_spans_heads
        ),
        "splitting a model with an image encoder": bool(model.vision),
        "model parallelism with offload": spec.offload != "none",
        "LoRA on a split model": bool(spec.lora_rank) and (spec.model_parallel > 1 or expert),
        f"model parallelism with the objective {spec.objective}": spec.objective != "sft",
        f"model parallelism with {spec.optimizer}": spec.optimizer in ("adafactor", "muon", "adamw_8bit"),
        "tensor parallelism of fused projections": tensor and (family.fused_qkv or family.fused_gate_up),
        "splitting each expert (give an expert_parallel that tensor_parallel divides)": has_experts
        and bool(spec.expert_parallel % spec.tensor_parallel),
        "sequence parallelism with experts": has_experts and tensor and spec.sequence_parallel,
        f"tensor parallelism with a {spec.loss} loss": tensor and spec.loss != "standard",
        "expert parallelism without FSDP2": expert and not is_fsdp,
        f"context parallelism with {spec.attention} attention": context and spec.attention != "sdpa",
        "context parallelism with a sliding window": context
        and min(windows, default=float("inf")) <= (spec.sequence_length or 0),
    }


def parallel_assumptions(spec: JobSpec, model: Architecture) -> Iterator[str]:
    yield "not measured on a GPU: PyTorch's own model parallelism, which was checked against rehearsals"
    if spec.tensor_parallel > 1 and spec.sequence_parallel:
        yield "norms and the loss are split too, as torchtitan does it"
    elif spec.tensor_parallel > 1:
        yield "every tensor-parallel rank gathers all the logits, as with transformers' tp_plan"
    if spec.pipeline_parallel > 1:
        counts = layers_a_stage(len(model.layers), spec.pipeline_parallel)
        layers = " or ".join(map(str, sorted(set(counts))))
        schedule = "1F1B" if spec.gradient_accumulation >= spec.pipeline_parallel else "GPipe"
        yield (
            f"the {schedule} schedule with return_outputs=False, {layers} layers a stage, and "
            f"gradient_accumulation {spec.gradient_accumulation} as its number of micro-batches"
        )
    if spec.context_parallel > 1:
        yield "context parallelism is PyTorch's ring attention, which gathers keys and values"
    if spec.expert_parallel > 1:
        yield "every expert gets as many tokens; a popular expert's rank needs more"
