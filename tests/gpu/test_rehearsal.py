import json
import os
import subprocess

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
