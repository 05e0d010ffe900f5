"""The system calls that Python lacks. Each raises OSError."""

import ctypes
import fcntl
import os
import re
import socket
import struct
from pathlib import Path

NEW_MOUNTS, NEW_IPC, NEW_USERS, NEW_PIDS, NEW_NETWORK = 1 << 17, 1 << 27, 1 << 28, 1 << 29, 1 << 30
READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8  # the same in `mount` and `statvfs`
REMOUNT, BIND, RECURSIVE, PRIVATE = 1 << 5, 1 << 12, 1 << 14, 1 << 18
SET_PARENT_DEATH_SIGNAL, SET_DUMPABLE, SET_CHILD_SUBREAPER = 1, 4, 36
_DROP_CAPABILITY, _SET_NO_NEW_PRIVILEGES, _DETACH = 24, 38, 2
# What root needs to act as root on its copy: chown, dac_override, fowner, fsetid, kill, setgid, setuid,
# net_bind_service and ipc_lock.
_HARMLESS_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 10, 14}
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def mount(source: Path | str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), bytes(target), kind.encode(), flags, options.encode())


def unmount(target: Path) -> None:
    call("umount2", bytes(target), _DETACH)


def restrictions(path: Path) -> int:
    """The flags of the mount that holds it."""
    return os.statvfs(path).f_flag & (READ_ONLY | NO_SUID | NO_DEVICES | NO_EXEC)


def make_read_only(target: Path) -> None:
    mount("", target, flags=REMOUNT | BIND | READ_ONLY | restrictions(target))


def mount_points() -> dict[Path, str]:
    """The kind of file system at each."""
    points = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
        points[Path(os.fsdecode(path))] = os.fsdecode(line.partition(b" - ")[2].split()[0])
    return points


def change_root(root: Path) -> None:
    """The old one is unmounted, so no path leads back to it."""
    os.chdir(root)
    call("pivot_root", b".", b".")
    unmount(Path("."))


def enter_user_namespace() -> None:
    """As the same user. The other groups still give access, but a user may not give them names here."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", NEW_USERS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def raise_loopback() -> None:
    set_flags, up = 0x8914, 1
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def withhold_privileges() -> None:
    """From the programs that this process starts, which can then neither mount nor look into it."""
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        if capability not in _HARMLESS_CAPABILITIES:
            prctl(_DROP_CAPABILITY, capability)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    call("capget", header, sets)
    sets[2] = sets[5] = 0  # the inheritable ones
    call("capset", header, sets)
    prctl(_SET_NO_NEW_PRIVILEGES, 1)
    prctl(SET_DUMPABLE, 0)
