"""`make test-gpu`. With DEVICE=standin the same tests run on stand-ins for CUDA, NVML and nvidia-smi."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from stepwatch import standin
from tests.support.nvml import StandIn
from tests.support.programs import STEPWATCH

SCRIPTS = Path(__file__).with_name("scripts")
ADVICE = "Name a Python that has a CUDA build of PyTorch: make test-gpu GPU_PYTHON=PATH"


@dataclass
class Machine:
    python: str
    is_real: bool
    gpus: int
    trainer_variables: dict = field(default_factory=dict)
    nvml_variables: dict = field(default_factory=dict)

    @property
    def nvidia_smi(self):
        return ["nvidia-smi"] if self.is_real else [sys.executable, SCRIPTS / "nvidia_smi_lookalike.py"]

    def script(self, name, *arguments):
        return [SCRIPTS / name, *arguments]

    def command(self, name, *arguments, watched):
        prefix = [STEPWATCH, "run", "--job", "job", "--"] if watched else []
        return [*prefix, self.python, *self.script(name, *arguments)]

    def environment(self, daemon):
        loopback = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
        ours = {"OMP_NUM_THREADS": "1", "STEPWATCH_ADDRESS": daemon.address}
        return {**os.environ, **loopback, **ours, **self.trainer_variables}


def ask(python, expression, variables):
    source = f"import json, sys, torch; print(); print(json.dumps({expression}))"
    done = subprocess.run(
        ["env", python, "-c", source], env={**os.environ, **variables}, capture_output=True, text=True
    )
    if done.returncode:
        pytest.exit(f"{python} cannot import torch: {done.stderr.strip()[-300:]}\n{ADVICE}", 1)
    return json.loads(done.stdout.splitlines()[-1])


def standin_machine(python, folder):
    try:
        library = standin.build_library(ask(python, "sys.path", {}))
    except standin.BuildError as error:
        pytest.exit(str(error), 1)
    # At this pace a step takes the device far longer than it takes a busy host.
    variables = standin.environment(library, folder, gpus=2, pace=25)
    return Machine(python, False, 2, variables, StandIn(folder, gpus=2).env)


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    python, device = os.environ.get("GPU_PYTHON") or sys.executable, os.environ.get("DEVICE") or "cuda"
    if os.sep in python:
        python = os.path.abspath(python)  # the scripts run in another folder
    if device == "standin":
        return standin_machine(python, tmp_path_factory.mktemp("standin"))
    if device != "cuda":
        pytest.exit(f"DEVICE is cuda or standin, not {device!r}", 2)
    gpus = ask(python, "torch.cuda.device_count()", {})
    if not gpus:
        pytest.exit(f"PyTorch in {python} sees no GPU. {ADVICE}", 1)
    return Machine(python, True, gpus)


@pytest.fixture
def daemon(make_daemon, machine):
    return make_daemon("window_seconds: 600", env=machine.nvml_variables).start()


def pytest_terminal_summary(terminalreporter):
    if os.environ.get("DEVICE") == "standin":
        terminalreporter.write_line("These tests ran on stand-ins. No figure above is a GPU's.", bold=True)
