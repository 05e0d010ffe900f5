"""The variables under which a command plays one rank, apart from any real job."""

import os
from pathlib import Path

from stepwatch import standin
from stepwatch.model.hardware import find_gpu
from stepwatch.planning.target import Target
from stepwatch.rehearsal.inside.folder import (
    FOLDER_VARIABLE,
    GPUS_A_NODE,
    LIBRARY_VARIABLE,
    RANK_VARIABLE,
    Folder,
)
from stepwatch.rehearsal.inside.launchers import rank_variables

INJECTED_FOLDER = Path(__file__).resolve().with_name("injected")
MOST_GPUS_A_NODE = 72
# Of the job or the allocation that this shell may be in.
_FOREIGN_PREFIXES = ("STEPWATCH_", "SLURM_", "OMPI_", "PMI_", "PMIX_", "MV2_", "PET_", "TORCHELASTIC_")
_QUIET_NCCL = {  # their threads would ask the store about peers
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_NCCL_PROPAGATE_ERROR": "0",
}


def quiet_variables(folder: Path, allow_network: bool) -> dict[str, str]:
    """They tell hubs and trackers to stay local, so that a script neither waits for them nor logs to them."""
    return {
        **({} if allow_network else {"HF_HUB_OFFLINE": "1"}),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "WANDB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "COMET_START_ONLINE": "0",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
    }


def rehearsal_environment(
    folder: Folder,
    rank: int,
    library: Path | None,
    target: Target,
    world_size: int | None,
    quiet: dict[str, str],
) -> dict[str, str]:
    """With no library, the command sees no GPU, and stops once it has imported PyTorch."""
    foreign = rank_variables(0, 1, 1).keys()
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in foreign and not name.startswith(_FOREIGN_PREFIXES)
    }
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    others = [entry for entry in entries if not entry.endswith("stepwatch/launch/injected")]
    env |= (
        _QUIET_NCCL
        | quiet
        | {
            "PYTHONPATH": os.pathsep.join([str(INJECTED_FOLDER), *others]),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "STEPWATCH_DISABLE": "1",
            "CUDA_VISIBLE_DEVICES": "",
            FOLDER_VARIABLE: str(folder.path),
            RANK_VARIABLE: str(rank),
        }
    )
    if library is None:
        return env
    env |= standin.environment(
        library,
        folder.path,
        gpus=MOST_GPUS_A_NODE,
        memory_bytes=target.memory_bytes,
        pace=0,
        alone=True,
        card=standin.card_of(target.name if find_gpu(target.name) else "H100"),
        overdraft=True,
    )
    env[LIBRARY_VARIABLE] = str(library)
    # With several in view, some trainers would use them all from one process.
    env["CUDA_VISIBLE_DEVICES"] = "0"
    return env | (rank_variables(rank, world_size, min(world_size, GPUS_A_NODE)) if world_size else {})
