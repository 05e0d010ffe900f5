import sys

from tests.support.job_log import complaints
from tests.support.torch_jobs import run_job


def test_every_loop_is_counted_exactly(daemon):
    from tests.pytorch.loops import EXPECTED

    _, errors = run_job(daemon, [sys.executable, "-m", "tests.pytorch.loops"])
    assert complaints(errors) == []
    scrape = daemon.scrape_when(lambda s: not any(s.by("training_job", "rank_up").values()))
    seen = {
        job: {name: scrape.value(name, training_job=job) for name in counts}
        for job, counts in EXPECTED.items()
    }
    assert seen == EXPECTED
    assert {series.labels["training_job"] for series in scrape.series("rank_info")} == set(EXPECTED)
    assert not any(scrape.by("reason", "messages_rejected_total").values())
