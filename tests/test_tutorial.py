"""The tutorial, followed as it is written."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.support.programs import ROOT, STEPWATCH, require_module

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def side(diff, without):
    return "".join(line[1:] for line in diff.splitlines(keepends=True) if not line.startswith(without))


def test_it_finds_the_slow_line_and_the_fix_ends_the_finding(folder):
    require_module("torch")
    (folder / "examples").symlink_to(ROOT / "examples")
    env = {**os.environ, "PATH": f"{Path(STEPWATCH).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(commands):
        done = subprocess.run(["bash", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr + done.stdout

    slow, report, fixed, overnight = blocks("bash")
    _, stack, *_ = blocks("text")
    (diff,) = blocks("diff")

    assert "input_bound on rank 0" in run(slow)
    # Either line of the loop may get the most samples.
    assert stack.replace("train.py:13", "train.py:12") in run(report).replace("train.py:13", "train.py:12")

    script = folder / "train.py"
    script.write_text(script.read_text().replace(side(diff, without="+"), side(diff, without="-")))
    assert re.search(r"input_bound +rank 0 +none +gone", run(fixed))

    told = run(overnight)
    assert ("CRITICAL hang on rank 0" in told, "exit code 75" in told) == (True, True), told
    messages = (folder / "messages.jsonl").read_text().splitlines()
    assert [json.loads(each)["event"] for each in messages] == ["finding", "end"]
