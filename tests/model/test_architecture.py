import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.model.adapters import adapter_parameters
from stepwatch.model.architecture import ArchitectureError, describe_architecture
from tests.model.tiny_models import GROUPED, TINY_MODELS

# Parameters as transformers 5.27 builds each model, and those that PEFT 0.22 adds at rank 3 on "all-linear".
BUILT = {
    "llama": (139_440, 15_120),
    "llama-biased-tied": (128_880, 14_616),
    "mistral": (139_440, 15_120),
    "mixtral": (544_656, 76_734),
    "qwen2": (140_112, 15_120),
    "qwen2-moe": (170_496, 27_819),
    "qwen3": (608_944, 44_352),
    "qwen3-moe": (169_848, 32_130),
    "gemma": (1_118_400, 76_608),
    "gemma2": (127_200, 14_616),
    "gemma3-text": (127_340, 14_616),
    "gemma3": (164_552, 16_992),
    "phi3": (139_440, 12_096),
    "gpt2": (204_432, 16_128),
    "gpt-neox": (131_648, 11_424),
    "gpt-neox-unbiased": (130_304, 11_424),
    "bert": (131_029, 13_728),
    "bert-untied": (135_978, 13_728),
    "deepseek-v2": (221_100, 40_590),
    "deepseek-v3": (221_730, 40_590),
    "deepseek-v3-plain-queries": (213_682, 38_946),
}


@pytest.mark.parametrize("name", TINY_MODELS)
def test_counts_match_the_built_model(name):
    model = describe_architecture(TINY_MODELS[name])
    assert (model.parameters, adapter_parameters(model, 3)) == BUILT[name]


@pytest.mark.parametrize(
    ("name", "sliding"),
    [("gemma2", [0, 2, 4, 6]), ("gemma3", [0, 1, 2, 3, 4, 6]), ("qwen2", [3, 4, 5, 6]), ("qwen3", [])],
)
def test_which_layers_slide(name, sliding):
    layers = describe_architecture(TINY_MODELS[name]).layers
    assert [index for index, layer in enumerate(layers) if layer.sliding_window == 16] == sliding


def test_an_unknown_type_is_its_nearest_kin_with_a_warning():
    model = describe_architecture({**TINY_MODELS["qwen3-moe"], "model_type": "novel"})
    assert model.parameters == BUILT["qwen3-moe"][0]
    assert "nearest kin, qwen3_moe" in model.warnings[0]


def test_missing_sizes_are_all_named():
    with pytest.raises(ArchitectureError, match="num_attention_heads, vocab_size, intermediate_size"):
        describe_architecture({"model_type": "llama", "hidden_size": 8, "num_hidden_layers": 1})


def test_a_billion_layers_are_refused():
    with pytest.raises(ArchitectureError, match="num_hidden_layers"):
        describe_architecture({**GROUPED, "model_type": "llama", "num_hidden_layers": 10**9})


@given(st.sampled_from(sorted(TINY_MODELS)), st.data())
def test_any_wrong_value_is_read_or_refused(name, data):
    key = data.draw(st.sampled_from(sorted(TINY_MODELS[name])))
    value = data.draw(st.none() | st.integers() | st.floats() | st.text() | st.lists(st.lists(st.none())))
    with contextlib.suppress(ArchitectureError):
        assert describe_architecture({**TINY_MODELS[name], key: value}).parameters > 0
