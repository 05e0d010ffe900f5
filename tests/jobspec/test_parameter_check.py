"""When a model's config is trusted, and what confirms a guess."""

import json
import math
import os

import pytest

from stepwatch.jobspec import job_from_mapping
from stepwatch.jobspec.safetensors import INDEX, SINGLE
from stepwatch.model.architecture import describe_architecture
from stepwatch.model.flop import flop_per_token
from stepwatch.model.memory import predict
from stepwatch.model.state import model_state_bytes
from tests.model.tiny_models import TINY_MODELS, VISION
from tests.support.programs import require_module

LLAMA, SIZE = TINY_MODELS["llama"], 139_440
NOVEL = {**LLAMA, "model_type": "novel"}
MODEL = describe_architecture(LLAMA)
WEIGHTS = [*MODEL.embeddings, *(each for layer in MODEL.layers for each in layer.weights), *MODEL.head]
TENSORS = {f"w{index}": ("BF16", each.shape) for index, each in enumerate(WEIGHTS)}


@pytest.fixture
def resolve(folder):
    def resolve(config=None, described=None, **keys):
        if config:
            (folder / "config.json").write_text(json.dumps(config))
        keys = {"model": ".", "micro_batch_size": 1, "sequence_length": 8, **keys}
        return job_from_mapping({key: str(value) for key, value in keys.items()}, folder).resolve(
            described or {}
        )

    return resolve


def write_header(path, tensors):
    header = json.dumps({name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in tensors.items()})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode())


def figures(spec):
    return spec.parameters, model_state_bytes(spec), flop_per_token(spec), predict(spec).peak


@pytest.mark.parametrize(
    "config",
    [
        NOVEL,
        {"model_type": "vit", **VISION, "patch_size": 16},
        {"model_type": "mamba", "hidden_size": 768, "num_hidden_layers": 24, "vocab_size": 50280},
        {"model_type": "t5", "is_encoder_decoder": True},
        {"model_type": "llava", "text_config": LLAMA, "vision_config": VISION},
        {**LLAMA, "audio_config": VISION},
        {**TINY_MODELS["bert"], "add_cross_attention": True},
    ],
)
def test_a_guess_gives_no_figure_and_says_what_would(resolve, config):
    spec = resolve(config)
    assert figures(spec) == (None, None, None, None)
    assert "stepwatch rehearse" in spec.blocker
    assert "lacks" not in " ".join(spec.warnings)


@pytest.mark.parametrize("keys", [{"parameters": SIZE}, {"described": {"parameters": SIZE}}])
def test_a_count_that_agrees_confirms_a_guess_which_is_not_called_measured(resolve, keys):
    prediction = predict(resolve(NOVEL, **keys))
    assert prediction.peak == predict(resolve(LLAMA)).peak
    assert "not measured: novel models" in prediction.assumptions


def test_a_count_that_differs_gives_model_state_alone(resolve):
    assert figures(resolve(NOVEL, parameters=141_000)) == (141_000, 16 * 141_000, None, None)


def test_a_confirmed_count_gives_no_peak_for_unknown_kinds_of_layer(resolve):
    assert predict(resolve({**NOVEL, "layer_types": ["mamba"] * 7}, parameters=SIZE)).peak is None


def test_a_tower_that_is_left_out_is_named(resolve):
    spec = resolve({"model_type": "llava", "text_config": LLAMA, "vision_config": VISION}, parameters=SIZE)
    assert "not the encoder in 'vision_config'" in " ".join(spec.warnings)


@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
@pytest.mark.parametrize("model_type", ["gptj", "mamba"])
def test_the_files_that_transformers_saves_give_the_count(resolve, folder, model_type, shard_size):
    require_module("transformers")
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(model_type, hidden_size=64, num_hidden_layers=2, vocab_size=99)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder, max_shard_size=shard_size)
    assert (folder / INDEX).exists() is (shard_size == "40KB")
    assert resolve().parameters == model.num_parameters()


def test_headers_confirm_a_guess_under_lora_too(resolve, folder):
    write_header(folder / SINGLE, TENSORS)
    assert figures(resolve(NOVEL, lora_rank=3)) == figures(resolve(LLAMA, lora_rank=3))


def test_headers_outweigh_a_rounded_count_that_happens_to_agree(resolve, folder):
    write_header(folder / SINGLE, {**TENSORS, "more": ("F32", [5000])})
    assert predict(resolve(NOVEL, parameters=SIZE)).peak is None
    assert "far from the 144,440" in resolve(NOVEL, parameters="1B").blocker


def test_what_is_stored_but_not_trained_is_not_counted(resolve, folder):
    extras = {
        "h.0.attn.bias": ("U8", [1, 1, 64, 64]),
        "position_ids": ("I64", [1, 512]),
        "w3.weight_scale_inv": ("F32", [9, 9]),
        "model.layers.7.eh_proj.weight": ("BF16", [48, 96]),
        "lm_head.weight": TENSORS["w0"],
    }
    write_header(folder / SINGLE, TENSORS | extras)
    assert resolve({**NOVEL, "tie_word_embeddings": True, "num_nextn_predict_layers": 1}).parameters == SIZE


@pytest.mark.parametrize(
    ("dtype", "config"),
    [("U8", NOVEL), ("I32", NOVEL), ("BF16", {**NOVEL, "quantization_config": {"load_in_4bit": True}})],
)
def test_packed_weights_give_no_count(resolve, folder, dtype, config):
    write_header(folder / SINGLE, {"norm": ("BF16", [48]), "w": (dtype, [math.ceil(SIZE / 2), 1])})
    spec = resolve(config)
    assert (spec.parameters, "quantized" in spec.warnings[-1]) == (None, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (SINGLE, b"version https://git-lfs.github.com/spec/v1", "not the real file"),
        (SINGLE, None, "not the real file"),
        (SINGLE, b'\x15\0\0\0\0\0\0\0{"w": {"shape":[-1]}}', "no shape"),
        (INDEX, b'{"weight_map": {"w": "absent.safetensors"}}', "cannot be read"),
        (INDEX, b'{"weight_map": {"w": "../other.safetensors"}}', "beside it"),
        (INDEX, b"{}", "no weight_map"),
    ],
)
def test_files_that_give_no_count_say_why(resolve, folder, name, content, cause):
    (folder / name).write_bytes(content) if content else os.mkfifo(folder / name)
    spec = resolve(NOVEL)
    assert (spec.parameters, cause in spec.warnings[-1]) == (None, True)


@pytest.mark.parametrize("count", [SIZE // 2, 8 * SIZE])
def test_a_count_far_from_the_models_forbids_a_verdict(resolve, count):
    spec = resolve(LLAMA, parameters=count)
    assert (spec.architecture, predict(spec).peak) == (None, None)
    assert f"{count:,}, which is far from the {SIZE:,}" in spec.blocker


def test_a_little_more_than_the_models_count_is_in_the_peak_too(resolve):
    plain, larger = (predict(resolve(LLAMA, parameters=count)).peak for count in (SIZE, SIZE + 9000))
    assert larger.components["weights"] - plain.components["weights"] == 4 * 9000


def test_a_family_with_no_sdpa_is_planned_as_it_runs(resolve):
    oss = {**LLAMA, "model_type": "gpt_oss", "num_local_experts": 6}
    asked = resolve(oss, attention="sdpa")
    assert resolve(oss).attention == asked.attention == "eager"
    assert "sdpa is ignored" in asked.warnings[0]
    assert resolve(oss, attention="flash").attention == "flash"


def test_a_job_may_leave_out_the_tower(resolve):
    text = describe_architecture(TINY_MODELS["gemma3-text"]).parameters
    assert predict(resolve(TINY_MODELS["gemma3"], parameters=text)).peak
