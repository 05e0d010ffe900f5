"""Each real job's finding names the right rank and line, in the daemon and in a report of its records."""

import msgspec
import pytest

from stepwatch.config import Config
from stepwatch.report.build import report_of
from tests.stuck.scenarios import line_of, own_line, trial_of
from tests.support.reports import status_of
from tests.support.trial import STOPS
from tests.support.waiting import wait_for

# The size, the cause, the rank, its line, and words of the evidence.
CASES = {
    "one_more_batch": (3, "stall", 1, "backward", "Rank 1 has one more batch than ranks 0, 2: 9 against 8."),
    "one_more_step": (3, "stall", 1, "backward", "Rank 1 has one more batch than ranks 0, 2: 9 against 8."),
    "joins_alone": (1, "stall", 0, "joins_alone", "Only 1 of 2 ranks has started"),
    "gathers_alone": (
        3,
        "stall",
        0,
        "gathers_alone",
        f"rank 0 is in all_gather at train.py:{line_of('gathers_alone')}; ranks 1-2 are in",
    ),
    "evaluates_alone": (3, "stall", 0, "evaluates_alone", "ranks 1-2 are in barrier at train.py"),
    "prepares_for_ever": (2, "stall", 0, "read_for_ever", "Rank 1 waits for rank 0 in barrier"),
    "worker_stuck": (3, "stall", 1, "read_for_ever", "waits for loader worker"),
    "peers_time_out": (2, "hang", 1, "read_for_ever", "in data, after step 16"),
    "tensor_and_pipeline": (4, "stall", 1, "read_for_ever", "Rank 2 waits for rank 0 in recv"),
    "worker_raises": (2, "rank_lost", 1, "worker_raises", "ValueError: row 16 is <not> a picture"),
    "raises_in_forward": (2, "rank_lost", 1, "forward", "RuntimeError, in forward, after step 8"),
}
OTHERS = {
    "gathers_more": 3,
    "serves": 2,
    "evaluates_first": 2,
    "never_joins": 2,
    "holds_the_gil": 2,
    "groups_in_another_order": 2,
    "is_killed": 2,
    "crashes": 2,
    "worker_crashes": 2,
}


@pytest.fixture(scope="module")
def trial():
    with trial_of({name: case[0] for name, case in CASES.items()} | OTHERS) as running:
        yield running


def in_the_daemon(trial, job, causes=STOPS):
    return trial.when_found(job, causes)


def in_the_report(trial, job, causes=STOPS):
    def found():
        report = report_of(trial.daemon.folder / job, Config(stall_after_seconds=6))
        return [each for each in msgspec.to_builtins(report.findings) if each["cause"] in causes]

    trial.when_found(job, causes)
    return wait_for(found, 30)


views = pytest.mark.parametrize("view", [in_the_daemon, in_the_report])


@views
@pytest.mark.parametrize("job", CASES)
def test_the_rank_and_its_line_are_named(trial, view, job):
    _, cause, rank, mark, words = CASES[job]
    first, *rest = view(trial, job, [cause])
    assert (first["rank"], own_line(first)) == (rank, line_of(mark)), first
    assert words in first["evidence"]
    assert all(each["follows_another"] for each in rest), rest


@views
@pytest.mark.parametrize(
    ("job", "words"),
    [("crashes", "It was killed by SIGSEGV"), ("worker_crashes", "worker was killed by SIGBUS")],
)
def test_a_crash_has_its_rank_and_signal_and_no_guessed_line(trial, view, job, words):
    first, *rest = view(trial, job, ["rank_lost"])
    assert (first["rank"], first["stack"]) == (1, None), first
    assert words in first["evidence"]
    assert all(each["follows_another"] for each in rest), rest


def test_ranks_with_one_stack_are_one_entry(trial):
    (finding,) = trial.when_found("worker_stuck")
    culprit, worker, waiting = finding["stacks"]
    assert [(each["ranks"], each["is_worker"]) for each in finding["stacks"]] == [
        ([1], False),
        ([1], True),
        ([0, 2], False),
    ]
    assert (own_line(worker), own_line(waiting)) == (line_of("read_for_ever"), line_of("backward"))
    assert (
        f"process {culprit['pid']} on {culprit['host']}, and waits for loader worker {worker['pid']}"
        in finding["evidence"]
    )


@views
def test_the_peers_that_timed_out_point_to_the_stuck_rank(trial, view):
    view(trial, "peers_time_out", ["rank_lost"])
    hang, lost = view(trial, "peers_time_out", ["hang", "rank_lost"])
    assert (hang["rank"], lost["rank"]) == (1, 0)
    assert "hang on rank 1" in lost["advice"]


def test_sizes_that_differ_are_shown_though_the_job_crashes(trial):
    words = f"rank 1 is in all_gather of 84 bytes at train.py:{line_of('gathers_more')}; rank"
    first = trial.when_found("gathers_more", is_ready=lambda found: found and words in found[0]["evidence"])[
        0
    ]
    assert "all_gather of 36 bytes" in first["evidence"]
    assert "OOM" not in first["advice"]


@views
def test_a_rank_that_never_joins_is_named(trial, view):
    (finding,) = view(trial, "never_joins")
    assert (finding["rank"], finding["stacks"][0]["ranks"]) == (1, [0])
    assert trial.daemon.scrape().by("rank", "finding", training_job="never_joins") == {"1": 1}


def test_a_server_that_waits_for_a_request_is_not_stuck_as_a_trainer_would_be(trial):
    [finding] = trial.when_found("evaluates_first")

    def has_waited_longer():
        [job] = (job for job in status_of(trial.daemon)["jobs"] if job["name"] == "serves")
        return all(rank["idle_seconds"] > 2 * 6 for rank in job["ranks"])

    wait_for(has_waited_longer, 60)
    report = report_of(trial.daemon.folder / "serves", Config(stall_after_seconds=2, hang_after_seconds=4))
    lasting = [each for each in report.findings if each.active]  # a busy machine can pause its start
    assert (finding["rank"], trial.findings("serves"), lasting) == (0, [], [])


def test_a_rank_that_holds_the_gil_gets_the_exact_command(trial):
    # On a busy machine, its last heartbeat can hold the stack of an earlier pause.
    (finding,) = trial.when_found("holds_the_gil", is_ready=lambda found: found and not found[0]["stack"])
    pid = finding["evidence"].partition("It is process ")[2].split()[0]
    assert finding["rank"] == 1
    assert f"py-spy dump --native --pid {pid}" in finding["advice"]


@views
def test_two_ranks_that_wait_for_each_other_are_both_shown(trial, view):
    findings = view(trial, "groups_in_another_order")
    assert [(each["rank"], own_line(each)) for each in findings] == [
        (rank, line_of("groups_in_another_order")) for rank in (0, 1)
    ]
    assert "2 ranks wait for each other" in findings[0]["evidence"]


def test_a_kill_is_not_put_down_to_the_oom_killer_or_to_a_phase(trial):
    first = trial.when_found("is_killed", is_ready=lambda found: found and found[0]["rank"] == 1)[0]
    assert first["evidence"].startswith("Its connection closed with no goodbye, after step")
    assert "OOM" not in first["advice"]
