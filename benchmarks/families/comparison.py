"""One config file, as stepwatch counts it and as transformers builds it."""

import json
import random
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from transformers.models.auto import modeling_auto

from benchmarks.families.variations import Config, varied
from stepwatch.jobspec import job_from_mapping
from stepwatch.model.adapters import adapter_parameters
from stepwatch.model.architecture import Architecture
from stepwatch.parsing.errors import ConfigError

MOST_ERROR = 0.005
LORA_RANK = 4
HEADS = {
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
}


@dataclass(frozen=True)
class Comparison:
    config: Config
    built: int
    counted: int | None  # what a plan would show, and give a verdict on
    guessed: int | None  # what it would believe if that were confirmed
    adapters: tuple[int, int] | None = None  # built by PEFT, and counted

    @property
    def error(self) -> float:
        """A count that is withheld is not wrong."""
        return 0 if self.counted is None else abs(self.counted / self.built - 1)

    @property
    def is_exact(self) -> bool:
        return self.counted == self.built and len(set(self.adapters or ())) < 2


def compare(config: Config, head: str, with_adapters: bool = False) -> Comparison | None:
    """None for a file from which transformers builds nothing."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, "config.json")
        path.write_text(json.dumps(config))
        try:
            with torch.device("meta"):
                model = getattr(transformers, head).from_config(
                    transformers.AutoConfig.from_pretrained(folder)
                )
        except Exception:
            return None
        config = {**config, "architectures": [type(model).__name__]}
        path.write_text(json.dumps(config))
        built = sum(weight.numel() for weight in model.parameters())
        try:
            job = job_from_mapping({"model": folder}, Path())
        except ConfigError:
            return Comparison(config, built, None, None)
        spec = job.resolve()
        adapters = _adapters(model, spec.architecture) if with_adapters and spec.architecture else None
        return Comparison(
            config, built, spec.parameters, job.architecture and job.architecture.parameters, adapters
        )


def _adapters(model: Any, architecture: Architecture) -> tuple[int, int]:
    with torch.device("meta"):
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=LORA_RANK, target_modules="all-linear"))
    built = sum(weight.numel() for weight in adapted.parameters() if weight.requires_grad)
    return built, adapter_parameters(architecture, LORA_RANK)


def default_config(model_type: str) -> Config | None:
    try:
        config = transformers.AutoConfig.for_model(model_type)
        # A tower that is optional is null by default.
        towers = {
            key: kind()
            for key, kind in config.sub_configs.items()
            if getattr(config, key) is None and kind is not transformers.AutoConfig
        }
        config = transformers.AutoConfig.for_model(model_type, **towers) if towers else config
        return {**json.loads(config.to_json_string(use_diff=False)), "model_type": model_type}
    except Exception:
        return None


def variations(model_type: str, seed: int) -> Iterator[Config]:
    """Without end."""
    config, chance = default_config(model_type), random.Random(f"{model_type} {seed}")
    while config:
        yield varied(config, chance)
