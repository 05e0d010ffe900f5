"""Whatever the keys, no two figures of one plan contradict each other."""

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from stepwatch.jobspec import JobConfig, job_from_mapping
from stepwatch.model import choices
from stepwatch.parsing.errors import ConfigError
from stepwatch.planning.as_json import plan_as_json
from stepwatch.planning.plan import make_plan
from stepwatch.planning.target import Target
from tests.support.programs import ROOT

MODELS = ROOT / "benchmarks/memory/models"
SIZES = st.sampled_from([1, 2, 4])
JOBS = st.fixed_dictionaries(
    {
        "model": st.sampled_from(
            ["llama-3.2-1b.json", "llama-3.1-8b.json", "qwen3-30b-a3b.json", "gpt2.json"]
        ),
        "framework": st.sampled_from(choices.FRAMEWORK.names),
        "world_size": st.sampled_from([1, 16, 64]),
        "micro_batch_size": SIZES,
        "sequence_length": st.sampled_from([64, 1024]),
    },
    optional={
        "parameters": st.sampled_from(["100M", "1.3B", "8B", "8.7B", "70B"]),
        "offload": st.sampled_from(choices.OFFLOAD.names),
        "precision": st.sampled_from(choices.PRECISION.names),
        "optimizer": st.sampled_from(choices.OPTIMIZER.names),
        "activation_checkpointing": st.booleans(),
        "gradient_accumulation": SIZES,
    },
)
MORE_KEYS = st.dictionaries(
    st.sampled_from([f"{axis}_parallel" for axis in ("tensor", "pipeline", "context", "expert")]),
    SIZES,
    max_size=2,
) | st.fixed_dictionaries(
    {},
    optional={
        "sharding": st.sampled_from(["no_shard", "shard_optimizer", "shard_grad_op", "full_shard"]),
        "lora_rank": st.just(16),
        "base_weights": st.sampled_from(choices.BASE_WEIGHTS.names),
        "objective": st.sampled_from(choices.OBJECTIVE.names),
    },
)


def job_of(keys) -> JobConfig | None:
    try:
        return job_from_mapping(keys, MODELS)
    except ConfigError:
        return None


@settings(max_examples=250, derandomize=True, deadline=None, phases=[Phase.generate])
@given(JOBS, MORE_KEYS)
@pytest.mark.slow
def test_the_peak_covers_the_model_state_and_a_verdict_covers_both(keys, more):
    job = job_of(keys | more)
    assume(job)
    found = plan_as_json(make_plan(job, None))
    if (peak := found["peak_allocated_bytes"]) is None:
        return
    assert (found["model_state_bytes"] or 0) <= peak < found["device_bytes"]["low"]
    assert found["device_bytes"]["low"] <= found["device_bytes"]["high"]
    assert peak == sum(found["components"].values()) == max(found["phase_peak_bytes"].values())
    assert min(found["components"].values()) >= 0
    assert peak == max(stage["peak_allocated_bytes"] for stage in found["stages"])


@settings(max_examples=30, derandomize=True, deadline=None, phases=[Phase.generate])
@given(JOBS, MORE_KEYS, st.sampled_from([8, 24, 80]))
def test_nothing_is_said_to_fit_whose_own_plan_does_not(keys, more, gibibytes):
    job, gpu = job_of(keys | more), Target("card", gibibytes * 2**30)
    assume(job)
    found = plan_as_json(make_plan(job, gpu))
    if found["verdict"] in ("fits", "tight"):
        assert (found["model_state_bytes"] or 0) <= gpu.memory_bytes
    for advice in filter(None, (*found["changes"], *(found["layouts"] or ()), found["fewest_gpus_plan"])):
        again = plan_as_json(make_plan(job_from_mapping(keys | more | advice["keys"], MODELS), None))
        assert again["peak_allocated_bytes"] == advice["peak_allocated_bytes"]
        assert again["device_bytes"]["high"] <= gpu.memory_bytes
