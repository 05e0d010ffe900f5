"""Turns a launcher into the one rank that is played. It starts nothing else, and meets no other node."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from stepwatch.client.import_hooks import when_imported
from stepwatch.rehearsal.inside.folder import GPUS_A_NODE, Part

_LAUNCHERS = {
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "accelerate-launch",
    "accelerate.commands.launch",
    "deepspeed",
    "ds",
}
_LIGHTNINGS = (("lightning.fabric", "lightning.pytorch"), ("lightning_fabric", "pytorch_lightning"))


def rank_variables(rank: int, world_size: int, on_a_node: int) -> dict[str, str]:
    variables = {
        "RANK": rank,
        "WORLD_SIZE": world_size,
        "LOCAL_RANK": rank % on_a_node,
        "LOCAL_WORLD_SIZE": on_a_node,
        "GROUP_RANK": rank // on_a_node,
        "GROUP_WORLD_SIZE": -(-world_size // on_a_node),
        "ROLE_RANK": rank,
        "ROLE_WORLD_SIZE": world_size,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 1,  # nothing dials it
        "TORCHELASTIC_RUN_ID": "rehearsal",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "CUDA_VISIBLE_DEVICES": _devices(on_a_node),
    }
    return {name: str(value) for name, value in variables.items()}


def _devices(count: int) -> str:
    return ",".join(map(str, range(count)))


def install(part: Part) -> None:
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[1:4]
    if _LAUNCHERS.intersection(map(os.path.basename, words)) and "RANK" not in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = _devices(GPUS_A_NODE)  # it may count them for its size

    def replace(name: str, function: Any, module: ModuleType) -> None:
        setattr(module, name, partial(function, part, module))

    when_imported("torch.distributed.launcher.api", partial(replace, "launch_agent", _torchrun))
    when_imported("deepspeed.launcher.runner", partial(replace, "main", _deepspeed))
    when_imported("torch.multiprocessing.spawn", partial(replace, "start_processes", _spawn))
    for fabric, trainer in _LIGHTNINGS:
        when_imported(f"{fabric}.utilities.device_parser", _grant_lightnings_devices)
        for package in (fabric, trainer):
            when_imported(f"{package}.strategies.launchers.subprocess_script", partial(_lightning, part))


def _torchrun(
    part: Part, _: ModuleType, config: Any, entrypoint: Any, args: Sequence[Any], *__: Any, **___: Any
) -> Any:
    """accelerate starts its ranks through this too."""
    variables = rank_variables(part.rank, config.max_nodes * config.nproc_per_node, config.nproc_per_node)
    if callable(entrypoint):
        os.environ.update(variables)
        return {part.rank: entrypoint(*args)}
    return _become(
        [entrypoint, *(str(each).replace("${local_rank}", variables["LOCAL_RANK"]) for each in args)],
        variables,
    )


def _deepspeed(part: Part, runner: ModuleType, arguments: Any = None) -> NoReturn:
    args = runner.parse_args(arguments)
    hosts = runner.fetch_hostfile(args.hostfile) or {"localhost": GPUS_A_NODE}
    slots = list(runner.parse_inclusion_exclusion(hosts, args.include, args.exclude).values())
    nodes = args.num_nodes if args.num_nodes > 0 else len(slots)
    on_a_node = args.num_gpus if args.num_gpus > 0 else len(slots[0])
    world_size = nodes * on_a_node if args.num_nodes > 0 or args.num_gpus > 0 else sum(map(len, slots))
    variables = rank_variables(part.rank, world_size, on_a_node)
    variables.update(LOCAL_SIZE=str(on_a_node), CROSS_RANK=variables["GROUP_RANK"], CROSS_SIZE=str(nodes))
    python = [] if args.no_python else [sys.executable, "-u", *["-m"] * args.module]
    local_rank = [] if args.no_local_rank else [f"--local_rank={variables['LOCAL_RANK']}"]
    _become([*python, args.user_script, *local_rank, *args.user_args], variables)


def _spawn(
    part: Part, _: ModuleType, fn: Any, args: Sequence[Any] = (), nprocs: int = 1, *__: Any, **___: Any
) -> Any:
    for name in ("RANK", "LOCAL_RANK"):  # from --world-size, while the function has its own idea
        os.environ.pop(name, None)
    fn(part.rank % nprocs, *args)
    return SimpleNamespace(join=lambda *_, **__: True, pids=lambda: [os.getpid()], processes=[])


def _grant_lightnings_devices(parser: Any) -> None:
    """The node has as many as the script asks for, while `devices="auto"` still finds one."""

    def grant(gpus: list[int], *_: Any, **__: Any) -> list[int]:
        if len(gpus) > len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")):
            os.environ["CUDA_VISIBLE_DEVICES"] = _devices(len(gpus))
        return list(range(len(gpus)))  # CUDA may have counted its devices already, and found only the first

    parser._sanitize_gpu_ids = grant


def _lightning(part: Part, module: Any) -> None:
    """The script's own process is a rank, and would start the others."""

    def become_rank(launcher: Any) -> None:
        on_a_node, launcher.procs = launcher.num_processes, []
        os.environ.update(rank_variables(part.rank, launcher.num_nodes * on_a_node, on_a_node))

    module._SubprocessScriptLauncher._call_children_scripts = become_rank
    module._launch_process_observer = lambda _: None


def _become(command: list[str], variables: dict[str, str]) -> NoReturn:
    sys.stdout.flush()
    os.execvpe(command[0], command, {**os.environ, **variables})
