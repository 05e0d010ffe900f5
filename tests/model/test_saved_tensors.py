"""The tape against the tensors that PyTorch really saves, for a tiny model of each family."""

import pytest
from pytest import approx

from stepwatch.jobspec import JobConfig
from stepwatch.model.architecture import FAMILIES
from stepwatch.model.memory.attention import Batch
from stepwatch.model.memory.blocks import blocks_of
from tests.support.programs import require_module

SEQUENCES, LENGTH = 2, 48
SIZES = {"hidden_size": 64, "num_attention_heads": 4, "vocab_size": 99, "pad_token_id": 0, "use_cache": False}
MODERN = {"intermediate_size": 160, "num_key_value_heads": 2, "head_dim": 16}
ROUTING = {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0}
EXPERTS = {
    **MODERN,
    **ROUTING,
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 8),
    "moe_intermediate_size": 160,
    "shared_expert_intermediate_size": 128,
}
LATENT = {
    **ROUTING,
    "intermediate_size": 160,
    "n_routed_experts": 8,
    "moe_intermediate_size": 96,
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
}
GEMMA4 = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 99, "global_head_dim": 32}
# Dropout is off, as a CPU saves its mask in another type.
OWN_SIZES = {
    "gpt2": {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0},
    "gpt-sw3": {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0},
    "gpt_neox": {"intermediate_size": 256},
    "bert": {"intermediate_size": 256, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
    "gemma4_text": {
        **MODERN,
        **GEMMA4,
        "num_experts": 8,
        "top_k_experts": 2,
        "moe_intermediate_size": 96,
        "enable_moe_block": True,
    },
    "gemma4_unified_text": {**MODERN, **GEMMA4, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "llama4_text": {**EXPERTS, "intermediate_size_mlp": 128},
    "seed_oss": {**MODERN, "attention_dropout": 0.0, "residual_dropout": 0.0},
}
# Linear attention has no memory model. The last has the layers of phi3, and towers that are slow to build.
LEFT_OUT = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "phi4_multimodal")
MODELLED = [name for name, family in FAMILIES.items() if not family.unmodelled and name not in LEFT_OUT]


def sizes_of(name):
    family = FAMILIES[name]
    if family.masked_lm:
        return OWN_SIZES["bert"]
    if family.latent_attention:
        return LATENT
    if "_vl" in name:  # its rotary table is in three sections
        return {**EXPERTS, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
    return OWN_SIZES.get(name, EXPERTS if family.experts else MODERN)


def saved_bytes(config, precision, lora_rank):
    import peft
    import torch
    import transformers

    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    model = transformers.AutoModel.from_config(config, attn_implementation="eager", dtype=dtype).train()
    if lora_rank:
        model = peft.get_peft_model(model, peft.LoraConfig(r=lora_rank, target_modules="all-linear"))
    weights, storages = {weight.untyped_storage().data_ptr() for weight in model.parameters()}, {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(input_ids=torch.randint(99, (SEQUENCES, LENGTH)))
    return sum(storage.nbytes() for address, storage in storages.items() if address not in weights)


def kept_bytes(config, precision, lora_rank):
    keys = {
        "model_config": config.to_dict(),
        "precision": precision,
        "attention": "eager",
        "lora_rank": lora_rank,
    }
    spec = JobConfig(name="tiny").resolve(keys)
    layers = blocks_of(spec, spec.architecture, Batch(SEQUENCES, LENGTH, "eager"))[1:-1]
    return sum(layer.profile.kept.total() for layer in layers)


CASES = [(family, "bf16-true", 0) for family in MODELLED]
CASES += [(family, "fp32", 0) for family in MODELLED]
CASES += [(family, "bf16-true", 4) for family in ("llama", "phi3", "gemma3_text", "gpt_neox")]


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads wait for each other far longer than such small products take."""
    require_module("peft")
    import torch

    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


@pytest.mark.parametrize(("family", "precision", "lora_rank"), CASES)
def test_a_layer_keeps_what_pytorch_saves(family, precision, lora_rank):
    from transformers import AutoConfig

    sizes = {**SIZES, **sizes_of(family)}
    two, three = (AutoConfig.for_model(family, num_hidden_layers=count, **sizes) for count in (2, 3))
    kept_two, kept_three = (kept_bytes(each, precision, lora_rank) for each in (two, three))
    added = saved_bytes(three, precision, lora_rank) - saved_bytes(two, precision, lora_rank)
    assert kept_three - kept_two == approx(added, rel=0.02)
