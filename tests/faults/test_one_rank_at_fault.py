import pytest

from tests.faults.scenarios import run_scenarios

STRAGGLERS = {
    "slow_forward": {("straggler", 1)},
    "slow_backward": {("straggler", 0)},
    "one_slow_loader": {("straggler", 1), ("input_bound", 1)},
}


@pytest.fixture(scope="module")
def outcomes():
    with run_scenarios([*STRAGGLERS, "hang", "killed"]) as jobs:
        yield jobs


@pytest.mark.parametrize("scenario", STRAGGLERS)
def test_the_straggler_is_named_and_its_peer_is_not(outcomes, scenario):
    outcome = outcomes[scenario]
    assert (set(outcome.findings), outcome.exit_code) == (STRAGGLERS[scenario], 0), outcome.story


def test_the_hung_rank_is_named_with_its_phase_for_as_long_as_it_hangs(outcomes):
    outcome = outcomes["hang"]
    assert outcome.moments == [{("hang", 1)}], outcome.story
    assert outcome.value("rank_stalled_seconds", rank=1, phase="forward") > 4


def test_a_killed_rank_is_lost_and_keeps_its_last_state(outcomes):
    outcome = outcomes["killed"]
    # Its peer dies too, of the broken connection or at the launcher's hand.
    assert set(outcome.findings) - {("rank_lost", 0)} == {("rank_lost", 1)}, outcome.story
    assert ("rank_lost", 1) in outcome.moments[-1]
    assert 0 < outcome.value("steps_total", rank=1) <= 21
