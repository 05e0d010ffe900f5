"""Did it help? The verdict, the run before, and the gates for CI."""

import json
import random

import pytest
from click.testing import CliRunner

from stepwatch.cli import main
from stepwatch.runs import format
from stepwatch.wire.lines import encode


@pytest.fixture
def record(folder, monkeypatch):
    monkeypatch.setenv("STEPWATCH_RUNS", str(folder))
    monkeypatch.chdir(folder)

    def record(job, step_seconds, wander=0.0, steps=400, loading=0.0):
        """Its speed changes every 25 steps."""
        number = len(list(folder.glob("run-*")))
        draw, at = random.Random(number), 0.0
        lines = [encode({"format": format.FORMAT, "version": 1, "started": 1.7e9 + 1000 * number})]
        lines.append(format.line(0, {"type": "hello", "v": 1, "job": job, "rank": 0}))
        for step in range(steps):
            if step % 25 == 0:
                seconds = step_seconds * (1 + draw.uniform(-wander, wander))
            phases = {"data": seconds * loading, "forward": seconds * (1 - loading)}
            at += seconds
            lines.append(
                format.line(at, {"type": "step", "seconds": seconds, "tokens": 100, "phases": phases})
            )
        (folder / f"run-{number}").mkdir()
        (folder / f"run-{number}/rank-0-a.jsonl").write_bytes(
            b"".join([*lines, format.line(at, {"type": "bye"})])
        )

    return record


def report(*words):
    return CliRunner().invoke(main, ["report", *words], catch_exceptions=False)


@pytest.mark.parametrize(
    ("after", "wander", "verdict", "code"),
    [
        (0.8, 0.01, "Faster: 125 tokens/s against 100", 0),
        (1.03, 0.01, "Slower", 0),
        (1.2, 0.01, "Slower", 3),
        (1.2, 0.6, "No clear change", 0),
    ],
)
def test_a_build_fails_only_past_the_share_and_the_noise(record, after, wander, verdict, code):
    record("train", 1, wander), record("train", after, wander)
    done = report("--against", "previous", "--fail-if-slower", "5%")
    assert (done.exit_code, f"\n\n{verdict[:6]}" in done.stdout) == (code, True), done.output
    (job,) = json.loads(report("--json", "--against=previous").stdout)["against"]["jobs"]
    assert verdict != "No clear change" or job["throughput"]["change"] < -0.05


def test_a_job_stands_for_its_newest_run_and_previous_is_of_the_same_job(record, folder):
    for job in ("train", "train", "other", "train", "other"):
        record(job, 1, steps=8)
    (folder / "train").mkdir()  # a package of the script's, and no run
    found = json.loads(report("train", "--json", "--against=previous").stdout)
    assert (found["run"]["id"], found["against"]["run"]["id"]) == ("run-3", "run-1")
    assert "Too short to tell from noise" in report("train", "--against=other").stdout
    assert "no run of train came before run-0" in report("run-0", "--fail-if-slower=5%").stderr


def test_a_gate_that_cannot_judge_does_not_pass(record):
    record("train", 1), record("train", 1, steps=0)
    assert [
        report(flag).exit_code for flag in ("--fail-if-slower=5%", "--fail-if-slower=5", "--fail-on=x")
    ] == [1, 2, 2]


@pytest.mark.parametrize(("names", "code"), [("input_bound", 3), ("hang,warning", 3), ("critical", 0)])
def test_a_finding_fails_a_build(record, names, code):
    record("train", 1, loading=0.6)
    done = report("--fail-on", names)
    assert (done.exit_code, "input_bound held on rank 0" in done.stderr) == (code, bool(code))
