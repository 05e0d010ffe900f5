import sys
from pathlib import Path

import msgspec

from stepwatch.status.document import Status
from tests.support.daemon import fetch
from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.torch_jobs import printed_facts, run_job, when_ended


def test_sft_dpo_and_grpo_are_counted_exactly(daemon):
    require_module("trl")
    script = Path(__file__).with_name("jobs") / "with_trl.py"
    output, errors = run_job(daemon, [sys.executable, script], HF_HOME=str(daemon.folder))
    assert complaints(errors) == []
    facts = {each["job"]: each for each in printed_facts(output)}
    assert list(facts) == ["sft", "dpo", "grpo"]
    scrape = when_ended(daemon, job="grpo")
    for job, known in facts.items():
        counted = {name: scrape.value(f"{name}_total", training_job=job) for name in known["counts"]}
        assert counted == known["counts"], job
        phases = scrape.by("phase", "phase_seconds_total", training_job=job)
        assert bool(phases.get("generation")) == (job == "grpo"), job
        assert not phases.get("evaluation"), job
        reference_bytes = 4 if job == "dpo" else 0
        state = scrape.value("memory_model_state_bytes", training_job=job)
        assert state == (16 + reference_bytes) * known["parameters"], job
    status = msgspec.json.decode(fetch(f"{daemon.url}/api/v1/status").read(), type=Status)
    keys = {job.name: job.description for job in status.jobs}
    assert [keys[job]["objective"] for job in facts] == [None, "dpo", None]
    assert (keys["dpo"]["micro_batch_size"], keys["dpo"]["loss"]) == (4, "fused")
