"""With no daemon, a job's log hears of findings, its owner is notified, and `--end-on` ends it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stepwatch.runs.processes import children_of
from tests.support.ports import free_port
from tests.support.programs import CONTAINER, STEPWATCH, require_module
from tests.support.waiting import wait_for

STUCK = Path(__file__).with_name("stuck.py")
TORCHRUN = Path(STEPWATCH).with_name("torchrun")
HANGS = "train(20)\nprint('stuck', file=sys.stderr, flush=True)\ntime.sleep(1000)"


def on_two_nodes(user, how, *flags, **env):
    require_module("torch")
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [user.start([TORCHRUN, *meeting, f"--node-rank={n}", STUCK, how], *flags, **env) for n in (0, 1)]


def read_until(process, word):
    lines = [""]
    while word not in lines[-1]:
        lines.append(process.stderr.readline())
        assert lines[-1], "".join(lines)
    return "".join(lines)


def ended(process):
    return process.communicate(timeout=90)[1], process.returncode


def helpers_of(user, module):
    """Those that this test's commands started."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_text("latin-1")
        except OSError:
            continue
        found += [int(path.parent.name)] * (f"stepwatch.{module} " in words and str(user.runs) in words)
    return found


def test_a_hang_over_two_nodes_is_logged_told_once_and_ended(user, folder, webhook):
    (folder / "c.yaml").write_text("hang_after_seconds: 22")  # a stall shows as it does by default
    flags = "--config", "c.yaml", "--end-on", "hang", "--grace", "5s"
    first, second = on_two_nodes(user, "sleeps", *flags, STEPWATCH_NOTIFY_URL=webhook.url)
    read_until(second, "stuck")
    log = read_until(first, "WARNING stall on rank 1 of stuck")
    assert "stuck.py:13" in read_until(first, "No progress for 1")  # so within 20 s
    (log, code), (other_log, other_code) = ended(first), ended(second)
    assert (code, other_code, log.count("CRITICAL hang on rank 1"), "stepwatch" in other_log) == (
        75,
        75,
        1,
        False,
    )
    assert "ending stuck for hang" in log.partition("stepwatch summary: stuck was terminated")[0]

    finding, end = webhook.taken
    assert [finding[key] for key in ("event", "job", "cause", "rank")] == ["finding", "stuck", "hang", 1]
    assert f"stuck: hang on rank 1 on {os.uname().nodename}, at " in finding["text"]
    assert finding["line"].endswith("stuck.py:13")
    assert (end["event"], end["exit_code"], "stepwatch ended it" in end["text"]) == ("end", 75, True)

    run = user.report()["run"]
    assert (run["outcome"], run["ended_for"]["cause"], len(run["attempts"])) == ("terminated", "hang", 1)
    assert [group["ranks"] for group in run["ended_for"]["stacks"]] == [[1], [0]]
    assert "stepwatch ended it, as --end-on asked, for hang on rank 1" in user.stepwatch("report").stdout
    user.stepwatch("report", "--fail-on", "critical", code=3)  # by the limits that the run had
    assert not any(b"s3cret" in path.read_bytes() for path in user.runs.rglob("*") if path.is_file())


@pytest.mark.parametrize(("how", "cause"), [("freezes", "hang"), ("diverges", "not_learning")])
def test_other_reasons_to_end_a_job(user, quick, how, cause):
    nodes = on_two_nodes(user, how, *quick, "--end-on", "hang,not_learning", "--grace", "2")
    assert [ended(node)[1] for node in nodes] == [75, 75]
    assert [user.report()["run"]["ended_for"][key] for key in ("cause", "rank")] == [cause, 1]


@pytest.mark.parametrize(
    ("source", "container"),
    [
        ("signal.signal(signal.SIGTERM, lambda *_: os._exit(0))\n" + HANGS, []),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + HANGS, CONTAINER),
        ("import ctypes\ntrain(500)\nctypes.PyDLL(None).sleep(1000)", []),
    ],
    ids=["exits with 0", "ignores it as process 1", "every rank is frozen"],
)
def test_it_ends_with_a_failing_code_whatever_the_script_does(user, quick, source, container):
    words = [*container, STEPWATCH, "run", *quick, "--end-on=hang", "--grace=1", "--", *user.script(source)]
    done = subprocess.run(words, env=user.env, cwd=user.folder, capture_output=True, text=True, timeout=90)
    assert (done.returncode, "stepwatch ended it" in done.stderr) == (75, True), done.stderr


def test_only_the_commands_own_processes_are_ended(user, quick):
    python = " ".join(user.script(HANGS))
    (user.folder / "job.sh").write_text(f"(setsid sleep 1000 >&- 2>&- & echo $! > own)\n{python} || true")
    watched = f"{STEPWATCH} run --config quick.yaml --end-on hang sh job.sh"
    line = f"sleep 1000 >&- 2>&- & echo $! > other; exec {watched}"
    done = subprocess.run(["sh", "-c", line], env=user.env, cwd=user.folder, capture_output=True, timeout=90)
    own, other = (int((user.folder / name).read_text()) for name in ("own", "other"))
    assert (done.returncode, os.path.exists(f"/proc/{own}")) == (75, False)
    assert "State:\tS" in Path(f"/proc/{other}/status").read_text()
    os.kill(other, signal.SIGKILL)


def test_a_shell_script_gets_findings_and_the_summary(user, quick):
    python = " ".join(user.script("train(20)\npause()\ntrain(20)\npause()"))
    (user.folder / "launch.sh").write_text(f"{python}\nexit 4")
    process = user.start(["sh", "launch.sh"], *quick)
    read_until(process, "WARNING stall on rank 0 of train")
    process.stdin.write("\n")
    process.stdin.flush()
    log, code = ended(process)
    assert (code, log.count("stepwatch summary: train failed"), user.listed()[0]["id"][:7]) == (
        4,
        1,
        "launch-",
    ), log


def test_a_job_that_goes_on_is_said_to(user, quick):
    process = user.start(user.script("train(20)\npause()\ntrain(10**6)"), *quick)
    read_until(process, "WARNING stall")
    process.stdin.write("\n")
    process.stdin.flush()
    assert "after standing still for about" in read_until(process, "train goes on")


def test_quiet_silences_the_findings_and_not_the_ending_or_the_notifications(user, quick):
    flags = "--quiet", "--end-on=hang", "--notify-command=cat >> told; env > seen"
    log, code = ended(user.start(user.script(HANGS), *quick, *flags, "--job=<!channel> $(id) & co"))
    assert code == 75
    assert [word for word in ("WARNING", "CRITICAL", "summary", "ending") if word in log] == ["ending"]
    told = [json.loads(line) for line in (user.folder / "told").read_text().splitlines()]
    assert [each["event"] for each in told] == ["finding", "end"]
    assert all(each["text"].startswith("&lt;!channel&gt; $(id) &amp; co") for each in told)
    assert "STEPWATCH_WATCH_PLAN" not in (user.folder / "seen").read_text()


def test_a_crash_is_told_after_a_refusal_with_its_secret_masked(user, webhook):
    webhook.answers += [503]
    source = "train()\nassert 'STEPWATCH_NOTIFY_URL' not in os.environ\nraise KeyError('API_KEY=hunter2')"
    log, code = ended(user.start(user.script(source), STEPWATCH_NOTIFY_URL=webhook.url))
    finding, end = webhook.taken
    assert (code, finding["cause"], end["outcome"], end["line"]) == (
        1,
        "rank_lost",
        "failed",
        "train.py:13",
    ), log
    assert ("KeyError" in end["text"], "hunter2" in json.dumps(webhook.taken)) == (True, False)


def test_a_command_that_fails_before_it_trains_is_told(user, webhook):
    assert ended(user.start([sys.executable, "-c", "import nothing"], "--notify-url", webhook.url))[1] == 1
    assert ["ModuleNotFoundError" in each["text"] for each in webhook.taken] == [True]


@pytest.mark.parametrize("answer", [404, None])
def test_a_webhook_that_fails_changes_nothing_and_stays_secret(user, webhook, answer):
    webhook.answers += [answer] * 9
    process = user.start(user.script("train()\npause()"), "--notify-url", webhook.url)
    process.stdout.readline()
    family = [process.pid, *children_of(process.pid)]
    assert not any(b"s3cret" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family)
    log, code = ended(process)
    assert (code, "was not delivered" in log, "s3cret" in log) == (0, True, False), log


@pytest.mark.parametrize("flags", [[], ["--end-on=hang"]])
def test_killing_the_watcher_changes_nothing(user, flags):
    process = user.start(user.script("train()\npause()\ntrain()\nprint('done')\nsys.exit(7)"), *flags)
    process.stdout.readline()
    (watcher,) = wait_for(lambda: helpers_of(user, "watcher.process"))
    os.kill(watcher, signal.SIGKILL)
    assert (process.communicate("\n", timeout=60)[0], process.returncode) == ("done\n", 7)
    assert user.report()["jobs"][0]["ranks"][0]["steps"] == 20


@pytest.mark.parametrize("how", ["suspended", "saves", "writes", "its disk stalls"])
def test_a_healthy_job_outlasts_the_limit(user, folder, how):
    """Each stands still, or seems to, for four times the hang limit."""
    (folder / "c.yaml").write_text("{window_seconds: 8, stall_after_seconds: 2, hang_after_seconds: 4}")
    middle = {
        "suspended": "os.killpg(0, signal.SIGSTOP)",
        "saves": "with watch.phase('checkpoint'): time.sleep(30)",
        "writes": "for _ in range(160): open('part', 'wb').write(bytes(10**5)); time.sleep(0.1)",
        "its disk stalls": "slow = watch._session.sender._recorder._file\nwrite = type(slow).write_through\n"
        "until = time.time() + 16\n"
        "type(slow).write_through = lambda *a: (time.sleep(max(0, until - time.time())), write(*a))\n"
        "while time.time() < until: train()",
    }[how]
    script = user.script(f"for _ in range(100): train()\n{middle}\nfor _ in range(200): train()")
    process = user.start(["setsid", *script], "--config=c.yaml", "--end-on=hang", "--grace=1")
    if how == "suspended":
        (rank,) = wait_for(
            lambda: [p for p in children_of(process.pid) if ") T" in Path(f"/proc/{p}/stat").read_text()]
        )
        time.sleep(16)
        os.kill(rank, signal.SIGCONT)
    log, code = ended(process)
    assert code == 0, log
    assert how in ("saves", "writes") or "hang" not in log.partition("stepwatch summary")[0], log


SIGNALLED = """
import os, signal, sys
got = []
signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
signal.signal(signal.SIGUSR2, lambda *_: print(len(got), flush=True))
blocked, files = signal.pthread_sigmask(signal.SIG_BLOCK, []), os.listdir("/proc/self/fd")
print(signal.getsignal(signal.SIGHUP), blocked, files, flush=True)
print(open(f"/proc/self/task/{os.getpid()}/children").read(), input(), flush=True)
while True:
    signal.pause()
"""


def test_as_a_parent_it_leaves_signals_streams_and_the_status_as_they_are_bare(user):
    def seen(*prefix):
        words, pipe = ["nohup", *prefix, sys.executable, "-c", SIGNALLED], subprocess.PIPE
        process = subprocess.Popen(
            words, env=user.env, stdin=pipe, stdout=pipe, text=True, start_new_session=True
        )
        user.started.append(process)
        process.stdin.write("typed\n")
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(2)]
        wait_for(lambda: not prefix or len(children_of(process.pid)) == 4)
        for send in (os.kill, os.killpg):
            send(process.pid, signal.SIGUSR1)
            os.kill(process.pid, signal.SIGUSR2)
            lines.append(process.stdout.readline())
        process.terminate()
        return lines, process.wait(60)

    assert seen(STEPWATCH, "run", "--end-on=hang", "--") == seen()


@pytest.mark.parametrize(
    "flags",
    [
        ["--end-on=hung"],
        ["--end-on=hang", "--no-record"],
        ["--notify-url=s3cret"],
        ["--log-to=x"],
        ["--config=no.yaml"],
    ],
)
def test_bad_usage_starts_nothing(user, flags):
    done = user.stepwatch("run", *flags, "--", "echo", "started", code=2)
    assert (done.stdout, "s3cret" in done.stderr, user.runs.exists()) == ("", False, False)
