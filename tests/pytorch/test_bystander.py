import sys

import pytest

from tests.support.job_log import complaints
from tests.support.standin import standin_environment
from tests.support.torch_jobs import printed_facts, run_job, when_ended


@pytest.mark.parametrize("timed_by", ["nothing", "hooks", "connect"])
def test_captures_and_forked_children_are_left_alone(daemon, folder, timed_by):
    command = [sys.executable, "-m", "tests.pytorch.bystander", timed_by]
    environment = standin_environment(folder, alone=True)
    output, errors = run_job(daemon, command, watched=timed_by != "nothing", **environment)
    (facts,) = printed_facts(output)
    assert complaints(errors) == []
    assert [words for words in ("Exception ignored", "CUDA") if words in errors] == [], errors
    assert facts["endings"] == {name: [0, 0] for name in facts["endings"]}
    assert (len(facts["endings"]), facts["child"], facts["contexts"]) == (4, 0, 1)
    if timed_by != "nothing":
        assert when_ended(daemon).value("steps_total") == facts["steps"]
