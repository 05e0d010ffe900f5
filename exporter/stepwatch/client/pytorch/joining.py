"""Sees a process join its job, so that a rank which never comes to train can be told from its peers."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist

from stepwatch.client.integrations.ray.worker import awaits_its_run
from stepwatch.client.pytorch.patching import patch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.timing.tracker import Leave

_ARGUMENTS = ("backend", "init_method", "timeout", "world_size", "rank")


def install(reporter: Reporter) -> None:
    def enter(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        if awaits_its_run():
            return None
        given = {**dict(zip(_ARGUMENTS, args)), **kwargs}  # noqa: B905
        rank, size = given.get("rank"), given.get("world_size")
        if type(rank) is int and rank >= 0 and type(size) is int:
            reporter.start(rank, size)
        elif "RANK" in os.environ:
            reporter.start()
        return leave

    def leave(*_: object) -> None:
        reporter.start()

    patch(reporter, dist.distributed_c10d, "init_process_group", enter, dist, dist.device_mesh)
