from pathlib import Path

from pytest import approx

from tests.support.job_log import complaints
from tests.support.programs import ROOT, require_module
from tests.support.torch_jobs import forked, printed_facts, run_job, when_ended


def test_every_way_to_save_or_predict_is_booked_whole(daemon):
    for package in ("accelerate", "deepspeed", "peft", "transformers"):
        require_module(package)
    script = Path(__file__).with_name("jobs") / "saving.py"
    output, errors = run_job(daemon, [*forked(1), script], DS_ACCELERATOR="cpu", PYTHONPATH=str(ROOT))
    (seconds,), scrape = printed_facts(output), when_ended(daemon)
    assert complaints(errors) == []
    assert seconds["checkpoint"] > 7 * 0.6
    for phase in ("checkpoint", "evaluation"):
        # The margin is less than any one delay.
        assert scrape.value("phase_seconds_total", phase=phase) == approx(seconds[phase], abs=0.15)
