"""Joins pods and Slurm jobs to the node's GPUs."""

import asyncio
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from stepwatch.devices.reading import GpuIdentity, GpuReading
from stepwatch.holders import pods_file, slurm, slurm_folder
from stepwatch.holders.holder import Holder, Holders

log = logging.getLogger(__name__)

SURVEY_SECONDS = 2.0
# What a plugin appends for a share of a GPU, as in GPU-uuid::2, nvidia0/gi1 and MIG-GPU-uuid/1/0.
_SHARE = re.compile(r"^MIG-(?=GPU-)|(::|/).*")
T = TypeVar("T")


class Survey:
    """What fails here costs only the holders."""

    def __init__(self, file: Path | None, jobs_folder: Path = slurm_folder.DEFAULT_FOLDER) -> None:
        self.holders: Holders = {}
        self._file = file
        self._jobs_folder = jobs_folder
        self._jobs: dict[int, Holder | None] = {}  # by process
        self._problems: dict[Path, str] = {}

    async def run(self, gpus: Callable[[], tuple[GpuReading, ...]]) -> None:
        while True:
            self.holders = await asyncio.to_thread(self._look, gpus())
            await asyncio.sleep(SURVEY_SECONDS)

    def _look(self, gpus: tuple[GpuReading, ...]) -> Holders:
        jobs_on = self._slurm_jobs(gpus)
        pods: dict[str, set[Holder]] = {}
        without = f"no pods are known, as {self._file} cannot be used"
        for each in self._read(pods_file.read, self._file, without) if self._file else ():
            holder = Holder(each.namespace, each.pod, each.container)
            pods.setdefault(_SHARE.sub("", each.device), set()).add(holder)
        found = {}
        for gpu in gpus:
            jobs = jobs_on[gpu.identity.uuid]
            if holders := jobs.union(*(pods.get(name, ()) for name in _names_of(gpu.identity))):
                found[gpu.identity.uuid] = frozenset(holders)
        return found

    def _slurm_jobs(self, gpus: tuple[GpuReading, ...]) -> dict[str, set[Holder]]:
        """Those that were given each GPU, and those that have a process on it."""
        pids = {pid for gpu in gpus for pid in gpu.process_memory_bytes}
        self._jobs = {pid: self._jobs[pid] if pid in self._jobs else slurm.holder_of(pid) for pid in pids}
        given = self._read(
            slurm_folder.read, self._jobs_folder, "Slurm jobs are known only by their processes"
        )
        by_id = {each.holder.slurm_job: each.holder for each in given}
        # Slurm numbers MIG slices among the GPUs, so its numbers are then not NVML's.
        has_slices = any(gpu.identity.mig_slices for gpu in gpus)
        found = {}
        for gpu in gpus:
            names = {*_names_of(gpu.identity), *([] if has_slices else [str(gpu.identity.index)])}
            running = filter(None, map(self._jobs.get, gpu.process_memory_bytes))
            found[gpu.identity.uuid] = {by_id.get(job.slurm_job, job) for job in running} | {
                each.holder for each in given if any(_SHARE.sub("", name) in names for name in each.gpus)
            }
        return found

    def _read(self, read: Callable[[Path], list[T]], path: Path, consequence: str) -> list[T]:
        """Nothing if it fails. A problem is logged once for as long as it lasts."""
        try:
            found = read(path)
        except (OSError, ValueError) as error:
            if str(error) != self._problems.get(path):
                log.warning("%s: %.300r", consequence, str(error))
            self._problems[path] = str(error)
            return []
        self._problems.pop(path, None)
        return found


def _names_of(gpu: GpuIdentity) -> list[str]:
    return [gpu.uuid, *(piece.uuid for piece in gpu.mig_slices), *filter(None, [gpu.device_name])]
