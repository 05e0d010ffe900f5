import pytest

from stepwatch.config import Config
from stepwatch.report.build import report_of
from tests.stuck.scenarios import SCRIPT, trial_of
from tests.support.standin import standin_environment
from tests.support.waiting import wait_for

UNWELL = SCRIPT.with_name("unwell.py")
CASES = {
    "bad_batch": (2, "not_learning", 1, "from step 21 on, the loss was NaN or infinite"),
    "always_overflows": (1, "not_learning", 0, "from step 21 on, the update was skipped"),
    "rank_hoards": (2, "host_memory", 1, "runs out in"),
    "worker_hoards": (1, "host_memory", 0, "runs out in"),
}


@pytest.fixture(scope="module")
def trial():
    sizes = {"scale_settles": 1, **{name: case[0] for name, case in CASES.items()}}
    with trial_of(sizes, config="{window_seconds: 10}", script=UNWELL) as running:
        yield running


@pytest.mark.parametrize("job", CASES)
def test_the_rank_is_named(trial, job):
    _, cause, rank, words = CASES[job]
    (finding,) = trial.when_found(job, [cause])
    assert finding["rank"] == rank
    assert words in finding["evidence"]
    assert bool(finding.get("seconds_left")) == (cause == "host_memory")

    def in_the_report():
        findings = report_of(trial.daemon.folder / job, Config()).findings
        return [each.rank for each in findings if each.cause == cause]

    assert wait_for(in_the_report) == [rank]


def test_a_loss_scale_that_settles_is_healthy(trial):
    def value(name, **labels):
        return trial.daemon.scrape().value(name, training_job="scale_settles", rank=0, **labels)

    wait_for(lambda: (value("steps_total") or 0) > 150, 120)
    assert value("skipped_updates_total") > 10
    assert value("host_memory_bytes") > 10e6
    assert value("lost_seconds_total", cause="not_learning") is None
    assert not trial.findings("scale_settles", ["not_learning", "host_memory"])


def test_a_loss_is_read_from_a_gpu():
    options = {"config": "{window_seconds: 10}", "script": UNWELL}
    with trial_of({"infinite_loss": 1}, "cuda", environment=standin_environment, **options) as trial:
        (finding,) = trial.when_found("infinite_loss", ["not_learning"])
    assert "from step 21 on, the loss was NaN or infinite" in finding["evidence"]
