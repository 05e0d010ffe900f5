"""What a fine-tuning job freezes, adapts and learns from."""

from __future__ import annotations

import json
import re

import torch

from stepwatch.client.pytorch.description.subject import Subject, is_a
from stepwatch.client.pytorch.description.weights import all_weights, commonest_dtype
from stepwatch.client.pytorch.stored import children_of, has_type

MAX_TARGETS_BYTES = 256  # a daemon refuses a longer value
_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "bf16"}
# The modules that stacked experts replaced, by which PEFT is asked for them.
_STACKED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def base_weights(subject: Subject) -> dict[str, object]:
    if not subject.lora_layers:
        return {}
    frozen = [weight for weight in all_weights(subject) if not weight.trained]
    if not (layers := subject.quantized_layers):
        name = _NAMES.get(commonest_dtype(frozen))
        return {"base_weights": name} if name else {}
    whole = commonest_dtype(weight for weight in frozen if weight.dtype.is_floating_point)
    kind = "nf4" if is_a(layers[0], "bitsandbytes", "Linear4bit") else "int8"
    return {"base_weights": kind, "upcast_unquantized": whole == torch.float32}


def lora_targets(subject: Subject) -> dict[str, object]:
    """Left out where every linear layer has an adapter."""
    adapted = set(map(id, subject.lora_layers))
    if not adapted:
        return {}
    holders = [module for module in subject.modules if id(module) not in adapted]
    children = [(name, child) for module in holders for name, child in children_of(module)]
    names = {name for name, child in children if id(child) in adapted and name != "experts"}
    for layer in subject.lora_layers:
        names.update(_STACKED.get(getattr(layer, "parameter_name", ""), ()))
    # An adapter's own matrices are linear layers too, but they hang from a ModuleDict.
    owners = (module for module in holders if not has_type(module, torch.nn.ModuleDict))
    bare = {name for owner in owners for name, child in children_of(owner) if _is_linear(child)}
    heads = {"lm_head", "decoder"}
    if not bare - heads and not names & (heads | {"embed_tokens"}):
        return {}
    is_plain = all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in names)
    fits = len(json.dumps(sorted(names), separators=(",", ":"))) <= MAX_TARGETS_BYTES
    return {"lora_targets": sorted(names)} if names and is_plain and fits else {}


def lora_dropout(subject: Subject) -> dict[str, object]:
    """Its memory is the same at any rate above 0, where PEFT uses no dropout layer at all."""
    dropouts = (each for layer in subject.lora_layers for each in layer.lora_dropout.values())
    rate = max((float(getattr(each, "p", 0)) for each in dropouts), default=0.0)
    return {"lora_dropout": rate} if rate else {}


def _is_linear(module: object) -> bool:
    return has_type(module, torch.nn.Linear) or is_a(module, "transformers", "Conv1D")


def pytorch_version(subject: Subject) -> dict[str, object]:
    return {"pytorch_version": ".".join(str(torch.__version__).split(".")[:2])}
