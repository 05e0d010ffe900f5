"""A job's rehearsal gives the step to expect of it."""

import json
from pathlib import Path

import pytest

from stepwatch.jobspec import job_from_mapping
from stepwatch.views.page import render_page
from tests.support.simulation import USUAL, Simulation

OLD_FILE = Path(__file__).parents[1] / "jobspec/samples/rehearsal-1.json"
STEP = sum(USUAL.values())


@pytest.fixture
def start(tmp_path):
    def start(gpu="H200", **keys):
        (answer,) = json.loads(OLD_FILE.read_text())
        answer["gpu"]["name"] = gpu
        span = {"low": 0.8 * STEP, "high": 1.3 * STEP}
        phases = {phase: USUAL[phase] for phase in ("forward", "backward", "optimizer")}
        answer |= {"step_seconds": STEP, "step_seconds_range": span, "phase_seconds": phases} | keys
        (file := tmp_path / "train.json").write_text(json.dumps([answer]))
        return Simulation(ranks=1, jobs=(job_from_mapping({"rehearsal": str(file)}, Path()),))

    return start


def test_the_expected_step_stands_beside_the_real_one(start):
    job = start().train(30)
    scrape = job.node.scrape()
    assert scrape.value("step_expected_seconds") == STEP
    assert scrape.by("bound", "step_expected_range_seconds") == {"low": 0.8 * STEP, "high": 1.3 * STEP}
    assert scrape.by("phase", "phase_expected_seconds")["backward"] == USUAL["backward"]
    assert b"the actual step is 1.00 times that" in render_page(job.node.status())
    assert not job.found


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_step_far_beyond_the_range_names_the_phase_that_is_furthest_off(start, phase):
    job = start().train(60, lambda *_: {phase: USUAL[phase] + STEP})
    assert job.found == {("below_expected", 0)}
    assert f"Furthest off is {phase}" in job.evidence("below_expected", 0)
    assert job.findings["below_expected", 0].gain == pytest.approx(1 - 1.3 / 2)


def test_a_step_just_beyond_the_range_raises_nothing(start):
    assert not start().train(60, lambda *_: {"backward": USUAL["backward"] + STEP / 2}).found


def test_a_finding_that_says_why_gives_the_change(start):
    job = start().train(60, lambda *_: {"data": 2 * STEP})
    assert job.found == {("below_expected", 0), ("input_bound", 0)}
    assert [each.cause for each in job.node.status().jobs[0].changes] == ["input_bound"]


def test_another_card_is_not_held_to_it(start):
    job = start(gpu="B200").train(60, lambda *_: {"forward": 3 * STEP})
    assert not job.found
    assert "this job trains on NVIDIA H200" in job.node.status().jobs[0].prediction.why_no_step
    assert "stepwatch_step_expected" not in job.node.scrape().text


def test_a_bound_is_no_expectation(start):
    job = start(step_seconds=None, phase_seconds=None, step_seconds_range={"low": 0.01, "high": None})
    assert not job.train(60).found
    assert job.node.scrape().value("step_expected_seconds") is None
