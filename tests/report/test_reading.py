import json
import os
import shutil
from pathlib import Path

import pytest
from pytest import approx

from benchmarks.recorded_runs import write_run
from stepwatch.client.output.history import History, Line
from stepwatch.runs import format
from stepwatch.wire.lines import encode
from tests.support.reports import HOSTILE

SAMPLES = Path(__file__).with_name("samples")


def steps(report):
    return {rank["rank"]: rank["steps"] for job in report["jobs"] for rank in job["ranks"]}


def found(report):
    return [(finding["cause"], finding["rank"]) for finding in report["findings"]]


@pytest.fixture
def run(folder):
    return shutil.copytree(SAMPLES / "version-1", folder / "run")


def rank_file(run, rank):
    return next(run.glob(f"rank-{rank}-*"))


def test_a_run_of_each_released_version_opens_whole(user, run):
    report = user.report(run)
    assert (report["run"]["outcome"], steps(report), report["problems"]) == ("completed", {0: 60, 1: 60}, [])
    assert found(report) == [("straggler", 1)]
    assert [len(work) for work in report["history"][0]["work_seconds"].values()] == [
        len(report["history"][0]["step_seconds"])
    ] * 2


# What becomes of rank 1's file; whether its steps are still there, and what the report says.
DAMAGE = {
    "a torn last line": (lambda data: data[:-9], True, None),
    "no last newline": (bytes.rstrip, True, None),
    "Windows line ends and a mark": (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), True, None),
    "a damaged line": (lambda data: data.replace(b"\n", b"\n\0\xff{\n", 3), True, "3 damaged lines"),
    "a newer version": (
        lambda data: data.replace(b'"version":1', b'"version":2', 1),
        False,
        "upgrade stepwatch",
    ),
    "a foreign file": (lambda _: b'{"loss": 1}\n', False, "not a stepwatch record"),
    "an empty file": (lambda _: b"", False, "first line is damaged"),
    "only a header": (lambda data: data[: data.index(b"\n") + 1], False, "which rank"),
}


@pytest.mark.parametrize("name", DAMAGE)
@pytest.mark.slow
def test_what_is_readable_is_reported_after(name, user, run):
    change, is_readable, problem = DAMAGE[name]
    file = rank_file(run, 1)
    file.write_bytes(change(file.read_bytes()))
    done = user.stepwatch("report", run, "--json")
    report = json.loads(done.stdout)
    assert steps(report) == ({0: 60, 1: 60} if is_readable else {0: 60})
    assert [problem in each and file.name in each for each in report["problems"]] == [True] * bool(problem)
    assert problem in done.stderr if problem else done.stderr == ""


@pytest.mark.slow
def test_what_cannot_be_read_at_all_gets_a_clear_error(user, run):
    for file in run.iterdir():
        file.write_bytes(file.read_bytes().replace(b'"version":1', b'"version":9', 1))
    os.mkfifo(run / "rank-5-pipe.jsonl")
    for words, reason in (
        ([run], "format version 9"),
        ([user.folder], "not a run's folder"),
        (["nothing"], "neither a folder nor a run"),
        ([], "no run is recorded"),
    ):
        errors = user.stepwatch("report", *words, code=1).stderr
        assert (reason in errors, len(errors.splitlines())) == (True, 1), errors


def test_a_node_whose_clock_is_an_hour_off_changes_nothing(user, run):
    before, file = user.report(run), rank_file(run, 1)
    first, rest = file.read_bytes().split(b"\n", 1)
    header = json.loads(first)
    file.write_bytes(encode({**header, "started": header["started"] - 3600, "host": "elsewhere"}) + rest)
    after = user.report(run)
    assert (found(after), steps(after)) == (found(before), steps(before))
    assert after["run"]["duration_seconds"] == approx(before["run"]["duration_seconds"], abs=1)


@pytest.mark.slow
def test_a_merged_history_keeps_its_counts_and_a_finding_that_has_gone(user):
    write_run(user.folder / "long", ranks=8, seconds=6 * 3600, fault=(2 * 3600, 4 * 3600))
    report = user.report("long")
    [finding] = report["findings"]
    assert (finding["cause"], finding["rank"], finding["active"]) == ("straggler", 1, False)
    hours = [(finding[key] - report["run"]["started"]) / 3600 for key in ("started", "ended")]
    assert hours == approx([2, 4], abs=0.005)
    assert set(steps(report).values()) == {report["jobs"][0]["ranks"][0]["step_number"]}
    assert max(report["history"][0]["step_seconds"]) == approx(1.5, rel=0.02)


@pytest.mark.parametrize("recovers", [False, True])
@pytest.mark.slow
def test_a_hang_is_found_at_the_end_of_a_run_and_deep_in_its_merged_past(user, recovers):
    (run := user.folder / "hung").mkdir()
    for rank in range(2):
        history, at = History(world_size=1024), 0
        hello = {"type": "hello", "v": 1, "job": HOSTILE, "rank": rank, "world_size": 2, "attempt": "a"}
        step = {"type": "step", "steps": 1, "seconds": 1, "phases": {"forward": 0.9}}
        stuck = [
            {"type": "heartbeat", "phase": "forward", "still_seconds": s, "waiting": not rank}
            for s in range(400)
        ]
        ending = [{**step, "seconds": 401}, *[step] * 20000, {"type": "bye"}] if recovers else []
        for at, message in enumerate([hello, *[step] * 20000, *stuck, *ending]):
            history.add(Line(at, message["type"], format.line(at, message), message.get("still_seconds", 0)))
            history.merge_if_due()
        header = {"format": format.FORMAT, "version": 1, "started": 1e9 + 1.5 * rank}
        header |= {"merged_until": history.merged_until, "merged_seconds": history.merged_seconds}
        file = run / f"rank-{rank}-a.jsonl"
        file.write_bytes(encode(header) + b"".join(line.data for line in history.lines))
        os.utime(file, (0, 0))
    report = user.report(run)
    assert report["run"]["outcome"] == ("completed" if recovers else "lost")
    assert [each for each in found(report) if each[0] != "rank_lost"] == [("hang", 1)]
    user.stepwatch("report", run, "--html", "page.html")
    assert "<img" not in (user.folder / "page.html").read_text()


@pytest.mark.slow
def test_runs_are_listed_newest_first_and_compared(user):
    for job, batch in (("first", 1), ("second", 2)):
        script = user.script(f"watch.describe(micro_batch_size={batch}); train()")
        user.stepwatch("run", "--job", job, "--", *script)
    (user.runs / "stray").mkdir()
    second, first = user.listed()
    assert [second["job"], first["job"], user.report()["run"]["id"]] == ["second", "first", second["id"]]
    listing = user.stepwatch("runs")
    assert (first["id"] in listing.stdout, "stray" in listing.stderr) == (True, True)
    assert "micro_batch_size" in user.stepwatch("report", "--against", first["id"]).stdout
