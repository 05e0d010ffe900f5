import pytest

from tests.support.simulation import Simulation

LIMIT = 30


@pytest.fixture
def job():
    return Simulation(3, hang_after_seconds=LIMIT, stall_after_seconds=LIMIT).train(60)


def issued(count):
    return {"groups": [{"group": "0", "issued": count}]}


@pytest.mark.parametrize(
    ("culprit", "peers"),
    [
        ({"phase": "backward", **issued(9)}, {"phase": "backward", **issued(10)}),
        ({"phase": "forward"}, {"phase": "communication"}),
        ({"phase": "forward", "waiting": False}, {"phase": "forward"}),
        ({"phase": "data"}, {"phase": "backward"}),
    ],
)
def test_the_rank_that_did_not_reach_the_collective_is_named_with_its_phase(job, culprit, peers):
    heartbeats = {0: peers, 1: culprit, 2: peers}
    assert job.wait(LIMIT - 1, heartbeats).found == set()
    job.wait(300, heartbeats)
    assert job.moments == [{("hang", 1)}]
    assert f"in {culprit['phase']}, after step {job.steps}" in job.evidence("hang", 1)
    assert job.train(2).found == set()


@pytest.mark.parametrize("seconds_heard", [0, 2])
def test_a_frozen_process_with_no_gpu_is_named(seconds_heard):
    job = Simulation(3, has_gpus=False, hang_after_seconds=LIMIT, stall_after_seconds=LIMIT).train(60)
    job.wait(seconds_heard, {0: {}, 1: {}, 2: {}}).wait(LIMIT + 5, {0: {}, 1: {}})
    assert job.moments == [{("hang", 2)}]


def test_with_no_clue_every_rank_hangs(job):
    assert job.wait(LIMIT + 10).moments == [job.on_every_rank("hang")]


def test_a_node_whose_ranks_all_wait_blames_none_of_them():
    job = Simulation(4, here=[0, 1], hang_after_seconds=LIMIT, stall_after_seconds=LIMIT).train(60)
    job.wait(3 * LIMIT, {rank: {"waiting": True, **issued(10)} for rank in (0, 1)})
    assert job.moments == []
    assert job.value("rank_stalled_seconds") == pytest.approx(3 * LIMIT)


@pytest.mark.parametrize("phase", ["checkpoint", "evaluation", "compile"])
def test_a_slow_phase_is_no_hang_until_it_lasts_far_too_long(job, phase):
    heartbeats = {0: {"phase": phase}, 1: {"waiting": True}, 2: {"waiting": True}}
    assert job.wait(5 * LIMIT, heartbeats).moments == []
    assert job.wait(2 * LIMIT, heartbeats).moments == [{("hang", 0)}]


def test_a_long_start_is_no_hang():
    assert (
        Simulation(hang_after_seconds=LIMIT, stall_after_seconds=LIMIT).wait(5 * LIMIT).train(60).moments
        == []
    )


def test_a_clean_finish_raises_nothing(job):
    for link in job.links.values():
        link.send({"type": "bye"}).close()
    assert job.wait(200).moments == []


def test_a_rank_that_exits_early_is_blamed_for_the_wait(job):
    job.links[2].send({"type": "bye"}).close()
    job.wait(LIMIT + 10, {rank: {"waiting": True} for rank in (0, 1)})
    assert job.moments == [{("hang", 2)}]


def test_a_lost_rank_keeps_its_state_and_its_peers_are_not_blamed(job):
    job.links[1].close()
    assert job.wait(200).moments == [{("rank_lost", 1)}]
    assert job.value("steps_total", 1) == job.steps


def test_the_rank_that_went_first_is_told_from_those_that_followed(job):
    job.links[0].send({"type": "bye", "error": "RuntimeError"}).close()
    job.links[2].close()
    assert "Rank 2 went first" in job.wait(5).evidence("rank_lost", 0)


def test_a_rank_that_returns_is_no_longer_lost(job):
    for link in job.links.values():
        link.close()
    job.wait(10).launch("second")
    assert job.train(120).moments == [job.on_every_rank("rank_lost"), set()]
