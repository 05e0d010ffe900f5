"""The same on the stand-in, whose NCCL lets calls that do not match go through, as the real one may."""

import pytest

from tests.stuck.scenarios import line_of, own_line, trial_of
from tests.support.standin import standin_environment

CASES = {
    "one_more_batch": (3, 1, "Rank 1 has one more batch"),
    "gathers_alone": (3, 0, f"rank 0 is in all_gather at train.py:{line_of('gathers_alone')}"),
    "evaluates_alone": (3, 0, f"rank 0 is in broadcast at train.py:{line_of('evaluates_alone')}"),
    "prepares_for_ever": (2, 0, f"in read_for_ever at train.py:{line_of('read_for_ever')}"),
    "worker_stuck": (2, 1, f"in read_for_ever at train.py:{line_of('read_for_ever')}"),
    "tensor_and_pipeline": (4, 1, f"in read_for_ever at train.py:{line_of('read_for_ever')}"),
}


@pytest.fixture(scope="module")
def trial():
    sizes = {name: case[0] for name, case in CASES.items()}
    with trial_of(sizes, "cuda", environment=lambda folder: standin_environment(folder, gpus=4)) as running:
        yield running


@pytest.mark.parametrize("job", CASES)
def test_the_rank_and_its_line_are_named(trial, job):
    _, rank, words = CASES[job]
    (finding,) = trial.when_found(job)
    assert (finding["rank"], bool(own_line(finding))) == (rank, True), finding
    assert words in finding["evidence"]
