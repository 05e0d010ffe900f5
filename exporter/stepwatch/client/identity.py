"""Who this process is, from what launchers put in its environment."""

from __future__ import annotations

import os
import re
import socket
import sys
import zlib
from pathlib import Path

from stepwatch.client.integrations.ray import worker as ray_worker
from stepwatch.client.kubernetes import pod_keys
from stepwatch.client.sampling.idleness import is_interactive
from stepwatch.runs.format import COMMAND_FILE_VARIABLE, FOLDER_VARIABLE
from stepwatch.runs.processes import age_of
from stepwatch.wire.limits import MAX_RANK
from stepwatch.wire.lines import as_label

GUESS_VARIABLE = "STEPWATCH_GUESSED_JOB"  # equal to STEPWATCH_JOB if no user chose that name
# Rank, world size and local rank. Inner launchers come first: srun often starts torchrun.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    ("PMIX_RANK", "PMIX_SIZE", "PMIX_LOCAL_RANK"),
)
_RETRY_OPTION = re.compile(r"resum|restart|restore|retry|attempt|(ckpt|checkpoint)(?![-_]?(dir|every|ing))")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's ids for a batch script or an interactive shell


def is_disabled() -> bool:
    return os.environ.get("STEPWATCH_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off")


def is_first_on_node() -> bool:
    return not _placement()[2]


def identify(job: str | None, rank: int | None, world_size: int | None, gpu: str | None) -> dict[str, object]:
    """The keys of a hello. Arguments win over the environment."""
    launcher_rank, launcher_size, _ = _placement()
    # Frameworks write -1 for "not distributed".
    number = int(rank) if rank is not None and int(rank) >= 0 else launcher_rank
    size = int(world_size) if world_size and int(world_size) > 0 else launcher_size
    if max(number + 1, size or 0) > MAX_RANK:
        raise ValueError(f"a job may have {MAX_RANK} ranks")
    pod = pod_keys()
    return {
        "job": as_label(job or _job_name() or pod.get("workload") or _script_name()),
        "rank": number,
        "world_size": size or None,
        "gpu": as_label(gpu) if gpu else None,
        "attempt": os.urandom(8).hex(),
        "launch": _first_of("STEPWATCH_LAUNCH", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "MASTER_PORT"),
        "host": as_label(socket.gethostname()),
        "pid": os.getpid(),
        "run": _run(),
        "startup_seconds": _startup_seconds(),
        "node_ranks": _node_ranks(number),
        **_slurm_keys(),
        **pod,
    }


def trial_keys(resumes: bool) -> dict[str, object]:
    """For the first model that this process trains. Ray starts workers whose commands say nothing."""
    process = os.urandom(8).hex()
    command = [os.environ.get(name, "") for name in ("STEPWATCH_LAUNCH", COMMAND_FILE_VARIABLE)]
    is_of_a_command = any(command) and not ray_worker.is_worker()
    return {
        "sweep": _digest([*command, os.environ.get("SLURM_RESTART_COUNT", "")])
        if is_of_a_command
        else process,
        "process": process,
        "command": _digest(_without_retry_options(sys.argv)),
        "group": _first_of("MASTER_PORT"),
        "resumes": resumes or bool(_number("TORCHELASTIC_RESTART_COUNT")),
    }


def _without_retry_options(words: list[str]) -> list[str]:
    """A wrapper may add `--resume last.pt`, or `ckpt_path=last.pt`, to the command that it tries again."""
    kept, skips_value = words[:1], False
    for word in words[1:]:
        name, has_value, _ = word.partition("=")
        is_option = word.startswith("-") or bool(has_value)
        is_dropped = bool(_RETRY_OPTION.search(name.lower())) if is_option else skips_value
        skips_value = is_dropped and is_option and not has_value
        if not is_dropped:
            kept.append(word)
    return kept


def _digest(words: list[str]) -> str:
    """Too short to give away a secret on a command line."""
    return f"{zlib.crc32(ascii(words).encode()):08x}"


def _startup_seconds() -> float | None:
    """Since this rank was launched. A prompt, or a worker that Ray keeps ready, has waited for any time."""
    if is_interactive() or ray_worker.is_worker():
        return None
    # On its first try, `torchrun` has taken seconds to start the ranks.
    is_first_try = _number("TORCHELASTIC_RESTART_COUNT") == 0
    return age_of(os.getppid() if is_first_try else os.getpid())


def _job_name() -> str | None:
    name = os.environ.get("STEPWATCH_JOB")
    return name if name and name != os.environ.get(GUESS_VARIABLE) else ray_worker.job_name(name)


def _node_ranks(rank: int) -> list[int] | None:
    """The first rank on this node, and how many there are. Other launchers need not number them in a row."""
    local, count = _number("LOCAL_RANK"), _number("LOCAL_WORLD_SIZE")
    if (
        local is None
        or count is None
        or rank != _number("RANK")
        or not local <= rank
        or not local < count < MAX_RANK
    ):
        return None
    return [rank - local, count]


def _run() -> str | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return as_label(f"{zlib.crc32(os.fsencode(folder)):08x} {os.path.basename(folder)}") if folder else None


def _placement() -> tuple[int, int | None, int | None]:
    for rank_name, size_name, local_name in _LAUNCHERS:
        rank = _number(rank_name)
        if rank is not None:
            size = _number(size_name)
            if size is None and rank_name == "SLURM_PROCID" and _is_in_a_step(rank):
                size = _number("SLURM_NTASKS")
            return rank, size, _number(local_name)
    return 0, None, None


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isascii() and text.isdigit() else None


def _first_of(*names: str) -> str | None:
    values = (os.environ.get(name, "") for name in names)
    # A torchrun with a static rendezvous calls every run "none".
    return next((as_label(value) for value in values if value not in ("", "none")), None)


def _script_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return name if name and not name.startswith("-") else "python"


def _slurm_keys() -> dict[str, str | None]:
    if not (job := _first_of("SLURM_JOB_ID")):
        return {}
    user = _first_of("SLURM_JOB_USER", "USER")
    return {
        "slurm_job": job,
        "slurm_step": _first_of("SLURM_STEP_ID"),
        "user": user,
        "account": _first_of("SLURM_JOB_ACCOUNT"),
    }


def _is_in_a_step(rank: int) -> bool:
    """A batch script is task 0 too, and its SLURM_NTASKS counts tasks that nobody has started."""
    step = _number("SLURM_STEP_ID")
    return rank > 0 or (step is not None and step < _FIRST_SPECIAL_STEP)
