"""The rules for everyday mistakes, where time or many ranks matter. `tests/cuda` has the real scripts."""

import pytest

from stepwatch.wire.limits import LOCAL_STEPS
from tests.support.daemon import hello
from tests.support.simulation import Simulation, on_ranks


def set_up(job, setup, places=None):
    for rank, link in job.links.items():
        keys = {"world_size": job.size, "attempt": "first", "description": job.description}
        link.send(hello("job", rank, **keys, setup=setup(rank), coordinates=places and places(rank)))
    return job


def causes(job):
    return {cause for found in job.moments for cause, _ in found}


def marks(data):
    return {"batch_marks": [[step, 100 * data + step] for step in (10, 12, 14)]}


@pytest.mark.parametrize("axis", ["tensor", "pipeline", "context"])
@pytest.mark.parametrize("is_sharded", [True, False])
def test_only_ranks_of_different_replicas_can_repeat_each_other(axis, is_sharded):
    job = Simulation(4, description={f"{axis}_parallel": 2})
    set_up(job, lambda rank: marks(rank // 2 * is_sharded), lambda rank: {"data": rank // 2, axis: rank % 2})
    readers = (0, 2) if axis == "pipeline" else range(4)  # a later stage is fed no data
    assert job.train(20).found == {("duplicate_data", rank) for rank in readers if not is_sharded}
    assert all(each.gain == 0.5 for each in job.findings.values())


def test_data_that_is_sharded_by_local_rank_is_repeated_on_each_node():
    job = set_up(Simulation(8), lambda rank: marks(rank % 2), lambda rank: {"data": rank}).train(20)
    assert "ranks 1, 3, 5, 7, so 75%" in job.evidence("duplicate_data", 1)


def test_a_running_job_gets_the_time_that_local_sgd_may_take():
    job = set_up(Simulation(), lambda _: {"exchanges": False}).train(LOCAL_STEPS / 2 - 10)
    assert not causes(job)
    assert job.train(20).found == job.on_every_rank("ranks_diverge")
    assert not set_up(job, lambda _: {"exchanges": True}).train(20).found


@pytest.mark.parametrize(
    ("steps", "found"),
    [({20, 40}, set()), ({1, 2, 3, 4}, set()), (range(10, 999, 20), {"recompiling"})],
    ids=["twice", "in the warm-up", "one to a window"],
)
def test_only_recompiling_that_goes_on_is_a_finding(steps, found):
    job = Simulation(1).train(
        400,
        lambda _, step: {"compile": 55.0} if step in steps else {},
        lambda _, step: {"recompiled": 1} if step in steps else {},
    )
    assert causes(job) - {"stall"} == found


@pytest.mark.parametrize(
    ("keys", "times", "cause"),
    [
        ({"framework": "ddp"}, 4, "redundant_sync"),
        ({"framework": "ddp"}, 1, "communication_bound"),
        ({}, 4, "redundant_sync"),
        ({}, 7, "communication_bound"),
        ({"framework": "ddp", "tensor_parallel": 2}, 4, "communication_bound"),
    ],
)
def test_a_sync_is_redundant_only_if_it_is_of_the_gradients(keys, times, cause):
    job = Simulation(description={"gradient_accumulation": 4, **keys})
    set_up(job, lambda _: {"gradient_bytes": 1e9, "exchanges": True})
    reduced = {"collectives": [{"op": "all_reduce", "bytes": times * 1e9}]}
    assert causes(job.train(30, on_ranks(communication=0.4), lambda *_: reduced)) == {cause}


def test_padding_within_the_longest_text_needs_other_batches():
    counts = {"mask_tokens": 1000, "mask_real_tokens": 300, "mask_longest_tokens": 1000}
    job = Simulation(1).train(30, keys=lambda *_: counts)
    (finding,) = job.node.status().findings
    assert (finding.cause, finding.severity) == ("padding", "info")
    assert "8,192 tokens/s, 2,458 are real" in finding.evidence
    assert finding.advice.startswith("Group texts")
