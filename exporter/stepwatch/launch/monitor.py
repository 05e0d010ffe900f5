"""The monitor's own process, beside `stepwatch run`'s command. It also records the command's exit status."""

import selectors
import signal
import socket
import sys

from stepwatch.client.exit.monitor import DYING_POLL_SECONDS, Monitor, bye_line
from stepwatch.runs.exit_status import ENDING_SIGNALS, ExitWatch
from stepwatch.runs.processes import state_of


def main() -> None:
    pid, process, command_file, listener, number = sys.argv[1:]
    pidfd = int(number) if int(number) >= 0 else None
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
