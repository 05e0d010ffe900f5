"""Models that are named as on the hub, and whose weights are not on disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hub import serving
from tests.support.programs import STEPWATCH, require_module
from tests.support.rehearsals import rehearse, try_rehearsal

SCRIPT = Path(__file__).with_name("jobs") / "pretrained.py"
NAME = "someone/small"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    require_module("transformers")
    import tokenizers
    import transformers

    folder = tmp_path_factory.mktemp("hub")
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "vocab_size": 512}
    config = transformers.LlamaConfig(num_hidden_layers=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / NAME)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "the": 1, "cat": 2}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / NAME)
    return folder


@pytest.fixture
def hub(models, folder):
    with serving(models) as (address, sent):
        cache = {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub")}
        yield {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", **cache}, sent


def plan(name, variables):
    command = [STEPWATCH, "plan", "--json", "--model", name]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_a_plan_fetches_the_config_alone_and_once(hub):
    variables, sent = hub
    answers = [json.loads(plan(NAME, variables).stdout) for _ in range(2)]
    assert (answers[0] == answers[1], answers[0][0]["parameters"], sent) == (True, 1574144, ["config.json"])


@pytest.mark.parametrize(
    ("name", "offline", "why"),
    [("someone/gated", "0", "it is gated"), ("someone/else", "0", "no such model"), (NAME, "1", "OFFLINE")],
)
def test_a_model_that_cannot_be_fetched_says_why(name, offline, why, hub):
    done = plan(name, hub[0] | {"HF_HUB_OFFLINE": offline})
    assert (done.returncode, why in done.stderr, hub[1]) == (2, True, []), done.stderr


def test_a_script_gets_the_tokenizer_and_the_memory_of_real_weights(hub, models, folder):
    variables, sent = hub
    answer = rehearse("--", sys.executable, SCRIPT, NAME, "tokenized", **variables)
    real = rehearse("--", sys.executable, SCRIPT, models / NAME, "tokenized")
    assert answer["components"] == real["components"]
    assert "not on disk" in " ".join(answer["assumptions"])
    assert "not on disk" not in " ".join(real["assumptions"])
    assert ("tokenizer.json" in sent, "model.safetensors" in sent) == (True, False)
    assert not list(folder.rglob("*.safetensors"))  # a real job would take blank ones for the model's


@pytest.mark.parametrize("way", ["qlora", "zero3"])
def test_absent_weights_are_quantized_and_sharded_as_real_ones(way, models, folder):
    require_module("bitsandbytes"), require_module("deepspeed")
    (folder / "config.json").write_bytes((models / NAME / "config.json").read_bytes())
    ranks = ["--world-size", 4] * (way == "zero3")
    blank, real = (rehearse(*ranks, "--", sys.executable, SCRIPT, at, way) for at in (folder, models / NAME))
    assert blank["components"] == real["components"]


def test_a_gated_model_ends_the_rehearsal_with_the_reason(hub):
    done = try_rehearsal("--", sys.executable, SCRIPT, "someone/gated", "plain", **hub[0])
    assert (done.returncode, "it is gated" in done.stderr) == (1, True), done.stderr
