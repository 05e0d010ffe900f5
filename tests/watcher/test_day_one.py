"""What a newcomer tries first."""

import json
import subprocess
import sys

import pytest
from pytest import approx

from tests.support.programs import STEPWATCH, require_module

# Each would make 400 steps. After 60, it says so and waits for a line.
PAUSE = """
import sys, torch
calls = []
def forward(layer, x):
    calls.append(1)
    if len(calls) == 61:
        print("paused", flush=True)
        sys.stdin.readline()
    return layer(x).sum()
"""
FRAMEWORKS = {
    "transformers": """
import transformers
class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": forward(super().forward, x)}
settings = transformers.TrainingArguments("out", num_train_epochs=4, per_device_train_batch_size=2)
transformers.Trainer(Model(4, 4), settings, train_dataset=[{"x": torch.ones(4)}] * 200).train()
""",
    "lightning": """
import lightning
class Model(lightning.LightningModule):
    def training_step(self, x):
        return forward(self.layer, x)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
model = Model()
model.layer = torch.nn.Linear(4, 4)
trainer = lightning.Trainer(max_epochs=10, barebones=True)
trainer.fit(model, torch.utils.data.DataLoader(torch.ones(79, 4), 2))
""",
    "keras": """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras
model = keras.Sequential([keras.layers.Dense(4)])
model.compile("sgd", "mse")
pausing = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: forward(abs, torch.ones(1)))
model.fit(torch.ones(80, 4), torch.ones(80, 4), batch_size=2, epochs=10, verbose=0, callbacks=[pausing])
""",
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_watch_follows_a_run_to_its_end_with_its_progress(user, framework):
    require_module(framework)
    job = user.start(user.script(FRAMEWORKS[framework], PAUSE))
    assert "paused\n" in job.stdout
    watch = subprocess.Popen(
        [STEPWATCH, "report", "--watch"], env=user.env, stdout=subprocess.PIPE, text=True
    )
    user.started.append(watch)
    line = next(line for line in watch.stdout if "progress" in line and "step 60 " in line)
    assert "step 60 of 400 (15%)" in line
    job.communicate("\n", timeout=120)
    assert ("train completed in" in watch.stdout.read(), watch.wait(60)) == (True, 0)


LOSS = """
import torch
model = torch.nn.Linear(1, 1)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0), torch.amp.GradScaler("cpu")
for step in range(80):
    for _ in range(2):
        scaler.scale(model(torch.ones(1)).sum() * 0 + (3 if step < 40 else -1) / 2).backward()
    scaler.step(optimizer), scaler.update()
    __import__("time").sleep(0.02)
print(scaler.get_scale(), model.weight.grad.item())
"""


def test_the_loss_is_the_steps_own_before_scaling_and_is_drawn(user, folder):
    require_module("torch")
    script = user.script(LOSS, header="")
    assert user.stepwatch("run", "--", *script).stdout == subprocess.check_output(
        script, cwd=folder, text=True
    )
    losses = [each for each in user.report()["history"][0]["loss"] if each is not None]
    assert (losses[0], losses[-1]) == (approx(3), approx(-1))
    user.stepwatch("report", "--html", "page.html")
    assert "The loss went from 3 to -1." in (folder / "page.html").read_text()


NOTEBOOK = """
import json, stepwatch, torch
from IPython.core.formatters import DisplayFormatter
stepwatch.instrument("<b>cell", record="run")
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(12):
    model(torch.ones(1)).sum().backward(), optimizer.step()
print(json.dumps(DisplayFormatter().format(stepwatch.show_report())[0]))
"""


def test_a_notebook_shows_its_own_run_inline(user, folder):
    require_module("torch")
    shown = json.loads(subprocess.check_output([sys.executable, "-c", NOTEBOOK], cwd=folder, env=user.env))
    assert "12 on 1 rank" in shown["text/plain"]
    assert (shown["text/html"].count("<"), "&amp;lt;b&amp;gt;cell" in shown["text/html"]) == (2, True)


def test_a_training_command_without_run_is_pointed_there(user):
    assert "stepwatch run -- sh 'my job.sh'" in user.stepwatch("sh", "my job.sh", code=2).stderr
    assert "stepwatch run -- python train.py" in user.stepwatch("train.py", code=2).stderr
    assert "stepwatch run --" not in user.stepwatch("reprot", code=2).stderr


def test_a_console_scripts_run_has_its_name(user, folder):
    user.script("train()")
    (script := folder / "my-trainer").write_text(f"#!{sys.executable}\n{(folder / 'train.py').read_text()}")
    script.chmod(0o755)
    user.stepwatch("run", "--", script)
    assert [(run["job"], run["id"][:11]) for run in user.listed()] == [("my-trainer", "my-trainer-")]


def test_the_shell_completes_commands_and_flags(user):
    def completed(words):
        env = {
            "_STEPWATCH_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        return user.stepwatch(**env).stdout.split()

    assert completed("stepwatch rep") + completed("stepwatch run --end") == ["plain,report", "plain,--end-on"]
