"""Why ranks wait for each other."""

import random

import pytest
from pytest import approx

from tests.support.simulation import Simulation, on_ranks


def pipeline(batches=16, stages=(0, 0, 1, 1)):
    return Simulation(
        4, stages=stages, description={"pipeline_parallel": 2, "gradient_accumulation": batches}
    )


def costliest(job):
    lost = job.node.status().jobs[0].time.lost_seconds
    return max(lost, key=lost.get)


def test_a_heavy_stage_is_no_straggler():
    job = pipeline().train(60, on_ranks(2, 3, backward=0.8))
    assert job.moments == [{("stage_imbalance", 2), ("stage_imbalance", 3)}]
    assert "would win 25% of the time" in job.evidence("stage_imbalance", 2)
    assert costliest(job) == "stage_imbalance"
    assert job.node.scrape().value("pipeline_stages") == 2


def test_stages_are_not_compared_when_ranks_do_not_say_their_place():
    assert pipeline(stages=None).train(60, on_ranks(2, 3, backward=0.8)).moments == []


@pytest.mark.parametrize(
    ("batches", "cause", "account"),
    [(1, "pipeline_bubble", "pipeline_bubble"), (32, "communication_bound", "communication")],
)
def test_even_stages_wait_for_the_bubble_as_far_as_their_micro_batches_explain(batches, cause, account):
    job = pipeline(batches).train(60, on_ranks(communication=0.45))
    assert (job.moments, costliest(job)) == ([job.on_every_rank(cause)], account)


def test_one_long_stall_on_another_stage_is_no_bubble():
    job = Simulation(4, stages=(0, 0, 1, 1), description={"pipeline_parallel": 2})
    job.train(120, lambda rank, step: {"backward": 0.3 + rank / 200, "data": 25 * ((rank, step) == (0, 99))})
    assert job.moments == []


def test_most_ranks_can_be_stragglers():
    job = Simulation(4).train(60, on_ranks(0, 1, 3, backward=0.8))
    assert job.moments == [{("straggler", rank) for rank in (0, 1, 3)}]


def test_a_rank_that_is_rarely_but_very_late_is_the_straggler():
    job = Simulation(4).train(400, lambda rank, step: {"forward": 30} if rank == 2 and step % 20 == 0 else {})
    assert job.moments == [{("straggler", 2)}]
    assert job.findings["straggler", 2].cost == approx(0.75, abs=0.05)
    lost = job.node.status().jobs[0].time.lost_seconds
    assert lost["communication"] < 0.05 * lost["straggler"]  # though the first delays proved nothing


def test_a_slow_rank_is_named_beside_a_far_slower_one():
    job = Simulation(8).train(60, lambda rank, _: {"backward": {1: 0.55, 5: 1.3}.get(rank, 0.3)})
    assert job.moments == [{("straggler", 1), ("straggler", 5)}]
    assert "wait for ranks 1, 5, which costs the job 67%" in job.evidence("straggler", 1)


def test_long_delays_that_go_round_the_ranks_once_a_minute_are_uneven_work():
    job = Simulation(4).train(400, lambda rank, step: {"forward": 20} if step % 320 == 80 * rank else {})
    assert (job.moments, costliest(job)) == ([job.on_every_rank("uneven_work")], "uneven_work")
    assert job.findings["uneven_work", 0].cost == approx(0.25, abs=0.02)


def test_hiccups_on_top_of_ordinary_noise_are_no_uneven_work():
    dice = random.Random(0)

    def phases(rank, step):
        return {"backward": dice.gauss(4, 0.2) + 7.5 * ((rank, step) == (7, 20))}

    assert Simulation(32).train(130, phases).moments == []


def test_a_run_of_bad_luck_among_ranks_that_stall_in_turn_makes_no_straggler():
    def phases(rank, step):
        unlucky = step // 4 % 3 if step < 50 else 3 if step < 72 else None
        return {"backward": 2, "gc": 3 * (step % 4 == 0 and rank == unlucky)}

    assert {cause for moment in Simulation(4).train(230, phases).moments for cause, _ in moment} == {
        "gc_pauses"
    }


@pytest.mark.slow
def test_uneven_rollouts_make_no_rank_a_straggler_and_no_slowdown():
    dice = random.Random(3)
    job = Simulation(4).train(3000, lambda *_: {"generation": dice.expovariate(0.1)})
    assert set().union(*job.moments) == job.on_every_rank("uneven_work")


def test_uneven_lengths_also_cost_the_longer_fill_of_their_pipeline():
    def phases(rank, step):
        """With four micro-batches, the fill is a quarter of a pipeline's work."""
        work = 2.0 if rank % 2 == step % 2 else 1.0
        return {"data": 0, "optimizer": 0, "forward": 0, "backward": work, "communication": work / 4}

    job = pipeline(4).train(120, phases)
    assert job.findings["uneven_work", 0].cost == approx(1 - 1.5 / 2, abs=0.01)


def test_long_batches_in_turn_are_uneven_work():
    def is_long(rank, step):
        return random.Random(step).randrange(3) == rank

    job = Simulation(3).train(
        90,
        lambda *at: {"forward": 1.65} if is_long(*at) else {},
        lambda *at: {"tokens": 800 if is_long(*at) else 200},
    )
    assert (job.found, costliest(job)) == (job.on_every_rank("uneven_work"), "uneven_work")
    assert job.findings["uneven_work", 0].cost == approx(0.5, abs=0.02)
    assert "from 200 to 800 tokens" in job.evidence("uneven_work", 0)


@pytest.mark.parametrize(
    ("phase", "cause", "account"), [("gc", "gc_pauses", "gc"), ("data", "input_bound", "input")]
)
def test_a_stall_in_turn_keeps_its_cause_and_costs_the_wait(phase, cause, account):
    job = Simulation(4).train(90, lambda rank, step: {phase: 0.5} if step % 8 == 2 * rank else {})
    assert (job.moments, costliest(job)) == ([job.on_every_rank(cause)], account)
    assert job.findings[cause, 0].cost == approx(1 / 3, abs=0.03)


@pytest.mark.parametrize(("phase", "cause"), [("data", "input_bound"), ("other", "untracked_time")])
def test_a_stall_once_a_minute_keeps_its_cause(phase, cause):
    job = Simulation().train(400, lambda _, step: {phase: 30} if step % 60 == 0 else {})
    assert job.moments == [job.on_every_rank(cause)]
    assert "stalls the job for 30 s" in job.evidence(cause, 0)


def test_a_pipeline_that_names_no_waits_has_no_untracked_time():
    job = pipeline().train(60, on_ranks(other=1), lambda *_: {"phases": {"forward": 0.15, "backward": 0.3}})
    assert job.moments == []


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_long_steps_of_random_length_are_no_slowdown(seed):
    dice = random.Random(seed)
    assert Simulation(1).train(3000, lambda *_: {"backward": 10 * dice.lognormvariate(0, 0.7)}).moments == []


def test_a_ramp_in_samples_is_no_slowdown():
    job = Simulation(1).train(120, keys=lambda *_: {"tokens": None, "samples": 8})
    job.train(90, on_ranks(forward=0.3, backward=0.6), lambda *_: {"tokens": None, "samples": 16})
    assert job.moments == []


@pytest.mark.parametrize("doubles_at", range(20, 26))
def test_a_ramp_is_no_slowdown_wherever_in_a_block_it_rises(doubles_at):
    def size(step):
        return 1 + step // doubles_at

    job = Simulation(1).train(
        500,
        lambda _, step: {"backward": 2.5 * size(step)},
        lambda _, step: {"tokens": None, "samples": 8 * size(step)},
    )
    assert job.moments == []


@pytest.mark.parametrize(("ranks", "cause"), [((3,), "straggler"), ((2, 3), "stage_imbalance")])
def test_with_long_steps_a_new_fault_is_not_first_called_a_slowdown(ranks, cause):
    job = pipeline().train(200, on_ranks(backward=8))
    job.train(200, lambda rank, _: {"backward": 16 if rank in ranks else 8})
    assert job.moments == [{(cause, rank) for rank in ranks}]


def test_ranks_that_share_a_few_long_batches_are_no_stragglers():
    job = Simulation(8, description={"tensor_parallel": 4})
    job.train(90, lambda rank, step: {"forward": 8} if rank < 4 and step in (20, 50, 80, 110) else {})
    assert job.moments == []


def test_a_pause_that_recurs_stops_being_a_hang_until_it_lasts_far_longer():
    job = Simulation(1, hang_after_seconds=10).train(20)
    hangs = [("hang", 0) in job.train(5).wait(pause).found for pause in (30, 30, 30, 30, 60)]
    assert hangs == [True, True, False, False, True]
