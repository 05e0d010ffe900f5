"""Faults that a mean over the window, or a look at the named phases, would miss."""

import re

import pytest
from pytest import approx

from tests.faults.scenarios import run_scenarios

SIZES = {"collections_in_turn": 4, "long_batches_in_turn": 3, "slow_rollouts": 2, "own_loader": 1}
EXPECTED = {  # the cause, its ranks, its cost, and the account that it goes to
    "collections_in_turn": ("gc_pauses", range(4), 0.29, "gc"),
    "long_batches_in_turn": ("uneven_work", range(3), 0.5, "uneven_work"),
    "slow_rollouts": ("straggler", [1], 0.69, "straggler"),
    "own_loader": ("untracked_time", [0], 0.95, "other"),
}


@pytest.fixture(scope="module")
def outcomes():
    with run_scenarios(SIZES, SIZES) as jobs:
        yield jobs


@pytest.mark.parametrize("scenario", EXPECTED)
def test_the_daemon_and_the_report_find_the_cause_and_no_other(outcomes, scenario):
    outcome, (cause, ranks, *_) = outcomes[scenario], EXPECTED[scenario]
    assert (set(outcome.findings), outcome.exit_code) == ({(cause, rank) for rank in ranks}, 0), outcome.story
    assert {(each.cause, each.rank) for each in outcome.report.findings} == set(outcome.findings)


@pytest.mark.parametrize("scenario", EXPECTED)
def test_the_cost_is_told_and_is_not_booked_as_communication(outcomes, scenario):
    report, (*_, cost, account) = outcomes[scenario].report, EXPECTED[scenario]
    assert int(re.search(r"(\d+)%", report.findings[0].evidence)[1]) / 100 == approx(cost, rel=0.25)
    lost = report.jobs[0].time.lost_seconds
    assert lost[account] > lost["communication"]


@pytest.mark.parametrize(
    ("scenario", "words"),
    [("long_batches_in_turn", "from 10 to 40 tokens"), ("slow_rollouts", "longer in generation")],
)
def test_the_evidence_says_what_differs(outcomes, scenario, words):
    assert words in outcomes[scenario].report.findings[0].evidence


def test_the_scripts_own_code_is_not_productive(outcomes):
    assert outcomes["own_loader"].report.jobs[0].scores.goodput < 0.15
