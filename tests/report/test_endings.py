"""How a run ends, in its report and on a daemon, with its exit status left as it would be bare."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stepwatch.client.output.suspension import LEAST_SECONDS
from stepwatch.report.build import report_of
from tests.report.conftest import TRAINER
from tests.support.programs import CONTAINER, STEPWATCH, require_exit_statuses, require_module
from tests.support.reports import status_of
from tests.support.scripts import finish, start_script
from tests.support.torch_jobs import torchrun
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

TERM, INT, KILL = signal.SIGTERM, signal.SIGINT, signal.SIGKILL
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: {})\n"
# What follows ten steps, the signal to send, the exit status; the run's outcome, the rank's state and error.
ENDINGS = {
    "the end of the script": ("", None, 0, "completed", "finished", None),
    "sys.exit(0)": ("sys.exit(0)", None, 0, "completed", "finished", None),
    "a caught exit": ("try: sys.exit(2)\nexcept SystemExit: pass", None, 0, "completed", "finished", None),
    "sys.exit(3)": ("sys.exit(3)", None, 3, "failed", "lost", "SystemExit"),
    "raise SystemExit": ("raise SystemExit('no data')", None, 1, "failed", "lost", "SystemExit"),
    "exit(4)": ("exit(4)", None, 4, "failed", "lost", "SystemExit"),
    "raise SystemExit(0)": ("raise SystemExit(0)", None, 0, "completed", "finished", None),
    "a caught exit and a raised one": (
        "try: sys.exit(0)\nexcept SystemExit: pass\nraise SystemExit(5)",
        None,
        5,
        "failed",
        "lost",
        "SystemExit",
    ),
    "an error": ("{}['key']", None, 1, "failed", "lost", "KeyError"),
    "a logged error": (
        "try: 1 / 0\nexcept Exception: sys.exit(1)",
        None,
        1,
        "failed",
        "lost",
        "ZeroDivisionError",
    ),
    "SIGTERM": ("pause()", TERM, -TERM, "terminated", "terminated", None),
    "SIGTERM with the GIL held": (
        "pause(); print(); 10**10**9",
        TERM,
        -TERM,
        "terminated",
        "terminated",
        None,
    ),
    "Ctrl-C": ("pause()", INT, -INT, "terminated", "terminated", None),
    "a caught Ctrl-C": (
        "try: pause()\nexcept KeyboardInterrupt: pass",
        INT,
        0,
        "terminated",
        "terminated",
        None,
    ),
    "a handler that exits": (
        HANDLER.format("sys.exit(7)") + "pause()",
        TERM,
        7,
        "terminated",
        "terminated",
        None,
    ),
    "a handler that saves and raises SIGTERM again": (
        HANDLER.format("(time.sleep(0.2), signal.signal(15, signal.SIG_DFL), os.kill(os.getpid(), 15))")
        + "pause()",
        TERM,
        -TERM,
        "terminated",
        "terminated",
        None,
    ),
    "a crash in Python's teardown": (
        "class Crashes:\n  def __del__(self, die=os.abort): die()\nkept = Crashes()",
        None,
        -signal.SIGABRT,
        "lost",
        "lost",
        None,
    ),
    "a crash": ("pause()", signal.SIGSEGV, -signal.SIGSEGV, "lost", "lost", None),
    "kill -9": ("pause()", KILL, -KILL, "lost", "lost", None),
}


def only_rank(document):
    [job] = document["jobs"]
    [rank] = job["ranks"]
    return rank


@pytest.mark.parametrize("name", ENDINGS)
def test_the_report_and_a_daemon_agree_on(name, user, daemon):
    require_exit_statuses()
    source, number, status, outcome, state, error = ENDINGS[name]
    script = user.script(f"train()\n{source}")
    process = user.start(script, "--quiet", STEPWATCH_ADDRESS=daemon.address)
    if number:
        assert process.stdout.readline() == "paused\n"
        daemon.wait_until("steps_total", 10)
        wait_for(lambda: only_rank(user.report())["steps"] == 10)
        assert user.report()["run"]["outcome"] == "running"
        if "GIL" in name:
            print(file=process.stdin, flush=True)
            process.stdout.readline()
        process.send_signal(number)
    assert process.wait(60) == status
    wait_for(lambda: status_of(daemon)["jobs"] and status_of(daemon)["jobs"][0]["outcome"] == outcome)
    wait_for(lambda: user.report()["run"]["outcome"] == outcome, describe=user.report)
    assert not status_of(daemon)["daemon"]["messages_rejected"]
    for document in (user.report(), status_of(daemon)):
        rank = only_rank(document)
        assert (rank["state"], rank["error"], rank["steps"]) == (state, error, 10)
        assert state == "lost" or not document["findings"]


@pytest.mark.parametrize(
    ("source", "outcome", "state"),
    [
        ("", "completed", "finished"),
        ("sys.exit(3)", "failed", "lost"),
        ("raise SystemExit(3)", "unknown", "ended"),
    ],
)
def test_with_nobody_outside_a_status_that_python_hides_is_unknown(source, outcome, state, user):
    command = [*CONTAINER, STEPWATCH, "run", "--quiet", "--", *user.script(f"train()\n{source}")]
    subprocess.run(command, env=user.env, cwd=user.folder)
    summary, report = user.stepwatch("report").stdout, user.report()
    assert (report["run"]["outcome"], only_rank(report)["state"]) == (outcome, state)
    assert ("exit status is not known" in summary) == (outcome == "unknown")


@pytest.mark.parametrize(
    ("source", "number", "state"), [("pause()", TERM, "terminated"), ("raise SystemExit(3)", None, "lost")]
)
def test_a_daemon_asks_the_kernel_about_a_rank_that_has_no_monitor(source, number, state, daemon):
    require_exit_statuses()
    script = start_script(f"{TRAINER}train()\n{source}", daemon.address)
    daemon.wait_until("steps_total", 10)
    if number:
        script.send_signal(number)
    daemon.wait_until("rank_up", 0)
    finish(script, -number if number else 3)
    assert only_rank(status_of(daemon))["state"] == state


def test_torchrun_as_process_1_speaks_for_its_ranks(user):
    require_module("torch")
    script = user.script("train(); print(flush=True); time.sleep(300)")[1]
    command = [*CONTAINER, STEPWATCH, "run", "--quiet", "--", *torchrun(2), script]
    with subprocess.Popen(command, env=user.env, cwd=user.folder, stdout=subprocess.PIPE) as container:
        try:
            assert container.stdout.read(2) == b"\n\n"
            wait_for(lambda: sum(b'"step"' in each.read_bytes() for each in user.runs.glob("*/rank-*")) == 2)
        finally:
            os.kill(int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(container.pid)])), TERM)
    [job] = user.report()["jobs"]
    assert [(rank["state"], rank["signal"]) for rank in job["ranks"]] == [("terminated", "SIGTERM")] * 2


def test_the_summary_says_that_a_hidden_status_will_follow(user):
    summary = user.stepwatch("run", "--", *user.script("train()\nraise SystemExit(3)"), code=3).stderr
    assert "The full report has it" in summary


def test_a_pool_that_ends_its_workers_completes(user, daemon):
    require_exit_statuses()
    source = """
        import multiprocessing, time, stepwatch
        def trial(seconds):
            watch = stepwatch.connect()
            for _ in range(10):
                with watch.step():
                    time.sleep(0.03)
            done.release()
            time.sleep(seconds)
        done = multiprocessing.Semaphore(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(trial, [300, 0], 1)
            done.acquire(), done.acquire()
    """
    user.stepwatch("run", "--", *user.script(source, header=""), STEPWATCH_ADDRESS=daemon.address)
    report = user.report()
    assert (report["run"]["outcome"], report["run"]["failed_trials"]) == ("completed", 0)
    wait_for(lambda: [job["outcome"] for job in status_of(daemon)["jobs"]] == ["completed"] * 2)
    assert "rank_lost" not in [each["cause"] for each in report["findings"] + status_of(daemon)["findings"]]


def test_a_run_that_fills_its_disk_completes_with_a_record_that_is_cut_short(user):
    require_exit_statuses()
    script = user.script("""
        train(50)
        with open("runs/filler", "wb", buffering=0) as filler:
            filler.write(bytes(2**20))
        train(1500)
    """)
    shell = 'mount -t tmpfs -o size=256k none runs && "$0" run -- "$@" && "$0" report --json'
    user.runs.mkdir()
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", shell, STEPWATCH, *script]
    done = subprocess.run(command, env=user.env, cwd=user.folder, capture_output=True, text=True)
    assert "completed" in done.stderr
    assert "The record is cut short" in done.stderr
    report = json.loads(done.stdout)
    assert (report["run"]["outcome"], only_rank(report)["state"]) == ("completed", "finished")
    assert (report["findings"], len(report["problems"])) == ([], 1)


def test_a_reader_whose_clock_is_ahead_sees_no_hang(user, monkeypatch):
    process = user.start(user.script("train(); print(flush=True)\nwhile True: train()"))
    process.stdout.readline()
    folder = Path(wait_for(lambda: user.report()["jobs"] and user.report())["run"]["folder"])
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 600)
    report = report_of(folder)
    assert (report.run.outcome, report.findings) == ("running", [])
    assert report.run.started + report.run.duration_seconds <= real()


def test_a_shell_scripts_exit_code_is_recorded(user):
    require_exit_statuses()
    user.stepwatch("run", "--", "sh", "-c", '"$@"; exit 6', "sh", *user.script("train()"), code=6)
    wait_for(lambda: user.report()["run"]["exit_code"] == 6, describe=user.report)
    assert user.report()["run"]["outcome"] == "failed"


def test_the_scripts_handlers_stay_its_own_and_one_that_trains_on_completes(user):
    script = user.script("""
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        os.kill(os.getpid(), signal.SIGTERM)
        train(500)
    """)
    assert user.stepwatch("run", "--", *script).stdout == "handled\n"
    assert user.report()["run"]["outcome"] == "completed"


def test_a_terminated_child_is_not_its_parents_end(user):
    script = user.script("""
        train(200)
        if not (child := os.fork()):
            os.kill(os.getpid(), signal.SIGTERM)
        assert os.wait() == (child, signal.SIGTERM)
        train(200)
    """)
    user.stepwatch("run", "--", *script)
    report = user.report()
    assert (report["run"]["outcome"], only_rank(report)["steps"]) == ("completed", 400)


def test_a_stopped_process_is_suspended(user):
    process = user.start(user.script("train(); pause()"))
    process.stdout.readline()
    wait_for(lambda: user.report()["jobs"])
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: only_rank(user.report())["state"] == "suspended", describe=user.report)
    report = user.report()
    assert (report["run"]["outcome"], report["findings"]) == ("running", [])


def test_a_suspension_that_is_over_is_in_no_step_of_the_report(user):
    process = user.start(user.script("train(); pause(); train()"))
    process.stdout.readline()
    wait_for(lambda: user.report()["jobs"])
    process.send_signal(signal.SIGSTOP)
    time.sleep(suspension := 2 * LEAST_SECONDS)
    process.send_signal(signal.SIGCONT)
    process.communicate("\n", timeout=60)
    report = user.report()
    rank = only_rank(report)
    assert (rank["steps"], report["findings"]) == (20, [])
    assert rank["scores"]["step_seconds"] * rank["steps"] < suspension
    assert rank["time"]["lost_seconds"]["other"] >= suspension


@pytest.mark.parametrize("is_first_process", [False, True])
def test_a_script_that_trains_on_after_sigterm_until_it_is_killed_is_terminated(
    is_first_process, user, daemon
):
    """As in an eviction. The kernel drops the signal for the first process of a container."""
    handler = "" if is_first_process else HANDLER.format("None")
    script = user.script(f"{handler}train(); print(flush=True)\nwhile True: train()")
    process = user.start(
        [*CONTAINER * is_first_process, *script], "--quiet", STEPWATCH_ADDRESS=daemon.address
    )
    process.stdout.readline()
    children = ["ps", "-o", "pid=", "--ppid", str(process.pid)]
    pid = int(subprocess.check_output(children)) if is_first_process else process.pid
    os.kill(pid, TERM)
    try:
        wait_for(lambda: sum(path.read_text().count('"SIGTERM"') for path in user.runs.glob("*/rank-*")) >= 2)
    finally:
        os.kill(pid, KILL)
    process.wait(60)
    daemon.wait_until("rank_up", 0)
    status = status_of(daemon)
    assert (only_rank(status)["state"], only_rank(status)["signal"]) == ("terminated", "SIGTERM")
    assert (
        is_first_process or user.report()["run"]["outcome"] == "terminated"
    )  # it cannot see into a container


@pytest.mark.parametrize("shell", ["prompt", "notebook"])
def test_waiting_for_the_user_is_idle_and_in_no_step(shell, user):
    script = user.script("")[1]
    if shell == "prompt":
        process = user.start([sys.executable, "-i", script])
    else:
        require_module("IPython")
        process = user.start(
            [sys.executable, "-m", "IPython", "--simple-prompt", "-i", script], HOME=str(user.folder)
        )
    print("train()", file=process.stdin, flush=True)
    wait_for(lambda: user.runs.exists() and list(user.runs.glob("*/rank-*")))
    idle_since = time.monotonic()
    wait_for(lambda: sum(path.read_text().count('"idle"') for path in user.runs.glob("*/rank-*")) >= 4)
    assert only_rank(user.report())["state"] == "idle"
    idle_seconds = time.monotonic() - idle_since
    process.communicate("train()\n", timeout=60)
    rank = only_rank(user.report())
    assert (rank["state"], rank["steps"]) == ("finished", 20)
    assert rank["scores"]["step_seconds"] * rank["steps"] < idle_seconds


def test_an_error_under_mp_spawn_is_a_failure(user):
    require_module("torch")
    source = """
        import torch
        def rank(_):
            torch.ones(1, requires_grad=True).sum().backward()
            raise ValueError("no such batch")
        if __name__ == "__main__":
            torch.multiprocessing.spawn(rank)
    """
    user.stepwatch("run", "--", *user.script(source, header=""), code=1)
    report = user.report()
    rank = only_rank(report)
    assert (report["run"]["outcome"], rank["error"], rank["error_message"]) == (
        "failed",
        "ValueError",
        "no such batch",
    )
