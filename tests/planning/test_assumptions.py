"""No verdict rests on something that the plan does not say."""

import json

import pytest

from stepwatch.jobspec import JOB_KEYS, job_from_mapping
from stepwatch.model.memory import predict
from tests.planning.jobs import LLAMA, MODEL, SFT
from tests.support.programs import ROOT

SHAPE = {"model": MODEL, "micro_batch_size": 1, "sequence_length": 4096}
MEGATRON = SHAPE | {"framework": "megatron", "world_size": 8, "tensor_parallel": 2, "context_parallel": 2}
BERT = json.loads((ROOT / "benchmarks/memory/models/bert-base.json").read_text())


def test_megatron_has_its_own_defaults(plan):
    own = {
        "sharding": "no_shard",
        "sequence_parallel": False,
        "loss": "standard",
        "precision": "fp32",
        "cp_comm_type": "p2p",
    }
    bare = plan(**MEGATRON, gpu="H100")
    assert own.items() <= bare["defaults"].items()
    assert bare["peak_allocated_bytes"] == plan(**MEGATRON | own)["peak_allocated_bytes"]
    assert bare["model_state_bytes"] == pytest.approx(16 * bare["parameters"] / 2, rel=0.001)
    lean = {"precision": "bf16", "sharding": "zero1", "sequence_parallel": True, "loss": "fused"}
    assert (bare["verdict"], plan(**MEGATRON | lean, gpu="H100")["verdict"]) == ("tight", "fits")


@pytest.mark.parametrize(
    "keys",
    [
        SHAPE,
        SHAPE | {"lora_rank": 8, "base_weights": "nf4"},
        SHAPE | {"framework": "fsdp2", "world_size": 8, "tensor_parallel": 2},
        SHAPE | {"framework": "deepspeed", "world_size": 8},
        SHAPE | {"world_size": 8, "deepspeed_config": {"train_micro_batch_size_per_gpu": 1}},
        MEGATRON,
    ],
)
def test_the_defaults_are_in_the_text_and_giving_them_changes_nothing(run, plan, keys):
    found, text = plan(**keys), " ".join(run(**keys).output.split())
    defaults = found["defaults"]
    assert {"precision", "optimizer", "attention", "loss", "activation_checkpointing"} <= defaults.keys()
    assert not defaults.keys() & keys.keys()
    assert [key for key, value in defaults.items() if f"{key} {value}".lower() not in text] == []
    again = plan(**keys | defaults)
    assert (again["peak_allocated_bytes"], again["defaults"]) == (found["peak_allocated_bytes"], {})


@pytest.mark.parametrize(
    "keys", [SFT, SFT | {"lora_rank": 8}, SFT | {"framework": "deepspeed"}, MEGATRON | {"precision": "bf16"}]
)
def test_a_key_that_is_not_listed_has_no_bearing_on_the_peak(plan, keys):
    found = plan(**keys)
    unlisted = {key: found["job"][key] for key in JOB_KEYS.keys() - keys.keys() - found["defaults"].keys()}
    others = {key: not value for key, value in unlisted.items() if isinstance(value, bool)}
    others |= {key: 1000 for key in unlisted if key.endswith(("bucket_size", "threshold", "distance"))}
    others |= {
        key: each for key, each in {"lora_dropout": 0.5, "cp_comm_type": "a2a"}.items() if key in unlisted
    }
    assert others
    assert plan(**keys | others)["peak_allocated_bytes"] == found["peak_allocated_bytes"]


def test_a_recipes_defaults_are_among_them(plan, folder):
    (folder / "sft.yaml").write_text(f"model_name_or_path: {MODEL}\npacking: true\nmax_length: 512\n")
    defaults = plan(config="sft.yaml")["defaults"]
    assert (defaults["micro_batch_size"], "sequence_length" in defaults) == (8, False)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (BERT, "BertForSequenceClassification"),
        (BERT, "BertForQuestionAnswering"),
        (BERT, "BertModel"),
        (LLAMA, "LlamaForTokenClassification"),
        (LLAMA, "RewardModel"),
    ],
)
def test_a_head_that_is_not_modelled_gets_no_peak(plan, config, name):
    found = plan(**SFT | {"model": config | {"architectures": [name]}}, gpu="H100")
    assert (found["peak_allocated_bytes"], found["verdict"]) == (None, None)
    assert f"the head of '{name}' is not modelled" in found["assumptions"][0]
    assert found["model_state_bytes"]


def test_a_classifier_has_neither_the_output_matrix_nor_its_flop(plan):
    whole = plan(**SFT)
    found = plan(**SFT | {"model": LLAMA | {"architectures": ["LlamaForSequenceClassification"]}})
    output = LLAMA["vocab_size"] * LLAMA["hidden_size"]
    assert found["parameters"] == whole["parameters"] - output
    assert found["flop_per_token"] == whole["flop_per_token"] - 6 * output


@pytest.mark.parametrize("written", ["[q_proj, v_proj]", "\n      - q_proj\n      - v_proj", "q_proj,v_proj"])
def test_lora_targets_may_be_a_list_in_yaml(plan, folder, written):
    job = f"jobs:\n  - name: a\n    model: {MODEL}\n    lora_rank: 8\n    lora_targets: {written}\n"
    (folder / "jobs.yaml").write_text(job)
    assert plan(config="jobs.yaml")["trainable_parameters"] == 32 * 8 * (2 * 4096 + 4096 + 1024)


def test_a_live_job_with_adapters_on_layers_that_it_did_not_name_gets_no_peak(folder):
    job = job_from_mapping({key: str(value) for key, value in SFT.items()}, folder)
    described = {"lora_rank": 8, "parameters": 8_033_669_120, "trainable_parameters": 3_407_872}
    assert "fewer layers have adapters" in predict(job.resolve(described)).why_no_peak
    assert predict(job.resolve(described | {"lora_targets": ["q_proj", "v_proj"]})).peak


def test_a_second_copy_of_the_weights_that_is_not_counted_gets_no_verdict(plan):
    file = {"zero_optimization": {"stage": 3, "zero_hpz_partition_size": 8}, "bf16": {"enabled": True}}
    found = plan(**SHAPE, world_size=64, deepspeed_config=file, gpu="H100")
    assert (found["peak_allocated_bytes"], found["verdict"]) == (None, None)


def test_accelerates_megatron_is_planned_as_megatron(plan, folder):
    (folder / "launch.yaml").write_text(
        "distributed_type: MEGATRON_LM\nnum_processes: 8\nmixed_precision: bf16\nmegatron_lm_config:\n"
        "  {megatron_lm_tp_degree: 2, megatron_lm_pp_degree: 2, megatron_lm_num_micro_batches: 4,\n"
        "   megatron_lm_sequence_parallelism: true, megatron_lm_use_distributed_optimizer: true}\n"
    )
    keys = {"framework": "megatron", "world_size": 8, "precision": "bf16", "sharding": "zero1"}
    keys |= {
        "tensor_parallel": 2,
        "pipeline_parallel": 2,
        "gradient_accumulation": 4,
        "sequence_parallel": True,
    }
    first, last = plan(**SHAPE, accelerate_config="launch.yaml")["stages"]
    assert [first, last] == plan(**SHAPE | keys)["stages"]
