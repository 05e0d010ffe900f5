import subprocess
import sys
import textwrap

import pytest

from tests.support.programs import STEPWATCH, require_module
from tests.support.torch_jobs import job_environment

# A script's `train` starts the session, and `settle` waits for its threads to have been round.
SETTLE = """
def settle():
    import glob, os, time
    def beats():
        files = glob.glob(os.environ["STEPWATCH_RECORD"] + "/rank-*")
        return sum(open(file).read().count("heartbeat") for file in files)
    if "STEPWATCH_RECORD" in os.environ:
        enough = beats() + 2
        while beats() < enough:
            time.sleep(0.05)
"""
TRAINERS = {
    "client": """
import os
def train():
    global watch
    if "STEPWATCH_RECORD" in os.environ:
        import stepwatch
        watch = globals().get("watch") or stepwatch.connect()
        with watch.step(): pass
""",
    "pytorch": """
def train():
    import torch
    torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()
""",
}


@pytest.fixture
def bare_and_watched(daemon):
    """Runs a script both ways. They must agree on the exit status and both streams, which it returns."""

    def run(source, trainer="client", python=sys.executable, container=()):
        if trainer == "pytorch":
            require_module("torch")
        script = daemon.folder / "train.py"
        script.write_text(TRAINERS[trainer] + SETTLE + textwrap.dedent(source))
        results = []
        for prefix in ([], [STEPWATCH, "run", "--quiet", "--"]):
            done = subprocess.run(
                [*container, *prefix, python, script],
                env=job_environment(daemon.address),
                cwd=daemon.folder,
                capture_output=True,
                text=True,
                timeout=120,
            )
            results.append((done.returncode, done.stdout, done.stderr))
        assert results[1] == results[0]
        daemon.wait_until("rank_up", 0)  # it was watched
        return results[0]

    return run
