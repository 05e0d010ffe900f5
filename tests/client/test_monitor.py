"""The monitor, with real ranks: on a cgroup's file as the kernel writes it, and as on an older kernel."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from stepwatch.client.exit import monitor_link
from stepwatch.client.exit.monitor import Monitor
from stepwatch.runs import exit_status
from tests.support.waiting import wait_for

RANK = """
import os, socket, sys
from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.client.exit.monitor_link import MonitorLink
link = MonitorLink(None, sys.argv[1])
link.attend(Descriptor(int(sys.argv[2])))
code = int(input())
if code == 15:
    link.leave_bye(b'{"signal":"SIGTERM"}\\n')
os._exit(code)
"""
EVENTS = "low 0\nhigh 0\nmax 91\noom 4\noom_kill {}\noom_group_kill 0\n"


@pytest.fixture
def bye_after(folder):
    """`end(rank)` ends a rank that the monitor knows. Returns the bye that the daemon gets, if any."""

    def run(end, is_in_grace=False):
        (folder / "memory.events").write_text(EVENTS.format(2))
        (listener, name), (daemon, connection) = monitor_link.listen(), socket.socketpair()
        monitor = Monitor(listener, lambda: "SIGTERM" if is_in_grace else None)
        with listener, daemon:
            with connection:
                rank = subprocess.Popen(
                    [sys.executable, "-c", RANK, folder / "memory.events", str(connection.fileno())],
                    env={**os.environ, monitor_link.MONITOR_VARIABLE: name},
                    pass_fds=[connection.fileno()],
                    stdin=subprocess.PIPE,
                )
            wait_for(lambda: monitor.poll(0) or any(each.note for each in monitor.ranks))
            end(rank)
            wait_for(lambda: monitor.poll(0) or not monitor.ranks)
            rank.communicate()
            said = daemon.makefile().read().split()
        return {key: value for key, value in json.loads(said[0]).items() if key != "uptime"} if said else None

    return run


@pytest.fixture
def older_kernel(monkeypatch):
    monkeypatch.setattr(exit_status, "_PIDFD_GET_INFO", 0)


@pytest.mark.parametrize(
    ("kills", "bye"), [(3, {"type": "bye", "crash": "SIGKILL", "oom_kills": 1}), (2, None)]
)
def test_the_oom_killer_is_blamed_only_when_the_count_has_risen(bye_after, folder, kills, bye):
    def kill(rank):
        (folder / "memory.events").write_text(EVENTS.format(kills))
        rank.kill()

    assert bye_after(kill) == bye


@pytest.mark.parametrize(
    ("number", "keys"), [(signal.SIGTERM, {"signal": "SIGTERM"}), (signal.SIGHUP, {"crash": "SIGHUP"})]
)
def test_an_older_kernel_tells_the_signal_until_the_parent_waits(bye_after, older_kernel, number, keys):
    assert bye_after(lambda rank: rank.send_signal(number)) == {"type": "bye", **keys}


@pytest.mark.parametrize(
    ("is_in_grace", "bye"), [(False, None), (True, {"type": "bye", "signal": "SIGTERM"})]
)
def test_a_status_that_is_gone_is_no_success(bye_after, older_kernel, is_in_grace, bye):
    def exit_and_be_reaped(rank):
        os.write(rank.stdin.fileno(), b"0\n")
        rank.wait()

    assert bye_after(exit_and_be_reaped, is_in_grace) == bye


def test_a_rank_that_was_about_to_raise_sigterm_again_needs_no_status(bye_after, older_kernel):
    def die_and_be_reaped(rank):
        os.write(rank.stdin.fileno(), b"15\n")
        rank.wait()

    assert bye_after(die_and_be_reaped) == {"type": "bye", "signal": "SIGTERM"}
