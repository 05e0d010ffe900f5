"""Megatron Core: its schedules, its groups, and what its models say of themselves."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Groups, Subject, is_a, ranks_of
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.inputs import main_input
from stepwatch.client.pytorch.patching import Function
from stepwatch.client.pytorch.stored import has_type, plain, stored, weights_of
from stepwatch.client.safety.faults import optional

_SCHEDULES = "megatron.core.pipeline_parallel.schedules"
_AXES = ("tensor", "pipeline", "context", "expert")


def install(hooks: Hooks) -> None:
    pipelines, wrap = hooks.pipelines, partial(hooks.wrap, "megatron")

    def enter_schedule(_: object, kwargs: dict[str, Any]) -> None:
        if (model := kwargs.get("model")) is not None:
            pipelines.hold(model if has_type(model, list) else [model])

    def enter_forward(args: tuple[Any, ...], _: object) -> Function:
        """The schedule hands a stage its activations apart from the call, as (length, rows, width)."""
        with optional("a pipeline's stages"):
            pipelines.received, received = None, main_input(args[4])
            if received is not None and (received := plain(received)).dim() == 3:
                pieces = args[6].tensor_model_parallel_size if args[6].sequence_parallel else 1
                pipelines.received = received.shape[1], received.shape[0] * pieces
        return note_loss

    def note_loss(_depth: int, result: Any) -> None:
        """The last stage gives it, and the schedule frees its memory before backward."""
        output = result[0] if type(result) is tuple and result else None
        output = output[0] if type(output) is list and output else output
        if has_type(output, torch.Tensor) and not plain(output).dim() and plain(output).requires_grad:
            hooks.updates.losses.note(output)

    wrap(f"{_SCHEDULES}:custom_backward", hooks.enter_backward)
    wrap(f"{_SCHEDULES}:forward_step", enter_forward)
    wrap(f"{_SCHEDULES}:forward_backward_pipelining_with_interleaving", enter_schedule)
    wrap(f"{_SCHEDULES}:forward_backward_pipelining_without_interleaving", enter_schedule)


def _parallel_state() -> Any:
    state = sys.modules.get("megatron.core.parallel_state")
    return state if state and state.model_parallel_is_initialized() else None


def groups(subject: Subject) -> Groups | None:
    if (state := _parallel_state()) is None:
        return None
    names = {axis: f"get_{axis}{'' if axis == 'context' else '_model'}_parallel_group" for axis in _AXES}
    return {axis: ranks_of(getattr(state, name)()) for axis, name in names.items()}


def has_unknown_pieces(subject: Subject) -> bool | None:
    if not (subject.has_marked_pieces and _parallel_state()):
        return None
    is_sharded = subject.fsdp2_groups or any(is_a(tensor, "torch", "DTensor") for tensor in subject.tensors)
    return subject.is_split and bool(is_sharded or subject.engine)


def shards(subject: Subject) -> dict[int, int]:
    """By a weight's id: how many ranks each hold a different piece of its size."""
    state = _parallel_state()
    if state is None:
        return {}
    marked = (each for each in subject.tensors if stored(each, "tensor_model_parallel"))
    pieces = dict.fromkeys(map(id, marked), subject.size("tensor"))
    for layer in subject.find("megatron", "MoELayer"):
        for weight in weights_of(layer.experts):
            is_cut = plain(weight).dim() > 1 or id(weight) in pieces
            cuts = state.get_expert_tensor_parallel_world_size() if is_cut else 1
            pieces[id(weight)] = subject.size("expert") * cuts
    return pieces


def _model_config(subject: Subject) -> dict[str, object]:
    """The whole GPT, as the Hugging Face family that has the same matrices."""
    model: Any = next(iter(subject.find("megatron", "GPTModel")), None)
    family = model is not None and _family(model)
    if not family:
        return {}
    config = model.config
    learns_positions = model.position_embedding_type == "learned_absolute"
    keys = {
        "model_type": family,
        "library": "megatron",
        "vocab_size": model.vocab_size,
        "hidden_size": config.hidden_size,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": config.num_attention_heads,
        "num_key_value_heads": config.num_query_groups,
        "head_dim": config.kv_channels,
        "intermediate_size": config.ffn_hidden_size,
        "max_position_embeddings": model.max_sequence_length if learns_positions else 1,
        "tie_word_embeddings": model.share_embeddings_and_output_weights,
    }
    if config.num_moe_experts:
        keys["num_experts"], keys["num_experts_per_tok"] = config.num_moe_experts, config.moe_router_topk
        keys["intermediate_size"], keys["sliding_window"] = config.moe_ffn_hidden_size, None
    return {"model_config": keys}


def _family(model: Any) -> str | None:
    config = model.config
    unusual = (
        "multi_latent_attention",
        "mtp_num_layers",
        "window_size",
        "heterogeneous_block_specs",
        "experimental_attention_variant",
        "attention_output_gate",
        "moe_shared_expert_intermediate_size",
        "moe_latent_size",
    )
    if any(getattr(config, name, None) for name in unusual):
        return None
    if config.num_moe_experts:
        return "mixtral" if config.gated_linear_unit and config.moe_layer_freq == 1 else None
    if config.gated_linear_unit:
        return "llama"
    return "gpt2" if model.position_embedding_type == "learned_absolute" else "gpt_neox"


def _training(subject: Subject) -> dict[str, object]:
    keys: dict[str, object] = {}
    for model in subject.find("megatron", "GPTModel")[:1]:
        keys["activation_checkpointing"] = model.config.recompute_granularity == "full"
        keys["sequence_parallel"] = model.config.sequence_parallel
        # Only Transformer Engine's fusion does without the fp32 copy of the logits.
        if model.config.cross_entropy_loss_fusion and model.config.cross_entropy_fusion_impl == "te":
            keys["loss"] = "fused"
        if model.config.cp_comm_type == "a2a":
            keys["cp_comm_type"] = "a2a"
    for wrapper in subject.find("megatron", "DistributedDataParallel")[:1]:
        is_sharded = wrapper.ddp_config.use_distributed_optimizer
        keys.update(framework="ddp", sharding="shard_optimizer" if is_sharded else "no_shard")
        if wrapper.config.bf16 or wrapper.config.fp16:  # its optimizer keeps fp32 copies
            keys["precision"] = "bf16-mixed" if wrapper.config.bf16 else "fp16-mixed"
    return keys


PROBES = (_model_config, _training)
