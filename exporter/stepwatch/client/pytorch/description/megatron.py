"""What Megatron Core's models say of themselves."""

from __future__ import annotations

from typing import Any

from stepwatch.client.pytorch.description import place
from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.stored import plain, stored, weights_of


def shards(subject: Subject) -> dict[int, int]:
    """By a weight's id: how many ranks each hold a different piece of its size."""
    state = place.megatron()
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


def model_config(subject: Subject) -> dict[str, object]:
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


def training(subject: Subject) -> dict[str, object]:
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
