import pytest

from tests.support.job_log import complaints
from tests.support.timing import assert_recovered
from tests.support.torch_jobs import forked, printed_facts, run_job, torchrun, when_ended


def run_two_ranks(daemon, kind, launcher=forked):
    output, errors = run_job(daemon, [*launcher(), "-m", "tests.pytorch.two_ranks", kind])
    assert complaints(errors) == []
    facts = sorted(printed_facts(output), key=lambda each: each["rank"])
    assert len(facts) == 2
    return when_ended(daemon, ranks=2), facts


@pytest.mark.parametrize("kind", ["ddp", "fsdp1", "fsdp2"])
def test_counts_are_exact_and_the_healthy_rank_is_the_one_that_waits(daemon, kind):
    scrape, facts = run_two_ranks(daemon, kind, torchrun)
    for rank, known in enumerate(facts):
        assert [scrape.value(name, rank=rank) for name in ("steps_total", "tokens_total")] == [5, 50]
        assert known["moved"].items() <= scrape.by("op", "collective_bytes_total", rank=rank).items()
        wait = max(sum(each["spent"].values()) for each in facts) - sum(known["spent"].values())
        spent = {**known["spent"], "communication": wait}
        assert_recovered(scrape, spent, known["wall"], estimated=["communication"], rank=rank)


def test_direct_and_compiled_calls_are_counted_by_operation(daemon):
    scrape, facts = run_two_ranks(daemon, "direct")
    assert [scrape.by("op", "collective_bytes_total", rank=rank) for rank in (0, 1)] == [
        f["moved"] for f in facts
    ]
