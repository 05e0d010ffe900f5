"""The command that stands for a job which is given by its keys."""

import json
import sys
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path

from stepwatch.jobspec import job_from_mapping
from stepwatch.jobspec.hub import fetching_configs
from stepwatch.jobspec.huggingface import locate_model
from stepwatch.model.fsdp import ZERO_STAGES
from stepwatch.model.job import STAGE_3_KEYS, ZERO_KEYS, JobSpec
from stepwatch.model.tuning import why_not_tuned
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError
from stepwatch.views.plan import flag

_SCRIPTS = Path(__file__).with_name("scripts")


def standard_command(keys: dict[str, str]) -> tuple[list[str], int | None]:
    """And its world size, where it has ranks. Raises ConfigError."""
    # transformers reads the model's file, as it knows more architectures than the planner.
    spec = job_from_mapping({key: value for key, value in keys.items() if key != "model"}, Path()).resolve()
    if missing := spec.missing_batch_keys:
        raise ConfigError(f"a standard loop needs {' and '.join(map(flag, missing))}")
    if spec.framework == "megatron" or spec.loss == "chunked":
        raise ConfigError("the standard loop has no Megatron and no chunked loss; give your own command")
    if spec.framework != "deepspeed" and spec.offload in ("optimizer", "parameters"):
        raise ConfigError(
            f"the standard loop has offload {spec.offload} only under DeepSpeed; FSDP's is `all`"
        )
    if why := why_not_tuned(spec):
        raise ConfigError(f"the standard loop cannot run this job: {why}")
    if spec.mesh.is_split and (why := _why_not_split(spec)):
        raise ConfigError(f"with model parallelism, the standard loop {why}; give your own command")
    if lacking := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        raise ConfigError(
            f"a standard loop needs {' and '.join(lacking)} in the environment of {sys.executable}"
        )
    job = {each.name: getattr(spec, each.name) for each in fields(spec)}
    job |= {
        "zero_stage": ZERO_STAGES.get(spec.sharding),
        "zero_keys": {
            "stage3_" * (key in STAGE_3_KEYS) + key: job[key] for key in ZERO_KEYS if key in spec.given
        },
    }
    model = str(fetching_configs(lambda: locate_model(Node(keys["model"], key="model"))))
    return [
        sys.executable,
        str(_SCRIPTS / ("parallel_loop.py" if spec.mesh.is_split else "standard_loop.py")),
        model,
        json.dumps(job, default=sorted),  # for the sets of keys
    ], None if spec.framework == "single" and not spec.mesh.is_split else spec.world_size


def _why_not_split(spec: JobSpec) -> str | None:
    is_fsdp = spec.framework == "fsdp2" and spec.sharding != "no_shard"
    is_plain = spec.framework in ("single", "ddp") and spec.sharding == "no_shard"
    lacks = {
        f"has no {spec.framework} with {spec.sharding}": not is_fsdp and not is_plain,
        "needs fsdp2 for experts": spec.expert_parallel > 1 and not is_fsdp,
        "has no offload": spec.offload != "none",
        "has no LoRA on a split model": bool(spec.lora_rank)
        and spec.model_parallel * spec.expert_parallel > 1,
        f"has no {spec.objective}": spec.objective != "sft",
        f"has no {spec.optimizer}": spec.optimizer in ("adafactor", "muon", "adamw_8bit"),
        "cannot split a fused loss": spec.loss == "fused" and spec.tensor_parallel > 1,
    }
    return next((why for why, applies in lacks.items() if applies), None)
