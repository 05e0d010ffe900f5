"""What the model is: its Hugging Face config, attention kernel, recomputation and adapters."""

from __future__ import annotations

import json
import math
from enum import Enum
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.stored import has_type, package_of, stored
from stepwatch.wire.limits import MAX_MODEL_CONFIG_BYTES

_MAX_DEPTH = 8
# None of these bears on the model's size. The path may name private folders.
_LEFT_OUT = ("id2label", "label2id", "task_specific_params", "suppress_tokens", "_name_or_path")
_UNFIT = object()


def _model(subject: Subject) -> Any:
    return next(iter(subject.find("transformers", "PreTrainedModel")), None)


def _config(subject: Subject) -> Any:
    return stored(_model(subject), "config")


def _class_name(model: Any) -> str:
    """Past the subclasses that FSDP2 or the script made, unless the script built the model from its parts."""
    own = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers"))
    return str(type(model).__name__ if own.__name__.endswith("PreTrainedModel") else own.__name__)


def model_config(subject: Subject) -> dict[str, object]:
    config = _config(subject)
    if config is None:
        return {}
    plain = _as_json(_without_the_script(config, _MAX_DEPTH).to_dict(), _MAX_DEPTH)
    plain["architectures"] = [_class_name(_model(subject))]  # the config's is that of the checkpoint
    while _size(plain) >= MAX_MODEL_CONFIG_BYTES:
        _drop_largest(plain)
    return {"model_config": plain}


def _without_the_script(value: Any, depth: int) -> Any:
    """A config in transformers' own classes. `to_dict` may be overridden, and it copies every value."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool, torch.dtype):
        return value
    if has_type(value, Enum):
        return _without_the_script(stored(value, "_value_"), 0) if has_type(value, (str, int)) else _UNFIT
    if not depth:
        return _UNFIT
    if has_type(value, dict):
        keys = (entry for entry in dict.items(value) if type(entry[0]) in (str, int))
        entries = ((key, _without_the_script(item, depth - 1)) for key, item in keys)
        return {key: item for key, item in entries if item is not _UNFIT}
    if kind in (list, tuple, set):
        items = [_without_the_script(item, depth - 1) for item in value]
        return _UNFIT if any(item is _UNFIT for item in items) else kind(items)
    own = next((each for each in kind.__mro__ if package_of(each) == "transformers"), None)
    if own is None:
        return _UNFIT
    if own is not kind and hasattr(own, "model_type"):  # `to_dict` takes it from the class
        own = type(own.__name__, (own,), {"model_type": stored(value, "model_type", "")})
    copy: Any = object.__new__(own)
    vars(copy).update(_without_the_script(stored(value, "__dict__"), depth))
    return copy


def _as_json(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else _UNFIT
    if depth and isinstance(value, dict):
        entries = (
            (str(key), _as_json(item, depth - 1)) for key, item in value.items() if key not in _LEFT_OUT
        )
        return {key: item for key, item in entries if item is not _UNFIT}
    if depth and isinstance(value, (list, tuple)):
        items = [_as_json(item, depth - 1) for item in value]
        return _UNFIT if any(item is _UNFIT for item in items) else items
    return _UNFIT


def _size(value: object) -> int:
    return len(json.dumps(value))


def _drop_largest(config: dict[str, Any]) -> None:
    key = max(config, key=lambda key: _size(config[key]))
    if isinstance(config[key], dict) and "model_type" in config[key]:  # a nested config keeps its sizes
        _drop_largest(config[key])
    else:
        del config[key]


def attention(subject: Subject) -> dict[str, object]:
    kernel = stored(_config(subject), "_attn_implementation_internal") or ""
    if "flash" in kernel:
        return {"attention": "flash"}
    return {"attention": kernel} if kernel in ("sdpa", "eager") else {}


def activation_checkpointing(subject: Subject) -> dict[str, object]:
    if subject.find("torch.distributed", "CheckpointWrapper") or any(
        stored(module, "gradient_checkpointing") is True for module in subject.modules
    ):
        return {"activation_checkpointing": True}
    # Other models may call torch.utils.checkpoint in their forward, which leaves no mark on a module.
    return {} if _config(subject) is None else {"activation_checkpointing": False}


def lora_rank(subject: Subject) -> dict[str, object]:
    # PEFT doubles the rank on experts whose gate and up are one tensor.
    layers = [each for each in subject.lora_layers if getattr(each, "parameter_name", "") != "gate_up_proj"]
    ranks = {layer.r[name] for layer in layers for name in layer.active_adapters if name in layer.r}
    return {"lora_rank": int(ranks.pop())} if len(ranks) == 1 else {}
