"""Compilation, generation, the script's own code, and the lengths that attention saw."""

import pytest
from pytest import approx

from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.simulation import Simulation, on_ranks


def shown(job, whole_run=False):
    return job.node.status(whole_run).jobs[0]


def test_compilation_is_lost_time_and_no_part_of_a_step():
    job = Simulation().train(10)
    assert "compile" not in shown(job).time.lost_seconds
    job.train(600, lambda _, number: {"compile": 20} if number % 40 == 0 else {})
    assert job.moments == []
    assert shown(job).scores.step_seconds == approx(0.5)
    assert job.value("lost_seconds_total", cause="compile") == approx(20 * (job.steps // 40))


def test_a_rank_with_long_rollouts_is_the_straggler_in_generation():
    job = Simulation().train(60, lambda rank, _: {"generation": 2.0 if rank else 0.2})
    assert job.moments == [{("straggler", 1)}]
    assert "longer in generation" in job.evidence("straggler", 1)
    assert job.value("lost_seconds_total", 1, cause="generation") == approx(2 * job.steps)


def test_the_scripts_own_code_is_named_when_it_is_much_of_the_step():
    job = Simulation().train(120).train(120, on_ranks(other=9.5))
    assert job.found == job.on_every_rank("untracked_time")
    assert "95% of the time" in job.evidence("untracked_time", 0)


@pytest.mark.parametrize(
    "record",
    [
        {"phases": None},
        {"phases": {"forward": 0.1}, "collectives": [{"op": "all_reduce", "seconds": 0.35}]},
    ],
    ids=["no phases", "a wait"],
)
def test_unnamed_time_that_may_be_something_else_raises_nothing(record):
    assert Simulation().train(120, keys=lambda *_: record).moments == []


def test_unnamed_time_on_one_rank_is_only_a_straggler():
    assert Simulation().train(120, on_ranks(1, other=2)).moments == [{("straggler", 1)}]


def test_flop_follow_the_length_that_attention_saw(gpt2):
    def flop_and_mfu(**keys):
        job = Simulation(1, jobs=gpt2).train(10, keys=lambda *_: keys)
        return job.value("model_flop_total") / job.steps / 4096, job.value("mfu_ratio")

    (usual, usual_mfu), (short, short_mfu) = flop_and_mfu(), flop_and_mfu(token_pairs=4096 * 128)
    assert usual - short == approx(12 * 12 * 768 * (1024 - 128))
    assert short_mfu / usual_mfu == approx(short / usual)


def test_a_job_with_no_steps_has_no_efficiency():
    node = Node()
    node.connect(hello("job", 0), step(1, steps=0, phases={"forward": 0.9}))
    assert [node.status(whole).jobs[0].scores.efficiency for whole in (False, True)] == [None, None]


def test_the_status_gives_each_ranks_place_and_the_mesh():
    node, keys = Node(), {"context_parallel": 2, "expert_parallel": 4, "micro_batch_size": 3}
    node.connect(hello("job", 5, world_size=8, coordinates={"data": 2, "context": 1}, description=keys))
    (job,) = node.status().jobs
    assert job.ranks[0].coordinates == {"data": 2, "tensor": 0, "pipeline": 0, "context": 1, "expert": 0}
    assert job.description.items() >= {**keys, "train_batch_size": 12}.items()
