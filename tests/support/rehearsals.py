"""`stepwatch rehearse`, as a user runs it."""

import json
import os
import subprocess

from tests.support.programs import STEPWATCH, require_module, require_program


def try_rehearsal(*arguments, cwd=None, **env):
    require_module("torch"), require_program("g++")
    command = [STEPWATCH, "rehearse", "--time-limit", "200", *map(str, arguments)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", **env}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def rehearse(*arguments, **options):
    done = try_rehearsal("--json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    (answer,) = json.loads(done.stdout)
    return answer
