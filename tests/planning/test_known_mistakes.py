"""Mistakes that users of other planners have reported."""

import pytest
from pytest import approx

from tests.planning.jobs import LLAMA, SFT

LARGE = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
EXPERTS = {
    **LLAMA,
    "model_type": "qwen3_moe",
    "num_experts": 16,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 512,
}


def test_70b_in_16_bits_is_141_gb_whatever_dtype_the_config_names(plan):
    for dtype in ("bfloat16", "float32"):
        model = {**LLAMA, **LARGE, "dtype": dtype}
        found = plan(model=model, precision="bf16-true", micro_batch_size=1, sequence_length=8)
        assert found["components"]["weights"] == approx(141.1e9, rel=1e-3)


def test_a_dtype_with_no_precision_is_pointed_out(plan):
    assert "bfloat16 (141.1 GB" in " ".join(
        plan(model={**LLAMA, **LARGE, "dtype": "bfloat16"})["assumptions"]
    )


def test_full_offload_still_needs_activations_and_buffers(plan):
    found = plan(**{**SFT, "framework": "deepspeed"}, sharding="zero3", offload="all")
    assert found["model_state_bytes"] == 0
    assert found["components"]["activations"] > 10e9
    assert found["components"]["gathered_parameters"] > 0
    assert found["host_bytes"] > 12 * found["parameters"] / 8


def test_expert_width_and_top_k_decide_activations(plan):
    def activations(**sizes):
        job = {**SFT, "model": {**EXPERTS, **sizes}, "precision": "bf16-true", "micro_batch_size": 8}
        return plan(**job)["components"]["activations"]

    assert activations(intermediate_size=64) == activations()
    assert activations(num_experts=32) == approx(activations(), rel=0.01)
    assert activations(num_experts_per_tok=8) > 1.2 * activations()
    assert activations(moe_intermediate_size=4096) > 1.2 * activations()


def test_sizes_in_text_config_are_found_and_never_made_up(plan, run):
    whole = plan(**SFT)
    nested = {"model_type": "llava", "text_config": LLAMA}
    assert (
        plan(**{**SFT, "model": nested}, parameters=whole["parameters"])["components"] == whole["components"]
    )
    result = run(model={"model_type": "mistral3", "text_config": {"model_type": "mistral"}})
    assert result.exit_code == 2
    assert "hidden_size" in result.output


def test_an_unknown_model_type_gets_a_verdict_only_once_its_count_is_confirmed(plan):
    novel = {**SFT, "model": {**LLAMA, "model_type": "novel"}, "gpu": "H100"}
    assert plan(**novel)["verdict"] is None
    found = plan(**novel, parameters="8B")
    assert found["components"] == plan(**SFT)["components"]
    assert "nearest kin, llama" in found["warnings"][0]


LLAMA_7B = {**LLAMA, "intermediate_size": 11008, "num_key_value_heads": 32, "vocab_size": 32000}


@pytest.mark.parametrize(
    ("model", "sharding", "gpu", "fix"),
    [
        (LLAMA, "zero3", "3090", {"offload": "all"}),
        (LLAMA_7B, "zero2", "V100-32GB", {"sharding": "zero3"}),
        ({**LLAMA_7B, "vocab_size": 151936}, "zero2", "A100-40GB", {"sharding": "zero3"}),
    ],
)
def test_zero_runs_out_in_the_optimizers_step_though_its_model_state_fits(
    model, sharding, gpu, fix, plan, run
):
    job = {**SFT, "model": model, "framework": "deepspeed", "sharding": sharding, "sequence_length": 512}
    job |= {"precision": "fp16", "activation_checkpointing": True, "gpu": gpu}
    found = plan(**job)
    assert (found["verdict"] != "fits", found["peak_phase"]) == (True, "optimizer")
    assert found["verdict"] == "does_not_fit" or "may run out of memory" in run(**job).output
    assert plan(**job | fix)["verdict"] == "fits"
