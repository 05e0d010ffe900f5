"""Whether the process that wrote a file still runs, where this machine can tell."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Literal

State = Literal["running", "stopped", "gone"]
_STOPPED = "Tt"
CGROUPS = Path("/sys/fs/cgroup")


def process_id(pid: int) -> str | None:
    """Unlike a pid, it is never used again."""
    try:
        return f"{_machine()} {stat_fields(pid)[19]}"
    except OSError:
        return None


def age_of(pid: int) -> float | None:
    """Seconds since the process began, which an `exec` does not reset."""
    try:
        started = int(stat_fields(pid)[19]) / os.sysconf("SC_CLK_TCK")
    except OSError:
        return None
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)


def state_of(pid: int, process: str | None) -> State | None:
    """None for a process of another machine or container."""
    machine, _, started = (process or "").rpartition(" ")
    try:
        if machine != _machine():
            return None
    except OSError:
        return None
    try:
        fields = stat_fields(pid)
    except OSError:
        return "gone"
    if fields[19] != started or fields[0] in "ZX":
        return "gone"
    return "stopped" if is_stopped(pid) else "running"


def children_of(pid: int) -> list[int]:
    """Raises OSError."""
    found: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError):
            found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


def is_stopped(pid: int) -> bool:
    try:
        return stat_fields(pid)[0] in _STOPPED or is_frozen(Path(f"/proc/{pid}/cgroup").read_text("latin-1"))
    except OSError:
        return False


def is_frozen(membership: str, cgroups: Path = CGROUPS) -> bool:
    """Slurm's cgroup plugin suspends with the freezer, which the state of a process does not show."""
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        with contextlib.suppress(OSError):
            if (
                controllers == "freezer"
                and "THAWED" not in Path(f"{cgroups}/freezer{path}/freezer.state").read_text()
            ):
                return True
            if not controllers and "frozen 1" in Path(f"{cgroups}{path}/cgroup.events").read_text():
                return True
    return False


def _machine() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.stat('/proc/self/ns/pid').st_ino}"


def stat_fields(pid: int) -> list[str]:
    """From the state on, as the name before it may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
