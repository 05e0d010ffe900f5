import pytest

from tests.faults.scenarios import run_scenarios

STEPS = {"plain": 70, "uneven_steps": 70, "long_first_step_and_evaluation": 45}


@pytest.fixture(scope="module")
def outcomes():
    with run_scenarios(STEPS) as jobs:
        yield jobs


@pytest.mark.parametrize("scenario", STEPS)
def test_no_finding_shows_at_any_moment(outcomes, scenario):
    outcome = outcomes[scenario]
    # That job does spend a third of its time in evaluation, which is worth an `info`.
    expected = {"evaluation_bound"} if "evaluation" in scenario else set()
    assert {cause for cause, _ in outcome.findings} <= expected, outcome.story
    steps = outcome.by("rank", "steps_total")
    assert (outcome.exit_code, steps) == (0, dict.fromkeys("01", STEPS[scenario]))
