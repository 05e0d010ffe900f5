import json
import os
import subprocess

import pytest
from pytest import approx

from stepwatch.model.hardware import find_gpu
from tests.support.programs import STEPWATCH


def test_a_rehearsal_gives_the_peaks_of_the_same_script_on_the_card(machine):
    command = machine.command("for_rehearsal.py", watched=False)
    environment = {**os.environ, **machine.trainer_variables, "STANDIN_PACE": "0"}
    real = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    gpu = real["gpu"] if find_gpu(real["gpu"]) else "auto"
    (rehearsed,) = json.loads(
        subprocess.check_output([STEPWATCH, "rehearse", "--json", "--gpu", gpu, "--", *command])
    )
    for key, tolerance in (("allocated", 0.005), ("reserved", 0.03)):
        print(f"{key}: {real[key]:,} bytes, rehearsed {rehearsed[f'peak_{key}_bytes']:,}")
        assert rehearsed[f"peak_{key}_bytes"] == approx(real[key], rel=tolerance)


@pytest.mark.parametrize("kind", ["transformer", "resnet", "compiled"])
def test_the_cards_step_is_in_the_rehearsals_range(machine, kind):
    if kind == "compiled" and not machine.is_real:
        pytest.skip("compiling takes a minute, and the stand-in's time is no step's")
    command = machine.command("for_timing.py", kind, "30" if machine.is_real else "1", watched=False)
    environment = {**os.environ, **machine.trainer_variables, "STANDIN_PACE": "0"}
    real = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    if not find_gpu(real["gpu"]):
        pytest.skip(f"stepwatch has no data sheet for the {real['gpu']}")
    (rehearsed,) = json.loads(
        subprocess.check_output([STEPWATCH, "rehearse", "--json", "--gpu", real["gpu"], "--", *command])
    )
    span = rehearsed["step_seconds_range"]
    print(f"{kind}: {real['seconds']:.4f} s, rehearsed {rehearsed['step_seconds']:.4f} s, in {span}")
    if not machine.is_real:
        pytest.skip("both ran, but the stand-in's time is no card's")
    assert span["low"] < real["seconds"] < span["high"]
