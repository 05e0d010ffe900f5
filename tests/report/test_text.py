import subprocess
import sys

import pytest

from stepwatch.status.document import Change, EndCause
from stepwatch.views.report import comparison, text
from tests.support.documents import UNMEASURED, finding, hostile_report, job, memory, rank, report
from tests.support.reports import HOSTILE

CONTROLS = ("\x1b", "\x9b", "\u202e")


def test_the_summary_gives_the_figures_and_the_finding():
    change = Change(
        cause="straggler", ranks=[1], change="Run `it`.", comes_first=False, gain=0.06, gain_seconds=36
    )
    shown = text.summary(report(job(changes=[change]), findings=[finding()]))
    assert shown.splitlines()[0] == "stepwatch summary: llama completed in 10 min"
    for part in (
        "1 s a step, 8,192 tokens/s",
        "MFU 41.0%, goodput 80.0%",
        "data 100 ms, forward 250 ms, backward 500 ms",
        "input 15%, communication 5%",
        "predicted peak 40.0 GB, actual peak 42.0 GB, capacity 80.0 GB",
        "straggler on rank 1, lasted 2 min",
        "change first 1. Run 'it'. Wins about 6% of the training time (36 s).\n  full report",
    ):
        assert part in shown


@pytest.mark.parametrize(("runs", "name"), [("/runs", "run-1"), ("/elsewhere", "/runs/run-1")])
def test_the_summary_ends_with_a_command_that_finds_the_run(monkeypatch, runs, name):
    monkeypatch.setenv("STEPWATCH_RUNS", runs)
    assert text.summary(report(job())).endswith(f"stepwatch report {name}")
    assert "stepwatch report" not in text.summary(report(job()), is_kept=False)


def test_unknown_figures_are_left_out():
    bare = rank(steps=7, phase_seconds={}, memory=memory(), **UNMEASURED)
    lines = text.summary(report(job(ranks=[bare], predicted=None, **UNMEASURED))).splitlines()
    assert [" ".join(line.split()) for line in lines[1:-1]] == ["steps 7 on 1 rank", "No findings."]


def test_a_run_in_which_no_rank_reported_says_so():
    empty = report(outcome="failed", cause=EndCause(kind="error", exit_code=127))
    for shown in (text.summary(empty), text.full(empty, 100)):
        assert "No rank reported" in shown
        assert "The command failed with exit code 127" in shown
        assert "No findings" not in shown


@pytest.mark.parametrize("causes", [1, 2, 5, 8, 9, 40])
def test_the_summary_stays_short(causes):
    found = [
        finding(f"cause{c}", n, evidence="word " * 400) for c in range(causes) for n in range(0, 1024, 3)
    ]
    large = job(ranks=[rank(number) for number in range(1024)])
    lines = text.summary(report(large, findings=found, histories=[])).splitlines()
    assert len(lines) <= text.SUMMARY_LINES
    assert max(map(len, lines)) <= 120
    named = sum("cause" in line for line in lines)
    assert named == causes or f"and {causes - named} more findings" in lines[-2]


@pytest.mark.parametrize(
    ("outcome", "keys", "said"),
    [
        (
            "failed",
            {"kind": "error", "rank": 1, "error": "OSError", "error_message": "full\nmore"},
            "Rank 1 failed: OSError: full\n",
        ),
        ("failed", {"kind": "error", "error": "SystemExit", "exit_code": 3}, "failed with exit code 3"),
        ("terminated", {"kind": "signal", "signal": "SIGTERM"}, "It was sent SIGTERM"),
        (
            "terminated",
            {"kind": "stuck", "rank": 1, "signal": "SIGINT"},
            "Rank 1 was stuck. Then the job was sent",
        ),
        ("lost", {"kind": "vanished", "rank": 1, "host": "a"}, "Rank 1 on a stopped without an exit message"),
    ],
)
def test_it_says_how_the_run_ended(outcome, keys, said):
    ended = report(job(), outcome=outcome, cause=EndCause(**keys))
    assert said in text.summary(ended)
    assert said in text.full(ended, 200)


def test_the_full_report_has_hosts_and_job_keys_and_fits_its_width():
    shown = text.full(report(job(ranks=[rank(0), rank(8)]), findings=[finding(rank=8)]), 80)
    assert ("node0" in shown, "node1" in shown, "precision=bf16" in shown) == (True, True, True)
    assert "shard_size" not in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_long_errors_stay_out_of_the_rank_table_and_are_not_repeated():
    ranks = [rank(n, state="lost", error="OSError", error_message="disk full " * 50) for n in range(100)]
    shown = text.full(report(job(ranks=ranks, state="lost"), outcome="failed"), 100)
    rows = [line.split() for line in shown.splitlines() if line.endswith("GB  failed")]
    assert [row[0] for row in rows] == [str(number) for number in range(32)]
    assert "Ranks 0-99 failed: OSError: disk full" in shown


def test_only_a_live_run_has_alarms():
    live = [finding(active=True, ended=None)]
    assert "WARNING straggler" in text.full(report(job(), findings=live, outcome="running", ended=None), 100)
    assert "straggler was a warning" in text.full(report(job(), findings=live), 100)


def test_the_list_of_runs_has_a_line_for_each():
    lines = text.run_list([report(job()).run, report(id="other", outcome="failed", exit_code=2).run]).split(
        "\n"
    )
    assert [line.split()[:2] for line in lines] == [["id", "job"], ["run-1", "llama"], ["other", "-"]]
    assert lines[2].endswith("failed, exit code 2")
    assert "stepwatch run" in text.run_list([])


def test_a_trainers_text_stays_text():
    hostile = hostile_report(HOSTILE)
    changes = comparison.as_text(comparison.compare(hostile, report(job())))
    for shown in (text.summary(hostile), text.full(hostile, 400), text.run_list([hostile.run]), changes):
        assert "[/x][red]" in shown
        assert not any(control in shown for control in CONTROLS)


def test_the_summary_loads_nothing_slow():
    script = "import sys, stepwatch.views.report.text; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & {"rich", "jinja2", "numpy"}
