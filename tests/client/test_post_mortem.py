"""The witness's helper, on a cgroup's file as the kernel writes it."""

import json
import subprocess
import sys

import pytest

from tests.support.simulation import Simulation

PROGRAM = "import sys; from stepwatch.client.post_mortem import main; main(*sys.argv[1:])"


@pytest.mark.parametrize(("earlier", "is_blamed"), [("2", True), ("3", False), ("", False)])
def test_the_oom_killer_is_blamed_only_when_the_count_has_risen(folder, earlier, is_blamed):
    (folder / "memory.events").write_text("low 0\nhigh 0\nmax 91\noom 4\noom_kill 3\noom_group_kill 0\n")
    command = [sys.executable, "-c", PROGRAM, "", "", folder / "memory.events", earlier]
    said = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    job = Simulation(1).train(5)
    job.links[0].send(*map(json.loads, said.split(b"\n")[1:-1])).close()
    assert ("OOM killer" in job.wait(5).evidence("rank_lost", 0)) == is_blamed
