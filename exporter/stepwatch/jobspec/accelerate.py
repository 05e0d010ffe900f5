"""Job keys from an accelerate config."""

import os
from dataclasses import replace
from pathlib import Path

from stepwatch.jobspec.deepspeed import read_offload, read_stage
from stepwatch.jobspec.job_keys import RANKS
from stepwatch.jobspec.supplied import Supplied
from stepwatch.model.choices import HYBRID_SHARDINGS, Choice
from stepwatch.parsing.document import Node
from stepwatch.parsing.files import read_yaml
from stepwatch.parsing.values import boolean, text, whole

_LAUNCHER = Choice(
    {
        "no": "false",
        "multi_gpu": "multi_cpu multi_npu multi_xpu multi_mlu multi_musa multi_hpu multi_sdaa",
        "fsdp": "",
        "deepspeed": "",
        "megatron_lm": "",
    }
)
# FSDP1 has names and numbers for these; FSDP2 has reshard_after_forward, true or false.
STRATEGY = Choice(
    {
        "full_shard": "1 true yes on",
        "shard_grad_op": "2 false no off",
        "no_shard": "3",
        "hybrid_shard": "4",
        "hybrid_shard_grad_op": "5 hybrid_shard_zero2",
    }
)


def read_accelerate(path: Path) -> tuple[Supplied, Node | None]:
    """Also gives the key that names a DeepSpeed file, if there is one."""
    document = read_yaml(path)
    top, supplied = document.entries(), Supplied(str(path))
    if "distributed_type" not in top:
        raise document.error("is not an accelerate config: it has no distributed_type")
    launcher = top["distributed_type"].parse(_LAUNCHER)
    if "num_processes" in top and str(top["num_processes"].value) != "-1":  # -1 is every GPU there is
        supplied.take("world_size", top["num_processes"])
    precision = top.get("mixed_precision")
    if precision and precision.parse(text).lower() == "fp8":
        supplied.unsettled["precision"] = precision
    elif precision:  # a bare `no` is saved back as false
        supplied.take(
            "precision", replace(precision, value="no") if precision.value == "false" else precision
        )

    deepspeed = document.section("deepspeed_config") if launcher == "deepspeed" else {}
    if launcher == "fsdp":
        _read_fsdp(document, supplied)
    elif launcher == "deepspeed":
        _read_inline_deepspeed(deepspeed, supplied)
    elif launcher == "megatron_lm":
        _read_megatron(document.section("megatron_lm_config"), supplied)
    else:
        supplied.values["framework"] = "single" if launcher == "no" else "ddp"
    supplied.take("tensor_parallel", document.section("parallelism_config").get("parallelism_config_tp_size"))
    return supplied, deepspeed.get("deepspeed_config_file")


def locate_deepspeed_file(reference: Node, job_folder: Path) -> Path:
    """accelerate looks in the folder that it is launched from, which only the user knows."""
    for path in (reference.path(), replace(reference, folder=job_folder).path()):
        if os.path.exists(path):
            return path
    raise reference.error(f"{reference.path()} does not exist; add deepspeed_config to the job with its path")


def _read_fsdp(document: Node, supplied: Supplied) -> None:
    fsdp, mesh = document.section("fsdp_config"), document.section("parallelism_config")
    values = supplied.values
    version = fsdp["fsdp_version"].parse(whole(1, 2)) if "fsdp_version" in fsdp else 1
    strategies = [
        fsdp[key] for key in ("fsdp_sharding_strategy", "fsdp_reshard_after_forward") if key in fsdp
    ]
    values["framework"] = f"fsdp{version}"
    values["sharding"] = strategies[0 if version == 1 else -1].parse(STRATEGY) if strategies else "full_shard"
    if "fsdp_offload_params" in fsdp:
        values["offload"] = "all" if fsdp["fsdp_offload_params"].parse(boolean) else "none"
    # False says only that FSDP does not do it: the training script still may.
    if "fsdp_activation_checkpointing" in fsdp and fsdp["fsdp_activation_checkpointing"].parse(boolean):
        values["activation_checkpointing"] = True

    def mesh_size(name: str) -> int:
        node = mesh.get(f"parallelism_config_{name}_size")
        return node.parse(RANKS) if node else 1

    if mesh_size("cp") > 1:
        values["context_parallel"] = mesh_size("cp")
    if mesh_size("dp_replicate") > 1:
        values["sharding"] = (
            "hybrid_shard_grad_op" if values["sharding"] == "shard_grad_op" else "hybrid_shard"
        )
        values["shard_size"] = mesh_size("dp_shard") * mesh_size("cp")
    elif values["sharding"] in HYBRID_SHARDINGS and "world_size" in values:  # FSDP1 shards within a node
        machines = document.entries().get("num_machines")
        values["shard_size"] = max(1, values["world_size"] // (machines.parse(RANKS) if machines else 1))


def _read_inline_deepspeed(section: dict[str, Node], supplied: Supplied) -> None:
    supplied.values["framework"] = "deepspeed"
    supplied.take("gradient_accumulation", section.get("gradient_accumulation_steps"))
    if "zero_stage" in section:
        read_stage(section["zero_stage"], supplied)
    else:
        supplied.defaults["sharding"] = "shard_grad_op"
    devices = section.get("offload_optimizer_device"), section.get("offload_param_device")
    if any(devices):
        read_offload(*devices, supplied)


def _read_megatron(section: dict[str, Node], supplied: Supplied) -> None:
    supplied.values["framework"] = "megatron"
    supplied.take("sequence_parallel", section.get("megatron_lm_sequence_parallelism"))
    supplied.take("gradient_accumulation", section.get("megatron_lm_num_micro_batches"))
    supplied.take("tensor_parallel", section.get("megatron_lm_tp_degree"))
    supplied.take("pipeline_parallel", section.get("megatron_lm_pp_degree"))
    distributed = section.get("megatron_lm_use_distributed_optimizer")
    supplied.values["sharding"] = (
        "shard_optimizer" if distributed and distributed.parse(boolean) else "no_shard"
    )
