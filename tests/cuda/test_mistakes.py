"""Everyday mistakes in real scripts, side by side for few imports of PyTorch."""

import json

import pytest
from pytest import approx

from stepwatch.report.build import report_of
from stepwatch.views.report import html, text
from tests.cuda.scenarios import JOBS, environment
from tests.support.job_log import complaints
from tests.support.programs import require_module
from tests.support.torch_jobs import printed_facts
from tests.support.trial import trial_under
from tests.support.waiting import wait_for

OURS = {"no_gpu", "wrong_gpu", "recompiling", "redundant_sync", "padding", "slow_precision", "small_batch"}
OURS |= {"ranks_diverge", "duplicate_data", "not_learning"}
# By the stand-in's pace, if there is one. Each job has its ranks, function, options and causes.
BATCHES = [
    (
        None,
        {
            "hidden": (1, "on_cpu", {}, ""),
            "no_driver": (1, "on_cpu", {"variables": {"CUDA_VISIBLE_DEVICES": "0"}}, "no_gpu"),
            "zero_rate": (1, "on_cpu", {"rates": [1, 1, 0]}, "not_learning"),
            "warm_up": (1, "on_cpu", {"rates": [0] * 20 + [1]}, ""),
            "same_batches": (2, "replicas", {"data": "same"}, "duplicate_data"),
            "same_by_hand": (2, "replicas", {"data": "same", "exchange": "by_hand"}, "duplicate_data"),
            "sharded": (2, "replicas", {}, ""),
            "benchmark": (2, "replicas", {"data": "constant"}, ""),
            "no_ddp": (2, "replicas", {"exchange": None}, "ranks_diverge"),
            "bypassed": (2, "replicas", {"exchange": "bypassed"}, "ranks_diverge"),
            "local_sgd": (2, "replicas", {"exchange": "local_sgd"}, ""),
            "split_model": (2, "replicas", {"data": "same", "exchange": "split"}, ""),
        },
    ),
    (
        None,
        {
            "new_shapes": (1, "recompiles", {}, "recompiling"),
            "to_the_limit": (1, "recompiles", {"every": 1, "limit": 8}, "recompiling"),
            "dynamic": (1, "recompiles", {"dynamic": True}, ""),
            "new_text": (1, "recompiles", {"changes": "text"}, "recompiling"),
        },
    ),
    (
        1,
        {
            "forgot": (1, "on_cpu", {}, "no_gpu"),
            "own_gpus": (2, "placed", {}, ""),
            "one_gpu": (2, "placed", {"device": "first"}, "wrong_gpu"),
            "stray": (2, "placed", {"stray": True}, "wrong_gpu"),
            "same_on_gpus": (2, "placed", {"same_batches": True}, "duplicate_data"),
            "padded": (1, "padded", {}, "padding"),
            "by_position": (1, "padded", {"call": "position"}, "padding"),
            "longest": (1, "padded", {"length": 48}, ""),
        },
    ),
    (
        1,
        {
            "each_micro_batch": (2, "accumulates", {}, "redundant_sync"),
            "no_sync": (2, "accumulates", {"fixed": True}, ""),
            "small": (1, "launching", {}, "small_batch"),
            "large": (1, "launching", {"batch": 32}, ""),
        },
    ),
    (
        12,
        {"fp32": (1, "in_fp32", {}, "slow_precision"), "autocast": (1, "in_fp32", {"cure": "autocast"}, "")},
    ),
    (12 * 67 / 495, {"tf32": (1, "in_fp32", {"cure": "tf32"}, "")}),  # an H100's two peaks
]
EXPECTED = {name: set(job[3].split()) for _, batch in BATCHES for name, job in batch.items()}


@pytest.fixture(scope="module")
def runs():
    """By name, the report and the seconds of a step."""
    require_module("transformers")
    found = {}
    for pace, batch in BATCHES:
        with trial_under(None) as trial:
            commands = {
                name: [ranks, str(JOBS / "mistakes.py"), function, json.dumps(options)]
                for name, (ranks, function, options, _) in batch.items()
            }
            variables = environment(trial.daemon, pace=pace) if pace else {}
            launcher = trial.start_side_by_side(commands, **variables)
            wait_for(lambda: launcher.process.poll() is not None, 180)  # noqa: B023
            assert complaints(launcher.output) == []
            for facts in printed_facts(launcher.output):
                found[facts["name"]] = report_of(trial.daemon.folder / facts["name"]), facts["step"]
    return found


def finding(runs, name):
    return next(each for each in runs[name][0].findings if each.cause in EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_each_mistake_has_its_cause_and_no_other_job_has_one(runs, name):
    causes = {each.cause for each in runs[name][0].findings} & OURS
    if name not in ("small", "large"):  # on a busy machine, any small job's launches may be slow
        causes.discard("small_batch")
    assert causes == EXPECTED[name]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("forgot", "the model is not on it"),
        ("no_driver", "torch.cuda.is_available()"),
        ("zero_rate", "The learning rate has been 0"),
        ("same_batches", "50% of their samples and tokens"),
        ("bypassed", "call the wrapper"),
        ("new_shapes", "in 8 of 25 steps"),
        ("new_shapes", "size mismatch at index 1"),
        ("new_shapes", "Mark the changing dimension dynamic"),
        ("to_the_limit", "run uncompiled"),
        ("new_text", "mode == '...'"),
        ("stray", "1.1 GB on the GPU of rank 0"),
        ("one_gpu", "leaves 7 GPUs unused"),
        ("padded", "93% of the tokens"),
        ("padded", "are real"),
        ("padded", "only to its longest text"),
        ("each_micro_batch", "4 times a step"),
        ("each_micro_batch", "forward and backward under no_sync()"),
        ("fp32", "TF32"),
        ("small", "from 4 to 32"),
    ],
)
def test_a_finding_gives_its_figures_and_the_change(runs, name, words):
    found = finding(runs, name)
    assert words in f"{found.evidence} {found.advice}"


@pytest.mark.parametrize(
    ("name", "fixed", "more_data"),
    [
        ("new_shapes", "dynamic", 1),
        ("each_micro_batch", "no_sync", 1),
        ("padded", "longest", 1),
        ("fp32", "tf32", 1),
        ("small", "large", 8),
    ],
)
def test_the_gain_is_within_a_third_of_the_real_one(runs, name, fixed, more_data):
    real = 1 - runs[fixed][1] / more_data / runs[name][1]
    assert finding(runs, name).gain == approx(real, rel=1 / 3)


def test_no_more_accumulation_is_advised_for_a_redundant_sync(runs):
    assert "communication_bound" not in {each.cause for each in runs["each_micro_batch"][0].findings}


@pytest.mark.parametrize(
    ("name", "device"), [("hidden", "CPU, no GPU was used"), ("forgot", "not on it"), ("own_gpus", "H100")]
)
def test_every_view_says_which_device_trained(runs, name, device):
    report = runs[name][0]
    assert device in text.summary(report).splitlines()[1]
    assert device in text.full(report, 120)
    assert device in html.render(report)


def test_two_ranks_on_the_same_batches_waste_half(runs):
    assert finding(runs, "same_batches").gain == 0.5
