import math
import random

import pytest

from tests.support.simulation import GB, Simulation, on_ranks

MB = 1e6


def play(seconds, reading, phases=lambda *_: {}, **options):
    """`reading` takes a rank and the time."""
    job = Simulation(**{"has_gpus": False, **options})
    began = job.node.now
    while (at := job.node.now - began) < seconds:
        for rank, link in job.links.items():
            link.send({"type": "heartbeat", "host": reading(rank, at)})
        job.train(2, phases)
    return job


def holding(extra, ranks=(1,)):
    noise = random.Random(0)

    def reading(rank, at):
        own = 4 * GB + extra(at) * (rank in ranks) + noise.uniform(0, 10 * MB)
        return {"memory_bytes": own, "free_bytes": 50 * GB - extra(at) * len(ranks), "limit_bytes": 64 * GB}

    return reading


@pytest.mark.parametrize(
    ("extra", "seconds", "rate"),
    [
        (lambda at: 30 * MB * at, 16, 30 * MB),
        (lambda at: 2 * MB * at, 200, 2 * MB),
        (lambda at: min(at, 20) * 100 * MB + 2 * MB * at, 500, 2 * MB),
        (lambda at: at // 30 * 300 * MB, 400, 10 * MB),
        (lambda at: at % 20 * 5 * MB + 5 * MB * at, 500, 5 * MB),
    ],
    ids=["fast", "slow", "after start-up", "in stairs", "under a sawtooth"],
)
def test_the_rank_that_grows_gets_the_time_left(extra, seconds, rate):
    job = play(seconds, holding(extra))
    assert job.found == {("host_memory", 1)}
    left = (50 * GB - extra(seconds)) / rate
    assert job.value("host_memory_time_left_seconds", rank=1) == pytest.approx(left, rel=0.3)


def test_ranks_on_one_host_use_it_up_together():
    job = play(30, holding(lambda at: 50 * MB * at, ranks=(0, 1)))
    assert job.findings["host_memory", 0].seconds_left == pytest.approx(470, rel=0.1)


@pytest.mark.parametrize(
    "extra",
    [lambda at: GB * (at > 30), lambda at: 2 * GB * (1 - math.exp(-at / 3)), lambda at: 0.1 * MB * at],
    ids=["a jump", "start-up", "too slow to matter"],
)
def test_other_growth_raises_nothing(extra):
    assert not play(200, holding(extra)).moments


def test_a_sawtooth_raises_nothing_once_it_has_fallen():
    job = play(600, holding(lambda at: at % 50 * 30 * MB))
    assert job.moments == [{("host_memory", 1)}, set()]


def test_a_small_shared_memory_that_fills():
    job = play(20, lambda _, at: {"shm_bytes": MB * at, "shm_free_bytes": MB * (64 - at)})
    assert "/dev/shm" in job.evidence("host_memory", 0)
    assert job.findings["host_memory", 0].seconds_left == pytest.approx(45, abs=3)


def waiting(share, running, **keys):
    return lambda rank, at: {"waiting_seconds": share * at * rank, "running_seconds": running * at, **keys}


def throttled(cores):
    return lambda rank, at: {
        "quota_cores": cores,
        "periods": 10 * int(at),
        "throttled_periods": 9 * int(at) * rank,
    }


@pytest.mark.parametrize(
    ("reading", "is_late", "has_gpus", "is_starved"),
    [
        (waiting(0.5, 0.5, cores=1), False, False, True),
        (waiting(0.9, 0.1, cores=8), False, False, True),
        (waiting(0.7, 0.3, cores=8), True, True, True),
        (waiting(0.7, 0.3, cores=2), False, False, False),
        (waiting(0.5, 0.5, cores=2), True, False, False),
        (waiting(0.5, 0.5, cores=1), False, True, False),
        (throttled(0.5), False, False, True),
        (throttled(4), True, True, True),
        (throttled(4), False, False, False),
    ],
)
def test_waiting_for_a_core_counts_when_it_costs(reading, is_late, has_gpus, is_starved):
    job = play(30, reading, on_ranks(1, forward=0.15 + 0.3 * is_late), has_gpus=has_gpus)
    assert {rank for cause, rank in job.found if cause == "cpu_starved"} == ({1} if is_starved else set())
