"""Advice follows from what the job does, and the changes are in the order of what they win."""

import pytest
from pytest import approx

from stepwatch.views import summary
from stepwatch.views.causes import told
from tests.diagnosis.test_memory import memory
from tests.support.simulation import Simulation, on_ranks

LINE = {"file": "train.py", "line": 7, "function": "loop"}
IDLE = {"forward_idle": 0.15, "backward_idle": 0.1}


def set_up(ranks=1, description=None, config=None, **setup):
    job = Simulation(ranks, description=description, **config or {})
    job.launch("first", setup=setup)
    return job


def changes(job, whole_run=False):
    return job.node.status(whole_run).jobs[0].changes


def every(steps, **phases):
    return lambda _, number: phases if number % steps == 0 else {}


@pytest.mark.parametrize(
    ("setup", "phases", "keys", "said", "unsaid"),
    [
        ({"loader_workers": 0}, on_ranks(data=0.5), {}, "Set num_workers=3", "persistent"),
        ({"loader_workers": 2}, on_ranks(data=0.5), {}, "Set num_workers=6", "persistent"),
        ({"loader_workers": 16}, on_ranks(data=0.5), {}, "cheaper to load", "num_workers"),
        ({}, on_ranks(data=0.5), {}, "in parallel", "num_workers"),
        ({}, on_ranks(gc=0.2), {}, "gc.freeze()", "gc.collect"),
        ({"is_gc_frozen": True}, on_ranks(gc=0.2), {}, "set_threshold", "freeze"),
        ({"collects_at": LINE}, on_ranks(gc=0.2), {"own_gc": 0.2}, "gc.collect() at train.py:7.", "freeze"),
        ({"collects_at": LINE}, on_ranks(gc=0.2), {"own_gc": 0.01}, "gc.freeze()", "gc.collect"),
        ({"can_fuse_optimizer": True}, on_ranks(optimizer=0.5), {}, "fused=True", "offload"),
        ({"can_fuse_optimizer": False}, on_ranks(optimizer=0.5), {}, "Accumulate", "fused"),
        ({}, every(10, checkpoint=2), {}, "async_save", "shard"),
        ({"saves_async": True}, every(10, checkpoint=2), {}, "every 50 steps, not every 10", "async"),
        ({"loader_workers": 2}, on_ranks(other=1), {}, "between steps", "DataLoader"),
        ({}, on_ranks(), IDLE, "torch.compile", "graph breaks"),
        ({}, lambda _, number: {"compile": 9} if number == 1 else {}, IDLE, "graph breaks", "torch.compile"),
        ({}, on_ranks(graph=0.1), IDLE, "Capture more", "torch.compile"),
        ({}, on_ranks(), IDLE | memory(20, 125)(0, 0), "torch.compile", "micro-batch"),
        ({}, on_ranks(), memory(20, 50, 120)(0, 0), "expandable_segments", "micro-batch"),
        ({"expandable_segments": True}, on_ranks(), memory(20, 50, 120)(0, 0), "Pad", "expandable"),
    ],
)
def test_advice_is_never_what_the_job_does_already(setup, phases, keys, said, unsaid):
    (finding,) = set_up(**setup).train(60, phases, lambda *_: keys).findings.values()
    advice = told(finding).advice
    assert (said in advice, unsaid in advice) == (True, False), advice


def test_a_config_that_hides_stacks_hides_the_scripts_lines_too():
    job = set_up(config={"show_stacks": False}, collects_at=LINE)
    job.train(60, on_ranks(gc=0.2), lambda *_: {"own_gc": 0.2})
    assert changes(job)[0].change == "Remove the gc.collect()."


def test_a_job_on_one_node_is_not_told_to_shard_within_it():
    job = set_up(2, {"framework": "fsdp2"}).train(60, on_ranks(communication=0.5))
    assert "hybrid" not in told(job.findings["communication_bound", 0]).advice


def test_a_full_gpu_is_told_only_of_what_is_left_to_try():
    job = set_up(1, {"micro_batch_size": 1, "activation_checkpointing": True}).train(60, keys=memory(20, 146))
    assert changes(job)[0].change == "Use shorter inputs, or more GPUs."


def test_a_large_cache_on_a_card_with_room_is_no_fragmentation():
    assert Simulation(1).train(60, keys=memory(5, 10, 60)).moments == []


def test_at_most_three_go_by_their_gain_and_not_their_cost():
    job = set_up(4).train(60, on_ranks(optimizer=0.6, gc=0.5, data=0.4))
    assert [(each.cause, each.ranks) for each in changes(job)] == [
        (cause, [0, 1, 2, 3]) for cause in ("gc_pauses", "input_bound", "optimizer_bound")
    ]
    assert [each.gain for each in changes(job)] == approx([0.5 / 1.97, 0.4 / 1.97, 0.3 / 1.97], rel=0.01)
    scrape = job.node.scrape()
    assert scrape.by("cause", "change_priority") == {"gc_pauses": 1, "input_bound": 2, "optimizer_bound": 3}
    assert scrape.value("change_gain_ratio", cause="gc_pauses") == approx(0.5 / 1.97, rel=0.01)
    job.train(60, on_ranks(optimizer=0.6, gc=0.5, data=0.4), lambda *_: {"not_finite": 1})
    assert [each.cause for each in changes(job)] == ["not_learning", "gc_pauses", "input_bound"]


@pytest.mark.parametrize("seconds", [30, 60, 200])
def test_what_held_for_a_tenth_of_the_run_wins_a_tenth_as_much(seconds):
    job = Simulation().train(4 * seconds).train(seconds, on_ranks(gc=0.5)).train(5 * seconds)
    assert changes(job) == []
    (change,) = changes(job.end().wait(2), whole_run=True)
    assert (change.gain, change.gain_seconds) == approx((0.05, seconds / 2), rel=0.2)


def test_time_between_steps_lowers_the_gain_of_faster_steps():
    job = Simulation(1).train(300, lambda _, number: {"gc": 0.5, "evaluation": 10 * (number % 10 == 0)})
    gains = {each.cause: each.gain for each in changes(job)}
    assert gains == approx({"evaluation_bound": 0.45, "gc_pauses": 0.25}, rel=0.15)
    assert [each.severity for each in job.node.status().findings] == ["info", "warning"]


def test_a_straggler_that_is_a_slow_loader_is_one_change():
    job = Simulation().train(60, on_ranks(1, data=0.5))
    assert job.found == {("straggler", 1), ("input_bound", 1)}
    assert len(changes(job)) == 1


def test_no_findings_never_stands_beside_much_lost_time():
    job = Simulation().train(60)
    assert summary.why_no_findings(job.node.status()).startswith("No findings")
    said = summary.why_no_findings(job.train(60, on_ranks(generation=1)).wait(0).node.status())
    assert job.found - job.on_every_rank("slowdown") == set()
    assert ("No findings" in said, "to generating" in said) == (False, True)
