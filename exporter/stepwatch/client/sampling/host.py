"""What this rank takes of its host's memory, how much is left, and how long it waits for a core."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from stepwatch.client.safety.descriptors import kernel_file
from stepwatch.client.sampling import cgroup

PROC, SHARED_MEMORY = Path("/proc"), "/dev/shm"
COUNTING_SHARE = 0.003  # of a core. To count a worker's shared pages, the kernel walks through all of them.
_FIGURE = re.compile(r"^(\w+):?\s+(\d+)( kB)?$", re.MULTILINE)
# The limit, the use, and what the kernel would take back before it kills: in version 2, and in version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


class HostReader:
    """For the background thread. What the system does not tell is left out."""

    def __init__(self) -> None:
        self._shared_bytes: dict[int, int] = {}  # by worker, the one counted longest ago first
        self._count_due_at = 0.0

    def read(self, thread: int | None, workers: Collection[int]) -> dict[str, float]:
        return {
            **self._own_memory(workers),
            **self._room(),
            **_shared_memory(),
            **_scheduling(thread),
            **self._throttling(),
        }

    @cached_property
    def _memory_folders(self) -> list[Path]:
        return cgroup.folders_of("memory")

    @cached_property
    def _cpu_folders(self) -> list[Path]:
        return cgroup.folders_of("cpu")

    def _own_memory(self, workers: Collection[int]) -> dict[str, float]:
        status = _figures(PROC / "self/status")
        if "RssAnon" not in status:
            return {}
        return {"memory_bytes": status["RssAnon"] + status.get("RssShmem", 0) + self._in_workers(workers)}

    def _in_workers(self, workers: Collection[int]) -> int:
        """A fork's resident size includes its parent's pages, of which it copies those that it writes to."""
        shared = self._shared_bytes = {
            pid: size for pid, size in self._shared_bytes.items() if pid in workers
        }
        now = time.monotonic()
        self._count_due_at = max(self._count_due_at, now - 2)
        for pid in [*(pid for pid in workers if pid not in shared), *shared]:
            if self._count_due_at > now:
                break
            began = time.thread_time()
            pages = _figures(PROC / f"{pid}/smaps_rollup")
            shared.pop(pid, None)
            shared[pid] = max(0, pages.get("Anonymous", 0) - pages.get("Private_Dirty", 0))
            self._count_due_at += (time.thread_time() - began) / COUNTING_SHARE
        usual = min(shared.values(), default=0)  # for those whose turn has yet to come
        sizes = {pid: _figures(PROC / f"{pid}/status").get("RssAnon", 0) for pid in workers}
        return sum(max(0, size - shared.get(pid, usual)) for pid, size in sizes.items())

    def _room(self) -> dict[str, float]:
        """Under the limit that is nearest. The page cache counts as free."""
        machine = _figures(PROC / "meminfo")
        if "MemAvailable" not in machine or "MemTotal" not in machine:
            return {}
        rooms = [(machine["MemAvailable"], machine["MemTotal"])]
        for folder in self._memory_folders:
            for limit_file, use_file, caches in _MEMORY_FILES:
                limit = _numbers(folder / limit_file)
                if limit and limit[0] < machine["MemTotal"] and (use := _numbers(folder / use_file)):
                    stat = _figures(folder / "memory.stat")
                    held = max(0, use[0] - sum(stat.get(name, 0) for name in caches))
                    rooms.append((max(0, limit[0] - held), limit[0]))
        free, total = min(rooms)
        return {"free_bytes": free, "limit_bytes": total}

    def _throttling(self) -> dict[str, float]:
        """Under the smallest quota."""
        keys: dict[str, float] = {}
        with contextlib.suppress(AttributeError, OSError):
            keys["cores"] = len(os.sched_getaffinity(os.getpid()))
        if quotas := [(cores, folder) for folder in self._cpu_folders if (cores := _quota(folder))]:
            keys["quota_cores"], folder = min(quotas)
            stat = _figures(folder / "cpu.stat")
            if "nr_throttled" in stat and "nr_periods" in stat:
                keys.update(periods=stat["nr_periods"], throttled_periods=stat["nr_throttled"])
        return keys


def _quota(folder: Path) -> float | None:
    numbers = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us")
    if len(numbers) == 1:
        numbers += _numbers(folder / "cpu.cfs_period_us")
    return numbers[0] / numbers[1] if len(numbers) == 2 and numbers[1] else None


def _scheduling(thread: int | None) -> dict[str, float]:
    task = next((each.native_id for each in threading.enumerate() if each.ident == thread), None)
    numbers = _numbers(PROC / f"self/task/{task}/schedstat")
    if len(numbers) < 2 or not numbers[0]:
        return {}
    return {"running_seconds": round(numbers[0] / 1e9, 3), "waiting_seconds": round(numbers[1] / 1e9, 3)}


def _shared_memory() -> dict[str, float]:
    with contextlib.suppress(AttributeError, OSError):
        if (stat := os.statvfs(SHARED_MEMORY)).f_blocks:
            used, free = stat.f_blocks - stat.f_bfree, stat.f_bavail
            return {"shm_bytes": used * stat.f_frsize, "shm_free_bytes": free * stat.f_frsize}
    return {}


def _numbers(file: Path) -> list[int]:
    """Nothing for `max` or -1, which mean no limit."""
    words = kernel_file(file).split()
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def _figures(file: Path) -> dict[str, int]:
    return {
        name: int(number) * (1024 if unit else 1) for name, number, unit in _FIGURE.findall(kernel_file(file))
    }
