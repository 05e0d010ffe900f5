"""The monitor's own process, beside `stepwatch run`'s command. It also records the command's exit status."""

import contextlib
import ctypes
import os
import selectors
import signal
import socket
import sys
from collections.abc import Mapping

from stepwatch.client.exit import monitor_link
from stepwatch.client.exit.monitor import DYING_POLL_SECONDS, Monitor, bye_line
from stepwatch.launch.finish import FILE_VARIABLE, PID_VARIABLE
from stepwatch.runs.exit_status import ENDING_SIGNALS, ExitWatch
from stepwatch.runs.processes import process_id, state_of

_PR_GET_CHILD_SUBREAPER = 37
_PIDFD_OPEN = 434  # conda's Pythons have no `os.pidfd_open`
_PROGRAM = "import sys; sys.path.append(sys.argv.pop(1)); from stepwatch.launch.monitor import main; main()"


def start_monitor(inherited: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variable by which ranks find it. It is an orphan, so that it is no child of the command."""
    if _would_be_adopted() or inherited.get(PID_VARIABLE) == "1":
        return {}
    if inherited.get(PID_VARIABLE) == str(os.getpid()):  # an outer `stepwatch run` became this one
        return {}
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        listener, name = monitor_link.listen()
        files = [stack.enter_context(listener).fileno()]
        if (pidfd := ctypes.CDLL(None).syscall(_PIDFD_OPEN, os.getpid(), 0)) >= 0:  # since Linux 5.3
            files.append(pidfd)
            stack.callback(os.close, pidfd)
        words = [
            str(os.getpid()),
            process_id(os.getpid()) or "",
            env.get(FILE_VARIABLE, ""),
            *map(str, files),
        ]
        if (child := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    _become_monitor(words, files)
            finally:
                os._exit(0)
        with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored
            os.waitpid(child, 0)
        return {monitor_link.MONITOR_VARIABLE: name}
    return {}


def _would_be_adopted() -> bool:
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper), 0, 0, 0)
    return os.getpid() == 1 or bool(is_subreaper.value)


def _become_monitor(words: list[str], files: list[int]) -> None:
    """It holds no pipe, terminal, lock or folder of the command's, and outlives the job's signals."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.chdir("/")
    for file in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            os.set_inheritable(file, file in files)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in {0, 1, 2} - set(files):
        os.dup2(nowhere, stream)
    home = os.path.abspath(os.path.join(__file__, "../../.."))
    os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", _PROGRAM, home, *words])


def main() -> None:
    pid, process, command_file, listener, *pidfds = sys.argv[1:]
    pidfd = next(map(int, pidfds), None)
    monitor = Monitor(socket.socket(fileno=int(listener)), _pending_signal)
    if pidfd is not None:
        monitor.selector.register(pidfd, selectors.EVENT_READ, lambda: monitor.selector.unregister(pidfd))
    while _is_running(int(pid), process, monitor, pidfd):
        monitor.poll()
    command = ExitWatch(int(pid), pidfd)
    while command.is_pending():
        monitor.poll(DYING_POLL_SECONDS)
    killed: dict[str, object] = {} if command.status is None else {"crash": "SIGKILL"}
    if command_file and (bye := monitor.bye_for(command.status) or killed):
        monitor.record(command_file, bye_line(bye))
    monitor.poll(0)
    while monitor.ranks:  # they may outlive the command
        monitor.poll()
    monitor.finish()


def _pending_signal() -> str | None:
    pending = signal.sigtimedwait(ENDING_SIGNALS, 0)
    return signal.Signals(pending.si_signo).name if pending else None


def _is_running(pid: int, process: str, monitor: Monitor, pidfd: int | None) -> bool:
    if pidfd is not None:
        return pidfd in monitor.selector.get_map()
    return state_of(pid, process) in ("running", "stopped")
