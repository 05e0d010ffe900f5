import json

import pytest
import yaml
from click.testing import CliRunner

from stepwatch.cli import main
from tests.model.tiny_models import TINY_MODELS

AXOLOTL = {"base_model": "tiny", "datasets": [{"path": "notes.jsonl"}]}
FACTORY = {"model_name_or_path": "tiny", "stage": "sft", "do_train": True, "bf16": True}
TRL = {"model_name_or_path": "tiny", "dataset_name": "notes"}
FULL_FACTORY = {**FACTORY, "finetuning_type": "full"}
ZERO3 = {
    "bf16": {"enabled": "auto"},
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}},
}


@pytest.fixture
def run(folder, monkeypatch):
    """The recipe lies two folders below the files that it names, and the command runs somewhere else."""
    for path in ("work/tiny", "work/recipes/new", "elsewhere"):
        (folder / path).mkdir(parents=True)
    (folder / "work/tiny/config.json").write_text(json.dumps({**TINY_MODELS["llama"], "dtype": "bfloat16"}))
    (folder / "work/z3.json").write_text(json.dumps(ZERO3))
    (folder / "work/launch.yaml").write_text(
        "distributed_type: FSDP\nnum_processes: 4\nmixed_precision: bf16"
    )
    monkeypatch.chdir(folder / "elsewhere")
    monkeypatch.setenv("HF_HUB_CACHE", str(folder / "hub"))

    def run(recipe, flags="", name="run.yaml"):
        path = folder / "work/recipes/new" / name
        path.write_text(recipe if isinstance(recipe, str) else yaml.safe_dump(recipe, sort_keys=False))
        return CliRunner().invoke(
            main, ["plan", "--config", str(path), *flags.split()], catch_exceptions=False
        )

    return run


@pytest.fixture
def plan(run):
    def plan(recipe, flags="", **options):
        result = run(recipe, f"--json --gpu H100 {flags}", **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.output)[0]

    return plan


def listed(plan):
    return {each["key"]: each["withholds_verdict"] for each in plan["recipe"]["not_understood"]}


@pytest.mark.parametrize(
    ("recipe", "flags", "expected"),
    [
        (
            AXOLOTL,
            "",
            "precision: bf16-true, sequence_length: 512, activation_checkpointing: no, lora_rank: 0",
        ),
        (AXOLOTL, "--world-size 4", "framework: ddp, sharding: no_shard, optimizer: adamw_fused"),
        ({**AXOLOTL, "micro_batch_size": 2, "batch_size": 8}, "", "gradient_accumulation: 4"),
        (
            {**AXOLOTL, "adapter": "qlora", "lora_r": 4, "lora_target_linear": True, "flash_attention": True},
            "",
            "base_weights: nf4, lora_rank: 4, lora_targets: [], attention: flash, precision: bf16-mixed",
        ),
        (
            {**AXOLOTL, "adapter": "lora", "lora_r": 4, "rl": "dpo"},
            "",
            "base_weights: bf16, lora_targets: [q_proj, v_proj], objective: dpo, loss: standard",
        ),
        ({**AXOLOTL, "adapter": None, "lora_r": 4}, "", "lora_rank: 0"),
        ({**AXOLOTL, "plugins": ["axolotl.integrations.cce.CutCrossEntropyPlugin"]}, "", "loss: fused"),
        ({**AXOLOTL, "liger_fused_linear_cross_entropy": True}, "", "loss: standard"),
        (
            {**AXOLOTL, "fsdp": ["shard_grad_op", "auto_wrap"], "fsdp_config": {"fsdp_offload_params": True}},
            "--world-size 2",
            "framework: fsdp1, sharding: shard_grad_op, offload: all, precision: bf16-mixed",
        ),
        (
            {**AXOLOTL, "fsdp_config": {"activation_checkpointing": True}, "dp_shard_size": 2}
            | {"dp_replicate_size": 3, "gradient_checkpointing": False},
            "",
            "framework: fsdp2, sharding: hybrid_shard, world_size: 6, activation_checkpointing: yes",
        ),
        ({**AXOLOTL, "deepspeed": ZERO3}, "--world-size 2", "sharding: full_shard, precision: bf16-mixed"),
        (
            FACTORY,
            "",
            "lora_rank: 8, base_weights: bf16, micro_batch_size: 8, sequence_length: 2048, "
            "activation_checkpointing: yes",
        ),
        ({**FACTORY, "quantization_bit": 8, "lora_target": "v_proj, o_proj"}, "", "base_weights: int8"),
        ({**FULL_FACTORY, "lora_rank": 8}, "", "precision: bf16-mixed, lora_rank: 0"),
        ({**FULL_FACTORY, "pure_bf16": True, "use_muon": True}, "", "precision: bf16-true, optimizer: muon"),
        ({**FACTORY, "stage": "dpo", "enable_liger_kernel": True}, "", "objective: dpo, loss: standard"),
        (
            {**FULL_FACTORY, "deepspeed": "z3.json", "per_device_train_batch_size": 2},
            "--world-size 8",
            "framework: deepspeed, offload: optimizer, micro_batch_size: 2, precision: bf16-mixed",
        ),
        ({**FULL_FACTORY, "deepspeed": "z3.json"}, "--world-size 2 --framework ddp", "offload: none"),
        (
            {**FULL_FACTORY, "deepspeed": "lost.json"},
            "--world-size 2 --sharding zero2",
            "framework: deepspeed",
        ),
        (FACTORY, "--lora-rank 0 --micro-batch-size 3", "base_weights: null, micro_batch_size: 3"),
        (TRL, "", "precision: bf16-mixed, sequence_length: 1024, activation_checkpointing: yes, loss: fused"),
        ({**TRL, "dtype": "auto"}, "", "precision: bf16-true"),
        ({**TRL, "use_peft": True}, "", "base_weights: fp32, lora_rank: 16, lora_targets: [q_proj, v_proj]"),
        (
            {**TRL, "max_seq_length": 64},
            "",
            "sequence_length: 64, activation_checkpointing: no, loss: standard",
        ),
        ({**TRL, "beta": 0.1}, "", "objective: dpo"),
        ({**TRL, "packing": True, "output_dir": "before-grpo"}, "", "objective: sft"),
        (
            {**TRL, "accelerate_config": "zero2", "num_processes": 2},
            "",
            "sharding: shard_grad_op, world_size: 2",
        ),
        (
            {**TRL, "dtype": "bfloat16", "accelerate_config": "launch.yaml"},
            "",
            "framework: fsdp1, world_size: 4, precision: bf16-mixed",
        ),
        ({**TRL, "optim": "lomo"}, "--optimizer sgd", "optimizer: sgd"),
    ],
)
def test_a_recipe_gives_the_job_that_its_trainer_would_run(plan, recipe, flags, expected):
    found, keys = plan(recipe, flags), yaml.safe_load(f"{{{expected}}}")
    assert {key: found["job"][key] for key in keys} == keys
    assert (found["verdict"], found["warnings"]) == ("fits", [])


@pytest.mark.parametrize(
    ("recipe", "key"),
    [
        ({**AXOLOTL, "rl": "grpo"}, "rl"),
        ({**AXOLOTL, "optimizer": "galore_adamw"}, "optimizer"),
        ({**AXOLOTL, "plugins": ["mine.DistillPlugin"]}, "plugins"),
        ({**AXOLOTL, "model_config": {"num_hidden_layers": 1}}, "model_config.num_hidden_layers"),
        (
            {**AXOLOTL, "adapter": "lora", "lora_r": 4, "lora_target_modules": ".*_proj"},
            "lora_target_modules",
        ),
        ({**FACTORY, "stage": "ppo"}, "stage"),
        ({**FACTORY, "stage": "dpo", "pref_loss": "orpo"}, "pref_loss"),
        ({**FACTORY, "finetuning_type": "freeze"}, "finetuning_type"),
        ({**FACTORY, "quantization_bit": 4, "quantization_method": "hqq"}, "quantization_method"),
        ({**FULL_FACTORY, "use_galore": True}, "use_galore"),
        ({**FACTORY, "do_train": False}, "do_train"),
        ({**TRL, "beta": 0.1, "num_generations": 4}, "num_generations"),
        ({**TRL, "beta": 0.1, "output_dir": "out/tiny-KTO"}, "trainer"),
        ({**TRL, "use_peft": True, "lora_modules_to_save": ["lm_head"]}, "lora_modules_to_save"),
        ({**AXOLOTL, "Sequence-Length": 8192}, "Sequence-Length"),
        ({**TRL, "use_lora": True}, "use_lora"),
    ],
)
def test_a_method_that_is_not_modelled_gets_no_figure(plan, recipe, key):
    found = plan(recipe)
    assert listed(found)[key] is True
    assert (found["verdict"], found["peak_allocated_bytes"], found["model_state_bytes"]) == (None, None, None)


def test_keys_that_are_left_out_are_listed_in_both_forms(run, plan):
    recipe = {**AXOLOTL, "tiled_mlp": True, "torch_compile": False, "seed": 1, "novel\x1b": 0}
    recipe["fsdp_config"] = {"fsdp_novel": 1, "state_dict_type": "FULL_STATE_DICT"}
    assert listed(plan(recipe)) == {"tiled_mlp": False, "novel\x1b": False, "fsdp_config.novel": False}
    assert "- tiled_mlp (line 4): " in run(recipe).output
    assert "- novel\\x1b (line 7): an unknown key" in run(recipe).output


def test_a_checkpoint_that_was_saved_quantized_is_planned_so_or_not_at_all(plan, folder):
    def saved_with(**packing):
        model = {**TINY_MODELS["llama"], "quantization_config": packing}
        (folder / "work/tiny/config.json").write_text(json.dumps(model))
        return plan(FACTORY)

    assert saved_with(quant_method="bitsandbytes", load_in_4bit=True)["job"]["base_weights"] == "nf4"
    assert saved_with(quant_method="awq")["verdict"] is None


def test_dropout_on_adapters_costs_activations(plan):
    recipe = {**TRL, "use_peft": True, "gradient_checkpointing": False, "dtype": "bfloat16"}
    assert plan(recipe)["peak_allocated_bytes"] > plan({**recipe, "lora_dropout": 0})["peak_allocated_bytes"]


def test_an_empty_file_is_not_passed_over_in_silence(plan):
    assert "run.yaml lists no jobs" in plan("", "--parameters 1B")["warnings"][0]


def test_a_length_that_only_the_data_knows_is_asked_for(plan):
    assert plan({**TRL, "max_length": None})["missing_keys"] == ["sequence_length"]


def test_the_last_of_a_repeated_key_counts_as_in_the_trainer(plan):
    found = plan("base_model: tiny\nsequence_len: 8\nsequence_len: 16\n")
    assert found["job"]["sequence_length"] == 16
    assert "line 3 is the one used" in found["warnings"][0]


def test_a_hub_name_needs_the_cache_or_a_flag(run, plan, folder):
    recipe = {**AXOLOTL, "base_model": "lab/tiny"}
    refused = run(recipe)
    assert (refused.exit_code, "give --model" in refused.output) == (2, True)
    by_flag = plan(recipe, f"--model {folder}/work/tiny")
    (snapshots := folder / "hub/models--lab--tiny/snapshots").mkdir(parents=True)
    (folder / "work/tiny").rename(snapshots / "a")
    assert plan(recipe)["peak_allocated_bytes"] == by_flag["peak_allocated_bytes"] > 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tune.yaml", "model: {_component_: a.b}\nbatch_size: 2\nepochs: 1\noptimizer: {lr: 1}", "rehearse"),
        ("fit.yaml", "model: {class_path: a.B}", "rehearse"),
        ("own.yaml", "model_name_or_path: tiny\nlearning_rate: 1", "rehearse"),
        ("titan.toml", "[job]\nname = 'a'", "rehearse"),
        ("job.yaml", "name: a\nmodel: tiny\nworld_sise: 2", "indent it under an entry of jobs"),
        ("ds.json", json.dumps(ZERO3, indent="\t"), "--deepspeed-config"),
        ("a.yaml", {**FACTORY, "deepspeed": "lost.json"}, "a.yaml:5: deepspeed: lost.json is not in"),
        ("a.yaml", {**FACTORY, "stage": "sft."}, "a.yaml:2: stage: 'sft.' is not"),
        ("a.yaml", "```yaml\nbase_model: tiny\n```", "remove the ``` lines"),
        ("a.yaml", {**FACTORY, "cutoff_len": "4k"}, "a.yaml:5: cutoff_len: '4k' is not"),
        ("a.yaml", {**TRL, **{f"k{n}": 1 for n in range(1000)}}, "at most 1,000 keys"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_cannot_be_planned_says_what_to_do(run, name, content, message):
    result = run(content, name=name)
    assert result.exit_code == 2
    assert message in result.output
