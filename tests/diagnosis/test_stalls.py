"""The warning that comes soon after a job stops, and what excuses a pause."""

import msgspec
import pytest

from stepwatch.views.causes import told
from tests.support.simulation import Simulation, on_ranks

WAITING = {"phase": "backward", "waiting": True}
LINE = {"file": "/home/ann/secret_model.py", "line": 41, "function": "fetch"}
STUCK = {0: WAITING, 1: {"phase": "data", "waiting": False, "stack": [LINE]}, 2: WAITING}


def call(number, op, line, **keys):
    return {"number": number, "op": op, "site": {**LINE, "line": line}, **keys}


def after(*calls, size=3, **keys):
    group = {"group": "0", "issued": calls[-1]["number"], "members": [[0, size, 1]], "calls": calls}
    return {**WAITING, "groups": [group], **keys}


@pytest.fixture
def job():
    return Simulation(3).train(60)


def test_it_shows_within_15_seconds_and_becomes_a_hang(job):
    assert job.wait(11, STUCK).moments == []
    assert [(f.cause, f.rank, f.severity) for f in job.wait(4, STUCK).node.status().findings] == [
        ("stall", 1, "warning")
    ]
    assert job.wait(280, STUCK).found == {("stall", 1)}
    assert job.wait(15, STUCK).moments == [{("stall", 1)}, {("hang", 1)}]
    assert [each.cause for each in job.end(signal="SIGTERM").wait(5).node.status().findings] == ["hang"]


@pytest.mark.parametrize(("stood", "is_shown"), [(2, False), (100, True)])
def test_a_brief_pause_before_a_rank_froze_is_not_given_as_its_line(job, stood, is_shown):
    job.wait(stood - 1, STUCK).wait(1, {**STUCK, 1: {**STUCK[1], "still_seconds": stood}})
    [finding] = job.wait(20, {0: WAITING, 2: WAITING}).node.status().findings
    assert (finding.rank, "secret_model.py" in repr(finding)) == (1, is_shown)


def test_long_steps_get_three_of_themselves():
    job = Simulation(3).train(400, on_ranks(backward=20))
    assert job.wait(55, STUCK).moments == []
    assert job.wait(8, STUCK).found == {("stall", 1)}


@pytest.mark.parametrize("phase", ["checkpoint", "evaluation", "compile"])
def test_a_slow_phase_is_no_stall(job, phase):
    assert job.wait(200, {**STUCK, 1: {"phase": phase, "waiting": False}}).moments == []


def test_a_pause_that_the_job_has_made_before_is_no_stall_but_another_is(job):
    assert job.wait(40, STUCK).train(20).moments == [{("stall", 1)}, set()]
    on_another_rank = {0: STUCK[1], 1: WAITING, 2: WAITING}
    assert job.wait(45, on_another_rank).train(20).moments == [{("stall", 1)}, set()]
    assert job.wait(15, {**STUCK, 1: {"phase": "forward", "waiting": False}}).found == {("stall", 1)}


def test_a_slow_start_is_no_stall_while_nobody_waits():
    def all_say(**keys):
        return dict.fromkeys(range(3), keys)

    job = Simulation(3).wait(3000, all_say(waiting=False, setting_up=True)).wait(1, all_say(still_seconds=0))
    assert job.wait(60, all_say(phase="forward", waiting=False)).moments == []


@pytest.mark.parametrize(("phase", "found"), [("generation", set()), ("other", {("stall", 1)})])
def test_in_the_first_step_peers_may_wait_for_the_model_but_not_for_the_script(phase, found):
    assert Simulation(3).wait(40, {**STUCK, 1: {"phase": phase, "waiting": False}}).found == found


def test_a_deadlock_in_evaluation_gets_no_grace(job):
    barrier = after(call(9, "barrier", 88))
    job.wait(15, {0: after(call(9, "all_gather", 41), phase="evaluation"), 1: barrier, 2: barrier})
    words = "rank 0 is in all_gather at secret_model.py:41; ranks 1-2 are in barrier at secret_model.py:88"
    assert (job.found, words in job.evidence("stall", 0)) == ({("stall", 0)}, True)


def test_two_ranks_that_disagree_are_both_named():
    sides = {0: after(call(9, "all_gather", 41), size=2), 1: after(call(9, "barrier", 88), size=2)}
    job = Simulation(2).train(60).wait(15, sides)
    assert job.found == job.on_every_rank("stall")
    assert all(f"secret_model.py:{line}" in job.evidence("stall", 1) for line in (41, 88))


def test_one_collective_from_two_lines_is_no_disagreement(job):
    job.wait(15, {rank: after(call(9, "barrier", rank)) for rank in range(3)})
    assert "No rank stands out" in job.evidence("stall", 0)


def test_255_waiting_ranks_are_one_entry():
    waiting = after(call(9, "all_reduce", 88), size=256, stack=[{**LINE, "line": 88}])
    stuck = {**after(call(8, "all_reduce", 88), size=256), **STUCK[1]}
    job = Simulation(256).train(5).wait(15, {**dict.fromkeys(range(256), waiting), 200: stuck})
    (finding,) = job.node.status().findings
    assert [(len(each.ranks), each.stack[-1].line) for each in finding.stacks] == [(1, 41), (255, 88)]


def test_a_setting_keeps_lines_and_messages_out_of_the_status():
    job = Simulation(3, show_stacks=False).train(60)
    job.wait(15, {**dict.fromkeys(range(3), after(call(9, "barrier", 88))), 1: STUCK[1]})
    job.end(1, error="KeyError", error_message="secret", stack=[LINE]).end(0, 2, signal="SIGTERM").wait(5)
    status = job.node.status()
    assert {(each.cause, each.rank) for each in status.findings} == {("stall", 1), ("rank_lost", 1)}
    assert b"secret" not in msgspec.json.encode(status)


def test_a_slowdown_names_the_function_that_has_grown():
    def train(seconds, **functions):
        step = 0.5 + functions.get("upload", 0)
        samples = [
            {"phase": "forward", "seconds": 2 * spent / step, "stack": [{**LINE, "function": name}]}
            for name, spent in functions.items()
        ]
        for _ in range(seconds // 2):
            job.train(2, on_ranks(forward=step - 0.35))
            job.links[0].send({"type": "heartbeat", "profile": {"seconds": 2, "samples": samples}})

    job = Simulation(1)
    train(200, layers=0.5)
    train(40, layers=0.5, upload=0.3)
    assert [frame.function for frame in job.findings["slowdown", 0].stack] == ["upload"]


@pytest.mark.parametrize(("micro_batch_size", "aim"), [(64, "that fits"), (4, "that saves enough")])
def test_running_out_of_memory_gives_the_sizes_and_the_cheapest_change(micro_batch_size, aim):
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
    }
    model = {"model_type": "llama", "vocab_size": 128256, **sizes}
    job = Simulation(
        1, description={"model_config": model, "micro_batch_size": micro_batch_size, "sequence_length": 2048}
    )
    memory = {
        "out_of_memory": 1,
        "failed_request": 20e9,
        "allocated_at_failure": 135e9,
        "reserved_at_failure": 140e9,
    }
    job.links[0].send({"type": "step", "steps": 0, "seconds": 0, "memory": memory})
    finding = told(job.end(error="OutOfMemoryError", stack=[LINE]).wait(2).findings["out_of_memory", 0])
    assert "allocation of 20.0 GB" in finding.evidence
    assert "held 135.0 GB, of 140.0 GB reserved. The predicted peak was" in finding.evidence
    assert f"The cheapest change {aim}" in finding.advice
