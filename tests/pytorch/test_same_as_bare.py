import os
import sys

import pytest

from tests.support.job_log import complaints
from tests.support.standin import standin_environment
from tests.support.torch_jobs import printed_facts, run_job

MOST_BACKWARDS = 24  # in any case
RAISE_WHEN_BARE = {"a process group in Python"}


def allow_for_copies(name, bare, watched):
    """The loss has one block of pinned memory, and masks and batches have others. No other call differs."""
    pinned, copies = (watched.pop(key) - bare.pop(key) for key in ("host_allocations", "copies"))
    if name == "checked":
        assert 1 < pinned < copies <= 14 + 11 + 3  # each loss, and the masks and batches that are looked at
    else:
        assert (pinned, copies) == (0, 0) or (pinned == 1 and 0 < copies <= MOST_BACKWARDS)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_case_gives_the_same_watched_as_bare(daemon, folder, device):
    command = [sys.executable, "-m", "tests.pytorch.compared", device]
    environment = standin_environment(folder, alone=True) if device == "cuda" else {}
    results = []
    for watched in (False, True):
        output, errors = run_job(daemon, command, watched=watched, **environment)
        assert complaints(errors) == []
        assert "Exception ignored" not in errors
        results.append({facts.pop("name"): facts for facts in printed_facts(output)})
    bare, watched = results
    raised = {name: each["raised"] for name, each in bare.items() if "raised" in each}
    assert "TRAINER_PYTHON" in os.environ or raised.keys() <= RAISE_WHEN_BARE  # older versions lack some
    for name, facts in bare.items():
        if "calls" in facts:
            allow_for_copies(name, facts["calls"], watched[name]["calls"])
    differences = {
        (name, key): (value, watched[name].get(key))
        for name, facts in bare.items()
        for key, value in facts.items()
        if watched[name].get(key) != value
    }
    assert differences == {}
    # A case in which nothing was watched would agree too.
    steps = daemon.scrape().by("training_job", "steps_total")
    ran = bare.keys() - raised.keys()
    assert all(steps.get(name) for name in ran if device == "cuda" or name.startswith("compiled w")), steps
