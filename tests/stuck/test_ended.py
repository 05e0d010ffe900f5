"""However a torchrun job ends, the daemon and the report give one outcome, and the rank that caused it."""

import contextlib
import json
import os
import signal
import sys

import msgspec
import pytest

from stepwatch.client.output.sender import HEARTBEAT_SECONDS
from stepwatch.config import Config
from stepwatch.report.build import report_of
from stepwatch.views.report import text
from tests.stuck.scenarios import SCRIPT, line_of, own_line
from tests.support.reports import status_of
from tests.support.standin import standin_environment
from tests.support.trial import trial_under
from tests.support.waiting import wait_for

LIMITS = {"stall_after_seconds": 4, "hang_after_seconds": 10}
OUTCOMES = {"SIGTERM": "terminated", "SIGINT": "terminated", "SIGKILL": "lost", "timeout": "failed"}
SECONDS = {"stall": 7, "hang": 18}  # for which a job stands still: before and after the hang limit
STUCK = [(how, after) for after in SECONDS for how in OUTCOMES]
ON_GLOO = {"skips_a_save": 3, "skips_a_save_after_an_epoch": 3, "cleans_up_slowly": 2, "exits_slowly": 2}


def job_in(trial, name):
    return next((job for job in status_of(trial.daemon)["jobs"] if job["name"] == name), None)


def end(trial, name, how):
    """SIGKILL goes to every process, as a scheduler's does. torchrun passes the others on."""
    ranks = [rank["pid"] for rank in job_in(trial, name)["ranks"]] if how == "SIGKILL" else []
    for pid in [int((trial.daemon.folder / f"{name}.pid").read_text()), *ranks]:
        os.kill(pid, signal.Signals[how])


@contextlib.contextmanager
def ended_jobs(device, others):
    commands = {name: [size, str(SCRIPT), name] for name, size in others.items()}
    endings = {name: ("SIGINT", "stall") for name in others if name.startswith("skips")}
    for how, after in STUCK:
        timeout = SECONDS[after] if how == "timeout" else 600
        commands[f"{how}-{after}"] = [2, str(SCRIPT), "blocks", device, str(timeout)]
        endings |= {} if how == "timeout" else {f"{how}-{after}": (how, after)}
    with trial_under(json.dumps({**LIMITS, "show_error_messages": True})) as trial:
        env = standin_environment(trial.daemon.folder, gpus=2) if device == "cuda" else {}
        launcher = [sys.executable, "-m", "tests.support.forked_torchruns", trial.daemon.folder]
        trial.start([*launcher, json.dumps(commands)], TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="100", **env)

        def have_all_ended():
            status = status_of(trial.daemon)
            found = {(each["job"], each["cause"]) for each in status["findings"]}
            still = {
                job["name"]: min(rank["idle_seconds"] or 0 for rank in job["ranks"]) for job in status["jobs"]
            }
            for name, (how, after) in list(endings.items()):
                if {(name, after), (name, "hang")} & found and still[name] > SECONDS[after]:
                    end(trial, name, how)
                    del endings[name]
            return {job["name"] for job in status["jobs"] if job["outcome"]} == set(commands)

        wait_for(have_all_ended, 70, describe=lambda: f"{status_of(trial.daemon)['findings']}{trial.story()}")
        yield trial


@pytest.fixture(scope="module")
def on_gloo():
    with ended_jobs("cpu", ON_GLOO) as trial:
        yield trial


@pytest.fixture(scope="module")
def on_the_standin():
    with ended_jobs("cuda", {}) as trial:
        yield trial


def report_on(trial, name):
    def ended():
        report = report_of(trial.daemon.folder / name, Config(**LIMITS))
        return report.run.outcome != "running" and report

    return wait_for(ended)


def both_views(trial, name):
    """The job or the run, and its stops and losses, in the daemon and in the report."""
    report = msgspec.to_builtins(report_on(trial, name))
    stops = [each for each in report["findings"] if each["cause"] in ("stall", "hang", "rank_lost")]
    return [(job_in(trial, name), trial.findings(name)), (report["run"], stops)]


@pytest.mark.parametrize(("how", "after"), STUCK)
@pytest.mark.parametrize("backend", ["on_gloo", "on_the_standin"])
def test_a_stalled_job_is_ended_by(backend, how, after, request):
    trial, name = request.getfixturevalue(backend), f"{how}-{after}"
    for run, (first, *rest) in both_views(trial, name):
        assert (run["outcome"], run["cause"]["kind"], run["cause"]["rank"]) == (OUTCOMES[how], "stuck", 1)
        assert (first["rank"], own_line(first)) == (1, line_of("read_for_ever"))
        assert first["cause"] in ("hang", after)
        assert OUTCOMES[how] != "terminated" or "rank_lost" not in [each["cause"] for each in rest]
    report = report_on(trial, name)
    assert text.summary(report).splitlines()[1].startswith("  Rank 1 on ")
    for job in (job_in(trial, name), msgspec.to_builtins(report.jobs[0])):
        for rank in job["ranks"]:
            # A killed rank's record ends at its last heartbeat. A timeout's length is not ours to wait out.
            slack = SECONDS[after] / 2 if how == "timeout" else 2 * HEARTBEAT_SECONDS
            assert rank["time"]["lost_seconds"]["hang"] > SECONDS[after] - slack
            # Averaged into the steady steps, the standstill alone would make them longer than this.
            assert 0.1 <= rank["scores"]["step_seconds"] < SECONDS[after] / rank["steps"]


@pytest.mark.parametrize("name", ["skips_a_save", "skips_a_save_after_an_epoch"])
def test_ctrl_c_on_a_deadlock_is_a_termination_and_no_extra_batch_is_blamed(on_gloo, name):
    for run, (finding, *rest) in both_views(on_gloo, name):
        assert not rest
        assert (run["outcome"], run["cause"]["rank"], run["cause"]["signal"]) == ("terminated", 0, "SIGINT")
        for mark in ("backward", "save"):
            assert f"at train.py:{line_of(mark)}" in finding["evidence"]
        assert "batch" not in finding["evidence"] + finding["advice"]


@pytest.mark.parametrize("name", ["cleans_up_slowly", "exits_slowly"])
def test_a_rank_that_is_slow_to_die_of_its_error_is_the_cause(on_gloo, name):
    on_gloo.when_found(name, ["rank_lost"])
    for run, (first, *_) in both_views(on_gloo, name):
        cause = run["cause"]
        assert (run["outcome"], cause["kind"], cause["rank"]) == ("failed", "error", 1)
        assert (cause["error"], cause["error_message"]) == ("ValueError", "a bad row")
        assert (first["cause"], first["rank"], own_line(first)) == ("rank_lost", 1, line_of("bad_row"))
        assert "hang" not in first["evidence"] + first["advice"]
