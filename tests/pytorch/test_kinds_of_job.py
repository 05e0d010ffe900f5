"""Jobs that are no language model's: what `stepwatch run` and its report say of them."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support.programs import STEPWATCH, require_module
from tests.support.torch_jobs import job_environment


@pytest.fixture
def stepwatch(folder):
    def run(*arguments):
        environment = job_environment(
            f"unix:{folder}/nobody.sock", KERAS_BACKEND="torch", KERAS_HOME=str(folder)
        )
        done = subprocess.run(
            [STEPWATCH, *arguments], env=environment, cwd=folder, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def record(stepwatch, folder):
    """Gives the summary on one line, and the report."""

    def run(source, name="run"):
        (folder / "train.py").write_text("import time, torch\n" + textwrap.dedent(source))
        summary = stepwatch("run", "--record", name, "--", sys.executable, "train.py")
        return " ".join(summary.split()), json.loads(stepwatch("report", name, "--json"))

    return run


def test_a_larger_batch_is_more_samples_a_second(record, stepwatch):
    for rows in (8, 32):
        summary, report = record(
            f"""
            class Slow(torch.nn.Linear):
                def forward(self, x):
                    time.sleep(0.02 + 0.001 * len(x))
                    return super().forward(x)
            model = Slow(8, 8)
            optimizer = torch.optim.SGD(model.parameters())
            for _ in range(12):
                model(torch.randn({rows}, 8)).mean().backward()
                optimizer.step()
            """,
            f"rows{rows}",
        )
        scores = report["jobs"][0]["scores"]
        assert scores["samples_per_second"] * scores["step_seconds"] == pytest.approx(rows)
    assert "samples/s" in summary
    assert "No MFU: no rank reported a GPU" in summary
    assert "samples a second" in stepwatch("report", "rows32", "--against", "rows8")


def test_rollouts_are_no_evaluation_and_the_environment_is_named(record):
    summary, report = record("""
        policy = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
        optimizer = torch.optim.Adam(policy.parameters())
        def env_step():
            time.sleep(0.008)
        for _ in range(8):
            policy.eval()
            for _ in range(96):
                with torch.no_grad():
                    policy(torch.randn(4, 4))
                env_step()
            policy.train()
            for _ in range(16):
                policy(torch.randn(128, 4)).mean().backward()
                optimizer.step()
    """)
    lost = report["jobs"][0]["time"]["lost_seconds"]
    assert lost["evaluation"] == 0 < lost["generation"] < lost["other"]
    assert "env_step" in summary


def test_keras(record):
    require_module("keras")
    _, report = record("""
        import keras, numpy
        from keras import layers
        body = [layers.Conv2D(16, 3), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(10)]
        model = keras.Sequential([keras.Input((28, 28, 1)), *body])
        model.compile(optimizer="adam", loss="mse")
        data = numpy.ones((128, 28, 28, 1), "float32"), numpy.ones((128, 10), "float32")
        model.fit(*data, batch_size=32, epochs=2, validation_data=data, verbose=0)
    """)
    (job,) = report["jobs"]
    keys, rank = job["description"], job["ranks"][0]
    assert (rank["steps"], rank["figures"]["samples_total"]) == (8, 256)
    assert (keys["parameters"], keys["trainable_parameters"], keys["optimizer"]) == (27_210, 27_210, "adam")
    assert job["time"]["lost_seconds"]["evaluation"] > 0


def test_updates_that_cannot_be_seen_give_no_score(record):
    summary, report = record("""
        model = torch.nn.Linear(8, 8)
        for _ in range(20):
            model(torch.randn(4, 8)).mean().backward()
            model.weight.data -= 0.1 * model.weight.grad
    """)
    assert set(report["jobs"][0]["scores"].values()) == {None}
    assert "saw no update of the weights" in summary
    assert report["jobs"][0]["description"]["optimizer"] is None
