import pytest
from pytest import approx

from stepwatch.jobspec import JobConfig
from stepwatch.model.flop import flop_per_token
from tests.model.tiny_models import GROUPED, TINY_MODELS
from tests.support.programs import require_module

GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024}
LENGTH = 12  # within every tiny model's window, as eager attention multiplies masked scores too


def flop(config, **keys):
    return flop_per_token(JobConfig("x").resolve({"model_config": config, "sequence_length": LENGTH, **keys}))


def test_gpt2_is_near_the_counted_step():
    assert 8 * 1024 * flop({**GPT2, "vocab_size": 50257}, sequence_length=1024) == approx(7.154e12, rel=0.03)


COUNTED = ("llama", "llama-biased-tied", "mixtral", "qwen2-moe", "gemma3-text", "gpt2", "bert", "deepseek-v3")
GEMMA4 = {
    **GROUPED,
    "model_type": "gemma4_text",
    "head_dim": 10,
    "global_head_dim": 20,
    "hidden_size_per_layer_input": 6,
    "vocab_size_per_layer_input": 101,
}
MODELS = {
    **{name: TINY_MODELS[name] for name in COUNTED},
    "gpt-oss": {**GROUPED, "model_type": "gpt_oss", "num_local_experts": 6},
    "glm4-moe": {**GROUPED, "model_type": "glm4_moe", "n_routed_experts": 8, "num_experts_per_tok": 2},
    "gemma4": {**GEMMA4, "num_kv_shared_layers": 1, "use_double_wide_mlp": True},
    "gemma4-moe": {
        **GEMMA4,
        "attention_k_eq_v": True,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        "moe_intermediate_size": 20,
    },
    # transformers runs every expert on every token, which is the model's cost only if all are chosen.
    "llama4": {
        **GROUPED,
        "model_type": "llama4_text",
        "intermediate_size_mlp": 36,
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "interleave_moe_layer_step": 2,
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_pytorch_counts_the_same(name):
    require_module("transformers")
    import torch
    import transformers
    from torch.utils.flop_counter import FlopCounterMode

    routing = {"n_group": 1, "topk_group": 1} if name == "deepseek-v3" else {}
    config = transformers.AutoConfig.for_model(**MODELS[name], **routing)
    kind = transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    model = kind.from_config(config, attn_implementation="eager", experts_implementation="eager")
    tokens = torch.arange(1, LENGTH + 1)[None]
    with FlopCounterMode(display=False) as counter:
        model(tokens, labels=tokens).loss.backward()
    assert flop(MODELS[name]) * LENGTH == approx(counter.get_total_flops(), rel=1e-3)


def test_a_window_caps_the_attention_term():
    sliding = {**TINY_MODELS["mistral"], "sliding_window": 16}
    assert flop(sliding, sequence_length=4096) == flop(sliding, sequence_length=16)
    assert flop(sliding, sequence_length=16) - flop(sliding, sequence_length=15) == 12 * 7 * 48


def test_only_the_full_layers_of_a_hybrid_cost_more_with_length():
    hybrid = {**GROUPED, "model_type": "qwen3_5_text", "head_dim": 10, "full_attention_interval": 3}
    assert flop(hybrid, sequence_length=16) - flop(hybrid, sequence_length=15) == 12 * 2 * 4 * 10


def test_a_frozen_weight_costs_four_and_an_adapter_six():
    llama, attention, adapters = TINY_MODELS["llama"], 12 * 7 * 48 * LENGTH, 15_120
    weights = (flop(llama) - attention) / 6
    assert flop(llama, lora_rank=3) == 4 * weights + 6 * adapters + attention
    assert flop(llama, trainable_parameters=0) == 4 * weights + attention


def test_a_stated_figure_wins_and_a_count_alone_gives_none():
    assert flop(TINY_MODELS["llama"], flop_per_token=5e9) == 5e9
    assert flop(None, parameters=8e9) is flop(TINY_MODELS["llama"], sequence_length=None) is None
