"""FLOP that are counted from the job itself, against PyTorch's `FlopCounterMode`."""

import json
import sys

from pytest import approx

from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.reports import status_of
from tests.support.standin import standin_environment
from tests.support.torch_jobs import printed_facts, run_job, when_ended

MODELS = ["resnet", "vit", "unet", "lstm", "gpt", "recomputed", "compiled"]
VARIATIONS = ["transposed", "recomputed_reentrantly", "compiled_and_recomputed", "changing_shapes"]
VARIATIONS += ["unfrozen_later", "taught", "beside_a_thread"]
UNCOUNTABLE = {
    "own_kernel": {"reason": "hidden_flop", "name": "FusedAttention"},
    "autotuned": {"reason": "compiled_flop", "name": "torch.compile's max_autotune"},
    "decided_by_the_data": {"reason": "flop_vary", "name": None},
}


def run(daemon, device, names, **environment):
    require_module("timm"), require_module("diffusers")
    output, errors = run_job(
        daemon, [sys.executable, "-m", "tests.pytorch.counted", device, *names], **environment
    )
    assert complaints(errors) == []
    scrape = [when_ended(daemon, job=name) for name in names][-1]
    jobs = {job["name"]: job for job in status_of(daemon)["jobs"]}
    return (
        {each["name"]: each for each in printed_facts(output)},
        scrape.by("training_job", "model_flop_total"),
        jobs,
    )


def test_on_a_cpu(make_daemon):
    names = [*MODELS, *VARIATIONS, *UNCOUNTABLE]
    daemon = make_daemon(json.dumps({"jobs": [{"name": name, "peak_flops": 1e15} for name in names]})).start()
    facts, counted, jobs = run(daemon, "cpu", names)
    countable = MODELS + VARIATIONS
    assert {name: counted.get(name) for name in countable} == approx(
        {name: facts[name]["flop"] for name in countable}, rel=0.02
    )
    assert {name for name in names if facts[name]["is_slowed"]} == {"beside_a_thread"}
    assert {name: job["why_no_mfu"] for name, job in jobs.items() if not job["scores"]["mfu"]} == UNCOUNTABLE
    assert "own_kernel" not in counted
    assert (jobs["resnet"]["description"]["attention"], jobs["gpt"]["description"]["lora_rank"]) == (
        None,
        None,
    )


def test_on_a_gpu_with_no_config(daemon, folder):
    facts, counted, jobs = run(daemon, "cuda", MODELS, **standin_environment(folder, alone=True))
    assert counted == approx({name: facts[name]["flop"] for name in MODELS}, rel=0.02)
    for name in MODELS:
        scores, a_step = jobs[name]["scores"], facts[name]["flop"] / facts[name]["steps"]
        if name != "compiled":  # whose step time leaves compilation out
            assert scores["mfu"] * scores["step_seconds"] == approx(a_step / 494.7e12, rel=0.02), name
