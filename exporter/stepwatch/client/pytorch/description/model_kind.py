"""What the model is: its Hugging Face config, attention kernel, recomputation and adapters."""

from __future__ import annotations

import json
import math
from typing import Any

from stepwatch.client.pytorch.description.subject import Subject, own_attribute
from stepwatch.wire.limits import MAX_MODEL_CONFIG_BYTES

_MAX_DEPTH = 8
# None of these bears on the model's size. The path may name private folders.
_LEFT_OUT = ("id2label", "label2id", "task_specific_params", "suppress_tokens", "_name_or_path")
_UNFIT = object()


def _model(subject: Subject) -> Any:
    return next(iter(subject.find("transformers", "PreTrainedModel")), None)


def _config(subject: Subject) -> Any:
    return getattr(_model(subject), "config", None)


def _class_name(model: Any) -> str:
    """Past the subclasses that FSDP2 or the script made, unless the script built the model from its parts."""
    own = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers"))
    return str(type(model).__name__ if own.__name__.endswith("PreTrainedModel") else own.__name__)


def model_config(subject: Subject) -> dict[str, object]:
    config = _config(subject)
    if config is None:
        return {}
    plain = _as_json(config.to_dict(), _MAX_DEPTH)
    plain["architectures"] = [_class_name(_model(subject))]  # the config's is that of the checkpoint
    while _size(plain) >= MAX_MODEL_CONFIG_BYTES:
        _drop_largest(plain)
    return {"model_config": plain}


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
    kernel = getattr(_config(subject), "_attn_implementation", None) or ""
    if "flash" in kernel:
        return {"attention": "flash"}
    return {"attention": kernel} if kernel in ("sdpa", "eager") else {}


def activation_checkpointing(subject: Subject) -> dict[str, object]:
    if subject.find("torch.distributed", "CheckpointWrapper") or any(
        own_attribute(module, "gradient_checkpointing") is True for module in subject.modules
    ):
        return {"activation_checkpointing": True}
    # Other models may call torch.utils.checkpoint in their forward, which leaves no mark on a module.
    return {} if _config(subject) is None else {"activation_checkpointing": False}


def lora_rank(subject: Subject) -> dict[str, object]:
    # PEFT doubles the rank on experts whose gate and up are one tensor.
    layers = [each for each in subject.lora_layers if getattr(each, "parameter_name", "") != "gate_up_proj"]
    ranks = {layer.r[name] for layer in layers for name in layer.active_adapters if name in layer.r}
    return {"lora_rank": int(ranks.pop())} if len(ranks) == 1 else {}
