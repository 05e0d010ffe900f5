import json
import sys
from pathlib import Path

import pytest
from pytest import approx

from stepwatch.config import load_config
from stepwatch.parsing.errors import ConfigError
from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.programs import STEPWATCH, require_module
from tests.support.rehearsals import rehearse, try_rehearsal

SQUARE = Path(__file__).with_name("jobs") / "square.py"
WEIGHTS, BATCH, MIB = 4 * 8192**2, 4 * 16384 * 8192, 2**20
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def alone():
    return rehearse("--", sys.executable, SQUARE)


def test_the_peak_is_told_by_phase_component_and_line(alone):
    # The batch, the output's gradient laid out in full, and the four copies that Adam makes of the weights.
    assert alone["peak_allocated_bytes"] == approx(2 * BATCH + 4 * WEIGHTS, abs=80 * MIB)
    assert (alone["peak_phase"], alone["verdict"], alone["setup_peak_bytes"]) == ("backward", "fits", 3 << 30)
    assert alone["flop_per_step"] == 2 * 2 * 16384 * 8192**2  # the batch needs no gradient
    parts = alone["components"]
    assert (parts["weights"], parts["gradients"]) == (WEIGHTS, WEIGHTS)
    assert parts["optimizer_state"] == approx(2 * WEIGHTS, abs=1024)
    assert sum(parts.values()) == alone["peak_allocated_bytes"] <= alone["peak_reserved_bytes"]
    line = next(n for n, text in enumerate(SQUARE.read_text().splitlines(), 1) if ".backward()" in text)
    assert (alone["alive_by_line"][0]["file"], alone["alive_by_line"][0]["line"]) == (str(SQUARE), line)
    assert (str(SQUARE), line) in [(frame["file"], frame["line"]) for frame in alone["peak_stack"]]


def test_every_model_counts_in_the_parameters_and_no_rollout_in_the_flop():
    answer = rehearse("--", sys.executable, SQUARE.with_name("actor_and_critic.py"))
    actor, critic = 65 * 32, 33 * 16
    assert (answer["parameters"], answer["trainable_parameters"]) == (actor + 2 * critic, actor + critic)
    assert answer["flop_per_step"] == 256 * (4 * 64 * 32 + 6 * 32 * 16)


@pytest.mark.parametrize(
    ("command", "world_size"),
    [
        (["--world-size", "16", "--", sys.executable, SQUARE], 16),
        (["--", sys.executable, SQUARE, "spawn"], 4),
        (
            [
                "--",
                BIN / "torchrun",
                "--nnodes=64",
                "--nproc-per-node=gpu",
                "--master-addr=127.0.0.1",
                SQUARE,
            ],
            512,
        ),
        (["--", BIN / "accelerate", "launch", "--multi_gpu", "--num_processes=6", SQUARE], 6),
        (["--", BIN / "deepspeed", "--num_nodes=3", "--num_gpus=4", SQUARE], 12),
    ],
    ids=["python", "spawn", "torchrun", "accelerate", "deepspeed"],
)
def test_one_rank_plays_the_launchers_whole_world(alone, command, world_size):
    require_module("accelerate"), require_module("deepspeed")
    answer = rehearse(*command)
    assert (answer["job"]["world_size"], len(answer["stages"])) == (world_size, 1)
    assert answer["peak_allocated_bytes"] - alone["peak_allocated_bytes"] == approx(
        WEIGHTS, abs=MIB
    )  # DDP's bucket
    assert answer["components"]["communication_buffers"] == approx(WEIGHTS, abs=MIB)
    assert answer["collective_bytes_per_step"] == {"all_reduce": WEIGHTS}


def test_a_job_that_does_not_fit_is_told_by_how_much():
    done = try_rehearsal("--gpu", "2GiB", "--", sys.executable, SQUARE)
    lacking = (3 << 30) + 742 * MIB - (2 << 30)  # while it loads
    assert (done.returncode, f"does not fit, by {lacking / 1e9:.1f} GB" in done.stdout) == (0, True), (
        done.stdout
    )
    assert "rank 0 is starting" in done.stderr


def test_tight_is_the_margin_for_the_context():
    assert rehearse("--gpu", f"{3072 + 800}MiB", "--", sys.executable, SQUARE)["verdict"] == "tight"


def test_a_wrapping_script_gets_no_further_and_no_run_is_recorded(folder):
    """A shell is not this environment's program, so its PyTorch is found first."""
    script = f"{STEPWATCH} run -- {sys.executable} {SQUARE}; echo went on > {folder}/after"
    assert (
        rehearse("--", "sh", "-c", script, STEPWATCH_RUNS=str(folder / "runs"), XDG_STATE_HOME=str(folder))[
            "verdict"
        ]
        == "fits"
    )
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "source", "words"),
    [
        ([], "raise KeyError('no such shard')", "KeyError: 'no such shard'"),
        ([], "pass", "before it had made an optimizer step"),
        (
            ["--time-limit", "2"],
            "import time\ndef wait_for_data(): time.sleep(600)\nwait_for_data()",
            "in wait_for_data",
        ),
    ],
)
def test_a_script_that_cannot_be_rehearsed_gets_its_own_error(options, source, words):
    done = try_rehearsal("--json", *options, "--", sys.executable, "-c", source)
    assert (done.returncode, done.stdout, words in done.stderr) == (1, "", True), done.stderr


def test_a_cpu_build_of_pytorch_is_named(folder):
    (folder / "torch.py").write_text("__version__ = '2.9.0+cpu'\nclass version:\n    cuda = None\n")
    done = try_rehearsal("--", sys.executable, "-c", "import torch", PYTHONPATH=str(folder))
    assert (done.returncode, "2.9.0+cpu, which is not a CUDA build" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to rehearse"),
        (["--model", "x"], "needs --micro-batch-size and --sequence-length"),
        (["--precision", "bf16", "--", "python"], "--precision is for the standard loop"),
        (["--world-size", "0", "--", "python"], "--world-size"),
    ],
)
def test_bad_usage_names_its_cause(arguments, words):
    done = try_rehearsal(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def config_with(folder, answer, keys=""):
    (folder / "answer.json").write_text(json.dumps([answer]))
    (folder / "config.yaml").write_text(f"jobs: [{{name: job, rehearsal: answer.json{keys}}}]")
    return load_config(folder / "config.yaml")


def test_its_file_is_the_live_prediction(alone, folder):
    node, peak = Node(jobs=config_with(folder, alone).jobs), alone["peak_allocated_bytes"]
    node.connect(hello("job", 0)).send(step(1, memory={"peak_allocated": 1.1 * peak}))
    (job,) = node.status().jobs
    assert (job.prediction.peak_allocated_bytes, job.prediction.components) == (peak, alone["components"])
    assert job.ranks[0].memory.prediction_ratio == approx(1.1)


def test_a_file_of_another_job_or_another_kind_is_noticed(alone, folder):
    (job,) = config_with(folder, alone, ", world_size: 8").jobs
    assert "the rehearsal had world_size 1, and this job has 8" in job.resolve().warnings
    with pytest.raises(ConfigError, match="it has no peak_reserved_bytes"):
        config_with(folder, {**alone, "peak_reserved_bytes": None})
