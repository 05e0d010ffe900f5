import pytest

from tests.stuck.scenarios import line_of, own_line, trial_of

CASES = {
    "slow_workers": (1, "input_bound", 0, "Its loader workers spend"),
    "slow_script": (1, "untracked_time", 0, "of its time is in augment"),
    "slow_rank": (2, "straggler", 1, "of its time is in augment"),
}


@pytest.fixture(scope="module")
def trial():
    with trial_of({name: case[0] for name, case in CASES.items()}, config="{window_seconds: 10}") as running:
        yield running


@pytest.mark.parametrize("job", CASES)
def test_the_function_is_named(trial, job):
    _, cause, rank, words = CASES[job]
    (finding,) = trial.when_found(job, [cause], lambda found: found and found[0]["stack"])
    assert (finding["rank"], own_line(finding)) == (rank, line_of("augment"))
    assert words in finding["evidence"]
