"""A rehearsal's file is the prediction only for the job that was rehearsed."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from stepwatch.cli import main
from stepwatch.jobspec import job_from_mapping
from stepwatch.runs import format
from stepwatch.views.page import render_page
from tests.support.daemon import hello, step
from tests.support.node import Node

SAMPLE = Path(__file__).parent / "samples/rehearsal-1.json"  # as the first release wrote it
PEAK = 255_908_864
FLOP = json.loads(SAMPLE.read_text())[0]["flop_per_step"]
SAME = {
    "parameters": 9_439_744,
    "trainable_parameters": 9_439_744,
    "framework": "single",
    "precision": "bf16-mixed",
    "optimizer": "adamw",
    "attention": "sdpa",
    "activation_checkpointing": False,
    "micro_batch_size": 2,
    "sequence_length": 256,
    "gradient_accumulation": 1,
}


def live(described, world_size=1, **configured):
    node = Node(jobs=(job_from_mapping({"rehearsal": str(SAMPLE), **configured}, Path()),))
    node.connect(
        hello(world_size=world_size, description=described), step(memory={"peak_allocated": 2 * PEAK})
    )
    return node


@pytest.mark.parametrize(
    ("described", "configured"),
    [
        ({}, {}),
        (SAME | {"pytorch_version": "2.9"}, {}),
        (SAME, {"loss": "fused"}),
        ({"micro_batch_size": 2}, {"activation_checkpointing": "true"}),
        ({}, {"parameters": "9.4M"}),
    ],
)
def test_the_same_job_gets_the_rehearsals_peak(described, configured):
    assert live(described, **configured).scrape().value("memory_predicted_peak_bytes") == PEAK


@pytest.mark.parametrize(
    ("figures", "setup", "rehearsed_share", "reason"),
    [
        ({"tokens": 512}, {}, 1, None),
        ({"tokens": 512}, {"hides_flop": "max_autotune", "compiler_hides_flop": True}, 1, None),
        ({"tokens": 512, "flop": FLOP / 2, "flop_steps": 1}, {}, 0.5, None),
        ({"tokens": 300}, {}, None, "not_counted"),
        ({"tokens": 512}, {"hides_flop": "FlashAttnFunc"}, None, "hidden_flop"),
    ],
)
def test_the_rehearsals_flop_serve_like_steps_that_have_no_count(figures, setup, rehearsed_share, reason):
    node = Node(jobs=(job_from_mapping({"rehearsal": str(SAMPLE), "peak_flops": 1e12}, Path()),))
    node.connect(hello(description=SAME, setup=setup), step(1.0, **figures))
    job = node.status().jobs[0]
    assert job.scores.mfu == (rehearsed_share and pytest.approx(rehearsed_share * FLOP / 1e12))
    assert (job.why_no_mfu and job.why_no_mfu.reason) == reason
    assert (b"No MFU" in render_page(node.status())) == bool(reason)


@pytest.mark.parametrize(
    ("key", "had", "has"),
    [
        ("micro_batch_size", 2, 4),
        ("sequence_length", 256, 128),
        ("gradient_accumulation", 1, 8),
        ("parameters", 9_439_744, 12_000_000),
        ("trainable_parameters", 9_439_744, 1000),
        ("optimizer", "adamw", "sgd"),
        ("precision", "bf16-mixed", "fp32"),
        ("attention", "sdpa", "eager"),
        ("activation_checkpointing", False, True),
    ],
)
@pytest.mark.parametrize("is_config_stale", [False, True])
def test_another_job_gets_no_prediction_and_is_told_why(key, had, has, is_config_stale):
    node = live(SAME | {key: has}, **({key: str(had)} if is_config_stale else {}))
    why = f"the rehearsal had {key} {had}, and this job has {has}".lower()
    assert node.status().jobs[0].prediction.why_no_peak == f"{why}; rehearse it again"
    assert why.encode() in render_page(node.status())
    assert "stepwatch_memory_predict" not in node.scrape().text


def test_more_ranks_are_another_job():
    assert (
        "world_size 1, and this job has 8" in live({}, world_size=8).status().jobs[0].prediction.why_no_peak
    )


def test_a_report_and_a_plan_say_so_too(folder):
    (config := folder / "jobs.yaml").write_text(f"jobs:\n  - {{name: job, rehearsal: {SAMPLE}}}\n")
    format.create(record := str(folder / "rank-0-1.jsonl"))
    messages = hello(description=SAME | {"micro_batch_size": 4}), step(), {"type": "bye"}
    format.append(record, b"".join(format.line(at, each) for at, each in enumerate(messages)))
    why = "the rehearsal had micro_batch_size 2, and this job has 4"

    def output(*words):
        return CliRunner().invoke(main, [*words, "--config", str(config)], catch_exceptions=False).output

    assert f"no predicted peak: {why}" in output("report", str(folder))
    [plan] = json.loads(output("plan", "--json", "--gpu", "H100", "--micro-batch-size", "4"))
    assert (plan["peak_allocated_bytes"], plan["verdict"], why in plan["warnings"]) == (None, None, True)
