"""Runs that are launched again, through `stepwatch run`."""

import sys

import pytest
from pytest import approx

from tests.support.programs import require_module

RESUMES = """
import os, torch
model = torch.nn.Linear(8, 8)
optimizer, start = torch.optim.AdamW(model.parameters()), 0
if os.path.exists("saved.pt"):
    start, state = torch.load("saved.pt")
    optimizer.load_state_dict(state)
for step in range(start + 1, 151):
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    if step % 50 == 0:
        torch.save((step, optimizer.state_dict()), "saved.pt")
    if (start, step) == (0, 80):
        raise ValueError("a label is out of range")
    if (start, step) == (50, 120):
        raise KeyError("pixel_values")
"""
NUMBERED = """
import sys, time, stepwatch
rank, size, first, last = map(int, sys.argv[1:5])
watch = stepwatch.connect(rank=rank, world_size=size)
for step in range(first, last + 1):
    with watch.step(tokens=100, step=step), watch.phase("forward"):
        time.sleep(0.02)
assert sys.argv[5:] != ["fails"]
"""


def steps_of(attempts):
    return [(each["first_step"], each["last_step"], each["redone_steps"]) for each in attempts]


@pytest.mark.slow
def test_a_resumed_run_gives_the_step_that_it_reached_and_each_attempts_error(user):
    require_module("torch")
    command = user.script(RESUMES, header="")
    ended = [user.stepwatch("run", "--record", "kept", "--", *command, code=code) for code in (1, 1, 0)]
    assert "reached 150 on 1 rank, with 50 redone" in ended[-1].stderr
    report = user.report("kept")
    run, attempts = report["run"], report["run"]["attempts"]
    assert [(each["outcome"], each["error"]) for each in attempts] == [
        ("failed", "ValueError"),
        ("failed", "KeyError"),
        ("completed", None),
    ]
    assert steps_of(attempts) == [(1, 80, 0), (51, 120, 30), (101, 150, 20)]
    spans = [each["ended"] - each["started"] + (each["gap_seconds"] or 0) for each in attempts]
    assert (run["outcome"], sum(spans)) == ("completed", approx(run["duration_seconds"]))
    assert report["jobs"][0]["time"]["wall_seconds"] == approx(run["duration_seconds"], rel=0.1)
    text = " ".join(user.stepwatch("report", "kept").stdout.split())
    assert "steps 51 to 120 (30 redone). Rank 0" in text
    assert "a label is out of range" in text


@pytest.mark.slow
def test_a_run_resumes_on_fewer_ranks_after_a_launch_in_which_none_reported(user):
    train = " ".join(user.script(NUMBERED, header=""))
    launches = {
        f"{train} 0 2 1 20 fails & {train} 1 2 1 20 fails; wait; exit 1": 1,
        f"{sys.executable} -c 'import missing'": 1,
        f"{train} 0 1 11 30": 0,
    }
    for line, code in launches.items():
        user.stepwatch("run", "--job", "train", "--record", "runs/kept", "--", "sh", "-c", line, code=code)
    report = user.report("kept")
    attempts, (job,) = report["run"]["attempts"], report["jobs"]
    assert [(each["ranks"], each["outcome"]) for each in attempts] == [
        (2, "failed"),
        (0, "failed"),
        (1, "completed"),
    ]
    assert steps_of(attempts) == [(1, 20, 0), (None, None, None), (11, 30, 10)]
    assert user.listed()[0]["attempts"] == attempts
    assert (job["state"], job["scores"]["tokens_per_second"]) == (
        "finished",
        job["ranks"][0]["scores"]["tokens_per_second"],
    )
