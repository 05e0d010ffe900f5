from pathlib import Path

import pytest

from tests.support.programs import require_module
from tests.support.reports import status_of
from tests.support.standin import standin_environment
from tests.support.torch_jobs import run_job, torchrun, when_ended


@pytest.mark.parametrize(("axis", "sizes"), [("tensor", (2, 1)), ("pipeline", (1, 2))])
def test_steps_and_tokens_are_exact_and_each_rank_knows_its_place(daemon, folder, axis, sizes):
    require_module("megatron")
    script = Path(__file__).with_name("jobs") / "with_megatron.py"
    _, errors = run_job(daemon, [*torchrun(), script, *sizes], **standin_environment(folder))
    scrape = when_ended(daemon, ranks=2)
    assert "stepwatch:" not in errors
    assert scrape.by("rank", "steps_total") == {"0": 3, "1": 3}
    assert scrape.by("rank", "tokens_total") == dict.fromkeys("01", 3 * 2 * 2 * 64)
    assert all(scrape.by("rank", "phase_seconds_total", phase="backward")[rank] > 0 for rank in "01")
    [job] = status_of(daemon)["jobs"]
    assert [rank["coordinates"][axis] for rank in job["ranks"]] == [0, 1]
    assert job["description"][f"{axis}_parallel"] == 2
