import signal
import subprocess
import sys

import pytest

from stepwatch.runs.processes import is_frozen
from tests.support.daemon import hello, lines, step
from tests.support.reports import status_of
from tests.support.waiting import wait_for

TRAINER = """
import socket, sys
stream = socket.socket(socket.AF_UNIX)
stream.connect(sys.argv[1])
stream.sendall(sys.argv[2].encode())
sys.stdin.read()
"""


@pytest.mark.slow
def test_a_stopped_process_is_suspended_and_hangs_only_once_it_goes_on(make_daemon):
    daemon = make_daemon("{hang_after_seconds: 2, window_seconds: 2}").start()
    sent = lines(hello(), *[step(0.01)] * 10).decode()

    def rank():
        return next((rank for job in status_of(daemon)["jobs"] for rank in job["ranks"]), {})

    with subprocess.Popen(
        [sys.executable, "-c", TRAINER, daemon.socket_path, sent], stdin=subprocess.PIPE
    ) as trainer:
        try:
            wait_for(rank)
            trainer.send_signal(signal.SIGSTOP)
            wait_for(lambda: rank()["idle_seconds"] > 4)
            assert (rank()["state"], status_of(daemon)["findings"]) == ("suspended", [])
        finally:
            trainer.send_signal(signal.SIGCONT)
        wait_for(lambda: rank()["causes"] == ["hang"])


@pytest.mark.parametrize(
    ("membership", "file", "frozen", "thawed"),
    [
        (
            "0::/slurm/job_7",
            "slurm/job_7/cgroup.events",
            "populated 1\nfrozen 1\n",
            "populated 1\nfrozen 0\n",
        ),
        ("6:freezer:/slurm/job_7\n0::/", "freezer/slurm/job_7/freezer.state", "FROZEN\n", "THAWED\n"),
    ],
)
def test_a_frozen_cgroup_counts_as_stopped(tmp_path, membership, file, frozen, thawed):
    assert not is_frozen(membership, tmp_path)
    (tmp_path / file).parent.mkdir(parents=True)
    for state in (frozen, thawed):
        (tmp_path / file).write_text(state)
        assert is_frozen(membership, tmp_path) == (state == frozen)
