from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.jobspec import JOB_KEYS, JobConfig, job_from_mapping
from stepwatch.model import choices
from stepwatch.model.job import JobSpec
from stepwatch.model.state import model_state_bytes, vs_ddp_ratio
from tests.model.tiny_models import TINY_MODELS

LLAMA, LLAMA_SIZE, LLAMA_ADAPTERS = TINY_MODELS["llama"], 139_440, 15_120


def job(**keys):
    return job_from_mapping(keys, Path())


def test_a_bare_job_knows_nothing():
    spec = JobConfig(name="x").resolve()
    assert spec == JobSpec("x")
    assert (model_state_bytes(spec), vs_ddp_ratio(spec), spec.micro_batch_size) == (None, None, None)


def test_every_value_key_reaches_the_spec():
    keys = {key for key, declared in JOB_KEYS.items() if not declared.config_only}
    assert keys - {field.name for field in fields(JobSpec)} == {"train_batch_size"}


@pytest.mark.parametrize(
    ("keys", "layout", "ratio"),
    [
        ({"world_size": "1"}, ("single", "no_shard"), 1),
        ({"world_size": "4"}, ("fsdp2", "full_shard"), None),
        ({"world_size": "4", "framework": "ddp"}, ("ddp", "no_shard"), 1),
        ({"world_size": "4", "sharding": "none"}, ("ddp", "no_shard"), 1),
        ({"world_size": "4", "sharding": "zero1"}, ("deepspeed", "shard_optimizer"), 0.625),
        ({"world_size": "4", "shard_size": "2"}, ("fsdp2", "hybrid_shard"), 0.5),
        ({"world_size": "4", "framework": "fsdp1"}, ("fsdp1", "full_shard"), 0.25),
        ({"world_size": "4", "tensor_parallel": "4"}, ("ddp", "no_shard"), 0.25),
        ({"framework": "fsdp1"}, ("fsdp1", "full_shard"), None),
    ],
)
def test_the_layout_is_inferred_but_a_guess_gives_no_ratio(keys, layout, ratio):
    spec = job(**keys).resolve()
    assert ((spec.framework, spec.sharding), vs_ddp_ratio(spec)) == (layout, ratio)


def test_the_trainer_fills_gaps_and_the_config_wins():
    spec = job(framework="fsdp2", optimizer="sgd").resolve(
        {"optimizer": "adam", "world_size": 4, "parameters": 1000}
    )
    assert model_state_bytes(spec) == 2000
    assert spec.given == {
        "framework",
        "sharding",
        "optimizer",
        "world_size",
        "parameters",
        "trainable_parameters",
    }


def test_a_bad_or_contradictory_claim_is_dropped_with_a_warning():
    spec = job(framework="ddp").resolve({"sharding": "zero3", "world_size": -1, "precision": "bf16"})
    assert (spec.sharding, spec.world_size, spec.precision) == ("no_shard", 1, "bf16-mixed")
    assert [warning.split()[0] for warning in spec.warnings] == ["world_size", "sharding"]


def test_a_trainer_cannot_name_a_file():
    example = Path(__file__).parents[2] / "examples/models/llama-8b.json"
    assert JobConfig("x").resolve({"model": str(example), "name": "y"}) == JobSpec("x")


def test_lora_counts_follow_from_the_trainers_model():
    spec = JobConfig("x").resolve({"model_config": LLAMA, "lora_rank": 3})
    assert (spec.parameters, spec.trainable_parameters) == (LLAMA_SIZE + LLAMA_ADAPTERS, LLAMA_ADAPTERS)
    assert model_state_bytes(spec) == 4 * LLAMA_SIZE + 16 * LLAMA_ADAPTERS


def test_lora_without_a_model_has_no_state():
    assert model_state_bytes(job(parameters="8B", lora_rank="8").resolve()) is None


def test_counts_of_another_model_are_not_mixed_in():
    spec = job(parameters="8B").resolve({"parameters": 90, "trainable_parameters": 9, "model_config": LLAMA})
    assert (spec.trainable_parameters, spec.architecture, len(spec.warnings)) == (8e9, None, 2)


def test_a_model_of_hostile_size_is_dropped():
    spec = JobConfig("x").resolve({"model_config": {**LLAMA, "num_hidden_layers": 10**9}})
    assert spec.parameters is None
    assert "num_hidden_layers" in spec.warnings[0]


JUNK = st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.lists(st.booleans(), max_size=1)
WORDS = {
    key: declared.parse for key, declared in JOB_KEYS.items() if isinstance(declared.parse, choices.Choice)
}
CLAIMS = {
    **{key: st.integers(0, 8) | JUNK for key in JOB_KEYS},
    **{key: st.sampled_from([*choice.names, "?"]) for key, choice in WORDS.items()},
    "model_config": st.sampled_from([*TINY_MODELS.values(), [], {}]),
}


@settings(max_examples=200)
@given(st.fixed_dictionaries({}, optional=CLAIMS))
def test_no_description_raises(described):
    spec = JobConfig("x").resolve(described)
    assert hash(spec) == hash(JobConfig("x").resolve(described))
    assert 0 <= (model_state_bytes(spec) or 0) <= 24 * (spec.parameters or 0)  # Megatron pads the vocabulary
    assert 0 <= (vs_ddp_ratio(spec) or 0) <= 1
