"""`stepwatch run` as the command's parent, where something must happen after the command has ended.

It passes on signals and the exit status, and ends the command's processes when the watcher says so.
"""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

from stepwatch.client.exit.monitor import DISK_SECONDS, bye_line
from stepwatch.client.exit.monitor_link import tell_of_signal
from stepwatch.launch.finish import FILE_VARIABLE
from stepwatch.runs import format
from stepwatch.runs.exit_status import ENDING_SIGNALS, bye_for
from stepwatch.runs.processes import stat_fields

ENDED_EXIT_CODE = 75  # EX_TEMPFAIL: trying again may help
WATCHER_SECONDS = 25.0  # for the summary and the last notification
KILLED_SECONDS = 10.0  # a process that waits for a driver outlives SIGKILL
ECHO_SECONDS = 0.1
# It stops with its process group, so that a shell sees the job stop.
_JOB_CONTROL = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_PASSED_ON = signal.valid_signals() - _JOB_CONTROL - {signal.SIGKILL, signal.SIGCHLD}


class Charge(NamedTuple):
    child: int
    watcher: int  # a socket: a byte from it ends the command, and it closes once it has said all
    command_file: str
    grace_seconds: float


class _Signals:
    """One that went to a whole process group or Slurm step has reached the command, and must not do so twice.

    Nothing in a signal says so. But a bystander in the same group then gets it too.
    """

    def __init__(self, watcher: int) -> None:
        self._echoes, echoing = os.pipe()
        if os.fork() == 0:
            os.close(self._echoes), os.close(watcher)  # type: ignore[func-returns-value]
            self._echo(echoing)
        os.close(echoing)
        self._echoed_at: dict[int, float] = {}
        self.arrivals, noting = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(noting, warn_on_full_buffer=False)
        for number in (*_PASSED_ON, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    @staticmethod
    def _echo(pipe: int) -> NoReturn:
        parent = os.getppid()
        with contextlib.suppress(OSError):
            while os.getppid() == parent:
                if got := signal.sigtimedwait(_PASSED_ON, 1.0):
                    os.write(pipe, bytes([got.si_signo]))
        os._exit(0)

    def take(self) -> list[int]:
        with contextlib.suppress(BlockingIOError):
            return sorted(number for number in os.read(self.arrivals, 256) if number in _PASSED_ON)
        return []

    def was_for_all(self, number: int) -> bool:
        deadline = time.monotonic() + ECHO_SECONDS
        while self._echoed_at.pop(number, 0.0) < time.monotonic() - 1.0:
            if not select.select([self._echoes], [], [], max(0.0, deadline - time.monotonic()))[0]:
                return False
            if not (echoes := os.read(self._echoes, 256)):
                return False
            self._echoed_at |= dict.fromkeys(echoes, time.monotonic())
        return True


class _Parent:
    def __init__(self, charge: Charge) -> None:
        self._charge, self._signals = charge, _Signals(charge.watcher)
        self._watcher: socket.socket | None = socket.socket(fileno=charge.watcher)
        self._status: int | None = None
        self._is_told_to_end = self._is_interrupted = False
        self._signal: str | None = None  # the last that asked the job to end
        self._known: set[tuple[int, str]] = set()

    def run(self) -> NoReturn:
        while self._status is None and not self._is_told_to_end:
            self._wait(None)
        if is_ended := self._status is None:
            self._end_command()
        status = ENDED_EXIT_CODE << 8 if is_ended else self._status or 0
        killed: dict[str, object] = {"signal": self._signal} if self._signal else {"crash": "SIGKILL"}
        self._record({**(bye_for(status) or killed), **({"signal": "SIGTERM"} if is_ended else {})})
        if self._watcher:
            self._watcher.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + WATCHER_SECONDS
        while self._watcher and not self._is_interrupted and (left := deadline - time.monotonic()) > 0:
            self._wait(left)
        _exit_with(status)

    def _wait(self, seconds: float | None) -> None:
        self._reap()
        if self._status is not None and seconds is None:
            return
        files = [self._signals.arrivals, *([self._charge.watcher] if self._watcher else [])]
        if self._charge.watcher in select.select(files, [], [], seconds)[0] and self._watcher:
            said = b""
            with contextlib.suppress(OSError):
                said = self._watcher.recv(64)
            self._is_told_to_end |= bool(said)
            self._watcher = self._watcher if said else None
        for number in self._signals.take():
            self._pass_on(number)
        self._reap()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._status = ended[1] if ended[0] == self._charge.child else self._status

    def _pass_on(self, number: int) -> None:
        if self._status is not None:
            self._is_interrupted |= number == signal.SIGINT
            return
        if number in ENDING_SIGNALS:
            self._signal = signal.Signals(number).name
            tell_of_signal(self._signal)
        if not self._signals.was_for_all(number) and (os.getpid() != 1 or _takes(self._charge.child, number)):
            os.kill(self._charge.child, number)

    def _end_command(self) -> None:
        tell_of_signal("SIGTERM")
        self._send(signal.SIGTERM, signal.SIGCONT)
        killed_at = time.monotonic() + self._charge.grace_seconds
        while self._processes() and time.monotonic() < killed_at + KILLED_SECONDS:
            if time.monotonic() >= killed_at:
                self._send(signal.SIGKILL)
            self._wait(0.1)

    def _send(self, *numbers: int) -> None:
        for pid in self._processes():
            for number in numbers:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)

    def _processes(self) -> list[int]:
        """The command's. Of our other children, only an orphan that has its variables is one."""
        mark = os.fsencode(f"{FILE_VARIABLE}={self._charge.command_file}")
        children: dict[int, list[tuple[int, list[str]]]] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError, IndexError):
                fields = stat_fields(pid)
                children.setdefault(int(fields[1]), []).append((pid, fields))
        own = []
        for pid, fields in children.get(os.getpid(), ()):
            with contextlib.suppress(OSError):
                is_known = pid == self._charge.child or (pid, fields[19]) in self._known
                if is_known or mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    own.append((pid, fields))
        for pid, fields in own:
            self._known.add((pid, fields[19]))
            own += children.get(pid, ())
        return [pid for pid, _ in own]

    def _record(self, bye: dict[str, object]) -> None:
        def append() -> None:
            with contextlib.suppress(OSError):
                format.append_last(self._charge.command_file, bye_line(bye))

        writer = threading.Thread(target=append, daemon=True)
        writer.start()
        writer.join(DISK_SECONDS)


def _takes(pid: int, number: int) -> bool:
    """The command would have been process 1, for which the kernel drops a signal that it does not handle."""
    lines = Path(f"/proc/{pid}/status").read_text("latin-1").splitlines()
    masks = (int(line.split()[1], 16) for line in lines if line.startswith(("SigCgt:", "SigBlk:")))
    return any(mask >> (number - 1) & 1 for mask in masks)


def _exit_with(status: int) -> NoReturn:
    if (code := os.waitstatus_to_exitcode(status)) < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)  # process 1 cannot kill itself


def main() -> None:
    _Parent(Charge(*json.loads(sys.argv[1]))).run()
