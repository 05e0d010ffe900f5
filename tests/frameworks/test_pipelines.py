from pathlib import Path

import pytest

from tests.support.programs import require_module
from tests.support.reports import status_of
from tests.support.torch_jobs import run_job, torchrun, when_ended


@pytest.mark.parametrize(("kind", "package"), [("deepspeed", "deepspeed"), ("pytorch", "torch")])
def test_counts_are_exact_and_a_stage_is_not_taken_for_the_model(daemon, kind, package):
    require_module(package)
    script = Path(__file__).with_name("jobs") / "pipelined.py"
    _, errors = run_job(daemon, [*torchrun(), script, kind], DS_ACCELERATOR="cpu")
    scrape = when_ended(daemon, ranks=2)
    assert "stepwatch:" not in errors
    assert scrape.by("rank", "steps_total") == {"0": 3, "1": 3}
    assert scrape.by("rank", "tokens_total") == {"0": 60}
    ranks = status_of(daemon)["jobs"][0]["ranks"]
    assert [rank["coordinates"]["pipeline"] for rank in ranks] == [0, 1]
    prediction = status_of(daemon)["jobs"][0]["prediction"]
    assert prediction.get("model_state_bytes") is None
    assert "pipeline" in prediction["why_no_peak"]
