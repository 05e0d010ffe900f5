"""Starts a process beside the command, which holds no pipe, lock or folder of the command's."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from stepwatch.runs.processes import process_id

_PR_GET_CHILD_SUBREAPER = 37
_PIDFD_OPEN = 434  # conda's Pythons have no `os.pidfd_open`
_HOME = os.path.abspath(os.path.join(__file__, "../../.."))


def python_running(module: str, *words: object, has_packages: bool = False) -> list[str]:
    program = f"import sys; sys.path.append(sys.argv.pop(1)); from stepwatch.{module} import main; main()"
    flags = [] if has_packages else ["-I", "-S"]
    return [sys.executable, *flags, "-c", program, _HOME, *map(str, words)]


def adopts_orphans() -> bool:
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper), 0, 0, 0)
    return os.getpid() == 1 or bool(is_subreaper.value)


def pidfd_of(pid: int) -> int:
    """Negative before Linux 5.3."""
    return int(ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0))


def identity_of(pid: int) -> tuple[int, str]:
    return pid, process_id(pid) or ""


def start_helper(command: Sequence[str], files: Sequence[int], env: Mapping[str, str]) -> None:
    """It is an orphan, so no child of the command. Its signals are blocked, so it outlives the job's."""
    if (child := os.fork()) == 0:
        try:
            if os.fork() == 0:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                become(command, files, env)
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(child, 0)


def become(command: Sequence[str], files: Sequence[int], env: Mapping[str, str]) -> NoReturn:
    """It keeps only `files`."""
    os.chdir("/")
    for file in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            os.set_inheritable(file, file in files)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in {0, 1, 2} - set(files):
        os.dup2(nowhere, stream)
        os.set_inheritable(stream, True)
    os.execve(command[0], list(command), env)
