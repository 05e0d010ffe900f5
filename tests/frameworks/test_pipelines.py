from pathlib import Path

import pytest
from pytest import approx

from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.reports import status_of
from tests.support.torch_jobs import forked, run_job, when_ended

JOBS = Path(__file__).with_name("jobs")
KNOWN_FLOP = "jobs: [{name: job, flop_per_token: 1000, peak_flops: 1e9}]"


@pytest.mark.parametrize(("kind", "package"), [("deepspeed", "deepspeed"), ("pytorch", "torch")])
def test_counts_are_exact_and_a_stage_is_not_taken_for_the_model(make_daemon, kind, package):
    require_module(package)
    daemon = make_daemon(KNOWN_FLOP).start()
    _, errors = run_job(daemon, [*forked(), JOBS / "pipelined.py", kind], DS_ACCELERATOR="cpu")
    scrape = when_ended(daemon, ranks=2)
    assert complaints(errors) == []
    assert scrape.by("rank", "steps_total") == {"0": 3, "1": 3}
    assert scrape.by("rank", "tokens_total") == {"0": 60}
    assert scrape.by("rank", "model_flop_total") == {"0": 30_000, "1": 30_000}
    [job] = status_of(daemon)["jobs"]
    assert [rank["coordinates"]["pipeline"] for rank in job["ranks"]] == [0, 1]
    assert job["description"]["parameters"] == 16 * 8 + 8 * 8 + 8
    assert "architecture is not known" in job["prediction"]["why_no_peak"]


def test_copies_of_an_interleaved_pipeline_with_a_slow_stage(make_daemon):
    require_module("torch")
    daemon = make_daemon(f"window_seconds: 10\n{KNOWN_FLOP}").start()
    _, errors = run_job(daemon, [*forked(4), JOBS / "uneven_stages.py"])
    scrape = when_ended(daemon, ranks=4)
    assert complaints(errors) == []
    assert scrape.by("rank", "steps_total") == dict.fromkeys("0123", 20)
    assert scrape.by("rank", "tokens_total") == dict.fromkeys("02", 20 * 40)
    assert scrape.by("rank", "model_flop_total") == dict.fromkeys("0123", 20 * 40 * 1000 / 2)
    status = status_of(daemon)
    [job] = status["jobs"]
    places = [(rank["coordinates"]["data"], rank["coordinates"]["pipeline"]) for rank in job["ranks"]]
    assert places == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert job["description"]["parameters"] == 16 * 8 + 2 * (8 * 8 + 8) + 8 * 16 + 16
    assert job["description"]["train_batch_size"] == 16
    assert job["scores"]["tokens_per_second"] * job["scores"]["step_seconds"] == approx(2 * 40, rel=0.1)
    assert job["ranks"][0]["phase_seconds"]["communication"] > 0.15
    assert {(each["cause"], each["rank"]) for each in status["findings"]} == {
        ("stage_imbalance", 1),
        ("stage_imbalance", 3),
    }
