import random

import pytest

from stepwatch.config import Thresholds
from tests.support.daemon import hello, step
from tests.support.simulation import USUAL, Simulation, on_ranks

WINDOW = 60


@pytest.mark.parametrize(
    ("cause", "phases"),
    [
        ("input_bound", {"data": 0.4}),
        ("optimizer_bound", {"optimizer": 0.5}),
        ("gc_pauses", {"gc": 0.15}),
        ("communication_bound", {"communication": 0.5}),
        ("slowdown", {"forward": 0.25, "backward": 0.5}),
    ],
)
@pytest.mark.slow
def test_a_cause_shows_within_a_window_alone_and_goes_when_it_ends(cause, phases):
    job = Simulation().train(2 * WINDOW)
    assert job.train(WINDOW, on_ranks(**phases)).found == job.on_every_rank(cause)
    job.train(2 * WINDOW)
    assert job.moments == [job.on_every_rank(cause), set()]


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("phase", ["forward", "backward", "unnamed work"])
@pytest.mark.slow
def test_the_straggler_is_named_and_its_peers_are_not_communication_bound(phase, ranks):
    job = Simulation(ranks).train(WINDOW)
    job.train(WINDOW, on_ranks(1, **{phase: USUAL.get(phase, 0) + 0.5}))
    assert job.moments == [{("straggler", 1)}]
    assert "costs the job 50% of its time" in job.evidence("straggler", 1)
    assert f"500 ms longer in {phase}" in job.evidence("straggler", 1)


@pytest.mark.parametrize(("phase", "why"), [("data", "Its loader"), ("gc", "garbage collection")])
def test_a_straggler_is_given_its_reason(phase, why):
    assert why in Simulation().train(WINDOW, on_ranks(0, **{phase: 0.3})).evidence("straggler", 0)


def test_a_straggler_shows_in_collective_time_when_the_wait_hides_inside_backward():
    def record(rank, _):
        collectives = [{"op": "all_reduce", "seconds": 0.01 if rank == 1 else 0.41}]
        return {"phases": {"forward": 0.15, "backward": 0.7}, "collectives": collectives}

    assert Simulation(4).train(WINDOW, on_ranks(1, backward=0.7), record).moments == [{("straggler", 1)}]


def test_a_node_does_not_blame_ranks_that_wait_for_another_node():
    def phases(rank, _):
        return {"backward": {1: 0.45, 3: 1.2}.get(rank, 0.3)}

    assert Simulation(4, here=[0, 1]).train(2 * WINDOW).train(2 * WINDOW, phases).moments == []
    assert Simulation(4, here=[2, 3]).train(2 * WINDOW, phases).moments == [{("straggler", 3)}]


def test_offload_is_named_as_the_optimizers_cost():
    job = Simulation(description={"framework": "deepspeed", "sharding": "zero2", "offload": "optimizer"})
    assert "offloading" in job.train(WINDOW, on_ranks(optimizer=1)).evidence("optimizer_bound", 0)


def test_checkpoints_that_lie_windows_apart_are_judged_without_flapping():
    job = Simulation().train(1500, lambda _, number: {"checkpoint": 50} if number % 300 == 0 else {})
    assert job.moments == [job.on_every_rank("checkpoint_bound")]


def test_a_share_that_hovers_at_its_threshold_does_not_flap():
    noise = random.Random(1)
    job = Simulation(1).train(20 * WINDOW, lambda *_: {"data": noise.uniform(0.05, 0.2)})
    assert job.moments == [{("input_bound", 0)}]


def test_thresholds_come_from_the_config():
    slow = on_ranks(data=0.08)
    assert Simulation(1).train(WINDOW, slow).found == set()
    assert Simulation(1, thresholds=Thresholds(input_share=0.1)).train(WINDOW, slow).found


def test_steps_longer_than_the_window_are_judged():
    job = Simulation().train(1800, on_ranks(data=60, forward=20, backward=40))
    assert job.moments == [job.on_every_rank("input_bound")]


def test_records_that_arrive_in_one_burst_are_judged():
    job = Simulation(1)
    job.node.connect(hello("burst", 7), *[step(1, phases={"data": 0.6, "forward": 0.4})] * 40)
    assert job.wait(5).found == {("input_bound", 7)}


@pytest.mark.parametrize("seed", range(3))
def test_steps_of_random_length_are_at_most_uneven_work(seed):
    noise = random.Random(seed)

    def phases(*_):
        load = noise.uniform(0.5, 1.5)
        return {"forward": 0.15 * load, "backward": 0.3 * load}

    job = Simulation(2 + seed).train(8 * WINDOW, phases)
    # Two ranks lose 13% of their time to this, three 18% and four 21%.
    assert job.moments == ([job.on_every_rank("uneven_work")] if seed else [])


@pytest.mark.parametrize(
    "phases",
    [
        lambda _, number: {"forward": 200, "data": 40} if number == 1 else {},
        lambda _, number: {"evaluation": 45} if number % 450 == 0 else {},
        lambda rank, number: {"evaluation": 45} if number % 450 == 0 and rank == 0 else {},
        lambda rank, number: {"checkpoint": 20} if number % 600 == 0 and rank == 0 else {},
        lambda rank, number: {"data": 20} if (rank, number) == (1, 300) else {},
    ],
    ids=["long first step", "evaluation", "evaluation on one rank", "a rare checkpoint", "one hiccup"],
)
@pytest.mark.slow
def test_an_ordinary_pause_raises_nothing(phases):
    assert Simulation().train(12 * WINDOW, phases).moments == []


def test_longer_steps_that_hold_more_tokens_are_no_slowdown():
    job = Simulation().train(2 * WINDOW)
    job.train(2 * WINDOW, on_ranks(forward=0.3, backward=0.6), lambda *_: {"tokens": 8192})
    assert job.moments == []
