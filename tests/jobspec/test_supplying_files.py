import json

import pytest
import yaml

from stepwatch.jobspec import job_from_mapping
from stepwatch.parsing.errors import ConfigError
from tests.model.tiny_models import TINY_MODELS

LLAMA = json.dumps(TINY_MODELS["llama"], indent=1)
AUTO = {
    "bf16": {"enabled": "auto"},
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto", "stage3_prefetch_bucket_size": "auto"},
}


@pytest.fixture
def resolve(folder):
    def write_and_resolve(deepspeed=None, accelerate=None, model_text=LLAMA, **keys):
        (folder / "config.json").write_text(model_text)
        if deepspeed:
            (folder / "ds.json").write_text(json.dumps(deepspeed))
            keys.setdefault("deepspeed_config", "ds.json")
        if accelerate:
            (folder / "launch.yaml").write_text(yaml.safe_dump({"num_processes": 8, **accelerate}))
            keys["accelerate_config"] = "launch.yaml"
        return job_from_mapping({"model": ".", **keys}, folder).resolve()

    return write_and_resolve


def fsdp(**options):
    return {
        "distributed_type": "FSDP",
        "fsdp_config": {f"fsdp_{key}": value for key, value in options.items()},
    }


def picked(spec, expected):
    return {key: getattr(spec, key) for key in expected}


def test_a_hub_name_is_found_in_the_local_cache(resolve, folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(folder))
    repository = folder / "models--lab--tiny"
    for path, content in {
        "refs/main": "b",
        "snapshots/a/config.json": "{}",
        "snapshots/b/config.json": LLAMA,
    }.items():
        (repository / path).parent.mkdir(parents=True)
        (repository / path).write_text(content)
    assert resolve(model="lab/tiny").parameters == 139_440
    with pytest.raises(ConfigError, match="nothing is downloaded"):
        resolve(model="lab/other")


def test_edited_json_reads_as_meant(resolve):
    edited = "\ufeff// mine\n" + LLAMA.replace("\n}", ', "url": "a//b,]", /* c */\n}')
    assert resolve(model_text=edited) == resolve()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LLAMA.replace("80", "-80"), "config.json:3: intermediate_size: -80 is not"),
        (LLAMA.replace("intermediate", "hidden"), "config.json:3: hidden_size: repeated key"),
        (LLAMA.replace("80", "eighty"), "config.json:3: not valid JSON"),
        ("[]", "expected a JSON object"),
        pytest.param("[" * 100_000, "32 levels", id="deep"),
    ],
)
def test_a_bad_model_file_gives_its_line(resolve, text, message):
    with pytest.raises(ConfigError, match=message):
        resolve(model_text=text)


@pytest.mark.parametrize(
    ("deepspeed", "expected"),
    [
        ({"train_batch_size": 32}, {"sharding": "no_shard", "precision": "fp32", "micro_batch_size": 8}),
        ({"train_batch_size": 32, "gradient_accumulation_steps": 4}, {"micro_batch_size": 2}),
        ({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 1}, {"gradient_accumulation": 8}),
        ({"train_batch_size": 30}, {"micro_batch_size": None}),
        ({"zero_optimization": {"stage": 2, "cpu_offload": True}}, {"offload": "optimizer"}),
        ({"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}, {"offload": "none"}),
        ({"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}}, {"offload": "parameters"}),
        (
            {"zero_optimization": {"stage": 3, "mics_shard_size": 2}},
            {"sharding": "hybrid_shard", "shard_size": 2},
        ),
        ({"zero_optimization": {"allgather_bucket_size": 2e8}}, {"allgather_bucket_size": 200_000_000}),
        (
            {"fp16": {"enabled": True}, "optimizer": {"type": "Lamb"}},
            {"precision": "fp16-mixed", "optimizer": "lamb"},
        ),
    ],
)
def test_deepspeed_supplies_keys(resolve, deepspeed, expected):
    assert picked(resolve(deepspeed, world_size="4"), expected) == expected


def test_an_unsettled_auto_names_the_keys_to_add(resolve):
    with pytest.raises(ConfigError, match=r"ds.json:1: bf16.enabled: .* add precision, micro_batch_size to"):
        resolve(AUTO)


def test_the_job_the_model_and_accelerate_settle_auto(resolve):
    launcher = {
        "distributed_type": "DEEPSPEED",
        "mixed_precision": "bf16",
        "deepspeed_config": {"deepspeed_config_file": "ds.json"},
    }
    spec = resolve(AUTO, launcher, micro_batch_size="2", deepspeed_config=None)
    assert (spec.sharding, spec.precision, spec.world_size) == ("full_shard", "bf16-mixed", 8)
    assert (spec.reduce_bucket_size, spec.prefetch_bucket_size) == (2304, 2073)


MESH = {f"parallelism_config_{name}_size": 2 for name in ("dp_replicate", "dp_shard", "tp")}


@pytest.mark.parametrize(
    ("accelerate", "expected"),
    [
        (
            {"distributed_type": "MULTI_GPU", "mixed_precision": "no"},
            {"framework": "ddp", "precision": "fp32"},
        ),
        (fsdp(sharding_strategy=3), {"framework": "fsdp1", "sharding": "no_shard"}),
        (fsdp(reshard_after_forward="SHARD_GRAD_OP"), {"sharding": "shard_grad_op"}),
        (fsdp(version=2, reshard_after_forward=False), {"framework": "fsdp2", "sharding": "shard_grad_op"}),
        (
            fsdp(offload_params=True, activation_checkpointing=True),
            {"offload": "all", "activation_checkpointing": True},
        ),
        ({**fsdp(sharding_strategy="HYBRID_SHARD"), "num_machines": 2}, {"shard_size": 4}),
        ({**fsdp(version=2), "parallelism_config": MESH}, {"shard_size": 2, "tensor_parallel": 2}),
        (
            {
                "distributed_type": "DEEPSPEED",
                "deepspeed_config": {"zero_stage": 1, "offload_optimizer_device": "cpu"},
            },
            {"framework": "deepspeed", "sharding": "shard_optimizer", "offload": "optimizer"},
        ),
    ],
)
def test_accelerate_supplies_keys(resolve, accelerate, expected):
    assert picked(resolve(accelerate=accelerate), expected) == expected


def test_a_key_of_the_job_wins_over_a_file(resolve):
    spec = resolve(accelerate=fsdp(version=2), framework="ddp", world_size="2")
    assert (spec.framework, spec.sharding, spec.world_size) == ("ddp", "no_shard", 2)
    assert "launch.yaml is ignored" in spec.warnings[0]
