"""The keys for fine-tuning, against what PEFT, bitsandbytes and the optimizers really hold."""

import random

import pytest

from benchmarks.memory import tuning_jobs
from benchmarks.memory.rows import FOLDER
from stepwatch.jobspec import JobConfig, job_from_mapping
from stepwatch.jobspec.consistency import SHARDINGS
from stepwatch.model import choices
from stepwatch.model.adapters import adapter_parameters, unmatched_targets
from stepwatch.model.memory import predict
from stepwatch.model.memory.planner import ALL_STATE
from stepwatch.model.state import model_state_bytes, vs_ddp_ratio
from tests.model.tiny_models import TINY_MODELS
from tests.support.programs import require_module

LLAMA_8B, RTX_4090_BYTES = 8_030_261_248, 25_757_220_864
BASE = {"model": "models/llama-3.1-8b.json", "micro_batch_size": 1, "sequence_length": 1024}
LORA = {"precision": "bf16", "lora_rank": 16, "activation_checkpointing": True}
SHARDED = {"framework": "fsdp2", "world_size": 8}


def job(**keys):
    return job_from_mapping({key: str(value) for key, value in {**BASE, **keys}.items()}, FOLDER).resolve()


def tiny(name, **keys):
    return JobConfig(name="tiny").resolve({"model_config": TINY_MODELS[name], **keys})


def built(name):
    require_module("peft")
    import transformers

    config = transformers.AutoConfig.for_model(**TINY_MODELS[name])
    heads = {"bert": "MaskedLM", "gemma3": "ImageTextToText"}
    return getattr(transformers, f"AutoModelFor{heads.get(config.model_type, 'CausalLM')}").from_config(
        config
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("llama", "q_proj self_attn.v_proj mlp.down_proj"),
        ("llama-biased-tied", "lm_head embed_tokens"),
        ("mixtral", "w1 w2 w3 o_proj"),
        ("qwen2-moe", "gate_proj up_proj gate shared_expert_gate"),
        ("qwen3-moe", "down_proj k_proj"),
        ("gemma3", "q_proj o_proj down_proj fc1"),
        ("phi3", "qkv_proj gate_up_proj"),
        ("gpt2", "c_proj"),
        ("gpt-neox", "query_key_value dense"),
        ("bert", "query dense"),
        ("deepseek-v3", "q_a_proj kv_a_proj_with_mqa kv_b_proj down_proj"),
    ],
)
def test_targets_match_the_layers_that_peft_adapts(name, targets):
    model = built(name)
    import peft

    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules=targets.split()))
    spec = tiny(name, lora_rank=3, lora_targets=targets)
    assert unmatched_targets(spec, spec.architecture) == ()
    assert spec.trainable_parameters == adapted.get_nb_trainable_parameters()[0]


def test_a_misspelt_target_adapts_nothing():
    spec = job(**LORA, lora_targets="q_proj,vproj,proj")
    assert unmatched_targets(spec, spec.architecture) == ("proj", "vproj")
    assert (
        spec.trainable_parameters == adapter_parameters(spec.architecture, 16, ("q_proj",)) == 32 * 16 * 8192
    )
    assert spec.warnings == ("no layer matches proj, vproj in lora_targets, so it adapts nothing",)
    alone = job(**LORA, lora_targets="vproj")
    assert (predict(alone).peak, model_state_bytes(alone)) == (None, None)
    assert "vproj" in predict(alone).why_no_peak


@pytest.mark.parametrize("kind", ["nf4", "int8"])
def test_quantised_state_is_what_bitsandbytes_holds(kind):
    model = built("qwen2-moe")
    import torch
    from bitsandbytes import functional

    held = 0
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if type(module) is not torch.nn.Linear or module is model.lm_head or name != "weight":
                held += 2 * weight.numel()
            elif kind == "int8":
                held += sum(each.nbytes for each in functional.int8_vectorwise_quant(weight.data.half())[:2])
            else:
                packed, state = functional.quantize_4bit(
                    weight.data, compress_statistics=True, quant_type=kind
                )
                held += packed.nbytes + state.absmax.nbytes + state.state2.absmax.nbytes
    spec = tiny("qwen2-moe", precision="bf16", lora_rank=2, base_weights=kind)
    assert model_state_bytes(spec) == held + 16 * spec.trainable_parameters


def test_adafactors_state_is_what_transformers_keeps():
    model = built("qwen3-moe")
    import transformers

    optimizer = transformers.Adafactor(model.parameters())
    for weight in model.parameters():
        weight.grad = weight.data.clone()
    optimizer.step()
    kept = sum(
        v.nbytes for state in optimizer.state.values() for k, v in state.items() if k.startswith("exp")
    )
    assert model_state_bytes(tiny("qwen3-moe", optimizer="adafactor")) == 8 * model.num_parameters() + kept


def test_muon_leaves_the_ends_and_the_norms_to_adamw():
    by_adamw = 2 * 128_256 * 4096 + 65 * 4096
    assert model_state_bytes(job(optimizer="muon")) == 12 * LLAMA_8B + 4 * by_adamw


def test_lora_says_what_it_assumed_and_fits_a_4090_on_16_bit_weights():
    assumed, stated = predict(job(**LORA)), predict(job(**LORA, base_weights="bf16"))
    assert [each.peak.verdict(RTX_4090_BYTES) for each in (assumed, stated)] == ["does_not_fit", "fits"]
    assert any("taken to be fp32; give base_weights" in each for each in assumed.assumptions)
    assert not any("taken to be" in each for each in stated.assumptions)


def test_a_count_does_not_tell_quantised_state():
    keys = {"parameters": 1000, "trainable_parameters": 10, "lora_rank": 1, "precision": "bf16"}
    states = [JobConfig(name="x").resolve({**keys, "base_weights": each}) for each in ("bf16", "nf4")]
    assert list(map(model_state_bytes, states)) == [2 * 990 + 16 * 10, None]
    assert list(map(vs_ddp_ratio, states)) == [1, None]


def test_dpo_holds_a_reference_unless_adapters_stand_in():
    def added(**keys):
        return model_state_bytes(job(**keys, objective="dpo")) - model_state_bytes(job(**keys))

    assert [added(), added(precision="bf16", base_weights="bf16")] == [4 * LLAMA_8B, 2 * LLAMA_8B]
    assert [added(**SHARDED), added(**LORA)] == [4 * LLAMA_8B // 8, 0]


def test_a_live_dpo_job_counts_pairs_and_its_reference_once():
    def live(state_bytes):
        count = tiny("llama").parameters
        others = {"parameters": count, "trainable_parameters": 0, "state_bytes": state_bytes * count}
        return tiny("llama", objective="dpo", micro_batch_size=8, sequence_length=8, other_models=others)

    spec = live(4)
    assert (spec.micro_batch_size, model_state_bytes(spec)) == (4, 20 * spec.parameters)
    assert predict(spec).peak.components["weights"] == 8 * spec.parameters
    assert "other models" in predict(live(2)).why_no_peak


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({**SHARDED, "optimizer": "adafactor"}, "Adafactor"),
        ({**SHARDED, "framework": "fsdp1", "optimizer": "muon"}, "flattens"),
        ({**SHARDED, **LORA, "base_weights": "int8"}, "cannot be sharded"),
        ({**SHARDED, **LORA, "framework": "deepspeed", "base_weights": "fp32"}, "DeepSpeed casts"),
        ({**LORA, "precision": "bf16-true", "base_weights": "fp32"}, "bf16-mixed"),
        ({**LORA, "trainable_parameters": "1B"}, "beside the adapters"),
    ],
)
def test_what_the_libraries_do_not_do_has_no_peak(keys, reason):
    prediction = predict(job(**keys))
    assert (prediction.peak, reason in prediction.why_no_peak) == (None, True)


def test_fsdp_with_only_the_optimizer_offloaded_keeps_weights_and_gradients():
    spec = job(**SHARDED, offload="optimizer")
    components = predict(spec).peak.components
    assert (components["weights"], components["optimizer_state"]) == (4 * LLAMA_8B // 8, 0)


def random_keys(rng):
    framework = rng.choice(["single", "ddp", "fsdp1", "fsdp2", "deepspeed"])
    keys = {
        key: rng.choice(getattr(choices, key.upper()).names) for key in ("offload", "precision", "optimizer")
    }
    return keys | {
        "model_config": tuning_jobs.model(rng.choice(list(tuning_jobs.TARGETS)), rng.choice((2, 80))),
        "framework": framework,
        "sharding": rng.choice(SHARDINGS[framework]),
        "world_size": 1 if framework == "single" else rng.choice((2, 4, 64)),
        "shard_size": 2,
        "micro_batch_size": 1,
        "sequence_length": rng.choice((1, 512)),
        "gradient_accumulation": rng.choice((1, 2)),
        "activation_checkpointing": rng.random() < 0.5,
        "loss": rng.choice(choices.LOSS.names),
        "objective": rng.choice(choices.OBJECTIVE.names),
        "lora_rank": (rank := rng.choice((0, 64))),
        "lora_targets": rng.choice((None, "down_proj,dense", "lm_head")),
        "base_weights": rng.choice((None, *choices.BASE_WEIGHTS.names))
        if rank or rng.random() < 0.2
        else None,
        "upcast_unquantized": rng.random() < 0.2,
    }


@pytest.mark.slow
def test_no_peak_is_below_its_model_state():
    rng, peaks = random.Random(0), 0
    for _ in range(500):
        keys = random_keys(rng)
        spec = JobConfig(name="any").resolve(keys)
        if peak := predict(spec).peak:
            peaks += 1
            assert peak.allocated_bytes >= model_state_bytes(spec), keys
            assert min(peak.components.values()) >= 0, keys
            # Only where whole weights come and go do the walk through a step and the accounting part.
            assert peak.moment != ALL_STATE or (spec.sharding[-7:], spec.framework[:4]) == (
                "grad_op",
                "fsdp",
            ), keys
    assert peaks > 300


def test_zero_3_cannot_free_the_experts_that_backward_needs():
    def gathered(**keys):
        zero_3 = {"framework": "deepspeed", "sharding": "full_shard", "world_size": 64, "precision": "bf16"}
        peak = predict(job(model="models/qwen3-30b-a3b.json", **zero_3, **keys)).peak
        return peak.components["gathered_parameters"]

    all_experts = 48 * 128 * 3 * 2048 * 768 * 2
    assert gathered() > all_experts > 10 * gathered(activation_checkpointing=True)
    assert gathered(lora_rank=8, lora_targets="q_proj") > all_experts > 10 * gathered(lora_rank=8)
