"""Megatron's memory against runs on eight B200s, and how it moves with the job."""

from dataclasses import replace

import pytest

from stepwatch.jobspec import JobConfig
from stepwatch.model.architecture import describe_architecture
from stepwatch.model.memory.megatron import megatron_assumptions, megatron_model_state, megatron_stages

GIB = 2**30
LLAMA_70B = {
    "model_type": "llama",
    "num_hidden_layers": 12,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
LLAMA_405B = LLAMA_70B | {
    "num_hidden_layers": 4,
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_attention_heads": 128,
    "num_key_value_heads": 16,
}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "num_hidden_layers": 4,
    "first_k_dense_replace": 1,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "vocab_size": 129280,
}
AS_MEASURED = {
    "precision": "bf16-mixed",
    "sharding": "shard_optimizer",
    "sequence_parallel": True,
    "loss": "fused",
    "cp_comm_type": "a2a",
}


def job(config, **keys):
    usual = {"world_size": 8, "micro_batch_size": 1, "gradient_accumulation": 4, "sequence_length": 4096}
    settings = tuple(({"framework": "megatron"} | AS_MEASURED | usual | keys).items())
    spec = JobConfig("job", settings=settings, architecture=describe_architecture(config)).resolve()
    return spec, spec.architecture


def peaks(config, **keys):
    return [
        stage.resting.total() + max(moment.held.total() for moment in stage.moments)
        for stage in megatron_stages(*job(config, **keys))
    ]


# Peak allocated GiB of each stage, from docs/b200 of github.com/MooreThreads/SimuMax (Apache-2.0).
@pytest.mark.parametrize(
    ("config", "keys", "measured"),
    [
        (LLAMA_70B, {"pipeline_parallel": 2}, [66.55, 62.97]),
        (LLAMA_70B, {"tensor_parallel": 8}, [28.29]),
        (LLAMA_70B, {"tensor_parallel": 2, "context_parallel": 4, "sequence_length": 131072}, [112.67]),
        (LLAMA_405B, {"tensor_parallel": 4}, [52.89]),
        (DEEPSEEK_V3, {"expert_parallel": 4, "pipeline_parallel": 2}, [71.24, 114.00]),
    ],
)
def test_each_stage_is_near_its_published_peak(config, keys, measured):
    assert [peak / GIB for peak in peaks(config, **keys)] == pytest.approx(measured, rel=0.015)


def test_a_stage_holds_a_micro_batch_for_each_stage_from_it_on():
    one, two, many = (peaks(LLAMA_70B, pipeline_parallel=4, gradient_accumulation=n) for n in (1, 2, 64))
    each = two[0] - one[0]
    assert each > 0
    assert [(more - less) / each for more, less in zip(many, one, strict=True)] == [3, 2, 1, 0]


def test_checkpointing_keeps_only_each_layers_input():
    def activations(**keys):
        (stage,) = megatron_stages(*job(LLAMA_70B, **keys))
        return next(moment.held["activations"] for moment in stage.moments if moment.name == "the loss")

    inputs = (12 + 2) * 4096 * 8192 * 2  # the last norm saves its input and its output
    assert activations(activation_checkpointing=True) == inputs < activations() / 10


@pytest.mark.parametrize(("sharding", "bytes_each"), [("no_shard", 18), ("shard_optimizer", 6 + 12 / 8)])
def test_model_state_is_that_of_megatrons_own_table(sharding, bytes_each):
    spec, model = job(LLAMA_70B, sharding=sharding)
    (state,) = megatron_model_state(replace(spec, micro_batch_size=None), model)
    assert state.total() == bytes_each * model.parameters


def test_a_tied_head_is_copied_to_the_last_stage():
    tied = LLAMA_70B | {"tie_word_embeddings": True}
    assert peaks(tied, pipeline_parallel=2) == peaks(LLAMA_70B, pipeline_parallel=2)
    assert peaks(tied) < peaks(LLAMA_70B)


def test_layers_left_over_go_to_the_middle_and_that_is_said():
    uneven = job(LLAMA_70B | {"num_hidden_layers": 14}, pipeline_parallel=4)
    assert [stage.layers for stage in megatron_stages(*uneven)] == [3, 4, 4, 3]
    assert "stages hold 3 or 4 layers, and the last holds 3" in megatron_assumptions(*uneven)


@pytest.mark.parametrize(
    "keys",
    [{"loss": "standard"}, {"attention": "eager"}, {"sequence_parallel": False}, {"precision": "fp32"}],
)
def test_what_was_not_measured_costs_more_and_is_named(keys):
    assert peaks(LLAMA_70B, tensor_parallel=2, **keys) > peaks(LLAMA_70B, tensor_parallel=2)
    assert "not measured under Megatron" in next(
        megatron_assumptions(*job(LLAMA_70B, tensor_parallel=2, **keys))
    )


@pytest.mark.parametrize(
    ("config", "keys", "why"),
    [
        (LLAMA_70B, {"lora_rank": 8}, "LoRA"),
        (LLAMA_70B, {"tensor_parallel": 16, "world_size": 16}, "does not divide the 8 key-value heads"),
        (LLAMA_70B, {"pipeline_parallel": 16, "world_size": 16}, "more than the 12 layers"),
        (LLAMA_70B, {"expert_parallel": 2}, "needs a model with experts"),
        (LLAMA_70B, {"context_parallel": 8, "sequence_length": 1000}, "does not divide the 1000 tokens"),
        (LLAMA_70B, {"context_parallel": 4, "tensor_parallel": 4, "world_size": 16}, "2 key-value heads"),
        (DEEPSEEK_V3, {"expert_parallel": 8, "pipeline_parallel": 2}, "the 4 ranks of a stage"),
    ],
)
def test_a_job_outside_the_model_gets_a_reason_and_no_peak(config, keys, why):
    assert why in megatron_stages(*job(config, **keys))
