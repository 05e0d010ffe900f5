import json
import subprocess
import sys

from tests.support.programs import ROOT, require_module, require_program


def test_the_wheel_rehearses_a_command_of_another_environment(installed, tmp_path):
    """The stand-in is cached by its sources, so a wheel that lacked one would have to build it, and fail."""
    require_module("torch"), require_program("g++")
    script = ROOT / "tests/rehearsal/jobs/growing.py"
    command = [installed / "stepwatch", "rehearse", "--json", "--", sys.executable, script]
    (answer,) = json.loads(subprocess.check_output(command, cwd=tmp_path))
    # The small tensor pins the first large one's segment.
    assert (answer["peak_allocated_bytes"] >> 30, answer["peak_reserved_bytes"] >> 30) == (10, 17)
