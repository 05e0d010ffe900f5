"""A live fine-tuning job describes the keys from which it is planned."""

import json

import pytest

from stepwatch.engine.state.description import MAX_VALUE_BYTES
from stepwatch.jobspec.resolve import resolve_job
from stepwatch.model.memory import predict
from tests.model.tiny_models import TINY_MODELS
from tests.support.programs import require_module

require_module("peft")  # which brings torch and transformers

# ruff: noqa: E402

import peft
import torch
import transformers

from stepwatch.client.pytorch.description.subject import Seen
from tests.support.described import describe_job

pytestmark = pytest.mark.filterwarnings("ignore")


def built(name="llama"):
    config = transformers.AutoConfig.for_model(**TINY_MODELS[name])
    return transformers.AutoModelForCausalLM.from_config(config)


def adapted(model, targets="all-linear"):
    return peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules=targets))


def resolved(described):
    keys = {**json.loads(json.dumps(described)), "micro_batch_size": 1, "sequence_length": 8}
    spec = resolve_job("job", {}, None, keys, [])
    assert spec.warnings == ()
    assert not [each for each in predict(spec).assumptions if "whatever `parameters` says" in each]
    return spec


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("llama", ["q_proj", "v_proj"]),
        ("llama", ["lm_head", "up_proj"]),
        ("qwen3-moe", ["down_proj", "gate", "gate_proj", "up_proj"]),
        ("gpt2", ["c_attn"]),
        ("llama", None),
        ("qwen2-moe", None),
    ],
)
def test_targets(name, targets):
    described = describe_job(adapted(built(name), targets or "all-linear"))
    assert described.get("lora_targets") == targets
    assert resolved(described).base_weights == "fp32"


@pytest.mark.parametrize("rate", [0.0, 0.05])
def test_dropout_on_adapters(rate):
    adapters = peft.LoraConfig(r=3, target_modules="all-linear", lora_dropout=rate)
    assert resolved(describe_job(peft.get_peft_model(built(), adapters))).lora_dropout == rate


def test_too_many_targets_for_a_daemon_are_left_out():
    model = torch.nn.Sequential()
    for index in range(MAX_VALUE_BYTES // 10):
        model.add_module(f"layer_number_{index}", torch.nn.Linear(2, 2))
    described = describe_job(adapted(model, r"layer_number_[1-9]\d*"))
    assert (described["lora_rank"], described.get("lora_targets")) == (3, None)


def test_16_bit_weights_under_autocast():
    spec = resolved(describe_job(adapted(built().bfloat16()), None, torch.bfloat16))
    assert (spec.precision, spec.base_weights) == ("bf16-mixed", "bf16")
    assert spec.pytorch_version == ".".join(torch.__version__.split(".")[:2])


@pytest.mark.parametrize(("kind", "upcast"), [("nf4", False), ("nf4", True), ("int8", False)])
def test_quantised_weights(tmp_path, kind, upcast):
    built().save_pretrained(tmp_path)
    packing = transformers.BitsAndBytesConfig(load_in_4bit=kind == "nf4", load_in_8bit=kind == "int8")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=packing, dtype=torch.bfloat16, device_map="cpu"
    )
    model = peft.prepare_model_for_kbit_training(model) if upcast else model
    described = describe_job(adapted(model), None, torch.bfloat16)
    spec = resolved(described)
    assert (spec.precision, spec.base_weights, spec.upcast_unquantized) == ("bf16-mixed", kind, upcast)


def test_adafactor_and_muon_beside_adamw():
    model, other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    for kind in (torch.optim.Adafactor, transformers.Adafactor):
        assert describe_job(model, kind(model.parameters()))["optimizer"] == "adafactor"
    adamw = torch.optim.AdamW([model.bias])
    for owner, name in ((model, "muon"), (other, "adamw")):
        seen = Seen(optimizers=[torch.optim.Muon([owner.weight]), adamw])
        assert describe_job(model, adamw, None, seen)["optimizer"] == name
