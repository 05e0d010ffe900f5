"""Loops as people have them: their own launcher, batches that vary, and updates that no optimizer makes."""

import functools
import sys
from pathlib import Path

import pytest
from pytest import approx

from tests.support.programs import require_module
from tests.support.rehearsals import rehearse, try_rehearsal

JOBS = Path(__file__).with_name("jobs")


def job(name, *arguments):
    return "--", sys.executable, JOBS / name, *arguments


@functools.cache
def alike():
    return rehearse(*job("loaded.py", 64))


@pytest.mark.parametrize(
    ("kind", "strategy", "nodes", "shards"),
    [("fabric", "ddp", 2, 1), ("fabric", "fsdp", 1, 4), ("trainer", "ddp", 1, 1), ("trainer", "fsdp", 1, 4)],
)
def test_lightning_starts_its_own_ranks(kind, strategy, nodes, shards, folder):
    require_module("lightning")
    answer = rehearse(*job("self_launched.py", kind, strategy, nodes), cwd=folder)
    assert (answer["verdict"], answer["job"]["world_size"]) == ("fits", 4 * nodes)
    assert answer["components"]["optimizer_state"] == approx(8 * 2048**2 / shards, rel=0.01)


def test_batches_of_one_size_take_no_more_steps_and_a_teacher_is_no_evaluation():
    answer = alike()
    found = answer["batches"]
    assert (found["looked_at"], found["vary"], answer["rehearsed"]["steps"]) == (200, False, 3)
    assert answer["not_reached"] == ["evaluation", "checkpoint"]


@pytest.mark.parametrize(("words", "steps"), [([], 3), (["ahead"], 4)])
def test_the_peak_is_the_largest_batchs_and_the_time_a_usual_ones(words, steps):
    require_module("accelerate")
    answer = rehearse(*job("loaded.py", 4096, *words))
    found = answer["batches"]
    assert (found["usual"]["shape"], found["largest"]["shape"]) == ([4, 64], [4, 4096])
    assert (found["is_peak_of_largest"], found["is_time_of_usual"]) == (True, True)
    assert answer["rehearsed"]["steps"] == steps
    assert answer["peak_allocated_bytes"] > 2 * 4 * 4 * 4096 * 8192 > 4 * alike()["peak_allocated_bytes"]
    assert answer["step_seconds"] == approx(alike()["step_seconds"], rel=0.2)
    assert answer["flop_per_step"] == alike()["flop_per_step"]


def test_the_answer_says_what_was_reached_and_when_the_time_is_the_largests(folder):
    told = try_rehearsal(*job("loaded.py", 4096, "short", "breaks"), cwd=folder).stdout
    assert "200 batches: a usual one is 4 x 64, and the largest 4 x 4,096" in told
    assert ("the largest is in the time too" in told, "It reached no" in told) == (True, False), told


@pytest.mark.parametrize(("how", "why"), [("in-place", "its weights after 16"), ("replaces", "made 512")])
def test_updates_by_hand_are_told_long_before_the_time_limit(how, why):
    done = try_rehearsal(*job("unstepped.py", how))
    assert (done.returncode, "steps cannot be seen" in done.stderr, why in done.stderr) == (1, True, True)


def test_a_long_accumulation_is_not_cut_off():
    answer = rehearse("--steps", 1, *job("unstepped.py", "accumulates"))
    assert answer["job"]["gradient_accumulation"] == 600
    assert (answer["batches"], "no DataLoader" in answer["why_no_batches"]) == (None, True)
