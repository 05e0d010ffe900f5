"""Each framework trains for real on two CPU ranks under `stepwatch run`, once for all the tests of it."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.daemon import DaemonProcess
from tests.support.job_log import complaints
from tests.support.programs import ROOT, require_module
from tests.support.torch_jobs import printed_facts, run_job, torchrun, when_ended

require_module("transformers")

from tests.frameworks.jobs.workload import ACCUMULATION, BATCH, DELAYS, LENGTH, RANKS, STEPS  # noqa: E402

JOBS = Path(__file__).with_name("jobs")
PARAMETERS = 2 * 64 * 16 + 4 * 16 * 16 + 3 * 16 * 32 + 3 * 16
ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",
    "TORCH_FR_BUFFER_SIZE": "10000",
    "MASTER_ADDR": "127.0.0.1",
    "PYTHONPATH": str(ROOT),
}


@dataclass
class Case:
    package: str
    script: str
    described: dict
    state_bytes_a_parameter: int
    arguments: tuple = ()
    scattered_bytes: int = 0
    starts_its_own_ranks: bool = False


DDP = {"framework": "ddp", "sharding": "no_shard"}
ZERO = {"framework": "deepspeed", "precision": "bf16-mixed", "offload": "none", "reduce_bucket_size": 10_000}
CASES = {
    "trainer": Case("accelerate", "with_trainer.py", {**DDP, "precision": "fp32"}, 16),
    "accelerate": Case("accelerate", "with_accelerate.py", {**DDP, "precision": "bf16-mixed"}, 16),
    "lightning": Case(
        "lightning", "with_lightning.py", {**DDP, "precision": "bf16-true"}, 8, starts_its_own_ranks=True
    ),
    "zero2": Case("deepspeed", "with_deepspeed.py", {**ZERO, "sharding": "shard_grad_op"}, 2 + 14 // 2, (2,)),
    "zero3": Case(
        "deepspeed",
        "with_deepspeed.py",
        {**ZERO, "sharding": "full_shard", "sub_group_size": 1500, "param_persistence_threshold": 0},
        16 // 2,
        (3,),
        scattered_bytes=STEPS * ACCUMULATION * PARAMETERS * 2,
    ),
}


@dataclass
class Run:
    case: Case
    facts: list
    errors: str
    scrape: object


@pytest.fixture(scope="module", params=CASES)
def run(request):
    case = CASES[request.param]
    require_module(case.package)
    launcher = [sys.executable] if case.starts_its_own_ranks else torchrun(RANKS)
    with tempfile.TemporaryDirectory(prefix="sw") as folder:
        daemon = DaemonProcess(Path(folder)).start()
        try:
            output, errors = run_job(daemon, [*launcher, JOBS / case.script, *case.arguments], **ENVIRONMENT)
            scrape = when_ended(daemon, RANKS)
        finally:
            daemon.stop()
    facts = printed_facts(output)
    assert len(facts) == RANKS, output + errors
    return Run(case, facts, errors, scrape)


def test_steps_and_tokens(run):
    samples = STEPS * ACCUMULATION * BATCH
    for name, known in {"steps": STEPS, "samples": samples, "tokens": samples * LENGTH}.items():
        assert run.scrape.by("rank", f"{name}_total") == {"0": known, "1": known}, name


def test_collective_bytes_match_the_flight_recorder(run):
    for facts in run.facts:
        known = dict(facts["bytes"], reduce_scatter=run.case.scattered_bytes)
        known["all_reduce"] -= run.case.scattered_bytes  # Gloo does a reduce-scatter as an all-reduce
        counted = run.scrape.by("op", "collective_bytes_total", rank=facts["rank"])
        assert {op: n for op, n in counted.items() if n} == {op: n for op, n in known.items() if n}


@pytest.mark.parametrize("phase", DELAYS)
def test_a_delay_is_recovered(run, phase):
    assert max(facts["seconds"][phase] for facts in run.facts) >= DELAYS[phase]
    for facts in run.facts:
        measured = run.scrape.value("phase_seconds_total", rank=facts["rank"], phase=phase)
        # The absolute margin is for a rank that writes no checkpoint, and so has no delay in it.
        least, most = facts["seconds"][phase], facts["seconds_with_work"][phase]
        assert least - max(0.1 * least, 0.05) <= measured <= most + max(0.1 * most, 0.05)


def test_the_job_describes_itself(run):
    known = {"parameters": PARAMETERS, "trainable_parameters": PARAMETERS, "optimizer": "adamw"}
    for facts in run.facts:
        assert facts["described"].items() >= {**known, **run.case.described}.items()
        assert facts["described"]["model_config"]["model_type"] == "llama"
    assert run.scrape.value("memory_model_state_bytes") == run.case.state_bytes_a_parameter * PARAMETERS


def test_nothing_is_turned_off(run):
    assert complaints(run.errors) == []
