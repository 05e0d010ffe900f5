"""Holds each call that names a file until a function has seen it. It is no barrier: the mounts are."""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import socket
import struct
from collections.abc import Callable
from typing import NamedTuple

from stepwatch.rehearsal.guards import linux


class Call(NamedTuple):
    action: str
    paths: list[str]  # absolute
    flags: int


# Returns 0 or an error's number if it has done the call's work. On None, or if it raises, the kernel does it.
Handler = Callable[[Call], int | None]

# Its number on x86-64 and on ARM64, what it does, and its arguments: a folder's Descriptor, a Path, Flags.
_CALLS = {
    "open": (2, None, "open", "PF"),
    "openat": (257, 56, "open", "DPF"),
    "openat2": (437, 437, "open", "DP"),
    "chdir": (80, 49, "open", "P"),
    "execve": (59, 221, "open", "P"),
    "creat": (85, None, "write", "P"),
    "truncate": (76, 45, "write", "P"),
    "chmod": (90, None, "write", "P"),
    "fchmodat": (268, 53, "write", "DP"),
    "utimensat": (280, 88, "write", "DP"),
    "mkdir": (83, None, "create", "P"),
    "mkdirat": (258, 34, "create", "DP"),
    "mknodat": (259, 33, "create", "DP"),
    "symlink": (88, None, "create", "-P"),
    "symlinkat": (266, 36, "create", "-DP"),
    "link": (86, None, "link", "PP"),
    "linkat": (265, 37, "link", "DPDP"),
    "unlink": (87, None, "remove", "P"),
    "rmdir": (84, None, "remove", "P"),
    "unlinkat": (263, 35, "remove", "DP"),
    "rename": (82, None, "rename", "PP"),
    "renameat": (264, 38, "rename", "DPDP"),
    "renameat2": (316, 276, "rename", "DPDPF"),
}
# Its column above, the kernel's code for it, and the number of `seccomp`.
_PROCESSORS = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE, _REPLY = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_WORKING_FOLDER, _MOST_PATH_BYTES = -100, 4096


def intercept_file_calls(handler: Handler) -> None:
    """Of this process, and all that it starts. The handler runs in a fork of it. Raises OSError."""
    if platform.machine() not in _PROCESSORS:
        raise OSError(errno.ENOSYS, "the calls of this processor are not known")
    column, processor, seccomp = _PROCESSORS[platform.machine()]
    calls = {number: (row[2], row[3]) for row in _CALLS.values() if (number := row[:2][column])}
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, len(calls) + 1, processor), (_LOAD, 0, 0, 0)]
    program += [(_JUMP_IF_EQUAL, len(calls) - place, 0, number) for place, number in enumerate(calls)]
    program += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    ours, theirs = socket.socketpair()
    # A thread would not do: Python holds the GIL over some of these calls, as when it starts a program.
    if not os.fork():
        try:
            ours.close()
            _serve(socket.recv_fds(theirs, 1, 1)[1][0], calls, handler)
        finally:
            os._exit(0)
    with ours, theirs:
        try:
            listener = linux.call("syscall", seccomp, _SET_FILTER, _NEW_LISTENER | _UNINTERRUPTED, described)
        except OSError:  # before Linux 5.19
            listener = linux.call("syscall", seccomp, _SET_FILTER, _NEW_LISTENER, described)
        socket.send_fds(ours, [b"."], [listener])
        os.close(listener)


def _serve(listener: int, calls: dict[int, tuple[str, str]], handler: Handler) -> None:
    while True:
        with contextlib.suppress(OSError):  # the caller may be killed at any time
            fcntl.ioctl(listener, _RECEIVE, notice := bytearray(_NOTICE.size))
            ticket, thread, number, *arguments = _NOTICE.unpack(notice)
            error = None
            with contextlib.suppress(Exception):  # such as a bad address, which the kernel will name
                error = handler(_read_call(thread, *calls[number], arguments))
            reply = (0, _CONTINUE) if error is None else (-error, 0)
            fcntl.ioctl(listener, _SEND, _REPLY.pack(ticket, 0, *reply))


def _read_call(thread: int, action: str, layout: str, arguments: list[int]) -> Call:
    paths, flags, folder = [], 0, _WORKING_FOLDER
    for kind, value in zip(layout, arguments, strict=False):
        if kind == "D":
            folder = ctypes.c_int(value).value
        elif kind == "F":
            flags = ctypes.c_int(value).value
        elif kind == "P":
            with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
                path = os.fsdecode(os.pread(memory.fileno(), _MOST_PATH_BYTES, value).partition(b"\0")[0])
            if not path.startswith("/"):
                start = "cwd" if folder == _WORKING_FOLDER else f"fd/{folder}"
                path = os.path.join(os.readlink(f"/proc/{thread}/{start}"), path)
            paths.append(path)
    return Call(action, paths, flags)
