"""What is said of a job once it has ended, or when it is seen over its whole run."""

import random

import pytest
from pytest import approx

from stepwatch.engine.diagnosis.hysteresis import MAX_EPISODES
from stepwatch.engine.engine import MAX_SUMMARIES, SUMMARY_SECONDS
from stepwatch.engine.job_status import SUMMARY_RANKS
from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.simulation import GB, USUAL, Simulation, on_ranks

BYE = {"type": "bye"}
QUICK = {phase: seconds / 5 for phase, seconds in USUAL.items()}  # a tenth of a second


def listed(status):
    return [(finding.cause, finding.rank, finding.active) for finding in status.findings]


def test_an_ended_job_keeps_the_figures_of_its_steady_steps_while_its_gauges_expire():
    job = Simulation().train(
        200,
        lambda _, number: {"forward": 9.65} if number == 1 else {},
        lambda _, number: {"memory": {"peak_allocated": (9 if number == 20 else 5) * GB}},
    )
    ended = job.node.now + job.node.wall_offset
    (shown,) = job.end().wait(300).node.status().jobs
    assert (shown.state, shown.scores_cover) == ("finished", "run")
    assert (shown.ended, shown.ended - shown.started) == (ended, approx(shown.duration_seconds))
    assert shown.duration_seconds == approx(200, abs=0.5)
    assert (shown.scores.step_seconds, shown.scores.goodput) == approx((0.5, 0.94))
    assert shown.scores.tokens_per_second == approx(2 * 8192)
    assert shown.scores.joules_per_token == approx(690 / 8192)
    assert shown.ranks[0].phase_seconds == approx({**USUAL, "other": 0}, abs=1e-9)
    assert shown.ranks[0].memory.peak_allocated_bytes == 9 * GB
    assert job.value("goodput_ratio") is None


def test_a_run_that_ends_in_its_warm_up_is_scored_on_all_its_steps():
    scores = Simulation().train(1.5).end().node.status().jobs[0].scores
    assert (scores.step_seconds, scores.goodput) == approx((0.5, 0.94))


def test_a_past_finding_is_told_at_its_worst_with_its_episodes_and_has_no_series():
    job = Simulation()
    for seconds in (0.5, 0.2):
        job.train(100, on_ranks(data=seconds)).train(150)
    assert listed(job.node.status()) == listed(job.node.status(whole_run=True))
    over_the_run = job.node.status(whole_run=True)
    assert listed(over_the_run) == listed(job.end().node.status())
    finding = next(each for each in over_the_run.findings if each.cause == "input_bound")
    assert (finding.active, len(finding.episodes), "500 ms a step" in finding.evidence) == (False, 2, True)
    assert (finding.started, finding.ended) == (finding.episodes[0][0], finding.episodes[1][1])
    assert finding.held_seconds == approx(sum(end - start for start, end in finding.episodes))
    assert job.node.scrape().series("finding") == []


def test_episodes_are_bounded():
    job = Simulation(1, window_seconds=6)
    for _ in range(MAX_EPISODES + 3):
        job.train(8, on_ranks(data=0.5)).train(12)
    (finding,) = [each for each in job.end().node.status().findings if each.cause == "input_bound"]
    assert len(finding.episodes) == MAX_EPISODES
    assert finding.ended - finding.started > 20 * (MAX_EPISODES + 2)


@pytest.mark.parametrize("how", ["ends", "is concluded"])
@pytest.mark.parametrize(
    ("slow", "findings", "account"),
    [
        (on_ranks(1, backward=0.11), [("straggler", 1)], "straggler"),
        (on_ranks(data=0.052), [("input_bound", 0), ("input_bound", 1)], "input"),
    ],
)
def test_a_short_run_gets_its_finding_and_its_time_booked(slow, findings, account, how):
    job = Simulation().train(5, lambda *at: QUICK | slow(*at))
    assert job.moments == []
    job.end() if how == "ends" else job.node.engine.conclude()
    status = job.node.status(whole_run=how != "ends")
    assert listed(status) == [(*each, how != "ends") for each in findings]
    assert status.jobs[0].ranks[0].time.lost_seconds[account] == approx(0.05 * job.steps, rel=0.05)


@pytest.mark.parametrize("seconds", [1, 2, 5])
def test_short_healthy_runs_with_uneven_steps_and_a_hiccup_raise_nothing(seconds):
    dice = random.Random(seconds)

    def uneven(rank, number):
        phases = {phase: usual * dice.uniform(0.8, 1.2) for phase, usual in QUICK.items()}
        return phases | ({"data": 0.3} if (rank, number) == (1, 7) else {})

    for _ in range(20):
        assert Simulation().train(seconds, uneven).end().node.status().findings == []


def test_a_failure_is_on_record_though_the_job_restarts_between_ticks():
    job = Simulation(1).train(20)
    job.links[0].close()
    job.launch("second")
    assert listed(job.train(20).node.status(whole_run=True)) == [("rank_lost", 0, False)]


@pytest.mark.parametrize(
    ("before", "after", "resumes", "is_new"),
    [
        ({"run": "a"}, {"run": "b"}, False, True),
        ({"launch": "a"}, {"launch": "b"}, False, True),
        ({"run": "a"}, {"run": "b"}, True, False),
        ({"run": "a", "launch": "a"}, {"run": "a", "launch": "b"}, False, False),
    ],
)
def test_a_new_launch_has_its_own_figures_and_a_restart_does_not(before, after, resumes, is_new):
    job = Simulation(3)
    job.launch("first", **before)
    job.train(50).end(error="ValueError").wait(50)
    job.size, job.here, job.steps = 2, [0, 1], job.steps if resumes else 0
    job.launch("second", **after)
    status = job.train(50).end().node.status()
    (shown,) = status.jobs
    if is_new:
        assert ([rank.steps for rank in shown.ranks], status.findings) == ([100, 100], [])
        assert (shown.duration_seconds, shown.scores.goodput) == approx((50, 0.94))
    else:
        assert (shown.ranks[0].steps, shown.duration_seconds) == (200, approx(150))
        assert shown.ranks[0].time.lost_seconds["restart"] == approx(50)
        assert shown.ranks[0].scores.goodput < 0.65


def test_a_restarted_daemon_keeps_the_causes_that_totals_tell():
    node = Node()
    totals = {"steps": 100, "seconds": 100, "phases": {"forward": 40, "communication": 60}}
    node.connect(hello(attempt="a", world_size=2, totals=totals), step(phases={"communication": 1}))
    lost = node.scrape().by("cause", "lost_seconds_total")
    assert (lost["communication"], lost["other"]) == (61, 0)


def test_a_summary_outlasts_the_series_and_is_bounded():
    job = Simulation(SUMMARY_RANKS + 2).train(10).end(SUMMARY_RANKS + 1, error="ValueError")
    job.end(*range(SUMMARY_RANKS + 1), signal="SIGTERM")
    node, before = job.node, job.node.status().jobs[0]
    node.now += 86400
    status = node.status()
    assert (status.jobs[0].scores, status.jobs[0].ended) == (before.scores, before.ended)
    assert len(status.jobs[0].ranks) == SUMMARY_RANKS
    assert listed(status) == [("rank_lost", SUMMARY_RANKS + 1, False)]
    assert node.scrape().series("steps_total") == []
    for number in range(MAX_SUMMARIES):
        node.connect(hello(f"later{number}"), step(), BYE)
    node.now += 86400
    assert {each.name for each in node.status().jobs} == {f"later{n}" for n in range(MAX_SUMMARIES)}
    node.now += SUMMARY_SECONDS + 1
    assert node.status().jobs == []


@pytest.mark.parametrize(("model", "mfu"), [("NVIDIA H200", approx(0.5)), ("NVIDIA H200 MIG 1g.18gb", None)])
def test_a_gpu_that_nvml_does_not_see_is_known_from_the_hello(model, mfu):
    node = Node()
    keys = {"gpu_model": model, "gpu_memory_bytes": 16 * GB, "host": "a", "pid": 7}
    node.connect(hello(description={"flop_per_token": 989e9}, **keys), step(tokens=500))
    (shown,) = node.status().jobs
    (rank,) = shown.ranks
    assert (rank.scores.mfu, rank.memory.capacity_bytes, rank.host, rank.pid) == (mfu, 16 * GB, "a", 7)
    assert (shown.description["flop_per_token"], shown.description["tensor_parallel"]) == (989e9, None)
