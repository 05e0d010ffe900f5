"""Ranks that fail, are terminated, are suspended or sit idle."""

import pytest
from pytest import approx

from stepwatch.views import failures
from tests.support.simulation import Simulation

LIMIT = 20
PEER_GONE = {"error": "RuntimeError", "error_message": "Connection closed by peer [127.0.0.1]:1"}
WAITING = {"waiting": True}


@pytest.fixture
def job():
    return Simulation(3, hang_after_seconds=LIMIT, stall_after_seconds=LIMIT).train(30)


def states(job):
    return [rank.state for rank in job.node.status().jobs[0].ranks]


def test_a_non_zero_exit_is_a_failure(job):
    job.end(1, error="SystemExit", exit_code=3).end(0, 2, exit_code=0).wait(5)
    assert (states(job), job.found) == (["finished", "lost", "finished"], {("rank_lost", 1)})
    assert "exited with code 3" in job.evidence("rank_lost", 1)
    assert job.node.status().jobs[0].ranks[1].exit_code == 3


def test_a_terminated_job_raises_nothing_though_its_peers_fail_to_reach_it(job):
    job.end(0, signal="SIGTERM").wait(2).end(1, **PEER_GONE).end(
        2, signal="SIGINT", error="KeyboardInterrupt"
    )
    status = job.wait(100).node.status()
    assert (states(job), status.jobs[0].state) == (["terminated"] * 3, "terminated")
    assert (job.moments, status.findings) == ([], [])
    assert [rank.signal for rank in status.jobs[0].ranks] == ["SIGTERM", None, "SIGINT"]


@pytest.mark.parametrize("failure", [{"error": "ValueError"}, PEER_GONE])
def test_a_rank_that_failed_first_stays_the_cause(job, failure):
    job.end(1, **failure).end(0, 2, signal="SIGTERM").wait(5)
    assert (states(job), job.found) == (["terminated", "lost", "terminated"], {("rank_lost", 1)})


@pytest.mark.parametrize(("lag", "state"), [(0.2, "lost"), (30, "terminated")])
def test_a_rank_that_vanishes_after_its_peers_signal_outstayed_it_unless_it_may_be_the_cause(job, lag, state):
    job.end(0, 1, signal="SIGTERM").wait(lag).links[2].close()
    assert states(job.wait(5))[2] == state
    assert job.found == ({("rank_lost", 2)} if state == "lost" else set())


def test_ranks_that_were_warned_are_terminated_by_sigkill_but_not_by_an_error_of_their_own(job):
    job.wait(2, {rank: {"signal": "SIGTERM"} for rank in range(3)}).end(0, **PEER_GONE).links[1].close()
    assert states(job.end(2, error="OSError", error_message="disk full")) == ["terminated"] * 2 + ["lost"]


def test_the_rules_hear_of_a_termination_only_if_no_failure_led_to_it(job):
    job.end(0, signal="SIGTERM").wait(3)
    assert job.value("rank_terminated_seconds") == approx(3)
    failed = Simulation(2).train(30).end(1, **PEER_GONE).end(0, signal="SIGTERM").wait(3)
    assert failed.value("rank_terminated_seconds") is None
    assert failed.value("rank_peer_error_seconds", 1) == approx(3)


def outcome(job):
    [ended] = job.node.status().jobs
    return ended.outcome, ended.cause and (ended.cause.kind, ended.cause.rank)


@pytest.mark.parametrize("lag", [0, 3, 60])
@pytest.mark.parametrize(
    ("bye", "expected"),
    [
        ({"error": "ValueError"}, ("failed", ("error", 1))),
        ({"error": "ConnectionError", "error_message": "no such bucket"}, ("failed", ("error", 1))),
        ({"crash": "SIGSEGV"}, ("lost", ("crash", 1))),
        (None, ("lost", ("vanished", 1))),
    ],
)
def test_the_cause_is_never_a_rank_whose_peer_closed_the_connection(job, lag, bye, expected):
    job.end(0, 2, **PEER_GONE).wait(lag)
    job.links[1].close() if bye is None else job.end(1, **bye)
    assert outcome(job.wait(5)) == expected
    assert [each.rank for each in job.node.status().findings if not each.follows_another] == [1]
    assert failures.of_job(job.node.status().jobs[0])[0].startswith("Rank 1 ")


def test_with_only_broken_connections_the_cause_is_a_rank_that_left_or_none(job):
    assert outcome(job.end(1).wait(1).end(0, 2, **PEER_GONE)) == ("failed", ("left", 1))
    job.launch("second")
    assert outcome(job.train(5).end(**PEER_GONE)) == ("failed", ("peer", None))


def test_ctrl_c_is_a_termination_though_a_peers_error_comes_first(job):
    job.end(0, **PEER_GONE).wait(1).end(1, 2, signal="SIGINT").wait(5)
    assert (outcome(job), job.found) == (("terminated", ("signal", None)), set())


def test_a_crash_is_not_blamed_on_the_hang_that_its_core_dump_made(job):
    job.wait(2 * LIMIT, {0: WAITING, 2: WAITING}).end(1, crash="SIGSEGV").end(0, 2, signal="SIGTERM").wait(5)
    first = job.node.status().findings[0]
    assert (outcome(job), first.cause, first.rank) == (("lost", ("crash", 1)), "rank_lost", 1)
    assert "hang" not in first.evidence + first.advice


def test_an_error_that_sigterm_finds_being_handled_is_no_failure(job):
    stack = [{"file": "train.py", "line": 1, "function": "retry"}]
    status = job.end(signal="SIGTERM", error="OSError", stack=stack).node.status()
    assert (outcome(job), status.jobs[0].ranks[0].error) == (("terminated", ("signal", None)), None)


def test_a_failed_rank_keeps_its_error_while_its_job_lives():
    job = Simulation(2, forget_after_seconds=10).train(30).end(1, error="ValueError")
    job.wait(100, {0: WAITING})
    assert (job.node.status().jobs[0].ranks[1].error, job.found) == ("ValueError", {("rank_lost", 1)})
    assert outcome(job.end(0, signal="SIGTERM").wait(5)) == ("failed", ("error", 1))
    assert job.wait(10).found == set()


def test_the_schedulers_word_makes_a_loss_a_termination(job):
    for link in job.links.values():
        link.close()
    assert job.wait(5).found == job.on_every_rank("rank_lost")
    for rank in job.node.engine.lost_ranks():
        job.node.engine.amend_ending(rank, None, by_scheduler=True)
    assert (outcome(job.wait(5)), job.found) == (("terminated", ("signal", None)), set())


def test_one_stopped_rank_hangs_its_job(job):
    job.links[1].stop()
    assert job.wait(2 * LIMIT, {0: WAITING, 2: WAITING}).found == {("hang", 1)}
    assert "process is stopped" in job.evidence("hang", 1)
    assert states(job) == ["stalled", "suspended", "stalled"]


@pytest.mark.parametrize("seconds", [4, 10 * LIMIT])
def test_a_suspension_is_in_no_step_time_and_makes_no_straggler(job, seconds):
    for link in job.links.values():
        link.stop()
    job.wait(seconds)
    for rank, phase in enumerate(["forward", "communication", "communication"]):
        job.links[rank].send({"type": "step", "seconds": seconds + 0.5, "phases": {phase: seconds + 0.4}})
    assert job.train(20).moments == []
    assert [rank.scores.step_seconds for rank in job.node.status().jobs[0].ranks] == approx([0.5] * 3)
    assert job.value("steps_total") == job.steps + 1
    assert job.value("lost_seconds_total", cause="other") == approx(seconds, abs=0.2)
    scrape = job.node.scrape()
    assert scrape.value("step_duration_seconds_sum") / scrape.value("step_duration_seconds_count") == approx(
        0.5
    )


@pytest.mark.parametrize("pause", ["idle", "suspended"])
def test_a_paused_rank_and_its_peers_do_not_hang_until_the_limit_has_passed_anew(job, pause):
    job.wait(10 * LIMIT, {0: WAITING, 1: {"phase": pause}, 2: WAITING})
    assert states(job) == ["running", pause, "running"]
    assert job.node.scrape().series("rank_stalled_seconds") == []
    resumed = {0: WAITING, 1: {"phase": "forward", "still_seconds": 10 * LIMIT, "waiting": False}, 2: WAITING}
    assert job.wait(LIMIT - 1, resumed).moments == []
    assert job.wait(10, resumed).found == {("hang", 1)}


def test_suspended_time_is_not_productive():
    job = Simulation(1).train(30).wait(100, {0: {"phase": "suspended"}})
    job.links[0].send({"type": "step", "seconds": 100.5, "phases": {"forward": 100.2, "backward": 0.3}})
    assert job.value("productive_seconds_total") == approx(0.47 * job.steps, abs=2)
    assert job.value("wall_seconds_total") == approx(130, abs=2)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_hang_stays_the_last_word_of_a_job_that_is_ended_for_it(job, is_killed):
    job.wait(2 * LIMIT, {0: WAITING, 1: {"waiting": False}, 2: WAITING})
    for link in job.links.values():
        (link if is_killed else link.send({"type": "bye", "signal": "SIGTERM"})).close()
    status = job.wait(100).node.status()
    first, *rest = status.findings
    assert (first.cause, first.rank, first.active) == ("hang", 1, False)
    assert first.ended == approx(status.jobs[0].ended)
    assert ["hang on rank 1" in finding.advice for finding in rest] == [True] * 3 * is_killed
    assert job.value("finding", 1, cause="hang") is None


def test_a_hang_that_ended_long_before_a_failure_does_not_lead_it(job):
    job.wait(2 * LIMIT, {0: WAITING, 1: {"waiting": False}, 2: WAITING}).train(200)
    findings = job.end(2, error="ValueError").end(0, 1, signal="SIGTERM").wait(5).node.status().findings
    assert [(each.cause, each.rank) for each in findings][:2] == [("rank_lost", 2), ("hang", 1)]
