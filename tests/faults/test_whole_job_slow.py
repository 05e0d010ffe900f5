import pytest

from tests.faults.scenarios import run_scenarios

EXPECTED = {
    "slow_loader": {("input_bound", 0), ("input_bound", 1)},
    "slow_optimizer": {("optimizer_bound", 0), ("optimizer_bound", 1)},
    "collection_pauses": {("gc_pauses", 0), ("gc_pauses", 1)},
    "slow_checkpoints": {("checkpoint_bound", 0)},
}


@pytest.fixture(scope="module")
def outcomes():
    with run_scenarios(EXPECTED) as jobs:
        yield jobs


@pytest.mark.parametrize("scenario", EXPECTED)
def test_the_cause_is_found_and_no_other(outcomes, scenario):
    outcome = outcomes[scenario]
    assert (set(outcome.findings), outcome.exit_code) == (EXPECTED[scenario], 0), outcome.story
