"""`stepwatch status --job` over several daemons."""

import contextlib
import json
import socket
import subprocess

import pytest

from tests.stuck.scenarios import SCRIPT, line_of, own_line
from tests.support.ports import free_port
from tests.support.programs import STEPWATCH, require_module
from tests.support.prometheus import Prometheus
from tests.support.torch_jobs import job_environment, torchrun_on_nodes
from tests.support.waiting import wait_for

CONFIG = "{window_seconds: 20, stall_after_seconds: 5}"


def status(*words):
    return subprocess.run([STEPWATCH, "status", *words], capture_output=True, text=True)


def findings(*words):
    done = status("--job=train", "--json", *words)
    return [each for each in json.loads(done.stdout)["findings"] if each["active"]] if done.stdout else []


@contextlib.contextmanager
def two_nodes(make_daemon, scenario):
    """With no record, so with no disk that the nodes share."""
    require_module("torch")
    daemons = [make_daemon(CONFIG).start() for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for daemon, launcher in zip(daemons, torchrun_on_nodes(2), strict=True):
            command = [STEPWATCH, "run", "--no-record", "--", *launcher, SCRIPT, scenario]
            env = job_environment(daemon.address, SLURM_JOB_ID="42")
            node = stack.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
            stack.callback(node.terminate)
        with Prometheus(daemons[0].folder, [daemon.port for daemon in daemons]) as prometheus:
            yield daemons, f"--prometheus={prometheus.url}"


def test_a_deadlock_has_both_lines_and_a_silent_node_takes_the_blame_with_it(make_daemon):
    with two_nodes(make_daemon, "gathers_alone") as (daemons, prometheus):
        first = wait_for(lambda: [each for each in findings(prometheus) if each["cause"] == "stall"], 120)[0]
        assert "The ranks disagree on collective" in first["evidence"]
        assert first["evidence"].count(" at train.py:") >= 3
        assert sorted(group["ranks"] for group in first["stacks"]) == [[0], [1]]
        assert "disagree" not in status(f"--url={daemons[0].url}").stdout

        daemons[1].stop()
        done = status("--job=train-42", prometheus, "--json")
        rest = json.loads(done.stdout)
        assert ([each["node"] for each in rest["unanswered"]], done.returncode) == ([daemons[1].url], 0)
        assert [each for each in rest["findings"] if each["cause"] in ("stall", "hang")] == []
        assert "No answer from a node" in status("--job=train", prometheus).stdout


def test_a_straggler_is_named_with_its_line(make_daemon):
    with two_nodes(make_daemon, "slow_rank") as (daemons, prometheus):

        def named():
            return [each for each in findings(prometheus) if each["cause"] == "straggler" and each["stack"]]

        (found,) = wait_for(named, 120)
        assert (found["rank"], own_line(found)) == (1, line_of("augment"))
        urls = [f"--url={daemon.url}" for daemon in daemons]
        (job,) = json.loads(status("--job=train", "--json", *urls).stdout)["jobs"]
        assert ["straggler" in rank["causes"] for rank in job["ranks"]] == [False, True]


@pytest.mark.slow
def test_what_cannot_be_asked_gets_a_clear_error(daemon):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        urls = f"--url={daemon.url}", f"--url=127.0.0.1:{mute.getsockname()[1]}"
        assert status(*urls).returncode == 2
        done = status("--job=x", *urls)
    assert (done.returncode, 'no daemon has a job named "x"' in done.stderr) == (1, True)
    assert "did not answer within 4 s" in done.stderr
    assert "refused" in status("--job=x", f"--prometheus=127.0.0.1:{free_port()}").stderr
