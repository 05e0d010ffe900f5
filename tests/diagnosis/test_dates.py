"""A daemon's findings are dated by their causes, and not by when they were raised or cleared."""

import pytest
from pytest import approx

from stepwatch.engine.diagnosis.hysteresis import MAX_ENTRIES
from tests.support.simulation import Simulation, on_ranks


def now(job):
    return job.node.now + job.node.wall_offset


@pytest.mark.parametrize(
    ("cause", "slow"),
    [
        ("straggler", on_ranks(1, backward=0.5)),
        ("input_bound", on_ranks(data=0.2)),
        ("input_bound", on_ranks(data=3)),
        ("gc_pauses", on_ranks(gc=0.08)),
        ("slowdown", on_ranks(forward=0.4)),
        ("communication_bound", on_ranks(communication=0.4)),
    ],
)
def test_a_finding_runs_from_when_its_cause_began_to_when_it_ended(cause, slow):
    job = Simulation().train(200)
    began = now(job)
    live = job.train(100, slow).findings[cause, 1]
    assert (live.episodes[0][0], live.held_seconds) == approx((began, now(job) - began), abs=1)
    ended = now(job)
    (past,) = [each for each in job.train(100).end().node.status().findings if each.rank == 1]
    assert (past.cause, past.episodes) == (cause, [approx((began, ended), abs=1)])
    assert 0 < past.precision_seconds < 5


def test_a_cause_that_went_just_before_the_job_did_is_not_dated_to_its_end():
    job = Simulation(1).train(100).train(100, on_ranks(data=1))
    ended = now(job)
    assert job.train(15).end().node.status().findings[0].ended == approx(ended, abs=1)


def test_a_hang_is_dated_from_the_last_movement():
    job = Simulation(1).train(20)
    began = now(job)
    assert job.wait(400).findings["hang", 0].episodes[0][0] == approx(began, abs=1)


def test_entries_are_bounded_and_an_earlier_one_stays_past_while_the_cause_holds_again():
    job = Simulation(1, window_seconds=6)
    for _ in range(MAX_ENTRIES + 2):
        job.train(610, on_ranks(forward=2)).train(15, on_ranks(forward=2, data=1))
    found = [each for each in job.node.status(whole_run=True).findings if each.cause == "input_bound"]
    assert [each.active for each in found] == [True] + [False] * MAX_ENTRIES
    assert sum(len(each.episodes) for each in found) == MAX_ENTRIES + 2
