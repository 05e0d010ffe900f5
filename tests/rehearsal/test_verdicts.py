"""`fits` is not said of a job whose real peak the rehearsal could not see."""

import json
import sys
from pathlib import Path

import pytest

from stepwatch.jobspec.rehearsal import read_rehearsal
from stepwatch.parsing.errors import ConfigError
from tests.support.rehearsals import rehearse, try_rehearsal

JOBS = Path(__file__).with_name("jobs")
FEW_STEPS = "--", sys.executable, JOBS / "few_steps.py"


def test_one_step_of_adam_gets_no_verdict_and_is_no_prediction(folder):
    answer = rehearse("--gpu", "T4", *FEW_STEPS, 1, "AdamW")
    assert answer["verdict"] is None
    (folder / "answer.json").write_text(json.dumps([answer]))
    with pytest.raises(ConfigError, match="ended before the optimizer's state met a backward pass"):
        read_rehearsal(folder / "answer.json")


def test_one_step_that_was_asked_for_says_what_to_do():
    told = try_rehearsal("--gpu", "T4", "--steps", 1, *FEW_STEPS, 5, "AdamW").stdout
    assert ("): no verdict" in told, "raise --steps" in told) == (True, True), told


@pytest.mark.parametrize(
    ("gpu", "steps", "optimizer", "verdict"),
    [("T4", 2, "AdamW", "does_not_fit"), ("8GiB", 1, "AdamW", "does_not_fit"), ("T4", 1, "SGD", "fits")],
)
def test_few_steps_are_enough_where_more_could_not_change_the_verdict(gpu, steps, optimizer, verdict):
    assert rehearse("--gpu", gpu, *FEW_STEPS, steps, optimizer)["verdict"] == verdict


@pytest.mark.parametrize(
    ("arguments", "communicators", "peers", "verdict"),
    [([0], 1, 0, "fits"), ([3], 4, 0, "tight"), ([0, "all-to-all"], 1, 7, "tight")],
)
def test_nccls_allowance_follows_what_the_job_uses(arguments, communicators, peers, verdict):
    answer = rehearse("--world-size", 8, "--", sys.executable, JOBS / "groups.py", *arguments)
    nccl = answer["nccl_allowance"]
    assert (nccl["communicators"], nccl["peers"], answer["verdict"]) == (communicators, peers, verdict)
    assert answer["device_bytes"]["high"] == answer["peak_reserved_bytes"] + (830 << 20) + nccl["bytes"]
