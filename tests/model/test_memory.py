from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.memory.rows import FOLDER
from stepwatch.jobspec import JobConfig, job_from_mapping
from stepwatch.model import choices
from stepwatch.model.architecture import FAMILIES
from stepwatch.model.memory import predict

BASE = {
    "model": "models/llama-3.1-8b.json",
    "micro_batch_size": 1,
    "sequence_length": 4096,
    "precision": "bf16",
}
SHARDED = {"framework": "fsdp2", "sharding": "full_shard", "world_size": 8}


def plan(**keys):
    return predict(
        job_from_mapping({key: str(value) for key, value in {**BASE, **keys}.items()}, FOLDER).resolve()
    )


@pytest.mark.parametrize(
    "change",
    [
        {"loss": "fused"},
        {"loss": "chunked"},
        {"optimizer": "adamw_8bit"},
        {"offload": "all"},
        {"lora_rank": 16, "framework": "fsdp1"},
        {"framework": "deepspeed", "offload": "optimizer", "reduce_bucket_size": 1e7},
    ],
)
def test_what_was_not_measured_saves_memory_and_is_listed(change):
    before, after = plan(**SHARDED), plan(**{**SHARDED, **change})
    assert after.peak.allocated_bytes < before.peak.allocated_bytes
    assert set(after.assumptions) > set(before.assumptions)


def test_zero_3_keeps_the_tensors_under_its_persistence_threshold_whole():
    def gathered(threshold):
        keys = {**SHARDED, "framework": "deepspeed", "param_persistence_threshold": threshold}
        return plan(**keys).peak.components["gathered_parameters"]

    norms, key_and_value = (2 * 32 + 1) * 4096, 4096 * 1024
    assert gathered(4096) - gathered(4095) == 2 * norms
    assert gathered(key_and_value) - gathered(4096) == 2 * 32 * 2 * key_and_value
    assert gathered(1e9) == 2 * 8_030_261_248


def test_offload_needs_host_memory_for_what_left_the_gpu():
    offloaded = plan(**{**SHARDED, "framework": "deepspeed", "offload": "all"})
    assert offloaded.host_bytes == pytest.approx(8.03e9 * 20 / 8, rel=0.01)
    assert plan(**SHARDED).host_bytes is None


SIZE = st.integers(1, 300)
MODELS = st.fixed_dictionaries(
    {
        "model_type": st.sampled_from(list(FAMILIES)),
        "num_hidden_layers": st.integers(1, 5),
        "num_experts_per_tok": st.just(1),
        "hidden_size": st.integers(8, 300),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), st.integers(1, 8)),
        **dict.fromkeys(("vocab_size", "intermediate_size", "num_experts", "max_position_embeddings"), SIZE),
        **dict.fromkeys(("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"), SIZE),
        "shared_expert_intermediate_size": SIZE,
    }
)
CHOICES = ("framework", "sharding", "offload", "precision", "optimizer", "attention", "loss")
JOBS = st.fixed_dictionaries(
    {
        "model_config": MODELS,
        **{key: st.sampled_from(getattr(choices, key.upper()).names) for key in CHOICES},
        **dict.fromkeys(("micro_batch_size", "sequence_length", "gradient_accumulation"), SIZE),
        "world_size": st.sampled_from([1, 2, 8]),
        "shard_size": st.sampled_from([1, 2]),
        "lora_rank": st.sampled_from([0, 4]),
        "activation_checkpointing": st.booleans(),
    }
)


@given(JOBS)
def test_any_job_gets_a_sane_peak_that_grows_with_the_batch_or_a_reason(keys):
    spec = JobConfig(name="any").resolve(keys)
    prediction = predict(spec)
    assert (prediction.peak is None) == bool(prediction.why_no_peak)
    if peak := prediction.peak:
        assert min(peak.components.values()) >= 0
        assert peak.allocated_bytes == peak.phase_bytes[peak.phase] == max(peak.phase_bytes.values())
        assert peak.allocated_bytes < peak.device_low_bytes < peak.device_high_bytes
        doubled = predict(replace(spec, micro_batch_size=2 * spec.micro_batch_size))
        assert doubled.peak.allocated_bytes >= peak.allocated_bytes
