"""Rank 1's GPU goes wrong under DDP and FSDP2, while its host runs far ahead of it."""

import pytest

from tests.cuda.scenarios import watch
from tests.cuda.sizes import TOKENS
from tests.support.job_log import complaints
from tests.support.trial import QUICK_VERDICTS

STEPS = 25


@pytest.fixture(params=["ddp", "fsdp2"])
def train(request, make_daemon):
    daemon = make_daemon(QUICK_VERDICTS.replace("}", ", show_error_messages: true}")).start()
    return lambda scenario, pace: watch(daemon, "data_parallel.py", request.param, scenario, STEPS, pace=pace)


def test_a_slow_gpu_is_the_straggler(train):
    run = train("slow_gpu", pace=3)
    run.assert_ended_well()
    assert set(run.findings) == {("straggler", 1)}, run.findings


def test_a_stuck_gpu_is_named_and_not_the_host_that_blocked_first(train):
    run = train("stuck_gpu", pace=2)
    run.assert_ended_well()
    assert set(run.findings) == {("hang", 1)}, run.findings
    run.assert_counted(STEPS, TOKENS)


def test_a_cuda_error_is_a_failed_rank_with_that_error(train):
    run = train("cuda_error", pace=1)
    assert run.exit_code == 1, run.output
    failed = run.ranks[1]
    assert failed["state"] == "lost"
    # Whichever call meets the error first raises it, and the script's traceback shows which did.
    assert failed["error"] == "AcceleratorError"
    assert failed["error_message"].splitlines()[0] in run.output
    assert "CUDA error" in failed["error_message"]
    assert complaints(run.output) == []
