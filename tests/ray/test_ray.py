"""Drivers on a real Ray cluster that was started without stepwatch."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import ROOT, STEPWATCH, missing, require_module, require_program
from tests.support.reports import status_of
from tests.support.waiting import wait_for

require_module("ray")
DRIVER = Path(__file__).with_name("driver.py")
# Ray binds every address and probes outside ones, so it gets a network of its own.
UNSHARE = [require_program("unshare"), "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]
START = (
    "--head --block --node-ip-address 127.0.0.1 --num-cpus 3 --object-store-memory 100000000"
    " --include-dashboard false --disable-usage-stats"
)


@pytest.fixture(scope="module")
def cluster():
    """The words that run a command beside it, and their environment."""
    if subprocess.run([*UNSHARE, "true"]).returncode:
        missing("this user cannot make namespaces")
    with tempfile.TemporaryDirectory(prefix="sw") as folder:
        Path(folder, "cluster_library.py").touch()
        env = {**os.environ, "HOME": folder, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        env |= {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2"}
        script = f'"$0" link set lo up && exec "$1" start {START} --temp-dir "$2"'
        command = ["sh", "-c", script, require_program("ip"), require_program("ray"), folder]
        with (log := Path(folder, "log")).open("w") as output:
            head = subprocess.Popen(
                [*UNSHARE, "--kill-child", *command],
                env={**env, "PYTHONPATH": f"{folder}:{ROOT / 'exporter'}", "PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
            )
        try:
            wait_for(lambda: "Ray runtime started" in log.read_text(), 120, describe=log.read_text)
            enter = [require_program("nsenter"), f"--target={head.pid}", "--user", "--net", "--mount"]
            enter += ["--preserve-credentials", f"--pid=/proc/{head.pid}/ns/pid_for_children"]
            yield enter, {**env, "RAY_ADDRESS": "127.0.0.1:6379"}
        finally:
            head.kill()
            head.wait()


@pytest.fixture
def drive(cluster, daemon, folder):
    def start(*arguments):
        enter, env = cluster
        watched = [STEPWATCH, "run", "--record", folder / "run", "--", sys.executable, DRIVER, *arguments]
        with (folder / "driver.log").open("w") as log:
            return subprocess.Popen(
                [*enter, f"--wd={folder}", *watched],
                env={**env, "STEPWATCH_ADDRESS": daemon.address},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    return start


def exit_code(driver):
    driver.communicate(timeout=280)
    return driver.returncode


def report_of(folder):
    return json.loads(subprocess.check_output([STEPWATCH, "report", "--json", folder / "run"]))


def states_in(document):
    return {job["name"]: [rank["state"] for rank in job["ranks"]] for job in document["jobs"]}


def wait_for_states(daemon, states):
    wait_for(lambda: states_in(status_of(daemon)) == states, describe=lambda: states_in(status_of(daemon)))


def test_a_run_reports_under_its_own_name_and_completes(drive, daemon, folder):
    assert exit_code(drive("--name", "llama-sft")) == 0, (folder / "driver.log").read_text()
    wait_for_states(daemon, {"llama-sft": ["finished", "finished"]})
    assert [each for each in status_of(daemon)["findings"] if each["severity"] == "critical"] == []
    scrape = daemon.scrape()
    assert scrape.by("rank", "steps_total") == {"0": 8, "1": 8}
    assert scrape.value("phase_seconds_total", rank=0, phase="checkpoint") > 0
    run = report_of(folder)["run"]
    assert (run["job"], run["outcome"]) == ("llama-sft", "completed")


def test_an_unnamed_run_that_fails_names_the_rank_and_its_error(drive, daemon, folder):
    assert exit_code(drive("--workers", "1", "--failing-rank", "0")) == 1
    report = report_of(folder)
    assert report["run"]["outcome"] == "failed"
    for document in (report, status_of(daemon)):
        (first,) = (each for each in document["findings"] if each["severity"] == "critical")
        assert (first["job"], first["cause"], first["rank"]) == ("driver", "rank_lost", 0)
        assert first["stack"][-1]["function"] == "after_step"
        message = document["jobs"][0]["ranks"][0]["error_message"]
        assert message == ("a bad batch" if document is report else None)


def test_ray_ending_an_actor_is_told_from_a_kill(drive, daemon, folder):
    driver = drive("--plain-actors")
    pids = driver.stdout.readline().split()
    assert len(pids) == 2, (folder / "driver.log").read_text()
    # A rank has met its monitor by its second heartbeat.
    wait_for(
        lambda: [file.read_text().count("heartbeat") > 1 for file in folder.glob("**/rank-*")] == [True] * 2
    )
    for states in (["lost", "running"], ["lost", "terminated"]):
        print(file=driver.stdin, flush=True)
        wait_for_states(daemon, {"driver": states})
    assert exit_code(driver) == 0
