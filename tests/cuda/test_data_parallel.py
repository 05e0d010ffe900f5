"""DDP and FSDP2 over NCCL: a healthy job is counted exactly, and takes the memory that it takes unwatched."""

import pytest
from pytest import approx

from tests.cuda.scenarios import command, environment, watch
from tests.cuda.sizes import GATHERED_BYTES, GATHERS_A_STEP, LAYERS, MODEL_BYTES, PRODUCT_SECONDS, TOKENS
from tests.support.torch_jobs import run_job, torchrun
from tests.support.trial import QUICK_VERDICTS, facts_by_rank

pytestmark = pytest.mark.parametrize("framework", ["ddp", "fsdp2"])


def test_a_healthy_job_is_counted_exactly_and_has_no_finding(make_daemon, framework):
    steps, pace = 25, 3
    daemon = make_daemon(QUICK_VERDICTS).start()
    run = watch(daemon, "data_parallel.py", framework, "healthy", steps, launcher=torchrun, pace=pace)
    run.assert_ended_well()
    assert run.findings == {}
    run.assert_counted(steps, TOKENS)
    run.assert_bytes_match_the_flight_recorder()
    forward = LAYERS * PRODUCT_SECONDS * pace
    for rank, status in enumerate(run.ranks):
        reduction = "all_reduce" if framework == "ddp" else "reduce_scatter"
        assert run.collective_bytes(rank)[reduction] == steps * MODEL_BYTES
        # The host spends a few milliseconds in each. These are the device's times.
        seen = [status["phase_seconds"][phase] for phase in ("forward", "backward")]
        assert seen == approx([forward, 2 * forward], abs=0.05 * 3 * forward)


def test_asynchronous_gathers_reserve_what_they_do_unwatched(daemon, framework):
    steps = 8
    job = ("data_parallel.py", framework, "gathers", steps)
    bare = facts_by_rank(run_job(daemon, command(*job), watched=False, **environment(daemon))[0])
    run = watch(daemon, *job)
    run.assert_ended_well()
    run.assert_counted(steps, TOKENS)
    run.assert_bytes_match_the_flight_recorder()
    for rank in range(2):
        assert run.collective_bytes(rank)["all_gather"] >= steps * GATHERS_A_STEP * GATHERED_BYTES
        assert run.facts[rank]["reserved"] == bare[rank]["reserved"]
